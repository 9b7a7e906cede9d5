"""Surfaces of five solids against noise, pings and the span of elevation, beside delay-and-sum's best threshold."""

import common
import numpy as np
from absl import flags

import jsas
from jsas.tasks import synthetic

CONDITIONS = {  # SNR in dB, pings in each of six rings, and their lowest and highest elevations
    "usual": (20, 48, (-40, 60)),
    "noise": (-5, 48, (-40, 60)),
    "few pings": (20, 10, (-40, 60)),
    "from above": (20, 48, (10, 35)),
}
SOLIDS = flags.DEFINE_list("solids", list(jsas.solids.NAMES), "Built-in ones.")
TRIED = flags.DEFINE_list("conditions", list(CONDITIONS), f"Of: {', '.join(CONDITIONS)}.")


def outline() -> None:
    """The same fit in a plane, on a real cut-out, beside the default."""
    recording, grid = common.real()[0], jsas.Grid.from_extent((-0.09, 0.09), (-0.15, 0.13), (91, 141))
    found = {name: jsas.tasks.deconvolve(recording, grid, reflectivity=name) for name in ("auto", "surface")}
    common.table("outline", [{"reflectivity": k, "held out (dB)": v.settings["held_out_db"]} for k, v in found.items()])
    shown = {"Delay-and-sum": jsas.tasks.image(recording, grid).values, "Default": found["auto"].scene}
    common.pictures("outline", grid, shown | {"Surface": found["surface"].scene})


def main() -> None:
    """The echoes come from each solid's mesh, which is finer than the lattice that is fitted."""
    side = (-jsas.solids.HALF, jsas.solids.HALF)
    grid, rows, shown = jsas.Grid.from_extent(side, side, (41,) * 3, side), [], dict[str, dict]()
    for condition in common.size(TRIED.value, ["few pings"]):
        snr, pings, span = CONDITIONS[condition]
        track = jsas.ring_track(pings, elevations=list(np.linspace(*span, 6)))
        sonar = synthetic.turntable(tx=track, band=common.size((30e3, 10e3), (15e3, 5e3)), samples=700)
        for name in common.size(SOLIDS.value, ["sphere"]):
            truth = jsas.solids.mesh(name)
            recording = synthetic.record_solid(truth, sonar, snr, common.SEED.value)
            image = jsas.tasks.image(recording, grid).values
            result, seconds = common.timed(jsas.tasks.deconvolve, recording, grid, reflectivity="surface")
            errors = jsas.metrics.surface_errors(result.mesh, truth)
            rows.append(
                {"solid": name, "condition": condition}
                | {score: round(float(value), 2) for score, value in errors._asdict().items()}
                | {"delay-and-sum (mm)": round(jsas.metrics.best_chamfer(image, grid.positions, truth)[0], 2)}
                | {"seen": result.settings["seen"], "held out (dB)": result.settings["held_out_db"], "seconds": seconds}
            )
            print(rows[-1], flush=True)
            shown.setdefault(condition, {})[name] = result.mesh
    common.table("surfaces", rows)
    cell = "{chamfer_mm:.1f} ({delay-and-sum (mm):.1f})".format_map
    common.table("chamfer", common.pivot(rows, "solid", "condition", lambda own: cell(own[0])))
    for condition, meshes in shown.items():
        common.figure(condition.replace(" ", "_"), jsas.plot.solids(meshes))
    if common.RECORDING.value and not common.QUICK.value:
        outline()


if __name__ == "__main__":
    common.run(main)
