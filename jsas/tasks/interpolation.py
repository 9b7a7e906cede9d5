"""Fills pings from their neighbours in angle, with no model of the scene."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jsas import geometry
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.recording import Recording
from jsas.sonar import Sonar
from jsas.tasks import pings
from jsas.tasks.result import Result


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


def _mixed(recording: Recording, grid: Grid, weights: Callable[[Sweep, np.ndarray], np.ndarray]) -> Result:
    def predict(sweep: Sweep, known: np.ndarray, loaded: Recording) -> np.ndarray:
        matrix = np.pad(weights(sweep, sweep.turns[known]), ((0, 0), (0, len(loaded.measured) - known.sum())))
        return np.asarray(jnp.matmul(matrix.astype(np.float32), loaded.echoes, precision=lax.Precision.HIGHEST))

    return Result(echoes=by_sweep(recording, grid, predict))


def _linear_weights(sweep: Sweep, known: np.ndarray) -> np.ndarray:
    order = np.argsort(known)
    places = np.concatenate([known[order] + turn for turn in ((-1, 0, 1) if sweep.closed else (0,))])
    low, share = np.divmod(np.interp(sweep.turns, places, np.arange(len(places))), 1)
    weights, rows = np.zeros((len(low), len(known))), np.arange(len(low))
    for index, weight in ((low, 1 - share), (low + 1, share)):
        weights[rows, order[index.astype(int) % len(known)]] += weight
    return weights


def _fourier_weights(sweep: Sweep, known: np.ndarray) -> np.ndarray:
    period = 1.0 if sweep.closed else 1.25 * np.ptp(sweep.turns)
    count = len(known) if sweep.closed else 1.25 * len(known)
    orders = np.arange(-(count // 2), count // 2 + 1)
    shares = np.where(2 * abs(orders) == count, 0.5, 1.0)  # the highest order is split between its two signs

    def kernel(turns: np.ndarray) -> np.ndarray:
        waves = [np.exp(2j * np.pi * np.outer(t, orders) / period) for t in (turns, known)]
        return ((waves[0] * shares) @ waves[1].conj().T).real / count

    # The ridge does nothing to evenly spaced pings, and keeps uneven ones from ringing.
    return kernel(sweep.turns) @ np.linalg.inv(0.98 * kernel(known) + 0.02 * np.eye(len(known)))


def bilinear(recording: Recording, grid: Grid) -> Result:
    """Linear interpolation in angle, which wraps on a circle. In time, the samples already line up."""
    return _mixed(recording, grid, _linear_weights)


def fourier(recording: Recording, grid: Grid) -> Result:
    """Band-limited interpolation in angle, with as many harmonics as there are measured pings."""
    return _mixed(recording, grid, _fourier_weights)


def silence(recording: Recording, grid: Grid) -> Result:
    """Zeros, whose image is that of the kept pings alone, scaled by their share."""
    return Result(echoes=pings.filled(recording, np.zeros(recording.echoes.shape, np.float32)))
