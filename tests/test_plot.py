import numpy as np
import pytest

import jsas
from jsas import plot
from tests import rigs


def test_panels_are_in_metres_with_y_up_and_one_scale():
    images = {"a": jsas.Image(rigs.blocks(), rigs.GRID), r"$\bad{": jsas.Image(0.1j * rigs.blocks(), rigs.GRID)}
    figure = plot.panels(images, plot.Style(decibels=30), cut=("y", -0.015))
    figure.draw_without_rendering()  # the title would not parse as mathematics
    first, second = (axes.images[0] for axes in figure.axes if axes.images)
    assert first.origin == "lower" and first.get_extent() == pytest.approx([-0.032, 0.032, -0.032, 0.032])
    assert first.get_clim() == second.get_clim() == (-30, 0) and second.get_array().max() == pytest.approx(-20)
    (lines,) = (axes for axes in figure.axes if axes.get_legend())
    np.testing.assert_array_equal(lines.lines[0].get_ydata() > -1, rigs.blocks()[8] > 0)


def test_a_volume_is_shown_as_projections_and_slices(tmp_path):
    values, grid = rigs.noise((3, 4, 5)), jsas.Grid.from_extent((0, 1), (0, 1), (5, 4, 3), (0, 1))
    figure = plot.panels({"v": jsas.Image(values, grid)})
    drawn = [axes.images[0].get_array() for axes in figure.axes if axes.images]
    assert [image.shape for image in drawn] == [(4, 5), (3, 5), (3, 4)] * 2
    np.testing.assert_allclose(drawn[1], abs(values).max(1))
    plot.save(figure, tmp_path / "v.pdf")
    assert (tmp_path / "v.pdf").read_bytes().startswith(b"%PDF")
