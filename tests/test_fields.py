import jax
import numpy as np
import pytest
from scipy import ndimage

from jsas import fields, losses
from tests import rigs

KEY = jax.random.key(0)


def test_the_papers_network_computes_its_equation():
    field, params = fields.Field.create(fields.FourierMLP(), (4, 5), KEY, kappa=20.0)
    basis = np.asarray(field.constants["constants"]["basis"], float)
    assert basis.std() == pytest.approx(20, rel=0.1)
    phase = 2 * np.pi * np.stack(np.mgrid[0:1:4j, 0:1:5j], -1) @ basis
    x = np.concatenate([np.cos(phase), np.sin(phase)], -1)
    for k in range(4):
        x = x @ params[f"Dense_{k}"]["kernel"] + params[f"Dense_{k}"]["bias"]
        x = np.maximum(x, 0) if k < 3 else 1 / (1 + np.exp(-x))
    assert len(params) == 4
    np.testing.assert_allclose(field(params), x[..., 0], atol=1e-4)


@pytest.mark.parametrize("shape", [(4, 6), (3, 1, 5)])
def test_interpolation_is_multilinear(shape):
    table, where = rigs.noise(shape).real, np.random.default_rng(0).random((20, len(shape)))
    truth = ndimage.map_coordinates(table, (where * (np.array(shape) - 1)).T, order=1)
    np.testing.assert_allclose(fields.interpolate(table[..., None], where)[:, 0], truth, atol=1e-5)


@pytest.mark.parametrize(
    "module", [fields.FourierMLP(8, 8, output="gated"), fields.GridMLP((5, 7), output="complex", channels=3)]
)
def test_a_finer_rendering_passes_through_the_coarse_one_also_in_blocks(module, monkeypatch):
    field, params = fields.Field.create(module, (5, 7), KEY)
    monkeypatch.setattr(fields.field, "BLOCK", 50)
    fine = jax.jit(fields.Field.__call__)(field.at((9, 13)), params)
    assert fine.dtype == np.complex64
    np.testing.assert_allclose(fine[..., ::2, ::2], jax.jit(fields.Field.__call__)(field, params), atol=1e-6)


def test_priors_and_losses_against_closed_forms():
    step = np.pad(np.ones((6, 3)), ((0, 0), (0, 4)))
    assert losses.Prior(variation=1.0, softness=1e-5, knee=1e5)(2 * step) == pytest.approx(12, rel=1e-3)
    assert losses.Prior(variation=1.0)(step, step > 0) == pytest.approx(0, abs=1e-6)
    assert losses.Prior(sparsity=1.0, softness=1e-5, knee=1.0)(step) == pytest.approx(18 * np.log(2), rel=1e-3)
    assert losses.PRIORS["gradient"](step) == pytest.approx(6 * 30 / 20, rel=1e-2)
    assert losses.l1(np.array([3 + 4j, 0]), 0) == pytest.approx(2.5, abs=1e-5)
    assert losses.magnitude_l1(np.array([1j]), np.array([1.0])) == pytest.approx(0, abs=1e-5)
    assert losses.variance_change(np.array([[1, -1], [2, -2], [0, 0]], float)) == pytest.approx((8 - 2) ** 2 + 8**2)


@pytest.mark.parametrize("name", losses.PRIORS)
def test_priors_have_no_gradient_at_an_empty_scene(name):
    assert not np.any(jax.jit(jax.grad(losses.Prior.__call__, 1))(losses.PRIORS[name], np.zeros((3, 3), np.complex64)))
