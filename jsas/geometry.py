"""What a track can see and resolve, worked out on the host in float64."""

import itertools

import numpy as np

from jsas.grid import Grid
from jsas.pytree import Array
from jsas.sonar import Sonar


def delays(sonar: Sonar, point: np.ndarray) -> np.ndarray:
    """The sample [pings], with its fraction, at which the echo of a point in world coordinates starts."""
    return as_samples(sonar, np.linalg.norm(np.subtract(sonar.world_tracks(), point), axis=2).sum(0))


def as_samples(sonar: Sonar, path: np.ndarray) -> np.ndarray:
    """The sample [pings] at which sound arrives after a path [pings] of this many metres."""
    return (path / np.asarray(sonar.sound_speed) - np.asarray(sonar.start_time)) * float(sonar.sample_rate)


def reach(sonar: Sonar, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Bounds [pings] on the earliest and the latest sample at which an echo from the grid starts."""
    low, high = grid.world_bounds()
    tracks = np.stack(sonar.world_tracks())
    nearest = np.linalg.norm(tracks - tracks.clip(low, high), axis=2).sum(0)
    corners = itertools.product(*zip(low, high, strict=True))
    return as_samples(sonar, nearest), np.max([delays(sonar, np.array(corner)) for corner in corners], 0)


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


def aperture(angles: np.ndarray) -> tuple[float, float]:
    """The start and the length, rad, of the shortest arc that holds the angles; 2π long if no gap stands out."""
    ordered = np.unique(angles % (2 * np.pi))
    gaps = np.diff(ordered, append=ordered[0] + 2 * np.pi)
    if gaps.max() < np.pi / 2 and gaps.max() <= 3 * np.median(gaps[gaps > gaps.mean() / 10]):
        return float(ordered[0]), 2 * np.pi
    return float(ordered[(gaps.argmax() + 1) % len(gaps)]), float(2 * np.pi - gaps.max())


def in_beam(sonar: Sonar, rays: np.ndarray, widths: float) -> np.ndarray:
    """Whether rays [..., pings, 3] from the transmitter lie in the field of view, and within so many beam widths."""
    if sonar.beam is None:
        return np.ones(rays.shape[:-1], bool)
    off_axis = np.angle((rays[..., 0] + 1j * rays[..., 1]) * np.exp(-1j * np.asarray(sonar.beam.heading)))
    width = min(float(sonar.beam.tx_width), float(sonar.beam.rx_width))
    return abs(off_axis) <= min(widths * width, float(sonar.beam.field_of_view) / 2)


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
    return grid.world_bounds().mean(0)


def left_of_track(tx: Array) -> np.ndarray:
    """The heading [pings], rad, that is 90° to the left of travel: inwards, on a counter-clockwise circle."""
    moved = np.concatenate([[True], np.diff(tx[:, :2], axis=0).any(1)])  # receivers may share a transmission
    stops = tx[moved, 0] + 1j * tx[moved, 1]
    if len(stops) < 3:
        return np.full(len(tx), np.angle(stops[-1] - stops[0]) + np.pi / 2)
    return np.angle(np.gradient(stops, edge_order=2))[np.cumsum(moved) - 1] + np.pi / 2
