"""INSAS on scenes as easy as its paper's must have been: a bright bead in a small object, at its best bandwidths."""

import itertools
from typing import Any

import common
import numpy as np

import jsas
from jsas.tasks import missing, synthetic

SIDE, OBJECT, BEAD = 100, 12, 3  # pixels; pixels; how many times brighter than the object the bead's image is
OFFSET = 6  # pixels from the centre, where every ping would be alike
FACTORS = list(itertools.product((0.5, 1), (1, 3)))  # on the default bandwidths in angle and in time


def recording_of(name: str, grid: jsas.Grid, sonar: jsas.Sonar) -> jsas.Recording:
    """A built-in scene, shrunk."""
    scene = np.pad(jsas.scenes.make(name, (OBJECT, OBJECT), common.SEED.value), (SIDE - OBJECT) // 2)
    scene /= BEAD * float(np.abs(jsas.convolve(scene, jsas.psf(grid, sonar))).max())
    scene[SIDE // 2, SIDE // 2] += 1
    return synthetic.record(np.roll(scene, OFFSET, 1), grid, sonar)


def main() -> None:
    """For each step, the bandwidths are picked by the truth on the first scene, and used on all."""
    grid, sonar = common.square(0.08, SIDE), synthetic.turntable(360)
    recordings = [recording_of(name, grid, sonar) for name in common.SCENES[: common.size(None, 1)]]

    def run(recording: jsas.Recording, step: int, method: str, **choices: Any) -> tuple[float, dict]:
        result = jsas.tasks.fill(recording.keeping(missing.every(360, step)), grid, method, **choices)
        image, truth = (jsas.delay_and_sum(np.asarray(own.echoes), grid, sonar) for own in (result, recording))
        return float(jsas.metrics.psnr(image, truth)), result.settings

    rows, fit = [], {"steps": common.size(400, 2), "seed": common.SEED.value}
    for step in common.size((4, 8, 12, 16, 20), [8]):
        usual = run(recordings[0], step, "insas", steps=1)[1]
        options = [
            fit | {"kappa_angle": angle * usual["kappa_angle"], "kappa_time": time * usual["kappa_time"]}
            for angle, time in FACTORS
        ]
        best = max(options, key=lambda choices: run(recordings[0], step, "insas", **choices)[0])
        methods = {"Beamformer": ("none", {}), "Bilinear": ("bilinear", {}), "INSAS": ("insas", best)}
        for label, (method, choices) in methods.items():
            rows += [{"method": label, "step": step, "PSNR": run(r, step, method, **choices)[0]} for r in recordings]
    table = common.pivot(rows, "method", "step", lambda own: common.mean(own, "PSNR", 1))
    means = [{"mean": common.mean([r for r in rows if r["method"] == row["method"]], "PSNR", 1)} for row in table]
    common.table("compact", [row | mean for row, mean in zip(table, means, strict=True)])


if __name__ == "__main__":
    common.run(main)
