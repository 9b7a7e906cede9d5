import numpy as np
import pytest
from scipy import ndimage

import jsas
from jsas import metrics, tasks
from jsas.signal import spectra
from jsas.tasks import missing, synthetic
from tests import oracle, rigs
from tests.rigs import GRID

POSITIVE = {"reflectivity": "positive"}


def gain(recording, truth, **choices):
    result = tasks.deconvolve(recording, GRID, **choices)
    return metrics.psnr(result.scene, truth) - metrics.psnr(tasks.image(recording, GRID).values, truth), result


def test_the_default_finds_a_positive_scene_and_its_scale():
    recording = rigs.recorded()
    better, result = gain(recording, rigs.blocks())
    assert better > 10 and result.settings["reflectivity"] == "positive" and result.settings["held_out_db"] < -15
    assert oracle.error_db(result.scene, rigs.blocks()) < -12
    assert oracle.error_db(result.predicted, tasks.image(recording, GRID).values) < -20


@pytest.mark.parametrize("scale", [1e-9, 1e7])
def test_results_scale_with_the_input(scale):
    recording, fixed = rigs.recorded(), {**POSITIVE, "prior": "tv", "weight": 3e-3, "response": "flat"}
    plain, scaled = (
        tasks.deconvolve(recording.replace(echoes=recording.echoes * s), GRID, **fixed) for s in (1, scale)
    )
    assert oracle.error_db(scaled.scene / scale, plain.scene) < -30


@pytest.mark.parametrize("level", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_noise_alone_or_an_empty_scene_is_left_as_it_is(level):
    recording = jsas.Recording.create(level * rigs.noise((60, 256)).real, rigs.circle())
    result = tasks.deconvolve(recording, GRID)
    assert result.settings["reflectivity"] == "none"
    np.testing.assert_array_equal(result.scene, tasks.image(recording, GRID).values)
    kept = missing.gap(np.arange(60) * 6.0, 45, 135)
    assert not tasks.fill(recording.keeping(kept), GRID).echoes[~kept].any()


def test_at_0_db_snr():
    assert gain(rigs.recorded(0), rigs.blocks())[0] > 5


@pytest.mark.slow
def test_a_target_partly_outside_the_grid():
    wide = jsas.Grid.from_extent((-0.047, 0.015), (-0.031, 0.031), (32, 32))
    recording = synthetic.record(rigs.blocks(), wide, rigs.circle(), 20)
    assert gain(recording, np.pad(rigs.blocks()[:, 8:], ((0, 0), (0, 8))))[0] > 5


@pytest.mark.slow
def test_a_straight_track():
    sonar = rigs.circle(tx=jsas.straight_track(60, (-0.3, -0.82, 0.25), (0.3, -0.82, 0.25)))
    assert gain(rigs.recorded(sonar=sonar), rigs.blocks())[0] > 0


def test_a_gap_of_90_degrees_is_filled_and_deconvolved_at_once():
    recording, kept = rigs.recorded(), missing.gap(np.arange(60) * 6.0, 45, 135)
    result = tasks.fill(
        recording.replace(echoes=np.where(kept[:, None], recording.echoes, np.nan), measured=kept), GRID
    )
    np.testing.assert_array_equal(result.echoes[kept], recording.echoes[kept])
    assert metrics.held_out_error(result.echoes[~kept], recording.echoes[~kept]) < -10
    assert metrics.psnr(result.scene, rigs.blocks()) > 20


@pytest.mark.parametrize("factor", [40 * np.exp(0.7j), -1e-3])
def test_an_image_with_a_mask_and_an_unknown_gain_and_offset(factor):
    mask = np.hypot(*np.mgrid[-1:1:32j, -1:1:32j]) < 1.05
    image = tasks.image(rigs.recorded(40), GRID)
    image = image.replace(values=np.where(mask, factor * (image.values + 0.5 - 0.2j), 1e9), mask=mask)
    result = tasks.deconvolve(image, **POSITIVE)
    assert metrics.psnr(result.scene, rigs.blocks()) > 20 and not result.scene[~mask].any()
    assert oracle.error_db(result.predicted, image.values * mask) < -20


def test_a_directional_scene_holds_each_glints_harmonics():
    sonar, angle = rigs.circle(), np.arange(60) * np.pi / 30
    glints = {(8, 9): np.exp(2j * angle), (20, 24): (1 + np.cos(angle - 1)) ** 2 / 2, (25, 7): np.cos(3 * angle)}
    scenes = {place: np.eye(1, 1024, 32 * place[0] + place[1]).reshape(32, 32) for place in glints}
    echoes = sum(
        np.asarray(jsas.simulate(scenes[place], GRID, sonar)) * glint[:, None] for place, glint in glints.items()
    )
    result = tasks.deconvolve(
        jsas.Recording.create(echoes.real + 0.02 * rigs.noise((60, 256)).real, sonar), GRID, reflectivity="directional"
    )
    assert abs(result.harmonics[:, 8, 9]).argmax() == 8 + 2
    for y, x in glints:  # a fast-turning glint is spread over its neighbours, but peaks in its place
        assert result.scene[y - 3 : y + 4, x - 3 : x + 4].argmax() == 24 and result.scene[y, x] > 0.2
    np.testing.assert_allclose(np.linalg.norm(result.harmonics, axis=0), result.scene, atol=5e-3)  # orders past 8
    np.testing.assert_allclose(result.field.render().values, result.scene, atol=1e-3)


def test_the_whitener_lowers_rumble_and_the_response_follows_the_transducer():
    sonar, frequency = synthetic.turntable(60), np.fft.rfftfreq(1000, 1e-5)
    white = np.fft.rfft(rigs.noise((60, 1000)).real)
    taps = spectra.whitener(np.fft.irfft(white * np.where(frequency < 3e3, 30, 1)), sonar, np.ones(60))
    assert abs(np.fft.rfft(taps, 1000))[[10, 200]] == pytest.approx([1 / 30, 1], rel=0.3)
    taps = spectra.response(
        np.fft.irfft(white * np.fft.rfft(sonar.pulse, 1000) * frequency), sonar, np.ones(60), spectra.flat(sonar)
    )
    low, high = abs(np.fft.rfft(taps, 1000))[[140, 260]]
    assert high / low == pytest.approx(26 / 14, rel=0.1)


def test_a_basebanded_volume_from_several_heights():
    grid = jsas.Grid.from_extent((-0.008, 0.008), (-0.008, 0.008), (9, 9, 5), (0, 0.016))
    track = np.concatenate([jsas.circular_track(20, 0.5, height) for height in (0.1, 0.3, 0.5)])
    settings = {"sample_rate": 30e3, "carrier": 20e3, "samples": 96, "start_time": 2.5e-3}
    sonar = jsas.Sonar.create(track, pulse=jsas.lfm(sample_rate=30e3, carrier=20e3), **settings)
    scene = np.zeros(grid.shape)
    scene[1, 2, 6] = scene[3, 6, 3] = 1
    recording = synthetic.record(scene, grid, sonar, 30)
    result = tasks.deconvolve(recording, grid, prior="sparse", oversample=1, **POSITIVE)
    assert oracle.error_db(result.scene, scene) < -10


def longest_piece(values):
    """The share of the bright pixels that are joined to each other, and the share of the picture that they cover."""
    lit = values > 0.2 * np.quantile(values, 0.999)
    return np.bincount(ndimage.label(lit, np.ones((3, 3)))[0].ravel())[1:].max() / lit.sum(), lit.mean()


@pytest.mark.slow
def test_the_real_cut_out_is_one_thin_unbroken_outline(data):
    scene, grid = data / "airsas/cutout_20k", jsas.Grid.from_extent((-0.06, 0.06), (-0.13, 0.11), (81, 161))
    recording = jsas.io.read_recording(scene, background=f"{scene}_background", channel=[1])
    result = tasks.deconvolve(recording, grid)
    dots = tasks.deconvolve(recording, grid, reflectivity="complex", prior="sparse", weight=1.0, steps=50)
    (joined, area), blurred = longest_piece(result.scene), longest_piece(abs(tasks.image(recording, grid).values))[1]
    assert result.settings["reflectivity"] == "directional" and result.cautions == ()
    assert joined > 0.9 and area < 0.95 * blurred and longest_piece(abs(dots.scene))[0] < 0.5
