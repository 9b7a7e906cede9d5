"""Classical deconvolution with one PSF. Descent on pixels is `physical` with a fixed prior: see `methods`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from jsas import imaging, metrics, train, waveform
from jsas.pytree import Array
from jsas.recording import Image
from jsas.tasks import inr
from jsas.tasks.result import Result


def _result(image: Image, psf: Array, scene: Array, positive: bool, losses: Array = None, **settings: Any) -> Result:
    mask = True if image.mask is None else image.mask
    scene = np.asarray(scene.real.clip(0) if positive else scene) * mask
    settings["reflectivity"] = "positive" if positive else "complex"
    return Result(scene, np.asarray(imaging.convolve(scene, psf)) * mask, losses=losses, settings=settings)


def clip(image: Image, psf: Array) -> Result:
    """The image's real part, clipped at zero. It undoes no blur, but takes much of the gain that others report."""
    return _result(image, psf, np.asarray(image.values), True)


def wiener(image: Image, psf: Array, reflectivity: str = "auto", weight: float | None = None) -> Result:
    """scene = image · conj(H) / (|H|² + weight · max |H|²), zero-padded, and clipped if positive.

    By default the weight is the one whose scene, once clipped and cut to the grid, best explains the image.
    """
    positive, shape = inr.is_positive(image, reflectivity), image.grid.shape
    lengths = [waveform.fft_length(max(n + k // 2, k)) for n, k in zip(shape, psf.shape, strict=True)]
    axes = tuple(range(len(shape)))
    padded = np.pad(psf, [(0, n - k) for n, k in zip(lengths, psf.shape, strict=True)])
    gain = np.fft.fftn(np.roll(padded, [-(k // 2) for k in psf.shape], axes))
    spectrum = np.fft.fftn(image.values, lengths, axes)

    def solve(ratio: float) -> Result:
        scene = np.fft.ifftn(spectrum * gain.conj() / (abs(gain) ** 2 + ratio * abs(gain).max() ** 2))
        return _result(image, psf, scene[tuple(map(slice, shape))], positive, weight=float(f"{ratio:.3g}"))

    def misfit(result: Result) -> float:
        return -metrics.coherence(result.predicted, image.values)

    return min(map(solve, np.logspace(-4, 0, 9) if weight is None else [weight]), key=misfit)


def _identity(scene: Array) -> Array:
    return scene


def _residual_potential(psf: Array, target: Array, mask: Array, scene: Array) -> Array:
    """The function whose gradient is PSF * scene - image, for a Hermitian PSF."""
    return (scene.conj() * mask * (imaging.convolve(scene * mask, psf) / 2 - target)).real.sum()


_STEPS = {False: optax.sgd(1.0), True: optax.chain(optax.sgd(1.0), optax.keep_params_nonnegative())}


def bremen(
    image: Image, psf: Array, reflectivity: str = "auto", steps: int | None = None, monitor: train.Monitor | None = None
) -> Result:
    """Successive approximation (de Heering et al., 1994): scene ← P(scene + μ (image - PSF * scene)).

    P clips a positive scene at zero, and μ is 1 / max H. The PSF's spectrum H is clipped at zero too: that of a few
    pings, cut to the grid, dips below, and each such frequency would grow without end.
    With nothing to clip, only stopping early holds noise back, so
    a complex scene takes 10 steps by default, and a positive one 100.
    """
    positive, mask = (
        inr.is_positive(image, reflectivity),
        np.ones(image.grid.shape) if image.mask is None else image.mask,
    )
    whole = np.pad(
        psf,
        [(max(n - 1 - k // 2, 0), max(n - 1 - (k - 1) // 2, 0)) for n, k in zip(mask.shape, psf.shape, strict=True)],
    )
    gain = np.fft.fftn(np.fft.ifftshift(whole)).real.clip(0)
    peak, top = float(abs(image.values).max()) or 1.0, float(gain.max()) or 1.0
    kernel = np.fft.fftshift(np.fft.ifftn(gain / top)).astype(np.complex64)
    loss = Partial(_residual_potential, kernel, np.asarray(image.values / peak, np.complex64), np.float32(mask))
    start, steps = (
        jnp.zeros(image.grid.shape, jnp.float32 if positive else jnp.complex64),
        steps or (100 if positive else 10),
    )
    fit = train.fit(
        train.Problem(_identity, _identity, loss), start, _STEPS[positive], steps, monitor=monitor, name="bremen"
    )
    return _result(image, psf, np.asarray(fit.params) * peak / top, positive, fit.losses, steps=steps)
