"""jsas image: a recording to a complex image."""

from functools import partial

import numpy as np
from absl import flags

from jsas import parallel
from jsas.cli import options, runtime
from jsas.cli.job import Job
from jsas.tasks import images


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {"looks": (options.number(int, 2, 64), "Also image this many sectors of the aperture, each on its own.")}
    options.define(
        values, options.OUT | own | options.GRID | options.READING | options.LOSS | options.PICTURE | options.HOSTS
    )


def run(job: Job) -> None:
    """Runs the command."""
    out, whole = job.out(), job.recording()
    grid = job.grid(whole.sonar)
    recording = job.thinned(whole, grid)
    image = parallel.to_host(images.image(recording, grid, partial(runtime.bar, unit="block")))
    pictures, arrays = {"Delay-and-sum": image}, {}
    if job.flags.looks:
        angles, looks = parallel.to_host(images.looks(recording, grid, job.flags.looks))
        arrays = {"looks": np.stack([look.values for look in looks]), "look_angles": angles}
        pictures |= {f"Look {k + 1}, from {angles[k]:.0f}°": look for k, look in enumerate(looks)}
    job.save(out, image, arrays=arrays)
    job.draw(out, pictures)
