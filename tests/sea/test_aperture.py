"""What `tasks.image` does by default on a line, and on request."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jsas
from jsas import geometry, planning, tracks
from jsas.signal import aperture
from jsas.tasks import synthetic
from tests import oracle, rigs


def target(sonar, x=0.0, y=10.0, z=0.0):
    place = np.array([[x, y, z]])
    return synthetic.record(np.ones(1), place, geometry.facing(sonar, jsas.Grid.from_axes([x], [y]))).replace(
        sonar=sonar
    )


def around(x, y, half=0.3):
    return jsas.Grid.from_extent((x - half, x + half), (y - half, y + half), (61, 61))


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("beam", [True, False])
def test_a_target_on_either_side_is_in_place_reads_one_and_has_no_ghost(side, beam):
    recording = target(rigs.at_sea(absorption=0.05) if beam else rigs.at_sea(beam=None), y=10 * side)
    near = abs(jsas.tasks.image(recording, around(0, 10 * side)).values)
    assert near[30, 30] == near.max() == pytest.approx(1, abs=0.02)
    ghosts = jsas.Grid.from_extent((0.4, 2.8), np.sort([9.7 * side, 10.3 * side]), (121, 31))
    assert abs(jsas.tasks.image(recording, ghosts).values).max() < (10 ** (-50 / 20) if beam else 0.1)


@given(st.integers(3, 12), st.floats(0, 0.7), st.floats(-np.pi, np.pi))
def test_the_weights_of_phase_centres_add_up_to_the_length_that_they_cover(receivers, share, angle):
    overlap = share * receivers
    sonar = rigs.at_sea(1.5, receivers=receivers, overlap=overlap).turned(angle).moved(rigs.SHIFT)
    advances = sonar.pings // receivers - 1
    assert aperture.repeats(sonar).sum() == pytest.approx(receivers + advances * (receivers - overlap), rel=1e-4)


def test_passes_fixed_arrays_and_stacked_receivers_are_simply_summed():
    rings = np.concatenate([jsas.circular_track(40, height=z) for z in (0.2, 0.21)])
    elements = np.outer(np.arange(8) * 0.01, [1, 0, 0]) + np.array([0, -0.85, 0])
    stacked = np.repeat(jsas.circular_track(40), 2, 0)
    for tx, rx in (
        (rings, rings),
        (np.repeat(elements, 8, 0), np.tile(elements, (8, 1))),
        (stacked, stacked + np.tile([[0, 0, 0], [0, 0, 0.03]], (40, 1))),
    ):
        assert aperture.weighting_for(synthetic.turntable(tx=tx, rx=rx), rigs.GRID) is None


def test_sway_is_no_change_of_heading_but_a_turn_is():
    line = jsas.straight_track(200, (0, 0, 3), (30, 0, 3))
    line[:, 1] = np.random.default_rng(0).normal(0, 0.03, 200)
    assert np.rad2deg(abs(tracks.course(line, line, 8))).max() < 0.8
    arc = jsas.circular_track(90, 30, arc=135)
    np.testing.assert_allclose(tracks.course(arc, arc, 8), np.deg2rad(90 + 1.5 * np.arange(90)), atol=1e-9)


@pytest.mark.parametrize("degrees", [0, 35, 180])
def test_the_default_grid_follows_the_track_and_loses_no_target(degrees):
    sonar = rigs.at_sea().turned(np.deg2rad(degrees)).moved(rigs.SHIFT)
    place = tracks.turned(np.array([1.013, 10.507, 0]), np.deg2rad(degrees)) + rigs.SHIFT
    grid = planning.grid_for(sonar)
    image = abs(jsas.tasks.image(target(sonar, *place), grid).values)
    assert (grid.frame is not None) == (degrees == 35) and np.prod(np.ptp(grid.world_bounds()[:, :2], axis=0)) < 8 * 4.3
    assert image.max() > 0.8 and np.linalg.norm(grid.positions.reshape(-1, 3)[image.argmax()] - place) < 0.015


def test_the_default_grid_of_a_long_line_is_never_coarser_than_the_resolution():
    sonar = rigs.at_sea(250, (20, 150), 32)
    grid = planning.grid_for(sonar)
    assert (planning.cell(sonar, grid) > 1.2).all() and np.ptp(grid.x) > 495 and grid.y[-1] > 149


def test_the_default_grid_of_one_transmission_is_its_sector():
    sonar = rigs.at_sea(receivers=32, beam=None).select(slice(32))
    assert np.ptp(planning.grid_for(sonar).x) == pytest.approx(2 * np.sqrt(13**2 - 9) * 0.015 / 0.1, rel=0.02)


@pytest.mark.parametrize("window", ["taylor", "hamming", "hann"])
@pytest.mark.parametrize("rig", ["field of view", "short track"])
def test_a_window_takes_the_sidelobes_below_30_db(window, rig):
    sonar = (
        rigs.at_sea(beam=jsas.Beam(None, field_of_view=0.25))
        if rig == "field of view"
        else rigs.at_sea(0.9, beam=jsas.Beam(None, 3, 3))
    )
    image = jsas.tasks.image(target(sonar), around(0, 10), window=window).values
    assert abs(image[30, 30]) == pytest.approx(1, abs=0.03)
    assert max(jsas.metrics.point_response(image, 0.01, axis).peak_sidelobe_db for axis in (0, 1)) < -30


@pytest.mark.parametrize("side", [1, -1])
def test_looks_are_the_same_all_along_a_strip_and_come_from_where_they_say(side):
    sonar, widths = rigs.at_sea(), []
    for x in (-1.0, 1.0):
        grid = jsas.Grid.from_axes(np.linspace(-1.5, 1.5, 301), [10.0 * side])
        angles, looks = jsas.tasks.looks(target(sonar, x, 10 * side), grid, 3)
        widths.append([jsas.metrics.point_response(look.values, 0.01).resolution_mm for look in looks])
        assert [abs(look.values).max() for look in looks] == pytest.approx([1, 1, 1], abs=0.03)
    np.testing.assert_allclose(*widths, rtol=0.02)
    early = target(sonar, 0, 10 * side).echoes * (sonar.tx[:, :1] < -0.6)
    sizes = [
        abs(look.values).max()
        for look in jsas.tasks.looks(jsas.Recording.create(early, sonar), grid, 3, insist=True)[1]
    ]
    assert np.cos(np.deg2rad(angles[np.argmax(sizes)])) < -0.05 and np.sin(np.deg2rad(angles[1])) == pytest.approx(
        -side
    )


def test_a_height_map_focuses_what_a_flat_grid_misplaces():
    recording, grid = target(rigs.at_sea(), z=1.0), around(0, 10)
    draped = grid.draped([[0.5, 1.5], [0.5, 1.5]], [-1, 1], [9, 11])
    flat, laid = (abs(jsas.tasks.image(recording, own).values) for own in (grid, draped))
    assert laid[30, 30] == pytest.approx(1, abs=0.02) and flat[30, 30] < 0.1


def test_a_turned_and_draped_grid_is_its_points():
    grid, sonar = rigs.rig("map")
    grid = (
        jsas.Grid.from_extent((0, 0.06), (0, 0.04), (7, 5))
        .turned(50, rigs.SHIFT[:2])
        .draped(rigs.noise((5, 7)).real / 99)
    )
    echoes, corner = rigs.noise((11, 150)), rigs.SHIFT + 0.06 * tracks.unit(np.deg2rad(50))
    np.testing.assert_allclose(grid.positions[0, -1, :2], corner[:2], rtol=0, atol=1e-8)
    truth = np.einsum("psn,ps->n", oracle.matrix(grid.positions.reshape(-1, 3), sonar).conj(), echoes)
    assert oracle.error_db(jsas.backproject(echoes, grid, sonar).ravel(), truth) < -45
