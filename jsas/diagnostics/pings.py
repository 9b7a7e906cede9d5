"""Single pings that are dead, clipped or corrupt."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jsas import geometry, parallel
from jsas.diagnostics import signals
from jsas.grid import Grid
from jsas.sonar import Sonar

BLOCK = 2**19  # samples read at once
COLUMNS = 16
LOUD = 10 ** (10 / 20)  # against its neighbours, from which a ping is looked at closely
GLINT = 10 ** (30 / 20)  # the most by which a plate's glint stands above the echoes of its edges

Reader = Callable[[np.ndarray], np.ndarray]


def _clipped(values: np.ndarray, window: slice) -> np.ndarray:
    """Whether samples pile up at a ping's extremes within the window. Coarse steps tie too, but thin out there."""
    values = np.ascontiguousarray(values)
    inside, high, low = values[:, window], values.max(1, keepdims=True), values.min(1, keepdims=True)
    ties = [(inside == extreme).view(np.uint8).sum(1, np.uint32) for extreme in (high, low)]
    found = (np.minimum(*ties) >= 4) | (np.maximum(*ties) >= 8)
    for k in np.flatnonzero(found):
        counts = np.unique(values[k], return_counts=True)[1]
        found[k] = len(counts) > 4 and max(counts[0] / counts[1:3].sum(), counts[-1] / counts[-3:-1].sum()) >= 1.5
    return found


def _spread(echoes: np.ndarray) -> np.ndarray:
    """Each row's standard deviation, whatever its unit, in a fraction of the time that `std` takes."""
    parts = echoes.view(np.float32)
    squares, means = np.einsum("ps,ps->p", parts, parts) / echoes.shape[1], abs(echoes.sum(1) / echoes.shape[1]) ** 2
    spreads = np.sqrt((squares - means).clip(0), dtype=float)
    doubtful = ~((squares > 1e-30) & (squares < 1e30) & (means < squares / 2))  # where float32 is not enough
    spreads[doubtful] = echoes[doubtful].astype(np.result_type(echoes, float)).std(1)
    return spreads


def window_of(sonar: Sonar, grid: Grid | None) -> slice:
    """The samples that the grid reaches, with a few to spare."""
    if grid is None:
        return slice(None)
    earliest, latest = geometry.reach(sonar, grid)
    return slice(
        int(np.clip(earliest.min() - 16, 0, sonar.samples - 1)), max(int(latest.max()) + len(sonar.pulse) + 16, 1)
    )


def survey(read: Reader, rows: np.ndarray, sonar: Sonar, window: slice) -> tuple[np.ndarray, ...]:
    """Each ping's RMS, overall and within the window; whether it is clipped there; and some columns, if square."""
    count = COLUMNS if len(rows) == sonar.pings == sonar.samples else 0
    columns = np.linspace(0, sonar.samples - 1, count).astype(int)

    def summary(block: np.ndarray) -> np.ndarray:
        echoes = np.ascontiguousarray(read(block))
        with np.errstate(all="ignore"):
            levels = [_spread(own) for own in (echoes, echoes[:, window])]
        return np.column_stack([*levels, _clipped(echoes.real, window), echoes[:, columns]]).astype(complex)

    def summaries(own: np.ndarray) -> np.ndarray:
        blocks = np.array_split(own, min(-(-len(own) * sonar.samples // BLOCK), len(own)))
        return np.concatenate([summary(block) for block in blocks])

    table = parallel.share_rows(summaries, rows, np.zeros(3 + count, complex))
    return table[:, 0].real, table[:, 1].real, table[:, 2].real > 0, table[:, 3:].T


def dead(levels: np.ndarray, sonar: Sonar) -> np.ndarray:
    """Pings 60 dB below the usual level, in runs that start and end abruptly. A scene fades out of a beam instead."""
    if not levels.any():
        return np.ones(len(levels), bool)
    usual = np.median(levels[levels > 1e-3 * np.quantile(levels, 0.9)])
    silent = levels <= 1e-3 * usual
    # A field of view cuts a scene off abruptly too, but only at the ends of a pass.
    ends = 0.0 if sonar.beam else np.inf
    beside, runs = np.concatenate([[ends], levels[~silent], [ends]]), np.cumsum(~silent)
    return silent & (np.minimum(beside[runs], beside[runs + 1]) > 0.1 * usual)


def _running(levels: np.ndarray, half: int, share: float) -> np.ndarray:
    """A quantile of the `half` pings on each side, taken at most eight times in that span."""
    step, rank = max(half // 8, 1), round(2 * half * share)
    windows = sliding_window_view(np.pad(levels, (half, half + step), "reflect"), 2 * half + 1)[step // 2 :: step]
    return np.repeat(np.partition(windows, rank, 1)[:, rank], step)[: len(levels)]


def corrupt(read: Reader, rows: np.ndarray, levels: np.ndarray, inside: np.ndarray, sonar: Sonar) -> np.ndarray:
    """Pings that are far louder than their neighbours, `inside` the window too, though not as a glint is.

    A glint is an echo: it compresses to a peak, and leaves the quiet parts of the record as they were.
    """
    if len(rows) < 5:
        return rows[:0]
    receivers = sonar.pings // (1 + np.count_nonzero(np.diff(sonar.tx, axis=0).any(1)))
    usual = _running(levels, half := 4 * int(np.clip(receivers, 4, 256)), 0.75)
    beyond = levels > GLINT * np.maximum(usual, _running(levels, 2, 0.5))
    # Enough of them raise their own neighbourhood, but start and end abruptly, as a change of seabed does not.
    overall = np.quantile(levels, 0.6)
    loud = levels > LOUD * overall
    edges = np.flatnonzero(np.diff(loud))
    gradual = np.concatenate([[False], abs(np.log(levels[edges + 1] / levels[edges])) < np.log(LOUD), [False]])
    runs = np.concatenate([[0], np.cumsum(np.diff(loud))])
    abrupt = loud & ~gradual[runs] & ~gradual[runs + 1]
    usual = np.where(abrupt & (abrupt.sum() >= half // 2), np.minimum(usual, overall), usual)
    suspects = np.flatnonzero(
        (levels > LOUD * usual) & (inside > LOUD * np.quantile(inside, 0.5) * np.minimum(usual / overall, 1))
    )
    if not len(suspects):
        return suspects
    ordinary = np.flatnonzero((levels <= usual) & (levels > usual / LOUD))
    ordinary = ordinary if len(ordinary) else np.flatnonzero(levels <= usual)
    beside = ordinary[np.searchsorted(ordinary, suspects).clip(None, len(ordinary) - 1)]
    found = beyond[suspects]
    for block in np.array_split(
        np.arange(len(suspects)), min(-(-len(suspects) * sonar.samples // BLOCK), len(suspects))
    ):
        own, other = (read(rows[k[block]]) / levels[suspects[block], None] for k in (suspects, beside))
        compressed, reference = (abs(signals.compressed(echoes, sonar)) for echoes in (own, other))
        floor, peak = np.quantile(compressed, 0.1, 1), compressed.max(1)
        # Without noise, the quiet parts hold only the glint's own sidelobes. Noise would fill them out of band too.
        rest = [np.median(abs(signals.out_of_band(echoes, sonar)), 1) for echoes in (own, other)]
        raised = floor > np.maximum(LOUD * np.quantile(reference, 0.1, 1), peak / 300)
        found[block] |= raised & ((floor > peak / 10) | (rest[0] > np.maximum(LOUD * rest[1], floor / 3)))
        found[block] |= peak < 0.7 * signals.compressed_peak(sonar) * abs(own).max(1)
    return rows[suspects[found]]
