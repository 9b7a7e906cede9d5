"""Optax optimisers, built so that new settings compile nothing."""

from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import lax
from jax.tree_util import Partial

from jsas.pytree import Array

WARM_UP = 100  # steps; until Adam's moments settle, a high rate turns rounding errors into different answers


def _adam(rate: Array, steps: Array, final: Array) -> optax.GradientTransformation:
    def schedule(count: Array) -> Array:
        share = jnp.minimum((count + 1) / WARM_UP, 2.5 * (1 - count / steps)).clip(0, 1)
        return rate * (final + (1 - final) * share)

    return optax.adam(schedule)


def _adam_init(params: Any) -> Any:
    return _adam(1, 1, 1).init(params)


def _adam_update(settings: tuple, updates: Any, state: Any, params: Any = None) -> tuple:
    return _adam(*settings).update(updates, state, params)


def adam(rate: float, steps: int | None = None) -> optax.GradientTransformation:
    """Adam. Given `steps`, the rate rises over the first 100, and falls to a fiftieth over the last 40%."""
    settings = (rate, 1.0, 1.0) if steps is None else (rate, float(steps), 0.02)
    return optax.GradientTransformation(Partial(_adam_init), Partial(_adam_update, settings))


class LbfgsState(NamedTuple):
    """The last point that lowered the loss, and the trial step from it."""

    accepted: Any
    lowest: Array
    direction: Any
    slope: Array
    size: Array
    memory: Any


def _search(memory: int, grad: Any, state: LbfgsState, params: Any, value: Array) -> tuple:
    def accept() -> LbfgsState:
        direction, history = optax.scale_by_lbfgs(memory).update(grad, state.memory, params)
        slope = optax.tree.vdot(direction, grad)
        # Negative curvature can turn the direction uphill; the way down is then behind.
        size = jnp.where(slope < 0, -1.0, 1.0).astype(jnp.float32)
        return LbfgsState(params, value, direction, slope, size, history)

    def shorten() -> LbfgsState:
        expected = state.size * state.slope
        parabola = jnp.nan_to_num(expected / (2 * (value - state.lowest + expected)))
        return state._replace(size=state.size * parabola.clip(0.1, 0.5))

    after = lax.cond(value <= state.lowest - 1e-4 * state.size * state.slope, accept, shorten)
    return optax.tree.sub(optax.tree.add_scale(after.accepted, -after.size, after.direction), params), after


@cache
def lbfgs(memory: int = 10) -> optax.GradientTransformationExtraArgs:
    """Optax's L-BFGS directions, with a backtracking search that spends one evaluation on each step of the loop.

    Unlike a nested line search, every step costs the same, under `vmap` too, and the objective is compiled once.
    """

    def init(params: Any) -> LbfgsState:
        zero, history = jnp.zeros((), jnp.float32), optax.scale_by_lbfgs(memory).init(params)
        return LbfgsState(params, zero + jnp.inf, optax.tree.zeros_like(params), zero, zero, history)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple:
        return _search(memory, updates, state, params, extra["value"])

    return optax.GradientTransformationExtraArgs(init, update)
