"""Reweighted ridge regression: a solver for pixels, a linear forward model, least squares and an adaptive prior.

It knows nothing of sonar. Each step is one of preconditioned conjugate gradients on

    Σ weights · |A x - data|² + λ Σ |x|² / γ,     λ = weight · the data's mean power,

and every few steps the prior sets the variances γ anew from x. Small γ switch pixels off; large γ do not shrink them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float

from jsas.losses.terms import power
from jsas.operators.algebra import adjoint
from jsas.optimizers import over
from jsas.pytree import Array, Pytree, static

ROUND = 5  # steps between reweightings


class Memory(NamedTuple):
    """What conjugate gradients carry. `variance` is γ in units of the noise in one pixel."""

    residual: Array
    direction: Array
    progress: Array
    variance: Array


class Reweighting(Pytree):
    """It stands where an optimiser does, for a `Problem` whose loss is a `DataTerm` and whose prior is `Adaptive`.

    Attributes:
      data: the shape and type of the data.
      energy: the mean of the diagonal of the data term's Hessian, H.
      overlap: tr H² / (energy · tr H): how many pixels share a resolution cell.
    """

    data: jax.ShapeDtypeStruct = static()
    energy: Float[Array, ""]
    overlap: Float[Array, ""]

    def init(self, params: Any) -> Memory:
        """Its memory before the first step."""
        scene = jnp.moveaxis(params["values"], -1, 0)
        return Memory(
            jnp.zeros(self.data.shape, self.data.dtype), 0 * scene, jnp.float32(0), jnp.ones(scene.shape, jnp.float32)
        )

    def noise(self, problem: Any) -> tuple[Array, Array]:
        """λ / energy, which is the noise's variance in one pixel, and the data's energy in those units."""
        term = problem.loss
        total, count = (
            term.gain * (term.weights * power(term.target)).sum(),
            (term.weights * jnp.ones(term.target.shape, jnp.float32)).sum(),
        )
        return problem.weight * total / count / self.energy + 1e-20, count / (problem.weight + 1e-20)

    def variance(self, problem: Any, scene: Array) -> Array:
        """What the prior makes of a scene [looks, *shape]. An empty one shares the data's energy out evenly."""
        noise, budget = self.noise(problem)
        allowed = jax.nn.relu(scene) if problem.field.constraint == "positive" else scene
        variance = problem.prior.variance(power(allowed) / noise, budget, self.overlap)
        return jnp.where(jnp.any(scene != 0), variance, budget / scene.size).clip(1e-12, 1e12) * jnp.ones(
            scene.shape, jnp.float32
        )

    def descend(self, problem: Any, scene: Array, memory: Memory) -> tuple[Array, Memory]:
        """One step of conjugate gradients, which restart if `memory.progress` is 0."""
        weights, stiffness = problem.loss.gain * problem.loss.weights, self.energy / memory.variance
        slope = adjoint(lambda x: seen(problem, x), scene)(weights * memory.residual) - stiffness * scene
        step = slope * _pliancy(problem, memory.variance)
        progress = (slope.conj() * step).real.sum()
        direction = step + _ratio(progress, memory.progress) * memory.direction
        change = seen(problem, direction)
        curvature = (weights * power(change)).sum() + (stiffness * power(direction)).sum()
        size = _ratio((slope.conj() * direction).real.sum(), curvature)
        return scene + size * direction, Memory(memory.residual - size * change, direction, progress, memory.variance)

    def solve(self, problem: Any, data: Array, variance: Array, like: Array, steps: int) -> Array:
        """The scene behind other `data`, with the variances held fixed."""
        memory = Memory(data, like, jnp.float32(0), variance.astype(jnp.float32))

        def step(_: Array, state: tuple) -> tuple:
            return jax.tree.map(lambda new, old: new.astype(old.dtype), self.descend(problem, *state), state)

        return lax.fori_loop(0, steps, step, (like, memory))[0]

    def step(self, params: Any, memory: Memory, count: Array, problem: Any) -> tuple[Any, Memory, Array]:
        """The next parameters and memory, and the data term after the step."""
        scene, term = jnp.moveaxis(params["values"], -1, 0), problem.loss

        def reweight() -> tuple[Array, Memory]:
            # The solution is γ Aᴴ u for some u, which changes far less than γ does.
            variance = self.variance(problem, scene).astype(jnp.float32)
            guess = scene * jnp.where(count > 0, _pliancy(problem, variance) / _pliancy(problem, memory.variance), 1)
            heard = seen(problem, guess)
            size = _ratio(
                (term.weights * heard.conj() * term.target).real.sum(),
                (term.weights * power(heard)).sum() + (self.energy / term.gain / variance * power(guess)).sum(),
            )
            residual = (term.target - size * heard).astype(self.data.dtype)
            return (size * guess).astype(scene.dtype), Memory(residual, memory.direction, 0 * memory.progress, variance)

        scene, memory = self.descend(problem, *lax.cond(count % ROUND == 0, reweight, lambda: (scene, memory)))  # type: ignore[assignment]
        return (
            {"values": jnp.moveaxis(scene, 0, -1)},
            memory,
            term.gain * (term.weights * power(memory.residual)).sum() / 2,
        )


def seen(problem: Any, scene: Array) -> Array:
    """The data that a scene [looks, *shape] would give."""
    scene = scene if problem.field.support is None else scene * problem.field.support[None]
    return problem.forward(scene if problem.prior.looks else scene[0])


def _pliancy(problem: Any, variance: Array) -> Array:
    """The preconditioner: the variance, which levels off where the data alone pin a pixel down."""
    return variance / (1 + variance / problem.prior.PINNED)


def _ratio(a: Array, b: Array) -> Array:
    return over(a, b, b > 1e-18)
