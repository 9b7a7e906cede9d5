"""Delay-and-sum images of whole recordings, however long, and of parts of their aperture."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from jsas import diagnostics, planning
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.inverse import forming
from jsas.recording import Image, Recording
from jsas.signal import aperture, pings


def _screened(recording: Recording, grid: Grid, insist: bool) -> Recording:
    if not isinstance(recording, Recording) or not isinstance(grid, Grid):
        raise InputError("give a Recording and a Grid, such as jsas.planning.grid_for(recording.sonar).")
    return diagnostics.screened(recording.checked(), grid, insist)


def image(
    recording: Recording,
    grid: Grid,
    progress: Callable[[list], Iterable] = iter,
    *,
    window: aperture.Window | None = None,
    insist: bool = False,
) -> Image:
    """`delay_and_sum` of the measured pings, under `aperture.weighting_for`, formed a panel at a time.

    `progress` wraps the list of panels. Like every task, it first refuses what `diagnostics.examine` finds
    contradicted, unless told to `insist`.
    """
    if isinstance(grid, Grid) and math.prod(grid.shape) > 4 * planning.MOST_PIXELS:
        raise InputError(f"{math.prod(grid.shape):,} pixels are too many to hold. Use `tasks.panels`, or `jsas image`.")
    return forming.image_of(_screened(recording, grid, insist), grid, progress, window)


def panels(
    recording: Recording, grid: Grid, *, window: aperture.Window | None = None, insist: bool = False
) -> forming.Former:
    """For an `image` too large to hold: call the result with each of its `panels`, which are tuples of slices."""
    recording = _screened(recording, grid, insist)
    return forming.Former(recording, grid, forming.usual_weighting(recording, grid, window))


def look_panels(
    recording: Recording, grid: Grid, count: int, window: aperture.Window | None = None
) -> tuple[np.ndarray, list[forming.Former]]:
    """`looks` of a recording that has been screened, each as `panels` gives it."""
    angles, parts = aperture.looks(recording.sonar.select(pings.measured_rows(recording)), grid, count, window)
    return angles, [forming.Former(recording, grid, weighting) for weighting in parts]


def looks(
    recording: Recording, grid: Grid, count: int, *, window: aperture.Window | None = None, insist: bool = False
) -> tuple[np.ndarray, list[Image]]:
    """Images from `count` equal parts of the aperture, and the middle angle of each in degrees from +x."""
    angles, formers = look_panels(_screened(recording, grid, insist), grid, count, window)
    return angles, [former.whole() for former in formers]
