import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsas
from jsas.kernels import model
from tests import oracle, rigs


@pytest.mark.parametrize(("degree", "limit"), [(4, 5e-5), (6, 1e-6)])
def test_the_polynomial_phasor_is_the_complex_exponential(degree, limit):
    cycles = np.random.default_rng(0).uniform(-50, 50, 10**4).astype(np.float32)
    cosine, sine = model.phasor(np, cycles, degree)
    assert abs(cosine + 1j * sine - np.exp(2j * np.pi * cycles.astype(float))).max() < limit


def test_vmap_over_scenes_and_over_sonars():
    (grid, first), (_, second) = rigs.rig(), rigs.rig(seed=1)
    scenes, sonars = rigs.noise((3, *grid.shape)), jsas.train.stack([first, second])
    both = jax.vmap(jax.vmap(jsas.simulate, (0, None, None)), (None, None, 0))(scenes, grid, sonars)
    assert oracle.error_db(both[1, 2], oracle.simulate(scenes[2], grid, second)) < -45
    images = jax.vmap(jsas.backproject, (0, None, 0))(both[:, 0], grid, sonars)
    assert oracle.error_db(images[1], oracle.backproject(both[1, 0], grid, second)) < -45


def test_jvp_transpose_and_hessian_in_the_scene():
    grid, sonar = rigs.rig()
    matrix, scene = oracle.matrix(oracle.positions(grid), sonar).reshape(-1, 35), rigs.noise(grid.shape)

    def forward(scene):
        return jsas.simulate(scene, grid, sonar)

    echoes = rigs.noise((11, 150))
    assert oracle.error_db(jax.jvp(forward, (0 * scene,), (scene,))[1].ravel(), matrix @ scene.ravel()) < -45
    assert oracle.error_db(jax.linear_transpose(forward, scene)(echoes)[0].ravel(), matrix.T @ echoes.ravel()) < -45
    hessian = jax.hessian(lambda s: jsas.losses.power(forward(s)).sum() / 2)(scene.real)
    assert oracle.error_db(hessian.reshape(35, 35), (matrix.conj().T @ matrix).real) < -45


@pytest.mark.parametrize(
    ("kind", "transposed"),
    [("monostatic", False), ("bistatic", True), ("basebanded", False), ("weighted", True), ("moving", False)],
)
def test_geometry_gradients_match_finite_differences_of_the_oracle(kind, transposed):
    grid, sonar = rigs.rig(kind)
    scene = rigs.noise(grid.shape)
    # A quarter of a cycle out of step, so that every derivative is large.
    echoes = (1j + (kind == "moving")) * oracle.simulate(scene, grid, sonar)

    def overlap(grid, sonar, operators=jsas):
        if transposed:
            return (operators.simulate(scene, grid, sonar) * echoes.conj()).real.sum()
        return (operators.backproject(echoes, grid, sonar) * scene.conj()).real.sum()

    by_grid, by_sonar = jax.jit(jax.grad(overlap, (0, 1)))(grid, sonar)
    sizes = {"tx": 1e-6, "rx": 1e-6, "sound_speed": 1e-3, "start_time": 1e-8, "pulse": 1e-4, "x": 1e-6, "z": 1e-6}
    sizes |= {"velocity": 1e-3, "absorption": 1e-3} if kind == "moving" else {}
    for name, size in (sizes | ({"carrier": 1e-2} if sonar.basebanded else {})).items():
        noun, gradient = (grid, by_grid) if name in "xz" else (sonar, by_sonar)
        gradient = np.asarray(getattr(gradient, name))
        step = size * gradient.conj() / abs(gradient).max()
        ends = [noun.replace(**{name: getattr(noun, name) + sign * step}) for sign in (1, -1)]
        up, down = (overlap(*((end, sonar) if noun is grid else (grid, end)), oracle) for end in ends)
        assert np.sum(gradient * step).real == pytest.approx((up - down) / 2, rel=0.05), name


def test_the_tuned_gradient_through_beam_and_spreading_is_xlas():
    grid, sonar = rigs.rig("weighted")
    echoes = oracle.simulate(rigs.noise(grid.shape), grid, sonar)

    def energy(grid, sonar, tuned):
        return jsas.losses.power(jsas.backproject(echoes, grid, sonar, tuned=tuned)).sum()

    (where, own), (there, theirs) = (
        jax.jit(jax.grad(energy, (0, 1)), static_argnums=2)(grid, sonar, t) for t in (True, False)
    )
    for a, b in zip(
        *(jax.tree.leaves((g.x, g.y, s.tx, s.rx, s.beam)) for g, s in ((where, own), (there, theirs))), strict=True
    ):
        np.testing.assert_allclose(a, b, atol=3e-3 * abs(b).max())


def test_a_long_recording_is_worked_in_blocks_to_the_same_result():
    grid, sonar = rigs.rig()
    long, scene, echoes = sonar.select(np.arange(11 * 1013) % 11), rigs.noise(grid.shape), rigs.noise((11, 150))
    assert oracle.error_db(jsas.simulate(scene, grid, long)[-11:], jsas.simulate(scene, grid, sonar)) < -90
    image = jsas.backproject(np.tile(echoes, (1013, 1)), grid, long)
    assert oracle.error_db(image / 1013, jsas.backproject(echoes, grid, sonar)) < -80


def test_forward_reverse_and_second_derivatives_in_geometry_agree_across_back_ends():
    grid, sonar = rigs.rig()
    echoes = rigs.noise((11, 150))

    def energy(speed, tuned):
        return jsas.losses.power(
            jsas.backproject(echoes, grid, sonar.replace(sound_speed=sonar.sound_speed + speed), tuned=tuned)
        ).sum()

    slope = float(jax.grad(energy)(0.0, False))
    assert jax.jacfwd(energy)(0.0, True) == pytest.approx(slope, rel=0.02)
    assert jax.vmap(jax.grad(energy), (0, None))(jnp.zeros(2), True)[1] == pytest.approx(slope, rel=0.02)
    assert jax.grad(jax.grad(energy))(0.0, True) == pytest.approx(float(jax.hessian(energy)(0.0, False)), rel=0.02)


@pytest.mark.parametrize("kind", ["monostatic", "basebanded"])
def test_threads_and_runs_meet_without_seams(kind):
    grid, sonar = rigs.rig(kind)
    grid, sonar = grid.resampled((261, 131)), sonar.select(np.arange(23) % 11)
    for operator, shape in ((jsas.simulate, grid.shape), (jsas.backproject, (23, sonar.samples))):
        assert oracle.error_db(*(operator(rigs.noise(shape), grid, sonar, tuned=t) for t in (True, False))) < -60


def test_a_failure_inside_a_kernel_is_raised():
    from jsas.kernels import ffi

    ffi.register("jsas_test_failure", lambda *_: 1 / 0)
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.ffi.ffi_call("jsas_test_failure", jax.ShapeDtypeStruct((1,), np.float32))(
            np.ones(1, np.float32)
        ).block_until_ready()
