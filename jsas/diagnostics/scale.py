"""Numbers that cannot be in SI units together, and grids that the pings cannot see or that cannot hold them."""

import numpy as np

from jsas import geometry, planning
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.sonar import Sonar

SPEEDS = 100, 2e4  # m/s: below the heaviest gas, and above diamond
SLOWEST = 1e3  # Hz: a sample rate in kHz or MHz is below this, and an imaging sonar's is above
COARSE = 1.5  # pixel pitch over resolution, at which a target between pixels reads 10 dB low along each axis


def of_sonar(sonar: Sonar) -> list[str]:
    """The first contradiction among a sonar's own numbers, if there is one. Each would make the later ones wrong."""
    speed, rate, carrier = float(np.median(sonar.sound_speed)), float(sonar.sample_rate), float(sonar.carrier)
    (low, high), duration = sonar.band(), sonar.samples / rate
    track = (sonar.tx + sonar.rx) / 2
    steps, aperture = np.linalg.norm(np.diff(track, axis=0), axis=1), np.linalg.norm(np.ptp(track, axis=0))
    farthest, start = speed * (np.max(sonar.start_time) + duration) / 2, float(np.median(sonar.start_time))
    angles = [sonar.beam.tx_width, sonar.beam.rx_width, sonar.beam.field_of_view] if sonar.beam else [0]
    tests = {
        f"`sound_speed` runs from {np.min(sonar.sound_speed):g} to {np.max(sonar.sound_speed):g}, which no medium has. "
        "Give it in m/s": not SPEEDS[0] <= np.min(sonar.sound_speed) <= np.max(sonar.sound_speed) <= SPEEDS[1],
        f"`sample_rate` is {rate:g}. Give it in Hz, not in kHz or MHz, nor as an interval": rate < SLOWEST,
        f"the pulse, basebanded about a `carrier` of {carrier:g} Hz, reaches below 0 Hz. Give the frequency that "
        "it and the "
        "echoes were basebanded about, in Hz, as `carrier=HZ`": sonar.basebanded and low < -0.02 * (high - low),
        f"`carrier` is {carrier:g}, over a thousand times the sample rate. Give both in Hz": carrier > 1e3 * rate,
        f"the whole track spans {aperture:.3g} m, less than the wavelength of {speed / max(high, 1e-9):.3g} m. Give "
        "`tx` and `rx` in metres, not degrees, and `sample_rate` and `carrier` in Hz": np.count_nonzero(steps) >= 8
        and aperture * high < speed,
        f"pings lie {np.median(steps) if len(steps) else 0:.3g} m apart, and the record reaches only {farthest:.3g} m. "
        "Give `tx` and `rx` in metres, not mm or cm, and `start_time` in seconds": len(steps) > 1
        and np.median(steps) > 2 * farthest,
        f"`start_time` is {start:g}, and the record lasts {duration:.3g} s. Give it in seconds, not ms or samples": (
            abs(start) > 300 * duration
        ),
        "an angle of the beam is over a whole turn. Give them in radians in a file, not degrees": max(angles) > 6.3
        or bool(sonar.beam and np.median(np.abs(sonar.beam.heading)) > 4 * np.pi > 100 * np.ptp(sonar.beam.heading)),
    }
    return [words for words, wrong in tests.items() if wrong][:1]


def of_grid(sonar: Sonar, grid: Grid) -> tuple[list[str], list[str]]:
    """Contradictions and cautions."""
    try:
        planning.check_seen(sonar, grid)
    except InputError as error:
        return [str(error).rstrip(".")], []
    pitch = abs(np.array(grid.pitch[::-1], float))
    for own in (lambda *_: sonar, geometry.as_imaged):  # the second is slower, and can only be coarser
        resolution = geometry.resolution(own(sonar, geometry.centre(grid)), geometry.centre(grid))[: len(pitch)]
        if (ratio := pitch / resolution).max() <= COARSE:
            return [], []
    worst, needed = ratio.argmax(), np.maximum(np.ceil((np.array(grid.shape[::-1]) - 1) * ratio) + 1, grid.shape[::-1])
    return [], [
        f"pixels are {1e3 * pitch[worst]:.3g} mm apart in {'xyz'[worst]}, and the sonar resolves "
        f"{1e3 * resolution[worst]:.3g} mm, so targets can fall between them. Narrow the grid, or give "
        f"`pixels={','.join(f'{n:.0f}' for n in needed)}`"
    ]
