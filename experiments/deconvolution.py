"""The deconvolution paper: its PSF (figure 2), simulated scene (figure 4), real recording (figure 5) and two losses."""

from typing import Any

import common
import numpy as np
from absl import flags

import jsas
from jsas.tasks import synthetic

KAPPA = flags.DEFINE_float("kappa", 20, "For the simulated scene.")
REAL_KAPPA = flags.DEFINE_float("real_kappa", 12, "For the real recording.")
STEPS = flags.DEFINE_integer("steps", 400, "Of Adam.")
RATE = flags.DEFINE_float("learning_rate", 5e-3, "Of Adam.")
SCHEDULE = flags.DEFINE_bool("schedule", True, "Warm the rate up and let it decay.")
FREQUENCIES = flags.DEFINE_integer("frequencies", 128, "How many Fourier frequencies.")
WIDTH = flags.DEFINE_integer("width", 64, "Of the hidden layers.")
LOSSES = flags.DEFINE_list("losses", "complex,magnitude", "The losses to try.")


def network() -> dict[str, Any]:
    """The choices that the flags make."""
    choices = {flag.name: flag.value for flag in (RATE, SCHEDULE, FREQUENCIES, WIDTH, common.SEED)}
    return choices | {"steps": common.size(STEPS.value, 5)}


def point_spread(grid: jsas.Grid, sonar: jsas.Sonar) -> None:
    """Figure 2, on a pitch fine enough to measure."""
    fine = common.square(0.03, 241)
    psf = jsas.psf(fine, sonar, shape=fine.shape)
    common.figure("psf", jsas.plot.panels({"Point spread function": jsas.Image(psf, fine)}, cut=("y", 0.0)))
    response = jsas.metrics.point_response(psf, float(fine.pitch[-1]))._asdict()
    common.table("psf", [response | {"pixel_mm": float(1e3 * grid.pitch[-1])}])


def simulated(grid: jsas.Grid, sonar: jsas.Sonar) -> None:
    """Figure 4, with each loss, beside what else could be done."""
    recording, truth = synthetic.observe("rocks", grid, sonar, seed=common.SEED.value)
    image = jsas.tasks.image(recording, grid)
    paper = {**network(), "kappa": KAPPA.value, "reflectivity": "positive"}
    jobs: dict[str, dict] = {f"INR, {loss} loss": {"method": "inr", "loss": loss, **paper} for loss in LOSSES.value}
    jobs |= {"Clipped real part": {"method": "clip"}, "Wiener": {"method": "wiener", "reflectivity": "positive"}}
    if not common.QUICK.value:
        jobs |= {"INR, default settings": {"method": "inr"}, "Physical": {"reflectivity": "positive"}}
    rows, shown = (
        [{"method": "Delay-and-sum", **common.scores(image.values, truth)}],
        {"Truth": truth, "Delay-and-sum": image.values},
    )
    for name, choices in jobs.items():
        result, seconds = common.timed(jsas.tasks.deconvolve, recording, grid, **choices)
        refit = round(jsas.metrics.coherence(result.predicted, image.values), 3)
        rows.append(
            {"method": name, **common.scores(result.scene, truth), "re-convolved coherence": refit, "seconds": seconds}
        )
        shown |= {name: result.scene, **({"Its re-convolved image": result.predicted} if len(rows) == 2 else {})}
    common.table("simulated", rows)
    common.pictures("simulated", grid, dict(list(shown.items())[:8]), 4)


def real() -> None:
    """Figure 5: the paper's positive network, then this project's additions."""
    recording, grid = common.real()
    image = jsas.tasks.image(recording, grid).values
    jobs = {
        "INR, as in the paper": {"method": "inr", "reflectivity": "positive", "kappa": REAL_KAPPA.value, **network()}
    }
    jobs |= {} if common.QUICK.value else {"INR, complex": {"method": "inr"}, "Physical": {}}

    def area(values: Any) -> float:
        power = np.sort(abs(np.ravel(values)) ** 2)[::-1]
        return float(np.searchsorted(power.cumsum(), 0.8 * power.sum()))

    rows, shown = [], {"Delay-and-sum": image}
    for name, choices in jobs.items():
        result, seconds = common.timed(jsas.tasks.deconvolve, recording, grid, **choices)
        figures = {
            "area": area(result.scene) / area(image),
            "re-convolved coherence": jsas.metrics.coherence(result.predicted, image),
        }
        rows.append({"method": name, **{k: round(v, 2) for k, v in figures.items()}, "seconds": seconds})
        shown |= {name: result.scene, f"{name}: re-convolved": result.predicted}
    common.table("real", rows)
    common.pictures("real", grid, shown)


def main() -> None:
    """Runs every part for which there are data."""
    grid, sonar = common.square(0.2, common.size(129, 33)), synthetic.turntable(common.size(360, 40), 0.2, 1e-2)
    point_spread(grid, sonar)
    simulated(grid, sonar)
    if common.RECORDING.value:
        real()


if __name__ == "__main__":
    common.run(main)
