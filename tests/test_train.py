import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial

from jsas import losses, optimizers, train
from jsas.errors import DivergedError
from tests import rigs

MATRIX, TARGET = rigs.noise((12, 4)), rigs.noise((12,), 1)
ZERO = np.zeros(4, np.complex64)


def field(params):
    return params


def least_squares(target=TARGET):
    return train.Problem(field, Partial(jnp.matmul, MATRIX), Partial(losses.l2, target=target))


@pytest.mark.parametrize("optimizer", [optax.adam(0.02), optax.lbfgs(), optimizers.lbfgs(), optimizers.adam(0.05, 400)])
def test_complex_parameters_reach_the_least_squares_solution(optimizer):
    fit = train.fit(least_squares(), ZERO, optimizer, 400)
    np.testing.assert_allclose(fit.params, np.linalg.lstsq(MATRIX, TARGET)[0], atol=2e-3)
    assert len(fit.losses) == 400


def test_lbfgs_crosses_rosenbrocks_valley_and_stops_when_it_settles():
    def valley(p, _):
        return 1 + (1 - p[0]) ** 2 + 100 * (p[1] - p[0] ** 2) ** 2

    fit = train.fit(valley, jnp.array([-1.2, 1.0]), optimizers.lbfgs(), 5000, tolerance=1e-7)
    np.testing.assert_allclose(fit.params, 1, atol=0.01)
    assert len(fit.losses) < 1000


def test_lbfgs_survives_a_step_into_nans():
    def barrier(p, _):
        return (300 * p - jnp.log(p)).sum()

    assert train.fit(barrier, jnp.full(2, 0.01), optimizers.lbfgs(), 60).params == pytest.approx(1 / 300, rel=1e-2)


def test_lbfgs_never_ends_on_a_rejected_step():
    assert train.fit(lambda p, _: 1e3 * (p - 1e-3) ** 2, jnp.zeros(()), optimizers.lbfgs(), 1).params == 0


def test_pausing_changes_nothing_and_a_traced_fit_agrees():
    class Often(train.Monitor):
        def pause(self, name, step):
            return 7

    optimizer = optimizers.adam(0.05, 60)
    whole, paused = (train.fit(least_squares(), ZERO, optimizer, 60, monitor=m) for m in (None, Often()))
    np.testing.assert_array_equal(whole.params, paused.params)
    traced = jax.jit(lambda target: train.fit(least_squares(target), ZERO, optimizer, 60))(TARGET)
    np.testing.assert_allclose(traced.losses, whole.losses, rtol=1e-4)


def test_a_nan_stops_the_fit_and_names_the_step():
    with pytest.raises(DivergedError, match=r"step 30\b.*learning rate"):
        train.fit(lambda p, step: jnp.where(step == 30, jnp.nan, p**2), jnp.ones(()), optax.sgd(0.1), 10**9)


def test_many_problems_fit_as_each_does_alone():
    targets = rigs.noise((3, 12), 2)
    fits = train.fit_many(
        train.stack([least_squares(t) for t in targets]), np.stack([ZERO] * 3), optimizers.lbfgs(), 40
    )
    np.testing.assert_allclose(fits.params, np.linalg.lstsq(MATRIX, targets.T)[0].T, atol=2e-3)
    assert fits.losses.shape == (40, 3)


TRACES = []


def counted(params):
    TRACES.append(1)
    return params


def test_new_data_and_a_new_rate_compile_nothing():
    for seed in range(2):
        train.fit(
            least_squares(rigs.noise((12,), seed)).replace(field=counted), ZERO, optimizers.adam(0.1 + seed, 30), 30
        )
    assert len(TRACES) == 1
