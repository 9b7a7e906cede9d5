"""Descent on pixels with no prior, total variation or a gradient penalty: the physical method, with one PSF."""

from functools import partial
from typing import Literal

from jsas import train
from jsas.grid import Grid
from jsas.inverse import images
from jsas.options import Method, option
from jsas.recording import Image, Recording
from jsas.result import Result
from jsas.tasks import physical


class Options(images.Signed):
    """For descent with no prior."""

    operator: Literal["psf", "exact"] = option("psf", "Blur by one PSF, or by the exact operator.")
    steps: int | None = option(None, "Of the last fit. It turns automatic stopping off.", 1)
    seed: int = option(0, "For everything random.", 0, 2**31 - 1)


class Weighted(Options):
    """And with one."""

    weight: float | None = option(None, "The prior's weight. Default: chosen from the data.")


def deconvolve(
    prior: str, source: Recording | Image, grid: Grid, options: Options, monitor: train.Monitor | None
) -> Result:
    """With this prior."""
    exact = options.operator == "exact"

    def solve(blurred: images.Blurred) -> Result:
        kind, psf = "positive" if blurred.positive else "complex", options.psf if exact else blurred.psf
        own = physical.PhysicalOptions(
            **vars(options) | {"reflectivity": kind, "prior": prior, "oversample": 1, "psf": psf}  # type: ignore[arg-type]
        )
        return physical.deconvolve(blurred.image, grid, own, monitor)

    return images.solved(source, grid, options, solve, exact)


DECONVOLVERS = {
    "descent": Method(Options, partial(deconvolve, "none")),
    "tv": Method(Weighted, partial(deconvolve, "tv")),
    "gradient": Method(Weighted, partial(deconvolve, "gradient")),
}
