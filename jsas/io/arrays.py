"""Plain arrays in NumPy's and MATLAB's files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from jsas.errors import InputError
from jsas.io.files import mark, reading, replacing

SUFFIXES = ".npy", ".npz", ".mat"
LARGEST = 2**33  # bytes, since these files are read whole


def read(path: Path) -> dict[str, Any]:
    """The file's arrays by their names in lower case. The one array of a `.npy` is called `image`."""
    if path.suffix.lower() == ".mat":
        arrays = _read_matlab(path)
    else:
        with reading(path, "NumPy arrays", ValueError, zipfile.BadZipFile, zlib.error):
            loaded = np.load(path, mmap_mode="r", allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"image": loaded}
            with loaded:
                _check_size(path, sum(member.file_size for member in loaded.zip.infolist()))
                arrays = dict(loaded)
    return {name.lower().removeprefix("sonar/"): np.asarray(value) for name, value in arrays.items()}


def names(path: Path) -> set[str]:
    """The names that `read` would give."""
    from scipy import io

    with reading(
        path, "arrays", ValueError, IndexError, TypeError, zipfile.BadZipFile, io.matlab.MatReadError, zlib.error
    ):
        if path.suffix.lower() == ".npy":
            return {"image"}
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive:
                return {Path(name).stem.lower() for name in archive.namelist()}
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                return {name.lower() for name in file}
        return {name.lower() for name, _, _ in io.whosmat(str(path))}


def _check_size(path: Path, size: int) -> None:
    if size > LARGEST:
        raise InputError(
            f"{path} holds {size >> 30} GiB, past the limit of {LARGEST >> 30} GiB. Write it as HDF5 instead."
        )


def _read_matlab(path: Path) -> dict[str, Any]:
    from scipy import io

    with reading(path, "a MATLAB file", ValueError, IndexError, TypeError, io.matlab.MatReadError, zlib.error):
        if not h5py.is_hdf5(path):
            _check_size(path, sum(8 * int(np.prod(shape)) for _, shape, _ in io.whosmat(str(path))))
            return {name: value for name, value in io.loadmat(str(path)).items() if not name.startswith("__")}
        with h5py.File(path, "r") as file:  # version 7.3 reverses the axes, and splits complex numbers
            found = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
            _check_size(path, sum(item.nbytes for item in found.values()))
            arrays = {name: item[()].T for name, item in found.items()}
        return {name: v["real"] + 1j * v["imag"] if v.dtype.names else v for name, v in arrays.items()}


def write(path: Path, arrays: dict[str, Any], main: str) -> None:
    """Writes all the arrays to a `.mat` or `.npz`, or the `main` one to a `.npy`, atomically."""
    from scipy import io

    arrays = arrays | mark()
    with replacing(path) as draft, draft.open("wb") as file:
        if path.suffix.lower() == ".npy":
            np.save(file, arrays[main])
        elif path.suffix.lower() == ".npz":
            np.savez(file, **arrays)
        else:
            if (size := max(np.asarray(value).nbytes for value in arrays.values())) >= 2**31:
                raise InputError(
                    f"{path}: an array of {size >> 20} MiB is past MATLAB's 2 GiB. Its h5read opens the .h5."
                )
            io.savemat(file, arrays)
