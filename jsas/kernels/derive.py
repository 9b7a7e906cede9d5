"""The tuned kernels' gradient in geometry, made from `model`, so that no change to the physics can leave it behind.

JAX differentiates one point's term, and its scalar program is then run on the values of `language`.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jsas.kernels import language, model, xla

_OPERATORS = {"add_any": "add", "div": "truediv", "and": "and_", "or": "or_"}
_METHODS = {"sqrt": "sqrt", "rsqrt": "rsqrt", "floor": "floor", "abs": "abs", "max": "maximum", "min": "minimum"}


def _term(variant: model.Variant, row: list, point: list, read: list) -> Any:
    """Re gain · (value + slope · position), with the position measured from where it is: right in its gradient."""
    position, real, imaginary, _, _ = model.term(xla.MATHS, variant, model.named(variant, row), point)
    return real * read[0] - imaginary * read[1] + jax.lax.stop_gradient(real * read[2] - imaginary * read[3]) * position


@functools.cache
def _program(variant: model.Variant) -> core.Jaxpr:
    zero, gradient = np.float32(0), jax.grad(functools.partial(_term, variant), (0, 1))
    return jax.make_jaxpr(gradient)([zero] * model.width(variant), [zero] * 3, [zero] * 4).jaxpr


def _operation(code: language.Code, name: str, settings: dict) -> Callable:
    """An AttributeError here means that `model` uses an operation which needs a line."""
    if name in ("stop_gradient", "broadcast_in_dim", "copy", "reduce_sum"):
        return lambda x: x
    if name == "convert_element_type":
        return lambda x: code.value(x).to(language.FLOAT)
    if name == "select_n":
        return lambda flag, no, yes: code.where(flag, yes, no)
    if name in ("integer_pow", "square"):
        power = settings.get("y", 2)
        return lambda x: math.prod([x if power > 0 else 1.0 / x] * abs(power))
    return getattr(code, _METHODS[name]) if name in _METHODS else getattr(operator, _OPERATORS.get(name, name))


def _run(code: language.Code, jaxpr: Any, inputs: list) -> list:
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(atom: Any) -> Any:
        return float(atom.val) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        operands, inner = list(map(read, equation.invars)), equation.params.get("jaxpr")
        if inner is None:
            results = [_operation(code, equation.primitive.name, equation.params)(*operands)]
        else:
            results = _run(code, getattr(inner, "jaxpr", inner), operands)
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def gradient(code: language.Code, variant: model.Variant, row: list, point: list, cotangent: list, read: list) -> list:
    """Of Re cotangent · (the point's term), for each number in the ping's `row` and then each of the point's three.

    `read` holds the real and imaginary parts of the table's value there, and of its slope. A fan has no gradient.
    """
    (u, v), (re, im, slope_re, slope_im) = cotangent, read
    terms = [u * re - v * im, u * im + v * re, u * slope_re - v * slope_im, u * slope_im + v * slope_re]
    # A monostatic ping still has two sensors that can move apart.
    return _run(code, _program(variant._replace(monostatic=False)), [*row, *point, *terms])
