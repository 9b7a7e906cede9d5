"""Keeps the finished panels of a long image in a checkpoint's folder, so that the same job, run again, carries on."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jsas.io import steps, writing

KIND = "panel"
Keeper = Callable[[str, Callable[[], np.ndarray]], np.ndarray]


@contextlib.contextmanager
def kept(folder: str | Path, job: dict[str, Any], overwrite: bool = False) -> Iterator[tuple[Keeper, int]]:
    """`keep(name, form)`, which gives a panel from the folder or else forms and saves it; and how many are there.

    `job` is whatever decides the result. A folder that was saved with another is refused.
    """
    folder, job, first = steps.claim(folder, overwrite), json.loads(json.dumps(job)), jax.process_index() == 0
    with contextlib.ExitStack() as held:
        if first:
            held.callback(steps.lock(folder).release)
        notes, whole = folder / "panels.json", set[str]()
        if writing.kind_of(notes) == KIND:
            steps.check_same(folder, json.loads(notes.read_text().splitlines()[0]), job)
            whole = {path.stem for path in folder.glob("panel-*.npy") if writing.kind_of(path) == KIND}
        elif first:
            with writing.replacing(notes, KIND, overwrite) as file:
                file.write(json.dumps(job).encode())

        def keep(name: str, form: Callable[[], np.ndarray]) -> np.ndarray:
            if (path := folder / f"panel-{name}.npy").stem in whole:
                return np.load(path)
            values = form()
            if first:
                with writing.replacing(path, KIND, overwrite=True) as file:  # one that is there is damaged
                    np.save(file, values)
            return values

        yield keep, len(whole)
