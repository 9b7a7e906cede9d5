"""One run of a command: its inputs and grid, and outputs that record how they were made and overwrite no input."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import jax
import numpy as np
from absl import flags

from jsas import geometry, io, parallel, planning
from jsas.cli import options, runtime
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.io import hdf5, schema
from jsas.recording import Image, Recording
from jsas.sonar import Sonar
from jsas.tasks import missing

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

    def out(self, *suffixes: str, beside: Sequence[str] = (".png", ".pdf")) -> Path:
        """The output's path, once it and the files `beside` it are known to be safe to write."""
        if not self.flags.out or Path(self.flags.out).suffix.lower() not in (suffixes or HDF5):
            raise InputError(f"--out must name the file to write, ending in {' or '.join(suffixes or HDF5)}.")
        out = Path(self.flags.out)
        sources = [Path(p) for p in (*self.inputs, *self.given(["background", "psf", "truth", "start"]).values())]
        for path in filter(Path.exists, (out, *(out.with_suffix(suffix) for suffix in beside))):
            folders = [source for source in sources if source.is_dir() and path.suffix.lower() == ".csv"]
            if (
                path.is_dir()
                or any(s.exists() and s.samefile(path) for s in sources)
                or any(f.samefile(path.parent) for f in folders)
            ):
                raise InputError(f"writing {path} would overwrite an input or a folder. Give another --out.")
        if out.exists() and out.suffix.lower() in HDF5 and h5py.is_hdf5(out):
            with contextlib.suppress(OSError), h5py.File(out) as file:
                if "jsas_version" not in file.attrs:
                    raise InputError(f"{out} holds data that jsas did not write. Give another --out, or remove it.")
        parent = next(folder for folder in out.absolute().parents if folder.exists())
        if not (parent.is_dir() and os.access(parent, os.W_OK)):
            raise InputError(f"{out} cannot be written: {parent} is not a writable folder. Give another --out.")
        return out

    def recording(self, path: str | None = None) -> Recording:
        """The input, with its echoes still on disk."""
        return self.files.enter_context(io.open_recording(path or self.inputs[0], **self.given(options.READING)))

    def grid(self, sonar: Sonar, work: str | None = "image") -> Grid:
        """The grid from the flags and the recording, checked against the record and, for `work`, the memory."""
        given, stored = self.given(options.GRID), io.stored_grid(self.inputs[0])
        grid = stored if stored and not given else planning.grid_for(sonar, **_extent(stored) | given)
        planning.check_reach(sonar, grid, self.inputs[0])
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
            "folder": str(Path.cwd()),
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


def _extent(grid: Grid | None) -> dict[str, Any]:
    if grid is None:
        return {}
    x, y, z = grid.world_bounds().T
    return {"x": x, "y": y, "z": z[: len(grid.shape) - 1]}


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
