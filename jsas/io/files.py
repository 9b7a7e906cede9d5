"""Paths, and reading that fails in plain words."""

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path

from jsas.errors import InputError, JsasError

_REMEDIES = {
    errno.EACCES: "Get permission to read it",
    errno.EAGAIN: "Close the program that is writing to it",
    errno.EISDIR: "Name a file in that folder",
}


def local(path: str | Path) -> Path:
    """The path, with `~` expanded, which a shell does not do after `--flag=`. A URL is refused."""
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", str(path)):
        raise InputError(f"{path} is a URL, and jsas uses only local paths. Mount it, or work on a local copy.")
    return Path(os.path.expanduser(path))  # noqa: PTH111, since pathlib's raises for a name that only starts with ~


@contextlib.contextmanager
def reading(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns a library's complaints about a file into an `InputError` that names it."""
    if not os.path.lexists(path):
        raise InputError(f"{path} does not exist. Check the path, or restore the file.")
    errors += OSError, EOFError
    try:
        yield
    except JsasError:
        raise
    except errors as error:
        remedy = _REMEDIES.get(getattr(error, "errno", 0), f"Save it again as {kind}, or get another copy")
        raise InputError(f"{path} cannot be read as {kind}: {str(error).rstrip('.')}. {remedy}.") from error


def find(folder: Path, *names: str) -> Path | None:
    """The file in a folder that has one of these names, in any letter case."""
    wanted = [name.lower() for name in names]
    with reading(folder, "a folder"):
        matches = sorted(path for path in folder.iterdir() if path.name.lower() in wanted)
    if len(matches) > 1:
        raise InputError(f"{matches[0]} and {matches[1].name} both claim the same role. Remove one of them.")
    return matches[0] if matches else None
