"""jsas focus: a recording to one with corrected geometry."""

import jax
import numpy as np
from absl import flags

from jsas import tasks
from jsas.cli import fitting, options, runtime
from jsas.cli.job import Job
from jsas.errors import caution
from jsas.inverse.corrections import UNKNOWNS
from jsas.overview import Overview
from jsas.result import Result
from jsas.signal import overlaps, pings


def _bound(text: str) -> str:
    name, _, size = text.partition(":")
    return f"{options.choice(UNKNOWNS)(name)}:{options.POSITIVE(size)}"


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {
        "solve": (
            options.several(options.choice(UNKNOWNS)),
            f"Any of {', '.join(UNKNOWNS)}. Default: track where phase centres overlap, or else sound_speed,track.",
        ),
        "bounds": (options.several(_bound), "NAME:SIZE,...: the largest corrections, in m/s, s and m."),
        "steps": (options.COUNT, "Of each fit. It turns automatic stopping off."),
    }
    shared = options.GRID | options.READING | options.LOSS | options.PICTURE | options.CHECKPOINT | options.HOSTS
    options.define(values, options.OUT | own | shared)


def _in_words(name: str, value: np.ndarray) -> str:
    if name == "yaw":
        return f"{np.rad2deg(np.sqrt(np.mean(value**2))):.3f}° RMS"
    if np.ndim(value):
        return f"{1e3 * np.sqrt(np.mean(value**2)):.2f} mm RMS, {1e3 * abs(value).max():.2f} mm at most"
    scale, unit = {"sound_speed": (1, "m/s"), "delay": (1e6, "µs")}.get(name, (1e3, "mm"))
    return f"{value * scale:+z.2f} {unit}"


def run(job: Job) -> None:
    """Runs the command."""
    out, whole = job.out("focused recording"), job.source().recording()
    only_navigation = set(job.flags.solve or ()) <= {"track"} and overlaps.find(whole.sonar, np.asarray(whole.measured))
    grid = job.grid(whole.sonar, "image" if only_navigation else "fit")
    recording, (rest, _) = job.screened(whole, grid), job.rest(["echoes", "measured", "filled", "losses", "trials"])
    bounds = {name: float(size) for name, size in (bound.split(":") for bound in job.flags.bounds or ())}
    with fitting.monitored(job, recording) as monitor:
        found = tasks.focus(
            recording, grid, job.flags.solve, bounds=bounds, steps=job.flags.steps, monitor=monitor, insist=True
        )
    words = {name: _in_words(name, value) for name, value in found.corrections.items()}
    if found.rejected:
        words["rejected"] = (
            ", ".join(f"{k} {_in_words(k, v)}" for k, v in found.rejected.items())
            + ", which is sharper, but predicts held-out pings no better"
        )
    if found.sharpness and found.held_out_error:
        words["sharpness"] = "{:.1f} to {:.1f}".format(*found.sharpness)
        words["held-out error"] = "{:.1f} to {:.1f} dB".format(*found.held_out_error)
    if found.coherence is not None and np.isfinite(found.coherence).any():
        least, usual = np.nanquantile(found.coherence, [0, 0.5])
        words["coherence"] = f"median {usual:.3f} over {len(found.coherence)} pairs of transmissions; least {least:.3f}"
    runtime.say("\n".join(f"{name}: {text}" for name, text in words.items()))
    for doubt in found.doubts:
        caution(doubt)

    focused = recording.replace(sonar=found.sonar)
    pictures = {
        title: Overview.of(tasks.panels(own, grid, insist=True))
        for title, own in {"Before": recording, "Focused": focused}.items()
    }
    if jax.process_count() > 1:  # each process may read only its own share
        focused = focused.replace(echoes=pings.filled(recording, np.zeros(recording.echoes.shape, np.float32)))
    arrays = {name: value for name, value in rest.items() if not name.startswith("corrections/")}
    arrays |= {f"corrections/{name}": value for name, value in found.corrections.items()}
    arrays["corrections/coherence"] = found.coherence
    job.save(
        out,
        focused,
        Result(losses=found.losses, trials=found.trials, settings={**words, "doubts": "; ".join(found.doubts)}),
        arrays,
    )
    job.draw(out, pictures)
