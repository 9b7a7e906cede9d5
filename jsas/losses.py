"""Losses on predictions, and priors on scenes. All have finite gradients at zero."""

import jax.numpy as jnp

from jsas.pytree import Array, Pytree


def power(x: Array) -> Array:
    """|x|²."""
    return x.real**2 + x.imag**2 if jnp.iscomplexobj(x) else x**2


def magnitude(x: Array, softness: Array = 1e-6) -> Array:
    """|x|, rounded off below `softness`."""
    return jnp.sqrt(power(x) + softness**2)


def l1(prediction: Array, target: Array, weights: Array = 1.0, softness: Array = 1e-6) -> Array:
    """The mean of weights · |prediction - target|, for real or complex values."""
    return jnp.mean(weights * magnitude(prediction - target, softness))


def magnitude_l1(prediction: Array, target: Array, weights: Array = 1.0, softness: Array = 1e-6) -> Array:
    """`l1` between magnitudes, which discards phase."""
    return l1(magnitude(prediction, softness), magnitude(target, softness), weights, softness)


def l2(prediction: Array, target: Array, weights: Array = 1.0) -> Array:
    """The mean of weights · |prediction - target|²."""
    return jnp.mean(weights * power(prediction - target))


def variance_change(rows: Array) -> Array:
    """INSAS's regulariser: the mean over x of (S²(x) - S²(x - 1))² + (S²(x) - S²(x + 1))².

    `rows` is [..., 3, samples]: a ping between its two neighbours. S² is the sample variance along the last axis.
    """
    variance = jnp.var(rows, -1, ddof=1)
    return jnp.mean((jnp.diff(variance, axis=-1) ** 2).sum(-1))


def _pooled(values: Array, axes: range, share: Array, mode: str = "edge") -> Array:
    """Mixed with a `share` of each of its two neighbours, along each of the axes."""
    for axis in axes:
        padded = jnp.pad(values, [(1, 1) if k == axis else (0, 0) for k in range(values.ndim)], mode)
        before, _, after = (padded[(slice(None),) * axis + (slice(k, k + values.shape[axis]),)] for k in range(3))
        values = values + share * (before + after - 2 * values)
    return values


class Prior(Pytree):
    """A family of penalties, Σ_pixels variation · φ(|∇x|) + sparsity · φ(|x|), for scenes with values near 1.

    φ(t) = knee · log(1 + (√(t² + softness²) - softness) / knee) is quadratic below `softness`, linear above it, and
    flattens above `knee`, where it stops shrinking what is plainly there. A complex scene speckles, so there |x|²
    takes a share `pooling` from each neighbour, which keeps an outline from breaking into dots.
    """

    variation: Array = 0.0
    sparsity: Array = 0.0
    softness: Array = 0.005
    knee: Array = 1e3
    pooling: Array = 0.25

    def _sum(self, energy: Array) -> Array:
        return self.knee * jnp.log1p((jnp.sqrt(energy + self.softness**2) - self.softness) / self.knee).sum()

    def __call__(self, scene: Array, mask: Array | None = None) -> Array:
        """The penalty on an image or volume. Steps across the edge of `mask` are free."""
        steps: Array = 0.0
        for axis in range(scene.ndim):
            last = [(0, int(k == axis)) for k in range(scene.ndim)]
            inside = 1.0 if mask is None else jnp.diff(mask.astype(float), axis=axis) == 0
            steps += jnp.pad(power(jnp.diff(scene, axis=axis)) * inside, last)
        energy = _pooled(power(scene), range(scene.ndim), self.pooling) if jnp.iscomplexobj(scene) else power(scene)
        return self.variation * self._sum(steps) + self.sparsity * self._sum(energy)

    def of_looks(self, harmonics: Array, looks: Array) -> Array:
        """Sparsity for a directional scene: half on where it scatters at all, half on where it does from each look."""
        anywhere = _pooled(power(harmonics).sum(0), range(harmonics.ndim - 1), self.pooling)
        by_look = _pooled(_pooled(power(looks), range(1), 0.25, "wrap"), range(1, looks.ndim), self.pooling)
        return (self._sum(anywhere) + self._sum(by_look) / len(looks)) / 2


PRIORS = {
    "tv": Prior(variation=1.0),
    "edges": Prior(variation=1.0, sparsity=0.2, knee=0.3),
    "smooth": Prior(variation=1.0, softness=0.3),
    "gradient": Prior(variation=30.0, softness=10.0),
    "sparse": Prior(sparsity=1.0, softness=0.02, knee=0.7),
    "outline": Prior(sparsity=1.0, softness=0.02, knee=1.5, pooling=0.21),
    "none": Prior(),
}
"""Total variation; the same, sparing large steps; Huber smoothness; a quadratic gradient penalty; sparsity; and a
gentler sparsity, which keeps a line whole."""
