"""What raw echoes need before they can be imaged. Most of it is for the readers of raw formats."""

from pathlib import Path

import numpy as np

from jsas import waveform
from jsas.errors import caution
from jsas.pytree import Array, traced
from jsas.sonar import Sonar

DRIFT = 0.01  # the most by which the sound speed may differ from the background's: 6 °C of air
RUN = 45  # pings over which the drift is taken to be steady


def centred(echoes: Array) -> Array:
    """Real echoes less any constant offset, which is never signal. Basebanded ones carry signal there, and are kept.

    A pulse leaks a little to 0 Hz, so a solid's echo has a mean too. That is not steady along the record, and is kept.
    """
    if np.iscomplexobj(echoes) or echoes.shape[1] < 16:
        return echoes
    echoes = echoes.astype(np.result_type(echoes.dtype, np.float32), copy=False)
    mean = echoes.mean(-1, keepdims=True)
    parts = echoes[:, : echoes.shape[1] // 16 * 16].reshape(len(echoes), 16, -1).mean(-1)
    offset = abs(mean) > 2 * abs(parts - mean).mean(-1, keepdims=True)
    return echoes - mean * offset if traced(offset) or offset.any() else echoes


def _filtered(signals: np.ndarray, gain: np.ndarray) -> np.ndarray:
    return np.fft.irfft(np.fft.rfft(signals, 2 * (len(gain) - 1)) * gain)[..., : signals.shape[-1]]


def _stretched(signals: np.ndarray, origin: float, stretch: float) -> np.ndarray:
    """Signals [..., n] with their times since `origin` divided by 1 + stretch."""
    samples = signals.shape[-1]
    fine = 8 * np.fft.irfft(np.fft.rfft(signals, 2 * samples), 16 * samples)
    low, share = np.divmod(8 * (origin + (np.arange(samples) - origin) * (1 + stretch)).clip(0), 1)
    return fine[..., low.astype(int)] * (1 - share) + fine[..., low.astype(int) + 1] * share


def _run_without_background(echoes: np.ndarray, empty: np.ndarray, band: np.ndarray) -> tuple[np.ndarray, float]:
    """The difference, and the correlation between the two recordings' mean echoes."""
    samples = echoes.shape[1]
    scene, still = _filtered(echoes.mean(0), band), _filtered(empty.mean(0), band)
    if not still.any() or not scene.any():
        return echoes - empty, float(not still.any())
    # The direct path is by far the loudest arrival, and hardly moves; even out the levels so that late echoes count.
    level = np.convolve(scene**2 + still**2, np.hanning(samples // 12 + 3), "same")
    weights, origin = 1 / np.sqrt(level + 1e-9 * level.max()), float(abs(still).argmax())
    stretches = np.linspace(-DRIFT, DRIFT, 2 * int(DRIFT * samples * 2) + 1)
    misfits = [np.sum((weights * (scene - _stretched(still, origin, s))) ** 2) for s in stretches]
    stretch = stretches[np.argmin(misfits)] if min(misfits) < 0.8 * misfits[len(misfits) // 2] else 0.0
    if abs(stretch) > 1e-9:
        empty = _stretched(empty, origin, stretch)

    # What is left is small enough to be linear in the background: its gain and its delay, both varying with time.
    mean, time = empty.mean(0), (np.arange(samples) - origin) / samples
    slope = _filtered(mean, 1j * np.linspace(0, np.pi, len(band)))
    terms = np.stack([mean, time * mean, slope, time * slope, time**2 * slope])
    residue = _filtered(echoes - empty, band)
    # Weighting by the residue's level keeps a centred target, which the background lacks, from steering the fit.
    level = np.convolve((residue**2).mean(0), np.hanning(samples // 12 + 3), "same")
    weights = 1 / np.sqrt(level + 1e-9 * level.max() + 1e-300)
    amounts = np.linalg.lstsq((_filtered(terms, band) * weights).T, residue.mean(0) * weights, rcond=1e-6)[0]
    return echoes - empty - amounts @ terms, float(scene @ still / np.linalg.norm(scene) / np.linalg.norm(still))


def without_background(
    echoes: np.ndarray, empty: np.ndarray, heights: np.ndarray, pulse: np.ndarray, source: str | Path = "the background"
) -> np.ndarray:
    """Echoes [pings, samples] less those of the empty scene, allowing for the air's drift between the two.

    A change of temperature stretches the background in time; subtracted as it is, it leaves rings about the table's
    centre. The stretch and gain are fitted with only a few numbers, so that a centred, round target survives.
    """
    spectrum = abs(np.fft.rfft(pulse, waveform.fft_length(2 * max(echoes.shape[1], len(pulse)))))
    band = np.minimum(2 * spectrum / spectrum.max(), 1) ** 2
    result, likeness = np.empty_like(echoes), []
    for height in np.unique(heights):
        ring = np.flatnonzero(heights == height)
        for run in np.array_split(ring, -(-len(ring) // RUN)):
            result[run], match = _run_without_background(echoes[run].astype(float), empty[run].astype(float), band)
            likeness.append(match)
    if np.median(likeness) < 0.7 and np.any(empty):
        message = f"{source} does not match the scene: their mean echoes correlate by only {np.median(likeness):.2f}."
        caution(f"{message} Check that it was recorded with the same pulse and rig.")
    return result


def without_mean(echoes: np.ndarray, sonar: Sonar, measured: np.ndarray) -> np.ndarray:
    """Echoes less their mean over the measured pings, taken apart for each height and each receiver."""
    placement = np.stack([sonar.tx[:, 2], sonar.rx[:, 2], np.linalg.norm(sonar.rx - sonar.tx, axis=1)], 1)
    groups = np.unique(np.round(placement / 5e-4 + 0.123), axis=0, return_inverse=True)[1].ravel()
    if np.median(np.bincount(groups)) < 8:  # a track that wanders has no rings to tell apart
        groups = np.zeros_like(groups)
    result = echoes.copy()
    for group in np.unique(groups[measured]):
        rows = measured & (groups == group)
        result[rows] -= echoes[rows].mean(0)
    return result


def for_rail(raw: np.ndarray, group_delay: float, pulse: int, lowest: float, rate: float) -> np.ndarray:
    """Removes the mean, the group delay, the direct path (`pulse` samples, then a fade) and sound below the band."""
    from scipy import signal

    samples = raw.shape[1]
    advance = np.exp(2j * np.pi * np.fft.rfftfreq(samples) * group_delay)
    echoes = np.fft.irfft(np.fft.rfft(raw - raw.mean(1, keepdims=True)) * advance, samples)
    echoes *= np.sin(np.pi / 2 * np.clip(np.arange(samples) / pulse - 1, 0, 1)) ** 2
    if lowest >= 5e3:
        taps = signal.remez(2 * round(0.8 * rate / 1e3) + 1, [0, lowest - 2e3, lowest, rate / 2], [0, 1], fs=rate)
        echoes = signal.fftconvolve(echoes, taps[None], "same", axes=1)
    echoes[:, :pulse] = 0
    return echoes.astype(np.float32)
