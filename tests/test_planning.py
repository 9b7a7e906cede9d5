import numpy as np
import pytest

import jsas
from jsas import geometry, planning
from jsas.tasks import synthetic
from tests import rigs


def test_resolution_and_ping_spacing_on_a_circle():
    sonar = synthetic.turntable(height=0)
    wavelength = 343 / sonar.band()[1]
    assert geometry.resolution(sonar, np.zeros(3))[:2] == pytest.approx(wavelength / 4)
    spacing, needed = planning.ping_spacing(sonar, rigs.GRID)
    assert spacing == pytest.approx(0.85 * np.pi / 180, rel=1e-3)
    assert needed == pytest.approx(wavelength * 0.85 / (4 * 0.031), rel=1e-2)


def test_the_default_grid_is_about_the_circles_centre_even_for_an_arc_on_a_map():
    sonar = synthetic.turntable(tx=jsas.circular_track(100, arc=120) + rigs.SHIFT)
    grid = planning.grid_for(sonar)
    np.testing.assert_allclose(geometry.centre(grid), rigs.SHIFT, rtol=0, atol=1e-6)
    assert grid.pitch[-1] == pytest.approx(geometry.resolution(sonar, rigs.SHIFT)[0] / 2, rel=0.05)


def test_the_default_grid_lies_to_the_left_of_a_straight_track():
    low, high = planning.grid_for(synthetic.turntable(tx=jsas.straight_track(50, (0, 0, 0), (2, 0, 0)))).world_bounds()
    assert (low[0], high[0], high[1]) == pytest.approx((0, 2, 343 * 9e-3 / 2), abs=1e-6) and low[1] > 0


def test_the_memory_of_a_fit_counts_the_process_and_the_finer_grid():
    grid = jsas.Grid.from_extent((-0.2, 0.2), (-0.2, 0.2), (100, 100))
    assert 0.65e9 < planning.memory(synthetic.turntable(24), grid, "fit") < 2.6e9  # it was measured at 1.3 GB


def test_reach_bounds_every_pixel():
    grid, sonar = rigs.rig()
    delays = np.array([geometry.delays(sonar, point) for point in np.asarray(grid.positions).reshape(-1, 3)])
    earliest, latest = geometry.reach(sonar, grid)
    assert (earliest <= delays.min(0) + 1e-3).all()
    np.testing.assert_allclose(latest, delays.max(0), atol=1e-3)
