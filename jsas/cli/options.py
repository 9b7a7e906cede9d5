"""The flags that commands share, in groups. A flag left at None leaves the choice to the file or the method."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from absl import flags

Kind = Callable[[str], Any]


class _Parser(flags.ArgumentParser):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind

    def parse(self, argument: Any) -> Any:
        return self.kind(argument)


class _Serializer(flags.ArgumentSerializer):
    def serialize(self, value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def number(kind: type = float, low: float = -math.inf, high: float = math.inf) -> Kind:
    """A finite number within limits."""

    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            raise ValueError(f"'{text}' is not a {'whole ' * (kind is int)}number") from None
        if not (math.isfinite(value) and low <= value <= high):
            raise ValueError(f"it must be finite, and from {low:g} to {high:g}")
        return value

    return parse


def several(kind: Kind, *counts: int) -> Kind:
    """Values with commas between them."""

    def parse(text: str) -> list:
        values = [kind(part.strip()) for part in text.split(",")]
        if counts and len(values) not in counts:
            raise ValueError(f"it takes {' or '.join(map(str, counts))} values, with commas between them")
        return values

    return parse


def choice(names: Iterable[str]) -> Kind:
    """One of some words, in any letter case."""

    def parse(text: str) -> str:
        if text.lower() not in names:
            raise ValueError(f"choose from {', '.join(names)}")
        return text.lower()

    return parse


def define(values: flags.FlagValues, table: dict[str, tuple]) -> None:
    """Defines flags from {name: (kind, help[, default])}."""
    for name, (kind, words, *default) in table.items():
        if kind is bool:
            flags.DEFINE_bool(name, None, words, flag_values=values)
        else:
            flags.DEFINE(_Parser(kind), name, default[0] if default else None, words, values, _Serializer())


def as_flags(message: str) -> str:
    """A library's message, with the options that it names as flags.

    >>> as_flags("Give `drop=4,7`, or `insist=True`.")
    'Give --drop=4,7, or --insist.'
    """
    return re.sub(r"`([a-z_]+)(?:=True|=…|(=[^` ]+))`", lambda match: f"--{match[1]}{match[2] or ''}", message)


REAL, POSITIVE, COUNT, SEED = number(), number(float, 1e-12), number(int, 1), number(int, 0, 2**31 - 1)
OVERWRITE = {"overwrite": (bool, "Replace whatever is in the way, except an input.")}
OUT = {"out": (str, "The file to write."), **OVERWRITE}
READING = {
    "background": (str, "A turntable folder of the empty scene, to subtract."),
    "channel": (several(COUNT), "The microphones, from 1; several are imaged together. Default: 1."),
    "waveform": (number(int, 0), "Which of a folder's waveforms to read, from 0."),
    "speaker": (several(REAL), "X,Y,Z in the rig's frame, m, in place of the logged position."),
    "mic": (several(REAL), "X,Y,Z for each channel, likewise."),
    "centre": (several(REAL), "X,Y,Z of the table's centre, likewise."),
    "height": (REAL, "The sensors' lift, m, in place of the logged heights."),
    "group_delay": (REAL, "Of the electronics, in samples."),
    "sound_speed": (POSITIVE, "In m/s, in place of the logged temperatures."),
    "temperature": (number(float, -50, 60), "Of the air, °C, likewise."),
    "sample_rate": (POSITIVE, "In Hz."),
    "start_time": (REAL, "Of the first sample, s after the pulse starts."),
    "carrier": (number(float, 0), "Of basebanded echoes, Hz."),
    "phase": (REAL, "Degrees by which to turn the pulse's phase."),
    "tx_shift": (several(REAL), "X,Y,Z added to every transmitter position, m."),
    "rx_shift": (several(REAL), "X,Y,Z added to every receiver position, m."),
    "beam_width": (several(POSITIVE), "TX[,RX]: the -3 dB widths in azimuth, degrees."),
    "field_of_view": (POSITIVE, "The full angle that a ping sees, degrees."),
    "heading": (REAL, "Of the beam, degrees from +x. Default: broadside, on the grid's side of the track."),
    "spreading": (bool, "Model spreading loss."),
    "remove_mean": (bool, "Subtract the mean across pings. This also erases a centred, round target."),
    "band": (several(number(float, 0), 2), "LOW,HIGH in Hz, in place of the pulse, for echoes already compressed."),
    "gate": (several(REAL, 2), "FIRST,LAST: the only part of each record to read, s after the pulse starts."),
    "velocity": (several(REAL, 3), "X,Y,Z in m/s, of the receivers while they listen."),
    "absorption": (number(float, 0), "In dB for each metre of path."),
    "drop": (several(number(int, 0)), "Transmissions to leave out, with all their receivers, from 0."),
    "drop_receivers": (several(number(int, 0)), "Receivers to leave out of every transmission, from 0."),
    "drop_pings": (several(number(int, 0)), "Single pings to leave out, from 0."),
    "insist": (bool, "Go on, with a caution, where the data contradict the input."),
}
LOSS = {
    "keep_every": (COUNT, "Use only every Nth transmission."),
    "drop_random": (number(float, 0, 1), "The share of transmissions to leave out at random."),
    "gap": (several(REAL, 2), "FIRST,LAST: look angles to leave out, degrees counter-clockwise from +x."),
    "arc": (several(REAL, 2), "FIRST,LAST: the only look angles to use."),
    "seed": (SEED, "For everything random.", "0"),
}
GRID = {
    "x": (several(REAL, 2), "FIRST,LAST pixel centres, m. Default: worked out from the recording."),
    "y": (several(REAL, 2), "FIRST,LAST, likewise."),
    "z": (several(REAL, 1, 2), "The image's height, m, or FIRST,LAST for a volume. Default: 0."),
    "pixels": (several(COUNT, 1, 2, 3), "NX,NY[,NZ]. Default: two to each resolution cell."),
    "turn": (
        lambda text: "track" if text.lower() == "track" else REAL(text),
        "`track`, or degrees from +x: count x and y from the first transmission, along axes turned that way.",
    ),
    "heights": (str, "A height map to focus on, m: a GeoTIFF, or arrays with `x` and `y`. --z is added to it."),
}
PICTURE = {
    "db": (POSITIVE, "Draw this many dB below the peak. Default: a linear scale."),
    "median": (bool, "Refer --db to the median, as suits a seabed, and draw in grey. Default range: 40 dB."),
    "level": (bool, "Draw the seabed level from near range to far."),
    "colormap": (str, "One of Matplotlib's. Default: viridis, or gray with --median."),
    "labels": (several(str), "A title for each panel, with commas between them."),
    "cut_x": (REAL, "Add a plot along the line at this x, m."),
    "cut_y": (REAL, "Add a plot along the line at this y, m."),
    "pdf": (bool, "Write a PDF as well as the PNG."),
}
HOSTS = {
    "coordinator": (str, "HOST:PORT of process 0, to run on several hosts. Slurm's srun needs no flag."),
    "processes": (COUNT, "How many processes there are, with --coordinator."),
    "process_id": (number(int, 0), "Which this is, from 0, with --coordinator."),
    "distributed": (bool, "Join the other hosts of a Cloud TPU slice, or of any cluster that JAX recognises."),
}
CHECKPOINT = {
    "checkpoint": (str, "A folder to save to, also on SIGTERM. The same command then resumes from it."),
    "checkpoint_every": (COUNT, "Steps between saves.", "100"),
}
