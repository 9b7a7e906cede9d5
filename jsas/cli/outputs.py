"""Decides, before any work is done, whether a file may be written. Only jsas's own earlier results are replaced."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import h5py

from jsas.errors import InputError
from jsas.io.files import MARK


def _is_ours(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix == ".npy" or not path.stat().st_size:  # a .npy has no room for a mark, and is only written by name
        return True
    if suffix in (".h5", ".hdf5"):
        try:
            with h5py.File(path) as file:
                return MARK in file.attrs
        except OSError:
            return False
    with path.open("rb") as file:
        head = file.read(2**16)
        file.seek(max(path.stat().st_size - 2**16, 0))
        return (
            head.startswith((b"file,", b"| file |"))
            if suffix in (".csv", ".md")
            else MARK.encode() in head + file.read()
        )


def checked(out: str | None, suffixes: Sequence[str], beside: Iterable[str], inputs: Iterable[str]) -> Path:
    """The output's path, if it and the files beside it with other suffixes are safe to write."""
    if not out or Path(out).suffix.lower() not in suffixes:
        raise InputError(f"--out must name the file to write, ending in {' or '.join(suffixes)}.")
    target, sources = Path(out), [Path(source) for source in inputs if Path(source).exists()]
    for path in filter(Path.exists, (target, *map(target.with_suffix, beside))):
        if path.is_dir() or any(source.samefile(path) for source in sources):
            raise InputError(f"writing {path} would overwrite an input or a folder. Give another --out.")
        if not (os.access(path, os.R_OK) and _is_ours(path)):
            raise InputError(f"{path} is in the way, and jsas did not write it. Give another --out, or remove it.")
    parent = next(folder for folder in target.absolute().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"{target} cannot be written: {parent} is not a writable folder. Give another --out.")
    return target
