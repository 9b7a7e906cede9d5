"""The physical method with each kind of field, all settings chosen from the data."""

import common
from absl import flags

import jsas
from jsas.tasks import synthetic

PIXELS = flags.DEFINE_integer("pixels", 100, "Along each side, 2 mm apart.")
SCENES = flags.DEFINE_list("scenes", list(common.SCENES), "Built-in scenes.")


def main() -> None:
    """Writes PSNR, held-out error and time for each scene and field."""
    pixels = common.size(PIXELS.value, 16)
    grid, sonar, rows, shown = (
        common.square((pixels - 1) / 1e3, pixels),
        synthetic.turntable(common.size(120, 48)),
        [],
        {},
    )
    for scene in common.size(SCENES.value, ["rocks"]):
        recording, shown[scene] = synthetic.observe(scene, grid, sonar, 20, common.SEED.value, parts=3)
        for field in common.size(("pixels", "grid", "mlp"), ["grid"]):
            choices = {
                "reflectivity": "positive",
                "field": field,
                **common.size({}, {"prior": "tv", "response": "flat", "weight": 3e-3, "steps": 25}),
            }
            result, seconds = common.timed(jsas.tasks.deconvolve, recording, grid, **choices)
            found = {**common.scores(result.scene, shown[scene]), "held-out (dB)": result.settings["held_out_db"]}
            rows.append({"scene": scene, "field": field, **found, "seconds": seconds})
            shown[f"{scene}: {field}"] = result.scene
    common.table("fields", rows)
    common.pictures("fields", grid, shown)


if __name__ == "__main__":
    common.run(main)
