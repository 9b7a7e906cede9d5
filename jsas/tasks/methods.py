"""Every deconvolution and filling method, by name, behind one signature each."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jsas import diagnostics, imaging, parallel, train
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array
from jsas.recording import Image, Recording
from jsas.tasks import baselines, evidence, images, inr, insas, interpolation, physical, spectra
from jsas.tasks.result import Result


def _names(options: Any, *fixed: str) -> set[str]:
    return {field.name for field in dataclasses.fields(options)} - set(fixed)


_DESCENT = {"reflectivity", "operator", "weight", "steps", "seed"}
DECONVOLVERS = {
    "physical": _names(physical.Options) | {"operator"},
    "inr": _names(inr.Options) | {"start"},
    "dip": _names(inr.Options, "field", "kappa", "frequencies", "width"),
    "wiener": {"reflectivity", "weight"},
    "descent": _DESCENT - {"weight"},
    "tv": _DESCENT,
    "gradient": _DESCENT,
    "bremen": {"reflectivity", "steps"},
    "clip": set(),
}
FILLERS = {
    "physical": _names(physical.Options),
    "insas": _names(insas.Options),
    "bilinear": set(),
    "fourier": set(),
    "none": set(),
}
"""The choices that each method takes."""


def _check(methods: dict[str, set[str]], method: str, choices: dict[str, Any]) -> None:
    if method not in methods:
        raise InputError(f"there is no method '{method}'. Choose from {', '.join(methods)}.")
    if (
        "kappa" in choices
        and choices.get("field", "mlp" if method == "inr" else "") != "mlp"
        and "kappa" in methods[method]
    ):
        raise InputError("--kappa applies only to --field=mlp. Give that too, or leave it out.")
    if unknown := sorted(set(choices) - methods[method]):
        takes = ", ".join(sorted(methods[method])) or "nothing"
        raise InputError(f"--{unknown[0]} does not apply to --method={method}, which takes {takes}.")


def _as_image(source: Recording | Image, grid: Any, reflectivity: str) -> Image:
    """The image. If it is of a real, complex scene, its sonar takes on the response that the echoes show."""
    image = images.image(source, grid, insist=True) if isinstance(source, Recording) else source
    image = image.replace(values=parallel.to_host(image.values))
    if isinstance(source, Recording) and image.sonar and not inr.is_positive(image, reflectivity):
        # A PSF holds the pulse twice and the response once, so each pulse takes the response's square root.
        return image.replace(sonar=spectra.shaped(image.sonar, evidence.from_echoes(source, grid, 0.5)[1]["estimated"]))
    return image


def deconvolve(
    source: Recording | Image,
    grid: Grid | None = None,
    method: str = "physical",
    *,
    psf: Array | None = None,
    monitor: train.Monitor | None = None,
    insist: bool = False,
    **choices: Any,
) -> Result:
    """The scene behind a recording (on `grid`) or an image, by one of `DECONVOLVERS`.

    `psf`, centred at index n // 2 on the image's pitch, takes the place of the one worked out from the sonar.
    """
    _check(DECONVOLVERS, method, choices)
    operator = choices.pop("operator", "exact" if method == "physical" and psf is None else "psf")
    if source.sonar is None and (psf is None or operator == "exact"):
        raise InputError("this image does not carry its sonar, so there is no exact operator. Give its PSF with --psf.")
    if psf is not None and operator == "exact":
        raise InputError("--psf does not apply with --operator=exact. Leave one out.")
    if isinstance(source, Recording):
        if grid is None:
            raise InputError("a recording is deconvolved on a grid. Give one, such as jsas.planning.grid_for(sonar).")
        source = source.unfilled() if insist else diagnostics.screened(source.unfilled(), grid)
        if method == "physical" and operator == "exact":
            return _named(method, physical.deconvolve(source, grid, monitor=monitor, **choices))
    image = _as_image(source, grid, choices.get("reflectivity", "auto"))
    if psf is not None and np.ndim(psf) != len(image.grid.shape):
        raise InputError(
            f"the PSF is {np.shape(psf)} and the image is {image.grid.shape}. They need the same number of axes."
        )
    kernel = None
    if operator == "psf":
        kernel = np.asarray(imaging.psf(image.grid, image.sonar) if psf is None and image.sonar else psf, np.complex64)

    descend = partial(physical.deconvolve, image, psf=kernel, monitor=monitor)
    if method in ("descent", "tv", "gradient"):
        positive = inr.is_positive(image, choices.pop("reflectivity", "auto"))
        descend = partial(descend, reflectivity="positive" if positive else "complex", oversample=1)
    run: dict[str, Callable[..., Result]] = {
        "physical": descend,
        "inr": partial(inr.deconvolve, image, kernel, monitor, operator=operator),
        "dip": partial(inr.deconvolve, image, kernel, monitor, operator=operator, field="dip"),
        "wiener": partial(baselines.wiener, image, kernel),
        "descent": partial(descend, prior="none"),
        "tv": partial(descend, prior="tv"),
        "gradient": partial(descend, prior="gradient"),
        "bremen": partial(baselines.bremen, image, kernel, monitor=monitor),
        "clip": partial(baselines.clip, image, kernel),
    }
    return _named(method, run[method](**choices))


def fill(
    recording: Recording,
    grid: Grid,
    method: str = "physical",
    *,
    monitor: train.Monitor | None = None,
    insist: bool = False,
    **choices: Any,
) -> Result:
    """The recording's echoes with its missing pings predicted by one of `FILLERS`. The scene lies within `grid`."""
    _check(FILLERS, method, choices)
    recording = recording.unfilled() if insist else diagnostics.screened(recording.unfilled(), grid)
    run: dict[str, Callable[..., Result]] = {
        "physical": partial(physical.fill, monitor=monitor),
        "insas": partial(insas.fill, monitor=monitor),
        "bilinear": interpolation.bilinear,
        "fourier": interpolation.fourier,
        "none": interpolation.silence,
    }
    return _named(method, run[method](recording, grid, **choices))


def _named(method: str, result: Result) -> Result:
    return dataclasses.replace(result, settings={"method": method, **result.settings})
