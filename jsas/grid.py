"""Where an image is formed: a regular grid, or loose points."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jsas import tracks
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

    def about(self, origin: Float[Array, "3"]) -> Float[Array, "3 *shape"]:
        """The x, y and z of the positions, less an origin."""
        return jnp.moveaxis(self.relative("positions", origin[(None,) * len(self.shape)]), -1, 0)


class Frame(Placed):
    """Axes whose zero lies at `origin`, m, and whose x axis points `angle` rad counter-clockwise from the world's."""

    PLACES = ("origin",)
    origin: Float[Array, "3"]
    angle: Float[Array, ""] | float

    def __str__(self) -> str:
        x, y, _ = self.world("origin")
        return f"turned {np.rad2deg(self.angle):.4g}° about ({x:.9g}, {y:.9g})"

    def to_world(self, points: np.ndarray) -> np.ndarray:
        """Positions [..., 3] along these axes, in world coordinates. On the host."""
        return tracks.turned(points, float(self.angle)) + self.world("origin")

    def from_world(self, points: np.ndarray) -> np.ndarray:
        """The reverse."""
        return tracks.turned(points - self.world("origin"), -float(self.angle))


class Relief(Placed):
    """A height map, m, on evenly spaced axes of a grid's own. It is bilinear between its nodes, and level beyond."""

    PLACES = "x", "y"
    x: Float[Array, " nx"]
    y: Float[Array, " ny"]
    heights: Float[Array, "ny nx"]

    def under(self, grid: "Grid") -> Float[Array, "ny nx"]:
        """At each of a grid's pixels."""
        xp, heights = jnp if traced(self, grid) else np, self.heights
        for axis, name in enumerate("yx"):
            own, theirs = (noun.relative(name, getattr(self, name)[0]) for noun in (self, grid))
            last = len(own) - 1
            place = ((theirs - own[0]) * (last / (own[-1] - own[0]) if last else 0.0)).clip(0, last)
            below = place.astype(np.int32)
            low, high = (xp.take(heights, index, axis) for index in (below, xp.minimum(below + 1, last)))
            heights = low + (high - low) * xp.expand_dims(place - below, 1 - axis)
        return heights


class Grid(Placed):
    """Pixel centres of an image `[y, x]` or a volume `[z, y, x]`, m. `z` is a scalar for an image.

    With a `frame`, the axes are those of the frame and not the world's. A `relief` is added to `z`.

    >>> Grid.from_extent(x=(-0.3, 0.3), y=(0.0, 0.2), pixels=(61, 21))
    Grid(61 × 21 pixels; x -0.3 to 0.3, y 0 to 0.2, z 0 to 0 m)
    """

    PLACES = "x", "y", "z"
    x: Float[Array, " nx"]
    y: Float[Array, " ny"]
    z: Float[Array, " *nz"]
    frame: Frame | None = None
    relief: Relief | None = None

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
        return cls(axes[0], axes[1], axes[2]).settled()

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
        turn = f", {self.frame}" if self.frame else ""
        return f"Grid({' × '.join(map(str, self.shape[::-1]))} pixels; {', '.join(extents)} m{turn})"

    @property
    def shape(self) -> tuple[int, ...]:
        """(ny, nx) or (nz, ny, nx)."""
        return (*np.shape(self.z), len(self.y), len(self.x))

    @property
    def positions(self) -> Float[Array, "*shape 3"]:
        """Of every pixel, in world coordinates."""
        if traced(self):
            return jnp.moveaxis(self.about(np.zeros(3, np.float32)), 0, -1)
        x, y, z = self.world_axes()
        own = np.stack(
            np.broadcast_arrays(x, y[:, None], z[..., None, None] + (self.relief.under(self) if self.relief else 0)), -1
        )
        return self.frame.to_world(own) if self.frame else own

    def about(self, origin: Float[Array, "3"]) -> Float[Array, "3 *shape"]:
        """The x, y and z of the positions, less an origin. They are a sum of vectors, which XLA makes in one pass."""
        if self.frame:
            cos, sin, shift = (
                jnp.cos(self.frame.angle),
                jnp.sin(self.frame.angle),
                self.frame.relative("origin", origin),
            )
            units, (x, y, z) = jnp.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]), (self.x, self.y, self.z)
        else:
            units, shift = jnp.eye(3, dtype=np.float32), np.zeros(3, np.float32)
            x, y, z = (self.relative(name, origin[k]) for k, name in enumerate("xyz"))
        x, y, z = (unit[:, None] * jnp.reshape(own, (1, -1)) for unit, own in zip(units, (x, y, z), strict=True))
        whole = x[:, None, None] + (y[:, None, :, None] + (z + shift[:, None])[..., None, None])
        if self.relief:
            whole += units[2][:, None, None, None] * self.relief.under(self)[None, None]
        return whole.reshape(3, *self.shape)

    def turned(self, degrees: float, origin: Sequence[float] = (0.0, 0.0)) -> "Grid":
        """With its axes counted from the world's point (x, y), and turned counter-clockwise about that."""
        if np.shape(origin) != (2,) or np.ndim(degrees):
            raise InputError("a grid is turned by one angle in degrees, about an `origin` of x and y.")
        return self.replace(
            frame=Frame(np.append(finite("origin", origin), 0), np.deg2rad(finite("degrees", degrees))).settled()
        )

    def draped(self, heights: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None) -> "Grid":
        """Laid on a height map [ny, nx], m, whose nodes are its own pixels unless their axes are given."""
        nodes = Grid.from_axes(self.world("x") if x is None else x, self.world("y") if y is None else y)
        if np.shape(heights) != nodes.shape:
            raise InputError(
                f"the heights are {np.shape(heights)}, but their axes need {nodes.shape}. Make them agree."
            )
        return self.replace(relief=Relief(nodes.x, nodes.y, finite("heights", heights)).settled())

    def part(self, *indices: np.ndarray) -> "Grid":
        """The pixels at these indices, in the order of `shape`, even past the ends. Uneven ones serve only for sums."""
        axes = zip("xyz", indices[::-1], self.pitch[::-1], strict=False)
        own = self.replace(**{name: self.world(name)[0] + index * step for name, index, step in axes})
        return own.replace(relief=self.relief and Relief(own.x, own.y, self.relief.under(own)).settled())

    @property
    def pitch(self) -> tuple[Array, ...]:
        """The pixel spacing in m, in the order of `shape`; zero along an axis of one pixel."""
        names = "zyx"[-len(self.shape) :]
        axes = [self.relative(k, getattr(self, k)[0]) if traced(self) else self.world(k) for k in names]
        return tuple((axis[-1] - axis[0]) / max(len(axis) - 1, 1) for axis in axes)

    def world_axes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """x, y and z as float64 on the host, along its own axes."""
        return self.world("x"), self.world("y"), self.world("z")

    def world_bounds(self) -> np.ndarray:
        """The lowest and the highest corner [2, 3], likewise."""
        bounds = np.array([[axis.min(), axis.max()] for axis in self.world_axes()]).T
        if relief := self.relief:
            near = [
                abs(nodes - own.mean())
                <= np.ptp(own) / 2 + abs(nodes - own.mean()).min() + abs(np.diff(nodes)).max(initial=0)
                for nodes, own in ((relief.world("y"), bounds[:, 1]), (relief.world("x"), bounds[:, 0]))
            ]
            heights = np.asarray(relief.heights)[np.ix_(*near)]
            bounds[:, 2] += heights.min(), heights.max()
        return bounds

    def corners(self) -> np.ndarray:
        """Of the box that holds it [8, 3], in world coordinates, on the host."""
        own = np.stack(np.meshgrid(*self.world_bounds().T), -1).reshape(8, 3)
        return self.frame.to_world(own) if self.frame else own

    def matches(self, other: "Grid") -> bool:
        """Whether another has the same pixels, to a quarter of one. On the host."""
        same = isinstance(other, Grid) and self.shape == other.shape
        return same and abs(self.corners() - other.corners()).max() <= np.abs(self.pitch).max() / 4

    def moved(self, shift: np.ndarray) -> "Grid":
        """By a vector [3] in world coordinates, on the host."""
        if self.frame:
            return self.replace(frame=self.frame.replace(origin=self.frame.world("origin") + shift))
        relief = self.relief and self.relief.replace(
            x=self.relief.world("x") + shift[0], y=self.relief.world("y") + shift[1]
        )
        return self.replace(relief=relief, **{name: self.world(name) + shift[k] for k, name in enumerate("xyz")})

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
