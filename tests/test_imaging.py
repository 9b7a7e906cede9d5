from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import jsas
from tests import oracle, rigs


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("kind", rigs.KINDS)
def test_operators_match_the_oracle_and_each_other(kind, tuned):
    grid, sonar = rigs.rig(kind)
    scene, echoes = rigs.noise(grid.shape), rigs.noise((sonar.pings, sonar.samples))
    forward, adjoint = (partial(f, where=grid, sonar=sonar, tuned=tuned) for f in (jsas.simulate, jsas.backproject))
    assert oracle.error_db(forward(scene), oracle.simulate(scene, grid, sonar)) < -45
    assert oracle.error_db(adjoint(echoes), oracle.backproject(echoes, grid, sonar)) < -45
    assert jsas.dot_test(forward, adjoint, grid.shape, jax.random.key(0)) < 1e-4


@given(st.integers(0, 10**6))
def test_any_geometry_matches_the_oracle(seed):
    grid, sonar = rigs.rig(seed=seed)
    scene = rigs.noise(grid.shape, seed)
    assert oracle.error_db(jsas.simulate(scene, grid, sonar), oracle.simulate(scene, grid, sonar)) < -45


def test_dot_test_notices_a_missing_conjugate():
    assert jsas.dot_test(lambda x: 1j * x, lambda y: 1j * y, (50,), jax.random.key(0)) > 1


def test_real_echoes_are_complex_ones_with_no_imaginary_part():
    grid, sonar = rigs.rig()
    echoes = rigs.noise((11, 150)).real
    assert oracle.error_db(jsas.backproject(echoes, grid, sonar), jsas.backproject(echoes + 0j, grid, sonar)) < -100


def test_volumes_and_loose_points_agree_with_the_oracle():
    _, sonar = rigs.rig("map")
    x, y, _ = rigs.SHIFT
    grid, echoes = jsas.Grid.from_extent((x, x + 0.03), (y, y + 0.02), (3, 2, 4), (0, 0.05)), rigs.noise((11, 150))
    truth, points = oracle.backproject(echoes, grid, sonar), oracle.positions(grid)
    assert oracle.error_db(jsas.backproject(echoes, grid, sonar), truth) < -45
    assert oracle.error_db(jsas.backproject(echoes, points, sonar), truth.ravel()) < -45
    assert oracle.error_db(jax.jit(jsas.backproject)(echoes, jsas.Points.create(points), sonar), truth.ravel()) < -45


@pytest.mark.parametrize("tuned", [True, False])
@pytest.mark.parametrize("start", [-0.01, 0.0037, 1e6])
def test_nothing_comes_from_outside_the_record(start, tuned):
    grid, sonar = rigs.rig()
    sonar = sonar.replace(start_time=np.full(11, start + 1e-3))
    assert not np.any(jsas.backproject(rigs.noise((11, 150)), grid, sonar, tuned=tuned))
    assert not np.any(jsas.simulate(rigs.noise(grid.shape), grid, sonar, tuned=tuned))


def test_echoes_cut_by_either_end_of_the_record_are_kept():
    grid, sonar = rigs.rig()
    sonar, scene = sonar.replace(start_time=np.where(np.arange(11) % 2, 3.3e-3, 1.8e-3)), rigs.noise(grid.shape)
    assert (
        oracle.error_db(
            jsas.simulate(scene, grid, sonar).real, oracle.simulate(scene.astype(complex), grid, sonar).real
        )
        < -35
    )


def test_a_nan_in_the_geometry_is_refused_or_under_jit_shows_in_the_image():
    grid, sonar = rigs.rig()
    arguments = rigs.noise((11, 150)), grid, sonar.replace(tx=sonar.tx * np.nan)
    assert np.isnan(jax.jit(jsas.backproject)(*arguments)).all()
    with pytest.raises(jsas.InputError, match="`tx` has a NaN"):
        jsas.backproject(*arguments)


@pytest.mark.parametrize("kind", rigs.KINDS)
def test_a_unit_scatterer_reads_one(kind):
    grid, sonar = rigs.rig(kind)
    scene = np.zeros(grid.shape, np.complex64)
    scene[2, 4] = 1
    echoes = jsas.simulate(scene, grid, sonar)
    assert jsas.delay_and_sum(echoes if sonar.basebanded else echoes.real, grid, sonar)[2, 4] == pytest.approx(
        1, abs=0.02
    )


def test_the_psf_is_the_image_of_a_scatterer_where_it_is_asked_for():
    grid, sonar = rigs.rig("map")
    scene, (x, y, _) = np.zeros(grid.shape), grid.world_axes()
    scene[1, 5] = 1
    truth = oracle.backproject(oracle.simulate(scene, grid, sonar), grid, sonar)
    assert oracle.error_db(jsas.convolve(scene, jsas.psf(grid, sonar, [x[5], y[1], 0])), truth / truth[1, 5]) < -45


@pytest.mark.parametrize("shape", [(3, 3), (4, 6), (9, 13), (20, 21)])
def test_convolve_is_complex_and_does_not_wrap(shape):
    scene, kernel = rigs.noise((5, 7)), rigs.noise(shape, 1)
    truth = signal.convolve2d(scene, kernel)[shape[0] // 2 :, shape[1] // 2 :][:5, :7]
    assert oracle.error_db(jsas.convolve(scene, kernel), truth) < -100


def test_a_new_track_speed_or_place_compiles_nothing():
    traces = []
    image = jax.jit(lambda *arguments: traces.append(1) or jsas.backproject(*arguments))
    for kind, seed in (("bistatic", 0), ("monostatic", 1), ("map", 2)):
        image(rigs.noise((11, 150)), *rigs.rig(kind, seed))
    assert len(traces) == 1


@pytest.mark.parametrize("tuned", [True, False])
def test_gradient_memory_is_far_below_pings_times_pixels(tuned):
    grid, sonar = rigs.GRID.resampled((512, 512)), rigs.circle().select(np.arange(2000) % 60)

    def energy(scene, sonar):
        return abs(jsas.backproject(jsas.simulate(scene, grid, sonar, tuned=tuned), grid, sonar, tuned=tuned)).sum()

    usage = jax.jit(jax.grad(energy, (0, 1))).lower(jnp.ones(grid.shape), sonar).compile().memory_analysis()
    assert usage.temp_size_in_bytes < 512**2 * 2000  # one byte each; the naive program takes about 60


def test_the_operators_promote_no_rank_by_accident():
    grid, sonar = rigs.rig("weighted")
    with jax.numpy_rank_promotion("raise"):
        assert jsas.delay_and_sum(jsas.simulate(rigs.noise(grid.shape), grid, sonar), grid, sonar).dtype == np.complex64
