import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import metrics as reference

from jsas import metrics, scenes
from tests import rigs


def stretch(values):
    return (abs(values) - abs(values).min()) / np.ptp(abs(values))


@given(st.integers(0, 1000), st.floats(0.01, 1), st.floats(1e-6, 1e6))
def test_psnr_and_ssim_match_scikit_image_at_any_scale(seed, level, gain):
    truth = rigs.blocks()
    noisy = truth + level * rigs.noise(truth.shape, seed)
    pair = stretch(noisy), stretch(truth)
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    assert metrics.psnr(gain * noisy, truth) == pytest.approx(
        reference.peak_signal_noise_ratio(*pair, data_range=1), abs=1e-3
    )
    assert metrics.ssim(gain * noisy, truth) == pytest.approx(
        reference.structural_similarity(*pair, data_range=1, **window), abs=1e-3
    )


@pytest.mark.skipif(not os.environ.get("JSAS_TEST_LPIPS"), reason="set JSAS_TEST_LPIPS=hub to download VGG-16")
def test_lpips_matches_lpips_nnx(monkeypatch):
    import huggingface_hub
    import lpips_nnx
    from flax import nnx

    from jsas.io import lpips

    path = huggingface_hub.hf_hub_download(lpips.HUB, "model.safetensors")
    monkeypatch.setattr(
        lpips_nnx.weights, "download_file", lambda _, target: target.exists() or target.symlink_to(path)
    )
    a, b = (stretch(scenes.make(name, (50, 37))) for name in ("rocks", "ripples"))
    truth = lpips_nnx.LPIPS(rngs=nnx.Rngs(0))(*(np.tile(v[None, ..., None], 3) for v in (a, b)), normalize=True)
    for source in ("hub", Path(path).parent):
        assert metrics.lpips(a, b, lpips.load(source)) == pytest.approx(truth.item(), rel=1e-3)


def test_the_point_response_of_a_sinc():
    x = np.arange(-4000, 4001) / 20
    found = metrics.point_response(np.outer(np.sinc(np.arange(-2, 3) / 2), np.sinc(x)), pitch=1e-3 / 20)
    assert found == pytest.approx((0.886, -13.26, -9.68), abs=0.03)


def test_held_out_error_and_coherence():
    echoes = rigs.noise((4, 9))
    assert metrics.held_out_error(0 * echoes, echoes) == pytest.approx(0, abs=1e-6)
    assert metrics.held_out_error(0.9 * echoes, echoes) == pytest.approx(-20, abs=1e-4)
    assert metrics.coherence(3j * echoes, echoes) == pytest.approx(1)


@pytest.mark.parametrize("name", scenes.NAMES)
def test_scenes_are_seeded_and_span_zero_to_one(name):
    scene = scenes.make(name, (40, 30), 3)
    assert (scene.shape, scene.min(), scene.max()) == ((30, 40), 0, 1)
    np.testing.assert_array_equal(scene, scenes.make(name, (40, 30), 3))
