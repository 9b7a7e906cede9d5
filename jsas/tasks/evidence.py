"""What a physical fit is held against: whitened echoes or a whitened image, and the parts of them to hold out."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from jsas import geometry, imaging, losses
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.kernels import fourier
from jsas.pytree import Array, Pytree
from jsas.recording import Image, Recording
from jsas.sonar import Sonar
from jsas.tasks import pings, spectra
from jsas.tasks.directional import Looks

HELD_OUT = 6  # one ping in this many


class Evidence(Pytree):
    """Data in a form whose noise is about white, and the way from a scene to it.

    Attributes:
      target: the data, divided by `unit` to an RMS near 1.
      unit: so that nothing depends on whether echoes are in volts or in counts.
      valid: weights, broadcast against `target`, that are 0 where it holds nothing.
      grid: where the scene's scatterers lie.
      sonar: the sonar, or None if the image is explained by a PSF.
      looks: for a directional scene.
    """

    target: Array
    unit: Array
    valid: Array
    grid: Grid
    sonar: Sonar | None
    looks: Looks | None

    margins: ClassVar[dict[str, float]] = {}
    """dB by which a prior on a positive scene must win, where held-out data are blind to its faults."""

    def echoes(self, scene: Array) -> Array:
        """The analytic echoes of a scene, or of its looks."""
        assert self.sonar is not None
        return (self.looks.simulate if self.looks else imaging.simulate)(scene, self.grid, self.sonar)

    def predict(self, scene: Array) -> Array:
        """What `target` would be, given the scene."""
        raise NotImplementedError

    def aligned(self, predicted: Array) -> Array:
        """A real scene's prediction, turned through whatever phase the data leave unknown."""
        return predicted

    def folds(self, seed: int) -> np.ndarray:
        """[folds, *valid.shape]: for each fold, 1 where the data are held out."""
        raise NotImplementedError


class Echoes(Evidence):
    """Whitened echoes, cut to the samples that the grid reaches. Whole pings are held out."""

    # Smoothing wins narrowly on texture, at the price of glints that few pings see.
    margins: ClassVar[dict[str, float]] = {"smooth": 0.2}

    def predict(self, scene: Array) -> Array:
        """See `Evidence`."""
        return pings.of_kind(self.echoes(scene), self.target)

    def folds(self, seed: int) -> np.ndarray:
        """Every sixth ping, from several starts where pings are few and one fold would be a noisy judge."""
        count = int(np.sum(self.valid))
        if count < HELD_OUT:
            raise InputError(
                f"only {count} pings are measured: too few to hold some out. At least {HELD_OUT} are needed."
            )
        number = np.arange(len(self.valid))[:, None]
        starts = range(seed, seed + HELD_OUT, 2 if count < 40 else HELD_OUT)
        return np.stack([((number + 3 + start) % HELD_OUT == 0) * self.valid for start in starts])


def from_echoes(recording: Recording, grid: Grid, exponent: float = 1.0) -> tuple[Echoes, dict[str, np.ndarray]]:
    """The evidence, and the transducer responses, raised to `exponent`, that might explain it."""
    loaded = pings.load(recording)
    sonar, valid = loaded.sonar, loaded.measured.astype(np.float32)
    peak = max(float(jnp.max(abs(loaded.echoes))), 1e-30)
    whitener = spectra.whitener(loaded.echoes / peak, sonar, valid)
    samples = pings.window(sonar, grid)
    target = spectra.filtered(loaded.echoes / peak, whitener)[:, samples]
    level = max(float(jnp.sqrt(losses.power(target).mean())), 1e-30)
    sonar = spectra.shaped(pings.cropped(sonar, samples), whitener)
    estimated = spectra.response(target / level, sonar, valid, exponent)
    responses = {"flat": 1.0 * (np.arange(len(estimated)) == len(estimated) // 2), "estimated": estimated}
    return Echoes(target / level, np.float32(peak * level), valid[:, None], grid, sonar, None), responses


class Spectrum(Evidence):
    """An image's spectrum, whitened as if its noise had come from the echoes. Patches of it are held out.

    Each patch was measured by its own angles and frequencies, so it stands in for pings; neighbouring pixels could
    not, since they share their noise.

    Attributes:
      pixels: the image's own grid.
      mask: its pixels that hold data.
      kernel: the PSF, if it takes the place of the exact operator.
      weights: of each bin.
      offset: the unit vector along which a constant added to the image would move `target`.
    """

    pixels: Grid
    mask: Array
    kernel: Array | None
    weights: Array
    offset: Array

    # Sparsity lowers the scene's mean level, which is never held out.
    margins: ClassVar[dict[str, float]] = {"edges": 0.5, "sparse": 0.5}

    def blur(self, scene: Array) -> Array:
        """The image of a scene."""
        if self.sonar is None:
            return imaging.convolve(scene, self.kernel)
        return imaging.delay_and_sum(self.echoes(scene), self.pixels, self.sonar)

    def whiten(self, image: Array) -> Array:
        """An image as `target` holds it."""
        spectrum = fourier.fft(image * self.mask, *image.shape) * (self.weights / image.size**0.5)
        return spectrum - self.offset * (self.offset.conj() * spectrum).sum()

    def predict(self, scene: Array) -> Array:
        """See `Evidence`."""
        return self.whiten(self.blur(scene))

    def aligned(self, predicted: Array) -> Array:
        """Turned to the phase that fits best. That is a minimum, so it adds nothing to the gradient."""
        match = jax.lax.stop_gradient(
            (predicted.conj() * self.target).sum() + 1e-4 * losses.power(self.target).sum() + 1e-12
        )
        return predicted * (match / abs(match))

    def folds(self, seed: int) -> np.ndarray:
        """A tenth of the patches, sparing the lowest frequencies, which nothing else could predict."""
        shape = self.target.shape
        patches = np.random.default_rng(seed).random([-(-n // 2) for n in shape]) < 0.1
        held = patches[np.ix_(*(np.arange(n) // 2 for n in shape))]
        held[np.ix_(*(abs(np.fft.fftfreq(n)) <= 0.04 for n in shape))] = False
        return held[None].astype(np.float32)


def transfer(kernel: Array, shape: tuple[int, ...]) -> np.ndarray:
    """The smoothed magnitude of a centred kernel's spectrum, on the bins of an image of this shape."""
    kernel = np.asarray(kernel)
    for axis, n in enumerate(shape):
        lags = np.arange(kernel.shape[axis]) - kernel.shape[axis] // 2
        taper = np.cos(np.pi * lags / n) ** 2 * (abs(lags) < n / 2)
        waves = np.exp(-2j * np.pi * np.outer(np.fft.fftfreq(n), lags)) * taper
        kernel = np.moveaxis(np.tensordot(waves, kernel, (1, axis)), 0, axis)
    return ndimage.gaussian_filter(abs(kernel), 1.5, mode="wrap")


def from_image(image: Image, kernel: Array | None = None) -> Spectrum:
    """The evidence in an image, explained by `kernel` if that is given, and otherwise by the image's sonar."""
    grid, sonar = image.grid, None
    if kernel is None:
        assert image.sonar is not None
        sonar = pings.cropped(image.sonar, pings.window(image.sonar, grid))
    gain = transfer(imaging.psf(grid, sonar, shape=grid.shape) if sonar else kernel, grid.shape)
    weights = ((gain / gain.max() + 0.02) ** -0.5).astype(np.float32)
    mask = np.ones(grid.shape, bool) if image.mask is None else np.asarray(image.mask)
    offset = np.fft.fftn(mask) * weights
    values = np.where(mask, image.values, 0)
    unit = np.float32(max(np.sqrt(np.mean(abs(values.astype(complex)) ** 2)), 1e-30))
    parts = grid, sonar, None, grid, mask, kernel, weights, (offset / np.linalg.norm(offset)).astype(np.complex64)
    evidence = Spectrum(None, unit, np.ones(grid.shape, np.float32), *parts)
    return evidence.replace(target=jax.jit(Spectrum.whiten)(evidence, values / unit))


def _centred(image: Image) -> np.ndarray:
    values = np.asarray(image.values, complex)[... if image.mask is None else np.asarray(image.mask)]
    return values - values.mean()


def phase_of(image: Image) -> tuple[float, float]:
    """How nearly an image is a real one turned through an angle, from 0 to 1, and that angle, within ±π/2."""
    values = _centred(image)
    square = np.sum(values**2) / max(np.sum(abs(values) ** 2), 1e-300)
    return float(abs(square)), float(np.angle(square) / 2)


def phases(image: Image) -> tuple[float, ...]:
    """The phases that an image's unknown gain might have, if its scene is positive."""
    coherence, phase = phase_of(image)
    if coherence < 0.3:  # a one-sided aperture cannot tell phase from position
        return (0.0,)
    values = (_centred(image) * np.exp(-1j * phase)).real
    # Bright scatterers skew an image upwards; dark pits, or a gain of the other sign, skew it downwards.
    return (phase,) if np.mean(values**3) > 0 else (phase, phase + np.pi)


def refinement(sonar: Sonar, grid: Grid, share: float) -> tuple[int, ...]:
    """Into how many parts to cut a pixel, along each axis, for a pitch of `share` of the resolution.

    Refinement stops where a step would cost more than 2²⁶ pixel-pings.
    """
    resolution = geometry.resolution(sonar, geometry.centre(grid))[::-1][-len(grid.shape) :]
    parts = np.maximum(np.ceil(abs(np.array(grid.pitch, float)) / (share * resolution) - 0.1), 1).astype(int)
    while parts.max() > 1 and parts.prod() * np.prod(grid.shape) * sonar.pings > 2**26:
        parts = np.minimum(parts, parts.max() - 1)
    return tuple(parts.tolist())
