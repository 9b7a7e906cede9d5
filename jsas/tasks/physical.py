"""Deconvolves and fills by fitting a scene through the exact operators, with every setting chosen from the data."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from jsas import fields, losses, parallel, train
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.inverse import fitting, forming, images, seabed, solid
from jsas.inverse.data import Data, Echoes, Spectrum, simulating
from jsas.inverse.models import Choice
from jsas.losses import priors
from jsas.options import Method, Options, option
from jsas.pytree import Array, traced
from jsas.recording import Image, Recording
from jsas.result import Result
from jsas.signal import pings

LOSSES = {"l2": None, "l1": lambda prediction, target: losses.l1(prediction, target, softness=1e-2)}


class FillOptions(Options):
    """Choices that are otherwise made from the data. With the first three given, nothing is searched for.

    Attributes:
      forward: in place of `simulate`, with its signature.
      unknowns: the first values of that model's own unknowns, which it then takes as a fourth argument.
    """

    reflectivity: Literal["auto", "positive", "real", "complex", "directional", "surface"] = option(
        "auto", "What kind of scene to fit."
    )
    prior: Literal["auto", "seabed"] | priors.Name | Callable = option("auto", "On the scene.")
    weight: float | None = option(None, "The prior's weight. Default: chosen from the data.")
    field: fields.modules.Name | Callable = option("pixels", "What holds the scene.")
    loss: Literal["l2", "l1"] | Callable = option("l2", "On the whitened data.")
    response: Literal["auto", "flat", "estimated", "complex"] = option("auto", "The transducers' response.")
    kappa: float | None = option(None, "The first layer's bandwidth, cycles across the grid.", 1e-12)
    oversample: int | None = option(None, "Scatterers along each side of a pixel.", 1, 8)
    margin: int | None = option(None, "Pixels added to each side of the grid while fitting.", 0, 4096)
    steps: int | None = option(None, "Of the last fit. It turns automatic stopping off.", 1)
    seed: int = option(0, "For everything random.", 0, 2**31 - 1)
    forward: Callable | None = option(None)
    unknowns: Any = option(None)

    def unused(self) -> dict[str, str]:
        """See `Options`."""
        if self.reflectivity == "surface":
            others = self.declared.keys() - {"reflectivity", "field", "steps", "seed"}
            return dict.fromkeys(others, "to other reflectivities than `surface`")
        return {
            "kappa": "to `field=mlp` or siren" * (self.field not in fields.modules.BANDED),
            "unknowns": "with a `forward` of your own" * (self.forward is None),
            "weight": "with a prior" * (self.prior == "none" and self.weight not in (None, 0)),
        }


class PhysicalOptions(FillOptions, images.OfImage):
    """And for deconvolving."""

    operator: Literal["psf", "exact"] | None = option(None, "Blur by one PSF, or by the exact operator.")


def _on_seabed(recording: Recording | Image, grid: Grid, options: FillOptions, monitor: Any) -> fitting.Fitted | None:
    """The fit to a tile of a seabed, if the grid is one and the options allow it."""
    usual = (
        options.field == "pixels"
        and options.loss == "l2"
        and options.response in ("auto", "flat")
        and not options.forward
    )
    usual &= options.reflectivity in ("auto", "complex") and options.prior in ("auto", "seabed")
    usual &= not traced(recording, options.seed, options.weight) and len(grid.shape) == 2
    if not usual or not (
        options.prior == "seabed"
        or (seabed.fills(recording) if isinstance(recording, Image) else seabed.goes_on(recording, grid))
    ):
        return None
    choice = Choice("complex", None, weight=options.weight, oversample=options.oversample, seed=options.seed)
    return seabed.fit(recording, grid, choice, options.margin, options.steps, monitor)


def _as_solid(source: Recording | Image, grid: Grid, options: FillOptions, monitor: Any) -> tuple[Result, Array] | None:
    """A surface and its echoes, if one is asked for, or if the grid is a volume and one explains nearly all of them."""
    if options.reflectivity == "surface":
        if not isinstance(source, Recording) or traced(source, options.seed):
            raise InputError("`reflectivity=surface` is fitted to echoes, and cannot be traced. Give the recording.")
        fields.check_suits(options.field, len(grid.shape), "real")
        return solid.fit(source, grid, options.field, options.steps, options.seed, monitor)
    given = [value for name, value in vars(options).items() if name != "seed" and value is not None]
    usual = all(isinstance(value, str) and value in ("auto", "pixels", "l2") for value in given)
    if not (usual and isinstance(source, Recording) and len(grid.shape) == 3) or traced(source, options.seed):
        return None
    try:
        return solid.fit(source, grid, "pixels", None, options.seed, monitor, convincing=True)
    except InputError:  # there is no solid, or none that this track could close
        return None


def _echoes(fitted: fitting.Fitted, recording: Recording) -> Array:
    """Of every ping."""
    if isinstance(fitted.data, Echoes):
        return fitted.through(fitted.data.everywhere)
    speckle = fitted.through(lambda grid, aspect, _: simulating(grid, recording.sonar, aspect))
    return speckle if fitted.points is None else speckle + fitted.points


def _solve(data: Data, options: FillOptions, filling: bool, monitor: train.Monitor | None) -> fitting.Fitted:
    plain = data.sonar is None or options.forward
    if options.prior == "seabed":
        raise InputError(
            "`prior=seabed` needs complex pixels of a flat grid, the exact operator, and nothing traced. Leave it out."
        )
    fields.check_suits(options.field, len(data.grid.shape), options.reflectivity)
    if options.reflectivity == "directional" and plain:
        raise InputError("directional reflectivity needs the exact operator, not a PSF or a forward model of your own.")
    if options.response != "auto" and (not data.responses or (options.forward and options.response == "complex")):
        raise InputError(f"`response={options.response}` needs echoes, and the exact operator. Leave it out.")
    if (options.margin and (data.sonar is None or data.mask is not None)) or (
        data.sonar is None and (options.oversample or 1) > 1
    ):
        raise InputError("a margin or oversampling needs the exact operator, and a margin no mask. Leave it out.")
    # A part of your own may hold arrays of the grid's shape, so by default it sees that grid.
    own = callable(options.prior) or options.forward is not None
    names: dict[str, Any] = {name: getattr(options, name) for name in set(Choice._fields) & set(vars(options))}
    names |= {"loss": LOSSES.get(options.loss, options.loss), "oversample": options.oversample or (1 if own else None)}  # type: ignore[arg-type]
    return fitting.fit(
        data, Choice(**names), 0 if own and options.margin is None else options.margin, options.steps, filling, monitor
    )


def deconvolve(
    source: Recording | Image, grid: Grid, options: PhysicalOptions, monitor: train.Monitor | None
) -> Result:
    """If no scene predicts the held-out data, the result is the delay-and-sum image, and says so."""
    exact = (options.operator or ("exact" if options.psf is None else "psf")) == "exact"
    if exact and options.psf is not None:
        raise InputError("`psf=…` does not apply with `operator=exact`. Leave one out.")
    if found := _as_solid(source, grid, options, monitor):
        return found[0]
    if isinstance(source, Recording) and exact:
        fitted = _on_seabed(source, grid, options, monitor) or _solve(
            Echoes.create(source, grid, options.forward), options, False, monitor
        )
        if fitted.model is None:
            return fitted.result.replace(
                scene=forming.image_of(source, grid).values, predicted=np.zeros(grid.shape, np.complex64)
            )
        echoes = pings.of_kind(_echoes(fitted, source), source.echoes)
        return fitted.result.replace(predicted=forming.image_of(source.replace(echoes=echoes), grid).values)
    if options.forward:
        raise InputError("`forward=…` takes the place of `simulate`, so needs a recording and the exact operator.")
    image = forming.image_of(source, grid) if isinstance(source, Recording) else source
    blurred = images.Blurred.create(image, options.psf, False, exact) if not (exact and image.sonar) else None
    on_seabed = None if blurred else _on_seabed(image, grid, options, monitor)
    fitted = on_seabed or _solve(
        Spectrum.create(parallel.to_host(image), blurred and blurred.psf), options, False, monitor
    )
    if on_seabed:
        words = (
            "an image of a seabed keeps some of its bright targets' sidelobes. Deconvolve its recording to remove them."
        )
        fitted = fitted._replace(result=fitted.result.replace(cautions=(words,)))
    spectrum = fitted.data
    settings = fitted.result.settings | {"operator": "exact" if exact else "psf"}
    if fitted.model is None:
        scene = np.where(spectrum.whiten.mask, image.values, 0)
        return fitted.result.replace(scene=scene, predicted=0 * scene, settings=settings)
    predicted = spectrum.matched(fitted.through(lambda grid, aspect, _: spectrum.blur(grid, aspect)))
    return fitted.result.replace(predicted=predicted, settings=settings)


def fill(recording: Recording, grid: Grid, options: FillOptions, monitor: train.Monitor | None) -> Result:
    """The missing pings are simulated from the scene and its surroundings, or if nothing predicts, left silent."""
    if found := _as_solid(recording, grid, options, monitor):
        return found[0].replace(echoes=pings.filled(recording, found[1]), predicted=None)
    fitted = _on_seabed(recording, grid, options, monitor) or _solve(
        Echoes.create(recording, grid, options.forward), options, True, monitor
    )
    echoes = _echoes(fitted, recording) if fitted.model else np.zeros(recording.echoes.shape, np.complex64)
    return fitted.result.replace(
        echoes=pings.filled(recording, echoes if fitted.outside is None else echoes + fitted.outside)
    )


DECONVOLVERS = {"physical": Method(PhysicalOptions, deconvolve)}
FILLERS = {"physical": Method(FillOptions, fill)}
