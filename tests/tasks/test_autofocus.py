import numpy as np
import pytest

import jsas
from jsas import tasks
from tests import rigs
from tests.rigs import GRID

POINTS = 1.0 * (np.random.default_rng(1).random(GRID.shape) < 0.006)


def test_sound_speed_and_sway_are_recovered():
    recording, angle = rigs.recorded(20, POINTS), np.arange(60) * np.pi / 30
    sway = 1e-3 * (np.sin(2 * angle) + np.cos(5 * angle))
    track = recording.sonar.tx * (1 + sway[:, None] * [1, 1, 0] / 0.85)
    logged = recording.sonar.replace(tx=track, rx=track, sound_speed=recording.sonar.sound_speed + 4)
    found = tasks.focus(recording.replace(sonar=logged), GRID)
    assert found.corrections["sound_speed"] == pytest.approx(-4, abs=0.3) and found.doubts == []
    assert np.std(found.corrections["track"] + sway) < 2e-4
    assert abs(np.fft.rfft(found.corrections["track"])[:2]).max() < 1e-9


def test_unknowns_that_trade_off_are_named_and_bounds_hold():
    recording = rigs.recorded(20, POINTS)
    late = recording.replace(sonar=recording.sonar.replace(start_time=recording.sonar.start_time + 3e-5))
    found = tasks.focus(late, GRID, ["delay", "radius", "height", "centre"], bounds={"radius": 1e-3})
    assert any("cannot tell delay from radius" in doubt for doubt in found.doubts)
    assert any(doubt.startswith("centre hardly") for doubt in found.doubts)
    assert abs(found.corrections["radius"]) <= 1e-3
    images = [tasks.image(own, GRID).values for own in (recording, late.replace(sonar=found.sonar))]
    assert jsas.metrics.coherence(*images) > 0.99


def test_a_sonar_that_is_right_is_left_alone():
    recording = rigs.recorded(20, POINTS)
    found = tasks.focus(recording, GRID)
    np.testing.assert_array_equal(found.sonar.tx, recording.sonar.tx)
    assert found.doubts == [] and set(found.rejected) == {"sound_speed", "track"} and found.held_out_error[0] < -15


def test_a_ring_is_not_gathered_into_a_point():
    ring = 1.0 * (abs(np.hypot(*np.mgrid[-15.5:16, -15.5:16]) - 7) < 0.6)
    recording = rigs.recorded(20, ring)
    found = tasks.focus(recording, GRID)
    assert abs(found.corrections["sound_speed"]) < 0.3
