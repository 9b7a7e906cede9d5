"""Opens whatever it is given: finds the format, and hands it to that reader."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jsas.errors import InputError
from jsas.grid import Grid
from jsas.io import arrays, hdf5, names, readers, schema
from jsas.io.files import local, reading
from jsas.io.overrides import Overrides
from jsas.recording import Image, Recording
from jsas.signal import conditioning

PICTURES = ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"


@dataclasses.dataclass(frozen=True)
class Source:
    """An open file or folder: the arrays that jsas knows, by its own names, and the others."""

    path: Path
    known: dict[str, Any]
    others: dict[str, Any]
    overrides: Overrides

    def _images(self, name: str) -> list[Any]:
        named = [self.known[key] for key in (name, "image") if key in self.known][:1]
        every = {**self.others, **self.known}.items()
        numeric = [array for key, array in every if key != "mask" and array.dtype.kind in "biufc"]
        return named or [array for array in numeric if array.ndim > 1 and min(array.shape) > 1]

    @property
    def holds_image(self) -> bool:
        """Whether it is an image, rather than a recording or an attempt at one."""
        lone = "tx" not in self.known and len(self._images("scene")) == 1 if "echoes" not in self.known else False
        return lone or ("image" in self.known and "echoes" not in self.known)

    def recording(self) -> Recording:
        """With its echoes still on disk."""
        if "image" in self.known and "echoes" not in self.known:
            raise InputError(f"{self.path} is an image, but a recording is needed. Give the echoes that it came from.")
        recording = schema.recording_from(self.path, self.known, self.others, self.overrides)
        if self.overrides.remove_mean:
            whole = _loaded(self.path, recording)
            return whole.replace(
                echoes=conditioning.without_mean(np.asarray(whole.echoes), whole.sonar, np.asarray(whole.measured))
            )
        return recording

    def image(self, name: str = "image", lazy: bool = False) -> Image:
        """The array called `name` or `image`, or else the only matrix."""
        if "echoes" in self.known and name not in self.known:
            raise InputError(f"{self.path} is a recording, but an image is needed. Make one with `jsas image`.")
        if len(choices := self._images(name)) != 1:
            raise InputError(
                f"{self.path} has {len(choices)} arrays that could be the {name}. Call the right one `{name}`. "
                f"It holds:\n{names.describe(self.known | self.others)}"
            )
        known = {key: value for key, value in self.known.items() if key != "echoes"} | {"image": choices[0]}
        if "echoes" in self.known:  # the scene that a recording carries was not made by its sonar
            return schema.image_from(
                self.path, {k: v for k, v in known.items() if k not in names.SONAR}, self.others, Overrides()
            )
        return schema.image_from(self.path, known, self.others, self.overrides, lazy)

    def stored_grid(self) -> Grid | None:
        """The grid of the scene that a simulated or filled recording carries, if it carries one."""
        return self.image("scene").grid if {"scene", "x", "y"} <= set(self.known) else None


@contextlib.contextmanager
def opened(path: str | Path, **options: Any) -> Iterator[Source]:
    """Anything that jsas reads. `options` are those of `Overrides`."""
    path, overrides = local(path), Overrides.create(**options)
    if reader := readers.of(path):
        yield Source(path, reader.read(path, overrides), {}, overrides)
        return
    with arrays.opened(path) as (found, file):
        if file:
            hdf5.format_of(path, file)
        overrides.allow(path, "a file of arrays, which is used as it is")
        yield Source(path, *names.sort(path, found), overrides)


@contextlib.contextmanager
def open_recording(path: str | Path, **options: Any) -> Iterator[Recording]:
    """A recording whose echoes are read from disk only as tasks ask for them. `options` are those of `Overrides`."""
    with opened(path, **options) as source:
        yield source.recording()


def _loaded(path: Path, recording: Recording) -> Recording:
    if (size := np.prod(recording.echoes.shape, dtype=float) * recording.echoes.dtype.itemsize) > arrays.LARGEST:
        raise InputError(
            f"{path} has {size / 2**30:.0f} GiB of echoes, too much to read whole. Use jsas.io.open_recording."
        )
    return recording.replace(echoes=recording.echoes[:])


def read_recording(path: str | Path, **options: Any) -> Recording:
    """A recording in any format that jsas reads, in memory. `options` are those of `Overrides`."""
    with open_recording(path, **options) as recording:
        return _loaded(Path(path), recording)


def read_image(path: str | Path, name: str = "image", **options: Any) -> Image:
    """An image in our format, or the array called `name` (or else the only matrix) in a `.npy`, `.npz` or `.mat`."""
    with opened(path, **options) as source:
        return source.image(name)


def read_scene(path: str | Path) -> Image:
    """A recording's stored scene, an image, an array, or a picture, whose white is 1 and whose top is the highest y."""
    path = local(path)
    if path.suffix.lower() not in PICTURES:
        return read_image(path, "scene")
    from PIL import Image as Pictures
    from PIL import ImageOps

    with reading(path, "a picture", Pictures.DecompressionBombError), Pictures.open(path) as file:
        picture = ImageOps.exif_transpose(file)
        if picture.mode[0] in "IF":  # convert("L") would clip these
            return Image.bare(np.asarray(picture, float)[::-1] / (1 if picture.mode == "F" else 65535))
        grey, alpha = np.moveaxis(np.asarray(picture.convert("RGBA").convert("LA"), float) / 255, -1, 0)
        return Image.bare((grey * alpha)[::-1])
