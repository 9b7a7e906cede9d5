"""Echoes of solids, against closed forms; and meshes, their files and their scores."""

import jax
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

import jsas
from jsas import io, metrics
from jsas.tasks import synthetic
from tests import oracle


def mesh_of(shape):
    return jsas.Mesh(np.array(shape.vertices), np.array(shape.faces, np.int32))


def ball(radius, centre=(0, 0, 0)):
    return mesh_of(trimesh.creation.icosphere(4, radius).apply_translation(centre))


def heard_from(*places, **more):
    return synthetic.turntable(tx=np.array(places, float), **more)


def over_a_point(echoes, place, sonar):
    """The spectrum of one ping against that of a unit scatterer, and the wavenumbers, in the middle of the band."""
    frequencies = np.fft.fftfreq(sonar.samples, 1e-5)
    inside = abs(frequencies - 20e3) < 6e3
    spectra = np.fft.fft([echoes[0], jsas.simulate(np.ones(1), np.array([place], float), sonar)[0]])[:, inside]
    return spectra[0] / spectra[1], 2 * np.pi * frequencies[inside] / float(sonar.sound_speed[0])


def test_a_sphere_echoes_from_its_nearest_point_with_half_its_radius():
    sonar = heard_from([3, 0, 0], start_time=0.015)
    ratio, _ = over_a_point(jsas.simulate_solid(jsas.Surface.of_mesh(ball(0.05), 1e-3), sonar), [0.05, 0, 0], sonar)
    assert abs(ratio / 0.025 - 1).max() < 0.15


@pytest.mark.parametrize("angle", [0.0, 0.15])
def test_a_plate_has_the_pattern_of_a_sinc(angle):
    sonar = heard_from([3 * np.cos(angle), 3 * np.sin(angle), 0], start_time=0.015)
    plate = mesh_of(trimesh.creation.box([2e-4, 0.03, 0.02]).apply_translation([-1e-4, 0, 0]))
    ratio, k = over_a_point(jsas.simulate_solid(jsas.Surface.of_mesh(plate, 1e-3), sonar), [0, 0, 0], sonar)
    truth = 1j * k / (2 * np.pi) * 0.03 * 0.02 * np.cos(angle) * np.sinc(k * 0.03 * np.sin(angle) / np.pi)
    assert oracle.error_db(ratio, truth) < -25


@pytest.mark.parametrize("tx", [[1, 0, 0], [0.7, 0.7, 0]])
def test_a_solid_that_either_transducer_cannot_see_is_silent(tx):
    sonar, hidden = heard_from(tx, rx=np.array([[1.0, 0, 0]])), ball(0.01, [-0.15, 0, 0])
    both = mesh_of(trimesh.util.concatenate([trimesh.Trimesh(own.vertices, own.faces) for own in (ball(0.03), hidden)]))
    front, back, together = (
        jsas.simulate_solid(jsas.Surface.of_mesh(own, 1.5e-3), sonar) for own in (ball(0.03), hidden, both)
    )
    assert np.linalg.norm(together - front) < 0.15 * np.linalg.norm(back)


def test_a_floor_takes_the_shadow():
    sonar, solid = heard_from([1, 0, 1], samples=1200), jsas.Surface.of_mesh(ball(0.03, [0, 0, 0.06]), 1.5e-3)
    alone = jsas.simulate_solid(solid, sonar)

    def floor_energy(y):
        floor = jsas.Surface.floor(jsas.Grid.from_extent((-0.074, -0.054), (y - 0.01, y + 0.01), (9, 9)))
        return np.linalg.norm(jsas.simulate_solid(solid, sonar, floor=floor) - alone)

    assert floor_energy(0.0) < 0.02 * floor_energy(0.07)


def test_the_gradient_in_the_surface_matches_a_finite_difference():
    sonar, side = heard_from([0.8, 0.1, 0.2], [-0.3, 0.8, 0]), (-0.03, 0.03)
    grid = jsas.Grid.from_extent(side, side, (31,) * 3, side)

    @jax.jit
    def echoes(radius):
        return jsas.simulate_solid(
            jsas.Surface.of_distance(np.linalg.norm(grid.positions, axis=-1) - radius, grid), sonar
        )

    difference = (echoes(0.0202) - echoes(0.02)) / 2e-4
    assert oracle.error_db(jax.jvp(echoes, [0.0201], [1.0])[1], difference) < -15


def test_memory_does_not_grow_with_pings_times_patches():
    surface = jsas.Surface.of_mesh(ball(0.03), 1e-3)
    few, many = (
        jax.jit(jsas.simulate_solid).lower(surface, synthetic.turntable(pings)).compile().memory_analysis()
        for pings in (400, 4000)
    )
    assert many.temp_size_in_bytes - few.temp_size_in_bytes < 4 * many.output_size_in_bytes


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.floats(0.012, 0.025), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_meshes_and_patches_of_a_ball_have_its_volume_and_area_however_the_axes_run(radius, signs):
    x, y, z = (sign * np.linspace(-0.03, 0.03, 33) for sign in signs)
    grid = jsas.Grid.from_axes(x, y, z)
    distance = np.linalg.norm(grid.positions, axis=-1) - radius
    mesh = jsas.Mesh.of_distance(distance, grid)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(4 / 3 * np.pi * radius**3, rel=0.03)
    for surface in (jsas.Surface.of_mesh(mesh, 1e-3), jsas.Surface.of_distance(distance, grid)):
        assert float(surface.areas.sum()) == pytest.approx(4 * np.pi * radius**2, rel=0.03)


def test_the_scores_of_one_ball_inside_another():
    errors = metrics.surface_errors(ball(0.027), ball(0.03))
    assert errors[:2] == pytest.approx((3.0, 0.9**3), rel=0.02) and errors.normal_degrees < 2


@pytest.mark.parametrize("name", ["a.obj", "a.PLY"])
def test_a_mesh_in_map_coordinates_comes_back_from_its_file(tmp_path, name):
    mesh = ball(0.03, [512345.678, 4512345.678, -20])
    io.write_mesh(tmp_path / name, mesh)
    back = io.read_mesh(tmp_path / name)
    np.testing.assert_allclose(back.vertices[back.faces], mesh.vertices[mesh.faces], atol=1e-6, rtol=0)
