"""Works out the grid that a recording calls for, and whether a job is within the limits."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jsas import geometry, tracks
from jsas.errors import InputError
from jsas.grid import Frame, Grid
from jsas.sonar import Sonar

MOST_PIXELS = 2**27  # in memory
MOST_STREAMED = 2**34  # in an image that is written a panel at a time
MOST_DIRECTIONAL = 2**20  # pixels, above which directional reflectivity is not tried unless asked for
DEFAULT_PIXELS = 2**22  # a default grid is coarsened towards this, but never to the resolution
BYTES_PER_PIXEL = {"image": 64, "scene": 128, "fit": 800, "directional": 4000}
PROCESS = 4 * 10**8  # bytes, for Python and JAX; compiling a search takes as much again
BYTES_PER_SAMPLE = 160  # for fits, which hold every ping at once


def _swath(sonar: Sonar, z: float) -> np.ndarray:
    """Points [n, 3] that outline what the sonar was evidently looking at."""
    track = np.mean(sonar.world_tracks(), 0)
    near, far = np.sqrt(np.maximum(np.square(sonar.ranges()) - np.mean((track[:, 2] - z) ** 2), 0))
    if circle := tracks.circle_of(track):
        centre, radius = circle
        recorded = min(far - radius, radius - near)
        half = min(radius / 4, recorded) if recorded > 0 else radius / 4
        return np.append(centre, z) + half * tracks.unit(np.arange(8) * np.pi / 4)
    heading = sonar.course() + np.pi / 2 if sonar.beam is None else np.asarray(sonar.beam.heading)
    reached = [track + tracks.unit(heading) * distance for distance in (max(near, far / 50), far)]
    # A short track, or a single transmission, sees a sector that is wider than itself.
    if beam := sonar.beam:
        half = min(beam.width / 2, float(beam.field_of_view) / 2, np.pi / 3)
    else:
        spacing = np.median(np.linalg.norm(np.diff(track, axis=0), axis=1)) if sonar.pings > 1 else 0
        half = np.arcsin(min(np.mean(sonar.sound_speed) / np.mean(sonar.band()) / (4 * spacing + 1e-30), 0.5))
    middle, side = (track.min(0) + track.max(0)) / 2, np.angle(np.exp(1j * heading).mean())
    if np.linalg.norm(np.ptp(track, axis=0)) < 2 * far * np.sin(half):
        reached.append(middle + far * tracks.unit(side + np.array([-half, half])))
    return np.concatenate(reached)


def _frame(sonar: Sonar, turn: float | str | None, swath: np.ndarray | None) -> Frame | None:
    """Axes from the first transmission. Unasked, they are turned only if the world's would waste much of the grid."""
    if isinstance(turn, str) and turn != "track":
        raise InputError(f"`turn=…` cannot be {turn!r}. Give `track`, or degrees counter-clockwise from +x.")
    if turn is None and (swath is None or not geometry.is_straight(sonar)):
        return None
    course = sonar.course()
    along = np.angle(np.exp(2j * (course - course[0])).mean()) / 2 + course[0]
    angle = along if turn is None or isinstance(turn, str) else np.deg2rad(turn)
    frame = Frame(sonar.world("tx")[0] * [1, 1, 0], np.asarray(angle)).settled()
    if turn is None and swath is not None:
        plain, turned = (np.ptp(points[:, :2], axis=0).prod() for points in (swath, frame.from_world(swath)))
        return frame if plain > 1.25 * turned else None
    return frame


def _finest(sonar: Sonar, extents: list, z: float) -> np.ndarray:
    """The resolution [3] where it is finest: in the middle of a curved track, or somewhere across a swath."""
    middle = np.array([np.mean(extents[0]), np.mean(extents[1]), z])
    if not geometry.is_straight(sonar):
        return geometry.resolution(sonar, middle)
    halves = np.append(np.ptp(extents[:2], axis=1) / 2, 0)
    places = middle + halves * np.array([[0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
    sonar = geometry.as_imaged(sonar, middle)
    track = sonar.world("tx")
    lit = [place for place in places if geometry.in_beam(sonar, place - track, 0.5**0.5).any()]
    return np.min([geometry.resolution(sonar, place) for place in lit or places[:1]], 0)


def _check_extents(extents: Sequence) -> None:
    for name, extent in zip("xyz", extents, strict=False):
        if len(extent) != 2 or not np.isfinite(extent).all() or extent[0] > extent[1]:
            raise InputError(
                f"--{name} takes FIRST,LAST in metres, with FIRST the lower, not {','.join(map(str, extent))}."
            )


def grid_of(ends: Sequence, pixels: Any) -> Grid:
    """From x, y and z as the flags give them: each a first and last value, or for z perhaps one."""
    *extents, z = ends
    _check_extents(extents := extents + [z] * (len(z) > 1))
    spans = np.ptp(extents, axis=1)
    pixels = list(pixels) * 2 if len(pixels) == 1 else pixels
    if len(pixels) != len(extents) or min(pixels) < 1:
        raise InputError("--pixels takes NX,NY with one --z, or NX,NY,NZ with --z=FIRST,LAST, all above 0.")
    if math.prod(pixels) > MOST_STREAMED or max(pixels) > 2**24:
        raise InputError(f"{math.prod(pixels):,} pixels is past the limit of {MOST_STREAMED:,}. Lower --pixels.")
    for name, span, count in zip("xyz", spans, pixels, strict=False):
        if (span == 0) != (count == 1):
            raise InputError(
                f"--{name} spans {span:g} m with {count} pixel(s). FIRST equals LAST for one pixel, and only then."
            )
    return Grid.from_extent(extents[0], extents[1], pixels, z if len(z) > 1 else z[0])


def grid_for(
    sonar: Sonar,
    x: Sequence[float] | None = None,
    y: Sequence[float] | None = None,
    z: Sequence[float] = (0.0,),
    pixels: Sequence[int] | None = None,
    turn: float | str | Frame | None = None,
) -> Grid:
    """A grid, with whatever is not given worked out from the sonar. Two values of `z` make a volume.

    The default extent is a quarter of the radius about the middle of a curved track, or the swath to the left of a
    straight one (or where its beam points). The default pitch is half the resolution, or for a large grid four fifths.

    With `turn`, x and y are counted from the first transmission, along axes turned by so many degrees, or along the
    `track`. That is the default if neither is given, and the track is straight but oblique.
    """
    swath = _swath(sonar, float(np.mean(z)))
    frame = turn if isinstance(turn, Frame) else _frame(sonar, turn, swath if x is None and y is None else None)
    if frame:
        sonar, swath = (
            geometry.aligned(sonar, Grid.from_axes([0], [0]).replace(frame=frame))[0],
            frame.from_world(swath),
        )
    default = np.stack([swath.min(0), swath.max(0)])
    extents: list = [default[:, k] if given is None else given for k, given in enumerate((x, y))] + [z] * (len(z) > 1)
    _check_extents(extents)
    spans = np.ptp(extents, axis=1)
    if pixels is None:
        sonar = geometry.facing(sonar, Grid.from_axes([np.mean(extents[0])], [np.mean(extents[1])]))
        steps = 2 * spans / _finest(sonar, extents, float(np.mean(z)))[: len(spans)]
        steps /= np.clip((np.prod(steps + 1) / DEFAULT_PIXELS) ** (1 / len(spans)), 1, 1.6)
        pixels = [2 * math.ceil(n / 2) + 1 for n in steps]
    return grid_of([*extents[:2], z], pixels).replace(frame=frame)


def refinement(sonar: Sonar, grid: Grid, finer: float) -> tuple[int, ...]:
    """Into how many parts to cut a pixel, along each axis, to have `finer` to a resolution cell.

    Refinement stops where a step would cost more than 2²⁶ pixel-pings.
    """
    parts = np.maximum(np.ceil(finer / cell(sonar, grid) - 0.1), 1).astype(int)
    while parts.max() > 1 and parts.prod() * np.prod(grid.shape) * sonar.pings > 2**26:
        parts = np.minimum(parts, parts.max() - 1)
    return tuple(parts.tolist())


def cell(sonar: Sonar | None, grid: Grid) -> np.ndarray:
    """The resolution in pixels, in the order of the grid's shape. With only a PSF, it is taken to be two."""
    if sonar is None:
        return np.full(len(grid.shape), 2.0)
    sonar, grid = geometry.aligned(geometry.facing(sonar, grid), grid)
    return geometry.resolution(sonar, geometry.centre(grid))[::-1][-len(grid.shape) :] / np.maximum(
        np.abs(grid.pitch), 1e-30
    )


def memory(sonar: Sonar | None, grid: Grid, job: str) -> int:
    """The bytes that a process needs for a job in BYTES_PER_PIXEL, within a factor of about 2."""
    samples, pixels = sonar.pings * sonar.samples if sonar else 0, math.prod(grid.shape)
    if job in ("image", "scene"):
        pixels = min(pixels, 2**21) if job == "image" else pixels  # it is formed a panel at a time
        return PROCESS + BYTES_PER_PIXEL[job] * pixels + BYTES_PER_SAMPLE * min(samples, 2**21)
    pixels *= math.prod(refinement(sonar, grid, 2)) if sonar else 1
    return 2 * PROCESS + BYTES_PER_PIXEL[job] * pixels + BYTES_PER_SAMPLE * samples


def _seen(sonar: Sonar, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each of the points [n, 3] lies within some ping's record, and also within that ping's beam."""
    tx, rx = (points[:, None] - track for track in sonar.world_tracks())
    start = geometry.as_samples(sonar, np.linalg.norm(tx, axis=2) + np.linalg.norm(rx, axis=2))
    recorded = (start > -len(sonar.pulse)) & (start < sonar.samples)
    return np.asarray(recorded.any(1)), (recorded & geometry.in_beam(sonar, tx, 1.5)).any(1)


def check_seen(sonar: Sonar, grid: Grid) -> None:
    """Refuses a grid of which the pings see nothing, or under a hundredth."""
    sonar, grid = geometry.aligned(geometry.facing(sonar, grid), grid)
    for side, most in ((3, 24), (24, 2**14)):  # a glance is nearly always enough
        axes = [
            axis.ravel()[np.unique(np.linspace(0, axis.size - 1, side + 2).astype(int))] for axis in grid.world_axes()
        ]
        points = np.stack(np.meshgrid(*axes[:2], axes[2][:: -(-len(axes[2]) // 5)]), -1).reshape(-1, 3)
        # On a long line, only the nearest pings see a small grid.
        nearest = np.linalg.norm(sonar.world_tracks()[0] - geometry.centre(grid), axis=1).argsort()[: most // 2]
        rows = np.union1d(np.linspace(0, sonar.pings - 1, min(most // 2, sonar.pings)).astype(int), nearest)
        points[:, 2] += geometry.centre(grid)[2] - np.mean(grid.world("z"))
        recorded = lit = np.zeros(len(points), bool)
        for block in np.array_split(rows, -(-len(rows) * len(points) // 2**18)):
            more = _seen(sonar.select(block), points)
            recorded, lit = recorded | more[0], lit | more[1]
            if lit.mean() >= (0.1 if side == 3 else 0.01):
                return
    if recorded.mean() >= 0.01:
        raise InputError(
            "no ping's beam points at the grid. Unless `heading=DEGREES` says otherwise, it looks to the side of "
            "the track. Check that, the beam's width, and the grid."
        )
    earliest, latest = geometry.reach(sonar, grid)
    raise InputError(
        f"the grid lies outside the record: its echoes would start at samples {earliest.min():.0f} to "
        f"{latest.max():.0f}, and the record has {sonar.samples}. Check that the grid, `tx` and `rx` are in metres, "
        "`start_time` in seconds, `sample_rate` in Hz, and `sound_speed` that of this medium; that `z=…`, or any "
        "heights, are the scene's, with z up; and that x and y are the world's, unless `turn=track` is given."
    )


def ping_spacing(sonar: Sonar, grid: Grid) -> tuple[float, float]:
    """The usual distance between phase centres, and the most that would keep grating lobes off the grid, m.

    From one ping to the next, the difference between the paths to two pixels must change by under a wavelength.
    """
    sonar, grid = geometry.aligned(sonar, grid)
    track, (low, high) = np.mean(sonar.world_tracks(), 0), grid.world_bounds()
    steps = np.linalg.norm(np.diff(track, axis=0), axis=1)
    distance = np.median(np.linalg.norm(track - (low + high) / 2, axis=1))
    sine = 2 * np.sin(np.arctan2((high - low)[:2].max() / 2, distance))
    if beam := sonar.beam:
        sine = min(sine, 2 * np.sin(min(0.5**0.5 * beam.width, float(beam.field_of_view) / 2, np.pi / 2)))
    wavelength = float(np.mean(sonar.sound_speed)) / sonar.band()[1]
    return float(np.median(steps)) if len(steps) else np.inf, float(wavelength / (2 * max(sine, 1e-12)))
