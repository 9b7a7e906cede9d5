"""Deconvolves and fills by fitting a scene through the exact operators, with every setting chosen from the data."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jsas import imaging, parallel, train
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array
from jsas.recording import Image, Recording
from jsas.tasks import choosing, directional, evidence, images, models, pings, spectra
from jsas.tasks.choosing import Job, Options
from jsas.tasks.result import FittedField, Result
from jsas.tasks.tuning import SPARSE, Search


def _pooled(values: np.ndarray, parts: tuple[int, ...]) -> np.ndarray:
    """One value for each pixel: a positive scene's sum, or for a complex one, whose sum would cancel, its energy."""
    shape = [m for n, k in zip(values.shape[-len(parts) :], parts, strict=True) for m in (n // k, k)]
    blocks, axes = values.reshape(*values.shape[: -len(parts)], *shape), tuple(range(-1, -2 * len(parts), -2))
    if not np.iscomplexobj(values):
        return blocks.sum(axes)
    return np.sqrt((abs(blocks) ** 2).sum(axes)) * np.exp(1j * np.angle(blocks.sum(axes)))


def _solve(job: Job, monitor: train.Monitor | None) -> tuple[Result, models.Model | None, Array]:
    """The result, and the model and values behind it; no model if nothing predicts the held-out data."""
    options = job.options
    if options.reflectivity == "directional" and (job.evidence.sonar is None or options.prior not in ("auto", *SPARSE)):
        raise InputError("directional reflectivity needs the exact operator, not a PSF, and a sparse or outline prior.")
    search = Search(job.evidence.folds(options.seed), options.weight, monitor)
    job, best, margin = choosing.choose(job, search)
    settings = {**best.candidate.settings, "prior": best.prior, "weight": float(f"{best.weight:.3g}")}
    settings |= {"held_out_db": round(best.error, 2), "trials": len(search.trials)}
    if options.weight is None and not best.trusted:
        return Result(settings={**settings, "reflectivity": "none"}), None, None

    fit, model = search.finish(best, options.steps), best.candidate.model
    values = np.asarray(models.values_of(model, fit.params))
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
    recording: Recording, grid: Grid, for_picture: bool, options: Options, monitor: train.Monitor | None
) -> tuple[Result, Array]:
    """The result, and the echoes that it predicts for every ping: silence, if it explains nothing."""
    data, responses = evidence.from_echoes(recording, grid)
    result, model, values = _solve(Job(data, responses, None, (0.0,), for_picture, options), monitor)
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
        result, echoes = _from_echoes(source, grid, True, options, monitor)
        heard = pings.of_kind(echoes, source.echoes)
        predicted = imaging.delay_and_sum(heard, grid, source.sonar, np.asarray(source.measured))
        scene = images.image(source, grid, insist=True).values if result.scene is None else result.scene
        return dataclasses.replace(result, scene=parallel.to_host(scene), predicted=parallel.to_host(predicted))

    source = source.replace(values=parallel.to_host(source.values))
    data = evidence.from_image(source, psf)
    result, model, values = _solve(Job(data, {}, source.mask, evidence.phases(source), True, options), monitor)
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
    result, echoes = _from_echoes(recording, grid, False, Options(**choices), monitor)
    return dataclasses.replace(result, echoes=pings.filled(recording, echoes))


def held_out_error(recording: Recording, grid: Grid, monitor: train.Monitor | None = None, label: str = "") -> float:
    """How well a scene that looks the same from all round predicts held-out pings, dB. A wrong sonar does worse."""
    data, responses = evidence.from_echoes(recording, grid)
    job, search = Job(data, responses, None, (0.0,), False, Options()), Search(data.folds(0), None, monitor, label)
    return min(choosing.explore(job, search, reflectivity).error for reflectivity in ("positive", "complex"))
