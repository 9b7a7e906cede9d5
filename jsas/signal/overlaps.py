"""What two pings from nearly the same phase centre say: how alike their echoes are, and how far apart in range.

Each is read along one ray on the seabed, at its own delays, which takes out all that the logged geometry explains.
"""

import itertools
from typing import NamedTuple

import jax
import numpy as np
import scipy.fft
from jaxtyping import Complex, Float

from jsas import geometry, parallel, tracks
from jsas.grid import Points
from jsas.operators import sums
from jsas.pytree import Array
from jsas.recording import Recording
from jsas.signal import conditioning
from jsas.sonar import Sonar

CELLS = 32  # resolution cells in a window of range; each takes two points
FINER = 4  # lags to a point


class Correlations(NamedTuple):
    """For each pair of pings and each window of range.

    Attributes:
      values: the complex correlation, less the carrier's turning, over lags of `step` metres with zero in the middle.
      looks: the across-track and upward parts of the unit vector towards each window.
      wavenumber: the carrier's turning, rad for each metre of range.
    """

    values: Complex[np.ndarray, "pairs windows lags"]
    looks: Float[np.ndarray, "windows 2"]
    step: float
    wavenumber: float

    def at(self, shifts: Float[np.ndarray, "... windows"]) -> Complex[np.ndarray, "pairs ... windows"]:
        """With the carrier. It is real and positive if the second pings are so much nearer to each window, m."""
        place = (shifts / self.step + self.values.shape[2] // 2).clip(0, self.values.shape[2] - 1.001)
        below, windows = place.astype(int), np.arange(len(self.looks))
        low, high = (self.values[:, windows, below + k] for k in (0, 1))
        return (low + (high - low) * (place - below)) * np.exp(-1j * self.wavenumber * shifts)


@jax.jit
def _along(echoes: Array, ray: Points, sonar: Sonar) -> Array:
    """[pings, points]: each ping's own image."""
    return jax.vmap(lambda row, k: sums.backproject(row[None], ray, sonar.select(k[None])))(
        echoes, np.arange(len(echoes))
    )


def correlate(recording: Recording, pairs: np.ndarray, heading: float, level: float) -> Correlations | None:
    """Of pairs [n, 2] of nearby pings that look along `heading` at a seabed at z = `level`, if they reach it."""
    rows, back = np.unique(pairs, return_inverse=True)
    rows = np.pad(rows, (0, -len(rows) % 8), "edge")  # so that few programs are compiled
    sonar, (low, high) = recording.sonar.select(rows), recording.sonar.band()
    apex, speed, (near, far) = np.mean(sonar.world_tracks(), (0, 1)), float(np.mean(sonar.sound_speed)), sonar.ranges()
    step, height = speed / (4 * (high - low)), apex[2] - level
    count = int((far - near) / (2 * CELLS * step))
    ranges = (far - step * np.arange(2 * CELLS * count, 0, -1)).reshape(count, 2 * CELLS)
    if not (reached := ranges[:, 0] > 1.05 * abs(height)).any():
        return None
    ground = np.sqrt((ranges**2 - height**2).clip(0))
    ray = Points.create(apex * [1, 1, 0] + [0, 0, level] + ground.ravel()[:, None] * tracks.unit(np.array(heading)))
    echoes = parallel.share_rows(
        lambda own: np.asarray(conditioning.centred(np.asarray(recording.echoes[own])), np.complex64),
        rows,
        np.zeros(sonar.samples, np.complex64),
    )
    plain = jax.tree.map(np.asarray, sonar.replace(beam=None, spreading=False, absorption=None))
    wavenumber = 2 * np.pi * (low + high) / speed
    values = parallel.to_host(_along(echoes / max(abs(echoes).max(), 1e-30), ray, plain)).reshape(
        len(rows), *ranges.shape
    )
    values = (values * np.exp(-1j * wavenumber * ranges).astype(np.complex64))[:, reached]
    spectra = scipy.fft.fft(values / (np.linalg.norm(values, axis=2, keepdims=True) + 1e-30), 4 * CELLS)
    first, second = spectra[back.reshape(pairs.shape).T]
    halves = np.split(first.conj() * second, 2, 2)
    padded = np.concatenate(
        [halves[0], np.zeros((*first.shape[:2], 4 * CELLS * (FINER - 1)), np.complex64), halves[1]], 2
    )
    lags = np.arange(-CELLS * FINER // 2, CELLS * FINER // 2 + 1)
    found = scipy.fft.fft(padded)[..., lags] / (4 * CELLS) / (1 - abs(lags) / (2 * CELLS * FINER))
    looks = np.stack([ground.mean(1), np.full(count, -height)], 1)[reached] / ranges.mean(1)[reached, None]
    return Correlations(found, looks, step / FINER, wavenumber)


def headings(sonar: Sonar, towards: np.ndarray) -> np.ndarray:
    """[pings], rad: along the beam, or else broadside, on the side of a point."""
    if sonar.beam:
        return np.asarray(sonar.beam.heading)
    left = sonar.course() + np.pi / 2
    return left - np.pi * ((tracks.plan(towards - sonar.world("tx")) * np.exp(-1j * left)).real < 0)


def sides(sonar: Sonar, towards: np.ndarray) -> np.ndarray:
    """[pings]: 1 where those headings are to the left of the course, and -1 to its right."""
    return np.sign(np.sin(headings(sonar, towards) - sonar.course()))


class Overlap(NamedTuple):
    """Two successive transmissions.

    Attributes:
      first: the number of the earlier one.
      pairs: [n, 2], pings of each whose phase centres nearly coincide, or lie one spacing apart.
      lags: [n], -1, 0 or 1: by how many spacings the later ping is ahead.
      mismatch: by how much more it is ahead, m.
    """

    first: int
    pairs: np.ndarray
    lags: np.ndarray
    mismatch: float


def find(sonar: Sonar, measured: np.ndarray) -> list[Overlap]:
    """Those whose measured phase centres overlap. There are none unless an array travels along itself."""
    if (centres := geometry.phase_centres(sonar)) is None or not centres.array:
        return []
    rows, firings, found = np.flatnonzero(measured), sonar.transmissions(), []
    rows = rows[firings[rows].argsort(kind="stable")]
    groups = np.split(rows, np.flatnonzero(np.diff(firings[rows])) + 1)
    for before, after in itertools.pairwise(groups):
        apart = (centres.along[after] - centres.along[before][:, None]) / centres.array
        nearest = apart.ravel()[abs(apart).argmin()]
        if abs(nearest) <= 0.5 and firings[after[0]] == firings[before[0]] + 1:
            lags = np.round(apart - nearest)
            i, j = np.nonzero((abs(lags) <= 1) & (abs(apart - nearest - lags) < 0.25))
            pairs = np.stack([before[i], after[j]], 1)
            found.append(
                Overlap(int(firings[before[0]]), pairs, lags[i, j].astype(int), float(nearest * centres.array))
            )
    return found
