"""Works out the grid that a recording calls for, and whether a job is within the limits."""

import math
from collections.abc import Sequence

import numpy as np

from jsas import geometry
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.sonar import Sonar

MOST_PIXELS = 2**27
MOST_DIRECTIONAL = 2**20  # pixels, above which directional reflectivity is not tried unless asked for
DEFAULT_PIXELS = 2**22  # a default grid is coarsened to stay within this
BYTES_PER_PIXEL = {"image": 64, "fit": 800, "directional": 4000}
BYTES_PER_SAMPLE = 160  # for fits, which hold every ping at once


def circle_of(track: np.ndarray) -> tuple[np.ndarray, float] | None:
    """The centre and radius of a track, if it curves round them."""
    middle = track[:, :2].mean(0)
    points = track[:, :2] - middle
    fit, _, rank, _ = np.linalg.lstsq(
        np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(1), rcond=1e-6
    )
    radii = np.linalg.norm(points - fit[:2], axis=1)
    angles = np.arctan2(*(points - fit[:2]).T[::-1])
    if rank < 3 or radii.std() > 0.1 * radii.mean() or geometry.aperture(angles)[1] < np.pi / 6:
        return None
    return middle + fit[:2], float(radii.mean())


def _default_extent(sonar: Sonar, z: float) -> np.ndarray:
    """The lowest and highest corner [2, 2] of what the sonar was evidently looking at."""
    tx, rx = sonar.world_tracks()
    track, speed = (tx + rx) / 2, float(np.mean(sonar.sound_speed))
    times = np.mean(sonar.start_time) + np.array([0, max(sonar.samples - len(sonar.pulse), 1)]) / float(
        sonar.sample_rate
    )
    near, far = np.sqrt(np.maximum((speed * times.clip(0) / 2) ** 2 - np.mean((track[:, 2] - z) ** 2), 0))
    if circle := circle_of(track):
        centre, radius = circle
        recorded = min(far - radius, radius - near)
        half = min(radius / 4, recorded) if recorded > 0 else radius / 4
        return centre + half * np.array([[-1], [1]])
    heading = geometry.left_of_track(track) if sonar.beam is None else np.asarray(sonar.beam.heading)
    side = np.exp(1j * heading).mean()
    across = np.array([side.real, side.imag]) / max(abs(side), 1e-12)
    reached = np.concatenate([track[:, :2] + across * distance for distance in (max(near, far / 8), far)])
    return np.stack([reached.min(0), reached.max(0)])


def grid_for(
    sonar: Sonar,
    x: Sequence[float] | None = None,
    y: Sequence[float] | None = None,
    z: Sequence[float] = (0.0,),
    pixels: Sequence[int] | None = None,
) -> Grid:
    """A grid, with whatever is not given worked out from the sonar.

    The default extent is a quarter of the radius about the middle of a curved track, or the swath to the left of a
    straight one (or where its beam points). The default pitch is half the resolution. Two values of `z` make a volume.
    """
    default = _default_extent(sonar, float(np.mean(z)))
    extents: list = [default[:, k] if given is None else given for k, given in enumerate((x, y))] + [z] * (len(z) > 1)
    for name, extent in zip("xyz", extents, strict=False):
        if len(extent) != 2 or not np.isfinite(extent).all() or extent[0] > extent[1]:
            raise InputError(
                f"--{name} takes FIRST,LAST in metres, with FIRST the lower, not {','.join(map(str, extent))}."
            )
    spans = np.ptp(extents, axis=1)
    if pixels is None:
        middle = np.array([np.mean(extents[0]), np.mean(extents[1]), np.mean(z)])
        steps = 2 * spans / geometry.resolution(sonar, middle)[: len(spans)]
        steps /= max(np.prod(steps + 1) / DEFAULT_PIXELS, 1) ** (1 / len(spans))
        pixels = [2 * math.ceil(n / 2) + 1 for n in steps]
    pixels = list(pixels) * 2 if len(pixels) == 1 else pixels
    if len(pixels) != len(extents) or min(pixels) < 1:
        raise InputError("--pixels takes NX,NY with one --z, or NX,NY,NZ with --z=FIRST,LAST, all above 0.")
    if math.prod(pixels) > MOST_PIXELS:
        raise InputError(
            f"{math.prod(pixels):,} pixels is past the limit of {MOST_PIXELS:,}. Lower --pixels, or work in tiles."
        )
    for name, span, count in zip("xyz", spans, pixels, strict=False):
        if (span == 0) != (count == 1):
            raise InputError(
                f"--{name} spans {span:g} m with {count} pixel(s). FIRST equals LAST for one pixel, and only then."
            )
    return Grid.from_extent(extents[0], extents[1], pixels, z if len(z) > 1 else z[0])


def memory(sonar: Sonar | None, grid: Grid, job: str) -> int:
    """An upper estimate of the bytes that an `image`, a `fit` or a `directional` fit needs, beyond JAX's own."""
    samples = sonar.pings * sonar.samples if sonar else 0
    return BYTES_PER_PIXEL[job] * math.prod(grid.shape) + BYTES_PER_SAMPLE * (
        min(samples, 2**21) if job == "image" else samples
    )


def check_reach(sonar: Sonar, grid: Grid, source: object) -> None:
    """Refuses a grid from which no echo could have been recorded."""
    earliest, latest = geometry.reach(sonar, grid)
    if not ((earliest < sonar.samples) & (latest > -len(sonar.pulse))).any():
        raise InputError(
            f"the grid lies wholly outside the record in {source}: its echoes would start at samples "
            f"{earliest.min():.0f} to {latest.max():.0f}, and the record has {sonar.samples}. "
            "Check --x, --y and --z, which are in metres."
        )


def ping_spacing(sonar: Sonar, grid: Grid) -> tuple[float, float]:
    """The usual distance between phase centres, and the most that would keep grating lobes off the grid, m.

    From one ping to the next, the difference between the paths to two pixels must change by under a wavelength.
    """
    track, (low, high) = np.mean(sonar.world_tracks(), 0), grid.world_bounds()
    steps = np.linalg.norm(np.diff(track, axis=0), axis=1)
    distance = np.median(np.linalg.norm(track - (low + high) / 2, axis=1))
    sine = 2 * np.sin(np.arctan2((high - low)[:2].max() / 2, distance))
    if beam := sonar.beam:
        sine = min(
            sine, 2 * np.sin(min(float(beam.tx_width), float(beam.rx_width), float(beam.field_of_view) / 2, np.pi / 2))
        )
    wavelength = float(np.mean(sonar.sound_speed)) / sonar.band()[1]
    return float(np.median(steps)) if len(steps) else np.inf, float(wavelength / (2 * max(sine, 1e-12)))
