"""Priors on scenes whose values are near 1. Any function from a scene to a scalar serves; these are the presets."""

from typing import Any, ClassVar, Literal, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Inexact

from jsas import waveform
from jsas.kernels import fourier
from jsas.losses.terms import power
from jsas.pytree import Array, Pytree, static


def neighbourly(values: Array, axes: range, share: Array | float, mode: str = "edge") -> Array:
    """Mixed with a `share` of each of its two neighbours, along each of the axes."""
    for axis in axes:
        padded = jnp.pad(values, [(1, 1) if k == axis else (0, 0) for k in range(values.ndim)], mode)
        before, _, after = (padded[(slice(None),) * axis + (slice(k, k + values.shape[axis]),)] for k in range(3))
        values = values + share * (before + after - 2 * values)
    return values


def steps(scene: Inexact[Array, "..."], axes: range, mask: Bool[Array, "..."] | None = None) -> Float[Array, "..."]:
    """|∇x|², by forward differences. Steps across the edge of `mask` are left out."""
    total = jnp.zeros(scene.shape, scene.real.dtype)
    for axis in axes:
        inside = 1.0 if mask is None else jnp.diff(mask.astype(np.float32), axis=axis - scene.ndim) == 0
        total += jnp.pad(power(jnp.diff(scene, axis=axis)) * inside, [(0, int(k == axis)) for k in range(scene.ndim)])
    return total


def gaussian(shape: tuple[int, ...], covariances: np.ndarray) -> np.ndarray:
    """Spectra [n, *padded] for `blurred`, of Gaussians with covariances [n, d, d] in pixels²."""
    reach = np.sqrt(np.einsum("nii->ni", covariances).max(0))
    lengths = [waveform.fft_length(n + int(min(4 * own, n)) + 2) for n, own in zip(shape, reach, strict=True)]
    lags = np.stack(np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in lengths), indexing="ij"), -1)
    inverse = np.linalg.inv(covariances + 0.02 * np.eye(len(shape)))
    kernels = np.stack([np.exp(-((lags @ own) * lags).sum(-1) / 2) for own in inverse])
    spectra = np.fft.fftn(kernels, axes=range(1, kernels.ndim)).real
    return (spectra / spectra.reshape(len(spectra), -1)[:, :1].reshape(-1, *[1] * len(shape))).astype(np.float32)


def blurred(values: Float[Array, " n *shape"], spectra: Float[Array, "..."]) -> Float[Array, " n *shape"]:
    """Weighted means over each pixel's neighbours within the grid."""

    def blur(own: Array) -> Array:
        whole = fourier.ifft(fourier.fft(own, *spectra.shape[1:]) * spectra, *spectra.shape[1:])
        return jnp.asarray(whole)[(..., *map(slice, values.shape[1:]))]

    both = blur(values / (size := jnp.abs(values).max() + 1e-30) + 1j)  # the imaginary part sums the weights
    return both.real / both.imag * size


class Prior(Pytree):
    """A family of penalties, Σ_pixels variation · φ(|∇x|) + sparsity · φ(|x|).

    φ(t) = knee · log(1 + (√(t² + softness²) - softness) / knee) is quadratic below `softness`, linear above it, and
    flattens above `knee`, where it stops shrinking what is plainly there. A complex scene speckles, so there |x|²
    takes a share `pooling` from each neighbour, which keeps an outline from breaking into dots.

    Attributes:
      start: the weight from which a search sets out.
      support: the pixels that may scatter, whose edge is then free.
      looks: whether the scene's first axis is of looks, over which each pixel's energy is then averaged.
    """

    SPREAD: ClassVar[float] = 0.75  # on a Gaussian posterior's spread; measured, by experiments/regret.py
    variation: Array | float = 0.0
    sparsity: Array | float = 0.0
    softness: Array | float = 0.005
    knee: Array | float = 1e3
    pooling: Array | float = 0.25
    start: Array | float = 0.03
    support: Bool[Array, " *shape"] | None = None
    looks: bool = static(default=False)

    def _sum(self, energy: Array) -> Array:
        energy = energy.mean(0) if self.looks else energy
        return self.knee * jnp.log1p((jnp.sqrt(energy + self.softness**2) - self.softness) / self.knee).sum()

    def __call__(self, scene: Inexact[Array, "..."], mask: Bool[Array, "..."] | None = None) -> Float[Array, ""]:
        """The penalty on an image or volume. Steps across the edge of `mask` are free."""
        axes = range(int(self.looks), scene.ndim)
        energy = neighbourly(power(scene), axes, self.pooling) if jnp.iscomplexobj(scene) else power(scene)
        return self.variation * self._sum(
            steps(scene, axes, self.support if mask is None else mask)
        ) + self.sparsity * self._sum(energy)

    def over(self, shape: tuple[int, ...], cell: np.ndarray, directions: np.ndarray | None) -> Self:
        """For a grid with this resolution `cell` [d] in pixels, seen in `directions` [looks, d] or from all round."""
        return self.replace(looks=directions is not None)


class Adaptive(Prior):
    """A Gaussian prior whose variance at each pixel is learned from the scene, by `reweighting.Reweighting`.

    With a network, or a forward model that may not be linear, it stands as the penalty that it inherits.
    """

    WIDTH: ClassVar[float] = 0.0  # of the neighbourhood, in resolution cells
    PINNED: ClassVar[float] = 30.0  # the variance at which the data alone fix a pixel, given its neighbours' share
    spectra: Any = None

    def covariances(self, cell: np.ndarray, directions: np.ndarray | None) -> np.ndarray:
        """[1 or looks, d, d], pixels², of the neighbourhood over which energy is pooled."""
        return np.diag((self.WIDTH * cell) ** 2)[None]

    def over(self, shape: tuple[int, ...], cell: np.ndarray, directions: np.ndarray | None) -> Self:
        """See `Prior`."""
        spectra = gaussian(shape, self.covariances(np.minimum(cell, shape), directions)) if self.WIDTH else None
        return self.replace(looks=directions is not None, spectra=spectra)

    def variance(
        self, energy: Float[Array, " looks *shape"], budget: Array, overlap: Array
    ) -> Float[Array, " looks *shape"]:
        """The prior variance that suits a scene of this `energy`, both in units of the noise in one pixel.

        `budget` is the sum that would account for all the data, and `overlap` the pixels in a resolution cell.
        """
        raise NotImplementedError


class Points(Adaptive):
    """Isolated scatterers. It thresholds at two standard deviations of the noise, and hardly shrinks what is above."""

    PINNED: ClassVar[float] = 1.0
    SPREAD: ClassVar[float] = 2.5  # what it switches off may be as large as its threshold

    def variance(self, energy: Array, budget: Array, overlap: Array) -> Array:
        """See `Adaptive`. The floor lets a pixel that was switched off come back."""
        energy = energy.mean(0, keepdims=True)
        return energy + jnp.sqrt(energy + 1e-5) / 2


class Speckle(Adaptive):
    """A seabed whose level varies smoothly, with bright points on it."""

    WIDTH: ClassVar[float] = 0.8
    PINNED: ClassVar[float] = 5.0

    def variance(self, energy: Array, budget: Array, overlap: Array) -> Array:
        """See `Adaptive`. The level is a geometric mean, which a bright point hardly moves."""
        energy = energy.mean(0, keepdims=True)
        level = jnp.exp(blurred(jnp.log(energy + 1e-3 / overlap), self.spectra) + np.euler_gamma)
        return overlap * level + energy**2 / (energy + 10 * level)


class Mapped(Adaptive):
    """Variances in proportion to a map of `levels` [*shape], which learn nothing from the scene."""

    PINNED: ClassVar[float] = 5.0
    levels: Any = None

    def variance(self, energy: Array, budget: Array, overlap: Array) -> Array:
        """See `Adaptive`."""
        return self.levels[None] * (budget / self.levels.sum())


class Outline(Adaptive):
    """Thin lines. A glint comes from an edge that faces the sonar, so energy is pooled along each look's wavefront."""

    WIDTH: ClassVar[float] = 0.25
    along: Array | float = 1.7  # resolution cells
    sharing: Array | float = 0.25  # the exponent on a pixel's mean over looks
    exponent: Array | float = 0.65  # 0.5 would be a group lasso, and 1 a logarithmic penalty

    def covariances(self, cell: np.ndarray, directions: np.ndarray | None) -> np.ndarray:
        """See `Adaptive`."""
        if directions is None:
            return 4 * super().covariances(cell, None)
        wavefront = np.eye(len(cell)) - directions[:, :, None] * directions[:, None]
        return np.outer(cell, cell) * (self.WIDTH**2 * np.eye(len(cell)) + self.along**2 * wavefront)

    def variance(self, energy: Array, budget: Array, overlap: Array) -> Array:
        """See `Adaptive`."""
        pooled = blurred(neighbourly(energy, range(1), 0.25, "wrap"), self.spectra)
        pooled = jnp.maximum(pooled / (pooled.max() + 1e-30), 1e-6)
        variance = (pooled ** (1 - self.sharing) * pooled.mean(0, keepdims=True) ** self.sharing) ** self.exponent
        return variance * (budget / variance.sum())


Name = Literal["tv", "edges", "smooth", "gradient", "sparse", "outline", "speckle", "none"]
PRIORS: dict[Name, Prior] = {
    "tv": Prior(variation=1.0),
    "edges": Prior(variation=1.0, sparsity=0.2, knee=0.3),
    "smooth": Prior(variation=1.0, softness=0.3),
    "gradient": Prior(variation=30.0, softness=10.0),
    "sparse": Points(sparsity=1.0, softness=0.02, knee=0.7, start=0.5),
    "outline": Outline(sparsity=1.0, softness=0.02, knee=1.5, pooling=0.21, start=0.5),
    "speckle": Speckle(sparsity=1.0, softness=0.3, start=0.5),
    "none": Prior(start=0.0),
}
"""Total variation; the same, sparing large steps; Huber smoothness; a gradient penalty; three that adapt."""
