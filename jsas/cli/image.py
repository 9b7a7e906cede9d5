"""jsas image: a recording to a complex image, from disk to disk."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from absl import flags

from jsas.cli import options, runtime
from jsas.cli.job import Job
from jsas.io import hdf5
from jsas.overview import Overview
from jsas.tasks import imaging


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {
        "looks": (options.number(int, 2, 64), "Also image this many parts of the aperture, each on its own."),
        "window": (
            options.choice(("taylor", "hamming", "hann")),
            "Shade the band and the aperture: taylor, hamming or hann.",
        ),
        "checkpoint": (str, "A folder for the finished panels. The same command then resumes from it."),
    }
    options.define(
        values, options.OUT | own | options.GRID | options.READING | options.LOSS | options.PICTURE | options.HOSTS
    )


def run(job: Job) -> None:
    """Runs the command."""
    out, whole = job.out("delay-and-sum image"), job.source().recording()
    grid = job.grid(whole.sonar)
    recording, arrays = job.screened(whole, grid), dict[str, Any]()
    formers = {"Delay-and-sum": (former := imaging.panels(recording, grid, window=job.flags.window, insist=True))}
    if job.flags.looks:
        arrays["look_angles"], looks = imaging.look_panels(recording, grid, job.flags.looks, job.flags.window)
        formers |= {f"Look {k + 1}, from {arrays['look_angles'][k]:.0f}°": own for k, own in enumerate(looks)}
    if recording.filled is not None:
        arrays["filled"] = recording.filled[recording.measured]
    overviews, keep = {title: Overview(own.image(None)) for title, own in formers.items()}, None
    job.check_labels(len(overviews))

    def pieces(numbers: range) -> Iterator[tuple[tuple, np.ndarray]]:
        for number in numbers:
            title, own = list(formers.items())[number]
            for k, panel in enumerate(runtime.bar(own.panels, unit="panel", desc=title)):
                values = keep(f"{number}-{k}", partial(own, panel)) if keep else own(panel)
                overviews[title].add(panel, values)
                yield (*[number - 1] * bool(number), *panel), values

    if job.flags.looks:
        arrays["looks"] = hdf5.Pieces((job.flags.looks, *grid.shape), pieces(range(1, len(formers))))
    with contextlib.ExitStack() as held:
        if job.flags.checkpoint:
            from jsas.io import panels

            identity = job.identity(recording, grid)
            keep, job.resumed_from = held.enter_context(
                panels.kept(job.flags.checkpoint, identity, bool(job.flags.overwrite))
            )
            if job.resumed_from:
                runtime.say(f"resuming, with {job.resumed_from} panels from {job.flags.checkpoint}")
        values = hdf5.Pieces(grid.shape, pieces(range(1)))
        job.save(out, former.image(values), arrays=arrays)
        for rest in (values, arrays.get("looks", values)):  # only the first process writes, but all must form
            for _ in rest.pieces:
                pass
    job.draw(out, {title: own.image() for title, own in overviews.items()})
