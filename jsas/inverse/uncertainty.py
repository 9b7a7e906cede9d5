"""How far a scene may be from the truth, from draws of a Gaussian posterior about it.

A departure from the scene is drawn from the prior, its echoes are simulated with noise, and what a fit to those
cannot recover is one draw of the error. The noise is as loud as the error on held-out data. The prior's variance is
an adaptive prior's own, or otherwise that of the scene's local steps, which is where a penalty leaves doubt.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jsas import losses, parallel, search, train
from jsas.inverse import models
from jsas.inverse.data import Data, Echoes
from jsas.inverse.models import Model
from jsas.losses import priors
from jsas.pytree import Array
from jsas.reweighting import Reweighting, seen

DRAWS, STEPS = 2, 15
NINETY = 1.645  # standard deviations that hold nine tenths of a normal distribution


def _linear(model: Model, params: Any) -> tuple[Any, Array]:
    """The model's problem as the solver needs it, and its scene [looks, *shape]."""
    problem: Any = model.problem
    own, *unknowns = train.unpacked(params)
    scene = jax.jit(type(problem.field).__call__)(problem.field, own).reshape(-1, *model.grid.shape)
    adaptive = isinstance(model.optimizer(1), Reweighting)
    prior = problem.prior if adaptive else priors.Adaptive(looks=model.angles is not None)
    forward = jax.tree_util.Partial(_tangent, problem.forward, scene if prior.looks else scene[0], unknowns)
    return problem.replace(prior=prior, forward=forward), scene


def _tangent(forward: Any, scene: Array, unknowns: list, departure: Array) -> Array:
    return jax.jvp(lambda own: forward(own, *unknowns), (scene,), (departure,))[1]


@jax.jit
def _errors(solver: Reweighting, problem: Any, scene: Array, error: Array, key: Array) -> Array:
    """[DRAWS, looks, *shape], for a held-out `error` given as a share of the data's power."""
    term = problem.loss
    noise = solver.noise(problem.replace(weight=error))[0]
    if type(problem.prior) is priors.Adaptive:
        variance = priors.neighbourly(priors.steps(scene, range(1, scene.ndim)), range(1, scene.ndim), 0.25)
    else:
        variance = solver.variance(problem, scene) * solver.noise(problem)[0]
    variance = variance / noise + 1 / solver.overlap  # the noise can hide that much anywhere

    def draw(key: Array) -> Array:
        keys = jax.random.split(key)
        departure = jax.random.normal(keys[0], scene.shape, scene.dtype) * jnp.sqrt(variance * noise)
        spread = jnp.sqrt(noise * solver.energy / term.gain)
        data = seen(problem, departure) + spread * jax.random.normal(keys[1], term.target.shape, term.target.dtype)
        return departure - solver.solve(problem, data, variance, jnp.zeros_like(scene), STEPS)

    return jax.lax.map(draw, jax.random.split(key, DRAWS))


def _draws(model: Model, problem: Any, scene: Array, error: float) -> Array:
    return _errors(model.solver, problem, scene, np.float32(min(error, 1)), jax.random.key(model.choice.seed))


def width(data: Data, model: Model, params: Any, error: float) -> tuple[Float[Array, " *shape"], Array]:
    """The half-width of a 90% interval on each pixel's magnitude, if noise is this share of the data; and the draws."""
    from scipy import ndimage

    problem, scene = _linear(model, params)
    errors = _draws(model, problem, scene, error)
    scene, drawn = parallel.to_host((scene, errors))
    scenes = np.stack([scene, *(scene + drawn), *(scene - drawn)])
    sizes = np.sqrt((np.abs(models.pooled(scenes, model.parts, model.choice.margin)) ** 2).mean(1))
    spread = np.sqrt(ndimage.gaussian_filter(((sizes[1:] - sizes[0]) ** 2).mean(0), 1.0))
    spread *= getattr(model.problem.prior, "SPREAD", priors.Prior.SPREAD)
    if isinstance(model.problem.prior, priors.Points):  # what neighbours share may belong to either
        around = ndimage.uniform_filter(sizes[0] ** 2, 3, mode="constant") * 3 ** sizes[0].ndim - sizes[0] ** 2
        spread = np.hypot(spread, np.minimum(sizes[0], np.sqrt(around.clip(0))))
    spread *= NINETY * float(np.abs(model.amplitude) * data.unit) * (1 if data.mask is None else data.mask)
    return spread.astype(np.float32), errors


def assess(
    data: Data, model: Model, params: Any, best: search.Outcome, held: np.ndarray | None
) -> tuple[Float[Array, " *shape"], float]:
    """That `width`, and the error to expect on the missing pings, dB.

    That is the held-out error, unless `held` gives a fold that left wider gaps than there are to fill. The part of
    it that is not noise is then scaled by how much less the draws err on the missing pings than on that fold.
    """
    spread, errors = width(data, model, params, best.errors.sum())
    if held is None or not isinstance(data, Echoes) or data.forward:
        return spread, best.error
    problem, scene = _linear(model, params)

    def power(own: Any, draws: Array, weights: Array) -> float:
        return float(
            (weights * _heard(own, draws)).sum() / np.broadcast_to(weights, (len(weights), data.target.shape[1])).sum()
        )

    term, missing = problem.loss, data.of_missing()
    there = models.Turned(missing.operator(model.grid, model.choice.aspect, model.choice.response), model.amplitude)
    tested = _draws(
        model, problem.replace(loss=term.replace(weights=term.weights * (1 - held))), scene, best.errors.sum()
    )
    ratio = power(problem.replace(forward=there), errors, missing.valid) / (
        power(problem, tested, term.weights * held) + 1e-30
    )
    residual = term.weights * losses.power(models.predict(model.problem, params) - term.target)
    floor = min(float(residual.sum() / (term.weights * losses.power(term.target)).sum()), best.errors.sum())
    return spread, float(10 * np.log10(floor + min(ratio, 1) * (best.errors.sum() - floor)))


@jax.jit
def _heard(problem: Any, draws: Array) -> Array:
    return losses.power(jax.lax.map(lambda draw: seen(problem, draw), draws)).mean(0)
