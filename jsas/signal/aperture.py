"""Which pings an image sums for each pixel, and with what weights. On the host."""

from typing import Literal, get_args

import numpy as np

from jsas import geometry, tracks
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.sonar import Sonar
from jsas.weighting import EVERYTHING, Weighting

Window = Literal["taylor", "hamming", "hann"]
FLAT_TOP = np.array([1.0, 0, -2, 0, 1])  # (1 - s⁴)², which keeps most of the resolution and ends smoothly


def _shade(window: str) -> np.ndarray:
    if window not in get_args(Window):
        raise InputError(f"there is no window {window!r}. Choose from {', '.join(get_args(Window))}.")
    from scipy.signal import get_window

    values = get_window(("taylor", 4, 35) if window == "taylor" else window, 201, fftbins=False)
    return np.polyfit(np.linspace(-1, 1, 201) ** 2, values, 4)


def repeats(sonar: Sonar, predicted: np.ndarray | None = None) -> np.ndarray:
    """Weights [pings] under which each phase centre counts once. A `predicted` ping gives way to one that was heard.

    Those of an array that travels along itself are the length of track that each stands for, so a partial overlap is
    evened out too. Otherwise only pings from the very same places share their weight.
    """
    centres, claims = (
        geometry.phase_centres(sonar),
        np.ones(sonar.pings) if predicted is None else 1 - 0.999 * predicted,
    )
    if centres is None or not centres.array:
        same = tracks.numbered(np.hstack(sonar.world_tracks()))
        return claims / np.bincount(same, claims)[same]
    order = centres.along.argsort(kind="stable")
    gaps = np.diff(centres.along[order], prepend=-np.inf, append=np.inf) / centres.array
    lengths, same = np.convolve(gaps.clip(0, 1), [0.5, 0.5], "valid"), np.cumsum(gaps[:-1] > 0.05) - 1
    return claims * (np.bincount(same, lengths) / np.bincount(same, claims[order]))[same][order.argsort()]


def _sines(sonar: Sonar, grid: Grid, course: np.ndarray) -> np.ndarray:
    """[pings]: of the angle by which the grid's middle lies ahead of broadside."""
    return -(geometry.look_vectors(sonar, geometry.centre(grid)) * tracks.unit(course)).sum(1) / 2


def _own_aperture(sonar: Sonar, grid: Grid, widths: float) -> tuple[np.ndarray, float] | None:
    """The `course` and `edge` of each pixel's aperture: so many beam widths, or what the spacing samples."""
    if beam := sonar.beam:
        half = min(widths * beam.width, float(beam.field_of_view) / 2)
        return (np.asarray(beam.heading) - np.pi / 2, np.sin(half)) if half < np.pi / 2 else None
    if (edge := geometry.sampled_sine(sonar)) >= 1:
        return None
    course = sonar.course()
    # A grid well off the end of the track was looked at on a squint, and this aperture would leave it blank.
    return (course, edge) if abs(_sines(sonar, grid, course)).min() < edge / 2 else None


def is_strip(sonar: Sonar, grid: Grid, own: tuple[np.ndarray, float] | None = None) -> bool:
    """Whether a pixel's own aperture ends before the track does."""
    own = own or _own_aperture(sonar, grid, 0.5**0.5)
    return own is not None and bool(np.ptp(_sines(sonar, grid, own[0])) > 1.6 * own[1])


def _arc(sonar: Sonar, grid: Grid) -> tuple[np.ndarray, float, float]:
    """Where each ping lies along the arc from which the grid's middle is seen, from 0 to 1; its start; its length."""
    angles = geometry.look_angles(sonar, geometry.centre(grid))
    start, length = tracks.arc_of(angles)
    return (angles - start + 1e-9) % (2 * np.pi) / max(length, 1e-9), start, length


def weighting_for(
    sonar: Sonar, grid: Grid, window: Window | None = None, predicted: np.ndarray | None = None
) -> Weighting | None:
    """That of `tasks.image`, or None if the pings are simply summed.

    Each phase centre counts once, and with no beam a straight track is summed only over the angles that its spacing
    samples. A `window` shades the band, and each pixel's aperture, or the whole track if that ends first.
    """
    weighting, own = Weighting(repeats(sonar, predicted), FLAT_TOP), _own_aperture(sonar, grid, 1.0)
    strip = window is not None and is_strip(sonar, grid, own)
    if own and (strip or sonar.beam is None):
        weighting = weighting.replace(course=own[0], edge=own[1])
    if window is None:
        return None if weighting.course is None and np.allclose(weighting.pings, 1, 0, 1e-3) else weighting
    weighting, (place, _, length) = (
        weighting.replace(shade=_shade(window), band=np.array(sonar.band())),
        _arc(sonar, grid),
    )
    if strip or not 0 < length < 2 * np.pi:
        return weighting
    return weighting.replace(pings=weighting.pings * np.polyval(weighting.shade, (2 * place - 1) ** 2))


def looks(sonar: Sonar, grid: Grid, count: int, window: Window | None = None) -> tuple[np.ndarray, list[Weighting]]:
    """Equal parts of the aperture, and the angle from which each sees the grid, degrees counter-clockwise from +x.

    On a strip each pixel's own aperture is cut, so that a look is the same all along it.
    """
    whole, own = weighting_for(sonar, grid, window), _own_aperture(sonar, grid, 0.5**0.5)
    whole = whole or Weighting.even(sonar.pings)
    if count >= 1 and own and is_strip(sonar, grid, own):
        ends = 1.0 if whole.course is not None else EVERYTHING
        if whole.course is None:
            whole = Weighting.even(sonar.pings).replace(pings=whole.pings, course=own[0], edge=own[1])
        nearest = np.linalg.norm(sonar.world("tx") - geometry.centre(grid), axis=1).argmin()
        side = np.sign(np.sin(geometry.look_angles(sonar, geometry.centre(grid))[nearest] - own[0][nearest])) or 1
        cuts = np.linspace(-1, 1, count + 1) * side * own[1] / whole.edge
        angles = own[0][nearest] + side * np.arccos(-(cuts[1:] + cuts[:-1]) / 2 * whole.edge)
        cuts[[0, -1]] = -side * ends, side * ends
        return np.rad2deg(angles) % 360, [whole.replace(sector=np.sort(cuts[k : k + 2])) for k in range(count)]
    place, start, length = _arc(sonar, grid)
    sectors = np.minimum((place * count).astype(int), count - 1)
    if len(np.unique(sectors)) != count:
        raise InputError(f"some of {count} looks would hold no measured ping. Ask for fewer, and at least one.")
    middles = np.rad2deg(start + (np.arange(count) + 0.5) * length / count) % 360
    return middles, [whole.replace(pings=whole.pings * (sectors == k)) for k in range(count)]
