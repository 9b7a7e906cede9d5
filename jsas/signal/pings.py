"""Brings a recording's pings onto the devices, and puts predicted ones back among them."""

import jax
import jax.numpy as jnp
import numpy as np

from jsas import geometry, parallel
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array, traced
from jsas.recording import Recording
from jsas.signal import conditioning
from jsas.sonar import Sonar

BLOCK = 2**21  # samples that each device holds at once


def most(samples: int) -> int:
    """How many pings the devices can hold."""
    return max(BLOCK // samples, 1) * parallel.device_count()


def blocks(rows: np.ndarray, samples: int) -> list[np.ndarray]:
    """Pings in nearly equal blocks of at most that many, the longest first."""
    return np.array_split(rows, -(-len(rows) // most(samples)))


def measured_rows(recording: Recording) -> np.ndarray:
    """The indices of the measured pings, of which there must be some."""
    if traced(recording.measured):
        raise InputError("which pings are `measured` is planned on the host, so cannot be traced. Trace only `echoes`.")
    rows = np.flatnonzero(np.asarray(recording.measured))
    if not len(rows):
        raise InputError("no ping is measured. Check `measured`, and any options that drop pings.")
    return rows


def load(
    recording: Recording, rows: np.ndarray | None = None, count: int | None = None, samples: slice | None = None
) -> Recording:
    """Some pings (by default the measured ones), spread over the devices, each process reading only its own.

    They may be cut to some `samples`. Real ones lose their constant offset. They are padded to `count`, and to a
    multiple of the device count, with silent pings marked as not measured.
    """
    rows = measured_rows(recording) if rows is None else rows
    count = count or len(rows)
    count += -count % parallel.device_count()
    padded, real = np.pad(rows, (0, count - len(rows)), "edge"), np.arange(count) < len(rows)
    dtype = np.complex64 if np.iscomplexobj(recording.echoes) else np.float32
    sonar, cut = recording.sonar.select(padded), samples or slice(None)
    sonar = cropped(sonar, samples) if samples else sonar
    if traced(recording.echoes):
        echoes = jnp.where(real[:, None], conditioning.centred(recording.echoes[padded])[:, cut], 0).astype(dtype)
        return Recording(echoes, sonar, real)

    source = parallel.to_host(recording.echoes) if isinstance(recording.echoes, jax.Array) else recording.echoes

    def read(slots: np.ndarray) -> np.ndarray:
        own = padded[slots][real[slots]]
        block = source[own, cut] if dtype == np.complex64 else conditioning.centred(source[own])[:, cut]
        more = len(slots) - len(own)
        return np.asarray(np.pad(block, ((0, more), (0, 0))) if more else block, dtype)

    return Recording(parallel.place_rows(read, np.arange(count), (sonar.samples,)), sonar, real)


@jax.jit
def over_peak(echoes: Array) -> tuple[Array, Array]:
    """Scaled to a peak of 1, so that their powers suit float32 in any unit; and that peak."""
    peak = jnp.maximum(jnp.abs(echoes).max(), 1e-30)
    return echoes / peak, peak


def window(sonar: Sonar, grid: Grid, margin: int = 8) -> slice:
    """The samples that echoes from the grid can touch. Its length is rounded up, so that it seldom changes."""
    earliest, latest = geometry.reach(sonar, grid)
    first, last = (
        max(int(earliest.min()) - margin, 0),
        min(int(latest.max()) + len(sonar.pulse) + margin, sonar.samples),
    )
    if last <= first:
        raise InputError("the grid lies wholly outside the record. Check its extent, and the start time.")
    length = min(-(-(last - first) // 32) * 32, sonar.samples)
    first = min(first, sonar.samples - length)
    return slice(first, first + length)


def reached(sonar: Sonar, grid: Grid) -> np.ndarray:
    """[pings, samples]: 1 where 99.9% of the energy of any echo from the grid lies, give or take a cell."""
    energy, (low, high) = np.cumsum(abs(np.asarray(sonar.pulse)) ** 2), sonar.band()
    first, last = np.searchsorted(energy / energy[-1], [5e-4, 1 - 5e-4])
    (earliest, latest), cell = geometry.reach(sonar, grid), float(sonar.sample_rate) / max(high - low, 1e-9)
    samples = np.arange(sonar.samples)
    return ((samples >= earliest[:, None] + first - cell) & (samples <= latest[:, None] + last + cell)).astype(
        np.float32
    )


def cropped(sonar: Sonar, samples: slice) -> Sonar:
    """The sonar that records only these samples."""
    start_time = sonar.start_time + samples.start / sonar.sample_rate
    return sonar.replace(start_time=start_time, samples=samples.stop - samples.start)


def filled(recording: Recording, predicted: Array) -> Array:
    """The recording's own rows, untouched, where it has them, and elsewhere `predicted`, of the same kind."""
    if traced(recording.echoes, predicted):
        return jnp.where(recording.measured[:, None], recording.echoes[:], of_kind(predicted, recording.echoes))
    rows, predicted = measured_rows(recording), parallel.to_host(predicted)
    echoes = of_kind(predicted, recording.echoes)
    echoes = echoes.astype(np.result_type(recording.echoes.dtype, np.float32))
    echoes[rows] = parallel.share_rows(lambda own: np.asarray(recording.echoes[own], echoes.dtype), rows, echoes[0])
    return echoes


def of_kind(echoes: Array, like: Array) -> Array:
    """What the receiver would record of analytic echoes: their real part, if `like` is real."""
    return echoes if np.iscomplexobj(like) else echoes.real
