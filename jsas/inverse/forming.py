"""Forms the delay-and-sum image of a recording a panel at a time, each from only the pings and samples that hear it.

So the cost follows the length of a line and the memory does not, and echoes can stay on disk.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jsas import geometry, parallel
from jsas.grid import Grid
from jsas.operators import factorised, sums, tables
from jsas.pytree import Array, traced
from jsas.recording import Image, Recording
from jsas.signal import aperture, conditioning, pings
from jsas.sonar import Sonar
from jsas.weighting import Weighting

PANEL = 2**20  # pixels
DEPTH = 512  # pixels in range, beside a straight track
MARGIN = 48  # samples beyond those that a panel reaches, for the filters' tails

Panel = tuple[slice, ...]


def _rounded(count: int) -> int:
    """Up to 4, 5, 6, 7, 8, 10, 12, …, so that few programs are compiled."""
    step = max(2 ** (int(count).bit_length() - 3), 1)
    return -(-count // step) * step


def _panel_shape(sonar: Sonar, grid: Grid) -> tuple[int, ...]:
    """Beside a straight track, panels are shallow, so that all of one is at about the same range."""
    shape, parts, tile = np.array(grid.shape), np.ones(len(grid.shape), int), DEPTH
    if len(shape) == 2 and shape.prod() > 4 * tile**2 and geometry.is_straight(sonar):
        along = np.exp(2j * (sonar.course() - (grid.frame.angle if grid.frame else 0))).mean().real
        parts[int(along < 0)] = -(-shape[int(along < 0)] // tile) if abs(along) > 0.5 else 1
    while (sizes := -(-shape // parts)).prod() > PANEL:
        parts[sizes.argmax()] += 1
    return tuple(np.where((parts > 1) & (sizes > 128), -(-sizes // 128) * 128, sizes).tolist())


@functools.partial(jax.jit, static_argnums=(3, 4))
def _normalised(image: Array, gain: Array, brightest: Array | None, steps: tuple[int, ...], smooth: bool) -> Array:
    """`sums.normalise`, for a gain that is known at only every so many pixels."""
    if not smooth:
        return sums.normalise(image, gain, brightest)
    floor = 1e-12 * gain.max(range(1, gain.ndim), keepdims=True)
    scale = jnp.log(sums.normalise(jnp.ones(gain.shape[1:], np.float32), gain + floor, brightest) + 1e-30)
    for axis, (count, step) in enumerate(zip(image.shape, steps, strict=True)):
        share = (jnp.arange(count)[:, None] / step - jnp.arange(scale.shape[axis])[None]).astype(np.float32)
        blend = jnp.maximum(1 - abs(share), 0)
        scale = jnp.moveaxis(jnp.tensordot(blend, scale, (1, axis), precision=jax.lax.Precision.HIGHEST), 0, axis)
    return image * jnp.exp(scale)


class Former:
    """Calling it with one of its `panels` gives that part of the image. `weighting` is of the measured pings."""

    def __init__(self, recording: Recording, grid: Grid, weighting: Weighting | None) -> None:
        self.rows = pings.measured_rows(recording)
        if weighting and not (used := np.asarray(weighting.pings) != 0).all():
            self.rows, weighting = self.rows[used], weighting.select(used)
        self.recording, self.grid, self.weighting = recording, grid, weighting
        self.whole_sonar = recording.sonar.select(self.rows)
        self.sonar = tables.simplified(self.whole_sonar, grid)
        self.shape = _panel_shape(self.sonar, grid)
        starts = itertools.product(*(range(0, n, k) for n, k in zip(grid.shape[::-1], self.shape[::-1], strict=True)))
        self.panels: list[Panel] = [
            tuple(slice(k, min(k + size, n)) for k, size, n in zip(own[::-1], self.shape, grid.shape, strict=True))
            for own in starts
        ]
        self.weights = weighting or Weighting.even(len(self.rows))
        self.weights = self.weights.replace(sector=np.asarray(self.weights.sector))

    def image(self, values: Any) -> Image:
        """With all that says how it was formed."""
        return Image(values, self.grid, self.whole_sonar, None, self.weighting)

    def _padded(self, own: np.ndarray, count: int) -> tuple[Sonar, Weighting]:
        """Some of the measured pings, and then weightless ones."""
        rows = np.pad(own, (0, count - len(own)), "edge")
        weighting = self.weights.select(rows)
        return self.sonar.select(rows), weighting.replace(pings=weighting.pings * (np.arange(count) < len(own)))

    def _count(self, count: int) -> int:
        return count if len(self.panels) == 1 else _rounded(count)

    def _sensitivity(self, grid: Grid, own: np.ndarray) -> Array:
        real = not np.iscomplexobj(self.recording.echoes)
        return sums.sensitivity(grid, *self._padded(own, self._count(len(own))), real=real)

    @functools.cached_property
    def _brightest(self) -> Array | None:
        """The most that the beam lights any pixel. Panels must agree on it, or they would meet in seams."""
        if len(self.panels) == 1:
            return None
        sample = self.grid.part(*(np.linspace(0, n - 1, min(n, 32)) for n in self.grid.shape))
        return self._sensitivity(sample, np.arange(len(self.rows)))[1].max()

    def _steps(self, grid: Grid, sonar: Sonar) -> tuple[int, ...]:
        """Pixels between the places at which the sensitivity is worked out: a fifteenth of the scale of its changes."""
        scale = tables.smoothness(sonar, self.weighting, grid) / 15
        return tuple(2 ** int(np.log2(np.clip(scale / (abs(pitch) + 1e-30), 1, 32))) for pitch in np.array(grid.pitch))

    def _sum(self, grid: Grid, own: np.ndarray, samples: slice) -> Any:
        """Of some of the measured pings, read a block at a time."""
        sonar, total = pings.cropped(self.sonar.select(own), samples), None
        least = factorised.LEAST_WORK / len(self.panels)
        fast = factorised.Factorised.create(grid, sonar, self.weighting and self.weights.select(own), least)
        count, multiple = len(pings.blocks(own, sonar.samples)[0]), parallel.device_count()
        if len(self.panels) > 1:
            count = min(_rounded(len(own)), 2 ** int(np.log2(pings.most(sonar.samples))))
        count += -count % (multiple * (fast.shape.block if fast else 1))
        for first in range(0, len(own), count):
            block = own[first : first + count]
            echoes = pings.load(self.recording, self.rows[block], count, samples).echoes
            total = jax.block_until_ready(total)  # or every block would be read before the first was summed
            if fast:
                part = fast.select(first, count).backproject(echoes)
            else:
                sonar, weighting = self._padded(block, count)
                part = sums.weighted_sum(echoes, grid, pings.cropped(sonar, samples), self.weighting and weighting)
            total = part if total is None else total + part
        return total

    def __call__(self, panel: Panel) -> np.ndarray:
        """Every process must call it together."""
        indices = [own.start + np.arange(n) for own, n in zip(panel, self.shape, strict=True)]
        grid = self.grid if len(self.panels) == 1 else self.grid.part(*indices)
        shape = tuple(own.stop - own.start for own in panel)
        # Which pings light it is asked first of the whole panel, since on a long line most do not.
        lit = np.flatnonzero(tables.reach(self.sonar, self.weights, tables.spheres(grid.corners()[None]), False)[2][0])
        lit = lit[np.asarray(self.weights.pings)[lit] != 0]
        if len(lit):
            pieces = tables.spheres(_quarters(grid))
            first, last, heard = tables.reach(self.sonar.select(lit), self.weights.select(lit), pieces)
        if not len(lit) or not heard.any():
            return np.zeros(shape, np.complex64)
        own = lit[heard.any(0)]
        earliest, latest = geometry.reach(self.sonar.select(own), grid)
        begin = max(first[heard].min(), earliest.min(), 0) - MARGIN
        end = min(last[heard].max(), latest.max() + len(self.sonar.pulse), self.sonar.samples)
        length = _rounded(max(math.ceil(end - begin), 0) + MARGIN)
        length = self.sonar.samples if length > 0.7 * self.sonar.samples else length
        start = int(np.clip(begin, 0, self.sonar.samples - length))
        total, steps = (
            self._sum(grid, own, slice(start, start + length)),
            self._steps(grid, self.sonar.select(lit)),
        )
        nodes = grid.part(*(np.arange(0, n + step - 1, step) for n, step in zip(grid.shape, steps, strict=True)))
        gain = self._sensitivity(nodes if max(steps) > 1 else grid, lit)
        values = _normalised(total, gain, self._brightest, steps, max(steps) > 1 and gain.size > 2)
        return parallel.to_host(values)[tuple(map(slice, shape))]

    def whole(self, progress: Callable = iter) -> Image:
        """In memory. `progress` wraps the list of panels."""
        values = np.empty(self.grid.shape, np.complex64)
        for panel in progress(self.panels):
            values[panel] = self(panel)
        return self.image(values)


def _quarters(grid: Grid) -> np.ndarray:
    """The corners [16, 8, 3] of a grid's box, cut into four along x and along y."""
    corners, cuts = grid.corners().reshape(2, 2, 2, 3), np.arange(4)[:, None] / 4 + [0, 0.25]
    weights = np.stack([1 - cuts, cuts], -1)
    return np.einsum("aiy,bjx,yxzc->abijzc", weights, weights, corners).reshape(16, 8, 3)


def usual_weighting(recording: Recording, grid: Grid, window: aperture.Window | None = None) -> Weighting | None:
    """Of the measured pings."""
    rows = pings.measured_rows(recording)
    predicted = None if recording.filled is None else np.asarray(recording.filled)[rows]
    return aperture.weighting_for(recording.sonar.select(rows), grid, window, predicted)


def image_of(
    recording: Recording, grid: Grid, progress: Callable = iter, window: aperture.Window | None = None
) -> Image:
    """Under the usual weighting. That is planned on the host, so a traced sonar has none."""
    if traced(recording.sonar, recording.measured, grid):
        echoes = conditioning.centred(jnp.where(recording.measured[:, None], recording.echoes[:], 0))
        return Image(sums.delay_and_sum(echoes, grid, recording.sonar, recording.measured), grid, recording.sonar)
    former = Former(recording, grid, usual_weighting(recording, grid, window))
    if not traced(recording.echoes, jnp.zeros(())):
        return former.whole(progress)
    echoes = conditioning.centred(jnp.asarray(recording.echoes[:])[former.rows])
    return former.image(sums.delay_and_sum(echoes, grid, former.sonar, weighting=former.weighting))
