"""The NVIDIA back end, in Pallas on Triton. Nothing else depends on Triton: without it, XLA takes over.

A table entry is four floats, (re, im, Δre, Δim), so that one 16-byte access serves a point.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton

from jsas.kernels import model, table
from jsas.pytree import Array

SIDE = 16  # of a square tile of pixels, whose delays lie close together in a table
TILE = SIDE * SIDE
UNROLL = 4  # the most pings in one turn of the gather's loop
LANES = 128  # the most in one program of the scatter; lanes on different pings never collide


def _approximate_sqrt(x: Array) -> Array:
    result = [jax.ShapeDtypeStruct(x.shape, x.dtype)]
    options: dict[str, Any] = {"constraints": "=f,f", "pack": 1, "result_shape_dtypes": result}
    return triton.elementwise_inline_asm("sqrt.approx.ftz.f32 $0, $1;", args=[jnp.asarray(x)], **options)[0]


def _maths(interpret: bool) -> SimpleNamespace:
    return SimpleNamespace(**vars(jnp) | ({} if interpret else {"sqrt": _approximate_sqrt}))


def _weights(xp: Any, variant: model.Variant, monostatic: bool, length: int, ping: list, point: list) -> tuple:
    """Offsets [n, 4] into a table, the weights [n, 4] on what lies there, and the gain's parts."""
    outward = model.distance(xp, ping, model.TX, *point)
    back = outward if monostatic else model.distance(xp, ping, model.RX, *point)
    position = jnp.minimum(jnp.maximum(model.position(ping, outward + back), model.ZERO), jnp.float32(length - 2))
    index = position.astype(jnp.int32)
    part = jnp.arange(4, dtype=jnp.int32)[None]
    weights = jnp.where(part < 2, model.ONE, (position - index.astype(jnp.float32))[:, None])
    return (
        4 * index[:, None] + part,
        weights,
        model.gain(xp, variant, ping, point[0], point[1], point[2], outward, back),
    )


def _gather_kernel(
    weigh: Callable, weighted: bool, unroll: int, tables: Any, pings: Any, points: Any, values: Any
) -> None:
    point = [points[axis] for axis in range(3)]
    is_real = jnp.arange(4, dtype=jnp.int32)[None] % 2 == 0

    def add_pings(turn: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        total_re, total_im = sums
        for p in (turn * unroll + k for k in range(unroll)):
            offsets, weights, (real, imaginary) = weigh([pings[c, p] for c in range(model.COLUMNS)], point)
            parts = tables[p, offsets] * weights
            re, im = (jnp.where(chosen, parts, model.ZERO).sum(1) for chosen in (is_real, ~is_real))
            total_re += re * real - im * imaginary if weighted else re
            total_im += re * imaginary + im * real if weighted else im
        return total_re, total_im

    zeros = jnp.zeros(TILE, jnp.float32)
    values[0], values[1] = lax.fori_loop(0, pings.shape[1] // unroll, add_pings, (zeros, zeros))


def _scatter_kernel(weigh: Callable, add: Callable, values: Any, pings: Any, points: Any, _: Any, tables: Any) -> None:
    ping = [pings[c] for c in range(model.COLUMNS)]
    lanes = pings.shape[1]
    rows = jnp.arange(lanes, dtype=jnp.int32)[:, None]
    is_real = jnp.arange(4, dtype=jnp.int32)[None] % 2 == 0

    def add_point(i: Array, _: None) -> None:
        offsets, weights, (real, imaginary) = weigh(ping, [points[axis, i] for axis in range(3)])
        re, im = values[0, i] * real - values[1, i] * imaginary, values[0, i] * imaginary + values[1, i] * real
        re, im = (jnp.broadcast_to(part, (lanes,))[:, None] for part in (re, im))
        add(tables, (rows, offsets), jnp.where(is_real, re, im) * weights)

    lax.fori_loop(0, TILE, add_point, None)


def _tiled(rows: Array, width: int, mode: str) -> Array:
    """Reorders [c, n], which is images `width` wide, into whole tiles."""
    if width < SIDE or rows.shape[1] < SIDE * width:
        return jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % TILE)), mode)
    images = rows.reshape(len(rows), -1, width)
    images = jnp.pad(images, ((0, 0), (0, -images.shape[1] % SIDE), (0, -width % SIDE)), mode)
    return images.reshape(len(rows), -1, SIDE, images.shape[2] // SIDE, SIDE).swapaxes(2, 3).reshape(len(rows), -1)


def _entries(traces: Array) -> Array:
    """Tables [pings, 4 * length] of floats. Only the guards have no step to a next entry."""
    low = table.upsample(traces)
    step = jnp.pad(low[:, 1:] - low[:, :-1], ((0, 0), (0, 1)))
    return jnp.stack([low.real, low.imag, step.real, step.imag], -1).reshape(len(traces), -1)


def _launch(build: Callable[[bool], Callable], pings: Array, *operands: Array) -> Array:
    """Runs the kernel that takes one square root for each point if every ping allows it."""
    monostatic = jnp.all(pings[:, model.TX : model.TX + 3] == pings[:, model.RX : model.RX + 3])
    return lax.cond(monostatic, build(True), build(False), *operands)


def _together(pings: Array, most: int) -> int:
    """Pings are padded to a multiple of this, each with a whole table, so a few long records must not take `most`."""
    return min(most, pl.next_power_of_2(len(pings)))


def _result(shape: tuple[int, ...], like: Array) -> jax.ShapeDtypeStruct:
    """Under `shard_map`, Pallas must be told the axes over which a result varies."""
    return jax.ShapeDtypeStruct(shape, jnp.float32, manual_axis_type=jax.typeof(like).manual_axis_type)


def _columns(pings: Array, multiple: int) -> Array:
    """[16, pings]: Triton's blocks have sides that are powers of two."""
    return jnp.pad(pings, ((0, -len(pings) % multiple), (0, 16 - model.COLUMNS)), "edge").T


def gather(
    traces: Array, pings: Array, points: Array, variant: model.Variant, width: int, interpret: bool = False
) -> Array:
    """`xla.gather`, for points that are rows of `width` pixels."""
    tiles = _tiled(jnp.pad(points, ((0, 1), (0, 0))), width, "edge")
    unroll = _together(pings, UNROLL)
    tables = _entries(jnp.pad(traces, ((0, -len(pings) % unroll), (0, 0))))

    def build(monostatic: bool) -> Callable:
        weigh = partial(_weights, _maths(interpret), variant, monostatic, tables.shape[1] // 4)
        return pl.pallas_call(
            partial(_gather_kernel, weigh, any(variant), unroll),
            _result((2, tiles.shape[1]), tables),
            grid=(tiles.shape[1] // TILE,),
            in_specs=[pl.no_block_spec, pl.no_block_spec, pl.BlockSpec((4, TILE), lambda i: (0, i))],
            out_specs=pl.BlockSpec((2, TILE), lambda i: (0, i)),
            compiler_params=triton.CompilerParams(num_warps=4, num_stages=1),
            interpret=interpret,
            name="jsas_gather",
        )

    parts = _launch(build, pings, tables, _columns(pings, unroll), tiles)
    untile = jax.linear_transpose(partial(_tiled, width=width, mode="constant"), points[:2])
    return lax.complex(*untile(parts)[0])


def scatter(
    values: Array, pings: Array, points: Array, variant: model.Variant, length: int, width: int, interpret: bool = False
) -> Array:
    """`xla.scatter`, for points that are rows of `width` pixels."""
    tiles = _tiled(jnp.pad(points, ((0, 1), (0, 0))), width, "edge")
    lanes = _together(pings, LANES)
    columns, size = _columns(pings, lanes), table.table_length(length)
    empty = jnp.zeros_like(columns, shape=(columns.shape[1], 4 * size))

    def build(monostatic: bool) -> Callable:
        weigh = partial(_weights, _maths(interpret), variant, monostatic, size)
        rows = pl.BlockSpec((lanes, 4 * size), lambda _, j: (j, 0))
        return pl.pallas_call(
            partial(_scatter_kernel, weigh, triton.atomic_add),
            _result(empty.shape, empty),
            grid=(tiles.shape[1] // TILE, columns.shape[1] // lanes),
            in_specs=[
                pl.BlockSpec((2, TILE), lambda i, _: (0, i)),
                pl.BlockSpec((16, lanes), lambda _, j: (0, j)),
                pl.BlockSpec((4, TILE), lambda i, _: (0, i)),
                rows,
            ],
            out_specs=rows,
            input_output_aliases={3: 0},
            compiler_params=triton.CompilerParams(num_warps=4, num_stages=1),
            interpret=interpret,
            name="jsas_scatter",
        )

    parts = _tiled(jnp.stack([values.real, values.imag]), width, "constant")
    tables = _launch(build, pings, parts, columns, tiles, empty)[: len(pings)]
    # The transpose of a map from complex to real numbers conjugates.
    like = jnp.zeros_like(values, shape=(len(pings), length))
    return jax.linear_transpose(_entries, like)(tables)[0].conj()
