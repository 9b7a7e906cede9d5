"""From a choice of model to a result: the search if anything is left to choose, then one fit to all the data."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsas import operators, search, train
from jsas.errors import InputError
from jsas.inverse import calibration, images, models, selection, uncertainty
from jsas.inverse.data import Data, Echoes, Spectrum
from jsas.inverse.models import Choice, Model
from jsas.operators import aspect
from jsas.options import own_name
from jsas.pytree import Array, traced
from jsas.result import FittedField, Result


class Fitted(NamedTuple):
    """A result, the model and parameters behind it (None if nothing predicts), and any echoes that those leave out.

    Those are from `outside` the grid, or from `points` that lie between its pixels.
    """

    result: Result
    data: Any
    model: Model | None = None
    params: Any = None
    outside: Array | None = None
    points: Array | None = None

    def through(self, operator: Callable[..., operators.Operator]) -> Array:
        """The scene through `operator(grid, aspect, response)`, in the units of the input."""
        assert self.model is not None
        forward = operator(self.model.grid, self.model.choice.aspect, self.model.choice.response)
        return models.predict(
            self.model.problem.replace(forward=models.Turned(forward, self.model.amplitude * self.data.unit)),
            self.params,
        )


@partial(jax.jit, static_argnums=(4, 5))
def _scene(field: Any, params: Any, size: Array, angles: Array | None, parts: tuple, margin: int) -> tuple:
    values = field(params)
    scene = models.pooled(values if angles is None else values.reshape(len(angles), *field.shape), parts, margin)
    scale = size * (
        np.sqrt(np.prod(parts) / (1 if angles is None else len(angles))) if jnp.iscomplexobj(values) else np.prod(parts)
    )
    field, params = field.plain(params)
    looks = (
        (scene * size, None)
        if angles is None
        else (models.magnitude(scene) * size, aspect.harmonics(scene * size, angles))
    )
    return *looks, field.replace(scale=scale.astype(jnp.float32)), params


def result_of(data: Data, model: Model, fit: train.Fit, weight: Any) -> Result:
    """The scene on the user's grid and in the input's units, and the settings that gave it."""
    choice = model.choice
    own, *unknowns = train.unpacked(fit.params)
    size = jnp.abs(model.amplitude) * data.unit
    scene, harmonics, field, params = _scene(model.problem.field, own, size, model.angles, model.parts, choice.margin)
    settings: dict[str, Any] = {
        "reflectivity": choice.reflectivity,
        "field": own_name(choice.field),
        "prior": own_name(choice.prior),
    }
    settings |= {"weight": weight if traced(weight) else float(f"{weight:.3g}")}
    settings |= {"response": choice.response} if data.responses else {}
    settings |= {} if choice.kappa is None else {"kappa": round(float(np.mean(choice.kappa)), 1)}
    settings |= {"oversample": max(model.parts), "margin": choice.margin, "steps": len(fit.losses)}
    response = None if choice.response == "flat" else data.responses[choice.response]
    fitted = FittedField(field, params, model.grid)
    return Result(
        scene, None, None, harmonics, fitted, fit.losses, settings, None, next(iter(unknowns), None), response
    )


def _given(data: Data, choice: Choice, margin: int | None, filling: bool) -> tuple[Data, Model]:
    """The model when nothing is left to choose. What is not given takes its usual value, the same if it is traced."""
    response = selection.usual_response(data, choice.reflectivity) if choice.response == "auto" else choice.response
    if response == "complex" and isinstance(data, Echoes):
        if traced(data.target):
            raise InputError(
                "`response=complex` is estimated on the host, so cannot be traced. Give flat or estimated."
            )
        data = selection.with_response(data, calibration.error_of(data))[0]
    if choice.kappa is None and choice.field in ("mlp", "siren"):
        choice = choice._replace(kappa=np.array(data.grid.shape) / 6)
    if isinstance(data, Spectrum) and choice.real:
        coherence, phase, skew = images.phase_of(data.image)
        choice = choice._replace(phase=(coherence >= 0.3) * (phase + np.pi * (skew < 0)))
    return data, models.pose(
        data,
        choice._replace(response=response, margin=margin or 0, finer=selection.fineness(choice.reflectivity, filling)),
    )


def fit(
    data: Data, choice: Choice, margin: int | None, steps: int | None, filling: bool, monitor: train.Monitor | None
) -> Fitted:
    """It is pure in the data and the seed if the reflectivity, the prior and its weight are all given."""
    chosen = "auto" not in choice[:2] and (choice.weight is not None or (choice.prior == "none" and bool(steps)))
    if chosen:
        data, model = _given(data, choice, margin, filling)
        steps = steps or max(8 * model.steps, 300)
        fit = train.fit(model.problem, model.params, model.optimizer(steps), steps, monitor=monitor, name="final fit")
        result = result_of(data, model, fit, model.problem.weight)
        if traced(result):
            return Fitted(result, data, model, fit.params)
        trials = search.Search(data.folds(int(choice.seed), filling), monitor)
        best = trials.attempt(
            dataclasses.replace(model, steps=min(steps, 4 * model.steps)), float(model.problem.weight)
        )
        found = selection.Selected(data, best, trials, None, ())
    elif traced(data.target, choice.seed, choice.weight, choice.unknowns):
        raise InputError(
            "a search cannot be traced. Give `reflectivity`, `prior` and `weight`, as an earlier run chose."
        )
    else:
        found = selection.select(data, choice._replace(seed=int(choice.seed)), margin, filling, monitor)
        data, best, model = found.data, found.best, found.best.candidate
    scored: dict[str, Any] = {"held_out_db": round(best.error, 2), "trials": len(table := found.trials.table(best))}
    cautions = found.cautions
    if best.lead() <= search.CLEAR:
        # Holding out one of a few evenly spread pings doubles the gap, so failing that test does not rule out filling.
        spread = filling and isinstance(data, Echoes) and data.run() <= 1 and data.has_structure()
        if choice.weight is None and not spread:
            doubt = "no scene predicts the held-out data, so nothing was gained. Check the grid, and `jsas info`."
            settings = {"reflectivity": "none", **scored, "held_out_db": 0.0}
            return Fitted(Result(settings=settings, trials=table, cautions=(doubt, *cautions)), data)
        doubt = (
            "the pings are too far apart to test the filling on"
            if spread
            else "this scene does not predict the held-out data"
        )
        cautions += (f"{doubt}, so it may be no better than delay-and-sum.",)
    if not chosen:
        model = dataclasses.replace(
            model,
            problem=model.problem.replace(weight=best.weight, loss=model.problem.loss.replace(target=data.target)),  # type: ignore[attr-defined]
        )
        # With no prior, stopping early is all that holds the noise back.
        most = steps or model.steps * (1 if model.choice.prior == "none" else 4 if model.tolerance else 2)
        start = selection.start_of(best)
        if isinstance(data, Spectrum) and model.tolerance and best.weight:
            # Weak frequencies that were held out would stay as they were guessed, so it goes down the path afresh.
            start = model.params
            for weight in 10 ** -np.arange(3, -np.log10(best.weight)):
                problem, optimizer = model.problem.replace(weight=weight), model.optimizer(model.steps)
                start = found.trials.whole(problem, start, optimizer, model.steps, "way down", model.tolerance).params
        fit = found.trials.whole(
            model.problem,
            start,
            model.optimizer(most),
            most,
            "final fit",
            0.0 if steps else model.tolerance / 10,
        )
        result = result_of(data, model, fit, best.weight)
    harder = (
        found.trials.folds.held[0]
        if filling and isinstance(data, Echoes) and data.run() <= 1 and not data.recording.measured.all()
        else None
    )
    width, expected = uncertainty.assess(data, model, fit.params, best, harder)
    settings = result.settings | scored | {"held_out_db": round(expected, 2)}
    result = result.replace(settings=settings, uncertainty=width, trials=table, cautions=cautions)
    return Fitted(result, data, model, fit.params, found.echoes)
