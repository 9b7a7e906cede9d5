"""Scores for images, with and without a ground truth. Each states its convention."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsas.errors import InputError
from jsas.pytree import Array
from jsas.surface import Mesh, Surface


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


class SurfaceErrors(NamedTuple):
    """Of one surface against another.

    Attributes:
      chamfer_mm: the mean distance from each to the nearest point of the other, averaged over both ways.
      iou: the volume that both enclose, over that which either does.
      normal_degrees: the mean angle between the normals at those nearest points.
    """

    chamfer_mm: float
    iou: float
    normal_degrees: float


def surface_errors(estimate: Mesh, truth: Mesh) -> SurfaceErrors:
    """From 10,000 places on each to patches a 300th of the other's size. Volumes are counted on 64³ places."""
    from scipy.spatial import KDTree

    corners = np.concatenate([estimate.vertices, truth.vertices])
    surfaces = [Surface.of_mesh(own, own.size / 300) for own in (estimate, truth)]
    places = np.stack(
        np.meshgrid(*(np.linspace(*ends, 129)[1::2] for ends in zip(corners.min(0), corners.max(0), strict=True))), -1
    )
    distances, angles, insides = [], [], [_encloses(own, places) for own in (estimate, truth)]
    for own, other in (surfaces, surfaces[::-1]):
        some = np.random.default_rng(0).choice(len(own.areas), 10_000, p=own.areas / own.areas.sum(dtype=float))
        apart, nearest = KDTree(other.points, compact_nodes=False).query(own.points[some])
        distances.append(apart.mean())
        angles.append(np.arccos((own.normals[some] * other.normals[nearest]).sum(1).clip(-1, 1)).mean())
    iou = (insides[0] & insides[1]).sum() / max((insides[0] | insides[1]).sum(), 1)
    return SurfaceErrors(float(1e3 * np.mean(distances)), float(iou), float(np.rad2deg(np.mean(angles))))


def _encloses(mesh: Mesh, places: np.ndarray) -> np.ndarray:
    """Whether each place of a lattice [y, x, z, 3] is inside, by the area that faces down below it, less that up."""
    first, step = places[0, 0, 0], places[1, 1, 1] - places[0, 0, 0] + 1e-30
    surface = Surface.of_mesh(mesh, step[:2].min() / 3)
    edges = [first[k] + step[k] * (np.arange(65) - (1 if k == 2 else 0.5)) for k in range(3)]
    crossed = np.histogramdd(
        np.asarray(surface.points), edges, weights=-np.asarray(surface.areas * surface.normals[:, 2])
    )[0]
    return crossed.cumsum(2) > step[0] * step[1] / 2


def best_chamfer(volume: Array, positions: Array, truth: Mesh) -> tuple[float, float]:
    """The least Chamfer distance, mm, of the voxels at positions [..., 3] above any threshold; and that, over the peak.

    The truth picks the threshold, so this flatters the volume.
    """
    from scipy.spatial import KDTree

    sizes, surface = np.abs(np.ravel(volume)), Surface.of_mesh(truth, truth.size / 100)
    levels, sizes = np.linspace(0.05, 0.95, 19), sizes / (sizes.max() or 1)
    points, sizes = np.reshape(positions, (-1, 3))[kept := sizes >= min(levels[0], sizes.max())], sizes[kept]
    outward = KDTree(surface.points).query(points)[0]

    def chamfer(level: float) -> float:
        back = KDTree(points[above := sizes >= min(level, sizes.max())]).query(surface.points)[0]
        return float(500 * (outward[above].mean() + np.average(back, weights=surface.areas)))

    return min((chamfer(level), round(float(level), 2)) for level in levels)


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
