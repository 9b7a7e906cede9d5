"""The skin of a solid: as a mesh of triangles, and as the small patches that scatter."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Inexact, Int

from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array, Placed, Pytree, finite, traced

MOST_PATCHES = 2**24


class Mesh(Pytree):
    """Triangles in world coordinates, m, counter-clockwise from outside. On the host.

    Attributes:
      seen: of a fitted surface, the vertices that some ping faced. The others are only a smooth guess.
    """

    vertices: Float[np.ndarray, "n 3"]
    faces: Int[np.ndarray, "m 3"]
    seen: Bool[np.ndarray, " n"] | None = None

    @classmethod
    def of_distance(cls, distance: Float[Array, " *shape"], grid: Grid) -> "Mesh":
        """Where signed distances on a grid, negative inside, pass zero. An image gives a wall one pixel high."""
        from skimage import measure

        values, (x, y, z), pitch = np.asarray(distance, float), grid.world_axes(), np.array(grid.pitch, float)
        if not values.min() < 0 < values.max():
            raise InputError("the distances never change sign, so there is no surface in the grid. Widen or refine it.")
        first = np.array([z.ravel()[0], y[0], x[0]])
        if values.ndim == 2:
            values, pitch = np.stack([values] * 2), np.append(abs(pitch).mean(), pitch)
            first[0] -= pitch[0] / 2
        values = np.where(
            abs(values) < 1e-3 * abs(pitch).min(), 1e-3 * abs(pitch).min(), values
        )  # or vertices would meet
        vertices, faces, _, _ = measure.marching_cubes(values, 0.0)
        vertices, faces = (first + vertices * pitch)[:, ::-1], faces[:, :: -int(np.sign(pitch.prod()))]
        return cls(grid.frame.to_world(vertices) if grid.frame else vertices, faces.astype(np.int32))

    @property
    def size(self) -> float:
        """The diagonal of the box that holds it, m."""
        return float(np.linalg.norm(np.ptp(self.vertices, axis=0)))

    def cuts(self, spacing: float) -> np.ndarray:
        """Into how many parts to cut each face's sides, so that none is longer than `spacing`."""
        corners = self.vertices[self.faces]
        return np.maximum(np.ceil(np.linalg.norm(corners - corners[:, (1, 2, 0)], axis=2).max(1) / spacing), 1).astype(
            int
        )


def _within(cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The face [n] of each small triangle, and its middle [n, 2] along that face's first two sides."""
    if (cuts.astype(float) ** 2).sum() > MOST_PATCHES:
        raise InputError(f"the mesh would need over {MOST_PATCHES:,} patches. Check that it is in metres, not mm.")
    face = np.repeat(np.arange(len(cuts)), cuts**2)
    row, column = np.divmod(np.arange(len(face)) - (np.cumsum(cuts**2) - cuts**2)[face], cuts[face])
    middles = (np.stack([row, column], 1) + 1 / 3) / cuts[face, None]
    return face, np.where(middles.sum(1, keepdims=True) > 1, 1 - middles - 1 / (3 * cuts[face, None]), middles)


class Surface(Placed):
    """Patches, each far smaller than a wavelength.

    Attributes:
      points: m.
      normals: outward, of unit length.
      areas: m², or on an outline, lengths; 0 for padding.
      spacing: the widest gap between patches, m, to which shadows are sharp.
      strengths: of each one's echo, against a rigid surface's.
    """

    PLACES = ("points",)
    points: Float[Array, "n 3"]
    normals: Float[Array, "n 3"]
    areas: Float[Array, " n"]
    spacing: Float[Array, ""] | float
    strengths: Inexact[Array, " n"] | float = 1.0

    @classmethod
    def of_mesh(cls, mesh: Mesh, spacing: float, vertices: Float[Array, "n 3"] | None = None) -> "Surface":
        """Cut to a `spacing`, m. It is differentiable in `vertices`, which take the place of the mesh's own."""
        xp: Any = jnp if traced(vertices) else np
        cuts, vertices = mesh.cuts(spacing), mesh.vertices if vertices is None else vertices
        (face, middles), corners = _within(cuts), vertices[mesh.faces]
        sides = corners[:, 1:] - corners[:, :1]
        across = xp.cross(sides[:, 0], sides[:, 1])
        doubled = xp.sqrt((across**2).sum(1) + 1e-36)
        points = corners[face, 0] + (middles[..., None] * sides[face]).sum(1)
        return cls(points, (across / doubled[:, None])[face], (doubled / (2 * cuts**2))[face], spacing).settled()

    @classmethod
    def of_distance(
        cls, distance: Callable | Float[Array, " *shape"], grid: Grid, most: int | None = None
    ) -> "Surface":
        """From signed distances, negative inside: an array on a grid, or a function of positions [..., 3].

        Each voxel within one pitch of the surface is moved onto it, so this is differentiable in the distances. They
        need only be right in their zeros and smooth. `most` patches are kept; by default, enough for three spheres that
        fill the grid. On a flat grid, they are those of an outline.
        """
        values: Any = jnp.asarray(distance(grid.positions) if callable(distance) else distance, np.float32)
        if values.shape != grid.shape or min(grid.shape) < 3 or grid.frame or grid.relief:
            raise InputError(
                f"the distances are {values.shape} and the grid {grid.shape}. "
                "Give a plain grid of their shape, 3 or more each way."
            )
        pitch, rank = [jnp.asarray(own, np.float32) for own in grid.pitch], values.ndim
        slopes = [own / step for own, step in zip(jnp.gradient(values), pitch, strict=True)][::-1] + [0 * values] * (
            rank == 2
        )
        steep, width = jnp.sqrt(sum(own**2 for own in slopes) + 1e-12), jnp.abs(jnp.stack(pitch)).max()
        near = (abs(values) < width * steep).ravel()
        most = min(most or int(19 * values.size ** (1 - 1 / rank)), values.size)
        if not traced(near) and near.sum() > most:
            most = int(near.sum())
        (chosen,), real = jnp.nonzero(near, size=most), np.arange(most) < near.sum()
        normals = jnp.stack([(own / steep).ravel()[chosen] for own in slopes], 1)
        depth = jnp.where(real, (values / steep).ravel()[chosen], 0)
        areas = real * (1 - abs(depth) / width) / width * jnp.abs(jnp.stack(pitch)).prod()
        nodes = grid.about(np.zeros(3, np.float32)).reshape(3, -1)[:, chosen].T
        return cls(nodes - depth[:, None] * normals, normals, areas, width).settled()

    def rough(self, seed: int = 0, level: float = 1.0) -> "Surface":
        """With Gaussian strengths of this RMS, for Lambertian scattering. On the host."""
        noise = np.random.default_rng([seed, len(self.areas)]).normal(size=(len(self.areas), 2)) @ [1, 1j]
        return self.replace(strengths=(noise * level / np.sqrt(2)).astype(np.complex64))

    @classmethod
    def floor(cls, grid: Grid, level: float = 0.1, seed: int = 0) -> "Surface":
        """A rough plane, with a patch in each pixel of a flat grid. Its `level` is the root of Lambert's μ."""
        if len(grid.shape) != 2:
            raise InputError("a floor is a flat grid. Give one height, `z`.")
        points, (down, across) = np.reshape(grid.positions, (-1, 3)), np.abs(grid.pitch)
        points = points + np.random.default_rng(seed).uniform(-0.5, 0.5, points.shape) * [across, down, 0]
        up, areas = np.broadcast_to([0.0, 0, 1], points.shape), np.full(len(points), down * across)
        return cls(points, up, areas, max(down, across)).settled().rough(seed, float(finite("level", level)))
