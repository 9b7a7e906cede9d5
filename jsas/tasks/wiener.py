"""A Wiener filter, and merely clipping: the baselines that fit nothing."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jsas import losses, train
from jsas.grid import Grid
from jsas.inverse import images
from jsas.kernels import fourier
from jsas.operators import blur
from jsas.options import Method, option
from jsas.pytree import Array, traced
from jsas.recording import Image, Recording
from jsas.result import Result


class Options(images.Signed):
    """By default the weight is the one whose scene, once clipped and cut to the grid, best explains the image."""

    weight: float | None = option(None, "The noise ratio. Default: chosen from the data.", 1e-12)


@partial(jax.jit, static_argnums=4)
def _filtered(image: Array, psf: Array, operator: Callable, ratios: Array, positive: bool) -> tuple[Array, Array]:
    lengths = blur.lengths_for(image.shape, psf.shape)
    gain = blur.transfer(psf, lengths)
    matched, power = fourier.fft(image, *lengths) * gain.conj(), losses.power(gain)

    def scene(ratio: Array) -> Array:
        whole = fourier.ifft(matched / (power + ratio * power.max()), *lengths)[tuple(map(slice, image.shape))]
        return jax.nn.relu(whole.real) if positive else whole

    def likeness(ratio: Array) -> Array:
        predicted = jax.lax.stop_gradient(operator(scene(ratio)))
        return abs((predicted.conj() * image).sum()) / (jnp.linalg.norm(predicted) + 1e-30)

    best = ratios[jax.lax.map(likeness, ratios).argmax()]
    return scene(best), best


def wiener(source: Recording | Image, grid: Grid, options: Options, _: train.Monitor | None) -> Result:
    """scene = image · conj(H) / (|H|² + weight · max |H|²), zero-padded, and clipped if positive."""
    ratios = jnp.float32(np.logspace(-4, 0, 9) if options.weight is None else [options.weight])

    def solve(blurred: images.Blurred) -> Result:
        scene, ratio = _filtered(
            blurred.image.values / blurred.peak, blurred.psf, blurred.operator, ratios, blurred.positive
        )
        return blurred.result(
            scene * blurred.peak, settings={"weight": ratio if traced(ratio) else float(f"{ratio:.3g}")}
        )

    return images.solved(source, grid, options, solve)


def clip(source: Recording | Image, grid: Grid, options: images.OfImage, _: train.Monitor | None) -> Result:
    """The image's real part, clipped at zero. It undoes no blur, but takes much of the gain that others report."""
    positive = images.Signed(psf=options.psf, reflectivity="positive")
    return images.solved(source, grid, positive, lambda blurred: blurred.result(jax.nn.relu(blurred.image.values.real)))


DECONVOLVERS = {"wiener": Method(Options, wiener), "clip": Method(images.OfImage, clip)}
