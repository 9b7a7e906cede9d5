"""Fits candidates along their regularisation paths, scores them, and keeps the table."""

import dataclasses
import html
from collections.abc import Callable, Generator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np

from jsas import losses, parallel, train
from jsas.pytree import Array, Pytree
from jsas.search.folds import Folds

CLEAR = 3  # standard errors by which a claim must hold, where many were tried and one may lead by chance
FLAT = 0.02  # dB: the least gain that counts
LONGEST = 8  # trials along one path


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A way to explain the data.

    Attributes:
      name: for the table.
      problem: its loss is a `losses.DataTerm`, the same in every candidate, and its weight starts the path.
      params: where its first fit starts.
      optimizer: makes one for a fit of so many steps.
      steps: the most in one trial.
      tolerance: that of `train.fit`.
      ratio: between neighbouring weights; 1 if its weight is given.
    """

    name: str
    problem: train.Problem
    params: Any
    optimizer: Callable[[int], Any]
    steps: int = train.CHUNK
    tolerance: float = 0.0
    ratio: float = 10**0.5


Kind = TypeVar("Kind", bound=Candidate)


class Trial(NamedTuple):
    """One row of the table. Errors are energies against that of the held-out data, so silence scores 0 dB."""

    candidate: str
    weight: float
    held_out_db: float
    standard_error_db: float
    steps: int
    chosen: bool = False


class Trials(tuple[Trial, ...]):
    """The table. It prints as one, and `pandas.DataFrame(trials)` takes it."""

    def _cells(self) -> list[Sequence[str]]:
        rows = [(t[0], f"{t[1]:.3g}", f"{t[2]:.3f}", f"{t[3]:.3f}", str(t[4]), "*" * t[5]) for t in self]
        return [Trial._fields, *rows]

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*self._cells(), strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in self._cells())

    def _repr_html_(self) -> str:
        rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in self._cells())
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome(Generic[Kind]):
    """A candidate at one weight.

    Attributes:
      params: stacked over folds.
      errors: for each held-out group, its error's energy over that of all the held-out data.
      silence: the same for predicting nothing.
      row: its place in the table.
    """

    candidate: Kind
    weight: float
    params: Any
    errors: np.ndarray
    silence: np.ndarray
    row: int

    @property
    def error(self) -> float:
        """dB."""
        return float(10 * np.log10(self.errors.sum()))

    @property
    def standard_error(self) -> float:
        """Of `error` on its own, dB."""
        return self._doubt(self.silence)

    @property
    def negligible(self) -> float:
        """A gain in dB that a few more steps could give."""
        return max(FLAT, self.standard_error / 4)

    def _doubt(self, others: np.ndarray) -> float:
        """The standard error of the ratio of two errors, dB. The groups are paired, so what they share cancels."""
        shares = self.errors / self.errors.sum() - others / others.sum()
        return float(10 / np.log(10) * shares.std(ddof=1) * np.sqrt(len(shares))) if len(shares) > 1 else np.inf

    def lead(self, other: "Outcome | None" = None) -> float:
        """By how many standard errors it beats another, or silence."""
        others = self.silence if other is None else other.errors
        return float(10 * np.log10(others.sum()) - self.error) / (self._doubt(others) + 1e-6)


def choose(outcomes: Sequence[Outcome[Kind]]) -> Outcome[Kind]:
    """The first that is within the best one's standard error of it, unless pairing shows it to be clearly worse."""
    best = min(outcomes, key=lambda outcome: outcome.error)
    near = (own for own in outcomes if own.error <= best.error + best.standard_error)
    return next(own for own in near if best.lead(own) <= CLEAR or own.error - best.error < best.negligible)


class _Fold(Pytree):
    """Makes the problem that all folds share into one fold's own."""

    held: Array
    known: Array | None

    def __call__(self, problem: train.Problem) -> train.Problem:
        term: Any = problem.loss
        target = term.target if self.known is None else term.target - self.known
        return problem.replace(loss=term.replace(weights=term.weights * (1 - self.held), target=target))


@jax.jit
def _errors(params: Any, folds: _Fold, problem: Any) -> tuple[Array, Array]:
    """Energies of the held-out errors and data, of the shape of one fold's mask. It scores the constrained scene."""

    def one(own: tuple[Any, _Fold]) -> tuple[Array, ...]:
        params, fold = own
        error = problem.predict(params) - fold(problem).loss.target  # type: ignore[attr-defined]
        axes = tuple(k for k, n in enumerate(fold.held.shape) if n == 1)
        return tuple(
            (fold.held * problem.loss.weights * losses.power(x)).sum(axes, keepdims=True)
            for x in (error, problem.loss.target)
        )

    return jax.tree.map(lambda x: x.sum(0), jax.lax.map(one, (params, folds)))


class Search:
    """The trials of one job, all scored on the same `folds`.

    >>> import jax.numpy as jnp
    >>> from jsas import operators, optimizers, search
    >>> data = np.ones((12, 1), np.float32) + np.cos(np.arange(12), dtype=np.float32)[:, None] / 9
    >>> def candidate(name, basis):
    ...     problem = train.Problem(jnp.asarray, operators.Scale(basis), losses.DataTerm(data), jnp.square, 1.0)
    ...     return Candidate(name, problem, np.float32(0), lambda steps: optimizers.lbfgs())
    >>> rivals = [candidate("slope", np.float32(np.arange(12)[:, None] / 9)), candidate("level", np.ones_like(data))]
    >>> choose(Search(search.of_groups(np.arange(12))).race(rivals)).candidate.name
    'level'
    """

    def __init__(self, folds: Folds, monitor: train.Monitor | None = None) -> None:
        self.folds, self.monitor, self.rows = folds, monitor, list[Trial]()

    def attempt(self, candidate: Kind, weight: float, params: Any = None) -> Outcome[Kind]:
        """Fits every fold, together under `vmap`, from the stacked `params` of a neighbouring trial if there is one."""
        folds, problem = _Fold(self.folds.held, self.folds.known), candidate.problem.replace(weight=np.float32(weight))
        if params is None:
            params = jax.tree.map(lambda x: np.stack([x] * len(folds.held)), parallel.to_host(candidate.params))
        name, steps = f"trial {len(self.rows) + 1} ({candidate.name}, {weight:.1g})", candidate.steps
        options: dict[str, Any] = {"tolerance": candidate.tolerance, "monitor": self.monitor, "name": name}
        fit = train.fit_many(
            folds, params, candidate.optimizer(steps), steps, shared=(problem,), spread=False, **options
        )

        groups = np.broadcast_to(self.folds.groups, folds.held.shape[1:]).ravel()
        held = np.bincount(groups, folds.held.sum(0).ravel()) > 0
        found = parallel.to_host(_errors(fit.params, folds, train.as_pytree(problem)))
        errors, silence = (np.bincount(groups, own.ravel())[held] + 1e-30 for own in found)
        outcome = Outcome(
            candidate, weight, fit.params, errors / silence.sum(), silence / silence.sum(), len(self.rows)
        )
        self.rows.append(Trial(candidate.name, weight, outcome.error, outcome.standard_error, len(fit.losses)))
        return outcome

    def _path(self, candidate: Kind, params: Any) -> Generator[tuple[Outcome[Kind], float], None, None]:
        """Lowers the weight while that may help, or else raises it. Yields the best so far, and the last gain."""
        first = best = self.attempt(candidate, float(candidate.problem.weight), params)
        yield best, np.inf if candidate.ratio > 1 else 0.0
        for ratio in [1 / candidate.ratio, candidate.ratio] * (candidate.ratio > 1):
            last = first
            for _ in range(LONGEST):
                before, last = last, self.attempt(candidate, last.weight * ratio, last.params)
                gain, best = before.error - last.error, min(best, last, key=lambda outcome: outcome.error)
                # A weight so strong that it leaves nothing gives the same score as its neighbour, and is no minimum.
                empty = ratio < 1 and abs(last.error) < FLAT / 10 and abs(gain) < FLAT / 10
                yield best, np.inf if empty else abs(min(before.error, 0) - min(last.error, 0))
                if gain < last.negligible and not empty:
                    break
            if best is not first:
                return

    def race(
        self, candidates: Sequence[Kind], starts: Sequence[Any] = (), rival: Outcome | None = None
    ) -> list[Outcome[Kind]]:
        """Each candidate's best trial. They take turns, and one is dropped if it could not catch the leader.

        That is, if it lags by over three times its last gain: gains along a path dwindle faster than that.
        """
        paths = {k: self._path(own, starts[k] if starts else None) for k, own in enumerate(candidates)}
        found: dict[int, Outcome[Kind]] = {}
        while paths:
            gains = {}
            for k, path in paths.items():
                found[k], gains[k] = next(path, (found.get(k), -np.inf))  # type: ignore[assignment]
            least = min(outcome.error for outcome in [*found.values(), *filter(None, [rival])])
            paths = {
                k: path
                for k, path in paths.items()
                if found[k].error - 3 * max(gains[k], 0) <= least and gains[k] > -np.inf
            }
        return list(found.values())

    def strongest(self, best: Outcome[Kind], share: float = 1.0) -> Outcome[Kind]:
        """The same candidate, at the strongest weight whose error is within a `share` of this one's standard error."""
        found, candidate = best, best.candidate
        for _ in range(LONGEST * (candidate.ratio > 1)):
            stronger = self.attempt(candidate, found.weight * candidate.ratio, found.params)
            if stronger.error > best.error + share * best.standard_error or stronger.lead() <= CLEAR:
                break
            found = stronger
        return found

    def whole(
        self, problem: train.Problem, params: Any, optimizer: Any, steps: int, name: str, tolerance: float = 0.0
    ) -> train.Fit:
        """A fit with nothing held out. With one fold, it runs the program that the trials compiled."""
        known = None if self.folds.known is None else np.zeros_like(self.folds.known[:1])
        folds, params = _Fold(0 * self.folds.held[:1], known), jax.tree.map(lambda x: x[None], parallel.to_host(params))
        options: dict[str, Any] = {"tolerance": tolerance, "monitor": self.monitor, "name": name}
        fit = train.fit_many(
            folds,
            params,
            optimizer,
            steps,
            shared=(problem.replace(weight=np.float32(problem.weight)),),
            spread=False,
            **options,
        )
        return train.Fit(jax.tree.map(lambda x: x[0], parallel.to_host(fit.params)), fit.losses[:, 0])

    def table(self, chosen: Outcome | None = None) -> Trials:
        """Every trial so far."""
        return Trials(row._replace(chosen=chosen is not None and k == chosen.row) for k, row in enumerate(self.rows))
