"""What is wrong with a recording. The tasks and commands look before they start.

A *contradiction* is something that the data show cannot have been meant, and is refused. A *caution* is a doubt.
"""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jsas import errors, geometry, parallel
from jsas.diagnostics import pings, scale, signals
from jsas.errors import listed
from jsas.grid import Grid
from jsas.pytree import traced
from jsas.recording import Recording
from jsas.signal import conditioning
from jsas.sonar import Sonar

SAMPLE = 2**17  # samples on which the pulse and the carrier are tested


@dataclasses.dataclass(frozen=True)
class Faults:
    """Ping indices, from 0, and sentences that each give a cause and its remedy."""

    missing: np.ndarray
    dead: np.ndarray
    clipped: np.ndarray
    outlying: np.ndarray
    contradictions: list[str]
    cautions: list[str]

    def messages(self) -> list[str]:
        """One sentence for each fault."""
        absent = [f"{len(self.missing)} not measured: pings {listed(self.missing)}"] * bool(len(self.missing))
        return [*self.contradictions, *self.cautions, *absent]


def dropping_option(sonar: Sonar) -> str:
    """The reading option that drops single pings."""
    return "drop_pings" if sonar.receivers().any() else "drop"


def _neighbours(rows: np.ndarray, levels: np.ndarray, samples: int) -> np.ndarray:
    """[n, 2]: pairs of successive pings, spread over the louder half of the recording."""
    starts = np.flatnonzero(levels[:-1] >= np.median(levels[:-1])) if len(rows) > 1 else np.zeros(1, int)
    starts = starts[np.unique(np.linspace(0, len(starts) - 1, np.clip(SAMPLE // (2 * samples), 1, 16)).astype(int))]
    return rows[np.minimum(starts[:, None] + [0, 1], len(rows) - 1)]


def examine(recording: Recording, grid: Grid | None = None) -> Faults:
    """Reads the echoes once, a block at a time, and a few pings again. A `grid` is checked against them too."""
    sonar, rows, none = recording.sonar, np.flatnonzero(recording.measured), np.zeros(0, int)
    if grid is not None:
        sonar, grid = geometry.aligned(geometry.facing(sonar, grid), grid)
    missing = np.flatnonzero(~np.asarray(recording.measured))
    if not len(rows):
        return Faults(missing, none, none, none, [], [])
    echoes = parallel.to_host(recording.echoes) if isinstance(recording.echoes, jax.Array) else recording.echoes
    like = np.zeros(sonar.samples, np.complex64 if np.iscomplexobj(echoes) else np.float32)

    def read(wanted: np.ndarray) -> np.ndarray:
        return np.asarray(conditioning.centred(np.asarray(echoes[wanted])), like.dtype)

    def dropping(bad: np.ndarray) -> str:
        return f"`{dropping_option(sonar)}={','.join(map(str, bad))}`" if len(bad) <= 200 else "`measured` in the file"

    def whole(wanted: np.ndarray) -> np.ndarray:
        return parallel.share_rows(read, wanted, like)

    kept = sonar if len(rows) == sonar.pings else sonar.select(rows)
    contradictions, cautions = scale.of_sonar(kept), list[str]()
    if grid is not None and not contradictions:
        contradictions, cautions = scale.of_grid(kept, grid)
    window = pings.window_of(kept, None if contradictions else grid)
    levels, inside, clipped, columns = pings.survey(read, rows, sonar, window)
    if not np.isfinite(levels).all():
        bad = rows[~np.isfinite(levels)]
        words = f"pings {listed(bad)} hold NaNs or infinities. Leave them out with {dropping(bad)}"
        return Faults(missing, none, none, bad, [words], [])

    dead = pings.dead(levels, sonar)
    live = levels > 1e-3 * np.median(levels[~dead]) if not dead.all() else ~dead
    outlying = pings.corrupt(whole, rows[live], levels[live], inside[live], sonar) if live.any() else none
    if not live.any():
        dead, cautions = live, [*cautions, "every echo is zero. Check what was saved as `echoes`"]
    elif not contradictions:
        sound = live & ~np.isin(rows, outlying)
        pairs = _neighbours(rows[sound], levels[sound], sonar.samples).ravel()
        sample, heard = whole(pairs) / np.float32(levels[sound].max()), sonar.select(pairs)
        if words := signals.contradiction(sample, heard, columns / levels[sound].max()):
            contradictions, outlying = [words], none  # pings cannot be judged by a pulse or layout that is wrong
        elif inside.max() < 1e-3 * np.median(levels):
            contradictions.append(
                "the grid reaches only a silent part of the record, 60 dB below the rest. Check the grid, "
                "`sound_speed`, `start_time`, and that `rx` holds positions, not offsets"
            )
        elif words := signals.direct_path(sample, heard, grid):
            cautions.append(words)
    dead, clipped = rows[dead], np.setdiff1d(rows[clipped & live], outlying)
    if len(outlying):
        contradictions.append(
            f"{len(outlying)} corrupt: pings {listed(outlying)} are far louder than their neighbours, and unlike a "
            f"glint. Leave them out with {dropping(outlying)}"
        )
    if len(dead):
        cautions.append(f"{len(dead)} dead: pings {listed(dead)} are silent, so count as not measured")
    if len(clipped):
        cautions.append(
            f"{len(clipped)} clipped: pings {listed(clipped)}. If that is outside the scene, keep only the rest with "
            f"`gate=FIRST,LAST` in seconds; or leave them out with {dropping(clipped)}"
        )
    return Faults(missing, dead, clipped, outlying, contradictions, cautions)


def screened(
    recording: Recording, grid: Grid | None, insist: bool, doubt: Callable[[str], None] = errors.caution
) -> Recording:
    """The recording less its dead pings, if `examine` finds no contradiction, and facing the grid.

    Traced values cannot be examined.
    """
    if grid is not None and not traced(recording.sonar, grid):
        recording = recording.replace(sonar=geometry.facing(recording.sonar, grid))
    if insist or traced(recording, grid):
        return recording
    return judged(recording, examine(recording, grid), False, doubt)


def judged(
    recording: Recording, faults: Faults, insist: bool | None, doubt: Callable[[str], None] = errors.caution
) -> Recording:
    """Refuses the contradictions, or if the user insists only warns of them, and leaves out the dead pings."""
    for words in faults.contradictions:
        errors.contradiction(words, insist)
    for words in faults.cautions:
        doubt(f"{words}.")
    return recording.keeping(~np.isin(np.arange(recording.sonar.pings), faults.dead)) if len(faults.dead) else recording
