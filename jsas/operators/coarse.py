"""A scene whose pixels are finer than the pulse can tell is simulated from only some of them.

Along any line, an image holds no spatial frequency above 2 f / c. So it is known from pixels about a quarter of the
shortest wavelength apart, and by the adjoint, a scatterer between those sounds the same when shared among them.
"""

import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float

from jsas.grid import Grid
from jsas.operators import tables
from jsas.operators.algebra import Operator
from jsas.pytree import Array
from jsas.sonar import Sonar

ERROR = 1e-5  # of a scatterer's energy, along each axis, for the worst place and direction
LONGEST = 1024  # pixels along an axis; beyond that its dense matrix costs more than it saves
FREQUENCIES = 256
PRODUCTS = 25  # of a matrix, in the time of one pixel-ping, as measured on a CPU


class Gathering(Operator):
    """Shares each pixel among those that are kept, by a matrix for each of the last axes, or None to keep all."""

    matrices: tuple[Float[Array, "kept n"] | None, ...]

    def __call__(self, x: Array, *_: Any) -> Array:
        if jnp.iscomplexobj(x):
            return lax.complex(self(x.real), self(x.imag))
        for axis, matrix in enumerate(self.matrices, -len(self.matrices)):
            if matrix is not None:
                x = jnp.moveaxis(jnp.tensordot(matrix, x, (1, x.ndim + axis), precision=lax.Precision.HIGHEST), 0, axis)
        return x


def nodes_of(covariance: np.ndarray, error: float) -> np.ndarray:
    """Which samples of a signal determine the rest, to this share of its power: the pivots of a Cholesky factor."""
    from scipy.linalg import lapack

    _, order, rank, _ = lapack.dpstrf(covariance, error)
    return np.sort(order[:rank] - 1)


@functools.lru_cache(32)
def _kept(count: int, cycles: bytes, power: bytes) -> tuple[np.ndarray, np.ndarray | None]:
    """The pixels to keep along an axis, and the matrix onto them, for a `power` at so many `cycles` in a pixel."""
    from scipy.linalg import toeplitz

    covariance = toeplitz(np.sinc(2 * np.outer(np.arange(count), np.frombuffer(cycles))) @ np.frombuffer(power))
    if len(nodes := nodes_of(covariance, ERROR)) == count:
        return np.arange(count), None
    return nodes, np.linalg.solve(covariance[np.ix_(nodes, nodes)], covariance[nodes]).astype(np.float32)


def plan(grid: Grid, sonar: Sonar) -> tuple[Grid, Gathering | None]:
    """The pixels to simulate, and the way onto them; or the grid and None, unless that saves a third of the work.

    A frequency f may reach an axis from any direction, so it is taken to fill it evenly up to 2 f / c.
    """
    if grid.relief or not (scale := tables.smoothness(sonar, None, grid)):
        return grid, None
    frequency, power = tables.spectrum(sonar)
    power, edges = np.histogram(2 * abs(frequency) / np.min(sonar.sound_speed), FREQUENCIES, weights=power)
    edges = edges + 2 / scale  # weights that change over some length widen the band by about its inverse
    usual, axes = edges[1 + np.searchsorted(power.cumsum(), 0.99)], []
    for count, pitch in zip(grid.shape, np.abs(grid.pitch), strict=True):
        worth = 1 < count <= LONGEST and usual * pitch < 1 / 3
        axes.append(_kept(count, (edges[1:] * pitch).tobytes(), power.tobytes()) if worth else (np.arange(count), None))
    indices, matrices = zip(*axes, strict=True)
    gathering = 2 * sum(len(own) for own in matrices if own is not None) / PRODUCTS / sonar.pings
    if math.prod(map(len, indices)) / math.prod(grid.shape) + gathering > 2 / 3:
        return grid, None
    return grid.part(*indices), Gathering(matrices)
