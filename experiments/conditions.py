"""Every deconvolution method against bandwidth, noise, pings, track and scatterers off the grid."""

from typing import Any

import common
import numpy as np
from absl import flags

import jsas
from jsas.tasks import synthetic

PIXELS = flags.DEFINE_integer("pixels", 129, "Along each side, 2 mm apart.")
SCENES = flags.DEFINE_list("scenes", list(common.SCENES), "Built-in scenes, over which scores are averaged.")
METHODS = flags.DEFINE_list("methods", list(jsas.tasks.methods("DECONVOLVERS")), "The methods to compare.")
NETWORK_STEPS = flags.DEFINE_integer("network_steps", 400, "For inr and dip.")

CONDITIONS: dict[str, dict[str, Any]] = {
    "usual": {},
    "on the grid": {"parts": 1},
    "10 kHz band": {"band": (25e3, 15e3)},
    "5 kHz band": {"band": (22.5e3, 17.5e3)},
    "no noise": {"snr": None},
    "0 dB SNR": {"snr": 0},
    "90 pings": {"pings": 90},
    "30 pings": {"pings": 30},
    "quarter circle": {"tx": jsas.circular_track(360, arc=90)},
    "straight track": {"tx": jsas.straight_track(360, (-0.5, -0.85, 0.25), (0.5, -0.85, 0.25))},
}
"""Each changes one thing from 360 pings on a circle, a 20 kHz band, 20 dB SNR and nine scatterers a pixel."""


def observe(scene: str, grid: jsas.Grid, seed: int, snr: float | None = 20, parts: int = 3, **rig: Any) -> tuple:
    """A recording and its truth."""
    return synthetic.observe(scene, grid, synthetic.turntable(**rig), snr, seed, parts)


def warm_start(grid: jsas.Grid) -> None:
    """An INR fitted to one scene, as the start for the same scene with one rock more, and for an unrelated one."""
    sonar, steps, rows = synthetic.turntable(), common.size((25, 100), (5,)), []
    rocks = jsas.scenes.make("rocks", grid.shape, common.SEED.value)
    changed = rocks.copy()
    changed[tuple(slice(n // 10, n // 10 + 4) for n in grid.shape)] = 0.8

    def fit(scene: Any, **choices: Any) -> jsas.tasks.Result:
        recording = synthetic.record(scene, grid, sonar, 20, common.SEED.value)
        return jsas.tasks.deconvolve(recording, grid, "inr", reflectivity="positive", **choices)

    earlier = fit(rocks, steps=common.size(NETWORK_STEPS.value, 5)).field
    for name, scene in {"one rock more": changed, "another scene": jsas.scenes.make("target", grid.shape)}.items():
        for count in steps:
            starts = {
                "from nothing": fit(scene, steps=count),
                "from the earlier fit": fit(scene, steps=count, start=earlier),
            }
            rows.append(
                {"scene": name, "steps": count, **{k: common.scores(r.scene, scene)["PSNR"] for k, r in starts.items()}}
            )
    common.table("warm_start", rows)


def main() -> None:
    """Writes PSNR by condition and method, and a picture of each method in the usual case."""
    pixels = common.size(PIXELS.value, 16)
    grid, rows, shown = common.square((pixels - 1) / 1e3, pixels), [], dict[str, Any]()
    for condition in common.size(CONDITIONS, ["usual", "5 kHz band"]):
        for scene in common.size(SCENES.value, ["rocks"]):
            recording, truth = observe(scene, grid, common.SEED.value, **CONDITIONS[condition])
            found = {"delay-and-sum": jsas.tasks.image(recording, grid).values}
            for method in common.size(METHODS.value, ["inr", "wiener"]):
                choices: dict[str, Any] = {} if method == "clip" else {"reflectivity": "positive"}
                choices |= {"steps": common.size(NETWORK_STEPS.value, 5)} if method in ("inr", "dip") else {}
                found[method] = np.asarray(jsas.tasks.deconvolve(recording, grid, method, **choices).scene)
            rows += [
                {"condition": condition, "scene": scene, "method": m, **common.scores(v, truth)}
                for m, v in found.items()
            ]
            shown = shown or {"truth": truth, **found}
    common.report.write_csv(common.folder() / "all.csv", rows, common.OVERWRITE.value)
    common.table("psnr", common.pivot(rows, "condition", "method", lambda own: common.mean(own, "PSNR", 1)))
    common.pictures("usual", grid, shown)
    warm_start(grid)


if __name__ == "__main__":
    common.run(main)
