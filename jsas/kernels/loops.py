"""The CPU's inner loops, compiled by Numba. Complex arrays arrive as pairs of floats.

Points are taken a short run at a time, in separate passes, so that all but the table look-up vectorises.
"""

from functools import partial
from typing import Any

import numpy as np
from numba.extending import register_jitable

from jsas.kernels import cache, model, simd
from jsas.kernels.model import AXIS, RATE, RX, RX_LOBE, TX, TX_LOBE, WAVENUMBER
from jsas.kernels.table import GUARD, PHASES, TAPS, WIDTH, table_length

RUN = 480  # points in a pass; at 512, the rows of the workspace would contend for the same cache sets
GROUP = 4  # pings that share a run while it is in cache
PLAIN = False, False, False
TURN = np.float32(2 * np.pi)

Floats = np.ndarray
Variant = tuple[bool, bool, bool]

# NaNs are kept: ruling them out would let one become a wild index.
_options: dict[str, Any] = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy"}
_inner = register_jitable(forceinline=True, **_options)
_outer: Any = partial(cache.kept, nogil=True, **_options)
for _function in (model.distance, model.position, model.lobe, model.polynomial, model.gain, table_length):
    _inner(_function)


@_inner
def _row(pings: Floats, p: int) -> tuple:
    """A ping by value, so that the loops hold it in registers."""
    r = pings[p]
    return r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], r[8], r[9], r[10], r[11], r[12], r[13]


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
    weighted = variant[0] or variant[1] or variant[2]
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
            real[i], imaginary[i] = model.gain(np, variant, ping, x[i], y[i], outward[i], back[i])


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
    weighted = variant[0] or variant[1] or variant[2]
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
    weighted = variant[0] or variant[1] or variant[2]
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


@_inner
def _pull_lobe(
    ping: tuple,
    sensor: int,
    narrowness: float,
    column: int,
    x: Floats,
    y: Floats,
    term: Floats,
    move_x: Floats,
    move_y: Floats,
    row: Floats,
) -> None:
    """Adds the gradient through one transducer's lobe, of which each point's `term` is a multiple."""
    at_x, at_y = (ping[TX], ping[TX + 1]) if sensor == TX else (ping[RX], ping[RX + 1])
    by_x = by_y = by_axis_x = by_axis_y = by_narrowness = model.ZERO
    for i in range(len(x)):
        dx, dy = x[i] - at_x, y[i] - at_y
        inverse = model.ONE / np.sqrt(dx * dx + dy * dy + model.TINY)
        dx, dy = dx * inverse, dy * inverse
        cosine = dx * ping[AXIS] + dy * ping[AXIS + 1]
        by_root = np.float32(4) * term[i] / np.maximum(model.ONE - narrowness * (model.ONE - cosine), np.float32(1e-3))
        by_cosine = by_root * narrowness
        gx, gy = by_cosine * inverse * (ping[AXIS] - cosine * dx), by_cosine * inverse * (ping[AXIS + 1] - cosine * dy)
        move_x[i] += gx
        move_y[i] += gy
        by_x, by_y, by_narrowness = by_x - gx, by_y - gy, by_narrowness - by_root * (model.ONE - cosine)
        by_axis_x, by_axis_y = by_axis_x + by_cosine * dx, by_axis_y + by_cosine * dy
    for k, total in (
        (sensor, by_x),
        (sensor + 1, by_y),
        (AXIS, by_axis_x),
        (AXIS + 1, by_axis_y),
        (column, by_narrowness),
    ):
        row[k] += total


@_outer
def pullback(
    traces: Floats, values: Floats, pings: Floats, x: Floats, y: Floats, z: Floats, variant: Variant, moves: tuple
) -> np.ndarray:
    """Returns the gradient of Re Σ values · gather(traces) for the pings, and adds the points' to `moves`."""
    length, sphere, work = table_length(traces.shape[1] // 2), _sphere(x, y, z), _workspace()
    index, share, outward, back, real, imaginary = work
    tables, pairs, pull, term = _zeros(GROUP * 2 * length), _zeros(4 * RUN), _zeros(RUN), _zeros(RUN)
    weighted, spreading = variant[0] or variant[1] or variant[2], np.float32(variant[2])
    gradient = np.zeros(pings.shape)
    for group in range(0, len(pings), GROUP):
        members = _upsample(traces, pings, group, sphere, tables, length)
        for start in range(0, len(x), RUN):
            stop, source = min(start + RUN, len(x)), values[2 * start :]
            xs, ys, zs = x[start:stop], y[start:stop], z[start:stop]
            move_x, move_y, move_z = moves[0][start:], moves[1][start:], moves[2][start:]
            for k in range(members):
                ping, row = _row(pings, group + k), gradient[group + k]
                _locate(ping, xs, ys, zs, length, variant, work, 0, True)
                for i in range(0, stop - start, simd.POINTS):
                    simd.fetch((pairs, 4 * i), (tables, 2 * length * k), (index, i))
                by_offset = by_rate = by_wavenumber = model.ZERO
                for i in range(stop - start):
                    re, im, slope_re, slope_im = _read(pairs, i, share[i])
                    a, b, by_cycles, path = source[2 * i], source[2 * i + 1], model.ZERO, outward[i] + back[i]
                    if weighted:
                        a, b = a * real[i] - b * imaginary[i], a * imaginary[i] + b * real[i]
                        by_cycles = -TURN * (a * im + b * re) * np.float32(variant[0])
                    term[i] = a * re - b * im
                    by_position = a * slope_re - b * slope_im
                    pull[i] = by_position * ping[RATE] + by_cycles * ping[WAVENUMBER]
                    by_offset -= by_position
                    by_rate += by_position * path
                    by_wavenumber += by_cycles * path
                tx_x = tx_y = tx_z = rx_x = rx_y = rx_z = model.ZERO
                for i in range(stop - start):
                    both, loss = model.ONE / (outward[i] * back[i]), spreading * term[i]
                    u, v = both * back[i], both * outward[i]
                    u, v = u * (pull[i] - loss * u), v * (pull[i] - loss * v)
                    ux, uy, uz = u * (xs[i] - ping[TX]), u * (ys[i] - ping[TX + 1]), u * (zs[i] - ping[TX + 2])
                    vx, vy, vz = v * (xs[i] - ping[RX]), v * (ys[i] - ping[RX + 1]), v * (zs[i] - ping[RX + 2])
                    move_x[i] += ux + vx
                    move_y[i] += uy + vy
                    move_z[i] += uz + vz
                    tx_x, tx_y, tx_z, rx_x, rx_y, rx_z = (
                        tx_x - ux,
                        tx_y - uy,
                        tx_z - uz,
                        rx_x - vx,
                        rx_y - vy,
                        rx_z - vz,
                    )
                for column, total in enumerate((tx_x, tx_y, tx_z, rx_x, rx_y, rx_z, by_rate, by_offset, by_wavenumber)):
                    row[column] += total
                if variant[1]:
                    _pull_lobe(ping, TX, ping[TX_LOBE], TX_LOBE, xs, ys, term, move_x, move_y, row)
                    _pull_lobe(ping, RX, ping[RX_LOBE], RX_LOBE, xs, ys, term, move_x, move_y, row)
    return gradient
