"""jsas demo: the whole job on a built-in scene."""

from absl import flags

from jsas import metrics, parallel, scenes, tasks
from jsas.cli import fitting, options
from jsas.cli.job import Job
from jsas.grid import Grid
from jsas.recording import Image
from jsas.tasks import missing, synthetic

STEP = 12


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {
        "out": (str, "The file to write the deconvolved scene to. The figure goes beside it.", "demo.h5"),
        "scene": (options.choice(scenes.NAMES), f"One of {', '.join(scenes.NAMES)}.", "rocks"),
        "pixels": (options.number(int, 16, 512), "Along each side, 2 mm apart.", "101"),
        "seed": options.LOSS["seed"],
    }
    options.define(values, own | options.OVERWRITE | options.PICTURE)


def run(job: Job) -> None:
    """Runs the command."""
    out, side, monitor = job.out("demonstration"), job.flags.pixels, fitting.progress()
    extent = (1 - side) / 1e3, (side - 1) / 1e3
    grid = Grid.from_extent(extent, extent, (side, side))
    recording, truth = synthetic.observe(job.flags.scene, grid, synthetic.turntable(), 20, job.flags.seed, parts=3)
    thinned = recording.keeping(missing.every(recording.sonar.pings, STEP))
    print(
        f"{job.flags.scene}: {recording.sonar.pings} pings, scatterers between the pixels, 20 dB of noise", flush=True
    )

    blurred, pictures = parallel.to_host(tasks.image(recording, grid)), {"Truth": Image(truth, grid)}

    def show(title: str, values: object, reference: object) -> None:
        score = f"{metrics.psnr(values, reference):.1f} dB, SSIM {metrics.ssim(values, reference):.2f}"
        print(f"{title}: {score}", flush=True)
        pictures[f"{title}\n{score}"] = Image(parallel.to_host(values), grid)

    show("Delay-and-sum", blurred.values, truth)
    physical = tasks.deconvolve(recording, grid, monitor=monitor)
    show("Deconvolved: physical", physical.scene, truth)
    show("Deconvolved: the paper's INR", tasks.deconvolve(blurred, method="inr", monitor=monitor).scene, truth)
    show(f"Every {STEP}th ping, against all", tasks.image(thinned, grid).values, blurred.values)
    filled = recording.replace(echoes=tasks.fill(thinned, grid, monitor=monitor).echoes)
    show("Filled, against all pings", tasks.image(filled, grid).values, blurred.values)
    job.save(out, blurred.replace(values=physical.scene), physical)
    job.draw(out, pictures, normalise=True, columns=3)
