"""A checkpoint's folder: marked as ours, locked against a second job, and holding steps that can be checked.

Each step is a sub-folder with Orbax's `arrays`, and sealed `notes` that hold the checksum of each of their files.
Nothing else in the folder is ever changed.
"""

import itertools
import json
import os
import shutil
import zlib
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from jsas import parallel
from jsas.errors import InputError, JsasError, caution
from jsas.io import writing
from jsas.recording import Recording

MARK, LOCK, DRAFT = "jsas-checkpoint", "jsas-checkpoint.lock", ".jsas-checkpoint.partial"
KIND, KEPT = "checkpoint", 2


def claim(folder: str | Path, overwrite: bool = False) -> Path:
    """The folder's real path, if it is new, empty or a checkpoint. With `overwrite`, it may hold other things too."""
    target = writing.writable(Path(writing.writable(folder), MARK)).parent
    if target.exists() and not overwrite and not (target / MARK).is_file() and set(os.listdir(target)) - {LOCK}:  # noqa: PTH208
        raise InputError(
            f"{folder} is not empty, and is not a checkpoint of this jsas. Name a new folder, or use it as it is with "
            "`overwrite=True`."
        )
    return target


def lock(folder: Path) -> filelock.BaseFileLock:
    """Takes and marks the folder. The lock goes with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    held = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        held.acquire()
    except filelock.Timeout as error:
        raise InputError(f"{folder} is in use by another job. Wait for it, or name another folder.") from error
    (folder / MARK).touch()
    shutil.rmtree(folder / DRAFT, ignore_errors=True)
    return held


def check_same(folder: Path, was: dict[str, Any], job: dict[str, Any]) -> None:
    """Refuses a folder that was saved by another job."""
    if changes := [f"{k} was {was.get(k)}, now {job.get(k)}" for k in sorted({*was, *job}) if was.get(k) != job.get(k)]:
        raise InputError(f"{folder} is from another job: {'; '.join(changes)}. Undo that, or name another folder.")


def digest(*sources: Any) -> str:
    """A checksum of recordings, images and arrays. Each process reads only its own share of a recording."""
    total = 0
    for source in sources:
        if isinstance(source, Recording):

            def checksums(rows: np.ndarray, echoes: Any = source.echoes) -> np.ndarray:
                blocks = np.array_split(rows, -(-len(rows) // 1024))
                return np.array(
                    [zlib.crc32(row.tobytes()) for block in blocks for row in np.asarray(echoes[block])], np.uint32
                )

            source = source.replace(
                echoes=parallel.share_rows(checksums, np.flatnonzero(source.measured), np.zeros((), np.uint32))
            )
        for leaf in jax.tree.leaves(source):
            total = zlib.crc32(np.asarray(leaf).tobytes(), total)
    return f"{total:08x}"


def _orbax() -> Any:
    """For this process alone: every array is whole on each host."""
    import orbax.checkpoint as ocp

    own = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(own, {own}, f"jsas{own}")
    return ocp.Checkpointer(ocp.StandardCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)


def _checksums(step: Path) -> dict[str, str]:
    found = {}
    for path in filter(Path.is_file, sorted((step / "arrays").rglob("*"))):
        with path.open("rb") as file:
            found[path.relative_to(step).as_posix()] = writing.checksum(file).decode()
    return found


def _notes(step: Path) -> dict[str, Any] | None:
    """Those of a step that is whole, and holds nothing else."""
    if writing.kind_of(step / "notes") != KIND or {own.name for own in step.iterdir()} != {"notes", "arrays"}:
        return None
    notes = json.loads((step / "notes").read_text().splitlines()[0])
    return notes if notes.pop("files") == _checksums(step) else None


def _steps(folder: Path) -> list[Path]:
    """What may be steps, the newest first."""
    numbered = (path for path in folder.glob("*") if path.name.isdecimal() and not path.is_symlink())
    return sorted(
        (path for path in numbered if (path / "notes").exists() or (path / "arrays").exists()),
        key=lambda path: -int(path.name),
    )


def latest(folder: Path) -> tuple[int, dict[str, Any], Any] | None:
    """The number, notes and arrays of the newest step that is whole."""
    for step in _steps(folder):
        if (notes := _notes(step)) is not None:
            return int(step.name), notes, _orbax().restore(step / "arrays")
        caution(f"{step} is damaged, or is not a step, so the job goes on from an earlier one.")
    return None


def save(folder: Path, number: int, notes: dict[str, Any], arrays: Any) -> None:
    """Adds a step, and removes all but the one before it."""
    draft, step = folder / DRAFT, folder / str(number)
    if os.path.lexists(step) and step not in _steps(folder):
        raise InputError(f"{step} is in the way, and jsas did not write it. Move it, and run the same command.")
    try:
        with writing.removed_afterwards(draft):
            _orbax().save(draft / "arrays", arrays)
            with writing.replacing(draft / "notes", KIND) as file:
                file.write(json.dumps(notes | {"files": _checksums(draft)}).encode())
            if step.exists():  # damaged, so not provably ours
                step.rename(
                    next(aside for k in itertools.count(1) if not (aside := step.with_suffix(f".damaged{k}")).exists())
                )
            draft.rename(step)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        raise JsasError(
            f"{folder}: saving failed: {str(error)[:200]}. The last checkpoint is whole; free space and run again."
        ) from error
    for old in [step for step in _steps(folder) if int(step.name) <= number and _notes(step) is not None][KEPT:]:
        shutil.rmtree(old)
