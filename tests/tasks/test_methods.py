import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jsas
from jsas import metrics, tasks
from jsas.signal import pings
from jsas.tasks import insas, interpolation, missing
from tests import oracle, rigs
from tests.rigs import GRID

WAVE = np.pad(np.asarray(jsas.lfm(), float), 78)
THIN = np.hypot(*np.gradient(rigs.blocks()))


@pytest.mark.parametrize(
    ("method", "choices"),
    [("inr", {"steps": 200}), ("inr", {"steps": 200, "operator": "exact", "field": "grid"}), ("dip", {"steps": 300})]
    + [("inr", {"steps": 200, "field": field}) for field in ("siren", "hash")]
    + [(method, {}) for method in ("wiener", "descent", "tv", "gradient", "bremen")],
)
def test_each_deconvolver_undoes_blur_that_clipping_cannot(method, choices):
    image = tasks.image(rigs.recorded(30, THIN), GRID)
    result = tasks.deconvolve(image, method=method, **choices)
    clipped = tasks.deconvolve(image, method="clip")
    np.testing.assert_allclose(clipped.scene, image.values.real.clip(0), atol=1e-6)
    assert metrics.psnr(result.scene, THIN) > metrics.psnr(image.values, THIN) + 1
    psf = jsas.psf(GRID, image.sonar)
    fits, clips = (metrics.coherence(jsas.convolve(own.scene, psf), image.values) for own in (result, clipped))
    assert 1 - fits < (1 - clips) / 2
    assert result.settings["reflectivity"] == "positive" and result.scene.min() >= 0


def test_the_complex_inr_survives_the_phase_mismatch_that_defeats_the_positive_one():
    image = tasks.image(rigs.recorded(30, THIN * np.exp(1.3j)), GRID)
    auto, positive = (tasks.deconvolve(image, method="inr", steps=200, reflectivity=r) for r in ("auto", "positive"))
    assert auto.settings["reflectivity"] == "complex"
    assert oracle.error_db(auto.predicted, image.values) < -12 < oracle.error_db(positive.predicted, image.values)


def test_a_choice_that_a_method_would_ignore_is_refused():
    with pytest.raises(jsas.InputError, match=r"kappa.* does not apply to .*wiener"):
        tasks.deconvolve(rigs.recorded(), GRID, "wiener", kappa=3)


def harmonic(order, pings=60):
    return np.cos(order * 2 * np.pi * np.arange(pings) / pings + 0.3)[:, None] * WAVE


@given(st.integers(2, 25))
def test_bilinear_is_numpys_periodic_interpolation_for_any_step(step):
    echoes, kept = rigs.noise((60, 256)).real, missing.every(60, step)
    filled = tasks.fill(jsas.Recording(echoes * kept[:, None], rigs.circle(), kept), GRID, "bilinear").echoes
    np.testing.assert_allclose(
        filled[:, 7], np.interp(np.arange(60), np.flatnonzero(kept), echoes[kept, 7], period=60), atol=1e-5
    )


@pytest.mark.parametrize(("step", "limit"), [(4, -80), (6, -80), (7, -25)])
def test_fourier_interpolation_restores_a_harmonic(step, limit):
    filled = tasks.fill(jsas.Recording(harmonic(3), rigs.circle(), missing.every(60, step)), GRID, "fourier").echoes
    assert filled.dtype == float and oracle.error_db(filled, harmonic(3)) < limit


def test_rings_at_several_heights_are_filled_apart():
    sonar = rigs.circle(tx=np.concatenate([jsas.circular_track(30, height=z) for z in (0.2, 0.205)]))
    echoes = np.repeat([1.0, 2.0], 30)[:, None] * WAVE
    np.testing.assert_allclose(
        tasks.fill(jsas.Recording(echoes, sonar, missing.every(60, 4)), GRID, "bilinear").echoes, echoes, 1e-6
    )


def test_insas_predicts_missing_pings_and_keeps_measured_ones():
    scene = np.zeros(GRID.shape)
    scene[14, 17] = 1
    recording, kept = rigs.recorded(None, scene), missing.every(60, 2)
    filled = tasks.fill(recording.keeping(kept), GRID, "insas", variance_weight=0.2, steps=500).echoes
    np.testing.assert_array_equal(filled[kept], recording.echoes[kept])
    assert metrics.held_out_error(filled[~kept], recording.echoes[~kept]) < -8


def test_insas_wraps_at_360_degrees():
    recording = rigs.recorded()
    (sweep,) = interpolation.sweeps(recording.sonar, GRID)
    posed = insas.problem(sweep, recording.measured, pings.load(recording), slice(0, 64), frequencies=64, width=64)
    start, full, half = insas.predict(posed.objective, posed.params, np.array([0, 1, 0.5]))
    assert oracle.error_db(full, start) < -60 < oracle.error_db(half, start)


def test_patterns_of_loss():
    angles = np.arange(360.0)
    assert missing.every(360, 16).sum() == 23
    assert missing.at_random(360, 0.25).sum() == 270
    assert np.flatnonzero(missing.arc(angles, 358, 2)).tolist() == [0, 1, 358, 359]
    assert missing.gap(angles, 10, 100).sum() == 270 and missing.arc(angles, 0, 360).all()
    assert missing.without(4, [1, 3]).tolist() == [True, False, True, False]


def test_imaging_in_blocks_and_in_looks(monkeypatch):
    recording, kept = rigs.recorded(), missing.every(60, 7)
    truth = jsas.delay_and_sum(recording.echoes, GRID, recording.sonar, kept)
    monkeypatch.setattr(pings, "BLOCK", 4 * 256)
    assert oracle.error_db(tasks.image(recording.keeping(kept), GRID).values, truth) < -90
    angles, looks = tasks.looks(recording, GRID, 4)
    assert angles == pytest.approx([45, 135, 225, 315], abs=0.01) and [look.sonar.pings for look in looks] == [15] * 4
    assert oracle.error_db(sum(look.values for look in looks) / 4, tasks.image(recording, GRID).values) < -90


@pytest.mark.parametrize("lost", [[5], [20, 21, 40], range(0, 60, 5)])
def test_fourier_matches_bilinear_when_few_pings_are_missing(lost):
    recording, kept = rigs.recorded(30), missing.without(60, list(lost))
    linear, fourier = (
        metrics.held_out_error(tasks.fill(recording.keeping(kept), GRID, method).echoes[~kept], recording.echoes[~kept])
        for method in ("bilinear", "fourier")
    )
    assert fourier < linear + 1


def test_successive_approximation_is_stable_on_few_pings():
    grid = jsas.Grid.from_extent((-0.1, 0.1), (-0.1, 0.1), (70, 70))
    recording, truth = tasks.synthetic.observe("points", grid, tasks.synthetic.turntable(24), 20)
    scene = tasks.deconvolve(recording, grid, "bremen", reflectivity="positive", steps=1000).scene
    assert metrics.psnr(scene, truth) > metrics.psnr(tasks.image(recording, grid).values, truth) + 3
