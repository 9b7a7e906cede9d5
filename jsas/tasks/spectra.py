"""Short filters estimated from echoes: one that whitens their noise, and one that mimics the transducers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jsas import parallel, waveform
from jsas.kernels import fourier
from jsas.pytree import Array
from jsas.sonar import Sonar


def half_length(sonar: Sonar) -> int:
    """Taps on each side of a filter's middle: enough to resolve a sixth of the band."""
    low, high = sonar.band()
    return int(np.clip(8 * round(0.75 * float(sonar.sample_rate) / max(high - low, 1e-9)), 8, 256))


@partial(jax.jit, static_argnames=("length", "median"))
def _power(echoes: Array, weights: Array, length: int, median: bool) -> Array:
    """The power spectrum [length] of overlapping segments. Their median passes over glints and the direct path."""
    echoes = jnp.pad(echoes, ((0, 0), (0, max(length - echoes.shape[1], 0))))
    starts = np.linspace(0, echoes.shape[1] - length, min(2 * echoes.shape[1] // length, 32)).astype(int)

    def summed(weights: Array, echoes: Array) -> Array:
        segments = echoes[:, starts[:, None] + np.arange(length)] * np.hanning(length)[None, None]
        return (abs(fourier.fft(segments, length)) ** 2 * weights[:, None, None]).sum(0)

    power = parallel.sum_rows(summed, weights, echoes)
    return jnp.median(power, 0) if median else power.mean(0)


def _in_band(sonar: Sonar, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's frequency (its size alone, for real signals), and whether the pulse's band holds it."""
    frequency = np.fft.fftfreq(length, 1 / float(sonar.sample_rate))
    frequency = frequency + float(sonar.carrier) if sonar.basebanded else abs(frequency)
    low, high = sonar.band()
    slack = float(sonar.sample_rate) / length / 2
    return frequency, (low - slack <= frequency) & (frequency <= high + slack)


def _taps(gain: np.ndarray, sonar: Sonar) -> np.ndarray:
    """The zero-phase filter, of odd length, that has about this gain in each bin."""
    half = len(gain) // 2
    taps = np.fft.ifft(gain)[np.arange(-half, half + 1)] * np.hanning(2 * half + 1)
    return taps if sonar.basebanded else taps.real


def whitener(echoes: Array, sonar: Sonar, weights: Array) -> np.ndarray:
    """Lowers frequencies that are noisier than the band, such as a room's rumble, to the band's level."""
    length = 2 * half_length(sonar)
    noise = np.asarray(_power(echoes, weights, length, median=True), float)
    total = np.asarray(_power(echoes, weights, length, median=False), float)
    if not sonar.basebanded:
        noise = np.maximum(noise, np.roll(noise[::-1], 1))
    level = max(np.median(noise[_in_band(sonar, length)[1]]), 1e-4 * total.max(), 1e-30)
    return _taps(np.maximum(noise / level, 1) ** -0.5, sonar)


def response(echoes: Array, sonar: Sonar, weights: Array, exponent: float = 1.0) -> np.ndarray:
    """The magnitude of the transducers' response to a power, on the view that the scene favours no frequency."""
    length = 2 * half_length(sonar)
    frequency, inside = _in_band(sonar, length)
    received = np.asarray(_power(echoes, weights, length, median=False), float)
    sent = np.asarray(_power(np.pad(sonar.pulse, length)[None], np.ones(1), length, median=False), float)
    inside &= sonar.basebanded | (np.fft.fftfreq(length) >= 0)
    order = np.argsort(frequency[inside])
    gain = (received[inside] / sent[inside])[order] ** (exponent / 2) + 1e-30
    return _taps(np.interp(frequency, frequency[inside][order], gain / np.sqrt(np.mean(gain**2))), sonar)


@jax.jit
def filtered(echoes: Array, taps: Array) -> Array:
    """The echoes through a zero-phase filter, of their own length and kind."""
    samples, half = echoes.shape[1], len(taps) // 2
    length = waveform.fft_length(samples + 2 * half)

    def apply(rows: Array, gain: Array) -> Array:
        result = fourier.ifft(fourier.fft(rows, length) * gain[None], length)[:, half : half + samples]
        return result if jnp.iscomplexobj(rows) else result.real

    return parallel.map_rows(apply, echoes, fourier.fft(taps, length))


def shaped(sonar: Sonar, *filters: np.ndarray) -> Sonar:
    """The sonar whose echoes have been through these zero-phase filters."""
    pulse, lead = np.asarray(sonar.pulse), sum(len(taps) // 2 for taps in filters)
    for taps in filters:
        pulse = np.convolve(pulse, taps)
    # The longer pulse starts `lead` samples early, which is the same as listening that much later.
    return sonar.replace(pulse=pulse, start_time=sonar.start_time + lead / sonar.sample_rate)
