"""Deconvolution by an implicit neural representation (Reed et al., 2021), and by a deep image prior.

minimise over θ   | F_θ * PSF - image |₁
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jsas import fields, geometry, losses, train
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.inverse import images
from jsas.losses import priors
from jsas.options import Method, option
from jsas.pytree import Array, traced
from jsas.recording import Image, Recording
from jsas.result import FittedField, Result
from jsas.sonar import Sonar

# The softness keeps Adam from turning rounding errors at an exact fit into whole steps.
LOSSES = {
    "complex": partial(losses.l1, softness=1e-3),
    "magnitude": partial(losses.magnitude_l1, softness=1e-3),
    "l2": losses.l2,
}


class DipOptions(images.Signed):
    """A positive scene is a sigmoid. A complex one is gated by one, and would fill with noise unless sparse."""

    operator: Literal["psf", "exact"] = option("psf", "Blur by one PSF, or by the exact operator.")
    loss: Literal["complex", "magnitude", "l2"] | Callable = option(
        "complex", "L1 on the complex image or its magnitude, or L2."
    )
    sparsity: float | None = option(None, "The weight on the scene's L1 norm. Default: 0, or 0.05 if it is complex.")
    prior: priors.Name | Callable | None = option(None, "On the scene.")
    weight: float | None = option(None, "The prior's weight, for each pixel.")
    steps: int = option(400, "Of the fit.", 1)
    learning_rate: float | None = option(None, "Adam's rate.", 1e-12)
    schedule: bool = option(True, "Warm the rate up and let it decay.")
    seed: int = option(0, "For everything random.", 0, 2**31 - 1)

    def unused(self) -> dict[str, str]:
        """See `Options`."""
        return {"weight": "with a `prior`" * (self.prior is None), "prior": "with its `weight`" * (self.weight is None)}


class Options(DipOptions):
    """The defaults reach the paper's quality far sooner; experiments/flags/paper_inr.flags has its own settings.

    Attributes:
      start: an earlier fit to begin from, whose network is then used.
    """

    field: Literal["mlp", "siren", "grid", "hash"] | Callable = option("mlp", "What holds the scene.")
    kappa: float | None = option(None, "The first layer's bandwidth, cycles across the grid.", 1e-12)
    frequencies: int = option(128, "How many Fourier frequencies.", 1, 4096)
    width: int = option(64, "Of the hidden layers.", 1, 4096)
    start: Any = option(None)

    def unused(self) -> dict[str, str]:
        """See `Options`."""
        banded, fresh = (
            "to `field=mlp` or siren" * (self.field not in fields.modules.BANDED),
            "without `start`" * (self.start is not None),
        )
        own = {"kappa": banded, "width": banded, "frequencies": "to `field=mlp`" * (self.field != "mlp"), "field": ""}
        return super().unused() | {name: reason or fresh for name, reason in own.items()}


def bandwidth(grid: Grid, sonar: Sonar | None) -> np.ndarray:
    """κ for each axis: a third of the highest spatial frequency that both the pulse and the pixels can carry."""
    highest = (np.array(grid.shape) - 1) / 2
    if sonar is not None:
        support = abs(geometry.spectral_support(sonar, geometry.centre(grid))).max(0)[::-1][-len(grid.shape) :]
        highest = np.minimum(highest, support * np.abs(grid.pitch) * 2 * highest)
    return highest / 3


def _penalty(sparsity: Array, prior: Callable | None, weight: Array, scene: Array) -> Array:
    total = sparsity * losses.Prior(sparsity=1.0, softness=1e-3)(scene)
    return (total if prior is None else total + weight * prior(scene)) / scene.size


def _measured(measure: Callable, target: Array, prediction: Array) -> Array:
    return measure(prediction, target)


def _pose(blurred: images.Blurred, options: DipOptions, kappa: Any) -> tuple[train.Problem, Any, float]:
    shape, key, module = blurred.image.grid.shape, jax.random.key(options.seed), getattr(options, "field", "dip")
    if start := getattr(options, "start", None):
        if (
            not isinstance(start, FittedField)
            or len(start.grid.shape) != len(shape)
            or np.iscomplexobj(start.render(shape[::-1]).values) == blurred.positive
        ):
            raise InputError("`start=…` must be the field of an earlier fit with the same axes and reflectivity.")
        field, params = start.field.at(shape).replace(scale=jnp.float32(1)), start.params
    elif isinstance(module, str):
        sizes = {name: getattr(options, name) for name in ("frequencies", "width") if hasattr(options, name)}
        made = fields.named(module, shape, output="sigmoid" if blurred.positive else "gated", **sizes)
        field, params = fields.Field.create(
            made, shape, key, **{"kappa": kappa} if module in fields.modules.BANDED else {}
        )
    else:
        field, params = fields.Field.create(
            module, shape, key, constraint="magnitude" if blurred.positive else "complex"
        )
    sparsity = (0.0 if blurred.positive else 0.05) if options.sparsity is None else options.sparsity
    own = losses.PRIORS.get(options.prior, options.prior) if isinstance(options.prior, str) else options.prior
    prior = Partial(_penalty, sparsity * images.gain_of(blurred.psf, shape).max(), own, options.weight or 0.0)
    loss = Partial(_measured, LOSSES.get(options.loss, options.loss), blurred.image.values / blurred.peak)  # type: ignore[arg-type]
    return train.as_pytree(train.Problem(field, blurred.operator, loss, prior)), params, sparsity


def problem(image: Image, psf: Array | None = None, **choices: Any) -> tuple[train.Problem, Any, Array]:
    """The problem, its first parameters, and the image's peak, in units of which it is posed."""
    options = Options.create("inr", **choices)
    positive = bool(images.is_positive(image)) if options.reflectivity == "auto" else options.reflectivity == "positive"
    blurred = images.Blurred.create(image, psf, positive, options.operator == "exact")
    return *_pose(blurred, options, options.kappa or bandwidth(image.grid, image.sonar))[:2], blurred.peak


def deconvolve(source: Recording | Image, grid: Grid, options: DipOptions, monitor: train.Monitor | None) -> Result:
    """The scene behind an image."""
    kappa, module = getattr(options, "kappa", None), getattr(options, "field", None)
    fields.check_suits(module, len(grid.shape), options.reflectivity)
    if callable(module):
        options = dataclasses.replace(
            options, reflectivity="complex" if fields.is_complex(module, len(grid.shape)) else "positive"
        )
    kappa = bandwidth(grid, source.sonar) if kappa is None else kappa

    def solve(blurred: images.Blurred) -> Result:
        posed, params, sparsity = _pose(blurred, options, kappa)
        field: Any = posed.field
        optimizer = field.optimizer(options.steps, options.learning_rate, options.schedule)
        fit = train.fit(posed, params, optimizer, options.steps, monitor=monitor, name="network")
        settings = options.used() | {"sparsity": sparsity}
        if not options.unused().get("kappa", "absent") and not traced(kappa):
            settings["kappa"] = round(float(np.mean(kappa)), 1)
        fitted = FittedField(field.replace(scale=blurred.peak), fit.params, grid)
        return blurred.result(_scene(fitted.field, fit.params), field=fitted, losses=fit.losses, settings=settings)

    return images.solved(source, grid, options, solve, options.operator == "exact")


_scene = jax.jit(fields.Field.__call__)
DECONVOLVERS = {"inr": Method(Options, deconvolve), "dip": Method(DipOptions, deconvolve)}
