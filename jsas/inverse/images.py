"""What the methods that start from an image share: that image and its blur, and whether its scene is positive."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float, Inexact

from jsas import losses, operators, parallel
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.inverse import forming
from jsas.kernels import fourier
from jsas.operators import blur
from jsas.options import Options, option
from jsas.pytree import Array, traced
from jsas.recording import Image, Recording
from jsas.result import Result
from jsas.signal import pings, spectra


class OfImage(Options):
    """The options of every such method."""

    psf: Any = option(None)


class Signed(OfImage):
    """And of those that may find a positive scene."""

    reflectivity: Literal["auto", "positive", "complex"] = option("auto", "What kind of scene to fit.")


def smoothed(spectrum: Float[Array, " *shape"], bins: np.ndarray) -> Float[Array, " *shape"]:
    """By a Gaussian whose spread along each axis is so many bins, wrapping round."""
    waves = np.ix_(*(np.fft.fftfreq(n) * own for n, own in zip(spectrum.shape, bins, strict=True)))
    window = np.exp(-2 * np.pi**2 * sum(own**2 for own in waves)).astype(np.float32)
    return jnp.abs(fourier.ifft(fourier.fft(spectrum, *spectrum.shape) * window, *spectrum.shape))


@partial(jax.jit, static_argnums=1)
def gain_of(kernel: Inexact[Array, "..."], shape: tuple[int, ...]) -> Float[Array, " *shape"]:
    """The smoothed magnitude of a centred kernel's spectrum, on the bins of an image of this shape."""
    for axis, n in enumerate(shape):
        lags = np.arange(kernel.shape[axis]) - kernel.shape[axis] // 2
        kept = np.flatnonzero(abs(lags) < n / 2)
        taper = (np.cos(np.pi * lags[kept] / n) ** 2).astype(np.float32)
        kernel = kernel.take(kept, axis) * np.expand_dims(taper, [k for k in range(len(shape)) if k != axis])
    return smoothed(jnp.abs(fourier.fft(kernel, *shape)), np.full(len(shape), 1.5))


@jax.jit
def phase_of(image: Image) -> tuple[Array, Array, Array]:
    """How nearly an image is a real one turned through an angle, from 0 to 1; that angle; and its skewness's sign."""
    mask = jnp.ones(image.grid.shape, bool) if image.mask is None else image.mask
    values = jnp.where(mask, jax.lax.stop_gradient(image.values), 0) + 0j
    values = values / (abs(values).max() + 1e-30)
    values = (values - values.sum() / mask.sum()) * mask
    square = (values**2).sum() / (losses.power(values).sum() + 1e-30)
    phase = jnp.angle(square) / 2
    return abs(square), phase, jnp.sign(((values * jnp.exp(-1j * phase)).real ** 3).sum())


class Blurred(NamedTuple):
    """An image that is zero outside its `mask`, its PSF, and the operator that makes it from a scene."""

    image: Image
    mask: Float[Array, " *shape"]
    psf: Complex[Array, "..."]
    operator: operators.Operator
    positive: bool

    @classmethod
    def create(cls, image: Image, psf: Array | None, positive: bool, exact: bool = False) -> "Blurred":
        """With one PSF, from the image's sonar unless it is given, or if `exact`, with backproject ∘ simulate."""
        if image.sonar is None and (psf is None or exact):
            raise InputError("this image does not carry its sonar, so there is no exact operator. Give `psf=PSF`.")
        grid, mask = (
            image.grid,
            np.ones(image.grid.shape, np.float32) if image.mask is None else image.mask.astype(np.float32),
        )
        psf = (
            blur.psf(grid, image.sonar, weighting=image.weighting) if psf is None and image.sonar else jnp.asarray(psf)
        ).astype(np.complex64)
        inner = (
            operators.DelayAndSum(grid, image.sonar, image.weighting) @ operators.Simulate(grid, image.sonar)
            if exact and image.sonar
            else operators.Convolve(psf)
        )
        values = jnp.where(mask > 0, image.values, 0).astype(np.complex64)
        return cls(
            image.replace(values=values), mask, psf, operators.Scale(mask) @ inner @ operators.Scale(mask), positive
        )

    @property
    def peak(self) -> Float[Array, ""]:
        """Of the image's magnitude, in units of which problems are posed."""
        peak = jnp.abs(self.image.values).max()
        return jnp.where(peak > 0, peak, 1)

    def result(self, scene: Inexact[Array, " *shape"], settings: dict | None = None, **more: Any) -> Result:
        """With the image that the scene predicts."""
        scene, predicted = parallel.to_host((scene * self.mask, self.operator(scene)))
        kind = {"reflectivity": "positive" if self.positive else "complex"}
        return Result(scene, predicted, settings=(settings or {}) | kind, **more)


def _heard(image: Image, source: Recording) -> Image:
    """With the response that the echoes show. A PSF holds the pulse twice, so each takes its square root."""
    loaded = pings.load(source)
    echoes = loaded.echoes[:, pings.window(loaded.sonar, image.grid)]
    echoes, weights = pings.over_peak(echoes)[0], loaded.measured.astype(np.float32)
    taps = spectra.response(echoes, loaded.sonar, weights, spectra.flat(loaded.sonar), 0.5)
    assert image.sonar is not None
    return image.replace(sonar=operators.Filter(taps).within(image.sonar))


def solved(
    source: Recording | Image, grid: Grid, options: Signed, solve: Callable[[Blurred], Result], exact: bool = False
) -> Result:
    """`solve` for a positive scene or a complex one. With `auto`, it is positive if the image is nearly real.

    If that cannot be known, because the image is traced, the result's scene is complex either way, and it has no field.
    """
    image = forming.image_of(source, grid) if isinstance(source, Recording) else source

    def run(positive: bool) -> Result:
        own = _heard(image, source) if isinstance(source, Recording) and not positive else image
        return solve(Blurred.create(own, options.psf, positive, exact))

    def branch(positive: bool) -> Result:
        result = run(positive)
        settings = {name: value for name, value in result.settings.items() if name != "sparsity"}
        return result.replace(
            scene=jnp.asarray(result.scene, np.complex64), field=None, settings=settings | {"reflectivity": "auto"}
        )

    if options.reflectivity != "auto":
        return run(options.reflectivity == "positive")
    positive = is_positive(image)
    return (
        jax.lax.cond(positive, partial(branch, True), partial(branch, False))
        if traced(positive)
        else run(bool(positive))
    )


def is_positive(image: Image) -> Array:
    """Seen from all round, a positive scene gives an image that is nearly real."""
    coherence, phase, _ = phase_of(image)
    return (coherence > 0.55) & (abs(phase) < 0.35)
