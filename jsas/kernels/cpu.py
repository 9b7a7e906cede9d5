"""The CPU back end: shares Numba's loops out among threads, and offers them to XLA."""

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import jax
import numpy as np

from jsas.kernels import ffi, model
from jsas.pytree import Array

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
POINTS = 2**16  # in a task: enough to repay upsampling, and few enough to stay in cache
WORTH_A_THREAD = 2**18  # pixel-pings

_pool = ThreadPoolExecutor(THREADS, "jsas")


def _loops() -> Any:
    # Numba takes half a second to import, which programs that run no kernel on a CPU need not pay.
    from jsas.kernels import loops

    return loops


def _run(tasks: Sequence[Callable[[], Any]], work: int) -> list[Any]:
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


def _split(shape: tuple[int, ...], most: int) -> list[tuple[int, slice]]:
    """Even parts of each member of a batch: at most `most` long, and enough to keep the threads busy."""
    batch, count = shape[:2]
    share = -(-THREADS // batch)
    parts = min(-(-count // (most * share)) * share, count)
    edges = [count * k // parts for k in range(parts + 1)]
    return [(member, slice(*pair)) for member in range(batch) for pair in itertools.pairwise(edges)]


def _floats(array: Any) -> np.ndarray:
    return array.view(np.float32)


def _gather(variant: tuple, traces: Array, pings: Array, points: Array, values: Array) -> None:
    tasks = [
        partial(_loops().gather, _floats(traces[b]), pings[b], *points[b, :, part], variant, _floats(values[b, part]))
        for b, part in _split(values.shape, POINTS)
    ]
    _run(tasks, values.size * pings.shape[1])


def _scatter(variant: tuple, values: Array, pings: Array, points: Array, traces: Array) -> None:
    tasks = [
        partial(_loops().scatter, _floats(values[b]), pings[b, part], *points[b], variant, _floats(traces[b, part]))
        for b, part in _split(pings.shape, 96)
    ]
    _run(tasks, values.size * pings.shape[1])


def _pullback(variant: tuple, traces: Array, values: Array, pings: Array, points: Array, *gradients: Array) -> None:
    by_pings, by_points = gradients
    by_pings[:], by_points[:] = 0, 0
    parts = _split(values.shape, POINTS)
    tasks = [
        partial(
            _loops().pullback,
            *(_floats(traces[b]), _floats(values[b, part]), pings[b], *points[b, :, part]),
            *(tuple(flag or None for flag in variant), tuple(by_points[b, :, part])),
        )
        for b, part in parts
    ]
    for (b, _), gradient in zip(parts, _run(tasks, values.size * pings.shape[1]), strict=True):
        by_pings[b] += gradient


def _target(function: Callable[..., None], variant: tuple) -> str:
    return f"jsas{function.__name__}_{''.join(str(int(flag)) for flag in variant)}"


# All are registered at once, since a program from the compilation cache may call any of them.
for _function in (_gather, _scatter, _pullback):
    for _variant in itertools.product((False, True), repeat=len(model.Variant())):
        ffi.register(_target(_function, _variant), partial(_function, _variant))


def _strips(rows: Array, width: int, back: bool = False) -> Array:
    """Reorders images `width` wide [..., n] into narrow strips, so that a run of points reads little of a table."""
    strip = next((k for k in range(40, 11, -1) if width % k == 0), width) if width >= 200 else width
    axes = (width // strip, -1) if back else (-1, width // strip)
    return rows.reshape(*rows.shape[:-1], *axes, strip).swapaxes(-2, -3).reshape(rows.shape)


def gather(traces: Array, pings: Array, points: Array, variant: model.Variant, width: int) -> Array:
    """`xla.gather`, over a leading batch axis, for points that are rows of `width` pixels."""
    result = jax.ShapeDtypeStruct((len(points), points.shape[2]), traces.dtype)
    values = ffi.call(_target(_gather, variant), result, traces, pings, _strips(points, width))
    return _strips(values, width, back=True)


def scatter(values: Array, pings: Array, points: Array, variant: model.Variant, length: int, width: int) -> Array:
    """`xla.scatter`, likewise."""
    result = jax.ShapeDtypeStruct((*pings.shape[:2], length), values.dtype)
    return ffi.call(_target(_scatter, variant), result, _strips(values, width), pings, _strips(points, width))


def pullback(traces: Array, values: Array, pings: Array, points: Array, variant: model.Variant) -> Sequence[Array]:
    """`xla.pullback`, over a leading batch axis."""
    results = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (pings, points)]
    return ffi.call(_target(_pullback, variant), results, traces, values, pings, points)
