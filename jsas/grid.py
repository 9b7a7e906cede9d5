"""Where an image is formed: a regular grid, or loose points."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jsas.errors import InputError
from jsas.pytree import Array, Placed, finite, traced


class Points(Placed):
    """Arbitrary positions, m. A bare array serves as well, except in map coordinates under `jit`."""

    PLACES = ("positions",)
    positions: Float[Array, "*shape 3"]

    @classmethod
    def create(cls, positions: ArrayLike) -> "Points":
        """From world coordinates [..., 3]."""
        if np.shape(positions)[-1:] != (3,):
            raise InputError(f"the points are {np.shape(positions)}. Give a Grid, or positions [..., 3] in metres.")
        return cls(positions if traced(positions) else finite("positions", positions)).settled()  # type: ignore[arg-type]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a scene on these points."""
        return self.positions.shape[:-1]

    def about(self, origin: Float[Array, "3"]) -> Float[Array, "*shape 3"]:
        """The positions less an origin."""
        return self.relative("positions", origin[(None,) * len(self.shape)])


def _mesh(x: Array, y: Array, z: Array) -> Array:
    xp = jnp if traced(x, y, z) else np
    return xp.stack(xp.broadcast_arrays(x, y[:, None], xp.asarray(z)[..., None, None]), -1)


class Grid(Placed):
    """Pixel centres of an image `[y, x]` or a volume `[z, y, x]`, m. `z` is a scalar for an image.

    >>> Grid.from_extent(x=(-0.3, 0.3), y=(0.0, 0.2), pixels=(61, 21))
    Grid(61 × 21 pixels; x -0.3 to 0.3, y 0 to 0.2, z 0 to 0 m)
    """

    PLACES = "x", "y", "z"
    x: Float[Array, " nx"]
    y: Float[Array, " ny"]
    z: Float[Array, " *nz"]

    @classmethod
    def from_axes(cls, x: ArrayLike, y: ArrayLike, z: ArrayLike = 0.0) -> "Grid":
        """From evenly spaced world coordinates."""
        axes = [finite(name, axis) for name, axis in zip("xyz", (x, y, z), strict=True)]
        for name, axis in zip("xyz", axes, strict=True):
            if not axis.size or axis.ndim not in (1, int(name != "z")):
                raise InputError(f"`{name}` is {axis.shape}. Give a vector of pixel centres.")
            steps = np.diff(axis.ravel())
            if len(steps) and not (steps[0] and np.allclose(steps, steps[0], rtol=1e-2, atol=0)):
                raise InputError(f"`{name}` is not evenly spaced. Use a regular grid, or loose `Points`.")
        return cls(*axes).settled()

    @classmethod
    def from_extent(
        cls, x: Sequence[float], y: Sequence[float], pixels: Sequence[int], z: float | Sequence[float] = 0.0
    ) -> "Grid":
        """From the first and last pixel centres on each axis, and `pixels` = (nx, ny) or (nx, ny, nz)."""
        extents = [
            finite(name, axis) for name, axis in zip("xyz", (x, y) if np.ndim(z) == 0 else (x, y, z), strict=False)
        ]
        counts = finite("pixels", pixels)
        if (
            counts.shape != (len(extents),)
            or (counts < 1).any()
            or (counts % 1).any()
            or {e.shape for e in extents} != {(2,)}
        ):
            raise InputError(
                "an image takes x and y as (first, last), pixels=(nx, ny) and one z; a volume takes (nx, ny, nz) and "
                "z=(first, last). Counts are whole, and above 0."
            )
        axes = [np.linspace(first, last, int(n)) for (first, last), n in zip(extents, counts, strict=True)]
        return cls.from_axes(axes[0], axes[1], axes[2] if len(axes) == 3 else np.asarray(z))

    def __repr__(self) -> str:
        if traced(self) or not all(hasattr(axis, "shape") for axis in (self.x, self.y)) or self.x.ndim != 1:
            return super().__repr__()
        extents = (
            f"{name} {low:.9g} to {high:.9g}" for name, (low, high) in zip("xyz", self.world_bounds().T, strict=True)
        )
        return f"Grid({' × '.join(map(str, self.shape[::-1]))} pixels; {', '.join(extents)} m)"

    @property
    def shape(self) -> tuple[int, ...]:
        """(ny, nx) or (nz, ny, nx)."""
        return (*np.shape(self.z), len(self.y), len(self.x))

    @property
    def positions(self) -> Float[Array, "*shape 3"]:
        """Of every pixel, m."""
        return _mesh(self.x, self.y, self.z) if traced(self) else _mesh(*self.world_axes())

    def about(self, origin: Float[Array, "3"]) -> Float[Array, "*shape 3"]:
        """The positions less an origin."""
        return _mesh(*(self.relative(name, origin[k]) for k, name in enumerate("xyz")))

    @property
    def pitch(self) -> tuple[Array, ...]:
        """The pixel spacing in m, in the order of `shape`; zero along an axis of one pixel."""
        names = "zyx"[-len(self.shape) :]
        axes = [self.relative(k, getattr(self, k)[0]) if traced(self) else self.world(k) for k in names]
        return tuple((axis[-1] - axis[0]) / max(len(axis) - 1, 1) for axis in axes)

    def world_axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, y and z as float64 on the host."""
        return self.world("x"), self.world("y"), self.world("z")

    def world_bounds(self) -> np.ndarray:
        """The lowest and the highest corner [2, 3], on the host."""
        return np.array([[axis.min(), axis.max()] for axis in self.world_axes()]).T

    def matches(self, other: "Grid") -> bool:
        """Whether another has the same pixels, to a quarter of one. On the host."""
        same = isinstance(other, Grid) and self.shape == other.shape
        return same and abs(self.world_bounds() - other.world_bounds()).max() <= np.abs(self.pitch).max() / 4

    def moved(self, shift: np.ndarray) -> "Grid":
        """By a vector [3], on the host."""
        return self.replace(**{name: self.world(name) + shift[k] for k, name in enumerate("xyz")})

    def subdivided(self, parts: Sequence[int]) -> "Grid":
        """The centres of the cells made by cutting each pixel into `parts`, given in the order of `shape`."""
        axes = zip("xyz", parts[::-1], self.pitch[::-1], strict=False)
        return self.replace(
            **{
                name: (self.world(name)[:, None] + ((np.arange(k) + 0.5) / k - 0.5) * step).ravel()
                for name, k, step in axes
            }
        )

    def widened(self, pixels: int) -> "Grid":
        """With this many more pixels at each end of x and of y."""
        axes = zip("yx", self.shape[-2:], self.pitch[-2:], strict=True)
        return self.replace(
            **{name: self.world(name)[0] + np.arange(-pixels, n + pixels) * step for name, n, step in axes}
        )

    def resampled(self, pixels: Sequence[int]) -> "Grid":
        """The same extent with (nx, ny[, nz]) pixels."""
        if np.shape(pixels) != (len(self.shape),) or min(pixels) < 1:
            raise InputError(f"this grid has {len(self.shape)} axes. Give as many counts of pixels, above 0.")
        axes = zip("xyz", self.world_axes(), pixels, strict=False)
        return self.replace(**{name: np.linspace(axis[0], axis[-1], n) for name, axis, n in axes})
