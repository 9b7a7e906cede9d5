"""Whole tasks as pure functions of their data and seed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsas
from jsas import tasks
from jsas.tasks import missing
from tests import oracle, rigs
from tests.rigs import GRID

RECORDING, KEPT = rigs.recorded(), missing.every(60, 2)
SMALL = {"steps": 6, "frequencies": 8, "width": 8}


def deconvolving(**choices):
    return lambda echoes, **more: tasks.deconvolve(RECORDING.replace(echoes=echoes), GRID, **choices, **more).scene


def insas(echoes, **more):
    thinned = RECORDING.replace(echoes=echoes).keeping(KEPT)
    return tasks.fill(thinned, GRID, "insas", variance_weight=0.1, **SMALL, **more).echoes[1::2]


TASKS = {
    "image": lambda echoes: tasks.image(RECORDING.replace(echoes=echoes), GRID).values,
    "inr": deconvolving(method="inr", reflectivity="positive", **SMALL),
    "insas": insas,
    "wiener": deconvolving(method="wiener"),
    "physical": deconvolving(reflectivity="complex", prior="speckle", weight=0.1, steps=10),
}


@pytest.mark.parametrize("name", TASKS)
def test_a_batch_under_jit_and_vmap_is_each_run_alone(name):
    batch = np.stack([RECORDING.echoes, rigs.recorded(10).echoes])
    assert oracle.error_db(jax.jit(jax.vmap(TASKS[name]))(batch)[1], TASKS[name](batch[1])) < -50


def test_seeds_can_be_mapped_over():
    first, second = jax.vmap(lambda seed: TASKS["inr"](RECORDING.echoes, seed=seed))(np.arange(2))
    assert oracle.error_db(second, TASKS["inr"](RECORDING.echoes, seed=1)) < -50 < oracle.error_db(first, second)


def test_the_gradient_through_lbfgs_is_that_of_the_closed_form():
    matrix, target = rigs.noise((12, 4)).real, rigs.noise((12,), 1).real

    def fitted(target):
        problem = jsas.train.Problem(jnp.asarray, lambda x: matrix @ x, lambda y: jsas.losses.l2(y, target))
        return jsas.train.fit(problem, jnp.zeros(4), jsas.optimizers.lbfgs(), 60).params

    np.testing.assert_allclose(jax.jacrev(fitted)(target), np.linalg.pinv(matrix), atol=1e-3)


def test_the_gradient_through_a_whole_task_matches_finite_differences():
    def size(echoes):
        return (TASKS["inr"](echoes) ** 2).sum()

    value, change = jax.jit(jax.value_and_grad(size)), 1e-2 * rigs.recorded(10).echoes
    difference = (value(RECORDING.echoes + change)[0] - value(RECORDING.echoes - change)[0]) / 2
    assert float((value(RECORDING.echoes)[1] * change).sum()) == pytest.approx(float(difference), rel=0.02)


def test_64_bit_mode_gives_the_same(tmp_path):
    code = "import sys; from tests.tasks.test_transforms import *; "
    code += "np.savez(sys.argv[1], **{k: task(np.load(sys.argv[2])) for k, task in TASKS.items()})"
    np.save(tmp_path / "echoes.npy", RECORDING.echoes.astype(float))
    rigs.finish(rigs.python("-c", code, tmp_path / "wide.npz", tmp_path / "echoes.npy", JAX_ENABLE_X64="1"))
    wide = np.load(tmp_path / "wide.npz")
    assert all(np.isfinite(wide[name]).all() and wide[name].any() for name in TASKS)
    for name in ("image", "wiener", "physical"):  # the networks' first parameters are drawn differently
        assert oracle.error_db(wide[name], TASKS[name](RECORDING.echoes)) < -30


def test_a_search_refuses_to_be_traced_in_its_own_words():
    with pytest.raises(jsas.InputError, match="search cannot be traced"):
        jax.jit(deconvolving())(RECORDING.echoes)


@pytest.mark.parametrize("away", [0.0, 2e-3])
def test_second_derivatives_in_geometry_match_differences_of_the_first(away):
    sonar, echoes = RECORDING.sonar, rigs.recorded(None, np.eye(1, 1024, 500).reshape(32, 32)).echoes
    point = np.asarray(GRID.positions).reshape(-1, 3)[500:501]

    def brightness(shift):
        moved = sonar.replace(start_time=sonar.start_time + shift / 343)
        return jsas.backproject(echoes, point, moved).real.sum()

    slope = jax.jit(jax.grad(brightness))
    difference = (slope(away + 4e-4) - slope(away - 4e-4)) / 8e-4
    assert float(jax.grad(slope)(away)) == pytest.approx(float(difference), rel=0.1)


@pytest.mark.parametrize("shift", [0.0, 5.0, 300.0])
def test_coordinates_are_in_metres_from_zero_wherever_the_grid_is(shift):
    grid, sonar = GRID.moved(np.array([shift, 0, 0])), RECORDING.sonar.moved(np.array([shift, 0, 0]))
    assert np.mean(grid.x) == pytest.approx(shift) and np.mean(sonar.tx[:, 0]) == pytest.approx(shift, abs=1e-6)
    truth = jsas.backproject(RECORDING.echoes, GRID, RECORDING.sonar)
    assert oracle.error_db(jsas.backproject(RECORDING.echoes, grid.positions, sonar), truth) < -60
