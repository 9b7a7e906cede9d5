"""The portable back end: the reference for the others, the source of their derivatives, and what a TPU runs."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jsas.kernels import blocks, model, table
from jsas.pytree import Array

MATHS = SimpleNamespace(**vars(jnp), rsqrt=lax.rsqrt)
BLOCK = 2**22  # pixel-pings in flight at once


def _most(points: Array) -> int:
    """Pings in a block."""
    return min(BLOCK // points.shape[1], 32)


def _read(entries: Array, row: Array, points: Array, variant: model.Variant, curved: bool) -> Any:
    """One ping's term at each point."""
    found, length = (
        model.term(MATHS, variant, model.named(variant, row), list(points)),
        len(entries) // (variant.fan or 1),
    )
    position = found.position.clip(0, length - 2)
    index = position.astype(jnp.int32)
    share = position - index.astype(position.dtype)

    def between(values: Any, index: Array) -> Any:
        low, high = (
            jnp.asarray(values).at[index + k].get(mode="promise_in_bounds", wrap_negative_indices=False) for k in (0, 1)
        )
        return low + (high - low) * share.astype(low.dtype)

    if variant.fan:
        index += found.first.astype(jnp.int32).clip(0, variant.fan - table.WIDTH) * length
        value = sum(
            between(entries, index + k * length) * own.astype(entries.dtype) for k, own in enumerate(found.shares)
        )
    else:
        value = between(entries, index)
    if curved:  # a term that is zero, as its slope is, but gives the straight lines the echo's second derivative
        bend = between(jnp.pad(jnp.diff(entries, 2), 1), index)
        value += bend * ((share - lax.stop_gradient(share)) ** 2 / 2).astype(bend.dtype)
    return value * jnp.asarray(found.real + 1j * found.imaginary, entries.dtype) if any(variant[:-1]) else value


def _gather_block(traces: Array, pings: Array, points: Array, variant: model.Variant, curved: bool) -> Array:
    def add(total: Any, ping: tuple[Array, Array]) -> tuple[Any, None]:
        return total + _read(*ping, points, variant, curved), None

    start = jnp.zeros_like(traces, shape=points.shape[1:])
    return lax.scan(add, start, (table.upsample(traces, variant.fan), pings))[0]


def gather(traces: Array, pings: Array, points: Array, variant: model.Variant, curved: bool = False) -> Array:
    """values[n] = Σ_p gain(p, n) · traces[p](position(p, n)), for traces [p, m] and points [3, n]."""
    return blocks.summed(
        partial(_gather_block, points=points, variant=variant, curved=curved), traces, pings, _most(points)
    )


def scatter(
    values: Array, pings: Array, points: Array, variant: model.Variant, length: int, curved: bool = False
) -> Array:
    """The transpose of `gather`: traces [p, length]."""

    def block(rows: Array) -> Array:
        like = jnp.zeros_like(values, shape=(len(rows), length))
        return jax.linear_transpose(lambda traces: _gather_block(traces, rows, points, variant, curved), like)(values)[
            0
        ]

    return blocks.mapped(block, pings, _most(points))


def pullback(
    traces: Array, values: Array, pings: Array, points: Array, variant: model.Variant, curved: bool = False
) -> tuple[Array, Array]:
    """The gradients of Re Σ values · gather(traces) with respect to pings and points."""
    return jax.vjp(lambda *geometry: gather(traces, geometry[0], geometry[1], variant, curved), pings, points)[1](
        values
    )


def each(function: Callable[..., Array], *batches: Array) -> Array:
    """Runs a function on one member of a batch at a time, which keeps memory bounded."""
    if len(batches[0]) == 1:
        return jax.tree.map(lambda result: result[None], function(*(batch[0] for batch in batches)))
    return lax.map(lambda members: function(*members), batches)
