"""What is wrong with a recording: clipped, dead and outlying pings, and a direct path that belies the geometry."""

import dataclasses

import numpy as np
from scipy import ndimage

from jsas import geometry, waveform
from jsas.errors import listed
from jsas.recording import Recording

BLOCK = 2**21  # samples read at once


@dataclasses.dataclass(frozen=True)
class Faults:
    """Ping indices, from 0, and the direct path's lateness in samples (None if it was not heard)."""

    missing: np.ndarray
    dead: np.ndarray
    clipped: np.ndarray
    outlying: np.ndarray
    direct_path: float | None
    tolerance: float

    def messages(self) -> list[str]:
        """One sentence for each fault."""
        kinds = {"not measured": self.missing, "dead": self.dead, "clipped": self.clipped, "outlying": self.outlying}
        lines = [
            f"{len(rows)} {kind}: pings {listed(rows)}"
            + (". Leave them out with --drop." if rows is not self.missing else "")
            for kind, rows in kinds.items()
            if len(rows)
        ]
        if self.direct_path is not None and abs(self.direct_path) > self.tolerance:
            lines.append(
                f"the direct path arrives {self.direct_path:+.1f} samples from where the geometry puts it. "
                "Check the sensors' positions and the group delay."
            )
        return lines


def _clipped(block: np.ndarray) -> np.ndarray:
    """Whether four or more samples sit at each of a ping's two extremes, or eight at one. Noise does not repeat so."""
    values = block.real
    span = np.ptp(values, axis=1, keepdims=True)
    counts = [(abs(values - extreme(1, keepdims=True)) <= 1e-6 * span).sum(1) for extreme in (values.max, values.min)]
    return (np.minimum(*counts) >= 4) | (np.maximum(*counts) >= 8)


def examine(recording: Recording) -> Faults:
    """Reads the echoes once, a block at a time."""
    sonar, measured = recording.sonar, np.asarray(recording.measured)
    rows, levels, clipped = np.flatnonzero(measured), [], []
    for block in np.array_split(rows, -(-len(rows) * sonar.samples // BLOCK)) if len(rows) else ():
        echoes = np.asarray(recording.echoes[block])
        levels.append(echoes.std(1))
        clipped.append(_clipped(echoes))
    level = np.concatenate([*levels, []])
    dead = level <= 1e-3 * np.median(level) if len(rows) else level > 0
    # A glint is loud too, but builds over neighbouring pings.
    decibels = 20 * np.log10(level[~dead])
    excess = abs(decibels - ndimage.median_filter(decibels, 5, mode="mirror"))
    outlying = excess > max(10, 8 * np.median(excess)) if len(excess) else excess > 0
    low, high = sonar.band()
    cell = float(sonar.sample_rate) / max(high - low, 1e-9)
    faulty = np.concatenate([*clipped, np.zeros(0, bool)]) & ~dead
    parts = np.flatnonzero(~measured), rows[dead], rows[faulty], rows[~dead][outlying]
    return Faults(*parts, _direct_path(recording, rows[~dead]), 0.6 * cell)


def _towers(envelopes: np.ndarray, pulse: int) -> bool:
    """Whether the peak is 12 dB above all later echoes. What a background leaves of a direct path is not."""
    later = envelopes[:, int(np.median(envelopes.argmax(1))) + 2 * pulse :]
    return bool(np.median(envelopes.max(1)) > 4 * np.median(later.max(1, initial=0)))


def _direct_path(recording: Recording, rows: np.ndarray) -> float | None:
    """How late the loudest arrival is, if every ping has it alike, early in the record, as a direct path would be."""
    rows = rows[:: max(len(rows) // 64, 1)]
    sonar = recording.sonar.select(rows)
    if len(rows) < 3 or np.array_equal(sonar.tx, sonar.rx):
        return None
    expected = geometry.as_samples(sonar, np.linalg.norm(sonar.tx - sonar.rx, axis=1))
    envelopes = abs(np.asarray(waveform.matched_filter(np.asarray(recording.echoes[rows]), sonar.pulse)))
    lateness = envelopes.argmax(1) - expected
    steady = np.median(abs(lateness - np.median(lateness))) <= 1 and _towers(envelopes, len(sonar.pulse))
    early = np.median(expected) >= 0 and np.median(envelopes.argmax(1)) < np.median(expected) + 2 * len(sonar.pulse)
    return float(np.median(lateness)) if steady and early else None
