"""What the commands that fit have in common: progress, checkpoints, and saying what was chosen."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from jsas import train
from jsas.cli import options, runtime
from jsas.cli.job import Job
from jsas.errors import caution

FREE_TO_CHANGE = {*options.OUT, *options.CHECKPOINT, *options.PICTURE, *options.HOSTS, "background", "psf", "start"}
"""When resuming. Files may move, since their contents are checked."""


class Progress(train.Monitor):
    """One bar for each fit."""

    def begin(self, name: str, state: train.State, steps: int) -> tuple[train.State, None]:
        """Opens the bar."""
        self.bar = runtime.bar(total=steps, desc=name, unit="step")
        return state, None

    def advance(self, name: str, state: train.State, losses: np.ndarray) -> None:
        """Moves it."""
        self.bar.set_postfix(loss=f"{losses[-1].mean():.4g}", refresh=False)
        self.bar.update(len(losses) - self.bar.n)

    def end(self, name: str, state: train.State, losses: np.ndarray) -> None:
        """Closes it."""
        self.bar.close()


@contextlib.contextmanager
def monitored(job: Job, *data: Any) -> Iterator[train.Monitor]:
    """The monitor for a job's fits. A checkpoint is tied to the `data` and to the flags."""
    if job.flags.checkpoint is None:
        yield Progress()
        return
    from jsas.io import checkpoint

    settings = {
        f"--{name}": value for name, value in job.flags.flag_values_dict().items() if name not in FREE_TO_CHANGE
    }
    identity = {
        "the command": job.name,
        "the data's checksum": checkpoint.digest(*data),
        **settings,
    }
    folder, every = job.flags.checkpoint, job.flags.checkpoint_every
    with checkpoint.Checkpoint(folder, identity, every, Progress(), bool(job.flags.overwrite)) as monitor:
        if monitor.resumed_from:
            runtime.say(f"resuming from step {monitor.resumed_from}")
        job.resumed_from = monitor.resumed_from
        yield monitor


def report(settings: dict[str, Any]) -> None:
    """Prints what was chosen, and how far to trust it."""
    runtime.say("settings:", ", ".join(f"{name}={value}" for name, value in settings.items() if name != "held_out_db"))
    if "held_out_db" in settings:
        runtime.say(
            f"held-out error: {settings['held_out_db']:.1f} dB (0 dB is no better than silence; lower is better)"
        )
    if settings.get("reflectivity") == "none":
        runtime.say("No scene predicted the held-out data, so nothing was changed. Check the grid and `jsas info`.")
    elif settings.get("held_out_db", -np.inf) > -1:
        caution("this scene explains little of the data.")
