"""Tracks: making them, and reading their shape. Positions are [pings, 3], m, in float64 on the host."""

from collections.abc import Sequence

import numpy as np


def circular_track(
    pings: int = 360,
    radius: float = 0.85,
    height: float = 0.25,
    *,
    centre: Sequence[float] = (0.0, 0.0),
    start: float = 0.0,
    arc: float = 360.0,
) -> np.ndarray:
    """Positions [pings, 3], m, counter-clockwise from `start` degrees in steps of `arc / pings` degrees."""
    angle = np.deg2rad(start + np.arange(pings) * arc / pings)
    return np.stack([centre[0] + radius * np.cos(angle), centre[1] + radius * np.sin(angle), np.full(pings, height)], 1)


def helical_track(
    pings: int = 360, radius: float = 0.85, heights: Sequence[float] = (-0.5, 0.8), turns: float = 6
) -> np.ndarray:
    """Positions [pings, 3], m, counter-clockwise round the z axis, rising evenly between two heights."""
    return circular_track(pings, radius, 0, arc=360 * turns) + np.outer(
        np.linspace(heights[0], heights[1], pings), [0, 0, 1]
    )


def ring_track(
    pings: int = 72, radius: float = 0.85, elevations: Sequence[float] = (-40, -20, 0, 20, 40, 60)
) -> np.ndarray:
    """Positions [rings × pings, 3], m, in staggered rings on a sphere about zero, at elevations in degrees."""
    rings = enumerate(np.deg2rad(elevations))
    return np.concatenate(
        [circular_track(pings, radius * np.cos(up), radius * np.sin(up), start=180 * k / pings) for k, up in rings]
    )


def straight_track(pings: int, first: Sequence[float], last: Sequence[float]) -> np.ndarray:
    """Positions [pings, 3], m, evenly spaced from `first` to `last`."""
    return np.linspace(np.asarray(first, float), np.asarray(last, float), pings)


def plan(positions: np.ndarray) -> np.ndarray:
    """Seen from above, as x + iy."""
    return positions[..., 0] + 1j * positions[..., 1]


def unit(angle: np.ndarray) -> np.ndarray:
    """Horizontal unit vectors [..., 3] at angles, rad counter-clockwise from +x."""
    return np.stack([np.cos(angle), np.sin(angle), np.zeros_like(angle)], -1)


def turned(vectors: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    """Vectors [..., 3], turned counter-clockwise about z."""
    flat = plan(vectors) * np.exp(1j * np.asarray(angle, float))
    return np.stack(np.broadcast_arrays(flat.real, flat.imag, vectors[..., 2]), -1)


def arc_of(angles: np.ndarray) -> tuple[float, float]:
    """The start and the length, rad, of the shortest arc that holds the angles; 2π long if no gap stands out."""
    ordered = np.unique(angles % (2 * np.pi))
    gaps = np.diff(ordered, append=ordered[0] + 2 * np.pi)
    if gaps.max() < np.pi / 2 and gaps.max() <= 3 * np.median(gaps[gaps > gaps.mean() / 10]):
        return float(ordered[0]), 2 * np.pi
    return float(ordered[(gaps.argmax() + 1) % len(gaps)]), float(2 * np.pi - gaps.max())


def circle_of(track: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The centre and radius of a track, if it curves round them."""
    middle = track[:, :2].mean(0)
    points = track[:, :2] - middle
    fit, _, rank, _ = np.linalg.lstsq(
        np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(1), rcond=1e-6
    )
    radii = np.linalg.norm(points - fit[:2], axis=1)
    angles = np.arctan2(*(points - fit[:2]).T[::-1])
    if rank < 3 or radii.std() > 0.1 * radii.mean() or arc_of(angles)[1] < np.pi / 6:
        return None
    # Circles also pass near a straight track that sways, or a few parallel ones, but fit no better than a line.
    flatness = np.linalg.svd(points, compute_uv=False)[-1] / np.sqrt(len(points))
    return (middle + fit[:2], float(radii.mean())) if radii.std() < flatness / 2 else None


def _course_of_pass(stops: np.ndarray, length: float) -> np.ndarray:
    """The slope of a straight line through the stops round each one, which is exact on a circle too."""
    if len(stops) < 4:
        return np.full(len(stops), np.angle(stops[-1] - stops[0]))
    step = abs(stops[len(stops) // 8 + 1 :] - stops[: -(len(stops) // 8) - 1]).mean() / (len(stops) // 8 + 1)
    half = int(np.clip(length / (2 * step + 1e-30), 1, min(len(stops) // 4, 2048)))
    angles = np.unwrap(np.angle(np.correlate(stops - stops[0], np.arange(-half, half + 1.0), "valid")))
    return np.pad(angles, half, "reflect", reflect_type="odd")


def course(tx: np.ndarray, rx: np.ndarray, length: float) -> np.ndarray:
    """The direction of travel [pings], rad from +x, smoothed over `length` metres, since sway is no change of heading.

    A transmitter that never moves takes the direction of its receivers.
    """
    track = plan(tx if np.ptp(tx[:, :2], axis=0).any() else rx)
    moved = np.concatenate([[True], np.diff(track) != 0])  # receivers may share a transmission
    stops = track[moved]
    steps = np.diff(stops)
    # A new pass starts with a jump. A gap in one pass, or a lost transmission, goes on the same way.
    usual = np.median(abs(steps)) if len(steps) else 0.0
    jumps = (abs(steps) > 4 * usual) & ((steps * np.roll(steps, 1).conj()).real < 0.5 * abs(steps * np.roll(steps, 1)))
    passes = np.split(stops, np.flatnonzero(jumps) + 1)
    return np.concatenate([_course_of_pass(own, length) for own in passes])[np.cumsum(moved) - 1]


def occurrences(labels: np.ndarray) -> np.ndarray:
    """For each of some whole numbers, how many before it are the same."""
    order = np.argsort(labels, kind="stable")
    ordered, found = labels[order], np.empty(len(labels), int)
    found[order] = np.arange(len(labels)) - np.searchsorted(ordered, ordered)
    return found


def numbered(labels: np.ndarray) -> np.ndarray:
    """Numbers from 0 for values or rows, in the order in which they first appear."""
    rows = np.ascontiguousarray(labels + 0.0).reshape(len(labels), -1)  # adding zero makes -0 and 0 the same
    _, first, which = np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True, return_inverse=True)
    return first.argsort().argsort()[which.ravel()]
