"""The INSAS paper: tables I to IV and the picture grid, and the same on a real recording."""

from typing import Any

import common
import jax
import numpy as np
from absl import flags

import jsas
from jsas.io import lpips
from jsas.signal import pings
from jsas.tasks import insas, interpolation, missing, synthetic

SCENES = flags.DEFINE_list("scenes", list(common.SCENES), "Built-in scenes. An empty list leaves only the real part.")
ANGLE_STEPS = flags.DEFINE_list("angle_steps", "4,8,12,16,20", "Keep every Nth ping.")
WEIGHTS = flags.DEFINE_list("weights", "0,0.2,0.4,0.6,0.8,1", "On the variance regulariser.")
STEPS = flags.DEFINE_integer("steps", insas.Options.steps, "Of Adam.")
LPIPS = flags.DEFINE_string("lpips", None, "Add LPIPS, with VGG-16 from `hub` or from this folder.")
OTHERS = {"Beamformer": "none", "Bilinear": "bilinear", "Fourier": "fourier", "Physical": "physical"}


def insas_together(recordings: list[jsas.Recording], grid: jsas.Grid, weights: list[float]) -> list:
    """The filled echoes for each recording and its weight, all fitted at once, spread over the devices."""
    (sweep,), samples = interpolation.sweeps(recordings[0].sonar, grid), pings.window(recordings[0].sonar, grid)
    choices: dict[str, Any] = {"steps": common.size(STEPS.value, 5), "seed": common.SEED.value}
    posed = [
        insas.problem(sweep, recording.measured, pings.load(recording), samples, variance_weight=weight, **choices)
        for recording, weight in zip(recordings, weights, strict=True)
    ]
    objectives, params = (jsas.train.stack([parts[k] for parts in posed]) for k in (0, 1))
    fits = jsas.train.fit_many(objectives, params, insas.Options(**choices).optimizer(), choices["steps"])
    return [
        pings.filled(
            recording,
            insas.whole_pings(parts, jax.tree.map(lambda x, k=k: x[k], fits.params), sweep, samples, recording.sonar),
        )
        for k, (recording, parts) in enumerate(zip(recordings, posed, strict=True))
    ]


def compare(name: str, recordings: dict[str, jsas.Recording], grid: jsas.Grid, reflectivity: str) -> list[dict]:
    """One row for each scene, step and method. It draws the grid of pictures for one scene."""
    sonar, weights = next(iter(recordings.values())).sonar, [float(w) for w in common.size(WEIGHTS.value, [0, 1])]
    network, rows, shown = LPIPS.value and lpips.load(LPIPS.value), [], {}
    others = {label: method for label, method in OTHERS.items() if method != "physical" or not common.QUICK.value}
    choices: dict[str, Any] = {"physical": {"reflectivity": reflectivity}}
    for step in map(int, common.size(ANGLE_STEPS.value, [8])):
        kept = missing.every(sonar.pings, step)
        thinned = {scene: recording.keeping(kept) for scene, recording in recordings.items()}
        filled = {
            (scene, label): jsas.tasks.fill(own, grid, method, **choices.get(method, {})).echoes
            for scene, own in thinned.items()
            for label, method in others.items()
        }
        # With no weight there is no regulariser to evaluate, so those fits make a batch of their own.
        for group in filter(None, ([w for w in weights if not w], [w for w in weights if w])):
            cases = [(scene, weight) for scene in thinned for weight in group]
            results = insas_together([thinned[scene] for scene, _ in cases], grid, [weight for _, weight in cases])
            filled |= {
                (scene, f"INSAS, weight {w:g}"): echoes for (scene, w), echoes in zip(cases, results, strict=True)
            }
        for (scene, label), echoes in filled.items():
            image, reference = (
                jsas.delay_and_sum(np.asarray(e), grid, sonar) for e in (echoes, recordings[scene].echoes)
            )
            window = pings.window(sonar, grid)
            error = jsas.metrics.held_out_error(
                np.asarray(echoes)[~kept, window], recordings[scene].echoes[~kept, window]
            )
            rows.append(
                {
                    "scene": scene,
                    "step": step,
                    "method": label,
                    **common.scores(image, reference, network),
                    "held-out": error,
                }
            )
            if (
                scene == ("rocks" if "rocks" in recordings else scene)
                and label in (*OTHERS, "INSAS, weight 0")
                and label != "Fourier"
            ):
                shown[label, step] = image
    order = sorted(shown, key=lambda key: (key[0] == "Physical", *key))
    common.pictures(
        f"{name}_grid", grid, {f"{k[0]}, step {k[1]}": shown[k] for k in order}, len({step for _, step in shown})
    )
    return rows


def summarise(name: str, rows: list[dict]) -> None:
    """Every row; the means by step (tables I and II); and the means over all (tables III and IV)."""
    metrics = [metric for metric in ("PSNR", "SSIM", "LPIPS") if metric in rows[0]]
    common.report.write_csv(common.folder() / f"{name}_all.csv", rows, common.OVERWRITE.value)

    def means(own: list[dict], names: list[str]) -> dict[str, float]:
        return {metric: common.mean(own, metric, 3 if metric in ("SSIM", "LPIPS") else 2) for metric in names}

    common.table(
        f"{name}_by_step",
        common.pivot(rows, "method", "step", lambda own: ", ".join(map(str, means(own, metrics).values()))),
    )
    methods = dict.fromkeys(row["method"] for row in rows)
    overall = [{"method": m, **means([r for r in rows if r["method"] == m], [*metrics, "held-out"])} for m in methods]
    common.table(f"{name}_overall", overall)


def main() -> None:
    """Runs every part for which there are data."""
    grid, sonar = common.square(0.1, common.size(100, 24)), synthetic.turntable(common.size(360, 64))
    if names := common.size(SCENES.value, SCENES.value[:2]):
        recordings = {name: synthetic.observe(name, grid, sonar, seed=common.SEED.value)[0] for name in names}
        summarise("simulated", compare("simulated", recordings, grid, "positive"))
    if common.RECORDING.value:
        recording, grid = common.real()
        summarise("real", compare("real", {"real": recording}, grid, "directional"))


if __name__ == "__main__":
    common.run(main)
