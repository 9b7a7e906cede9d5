"""Table look-ups in vectors, which Numba cannot find for itself. They are plain LLVM, for any processor.

A *pair* is two neighbouring complex table entries: four floats, fetched by one load. Each look-up handles POINTS
points. Arrays are passed as tuples (array, offset).
"""

import itertools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

from jsas.kernels.table import PHASES, TAPS, WIDTH

POINTS = 4
intrinsic: Any = extending.intrinsic  # it drops the first argument, which its type hints do not say
FUSED = ("contract",)
INTEGER = ir.IntType(32)


class _Emitter:
    """Writes the instructions of one operation."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def _address(self, pointer: Any, count: int) -> Any:
        return self.builder.bitcast(pointer, ir.VectorType(ir.FloatType(), count).as_pointer())

    def load(self, pointer: Any, count: int) -> Any:
        return self.builder.load(self._address(pointer, count), align=4)

    def store(self, pointer: Any, value: Any) -> None:
        self.builder.store(value, self._address(pointer, value.type.count), align=4)

    def add(self, pointer: Any, value: Any) -> None:
        self.store(pointer, self.builder.fadd(self.load(pointer, value.type.count), value, flags=FUSED))

    def pick(self, lanes: Any, first: Any, second: Any = None) -> Any:
        lanes = list(lanes)
        return self.builder.shuffle_vector(first, second or first, ir.VectorType(INTEGER, len(lanes))(lanes))

    def entries(self, table: Any, index: Any, stride: int) -> list[Any]:
        """Where each point's entry starts."""
        wide = ir.IntType(64)
        numbers = [
            self.builder.zext(self.builder.load(self.builder.gep(index, [wide(k)])), wide) for k in range(POINTS)
        ]
        return [self.builder.gep(table, [self.builder.mul(number, wide(stride))]) for number in numbers]

    def pairs(self, table: Any, index: Any) -> Any:
        a, b, c, d = (self.load(entry, 4) for entry in self.entries(table, index, 2))
        return self.pick(range(16), self.pick(range(8), a, b), self.pick(range(8), c, d))

    def weighted(self, values: Any, share: Any) -> Any:
        """Each point's four floats times (1 - share, 1 - share, share, share)."""
        shares = self.pick((lane // 4 for lane in range(16)), self.load(share, POINTS))
        signed = self.builder.fmul(shares, values.type([-1.0, -1.0, 1.0, 1.0] * POINTS), flags=FUSED)
        weights = self.builder.fadd(signed, values.type([1.0, 1.0, 0.0, 0.0] * POINTS), flags=FUSED)
        return self.builder.fmul(values, weights, flags=FUSED)


def _operation(emit: Callable[..., None], *kinds: Any) -> tuple:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        pointers = []
        for kind, argument in zip(kinds, arguments, strict=True):
            array, offset = (builder.extract_value(argument, k) for k in (0, 1))
            data = context.make_array(kind[0])(context, builder, array).data
            pointers.append(builder.gep(data, [context.cast(builder, offset, kind[1], types.intp)]))
        emit(_Emitter(builder), *pointers)

    return types.void(*kinds), generate


@intrinsic
def fetch(_: Any, pairs: Any, table: Any, index: Any) -> Any:
    """Copies each point's pair."""
    return _operation(lambda e, pairs, table, index: e.store(pairs, e.pairs(table, index)), pairs, table, index)


@intrinsic
def read(_: Any, sums: Any, table: Any, index: Any, share: Any) -> Any:
    """Adds each point's weighted pair to its four sums."""

    def emit(e: _Emitter, sums: Any, table: Any, index: Any, share: Any) -> None:
        e.add(sums, e.weighted(e.pairs(table, index), share))

    return _operation(emit, sums, table, index, share)


@intrinsic
def spread(_: Any, values: Any, table: Any, index: Any, share: Any) -> Any:
    """Adds each point's complex value, weighted, to its pair, in a table that keeps the pairs apart."""

    def emit(e: _Emitter, values: Any, table: Any, index: Any, share: Any) -> None:
        parts = e.weighted(e.pick((lane // 4 * 2 + lane % 2 for lane in range(16)), e.load(values, 2 * POINTS)), share)
        for k, entry in enumerate(e.entries(table, index, 4)):
            e.add(entry, e.pick(range(4 * k, 4 * k + 4), parts))

    return _operation(emit, values, table, index, share)


@intrinsic
def upsample(_: Any, entries: Any, trace: Any) -> Any:
    """Writes the table entries of two neighbouring trace values."""

    def emit(e: _Emitter, entries: Any, trace: Any) -> None:
        lanes = list(itertools.product(range(2), range(PHASES), range(2)))
        total = ir.VectorType(ir.FloatType(), len(lanes))(None)
        for k in range(WIDTH):
            values = e.pick((2 * m + part for m, _, part in lanes), e.load(e.builder.gep(trace, [INTEGER(2 * k)]), 4))
            taps = total.type([float(TAPS[phase, k]) for _, phase, _ in lanes])
            total = e.builder.fadd(total, e.builder.fmul(values, taps, flags=FUSED), flags=FUSED)
        e.store(entries, total)

    return _operation(emit, entries, trace)
