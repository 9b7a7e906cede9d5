"""The linear-rail HDF5 data set of Blanford et al. docs/formats.md has the layout."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from jsas import waveform
from jsas.errors import InputError
from jsas.io import tables
from jsas.io.files import find, reading
from jsas.io.overrides import Overrides
from jsas.signal import conditioning

Table = tuple[Path, list[tables.Row], tables.Row | None]

FLOOR = 0.6032  # m: the height of the scene in the rig's frame, which becomes z = 0
FIELD_OF_VIEW = np.deg2rad(120)


def _side_table(path: Path, *names: str) -> Table:
    """The rows and any header of a file beside the scene or in the data set's `characterization data`."""
    folders = [path.parent, *(find(parent, "characterization data") for parent in path.resolve().parents[:2])]
    for folder in filter(None, folders):
        if found := find(folder, *names):
            rows = tables.read_rows(found)
            numeric = [len(row.cells) > 1 and tables.is_numeric(tables.Row(0, row.cells[1:2])) for row in rows]
            first = numeric.index(True) if any(numeric) else len(rows)
            return found, rows[first:], rows[first - 1] if first else None
    raise InputError(f"{path} needs {names[0]}. Put it beside the file, or in `characterization data` one folder up.")


def _cell(table: Table, row: int, column: int, name: str, unit: str) -> float:
    if row > len(table[1]):
        raise InputError(f"{table[0]} has {len(table[1])} data rows, but row {row} must hold {name}. Restore it.")
    if not unit:
        return tables.number(table[0], table[1][row - 1], column, name)
    return tables.quantity(table[0], table[1][row - 1], column, name, unit, table[2])


def _dataset(path: Path, file: h5py.File, name: str, remedy: str = "Download the file again") -> np.ndarray:
    if name not in file:
        raise InputError(f"{path} has no dataset {name}. {remedy}.")
    with reading(path, "HDF5", ValueError):
        return np.asarray(file[name], float)


def _logged(path: Path, file: h5py.File, name: str, pings: int) -> np.ndarray:
    """One value for each ping: the mean over sensors."""
    values = np.atleast_2d(_dataset(path, file, name))
    if pings not in values.shape:
        raise InputError(
            f"{path}: {name} is {values.shape}, but the echoes have {pings} pings. Download the file again."
        )
    return values.mean(0) if values.shape[1] == pings else values.mean(1)


def recognises(path: Path) -> bool:
    """An HDF5 file with the group of non-acoustic data."""
    with reading(path, "HDF5"):
        if not (path.suffix.lower() in (".h5", ".hdf5") and h5py.is_hdf5(path)):
            return False
        with h5py.File(path, "r") as file:
            return isinstance(file.get("na"), h5py.Group) and "echoes" not in file


def read(path: Path, overrides: Overrides) -> dict[str, Any]:
    """A scene as the arrays of a recording, conditioned as the data set's authors do."""
    with h5py.File(path, "r") as file:
        return _read(path, file, overrides)


def _read(path: Path, file: h5py.File, overrides: Overrides) -> dict[str, Any]:
    overrides.allow(path, "a linear-rail scene", "channel", "speaker", "mic", "group_delay")
    settings = _side_table(path, "acquistionParams.csv", "acquisitionParams.csv")
    rate = overrides.sample_rate or _cell(settings, 1, 1, "the sample rate", "Hz")
    delay = (
        _cell(settings, 2, 1, "the group delay", "samples") if overrides.group_delay is None else overrides.group_delay
    )
    start, stop = (_cell(settings, row, 1, f"the {end} frequency", "Hz") for row, end in ((8, "start"), (9, "stop")))
    duration, taper = _cell(settings, 10, 1, "the duration", "s"), _cell(settings, 13, 1, "the Tukey fraction", "")
    if not (rate > 0 and 2 <= duration * rate <= 2**20):
        raise InputError(
            f"{settings[0]}: rows 1 and 10 give a pulse of {duration * rate:g} samples. Restore the rows' order."
        )
    pulse = np.asarray(waveform.lfm(start, stop, duration, rate, taper=taper, phase=-np.pi / 2), float)

    raw = [_dataset(path, file, f"/ch{channel}/ts", "Give a --channel from 1 to 4") for channel in overrides.channels]
    pings = len(raw[0])
    travel = _logged(path, file, "/na/position", pings)[:, None] * [1, 0, 0] - [0, 0, FLOOR]
    celsius = np.full(pings, 20.0) if overrides.knows_speed else _logged(path, file, "/na/temperature", pings)
    if not (np.isfinite(celsius) & (celsius != 0)).all():
        raise InputError(f"{path}: /na/temperature has zeros or NaNs. Give --temperature or --sound_speed.")

    def sensor(row: int) -> list[float]:
        table = _side_table(path, "sensorCoordinates.csv")
        label = "speaker" if row == 1 else str(row - 1)
        labelled = [k for k, own in enumerate(table[1], 1) if tables.key(own.cells[0]).endswith(label)]
        unique = len(labelled) == 1 and any(tables.key(own.cells[0]).endswith("speaker") for own in table[1])
        return [_cell(table, labelled[0] if unique else row, column, "a position", "m") for column in (1, 2, 3)]

    speaker = sensor(1) if overrides.speaker is None else overrides.speaker
    mics = [sensor(1 + c) for c in overrides.channels] if overrides.mic is None else np.reshape(overrides.mic, (-1, 3))
    return {
        "echoes": np.concatenate([conditioning.for_rail(e, delay, len(pulse), min(start, stop), rate) for e in raw]),
        "tx": np.tile(travel + speaker, (len(raw), 1)),
        "rx": np.concatenate([travel + mic for mic in mics]),
        "sound_speed": np.tile(331.6 + 0.61 * celsius, len(raw)),
        "sample_rate": rate,
        "pulse": pulse,
        "beam_heading": np.pi / 2,
        "beam_field_of_view": FIELD_OF_VIEW,
    }
