"""From echoes to a surface. The band is low, so that the lattice is small."""

import re
from pathlib import Path

import numpy as np
import pytest
import trimesh

import jsas
from jsas import io, metrics
from jsas.cli import main
from jsas.tasks import synthetic
from tests import rigs

SIDE = (-0.05, 0.05)


def run(line):
    main.run(line.split())


def test_a_ring_is_simulated_fitted_with_its_hole_exported_and_scored(here, capsys):
    run("simulate ring --track=rings --pings=14 --band=20e3,7e3 --snr=20 --out=a.h5")
    run("deconvolve a.h5 --reflectivity=surface --out=b.h5")
    run("convert b.h5 --out=b.ply")
    assert trimesh.load("b.ply").euler_number == 0 and Path("b.png").exists()
    errors = metrics.surface_errors(io.read_mesh("b.ply"), jsas.solids.mesh("ring"))
    assert errors.chamfer_mm < 1.5 and errors.iou > 0.75
    capsys.readouterr()
    run("compare b.h5 --truth=a.h5 --out=c.png")
    assert re.search("Chamfer.*IoU", capsys.readouterr().out)


@pytest.mark.slow
def test_the_default_volume_of_a_sphere_beats_delay_and_sum_and_marks_its_unseen_base():
    track = np.concatenate([jsas.circular_track(18, height=z) for z in np.linspace(0.05, 0.45, 5)])
    truth, grid = jsas.solids.mesh("sphere"), jsas.Grid.from_extent(SIDE, SIDE, (25,) * 3, SIDE)
    recording = synthetic.record_solid(truth, synthetic.turntable(tx=track, band=(20e3, 7e3), samples=700), 20)
    result = jsas.tasks.deconvolve(recording, grid)
    ours, theirs = (
        metrics.best_chamfer(own, grid.positions, truth)[0]
        for own in (result.scene, jsas.tasks.image(recording, grid).values)
    )
    height = result.mesh.vertices[:, 2]
    assert ours < theirs and result.mesh.seen[abs(height - 0.008) < 0.005].all()
    assert result.mesh.seen[height < -0.025].mean() < 0.1


@pytest.mark.slow
def test_in_a_plane_it_is_a_closed_outline_unless_the_grid_cuts_it():
    sonar, grid = synthetic.turntable(60, height=0.0), jsas.Grid.from_extent(SIDE, SIDE, (51, 51))
    x, y = np.moveaxis(np.asarray(grid.positions), -1, 0)[:2]
    truth = 0.02 * (np.hypot((x - 0.005) / 0.03, y / 0.02) - 1)
    echoes = jsas.simulate_solid(jsas.Surface.of_distance(truth, grid), sonar, flat=True).real
    recording = jsas.Recording.create(np.asarray(echoes), sonar)
    result = jsas.tasks.deconvolve(recording, grid, reflectivity="surface")
    assert ((result.distance < 0) & (truth < 0)).sum() > 0.9 * ((result.distance < 0) | (truth < 0)).sum()
    assert result.cautions == ()
    with pytest.warns(jsas.errors.InputWarning, match="side in x, and be cut off"):
        jsas.tasks.deconvolve(recording, grid.moved(np.array([0.035, 0, 0])), reflectivity="surface")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("simulate open.stl", "open.stl is open"),
        ("simulate empty.obj", "empty.obj is empty"),
        ("simulate mm.stl", "mm.stl is .* --scale=0.001"),
        ("simulate sphere --x=-0.02,0.05", "--x cuts sphere"),
        ("deconvolve flat.h5 --reflectivity=surface --z=-0.03,0.03", "no span of height"),
    ],
)
def test_bad_input_is_named(here, line, words):
    box = trimesh.creation.box([0.04] * 3)
    trimesh.Trimesh(box.vertices, box.faces[1:]).export("open.stl")
    box.apply_scale(1000).export("mm.stl")
    Path("empty.obj").write_text("# nothing\n")
    io.write_recording("flat.h5", rigs.recorded(), scene=jsas.Image(rigs.blocks(), rigs.GRID))
    with pytest.raises(jsas.InputError, match=words):
        run(f"{line} --out=a.h5")
