"""An underwater strip-map survey in map coordinates: 100 kHz basebanded, 32 receivers, targets out to 150 m."""

import common
import numpy as np

import jsas
from jsas.tasks import synthetic

START = np.array([512_345.0, 4_512_345.0, 0.0])  # easting, northing and the seabed's height, m
SPEED, CARRIER, BAND, RATE = 1500.0, 100e3, 20e3, 25e3
RECEIVERS, ELEMENT, ALTITUDE = 32, 0.04, 12.0
BEAM = np.deg2rad(8)  # processed, so that each target is seen through the same angle


def survey(ranges: tuple[float, float]) -> jsas.Sonar:
    """A vehicle that moves half its array's length between transmissions, looking north."""
    advance = RECEIVERS * ELEMENT / 2
    stops = (
        np.arange(-np.ceil(0.6 * ranges[1] * BEAM / advance), np.ceil(0.6 * ranges[1] * BEAM / advance) + 1) * advance
    )
    tx = START + np.stack([np.repeat(stops, RECEIVERS), *np.outer([0, ALTITUDE], np.ones(len(stops) * RECEIVERS))], 1)
    offsets = np.tile((np.arange(RECEIVERS) - (RECEIVERS - 1) / 2) * ELEMENT, len(stops))
    first, last = 2 * np.hypot(np.add(ranges, [-5, 5]), ALTITUDE) / SPEED
    return jsas.Sonar.create(
        tx,
        tx + offsets[:, None] * [1, 0, 0],
        pulse=jsas.lfm(CARRIER - BAND / 2, CARRIER + BAND / 2, 8e-3, RATE, taper=0.0, carrier=CARRIER),
        sample_rate=RATE,
        samples=int((last - first + 8e-3) * RATE),
        sound_speed=SPEED,
        start_time=first,
        carrier=CARRIER,
        beam=jsas.Beam(np.pi / 2, field_of_view=BEAM),
        spreading=True,
    )


def main() -> None:
    """Writes the recording, and each target's resolution beside theory's."""
    ranges = common.size([50.0, 100.0, 150.0], [150.0])
    sonar, targets = survey((ranges[0], ranges[-1])), START + np.outer(ranges, [0, 1, 0])
    recording = synthetic.record(np.ones(len(ranges)), jsas.Points.create(targets), sonar, seed=common.SEED.value)
    jsas.io.write_recording(common.folder() / "stripmap.h5", recording, overwrite=common.OVERWRITE.value)
    rows, shown = [], {}
    for distance, (x, y, _) in zip(ranges, targets, strict=True):
        grid = jsas.Grid.from_extent((x - 0.25, x + 0.25), (y - 0.25, y + 0.25), (101, 101))
        shown[f"{distance:g} m"] = image = jsas.tasks.image(recording, grid)
        along, across = (jsas.metrics.point_response(image.values, 0.005, axis) for axis in (-1, -2))
        slant = np.hypot(distance, ALTITUDE) / distance
        theory = 886 * slant * SPEED / np.array([4 * CARRIER * np.sin(BEAM / 2), 2 * BAND])
        rows.append(
            {"range (m)": distance, "peak": float(np.abs(image.values).max())}
            | {"along (mm)": along.resolution_mm, "theory along": theory[0]}
            | {"across (mm)": across.resolution_mm, "theory across": theory[1], "PSLR (dB)": across.peak_sidelobe_db}
        )
    common.table("stripmap", rows)
    common.figure("stripmap", jsas.plot.panels(shown, jsas.plot.Style(decibels=40)))


if __name__ == "__main__":
    common.run(main)
