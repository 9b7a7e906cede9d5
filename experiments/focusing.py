"""Focusing a real recording, judged by held-out pings and by the agreement between its two microphones."""

import common
import numpy as np
from absl import flags

import jsas

SOLVE = flags.DEFINE_multi_string("solve", ["sound_speed,track", "delay,height"], "Each set of unknowns to try.")


def main() -> None:
    """Focuses each microphone on its own, so that their agreement is not something that was fitted."""
    (first, grid), (second, _) = common.real(1), common.real(2)
    rows, shown = [], {}
    for solve in ["nothing", *common.size(SOLVE.value, SOLVE.value[:1])]:
        row, recordings = {"solved": solve}, [first, second]
        for k, own in enumerate(recordings if solve != "nothing" else ()):
            found = jsas.tasks.focus(own, grid, solve.split(","), steps=common.size(None, 2))
            recordings[k] = own.replace(sonar=found.sonar)
            sizes = {name: np.sqrt(np.mean(v**2)) if name == "track" else v for name, v in found.corrections.items()}
            row[f"microphone {k + 1} (SI)"] = ", ".join(f"{name} {value:.2g}" for name, value in sizes.items())
            row[f"held-out {k + 1} (dB)"] = "{:.1f} to {:.1f}".format(*found.held_out_error)
            print(solve, f"microphone {k + 1}:", *found.doubts, sep="\n  ")
        images = [jsas.tasks.image(own, grid).values for own in recordings]
        judged = {"sharpness": round(float(jsas.tasks.focusing.sharpness(first.echoes, grid, recordings[0].sonar)), 1)}
        judged["coherence between microphones"] = round(jsas.metrics.coherence(*images), 3)
        rows.append({"solved": solve, **judged, **row})
        shown[f"Solved: {solve}"] = images[0]
    common.table("focusing", rows)
    common.pictures("focusing", grid, shown)


if __name__ == "__main__":
    common.run(main)
