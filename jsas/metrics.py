"""Scores for images, with and without a ground truth. Each states its convention."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsas.errors import InputError
from jsas.pytree import Array


def stretched(image: Array) -> Array:
    """The magnitude, stretched from its own minimum and maximum to [0, 1]. PSNR, SSIM and LPIPS compare these."""
    size = abs(jnp.asarray(image))
    return (size - size.min()) / jnp.maximum(size.max() - size.min(), jnp.finfo(jnp.float32).tiny)


def _pair(estimate: Array, truth: Array) -> tuple[Array, Array]:
    if estimate.shape != truth.shape:
        raise InputError(f"the estimate is {estimate.shape} and the truth {truth.shape}. Put them on one grid.")
    return stretched(estimate), stretched(truth)


@jax.jit
def psnr(estimate: Array, truth: Array) -> Array:
    """-10 log10 of the mean squared difference between the `stretched` images, dB.

    >>> round(float(psnr(np.array([0, 0.6, 1]), np.array([0, 1, 2]))), 1)
    24.8
    """
    return -10 * jnp.log10(jnp.mean(jnp.subtract(*_pair(estimate, truth)) ** 2))


@jax.jit
def ssim(estimate: Array, truth: Array) -> Array:
    """Wang et al.'s SSIM of the `stretched` images: an 11-pixel Gaussian window with σ = 1.5, a data range of 1,
    population covariances, and the mean over windows that lie wholly inside. A volume's slices are averaged."""
    import dm_pix

    return dm_pix.ssim(*(own[..., None] for own in _pair(estimate, truth))).mean()


@jax.jit
def lpips(estimate: Array, truth: Array, weights: Any) -> Array:
    """Zhang et al.'s LPIPS (VGG-16, version 0.1) of the `stretched` 2D images, as grey pictures at their own size.

    `weights` comes from `jsas.io.lpips.load`.
    """
    grey = 2 * jnp.stack([stretched(estimate), stretched(truth)])[..., None] - 1
    x, total = (grey - jnp.array([[[[-0.030, -0.088, -0.188]]]])) / jnp.array([[[[0.458, 0.448, 0.450]]]]), 0.0
    for block, (layers, head) in enumerate(weights):
        if block:
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        for kernel, bias in layers:
            layout = "NHWC", "OIHW", "NHWC"
            x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, layout, precision=lax.Precision.HIGHEST)
            x = jax.nn.relu(x + bias[None, None, None])
        unit = x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-10)
        total += ((unit[0] - unit[1]) ** 2).mean((0, 1)) @ head
    return jnp.asarray(total)


def coherence(a: Array, b: Array) -> float:
    """|⟨a, b⟩| / (|a| |b|): 1 for images that differ only by a complex gain."""
    a, b = np.asarray(a, complex), np.asarray(b, complex)
    return float(abs(np.vdot(a, b)) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-300))


def held_out_error(predicted: Array, echoes: Array) -> float:
    """The energy of the error in predicted pings over that of the true ones, dB. Predicting silence scores 0."""
    predicted, echoes = np.asarray(predicted, complex), np.asarray(echoes, complex)
    return float(20 * np.log10((np.linalg.norm(predicted - echoes) + 1e-300) / np.linalg.norm(echoes)))


class PointResponse(NamedTuple):
    """Of a line through a peak. A figure that the line is too short to give is NaN.

    Attributes:
      resolution_mm: the full width at -3 dB.
      peak_sidelobe_db: the highest value beyond the first minimum on either side, against the peak.
      integrated_sidelobe_db: the energy beyond those minima, against that between them.
    """

    resolution_mm: float
    peak_sidelobe_db: float
    integrated_sidelobe_db: float


def point_response(image: Array, pitch: float, axis: int = -1) -> PointResponse:
    """Measures the brightest point of an image along an axis whose pixels are `pitch` metres apart.

    Power is interpolated linearly, so the main lobe should be several pixels wide.
    """
    power = abs(np.asarray(image, complex)) ** 2
    peak: list[Any] = list(np.unravel_index(power.argmax(), power.shape))
    centre, peak[axis] = peak[axis], slice(None)
    line = power[tuple(peak)] / max(power.max(), 1e-300)
    width, main, lobes = 0.0, -1.0, [np.zeros(0)]
    for side in (line[centre:], line[centre::-1]):
        below = int(np.argmax(side < 0.5))
        width += below - (0.5 - side[below]) / (side[below - 1] - side[below]) if below else np.nan
        rising = np.flatnonzero(np.diff(side[below:]) >= 0)
        end = below + rising[0] + 1 if len(rising) else len(side)
        main, lobes = main + side[:end].sum(), [*lobes, side[end:]]
    beyond = np.concatenate(lobes)
    ratios = [beyond.max(), beyond.sum() / main] if len(beyond) and main > 0 else [np.nan, np.nan]
    return PointResponse(float(width * abs(pitch) * 1e3), *(float(10 * np.log10(r + 1e-30)) for r in ratios))
