"""The NVIDIA back end: lays the operands out for `warps`, and hands its PTX to XLA. Operands have a batch axis."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsas import parallel
from jsas.kernels import model, runs, table, warps
from jsas.pytree import Array

BUSY = 4096  # warps that fill the largest card


def launch(entry: str, ptx: str, grid: tuple[int, ...], operands: list, results: list, zeroed: bool) -> Any:
    """XLA passes the operands and then the results. If `zeroed`, the first result starts as the last operand."""
    sizes = dict(zip(("grid_x", "grid_y", "grid_z"), grid, strict=True))
    sizes |= {"block_x": warps.WARP, "block_y": 1, "block_z": 1, "shared_mem_bytes": 0}
    call = jax.ffi.ffi_call("__gpu$xla.gpu.ptx", results, input_output_aliases={len(operands) - 1: 0} if zeroed else {})
    return call(*operands, name=entry, kernel_type="ptx", kernel_data=ptx, **{k: np.int32(v) for k, v in sizes.items()})


def _run(name: str, variant: model.Variant, width: int, length: int, pings: Array, points: Array, *more: Array) -> Any:
    """A kernel's results: one that it adds to, or for each part, one with a value for each point; or both."""
    places, (batch, count, _) = runs.ordered(points, width, runs.SIDE, "edge"), pings.shape
    spheres = runs.spheres(places.reshape(batch, 3, -1, runs.RUN).swapaxes(0, 1))
    groups, size = -(-count // warps.WARP), spheres.shape[1]
    parts = groups if name == "scatter" else min(-(-BUSY // (batch * size)), groups)  # a small image would idle a card
    layouts: dict[str, tuple[list, list]] = {
        "gather": ([], [2]),
        "scatter": ([(batch, count, length, 2)], []),
        "pullback": ([pings.shape], [3]),
    }
    added, each = layouts[name]
    shapes = [*added, *((batch, parts, planes, places.shape[2]) for planes in each)]
    operands = [pings, places, spheres, *more, *(jnp.zeros_like(pings, shape=shape) for shape in added)]
    kernel = warps.assembly(name, variant, warps.Sizes(count, length, size, parts))
    results = launch(
        *kernel, (size, parts, batch), operands, [jax.ShapeDtypeStruct(s, np.float32) for s in shapes], bool(added)
    )
    results = parallel.alike(*results, pings)[:-1]
    return *results[: len(added)], *(
        runs.restored(x.sum(1), points.shape[2], width, runs.SIDE) for x in results[len(added) :]
    )


def _length(trace: int, variant: model.Variant) -> int:
    """Of all of a ping's tables."""
    return table.table_length(trace // (variant.fan or 1)) * (variant.fan or 1)


def _upsample(traces: Array, variant: model.Variant) -> Array:
    return jax.vmap(lambda own: table.upsample(own, variant.fan))(traces)


def _entries(traces: Array, variant: model.Variant) -> Array:
    """Tables [batch, pings, length, 4]: each entry, and the step to the next."""
    low = _upsample(traces, variant)
    step = jnp.pad(low[..., 1:] - low[..., :-1], ((0, 0), (0, 0), (0, 1)))
    return jnp.stack([low.real, low.imag, step.real, step.imag], -1)


def gather(traces: Array, pings: Array, points: Array, variant: model.Variant, width: int) -> Array:
    """`xla.gather`, for points that are rows of `width` pixels."""
    (planes,) = _run(
        "gather", variant, width, _length(traces.shape[2], variant), pings, points, _entries(traces, variant)
    )
    return lax.complex(planes[:, 0], planes[:, 1])


def scatter(values: Array, pings: Array, points: Array, variant: model.Variant, length: int, width: int) -> Array:
    """`xla.scatter`, likewise."""
    planes = runs.planes(values, width, runs.SIDE)
    (tables,) = _run("scatter", variant, width, _length(length, variant), pings, points, planes)
    like = jnp.zeros_like(values, shape=(*pings.shape[:2], length))
    return jax.linear_transpose(lambda traces: _upsample(traces, variant), like)(
        lax.complex(tables[..., 0], tables[..., 1])
    )[0]


def pullback(traces: Array, values: Array, pings: Array, points: Array, variant: model.Variant, width: int) -> list:
    """`xla.pullback`, likewise."""
    operands = pings, points, _entries(traces, variant), runs.planes(values, width, runs.SIDE)
    return list(_run("pullback", variant, width, _length(traces.shape[2], variant), *operands))
