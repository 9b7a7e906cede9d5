"""Delay-and-sum images of whole recordings, however long, and of parts of their aperture."""

from collections.abc import Callable, Iterable

import jax
import numpy as np

from jsas import diagnostics, geometry, imaging, parallel
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array
from jsas.recording import Image, Recording
from jsas.tasks import pings

BLOCK = 2**21  # samples that each device holds at once


def blocks(rows: np.ndarray, samples: int) -> list[np.ndarray]:
    """Pings in nearly equal blocks that the devices can hold, the longest first."""
    return np.array_split(rows, -(-len(rows) // (max(BLOCK // samples, 1) * parallel.device_count())))


@jax.jit
def _add(sums: tuple[Array, Array], block: Recording, grid: Grid) -> tuple[Array, Array]:
    gain = imaging.sensitivity(grid, block.sonar, block.measured, real=not np.iscomplexobj(block.echoes))
    return sums[0] + imaging.backproject(block.echoes, grid, block.sonar), sums[1] + gain


def image(
    recording: Recording, grid: Grid, progress: Callable[[list], Iterable] = iter, *, insist: bool = False
) -> Image:
    """`delay_and_sum` of the measured pings, read a block at a time. `progress` wraps the list of blocks.

    Like every task, it first refuses what `diagnostics.examine` finds contradicted, unless told to `insist`.
    """
    recording = recording if insist else diagnostics.screened(recording, grid)
    rows = pings.measured_rows(recording)
    parts = blocks(rows, recording.sonar.samples)
    sums = np.zeros(grid.shape, np.complex64), np.zeros((2, *grid.shape), np.float32)
    for block in progress(parts):
        sums = jax.block_until_ready(_add(sums, pings.load(recording, block, len(parts[0])), grid))
    return Image(jax.jit(imaging.normalise)(*sums), grid, recording.sonar.select(rows))


def looks(recording: Recording, grid: Grid, count: int, *, insist: bool = False) -> tuple[np.ndarray, list[Image]]:
    """Images from `count` equal sectors of the aperture, and the middle angle of each in degrees from +x."""
    recording = recording if insist else diagnostics.screened(recording, grid)
    angles = geometry.look_angles(recording.sonar, geometry.centre(grid))
    start, length = geometry.aperture(angles)
    sectors = np.minimum((angles - start + 1e-9) % (2 * np.pi) // (max(length, 1e-9) / count), count - 1)
    if len(np.unique(sectors[recording.measured])) < count:
        raise InputError(f"some of {count} looks would hold no measured ping. Ask for fewer.")
    middles = np.rad2deg(start + (np.arange(count) + 0.5) * length / count) % 360
    return middles, [image(recording.keeping(sectors == k), grid, insist=True) for k in range(count)]
