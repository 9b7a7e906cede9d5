"""Works through pings a block at a time, which bounds the memory in flight."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from jsas.pytree import Array


def _split(rows: Array, most: int, mode: str) -> Array:
    """[blocks, rows in a block, ...], as evenly as padding the last allows."""
    count = -(-len(rows) // max(most, 1))
    return jnp.pad(rows, ((0, -len(rows) % count), (0, 0)), mode).reshape(count, -1, rows.shape[1])


def summed(function: Callable[[Array, Array], Array], terms: Array, pings: Array, most: int) -> Array:
    """`function(terms, pings)`, for a function that sums over rows, to which zero terms add nothing."""
    if len(pings) <= most:
        return function(terms, pings)
    parts = _split(terms, most, "constant"), _split(pings, most, "edge")
    like = jax.eval_shape(function, parts[0][0], parts[1][0])
    start = jnp.zeros_like(terms, like.dtype, like.shape)
    return lax.scan(lambda total, rows: (total + jax.checkpoint(function)(*rows), None), start, parts)[0]


def mapped(function: Callable[[Array], Array], pings: Array, most: int) -> Array:
    """`function(pings)`, for a function that gives one row for each ping."""
    if len(pings) <= most:
        return function(pings)
    rows = lax.map(jax.checkpoint(function), _split(pings, most, "edge"))
    return rows.reshape(-1, rows.shape[2])[: len(pings)]
