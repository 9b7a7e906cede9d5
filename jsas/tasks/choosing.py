"""What the physical method tries, in what order, and when it prefers one answer to another."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jsas import planning
from jsas.errors import InputError
from jsas.tasks import evidence, models, spectra, tuning
from jsas.tasks.evidence import Evidence
from jsas.tasks.tuning import Search, Trial

PRIORS = {"positive": ("tv", "smooth", "edges", "sparse"), "complex": ("sparse", "smooth"), "directional": ("sparse",)}
"""Those tried for each reflectivity. The first is the one by which reflectivities are compared."""
MARGIN = 0.02  # dB by which a less plain choice must win


@dataclasses.dataclass(frozen=True)
class Options:
    """Choices that are otherwise made from the data.

    Attributes:
      reflectivity: `positive`, `complex` or `directional`.
      field: `pixels`, `grid` or `mlp`.
      prior: a name in `losses.PRIORS`.
      weight: the prior's; near 1 it empties the scene.
      response: the transducers': `flat` or `estimated`.
      kappa: the bandwidth of the `mlp` field.
      oversample: scatterers along each axis of a pixel.
      margin: pixels added to each side of the grid while fitting, for a target that runs off it.
      steps: of the last fit, which then does not stop by itself.
      seed: for the held-out data and for a network's first parameters.
    """

    reflectivity: str = "auto"
    field: str = "pixels"
    prior: str = "auto"
    weight: float | None = None
    response: str = "auto"
    kappa: float | None = None
    oversample: int | None = None
    margin: int | None = None
    steps: int | None = None
    seed: int = 0


@dataclasses.dataclass(frozen=True)
class Job:
    """What the candidates of one job are made from."""

    evidence: Evidence
    responses: dict[str, np.ndarray]
    mask: np.ndarray | None
    phases: tuple[float, ...]
    for_picture: bool  # rather than for predicting pings
    options: Options

    def parts(self, reflectivity: str) -> tuple[int, ...]:
        """Scatterers along each axis of a pixel."""
        grid, sonar = self.evidence.grid, self.evidence.sonar
        if sonar is None or self.options.oversample:
            return tuple((self.options.oversample or 1) if sonar and n > 1 else 1 for n in grid.shape)
        return evidence.refinement(sonar, grid, 0.5 if reflectivity == "positive" and self.for_picture else 1.0)

    def responding(self, candidate: models.Candidate, response: str) -> models.Candidate:
        """The candidate, heard through one of the responses."""
        if not self.responses or self.evidence.sonar is None:
            return candidate
        heard = candidate.model.evidence.replace(sonar=spectra.shaped(self.evidence.sonar, self.responses[response]))
        settings = {**candidate.settings, "response": response}
        return models.Candidate(candidate.model.replace(evidence=heard), candidate.params, settings)

    def candidates(self, reflectivity: str) -> list[models.Candidate]:
        """One for each bandwidth and phase that is in doubt."""
        options, parts = self.options, self.parts(reflectivity)
        fine = self.evidence.replace(grid=self.evidence.grid.subdivided(parts))
        support = None if self.mask is None else np.kron(self.mask, np.ones(parts, bool))
        usual = np.array(self.evidence.grid.shape) / 6  # the highest frequency that the pixels hold is three of these
        kappas = [options.kappa] if options.kappa or options.field != "mlp" else [usual / 2, usual]
        response = (
            options.response if options.response != "auto" else "flat" if reflectivity == "positive" else "estimated"
        )
        return [
            self.responding(
                models.candidate(fine, support, reflectivity, options.field, kappa, phase, options.seed), response
            )
            for kappa in kappas
            for phase in (self.phases if reflectivity == "positive" else (0.0,))
        ]


def _better(best: Trial, other: Trial) -> Trial:
    margins = other.candidate.model.evidence.margins if other.candidate.model.positive else {}
    return other if other.error < best.error - margins.get(other.prior, MARGIN) else best


def _behind(best: Trial, by: float) -> Callable[[Trial], bool]:
    return lambda trial: trial.error > best.error + by


def explore(job: Job, search: Search, reflectivity: str) -> Trial:
    """The best weight for a reflectivity's first prior."""
    prior = PRIORS[reflectivity][0] if job.options.prior == "auto" else job.options.prior
    if reflectivity == "directional" and job.for_picture and job.options.prior == "auto":
        prior = "outline"  # it predicts about as well as `sparse`, which breaks an edge into dots
    firsts = [search.begin(candidate, prior) for candidate in job.candidates(reflectivity)]
    return search.walk(min(firsts, key=lambda trial: trial.error))


def _on_one_grid(job: Job, search: Search) -> Trial:
    """The reflectivity, then the prior and its weight, then the response."""
    options = job.options

    def refine(first: Trial) -> Trial:
        best = first
        for prior in PRIORS[first.candidate.settings["reflectivity"]][1:] if options.prior == "auto" else ():
            if prior == "smooth" and not job.for_picture:  # it dims the glints that the missing pings would have seen
                continue
            trial = search.attempt(first, prior=prior)
            if not _behind(best, 0.3)(trial):
                best = _better(best, search.walk(trial, _behind(best, 0.1)))
        return best

    best = refine(explore(job, search, "positive" if options.reflectivity == "auto" else options.reflectivity))
    if options.reflectivity == "auto":
        speckled = explore(job, search, "complex")
        # Direction is the costliest to try, and cannot help where giving up positivity has cost this much.
        possible = job.evidence.sonar and np.prod(job.evidence.grid.shape) <= planning.MOST_DIRECTIONAL
        if possible and options.prior in ("auto", *tuning.SPARSE) and not _behind(best, 1.5)(speckled):
            best = _better(best, explore(job, search, "directional"))
        speckled = speckled if _behind(best, 0.3)(speckled) else refine(speckled)
        # Where pings are dense, speckle can mimic a glinting edge as well as direction can, but draws it in dots.
        outlined = job.for_picture and best.candidate.settings["reflectivity"] == "directional"
        best = best if outlined and speckled.error > best.error - 0.3 else _better(best, speckled)
    if job.responses and options.response == "auto":
        other = "flat" if best.candidate.settings["response"] == "estimated" else "estimated"
        trial = search.attempt(best, candidate=job.responding(best.candidate, other))
        best = trial if trial.error < best.error - 0.15 else best
    return best


def _crowds_the_edge(trial: Trial) -> bool:
    """Whether the scene piles up along a side of the grid, as it does when echoes come from beyond it."""
    values = models.values_of(trial.candidate.model, jax.tree.map(lambda x: x[0], trial.params))
    power = (abs(np.asarray(values)) ** 2).reshape(-1, *values.shape[-2:]).mean(0)
    return max(side.mean() for side in (power[:2], power[-2:], power[:, :2], power[:, -2:])) > 1.5 * power.mean()


def choose(job: Job, search: Search) -> tuple[Job, Trial, int]:
    """The best choice, on a grid that is widened if the target runs off it, and the pixels added to each side."""
    grid, given = job.evidence.grid, job.options.margin
    possible = job.evidence.sonar and job.mask is None and min(grid.shape[-2:]) > 1
    if given and not possible:
        raise InputError("--margin needs the exact operator, and an image with no mask. Leave it out.")

    def widened(pixels: int) -> Job:
        return dataclasses.replace(job, evidence=job.evidence.replace(grid=grid.widened(pixels))) if pixels else job

    margin = given or 0
    best = _on_one_grid(widened(margin), search)
    for pixels in (max(grid.shape[-2:]) // 3, max(grid.shape[-2:])) if possible and given is None else ():
        if np.prod(grid.widened(pixels).shape) > 2**20 or not best.trusted or not _crowds_the_edge(best):
            break
        if (trial := _on_one_grid(widened(pixels), search)).error > best.error - 0.5:
            break
        best, margin = trial, pixels
    return widened(margin), best, margin
