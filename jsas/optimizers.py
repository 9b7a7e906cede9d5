"""Optax optimisers, built so that new settings compile nothing."""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from jsas.pytree import Array

WARM_UP = 100  # steps; until Adam's moments settle, a high rate turns rounding errors into different answers


def _adam(rate: Any, steps: Any, final: Any) -> optax.GradientTransformation:
    def schedule(count: Array) -> Array:
        share = jnp.minimum((count + 1) / WARM_UP, 2.5 * (1 - count / steps)).clip(0, 1)
        return rate * (final + (1 - final) * share)

    return optax.adam(schedule, eps_root=1e-16)  # the root's own gradient would be infinite for an idle parameter


def _adam_init(params: Any) -> Any:
    return _adam(1, 1, 1).init(params)


def _adam_update(settings: tuple, updates: Any, state: Any, params: Any = None) -> tuple:
    return _adam(*settings).update(updates, state, params)


def adam(rate: float, steps: int | None = None) -> optax.GradientTransformation:
    """Adam. Given `steps`, the rate rises over the first 100, and falls to a fiftieth over the last 40%."""
    settings = (rate, 1.0, 1.0) if steps is None else (rate, float(steps), 0.02)
    return optax.GradientTransformation(Partial(_adam_init), Partial(_adam_update, settings))


class LbfgsState(NamedTuple):
    """The last point that lowered the loss, the trial step from it, and the last few steps and changes of gradient."""

    accepted: Any
    lowest: Array
    gradient: Array
    direction: Array
    size: Array
    steps: Array
    changes: Array
    pairs: Array
    converged: Array


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(-1)


def over(a: Array, b: Array, usable: Array) -> Array:
    """a / b where that is usable, and elsewhere 0, with a finite gradient."""
    return jnp.where(usable, a / jnp.where(usable, b, 1), 0)


def _direction(gradient: Array, steps: Array, changes: Array, pairs: Array) -> Array:
    """Nocedal's two loops, over a ring of pairs whose empty places are zero."""
    curvatures, order = _dot(steps, changes), (pairs + jnp.arange(len(steps))) % len(steps)
    inverse, newest = over(jnp.ones_like(curvatures), curvatures, curvatures > 0), order[-1]

    def back(vector: Array, k: Array) -> tuple[Array, Array]:
        amount = inverse[k] * _dot(steps[k], vector)
        return vector - amount * changes[k], amount

    def forth(vector: Array, own: tuple[Array, Array]) -> tuple[Array, None]:
        k, amount = own
        return vector + (amount - inverse[k] * _dot(changes[k], vector)) * steps[k], None

    vector, amounts = lax.scan(back, gradient, order, reverse=True)
    scale = over(curvatures[newest], _dot(changes[newest], changes[newest]), pairs > 0)
    scale = jnp.where(pairs > 0, scale, lax.rsqrt(jnp.maximum(_dot(gradient, gradient), 1)))
    return -lax.scan(forth, scale * vector, (order, amounts))[0]  # type: ignore[arg-type]


def _search(grad: Any, state: LbfgsState, params: Any, value: Array) -> tuple:
    (point, unravel), gradient, accepted = ravel_pytree(params), ravel_pytree(grad)[0], ravel_pytree(state.accepted)[0]
    expected, value = state.size * _dot(state.direction, state.gradient), value.astype(state.lowest.dtype)
    sound = jnp.isfinite(value) & jnp.isfinite(gradient).all()
    better = sound & (value <= state.lowest + 1e-4 * expected) & ~state.converged
    point, gradient = jnp.where(better, point, accepted), jnp.where(better, gradient, state.gradient)

    step, change = point - accepted, gradient - state.gradient
    # A pair of negative curvature would turn the direction uphill, and one that underflows says nothing.
    useful, slot = (_dot(step, change) > 1e-18) & (_dot(change, change) > 1e-18), state.pairs % len(state.steps)
    steps, changes = (
        jnp.asarray(ring).at[slot].set(jnp.where(useful, new, ring[slot]))
        for ring, new in ((state.steps, step), (state.changes, change))
    )
    pairs = state.pairs + useful
    direction = lax.cond(better, lambda: _direction(gradient, steps, changes, pairs), lambda: state.direction)
    excess = jnp.where(sound & ~better, value, 0) - jnp.where(sound & ~better, state.lowest, 0) - expected
    shorter = over(-expected, 2 * excess, sound & (excess > 1e-18)).clip(0.1, 0.5)  # the least of a parabola
    size, lowest = jnp.where(better, 1, state.size * shorter), jnp.where(better, value, state.lowest)
    # Once a step cannot change the loss or the point, going on would only feed rounding errors to their derivatives.
    precision = jnp.finfo(point.dtype).eps
    idle = (-size * _dot(direction, gradient) < precision * abs(lowest)) & (pairs > 1)
    converged = state.converged | idle | (size * abs(direction) <= precision * abs(point).max()).all()
    after = LbfgsState(unravel(point), lowest, gradient, direction, size, steps, changes, pairs, converged)
    return optax.tree.sub(unravel(point + jnp.where(converged, 0, size) * direction), params), after


@cache
def lbfgs(memory: int = 10) -> optax.GradientTransformationExtraArgs:
    """L-BFGS, with a backtracking search that spends one evaluation on each step of the loop.

    Unlike a nested line search, every step costs the same, under `vmap` too, the objective is compiled once, and the
    loop can be differentiated. A trial step to where the loss is not finite is only shortened.
    """

    def init(params: Any) -> LbfgsState:
        zeros = jnp.zeros_like(ravel_pytree(params)[0])
        zero, ring = zeros.sum(), jnp.stack([zeros] * memory)
        return LbfgsState(
            jax.tree.map(jnp.asarray, params),
            zero + jnp.inf,
            zeros,
            zeros,
            zero,
            ring,
            ring,
            jnp.int32(0),
            jnp.bool(False),
        )

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple:
        return _search(updates, state, params, extra["value"])

    return optax.GradientTransformationExtraArgs(init, update)
