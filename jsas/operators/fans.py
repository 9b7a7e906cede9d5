"""Plans the fans of factorised backprojection: where each block's rays go, and how many they need. On the host."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jsas import geometry, tracks, waveform
from jsas.grid import Grid, Points
from jsas.kernels import table
from jsas.operators import tables
from jsas.pytree import Array, Pytree
from jsas.sonar import Sonar
from jsas.weighting import Weighting

BLOCKS = 16, 32, 64, 128, 256  # pings
ERROR = 2e-6  # the share of the energy that may be lost outside the band, between the rays, or beyond the beam
DENSER = 1.15  # points along a ray, over those that its band needs
FADE = 16  # points at each end of a ray, over which it fades out within the band that is then spare
WIDEST = 1.0  # rad from a fan's axis


class Shape(NamedTuple):
    """Pings in a block; a fan's rays and the points summed along each; and those points once interpolated."""

    block: int
    rays: int
    points: int
    finer: int


class Fans(Pytree):
    """One for each block.

    Attributes:
      axis: the horizontal unit vector along its middle.
      tangents: of the first ray's angle off that, and the step to the next.
      ranges: of the first point on each ray, and the step to the next, m.
      height: of the apex over the grid, m.
      heard: 1, or 0 if the block does not hear the grid.
    """

    apex: Points
    axis: Float[Array, "blocks 2"]
    tangents: Float[Array, "blocks 2"]
    ranges: Float[Array, "blocks 2"]
    height: Float[Array, " blocks"]
    heard: Float[Array, " blocks"]


def band(sonar: Sonar) -> np.ndarray:
    """Hz: all but a share ERROR of what the matched filter passes."""
    frequency, power = tables.spectrum(sonar)
    edges = frequency[np.searchsorted(power.cumsum(), [ERROR, 1 - ERROR])]
    return edges + np.array([-1, 1]) * (frequency[1] - frequency[0])


def _wedge(sonar: Sonar, weighting: Weighting | None, grid: Grid) -> tuple[np.ndarray, float] | None:
    """The heading [pings], and the angle off it beyond which a ping adds nothing, rad; or None if there is none."""
    if beam := sonar.beam:
        angles = np.linspace(0, np.pi / 2, 1000)
        lobes = np.maximum(1 - np.outer(tables.columns(np, sonar)["lobes"], 1 - np.cos(angles)), 0).prod(0) ** 8
        half = angles[np.searchsorted(lobes.cumsum() / lobes.sum(), 1 - ERROR)]
        return (np.asarray(beam.heading), half) if half < WIDEST else None
    if weighting is None or weighting.course is None:
        return None
    rays = grid.corners()[:, None] - sonar.world("tx")
    aside = (tracks.plan(rays) * np.exp(-1j * np.asarray(weighting.course))).imag
    if (aside.min(0) * aside.max(0) <= 0).any():  # the track runs over the grid, or points at it
        return None
    slope = (abs(rays[0, :, 2]) / abs(aside).min(0)).max()  # the window is a cone, which is wider in plan close by
    sine = float(weighting.edge) * np.hypot(1, slope)
    return (weighting.course + np.sign(aside[0]) * np.pi / 2, np.arcsin(sine)) if sine < np.sin(WIDEST) else None


def _outside(apex: np.ndarray, box: np.ndarray) -> np.ndarray:
    """From each apex to the nearest point of a box, all as x + iy."""
    return apex.real.clip(*box.real) + 1j * apex.imag.clip(*box.imag) - apex


def _sector(apex: np.ndarray, box: np.ndarray, heading: np.ndarray, half: np.ndarray) -> tuple[np.ndarray, ...]:
    """The axis, half angle, and least and greatest distance of what a wedge from each apex holds of a box."""
    corners = np.array([x + 1j * y for x in box.real for y in box.imag]) - apex[:, None]
    towards = np.angle(corners.mean(1))
    angles, off = np.angle(corners * np.exp(-1j * towards[:, None])), np.angle(np.exp(1j * (heading - towards)))
    low, high = np.maximum(angles.min(1), off - half), np.minimum(angles.max(1), off + half)
    edges = np.exp(1j * (towards[:, None] + np.stack([low + 1e-9, high - 1e-9], 1)))
    walls = [
        np.sort(f(box[None] - apex[:, None])[:, None] / (f(edges)[..., None] + 1e-300), 2) for f in (np.real, np.imag)
    ]
    enters, leaves = np.maximum(*(own[..., 0] for own in walls)), np.minimum(*(own[..., 1] for own in walls))
    nearest = _outside(apex, box)
    ahead = np.angle(nearest * np.exp(-1j * towards))
    near = np.where((low <= ahead) & (ahead <= high), abs(nearest), enters.min(1))
    far = np.maximum(leaves.max(1), (abs(corners) * ((low[:, None] <= angles) & (angles <= high[:, None]))).max(1))
    return towards + (low + high) / 2, (high - low) / 2, near, far


def _rounded(needed: float, least: int) -> int:
    """Up to one of a short list, so that few programs are compiled."""
    step = max(2 ** (int(needed).bit_length() - 4), least)
    return step * math.ceil(needed / step)


def _planned(
    grid: Grid, sonar: Sonar, weighting: Weighting | None, wedge: tuple | None, edges: np.ndarray, block: int
) -> tuple | None:
    """The cost, against that of the direct sum; the shape; and the fans, along the grid's own axes."""
    rows = np.arange(-(-sonar.pings // block) * block).clip(0, sonar.pings - 1).reshape(-1, block)
    (tx, rx), slowness = (own[rows] for own in sonar.world_tracks()), 1 / np.asarray(sonar.sound_speed)[rows]
    bounds, usual = grid.world_bounds(), 1 / np.mean(sonar.sound_speed)
    box, mach = (
        tracks.plan(bounds),
        np.zeros_like(tx) if sonar.velocity is None else sonar.velocity[rows] * slowness[..., None],
    )
    distance = np.linalg.norm(tx[:, 0] - tx[:, 0].clip(*bounds), axis=1)
    centres = (tx + rx) / 2 + mach * distance[:, None, None]
    apex, mach = (centres.min(1) + centres.max(1)) / 2, np.linalg.norm(mach, axis=2).max(1)
    # How far a block's phase centres lie from its apex, and its sensors from them, bounds the band of its image.
    radius, arm = np.linalg.norm(centres - apex[:, None], axis=2).max(1), np.linalg.norm(rx - tx, axis=2).max(1) / 2
    if ((clearance := abs(_outside(tracks.plan(apex), box))) <= 4 * (radius + arm) + 1e-9).any():
        return None
    heading, half = np.zeros(len(rows)), np.full(len(rows), 2 * np.pi)
    if wedge:
        heading = np.angle(np.exp(1j * wedge[0][rows]).mean(1))
        half = wedge[1] + abs(np.angle(np.exp(1j * (wedge[0][rows] - heading[:, None])))).max(1) + radius / clearance
    axis, half, ground, farthest = _sector(tracks.plan(apex), box, heading, half)
    if not (heard := half > 1e-6).any() or half.max() > WIDEST:
        return None
    half, ground, farthest = (np.where(heard, own, own[heard.argmax()]) for own in (half, ground, farthest))
    height = abs(apex[:, 2] - bounds[0, 2])
    near, far, cycles = np.hypot(ground, height), np.hypot(farthest, height), edges[1] * slowness.max(1)
    radius += mach * np.maximum(far - distance, 0)
    spread, drift = radius**2 + (arm + mach * far) ** 2, abs(slowness / usual - 1).max(1)
    bend = spread / near**2 + 2 * radius * height / (near * ground) + 2 * drift + 2 * mach
    along = 2 * np.ptp(edges) * usual + 2 * cycles * bend
    across = 4 * cycles * (radius * ground / near + spread / near) / (1 - radius / near)
    across = np.maximum(across, 4 * cycles * radius * farthest / far)
    across += 2.7 / sonar.beam.width if sonar.beam else 0  # the lobes' own band, to -55 dB
    across += 4 / float(weighting.edge) if weighting and weighting.course is not None else 0
    rays = _rounded((4 * across * np.tan(half))[heard].max() + table.WIDTH, 4)
    points = waveform.fft_length(_rounded((DENSER * along * (far - near))[heard].max() + 2 * FADE + 4, 32))
    shape = Shape(block, rays, points, waveform.fft_length(math.ceil(2 * points / DENSER)))

    turn, step = 2 * np.tan(half) / (rays - table.WIDTH + 0.8), (far - near + 1e-9) / (points - 2 * FADE - 4)
    if (near - (FADE + 2) * step <= height)[heard].any():  # its rays would start under the track
        return None
    tangents, ranges = [-np.tan(half) - (table.LEAD + 0.1) * turn, turn], [near - (FADE + 2) * step, step]
    parts = (
        *(np.stack(own, 1) for own in ([np.cos(axis), np.sin(axis)], tangents, ranges)),
        apex[:, 2] - bounds[0, 2],
        heard,
    )
    arrays = [own.astype(np.float32) for own in parts]
    # In pixel-pings of the plainest kernel, as measured on a CPU.
    pixels = np.minimum(half * (farthest**2 - ground**2) / abs(math.prod(grid.pitch)), math.prod(grid.shape))[
        heard
    ].sum()
    variant = tables.variant_of(sonar, weighting)
    each, summed = 1 + 0.5 * sum(variant[:3]) + 0.3 * sum(variant[3:]), (rays / 2 + 7) * points
    cost = heard.sum() * block * each * (summed + 4 * points) + len(rows) * summed * (50 + rays / 4) + 6 * pixels
    return cost / (pixels * block * each), shape, Fans(Points.create(apex), *arrays)


def plan(grid: Grid, sonar: Sonar, weighting: Weighting | None) -> tuple[Shape, Fans] | None:
    """Those that cost least, or None unless that is under two thirds of the direct sum."""
    frame, weighting = grid.frame, weighting.turned(-float(grid.frame.angle)) if weighting and grid.frame else weighting
    sonar, grid = geometry.aligned(sonar, grid)
    wedge, edges, best = _wedge(sonar, weighting, grid), band(sonar), None
    for block in BLOCKS:
        found = _planned(grid, sonar, weighting, wedge, edges, block)
        if found is None or (best and found[0] >= best[0]):
            break
        best = found
    if best is None or best[0] > 2 / 3:
        return None
    _, shape, fans = best
    if frame:
        axis = tracks.turned(np.pad(fans.axis, ((0, 0), (0, 1))), float(frame.angle))[:, :2].astype(np.float32)
        fans = fans.replace(apex=Points.create(frame.to_world(fans.apex.positions)), axis=axis)
    return shape, fans
