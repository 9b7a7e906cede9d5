"""Focusing a real recording, judged by held-out pings and by the agreement between its two microphones."""

import common
import numpy as np
from absl import flags

import jsas

SOLVE = flags.DEFINE_list("solve", "sound_speed,track", "The unknowns.")
ERRORS = {"none": (0.0, 0.0), "2 mm of sway": (0.0, 2e-3), "3.5 m/s": (3.5, 0.0)}


def spoiled(recording: jsas.Recording, speed: float, sway: float) -> jsas.Recording:
    """With a known error in its log."""
    sonar = recording.sonar
    angle = np.arctan2(sonar.tx[:, 1], sonar.tx[:, 0])
    move = sway * np.sin(3 * angle)[:, None] * np.stack([np.cos(angle), np.sin(angle), 0 * angle], 1)
    return recording.replace(
        sonar=sonar.replace(tx=sonar.tx + move, rx=sonar.rx + move, sound_speed=sonar.sound_speed + speed)
    )


def main() -> None:
    """Focuses each microphone on its own, so that their agreement is not something that was fitted."""
    (first, grid), (second, _) = common.real(1), common.real(2)
    rows, shown, logged = [], {}, jsas.tasks.image(first, grid).values
    for error in common.size(ERRORS, ["3.5 m/s"]):
        wrong = [spoiled(own, *ERRORS[error]) for own in (first, second)]
        found = [jsas.tasks.focus(own, grid, SOLVE.value, steps=common.size(None, 2)) for own in wrong]
        print(*(doubt for own in found for doubt in own.doubts), sep="\n")
        focused = [own.replace(sonar=result.sonar) for own, result in zip(wrong, found, strict=True)]
        for k, (stage, recordings) in enumerate({"before": wrong, "after": focused}.items()):
            images = [jsas.tasks.image(own, grid).values for own in recordings]
            speeds = [np.mean(own.sonar.sound_speed - first.sonar.sound_speed) for own in recordings]
            rows.append(
                {
                    "error put in": error,
                    "focusing": stage,
                    "speed less logged (m/s)": ", ".join(f"{speed:z.2f}" for speed in speeds),
                    "held-out (dB)": ", ".join(f"{own.held_out_error[k]:.1f}" for own in found if own.held_out_error),
                    "coherence of microphones": round(jsas.metrics.coherence(*images), 3),
                    "coherence with logged": round(jsas.metrics.coherence(images[0], logged), 3),
                }
            )
            shown[f"Error: {error}, {stage}"] = images[0]
    common.table("focusing", rows)
    common.pictures("focusing", grid, shown)


if __name__ == "__main__":
    common.run(main)
