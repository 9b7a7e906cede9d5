"""Losses on predictions."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Float, Inexact

from jsas.pytree import Array, Pytree, static


def power(x: Array) -> Array:
    """|x|²."""
    return x.real**2 + x.imag**2 if jnp.iscomplexobj(x) else x**2


def magnitude(x: Array, softness: Array | float = 1e-6) -> Array:
    """|x|, rounded off below `softness`."""
    return jnp.sqrt(power(x) + softness**2)


def l1(prediction: Array, target: Array, weights: Array | float = 1.0, softness: Array | float = 1e-6) -> Array:
    """The mean of weights · |prediction - target|, for real or complex values."""
    return jnp.mean(weights * magnitude(prediction - target, softness))


def magnitude_l1(
    prediction: Array, target: Array, weights: Array | float = 1.0, softness: Array | float = 1e-6
) -> Array:
    """`l1` between magnitudes, which discards phase."""
    return l1(magnitude(prediction, softness), magnitude(target, softness), weights, softness)


def l2(prediction: Array, target: Array, weights: Array | float = 1.0) -> Array:
    """The mean of weights · |prediction - target|²."""
    return jnp.mean(weights * power(prediction - target))


def variance_change(rows: Array) -> Array:
    """INSAS's regulariser: the mean over x of (S²(x) - S²(x - 1))² + (S²(x) - S²(x + 1))².

    `rows` is [..., 3, samples]: a ping between its two neighbours. S² is the sample variance along the last axis.
    """
    variance = jnp.var(rows, -1, ddof=1)
    return jnp.mean((jnp.diff(variance, axis=-1) ** 2).sum(-1))


class DataTerm(Pytree):
    """½ gain · Σ weights · |prediction - target|², or any other `measure` of the data that are not held out.

    Attributes:
      weights: broadcast against the target: 0 where it is held out or holds nothing, and otherwise 1.
      measure: `loss(prediction, target)`, in place of the sum.
    """

    target: Inexact[Array, "..."]
    weights: Float[Array, "..."] | float = 1.0
    gain: Float[Array, ""] | float = 1.0
    measure: Callable[[Array, Array], Array] | None = static(default=None)

    def __call__(self, prediction: Inexact[Array, "..."]) -> Float[Array, ""]:
        """Its value."""
        if self.measure:
            return self.gain * self.measure(prediction * self.weights, self.target * self.weights)
        return self.gain * (self.weights * power(prediction - self.target)).sum() / 2
