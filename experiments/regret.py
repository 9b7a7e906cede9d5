"""How much the default loses against the best forced setting, and whether its 90% intervals hold, on seeded cases."""

import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import common
import numpy as np
from absl import flags
from scipy import ndimage

import jsas
from jsas import search
from jsas.inverse import fitting, models, selection
from jsas.inverse.data import Echoes
from jsas.tasks import synthetic

SHARD = flags.DEFINE_list("rigs", None, "Only these rigs. Default: all.")
SIDE, FINE, CLUTTER = 40, 2, 20  # pixels; scatterers along each side of one; pixels of seabed round the grid
RIGS: dict[str, dict[str, Any]] = {
    "360 pings": {"pings": 360},
    "20 pings": {"pings": 20},
    "narrow band": {"pings": 120, "band": (23e3, 17e3)},
    "arc": {"tx": jsas.circular_track(60, arc=120)},
    "line": {"tx": jsas.straight_track(90, (-0.6, -0.8, 0.25), (0.6, -0.8, 0.25))},
    "clutter": {"pings": 180},
}
SCENES = "points", "outline", "solids", "speckle", "mixture"


def scene_of(kind: str, rng: np.random.Generator) -> np.ndarray:
    """Scatterers, FINE to the side of a pixel. By chance, points are in phase, and solids of one sign."""
    y, x = np.mgrid[-1 : 1 : SIDE * FINE * 1j, -1 : 1 : SIDE * FINE * 1j]
    plane, speckle = x + 1j * y, rng.normal(size=(*x.shape, 2)) @ [1, 1j]
    points = np.zeros(x.shape, complex)
    points[tuple(rng.integers(8, len(x) - 8, (2, 8)))] = 10 ** -rng.random(8) * np.exp(
        2j * np.pi * rng.random(8) * rng.integers(2)
    )

    def depth(centre: complex, size: float) -> np.ndarray:
        angle = np.angle(plane - centre)
        return size * (
            1 + sum(rng.uniform(0, 0.4 / k) * np.cos(k * angle + 7 * rng.random()) for k in (2, 3, 5))
        ) - abs(plane - centre)

    signs = [1, 1, rng.choice([1, 1, -1])]
    solids = sum(
        sign * rng.uniform(0.4, 1) * (depth(0.5j**1 * np.exp(2.1j * k), 0.28) > 0) for k, sign in enumerate(signs)
    )
    level = np.exp(8 * ndimage.gaussian_filter(rng.normal(size=x.shape), 8)) * (depth(0.2, 0.3) < 0)
    return {
        "points": points,
        "outline": 1.0 * (abs(depth(0, 0.6)) < 0.025),
        "solids": solids,
        "speckle": level * speckle,
        "mixture": 0.02 * level * speckle + points,
    }[kind]


def cases() -> Iterator[tuple[dict[str, Any], jsas.Recording, jsas.Grid, np.ndarray]]:
    """Each rig with each scene, at an SNR from 0 to 30 dB."""
    grid = common.square(0.00075 * (SIDE - 1), SIDE)
    for (i, rig), (j, kind) in common.size(
        itertools.product(enumerate(RIGS), enumerate(SCENES)), [((1, "20 pings"), (0, "points"))]
    ):
        if SHARD.value and rig not in SHARD.value:
            continue
        rng, snr = np.random.default_rng([common.SEED.value, i, j]), 10 * ((i + j + common.SEED.value) % 4)
        scene = scene_of(kind, rng)
        scene = scene if scene.imag.any() else scene.real
        truth, where, sonar = (
            abs(models.pooled(scene, (FINE, FINE), 0)),
            grid,
            synthetic.turntable(samples=700, **RIGS[rig]),
        )
        if rig == "clutter":  # with as much energy in the band as the scene has
            around = np.pad(0 * scene, FINE * CLUTTER, constant_values=1) * (
                rng.normal(size=(FINE * (SIDE + 2 * CLUTTER),) * 2 + (2,)) @ [1, 1j]
            )
            scene, where = np.pad(scene, FINE * CLUTTER), grid.widened(CLUTTER)
            levels = [np.std(jsas.simulate(own, where.subdivided((FINE, FINE)), sonar)) for own in (scene, around)]
            scene = scene + around * (levels[0] / levels[1])
        recording = synthetic.record(scene, where.subdivided((FINE, FINE)), sonar, snr, int(rng.integers(2**31)))
        yield {"rig": rig, "scene": kind, "SNR": snr}, recording, grid, np.asarray(truth)


def forced(recording: jsas.Recording, grid: jsas.Grid, truth: np.ndarray, margin: int) -> tuple[float, str]:
    """The best PSNR of any model at any weight, picked by the truth. Each path is fitted to all the pings."""
    data, found = Echoes.create(recording, grid), []
    trials = search.Search(data.folds(0))
    for kind, prior in common.size(selection.MODELS, [selection.POINTS]):
        model = models.pose(data, models.Choice(kind, prior, margin=margin, finer=selection.fineness(kind, False)))
        params = model.params
        for weight in float(model.problem.weight) * model.ratio ** -np.arange(-1.0, 6 if model.tolerance else 4):
            fit = trials.whole(
                model.problem.replace(weight=weight),
                params,
                model.optimizer(1),
                2 * model.steps,
                "",
                model.tolerance / 10,
            )
            params, scene = fit.params, fitting.result_of(data, model, fit, weight).scene
            found.append((float(np.nan_to_num(jsas.metrics.psnr(scene, truth))), f"{kind}, {prior}, {weight:.1g}"))
    return max(found)


def main() -> None:
    """Writes a row for each case, and a summary by scene and by rig."""
    warnings.simplefilter("ignore", jsas.errors.InputWarning)
    rows, shown = [], {}
    for case, recording, grid, truth in cases():
        result = jsas.tasks.deconvolve(recording, grid)
        others = {
            "delay-and-sum": jsas.tasks.image(recording, grid).values,
            "bremen": jsas.tasks.deconvolve(recording, grid, "bremen").scene,
        }
        scores = {
            name: float(jsas.metrics.psnr(scene, truth)) for name, scene in {"default": result.scene, **others}.items()
        }
        best, setting = forced(recording, grid, truth, 10 * (case["rig"] == "clutter"))
        # Most of a sparse scene is exactly zero, and any interval holds that.
        lit = np.maximum(truth, size := np.abs(np.asarray(result.scene))) > 0.01 * truth.max()
        held = np.nan if result.uncertainty is None else (np.abs(size - truth) <= result.uncertainty)[lit].mean()
        chosen = ", ".join(str(result.settings.get(name, "")) for name in ("reflectivity", "prior", "weight"))
        rows.append(
            case
            | scores
            | {"regret": max(best - scores["default"], 0), "held (%)": 100 * held, "chosen": chosen, "best": setting}
        )
        print(
            *(f"{value:.1f}" if isinstance(value, float) else value for value in rows[-1].values()),
            sep=" | ",
            flush=True,
        )
        shown[f"{case['rig']}, {case['SNR']} dB" + " " * SCENES.index(case["scene"])] = result.scene

    def summary(name: str, own: list[dict]) -> dict[str, Any]:
        regrets, leads = [row["regret"] for row in own], [[row["default"] - row[k] for row in own] for k in others]
        figures = {
            "mean regret": np.mean(regrets),
            "worst": max(regrets),
            "least lead over delay-and-sum": min(leads[0]),
            "over bremen": min(leads[1]),
        }
        held = np.nanmean([row["held (%)"] for row in own])
        return {"cases": name} | {k: round(float(v), 1) for k, v in figures.items()} | {"held (%)": round(float(held))}

    common.table("cases", rows)
    groups = [(name, [row for row in rows if name in (row["scene"], row["rig"])]) for name in (*SCENES, *RIGS)]
    common.table("regret", [summary(name, own) for name, own in [*groups, ("all", rows)] if own])
    common.pictures("scenes", grid, shown, len(SCENES))


if __name__ == "__main__":
    common.run(main)
