"""What a track can see and resolve, worked out on the host in float64."""

from typing import NamedTuple

import numpy as np

from jsas import tracks
from jsas.grid import Grid
from jsas.sonar import Beam, Sonar


def aligned(sonar: Sonar, grid: Grid) -> tuple[Sonar, Grid]:
    """Both as they are along the grid's own axes, which are then the world's."""
    if grid.frame is None:
        return sonar, grid
    return sonar.moved(-grid.frame.world("origin")).turned(-float(grid.frame.angle)), grid.replace(frame=None)


def facing(sonar: Sonar, grid: Grid) -> Sonar:
    """With a beam whose side was only assumed turned to that on which the grid lies, ping by ping."""
    if not (sonar.beam and sonar.beam.either_side):
        return sonar
    heading = np.asarray(sonar.beam.heading)
    behind = (tracks.plan(centre(grid) - sonar.world("tx")) * np.exp(-1j * heading)).real < 0
    return sonar.replace(beam=sonar.beam.replace(heading=heading - np.pi * behind, either_side=False))


def delays(sonar: Sonar, point: np.ndarray) -> np.ndarray:
    """The sample [pings], with its fraction, at which a still sonar hears the echo of a point start."""
    return as_samples(sonar, np.linalg.norm(np.subtract(sonar.world_tracks(), point), axis=2).sum(0))


def as_samples(sonar: Sonar, path: np.ndarray) -> np.ndarray:
    """The sample [pings] at which sound arrives after a path [pings] of this many metres."""
    return (path / np.asarray(sonar.sound_speed) - np.asarray(sonar.start_time)) * float(sonar.sample_rate)


def reach(sonar: Sonar, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Bounds [pings] on the earliest and the latest sample at which an echo from the grid starts."""
    sonar, grid = aligned(sonar, grid)
    (low, high), sensors = grid.world_bounds(), np.stack(sonar.world_tracks())
    nearest = np.linalg.norm(sensors - sensors.clip(low, high), axis=2).sum(0)
    farthest = np.linalg.norm(sensors[:, None] - grid.corners()[:, None], axis=3).sum(0).max(0)
    mach = 0 if sonar.velocity is None else np.linalg.norm(sonar.velocity, axis=1) / np.asarray(sonar.sound_speed)
    return as_samples(sonar, nearest / (1 + mach)), as_samples(sonar, farthest / (1 - mach))


def look_vectors(sonar: Sonar, point: np.ndarray) -> np.ndarray:
    """The sum [pings, 3] of the unit vectors from a point in world coordinates to tx and to rx.

    A ping measures the scene's spectrum at this vector times frequency / sound speed.
    """
    rays = np.subtract(sonar.world_tracks(), point)
    return (rays / np.maximum(np.linalg.norm(rays, axis=2, keepdims=True), 1e-12)).sum(0)


def look_angles(sonar: Sonar, point: np.ndarray) -> np.ndarray:
    """The azimuth [pings], rad counter-clockwise from +x, from which each ping sees a point."""
    look = look_vectors(sonar, point)
    return np.arctan2(look[:, 1], look[:, 0])


class PhaseCentres(NamedTuple):
    """Of a sonar that travels.

    Attributes:
      along: [pings], m along the track.
      array: the distance between those of one transmission, m; 0 unless its receivers lie along the track.
    """

    along: np.ndarray
    array: float


def phase_centres(sonar: Sonar) -> PhaseCentres | None:
    """None unless the transmitter moves, and takes its receivers with it."""
    (tx, rx), firings = map(tracks.plan, sonar.world_tracks()), sonar.transmissions()
    first = np.unique(firings, return_index=True)[1]
    steps, arms = np.diff(tx[first]), rx - tx
    middles = (np.bincount(firings, arms.real) + 1j * np.bincount(firings, arms.imag)) / np.bincount(firings)
    if not steps.any() or np.median(abs(np.diff(middles))[steps != 0] / abs(steps[steps != 0])) > 0.5:
        return None
    ahead = np.exp(-1j * sonar.course())
    travel = np.cumsum(
        np.append(0, abs((steps * np.sqrt(ahead[first][1:] / ahead[first][:-1]) * ahead[first][:-1]).real))
    )
    along = travel[firings] + (arms * ahead).real / 2
    order = np.lexsort((along, firings))
    gaps = np.diff(along[order])[np.diff(firings[order]) == 0]
    gaps = gaps[gaps > float(np.mean(sonar.sound_speed)) / sonar.band()[1] / 20]
    return PhaseCentres(along, float(np.median(gaps)) if len(gaps) else 0.0)


def is_straight(sonar: Sonar) -> bool:
    """Whether the track keeps to about one direction, or its reverse."""
    return bool(abs(np.exp(2j * sonar.course()).mean()) > 0.97) and tracks.circle_of(sonar.world("tx")) is None


def sampled_sine(sonar: Sonar) -> float:
    """λ / (4 · spacing): that of the widest angle off broadside that a straight track samples. For any other, 1."""
    if (centres := phase_centres(sonar)) is None or not is_straight(sonar):
        return 1.0
    gaps = np.diff(np.sort(centres.along))
    spacing = np.median(gaps[gaps > max(centres.array, gaps.mean()) / 20])
    return min(float(np.mean(sonar.sound_speed) / np.mean(sonar.band()) / (4 * spacing)), 1.0)


def as_imaged(sonar: Sonar, point: np.ndarray) -> Sonar:
    """With a field of view that stands for the aperture of an image about a point, if it has no beam of its own."""
    if sonar.beam is not None or (edge := sampled_sine(sonar)) >= 1:
        return sonar
    beam = Beam(sonar.course() + np.pi / 2, field_of_view=2 * np.arcsin(edge), either_side=True)
    return facing(sonar.replace(beam=beam), Grid.from_axes(point[:1], point[1:2]))


def in_beam(sonar: Sonar, rays: np.ndarray, widths: float) -> np.ndarray:
    """Whether rays [..., pings, 3] from the transmitter lie in the field of view, and within so many beam widths."""
    if sonar.beam is None:
        return np.ones(rays.shape[:-1], bool)
    off_axis = np.angle((rays[..., 0] + 1j * rays[..., 1]) * np.exp(-1j * np.asarray(sonar.beam.heading)))
    return abs(off_axis) <= min(widths * sonar.beam.width, float(sonar.beam.field_of_view) / 2)


def spectral_support(sonar: Sonar, point: np.ndarray) -> np.ndarray:
    """The lowest and highest spatial frequency [2, 3], cycles/m along x, y and z, measured about a point."""
    look = look_vectors(sonar, point) / np.asarray(sonar.sound_speed)[:, None]
    lit = in_beam(sonar, point - sonar.world_tracks()[0], 0.5**0.5)
    look = look[lit] if lit.any() else look
    frequencies = np.concatenate([look * f for f in sonar.band()])
    return np.stack([frequencies.min(0), frequencies.max(0)])


def resolution(sonar: Sonar, point: np.ndarray) -> np.ndarray:
    """The Rayleigh resolution [3], m along x, y and z: one over the span of spatial frequencies.

    It is also the coarsest pixel pitch at which the complex image is not aliased.
    """
    return 1 / np.maximum(np.ptp(spectral_support(sonar, point), axis=0), 1e-12)


def centre(grid: Grid) -> np.ndarray:
    """The middle of a grid [3], in world coordinates."""
    return grid.corners().mean(0)
