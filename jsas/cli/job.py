"""One run of a command: its inputs and grid, and outputs that record how they were made and destroy nothing."""

import contextlib
import dataclasses
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from jsas import diagnostics, geometry, parallel, planning
from jsas.cli import hosts, options, runtime
from jsas.errors import InputError, InputWarning, KernelWarning, contradiction, naming
from jsas.grid import Grid
from jsas.io import hdf5, maps, report, sources, writing
from jsas.io.overrides import AIR
from jsas.io.rows import Rows
from jsas.recording import Image, Recording
from jsas.result import Result
from jsas.signal import levels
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
    cautions: list[str] = dataclasses.field(default_factory=list)
    opened: dict[str, sources.Source] = dataclasses.field(default_factory=dict)
    kinds: dict[str, str] = dataclasses.field(default_factory=dict)  # of the files to be written, by their suffixes
    resumed_from: int = 0

    def given(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the named flags that have a value."""
        return {
            name: self.flags[name].value for name in names if name in self.flags and self.flags[name].value is not None
        }

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """Refuses flags that would otherwise be silently ignored."""
        if unusable := sorted(set(self.given(names)) - {"seed", "insist"}):
            raise InputError(f"--{unusable[0]} does not apply {reason}. Leave it out.")

    def out(self, kind: str, *suffixes: str, beside: Sequence[str] = (".png",)) -> Path:
        """The output's path, once it and the files `beside` it are known to be safe to write.

        Each replaces only an earlier file of its own kind.
        """
        if self.given(["cut_x"]):
            self.refuse(["cut_y"], "together with --cut_x")
        suffixes = suffixes or HDF5
        if not self.flags.out or Path(self.flags.out).suffix.lower() not in suffixes:
            raise InputError(f"--out must name the file to write, ending in {' or '.join(suffixes)}.")
        out, picture = writing.local(self.flags.out), kind if ".png" in suffixes else "picture of a result"
        others = {".png": picture, ".pdf": picture, ".csv": report.KIND, ".md": report.KIND}
        wanted = [*beside, *[".pdf"] * bool(self.given(["pdf"]).get("pdf"))]
        self.kinds = {suffix: others[suffix] for suffix in wanted} | {out.suffix: kind}
        inputs = [*self.inputs, *self.given(["background", "psf", "truth", "start", "heights"]).values()]
        for suffix, own in reversed(self.kinds.items()):
            writing.claim(out.with_suffix(suffix), own, bool(self.flags.overwrite), inputs)
        if self.given(["colormap"]):
            self.style(False)
        if folder := self.given(["checkpoint"]).get("checkpoint"):
            from jsas.io import steps

            steps.claim(folder, bool(self.flags.overwrite))
        return out

    def source(self, path: str | None = None) -> sources.Source:
        """An input, opened once, with the reading flags."""
        path = path or self.inputs[0]
        if path not in self.opened:
            self.opened[path] = self.files.enter_context(sources.opened(path, **self.given(options.READING)))
        return self.opened[path]

    def grid(self, sonar: Sonar, work: str | None = "image", path: str | None = None) -> Grid:
        """The grid from the flags and the recording, checked for `work` against the memory."""
        given, stored = self.given(options.GRID), self.source(path).stored_grid()
        with naming(path or self.inputs[0]):
            for words in diagnostics.scale.of_sonar(sonar) if work and not self.flags.insist else ():
                contradiction(words, False)  # before it can lead to a senseless grid
            if work and not stored and not {"z", "heights"} & set(given) and _is_submerged(sonar):
                words = f"the sonar is {-sonar.tx[:, 2].mean():.3g} m below z = 0, where the grid lies by default"
                contradiction(f"{words}. Give the seabed's height as `z=…`, or `heights=FILE`", self.flags.insist)
        if (
            work
            and not (stored or {"x", "y"} & set(given))
            and geometry.is_straight(sonar)
            and (not sonar.beam or sonar.beam.either_side)
        ):
            runtime.say(
                "the echoes cannot say which side was looked at. This is the left; for the right, give --x and --y"
            )
        heights, stored = given.pop("heights", None), None if "turn" in given else stored
        grid = stored if stored and not given else planning.grid_for(sonar, **extent_of(stored, given) | given)
        if heights and grid is not stored:  # the default swath depends on the depth
            middle = grid.part(*(np.array([n // 2]) for n in grid.shape))
            depth = geometry.centre(maps.draped(middle, heights))[2] - geometry.centre(middle)[2]
            grid = planning.grid_for(sonar.moved(np.array([0, 0, -depth])), **extent_of(stored, given) | given)
        grid = maps.draped(grid, heights) if heights else grid.replace(relief=stored and stored.relief)
        for name, (low, high) in zip(("cut_x", "cut_y"), grid.world_bounds().T, strict=False):
            if not low <= self.given([name]).get(name, low) <= high:
                raise InputError(f"--{name} is off the grid. Give a value from {low:g} to {high:g} m.")
        if len(grid.shape) == 3:
            self.refuse(["level"], "to a volume")
        if work:
            check_memory(sonar, grid, work)
        return grid

    def thinned(self, recording: Recording, grid: Grid | None = None) -> Recording:
        """The recording less the pings that the flags leave out."""
        pings, given, kept = recording.sonar.pings, self.given(options.LOSS), np.array(recording.measured)
        firings = missing.firings(recording.sonar)
        if "keep_every" in given:
            kept &= missing.every(firings.max() + 1, given["keep_every"])[firings]
        if "drop_random" in given:
            kept &= missing.at_random(firings.max() + 1, given["drop_random"], given["seed"])[firings]
        for name in {"gap", "arc"} & set(given):
            middle = geometry.centre(grid or planning.grid_for(recording.sonar))
            kept &= getattr(missing, name)(np.rad2deg(geometry.look_angles(recording.sonar, middle)), *given[name])
        if not kept.any():
            raise InputError(
                f"no ping of {self.inputs[0]} is measured and kept. Check `measured`, and the flags that drop pings."
            )
        rows: Any = recording.echoes
        if not isinstance(rows, Rows):
            rows = Rows(Path(self.inputs[0]), rows, kept, np.zeros(pings, int), recording.sonar.samples)
        sonar = recording.sonar if grid is None else geometry.facing(recording.sonar, grid)
        return recording.replace(echoes=dataclasses.replace(rows, measured=kept), sonar=sonar, measured=kept)

    def screened(self, recording: Recording, grid: Grid | None = None, path: str | None = None) -> Recording:
        """The thinned recording, once it has been examined. Tasks need not then examine it again."""
        with naming(path or self.inputs[0]):
            return diagnostics.judged(
                kept := self.thinned(recording, grid), diagnostics.examine(kept, grid), self.flags.insist
            )

    def identity(self, *data: Any) -> dict[str, Any]:
        """What a checkpoint is tied to. Files may move, since their contents are checked."""
        from jsas.io import steps

        free = {
            *options.OUT,
            *options.CHECKPOINT,
            *options.PICTURE,
            *options.HOSTS,
            "background",
            "psf",
            "start",
            "heights",
        }
        settings = {f"--{name}": value for name, value in self.flags.flag_values_dict().items() if name not in free}
        return {"the command": self.name, "the data's checksum": steps.digest(*data), **settings}

    def provenance(self) -> dict[str, Any]:
        """The attributes from which a result can be made again."""
        present = [
            self.flags[name].serialize()
            for name in self.flags
            if self.flags[name].present and name not in (*options.HOSTS, "overwrite")
        ]
        return {
            "command": ["jsas", self.name, *self.inputs, *present],
            "flags": self.flags.flag_values_dict(),
            "cautions": self.cautions,
            "jax_version": jax.__version__,
            "devices": parallel.device_count(),
            "resumed_from": self.resumed_from,
        }

    def writing(self, out: Path) -> dict[str, Any]:
        """What a writer needs to know of a file that `out` has claimed."""
        return {"kind": self.kinds[out.suffix], "overwrite": bool(self.flags.overwrite)}

    def save(self, out: Path, data: Image | Recording, *parts: Any, **named: Any) -> None:
        """Writes an image or a recording, from the first process only."""
        if jax.process_index() == 0:
            write: Any = hdf5.write_image if isinstance(data, Image) else hdf5.write_recording
            write(out, data, *parts, **named, **self.writing(out), **self.provenance())
            print(f"wrote {out}")

    def rest(self, known: Iterable[str]) -> tuple[dict[str, Any], Result | None]:
        """What else the input holds, if it is one of our files, for a command that passes it on."""
        path = self.source().path
        return hdf5.read_rest(path, set(known)) if path.suffix.lower() in HDF5 else ({}, None)

    def style(self, normalise: bool) -> Any:
        """That of the pictures."""
        from jsas import plot

        return plot.Style(self.flags.db, normalise, self.flags.colormap, bool(self.flags.median))

    def check_labels(self, count: int) -> None:
        """Refuses more titles than there are panels."""
        if len(self.flags.labels or ()) > count:
            raise InputError(f"--labels has {len(self.flags.labels)} titles, but the figure has {count}. Give fewer.")

    def draw_solids(self, out: Path, meshes: Mapping[str, Any]) -> None:
        """Draws them in a picture beside the output."""
        if jax.process_index() == 0:
            from jsas import plot

            self.check_labels(len(meshes))
            titles = [*(labels := self.flags.labels or []), *list(meshes)[len(labels) :]]
            self.show(out, plot.solids(list(zip(titles, meshes.values(), strict=True))))

    def draw(self, out: Path, images: Mapping[str, Image], normalise: bool = False, columns: int | None = None) -> None:
        """Draws the images in a picture beside the output."""
        if jax.process_index() == 0:
            from jsas import plot

            cut = next(((name[-1], value) for name, value in self.given(["cut_y", "cut_x"]).items()), None)
            self.check_labels(len(images))
            flat = [levels.levelled(own) if self.flags.level else own for own in images.values()]
            titles = [*(labels := self.flags.labels or []), *list(images)[len(labels) :]]
            self.show(out, plot.panels(list(zip(titles, flat, strict=True)), self.style(normalise), columns, cut))

    def show(self, out: Path, figure: Any) -> None:
        """Saves a figure beside the output."""
        from jsas import plot

        for path in (out.with_suffix(suffix) for suffix in self.kinds if suffix.lower() in (".png", ".pdf")):
            plot.save(figure, path, **self.writing(path))
            print(f"wrote {path}")

    def hear(self, message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        """Shows a warning. A caution is shown once, and kept for the output."""
        words = options.as_flags(str(message))
        if category is InputWarning:
            if words not in self.cautions and jax.process_index() == 0:
                print(f"caution: {words}", file=sys.stderr)
                self.cautions.append(words)
        elif not runtime.repair_cache(words):
            print(f"{'note' if category is KernelWarning else category.__name__}: {words}", file=sys.stderr)


def _is_submerged(sonar: Sonar) -> bool:
    """Whether z = 0 is evidently the sea's surface, and not its bed."""
    return bool(np.mean(sonar.sound_speed) > AIR and sonar.tx[:, 2].max() < 0 and geometry.phase_centres(sonar))


def extent_of(grid: Grid | None, given: dict[str, Any]) -> dict[str, Any]:
    """A stored grid as flags. Its pixel counts go with it unless what is `given` changes its size."""
    if grid is None:
        return {}
    x, y, z = grid.replace(relief=None).world_bounds().T
    same = not {"x", "y"} & set(given) and len(grid.shape) == 2 and len(given.get("z", ())) < 2
    return {
        "turn": grid.frame,
        "x": x,
        "y": y,
        "z": z[: len(grid.shape) - 1],
        **({"pixels": grid.shape[::-1]} if same else {}),
    }


def check_memory(sonar: Sonar | None, grid: Grid, work: str) -> None:
    """Refuses a job that this process plainly cannot hold."""
    needed, there = planning.memory(sonar, grid, work) / jax.process_count(), runtime.memory_limit()
    if jax.default_backend() == "cpu" and needed > there:
        raise InputError(
            f"{' × '.join(map(str, grid.shape[::-1]))} pixels need about {needed / 1e9:.1f} GB, and this job may use "
            f"{there / 1e9:.1f}. Lower --pixels, or use fewer pings."
        )


@contextlib.contextmanager
def started(name: str, inputs: list[str], values: flags.FlagValues) -> Iterator[Job]:
    """The job, joined to its other hosts, with every device in use."""
    with contextlib.ExitStack() as files, warnings.catch_warnings():
        job = Job(name, inputs, values, files)
        warnings.simplefilter("always", InputWarning)
        warnings.showwarning = job.hear
        runtime.keep_compilations()
        if "coordinator" in values:
            hosts.join(*(values[flag].value for flag in options.HOSTS))
        files.enter_context(parallel.all_devices())
        yield job
