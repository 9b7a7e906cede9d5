"""What a user may say about a recording that its files do not, or get wrong."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jsas.errors import InputError, contradiction
from jsas.sonar import Sonar
from jsas.tasks import missing

ANY_FORMAT = {
    "sound_speed",
    "temperature",
    "sample_rate",
    "start_time",
    "carrier",
    "tx_shift",
    "rx_shift",
    "remove_mean",
}
ANY_FORMAT |= {"beam_width", "field_of_view", "heading", "spreading", "phase", "band", "gate", "drop", "insist"}
ANY_FORMAT |= {"drop_pings", "drop_receivers", "velocity", "absorption"}
AIR = 500  # m/s, above the speed in any air


@dataclasses.dataclass(frozen=True)
class Overrides:
    """Options for reading a recording. Each is also a flag of the commands; None leaves the file's value.

    Attributes:
      background: a recording of the empty scene, to subtract.
      channel: the microphones, from 1. Several are imaged together.
      waveform: which of a folder's waveforms to read, from 0.
      speaker, mic, centre: x, y, z in m, in the rig's own frame. `mic` is three numbers for each channel.
      height: of the sensors' lift, m, for every ping.
      group_delay: of the electronics, in samples.
      sound_speed: m/s.
      temperature: of the air, °C, from which the sound speed follows.
      sample_rate, start_time, carrier: Hz, s and Hz.
      tx_shift, rx_shift: x, y, z in m, added to every position.
      beam_width: the transmitter's and the receiver's -3 dB widths, degrees; one number serves both.
      field_of_view: degrees.
      heading: of the beam, degrees from +x; by default broadside to the track, on the grid's side.
      spreading: whether to model spreading loss.
      remove_mean: subtract the mean across pings. This also erases a centred, round target.
      phase: degrees by which to turn the pulse's phase.
      band: Hz, in place of the pulse, for echoes that are already compressed.
      gate: the first and last time to keep, s after the pulse starts.
      drop, drop_receivers, drop_pings: transmissions, receivers or single pings, from 0, to count as not measured.
      velocity: x, y, z in m/s, of the receivers while they listen.
      absorption: dB for each metre of path.
      insist: go on, with a caution, where the file seems to be mistaken.
    """

    background: str | Path | None = None
    channel: Sequence[int] | None = None
    waveform: int | None = None
    speaker: Sequence[float] | None = None
    mic: Sequence[float] | None = None
    centre: Sequence[float] | None = None
    height: float | None = None
    group_delay: float | None = None
    sound_speed: float | None = None
    temperature: float | None = None
    sample_rate: float | None = None
    start_time: float | None = None
    carrier: float | None = None
    tx_shift: Sequence[float] | None = None
    rx_shift: Sequence[float] | None = None
    beam_width: Sequence[float] | None = None
    field_of_view: float | None = None
    heading: float | None = None
    spreading: bool | None = None
    remove_mean: bool | None = None
    phase: float | None = None
    band: Sequence[float] | None = None
    gate: Sequence[float] | None = None
    drop: Sequence[int] | None = None
    drop_receivers: Sequence[int] | None = None
    drop_pings: Sequence[int] | None = None
    velocity: Sequence[float] | None = None
    absorption: float | None = None
    insist: bool | None = None

    @classmethod
    def create(cls, **options: Any) -> "Overrides":
        """Refuses an unknown option by name."""
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := sorted(set(options) - set(known)):
            raise InputError(f"there is no reading option '{unknown[0]}'. Choose from {', '.join(known)}.")
        return cls(**options)

    def __post_init__(self) -> None:
        sizes = {"speaker": [3], "centre": [3], "tx_shift": [3], "rx_shift": [3], "beam_width": [1, 2]}
        sizes |= {"band": [2], "gate": [2], "velocity": [3]}
        for name, allowed in {**sizes, "mic": [3 * len(self.channels)]}.items():
            if (value := getattr(self, name)) is not None and np.size(value) not in allowed:
                raise InputError(f"--{name} takes {' or '.join(map(str, allowed))} numbers, not {np.size(value)}.")
        for name in ("beam_width", "field_of_view", "sound_speed", "sample_rate"):
            if (value := getattr(self, name)) is not None and not np.min(value) > 0:
                raise InputError(f"--{name} must be above 0.")
        if self.sound_speed is not None and self.temperature is not None:
            raise InputError("--sound_speed and --temperature both set the sound speed. Give one.")

    @property
    def channels(self) -> list[int]:
        """The microphones to read."""
        return [1] if self.channel is None else np.atleast_1d(self.channel).astype(int).tolist()

    @property
    def knows_speed(self) -> bool:
        """Whether the file's own temperatures are not needed."""
        return self.sound_speed is not None or self.temperature is not None

    def allow(self, path: Path, kind: str, *names: str) -> None:
        """Refuses options that this kind of file would silently ignore."""
        for name, value in vars(self).items():
            if (
                value is not None
                and name not in {*ANY_FORMAT, *names}
                and not (name == "channel" and self.channels == [1])
            ):
                raise InputError(f"--{name} does not apply to {path}, which is {kind}. Leave it out.")

    def apply(self, path: Path, arrays: dict[str, Any]) -> dict[str, Any]:
        """The arrays of a sonar, named as in the HDF5 format, with the options that suit any format applied."""
        logged = np.asarray(arrays.get("sound_speed", 0))
        if self.temperature is not None and logged.dtype.kind in "iuf" and logged.max(initial=0) > AIR:
            contradiction(
                f"`temperature={self.temperature:g}` gives the speed in air, but {path} logs {logged.max():.0f} m/s, "
                "as in water or a solid. Give `sound_speed=SPEED` instead",
                self.insist,
            )
        if self.band is not None:
            arrays = {name: value for name, value in arrays.items() if name != "pulse"}
        speed = self.sound_speed if self.temperature is None else air_speed(self.temperature)
        given = {"sound_speed": speed, "sample_rate": self.sample_rate, "start_time": self.start_time}
        given |= {"carrier": self.carrier, "spreading": self.spreading, "band": self.band}
        given |= {"velocity": self.velocity, "absorption": self.absorption}
        if self.beam_width is not None:
            given["beam_tx_width"], given["beam_rx_width"] = np.deg2rad(np.broadcast_to(self.beam_width, 2))
        for name in ("field_of_view", "heading"):
            given[f"beam_{name}"] = None if getattr(self, name) is None else np.deg2rad(getattr(self, name))
        return arrays | {name: np.asarray(value) for name, value in given.items() if value is not None}

    def kept(self, sonar: Sonar) -> np.ndarray:
        """The mask of pings that are not dropped."""
        kept = np.ones(sonar.pings, bool)
        units = {
            "drop": missing.firings,
            "drop_receivers": Sonar.receivers,
            "drop_pings": lambda own: np.arange(own.pings),
        }
        for (option, numbers), name in zip(units.items(), ("transmission", "receiver", "ping"), strict=True):
            if (dropped := getattr(self, option)) is not None:
                own = numbers(sonar)
                name = name if own.max() + 1 < sonar.pings else "ping"
                kept &= missing.without(own.max() + 1, np.atleast_1d(dropped).tolist(), name)[own]
        return kept

    def shifted(self, tx: np.ndarray, rx: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tracks, moved."""
        tx_shift, rx_shift = (0 if shift is None else np.asarray(shift) for shift in (self.tx_shift, self.rx_shift))
        return tx + tx_shift, rx + rx_shift


def air_speed(celsius: Any) -> Any:
    """The speed of sound in air, m/s, near room temperature."""
    return 331.4 + 0.6 * celsius
