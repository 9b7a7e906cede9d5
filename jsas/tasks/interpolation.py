"""Fills pings from their neighbours in angle, with no model of the scene."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from jsas import geometry, parallel
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.recording import Recording
from jsas.sonar import Sonar
from jsas.tasks import pings
from jsas.tasks.result import Result

MOST_FOURIER = 4096  # pings in a pass, since the weights are a dense matrix


class Sweep(NamedTuple):
    """One pass along the track: its pings, their angles in turns from its start, and whether it closes."""

    rows: np.ndarray
    turns: np.ndarray
    closed: bool


def sweeps(sonar: Sonar, grid: Grid) -> list[Sweep]:
    """The track, cut wherever it starts another turn or jumps, as it does between heights or microphones."""
    angles = geometry.look_angles(sonar, geometry.centre(grid))
    start, length = geometry.aperture(angles)
    if length == 2 * np.pi:
        number = np.floor(abs(np.unwrap(angles) - angles[0]) / (2 * np.pi) + 0.25 / len(angles))
        edges = np.flatnonzero(np.diff(number)) + 1
    else:
        edges = np.flatnonzero(abs(np.diff(np.unwrap(angles))) > length / 2) + 1
    turns = (angles - start + 1e-9) % (2 * np.pi) / (2 * np.pi)
    return [
        Sweep(np.arange(a, b), turns[a:b], length == 2 * np.pi) for a, b in itertools.pairwise([0, *edges, len(angles)])
    ]


def by_sweep(
    recording: Recording, grid: Grid, predict: Callable[[Sweep, np.ndarray, Recording], np.ndarray]
) -> np.ndarray:
    """Fills each sweep with `predict(sweep, which of its pings are measured, those pings)`."""
    predicted = np.zeros(recording.echoes.shape, np.result_type(recording.echoes.dtype, np.float32))
    for sweep in sweeps(recording.sonar, grid):
        known = np.asarray(recording.measured)[sweep.rows]
        if known.sum() < 2 and not known.all():
            raise InputError(
                f"pings {sweep.rows[0]} to {sweep.rows[-1]} have under two measured. Use --method=physical."
            )
        if not known.all():
            predicted[sweep.rows] = predict(sweep, known, pings.load(recording, sweep.rows[known]))
    return pings.filled(recording, predicted)


def _linear(sweep: Sweep, known: np.ndarray, loaded: Recording) -> np.ndarray:
    order, echoes = np.argsort(sweep.turns[known]), parallel.to_host(loaded.echoes)
    places = np.concatenate([sweep.turns[known][order] + turn for turn in ((-1, 0, 1) if sweep.closed else (0,))])
    low, share = np.divmod(np.interp(sweep.turns, places, np.arange(len(places))), 1)
    before, after = (order[(low.astype(int) + k) % len(order)] for k in (0, 1))
    share = share.astype(np.float32)[:, None]
    return echoes[before] * (1 - share) + echoes[after] * share


def _band_limited(sweep: Sweep, known: np.ndarray, loaded: Recording) -> np.ndarray:
    if len(known) > MOST_FOURIER:
        raise InputError(f"`method=fourier` takes up to {MOST_FOURIER} pings in one pass. Use `method=bilinear`.")
    own, echoes = sweep.turns[known], parallel.to_host(loaded.echoes)[: known.sum()]
    gaps = np.diff(np.sort(own), append=own.min() + 1 if sweep.closed else own.max())
    period = 1.0 if sweep.closed else 1.25 * np.ptp(sweep.turns)
    orders = np.arange(int(len(known) * (1 if sweep.closed else 1.25)) // 2 + 1)
    waves = np.exp(2j * np.pi * np.outer(sweep.turns, orders) / period)

    def weights(power: np.ndarray, ridge: float) -> np.ndarray:
        power = power * np.where(orders, 2, 1)
        covariance = ((waves * (power / (power.sum() or 1))) @ waves[known].conj().T).real
        return covariance @ np.linalg.inv((1 - ridge) * covariance[known] + ridge * np.eye(len(own)))

    if gaps.max() < 1.25 * np.median(gaps):  # evenly spaced pings fix every harmonic up to half their number
        highest = len(own) * (1 if sweep.closed else 1.25) / 2
        return weights(np.sign(highest - orders) + 1, 0.02).astype(np.float32) @ echoes
    filled, taper = _linear(sweep, known, loaded), 1 if sweep.closed else np.hanning(len(known) + 2)[1:-1, None] ** 0.5
    for _ in range(2):
        scaled = taper * filled / (abs(filled).max() or 1)
        power = (waves.conj() * ((scaled @ scaled.conj().T).real @ waves)).sum(0).real
        filled = weights(ndimage.uniform_filter1d(power, 5, mode="mirror"), 1e-6).astype(np.float32) @ echoes
    return filled


def bilinear(recording: Recording, grid: Grid) -> Result:
    """Linear interpolation in angle, which wraps on a circle. In time, the samples already line up."""
    return Result(echoes=by_sweep(recording, grid, _linear))


def fourier(recording: Recording, grid: Grid) -> Result:
    """Band-limited interpolation in angle.

    Uneven pings leave the highest harmonics ill-determined, so there each is weighed by its power, as Wiener would.
    That is estimated from a linear filling, and then from the first result.
    """
    return Result(echoes=by_sweep(recording, grid, _band_limited))


def silence(recording: Recording, grid: Grid) -> Result:
    """Zeros, whose image is that of the kept pings alone, scaled by their share."""
    return Result(echoes=pings.filled(recording, np.zeros(recording.echoes.shape, np.float32)))
