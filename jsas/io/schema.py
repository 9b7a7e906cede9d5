"""Named arrays to nouns and back. Every reader ends here, so every format is checked alike."""

from pathlib import Path
from typing import Any

import numpy as np

from jsas import geometry
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.io.files import reading
from jsas.io.overrides import Overrides
from jsas.planning import MOST_PIXELS
from jsas.recording import Image, Recording
from jsas.sonar import Beam, Sonar

MOST_PINGS = 2**24
MOST_SAMPLES = 2**20  # in a record or a pulse; float32 places an echo to 0.06 samples there
BEAM = "heading", "tx_width", "rx_width", "field_of_view"


def _numbers(path: Path, arrays: Any, name: str, default: Any = None, most: int = 3 * MOST_PINGS) -> np.ndarray:
    """A finite numeric array. Its size is checked before it is read."""
    value = arrays.get(name, default)
    if value is None:
        raise InputError(f"{path} has no `{name}`. Add it: docs/formats.md lists what a file needs.")
    if np.size(value) > most:
        raise InputError(f"{path}: `{name}` has {np.size(value)} values, past the limit of {most}. Split the file.")
    array = np.asarray(value)
    if array.dtype.kind not in ("biufc" if name in ("pulse", "image") else "biuf"):
        raise InputError(f"{path}: `{name}` holds {array.dtype}, not real numbers. Save it as floating point.")
    if name != "image" and not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise InputError(f"{path}: `{name}` has a NaN or an infinity in row {row}. Correct it, or drop that ping.")
    return array


def _per_ping(path: Path, arrays: Any, name: str, pings: int, default: Any = None) -> np.ndarray:
    values = _numbers(path, arrays, name, default).ravel()
    if len(values) not in (1, pings):
        raise InputError(f"{path}: `{name}` has {len(values)} values, but `tx` has {pings} pings. Give one for each.")
    return np.broadcast_to(values, pings)


def _scalar(path: Path, arrays: Any, name: str, default: Any = None) -> float:
    value = _numbers(path, arrays, name, default)
    if value.size != 1:
        raise InputError(f"{path}: `{name}` has {value.size} values. Give one.")
    return float(value.item())


def sonar_from(path: Path, arrays: dict[str, Any], samples: int | None, overrides: Overrides) -> Sonar:
    """The sonar that the arrays describe. `samples` is the echoes' length, if there are echoes."""
    arrays = overrides.apply(arrays)
    tx = _numbers(path, arrays, "tx")
    rx = _numbers(path, arrays, "rx", tx)
    if tx.ndim != 2 or tx.shape[1] != 3 or not len(tx) or rx.shape != tx.shape:
        raise InputError(f"{path}: `tx` is {tx.shape} and `rx` is {rx.shape}. Both must be (pings, 3).")
    if not tx.any() and not rx.any() and len(tx) > 1:
        raise InputError(f"{path}: `tx` and `rx` are all zero, which means not measured. Write the positions in.")
    tx, rx = overrides.shifted(tx, rx)
    stated = _scalar(path, arrays, "samples", samples)
    if samples is not None and stated != samples:
        raise InputError(f"{path}: `samples` is {stated:g}, but `echoes` has {samples} columns. Make them agree.")
    if not 1 <= stated <= MOST_SAMPLES:
        raise InputError(
            f"{path}: records of {stated:g} samples are outside the limits of 1 to {MOST_SAMPLES}. Crop them."
        )
    pulse = _numbers(path, arrays, "pulse", most=MOST_SAMPLES)
    if pulse.size != max(pulse.shape, default=1) or not pulse.any():
        raise InputError(f"{path}: `pulse` is {pulse.shape}. It must be one waveform that is not all zero.")
    speed, rate = _per_ping(path, arrays, "sound_speed", len(tx)), _scalar(path, arrays, "sample_rate")
    if speed.min() <= 0 or rate <= 0:
        raise InputError(
            f"{path}: `sound_speed` and `sample_rate` must be above 0. Give --sound_speed or --sample_rate."
        )
    beam = None
    if any(f"beam_{name}" in arrays for name in BEAM[1:]):
        heading = _per_ping(path, arrays, "beam_heading", len(tx), geometry.left_of_track(tx))
        beam = Beam(heading, *(_scalar(path, arrays, f"beam_{name}", 2 * np.pi) for name in BEAM[1:]))
    elif overrides.heading is not None:
        raise InputError(
            f"--heading does not apply to {path}, which has no beam. Give --beam_width or --field_of_view too."
        )
    return Sonar.create(
        tx,
        rx,
        pulse=pulse.ravel(),
        sample_rate=rate,
        samples=int(stated),
        sound_speed=speed,
        start_time=_per_ping(path, arrays, "start_time", len(tx), 0.0),
        carrier=_scalar(path, arrays, "carrier", 0.0),
        beam=beam,
        spreading=bool(_scalar(path, arrays, "spreading", False)),
    )


def sonar_arrays(sonar: Sonar) -> dict[str, Any]:
    """The inverse of `sonar_from`."""
    arrays: dict[str, Any] = dict(zip(("tx", "rx"), sonar.world_tracks(), strict=True))
    for name in ("sound_speed", "start_time", "pulse", "sample_rate", "carrier", "samples", "spreading"):
        arrays[name] = np.asarray(getattr(sonar, name))
    return arrays | {f"beam_{name}": np.asarray(getattr(sonar.beam, name)) for name in (BEAM if sonar.beam else ())}


class CheckedRows:
    """Echoes that stay where they are, on disk or in memory, and are checked as their rows are asked for."""

    def __init__(self, path: Path, source: Any, measured: np.ndarray) -> None:
        self.path, self.source, self.measured = path, source, measured
        self.shape, self.dtype = source.shape, np.result_type(source.dtype, np.float32)

    def __getitem__(self, rows: Any) -> np.ndarray:
        """The rows; those not measured read as zero."""
        rows = np.arange(self.shape[0])[rows]
        wanted, back = np.unique(rows, return_inverse=True)
        block = np.zeros((len(wanted), self.shape[1]), self.dtype)
        slots = np.flatnonzero(self.measured[wanted])
        with reading(self.path, "a recording"):
            for run in np.split(slots, np.flatnonzero(np.diff(wanted[slots]) > 1) + 1) if len(slots) else ():
                block[run] = self.source[wanted[run[0]] : wanted[run[-1]] + 1]
        if not (sound := np.isfinite(block).all(1)).all():
            raise InputError(
                f"{self.path}: `echoes` has a NaN or an infinity in row {wanted[sound.argmin()]}. "
                "Mark that ping false in `measured`, or leave it out with --drop."
            )
        return block[back]


def recording_from(path: Path, arrays: dict[str, Any], overrides: Overrides) -> Recording:
    """The recording that the arrays describe, its echoes not yet read."""
    echoes = arrays.get("echoes")
    if echoes is None or len(echoes.shape) != 2 or echoes.dtype.kind not in "iufc":
        raise InputError(
            f"{path} needs `echoes`, an array of numbers [pings, samples]. docs/formats.md has the layout."
        )
    if "tx" in arrays and np.ndim(arrays["tx"]) == 2 and np.shape(arrays["tx"])[1] == 3:
        pings = np.shape(arrays["tx"])[0]
        if pings != echoes.shape[0]:
            raise InputError(
                f"{path}: `echoes` has {echoes.shape[0]} rows, but `tx` has {pings}. Give one row for each ping."
            )
    sonar = sonar_from(path, arrays, echoes.shape[1], overrides)
    if sonar.basebanded and echoes.dtype.kind != "c":
        raise InputError(
            f"{path}: a carrier or a complex pulse means basebanded data, but `echoes` is real. Correct one."
        )
    measured = _per_ping(path, arrays, "measured", sonar.pings, True).astype(bool)
    return Recording(CheckedRows(path, echoes, measured), sonar, measured)


def image_from(path: Path, arrays: dict[str, Any], overrides: Overrides) -> Image:
    """The image that the arrays describe. With no `x` and `y`, its pixels are one unit apart."""
    values = _numbers(path, arrays, "image", most=MOST_PIXELS)
    if values.ndim not in (2, 3) or not values.size:
        raise InputError(f"{path}: `image` is {values.shape}. It must be [y, x] or [z, y, x].")
    axes = {"z": _numbers(path, arrays, "z", 0.0).ravel()[0]} if values.ndim == 2 else {}
    for name, n in zip("xyz", values.shape[::-1], strict=False):
        axes[name] = axis = _numbers(path, arrays, name, None if "tx" in arrays else np.arange(n)).ravel().astype(float)
        if len(axis) != n:
            raise InputError(f"{path}: `{name}` has {len(axis)} values, but `image` has {n} along it. Make them agree.")
        if n > 1 and not (axis[1] != axis[0] and np.allclose(np.diff(axis), axis[1] - axis[0], rtol=1e-2, atol=0)):
            raise InputError(f"{path}: `{name}` is not evenly spaced. Resample the image on a regular grid.")
    mask = _numbers(path, arrays, "mask", most=MOST_PIXELS).astype(bool) if "mask" in arrays else None
    if mask is not None and (mask.shape != values.shape or not mask.any()):
        raise InputError(
            f"{path}: `mask` is {mask.shape} and `image` is {values.shape}. They must match, with some pixel true."
        )
    values = np.where(True if mask is None else mask, values, 0).astype(np.result_type(values.dtype, np.float32))
    if not np.isfinite(values).all():
        raise InputError(f"{path}: `image` has NaNs or infinities. Mark those pixels false in `mask`.")
    unusable = [
        name
        for name, value in vars(overrides).items()
        if value is not None and ("tx" not in arrays or name == "remove_mean")
    ]
    if unusable:
        raise InputError(f"--{unusable[0]} does not apply to {path}, which is an image. Leave it out.")
    sonar = sonar_from(path, arrays, None, overrides) if "tx" in arrays else None
    return Image(values, Grid.from_axes(**axes), sonar, mask)
