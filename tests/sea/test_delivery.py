"""The commands, from a simulated line to a chart."""

import re
import shlex
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
from PIL import Image as Pictures

import jsas
from jsas import io
from jsas.cli.main import run
from jsas.inverse import forming
from jsas.signal import levels
from jsas.tasks import synthetic
from tests import oracle, rigs

PLACE = rigs.SHIFT + jsas.tracks.turned(np.array([1.0, -10.5, 0]), 0.6)


@pytest.fixture
def line(here):
    sonar = rigs.at_sea(absorption=0.03).turned(0.6).moved(rigs.SHIFT)
    heard = synthetic.record(
        np.ones(1), PLACE[None], jsas.geometry.facing(sonar, jsas.Grid.from_axes(*PLACE[:2, None])), 20
    )
    io.write_recording("line.h5", heard.replace(sonar=sonar))
    return ["line.h5", "--turn=track", "--x=4,6", "--y=-11,-10", "--pixels=101,51"]


def test_the_manuals_example_runs_from_simulation_to_a_map(here):
    page = (rigs.ROOT / "docs/under-water.md").read_text(encoding="utf-8")
    (commands,) = re.findall(r"```sh\n(jsas simulate.*?)```", page, re.DOTALL)
    for command in commands.replace("\\\n", "").splitlines():
        small = command.replace("-15,15", "-4,4").replace("1500,1000", "400,260").replace("--radius=22", "--radius=12")
        run(shlex.split(small.replace("experiments/", f"{rigs.ROOT}/experiments/"), comments=True)[1:])
    with h5py.File("line.h5") as logged, h5py.File("focused.h5") as focused, rasterio.open("line.tif") as chart:
        errors = [((own["sonar/tx"][()] - logged["truth/tx"][()]) @ [0, 0.9, -0.45]).std() for own in (logged, focused)]
        assert errors[1] < 0.001 < errors[0] / 10 and chart.crs.to_epsg() == 32633 and chart.shape == (260, 400)


@pytest.mark.parametrize("turned", [True, False])
def test_gdal_places_a_target_within_a_pixel(line, turned):
    square = [f"--{name}={own - 0.7},{own + 0.3}" for name, own in zip("xy", PLACE, strict=False)]
    run(["image", *(line if turned else [line[0], *square, "--pixels=51,67"]), "--out=image.h5"])
    run(["convert", "image.h5", "--epsg=32633", "--out=chart.tif"])
    with rasterio.open("chart.tif") as chart:
        values = chart.read(1)
        assert np.hypot(*(chart.xy(*np.unravel_index(values.argmax(), values.shape)) - PLACE[:2])) < 0.01
        assert values.max() == pytest.approx(1, abs=0.05) and chart.crs.to_epsg() == 32633


def test_a_turned_weighted_image_survives_every_format_and_deconvolves_in_place(line):
    run(["image", *line, "--window=hann", "--out=image.h5"])
    run(["convert", "image.h5", "--out=image.mat"])
    first, second = io.read_image("image.h5"), io.read_image("image.mat")
    assert second.grid.matches(first.grid) and io.read_attributes("image.h5")["version"] == 2
    again = jsas.delay_and_sum(
        io.read_recording("line.h5").echoes, second.grid, second.sonar, weighting=second.weighting
    )
    assert oracle.error_db(again, first.values) < -45
    scene = jsas.tasks.deconvolve(second, method="wiener", reflectivity="complex").scene
    assert np.linalg.norm(first.grid.positions.reshape(-1, 3)[abs(scene).argmax()] - PLACE) < 0.015


@pytest.mark.parametrize("name", ["depths.tif", "depths.npz"])
def test_a_height_map_is_read_in_world_coordinates_and_must_cover_the_grid(line, name):
    x, y = (PLACE[k] + np.arange(-20, 21) for k in (0, 1))
    heights = 0.1 * (x - PLACE[0]) + 0.2 * (y[:, None] - PLACE[1])
    np.savez("depths.npz", heights=heights, x=x, y=y)
    transform = rasterio.Affine(1, 0, x[0] - 0.5, 0, -1, y[-1] + 0.5)
    with rasterio.open(
        "depths.tif", "w", "GTiff", 41, 41, 1, transform=transform, dtype="float32", compress="lzw"
    ) as file:
        file.write(heights[::-1], 1)
    run(["image", *line, f"--heights={name}", "--out=image.h5"])
    image = io.read_image("image.h5")
    np.testing.assert_allclose((image.grid.positions - PLACE) @ [0.1, 0.2, -1], 0, atol=1e-5)
    assert abs(image.values).max() == pytest.approx(1, abs=0.05)
    with pytest.raises(jsas.InputError, match=f"{name} does not give a height everywhere"):
        run(["image", *line, "--x=4,40", f"--heights={name}", "--out=image.h5"])


def test_a_picture_is_level_grey_about_its_median_and_has_the_images_own_pixels(here):
    grid, sonar = jsas.Grid.from_extent((-3, 3), (5, 40), (300, 520)), rigs.at_sea(ranges=(4, 41))
    values = rigs.noise(grid.shape) / grid.y[:, None] ** 2
    values[-10:, :10] = 0
    io.write_image("image.h5", jsas.Image(values, grid, sonar))
    run(["convert", "image.h5", "--level", "--db=50", "--out=grey.png"])
    with Pictures.open("grey.png") as picture:
        grey = np.asarray(picture)
    assert grey.shape == grid.shape and grey.dtype == np.uint8 and not grey[:10, :10].any()
    assert np.median(grey.reshape(13, -1), 1) == pytest.approx(0.4 * 255, abs=255 / 50)
    assert (
        np.ptp(
            np.median(abs(levels.levelled(io.read_image("image.h5")).values).reshape(13, -1), 1)
            / levels.Levels(io.read_image("image.h5"), True).median
        )
        < 0.2
    )


def test_dropping_and_thinning_go_by_transmissions_and_receivers(line, capsys):
    run(["convert", "line.h5", "--keep_every=2", "--drop=4", "--drop_receivers=7", "--drop_pings=1", "--out=less.h5"])
    kept = io.read_recording("less.h5").measured.reshape(-1, 8)
    assert np.flatnonzero(kept.any(1))[:3].tolist() == [0, 2, 6] and kept[:3].sum(1).tolist() == [6, 0, 7]
    assert io.read_recording("less.h5").sonar.beam.either_side
    run(["info", *line])
    assert re.search(
        "54 transmissions, each to 8 receivers; .* 25 mm apart, of which 2 repeat", capsys.readouterr().out
    )


def test_an_image_resumes_from_its_finished_panels(line, monkeypatch):
    command, form, calls = ["image", *line, "--checkpoint=saved", "--out=image.h5"], forming.Former.__call__, []

    def failing(self, panel):
        if len(calls) == 2:
            calls.append(None)
            raise jsas.JsasError("lost power")
        calls.append(panel)
        return form(self, panel)

    monkeypatch.setattr(forming, "PANEL", 1400)
    monkeypatch.setattr(forming.Former, "__call__", failing)
    with pytest.raises(jsas.JsasError, match="lost power"):
        run(command)
    assert not Path("image.h5").exists()
    Path("saved/panel-0-1.npy").write_bytes(b"damaged")
    run(command)
    assert len(calls) == 3 + 3 and io.read_attributes("image.h5")["resumed_from"] == 1
    run(["image", *line, "--out=whole.h5"])
    assert np.array_equal(*(io.read_image(name).values for name in ("image.h5", "whole.h5")))
    with pytest.raises(jsas.InputError, match="--window was None"):
        run([*command, "--window=hann"])


def test_a_long_thin_figure_is_folded_into_rows_and_takes_labels_and_colours():
    image = jsas.Image(rigs.noise((60, 4000)), jsas.Grid.from_extent((0, 1000), (20, 35), (4000, 60)))
    with warnings.catch_warnings(action="error"):
        figure = jsas.plot.panels({"Line $7$": image}, jsas.plot.Style(colormap="copper", median=True))
        figure.draw_without_rendering()
    rows = [axes for axes in figure.axes if axes.images]
    assert len(rows) == 3 and rows[0].get_title() == "Line $7$" and rows[0].images[0].cmap.name == "copper"
    assert min(axes.get_window_extent().width for axes in rows) > 10 * figure.dpi
