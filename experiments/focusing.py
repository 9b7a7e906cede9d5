"""Focusing a real recording, judged by held-out pings and by the agreement between its two microphones."""

import common
import numpy as np
from absl import flags

import jsas

SOLVE = flags.DEFINE_list("solve", "sound_speed,track", "The unknowns.")
ERRORS = flags.DEFINE_list("errors", "0,3.5", "Errors to put into the logged sound speed first, m/s.")


def main() -> None:
    """Focuses each microphone on its own, so that their agreement is not something that was fitted."""
    (first, grid), (second, _) = common.real(1), common.real(2)
    rows, shown, logged = [], {}, jsas.tasks.image(first, grid).values
    for error in map(float, common.size(ERRORS.value, [3.5])):
        wrong = [r.replace(sonar=r.sonar.replace(sound_speed=r.sonar.sound_speed + error)) for r in (first, second)]
        found = [jsas.tasks.focus(own, grid, SOLVE.value, steps=common.size(None, 2)) for own in wrong]
        print(*(doubt for own in found for doubt in own.doubts), sep="\n")
        focused = [own.replace(sonar=result.sonar) for own, result in zip(wrong, found, strict=True)]
        for k, (stage, recordings) in enumerate({"before": wrong, "after": focused}.items()):
            images = [jsas.tasks.image(own, grid).values for own in recordings]
            speeds = [np.mean(own.sonar.sound_speed - first.sonar.sound_speed) for own in recordings]
            rows.append(
                {
                    "error put in (m/s)": error,
                    "focusing": stage,
                    "speed less logged (m/s)": ", ".join(f"{speed:z.2f}" for speed in speeds),
                    "held-out (dB)": ", ".join(f"{own.held_out_error[k]:.1f}" for own in found),
                    "coherence of microphones": round(jsas.metrics.coherence(*images), 3),
                    "coherence with logged": round(jsas.metrics.coherence(images[0], logged), 3),
                }
            )
            shown[f"{error:+g} m/s, {stage}"] = images[0]
    common.table("focusing", rows)
    common.pictures("focusing", grid, shown)


if __name__ == "__main__":
    common.run(main)
