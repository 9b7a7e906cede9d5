import jax
import numpy as np
import pytest

from jsas.kernels import fourier
from tests import oracle, rigs


@pytest.mark.parametrize("lengths", [(8,), (6, 9), (3, 5, 7)])
def test_values_vmap_and_transpose_match_numpy(lengths):
    x, axes = rigs.noise((2, 3, 5, 7)), tuple(range(-len(lengths), 0))
    truth = np.fft.fftn(x, lengths, axes)
    assert oracle.error_db(jax.vmap(lambda v: fourier.fft(v, *lengths))(x), truth) < -120
    assert oracle.error_db(fourier.ifft(x, *lengths), np.fft.ifftn(x, lengths, axes)) < -120
    y = rigs.noise(truth.shape, 1)
    (pulled,) = jax.linear_transpose(lambda v: fourier.fft(v, *lengths), x)(y)
    assert complex((pulled * x).sum()) == pytest.approx((y * truth).sum(), rel=1e-4)


def test_the_input_is_not_overwritten():
    x = jax.numpy.asarray(rigs.noise((4, 8)))
    fourier.fft(x, 8).block_until_ready()
    np.testing.assert_array_equal(x, rigs.noise((4, 8)))
