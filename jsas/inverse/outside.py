"""Echoes from outside the grid, which are normal on a seabed or in a crop. They are predicted, and taken away.

Their model is speckle on a wider grid, as coarse as the resolution allows, so it costs about as much as one more.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jsas import geometry, operators, search, train
from jsas.grid import Grid
from jsas.inverse import models
from jsas.inverse.data import Echoes
from jsas.pytree import Array

RIM = 2  # resolution cells round the grid that are left to the scene's own margin, since a cut is blurred by about one


class Outside(NamedTuple):
    """What was found.

    Attributes:
      margin: the rim, in the user's pixels; 0 if it is empty.
      whole: the whitened echoes from beyond the rim, fitted to all the pings; None if there are none.
      echoes: those of every ping, measured or not, in the recording's units.
    """

    margin: int = 0
    whole: Array | None = None
    echoes: Array | None = None


def _surroundings(data: Echoes) -> tuple[Grid, np.ndarray]:
    """A coarse grid that reaches the grid's own size past each side, and how far each pixel is outside, in pixels."""
    grid, middle, spans = data.grid, geometry.centre(data.grid), np.ptp(data.grid.world_bounds(), axis=0)
    pitch = 0.9 * geometry.resolution(data.sonar, middle)
    pitch = np.minimum(pitch, max(spans[:2].max(), pitch[:2].min()))  # a sonar may resolve nothing along an axis
    inner = np.ceil(spans / pitch).astype(int) + 1
    most = np.sqrt(max(2 * np.prod(grid.shape[-2:]), 2**13) / inner[:2].prod())  # twice the user's pixels, or few
    beyond = np.maximum(np.minimum(spans[:2].max() / pitch[:2], (most - 1) * inner[:2] / 2), 4 * RIM).astype(int)
    steps = [np.arange(n + 2 * more) - (n - 1) / 2 - more for n, more in zip(inner, (*beyond, 0), strict=True)]
    x, y, z = (centre + own * step for centre, own, step in zip(middle, steps, pitch, strict=True))
    wide = Grid.from_axes(x, y, (z if len(grid.shape) == 3 else middle[2]) - (middle[2] - grid.world("z").mean()))
    wide = wide.replace(relief=grid.relief)
    past_x, past_y = (abs(own) - span / step / 2 for own, span, step in zip(steps[:2], spans, pitch, strict=False))
    return wide, np.broadcast_to(np.maximum(past_x, past_y[:, None]), wide.shape)


@jax.jit
def _heard(problem: Any, params: Any, support: Array) -> Array:
    return problem.replace(field=problem.field.replace(support=support)).predict(params)


def find(data: Echoes, trials: search.Search, seed: int) -> Outside:
    """There are some if a scene that goes on clearly predicts held-out pings better than one that ends at the rim.

    Each of the search's folds is then told of its own estimate of them.
    """
    (wide, past), choice = _surroundings(data), models.Choice("complex", "speckle", seed=seed)
    rivals = [
        dataclasses.replace(models.pose(data, choice, grid=wide, support=support), name=name, steps=train.CHUNK)
        for name, support in {"surroundings: none": past <= RIM, "surroundings": past < np.inf}.items()
    ]
    near, found = (trials.attempt(own, float(own.problem.weight)) for own in rivals)
    margin = int(np.ceil(RIM * np.abs(np.divide(wide.pitch[-2:], data.grid.pitch[-2:])).max()))
    margin, power = min(margin, max(data.grid.shape[-2:])), (abs(np.asarray(near.params["values"])) ** 2).mean((0, -1))
    rim, inside = power[(past > 1) & (past <= RIM)], power[past <= 0]
    nothing = Outside(margin if rim.sum() > 0.01 * inside.sum() else 0)
    if min(found.lead(near), found.lead()) <= search.CLEAR or near.error - found.error <= near.standard_error:
        return nothing

    (found,) = trials.race(
        [dataclasses.replace(rivals[1], problem=rivals[1].problem.replace(weight=0.1))], [found.params]
    )
    model, far = rivals[1], past > RIM - 0.5
    known = jax.vmap(_heard, (None, 0, None))(model.problem, found.params, far)
    # The coarse grid's own errors pass for echoes from outside too, so taking them away must help a fine one.
    fine = models.pose(data, choice._replace(margin=margin), len(known))
    plain = trials.attempt(dataclasses.replace(fine, name="surroundings: left in"), 0.1)
    trials.folds = trials.folds._replace(known=known)
    if trials.attempt(dataclasses.replace(fine, name="surroundings: taken away"), 0.1).lead(plain) <= search.CLEAR:
        trials.folds = trials.folds._replace(known=None)
        return nothing

    problem, start = model.problem.replace(weight=found.weight), jax.tree.map(lambda x: x.mean(0), found.params)
    fit = trials.whole(problem, start, model.solver, train.CHUNK, "surroundings")
    everywhere = data.everywhere(wide, False, choice.response) @ operators.Scale(model.amplitude * data.unit)
    whole, echoes = (_heard(own, fit.params, far) for own in (problem, problem.replace(forward=everywhere)))
    return Outside(margin, whole, echoes)
