"""On files written to the published layout: no real one was at hand."""

import h5py
import numpy as np
import pytest

import jsas


@pytest.fixture
def scene(tmp_path):
    side, path = tmp_path / "characterization data", tmp_path / "scenes" / "t1e1_01.h5"
    side.mkdir(), path.parent.mkdir()
    values = 1e5, 20.5, 0, 0, 0, 0, 0, 30e3, 10e3, 5e-4, 1, 0, 0.1
    (side / "acquistionParams.csv").write_text("name,value\n" + "".join(f"row,{value}\n" for value in values))
    sensors = np.array([[0, 0, 0.9], *([0.02 * k, 0.01, 0.88] for k in range(1, 5))])
    (side / "sensorCoordinates.csv").write_text("label,x,y,z\n" + "".join(f"s,{x},{y},{z}\n" for x, y, z in sensors))
    travel, frequency = np.linspace(0, 0.6, 41)[:, None] * [1, 0, 0], np.fft.rfftfreq(600)
    pulse = np.fft.rfft(jsas.lfm(duration=5e-4, phase=-np.pi / 2), 600)
    with h5py.File(path, "w") as file:
        file["na/position"], file["na/temperature"] = travel[None, :, 0], np.full((2, 41), [[19], [21]])
        for k in range(1, 5):
            path_length = sum(np.linalg.norm(travel + sensors[n] - [0.3, 0.5, 0.6032], axis=1) for n in (0, k))
            delays = np.stack([path_length * 1e5 / (331.6 + 0.61 * 20), np.full(41, 0.0)]) + 20.5
            spikes = (np.exp(-2j * np.pi * delays[..., None] * frequency) * [[[1]], [[30]]]).sum(0)
            file[f"ch{k}/ts"] = np.fft.irfft(spikes * pulse) + 5 + 3 * np.sin(2 * np.pi * 0.02 * np.arange(600))
    return path


@pytest.mark.parametrize("channel", [[3], [1, 2, 3, 4]])
def test_a_target_is_imaged_on_the_floor_through_offset_rumble_and_direct_path(scene, channel):
    recording = jsas.io.read_recording(scene, channel=channel)
    image = abs(jsas.tasks.image(recording, jsas.Grid.from_extent((0.2, 0.4), (0.4, 0.6), (41, 41))).values)
    assert image.argmax() == 20 * 41 + 20 and image.max() == pytest.approx(1, abs=0.05)
    assert abs(recording.echoes).max() < 1.5


def test_a_ping_sees_sixty_degrees_to_each_side(scene):
    sonar = jsas.io.read_recording(scene).sonar.select([0])
    points = 0.5 * np.array([[np.sin(a), np.cos(a), 0] for a in np.deg2rad([59, 61, 180])])
    assert (jsas.backproject(np.random.default_rng(0).normal(size=(1, 600)), points, sonar) != 0).tolist() == [
        True,
        False,
        False,
    ]


def test_what_is_missing_is_named(scene):
    with pytest.raises(jsas.InputError, match="/ch5/ts"):
        jsas.io.read_recording(scene, channel=[5])
    (scene.parents[1] / "characterization data/sensorCoordinates.csv").unlink()
    with pytest.raises(jsas.InputError, match=r"sensorCoordinates\.csv"):
        jsas.io.read_recording(scene)
