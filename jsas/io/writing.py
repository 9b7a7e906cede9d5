"""The one way in which a file is written: whole or not at all, and only over an earlier result of the same kind.

The proof of that is a seal, `jsas-seal:KIND:CHECKSUM`, which covers every other byte of the file. So a file that
anyone has since edited or added to is theirs. The seal follows the file's contents, where readers ignore it, unless
the writer has put a `blank` one within its first or last bytes.
"""

import contextlib
import glob
import os
import re
import shutil
import signal
import socket
import threading
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from jsas.errors import InputError, JsasError
from jsas.io.files import local

_SEAL = re.compile(rb"jsas-seal:([a-z -]+):([0-9a-f]{8})")
_REACH = 116  # bytes from either end: the length of the text that opens a MATLAB file
_FATAL = [getattr(signal, f"SIG{name}", None) for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "XCPU")]


def blank(kind: str) -> str:
    """A seal whose checksum `replacing` will fill in."""
    return f"jsas-seal:{kind}:00000000"


def _find(file: IO[bytes]) -> tuple[re.Match, int] | None:
    """The seal, and where its checksum starts."""
    for start in (max(file.seek(0, os.SEEK_END) - _REACH, 0), 0):
        file.seek(start)
        if match := _SEAL.search(file.read(_REACH)):
            return match, start + match.start(2)
    return None


def checksum(file: IO[bytes], skipping: int | None = None) -> bytes:
    """The CRC-32 of a file, as eight digits, without the eight bytes from `skipping`."""
    total, end = 0, file.seek(0, os.SEEK_END)
    for first, last in [(0, end)] if skipping is None else [(0, skipping), (skipping + 8, end)]:
        file.seek(first)
        for start in range(first, last, 2**22):
            total = zlib.crc32(file.read(min(2**22, last - start)), total)
    return b"%08x" % total


def kind_of(path: Path) -> str | None:
    """What jsas wrote here, if the file is still exactly that."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return None
    with path.open("rb") as file:
        seal = _find(file)
        return seal[0][1].decode() if seal and seal[0][2] == checksum(file, seal[1]) else None


def writable(path: str | Path) -> Path:
    """Where a path really leads, through links and `..`, if something can be made there."""
    target = Path(os.path.realpath(local(path)))
    parent = next(folder for folder in (*target.parents, target) if os.path.lexists(folder))
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"{path} cannot be written: {parent} is not a writable folder. Write elsewhere.")
    return target


def claim(path: str | Path, kind: str, overwrite: bool = False, inputs: Iterable[str | Path] = ()) -> Path:
    """The real path at which a result of this kind may be written. Not even `overwrite` replaces one of `inputs`."""
    target = writable(path)
    if not os.path.lexists(target):
        return target
    sources = [source for source in map(local, inputs) if source.exists()]
    if not target.is_file() or any(source.samefile(target) for source in sources):
        raise InputError(f"writing {path} would overwrite an input or a folder. Write elsewhere.")
    found, status = kind_of(target), target.stat()
    if not found and any(source.samefile(target.parent) for source in sources):
        raise InputError(f"writing {path} would overwrite part of an input folder. Write elsewhere.")
    if not (status.st_mode & 0o200 and os.access(target, os.W_OK)):
        cause = "it is read-only"
    elif found is None and status.st_size:
        cause = "it is not a result of this jsas, or has been changed since"
    else:
        cause = "" if found in (None, kind) else f"it is of another kind ({found}, not {kind})"
    if cause and not overwrite:
        raise InputError(f"{path} is in the way: {cause}. Write elsewhere, or replace it with `overwrite=True`.")
    return target


@contextlib.contextmanager
def removed_afterwards(draft: Path) -> Iterator[None]:
    """Removes a file or folder, also if a signal ends the process, which would otherwise run no clean-up."""

    def remove() -> None:
        with contextlib.suppress(OSError):
            (shutil.rmtree if draft.is_dir() else os.unlink)(draft)

    def die(number: int, _: Any) -> None:
        remove()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    mine = threading.current_thread() is threading.main_thread()
    taken = [number for number in _FATAL if mine and number and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in taken:
            signal.signal(number, die)
        yield
    finally:
        remove()
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _draft(target: Path) -> Path:
    """A hidden name beside the target. Drafts that SIGKILL made this host leave there are removed."""
    stem = f".{target.name[:100]}.{socket.gethostname()[:60]}."
    for old in target.parent.glob(f"{glob.escape(stem)}*.partial"):
        import psutil

        if (owner := old.name[len(stem) :].split(".")[0]).isdigit() and not psutil.pid_exists(int(owner)):
            old.unlink(missing_ok=True)
    return target.with_name(f"{stem}{os.getpid()}.{threading.get_native_id()}.partial")


@contextlib.contextmanager
def replacing(path: str | Path, kind: str, overwrite: bool = False) -> Iterator[IO[bytes]]:
    """A file to write to, which is sealed and becomes `path` only once it is complete and on disk."""
    target = claim(path, kind, overwrite)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with removed_afterwards(draft := _draft(target)):
            with draft.open("wb+") as file:
                yield file
                if not ((seal := _find(file)) and seal[0][0].decode() == blank(kind)):
                    file.seek(0, os.SEEK_END)
                    file.write(f"\n%{blank(kind)}\n".encode())
                    seal = _find(file)
                assert seal is not None
                digits = checksum(file, seal[1])
                file.seek(seal[1])
                file.write(digits)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise JsasError(
            f"{path} was not written: {cause}. Any earlier file is intact; free space or write elsewhere."
        ) from error
