"""Skipping, panels, factorisation and coarsening change the cost, and not the image."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jsas
from jsas import geometry
from jsas.inverse import data, forming
from jsas.operators import Factorised, coarse, sums, tables
from jsas.signal import aperture
from jsas.tasks import synthetic
from tests import oracle, rigs

STRIP = jsas.Grid.from_extent((-3, 3), (9.5, 11.9), (400, 160))


@given(st.integers(0, 10**6))
def test_only_what_adds_nothing_is_skipped(seed):
    rng, sonar = np.random.default_rng(seed), rigs.at_sea(1.2)
    beam = jsas.Beam(rng.uniform(1, 2, sonar.pings), *rng.uniform([0.05, 0.05, 0.1], [0.6, 4, 4]))
    sonar, grid = sonar.replace(beam=beam), jsas.Grid.from_extent((-9, 9), rng.uniform([-2, 11], [9, 15]), (256, 128))
    weighting = jsas.Weighting.even(sonar.pings).replace(
        course=beam.heading - 1.6, edge=0.5, sector=np.sort(rng.uniform(-1, 1, 2))
    )
    echoes = rigs.noise((sonar.pings, sonar.samples))
    tuned, portable = (np.asarray(sums.weighted_sum(echoes, grid, sonar, weighting, own)) for own in (True, False))
    assert (
        np.quantile(abs(tuned - portable), 0.999) <= 0.01 * abs(portable).max()
    )  # rounding moves an edge's own pixels


def test_a_long_line_is_heard_by_only_the_pings_beside_a_panel():
    sonar = geometry.facing(rigs.at_sea(100), STRIP)
    heard = tables.reach(sonar, None, np.array([[0, 10, 0, 1.0]]))[2][0]
    assert 3.1 < abs(sonar.tx[heard, 0]).max() < 4.5  # the beam's nulls are 0.31 rad off its axis


def cases(name):
    if name == "circle":
        return (
            jsas.Grid.from_extent((-0.05, 0.05), (-0.04, 0.05), (250, 231)),
            synthetic.turntable(1000, samples=700),
            None,
        )
    sonar = synthetic.astray(rigs.at_sea(absorption=0.1), np.array([0, 10, 0]), sway=0.03, heave=0.02, yaw=0.003)
    if name == "no beam":
        sonar = sonar.replace(beam=None)
    if name == "turned":
        return STRIP.turned(130, rigs.SHIFT[:2]), sonar.turned(np.deg2rad(130)).moved(rigs.SHIFT), None
    return STRIP, sonar, aperture.weighting_for(sonar, STRIP)


@pytest.mark.parametrize("name", ["beam", "no beam", "turned", "circle"])
def test_factorised_sums_match_the_direct_ones_and_are_an_exact_pair(name):
    grid, sonar, weighting = cases(name)
    fast, echoes = Factorised.create(grid, sonar, weighting, least_work=0), rigs.noise((sonar.pings, sonar.samples))
    assert oracle.error_db(fast.backproject(echoes), sums.weighted_sum(echoes, grid, sonar, weighting)) < -50
    if weighting is None:
        assert jsas.dot_test(fast, fast.backproject, grid.shape, jax.random.key(0)) < 1e-4
        assert oracle.error_db(fast(rigs.noise(grid.shape)), jsas.simulate(rigs.noise(grid.shape), grid, sonar)) < -50


def test_a_fit_takes_the_factorised_sum_and_its_gradient_is_the_direct_one():
    grid, sonar, _ = cases("circle")
    fast, echoes = data.simulating(grid, sonar, False, rough=True), rigs.noise((sonar.pings, sonar.samples))
    assert isinstance(fast, Factorised)
    assert oracle.error_db(fast.adjoint(echoes, rigs.noise(grid.shape)), jsas.backproject(echoes, grid, sonar)) < -50


def test_a_fit_of_a_smooth_scene_has_the_direct_sums_echoes():
    track = jsas.straight_track(512, (-0.4, -1.5, 0.4), (0.4, -1.5, 0.4))
    sonar = synthetic.turntable(tx=track, samples=600, start_time=7e-3)
    grid = jsas.Grid.from_extent((-0.2, 0.2), (-0.2, 0.2), (256, 200))
    disc = (np.hypot(grid.x, grid.y[:, None]) < 0.16).astype(np.float32)
    assert Factorised.create(grid, sonar, least_work=data.LEAST_WORK)
    assert oracle.error_db(data.simulating(grid, sonar, False)(disc), jsas.simulate(disc, grid, sonar)) < -40


@pytest.mark.parametrize("kind", ["monostatic", "bistatic", "map", "moving"])
@pytest.mark.parametrize("seed", range(2))
def test_a_fine_scene_sounds_the_same_from_fewer_pixels(kind, seed):
    grid, sonar = rigs.rig(kind, seed)
    grid, sonar = grid.resampled((150, 120)), sonar.select(np.arange(66) % 11)
    kept, gathering = coarse.plan(grid, sonar)
    assert np.prod(kept.shape) < np.prod(grid.shape) / 3
    corner = np.zeros(grid.shape, np.float32)
    corner[1, -2] = 1
    for scene in (rigs.noise(grid.shape, seed), corner):
        assert oracle.error_db(jsas.simulate(gathering(scene), kept, sonar), jsas.simulate(scene, grid, sonar)) < -47


def test_every_pixel_is_kept_if_it_is_coarse_or_draped_or_a_beam_has_an_edge():
    (grid, sonar), edged = rigs.rig(), rigs.rig("weighted")[1].select(np.arange(66) % 11)
    fine, sonar = grid.resampled((150, 120)), sonar.select(np.arange(66) % 11)
    for own in ((grid, sonar), (fine.draped(np.zeros(fine.shape)), sonar), (fine, edged)):
        assert coarse.plan(*own)[1] is None


def test_factorisation_is_declined_where_it_would_be_wrong_or_slower():
    grid, sonar, _ = cases("beam")
    under, edged = grid.moved(np.array([0, -10, 0])), sonar.replace(beam=sonar.beam.replace(field_of_view=0.2))
    for own in ((under, sonar), (grid, edged), (grid.draped(np.zeros(grid.shape)), sonar), (rigs.GRID, rigs.circle())):
        assert Factorised.create(*own, least_work=0) is None


@pytest.mark.parametrize("work", [1e12, 0])
def test_panels_meet_without_seams(monkeypatch, work):
    sonar = rigs.at_sea()
    recording = jsas.Recording.create(rigs.noise((sonar.pings, sonar.samples)), sonar)
    sonar = geometry.facing(sonar, STRIP)
    truth = jsas.delay_and_sum(recording.echoes, STRIP, sonar, weighting=aperture.weighting_for(sonar, STRIP))
    monkeypatch.setattr(forming, "PANEL", 2**15)
    monkeypatch.setattr(forming.factorised, "LEAST_WORK", work)
    former = jsas.tasks.panels(recording, STRIP)
    errors = abs(former.whole().values - truth) ** 2 / np.mean(abs(truth) ** 2, 1, keepdims=True)
    assert len(former.panels) == 2 and 10 * np.log10(errors.mean(0).max()) < -50
