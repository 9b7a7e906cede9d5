"""jsas fill: a recording with missing pings to a whole one."""

import numpy as np
from absl import flags

from jsas import metrics, parallel, tasks
from jsas.cli import fitting, options, runtime
from jsas.cli.job import Job
from jsas.errors import InputError
from jsas.recording import Image, Recording
from jsas.signal import pings


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    shared = options.GRID | options.READING | options.LOSS | options.PICTURE | options.CHECKPOINT | options.HOSTS
    options.define(values, options.OUT | fitting.flags_of(tasks.methods("FILLERS")) | shared)


def run(job: Job) -> None:
    """Runs the command."""
    out, whole, method = job.out("filled recording"), job.source().recording().unfilled(), job.flags.method
    grid = job.grid(whole.sonar, "directional" if job.flags.reflectivity == "directional" else "fit")
    recording = job.screened(whole, grid)
    if recording.measured.all():
        raise InputError(
            f"{job.inputs[0]} has no missing ping. To try filling, leave some out with --keep_every or --gap."
        )
    choices = fitting.choices(job, tasks.methods("FILLERS"))
    with fitting.monitored(job, recording) as monitor:
        result = tasks.fill(recording, grid, method, monitor=monitor, insist=True, **choices)
    fitting.report(result)

    echoes = np.asarray(result.echoes)
    predicted = ~recording.measured & echoes.any(1)  # a silent ping would only dim the image
    filled = Recording(echoes, recording.sonar, recording.measured | predicted, predicted)
    pictures = {"Measured pings": recording, result.title: filled}
    if (dropped := whole.measured & ~recording.measured).any() and job.given(set(options.LOSS) - {"seed"}):
        window = pings.window(recording.sonar, grid)
        error = metrics.held_out_error(echoes[dropped, window], pings.filled(whole, echoes)[dropped, window])
        runtime.say(f"error on the {dropped.sum()} pings left out, where the grid reaches: {error:.1f} dB")
        pictures["All pings"] = whole
    scene = None if result.scene is None else Image(result.scene, grid)
    job.save(out, filled, result, scene=scene)
    job.draw(out, parallel.to_host({title: tasks.image(own, grid, insist=True) for title, own in pictures.items()}))
