"""A first shape for a solid, straight from its echoes, and the upkeep of signed distances. On the host."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import ndimage, spatial

from jsas import geometry, parallel, waveform
from jsas.grid import Grid
from jsas.pytree import Array
from jsas.signal.spectra import across_band
from jsas.sonar import Sonar
from jsas.surface import Mesh

FINER = 4  # places in a sample at which an echo may be found
MOST_OVERRULED = 64  # pings


def looks(sonar: Sonar, grid: Grid) -> Float[np.ndarray, "pings d"]:
    """Unit vectors from the grid's middle towards each ping, in the order of the grid's axes."""
    vectors = geometry.look_vectors(sonar, geometry.centre(grid))[:, : len(grid.shape)][:, ::-1]
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30)


def first_arrivals(echoes: np.ndarray, sonar: Sonar, grid: Grid) -> tuple[Float[np.ndarray, " pings"], complex, float]:
    """The path, m, of each ping's first clear echo from the grid, or NaN; their usual phase; and the share of noise."""
    early = len(sonar.pulse)  # a pulse may start before the record does
    echoes, start = np.pad(echoes, ((0, 0), (early, 0))), sonar.start_time - early / sonar.sample_rate
    sonar = sonar.replace(samples=sonar.samples + early, start_time=start)
    length, (low, high) = waveform.fft_length(sonar.samples + len(sonar.pulse)), sonar.band()
    across = across_band(sonar, length)
    pulse = np.fft.fft(np.asarray(sonar.pulse), length)  # shaded, so that a sidelobe is not taken for an echo
    shaded = (
        np.cos(np.pi / 2 * across.clip(-1, 1)) ** 2 * pulse.conj() / np.maximum(abs(pulse), 0.3 * abs(pulse).max()) ** 2
    )
    spectra = np.fft.fftshift(np.fft.fft(echoes, length) * shaded, 1)
    sizes, lags = (
        abs(np.fft.ifft(spectra, FINER * length))[:, : FINER * sonar.samples],
        np.arange(FINER * sonar.samples) / FINER,
    )
    earliest, latest = geometry.reach(sonar, grid)
    within = (lags >= earliest[:, None]) & (lags <= latest[:, None])
    power = np.ma.array(sizes**2, mask=~within)
    noise = np.sqrt(power.mean(0)[within.mean(0) >= within.mean(0).max() / 2].min())  # at the quietest range
    least = np.maximum(3.5 * noise, 0.06 * (sizes * within).max(1, keepdims=True))
    # A later and louder echo can swallow the first one's peak, but not its leading edge, which is a Gaussian's.
    loud, rows = within & (sizes > least), np.arange(len(sizes))
    spread, onset = 0.68 * float(sonar.sample_rate) / (high - low), loud.argmax(1)
    onset = (onset + round(0.3 * spread * FINER)).clip(1, sizes.shape[1] - 2)
    slope = np.log((sizes[rows, onset + 1] + 1e-30) / (sizes[rows, onset - 1] + 1e-30)) * FINER / 2
    arrivals = lags[onset] + (spread**2 * slope).clip(0, 2.2 * spread)
    # Where that echo stands alone, its phase at its own peak is the transducers'.
    peak = (((sizes >= np.roll(sizes, -1, 1)) & (lags >= lags[onset, None])).argmax(1)).clip(1, sizes.shape[1] - 2)
    before, at, after = (sizes[rows, peak + k] for k in (-1, 0, 1))
    peaks = lags[peak] + ((after - before) / (2 * (2 * at - after - before) + 1e-30)).clip(-1, 1) / FINER
    cycles = (
        np.outer(peaks, np.fft.fftshift(np.fft.fftfreq(length)))
        + (float(sonar.carrier) * (peaks / float(sonar.sample_rate) + sonar.start_time))[:, None]
    )
    phases = np.exp(1j * np.angle((spectra * np.exp(2j * np.pi * cycles)).sum(1)))
    alone = loud.any(1) / (1 + ((peaks - arrivals) / (0.2 * spread)) ** 2)
    paths = (arrivals / float(sonar.sample_rate) + sonar.start_time) * sonar.sound_speed
    return (
        np.where(loud.any(1), paths, np.nan),
        complex(np.exp(1j * np.angle(phases @ alone))),
        float(noise**2 / (power.mean() + 1e-300)),
    )


@partial(jax.jit, static_argnums=4)
def _carved(points: Array, tx: Array, rx: Array, paths: Array, rank: int) -> Array:
    """The `rank`th greatest depth by which each point [3, n] lies before a ping's first arrival."""

    def add(deepest: list, ping: tuple) -> tuple[list, None]:
        depth = (ping[2] - sum(jnp.sqrt(sum((points[k] - own[k]) ** 2 for k in range(3))) for own in ping[:2])) / 2
        above = [jnp.inf, *deepest[:-1]]
        return [jnp.maximum(own, jnp.minimum(depth, top)) for own, top in zip(deepest, above, strict=True)], None

    return jax.lax.scan(add, [jnp.full_like(points[0], -1e3)] * rank, (tx, rx, paths))[0][-1]


def hull(paths: np.ndarray, sonar: Sonar, grid: Grid) -> Float[np.ndarray, " *shape"] | None:
    """Signed distances to what is left once all that lies before each first arrival is carved away, or None.

    A few pings are overruled at each voxel, since one that misses its first echo carves too deep; and more, if nothing
    would be left.
    """
    if (heard := np.isfinite(paths)).sum() < 3:
        return None
    points, rank = np.reshape(grid.positions, (-1, 3)).T, int(np.clip(heard.sum() // 60, 1, 8))
    while rank <= np.clip(heard.sum() // 4, 1, MOST_OVERRULED):
        depths = _carved(points, *(own[heard] for own in (sonar.tx, sonar.rx, paths)), rank)
        if (found := redistanced(parallel.to_host(depths).reshape(grid.shape), grid)) is not None:
            return found
        rank *= 4
    return None


def border(grid: Grid) -> Float[np.ndarray, " *shape"]:
    """The signed distance of a box just inside the grid. No solid may pass it, so every one is closed."""
    depths = np.ix_(
        *(
            np.minimum(np.arange(n), np.arange(n)[::-1]) * abs(step)
            for n, step in zip(grid.shape, grid.pitch, strict=True)
        )
    )
    return 0.5 * np.abs(grid.pitch).max() - np.minimum.reduce(np.broadcast_arrays(*depths))


def redistanced(values: Float[np.ndarray, " *shape"], grid: Grid) -> Float[np.ndarray, " *shape"] | None:
    """True distances to the same zeros, less any speck or bubble; or None if nothing is left."""
    pitch, inside = np.abs(grid.pitch).max(), (values < 0) & (border(grid) < 0)
    labels = ndimage.label(inside)[0]
    inside = ndimage.binary_fill_holes(inside & (np.bincount(labels.ravel()) >= 2**values.ndim)[labels])
    if not inside.any():
        return None
    values = np.where(inside == (values < 0), values, np.where(inside, -pitch, pitch))
    plain = grid.replace(frame=None)
    tree = spatial.KDTree(Mesh.of_distance(values, plain).vertices[:, : values.ndim])
    far = np.minimum(tree.query(plain.positions[..., : values.ndim], distance_upper_bound=6 * pitch)[0], 6 * pitch)
    # Beside the surface, its own values place it far better than the nearest vertex does.
    own, trusted = (
        abs(values) / (np.linalg.norm(np.gradient(values, *np.abs(grid.pitch)), axis=0) + 1e-30),
        (2 - far / pitch).clip(0, 1),
    )
    return np.maximum(
        np.where(inside, -1, 1) * (trusted * np.minimum(own, far) + (1 - trusted) * far), border(grid)
    ).astype(np.float32)
