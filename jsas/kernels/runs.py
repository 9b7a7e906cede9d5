"""The tuned kernels take points in runs, each of which is skipped for a ping that cannot hear it.

An image is first put in an order in which a run is a compact patch, whose delays lie close together in a table.
"""

import jax.numpy as jnp

from jsas.pytree import Array

SIDE = 16
RUN = SIDE * SIDE


def _cuts(count: int, width: int, band: int) -> tuple[int, int, int]:
    """Bands, the rows in each, and strips."""
    bands = -(-count // (width * band))
    return bands, -(-count // (width * bands * SIDE)) * SIDE, -(-width // SIDE)


def _is_image(count: int, width: int, band: int) -> bool:
    return min(width, count // width) >= band


def _padded(rows: Array, more: list[int], mode: str) -> Array:
    """At the ends of its last axes. Each that needs it costs a pass."""
    return jnp.pad(rows, [(0, 0)] * (rows.ndim - len(more)) + [(0, n) for n in more], mode) if any(more) else rows


def ordered(rows: Array, width: int, band: int, mode: str) -> Array:
    """[..., n], which is images `width` wide, in whole runs: down the strips of each `band` of rows, if it has one."""
    count = rows.shape[-1]
    if not _is_image(count, width, band):
        return _padded(rows, [-count % RUN], mode)
    (bands, height, strips), images = _cuts(count, width, band), rows.reshape(*rows.shape[:-1], -1, width)
    images = _padded(images, [bands * height - count // width, -width % SIDE], mode)
    return images.reshape(*rows.shape[:-1], bands, height, strips, SIDE).swapaxes(-2, -3).reshape(*rows.shape[:-1], -1)


def planes(values: Array, width: int, band: int) -> Array:
    """Complex values [batch, n], `ordered`, as [batch, 2, ...]."""
    return ordered(jnp.stack([values.real, values.imag], 1), width, band, "constant")


def restored(rows: Array, count: int, width: int, band: int) -> Array:
    """The `count` points in the order that they came in."""
    if not _is_image(count, width, band):
        return rows[..., :count]
    (bands, height, strips), lead = _cuts(count, width, band), rows.shape[:-1]
    images = rows.reshape(*lead, bands, strips, height, SIDE).swapaxes(-2, -3).reshape(*lead, bands * height, -1)
    return images[..., : count // width, :width].reshape(*lead, count)


def spheres(points: Array) -> Array:
    """[..., 4]: the centre and radius of a sphere that holds the points [3, ..., n]."""
    low, high = points.min(-1), points.max(-1)
    return jnp.stack([*((low + high) / 2), jnp.sqrt(((high - low) ** 2).sum(0)) / 2], -1)
