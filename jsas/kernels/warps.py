"""The NVIDIA kernels, as PTX. Each block is one warp, which takes one run of points.

In `gather` and `pullback`, a thread holds eight points and the warp goes through the pings that hear them. In
`scatter`, a thread holds a ping, and sums the run into its own window of that ping's table, in shared memory. So no
two threads write to one place until the windows are added to the tables.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from jsas.kernels import derive, model
from jsas.kernels.language import FLAG, FLOAT, INT, Code, Memory, Value, lock
from jsas.kernels.runs import RUN

WARP = 32
WINDOW = 192  # table entries for each thread: the 48 kB of shared memory that every card gives a block
UNROLL = 8  # points whose delays a scatter works out together, while it waits for shared memory
TARGET = "sm_70"  # the driver compiles this for any later card
_REGISTERS = {FLOAT: "f", INT: "r", FLAG: "b"}


class Sizes(NamedTuple):
    """XLA passes a kernel only addresses, so these are compiled in."""

    pings: int
    length: int  # of all of a ping's tables
    runs: int
    parts: int  # into which the pings are split


class _Warp(Code):
    """What the kernels share. The grid of blocks is (runs, parts, batch)."""

    def __init__(self, variant: model.Variant, sizes: Sizes) -> None:
        super().__init__()
        self.variant, self.sizes, self.parameters = variant, sizes, list[Memory]()
        like, self.length = self.value(0, INT), sizes.length // (variant.fan or 1)
        self.lane, self.run, self.part, self.member = (
            self.call(f"llvm.nvvm.read.ptx.sreg.{name}", like) for name in ("tid.x", "ctaid.x", "ctaid.y", "ctaid.z")
        )
        self.rows = self.operand().row(self.member, sizes.pings * model.width(variant))
        self.points, sphere = self.planes(self.operand(), 3), self.operand().row(self.member * sizes.runs + self.run, 4)
        *self.centre, self.radius = (sphere[k] for k in range(4))

    def operand(self) -> Memory:
        """The next of the call's operands, or after those, of its results."""
        self.parameters.append(Memory(self, f"%p{len(self.parameters)}", "ptr addrspace(1)", aligned=True))
        return self.parameters[-1]

    def planes(self, array: Memory, count: int, split: bool = False) -> list[Memory]:
        """This run, in each plane of an array [batch, count, n], or if it is `split`, [batch, parts, count, n]."""
        own = self.member * self.sizes.parts + self.part if split else self.member
        return [array.row(own * count + k, self.sizes.runs * RUN).row(self.run * RUN) for k in range(count)]

    def ptx(self, text: str, kind: str | None, *operands: Any) -> Any:
        """An instruction that LLVM has no word for, and must neither move nor repeat."""
        places = [f"={_REGISTERS[kind]}"] * bool(kind) if kind else []
        places += ["l" if isinstance(own, Memory) else _REGISTERS[own.kind] for own in operands]
        clobbers = ["~{memory}"] * text.startswith("bar")
        call = f'call {kind or "void"} asm sideeffect "{text};", "{",".join(places + clobbers)}"'
        call += f"({', '.join(map(str, operands))}) convergent"
        return self.emit(kind, 0, call) if kind else self.write(call)

    def sqrt(self, x: Any) -> Any:
        return self.call("llvm.nvvm.sqrt.approx.ftz.f", x, x)

    def rsqrt(self, x: Any) -> Any:
        return self.call("llvm.nvvm.rsqrt.approx.ftz.f", x, x)

    def maximum(self, a: Any, b: Any) -> Any:
        a, b = self.alike(a, b)
        return self.call("llvm.maxnum.f32" if a.kind == FLOAT else "llvm.smax.i32", a, a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        a, b = self.alike(a, b)
        return self.call("llvm.minnum.f32" if a.kind == FLOAT else "llvm.smin.i32", a, a, b)

    def ballot(self, flag: Value) -> Any:
        """One bit for each thread."""
        return self.ptx("vote.sync.ballot.b32 $0, $1, -1", INT, flag)

    def shuffled(self, mode: str, value: Value, lane: Any) -> Any:
        """Another thread's value."""
        return self.ptx(f"shfl.sync.{mode}.b32 $0, $1, $2, 31, -1", value.kind, value, self.value(lane, INT))

    def add(self, address: Memory, value: Any) -> None:
        """Atomically, but with no fence: nothing reads the sum until the kernel has ended."""
        self.ptx("red.global.add.f32 [$0], $1", None, address, self.value(value))

    def row(self, p: Any) -> list:
        """Of the table of pings."""
        return [self.rows.row(p, model.width(self.variant))[k] for k in range(model.width(self.variant))]

    def own_ping(self, group: Any) -> tuple:
        """This thread's ping among 32: its row, the positions that the run spans, and whether it hears the run."""
        row = self.row(self.minimum(group + self.lane, self.sizes.pings - 1))
        ping = model.named(self.variant, row)
        low, high, hidden = model.span(self, self.variant, ping, self.centre, self.radius, float(self.length))
        return row, low, high, ~hidden & (group + self.lane < self.sizes.pings)

    def either(self, monostatic: Value) -> Iterator[model.Variant]:
        """Writes what follows twice: for pings that need one square root, and for the rest."""
        if self.variant.moving or self.variant.fan:
            yield self.variant._replace(monostatic=bool(self.variant.fan))
            return
        for flag, variant in ((monostatic, self.variant._replace(monostatic=True)), (~monostatic, self.variant)):
            with self.when(flag):
                yield variant

    def taps(self, variant: model.Variant, row: list, point: list, limits: Any = None) -> Iterator[tuple]:
        """For each table that a point reads, its entry within any `limits`, the share of the next, and its gain."""
        found = model.term(self, variant, model.named(variant, row), point)
        entry = self.clip(found.position, *limits or (0.0, self.length - 2.0)).to(INT)
        share, first = found.position - entry.to(FLOAT), found.first.to(INT) if variant.fan else 0
        for k, own in enumerate(found.shares):
            yield entry + (first + k) * self.length, share, found.real * own, found.imaginary * own

    def each_ping(self, tables: Memory, points: list) -> Iterator[tuple]:
        """For a ping of this part that hears the run: its number and row, and each point's reads and gains."""
        for group in self.range(self.part * WARP, self.sizes.pings, self.sizes.parts * WARP):
            heard = self.ballot(self.own_ping(group)[-1])
            for k in self.range(0, self.where(heard != 0, *(self.value(n, INT) for n in (WARP, 0)))):
                with self.when(heard >> k & 1 != 0):
                    # Hidden from LLVM, which would otherwise leave part of the address to be added for every point.
                    p = self.shuffled("idx", group + k, 0)
                    row, own = self.row(p), tables.row(self.member * self.sizes.pings + p, 4 * self.sizes.length)
                    for variant in self.either(model.is_monostatic(model.named(self.variant, row))):
                        taps = [list(self.taps(variant, row, point)) for point in points]
                        yield (
                            p,
                            row,
                            [[(_read(own, *tap[:2]), *tap[2:]) for tap in own_taps] for own_taps in taps],
                        )

    def held(self, planes: list[Memory]) -> list[list]:
        """What each of this thread's points has in some planes."""
        return [[plane[self.lane + i] for plane in planes] for i in range(0, RUN, WARP)]

    def store(self, planes: list[Memory], sums: list[list[Memory]]) -> None:
        """The reverse."""
        for i, own in zip(range(0, RUN, WARP), sums, strict=True):
            for plane, total in zip(planes, own, strict=True):
                plane[self.lane + i] = total[0]


def _read(table: Memory, entry: Any, share: Any) -> list:
    """An entry is (re, im, Δre, Δim), so that one 16-byte load serves a point."""
    quad = table.row(entry, 4)[0, 4]
    return [quad[0] + share * quad[2], quad[1] + share * quad[3], quad[2], quad[3]]


def _gather(warp: _Warp) -> None:
    """(pings, points, spheres, tables) to values [batch, parts, 2, n]."""
    tables, values, points = warp.operand(), warp.operand(), warp.held(warp.points)
    sums = [[warp.variable(0.0) for _ in range(2)] for _ in points]
    for _, _, reads in warp.each_ping(tables, points):
        for (total_re, total_im), taps in zip(sums, reads, strict=True):
            for (re, im, _, _), u, v in taps:
                total_re[0], total_im[0] = total_re[0] + re * u - im * v, total_im[0] + re * v + im * u
    warp.store(warp.planes(values, 2, split=True), sums)


def _pullback(warp: _Warp) -> None:
    """(pings, points, spheres, tables, values, zeros) to gradients, like `pings` and [batch, parts, 3, n]."""
    tables, values, _, by_pings, by_points = (warp.operand() for _ in range(5))
    points, cotangents = warp.held(warp.points), warp.held(warp.planes(values, 2))
    sums = [[warp.variable(0.0) for _ in range(3)] for _ in points]
    for p, row, reads in warp.each_ping(tables, points):
        found = [
            derive.gradient(warp, warp.variant, row, point, cotangent, taps[0][0])
            for point, cotangent, taps in zip(points, cotangents, reads, strict=True)
        ]
        for totals, gradient in zip(sums, found, strict=True):
            for total, own in zip(totals, gradient[-3:], strict=True):
                total[0] += own
        mine = 0.0  # each thread ends with one column's sum
        for column in range(len(row)):
            part: Any = sum(gradient[column] for gradient in found)
            if isinstance(part, Value):
                for distance in (16, 8, 4, 2, 1):
                    part = part + warp.shuffled("bfly", part, distance)
                mine = warp.where(warp.lane == column, part, mine)
        with warp.when(warp.lane < len(row)):
            warp.add(by_pings.row(warp.member * warp.sizes.pings + p, len(row)).row(warp.lane), mine)
    warp.store(warp.planes(by_points, 3, split=True), sums)


def _scatter(warp: _Warp) -> None:
    """(pings, points, spheres, values, zeros) to tables [batch, pings, length, 2]. A part is 32 pings."""
    values, _, tables = warp.planes(warp.operand(), 2), warp.operand(), warp.operand()
    warp.declarations[f"@windows = internal addrspace(3) global [{2 * WARP * WINDOW} x float] undef, align 16"] = None
    # Entry by entry, then thread by thread, so that each thread keeps to its own banks.
    windows, group, length = (
        Memory(warp, "@windows", "ptr addrspace(3)", aligned=True),
        warp.part * WARP,
        warp.sizes.length,
    )
    tables = tables.row(warp.member * warp.sizes.pings + group, 2 * length)
    row, low, high, heard = warp.own_ping(group)

    def terms(variant: model.Variant, limits: Any) -> Iterator[tuple]:
        for i in warp.range(0, RUN, UNROLL):
            loaded = [[plane[i + k, 4] for plane in (*warp.points, *values)] for k in range(0, UNROLL, 4)]
            points = [[vector[k] for vector in vectors] for vectors in loaded for k in range(4)]
            taps = [(*own[3:], *tap) for own in points for tap in warp.taps(variant, row, own[:3], limits)]
            yield from ((entry, share, re * u - im * v, re * v + im * u) for re, im, entry, share, u, v in taps)

    def keep(entry: Any, share: Any, re: Any, im: Any) -> None:
        for step, weight in enumerate((1.0 - share, share)):
            pair = windows.row(warp.lane, 2).row(entry - base + step, 2 * WARP)
            before = pair[0, 2]
            pair[0, 2] = warp.vector([before[0] + re * weight, before[1] + im * weight])

    with warp.when(warp.ballot(heard) != 0):
        base = warp.clip(warp.maximum(low, 0.5 * (low + high - WINDOW)), 0.0, warp.length - 2.0).to(INT)
        used = warp.where(heard, warp.clip(high - base.to(FLOAT) + 2.0, 2.0, float(WINDOW)), 0.0).to(INT)
        for distance in (16, 8, 4, 2, 1):
            used = warp.maximum(used, warp.shuffled("bfly", used, distance))
        for entry in warp.range(0, used):
            windows.row(warp.lane, 2)[2 * WARP * entry, 2] = 0.0
        limits = base.to(FLOAT), warp.minimum(base + used, warp.length).to(FLOAT) - 2.0
        wide = warp.ballot(heard & ~(high - low < (0.0 if warp.variant.fan else WINDOW - 3.0))) != 0
        for variant in warp.either(warp.ballot(~model.is_monostatic(model.named(warp.variant, row))) == 0):
            with warp.when(heard & wide):
                for entry, share, re, im in terms(variant, None):
                    with warp.when(inside := (entry - base).below(used - 1)):
                        keep(entry, share, re, im)
                    with warp.when(~inside):
                        for k, part in enumerate((re - re * share, im - im * share, re * share, im * share)):
                            warp.add(tables.row(warp.lane, 2 * length).row(2 * entry + k), part)
            if not variant.fan:
                with warp.when(heard & ~wide):
                    for term in terms(variant, limits):
                        keep(*term)
        warp.ptx("bar.warp.sync -1", None)
        for first in warp.range(0, WARP, 4):  # eight threads to a ping, so that each addition fills a 32-byte sector
            owner = first + (warp.lane >> 3)
            table = tables.row(owner, 2 * length).row(warp.shuffled("idx", base, owner), 2)
            for k in warp.range(warp.lane & 7, 2 * used, 8):
                total = windows[2 * (WARP * (k >> 1) + owner) + (k & 1)]
                with warp.when(total != 0.0):
                    warp.add(table.row(k), total)


@functools.cache
def assembly(name: str, variant: model.Variant, sizes: Sizes) -> tuple[str, str]:
    """The entry's name and the PTX of `gather`, `scatter` or `pullback`."""
    warp, entry = _Warp(variant, sizes), "_".join(map(str, ("jsas", name, *map(int, (*variant, *sizes)))))
    {"gather": _gather, "scatter": _scatter, "pullback": _pullback}[name](warp)
    with lock:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(TARGET, "+ptx70")
        return entry, machine.emit_assembly(warp.module(f"ptx_kernel void @{entry}", warp.parameters, machine))
