"""Brings a recording's pings onto the devices, and puts predicted ones back among them."""

import jax.numpy as jnp
import numpy as np

from jsas import conditioning, geometry, parallel
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array
from jsas.recording import Recording
from jsas.sonar import Sonar


def measured_rows(recording: Recording) -> np.ndarray:
    """The indices of the measured pings, of which there must be some."""
    rows = np.flatnonzero(np.asarray(recording.measured))
    if not len(rows):
        raise InputError("no ping is measured. Check `measured`, and any options that drop pings.")
    return rows


def load(recording: Recording, rows: np.ndarray | None = None, count: int | None = None) -> Recording:
    """Some pings (by default the measured ones), spread over the devices, each process reading only its own.

    Real ones lose their constant offset. They are padded to `count`, and to a multiple of the device count,
    with silent pings marked as not measured.
    """
    rows = measured_rows(recording) if rows is None else rows
    count = count or len(rows)
    count += -count % parallel.device_count()
    padded, real = np.pad(rows, (0, count - len(rows)), "edge"), np.arange(count) < len(rows)
    dtype = np.complex64 if np.iscomplexobj(recording.echoes) else np.float32

    def read(slots: np.ndarray) -> np.ndarray:
        block = np.zeros((len(slots), recording.sonar.samples), dtype)
        block[real[slots]] = conditioning.centred(np.asarray(recording.echoes[padded[slots][real[slots]]]))
        return block

    echoes = parallel.place_rows(read, np.arange(count), (recording.sonar.samples,))
    return Recording(echoes, recording.sonar.select(padded), real)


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


def cropped(sonar: Sonar, samples: slice) -> Sonar:
    """The sonar that records only these samples."""
    start_time = sonar.start_time + samples.start / sonar.sample_rate
    return sonar.replace(start_time=start_time, samples=samples.stop - samples.start)


def filled(recording: Recording, predicted: Array) -> np.ndarray:
    """The recording's own rows, untouched, where it has them, and elsewhere `predicted`, of the same kind."""
    rows, predicted = measured_rows(recording), parallel.to_host(predicted)
    echoes = predicted if np.iscomplexobj(recording.echoes) else predicted.real
    echoes = echoes.astype(np.result_type(recording.echoes.dtype, np.float32))
    echoes[rows] = parallel.share_rows(lambda own: np.asarray(recording.echoes[own], echoes.dtype), rows, echoes[0])
    return echoes


def of_kind(echoes: Array, like: Array) -> Array:
    """What the receiver would record of analytic echoes: their real part, if `like` is real."""
    return echoes if jnp.iscomplexobj(like) else echoes.real
