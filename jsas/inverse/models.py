"""Poses one way of explaining the data as a candidate, scaled so that its weight carries between scenes."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float, Inexact

from jsas import fields, losses, operators, planning, search, train
from jsas.grid import Grid
from jsas.inverse import images
from jsas.inverse.data import Data, Spectrum
from jsas.kernels import fourier
from jsas.losses import priors
from jsas.operators.algebra import adjoint
from jsas.options import own_name
from jsas.pytree import Array
from jsas.reweighting import Reweighting

WORK = 6e8  # pixel-pings that a trial may spend, if that is more than its least number of steps


class Choice(NamedTuple):
    """What a model is made of. Most are the physical method's options.

    Attributes:
      finer: scatterers for each resolution cell along an axis, unless `oversample` is given.
      phase, delay: rad and s, by which the echoes are taken to differ from what the sonar says.
    """

    reflectivity: str
    prior: Any
    response: str = "flat"
    field: Any = "pixels"
    weight: float | None = None
    loss: Callable | None = None
    kappa: Any = None
    oversample: int | None = None
    margin: int = 0
    unknowns: Any = None
    seed: Any = 0
    finer: float = 1.5
    phase: Any = 0.0
    delay: float = 0.0

    @property
    def real(self) -> bool:
        """Whether the scene is."""
        return self.reflectivity in ("positive", "real")

    @property
    def aspect(self) -> bool:
        """Whether the scene is aspect-dependent."""
        return self.reflectivity == "directional"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model(search.Candidate):
    """A candidate, and what turns its parameters back into a scene.

    Attributes:
      grid: where its scatterers lie: the user's, with any margin, cut into `parts` along each axis.
      amplitude: the scene, in the data's unit, that a value of 1 stands for.
      angles: of its looks, rad, if it is aspect-dependent.
      solver: for its least-squares problem with a Gaussian prior.
    """

    choice: Choice
    grid: Grid
    parts: tuple[int, ...]
    amplitude: Complex[Array, ""]
    angles: Array | None
    solver: Reweighting


class _Scales(NamedTuple):
    amplitude: Array
    gain: Array
    energy: Array
    overlap: Array
    preconditioner: Array
    pull: Array


@jax.jit
def _scales(operator: operators.Operator, term: losses.DataTerm, like: Array, unknowns: tuple, floor: Array) -> _Scales:
    """What makes the data's pull on an empty scene, and its curvature along that, 1. `like` is the scene's support."""

    def forward(scene: Array) -> Array:
        return operator(scene * like, *unknowns) * term.weights

    def linear(scene: Array) -> Array:
        return jax.jvp(forward, (jnp.zeros_like(like),), (scene,))[1]

    back = adjoint(linear, like)
    noise = jax.random.normal(jax.random.key(0), like.shape, like.dtype) * like
    pull, blurred = back(term.target), back(heard := linear(noise))
    direction = pull / (length := jnp.sqrt(losses.power(pull).sum() + 1e-30))
    curvature = losses.power(linear(direction)).sum()
    sound = curvature > 1e-25
    curvature = jnp.where(sound, curvature, 1)
    amplitude = jnp.where(sound, jnp.abs(direction).max() * length / curvature, 1)
    energy = losses.power(heard).sum() / losses.power(noise).sum() + 1e-30
    overlap = losses.power(blurred / energy).sum() / losses.power(noise).sum()
    # (data + prior + floor)^(-1/2), with the curvature of each as a function of spatial frequency.
    shape = like.shape[-3:]
    spectrum = images.smoothed(
        jnp.abs(fourier.fft(blurred / energy, *shape)).reshape(-1, *shape)[0], np.array(shape) / 40
    )
    roughness = sum(np.ix_(*(2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(n)) for n in shape)))
    colour = (spectrum / (spectrum.max() + 1e-30) + 0.03 * roughness + floor) ** -0.5
    found = amplitude, 1 / (curvature * amplitude**2), energy / curvature, overlap, colour
    return _Scales(*(x.astype(jnp.float32) for x in found), pull / (jnp.abs(pull).max() + 1e-30))  # type: ignore[call-arg]


def _field(choice: Choice, shape: tuple[int, ...], channels: int) -> tuple[fields.Field, Any]:
    module, options = choice.field, {}
    if isinstance(module, str):
        options = {"kappa": choice.kappa} if module in fields.modules.BANDED else {}
        module = fields.named(module, shape, output="linear" if choice.real else "complex", channels=channels)
    constraint: Any = {"positive": "positive", "real": "none"}.get(choice.reflectivity, "complex")
    return fields.Field.create(module, shape, jax.random.key(choice.seed), constraint=constraint, **options)


def _start(prior: Callable, pull: Array) -> Array:
    """For a prior of unknown scale: the weight at which it pulls as hard as total variation does at its own start."""
    return 0.1 / (abs(jax.grad(prior)(pull)).max() + 1e-12)


def pose(
    data: Data, choice: Choice, folds: int = 1, grid: Grid | None = None, support: np.ndarray | None = None
) -> Model:
    """The model, with an empty scene. It is pure in the data. A `grid` and its `support` replace the data's own."""
    parts = tuple(choice.oversample or 1 if n > 1 else 1 for n in data.grid.shape)
    if grid is None:
        grid = data.grid.widened(choice.margin)
        parts = planning.refinement(data.sonar, grid, choice.finer) if data.sonar and not choice.oversample else parts
        grid, support = grid.subdivided(parts), None if data.mask is None else np.kron(data.mask, np.ones(parts, bool))
    angles = (
        operators.AspectDependent.create(grid, data.sonar, getattr(data, "recording", data).sonar).angles
        if choice.aspect and data.sonar
        else None
    )
    looks = () if angles is None else angles.shape
    field, params = _field(choice, grid.shape, math.prod(looks))
    prior = choice.prior if callable(choice.prior) else losses.PRIORS[choice.prior]
    linear = choice.loss is None and not getattr(data, "forward", None)
    adaptive = isinstance(prior, priors.Adaptive) and field.is_pixels and linear

    operator = data.operator(grid, choice.aspect, choice.response, choice.delay, choice.real and not adaptive, adaptive)
    turn = jnp.float32(1) if getattr(data, "forward", None) else jnp.exp(1j * jnp.float32(choice.phase))
    like = np.broadcast_to(True if support is None else support, looks + grid.shape).astype(
        np.float32 if choice.real else np.complex64
    )
    term, unknowns = losses.DataTerm(data.target, data.valid), () if choice.unknowns is None else (choice.unknowns,)
    scales = _scales(Turned(operator, turn), term, like, unknowns, 0.1 if isinstance(data, Spectrum) else 2e-3)
    term = term.replace(gain=scales.gain)
    if choice.loss:  # so that it starts from the same value as least squares
        own = term.replace(measure=choice.loss, gain=1.0)
        term = own.replace(gain=term(0 * data.target) / (jnp.abs(own(0 * data.target) - own(data.target)) + 1e-30))

    if isinstance(prior, losses.Prior):
        directions = (
            None if angles is None else np.stack([0 * angles, np.sin(angles), np.cos(angles)], 1)[:, -len(grid.shape) :]
        )
        prior = prior.over(grid.shape, planning.cell(data.sonar, grid), directions).replace(support=support)
    weight = choice.weight if choice.weight is not None else getattr(prior, "start", None)
    if weight and choice.weight is None and isinstance(data, Spectrum) and not adaptive:
        weight /= 30  # an image has averaged its noise, and what a strong start flattens outside the band stays flat
    colour = scales.preconditioner if choice.real and field.is_pixels and not adaptive else None
    field = field.replace(support=support, preconditioner=colour)
    forward = Turned(operator, turn * scales.amplitude)
    problem = train.Problem(field, forward, term, prior, _start(prior, scales.pull) if weight is None else weight)

    solver = Reweighting(jax.ShapeDtypeStruct(data.target.shape, data.target.dtype), scales.energy, scales.overlap)
    pings = (data.sonar.pings * (1 + isinstance(data, Spectrum)) if data.sonar else 100) + 50
    work = math.prod(grid.shape) * (2 * pings + 1000 if choice.aspect else pings) * folds * train.CHUNK
    chunks = int(np.clip(WORK / work, 1, 2 if adaptive else 6)) if field.is_pixels else 6
    words = [
        choice.reflectivity,
        own_name(choice.prior),
        *[f"{choice.response} response"] * (choice.response != "flat"),
    ]
    words += [f"margin {choice.margin}"] * bool(choice.margin) + [f"oversample {max(parts)}"] * (max(parts) > 1)
    return Model(
        ", ".join(words),
        train.as_pytree(problem),
        train.Unknowns(params, *unknowns) if unknowns else params,
        (lambda _: solver) if adaptive else field.optimizer,
        train.CHUNK * chunks,
        1e-3 if field.is_pixels and not adaptive else 0.0,
        1.0 if choice.weight is not None or choice.prior == "none" else 5.0 if adaptive else 10**0.5,
        choice=choice,
        grid=grid,
        parts=parts,
        amplitude=turn * scales.amplitude,
        angles=angles,
        solver=solver,
    )


predict = jax.jit(train.Problem.predict)


class Turned(operators.Operator):
    """An operator on the scene times a complex amplitude."""

    operator: operators.Operator
    amplitude: Complex[Array, ""]

    def __call__(self, x: Inexact[Array, "..."], *unknowns: Any) -> Array:
        return self.operator(x * self.amplitude, *unknowns)


def pooled(values: Inexact[Array, "..."], parts: tuple[int, ...], margin: int) -> Inexact[Array, "..."]:
    """One value for each of the user's pixels: a real scene's sum, or for a complex one, whose sum would cancel, the
    root of its energy."""
    shape = [m for n, k in zip(values.shape[-len(parts) :], parts, strict=True) for m in (n // k, k)]
    blocks, axes = values.reshape(*values.shape[: -len(parts)], *shape), tuple(range(-1, -2 * len(parts), -2))
    total = blocks.sum(axes)
    if np.iscomplexobj(values) and max(parts) > 1:
        total *= (losses.power(blocks).sum(axes) + 1e-30) ** 0.5 / (losses.power(total) + 1e-30) ** 0.5
    return total[(..., *[slice(margin, -margin or None)] * 2)]


def magnitude(values: Inexact[Array, " looks *shape"]) -> Float[Array, " *shape"]:
    """Of an aspect-dependent scene: the RMS over its looks."""
    return jnp.sqrt(losses.power(values).mean(0) + 1e-30)
