"""A tile of a seabed that goes on past it. Most of each echo then comes from outside, and no scene predicts it.

An image is local, though. Its bright points are taken out one by one, wherever they lie between the pixels. Speckle,
at the level that the rest of the image shows, is then fitted to that through the exact operators, with a margin that
fades out. Speckle predicts nothing that is held out, so there is no search: the prior's weight is the measured noise.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import ndimage

from jsas import geometry, parallel, planning, train
from jsas.grid import Grid
from jsas.inverse import forming, models, uncertainty
from jsas.inverse.data import Spectrum
from jsas.inverse.fitting import Fitted, result_of
from jsas.losses import priors
from jsas.operators import sums, tables
from jsas.recording import Image, Recording
from jsas.signal import aperture, overlaps, pings
from jsas.sonar import Sonar
from jsas.weighting import Weighting

MARGIN = 16  # resolution cells on each side, over which the image fades out
QUIETEST = 0.03  # noise against the seabed: a real beam's sidelobes and aliases leave about this much unexplained
BRIGHT = 20  # a point's energy over the level round it: speckle reaches that in one cell of 10⁸
ROUNDS, POINTS = 8, 32  # each round takes the brightest 10 dB, and a sidelobe is fainter than that
STEPS = 25


def _margin(recording: Any, grid: Grid) -> int:
    return int(np.ceil(MARGIN * planning.cell(recording.sonar, grid).clip(0.5, 8).mean()))


def _hearing(recording: Recording, grid: Grid) -> Recording:
    """With only the pings that hear a grid counted as measured."""
    heard = tables.reach(recording.sonar, None, tables.spheres(grid.corners()[None]))[2][0]
    return recording.keeping(heard) if (heard & recording.measured).any() else recording


def _is_strip(sonar: Sonar, grid: Grid) -> bool:
    return (
        len(grid.shape) == 2 and min(grid.shape) > 1 and geometry.is_straight(sonar) and aperture.is_strip(sonar, grid)
    )


def _clipped(sizes: np.ndarray) -> np.ndarray:
    """So that a few targets do not count."""
    return sizes.clip(0, np.quantile(sizes, 0.9))


def _is_speckle(sizes: np.ndarray) -> bool:
    """Once clipped, its mean is 0.9 of its RMS. That of a few targets and their sidelobes is far less."""
    sizes = _clipped(sizes)
    return bool(sizes.mean() > 0.75 * np.sqrt((sizes**2).mean()))


def fills(image: Image) -> bool:
    """Whether an image is part of a strip, and is speckle all over."""
    whole = image.sonar is not None and image.mask is None and _is_strip(image.sonar, image.grid)
    return whole and _is_speckle(np.abs(np.asarray(image.values), dtype=float))


def goes_on(recording: Recording, grid: Grid) -> bool:
    """Whether the grid is part of a strip, and is surrounded by speckle that is echoes and not noise.

    The images from alternate phase centres hold more power in their sum than in their difference, unless they are
    noise. Their phases would not tell: in a shadow each holds only aliases, which are opposite in the two.
    """
    sonar = recording.sonar.select(pings.measured_rows(recording))
    if not _is_strip(sonar, grid) or (centres := geometry.phase_centres(sonar)) is None:
        return False
    margin = _margin(recording, grid)
    wide = grid.widened(margin)
    wide = wide.part(*(np.arange(0, n, -(-n // 96)) for n in wide.shape))
    weighting, odd = (
        aperture.weighting_for(sonar, wide) or Weighting.even(sonar.pings),
        centres.along.argsort().argsort() % 2,
    )
    first, second = (
        forming.Former(recording, wide, weighting.replace(pings=weighting.pings * (odd == k))).whole().values
        for k in (0, 1)
    )
    (low, high), (x, y, _) = grid.world_bounds(), wide.world_axes()
    ring = ~((low[1] <= y) & (y <= high[1]))[:, None] | ~((low[0] <= x) & (x <= high[0]))
    sizes = np.abs(np.add(first, second), dtype=float)
    if (ring := ring & (sizes > 0)).sum() < 100:
        return False
    added, less = (
        (_clipped(own[ring]) ** 2).mean() for own in (sizes, np.abs(np.subtract(first, second), dtype=float))
    )
    agreement = (added - less) / (added + less)  # in noise its deviation is 1 / √(2 · cells), of about 4 pixels each
    return bool(agreement > 5 / np.sqrt(2 * ring.sum() / 4)) and _is_speckle(sizes[ring])


def _noise(recording: Recording, grid: Grid) -> float:
    """Its power against the seabed's, from the phase centres that repeat, if any do."""
    middle, found = geometry.centre(grid), overlaps.find(recording.sonar, np.asarray(recording.measured))
    tx, heading, coherences = recording.sonar.world("tx"), overlaps.headings(recording.sonar, middle), []
    for own in sorted(found, key=lambda own: np.linalg.norm(tx[own.pairs[0, 0]] - middle))[:6]:
        pairs, ray = own.pairs[own.lags == 0], middle - tx[own.pairs[0, 0]]
        if correlations := overlaps.correlate(recording, pairs, heading[pairs[0, 0]], middle[2]):
            window = abs(correlations.looks[:, 1] - ray[2] / np.linalg.norm(ray)).argmin()
            coherences.append(abs(correlations.values[:, window].mean(0)).max())
    return float(np.clip(1 / (np.median(coherences) + 1e-9) - 1, 0, 1)) if coherences else 0.0


def _peaks(image: Image, cell: np.ndarray) -> np.ndarray:
    """The positions [n, 3] of the brightest pixels that stand far above their surroundings."""
    power, sizes = np.abs(np.asarray(image.values), dtype=float) ** 2, 2 * np.ceil(cell).astype(int) + 1
    level = np.exp(ndimage.gaussian_filter(np.log(power + 1e-9 * power.max() + 1e-300), 4 * cell) + np.euler_gamma)
    for _ in range(2):  # a mean that neither a shadow nor the point itself moves much
        level = ndimage.gaussian_filter(np.minimum(power, 8 * level), 4 * cell)
    power *= (power == ndimage.maximum_filter(power, sizes)) & (power > BRIGHT * level)
    order = power.argsort(None)[::-1][:POINTS]
    return np.reshape(image.grid.positions, (-1, 3))[order[power.ravel()[order] > power.max() / 10]]


def _without_points(recording: Recording, grid: Grid) -> tuple[Image, np.ndarray, np.ndarray]:
    """The image of what is left, and the places [n, 3] and strengths [n] of the points that were taken out."""
    loaded, weighting = pings.load(recording), forming.usual_weighting(recording, grid)
    rest = parallel.to_host(loaded).select(np.flatnonzero(loaded.measured))
    cell, places, strengths = planning.cell(rest.sonar, grid).clip(1, 16), np.zeros((0, 3)), np.zeros(0, np.complex64)
    steps = np.stack(np.meshgrid(*[np.linspace(-1, 1, 7)] * 2, [0]), -1).reshape(-1, 3) * np.append(grid.pitch[::-1], 0)
    for _ in range(ROUNDS):
        if not (count := len(found := _peaks(image := forming.Former(rest, grid, weighting).whole(), cell))):
            return image, places, strengths
        found = np.pad(found, ((0, POINTS - count), (0, 0)), "edge")
        for reach in (1, 1 / 4, 1 / 16):
            near = found[:, None] + reach * steps
            values = parallel.to_host(sums.delay_and_sum(rest.echoes, near, rest.sonar, weighting=weighting))
            found, sizes = (own[np.arange(POINTS), abs(values).argmax(1)] for own in (near, values))
        heard = parallel.to_host(sums.simulate(sizes * (np.arange(POINTS) < count), found, rest.sonar))
        rest = rest.replace(echoes=rest.echoes - pings.of_kind(heard, rest.echoes))
        places, strengths = np.vstack([places, found[:count]]), np.append(strengths, sizes[:count])
    return forming.Former(rest, grid, weighting).whole(), places, strengths


def fit(
    source: Recording | Image,
    grid: Grid,
    choice: models.Choice,
    margin: int | None,
    steps: int | None,
    monitor: train.Monitor | None,
) -> Fitted:
    """Its model is that of the speckle, and its scene also holds the points, each in its nearest pixel.

    An image has no margin to fade out, and no echoes in which to look between its pixels for points.
    """
    margin = _margin(source, grid) if margin is None else margin
    wide, places, strengths, noise = grid.widened(margin), np.zeros((0, 3)), np.zeros(0), 0.0
    if isinstance(source, Image):
        image, fade = source, np.ones(grid.shape, np.float32)
    else:
        (image, places, strengths), noise = _without_points(heard := _hearing(source, wide), wide), _noise(heard, grid)
        ramps = [np.minimum(np.arange(n) + 1, np.arange(n, 0, -1)) / (margin + 1) for n in wide.shape]
        fade = np.outer(*(np.sin(np.pi / 2 * own.clip(0, 1)) for own in ramps)).astype(np.float32)
    data = dataclasses.replace(Spectrum.create(image, fade=fade), grid=grid)
    power = np.abs(np.asarray(image.values) / float(data.unit), dtype=float) ** 2 + 1e-12
    usual = np.median(power) / np.log(2) / np.average(power, weights=fade**2)
    weight = choice.weight or float((QUIETEST + noise) * np.clip(usual, 1e-3, 1))
    model = models.pose(data, choice._replace(prior=priors.Mapped(), weight=weight, margin=margin))
    power = np.pad(power, margin * isinstance(source, Image), "reflect")
    levels = np.kron(
        ndimage.gaussian_filter(power, planning.cell(image.sonar, wide).clip(0.5, 16)), np.ones(model.parts)
    )
    prior = model.problem.prior.replace(levels=levels.astype(np.float32))  # type: ignore[union-attr]
    model = dataclasses.replace(model, problem=model.problem.replace(prior=prior))
    found = train.fit(model.problem, model.params, model.solver, steps or STEPS, monitor=monitor, name="seabed")

    values, (x, y, _) = np.array(parallel.to_host(found.params["values"])), model.grid.world_axes()
    rows, columns = (abs(places[:, k, None] - axis).argmin(1) for k, axis in ((1, y), (0, x)))
    np.add.at(values[..., 0], (rows, columns), strengths / complex(model.amplitude * data.unit))
    result = result_of(data, model, found._replace(params={"values": values}), weight)
    width = uncertainty.width(data, model, found.params, weight)[0]
    points = sums.simulate(strengths, places, source.sonar) if source.sonar and len(places) else None
    return Fitted(
        result.replace(uncertainty=width, settings=result.settings | {"prior": "seabed"}),
        data,
        model,
        found.params,
        None,
        points,
    )
