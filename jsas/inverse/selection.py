"""Which models the physical method tries. The search's one rule chooses among them."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jsas import fields, geometry, parallel, planning, search, tracks, train
from jsas.inverse import calibration, images, models, outside
from jsas.inverse.data import Data, Echoes, Spectrum
from jsas.inverse.models import Choice, Model
from jsas.reweighting import Reweighting

POINTS, SOLID, SPECKLE, GLINTS = (
    ("complex", "sparse"),
    ("positive", "tv"),
    ("complex", "speckle"),
    ("directional", "outline"),
)
MODELS: dict[tuple[str, Any], tuple[tuple[str, str], ...]] = {
    SOLID: (),
    ("positive", "edges"): (SOLID,),
    ("positive", "smooth"): (SOLID,),
    ("real", "tv"): (SOLID, POINTS, SPECKLE),
    ("directional", "sparse"): (GLINTS,),
    GLINTS: (),
    ("positive", "sparse"): (POINTS, SPECKLE),
    SPECKLE: (),  # it holds bright points too, and keeps a faint seabed that they would drop
    POINTS: (),
    ("complex", "tv"): (SPECKLE,),
}
"""Reflectivities and priors, the simplest first. Four race first; each of the others only if one beside it leads."""


class Selected(NamedTuple):
    """The outcome of `select`. `data` has lost any echoes from outside the grid, which `echoes` predicts."""

    data: Data
    best: search.Outcome[Model]
    trials: search.Search
    echoes: Any
    cautions: tuple[str, ...]


def usual_response(data: Data, reflectivity: str) -> str:
    """A real scene's own spectrum is not flat, so the echoes' spectrum says little of the transducers."""
    return "estimated" if data.responses and reflectivity == "directional" else "flat"


def fineness(reflectivity: str, filling: bool) -> float:
    """Scatterers to a resolution cell. A real scene's prior can make use of more than the echoes need."""
    return 1.5 if reflectivity not in ("positive", "real") else 1.0 if filling else 2.0


def _variants(data: Data, choice: Choice) -> list[Choice]:
    """One for each bandwidth, phase and fineness that is in doubt."""
    usual = np.array(data.grid.shape) / 6  # the highest frequency that the pixels hold is three of these
    kappas = [usual / 2, usual] if choice.kappa is None and choice.field in ("mlp", "siren") else [choice.kappa]
    phases = [choice.phase]
    if isinstance(data, Spectrum) and choice.real:
        coherence, phase, skew = map(float, images.phase_of(data.image))
        # From one side, phase cannot be told from position. Dark pits, or a gain of the other sign, skew downwards.
        phases = (
            [0.0]
            if coherence < 0.3
            else [phase]
            if skew > 0 or choice.reflectivity == "real"
            else [phase, phase + np.pi]
        )
    finers = [choice.finer]
    if choice.finer > 1.5 and choice.prior != "sparse" and data.sonar and not choice.oversample:
        # A simulated scene has one scatterer to a pixel, which no positive scene on a finer grid can mimic.
        finers += [1.0] * (len({planning.refinement(data.sonar, data.grid, own) for own in (choice.finer, 1.0)}) - 1)
    return [choice._replace(kappa=k, phase=p, finer=f) for k in kappas for p in phases for f in finers]


def _lit(outcome: search.Outcome[Model]) -> float:
    """The share of the resolution cells that a plain adaptive scene lights, in effect; NaN for any other."""
    model = outcome.candidate
    if model.choice.aspect or not isinstance(model.optimizer(1), Reweighting):
        return np.nan
    size = np.abs(parallel.to_host(outcome.params["values"])[0]).astype(float)
    return float(size.sum() ** 2 / ((size**2).sum() + 1e-300) * float(model.solver.overlap) / size.size) or np.nan


class _Race:
    """The outcomes so far, in order of preference: the simplest first, or for filling the most general."""

    def __init__(self, data: Data, trials: search.Search, filling: bool) -> None:
        self.data, self.trials, self.filling = data, trials, filling
        self.outcomes: list[search.Outcome[Model]] = []

    def rank(self, outcome: search.Outcome[Model]) -> tuple:
        choice = outcome.candidate.choice
        place = next((k for k, own in enumerate(MODELS) if own == (choice.reflectivity, choice.prior)), None)
        place = next(k for k, own in enumerate(MODELS) if own[0] == choice.reflectivity) if place is None else place
        # A few points are simplest of all. Many can mimic any scene.
        place -= len(MODELS) * (not self.filling and choice.prior == "sparse" and _lit(outcome) < 0.1)
        return (
            choice.response == "complex",
            -place - len(MODELS) * choice.aspect if self.filling else place,
            choice.response != usual_response(self.data, choice.reflectivity),
            choice.margin,
        )

    def run(self, choices: Iterable[Choice], near: search.Outcome[Model] | None = None) -> list[search.Outcome[Model]]:
        """A model like `near` starts from its weight and its scene, and keeps that weight if its prior is the same."""
        posed, starts = [], []
        for choice in choices:
            model = models.pose(self.data, choice, len(self.trials.folds.held))
            alike = near and near.candidate.ratio == model.ratio and near.candidate.choice[0] == choice[0]
            if near and alike:
                # The variants of total variation are gentler, so need a stronger weight.
                weight = near.weight * (10 if choice.prior in ("edges", "smooth") else 1)
                same = near.candidate.choice.prior == choice.prior
                problem = model.problem.replace(weight=near.weight if same or model.ratio == 1 else weight)
                model = dataclasses.replace(model, problem=problem, ratio=1.0 if same else model.ratio)
            posed.append(model)
            starts.append(near.params if near and alike and near.candidate.grid.shape == model.grid.shape else None)
        return self.trials.race(posed, starts, near)

    def add(self, choices: Iterable[Choice], near: search.Outcome[Model] | None = None) -> search.Outcome[Model]:
        """The choice, after racing some more."""
        self.outcomes = sorted([*self.outcomes, *self.run(choices, near)], key=self.rank)
        best = search.choose(self.outcomes)
        return self.outcomes[0] if self.filling and best.lead() <= search.CLEAR else best  # then all are tied


def _allowed(data: Data, given: Choice) -> dict[tuple[str, Any], tuple]:
    """The part of MODELS that the options leave."""
    plain = data.sonar is None or getattr(data, "forward", None) or not isinstance(given.field, str)
    plain = plain or math.prod(data.grid.shape) > planning.MOST_DIRECTIONAL
    kinds = ["positive", "real", "complex", "directional"][: 3 if plain else 4]
    if given.reflectivity != "auto":
        kinds = [given.reflectivity]
    elif not isinstance(given.field, str):
        kinds = kinds[2:] if fields.is_complex(given.field, len(data.grid.shape)) else kinds[:2]
    if given.prior != "auto":
        return {(kind, given.prior): () for kind in kinds}
    return {model: families for model, families in MODELS.items() if model[0] in kinds}


def _recalibrated(race: _Race, data: Echoes, best: search.Outcome[Model], error: calibration.Error) -> tuple[str, ...]:
    """A caution if a small change of range or phase lets a scene do clearly better, or a far simpler one as well."""
    choice = best.candidate.choice
    error = error if choice.response != "complex" else calibration.error_of(data, "complex")
    if not (error.delay or error.phase):
        return ()
    corrected = choice._replace(
        delay=error.delay, phase=error.phase, response="complex" if choice.response == "complex" else "flat"
    )
    simple = [POINTS, SPECKLE, SOLID] if choice[:2] == SPECKLE else [POINTS, SOLID]
    simple = simple if error.delay else [SOLID]  # a complex scene has any phase
    choices = [
        corrected._replace(reflectivity=kind, prior=prior, finer=fineness(kind, False)) for kind, prior in simple
    ]
    posed = [models.pose(data, own, len(race.trials.folds.held)) for own in choices]
    found = race.trials.race([dataclasses.replace(own, name=f"{own.name}, recalibrated") for own in posed], rival=best)
    better = min(found, key=lambda outcome: outcome.error)
    clear = better.lead(best) > search.CLEAR and race.rank(better)[1] <= max(
        race.rank(best)[1], list(MODELS).index(POINTS)
    )
    clear |= any(own.error <= best.error + best.standard_error and _lit(own) < _lit(best) / 2 for own in found)
    return (calibration.advice(data, error, best.error - better.error),) if clear else ()


def with_response(data: Echoes, error: calibration.Error) -> tuple[Echoes, bool]:
    """The data with the `complex` response of their brightest points, and whether it is worth a trial."""
    taps, share = calibration.response_of(data, calibration.of_peaks(data, error.sharpest))
    # From one side, the transducers' ringing cannot be told from a target's own depth.
    around = tracks.arc_of(geometry.look_angles(data.sonar, geometry.centre(data.grid)))[1] > np.pi
    return dataclasses.replace(data, responses=data.responses | {"complex": taps}), bool(around and share > 0.5)


def select(data: Data, given: Choice, margin: int | None, filling: bool, monitor: train.Monitor | None) -> Selected:
    """The best model. It chooses whatever is `auto` in `given`, and a `margin` of None."""
    trials, beyond = search.Search(data.folds(given.seed, filling), monitor), outside.Outside()
    error, resonant = None, False
    if isinstance(data, Echoes) and not data.forward:
        if margin is None and min(data.grid.shape[-2:]) > 1:
            beyond = outside.find(data, trials, given.seed)
        if given.response in ("auto", "complex"):
            data, resonant = with_response(data, error := calibration.error_of(data))
    given = given._replace(margin=margin or beyond.margin)

    def choice_of(like: Choice, model: tuple[str, Any], response: str) -> Choice:
        response = usual_response(data, model[0]) if response == "auto" else response
        return like._replace(reflectivity=model[0], prior=model[1], response=response)

    def choices(names: Sequence[tuple[str, Any]], response: str = given.response) -> list[Choice]:
        usual = [choice_of(given._replace(finer=fineness(model[0], filling)), model, response) for model in names]
        return [variant for choice in usual for variant in _variants(data, choice)]

    race, allowed = _Race(data, trials, filling), _allowed(data, given)
    first = [model for model in allowed if not set(allowed[model]) <= set(allowed) or not allowed[model]]
    simple = [model for model in allowed if model in (POINTS, SOLID)] or first
    best = race.add(choices(first) + choices(simple, "complex") * (resonant and given.response == "auto"))
    own = best.candidate.choice
    rest = [model for model, after in allowed.items() if model not in first and own[:2] in after]
    # Glinting points are worth trying only if points suit the scene as well as speckle does; elsewhere they draw dots.
    plain = {outcome.candidate.choice[:2]: outcome for outcome in reversed(race.outcomes)}
    dotty = POINTS in plain and SPECKLE in plain and plain[SPECKLE].lead(plain[POINTS]) > 1
    rest = [model for model in rest if best.lead() > search.CLEAR and not (dotty and model[0] == "directional")]
    # The first fills a seabed's image worse than it scores, and the second draws one worse than delay-and-sum does.
    rest = [model for model in rest if model != (("positive", "smooth") if filling else ("complex", "tv"))]
    response = "complex" if own.response == "complex" else given.response
    unturned = isinstance(data, Spectrum) and not own.real  # a real scene then needs the image's phase
    best = race.add(choices(rest) if unturned else [choice_of(own, model, response) for model in rest], best)

    own, ratio = best.candidate.choice, best.candidate.ratio
    others = [
        own._replace(response=name)
        for name in ("flat", "estimated")
        if name in data.responses and given.response == "auto" and own.response not in (name, "complex")
    ]
    best = race.add(others + [own._replace(margin=0)] * (beyond.margin > 0 and beyond.whole is None), best)
    automatic = isinstance(data, Echoes) and error and given[:2] == ("auto", "auto") and not filling
    cautions = _recalibrated(race, data, best, error) if automatic else ()  # type: ignore[arg-type]
    if not filling:
        best = dataclasses.replace(best, candidate=dataclasses.replace(best.candidate, ratio=ratio))
        best = trials.strongest(best, 1.0 if own.prior == "sparse" else 0.5)  # a whole scene loses its faint parts
    if beyond.whole is not None:
        data = dataclasses.replace(data, target=data.target - beyond.whole)
    return Selected(data, best, trials, beyond.echoes, cautions)


def start_of(best: search.Outcome[Model]) -> Any:
    """For a fit to all the data: the folds' mean, or one fold's network, since two networks' mean is not their mean."""
    pixels = best.candidate.problem.field.is_pixels  # type: ignore[attr-defined]
    return jax.tree.map(lambda x: x.mean(0) if pixels else x[0], best.params)
