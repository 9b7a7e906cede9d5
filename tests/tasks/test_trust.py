"""The default on scenes whose true amplitudes, errors and calibration are known."""

import re

import numpy as np
import pytest
from scipy import signal

from jsas import metrics, tasks
from jsas.errors import InputWarning
from jsas.tasks import missing, synthetic
from tests import rigs
from tests.rigs import GRID

PLACES = [7, 12, 24, 22], [8, 25, 6, 20]


def points(strengths):
    scene = np.zeros(GRID.shape, complex)
    scene[PLACES] = strengths
    return scene


def test_weak_points_keep_their_levels_beside_a_bright_one():
    strengths = 10 ** -np.array([0, 0.5, 1, 1.5]) * np.exp(1j * np.array([0.3, 2, 4, 5]))
    scene = tasks.deconvolve(rigs.recorded(30, points(strengths)), GRID).scene
    assert 20 * np.log10(abs(scene[PLACES] / strengths)) == pytest.approx(0, abs=1)


def test_a_block_of_the_opposite_sign_is_as_strong_as_its_twin_and_the_intervals_hold():
    truth = np.zeros(GRID.shape)
    truth[5:13, 6:16], truth[18:26, 15:25] = 1, -1
    result = tasks.deconvolve(rigs.recorded(10, truth), GRID)
    assert [result.scene[truth == sign].real.mean() for sign in (1, -1)] == pytest.approx([1, -1], abs=0.15)
    assert (abs(abs(result.scene) - abs(truth)) <= result.uncertainty).mean() > 0.8
    assert np.median(result.uncertainty) < 0.1


def test_a_resonant_transducer_is_estimated_with_the_scene():
    recording, resonator = rigs.recorded(30, points(1)), signal.iirpeak(22e3, 4, 1e5)
    result = tasks.deconvolve(recording.replace(echoes=signal.lfilter(*resonator, recording.echoes)), GRID)
    energy, frequencies = abs(result.scene) ** 2, [15e3, 22e3, 27e3]
    assert result.settings["response"] == "complex" and energy[PLACES].sum() > 0.9 * energy.sum()
    found, truth = (abs(signal.freqz(*own, worN=frequencies, fs=1e5)[1]) for own in ((result.response,), resonator))
    assert found / found[1] == pytest.approx(truth, abs=0.1)


@pytest.mark.parametrize("shift", [0, 8e-4])
def test_a_wrong_sound_speed_is_named_with_its_remedy_on_the_grid_or_off_it(shift):
    recording = synthetic.record(points(1), GRID.moved(np.array([shift, shift, 0])), rigs.circle(), 20)
    logged = recording.replace(sonar=recording.sonar.replace(sound_speed=recording.sonar.sound_speed * 1.003))
    with pytest.warns(InputWarning, match="simpler scene"):
        (caution,) = tasks.deconvolve(logged, GRID).cautions
    assert float(re.search(r"sound_speed=([\d.]+)", caution)[1]) == pytest.approx(343, abs=0.15)


def test_echoes_from_outside_do_not_pile_up_on_the_border():
    seabed = 0.01 * rigs.noise((72, 72)) + np.pad(points(1), 20)
    recording = synthetic.record(seabed, GRID.widened(20), rigs.circle(samples=400, start_time=4e-3), 30)
    scene = abs(tasks.deconvolve(recording, GRID).scene)
    assert scene[PLACES].min() > 0.5 and max(scene[[0, -1]].max(), scene[:, [0, -1]].max()) < 0.2


@pytest.mark.parametrize(
    "kept", [missing.every(60, 3), pytest.param(missing.gap(np.arange(60) * 6.0, 30, 90), marks=pytest.mark.slow)]
)
def test_filling_reports_the_error_that_it_makes(kept):
    recording = rigs.recorded(20, 0.2 * rigs.noise(GRID.shape) + rigs.blocks())
    result = tasks.fill(recording.keeping(kept), GRID)
    error = metrics.held_out_error(result.echoes[~kept], recording.echoes[~kept])
    assert result.settings["held_out_db"] == pytest.approx(error, abs=3)
