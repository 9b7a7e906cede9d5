import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from jsas import waveform
from tests import oracle


@given(st.floats(1e3, 45e3), st.floats(1e3, 45e3), st.sampled_from([0.0, 0.1, 0.5, 1.0]))
def test_lfm_is_scipys_chirp_under_its_tukey_window(start, stop, taper):
    truth = signal.chirp(np.arange(120) / 1e5, start, 1.2e-3, stop) * signal.windows.tukey(120, taper)
    np.testing.assert_allclose(waveform.lfm(start, stop, 1.2e-3, taper=taper), truth, atol=2e-4)


def test_lfm_is_differentiable_in_its_parameters():
    def truth(start, duration, taper):
        t, last = np.arange(100) / 1e5, duration * 1e5 - 1
        ramp = np.clip(np.minimum(np.arange(100), last - np.arange(100)) / (taper * last / 2), 0, 1)
        return np.sin(np.pi / 2 * ramp) ** 2 * np.cos(2 * np.pi * t * (start + (10e3 - start) * t / (2 * duration)))

    at = np.array([30e3, 0.9e-3, 0.2])
    jacobian = jax.jacrev(lambda p: waveform.lfm(p[0], 10e3, p[1], taper=p[2], samples=100))(at)
    for k, step in enumerate(np.diag(at * 1e-6)):
        assert oracle.error_db(jacobian[:, k], (truth(*at + step) - truth(*at - step)) / (2 * step[k])) < -50


def test_the_basebanded_pulse_is_the_envelope_of_the_real_one():
    carrier = np.exp(2j * np.pi * 20e3 * np.arange(100) / 1e5)
    np.testing.assert_allclose((waveform.lfm(carrier=20e3) * carrier).real, waveform.lfm(), atol=1e-4)


def test_analytic_signal_and_matched_filter_match_scipy():
    pulse = np.asarray(waveform.lfm(), float)
    analytic, echo = signal.hilbert(pulse, 200)[:100], np.pad(pulse, (37, 163))
    assert oracle.error_db(waveform.analytic(pulse), analytic) < -80
    assert oracle.error_db(waveform.matched_filter(echo, pulse), signal.correlate(echo, analytic)[99:]) < -40


def test_band_of_a_long_chirp():
    assert waveform.band(waveform.lfm(duration=2e-2, taper=0.0), 1e5) == pytest.approx((10e3, 30e3), abs=200)


@given(st.integers(1, 10**7))
def test_fft_length_is_even_smooth_and_close(minimum):
    length = waveform.fft_length(minimum)
    assert minimum <= length <= 1.3 * minimum + 2 and length % 2 == 0 and 30**30 % length == 0
