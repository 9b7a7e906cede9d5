"""What the echoes say of the sonar itself: its transducers' complex response, and an error of range or phase.

On a circle, any scene can absorb these as a small ring round each scatterer. So they are read off the brightest
points, and kept only if the search finds that a simpler scene then predicts held-out pings better.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Inexact

from jsas import geometry, losses, operators, parallel, planning, waveform
from jsas.grid import Grid
from jsas.inverse.data import Echoes
from jsas.operators import sums
from jsas.pytree import Array
from jsas.signal import spectra
from jsas.sonar import Sonar

PERIODS = 3  # the largest delay looked for, in periods of the band's middle, as for `focus`
PEAKS = 8


class Error(NamedTuple):
    """The echoes come `delay` seconds later than the sonar says, and turned by `phase` rad.

    `sharpest` is the delay that best focuses the image if its phase is free.
    """

    delay: float
    phase: float
    sharpest: float


@jax.jit
def _image(echoes: Array, grid: Grid, sonar: Sonar, delay: Array) -> Array:
    return sums.delay_and_sum(echoes, grid, sonar.replace(start_time=sonar.start_time - delay))


@jax.jit
def _moments(echoes: Array, grid: Grid, sonar: Sonar, delays: Array) -> tuple[Array, Array]:
    """For each delay, Σ I |I|³ and Σ I² |I|² of the image I."""

    def one(delay: Array) -> tuple[Array, Array]:
        power = losses.power(image := _image(echoes, grid, sonar, delay))
        return (image * power**1.5).sum(), (image**2 * power).sum()

    return jax.lax.map(one, delays)


def _sonar(data: Echoes, response: str) -> Sonar:
    return operators.Filter(data.whitener).within(operators.Filter(data.responses[response]).within(data.sonar))


def error_of(data: Echoes, response: str = "flat") -> Error:
    """The least change that makes the image's bright parts sharp and positive: none, phase, delay, or both."""
    (low, high), grid = data.sonar.band(), data.grid.subdivided(planning.refinement(data.sonar, data.grid, 1.5))
    middle, coarse = (low + high) / 2, np.linspace(-PERIODS, PERIODS, 19)
    first, second = parallel.to_host(_moments(data.target * data.valid, grid, _sonar(data, response), coarse / middle))
    # Less their turning at the band's middle, the moments change slowly enough to be interpolated.
    from scipy.interpolate import CubicSpline

    periods = np.linspace(-PERIODS, PERIODS, 1201)
    first, second = (
        CubicSpline(coarse, own * np.exp(-2j * np.pi * k * coarse))(periods) * np.exp(2j * np.pi * k * periods)
        for k, own in ((1, first), (2, second))
    )
    phases, zero = np.angle(second) / 2, len(periods) // 2
    phases = np.angle(np.exp(1j * phases) * np.where((first * np.exp(-1j * phases)).real < 0, -1, 1))
    # An image from one side only moves with the delay, and an error of phase cannot be told from that.
    plain, free = np.where(first.real > 0, second.real, 0), abs(second)
    options: list[tuple] = [
        (plain[zero], zero, 0.0),
        (free[zero], zero, phases[zero]),
        (plain.max(), plain.argmax(), 0.0),
    ]
    options.append((free.max(), free.argmax(), phases[free.argmax()]))
    _, k, phase = next((own for own in options if own[0] >= 0.9 * free.max()), options[0])
    return Error(float(periods[k] / middle), float(phase), float(periods[free.argmax()] / middle))


def _resonance(frequency: np.ndarray, settings: np.ndarray) -> np.ndarray:
    """Two resonators in a row, as a transmitter and a receiver are, each with a frequency and a quality factor."""
    ratios = frequency.clip(1e-3)[:, None] / settings[:2]
    return 1 / (1 + 1j * settings[2:4] * (ratios - 1 / ratios)).prod(1)


def response_of(data: Echoes, modelled: Inexact[Array, "pings samples"]) -> tuple[Inexact[Array, " taps"], float]:
    """The taps that turn some analytic echoes into the data, less any delay, and the share of that which is resonance.

    A resonator is causal, which is what tells its lag from an error of range. It cannot mimic a ring's two echoes.
    """
    from scipy import optimize

    sonar, bins = data.sonar, 2 * spectra.half_length(data.sonar)
    length = bins * -(-waveform.fft_length(sonar.samples + bins) // bins)
    model, heard = (np.fft.fft(parallel.to_host(own) * data.valid, length) for own in (modelled, data.target))
    weight, cross = (abs(model) ** 2).sum(0), (model.conj() * heard).sum(0)
    frequency = (np.fft.fftfreq(length, 1 / float(sonar.sample_rate)) + float(sonar.carrier)) / np.mean(sonar.band())
    inside = (weight > 0.05 * weight.max()) & (frequency > 0)
    root, (low, high) = np.sqrt(weight[inside]), np.divide(sonar.band(), np.mean(sonar.band()))
    seen = cross[inside] / root / (np.linalg.norm(cross[inside] / root) + 1e-30)

    def residual(settings: np.ndarray) -> np.ndarray:
        shape = root * _resonance(frequency[inside], settings) * np.exp(-2j * np.pi * frequency[inside] * settings[4])
        return (seen - shape * np.vdot(shape, seen) / np.vdot(shape, shape)).view(float)

    delays = np.linspace(-PERIODS, PERIODS, 121)
    flat = [np.sum(residual(np.array([1, 1, 0, 0, delay])) ** 2) for delay in delays]
    most, lag = 8 / (high - low), delays[np.argmin(flat)]  # a resonance may be an eighth as wide as the band
    limits = [low / 2, low / 2, 0, 0, -PERIODS - 1], [2 * high, 2 * high, most, most, PERIODS + 1]
    starts = [[1, 1, most / 4, 0.01, lag - 0.3], [(1 + low) / 2, (1 + high) / 2, most / 8, most / 8, lag - 0.3]]
    best = min(
        (optimize.least_squares(residual, start, bounds=limits, max_nfev=60) for start in starts),
        key=lambda fit: fit.cost,
    )
    gain = _resonance(abs(frequency), best.x)
    if not sonar.basebanded:
        gain = np.where(frequency < 0, gain.conj(), gain)
    gain /= np.sqrt(np.sum(abs(gain) ** 2 * weight) / (weight.sum() + 1e-30)) + 1e-30
    taps = np.fft.ifft(gain)[np.arange(-bins // 2, bins // 2 + 1)] * np.minimum(3 * np.hanning(bins + 1), 1)
    taps = taps.astype(np.complex64) if sonar.basebanded else taps.real.astype(np.float32)
    return taps, float(1 - 2 * best.cost / (min(flat) + 0.02)) - 0.02 / (min(flat) + 0.02)


def of_peaks(data: Echoes, delay: float) -> Array:
    """The whitened analytic echoes of the image's brightest few points. One alone would hear the others as ringing."""
    from scipy import ndimage

    grid, sonar = data.grid.subdivided(planning.refinement(data.sonar, data.grid, 1.5)), _sonar(data, "flat")
    image = np.asarray(parallel.to_host(_image(data.target * data.valid, grid, sonar, np.float32(delay))))
    size, reach = abs(image), 2 * np.minimum(3 * planning.cell(sonar, grid), grid.shape).astype(int) + 1
    peaks = ((size == ndimage.maximum_filter(size, reach)) & (size > size.max() / 2)) * image
    order = abs(peaks).argsort(None)[-PEAKS:]
    return sums.simulate(peaks.ravel()[order], np.reshape(grid.positions, (-1, 3))[order], sonar)


def advice(data: Echoes, error: Error, gain: float) -> str:
    """A caution that gives an error's size, and the options that apply it."""
    sonar, middle = data.recording.sonar, geometry.centre(data.grid)
    speed, rays = float(np.mean(sonar.sound_speed)), np.subtract(sonar.world_tracks(), middle)
    path, words, remedies = np.linalg.norm(rays, axis=2).sum(0).mean(), [], []
    if error.delay:
        right, sine = path / (path / speed + error.delay), geometry.look_vectors(sonar, middle)[:, 2].mean()
        height = f", or a height {1e3 * speed * error.delay / sine:+.1f} mm" * bool(abs(sine) > 0.1)
        change = f"{500 * speed * error.delay:+.2g} mm"
        words.append(f"the range changed by {change} (as by a sound speed of {right:.6g} m/s{height})")
        remedies.append(f"`sound_speed={right:.6g}`")
    if error.phase:
        words.append(f"the pulse's phase turned {np.rad2deg(error.phase):+.0f}°")
        remedies.append(f"`phase={np.rad2deg(error.phase):.0f}`")
    how = f"{gain:.2g} dB better" if gain > 0 else "about as well"
    alike = " A round target's radius looks the same as too short a range, so check that first." * (error.delay < 0)
    return (
        f"with {' and '.join(words)}, a simpler scene predicts held-out pings {how}. To apply that, "
        f"read the recording with {' '.join(remedies)}.{alike}"
    )
