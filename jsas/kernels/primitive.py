"""The delay-and-sum primitive and its transpose, with rules for JAX's transforms and a lowering for each platform.

Operands share a leading batch axis: traces [b, p, m], values [b, n], pings [b, p, columns] and points [b, 3, n].
Two more primitives carry derivatives with respect to the geometry, so that a gradient can have a tuned kernel too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import PartitionSpec

from jsas import parallel
from jsas.kernels import choice, model, xla
from jsas.pytree import Array


class Plan(NamedTuple):
    """What is fixed at compile time."""

    variant: model.Variant
    length: int  # of a trace
    width: int  # of a row of pixels; only a hint
    tuned: bool = True  # False forces the portable back end
    curved: bool = False  # whether second derivatives in geometry are being taken


def gather(traces: Array, pings: Array, points: Array, plan: Plan) -> Array:
    """values[n] = Σ_p gain(p, n) · traces[p](position(p, n))."""
    return _bind(delay_p, traces[None], pings[None], points[None], plan=plan, transposed=False)[0][0]


def scatter(values: Array, pings: Array, points: Array, plan: Plan) -> Array:
    """The transpose of `gather`, with no conjugation."""
    return _bind(delay_p, values[None], pings[None], points[None], plan=plan, transposed=True)[0][0]


def _bind(primitive: Primitive, *operands: Array, **params: Any) -> Sequence[Array]:
    return primitive.bind(*parallel.alike(*operands), **params)


def _delay(data: Array, pings: Array, points: Array, *, plan: Plan, transposed: bool) -> list[Array]:
    kernel: Any = partial(xla.scatter, length=plan.length) if transposed else xla.gather
    return [xla.each(partial(kernel, variant=plan.variant, curved=plan.curved), data, pings, points)]


def _tuned_delay(back_end: Any, *operands: Array, plan: Plan, transposed: bool) -> list[Array]:
    kernel = partial(back_end.scatter, length=plan.length) if transposed else back_end.gather
    return [kernel(*operands, variant=plan.variant, width=plan.width)]


def _tangent(data: Array, pings: Array, points: Array, *moves: Array, **params: Any) -> list[Array]:
    return jax.jvp(partial(_delay, data, **params), (pings, points), moves)[1]


def _pullback(*operands: Array, plan: Plan) -> list[Array]:
    return list(xla.each(partial(xla.pullback, variant=plan.variant, curved=plan.curved), *operands))  # type: ignore[arg-type]


def _tuned_pullback(back_end: Any, *operands: Array, plan: Plan) -> Sequence[Array]:
    if plan.variant.fan:
        return _pullback(*operands, plan=plan)
    return back_end.pullback(*operands, variant=plan.variant, width=plan.width)


def _delay_type(data: Any, pings: Any, points: Any, *_: Any, plan: Plan, transposed: bool) -> list[Any]:
    shape = (*pings.shape[:2], plan.length) if transposed else points.shape[::2]
    return [data.update(shape=shape, sharding=data.sharding.update(spec=PartitionSpec()))]


def _batched(primitive: Primitive, operands: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    stacked = [batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes, strict=True)]
    results = _bind(primitive, *(x.reshape(-1, *x.shape[2:]) for x in stacked), **params)
    return [x.reshape(size, -1, *x.shape[1:]) for x in results], [0] * len(results)


def _reference_jvp(reference: Callable, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple:
    params["plan"] = params["plan"]._replace(curved=True)
    return jax.jvp(partial(reference, **params), list(primals), [ad.instantiate_zeros(t) for t in tangents])


def _lowering(platform: str, reference: Callable, tuned: Callable) -> Callable:
    def run(*operands: Array, **params: Any) -> Sequence[Array]:
        back_end = params["plan"].tuned and choice.back_end(platform, params["plan"].variant, len(operands[0]))
        return tuned(back_end, *operands, **params) if back_end else reference(*operands, **params)

    return mlir.lower_fun(run, multiple_results=True)


def _define(name: str, result_types: Callable, reference: Callable, tuned: Callable | None = None) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(result_types)

    @partial(jax.jit, static_argnums=0)
    def compiled(params: tuple, *operands: Array) -> Sequence[Array]:
        return primitive.bind(*operands, **dict(params))

    def eager(*operands: Array, **params: Any) -> Sequence[Array]:
        with jax.disable_jit(False):
            return compiled(tuple(params.items()), *operands)

    primitive.def_impl(eager)
    batching.primitive_batchers[primitive] = partial(_batched, primitive)
    ad.primitive_jvps[primitive] = partial(_reference_jvp, reference)
    mlir.register_lowering(primitive, mlir.lower_fun(reference, multiple_results=True))
    if tuned:
        for platform in ("cpu", "cuda"):
            mlir.register_lowering(primitive, _lowering(platform, reference, tuned), platform=platform)
    return primitive


delay_p = _define("jsas_delay", _delay_type, _delay, _tuned_delay)
tangent_p = _define("jsas_tangent", _delay_type, _tangent)
pullback_p = _define("jsas_pullback", lambda *types, plan: list(types[2:]), _pullback, _tuned_pullback)


def _delay_jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple:
    (result,) = _bind(delay_p, *primals, **params)
    terms: list[Array] = []
    if not isinstance(tangents[0], ad.Zero):
        terms += _bind(delay_p, tangents[0], *primals[1:], **params)
    if not all(isinstance(move, ad.Zero) for move in tangents[1:]):
        terms += _bind(tangent_p, *primals, *map(ad.instantiate_zeros, tangents[1:]), **params)
    return [result], [sum(terms[1:], terms[0]) if terms else jnp.zeros_like(result)]


def _delay_transpose(cotangents: Sequence[Any], _: Any, *geometry: Array, plan: Plan, transposed: bool) -> list:
    cotangent = ad.instantiate_zeros(cotangents[0])
    return [*_bind(delay_p, cotangent, *geometry, plan=plan, transposed=not transposed), None, None]


def _tangent_transpose(cotangents: Sequence[Any], data: Array, *others: Any, plan: Plan, transposed: bool) -> list:
    cotangent = ad.instantiate_zeros(cotangents[0])
    traces, values = (cotangent, data) if transposed else (data, cotangent)
    gradients = _bind(pullback_p, traces, values, *others[:2], plan=plan)
    moves = [g if ad.is_undefined_primal(move) else None for g, move in zip(gradients, others[2:], strict=True)]
    return [None, None, None, *moves]


ad.primitive_jvps[delay_p] = _delay_jvp
ad.primitive_transposes[delay_p] = _delay_transpose
ad.primitive_transposes[tangent_p] = _tangent_transpose
