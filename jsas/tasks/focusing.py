"""Corrects a sonar's geometry by gradient, so that its image is as sharp as it can be within set bounds."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsas import diagnostics, geometry, imaging, losses, optimizers, parallel, planning, train, waveform
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array, Pytree
from jsas.recording import Recording
from jsas.sonar import Sonar
from jsas.tasks import evidence, physical, pings

UNKNOWNS = "sound_speed", "delay", "radius", "height", "centre", "track"
HARMONICS = 12  # the highest in a track's correction
WORTHWHILE = 0.2  # dB of held-out error
RIDGE = 1e-4  # keeps still whatever the data do not decide


class Corrections(Pytree):
    """The ways in which a sonar may be wrong.

    Attributes:
      outward: [pings, 3], the horizontal unit vector away from the scene, across the track.
      basis: [pings, n], the smooth shapes that `track` adds along it.
      bounds: the largest size of each unknown, in SI units. For `track`, of each shape's amplitude.
      units: how much of each unknown lengthens a path by about a sixteenth of a wavelength.
    """

    outward: Array
    basis: Array
    bounds: dict[str, Array]
    units: dict[str, Array]

    def physical(self, params: dict[str, Array]) -> dict[str, Array]:
        """Free parameters as bounded corrections."""
        return {k: self.bounds[k] * jnp.tanh(value * self.units[k] / self.bounds[k]) for k, value in params.items()}

    def apply(self, sonar: Sonar, values: Mapping[str, Array]) -> Sonar:
        """The corrected sonar. `centre` moves the axis of rotation across the line of sight; along it is `radius`."""
        sway = (self.basis * values["track"][None]).sum(1) if "track" in values else np.zeros(len(self.basis))
        sideways = self.outward[:, (1, 0, 2)] * np.array([[1, -1, 0]])
        move = self.outward * (sway + values.get("radius", 0))[:, None] + sideways * values.get("centre", 0)
        move += np.array([[0, 0, 1]]) * values.get("height", 0)
        speed, start = sonar.sound_speed + values.get("sound_speed", 0), sonar.start_time - values.get("delay", 0)
        return sonar.replace(tx=sonar.tx + move, rx=sonar.rx + move, sound_speed=speed, start_time=start)


def _shapes(sonar: Sonar) -> tuple[np.ndarray, np.ndarray]:
    """`outward` and `basis`. The basis has nothing that would only move or scale the image."""
    track = np.mean(sonar.world_tracks(), 0)
    if circle := planning.circle_of(track):
        angle = np.arctan2(*(track[:, :2] - circle[0]).T[::-1])
        start, length = geometry.aperture(angle)
        along, closed = (angle - start + 1e-9) % (2 * np.pi) / length, length == 2 * np.pi
    else:
        angle = np.full(sonar.pings, np.angle(np.exp(1j * geometry.left_of_track(track)).mean()) + np.pi)
        along = track[:, 1] * np.cos(angle) - track[:, 0] * np.sin(angle)
        along, closed = (along - along.min()) / (np.ptp(along) or 1), False
    outward = np.stack([np.cos(angle), np.sin(angle), 0 * angle], 1)
    orders = np.arange(2, np.clip(sonar.pings // 8, 2, HARMONICS) + 1)
    phases = np.outer(along, orders) * (2 * np.pi if closed else np.pi)
    basis = np.hstack([np.cos(phases), np.sin(phases)]) if closed else np.cos(phases)
    rigid = np.column_stack([np.ones(sonar.pings), outward[:, :2] if circle else along])
    return outward, basis - rigid @ np.linalg.lstsq(rigid, basis)[0]


def _corrections(sonar: Sonar, grid: Grid, solve: Sequence[str], bounds: Mapping[str, float]) -> Corrections:
    speed = float(np.mean(sonar.sound_speed))
    wavelength = speed / np.mean(sonar.band())
    path = 2 * np.linalg.norm(sonar.world_tracks()[0] - geometry.centre(grid), axis=1).mean()
    step = wavelength / 16
    usual = {"sound_speed": (0.03 * speed, step * speed / path), "delay": (3 * wavelength / speed, step / speed)}
    usual |= {"radius": (2 * wavelength, step / 2), "height": (3 * wavelength, 2 * step)}
    usual |= {"centre": (wavelength, 2 * step), "track": (wavelength / 4, step / 2)}
    return Corrections(*_shapes(sonar), {k: bounds.get(k, usual[k][0]) for k in solve}, {k: usual[k][1] for k in solve})


@jax.jit
def sharpness(echoes: Array, grid: Grid, sonar: Sonar) -> Array:
    """mean |image|⁴ / (mean |image|²)²: 2 for speckle, and more as energy gathers in fewer pixels."""
    power = losses.power(imaging.backproject(echoes, grid, sonar))
    return ((power / (power.mean() + 1e-30)) ** 2).mean()


class Objective(Pytree):
    """The negative logarithm of the sharpness, with the sonar corrected."""

    echoes: Array
    grid: Grid
    sonar: Sonar
    corrections: Corrections

    def __call__(self, params: dict[str, Array], step: Array) -> Array:
        """The objective's value."""
        sonar = self.corrections.apply(self.sonar, self.corrections.physical(params))
        ridge = sum((value**2).sum() for value in params.values())
        return RIDGE * ridge - jnp.log(sharpness(self.echoes, self.grid, sonar) + 1e-30)


def _low_band(sonar: Sonar) -> Sonar:
    """With only the lower half of the pulse's band, whose longer waves forgive larger errors."""
    low, high = sonar.band()
    length = waveform.fft_length(2 * len(sonar.pulse))
    frequency = np.fft.fftfreq(length, 1 / float(sonar.sample_rate)) + float(sonar.carrier)
    kept = np.clip((0.4 * low + 0.6 * high - abs(frequency)) / (0.3 * (high - low)), 0, 1)
    pulse = np.fft.ifft(np.fft.fft(sonar.pulse, length) * kept)[: len(sonar.pulse)]
    return sonar.replace(pulse=pulse if sonar.basebanded else pulse.real)


def _doubts(sonar: Sonar, grid: Grid, corrections: Corrections, zero: dict[str, Array], image: np.ndarray) -> list[str]:
    """Which unknowns change the paths to the bright points alike, once each point is free to move."""
    weights = abs(image.ravel()).astype(float) ** 4 + 1e-300
    chosen = np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(16) + 0.5) / 16)
    points = np.asarray(grid.positions, float).reshape(-1, 3)[chosen] + np.asarray(grid.origin).sum(0)
    looks = [np.linalg.qr(geometry.look_vectors(sonar, point)[:, : len(grid.shape)])[0] for point in points]

    def change(name: str, direction: np.ndarray) -> np.ndarray:
        moved = corrections.apply(sonar, {name: direction * corrections.bounds[name]})
        shifts = [geometry.delays(moved, point) - geometry.delays(sonar, point) for point in points]
        return np.concatenate([shift - q @ (q.T @ shift) for shift, q in zip(shifts, looks, strict=True)])

    effects = {
        name: np.stack([change(name, d) for d in np.eye(value.size).reshape(-1, *value.shape)], 1)
        for name, value in zero.items()
    }
    period = float(sonar.sample_rate) / np.mean(sonar.band())
    faint = [name for name, effect in effects.items() if np.sqrt((effect**2).mean(0)).max() < period / 10]
    spans = {name: np.linalg.qr(effect)[0] for name, effect in effects.items() if name not in faint}
    alike = [
        pair for pair in itertools.combinations(spans, 2) if np.linalg.norm(spans[pair[0]].T @ spans[pair[1]], 2) > 0.98
    ]
    return [f"{name} hardly changes the focus here, so the data do not decide it" for name in faint] + [
        f"the data cannot tell {a} from {b}: trust only their joint effect" for a, b in alike
    ]


@dataclasses.dataclass(frozen=True)
class Focused:
    """The outcome of `focus`.

    Attributes:
      sonar: corrected; as it was, if no correction predicted held-out pings better.
      corrections: in m/s, s and m. `track` is the outward shift of each ping.
      sharpness: before and after.
      held_out_error: before and after, dB, of a scene fitted to the other pings.
      doubts: what not to trust, in words.
    """

    sonar: Sonar
    corrections: dict[str, Any]
    sharpness: tuple[float, float]
    held_out_error: tuple[float, float]
    doubts: list[str]
    losses: Array


def focus(
    recording: Recording,
    grid: Grid,
    solve: Sequence[str] = ("sound_speed", "track"),
    *,
    bounds: Mapping[str, float] | None = None,
    steps: int | None = None,
    monitor: train.Monitor | None = None,
    insist: bool = False,
) -> Focused:
    """Solves for some of `UNKNOWNS`, by sharpness on the low band and then on the whole.

    Sharpness alone misleads: a wrong range gathers any arc into a point. So a correction is kept only if a scene
    fitted with it predicts held-out pings better.

    The default `bounds` are 3% for sound speed, and in wavelengths, 3 for delay and height, 2 for radius, 1 for
    centre and a quarter for each harmonic of the track.
    """
    bounds = bounds or {}
    if not solve or not set(bounds) <= set(solve) <= set(UNKNOWNS) or min(bounds.values(), default=1) <= 0:
        raise InputError(f"--solve takes any of {', '.join(UNKNOWNS)}; --bounds takes those solved for, as NAME:SIZE.")
    recording = recording.unfilled() if insist else diagnostics.screened(recording.unfilled(), grid)
    rows, full = pings.measured_rows(recording), _corrections(recording.sonar, grid, solve, bounds)
    if len(rows) < 12:
        raise InputError(f"only {len(rows)} pings are measured. Focusing needs at least 12.")
    loaded = pings.load(recording)
    rows = np.pad(rows, (0, loaded.sonar.pings - len(rows)), "edge")
    # On coarse pixels, sharpness would reward moving peaks onto them.
    fine = grid.subdivided(evidence.refinement(loaded.sonar, grid, 0.5))
    own = full.replace(outward=full.outward[rows], basis=full.basis[rows])
    whole = Objective(loaded.echoes / (abs(loaded.echoes).max() + 1e-30), fine, loaded.sonar, own)
    zero = {name: np.zeros(full.basis.shape[1:] if name == "track" else (), np.float32) for name in solve}
    fits = _sharpen(whole, zero, steps, monitor)
    # From the least change to the most, since a complex scene can hide an error of range that every ping shares.
    sway = (
        [fits[0]._replace(params=zero | {"track": fits[0].params["track"]})]
        if "track" in solve and len(solve) > 1
        else []
    )
    fits = [fits[0]._replace(params=zero), *sway, *fits]

    options = [{name: np.asarray(v, float) for name, v in full.physical(fit.params).items()} for fit in fits]
    errors = [
        physical.held_out_error(
            recording.replace(sonar=full.apply(recording.sonar, values)), grid, monitor, f"check {k} "
        )
        for k, values in enumerate(options)
    ]
    best = next(k for k, error in enumerate(errors) if error <= min(errors) + WORTHWHILE)
    values, sonar = options[best], own.apply(whole.sonar, options[best])
    doubts = _doubts(
        recording.sonar, fine, full, zero, parallel.to_host(imaging.backproject(whole.echoes, fine, sonar))
    )
    doubts += [
        f"{k} is at its bound: check the logged value" for k, v in values.items() if abs(v).max() > 0.9 * full.bounds[k]
    ]
    if best <= len(sway):
        left = "the sonar is" if not best else "all but the track is"
        verdict = "cannot judge" if min(errors[1 + len(sway) :]) < errors[best] + WORTHWHILE else "reject"
        doubts.append(f"held-out pings {verdict} the sharpest correction, so {left} left as it was")
    reported = {name: full.basis @ value if name == "track" else float(value) for name, value in values.items()}
    before, after = (float(sharpness(whole.echoes, fine, s)) for s in (whole.sonar, sonar))
    return Focused(
        full.apply(recording.sonar, values),
        reported,
        (before, after),
        (errors[0], errors[best]),
        doubts,
        fits[best].losses,
    )


def _sharpen(
    whole: Objective, zero: dict[str, Array], steps: int | None, monitor: train.Monitor | None
) -> list[train.Fit]:
    """The peak of sharpness nearest to the logged sonar, and the highest within the bounds if that is another."""
    low, starts, limits = whole.replace(sonar=_low_band(whole.sonar)), [zero], whole.corrections
    # A range error of several wavelengths is out of a gradient's reach, so one unknown of that kind is scanned.
    if first := next((name for name in UNKNOWNS[:4] if name in zero), None):
        scan = np.arctanh(np.linspace(-0.9, 0.9, 37)) * limits.bounds[first] / limits.units[first]
        starts.append(
            min(({**zero, first: np.array(v, np.float32)} for v in scan), key=lambda p: float(_value(low, p, 0)))
        )
    fits: list[train.Fit] = []
    for number, params in enumerate(starts):
        for name, stage in {f"low band {number}": low, f"whole band {number}": whole}.items():
            tolerance = 0 if steps else 1e-4
            fit = train.fit(
                stage, params, optimizers.lbfgs(), steps or 100, tolerance=tolerance, monitor=monitor, name=name
            )
            params = parallel.to_host(fit.params)
        if all(max(abs(params[k] - other.params[k]).max() for k in params) > 0.5 for other in fits):
            fits.append(train.Fit(params, fit.losses))
    return fits


_value = jax.jit(Objective.__call__)
