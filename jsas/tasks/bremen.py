"""Successive approximation (de Heering et al., 1994): scene ← P(scene + (image - PSF * scene) / max H).

P clips a positive scene at zero. The PSF's spectrum H is clipped at zero too: that of a few pings, cut to the grid,
dips below, and each such frequency would grow without end.
"""

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from jsas import train
from jsas.grid import Grid
from jsas.inverse import images
from jsas.kernels import fourier
from jsas.operators import blur
from jsas.options import Method, option
from jsas.pytree import Array, traced
from jsas.recording import Image, Recording
from jsas.result import Result

_STEPS = {False: optax.sgd(1.0), True: optax.chain(optax.sgd(1.0), optax.keep_params_nonnegative())}


class Options(images.Signed):
    """With nothing to clip, only stopping early holds noise back, so a complex scene takes 10 steps, not 100."""

    steps: int | None = option(None, "Of the fit.", 1)


def _with_blur(gain: Array, mask: Array, scene: Array) -> tuple[Array, Array]:
    blurred = fourier.ifft(fourier.fft(scene * mask, *gain.shape) * gain, *gain.shape)
    return scene * mask, blurred[tuple(map(slice, scene.shape))]


def _potential(image: Array, both: tuple[Array, Array]) -> Array:
    """The function whose gradient is PSF * scene - image."""
    return (both[0].conj() * (both[1] / 2 - image)).real.sum()


def deconvolve(source: Recording | Image, grid: Grid, options: Options, monitor: train.Monitor | None) -> Result:
    """Gradient descent on a potential, with steps of 1."""

    def solve(blurred: images.Blurred) -> Result:
        gain = jax.nn.relu(blur.transfer(blurred.psf, blur.lengths_for(grid.shape, blurred.psf.shape)).real)
        top, steps = gain.max() + 1e-30, options.steps or (100 if blurred.positive else 10)
        forward, loss = (
            Partial(_with_blur, gain / top, blurred.mask),
            Partial(_potential, blurred.image.values / blurred.peak),
        )
        start = jnp.zeros(grid.shape, jnp.float32 if blurred.positive else jnp.complex64)
        fit = train.fit(
            train.Problem(jnp.asarray, forward, loss),
            start,
            _STEPS[blurred.positive],
            steps,
            monitor=monitor,
            name="bremen",
        )
        if options.reflectivity == "auto" and traced(fit.losses):  # the number of steps is then not known
            return blurred.result(fit.params * blurred.peak / top)
        return blurred.result(fit.params * blurred.peak / top, losses=fit.losses, settings={"steps": steps})

    return images.solved(source, grid, options, solve)


DECONVOLVERS = {"bremen": Method(Options, deconvolve)}
