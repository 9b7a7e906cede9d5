"""One way of explaining the evidence: a reflectivity and a field, scaled so that its settings carry between scenes."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import ndimage

from jsas import fields, losses, optimizers
from jsas.kernels import fourier
from jsas.pytree import Array, Pytree, static
from jsas.tasks import directional
from jsas.tasks.evidence import Evidence, Spectrum

FLOOR = 0.03  # the stiffness of the penalty on negative reflectivity, against 1 for the data


class Model(Pytree):
    """A field whose values are near 1, and the evidence, weighted so that its curvature is near 1.

    Attributes:
      evidence: the data and the forward model.
      field: gives the scene in units of `amplitude`.
      support: the pixels that may scatter, or None for all.
      colour: for pixels, a filter applied to the parameters, which evens out how fast each frequency converges.
      amplitude: complex: the scene that a value of 1 stands for, with the image's phase.
      gain: multiplies the squared residual.
      positive: whether the scene is real and not negative.
    """

    evidence: Evidence
    field: fields.Field
    support: Array | None
    colour: Array | None
    amplitude: Array
    gain: Array
    positive: bool = static()

    def plain(self, params: Any) -> Any:
        """The parameters as the field takes them."""
        if self.colour is None:
            return params
        values = params["values"][..., 0]
        return {"values": fourier.ifft(fourier.fft(values, *values.shape) * self.colour, *values.shape).real[..., None]}

    def values(self, params: Any) -> Array:
        """The scene, or its harmonic channels, in units of `amplitude`."""
        values = self.field(self.plain(params))
        return values if self.support is None else jnp.where(self.support, values, 0)

    def seen(self, values: Array) -> Array:
        """The scene as the forward model takes it: one for each look, if it is directional."""
        return self.evidence.looks.scenes(values) if self.evidence.looks else values

    def predict(self, seen: Array) -> Array:
        """What the evidence would be."""
        predicted = self.evidence.predict(seen.astype(jnp.complex64) * self.amplitude)
        return self.evidence.aligned(predicted) if self.positive else predicted


values_of = jax.jit(Model.values)


class Objective(Pytree):
    """½ Σ weights · |residual|² + weight · prior. `train.fit_many` hands it the model, which all folds share."""

    weights: Array

    def __call__(self, params: Any, step: Array, model: Model, prior: losses.Prior, weight: Array) -> Array:
        """The objective's value."""
        values = model.values(params)
        seen = model.seen(values)
        misfit = model.gain * (self.weights * losses.power(model.predict(seen) - model.evidence.target)).sum()
        penalty = prior.of_looks(values, seen) if model.evidence.looks else prior(values, model.support)
        negative = FLOOR * (jnp.minimum(values, 0) ** 2).sum() if model.positive else 0
        return (misfit + negative) / 2 + weight * penalty


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A model, where its fit starts, and the words for it."""

    model: Model
    params: Any
    settings: dict[str, Any]

    @property
    def work(self) -> int:
        """The cost of a step, in pixel-pings or their equal."""
        evidence = self.model.evidence
        pings = evidence.sonar.pings * (2 if isinstance(evidence, Spectrum) else 1) if evidence.sonar else 100
        return math.prod(self.model.field.shape) * (2 * pings + 1000 if evidence.looks else pings + 50)

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        """L-BFGS for pixels, whose objective is nearly quadratic, and Adam for networks."""
        if self.settings["field"] == "pixels":
            return optimizers.lbfgs(4 if self.model.evidence.looks else 10)
        return optimizers.adam(3e-3 if self.settings["field"] == "mlp" else 3e-2, steps)


@jax.jit
def _probe(model: Model, key: Array) -> tuple[Array, Array, Array]:
    """The data's largest pull on an empty scene, the curvature along it, and the normal operator's spectrum."""
    evidence = model.evidence

    def forward(values: Array) -> Array:
        inside = values if model.support is None else jnp.where(model.support, values, 0)
        return model.predict(model.seen(inside)) * evidence.valid

    shape = (directional.CHANNELS,) * bool(evidence.looks) + model.field.shape
    transpose = jax.vjp(forward, jnp.zeros(shape, jnp.float32 if model.positive else jnp.complex64))[1]
    noise = jax.random.normal(key, (3 * model.positive, *evidence.target.shape), evidence.target.dtype)
    pulls = jax.lax.map(lambda data: transpose(data.conj())[0].conj(), jnp.concatenate([evidence.target[None], noise]))
    energy = losses.power(pulls[0])
    curvature = losses.power(forward(pulls[0] / jnp.sqrt(energy.sum() + 1e-30))).sum()
    spectrum = losses.power(fourier.fft(pulls[1:], *model.field.shape)).sum(0) if model.positive else 0
    return jnp.sqrt((energy.sum(0) if evidence.looks else energy).max()), curvature, spectrum


def _colour(spectrum: np.ndarray, floor: float) -> np.ndarray:
    """(data + prior + floor)^(-1/2), with the curvature of each as a function of spatial frequency."""
    spectrum = ndimage.gaussian_filter(spectrum, np.array(spectrum.shape) / 40, mode="wrap")
    roughness = sum(np.ix_(*(2 - 2 * np.cos(2 * np.pi * np.fft.fftfreq(n)) for n in spectrum.shape)))
    colour = (spectrum / max(spectrum.max(), 1e-30) + 0.03 * roughness + floor) ** -0.5
    return colour.astype(np.float32)


def candidate(
    evidence: Evidence, support: Array | None, reflectivity: str, field: str, kappa: Array, phase: float, seed: int
) -> Candidate:
    """A model of the evidence, with an empty scene. `kappa` is the bandwidth of the `mlp` field."""
    shape, positive, key = evidence.grid.shape, reflectivity == "positive", jax.random.key(seed)
    head: dict[str, Any] = {"output": "linear" if positive else "complex"}
    if reflectivity == "directional":
        assert evidence.sonar is not None
        head["channels"] = directional.CHANNELS
        evidence = evidence.replace(looks=directional.Looks.create(evidence.sonar, evidence.grid))
    settings: dict[str, Any] = {"reflectivity": reflectivity, "field": field}
    if field == "mlp":
        settings["kappa"] = round(float(np.mean(kappa)), 1)
        made, params = fields.Field.create(fields.FourierMLP(128, 64, **head), shape, key, kappa=kappa)
    else:
        made, params = fields.Field.create(
            (fields.Pixels if field == "pixels" else fields.GridMLP)(shape, **head), shape, key
        )
    model = Model(evidence, made, support, None, np.complex64(np.exp(1j * phase)), np.float32(1), positive)
    pull, curvature, spectrum = (np.asarray(x, float) for x in _probe(model, key))
    amplitude = pull / curvature if curvature > 0 else 1.0
    gain = 1 / (curvature * amplitude**2) if curvature > 0 else 1.0
    colour = (
        _colour(spectrum, 0.1 if isinstance(evidence, Spectrum) else 2e-3) if positive and field == "pixels" else None
    )
    model = model.replace(colour=colour, amplitude=np.complex64(model.amplitude * amplitude), gain=np.float32(gain))
    return Candidate(model, params, settings)
