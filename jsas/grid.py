"""Where an image is formed: a regular grid, or loose points."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jsas.errors import InputError
from jsas.pytree import Array, Pytree, origin_for


class Points(Pytree):
    """Arbitrary positions. A bare array serves as well, except in map coordinates under `jit`.

    Attributes:
      positions: [..., 3], m, relative to `origin`.
      origin: [2, 3], m, high and low parts.
    """

    positions: Array
    origin: Array

    @classmethod
    def create(cls, positions: ArrayLike) -> "Points":
        """From world coordinates [..., 3] in float64."""
        world = np.asarray(positions, float)
        origin = origin_for(world.reshape(-1, 3))
        return cls(world - origin.sum(0), origin)


class Grid(Pytree):
    """Pixel centres of an image `[y, x]` or a volume `[z, y, x]`.

    Attributes:
      x, y: [nx] and [ny], m, relative to `origin`.
      z: a scalar for an image, [nz] for a volume.
      origin: [2, 3], m, high and low parts; zero unless the grid is in map coordinates.

    >>> Grid.from_extent(x=(-0.3, 0.3), y=(0.0, 0.2), pixels=(61, 21)).shape
    (21, 61)
    """

    x: Array
    y: Array
    z: Array
    origin: Array

    @classmethod
    def from_axes(cls, x: ArrayLike, y: ArrayLike, z: ArrayLike = 0.0) -> "Grid":
        """From evenly spaced world coordinates."""
        axes = [np.asarray(axis, float) for axis in (x, y, z)]
        origin = origin_for(np.array([[axis.min(), axis.max()] for axis in axes]).T)
        x, y, z = (np.asarray(axis - shift) for axis, shift in zip(axes, origin.sum(0), strict=True))
        return cls(x, y, z, origin)

    @classmethod
    def from_extent(
        cls, x: Sequence[float], y: Sequence[float], pixels: Sequence[int], z: float | Sequence[float] = 0.0
    ) -> "Grid":
        """From the first and last pixel centres on each axis, and `pixels` = (nx, ny) or (nx, ny, nz)."""
        extents = [x, y] if np.ndim(z) == 0 else [x, y, z]
        if len(pixels) != len(extents):
            raise InputError(
                "an image takes pixels=(nx, ny) and one z; a volume takes (nx, ny, nz) and z=(first, last)"
            )
        axes = [np.linspace(first, last, n) for (first, last), n in zip(np.array(extents, float), pixels, strict=True)]
        return cls.from_axes(axes[0], axes[1], axes[2] if len(axes) == 3 else np.asarray(z))

    @property
    def shape(self) -> tuple[int, ...]:
        """(ny, nx) or (nz, ny, nx)."""
        return (*np.shape(self.z), len(self.y), len(self.x))

    @property
    def positions(self) -> Array:
        """[*shape, 3], m, relative to `origin`."""
        z = jnp.asarray(self.z)[..., None, None]
        return jnp.stack(jnp.broadcast_arrays(jnp.asarray(self.x), jnp.asarray(self.y)[:, None], z), -1)

    @property
    def pitch(self) -> tuple[Array, ...]:
        """The pixel spacing in m, in the order of `shape`; zero along an axis of one pixel."""
        axes = (self.z, self.y, self.x)[-len(self.shape) :]
        return tuple((axis[-1] - axis[0]) / max(len(axis) - 1, 1) for axis in axes)

    def world_axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, y and z in world coordinates, as float64 on the host."""
        shift = np.asarray(self.origin, float).sum(0)
        x, y, z = (np.asarray(axis, float) + s for axis, s in zip((self.x, self.y, self.z), shift, strict=True))
        return x, y, z

    def world_bounds(self) -> np.ndarray:
        """The lowest and the highest corner [2, 3] in world coordinates, on the host."""
        return np.array([[axis.min(), axis.max()] for axis in self.world_axes()]).T

    def subdivided(self, parts: Sequence[int]) -> "Grid":
        """The centres of the cells made by cutting each pixel into `parts`, given in the order of `shape`."""
        axes = {}
        for name, k, pitch in zip("xyz", parts[::-1], self.pitch[::-1], strict=False):
            axes[name] = (np.asarray(getattr(self, name))[:, None] + ((np.arange(k) + 0.5) / k - 0.5) * pitch).ravel()
        return self.replace(**axes)

    def widened(self, pixels: int) -> "Grid":
        """With this many more pixels at each end of x and of y."""
        axes = {name: np.asarray(getattr(self, name)) for name in "yx"}
        steps = (
            np.arange(-pixels, len(axis) + pixels) * pitch
            for axis, pitch in zip(axes.values(), self.pitch[-2:], strict=True)
        )
        return self.replace(**{name: axes[name][0] + step for name, step in zip(axes, steps, strict=True)})

    def resampled(self, pixels: Sequence[int]) -> "Grid":
        """The same extent with (nx, ny[, nz]) pixels."""
        axes = zip("xyz", (self.x, self.y, self.z), pixels, strict=False)
        return self.replace(**{name: np.linspace(axis[0], axis[-1], n) for name, axis, n in axes})
