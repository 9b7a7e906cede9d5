"""The portable back end: the reference for the others, the source of their derivatives, and what a TPU runs."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jsas.kernels import blocks, model, table
from jsas.pytree import Array

BLOCK = 2**22  # pixel-pings in flight at once


def _weights(ping: Array, points: Array, variant: model.Variant, length: int) -> tuple[Array, Array, Array]:
    """For each point, the table entry below its delay, the share of the next one, and its complex gain."""
    outward, back = (model.distance(jnp, ping, sensor, *points) for sensor in (model.TX, model.RX))
    position = model.position(ping, outward + back).clip(0, length - 2)
    index = position.astype(jnp.int32)
    real, imaginary = model.gain(jnp, variant, ping, points[0], points[1], points[2], outward, back)
    return index, position - index.astype(position.dtype), lax.complex(*jnp.broadcast_arrays(real, imaginary))


def _most(points: Array) -> int:
    """Pings in a block."""
    return min(BLOCK // points.shape[1], 32)


def _gather_block(traces: Array, pings: Array, points: Array, variant: model.Variant, curved: bool) -> Array:
    def read(entries: Array, ping: Array) -> Array:
        index, share, gain = _weights(ping, points, variant, len(entries))
        low, high = (
            jnp.asarray(entries).at[i].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for i in (index, index + 1)
        )
        value = low + (high - low) * share.astype(low.dtype)
        if curved:  # a term that is zero, as its slope is, but gives the straight lines the echo's second derivative
            bend = jnp.pad(jnp.diff(entries, 2), 1)
            bend = bend[index] + (bend[index + 1] - bend[index]) * share.astype(low.dtype)
            value += bend * ((share - lax.stop_gradient(share)) ** 2 / 2).astype(low.dtype)
        return value * gain

    return jax.vmap(read)(table.upsample(traces), pings).sum(0)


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


def energy(weights: Array, pings: Array, points: Array, variant: model.Variant) -> Array:
    """[2, n]: Σ_p weights[p] · |gain(p, n)|² for each point, and the same with the beam alone."""
    variants = variant, model.Variant(beam=variant.beam)

    def block(weights: Array, pings: Array) -> Array:
        gains = (jax.vmap(lambda ping, own=own: _weights(ping, points, own, 2)[2].real)(pings) for own in variants)
        return jnp.stack(
            [jnp.broadcast_to((weights * gain.reshape(len(pings), -1) ** 2).sum(0), points.shape[1]) for gain in gains]
        )

    return blocks.summed(block, weights[:, None], pings, _most(points))


def each(function: Callable[..., Array], *batches: Array) -> Array:
    """Runs a function on one member of a batch at a time, which keeps memory bounded."""
    if len(batches[0]) == 1:
        return jax.tree.map(lambda result: result[None], function(*(batch[0] for batch in batches)))
    return lax.map(lambda members: function(*members), batches)
