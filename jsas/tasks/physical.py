"""Deconvolves and fills by fitting a scene through the exact operators, with every setting chosen from the data."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jsas import imaging, parallel, planning, train
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array
from jsas.recording import Image, Recording
from jsas.tasks import directional, evidence, images, models, pings, spectra
from jsas.tasks.evidence import Evidence
from jsas.tasks.result import FittedField, Result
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
class _Job:
    """What the candidates of one job are made from."""

    evidence: Evidence
    responses: dict[str, np.ndarray]
    mask: np.ndarray | None
    phases: tuple[float, ...]
    share: float  # of the resolution: the pitch wanted for positive reflectivity
    options: Options

    def parts(self, reflectivity: str) -> tuple[int, ...]:
        grid, sonar = self.evidence.grid, self.evidence.sonar
        if sonar is None or self.options.oversample:
            return tuple((self.options.oversample or 1) if sonar and n > 1 else 1 for n in grid.shape)
        return evidence.refinement(sonar, grid, self.share if reflectivity == "positive" else 1.0)

    def responding(self, candidate: models.Candidate, response: str) -> models.Candidate:
        if not self.responses or self.evidence.sonar is None:
            return candidate
        heard = candidate.model.evidence.replace(sonar=spectra.shaped(self.evidence.sonar, self.responses[response]))
        settings = {**candidate.settings, "response": response}
        return models.Candidate(candidate.model.replace(evidence=heard), candidate.params, settings)

    def candidates(self, reflectivity: str) -> list[models.Candidate]:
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


def _choose(job: _Job, search: Search) -> Trial:
    options = job.options

    def explore(reflectivity: str) -> Trial:
        prior = PRIORS[reflectivity][0] if options.prior == "auto" else options.prior
        firsts = [search.begin(candidate, prior) for candidate in job.candidates(reflectivity)]
        return search.walk(min(firsts, key=lambda trial: trial.error))

    def refine(first: Trial) -> Trial:
        best = first
        for prior in PRIORS[first.candidate.settings["reflectivity"]][1:] if options.prior == "auto" else ():
            trial = search.attempt(first, prior=prior)
            if not _behind(best, 0.3)(trial):
                best = _better(best, search.walk(trial, _behind(best, 0.1)))
        return best

    best = refine(explore("positive" if options.reflectivity == "auto" else options.reflectivity))
    if options.reflectivity == "auto":
        speckled = explore("complex")
        # Direction is the costliest to try, and cannot help where giving up positivity has cost this much.
        possible = job.evidence.sonar and np.prod(job.evidence.grid.shape) <= planning.MOST_DIRECTIONAL
        if possible and options.prior in ("auto", "sparse") and not _behind(best, 1.5)(speckled):
            best = _better(best, explore("directional"))
        best = _better(best, speckled if _behind(best, 0.3)(speckled) else refine(speckled))
    if job.responses and options.response == "auto":
        other = "flat" if best.candidate.settings["response"] == "estimated" else "estimated"
        trial = search.attempt(best, candidate=job.responding(best.candidate, other))
        best = trial if trial.error < best.error - 0.15 else best
    return best


def _crowds_the_edge(trial: Trial) -> bool:
    """Whether the scene piles up along a side of the grid, as it does when echoes come from beyond it."""
    values = _values(trial.candidate.model, jax.tree.map(lambda x: x[0], trial.params))
    power = (abs(np.asarray(values)) ** 2).reshape(-1, *values.shape[-2:]).mean(0)
    return max(side.mean() for side in (power[:2], power[-2:], power[:, :2], power[:, -2:])) > 1.5 * power.mean()


def _with_margin(job: _Job, search: Search) -> tuple[_Job, Trial, int]:
    """The best choice, on a grid that is widened if the target runs off it, and the pixels added to each side."""
    grid, given = job.evidence.grid, job.options.margin
    possible = job.evidence.sonar and job.mask is None and min(grid.shape[-2:]) > 1
    if given and not possible:
        raise InputError("--margin needs the exact operator, and an image with no mask. Leave it out.")

    def widened(pixels: int) -> _Job:
        return dataclasses.replace(job, evidence=job.evidence.replace(grid=grid.widened(pixels))) if pixels else job

    margin = given or 0
    best = _choose(widened(margin), search)
    for pixels in (max(grid.shape[-2:]) // 3, max(grid.shape[-2:])) if possible and given is None else ():
        if np.prod(grid.widened(pixels).shape) > 2**20 or not best.trusted or not _crowds_the_edge(best):
            break
        if (trial := _choose(widened(pixels), search)).error > best.error - 0.5:
            break
        best, margin = trial, pixels
    return widened(margin), best, margin


_values = jax.jit(models.Model.values)


def _pooled(values: np.ndarray, parts: tuple[int, ...]) -> np.ndarray:
    """One value for each pixel: a positive scene's sum, or for a complex one, whose sum would cancel, its energy."""
    shape = [m for n, k in zip(values.shape[-len(parts) :], parts, strict=True) for m in (n // k, k)]
    blocks, axes = values.reshape(*values.shape[: -len(parts)], *shape), tuple(range(-1, -2 * len(parts), -2))
    if not np.iscomplexobj(values):
        return blocks.sum(axes)
    return np.sqrt((abs(blocks) ** 2).sum(axes)) * np.exp(1j * np.angle(blocks.sum(axes)))


def _solve(job: _Job, monitor: train.Monitor | None) -> tuple[Result, models.Model | None, Array]:
    """The result, and the model and values behind it; no model if nothing predicts the held-out data."""
    options = job.options
    if options.reflectivity == "directional" and (
        job.evidence.sonar is None or options.prior not in ("auto", "sparse")
    ):
        raise InputError(
            "directional reflectivity needs the exact operator, not a PSF, and takes only the sparse prior."
        )
    search = Search(job.evidence.folds(options.seed), options.weight, monitor)
    job, best, margin = _with_margin(job, search)
    settings = {**best.candidate.settings, "prior": best.prior, "weight": float(f"{best.weight:.3g}")}
    settings |= {"held_out_db": round(best.error, 2), "trials": len(search.trials)}
    if options.weight is None and not best.trusted:
        return Result(settings={**settings, "reflectivity": "none"}), None, None

    fit, model = search.finish(best, options.steps), best.candidate.model
    values = np.asarray(_values(model, fit.params))
    parts, size = job.parts(settings["reflectivity"]), float(abs(model.amplitude) * model.evidence.unit)
    scene, harmonics, scale = _pooled(values.clip(0) if model.positive else values, parts) * size, None, size
    if model.evidence.looks:
        harmonics = np.asarray(directional.harmonics(scene))
        scene = np.sqrt(np.mean(abs(_pooled(np.asarray(model.seen(values)), parts)) ** 2, 0)) * size
        scale = size * directional.AMPLITUDES.reshape(-1, *[1] * len(parts))
    scale = scale * (np.prod(parts) if model.positive else np.sqrt(np.prod(parts)))
    field = FittedField(model.field.replace(scale=np.float32(scale)), model.plain(fit.params), model.evidence.grid)
    settings |= {"oversample": max(parts), "margin": margin, "steps": len(fit.losses)}
    inside = (..., *[slice(margin, -margin or None)] * 2)
    return (
        Result(
            scene[inside], None, None, None if harmonics is None else harmonics[inside], field, fit.losses, settings
        ),
        model,
        values,
    )


def _from_echoes(
    recording: Recording, grid: Grid, share: float, options: Options, monitor: train.Monitor | None
) -> tuple[Result, Array]:
    """The result, and the echoes that it predicts for every ping: silence, if it explains nothing."""
    data, responses = evidence.from_echoes(recording, grid)
    result, model, values = _solve(_Job(data, responses, None, (0.0,), share, options), monitor)
    if model is None:
        return result, np.zeros(recording.echoes.shape, np.complex64)
    sonar, fine = spectra.shaped(recording.sonar, responses[result.settings["response"]]), model.evidence.grid
    looks = model.evidence.looks and directional.Looks.create(sonar, fine)
    return result, _echoes(model.replace(evidence=model.evidence.replace(sonar=sonar, looks=looks)), values)


@jax.jit
def _echoes(model: models.Model, values: Array) -> Array:
    return model.evidence.echoes(model.seen(values) * (model.amplitude * model.evidence.unit))


def deconvolve(
    source: Recording | Image,
    grid: Grid | None = None,
    psf: Array | None = None,
    monitor: train.Monitor | None = None,
    **choices: Any,
) -> Result:
    """The scene behind a recording, on `grid`, or behind an image, through its sonar or else through `psf`.

    An image may have any gain and offset. If no scene predicts the held-out data, the result is the delay-and-sum
    image, with `settings["reflectivity"] == "none"`. `choices` are the fields of `Options`.
    """
    options = Options(**choices)
    if isinstance(source, Recording):
        assert grid is not None
        result, echoes = _from_echoes(source, grid, 0.5, options, monitor)
        heard = pings.of_kind(echoes, source.echoes)
        predicted = imaging.delay_and_sum(heard, grid, source.sonar, np.asarray(source.measured))
        scene = images.image(source, grid).values if result.scene is None else result.scene
        return dataclasses.replace(result, scene=parallel.to_host(scene), predicted=parallel.to_host(predicted))

    source = source.replace(values=parallel.to_host(source.values))
    data = evidence.from_image(source, psf)
    result, model, values = _solve(_Job(data, {}, source.mask, evidence.phases(source), 0.5, options), monitor)
    if model is None:
        return dataclasses.replace(
            result, scene=np.where(data.mask, source.values, 0), predicted=np.zeros(data.mask.shape)
        )
    predicted = np.asarray(model.evidence.blur(model.seen(values) * (model.amplitude * data.unit)))  # type: ignore[attr-defined]
    terms = np.stack([predicted[data.mask], np.ones(data.mask.sum())], 1)
    gain, offset = np.linalg.lstsq(terms, source.values[data.mask])[0]
    return dataclasses.replace(result, predicted=(predicted * np.exp(1j * np.angle(gain)) + offset) * data.mask)


def fill(recording: Recording, grid: Grid, monitor: train.Monitor | None = None, **choices: Any) -> Result:
    """The missing pings, simulated from a scene on `grid` that is fitted to the measured ones, and that scene.

    If no scene predicts held-out pings, the missing ones are left silent. `choices` are the fields of `Options`.
    """
    result, echoes = _from_echoes(recording, grid, 1.0, Options(**choices), monitor)
    return dataclasses.replace(result, echoes=pings.filled(recording, echoes))
