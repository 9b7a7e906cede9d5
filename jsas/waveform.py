"""Pulses, analytic signals and matched filtering."""

import jax.numpy as jnp
import numpy as np

from jsas.pytree import Array


def fft_length(minimum: int) -> int:
    """The least even length of at least `minimum` that has no prime factor above 5.

    >>> fft_length(1101)
    1152
    """
    odd = (3**a * 5**b for a in range(7) for b in range(5))
    return min(n << max((-(-minimum // n) - 1).bit_length(), 1) for n in odd)


def lfm(
    start: Array | float = 30e3,
    stop: Array | float = 10e3,
    duration: Array | float = 1e-3,
    sample_rate: Array | float = 100e3,
    *,
    taper: Array | float = 0.1,
    phase: Array | float = 0.0,
    carrier: Array | float | None = None,
    samples: int | None = None,
) -> Array:
    """A linear chirp under a Tukey window: w(t) cos(2π(start t + (stop - start) t² / 2 duration) + phase).

    Args:
      start, stop: the first and last frequency, Hz.
      duration: s.
      sample_rate: Hz.
      taper: the share of the pulse that the window's two ramps take.
      phase: rad; -π/2 gives a sine.
      carrier: if given, the pulse is complex, and basebanded about this frequency in Hz.
      samples: the length of the result, by default `duration * sample_rate`. Give it to trace or
        differentiate those two; samples after the pulse's end are zero.

    Returns:
      [samples], differentiable in every other argument.
    """
    n = jnp.arange(round(float(duration * sample_rate)) if samples is None else samples, dtype=float)
    last = duration * sample_rate - 1
    ramp = jnp.minimum(n, last - n) / jnp.maximum(taper * last / 2, 1e-6)
    window = jnp.where(taper > 0, jnp.sin(jnp.pi / 2 * ramp.clip(0, 1)) ** 2, n < last + 0.5)
    t = n / sample_rate
    first = start if carrier is None else start - carrier
    angle = 2 * jnp.pi * t * (first + (stop - start) * t / (2 * duration)) + phase
    return window * (jnp.cos(angle) if carrier is None else jnp.exp(1j * angle))


def band_limited_impulse(band: Array, sample_rate: float, carrier: float = 0.0) -> np.ndarray:
    """The shortest pulse [odd] that is flat over a band [2] in Hz, and peaks at 1 on its middle sample. On the host."""
    low, high = np.subtract(band, carrier) / sample_rate
    half = int(min(6 / (high - low), 2**15))  # its edges then take about a fifth of the band
    n = np.arange(-half, half + 1)
    pulse = np.sinc((high - low) * n) * np.kaiser(len(n), 4) * np.exp(1j * np.pi * (low + high) * n)
    return pulse if carrier else pulse.real


def analytic_spectrum(signal: Array, length: int) -> Array:
    """The FFT [..., length] of a zero-padded signal; one-sided and doubled if the signal is real."""
    spectrum = jnp.fft.fft(signal, length)
    if jnp.iscomplexobj(signal):
        return spectrum
    k = np.arange(length)
    gain = np.where((k == 0) | (2 * k == length), 1, 2 * (2 * k < length))
    return spectrum * jnp.broadcast_to(gain.astype(spectrum.dtype), spectrum.shape)


def analytic(signal: Array) -> Array:
    """The analytic signal along the last axis, zero-padded so that its ends do not meet."""
    samples = signal.shape[-1]
    return jnp.fft.ifft(analytic_spectrum(signal, fft_length(2 * samples)))[..., :samples]


def matched_filter(echoes: Array, pulse: Array) -> Array:
    """Correlates echoes [..., samples] with the analytic pulse, so that an echo peaks where it starts."""
    samples = echoes.shape[-1]
    length = fft_length(samples + 2 * len(pulse))
    spectra = jnp.fft.fft(echoes, length)
    return jnp.fft.ifft(spectra * jnp.broadcast_to(analytic_spectrum(pulse, length).conj(), spectra.shape))[
        ..., :samples
    ]


def band(pulse: Array, sample_rate: Array, carrier: Array | float = 0.0) -> tuple[float, float]:
    """The lowest and highest frequency, Hz, at which the pulse is within 6 dB of its peak. On the host."""
    length = fft_length(max(4 * len(pulse), 2048))
    frequency = np.fft.fftfreq(length, 1 / float(sample_rate))
    level = abs(np.fft.fft(np.asarray(pulse), length)) * (np.iscomplexobj(pulse) | (frequency >= 0))
    inside = frequency[level >= level.max() / 2] + float(carrier)
    return float(inside.min()), float(inside.max())
