"""Opens whatever it is given: finds the format, and hands it to that reader."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jsas import conditioning
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.io import arrays, hdf5, rail, schema, turntable
from jsas.io.files import reading
from jsas.io.overrides import Overrides
from jsas.recording import Image, Recording

PICTURES = ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"


@contextlib.contextmanager
def _named_arrays(path: Path, overrides: Overrides) -> Iterator[dict[str, Any]]:
    if path.is_dir():
        yield turntable.read(path, overrides)
    elif path.suffix.lower() in arrays.SUFFIXES:
        overrides.allow(path, "a file of plain arrays")
        yield arrays.read(path)
    else:
        with hdf5.opened(path) as file:
            if hdf5.format_of(path, file):
                overrides.allow(path, "a jsas file, which is used as it is")
                yield hdf5.datasets(file)
            elif "na" in file:
                yield rail.read(path, file, overrides)
            else:
                raise InputError(f"{path} is not a jsas file. Set its `format` attribute as docs/formats.md describes.")


@contextlib.contextmanager
def open_recording(path: str | Path, **options: Any) -> Iterator[Recording]:
    """A recording whose echoes are read from disk only as tasks ask for them. `options` are those of `Overrides`."""
    path, overrides = Path(path), Overrides(**options)
    with _named_arrays(path, overrides) as named:
        if "image" in named and "echoes" not in named:
            raise InputError(f"{path} is an image, but a recording is needed. Give the echoes that it was made from.")
        recording = schema.recording_from(path, named, overrides)
        if overrides.remove_mean:
            whole = _loaded(path, recording)
            recording = whole.replace(echoes=conditioning.without_mean(whole.echoes, whole.sonar, whole.measured))
        yield recording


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
    path, overrides = Path(path), Overrides(**options)
    with _named_arrays(path, overrides) as named:
        if "echoes" in named and name not in named:
            raise InputError(f"{path} is a recording, but an image is needed. Make one with `jsas image`.")
        matrices = [key for key, value in named.items() if np.ndim(value) > 1 and min(np.shape(value)) > 1]
        choices = [key for key in (name, "image") if key in named][:1] or [key for key in matrices if key != "mask"]
        if len(choices) != 1:
            raise InputError(f"{path} has {len(choices)} arrays that could be the {name}. Call the right one `{name}`.")
        return schema.image_from(path, {**named, "image": named[choices[0]]}, overrides)


def _names(path: Path) -> set[str]:
    """Of the arrays in a file, none of which is read."""
    if path.is_dir():
        return {"echoes"}
    if path.suffix.lower() in arrays.SUFFIXES:
        return arrays.names(path)
    with hdf5.opened(path) as file:
        return set(file) if hdf5.format_of(path, file) else {"echoes"}


def holds_image(path: str | Path) -> bool:
    """Whether a path is an image rather than a recording."""
    return "echoes" not in _names(Path(path))


def stored_grid(path: str | Path) -> Grid | None:
    """The grid of the scene that a simulated or filled recording carries, if it carries one."""
    return read_image(path, "scene").grid if {"scene", "x", "y"} <= _names(Path(path)) else None


def read_scene(path: str | Path) -> Image:
    """A recording's stored scene, an image, an array, or a picture, whose white is 1 and whose top is the highest y."""
    path = Path(path)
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
