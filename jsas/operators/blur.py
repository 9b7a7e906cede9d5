"""The point spread function, and convolution with it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float, Inexact

from jsas import waveform
from jsas.errors import InputError
from jsas.grid import Frame, Grid, Points
from jsas.kernels import fourier
from jsas.operators import sums, tables
from jsas.pytree import Array
from jsas.sonar import Sonar
from jsas.weighting import Weighting


def psf(
    grid: Grid,
    sonar: Sonar,
    position: Float[Array, "3"] | None = None,
    *,
    shape: tuple[int, ...] | None = None,
    weighting: Weighting | None = None,
) -> Complex[Array, "..."]:
    """The image of a unit point scatterer, centred on it, on the grid's own pitch.

    Args:
      grid: the image's grid.
      sonar: the sonar.
      position: in world coordinates; by default the middle of the grid.
      shape: of the result; by default 2n - 1 along each axis, which spans every pair of pixels.
      weighting: that of the image, if it has one.

    Returns:
      complex64, with the scatterer at index `n // 2` along each axis, as `convolve` expects.
    """
    shape = tuple(shape or (2 * n - 1 for n in grid.shape))
    if len(shape) != len(grid.shape) or (position is not None and np.shape(position) != (3,)):
        raise InputError(
            f"a PSF on this grid takes a `shape` of {len(grid.shape)} axes, and a `position` of x, y and z."
        )
    return _psf(grid, sonar, None if position is None else Points.create(position), shape, weighting)


@partial(jax.jit, static_argnums=3)
def _psf(grid: Grid, sonar: Sonar, place: Points | None, shape: tuple[int, ...], weighting: Weighting | None) -> Array:
    origin, sonar = tables.centred(sonar)
    position = tables.points_of(place or grid, origin).mean(1)
    offsets = [(jnp.arange(n, dtype=float) - n // 2) * pitch for n, pitch in zip(shape, grid.pitch, strict=True)][::-1]
    frame = Frame(position, grid.frame.angle if grid.frame else 0.0)
    around = Grid(offsets[0], offsets[1], offsets[2] if len(shape) == 3 else jnp.zeros(()), frame)
    scatterer = Points(position[None])
    image = sums.weighted_sum(sums.simulate(jnp.ones(1), scatterer, sonar), around, sonar, weighting)
    return sums.normalise(image, sums.sensitivity(scatterer, sonar, weighting)[:, 0])


def lengths_for(shape: tuple[int, ...], kernel: tuple[int, ...]) -> list[int]:
    """Of FFTs at which whatever wraps falls outside the scene."""
    return [waveform.fft_length(max(n + k // 2, k)) for n, k in zip(shape, kernel, strict=True)]


@jax.jit
def convolve(scene: Inexact[Array, " *shape"], kernel: Inexact[Array, "..."]) -> Complex[Array, " *shape"]:
    """The complex convolution with a kernel centred at index `n // 2`, of the scene's shape. Nothing wraps."""
    if scene.ndim != kernel.ndim or not 1 <= scene.ndim <= 3:
        raise InputError(f"the scene is {scene.shape} and the kernel {kernel.shape}. Both need the same 1 to 3 axes.")
    lengths = lengths_for(scene.shape, kernel.shape)
    full = fourier.ifft(fourier.fft(scene, *lengths) * fourier.fft(kernel, *lengths), *lengths)
    return full[tuple(slice(k // 2, k // 2 + n) for n, k in zip(scene.shape, kernel.shape, strict=True))]


def transfer(kernel: Inexact[Array, "..."], lengths: list[int]) -> Complex[Array, "..."]:
    """The spectrum of a kernel centred at index `n // 2`, zero-padded to these lengths."""
    padded = jnp.pad(kernel, [(0, n - k) for n, k in zip(lengths, kernel.shape, strict=True)])
    return fourier.fft(jnp.roll(padded, [-(k // 2) for k in kernel.shape], range(kernel.ndim)), *lengths)
