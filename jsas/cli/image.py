"""jsas image: a recording to a complex image."""

from functools import partial

import numpy as np
from absl import flags

from jsas import parallel
from jsas.cli import options, runtime
from jsas.cli.job import Job
from jsas.tasks import imaging


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {"looks": (options.number(int, 2, 64), "Also image this many sectors of the aperture, each on its own.")}
    options.define(
        values, options.OUT | own | options.GRID | options.READING | options.LOSS | options.PICTURE | options.HOSTS
    )


def run(job: Job) -> None:
    """Runs the command."""
    out, whole = job.out("delay-and-sum image"), job.source().recording()
    grid = job.grid(whole.sonar)
    recording = job.screened(whole, grid)
    image = parallel.to_host(imaging.image(recording, grid, partial(runtime.bar, unit="block"), insist=True))
    pictures, arrays = {"Delay-and-sum": image}, {}
    if job.flags.looks:
        angles, looks = parallel.to_host(imaging.looks(recording, grid, job.flags.looks, insist=True))
        arrays = {"looks": np.stack([look.values for look in looks]), "look_angles": angles}
        pictures |= {f"Look {k + 1}, from {angles[k]:.0f}°": look for k, look in enumerate(looks)}
    if recording.filled is not None:
        arrays["filled"] = recording.filled[recording.measured]
    job.save(out, image, arrays=arrays)
    job.draw(out, pictures)
