"""The CPU back end: shares its loops out among threads, and offers them to XLA."""

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import jax
import numpy as np

from jsas.kernels import ffi, model, runs
from jsas.pytree import Array

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
BAND = 128  # rows of a large image that are worked through together
WORTH_A_THREAD = 2**18  # pixel-pings

_pool = ThreadPoolExecutor(THREADS, "jsas")


def run(tasks: Sequence[Callable[[], Any]], work: int) -> list[Any]:
    """Runs the tasks on this thread, and on as many others as the work repays."""
    results: list[Any] = [None] * len(tasks)
    queue = iter(list(enumerate(tasks)))

    def drain() -> None:
        for number, task in queue:
            results[number] = task()

    helpers = []
    with contextlib.suppress(RuntimeError):  # once Python has begun to exit, pools take no more work
        for _ in range(min(THREADS, len(tasks), work // WORTH_A_THREAD) - 1):
            helpers.append(_pool.submit(drain))
    try:
        drain()
    finally:  # the buffers are XLA's again once this returns
        for helper in wait([helper for helper in helpers if not helper.cancel()]).done:
            helper.result()
    return results


def _work(name: str, flags: Any, traces: Any, pings: Any, points: Any, values: Any, *gradients: Any) -> None:
    """Cuts a batch into tasks that write to no memory in common, and runs them."""
    from jsas.kernels import loops

    variant, (batch, count, _), plane = model.Variant(*flags.tolist()), pings.shape, points.shape[2]
    kernel, rays = loops.compiled(name, model.Variant(*map(bool, variant))), variant.fan or 1
    share, everything = -(-THREADS // batch), (0, plane // runs.RUN)
    if name == "scatter":
        parts = [(own, everything) for own in _cut(0, count, 96, share)]
    else:
        parts = [((0, count), own) for own in _cut(*everything, loops.MOST_RUNS, share)]
    by_pings = np.zeros((len(parts), *pings.shape), np.float32) if gradients else None
    arrays = traces, pings, points, values, *gradients[1:]
    starts = [(array.ctypes.data, *array.strides[:2]) for array in arrays]

    def task(member: int, number: int, own_pings: tuple[int, int], own_runs: tuple[int, int]) -> None:
        work, (first, last) = loops.workspace(traces.shape[2] // rays, rays), own_pings
        rows = [start + member * whole + first * row for start, whole, row in starts[:2]]
        if name == "scatter":
            traces[member, first:last] = 0
        for begin, end in _cut(*own_runs, loops.MOST_RUNS):
            planes = [start + member * whole + 4 * runs.RUN * begin for start, whole, _ in starts[2:]]
            more = (None, None) if by_pings is None else (by_pings[number, member].ctypes.data, planes[2])
            kernel(
                *rows,
                *planes[:2],
                work.ctypes.data,
                *more,
                last - first,
                rays,
                traces.shape[2] // rays,
                end - begin,
                plane,
            )

    for gradient in gradients:
        gradient[:] = 0
    tasks = [partial(task, member, k, *part) for member in range(batch) for k, part in enumerate(parts)]
    run(tasks, batch * count * plane)
    if by_pings is not None:
        by_pings.sum(0, out=gradients[0])


def _cut(first: int, last: int, most: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Even parts of a range, at most `most` long, and if it allows, a `multiple` of them."""
    parts = min(-((first - last) // (most * multiple)) * multiple, last - first)
    return list(itertools.pairwise(first + (last - first) * k // parts for k in range(parts + 1)))


ffi.register("jsas_gather", partial(_work, "gather"))
ffi.register("jsas_scatter", lambda flags, *arrays: _work("scatter", flags, arrays[-1], *arrays[:-1]))
ffi.register("jsas_pullback", partial(_work, "pullback"))


def _call(name: str, results: Any, variant: model.Variant, *operands: Array) -> Any:
    return ffi.call(f"jsas_{name}", results, np.array(variant, np.int32), *operands)


def gather(traces: Array, pings: Array, points: Array, variant: model.Variant, width: int) -> Array:
    """`xla.gather`, over a leading batch axis, for points that are rows of `width` pixels."""
    places = runs.ordered(points, width, BAND, "edge")
    result = jax.ShapeDtypeStruct((len(places), 2, places.shape[2]), np.float32)
    planes = runs.restored(_call("gather", result, variant, traces, pings, places), points.shape[2], width, BAND)
    return jax.lax.complex(planes[:, 0], planes[:, 1])


def scatter(values: Array, pings: Array, points: Array, variant: model.Variant, length: int, width: int) -> Array:
    """`xla.scatter`, likewise."""
    result = jax.ShapeDtypeStruct((*pings.shape[:2], length), values.dtype)
    return _call(
        "scatter", result, variant, pings, runs.ordered(points, width, BAND, "edge"), runs.planes(values, width, BAND)
    )


def pullback(traces: Array, values: Array, pings: Array, points: Array, variant: model.Variant, width: int) -> list:
    """`xla.pullback`, likewise."""
    places = runs.ordered(points, width, BAND, "edge")
    results = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (pings, places)]
    by_pings, by_points = _call("pullback", results, variant, traces, pings, places, runs.planes(values, width, BAND))
    return [by_pings, runs.restored(by_points, points.shape[2], width, BAND)]
