"""Corrects a sonar's geometry: gradient makes its image sharp, and held-out pings say whether to believe that."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Inexact

from jsas import diagnostics, geometry, losses, optimizers, parallel, planning, search, train, waveform
from jsas.errors import InputError, listed
from jsas.grid import Grid
from jsas.inverse import models, selection
from jsas.inverse.corrections import UNKNOWNS, Corrections
from jsas.inverse.data import Echoes
from jsas.operators import sums
from jsas.progress import Progress
from jsas.pytree import Array, Pytree, traced
from jsas.recording import Recording
from jsas.signal import navigation, pings
from jsas.sonar import Sonar

RIDGE = 1e-4  # keeps still whatever the data do not decide


@dataclasses.dataclass(frozen=True)
class Focused:
    """The outcome of `focus`.

    Attributes:
      sonar: corrected; as it was, if no correction clearly predicted held-out pings better.
      corrections: in m/s, s and m. `track` is the outward shift of each ping. Micronavigation adds each one's
        `heave`, `surge`, and `yaw` in rad.
      rejected: the sharpest corrections, if they are not those that were kept.
      sharpness: before and after; None if only micronavigation ran, as is the next.
      held_out_error: before and after, dB, of a simple scene fitted to the other pings.
      doubts: what not to trust, in words.
      coherence: from micronavigation, between each transmission and the next.
    """

    sonar: Sonar
    corrections: dict[str, Any] = dataclasses.field(repr=False)
    rejected: dict[str, Any] = dataclasses.field(repr=False)
    sharpness: tuple[float, float] | None
    held_out_error: tuple[float, float] | None
    doubts: list[str]
    losses: Float[Array, " steps"] = dataclasses.field(repr=False)
    trials: search.Trials = dataclasses.field(repr=False)
    coherence: Float[Array, " pairs"] | None = dataclasses.field(default=None, repr=False)


class Imaging(Pytree):
    """The forward model: from free parameters to the image that the corrected sonar makes."""

    echoes: Inexact[Array, "pings samples"]
    grid: Grid
    sonar: Sonar
    corrections: Corrections

    def __call__(self, params: dict[str, Array]) -> Array:
        return sums.backproject(
            self.echoes, self.grid, self.corrections.apply(self.sonar, self.corrections.physical(params))
        )


def sharpness(image: Inexact[Array, " *shape"]) -> Float[Array, ""]:
    """mean |image|⁴ / (mean |image|²)²: 2 for speckle, and more as energy gathers in fewer pixels."""
    power = losses.power(image)
    return ((power / (power.mean() + 1e-30)) ** 2).mean()


def _bluntness(image: Array) -> Array:
    return -jnp.log(sharpness(image) + 1e-30)


def _size(params: dict[str, Array]) -> Array:
    return jnp.stack([(value**2).sum() for value in params.values()]).sum()


def problem(imaging: Imaging) -> train.Problem:
    """Its field is the corrections themselves."""
    return train.Problem(Partial(dict), imaging, Partial(_bluntness), Partial(_size), RIDGE)


def _low_band(sonar: Sonar) -> Sonar:
    """With only the lower half of the pulse's band, whose longer waves forgive larger errors."""
    low, high = sonar.band()
    length = waveform.fft_length(2 * len(sonar.pulse))
    frequency = np.fft.fftfreq(length, 1 / float(sonar.sample_rate)) + float(sonar.carrier)
    kept = np.clip((0.4 * low + 0.6 * high - abs(frequency)) / (0.3 * (high - low)), 0, 1)
    pulse = np.fft.ifft(np.fft.fft(sonar.pulse, length) * kept)[: len(sonar.pulse)]
    return sonar.replace(pulse=pulse if sonar.basebanded else pulse.real)


_value, _image = jax.jit(train.Problem.__call__), jax.jit(Imaging.__call__)


def _sharpen(
    whole: Imaging, zero: dict[str, Array], steps: int | None, monitor: train.Monitor | None
) -> list[train.Fit]:
    """The peak of sharpness nearest to the logged sonar, and the highest within the bounds if that is another."""
    low, starts, limits = problem(whole.replace(sonar=_low_band(whole.sonar))), [zero], whole.corrections
    # A range error of several wavelengths is out of a gradient's reach, so one unknown of that kind is scanned.
    if first := next((name for name in UNKNOWNS[:4] if name in zero), None):
        scan = np.arctanh(np.linspace(-0.9, 0.9, 37)) * limits.bounds[first] / limits.units[first]
        starts.append(
            min(({**zero, first: np.array(v, np.float32)} for v in scan), key=lambda p: float(_value(low, p, 0)))
        )
    fits: list[train.Fit] = []
    for number, params in enumerate(starts):
        for name, stage in {f"low band {number}": low, f"whole band {number}": problem(whole)}.items():
            fit = train.fit(
                stage,
                params,
                optimizers.lbfgs(),
                steps or 100,
                tolerance=0 if steps else 1e-4,
                monitor=monitor,
                name=name,
            )
            params = parallel.to_host(fit.params)
        if all(max(abs(params[k] - other.params[k]).max() for k in params) > 0.5 for other in fits):
            fits.append(train.Fit(params, fit.losses))
    return fits


def _judged(
    data: Echoes, sonars: list[Sonar], monitor: train.Monitor | None
) -> tuple[list[search.Outcome], search.Search]:
    """For each sonar, the better of the two simple scenes. One that is free to glint would absorb any error."""
    trials, kinds = search.Search(data.folds(0), monitor), (selection.POINTS, selection.SOLID)
    candidates = [
        dataclasses.replace(model, name=f"{f'correction {k}' if k else 'as logged'}: {model.name}")
        for k, sonar in enumerate(sonars)
        for kind in kinds
        for model in [models.pose(dataclasses.replace(data, sonar=sonar), models.Choice(*kind), len(trials.folds.held))]
    ]
    found = trials.race(candidates[:2]) + trials.race(candidates[2:])
    return [min(found[k : k + 2], key=lambda outcome: outcome.error) for k in range(0, len(found), 2)], trials


def focus(
    recording: Recording,
    grid: Grid,
    solve: Sequence[str] | None = None,
    *,
    bounds: Mapping[str, float] | None = None,
    steps: int | None = None,
    monitor: train.Monitor | None = None,
    progress: bool = False,
    insist: bool = False,
) -> Focused:
    """Solves for some of `UNKNOWNS`, by sharpness on the low band and then on the whole.

    Where successive transmissions share phase centres, `track` comes from those instead, and is the default. Otherwise
    the default is `sound_speed` and `track`.

    Sharpness alone misleads: a wrong range gathers any arc into a point. So a correction is kept only if a simple scene
    fitted with it clearly predicts held-out pings better.

    The default `bounds` are 3% for sound speed, and in wavelengths, 3 for delay and height, 2 for radius, 1 for
    centre and a quarter for each harmonic of the track.
    """
    bounds, doubts, usual = bounds or {}, list[str](), solve is None
    solve = ["sound_speed", "track"] if solve is None else [solve] if isinstance(solve, str) else list(solve)
    if not solve or not set(bounds) <= set(solve) <= set(UNKNOWNS) or not min(bounds.values(), default=1) > 0:
        raise InputError(f"`solve=…` takes any of {', '.join(UNKNOWNS)}; `bounds=…` takes sizes for those solved for.")
    if traced(recording, grid):
        raise InputError("focusing ends in a search, which cannot be traced. Fit `autofocus.problem` instead.")
    recording, monitor = (
        diagnostics.screened(recording.checked().unfilled(), grid, insist, doubts.append),
        monitor or (Progress() if progress else None),
    )
    found = navigation.navigate(recording, geometry.centre(grid)) if "track" in solve else None
    if found is None:
        return _by_sharpness(recording, grid, solve, bounds, steps, monitor, doubts)
    rest = [name for name in solve if name != "track" and not usual]
    if set(bounds) - set(rest) or (steps and not rest):
        raise InputError("`bounds=…` and `steps=…` do not apply to a track that comes from overlapping phase centres.")
    sonar, firings = found.applied(recording.sonar, geometry.centre(grid)), recording.sonar.transmissions()
    if len(lost := np.flatnonzero(~(found.coherence >= navigation.WEAK))):
        doubts.append(
            f"transmissions {listed(lost)} share no coherent echo with the next, so the track is only guessed there"
        )
    focused = Focused(sonar, {}, {}, None, None, doubts, np.zeros(0), search.Trials())
    focused = (
        _by_sharpness(recording.replace(sonar=sonar), grid, rest, bounds, steps, monitor, doubts) if rest else focused
    )
    moves = {name: own[firings] for name, own in zip(("track", "heave", "surge", "yaw"), found, strict=False)}
    return dataclasses.replace(focused, corrections=focused.corrections | moves, coherence=found.coherence)


def _by_sharpness(
    recording: Recording,
    grid: Grid,
    solve: list[str],
    bounds: Mapping,
    steps: int | None,
    monitor: Any,
    doubts: list[str],
) -> Focused:
    if frame := grid.frame:
        sonar, grid = geometry.aligned(recording.sonar, grid)
        found = _by_sharpness(recording.replace(sonar=sonar), grid, solve, bounds, steps, monitor, doubts)
        return dataclasses.replace(found, sonar=found.sonar.turned(float(frame.angle)).moved(frame.world("origin")))
    rows, full = pings.measured_rows(recording), Corrections.create(recording.sonar, grid, solve, bounds)
    if len(rows) < 12:
        raise InputError(f"only {len(rows)} pings are measured. Focusing needs at least 12.")
    data, shift = Echoes.create(recording, grid), -geometry.centre(grid).round()
    loaded, rows = pings.load(recording), np.pad(rows, (0, data.sonar.pings - len(rows)), "edge")
    own = full.replace(outward=full.outward[rows], basis=full.basis[rows])
    # On coarse pixels, sharpness would reward moving peaks onto them. On a map, float32 would lose the corrections.
    fine = grid.subdivided(planning.refinement(loaded.sonar, grid, 2))
    whole = Imaging(pings.over_peak(loaded.echoes)[0], fine.moved(shift), loaded.sonar.moved(shift), own)
    zero: dict[str, Array] = {
        name: np.zeros(full.basis.shape[1:] if name == "track" else (), np.float32) for name in solve
    }
    sharpest = _sharpen(whole, zero, steps, monitor)
    # From the least change to the most, since a complex scene can hide an error of range that every ping shares.
    sway = [zero | {"track": sharpest[0].params["track"]}] if "track" in solve and len(solve) > 1 else []
    fits = [*(sharpest[0]._replace(params=params) for params in (zero, *sway)), *sharpest]
    options = [{name: np.asarray(v, float) for name, v in full.physical(fit.params).items()} for fit in fits]
    outcomes, trials = _judged(data, [own.apply(data.sonar, values) for values in options], monitor)
    chosen = search.choose(outcomes)
    best = outcomes.index(chosen) if chosen.lead(outcomes[0]) > search.CLEAR else 0

    def reported(values: dict[str, np.ndarray]) -> dict[str, Any]:
        return {name: full.basis @ value if name == "track" else float(value) for name, value in values.items()}

    before, after = (parallel.to_host(_image(whole, fit.params)) for fit in (fits[0], fits[best]))
    doubts += full.doubts(recording.sonar, fine, options[best], after) if best else []
    rejected = (
        options[1 + len(sway) + int(np.argmin([fit.losses.min() for fit in sharpest]))] if best <= len(sway) else {}
    )
    scores = (float(sharpness(before)), float(sharpness(after))), (outcomes[0].error, outcomes[best].error)
    corrected = full.apply(recording.sonar, options[best])
    return Focused(
        corrected,
        reported(options[best]),
        reported(rejected),
        *scores,
        doubts,
        fits[best].losses,
        trials.table(outcomes[best]),
    )
