"""The CPU's inner loops, compiled by Numba. Complex arrays arrive as pairs of floats.

Points are taken a short run at a time, in separate passes, so that all but the table look-up vectorises.
"""

import inspect
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.extending import overload, register_jitable
from numba.np.unsafe.ndarray import to_fixed_tuple

from jsas.kernels import cache, model, simd
from jsas.kernels.model import COLUMNS, RATE, RX, TX
from jsas.kernels.table import GUARD, PHASES, TAPS, WIDTH, table_length

RUN = 480  # points in a pass; at 512, the rows of the workspace would contend for the same cache sets
GROUP = 4  # pings that share a run while it is in cache
PLAIN = tuple(model.Variant())

Floats = np.ndarray
Variant = tuple[bool, ...]

# NaNs are kept: ruling them out would let one become a wild index.
_options: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}
_inner: Any = register_jitable(forceinline=True, **_options)
_outer: Any = partial(cache.kept, nogil=True, **_options)
for _function in (*filter(inspect.isfunction, vars(model).values()), table_length):
    _inner(_function)


@_inner
def _row(pings: Floats, p: int) -> tuple:
    """A ping by value, so that the loops hold it in registers."""
    return to_fixed_tuple(pings[p], COLUMNS)  # type: ignore[call-arg]


@_inner
def _zeros(count: int) -> Floats:
    """Floats that start on a cache line, so that no vector straddles two."""
    floats = np.zeros(count + 16, np.float32)
    start = -np.int64(floats.ctypes.data // 4) % 16
    return floats[start : start + count]


@_inner
def _workspace() -> tuple:
    slots, rows = _zeros(2 * GROUP * RUN).reshape(2, -1), _zeros(4 * RUN).reshape(4, RUN)
    return slots[0].view(np.uint32), slots[1], rows[0], rows[1], rows[2], rows[3]


@_inner
def _locate(
    ping: tuple, x: Floats, y: Floats, z: Floats, length: int, variant: Variant, work: tuple, slot: int, ranges: bool
) -> None:
    """Fills the workspace with each point's two ranges and gain, and one slot of it with its entry and share."""
    index, share = work[0][RUN * slot :], work[1][RUN * slot :]
    outward, back, real, imaginary = work[2:]
    top = np.float32(length - 2)
    monostatic = ping[TX] == ping[RX] and ping[TX + 1] == ping[RX + 1] and ping[TX + 2] == ping[RX + 2]
    weighted = True in variant
    for i in range(len(x)):
        there = model.distance(np, ping, TX, x[i], y[i], z[i])
        home = there if monostatic else model.distance(np, ping, RX, x[i], y[i], z[i])
        position = model.position(ping, there + home)
        inside = position if position > model.ZERO else model.ZERO
        entry = np.int32(inside if inside < top else top)
        index[i], share[i] = entry, position - np.float32(entry)
        if ranges:
            outward[i], back[i] = there, home
    for i in range(len(x), -(-len(x) // simd.POINTS) * simd.POINTS):
        index[i] = 0  # the last vector's spare points use a guard
    if weighted:
        for i in range(len(x)):
            real[i], imaginary[i] = model.gain(np, variant, ping, x[i], y[i], z[i], outward[i], back[i])


@_inner
def _sphere(x: Floats, y: Floats, z: Floats) -> tuple:
    """The centre and radius of a sphere that holds the points."""
    cx, cy, cz = x.mean(), y.mean(), z.mean()
    radius = np.float32(0)
    for i in range(len(x)):
        radius = max(radius, (x[i] - cx) ** 2 + (y[i] - cy) ** 2 + (z[i] - cz) ** 2)
    return cx, cy, cz, np.sqrt(radius)


@_inner
def _window(ping: tuple, sphere: tuple, length: int) -> tuple[int, int]:
    """The range of trace values whose table entries the points can reach."""
    x, y, z, radius = sphere
    path = model.distance(np, ping, TX, x, y, z) + model.distance(np, ping, RX, x, y, z)
    middle, margin = model.position(ping, path), abs(ping[RATE]) * (2 * radius + 1e-5 * path) + 2 * PHASES
    count = (length - 2 * GUARD) // PHASES
    first, last = (middle - margin) / PHASES, (middle + margin) / PHASES
    return int(min(first, count)) if first > 0 else 0, int(max(last, 0)) if last < count else count


@_inner
def _upsample(traces: Floats, pings: Floats, group: int, sphere: tuple, tables: Floats, length: int) -> int:
    """Fills as much of a group's tables as the points can reach, and returns how many pings it has."""
    members = min(GROUP, len(pings) - group)
    for k in range(members):
        (first, last), trace = _window(_row(pings, group + k), sphere, length), traces[group + k]
        for m in range(first - first % 2, last, 2):  # a table has an even number of trace values behind it
            simd.upsample((tables, 2 * (length * k + GUARD + PHASES * m)), (trace, 2 * m))
    return members


@_inner
def _downsample(pairs: Floats, trace: Floats, first: int, last: int, scratch: Floats) -> None:
    """The transpose of `_upsample`, from a table whose entries also hold what they owe to the next one."""
    source, count = pairs[4 * (GUARD + PHASES * first) - 2 :], last - first
    for j in range(PHASES * count):
        scratch[2 * j] = source[4 * j] + source[4 * j + 2]
        scratch[2 * j + 1] = source[4 * j + 1] + source[4 * j + 3]
    for k in range(WIDTH):
        target = trace[2 * (first + k) :]
        for m in range(count):
            for part in range(2):
                total = model.ZERO
                for phase in range(PHASES):
                    total += TAPS[phase, k] * scratch[2 * (PHASES * m + phase) + part]
                target[2 * m + part] += total


@_inner
def _read(pairs: Floats, i: int, share: float) -> tuple:
    """The interpolated value and the slope of a pair of entries, each as real and imaginary parts."""
    slope_re, slope_im = pairs[4 * i + 2] - pairs[4 * i], pairs[4 * i + 3] - pairs[4 * i + 1]
    return pairs[4 * i] + share * slope_re, pairs[4 * i + 1] + share * slope_im, slope_re, slope_im


@_outer
def gather(traces: Floats, pings: Floats, x: Floats, y: Floats, z: Floats, variant: Variant, values: Floats) -> None:
    """Writes `values`, the sum over all pings at each point."""
    length, sphere, work = table_length(traces.shape[1] // 2), _sphere(x, y, z), _workspace()
    index, share, _, _, real, imaginary = work
    tables, pairs, sums = _zeros(GROUP * 2 * length), _zeros(4 * RUN), _zeros(4 * (len(x) + RUN))
    weighted = True in variant
    values[:] = 0
    for group in range(0, len(pings), GROUP):
        members = _upsample(traces, pings, group, sphere, tables, length)
        index[members * RUN :] = 0  # absent members read a guard
        for start in range(0, len(x), RUN):
            stop, total, target = min(start + RUN, len(x)), sums[4 * start :], values[2 * start :]
            xs, ys, zs = x[start:stop], y[start:stop], z[start:stop]
            for k in range(members):
                ping = _row(pings, group + k)
                if not weighted:
                    _locate(ping, xs, ys, zs, length, PLAIN, work, k, False)
                else:
                    _locate(ping, xs, ys, zs, length, variant, work, 0, True)
                    for i in range(0, stop - start, simd.POINTS):
                        simd.fetch((pairs, 4 * i), (tables, 2 * length * k), (index, i))
                    for i in range(stop - start):
                        re, im, _, _ = _read(pairs, i, share[i])
                        target[2 * i] += re * real[i] - im * imaginary[i]
                        target[2 * i + 1] += re * imaginary[i] + im * real[i]
            if not weighted:
                for i in range(0, stop - start, simd.POINTS):
                    for k in range(GROUP):
                        simd.read((total, 4 * i), (tables, 2 * length * k), (index, RUN * k + i), (share, RUN * k + i))
    for i in range(len(x)):
        values[2 * i] += sums[4 * i] + sums[4 * i + 2]
        values[2 * i + 1] += sums[4 * i + 1] + sums[4 * i + 3]


@_outer
def scatter(values: Floats, pings: Floats, x: Floats, y: Floats, z: Floats, variant: Variant, traces: Floats) -> None:
    """Writes `traces`, the transpose of `gather`."""
    length, sphere, work = table_length(traces.shape[1] // 2), _sphere(x, y, z), _workspace()
    index, share, _, _, real, imaginary = work
    # Entries are four wide and never overlap, so one point's store forwards to the next point's load.
    tables, scratch, run = _zeros(GROUP * 4 * length), _zeros(2 * length), _zeros(2 * RUN)
    weighted = True in variant
    traces[:] = 0
    for group in range(0, len(pings), GROUP):
        members = min(GROUP, len(pings) - group)
        index[members * RUN :] = 0  # absent members write to a guard
        for start in range(0, len(x), RUN):
            stop, source = min(start + RUN, len(x)), values[2 * start :]
            xs, ys, zs = x[start:stop], y[start:stop], z[start:stop]
            for k in range(members):
                ping = _row(pings, group + k)
                if not weighted:
                    _locate(ping, xs, ys, zs, length, PLAIN, work, k, False)
                else:
                    _locate(ping, xs, ys, zs, length, variant, work, 0, True)
                    for i in range(stop - start):
                        run[2 * i] = source[2 * i] * real[i] - source[2 * i + 1] * imaginary[i]
                        run[2 * i + 1] = source[2 * i] * imaginary[i] + source[2 * i + 1] * real[i]
                    for i in range(0, stop - start, simd.POINTS):
                        simd.spread((run, 2 * i), (tables, 4 * length * k), (index, i), (share, i))
            if not weighted:
                for i in range(2 * (stop - start)):
                    run[i] = source[i]
                for i in range(0, stop - start, simd.POINTS):
                    for k in range(GROUP):
                        simd.spread((run, 2 * i), (tables, 4 * length * k), (index, RUN * k + i), (share, RUN * k + i))
        for k in range(members):
            first, last = _window(_row(pings, group + k), sphere, length)
            entries = tables[4 * length * k :]
            _downsample(entries, traces[group + k], first, last, scratch)
            entries[4 * (GUARD - 1 + PHASES * first) : 4 * (GUARD + PHASES * last)] = 0


def _pull(code: tuple, ping: tuple, points: tuple, terms: tuple, moves: tuple, row: Floats) -> None:
    """The loop that `derive` writes. The variant is spelt in the type of `code`, so that each is compiled apart."""


@overload(_pull, jit_options=_options, strict=False)  # type: ignore[arg-type]
def _pull_for(code: Any, ping: Any, points: Any, terms: Any, moves: Any, row: Any) -> Any:
    from jsas.kernels import derive

    loop = numba.njit(**_options)(derive.gradient_loop(model.Variant(*(flag != numba.none for flag in code))))
    return lambda code, ping, points, terms, moves, row: loop(ping, points, terms, moves, row)


@_outer
def pullback(
    traces: Floats, values: Floats, pings: Floats, x: Floats, y: Floats, z: Floats, code: tuple, moves: tuple
) -> np.ndarray:
    """Returns the gradient of Re Σ values · gather(traces) for the pings, and adds the points' to `moves`."""
    length, sphere, work = table_length(traces.shape[1] // 2), _sphere(x, y, z), _workspace()
    index, share, a, b, c, d = work
    tables, pairs, gradient = _zeros(GROUP * 2 * length), _zeros(4 * RUN), np.zeros(pings.shape)
    for group in range(0, len(pings), GROUP):
        members = _upsample(traces, pings, group, sphere, tables, length)
        for start in range(0, len(x), RUN):
            stop, source = min(start + RUN, len(x)), values[2 * start :]
            xs, ys, zs = x[start:stop], y[start:stop], z[start:stop]
            own = moves[0][start:], moves[1][start:], moves[2][start:]
            for k in range(members):
                ping = _row(pings, group + k)
                _locate(ping, xs, ys, zs, length, PLAIN, work, 0, False)
                for i in range(0, stop - start, simd.POINTS):
                    simd.fetch((pairs, 4 * i), (tables, 2 * length * k), (index, i))
                for i in range(stop - start):
                    re, im, slope_re, slope_im = _read(pairs, i, share[i])
                    u, v = source[2 * i], source[2 * i + 1]
                    a[i], b[i] = u * re - v * im, u * im + v * re
                    c[i], d[i] = u * slope_re - v * slope_im, u * slope_im + v * slope_re
                _pull(code, ping, (xs, ys, zs), (a, b, c, d), own, gradient[group + k])
    return gradient
