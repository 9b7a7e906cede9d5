"""Delay-and-sum images of whole recordings, however long, and of parts of their aperture."""

from collections.abc import Callable, Iterable

import numpy as np

from jsas import diagnostics, geometry
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.inverse import images
from jsas.recording import Image, Recording


def _screened(recording: Recording, grid: Grid, insist: bool) -> Recording:
    if not isinstance(recording, Recording) or not isinstance(grid, Grid):
        raise InputError("give a Recording and a Grid, such as jsas.planning.grid_for(recording.sonar).")
    return diagnostics.screened(recording.checked(), grid, insist)


def image(
    recording: Recording, grid: Grid, progress: Callable[[list], Iterable] = iter, *, insist: bool = False
) -> Image:
    """`delay_and_sum` of the measured pings, read a block at a time. `progress` wraps the list of blocks.

    Like every task, it first refuses what `diagnostics.examine` finds contradicted, unless told to `insist`.
    """
    return images.of_recording(_screened(recording, grid, insist), grid, progress)


def looks(recording: Recording, grid: Grid, count: int, *, insist: bool = False) -> tuple[np.ndarray, list[Image]]:
    """Images from `count` equal sectors of the aperture, and the middle angle of each in degrees from +x."""
    recording = _screened(recording, grid, insist)
    angles = geometry.look_angles(recording.sonar, geometry.centre(grid))
    start, length = geometry.aperture(angles)
    sectors = np.minimum((angles - start + 1e-9) % (2 * np.pi) // (max(length, 1e-9) / max(count, 1)), count - 1)
    if len(np.unique(sectors[recording.measured])) != count:
        raise InputError(f"some of {count} looks would hold no measured ping. Ask for fewer, and at least one.")
    middles = np.rad2deg(start + (np.arange(count) + 0.5) * length / count) % 360
    return middles, [images.of_recording(recording.keeping(sectors == k), grid) for k in range(count)]
