"""Two four-wide operations that Numba cannot find for itself: each handles a pair of complex table entries."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

QUAD = ir.VectorType(ir.FloatType(), 4)


def _quads(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Pointers to four floats, from the leading arguments (array, offset, array, offset)."""
    pointers = []
    for k in (0, 2):
        data = context.make_array(signature.args[k])(context, builder, arguments[k]).data
        offset = context.cast(builder, arguments[k + 1], signature.args[k + 1], types.intp)
        pointers.append(builder.bitcast(builder.gep(data, [offset]), QUAD.as_pointer()))
    return pointers


@intrinsic
def copy(_: Any, target: Any, i: Any, source: Any, j: Any) -> Any:
    """target[i : i + 4] = source[j : j + 4]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into, out_of = _quads(context, builder, signature, arguments)
        builder.store(builder.load(out_of, align=4), into, align=4)

    return types.void(target, i, source, j), generate


@intrinsic
def blend(_: Any, target: Any, i: Any, source: Any, j: Any, share: Any) -> Any:
    """target[i : i + 4] += source[j : j + 4] * (1 - share, 1 - share, share, share)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into, out_of = _quads(context, builder, signature, arguments)
        lane = builder.insert_element(QUAD(None), arguments[4], ir.IntType(32)(0))
        shares = builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), 4)(None))
        fused = ("contract",)
        signed = builder.fmul(shares, QUAD([-1.0, -1.0, 1.0, 1.0]), flags=fused)
        weights = builder.fadd(signed, QUAD([1.0, 1.0, 0.0, 0.0]), flags=fused)
        product = builder.fmul(builder.load(out_of, align=4), weights, flags=fused)
        builder.store(builder.fadd(builder.load(into, align=4), product, flags=fused), into, align=4)

    return types.void(target, i, source, j, types.float32), generate
