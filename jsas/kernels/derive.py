"""Writes the CPU's gradient in geometry from `model` itself, so that no change to the physics can leave it behind.

JAX differentiates one point's term; its scalar program becomes the body of a Python loop, which Numba compiles.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jsas.kernels import model

_INFIX = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "pow": "**"}
_INFIX |= {"ge": ">=", "gt": ">", "le": "<=", "lt": "<", "eq": "==", "ne": "!="}
_FORMS = {name: f"{{0}} {sign} {{1}}" for name, sign in _INFIX.items()}
_FORMS |= {name: f"np.{name}({{0}})" for name in ("sqrt", "floor", "exp", "exp2", "log", "sin", "cos", "tanh", "abs")}
_FORMS |= {"neg": "-{0}", "select_n": "{2} if {0} else {1}", "max": "max({0}, {1})", "min": "min({0}, {1})"}
_FORMS |= {"convert_element_type": "np.float32({0})", "broadcast_in_dim": "{0}", "copy": "{0}", "square": "{0} * {0}"}


def _term(variant: model.Variant, ping: list, point: list, value: list, slope: list) -> Any:
    """Re gain · (value + slope · position), with the position measured from where it is: right in its gradient."""
    outward, back = (model.distance(jnp, ping, sensor, *point) for sensor in (model.TX, model.RX))
    real, imaginary = model.gain(jnp, variant, ping, point[0], point[1], point[2], outward, back)
    fixed_real, fixed_imaginary = jax.lax.stop_gradient((real, imaginary))
    moving = (fixed_real * slope[0] - fixed_imaginary * slope[1]) * model.position(ping, outward + back)
    return real * value[0] - imaginary * value[1] + moving


def _statements(jaxpr: core.Jaxpr, inputs: list[str], lines: list[str]) -> list[str]:
    """Appends a scalar program to `lines`, and returns the names of its results."""
    names = dict(zip(jaxpr.invars, inputs, strict=True))

    def name(atom: Any) -> str:
        return f"np.float32({float(atom.val)!r})" if isinstance(atom, core.Literal) else names[atom]

    for equation in jaxpr.eqns:
        operands, kind = [name(atom) for atom in equation.invars], equation.primitive.name
        if inner := equation.params.get("jaxpr"):
            names.update(zip(equation.outvars, _statements(inner.jaxpr, operands, lines), strict=True))
            continue
        if kind == "integer_pow":
            product = " * ".join(operands * abs(equation.params["y"])) or "np.float32(1)"
            expression = product if equation.params["y"] >= 0 else f"np.float32(1) / ({product})"
        else:  # a KeyError here means that `model` uses an operation which needs a line above
            expression = operands[0] if kind == "stop_gradient" else _FORMS[kind].format(*operands)
        names[equation.outvars[0]] = f"v{len(lines)}"
        lines.append(f"v{len(lines)} = {expression}")
    return [name(atom) for atom in jaxpr.outvars]


def gradient_loop(variant: model.Variant) -> Callable:
    """`loop(ping, points, terms, moves, row)`, which adds each point's gradient to `moves` and the ping's to `row`.

    `points` and `moves` are three vectors each. `terms` are four: the real and imaginary parts of the point's
    cotangent times its interpolated trace, and times that trace's slope.
    """
    zero, columns = np.float32(0), range(model.COLUMNS)
    gradient = jax.grad(lambda *parts: _term(variant, *parts), (0, 1))
    program = jax.make_jaxpr(gradient)(*([zero] * n for n in (model.COLUMNS, 3, 2, 2)))
    inputs = [f"ping[{c}]" for c in columns] + [f"{a}[i]" for a in ("x", "y", "z", "a", "b", "c", "d")]
    body: list[str] = []
    results = _statements(program.jaxpr, inputs, body)
    body += [f"sum{c} += {results[c]}" for c in columns] + [f"move{k}[i] += {results[k - 3]}" for k in range(3)]
    source = [
        "def loop(ping, points, terms, moves, row):",
        "    (x, y, z), (a, b, c, d), (move0, move1, move2) = points, terms, moves",
        *(f"    sum{c} = np.float32(0)" for c in columns),
        "    for i in range(len(x)):",
        *(f"        {line}" for line in body),
        *(f"    row[{c}] += sum{c}" for c in columns),
    ]
    exec("\n".join(source), scope := {"np": np})
    return scope["loop"]  # type: ignore[return-value]
