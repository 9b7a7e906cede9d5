"""The CPU's inner loops, written in vectors for any processor, and compiled for each variant on its first use.

For each ping, they find which runs it can hear, upsample the part of its table that those reach, and take each run
in two passes: the model, and then the look-ups. Points and values come as planes; traces as pairs of floats.
"""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from jsas.kernels import derive, model
from jsas.kernels.language import FLOAT, INT, Code, Memory, Value, lock
from jsas.kernels.runs import RUN
from jsas.kernels.table import GUARD, PHASES, TAPS, WIDTH, table_length

LANES = 16
MOST_RUNS = 128  # in one call: enough to repay upsampling, and few enough to stay in cache
SLOT = RUN + LANES  # between rows of the workspace, which would otherwise contend for the same cache sets
SLOTS = 1 + 4 * WIDTH
HEAD = 5 * MOST_RUNS + SLOTS * SLOT  # floats in the workspace before its table
SPARE = 24  # trace values by which a vector may overrun

_kept = threading.local()


def workspace(trace: int, rays: int) -> np.ndarray:
    """This thread's, starting on a cache line. Only the part of a table that is reached is ever touched."""
    size = HEAD + (4 * PHASES * rays + 2) * (trace + SPARE) + 16
    floats = _kept.floats if len(getattr(_kept, "floats", ())) >= size else np.empty(size, np.float32)
    if size <= 2**24:  # fresh pages would cost more than a short call
        _kept.floats = floats
    return floats[-floats.ctypes.data // 4 % 16 :]


def _across(vector: Value, combine: Callable) -> Any:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(vector.pick(range(half)), vector.pick(range(half, 2 * half)))
    return vector[0]


def _joined(parts: list) -> Any:
    while len(parts) > 1:
        parts = [a.pick(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _transposed(rows: list) -> list:
    """Four vectors, as a 4 × 4 transpose within each four lanes."""

    def mix(a: Any, b: Any, lanes: tuple) -> Any:
        return a.pick((quad + lane % 4 + LANES * (lane // 4) for quad in range(0, LANES, 4) for lane in lanes), b)

    halves = [[mix(rows[k], rows[k + 1], lanes) for k in (0, 2)] for lanes in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mix(a, b, lanes) for a, b in halves for lanes in ((0, 1, 4, 5), (2, 3, 6, 7))]


class _Loop(Code):
    """What the three kernels share. `values` and `points` have planes that are `plane` apart."""

    def __init__(self, variant: model.Variant) -> None:
        super().__init__()
        names = "traces", "pings", "points", "values", "work", "by_pings", "by_points"
        arrays = [Memory(self, f"%{name}") for name in names]
        sizes: list[Any] = [Value(self, f"%{name}", INT) for name in ("count", "rays", "trace", "runs", "plane")]
        self.traces, self.pings, self.points, self.values, self.work, self.by_pings, self.by_points = arrays
        self.count, self.rays, self.trace, self.runs, self.plane = sizes
        self.variant, self.parameters, self.length = variant, [*arrays, *sizes], table_length(self.trace)
        self.heard, self.table = self.work.row(4 * MOST_RUNS), self.work.row(HEAD)
        self.stride = PHASES * (self.trace + SPARE)  # entries from one ray's table to the next

    def slot(self, part: int) -> Memory:
        """A row of the workspace. The first holds entries of the table."""
        return self.work.row(5 * MOST_RUNS + part * SLOT).holding(FLOAT if part else INT)

    def entry(self, i: Any, ray: int, size: int) -> Memory:
        """That of a point, on one of its rays, in a table whose entries are `size` floats."""
        return self.table.row(ray * self.stride, size).row(self.slot(0)[i], size)

    def planes(self, array: Memory, count: int) -> list[Memory]:
        return [array.row(k, self.plane) for k in range(count)]

    def point(self, index: Any) -> list:
        return [plane[index, LANES] for plane in self.planes(self.points, 3)]

    def _enclose(self) -> None:
        """Finds each run's sphere. The last is repeated to fill a vector."""
        for k in self.range(0, self.runs + LANES - 1 & -LANES):
            start, size = self.minimum(k, self.runs - 1) * RUN, 0.0
            for axis, plane in enumerate(self.planes(self.points, 3)):
                parts = [plane[start + i, LANES] for i in range(0, RUN, LANES)]
                low, high = (_across(functools.reduce(own, parts), own) for own in (self.minimum, self.maximum))
                self.work[axis * MOST_RUNS + k], size = 0.5 * (low + high), size + (high - low) * (high - low)
            self.work[3 * MOST_RUNS + k] = 0.5 * self.sqrt(size)

    def each_ping(self) -> Iterator[tuple]:
        """For a ping that hears any run: its number, its row, and the first and last of its rays and trace values."""
        self._enclose()
        self.slot(0).clear(SLOTS * SLOT)
        length, most = self.length.to(FLOAT), (self.trace - (WIDTH - 1)).to(FLOAT)
        for p in self.range(0, self.count):
            row = [self.pings.row(p, model.width(self.variant))[k] for k in range(model.width(self.variant))]
            ping = model.named(self.variant, row)
            least = [self.variable(1e30, lanes=LANES) for _ in range(4 if self.variant.fan else 2)]
            for k in self.range(0, self.runs, LANES):
                *centre, radius = (self.work[axis * MOST_RUNS + k, LANES] for axis in range(4))
                low, high, hidden = model.span(self, self.variant, ping, centre, radius, length)
                self.heard[k, LANES], bounds = (
                    (~hidden).to(FLOAT),
                    [self.maximum(low, 0.0), -self.minimum(high, length)],
                )
                if self.variant.fan:
                    low, high = model.fan_span(self, ping, centre, radius)
                    bounds += [self.maximum(low, 0.0), -self.minimum(high, ping.last)]
                for own, bound in zip(least, bounds, strict=True):
                    own[0, LANES] = self.minimum(own[0, LANES], self.where(hidden, 1e30, bound))
            low, high, *rays = (_across(own[0, LANES], self.minimum) for own in least)
            with self.when(high <= 0):
                first, last = (self.clip(x * (1 / PHASES) + more, 0.0, most) for x, more in ((low, -2), (-high, 2)))
                rays = [rays[0].to(INT), (-rays[1]).to(INT) + WIDTH] if rays else [0, 1]
                yield p, row, rays, first.to(INT) & -2, last.to(INT)

    def each_ray(self, p: Any, rays: list, size: int) -> Iterator[tuple[Memory, Memory]]:
        """Its trace, and its table, whose entries are `size` floats."""
        for ray in self.range(*rays) if self.variant.fan else [0]:
            yield (
                self.traces.row(p * self.rays + ray, 2 * self.trace),
                self.table.row((ray - rays[0]) * size, self.stride),
            )

    def each_run(self, row: list, rays: list, keep: Callable, use: Callable, specialise: bool = True) -> None:
        """Calls `keep(i, point, share, term)` on each vector that is heard, and a run later, `use(i, point, term)`.

        So arithmetic overlaps with waiting for memory. The first run that is used reads or writes only guards.
        """
        ping, top, waiting = model.named(self.variant, row), (self.length - 2).to(FLOAT), self.variable(0, INT)
        alike = model.is_monostatic(ping)
        cases = [(alike, True), (~alike, False)]
        if self.variant.moving or self.variant.fan or not specialise:
            cases = [(alike == alike, bool(self.variant.fan))]
        self.slot(0).clear(RUN)
        for run in self.range(0, self.runs + 1):
            with self.when((self.heard[run] > 0) | (run == self.runs)):
                before, start = waiting[0], self.minimum(run, self.runs - 1) * RUN
                for flag, monostatic in cases:
                    with self.when(flag):
                        for i in self.range(0, RUN, LANES):
                            term = model.term(
                                self, self.variant._replace(monostatic=monostatic), ping, self.point(start + i)
                            )
                            use(i, before + i, term)
                            entry = self.clip(term.position, 0.0, top).to(INT)
                            ray = (
                                self.clip(term.first.to(INT), rays[0], rays[1] - WIDTH) - rays[0]
                                if self.variant.fan
                                else 0
                            )
                            self.slot(0)[i, LANES] = entry + ray * self.stride
                            keep(i, start + i, term.position - entry.to(FLOAT), term)
                waiting[0] = start

    def upsample(self, p: Any, rays: list, first: Any, last: Any) -> None:
        """Fills part of each table, from two trace values at a time. A table has an even number behind it."""
        lanes = [(m, phase, part) for m in range(2) for phase in range(PHASES) for part in range(2)]
        for trace, table in self.each_ray(p, rays, 2):
            table[0, 2 * GUARD] = table[2 * (self.length - GUARD), 2 * GUARD] = 0.0
            for m in self.range(first, last, 2):
                table[2 * GUARD + 2 * PHASES * m, LANES] = sum(
                    trace[2 * (m + k), 4].pick(2 * m + part for m, _, part in lanes)
                    * [float(TAPS[phase, k]) for _, phase, _ in lanes]
                    for k in range(WIDTH)
                )

    def read(self, i: Any, shares: list) -> list:
        """The real and imaginary parts of the table at a vector of points, and those of its slope."""
        quads = [
            sum(
                _joined([self.entry(i + j, ray, 2)[0, 4] for j in range(k, LANES, 4)])
                * (share.pick(lane // 4 * 4 + k for lane in range(LANES)) if isinstance(share, Value) else share)
                for ray, share in enumerate(shares)
            )
            for k in range(4)
        ]
        (re, im, next_re, next_im), share = _transposed(quads), self.slot(1)[i, LANES]
        return [re + share * (next_re - re), im + share * (next_im - im), next_re - re, next_im - im]


def _gather(loop: _Loop) -> None:
    """Writes `values`, the sum over all pings at each point."""

    def keep(i: Any, _: Any, share: Any, term: model.Term) -> None:
        for k, part in enumerate([share, term.real, term.imaginary, *term.shares]):
            if isinstance(part, Value):
                loop.slot(1 + k)[i, LANES] = part

    def use(i: Any, point: Any, term: model.Term) -> None:
        parts = enumerate([term.real, term.imaginary, *term.shares])
        u, v, *shares = (loop.slot(2 + k)[i, LANES] if isinstance(part, Value) else part for k, part in parts)
        re, im, _, _ = loop.read(i, shares)
        reals[point, LANES] = reals[point, LANES] + re * u - im * v
        imaginaries[point, LANES] = imaginaries[point, LANES] + re * v + im * u

    reals, imaginaries = loop.planes(loop.values, 2)
    reals.clear(loop.runs * RUN)
    imaginaries.clear(loop.runs * RUN)
    for p, row, rays, first, last in loop.each_ping():
        loop.upsample(p, rays, first, last)
        loop.each_run(row, rays, keep, use)


def _downsample(loop: _Loop, trace: Memory, table: Memory, first: Any, last: Any) -> None:
    """The transpose of `upsample`, added to the trace, from entries that also hold what they owe to the next one."""
    trace, count = trace.row(2 * first), last - first + (WIDTH - 1)
    entries, done = table.row(4 * (GUARD + PHASES * first)), loop.table.row(4 * loop.rays, loop.stride)
    table[4 * (loop.length - GUARD) - 2, 2 + 4 * GUARD] = 0.0
    done.copy(trace, 2 * count)
    before = [loop.variable(0.0, lanes=LANES) for _ in range(WIDTH)]
    for m in loop.range(0, count, LANES // 2):
        whole = [entries[16 * (m + k), LANES] + entries[16 * (m + k) - 2, LANES] for k in range(LANES // 2)]
        pairs = [
            a.pick((4 * (k // 2) + k % 2 for k in range(LANES)), b)
            for a, b in zip(whole[::2], whole[1::2], strict=True)
        ]
        phases = [
            _joined(pairs).pick(8 * (k // 2) + 2 * phase + k % 2 for k in range(LANES)) for phase in range(PHASES)
        ]
        total = done[2 * m, LANES]
        for k in range(WIDTH):
            own = sum(phase * float(tap) for phase, tap in zip(phases, TAPS[:, k], strict=True))
            total = total + before[k][0, LANES].pick(range(LANES - 2 * k, 2 * LANES - 2 * k), own)
            before[k][0, LANES] = own
        done[2 * m, LANES] = total
    trace.copy(done, 2 * count)


def _scatter(loop: _Loop) -> None:
    """Adds to `traces` the transpose of `_gather`.

    Its table's entries are four wide and never overlap, so one point's store forwards to the next point's load.
    """

    def keep(i: Any, point: Any, share: Any, term: model.Term) -> None:
        re, im = (plane[point, LANES] for plane in loop.planes(loop.values, 2))
        re, im = re * term.real - im * term.imaginary, re * term.imaginary + im * term.real
        for k, quads in enumerate(_transposed([re - re * share, im - im * share, re * share, im * share])):
            for ray, own in enumerate(term.shares):
                spread = own.pick(lane // 4 * 4 + k for lane in range(LANES)) if isinstance(own, Value) else own
                loop.slot(1 + 4 * ray)[4 * i + LANES * k, LANES] = quads * spread

    def use(i: Any, _: Any, term: model.Term) -> None:
        for k, j, ray in itertools.product(range(4), range(4), range(len(term.shares))):
            loop.entry(i + 4 * j + k, ray, 4)[0, 4] += loop.slot(1 + 4 * ray)[4 * i + LANES * k + 4 * j, 4]

    for p, row, rays, first, last in loop.each_ping():
        for _, table in loop.each_ray(p, rays, 4):
            table.row(4 * PHASES * first).clear(4 * PHASES * (last - first + SPARE - 8))
        loop.each_run(row, rays, keep, use)
        for trace, table in loop.each_ray(p, rays, 4):
            _downsample(loop, trace, table, first, last)


def _pullback(loop: _Loop) -> None:
    """Adds the gradient of Re Σ values · gather(traces) to `by_pings` and `by_points`."""

    def keep(i: Any, _: Any, share: Any, __: model.Term) -> None:
        loop.slot(1)[i, LANES] = share

    def use(i: Any, point: Any, _: model.Term) -> None:
        cotangent = [plane[point, LANES] for plane in loop.planes(loop.values, 2)]
        found = derive.gradient(loop, loop.variant, row, loop.point(point), cotangent, loop.read(i, [1.0]))
        for target, own in zip([*sums, *(x.row(point) for x in loop.planes(loop.by_points, 3))], found, strict=True):
            target[0, LANES] += own

    for p, row, rays, first, last in loop.each_ping():
        loop.upsample(p, rays, first, last)
        sums = [loop.variable(0.0, lanes=LANES) for _ in row]
        loop.each_run(row, rays, keep, use, specialise=False)
        for k, total in enumerate(sums):
            loop.by_pings.row(p, len(row))[k] += _across(total[0, LANES], lambda a, b: a + b)


@functools.cache
def compiled(name: str, variant: model.Variant) -> Any:
    """`gather`, `scatter` or `pullback`, as a function of the addresses and then the sizes that `_Loop` lists."""
    loop = _Loop(variant)
    {"gather": _gather, "scatter": _scatter, "pullback": _pullback}[name](loop)
    with lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        host = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        machine = llvm.Target.from_default_triple().create_target_machine(*host, jit=True)
        engine = llvm.create_mcjit_compiler(loop.module("void @kernel", loop.parameters, machine), machine)
        engine.finalize_object()
    kinds = [ctypes.c_void_p if isinstance(own, Memory) else ctypes.c_int32 for own in loop.parameters]
    function: Any = ctypes.CFUNCTYPE(None, *kinds)(engine.get_function_address("kernel"))
    function.engine = engine  # which owns the code
    return function
