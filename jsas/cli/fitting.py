"""What the commands that fit have in common: flags made from the methods, checkpoints, and saying what was chosen."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import jax

from jsas import train
from jsas.cli import options, runtime
from jsas.cli.job import Job
from jsas.options import Declared, Method
from jsas.progress import Progress
from jsas.result import Result


def flags_of(methods: Mapping[str, Method]) -> dict[str, tuple]:
    """`--method`, and a flag for each option that any of them declares. The chosen method checks its limits."""
    table: dict[str, tuple] = {
        "method": (options.choice(methods), f"One of {', '.join(methods)}.", next(iter(methods)))
    }
    uses: dict[str, dict[str, Declared]] = {}
    for method, own in methods.items():
        for name, declared in own.options.declared.items():
            if declared.words and name != "seed":
                uses.setdefault(name, {})[method] = declared
    for name, users in uses.items():
        first, names = next(iter(users.values())), list(dict.fromkeys(n for own in users.values() for n in own.names))
        kind = options.choice(names) if names else bool if bool in first.kinds else options.number(first.kinds[0])
        table[name] = kind, f"{first.words} For {', '.join(users)}" + f"; one of {', '.join(names)}" * bool(names) + "."
    return table


def choices(job: Job, methods: Mapping[str, Method]) -> dict[str, Any]:
    """The options that were given, once the chosen method is known to take them."""
    own = methods[job.flags.method].options
    given = job.given({*flags_of(methods), *{"seed"} & set(own.declared)} - {"method"})
    own.create(job.flags.method, **given)
    return given


def progress() -> Progress:
    """Bars that appear only on a terminal."""
    return Progress(disable=not sys.stderr.isatty() or jax.process_index() > 0)


@contextlib.contextmanager
def monitored(job: Job, *data: Any) -> Iterator[train.Monitor]:
    """The monitor for a job's fits. A checkpoint is tied to the `data` and to the flags."""
    if job.flags.checkpoint is None:
        yield progress()
        return
    from jsas.io import checkpoint

    folder, every = job.flags.checkpoint, job.flags.checkpoint_every
    with checkpoint.Checkpoint(folder, job.identity(*data), every, progress(), bool(job.flags.overwrite)) as monitor:
        if monitor.resumed_from:
            runtime.say(f"resuming from step {monitor.resumed_from}")
        job.resumed_from = monitor.resumed_from
        yield monitor


def report(result: Result) -> None:
    """Prints what was chosen, and how far to trust it."""
    settings = dict(result.settings)
    error = settings.pop("held_out_db", None)
    runtime.say("settings:", ", ".join(f"{name}={value}" for name, value in settings.items()))
    if error is not None:
        what = "held-out error" if result.echoes is None else "error to expect on the filled pings"
        runtime.say(f"{what}: {error:.1f} dB (0 dB is no better than silence; lower is better)")
