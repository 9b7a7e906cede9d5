"""Fills pings from their neighbours in angle, with no model of the scene."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsas import geometry, parallel, tracks
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.options import Method, Options
from jsas.pytree import Array, traced
from jsas.recording import Recording
from jsas.result import Result
from jsas.signal import pings
from jsas.sonar import Sonar

MOST_FOURIER = 4096  # pings in a pass, since the weights are a dense matrix


class Sweep(NamedTuple):
    """One pass along the track: its pings, their angles in turns from its start, and whether it closes."""

    rows: np.ndarray
    turns: np.ndarray
    closed: bool


def sweeps(sonar: Sonar, grid: Grid) -> list[Sweep]:
    """The track, cut wherever it starts another turn or jumps, as it does between heights or microphones."""
    angles = geometry.look_angles(sonar, geometry.centre(grid))
    start, length = tracks.arc_of(angles)
    if length == 2 * np.pi:
        number = np.floor(abs(np.unwrap(angles) - angles[0]) / (2 * np.pi) + 0.25 / len(angles))
        edges = np.flatnonzero(np.diff(number)) + 1
    else:
        edges = np.flatnonzero(abs(np.diff(np.unwrap(angles))) > length / 2) + 1
    turns = (angles - start + 1e-9) % (2 * np.pi) / (2 * np.pi)
    return [
        Sweep(np.arange(a, b), turns[a:b], length == 2 * np.pi) for a, b in itertools.pairwise([0, *edges, len(angles)])
    ]


def by_sweep(recording: Recording, grid: Grid, predict: Callable[[Sweep, np.ndarray, Recording], Array]) -> Array:
    """Fills each sweep with `predict(sweep, which of its pings are measured, those pings)`."""
    parts, dtype = [], np.complex64 if np.iscomplexobj(recording.echoes) else np.float32
    for sweep in sweeps(recording.sonar, grid):
        known = np.isin(sweep.rows, pings.measured_rows(recording))
        if known.sum() < 2 and not known.all():
            raise InputError(
                f"pings {sweep.rows[0]} to {sweep.rows[-1]} have under two measured. Use `method=physical`."
            )
        if known.all():
            parts.append(np.zeros((len(known), recording.sonar.samples), dtype))
        else:
            parts.append(parallel.to_host(predict(sweep, known, pings.load(recording, sweep.rows[known]))))
    return pings.filled(recording, parts[0] if len(parts) == 1 else (jnp if traced(parts) else np).concatenate(parts))


@jax.jit
def _between(echoes: Array, before: Array, after: Array, share: Array) -> Array:
    return echoes[before] * (1 - share) + echoes[after] * share


def _linear(sweep: Sweep, known: np.ndarray, loaded: Recording) -> Array:
    """Linear interpolation in angle, which wraps on a circle. In time, the samples already line up."""
    order = np.argsort(sweep.turns[known])
    places = np.concatenate([sweep.turns[known][order] + turn for turn in ((-1, 0, 1) if sweep.closed else (0,))])
    low, share = np.divmod(np.interp(sweep.turns, places, np.arange(len(places))), 1)
    neighbours = (order[(low.astype(int) + k) % len(order)] for k in (0, 1))
    return _between(loaded.echoes, *neighbours, share.astype(np.float32)[:, None])


def _band_limited(sweep: Sweep, known: np.ndarray, loaded: Recording) -> Array:
    """Band-limited interpolation in angle.

    Uneven pings leave the highest harmonics ill-determined, so there each is weighed by its power, as Wiener would.
    That is estimated from a linear filling, and then from the first result.
    """
    if len(known) > MOST_FOURIER:
        raise InputError(f"`method=fourier` takes up to {MOST_FOURIER} pings in one pass. Use `method=bilinear`.")
    own, echoes, stretch = sweep.turns[known], loaded.echoes[: known.sum()], 1.0 if sweep.closed else 1.25
    gaps = np.diff(np.sort(own), append=own.min() + 1 if sweep.closed else own.max())
    orders = np.arange(int(len(known) * stretch) // 2 + 1)
    waves = np.exp(2j * np.pi * np.outer(sweep.turns, orders) / (1 if sweep.closed else stretch * np.ptp(sweep.turns)))

    def weights(xp: Any, power: Array, ridge: float) -> Array:
        power = power * np.where(orders, 2, 1)
        covariance = ((waves * (power / (power.sum() + 1e-30))) @ waves[known].conj().T).real
        return xp.linalg.solve((1 - ridge) * covariance[known] + ridge * np.eye(len(own)), covariance.T).T

    with jax.default_matmul_precision("highest"):
        if gaps.max() < 1.25 * np.median(gaps):  # evenly spaced pings fix every harmonic up to half their number
            return jnp.float32(weights(np, np.sign(len(own) * stretch / 2 - orders) + 1, 0.02)) @ echoes
        filled, taper = (
            _linear(sweep, known, loaded),
            1 if sweep.closed else np.hanning(len(known) + 2)[1:-1, None] ** 0.5,
        )
        for _ in range(2):
            scaled = taper * filled / (jnp.abs(filled).max() + 1e-30)
            power = (waves.conj() * ((scaled @ scaled.conj().T).real @ waves)).sum(0).real
            filled = weights(jnp, jnp.convolve(jnp.pad(power, 2, "reflect"), jnp.ones(5), "valid"), 1e-4) @ echoes
    return filled


def _fill(predict: Callable, recording: Recording, grid: Grid, *_: Any) -> Result:
    return Result(echoes=by_sweep(recording, grid, predict))


def _silence(recording: Recording, *_: Any) -> Result:
    """Zeros, whose image is that of the kept pings alone, scaled by their share."""
    return Result(echoes=pings.filled(recording, np.zeros(recording.echoes.shape, np.float32)))


class Nothing(Options):
    """These take no options."""


FILLERS = {
    "bilinear": Method(Nothing, partial(_fill, _linear)),
    "fourier": Method(Nothing, partial(_fill, _band_limited)),
    "none": Method(Nothing, _silence),
}
