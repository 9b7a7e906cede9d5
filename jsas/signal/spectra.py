"""Short filters estimated from echoes: one that whitens their noise, and one that mimics the transducers."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Inexact

from jsas import parallel, waveform
from jsas.kernels import fourier
from jsas.losses import power
from jsas.pytree import Array
from jsas.sonar import Sonar


def half_length(sonar: Sonar) -> int:
    """Taps on each side of a filter's middle: enough to resolve a sixth of the band."""
    low, high = sonar.band()
    return int(np.clip(8 * round(0.75 * float(sonar.sample_rate) / max(high - low, 1e-9)), 8, 256))


def _power(echoes: Array, weights: Array, length: int) -> Array:
    """Power spectra [segments, length] of overlapping segments, summed over pings."""
    echoes = jnp.pad(echoes, ((0, 0), (0, max(length - echoes.shape[1], 0))))
    starts = np.linspace(0, echoes.shape[1] - length, min(4 * echoes.shape[1] // length - 3, 48)).astype(int)

    def summed(weights: Array, echoes: Array) -> Array:
        segments = echoes[:, starts[:, None] + np.arange(length)] * np.hanning(length)[None, None]
        return (power(fourier.fft(segments, length)) * weights[:, None, None]).sum(0)

    return parallel.sum_rows(summed, weights, echoes)


def across_band(sonar: Sonar, length: int) -> np.ndarray:
    """Where each bin of an FFT lies in the pulse's band, from -1 at its bottom to 1 at its top."""
    frequency, (low, high) = np.fft.fftfreq(length, 1 / float(sonar.sample_rate)) + float(sonar.carrier), sonar.band()
    return (2 * frequency - low - high) / (high - low)


def _in_band(sonar: Sonar, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each bin's frequency (its size alone, for real signals), and whether the pulse's band holds it."""
    frequency = np.fft.fftfreq(length, 1 / float(sonar.sample_rate))
    frequency = frequency + float(sonar.carrier) if sonar.basebanded else abs(frequency)
    low, high = sonar.band()
    slack = float(sonar.sample_rate) / length / 2
    return frequency, (low - slack <= frequency) & (frequency <= high + slack)


def taps_for(gain: Array, real: bool) -> Array:
    """The filter, of odd length and centred, that has about this complex gain in each bin."""
    half = len(gain) // 2
    taps = jnp.fft.ifft(gain)[np.arange(-half, half + 1)] * np.hanning(2 * half + 1)
    return taps.real.astype(jnp.float32) if real else taps.astype(jnp.complex64)


def whitener(
    echoes: Inexact[Array, "pings samples"], sonar: Sonar, weights: Float[Array, " pings"]
) -> Inexact[Array, " taps"]:
    """Lowers frequencies that are noisier than the band, such as a room's rumble, to the band's level."""
    length = 2 * half_length(sonar)
    return _whitener(echoes, weights, np.flatnonzero(_in_band(sonar, length)[1]), length, not sonar.basebanded)


@partial(jax.jit, static_argnums=(3, 4))
def _whitener(echoes: Array, weights: Array, band: Array, length: int, real: bool) -> Array:
    segments = _power(echoes, weights, length)
    noise = jnp.median(segments, 0)  # which passes over glints and the direct path
    noise = jnp.maximum(noise, jnp.roll(noise[::-1], 1)) if real else noise
    level = jnp.maximum(jnp.median(noise[band]), 1e-4 * segments.mean(0).max() + 1e-15)
    return taps_for(jnp.maximum(noise / level, 1) ** -0.5, real)


def response(
    echoes: Inexact[Array, "pings samples"],
    sonar: Sonar,
    weights: Float[Array, " pings"],
    taps: Inexact[Array, " taps"],
    exponent: float = 1.0,
) -> Inexact[Array, " taps"]:
    """The magnitude of the transducers' response to a power, on the view that the scene favours no frequency.

    The echoes have already been through the filter `taps`.
    """
    length = 2 * half_length(sonar)
    frequency, inside = _in_band(sonar, length)
    band = np.flatnonzero(inside & (sonar.basebanded | (np.fft.fftfreq(length) >= 0)))
    band, pulse = band[np.argsort(frequency[band])], jnp.convolve(sonar.pulse, taps)
    return _response(echoes, weights, pulse, band, frequency, exponent, not sonar.basebanded)


@partial(jax.jit, static_argnums=6)
def _response(
    echoes: Array, weights: Array, pulse: Array, band: Array, frequency: Array, exponent: Array, real: bool
) -> Array:
    length = len(frequency)
    received, long = _power(echoes, weights, length).mean(0)[band], waveform.fft_length(len(pulse) + length)
    # The pulse's spectrum as the same segments would show it, averaged over where it might fall in them.
    lags, window = np.arange(1 - length, length), np.correlate(np.hanning(length), np.hanning(length), "full")
    lagged = jnp.fft.ifft(power(jnp.fft.fft(pulse / jnp.abs(pulse).max(), long)))[lags] * window
    sent = abs(jnp.fft.fft(lagged[length - 1 :] + jnp.pad(lagged[: length - 1], (1, 0))))[band]
    gain = (received / sent + 1e-15) ** (exponent / 2)
    return taps_for(jnp.interp(frequency, frequency[band], gain / jnp.sqrt(jnp.mean(gain**2))), real)


def flat(sonar: Sonar) -> Inexact[np.ndarray, " taps"]:
    """The filter that changes nothing, as long as the others."""
    return np.eye(1, 2 * half_length(sonar) + 1, half_length(sonar), np.complex64 if sonar.basebanded else np.float32)[
        0
    ]
