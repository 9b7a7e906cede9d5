"""Keeps Numba's compiled loops between runs, without trusting a stale or damaged copy.

Numba's own cache watches only the file that holds a function, and loads whatever it finds. Here each function has a
folder, named by every source that it is compiled from and by a checksum of the folder's own contents.
"""

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import platformdirs

_lock = threading.Lock()


def _digest(files: Iterable[Path], *words: object) -> str:
    total = hashlib.sha256(repr(words).encode())
    for path in sorted(filter(Path.is_file, files)):
        total.update(path.name.encode() + path.read_bytes())
    return total.hexdigest()[:16]


def _draft(prefix: str) -> Path | None:
    """A new folder in the first place that can be written to, in Numba's own order."""
    here, user = Path(__file__).parent / "__pycache__", platformdirs.user_cache_path("jsas") / "numba"
    for root in filter(None, (os.environ.get("NUMBA_CACHE_DIR"), str(here), str(user))):
        with contextlib.suppress(OSError):
            Path(root).mkdir(parents=True, exist_ok=True)
            return Path(tempfile.mkdtemp(prefix=prefix, dir=root))
    return None


def _compile(function: Callable, types: tuple, folder: Path | None, options: dict[str, Any]) -> Callable:
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")  # type: ignore[attr-defined]
    try:
        return numba.njit(types, cache=folder is not None, **options)(function)
    finally:
        numba.config.CACHE_DIR = usual  # type: ignore[attr-defined]


def _load(function: Callable, types: tuple, options: dict[str, Any]) -> Callable:
    machine = llvmlite.binding.get_host_cpu_features().flatten(), numba.__version__, sys.version, __file__, str(types)
    name = f"{function.__name__}-{_digest(Path(__file__).parent.glob('*.py'), *machine)}-"
    if (draft := _draft(f".{name}")) is None:
        return _compile(function, types, None, options)
    try:
        for folder in draft.parent.glob(f"{name}*"):
            if folder.name == name + _digest(folder.rglob("*")):
                return _compile(function, types, folder, options)
            shutil.rmtree(folder, ignore_errors=True)
        compiled = _compile(function, types, draft, options)
        with contextlib.suppress(OSError):  # another process was first
            draft.rename(draft.with_name(name + _digest(draft.rglob("*"))))
        return compiled
    except OSError:  # a full disk, or another user's folder
        return _compile(function, types, None, options)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def kept(function: Callable, **options: Any) -> Callable:
    """`numba.njit(function, **options)`, compiled for each call's types, and kept on disk where that can be."""
    compiled: dict[tuple, Callable] = {}

    def call(*arguments: Any) -> Any:
        # Asking Numba for the types would take longer than a small call. Only what tuples hold ever varies.
        key = tuple(tuple(map(type, argument)) for argument in arguments if type(argument) is tuple)
        with _lock:
            if key not in compiled:
                compiled[key] = _load(function, tuple(map(numba.typeof, arguments)), options)
        return compiled[key](*arguments)

    return call
