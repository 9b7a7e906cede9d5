"""Named arrays to nouns and back. Every reader ends here, so every format is checked alike."""

from pathlib import Path
from typing import Any

import numpy as np

from jsas import diagnostics, waveform
from jsas.errors import InputError, naming
from jsas.grid import Frame, Grid
from jsas.io import layout, names, units
from jsas.io.files import reading
from jsas.io.names import BEAM
from jsas.io.overrides import Overrides
from jsas.io.rows import Rows
from jsas.planning import MOST_PIXELS
from jsas.recording import Image, Recording
from jsas.sonar import Beam, Sonar
from jsas.weighting import Weighting

MOST_PINGS = 2**24
MOST_SAMPLES = 2**20  # in a record or a pulse; float32 places an echo to 0.06 samples there
SINCE_VERSION_2 = "transmission", "velocity", "absorption"
UNITS = dict.fromkeys(("tx", "rx", "x", "y", "z"), "m") | dict.fromkeys(("sample_rate", "carrier", "band"), "Hz")
UNITS |= {"sound_speed": "m/s", "start_time": "s", "velocity": "m/s", "absorption": "dB/m"} | {
    f"beam_{name}": "rad" for name in BEAM
}


def _numbers(path: Path, arrays: Any, name: str, default: Any = None, most: int = 3 * MOST_PINGS) -> np.ndarray:
    """A finite numeric array in SI units. Its size is checked before it is read."""
    value = arrays.get(name, default)
    if value is None:
        raise InputError(f"{path} has no `{name}`. Add it: docs/formats.md lists what a file needs.")
    if np.size(value) > most:
        raise InputError(f"{path}: `{name}` has {np.size(value)} values, past the limit of {most}. Split the file.")
    with reading(path, "HDF5"):
        array = np.asarray(value)
    if array.dtype.kind not in ("biufc" if name in ("pulse", "image") else "biuf"):
        raise InputError(f"{path}: `{name}` holds {array.dtype}, not real numbers. Save it as floating point.")
    if name != "image" and not np.isfinite(array).all():
        row = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0, 0]
        raise InputError(f"{path}: `{name}` has a NaN or an infinity in row {row}. Correct it, or drop that ping.")
    return array * units.factor(path, name, getattr(value, "unit", ""), UNITS[name]) if name in UNITS else array


def _scalar(path: Path, arrays: Any, name: str, default: Any = None) -> float:
    value = np.unique(_numbers(path, arrays, name, default))
    if value.size != 1:
        raise InputError(f"{path}: `{name}` has {value.size} values. Give one.")
    return float(value.item())


def _values(path: Path, arrays: dict[str, Any], echoes: Any) -> tuple[Any, dict[str, np.ndarray]]:
    """The echoes, and all else that describes the pings, read, with one row for each."""
    wanted = [name for name in (*names.SONAR, "measured", "filled") if name in arrays]
    values = {k: _numbers(path, arrays, k, most=MOST_SAMPLES if k == "pulse" else 3 * MOST_PINGS) for k in wanted}
    return layout.by_ping(path, echoes, values | {"tx": _numbers(path, arrays, "tx")})


def _beam(path: Path, values: dict[str, np.ndarray], overrides: Overrides) -> Beam | None:
    if not any(f"beam_{name}" in values for name in BEAM[1:]):
        if overrides.heading is not None:
            raise InputError(
                f"--heading does not apply to {path}, which has no beam. Give --beam_width or --field_of_view too."
            )
        return None
    tx_width, rx_width, view = (_scalar(path, values, f"beam_{name}", 2 * np.pi) for name in BEAM[1:])
    return Beam(values.get("beam_heading"), tx_width, rx_width, view)


def _sonar(path: Path, values: dict[str, Any], samples: int, overrides: Overrides) -> Sonar:
    tx, rx = values["tx"], values["rx"]
    if not tx.any() and not rx.any() and len(tx) > 1:
        raise InputError(f"{path}: `tx` and `rx` are all zero, which means not measured. Write the positions in.")
    if not 1 <= samples <= MOST_SAMPLES:
        raise InputError(
            f"{path}: records of {samples} samples are outside the limits of 1 to {MOST_SAMPLES}. Crop them."
        )
    pulse = values.get("pulse")
    if pulse is not None and (pulse.size != max(pulse.shape, default=1) or not pulse.any()):
        raise InputError(f"{path}: `pulse` is {pulse.shape}. It must be one waveform that is not all zero.")
    speed, rate = _numbers(path, values, "sound_speed"), _scalar(path, values, "sample_rate")
    if speed.min() <= 0 or rate <= 0:
        raise InputError(
            f"{path}: `sound_speed` and `sample_rate` must be above 0. Give --sound_speed or --sample_rate."
        )
    tx, rx = overrides.shifted(tx, rx)
    with naming(path):
        sonar = Sonar.create(
            tx,
            rx,
            pulse=None if pulse is None else pulse.ravel(),
            band=_numbers(path, values, "band").ravel() if pulse is None else None,
            sample_rate=rate,
            samples=samples,
            sound_speed=speed,
            start_time=values.get("start_time", 0.0),
            carrier=_scalar(path, values, "carrier", 0.0),
            beam=_beam(path, values, overrides),
            spreading=bool(_scalar(path, values, "spreading", False)),
            transmission=values.get("transmission"),
            velocity=values.get("velocity"),
            absorption=_scalar(path, values, "absorption", 0.0),
        )
    if not overrides.phase:
        return sonar
    turned = np.asarray(waveform.analytic(sonar.pulse), complex) * np.exp(1j * np.deg2rad(overrides.phase))
    return sonar.replace(pulse=turned if sonar.basebanded else turned.real)


def sonar_arrays(sonar: Sonar) -> dict[str, Any]:
    """The arrays that describe a sonar."""
    arrays: dict[str, Any] = dict(zip(("tx", "rx"), sonar.world_tracks(), strict=True))
    for name in ("sound_speed", "start_time", "pulse", "sample_rate", "carrier", "samples", "spreading"):
        arrays[name] = np.asarray(getattr(sonar, name))
    optional = {name: getattr(sonar, name) for name in SINCE_VERSION_2}
    optional |= {
        f"beam_{name}": getattr(sonar.beam, name) for name in (BEAM[sonar.beam.either_side :] if sonar.beam else ())
    }
    return arrays | {name: np.asarray(value) for name, value in optional.items() if value is not None}


def grid_arrays(grid: Grid) -> dict[str, Any]:
    """The arrays that describe a grid."""
    arrays: dict[str, Any] = dict(zip("xyz", grid.world_axes(), strict=True))
    if frame := grid.frame:
        arrays |= {"frame/origin": frame.world("origin"), "frame/angle": np.asarray(frame.angle)}
    if relief := grid.relief:
        arrays |= {
            "relief/x": relief.world("x"),
            "relief/y": relief.world("y"),
            "relief/heights": np.asarray(relief.heights),
        }
    return arrays


def image_arrays(image: Image) -> dict[str, Any]:
    """Those that describe an image, but for its sonar."""
    parts = vars(image.weighting) if image.weighting else {}
    arrays = {"image": image.values, "mask": image.mask} | {f"weighting/{name}": value for name, value in parts.items()}
    return {name: value for name, value in arrays.items() if value is not None} | grid_arrays(image.grid)


def _group(path: Path, arrays: Any, group: str, *required: str) -> dict[str, np.ndarray]:
    """In a .mat or .npz that we wrote, its arrays are called GROUP_NAME."""
    found = {
        name[len(group) + 1 :]: name
        for name in arrays
        if name.startswith((f"{group}/", f"{group}_")) and "@" not in name
    }
    found = found if set(required) & set(found) else {}
    return {
        name: _numbers(path, arrays, found.get(name, f"{group}/{name}"), most=MOST_PIXELS)
        for name in {*found, *required}
        if found
    }


def placed(path: Path, grid: Grid, arrays: Any) -> Grid:
    """With any frame and relief that the arrays hold."""
    if frame := _group(path, arrays, "frame", "origin", "angle"):
        if frame["origin"].size != 3 or frame["angle"].size != 1:
            raise InputError(f"{path}: `frame` takes an `origin` of x, y and z, and one `angle`. Correct it.")
        grid = grid.replace(frame=Frame(frame["origin"].ravel(), frame["angle"].reshape(())).settled())
    relief = _group(path, arrays, "relief", "heights", "x", "y")
    with naming(path):
        return grid.draped(relief["heights"], relief["x"].ravel(), relief["y"].ravel()) if relief else grid


def _weighting(path: Path, arrays: Any, pings: int) -> Weighting | None:
    sizes = {"pings": (pings,), "shade": (5,), "course": (pings,), "edge": (), "sector": (2,), "band": (2,)}
    parts = {
        name: value for name, value in _group(path, arrays, "weighting", "pings", "shade").items() if name in sizes
    }
    if any(value.size != np.prod(sizes[name]) for name, value in parts.items()):
        raise InputError(f"{path}: `weighting` does not suit its {pings} pings. Form the image again.")
    return Weighting(**{name: value.reshape(sizes[name]) for name, value in parts.items()}) if parts else None


def _gated(path: Path, values: dict[str, Any], samples: int, gate: Any) -> tuple[np.ndarray, int]:
    """The first sample [pings] within the gate, and how many samples every ping has from there."""
    start, rate = values.get("start_time", np.zeros(len(values["tx"]))), _scalar(path, values, "sample_rate")
    if gate is None:
        return np.zeros(len(start), int), samples
    first, last = (np.ceil((time - start) * rate - 1e-6).clip(0, samples).astype(int) for time in gate)
    if (last - first).min() < 2:
        raise InputError(
            f"{path}: the gate keeps nothing of the record, which runs from {start.max():.4g} to "
            f"{start.min() + samples / rate:.4g} s. Give `gate=FIRST,LAST` in seconds after the pulse starts."
        )
    return first, int((last - first).min())


def recording_from(path: Path, arrays: dict[str, Any], others: dict[str, Any], overrides: Overrides) -> Recording:
    """The recording that the arrays describe, its echoes not yet read. `others` are the rest of the file's arrays."""
    arrays = overrides.apply(path, arrays)
    if lacking := names.lacking(arrays, others):
        raise InputError(f"{path} is not a whole recording: {lacking}")
    if arrays["echoes"].ndim not in (2, 3) or arrays["echoes"].dtype.kind not in "iufc":
        raise InputError(
            f"{path}: `echoes` is {arrays['echoes'].dtype} {list(arrays['echoes'].shape)}. Save it as plain numbers, "
            "[pings, samples] or [transmissions, receivers, samples]."
        )
    echoes, values = _values(path, arrays, arrays["echoes"])
    if (stated := _scalar(path, values, "samples", echoes.shape[-1])) != echoes.shape[-1]:
        raise InputError(
            f"{path}: `samples` is {stated:g}, but `echoes` has {echoes.shape[-1]} columns. Make them agree."
        )
    first, samples = _gated(path, values, echoes.shape[-1], overrides.gate)
    sonar = _sonar(path, values, samples, overrides)
    names.check_unused(path, arrays, others, sonar.replace(samples=echoes.shape[-1]), overrides.insist)
    if sonar.basebanded and echoes.dtype.kind != "c":
        raise InputError(
            f"{path}: a carrier or a complex pulse means basebanded data, but `echoes` is real. Correct one."
        )
    if not np.isin(measured := values.get("measured", np.ones(sonar.pings)), (0, 1)).all():
        raise InputError(f"{path}: `measured` has values other than 0 and 1. Give a mask, not a list of pings.")
    measured = measured.astype(bool) & overrides.kept(sonar)
    sonar = sonar.replace(start_time=sonar.start_time + first / sonar.sample_rate)
    filled = values["filled"].astype(bool) if "filled" in values else None
    rows: Any = Rows(path, echoes, measured, first, samples, diagnostics.dropping_option(sonar))
    return Recording(rows, sonar, measured, filled)


def image_from(
    path: Path, arrays: dict[str, Any], others: dict[str, Any], overrides: Overrides, lazy: bool = False
) -> Image:
    """The image that the arrays describe. With no `x` and `y`, its pixels are one unit apart.

    If it is `lazy`, values too many to read stay on disk, unchecked.
    """
    lazy = (
        lazy
        and arrays["image"].size > MOST_PIXELS // 32
        and arrays["image"].dtype.kind in "fc"
        and "mask" not in arrays
    )
    values = arrays["image"] if lazy else _numbers(path, arrays, "image", most=MOST_PIXELS)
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
    if not lazy:
        values = np.where(True if mask is None else mask, values, 0).astype(np.result_type(values.dtype, np.float32))
    if not lazy and not np.isfinite(values).all():
        raise InputError(f"{path}: `image` has NaNs or infinities. Mark those pixels false in `mask`.")
    given = {name for name, value in vars(overrides).items() if value is not None} - {"insist"}
    if unusable := sorted(
        given & {"remove_mean", "gate", "drop", "drop_pings", "drop_receivers"} if "tx" in arrays else given
    ):
        raise InputError(f"--{unusable[0]} does not apply to {path}, which is an image. Leave it out.")
    sonar = None
    if "tx" in arrays:
        arrays = overrides.apply(path, arrays)
        described = _values(path, arrays, None)[1]
        sonar = _sonar(path, described, int(_scalar(path, described, "samples")), overrides)
        names.check_unused(path, arrays, others, sonar, overrides.insist)
    return Image(
        values,
        placed(path, Grid.from_axes(**axes), others),
        sonar,
        mask,
        _weighting(path, others, sonar.pings) if sonar else None,
    )
