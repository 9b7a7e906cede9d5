"""Chooses among models, priors and weights by how well each predicts data that it was not fitted to.

Every trial starts from a neighbour's answer, and its folds are fitted together under `vmap`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsas import losses, train
from jsas.pytree import Array
from jsas.tasks.models import Candidate, Model, Objective

RATIO = 10**0.5  # between neighbouring weights
WEIGHTS = 1e-6, 1.0  # the range of the search; at 1 the prior empties the scene
WORTHWHILE = 0.01  # dB
SPARSER = 0.1  # dB that a sparse scene must gain by a lower weight, which lets clutter in
SPARSE = "sparse", "outline"
TOLERANCE = 1e-3


@dataclasses.dataclass(frozen=True)
class Trial:
    """A fit with data held out.

    Attributes:
      params: stacked over folds.
      error: on the held-out data, dB against predicting silence.
      significance: of the prediction's agreement with them, in standard deviations of chance.
    """

    candidate: Candidate
    prior: str
    weight: float
    params: Any
    error: float
    significance: float
    steps: int

    @property
    def trusted(self) -> bool:
        """Whether it predicts better than silence by more than chance could."""
        return self.error < -1 or (self.error < 0 and self.significance > 4)


@jax.jit
def _judge(params: Any, model: Model, held: Array) -> tuple[Array, Array]:
    predicted = jax.lax.map(lambda own: model.predict(model.seen(model.values(own))), params)
    target = model.evidence.target[None]
    energy = (held * losses.power(target)).sum() + 1e-30
    error = ((held * losses.power(predicted - target)).sum() + 1e-30) / energy
    products = held * (predicted.conj() * target).real
    return 10 * jnp.log10(error), products.sum() / jnp.sqrt((products**2).sum() + 1e-30)


@dataclasses.dataclass
class Search:
    """The trials of one job.

    Attributes:
      held: [folds, ...], 1 where each fold holds data out.
      weight: the prior's weight, if it is given rather than searched for.
      label: starts each trial's name, where a job has several searches.
    """

    held: np.ndarray
    weight: float | None
    monitor: train.Monitor | None
    label: str = ""
    trials: list[Trial] = dataclasses.field(default_factory=list)

    def budget(self, candidate: Candidate) -> int:
        """The most steps in a trial: more for small problems, which have few pings, and converge slowly."""
        if candidate.settings["field"] != "pixels":
            return 150
        return train.CHUNK * int(np.clip(6e8 / (train.CHUNK * candidate.work * len(self.held)), 1, 6))

    def _fit(self, trial: Trial, weights: Array, steps: int, tolerance: float, name: str) -> train.Fit:
        candidate = trial.candidate
        return train.fit_many(
            Objective(weights),
            trial.params,
            candidate.optimizer(steps),
            steps,
            shared=(candidate.model, losses.PRIORS[trial.prior], trial.weight),
            spread=False,
            tolerance=tolerance if candidate.settings["field"] == "pixels" else 0.0,
            monitor=self.monitor,
            name=name,
        )

    def attempt(self, start: Trial, **changes: Any) -> Trial:
        """Fits again from where a trial ended, with some of its settings changed."""
        trial = dataclasses.replace(start, **changes)
        model, words = trial.candidate.model, f"{trial.candidate.settings['reflectivity']}, {trial.prior}"
        name = f"{self.label}trial {len(self.trials) + 1} ({words} {trial.weight:.0e})"
        fit = self._fit(trial, model.evidence.valid[None] - self.held, self.budget(trial.candidate), TOLERANCE, name)
        error, significance = map(float, _judge(fit.params, model, self.held))
        outcome: dict[str, Any] = {"error": error, "significance": significance, "steps": start.steps + len(fit.losses)}
        self.trials.append(dataclasses.replace(trial, params=fit.params, **outcome))
        return self.trials[-1]

    def begin(self, candidate: Candidate, prior: str) -> Trial:
        """The first trial of a model, from an empty scene."""
        params = jax.tree.map(lambda x: np.stack([x] * len(self.held)), candidate.params)
        weight = self.weight if self.weight is not None else 0.1 if prior in SPARSE else 0.01
        return self.attempt(Trial(candidate, prior, 0.0 if prior == "none" else weight, params, 0.0, 0.0, 0))

    def walk(self, best: Trial, hopeless: Callable[[Trial], bool] = lambda _: False) -> Trial:
        """Lowers the weight for as long as that helps, or failing that raises it. A fixed weight only fits on."""
        fixed = self.weight is not None or best.prior == "none"
        for ratio in [1.0] if fixed else [1 / RATIO, RATIO]:
            start = best
            for _ in range(12):
                if not fixed and not WEIGHTS[0] <= best.weight * ratio * 1.001 <= WEIGHTS[1]:
                    break
                trial = self.attempt(best, weight=best.weight * ratio)
                if trial.error > best.error - (SPARSER if best.prior in SPARSE and ratio < 1 else WORTHWHILE):
                    break
                best = trial
                if hopeless(best):
                    return best
            if best is not start:
                break
        return best

    def finish(self, best: Trial, steps: int | None) -> train.Fit:
        """The chosen model, fitted to all the data. Unless `steps` is given, it stops when it settles."""
        start = dataclasses.replace(best, params=jax.tree.map(lambda x: x.mean(0, keepdims=True), best.params))
        if best.candidate.settings["field"] != "pixels":  # the mean of two networks is not their mean scene
            start = dataclasses.replace(best, params=jax.tree.map(lambda x: x[:1], best.params))
        # With no prior, stopping early is all that holds the noise back.
        most = self.budget(best.candidate) * (1 if best.prior == "none" else 4)
        weights = best.candidate.model.evidence.valid[None]
        fit = self._fit(start, weights, steps or most, 0.0 if steps else TOLERANCE / 10, "final fit")
        return train.Fit(jax.tree.map(lambda x: x[0], fit.params), fit.losses[:, 0])
