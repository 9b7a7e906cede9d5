"""jsas fill: a recording with missing pings to a whole one."""

import numpy as np
from absl import flags

from jsas import metrics, parallel
from jsas.cli import fitting, options, runtime
from jsas.cli.job import Job
from jsas.errors import InputError
from jsas.recording import Image, Recording
from jsas.tasks import images, methods, pings

OWN = {
    "kappa_angle": (options.POSITIVE, "For insas: the bandwidth in angle, cycles a turn."),
    "kappa_time": (
        options.POSITIVE,
        "For insas: the bandwidth in time, cycles across the samples that the grid reaches.",
    ),
    "variance_weight": (options.number(float, 0), "For insas: the weight on the variance regulariser. Default: 0."),
    "batch": (options.number(int, 0, 2**22), "For insas: samples in each step, or 0 for all."),
}


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {"method": (options.choice(methods.FILLERS), f"One of {', '.join(methods.FILLERS)}.", "physical")}
    shared = options.GRID | options.READING | options.LOSS | options.PICTURE | options.CHECKPOINT | options.HOSTS
    options.define(values, options.OUT | own | options.METHOD | OWN | shared)


def run(job: Job) -> None:
    """Runs the command."""
    out, whole, method = job.out("filled recording"), job.source().recording().unfilled(), job.flags.method
    grid = job.grid(whole.sonar, "directional" if job.flags.reflectivity == "directional" else "fit")
    recording = job.screened(whole, grid)
    if recording.measured.all():
        raise InputError(
            f"{job.inputs[0]} has no missing ping. To try filling, leave some out with --keep_every or --gap."
        )
    choices = job.given([*options.METHOD, *OWN, *{"seed"} & methods.FILLERS[method]])
    with fitting.monitored(job, recording) as monitor:
        result = methods.fill(recording, grid, method, monitor=monitor, insist=True, **choices)
    fitting.report(result.settings)

    echoes = np.asarray(result.echoes)
    predicted = ~recording.measured & echoes.any(1)  # a silent ping would only dim the image
    filled = Recording(echoes, recording.sonar, recording.measured | predicted, predicted)
    pictures = {"Measured pings": recording, f"Filled ({method})": filled}
    if (dropped := whole.measured & ~recording.measured).any() and job.given(set(options.LOSS) - {"seed"}):
        window = pings.window(recording.sonar, grid)
        error = metrics.held_out_error(echoes[dropped, window], pings.filled(whole, echoes)[dropped, window])
        runtime.say(f"error on the {dropped.sum()} pings left out, where the grid reaches: {error:.1f} dB")
        pictures["All pings"] = whole
    scene = None if result.scene is None else Image(result.scene, grid)
    job.save(out, filled, result, scene=scene)
    job.draw(out, parallel.to_host({title: images.image(own, grid, insist=True) for title, own in pictures.items()}))
