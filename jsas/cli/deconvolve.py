"""jsas deconvolve: a recording or an image to a scene."""

from typing import Any

import numpy as np
from absl import flags

from jsas import io, parallel, planning, tasks
from jsas.cli import fitting, options
from jsas.cli.job import Job, check_memory
from jsas.errors import InputError, caution, naming
from jsas.recording import Image


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {
        "psf": (str, "The PSF (.npy, .mat or our format), on the image's pitch, for an image with no sonar."),
        "start": (str, "For inr: an earlier result whose network to start from."),
    }
    shared = options.GRID | options.READING | options.LOSS | options.PICTURE | options.CHECKPOINT | options.HOSTS
    options.define(values, options.OUT | fitting.flags_of(tasks.methods("DECONVOLVERS")) | own | shared)


def _image(job: Job) -> Image:
    """An image has its own grid. A bare array takes its extent from --x and --y."""
    path, extent = job.inputs[0], job.given(options.GRID)
    image = job.source().image()
    job.refuse(
        [*options.LOSS, *(extent if image.placed else ["pixels", "turn", "heights"])],
        f"to {path}, which is already an image",
    )
    if image.sonar:
        with naming(path):
            planning.check_seen(image.sonar, image.grid)
    elif job.flags.psf is None:
        raise InputError(f"{path} does not carry the sonar that made it. Give its point spread function with --psf.")
    counts = zip("xyz", image.grid.shape[::-1], strict=False)
    return image.replace(
        grid=image.grid.replace(**{k: np.linspace(extent[k][0], extent[k][-1], n) for k, n in counts if k in extent})
    )


def _psf(path: str, image: Image) -> np.ndarray:
    """The PSF, padded so that its peak is at the centre, where `convolve` expects it."""
    psf = io.read_image(path, "psf")
    if psf.sonar and image.sonar and not np.allclose(psf.grid.pitch, image.grid.pitch, rtol=1e-2):
        raise InputError(
            f"{path} has a pitch of {psf.grid.pitch[-1]:.4g} m, and the image {image.grid.pitch[-1]:.4g}. "
            "Make it on the image's."
        )
    if not psf.values.any():
        raise InputError(f"{path} is all zero. Give the image of a point scatterer.")
    peak = [int(k) for k in np.unravel_index(np.abs(psf.values).argmax(), psf.values.shape)]
    return np.pad(
        psf.values,
        [(max(n - 1 - 2 * k, 0), max(2 * k + 1 - n, 0)) for k, n in zip(peak, psf.values.shape, strict=True)],
    )


def run(job: Job) -> None:
    """Runs the command."""
    out, method = job.out("deconvolved scene"), job.flags.method
    work = "directional" if job.flags.reflectivity == "directional" else "fit"
    choices = fitting.choices(job, tasks.methods("DECONVOLVERS"))
    source: Any
    if job.source().holds_image or "echoes" not in job.source().known:
        source = image = _image(job)
        check_memory(None, image.grid, work)
    else:
        whole = job.source().recording().unfilled()
        grid = job.grid(whole.sonar, work)
        source = job.screened(whole, grid)
        image = parallel.to_host(tasks.image(source, grid, insist=True))
    psf = job.flags.psf and _psf(job.flags.psf, image)
    start = job.flags.start and io.read_field(job.flags.start)
    with fitting.monitored(job, source, psf, start and start.params) as monitor:
        result = tasks.deconvolve(
            source, image.grid, method, psf=psf, start=start, monitor=monitor, insist=True, **choices
        )
    if isinstance(source, Image) and np.any(job.source().known.get("filled", False)):
        result.settings.pop("held_out_db", None)
        caution(f"{job.inputs[0]} was made from predicted pings, so no held-out error can be given. Use the recording.")
    fitting.report(result)
    job.save(out, image.replace(values=result.scene), result)
    if result.mesh and len(image.grid.shape) == 3:
        job.draw_solids(out, {result.title: result.mesh})
        return
    job.draw(
        out, {"Delay-and-sum": image} | {k: image.replace(values=v.values) for k, v in result.panels().items()}, True
    )
