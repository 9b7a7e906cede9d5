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


def _taps(row: Array, points: Array, variant: model.Variant, length: int) -> tuple:
    """Where one ping's table is read for each point, and with what gain, on each ray if there are several."""
    found = model.term(MATHS, variant, model.named(variant, row), list(points))
    gain = found.real + 1j * found.imaginary if any(variant[:-1]) else None
    rays = (found.first.astype(jnp.int32).clip(0, variant.fan - table.WIDTH), found.shares) if variant.fan else None
    return found.position.clip(0, length - 2), gain, rays


def _read(entries: Array, position: Array, gain: Any, rays: Any, length: int, curved: bool) -> Any:
    """One ping's term at each point."""
    index = position.astype(jnp.int32)
    share = position - index.astype(position.dtype)

    def times(value: Array, real: Array) -> Array:
        return lax.complex(value.real * real, value.imag * real)

    def between(values: Any, index: Array) -> Any:
        low, high = (
            jnp.asarray(values).at[index + k].get(mode="promise_in_bounds", wrap_negative_indices=False) for k in (0, 1)
        )
        return low + times(high - low, share)

    if rays:
        index += rays[0] * length
        value = sum(times(between(entries, index + k * length), own) for k, own in enumerate(rays[1]))
    else:
        value = between(entries, index)
    if curved:  # a term that is zero, as its slope is, but gives the straight lines the echo's second derivative
        value += times(between(jnp.pad(jnp.diff(entries, 2), 1), index), (share - lax.stop_gradient(share)) ** 2 / 2)
    return value if gain is None else value * gain.astype(entries.dtype)


def _gather_block(traces: Array, pings: Array, points: Array, variant: model.Variant, curved: bool) -> Array:
    """The model is worked out for the whole block first, since XLA does not vectorise a loop that holds a look-up."""
    tables, length = table.upsample(traces, variant.fan), table.table_length(traces.shape[1] // (variant.fan or 1))
    taps = jax.vmap(partial(_taps, points=points, variant=variant, length=length))(pings)

    def add(total: Any, ping: tuple) -> tuple[Any, None]:
        entries, position, gain, rays = ping
        return total + _read(entries, position, gain, rays, length, curved), None

    return lax.scan(add, jnp.zeros_like(traces, shape=points.shape[1:]), (tables, *taps))[0]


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
