"""Echoes that do not match their pulse, carrier or layout.

Each test sets the stated reading against others, on a few pings. Noise favours none, and so contradicts nothing.
"""

import numpy as np
import scipy.fft

from jsas import geometry
from jsas.grid import Grid
from jsas.pytree import Array
from jsas.sonar import Sonar

SHARPER = 1.3  # sound recordings of any scene tried stay under 1.1; a reversed chirp on points gives 3 or more
SIGNIFICANT = 4  # standard errors


def _spectrum(pulse: Array, length: int) -> np.ndarray:
    """With a peak of 1. A circular filter keeps noise even along the record, whatever its phase."""
    folded = np.pad(pulse, (0, -len(pulse) % length)).reshape(-1, length).sum(0)
    spectrum = scipy.fft.fft(folded) * (np.iscomplexobj(pulse) | (np.fft.fftfreq(length) > 0))
    return (spectrum / (abs(spectrum).max() or 1)).astype(np.complex64)


def _spectra(echoes: np.ndarray) -> np.ndarray:
    """With the record's ends faded, since they would meet in a click."""
    edge = np.minimum(np.arange(echoes.shape[1]) + 1, np.arange(echoes.shape[1], 0, -1)) / (echoes.shape[1] / 40 + 1)
    faded = echoes * np.sin(np.pi / 2 * edge.clip(0, 1), dtype=np.float32) ** 2
    return scipy.fft.fft(faded, scipy.fft.next_fast_len(echoes.shape[1]))


def compressed(echoes: np.ndarray, sonar: Sonar) -> np.ndarray:
    """Through a matched filter whose gain is 1 within the band, or 2 for real echoes, whose size it then keeps."""
    spectra = scipy.fft.fft(echoes)
    return scipy.fft.ifft(spectra * _spectrum(sonar.pulse, echoes.shape[1]).conj()) * (2 - np.iscomplexobj(echoes))


def out_of_band(echoes: np.ndarray, sonar: Sonar) -> np.ndarray:
    """What lies 30 dB or more down the pulse's spectrum."""
    size = abs(_spectrum(sonar.pulse, echoes.shape[1]))
    size = size if np.iscomplexobj(echoes) else np.maximum(size, np.roll(size[::-1], 1))
    return scipy.fft.ifft(scipy.fft.fft(echoes) * (size < 0.03))


def compressed_peak(sonar: Sonar) -> float:
    """Of a lone echo, against its own peak, or 1 if it grows, as a chirp's does."""
    pulse = np.pad(sonar.pulse, (0, len(sonar.pulse)))[None]
    return min(float(abs(compressed(pulse, sonar)).max() / abs(pulse).max()), 1.0)


def _sharpness(spectra: np.ndarray, pulses: np.ndarray) -> np.ndarray:
    """[pulses, pings]: the logarithm of the normalised fourth power of the compressed echoes."""
    power = abs(scipy.fft.ifft(spectra * pulses.conj()[:, None], overwrite_x=True)) ** 2
    power /= power.mean(2, keepdims=True) + np.float32(1e-30)
    return np.log(np.einsum("fps,fps->fp", power, power) + 1e-30)


def _leads(gains: np.ndarray) -> bool:
    """Whether logarithms of ratios, one for each ping, show a clear gain. A few pings must show a larger one."""
    error = max(gains.std(), 0.1) / np.sqrt(len(gains))
    return bool(np.median(gains) > max(np.log(SHARPER), SIGNIFICANT * error))


def _other_pulses(sonar: Sonar, stated: np.ndarray) -> dict[str, np.ndarray]:
    """Spectra that the pulse might have instead, by what to say if one compresses the echoes better."""
    size = abs(stated)
    reverse = "its chirp reversed. Reverse `pulse` in time" + (
        ", or if I and Q are swapped or of the other sign, conjugate `echoes`" * sonar.basebanded
    )
    others = {reverse: stated.conj()}
    if sonar.basebanded:
        words = "I and Q of the other sign. Conjugate `echoes`, or if the pulse is what was reversed, `pulse`"
        others[words] = _spectrum(sonar.pulse.conj(), len(stated))
    low, high = sonar.band()
    others[f"no chirp: they seem to be compressed already. Give `band={low:.6g},{high:.6g}` in place of the pulse"] = (
        size
    )
    # A chirp of another length leaves a quadratic phase, here in half-turns at the band's edges.
    frequency = np.fft.fftfreq(len(stated), 1 / float(sonar.sample_rate)) + float(sonar.carrier)
    edges = ((2 * frequency - low - high) / max(high - low, 1e-9)) ** 2
    for turns in (sign * 2.0**k for k in range(7) for sign in (1, -1)):
        if (seconds := 4 * abs(turns) / max(high - low, 1e-9)) < len(stated) / float(sonar.sample_rate) / 2:
            words = f"a chirp {'up' if turns < 0 else 'down'} of about {1e3 * seconds:.2g} ms added to it. "
            words += "Check the duration and band of `pulse`, and that it is at `sample_rate`; "
            words += "give a `band` only for compressed echoes"
            others[words] = stated * np.exp(1j * np.pi * turns * edges).astype(np.complex64)
    return others


def _wrong_pulse(spectra: np.ndarray, sonar: Sonar, stated: np.ndarray) -> str:
    others = _other_pulses(sonar, stated)
    pulses = np.stack([stated, *others.values()])
    scores = _sharpness(spectra, pulses)
    best = int(np.median(scores, 1).argmax())
    if not best or not _leads(scores[best] - scores[0]):
        return ""
    # Clicks are sharpest with no compression, but spill out of the band, or if from the electronics, never change.
    power = (abs(spectra) ** 2).mean(0)
    near = (abs(stated) > 0.1) | (np.roll(abs(stated[::-1]), 1) > 0.1)
    beside = np.convolve(near, np.ones(max(near.sum() // 4, 1)), "same").astype(bool) & ~near
    if (
        (pulses[best] == abs(stated)).all()
        and beside.any()
        and np.median(power[beside]) > np.median(power[abs(stated) > 0.5]) / 5
    ):
        return ""
    changing = spectra - spectra.mean(0)
    if len(spectra) > 2 and np.linalg.norm(changing * stated) > 0.02 * np.linalg.norm(spectra * stated):
        scores = _sharpness(changing, pulses[[0, best]])
        if not _leads(scores[1] - scores[0]):
            return ""
    return f"the echoes do not match the pulse, but match it with {list(others)[best - 1]}"


def _transposed(spectra: np.ndarray, columns: np.ndarray, stated: np.ndarray) -> str:
    def likeness(own: np.ndarray) -> tuple[np.ndarray, float]:
        """How much better the pulse compresses than its reverse, and the share of the energy that is in its band."""
        scores, power = _sharpness(own, np.stack([stated, stated.conj()])), (abs(own) ** 2).sum(0)
        return scores[0] - scores[1], float(power[near].sum() / (power.sum() + 1e-30))

    near = (abs(stated) > 0.1) | (np.roll(abs(stated[::-1]), 1) > 0.1)
    (by_row, row_share), (by_column, column_share) = likeness(spectra), likeness(_spectra(columns))
    in_band = column_share > max(0.9, near.mean() + 0.25, row_share + 0.25)
    if in_band or _leads(by_column - max(np.median(by_row), 0)):
        return "the columns of `echoes` hold the pulse, and its rows do not. Transpose it to [pings, samples]"
    return ""


def _elsewhere(echoes: np.ndarray, sonar: Sonar) -> str:
    """Whether what comes and goes along the record lies elsewhere than the pulse's band, which is all but empty."""
    (low, high), rate = sonar.band(), float(sonar.sample_rate)
    length = int(np.clip(4 * rate / max(high - low, 1e-9), 16, 1024))
    if echoes.shape[1] < 6 * length:
        return ""
    segments = echoes[:, : echoes.shape[1] // length * length].reshape(len(echoes), -1, length)
    power = abs(scipy.fft.fft(segments * np.hanning(length).astype(np.float32))) ** 2
    peaks, floors = np.median(power.max(1), 0), np.median(power.mean(0), 0)
    frequency = np.fft.fftfreq(length, 1 / rate)
    frequency = frequency + float(sonar.carrier) if np.iscomplexobj(echoes) else abs(frequency)
    inside, strong = (
        abs(frequency - (low + high) / 2) <= max(high - low, 2 * rate / length) / 2,
        peaks > peaks.max() / 4,
    )
    top = peaks.argmax()
    # A thump or a drift is a narrow line at 0 Hz, and a room's rumble never stops.
    wide = np.ptp(frequency[strong]) >= (high - low) / 2 or abs(frequency[top]) > 2 * rate / length
    # Another source, such as a pinger, does not matter if the band has echoes of its own, at other times.
    own = power[..., inside].sum(2)
    apart = np.median(abs(own.argmax(1) - power[..., top].argmax(1))) > 2 + len(sonar.pulse) / length
    echoing = apart and np.median(own.max(1) / (np.median(own, 1) + 1e-30)) > 10
    if wide and not echoing and peaks[top] > 30 * floors[top] and np.median(peaks[inside]) < peaks[top] / 100:
        return (
            f"the echoes lie near {frequency[top] / 1e3:.3g} kHz, but the pulse covers {low / 1e3:.3g} to "
            f"{high / 1e3:.3g} kHz. Check that `pulse` is this recording's, at its `sample_rate`, and that echoes and "
            "pulse are both real, or both basebanded about the same `carrier`"
        )
    return ""


def _complex_offset(echoes: np.ndarray) -> str:
    if not np.iscomplexobj(echoes) or echoes.shape[1] < 32:
        return ""
    parts = echoes[:, : echoes.shape[1] // 8 * 8].reshape(len(echoes), 8, -1).mean(2)
    offset = np.median(parts.real, 1) + 1j * np.median(parts.imag, 1)
    steady = np.median(abs(parts - offset[:, None]), 1) < abs(offset) / 4
    if np.mean(steady & (abs(offset) ** 2 > 0.05 * np.mean(abs(echoes) ** 2, 1))) > 0.5:
        return "I and Q have a constant offset, which images as rings. Take off each ping's mean: `remove_mean=True`"
    return ""


def _one_sided(echoes: np.ndarray, sonar: Sonar) -> str:
    """Whether the pulse swings both ways, and the echoes do not."""
    if np.iscomplexobj(echoes) or sonar.basebanded:
        return ""
    (low, high), swing = (
        np.median(np.quantile(echoes - echoes.mean(1, keepdims=True), [0.02, 0.98], 1), 1),
        np.ptp(sonar.pulse),
    )
    if min(sonar.pulse.max(), -sonar.pulse.min()) > swing / 3 and high > -5 * low:
        return "`echoes` never swing below their floor, so seem to be magnitudes. Save the waveforms, with their phase"
    if (
        abs(sonar.pulse.mean()) > 0.45 * swing
        and len(sonar.pulse) > 16
        and -low > high / 2 > 0
        and sonar.band()[0] == 0
        and abs(np.diff(np.sign(np.diff(sonar.pulse)))).sum() != 2
    ):
        return "`pulse` has an offset as large as its swing, or is a time axis. Save the waveform, about zero"
    return ""


def _wrong_sign(spectra: np.ndarray, sonar: Sonar, stated: np.ndarray) -> str:
    """Whether an echo's phase turns the wrong way as its envelope moves from one ping to the next."""
    cross = spectra[1::2] * spectra[::2].conj() * abs(stated) ** 2
    if not float(sonar.carrier) or len(cross) < 12:
        return ""
    turn, values = (2j * np.pi * np.fft.fftfreq(len(stated))).astype(np.complex64), scipy.fft.ifft(cross)
    lag = np.fft.fftfreq(len(stated))[abs(values).argmax(1)] * len(stated)
    for _ in range(4):  # Newton's method, on the logarithm of the envelope
        angles = np.outer(np.float32(lag), turn.imag)
        terms = cross * (np.cos(angles) + 1j * np.sin(angles))
        value, slope, bend = ((terms * power).sum(1) for power in (1, turn, turn * turn))
        first = slope / (value + 1e-30)
        lag -= (first.real / np.minimum((bend / (value + 1e-30) - first**2).real, -1e-6)).clip(-0.5, 0.5)
    seconds = lag / float(sonar.sample_rate) + np.diff(sonar.start_time)[::2]
    phase, expected = np.angle(value), 2 * np.pi * sonar.carrier * seconds
    right, wrong = (np.sum(1 - np.cos(phase + sign * expected)) for sign in (1, -1))
    # Pings that differ by the same amount, as an array's may, are one piece of evidence and not many.
    if wrong < min(right / 5, 0.3 * len(phase), len(phase) * (1 - abs(np.exp(1j * phase).mean())) / 2) > 0.01:
        return "the echoes' phase turns against their delay, as if `carrier` were negative. Conjugate them and `pulse`"
    return ""


def contradiction(echoes: np.ndarray, sonar: Sonar, columns: np.ndarray) -> str:
    """What the echoes of successive pairs of pings show to be wrong, if anything. `columns` are of a square array."""
    if echoes.shape[1] < 16:
        return ""
    # Part of a chirp, cut off by the end of the record, looks like another pulse.
    power, end = (abs(echoes) ** 2).mean(0), max(len(sonar.pulse) // 8, 1)
    cut, spectra = max(power[:end].mean(), power[-end:].mean()) > 4 * power.mean(), _spectra(echoes)
    stated = _spectrum(sonar.pulse, spectra.shape[1])
    return (
        (_transposed(spectra, columns.astype(np.complex64), stated) if len(columns) else "")
        or _complex_offset(echoes)
        or _one_sided(echoes, sonar)
        or _elsewhere(echoes, sonar)
        or ("" if cut else _wrong_pulse(spectra[::2], sonar, stated))
        or _wrong_sign(spectra, sonar, stated)
    )


def direct_path(echoes: np.ndarray, sonar: Sonar, grid: Grid | None) -> str:
    """Whether the loudest arrival, if it is early and alike in every ping as a direct path is, belies the geometry."""
    if len(echoes) < 6 or np.array_equal(sonar.tx, sonar.rx):
        return ""
    expected, pulse = geometry.as_samples(sonar, np.linalg.norm(sonar.tx - sonar.rx, axis=1)), len(sonar.pulse)
    if np.median(expected) < 0:
        return ""
    envelopes = abs(compressed(echoes, sonar))
    arrival, lateness = np.median(envelopes.argmax(1)), envelopes.argmax(1) - expected
    # What a background leaves of a direct path does not tower over the later echoes.
    towers = np.median(envelopes.max(1)) > 4 * np.median(envelopes[:, int(arrival) + 2 * pulse :].max(1, initial=0))
    early = arrival < min(np.median(expected) + 2 * pulse, geometry.reach(sonar, grid)[0].min() if grid else np.inf)
    late, (low, high) = np.median(lateness), sonar.band()
    if towers and early and np.median(abs(lateness - late)) <= 1 and abs(late) * (high - low) > 0.6 * sonar.sample_rate:
        return (
            f"the direct path arrives {late:+.1f} samples from where the geometry puts it. "
            "Check the sensors' positions and the group delay"
        )
    return ""
