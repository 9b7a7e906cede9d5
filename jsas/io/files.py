"""Reading that fails in plain words, and writing that is whole or not at all."""

import contextlib
import importlib.metadata
import os
from collections.abc import Iterator
from pathlib import Path

from jsas.errors import InputError, JsasError

MARK = "jsas_version"  # in every file that jsas writes, so that it replaces only its own


@contextlib.contextmanager
def reading(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns a library's complaints about a file into an `InputError` that names it."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path, or restore the file.")
    errors += OSError, EOFError
    try:
        yield
    except JsasError:
        raise
    except errors as error:
        raise InputError(
            f"{path} cannot be read as {kind}: {error}. If it is truncated, copy or export it again."
        ) from error


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A temporary path that becomes `path` only once it is complete and on disk."""
    path = Path(path)
    draft = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise JsasError(
            f"{path} was not written: {cause}. Any earlier file is intact; free space or write elsewhere."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def mark() -> dict[str, str]:
    """The mark, with its value."""
    return {MARK: importlib.metadata.version("jsas")}


def find(folder: Path, *names: str) -> Path | None:
    """The file in a folder that has one of these names, in any letter case."""
    wanted = [name.lower() for name in names]
    matches = sorted(path for path in folder.iterdir() if path.name.lower() in wanted)
    if len(matches) > 1:
        raise InputError(f"{matches[0]} and {matches[1].name} both claim the same role. Remove one of them.")
    return matches[0] if matches else None
