"""Micronavigation, deconvolving and filling, over speckle that goes on past the grid."""

import numpy as np
import pytest

import jsas
from jsas import geometry
from jsas.inverse import seabed
from jsas.signal import navigation
from jsas.tasks import synthetic
from tests import rigs

TILE = jsas.Grid.from_extent((-0.6, 0.6), (9.9, 11.1), (49, 49))
X, Y = TILE.x, TILE.y[:, None]
SIDE = np.array([0, 10.5, 0])


def shade(x, y):
    """A shadow, and a patch of mud 12 dB down."""
    return np.where(abs(y - 10.25) < 0.3, np.where(abs(x + 0.25) < 0.3, 0, np.where(abs(x - 0.4) < 0.3, 0.25, 1)), 1)


def level(values, x, y, half=0.15):
    return 10 * np.log10((abs(values[(abs(X - x) < half) & (abs(Y - y) < half)]) ** 2).mean())


@pytest.fixture(scope="module")
def tile():
    return rigs.seabed(geometry.facing(rigs.at_sea(), TILE), shade, [(-0.31, 10.89, 300), (0.1, 10.8, 15)])


def misplaced(found, true):
    """The RMS error along the line of sight, less any that all share."""
    return ((found.rx - true.rx) @ [0, 0.96, -0.28]).std()


@pytest.mark.parametrize(
    "motion",
    [{}, {"sway": 0.03, "heave": 0.02}, {"sway": 0.02, "surge": 0.012, "yaw": 0.004}],
    ids=lambda own: "+".join(own),
)
def test_micronavigation_finds_what_moved_and_nothing_else(motion):
    logged = geometry.facing(rigs.at_sea(ranges=(4, 13), receivers=10, overlap=4), TILE)
    true = synthetic.astray(logged, SIDE, 1, **motion)
    found = jsas.tasks.focus(rigs.seabed(true, y=(3, 12.6)).replace(sonar=logged), TILE)
    assert np.median(found.coherence) > 0.9 and not found.doubts
    moved = {"sway" if name == "track" else name for name, own in found.corrections.items() if own.std() > 1e-4}
    assert set(motion) <= moved <= ({"heave", *motion} if "yaw" in motion else set(motion))
    assert misplaced(found.sonar, true) < (0.005 if "yaw" in motion else 0.0005)
    assert (found.sonar.tx - true.tx)[:, 0].std() < 0.4 * motion.get("surge", 1e-3)


def test_micronavigation_carries_on_across_a_lost_transmission_and_says_so():
    logged = geometry.facing(rigs.at_sea(), TILE)
    true = synthetic.astray(logged, SIDE, 2, sway=0.015)
    found = jsas.tasks.focus(rigs.seabed(true).replace(sonar=logged).keeping(logged.transmissions() != 25), TILE)
    assert np.flatnonzero(np.isnan(found.coherence)).tolist() == [24, 25] and "24, 25" in found.doubts[0]
    assert misplaced(found.sonar, true) < 0.0015 < misplaced(logged, true) / 8


def test_micronavigation_on_a_circle():
    track = jsas.circular_track(120, 11, 3, arc=np.rad2deg(120 * 0.15 / 11))
    logged = rigs.at_sea(track=track, ranges=(9.5, 13.5))
    true = synthetic.astray(logged, np.zeros(3), sway=0.02)
    found = navigation.navigate(rigs.seabed(true, x=(-4, 4), y=(-4, 4)).replace(sonar=logged), np.zeros(3))
    errors = np.linalg.norm(found.applied(logged, np.zeros(3)).tx[:, :2], axis=1) - np.linalg.norm(
        true.tx[:, :2], axis=1
    )
    assert errors.std() < 0.001


def test_noise_corrects_nothing_and_is_no_seabed():
    sonar = geometry.facing(rigs.at_sea(), TILE)
    noise = jsas.Recording.create(rigs.noise((sonar.pings, sonar.samples)), sonar)
    found = jsas.tasks.focus(noise, TILE)
    assert np.array_equal(found.sonar.tx, sonar.tx) and found.doubts and not seabed.goes_on(noise, TILE)
    assert not seabed.goes_on(rigs.seabed(sonar, lambda x, y: 0, [(0, 10.5, 1), (0.3, 10.2, 1)], snr=10), TILE)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_tile_at_the_edge_of_a_shadow_is_still_seabed(seed):
    small = jsas.Grid.from_extent((-0.15, 0.15), (10.35, 10.65), (13, 13))
    sonar = geometry.facing(rigs.at_sea(), small)
    assert seabed.goes_on(rigs.seabed(sonar, lambda x, y: (y < 10.65) | (abs(x) > 0.5), seed=seed), small)


def test_deconvolving_keeps_the_seabed_and_takes_a_bright_targets_sidelobes_off_it(tile):
    image, scene = jsas.tasks.image(tile, TILE).values, jsas.tasks.deconvolve(tile, TILE).scene
    before, after = (
        [level(own, *place) - level(own, 0.35, 10.9) for place in ((0.4, 10.25), (-0.25, 10.25), (-0.31, 10.72, 0.08))]
        for own in (image, scene)
    )
    assert after[0] == pytest.approx(-12, abs=3) and after[1] < min(before[1], -20) and after[2] < 3 < before[2]
    weak = [level(own, 0.1, 10.8, 0.04) - level(own, -0.31, 10.89, 0.04) for own in (image, scene)]
    assert weak[1] == pytest.approx(weak[0], abs=3)


def test_filling_restores_the_shadow_after_a_lost_transmission(tile):
    thinned = tile.keeping(tile.sonar.transmissions() != 25)
    filled = tile.replace(echoes=jsas.tasks.fill(thinned, TILE).echoes, filled=~thinned.measured)
    whole, before, after = (
        level(jsas.tasks.image(own, TILE).values, -0.13, 10.25, 0.1) for own in (tile, thinned, filled)
    )
    assert after < whole + 2 and before > whole + 5
