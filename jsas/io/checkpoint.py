"""Saves a job's fits with Orbax, so that the same job, run again, carries on.

A job is a fixed sequence of fits. On resuming, it is replayed: a fit that had ended returns its saved answer at
once, and the one that was running restarts from its saved state.
"""

import collections
import contextlib
import json
import signal
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from jsas import parallel, train
from jsas.errors import Stopped
from jsas.io import steps


class Checkpoint(train.Monitor):
    """A monitor that saves every so many steps, and on SIGTERM, after which it raises `Stopped`. Use it in `with`.

    Args:
      folder: gets one sub-folder for each saved step, counted over all the job's fits. The last two are kept.
        It must be new, empty or a checkpoint, unless `overwrite` is given.
      job: whatever decides the result, as JSON values. A folder that was saved with another is refused.
      every: steps between saves.
      watcher: another monitor to keep informed, such as a progress bar.
    """

    def __init__(
        self,
        folder: str | Path,
        job: dict[str, Any],
        every: int = 100,
        watcher: train.Monitor | None = None,
        overwrite: bool = False,
    ):
        self.folder, self.job = steps.claim(folder, overwrite), json.loads(json.dumps(job))
        self.every, self.watcher = every, watcher or train.Monitor()
        self.fits: dict[str, dict[str, np.ndarray]] = {}
        self.ended: set[str] = set()
        self.begun = collections.Counter[str]()
        self.stopping = False

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as held:
            held.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, self._stop))
            if jax.process_index() == 0:
                held.callback(steps.lock(self.folder).release)
            self._open()
            self.held = held.pop_all()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.held.close()
        if self.stopping and not failure:  # it came after the last step
            signal.raise_signal(signal.SIGTERM)

    def _stop(self, *_: Any) -> None:
        self.stopping = True

    def _open(self) -> None:
        self.resumed_from, notes, arrays = steps.latest(self.folder) or (0, {}, {})
        self.saved_at = self.resumed_from
        steps.check_same(self.folder, notes.get("job", self.job), self.job)
        self.fits = {name: arrays[str(k)] for k, name in enumerate(notes.get("fits", ()))}
        self.ended = set(notes.get("ended", ()))

    def _total(self) -> int:
        return sum(len(arrays["losses"]) for arrays in self.fits.values())

    def _key(self, name: str) -> str:
        """A job of several tasks uses a name more than once."""
        return f"{name} {self.begun[name]}"

    def _keep(self, name: str, state: train.State, losses: np.ndarray) -> None:
        self.fits[self._key(name)] = {
            "losses": losses,
            **{str(k): leaf for k, leaf in enumerate(jax.tree.leaves(state))},
        }

    def _save(self) -> None:
        notes = {"job": self.job, "fits": list(self.fits), "ended": sorted(self.ended)}
        arrays = {str(k): parallel.to_host(own) for k, own in enumerate(self.fits.values())}
        if jax.process_index() == 0:
            steps.save(self.folder, self._total(), notes, arrays)
        self.saved_at = self._total()

    def begin(self, name: str, state: train.State, steps: int) -> tuple[train.State, np.ndarray | None]:
        """The saved state of this fit, if there is one."""
        self.watcher.begin(name, state, steps)
        self.begun[name] += 1
        if (saved := self.fits.get(key := self._key(name))) is None:
            return state, None
        # As JAX arrays, like those of an unbroken fit: NumPy would round whatever is done with them differently.
        tree: Any = jax.tree.structure(state._replace(optimizer=None) if key in self.ended else state)
        return tree.unflatten([jax.numpy.asarray(saved[str(k)]) for k in range(tree.num_leaves)]), saved["losses"]

    def pause(self, name: str, step: int) -> int:
        """The steps until the next save."""
        return min(self.every - self._total() % self.every, self.watcher.pause(name, step))

    def advance(self, name: str, state: train.State, losses: np.ndarray) -> None:
        """Saves if it is time to."""
        self.watcher.advance(name, state, losses)
        self._keep(name, state, losses)
        stopping = parallel.anywhere(self.stopping)
        if stopping or self._total() % self.every == 0:
            self._save()
        if stopping:
            raise Stopped(
                f"stopped at step {self.saved_at}, which is saved in {self.folder}. Run the same command to go on."
            )

    def end(self, name: str, state: train.State, losses: np.ndarray) -> None:
        """Keeps only the answer."""
        self.watcher.end(name, state, losses)
        self._keep(name, state, losses)
        self.ended.add(self._key(name))
