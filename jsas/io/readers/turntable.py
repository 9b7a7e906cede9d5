"""The AirSAS turntable's CSV folders, in both dialects. docs/formats.md has the layout."""

import dataclasses
import difflib
import re
from pathlib import Path
from typing import Any

import numpy as np

from jsas import waveform
from jsas.errors import InputError, caution, contradiction, listed
from jsas.io import tables, units
from jsas.io.files import find, local
from jsas.io.overrides import Overrides, air_speed
from jsas.signal import conditioning

_FLIGHT = re.compile(r"flight[-_ ]?(\d+)\.csv", re.IGNORECASE)
_COLUMNS = {"flight": "Flight #", "angle": "Angle", "height": "Height", "temp": "Temp", "waveform": "Waveform"}
_UNITS = {"angle": "degrees", "height": "mm", "temp": "°C"}
_CHANNEL = re.compile(r"(?:mic|microphone|ch|chan|channel)(\d+)")
_ALIASES = {"temperature": "temp", "flightno": "flight", "flightnumber": "flight"}


def _required(folder: Path, name: str) -> Path:
    if (path := find(folder, name)) is None:
        raise InputError(f"{folder} has no {name}, which a turntable folder needs. Restore it, or check the path.")
    return path


class _Parameters:
    """The name and value rows of SysParams.csv."""

    def __init__(self, folder: Path) -> None:
        self.path = _required(folder, "SysParams.csv")
        self.rows: dict[str, list[tables.Row]] = {}
        for row in tables.read_rows(self.path):
            if len(row.cells) == 2 and tables.is_numeric(tables.Row(0, row.cells[:1])):  # the value comes first
                row.cells.reverse()
            self.rows.setdefault(tables.key(row.cells[0]).replace("centre", "center"), []).append(row)

    def get(self, name: str, unit: str, remedy: str = "Add the row") -> float:
        rows = self.rows.get(tables.key(name), [])
        if any(len(row.cells) > 2 and row.cells[2].strip()[:1].isdigit() for row in rows):
            raise InputError(
                f"{self.path}, line {rows[0].line}: `{name}` has two values. Keep one, with a decimal point."
            )
        values = {tables.quantity(self.path, row, 1, name, unit) for row in rows}
        if len(values) != 1:
            cause = "rows that disagree for" if values else "no row"
            raise InputError(f"{self.path} has {cause} `{name}`. {'Keep one' if values else remedy}.")
        return values.pop()

    def position(self, name: str, flag: str, given: Any) -> np.ndarray:
        if given is not None:
            return np.asarray(given, float)
        return np.array([self.get(f"{name} {axis}", "m", f"Add it, or give --{flag}=X,Y,Z") for axis in "xyz"])


@dataclasses.dataclass
class _Log:
    """Coordinates.csv, in the order of flight numbers. A temperature that was not logged is NaN."""

    path: Path
    flight: np.ndarray
    angle: np.ndarray
    height: np.ndarray
    temp: np.ndarray
    waveform: np.ndarray

    @classmethod
    def read(cls, folder: Path) -> "_Log":
        path = _required(folder, "Coordinates.csv")
        rows = tables.read_rows(path)
        keys = [[_ALIASES.get(key, key) for key in map(tables.key, row.cells)] for row in rows[:50]]
        start = next((k for k, names in enumerate(keys) if {"flight", "angle", "height"} <= set(names)), None)
        if start is None:
            raise InputError(
                f"{path} has no header with `Flight #`, `Angle` and `Height`, and starts: "
                f"{','.join(rows[0].cells if rows else ())[:80]}. "
                f"Head it {','.join(_COLUMNS.values())}, with any unit in brackets."
            )
        header, body = keys[start], [row for row in rows[start + 1 :] if row.cells != rows[start].cells]
        labels = dict(zip(header, rows[start].cells, strict=True))
        scales = [
            units.factor(path, labels[k], units.stated(labels[k]), _UNITS[k]) if k in set(labels) & set(_UNITS) else 1
            for k in _COLUMNS
        ]
        if near := difflib.get_close_matches("waveform", set(header) - {"waveform"}, 1) * ("waveform" not in header):
            raise InputError(f"{path} has a column `{labels[near[0]]}`, but no `Waveform`. Rename it, or remove it.")
        if twice := [name for name in _COLUMNS if header.count(name) > 1]:
            raise InputError(f"{path} has two columns `{_COLUMNS[twice[0]]}`. Keep one.")
        if not body:
            raise InputError(f"{path} lists no flights. Restore it.")
        if wide := next((row for row in body if len(row.cells) > len(header)), None):
            raise InputError(
                f"{path}, line {wide.line} has more cells than the header. Use decimal points, or semicolons."
            )

        def cell(row: tables.Row, name: str) -> float:
            if name not in header:
                return np.nan if name == "temp" else 0.0
            column = header.index(name)
            if name == "temp" and "".join(row.cells[column : column + 1]).strip().lower() in ("", "nan"):
                return np.nan
            return tables.number(path, row, column, f"`{_COLUMNS[name]}`")

        values = np.array([[cell(row, name) for name in _COLUMNS] for row in body]) * scales
        values = values[np.argsort(values[:, 0], kind="stable")]
        if len(again := values[1:, 0][np.diff(values[:, 0]) == 0]):
            raise InputError(f"{path} lists flight {again[0]:.0f} twice. Keep one of the rows.")
        return cls(
            path, values[:, 0].astype(int), values[:, 1], values[:, 2] / 1000, values[:, 3], values[:, 4].astype(int)
        )

    def only(self, kept: np.ndarray) -> "_Log":
        return _Log(self.path, *(getattr(self, name)[kept] for name in _COLUMNS))

    def speeds(self) -> np.ndarray | None:
        """The sound speed at each flight, or None if no temperature was logged. Exactly 0 means not measured."""
        known = np.isfinite(self.temp) & (self.temp != 0)
        if not known.any():
            return None
        if len(wild := np.flatnonzero(known & ((self.temp < -30) | (self.temp > 55)))):
            raise InputError(
                f"{self.path}: `Temp` is {self.temp[wild[0]]:g} at flight {self.flight[wild[0]]}, "
                "which is not air in °C. Correct it, or give --temperature or --sound_speed."
            )
        if not known.all():
            caution(f"{self.path} has no `Temp` for flights {listed(self.flight[~known])}; their neighbours' is used.")
        return air_speed(np.interp(self.flight, self.flight[known], self.temp[known]))


def _flights(
    folder: Path, log: _Log, logged: np.ndarray, channels: list[int], rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """The echoes [channels, flights, samples], and which flights have a file."""
    files: dict[int, Path] = {}
    for path in sorted(folder.iterdir()):
        if (match := _FLIGHT.fullmatch(path.name)) and files.setdefault(int(match[1]), path) != path:
            raise InputError(f"{path} and {files[int(match[1])].name} are both flight {int(match[1])}. Remove one.")
    present = np.isin(log.flight, list(files))
    if not present.any():
        raise InputError(
            f"{folder} has none of the files Flight-000001.csv and so on that {log.path.name} lists. Restore them."
        )
    if not present.all():
        caution(f"{folder} has no file for flights {listed(log.flight[~present])}; they count as not measured.")
    if len(unlisted := np.setdiff1d(list(files), logged)):
        caution(f"{log.path} has no row for flights {listed(unlisted)}; they are left out.")

    def read(path: Path) -> np.ndarray:
        header, values = tables.without_axes(path, *tables.read_numbers(path), rate)
        named = {int(match[1]): k for k, match in enumerate(map(_CHANNEL.fullmatch, header)) if match}
        if named and len(header) == values.shape[1]:  # channels may count from 0, and other columns are not sound
            columns = [named.get(c - (0 in named), -1) for c in channels]
        else:
            columns = [c - 1 for c in channels]
        if not 0 <= min(columns) <= max(columns) < values.shape[1]:
            raise InputError(f"{path} has {values.shape[1]} microphone column(s). Give a --channel from 1 to that.")
        if still := [k for k in columns if values[0, k] and not np.ptp(values[:, k]) and np.ptp(values, axis=0).any()]:
            raise InputError(f"{path}: a column holds only {values[0, still[0]]:g}, so is no microphone. Remove it.")
        return (values[:, columns] - values[:, columns].mean(0)).T.astype(np.float32)

    paths = [files[flight] for flight in log.flight[present]]
    records = [read(path) for path in paths]
    usual = int(np.bincount([record.shape[1] for record in records]).argmax())
    echoes = np.zeros((len(channels), len(present), usual), np.float32)
    for row, path, record in zip(np.flatnonzero(present), paths, records, strict=True):
        if record.shape[1] != usual:
            raise InputError(
                f"{path} has {record.shape[1]} samples, but the other flights have {usual}. "
                "Restore it, or remove it so that the ping counts as not measured."
            )
        echoes[:, row] = record
    return echoes, present


def _pulse(folder: Path, parameters: _Parameters, index: int, rate: float) -> np.ndarray:
    if (path := find(folder, "Waveforms.csv")) is not None:
        values = tables.without_axes(path, *tables.read_numbers(path), rate)[1]
        if not 0 <= index < values.shape[1]:
            raise InputError(f"{path} has {values.shape[1]} column(s), so none for waveform {index}. Restore it.")
        return np.trim_zeros(values[:, index], "b")
    remedy = "Add it, or restore Waveforms.csv"
    start, stop, duration, taper = (
        parameters.get(name, unit, remedy)
        for name, unit in (("Fstart", "Hz"), ("Fstop", "Hz"), ("Duration", "s"), ("Window %", "%"))
    )
    if not 2 <= duration * rate <= 2**20:
        raise InputError(
            f"{parameters.path}: a `Duration` of {duration:g} s is {duration * rate:g} samples. Correct it."
        )
    return np.asarray(waveform.lfm(start, stop, duration, rate, taper=taper / 100, phase=-np.pi / 2), float)


def _background(folder: Path, log: _Log, index: int, overrides: Overrides, samples: int, rate: float) -> np.ndarray:
    """For each flight, the empty table's echo at the same height and the nearest angle."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. --background takes a turntable folder of the empty scene.")
    empty = _Log.read(folder)
    logged = empty.flight
    if len(np.unique(empty.waveform)) > 1:
        empty = empty.only(empty.waveform == index)
    echoes, present = _flights(folder, empty, logged, overrides.channels, rate)
    if echoes.shape[2] != samples:
        raise InputError(
            f"{folder} has records of {echoes.shape[2]} samples, and the scene {samples}. Use its own background."
        )
    rows = np.zeros(len(log.flight), int)
    for height in np.unique(log.height):
        ring, theirs = (
            np.flatnonzero(log.height == height),
            np.flatnonzero(present & (abs(empty.height - height) < 2e-4)),
        )
        if not len(theirs):
            raise InputError(
                f"{folder} has no flight at `Height` {height * 1000:g} mm. Use the scene's own background."
            )
        theirs = theirs[np.argsort(empty.angle[theirs] % 360)]
        around = np.concatenate([empty.angle[theirs] % 360 + turn for turn in (-360, 0, 360)])
        rows[ring] = np.tile(theirs, 3)[
            np.interp(log.angle[ring] % 360, around, np.arange(len(around))).round().astype(int)
        ]
    return echoes[:, rows]


def _geometry(parameters: _Parameters, log: _Log, overrides: Overrides) -> tuple[np.ndarray, list[np.ndarray], Any]:
    """The speaker's and microphones' tracks, and the sound speed, all of which must have been measured."""
    speaker = parameters.position("Speaker", "speaker", overrides.speaker)
    given = [None] * len(overrides.channels) if overrides.mic is None else np.reshape(overrides.mic, (-1, 3))
    mics = [parameters.position(f"Mic{c}", "mic", own) for c, own in zip(overrides.channels, given, strict=True)]
    speeds = 343.0 if overrides.knows_speed else log.speeds()  # an override replaces it later

    sensors = [
        ("Speaker", "speaker", speaker),
        *((f"Mic{c}", "mic", m) for c, m in zip(overrides.channels, mics, strict=True)),
    ]
    faults = [
        f"`{name} x`, `{name} y` and `{name} z` in {parameters.path.name} are 0: give --{flag}=X,Y,Z in metres"
        for name, flag, position in sensors
        if not position.any()
    ]
    if speeds is None:
        faults.append(f"`Temp` in {log.path.name} is 0 or absent: give --temperature in °C or --sound_speed in m/s")
    if faults:
        raise InputError(
            f"{log.path.parent} does not log all that imaging needs (0 means not measured):\n  " + "\n  ".join(faults)
        )

    if len(log.angle) > 8 and 0 < np.ptp(log.angle) <= 2 * np.pi:
        words = f"{log.path}: `Angle` spans only {np.ptp(log.angle):.3g}°. If it is in radians, head it `Angle (rad)`"
        contradiction(words, overrides.insist)
    if np.ptp(log.angle) > 720 and not np.ptp(log.height):
        contradiction(
            f"{log.path}: `Angle` spans {np.ptp(log.angle):.0f}° at one height. Give it in degrees", overrides.insist
        )
    if (stated := {"soundspeed", "speedofsound"} & set(parameters.rows)) and not overrides.knows_speed:
        row = parameters.rows[stated.pop()][0]
        contradiction(
            f"{parameters.path}, line {row.line} states a sound speed, but `Temp` is what is read. Give --sound_speed",
            overrides.insist,
        )
    if overrides.height is None and 0 < abs(log.height).max() < 1e-3:
        words = (
            f"{log.path}: `Height` is at most {1e3 * abs(log.height).max():g} mm. If it is in m, head it `Height (m)`"
        )
        contradiction(words, overrides.insist)
    centre = parameters.position("Center", "centre", overrides.centre)
    height = log.height if overrides.height is None else np.full(len(log.height), overrides.height)

    def track(sensor: np.ndarray) -> np.ndarray:
        # The table turns about its own centre, so that is subtracted before rotating.
        x, y, z = sensor - centre
        turned = (x + 1j * y) * np.exp(1j * np.deg2rad(log.angle))
        return np.stack([turned.real, turned.imag, z + height], 1)

    return track(speaker), [track(mic) for mic in mics], speeds


def recognises(path: Path) -> bool:
    """Any folder is taken for one, so that what it lacks is named."""
    return path.is_dir()


def read(folder: Path, overrides: Overrides) -> dict[str, Any]:
    """The folder as the arrays of a recording, conditioned. Several microphones' pings follow one another."""
    names = "background", "channel", "waveform", "speaker", "mic", "centre", "height", "group_delay"
    overrides.allow(folder, "a turntable folder", *names)
    parameters, whole = _Parameters(folder), _Log.read(folder)
    kinds = np.unique(whole.waveform).tolist()
    index = kinds[0] if overrides.waveform is None else overrides.waveform
    if index not in kinds or (len(kinds) > 1 and overrides.waveform is None):
        raise InputError(f"{whole.path} has flights of waveforms {kinds}. Choose one with --waveform.")
    log = whole.only(whole.waveform == index)
    tx, tracks, speeds = _geometry(parameters, log, overrides)
    rate = overrides.sample_rate or parameters.get("Fs", "Hz", "Add it, or give --sample_rate")
    if rate <= 0:
        raise InputError(f"{parameters.path}: `Fs` is {rate:g}. Correct it, or give --sample_rate.")
    delay = overrides.group_delay
    delay = parameters.get("Group Delay", "samples", "Add it, or give --group_delay") if delay is None else delay
    pulse = _pulse(folder, parameters, index, rate)

    echoes, measured = _flights(folder, log, whole.flight, overrides.channels, rate)
    if overrides.background is not None:
        source = local(overrides.background)
        for own, empty in zip(echoes, _background(source, log, index, overrides, echoes.shape[2], rate), strict=True):
            own[measured] = conditioning.without_background(
                own[measured], empty[measured], log.height[measured], pulse, source
            )
    count = len(tracks)
    return {
        "echoes": echoes.reshape(-1, echoes.shape[2]),
        "measured": np.tile(measured, count),
        "tx": np.tile(tx, (count, 1)),
        "rx": np.concatenate(tracks),
        "sound_speed": np.tile(np.broadcast_to(speeds, len(tx)), count),
        "start_time": -delay / rate,
        "sample_rate": rate,
        "pulse": pulse,
    }
