"""Named arrays in NumPy's, MATLAB's and HDF5 files. Nested ones are named by their paths, such as `sonar/tx`."""

import contextlib
import dataclasses
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from jsas.errors import InputError
from jsas.io import writing
from jsas.io.files import reading

SUFFIXES = ".npy", ".npz", ".mat"
LARGEST = 2**33  # bytes, since these files are read whole
_DAMAGE = ValueError, IndexError, TypeError, KeyError, zipfile.BadZipFile, zlib.error


@dataclasses.dataclass(frozen=True)
class Stored:
    """An array that stays where it is, on disk or in memory, as its author saw it.

    Attributes:
      source: a NumPy array or an HDF5 dataset. MATLAB splits complex numbers into two fields, which are joined.
      reverse: whether its axes are stored last first, as MATLAB's are in HDF5.
      unit: as the file states it.
    """

    source: Any
    reverse: bool = False
    unit: str = ""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the whole."""
        return (self.source.shape or ())[:: -1 if self.reverse else 1]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return self.source.size or 0

    @property
    def dtype(self) -> np.dtype:
        """Of what indexing gives."""
        stored = self.source.dtype
        return np.result_type(stored[0], np.complex64) if stored.names == ("real", "imag") else stored

    @property
    def T(self) -> "Stored":
        """With its axes reversed."""
        return dataclasses.replace(self, reverse=not self.reverse)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> np.ndarray:
        """Slices of its first axes."""
        key = key if isinstance(key, tuple) else (key,)
        return self._joined(self.source[..., *key[::-1]].T if self.reverse else self.source[key])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        values = np.asarray(self.source[()])
        return np.asarray(self._joined(values.T if self.reverse else values), dtype)

    def _joined(self, values: np.ndarray) -> np.ndarray:
        return values if self.dtype == self.source.dtype else (values["real"] + 1j * values["imag"]).astype(self.dtype)


def text(value: Any) -> str:
    """An HDF5 attribute as a string, however it was stored."""
    first = np.asarray(value).ravel()[:1].tolist() or [""]
    return first[0].decode(errors="replace") if isinstance(first[0], bytes) else str(first[0])


def of_hdf5(file: h5py.Group, reverse: bool, prefix: str = "", depth: int = 4) -> dict[str, Stored]:
    """Its datasets, and its groups' attributes as `group/@name`. MATLAB's own bookkeeping and text are left out."""
    found = {f"{prefix}@{k}": Stored(np.asarray(v)) for k, v in file.attrs.items() if not k.startswith("MATLAB")}
    for name, item in file.items():
        if isinstance(item, h5py.Dataset):
            matlab = text(item.attrs.get("MATLAB_class", ""))
            unit = next((value for key, value in item.attrs.items() if key.lower() in ("unit", "units")), "")
            opaque = matlab == "char" or "MATLAB_object_decode" in item.attrs
            found[prefix + name] = Stored(np.asarray(None) if opaque else item, reverse or bool(matlab), text(unit))
            if "MATLAB_empty" in item.attrs:
                del found[prefix + name]
        elif isinstance(item, h5py.Group) and depth and not name.startswith("#"):
            found |= of_hdf5(item, reverse, f"{prefix}{name}/", depth - 1)
    return found


def _check_size(path: Path, size: int) -> None:
    if size > LARGEST:
        raise InputError(
            f"{path} holds {size >> 30} GiB, past the limit of {LARGEST >> 30} GiB. Write it as HDF5 instead."
        )


def _of_structure(name: str, value: Any) -> dict[str, Stored]:
    value = value if isinstance(value, np.ndarray) else np.asarray(None)  # such as a sparse matrix
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        fields = (_of_structure(f"{name}/{field}", value[field].item()) for field in value.dtype.names)
        return {path: array for own in fields for path, array in own.items()}
    return {name: Stored(np.asarray(value))} if value.size else {}


def _of_matlab(path: Path) -> dict[str, Stored]:
    from scipy import io

    with reading(path, "a MATLAB file", io.matlab.MatReadError, *_DAMAGE), warnings.catch_warnings(action="ignore"):
        _check_size(path, path.stat().st_size)
        with contextlib.suppress(TypeError):  # it cannot list a file that holds an object
            _check_size(path, sum(8 * int(np.prod(shape)) for _, shape, _ in io.whosmat(str(path))))
        variables = {name: value for name, value in io.loadmat(str(path)).items() if not name.startswith("__")}
    return {path: array for name, value in variables.items() for path, array in _of_structure(name, value).items()}


def _of_numpy(path: Path) -> dict[str, Stored]:
    with reading(path, "NumPy arrays", *_DAMAGE):
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"image": Stored(loaded)}
        with loaded:
            _check_size(path, sum(member.file_size for member in loaded.zip.infolist()))
            found = {}
            for name in loaded:
                try:
                    found[name] = Stored(np.asarray(loaded[name]))
                except ValueError as error:
                    if "pickle" not in str(error):
                        raise
                    found[name] = Stored(np.asarray(None))  # Python objects are listed, but never unpickled
            return found


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[dict[str, Stored], h5py.File | None]]:
    """The file's arrays, and the file itself if it is HDF5. The one array of a `.npy` is called `image`."""
    with reading(path, "HDF5"):
        suffix, is_hdf5 = path.suffix.lower(), h5py.is_hdf5(path)
    if suffix in SUFFIXES and not is_hdf5:
        yield (_of_matlab if suffix == ".mat" else _of_numpy)(path), None
    elif is_hdf5 or suffix in (".h5", ".hdf5"):
        with contextlib.ExitStack() as stack:
            with reading(path, "HDF5", RuntimeError, *_DAMAGE):
                file = stack.enter_context(h5py.File(path, "r"))
                found = of_hdf5(file, suffix == ".mat")
            yield found, file
    else:
        raise InputError(
            f"{path} ({path.stat().st_size:,} bytes) is not a kind that jsas reads. Give a turntable folder, or a .h5, "
            ".mat, .npz or .npy. docs/formats.md shows how to convert other files."
        )


def write(path: str | Path, arrays: dict[str, Any], main: str, kind: str = "arrays", overwrite: bool = False) -> None:
    """Writes all the arrays to a `.mat` or `.npz`, or the `main` one to a `.npy`."""
    from scipy import io

    suffix = Path(path).suffix.lower()
    with writing.replacing(path, kind, overwrite) as file:
        if suffix == ".npy":
            np.save(file, arrays[main])
        elif suffix == ".npz":
            np.savez(file, **arrays)
        else:
            if (size := max(np.asarray(value).nbytes for value in arrays.values())) >= 2**31:
                raise InputError(
                    f"{path}: an array of {size >> 20} MiB is past MATLAB's 2 GiB. Its h5read opens the .h5."
                )
            io.savemat(file, arrays)
            file.seek(0)  # MATLAB would take bytes at the end for a variable, but its header opens with free text
            file.write(f"MATLAB 5.0 MAT-file, {writing.blank(kind)}".ljust(116).encode())
