"""Micronavigation: the errors of a logged track, from the phase centres that successive transmissions share.

The delay between two such pings gives the step in sway and heave, told apart by how it changes with range. Its slope
along the overlap gives the step in yaw, and the pair of receivers that is most alike gives the step in surge.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg, optimize

from jsas import geometry, tracks
from jsas.recording import Recording
from jsas.signal import overlaps
from jsas.sonar import Sonar

CLEAR = 3  # standard errors by which a motion must show, since summing steps that are only noise would add an error
MEMORY = 32  # transmissions over which the logged yaw and surge are taken to be right on average
WEAK = 0.5  # coherence below which a step is not believed: chance reaches 0.4 in one window


class Navigation(NamedTuple):
    """What to add to each transmission's logged place, m, and its heading, rad counter-clockwise.

    Attributes:
      sway: away from the scene.
      coherence: between each transmission and the next; NaN where they share no measured phase centre.
    """

    sway: Float[np.ndarray, " transmissions"]
    heave: Float[np.ndarray, " transmissions"]
    surge: Float[np.ndarray, " transmissions"]
    yaw: Float[np.ndarray, " transmissions"]
    coherence: Float[np.ndarray, " transmissions-1"]

    def applied(self, sonar: Sonar, towards: np.ndarray) -> Sonar:
        """The corrected sonar, whose scene lies on the side of a point."""
        firings, (tx, rx), course = sonar.transmissions(), sonar.world_tracks(), sonar.course()
        side = overlaps.sides(sonar, towards)
        shift = tracks.turned(
            np.stack([self.surge[firings], -side * self.sway[firings], self.heave[firings]], 1), course
        )
        beam = sonar.beam and sonar.beam.replace(heading=sonar.beam.heading + self.yaw[firings])
        return sonar.replace(tx=tx + shift, rx=tx + shift + tracks.turned(rx - tx, self.yaw[firings]), beam=beam)


class _Step(NamedTuple):
    """The normal equations for the steps towards the scene, up and in yaw; and the step in surge, with its variance."""

    information: np.ndarray
    pull: np.ndarray
    coherence: float
    surge: tuple[float, float]


def _shift(found: overlaps.Correlations) -> np.ndarray:
    """The move [2] across and up that lines the echoes up: first their envelopes, and then their carrier."""
    found = found._replace(values=found.values.mean(0, keepdims=True))
    weights, cell = abs(found.values[0]).max(1) ** 4, 2 * overlaps.FINER * found.step
    sight = weights @ found.looks / (np.linalg.norm(weights @ found.looks) + 1e-30)
    lag = (weights @ abs(found.values[0])).argmax() - found.values.shape[2] // 2
    normal, fine = np.array([-sight[1], sight[0]]), np.pi / (4 * found.wavenumber)
    spread = np.sqrt(weights @ (found.looks @ normal) ** 2 / (weights.sum() + 1e-30))
    along, aside = (
        np.arange(-int(most / step), int(most / step) + 1) * step
        for most, step in ((0.3 * cell + 4 * fine, fine), (2 * cell, fine / (2 * spread + 1e-9)))
    )
    moves = (lag * found.step + along[:, None, None]) * sight + aside[:, None] * normal
    scores = found.at(moves @ found.looks.T)[0].real @ weights
    return moves[np.unravel_index(scores.argmax(), scores.shape)]


def _step(found: overlaps.Correlations, overlap: overlaps.Overlap, arms: np.ndarray, spacing: float) -> _Step:
    """`arms` are how far ahead of the overlap's middle its coinciding pairs lie."""
    shifts = found.looks @ _shift(found._replace(values=found.values[overlap.lags == 0]))
    values = found.at(shifts)
    own = values[overlap.lags == 0]
    square = (abs(own.mean(0)) ** 2 - 3 / overlaps.CELLS).clip(0, 0.998) / (
        1 - 2.99 / overlaps.CELLS
    )  # less what chance gives
    square = square.clip(0, 0.998)
    weights = 2 * overlaps.CELLS * found.wavenumber**2 * square / (1 - square)
    seen = shifts + np.angle(own) / found.wavenumber
    if (beyond := overlap.lags == -np.sign(overlap.mismatch)).any():
        # A scene that is brighter off broadside turns the phase with the mismatch, so that is interpolated out.
        turn = np.angle(values[beyond].mean(0) * own.mean(0).conj())
        seen += abs(overlap.mismatch) / spacing * turn / found.wavenumber
    design = np.stack(np.broadcast_arrays(*found.looks.T, arms[:, None] * found.looks[:, 0]), -1)
    shares = square / (square.sum() + 1e-30)
    coherence = float(abs(own.mean(0)) @ shares if square.any() else abs(own.mean()))
    surge = 0.0, np.inf
    if set(overlap.lags) == {-1, 0, 1}:  # coherence falls about as a Gaussian with distance
        sizes = np.array([abs(values[overlap.lags == k].mean(0) @ shares) + 1e-9 for k in (-1, 0, 1)])
        looks = overlaps.CELLS / (shares @ shares + 1e-30) * np.bincount(overlap.lags + 1)
        if (bend := np.log(sizes) @ [-1, 2, -1]) > 0 and sizes.min() ** 2 * looks.min() > 4:
            offset = spacing * np.log(sizes[2] / sizes[0]) / (2 * bend)
            variance = (spacing / (2 * bend)) ** 2 * (1 / (2 * looks * sizes**2))[::2].sum()
            surge = -overlap.mismatch - offset, variance + (spacing / 50) ** 2 + (offset / 5) ** 2
    information, pull = (
        np.einsum("w,pwi,pwj->ij", weights, design, design),
        np.einsum("w,pwi,pw->i", weights, design, seen),
    )
    # What the fit leaves shows how far off the coherence's own account of the noise is.
    residue, spare = (
        (weights * (seen - design @ np.linalg.lstsq(information, pull)[0]) ** 2).sum(),
        (weights > 0).sum() * len(own) - 3,
    )
    doubt = max((residue + 2) / (max(spare, 0) + 2), 1)
    return _Step(information / doubt, pull / doubt, coherence, surge)


def _believed(information: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """Steps [n, k], each shrunk by the spread that all show. A motion that does not clearly show is none."""
    plain = (np.linalg.pinv(information, 1e-12, hermitian=True) @ pull[..., None])[..., 0]

    def solved(spreads: np.ndarray) -> tuple[float, np.ndarray]:
        system = np.eye(len(spreads)) + information * np.outer(spreads, spreads)
        steps = np.linalg.solve(system, (pull * spreads)[..., None])[..., 0] * spreads
        return (np.linalg.slogdet(system)[1].sum() + ((plain - steps) * pull).sum()) / 2, steps

    def likeliest(free: np.ndarray) -> tuple[float, np.ndarray]:
        scale = np.einsum("nii->i", information) / len(pull) + 1e-30
        start = np.log((pull**2).mean(0) / scale**2 + 1 / scale) / 2
        found = optimize.minimize(lambda x: solved(np.exp(x.clip(-30, 5)) * free)[0], start, method="Powell")
        return solved(np.exp(found.x.clip(-30, 5)) * free)

    free = np.einsum("nii->i", information) > 0
    best = likeliest(free)
    for k in reversed(np.flatnonzero(free)):
        without = free & (np.arange(len(free)) != k)
        if (simpler := likeliest(without))[0] - best[0] < CLEAR**2 / 2:
            free, best = without, simpler
    return best[1]


def _bridged(steps: np.ndarray, known: np.ndarray) -> np.ndarray:
    """With those that are not known predicted from their neighbours, as far as the known ones predict each other."""
    windows = np.lib.stride_tricks.sliding_window_view(np.where(known, steps, np.nan), min(4, len(steps)))
    windows = windows[np.isfinite(windows).all(1)]
    if known.all() or len(windows) < 12 or not windows.any():
        return steps
    from scipy import sparse
    from scipy.sparse import linalg as solvers

    taps = np.append(-np.linalg.lstsq(windows[:, :-1], windows[:, -1], rcond=1e-6)[0], 1)
    errors = sparse.diags_array(taps, offsets=range(4), shape=(len(steps) - 3, len(steps))).tocsc()
    steps = steps.copy()
    steps[~known] = solvers.lsqr(errors[:, ~known], -errors[:, known] @ steps[known], damp=1e-2)[0]
    return steps


def _summed(steps: np.ndarray, memory: float = np.inf) -> np.ndarray:
    """From steps between transmissions, about zero. With a `memory`, slower changes are left out."""
    total = np.append(0, np.cumsum(steps))
    if np.isfinite(memory):
        stiffness = np.array([[-1], [2], [-1]]) * np.full(len(total), memory**2, float)
        stiffness[1, [0, -1]] /= 2
        total = total - linalg.solve_banded((1, 1), stiffness + np.array([[0], [1], [0]]), total)
    return total - total.mean()


def navigate(recording: Recording, towards: np.ndarray, progress: Callable = iter) -> Navigation | None:
    """For a seabed at the height, and on the side, of a point. None unless most transmissions overlap the next."""
    sonar = recording.sonar
    found, firings = overlaps.find(sonar, np.asarray(recording.measured)), sonar.transmissions()
    if (centres := geometry.phase_centres(sonar)) is None or 2 * len(found) < len(
        np.unique(firings[recording.measured])
    ):
        return None
    count, heading, course = firings.max(), overlaps.headings(sonar, towards), sonar.course()
    ahead = (tracks.plan(sonar.world("rx") - sonar.world("tx")) * np.exp(-1j * course)).real / 2
    information, pull, coherence = np.zeros((count, 3, 3)), np.zeros((count, 3)), np.full(count, np.nan)
    surge, levers = np.tile([0, np.inf], (count, 1)), np.zeros((count, 2))
    for overlap in progress(found):
        same, k = overlap.pairs[overlap.lags == 0], overlap.first
        levers[k] = ahead[same].mean(0)
        if (own := overlaps.correlate(recording, overlap.pairs, heading[same[0, 0]], towards[2])) is not None:
            step = _step(own, overlap, ahead[same[:, 1]] - levers[k, 1], centres.array)
            coherence[k] = step.coherence
            if step.coherence >= WEAK:
                information[k], pull[k], surge[k] = step.information, step.pull, step.surge
    known = information[:, 0, 0] > 0
    towards_scene, up, turn = _believed(information, pull).T
    # Yaw about the transmitter also moves the overlap, which is ahead of it in one transmission and astern next.
    turn = _summed(turn, MEMORY)
    towards_scene += known * (turn[:-1] * levers[:, 0] - turn[1:] * levers[:, 1])
    certainty = 1 / surge[:, 1]
    speed = surge[:, 0] @ certainty / (certainty.sum() + 1e-30)  # a wrong logged speed adds up, however slowly
    speed *= abs(speed) > CLEAR / np.sqrt(certainty.sum() + 1e-30) + centres.array / 50
    jitter = _believed(certainty[:, None, None], (certainty * (surge[:, 0] - speed))[:, None])[:, 0]
    side = overlaps.sides(sonar, towards)[np.unique(firings, return_index=True)[1]]
    sway, heave = (_summed(_bridged(own, known)) for own in (-towards_scene, up))
    return Navigation(sway, heave, _summed(jitter, MEMORY) + _summed(np.full(count, speed)), turn * side, coherence)
