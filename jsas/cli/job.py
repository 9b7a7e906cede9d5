"""One run of a command: its inputs and grid, and outputs that record how they were made and overwrite no input."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from jsas import geometry, io, parallel, planning
from jsas.cli import options, outputs, runtime
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.io import hdf5, schema
from jsas.recording import Image, Recording
from jsas.sonar import Sonar
from jsas.tasks import missing
from jsas.tasks.result import Result

HDF5 = ".h5", ".hdf5"


@dataclasses.dataclass
class Job:
    """A command with its parsed flags."""

    name: str
    inputs: list[str]
    flags: flags.FlagValues
    files: contextlib.ExitStack
    resumed_from: int = 0

    def given(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the named flags that have a value."""
        return {
            name: self.flags[name].value for name in names if name in self.flags and self.flags[name].value is not None
        }

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Refuses flags that would otherwise be silently ignored."""
        if unusable := sorted(set(self.given(names)) - {"seed"}):
            raise InputError(f"--{unusable[0]} does not apply {reason}. Leave it out.")

    def out(self, *suffixes: str, beside: Sequence[str] = (".png",)) -> Path:
        """The output's path, once it and the files `beside` it are known to be safe to write."""
        if self.given(["cut_x"]):
            self.refuse(["cut_y"], "together with --cut_x")
        inputs = [*self.inputs, *self.given(["background", "psf", "truth", "start"]).values()]
        return outputs.checked(
            self.flags.out, suffixes or HDF5, [*beside, *[".pdf"] * len(self.given(["pdf"]))], inputs
        )

    def recording(self, path: str | None = None) -> Recording:
        """The input, with its echoes still on disk."""
        return self.files.enter_context(io.open_recording(path or self.inputs[0], **self.given(options.READING)))

    def grid(self, sonar: Sonar, work: str | None = "image", path: str | None = None) -> Grid:
        """The grid from the flags and the recording, checked against the record and, for `work`, the memory."""
        given, stored = self.given(options.GRID), io.stored_grid(path or self.inputs[0])
        grid = stored if stored and not given else planning.grid_for(sonar, **extent_of(stored, given) | given)
        planning.check_reach(sonar, grid, path or self.inputs[0])
        for name, (low, high) in zip(("cut_x", "cut_y"), grid.world_bounds().T, strict=False):
            if not low <= self.given([name]).get(name, low) <= high:
                raise InputError(f"--{name} is off the grid. Give a value from {low:g} to {high:g} m.")
        if work:
            check_memory(sonar, grid, work)
        return grid

    def thinned(self, recording: Recording, grid: Grid | None = None) -> Recording:
        """The recording less the pings that the flags leave out."""
        pings, given, kept = recording.sonar.pings, self.given(options.LOSS), np.array(recording.measured)
        if "keep_every" in given:
            kept &= missing.every(pings, given["keep_every"])
        if "drop_random" in given:
            kept &= missing.at_random(pings, given["drop_random"], given["seed"])
        kept &= missing.without(pings, given.get("drop", ()))
        for name in {"gap", "arc"} & set(given):
            middle = geometry.centre(grid or planning.grid_for(recording.sonar))
            kept &= getattr(missing, name)(np.rad2deg(geometry.look_angles(recording.sonar, middle)), *given[name])
        if not kept.any():
            raise InputError(
                f"no ping of {self.inputs[0]} is measured and kept. Check `measured`, and the flags that drop pings."
            )
        return Recording(schema.CheckedRows(Path(self.inputs[0]), recording.echoes, kept), recording.sonar, kept)

    def provenance(self) -> dict[str, Any]:
        """The attributes from which a result can be made again."""
        present = [
            self.flags[name].serialize()
            for name in self.flags
            if self.flags[name].present and name not in options.HOSTS
        ]
        return {
            "command": ["jsas", self.name, *self.inputs, *present],
            "flags": self.flags.flag_values_dict(),
            "jax_version": jax.__version__,
            "devices": parallel.device_count(),
            "resumed_from": self.resumed_from,
        }

    def save(self, out: Path, data: Image | Recording, *parts: Any, **named: Any) -> None:
        """Writes an image or a recording, from the first process only."""
        if jax.process_index() == 0:
            write: Any = hdf5.write_image if isinstance(data, Image) else hdf5.write_recording
            write(out, data, *parts, **named, **self.provenance())
            print(f"wrote {out}")

    def rest(self, known: Iterable[str]) -> tuple[dict[str, Any], Result | None]:
        """What else the input holds, if it is one of our files, for a command that passes it on."""
        path = Path(self.inputs[0])
        arrays, result = hdf5.read_rest(path, set(known)) if path.suffix.lower() in HDF5 else ({}, None)
        if "filled" in arrays:
            self.refuse(options.LOSS, f"to {path}, whose pings are partly predicted")
        return arrays, result

    def draw(self, out: Path, images: Mapping[str, Image], normalise: bool = False, columns: int | None = None) -> None:
        """Draws the images in a picture beside the output."""
        if jax.process_index() == 0:
            from jsas import plot

            cut = next(((name[-1], value) for name, value in self.given(["cut_y", "cut_x"]).items()), None)
            self.show(out, plot.panels(images, plot.Style(self.flags.db, normalise), columns, cut))

    def show(self, out: Path, figure: Any) -> None:
        """Saves a figure beside the output."""
        from jsas import plot

        for suffix in (".png", ".pdf") if self.flags.pdf or out.suffix.lower() == ".pdf" else (".png",):
            plot.save(figure, out.with_suffix(suffix))
            print(f"wrote {out.with_suffix(suffix)}")


def extent_of(grid: Grid | None, given: dict[str, Any]) -> dict[str, Any]:
    """A stored grid as flags. Its pixel counts go with it unless what is `given` changes its size."""
    if grid is None:
        return {}
    x, y, z = grid.world_bounds().T
    same = not {"x", "y"} & set(given) and len(grid.shape) == 2 and len(given.get("z", ())) < 2
    return {"x": x, "y": y, "z": z[: len(grid.shape) - 1], **({"pixels": grid.shape[::-1]} if same else {})}


def check_memory(sonar: Sonar | None, grid: Grid, work: str) -> None:
    """Refuses a job that this machine plainly cannot hold."""
    import psutil

    needed, there = planning.memory(sonar, grid, work) / jax.process_count(), psutil.virtual_memory().total
    if jax.default_backend() == "cpu" and needed > there:
        raise InputError(
            f"{' × '.join(map(str, grid.shape[::-1]))} pixels need about {needed / 1e9:.0f} GB, and this machine has "
            f"{there / 1e9:.0f}. Lower --pixels, or use fewer pings."
        )


@contextlib.contextmanager
def started(name: str, inputs: list[str], values: flags.FlagValues) -> Iterator[Job]:
    """The job, joined to its other hosts, with every device in use."""
    with contextlib.ExitStack() as files:
        runtime.keep_compilations()
        if "coordinator" in values:
            runtime.join_hosts(*(values[flag].value for flag in options.HOSTS))
        files.enter_context(parallel.all_devices())
        yield Job(name, inputs, values, files)
