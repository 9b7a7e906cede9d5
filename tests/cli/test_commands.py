import csv
import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import io as matlab

import jsas
from jsas import io
from jsas.cli import main
from tests import oracle, rigs


def run(line):
    main.run(line.split())


@pytest.fixture
def scan(here):
    io.write_recording("scan.h5", rigs.recorded(), scene=jsas.Image(rigs.blocks(), rigs.GRID))


def test_help_does_not_import_jax():
    code = "import sys; from jsas.cli import main; main.run(['--help']); assert 'jax' not in sys.modules"
    assert "deconvolve" in rigs.finish(rigs.python("-c", code))


def test_each_command_shows_only_its_own_flags(capsys):
    for name in main.COMMANDS:
        run(f"{name} --help")
        text = capsys.readouterr().out
        assert ("--solve" in text, "--psf" in text) == (name == "focus", name == "deconvolve")


def test_a_closed_pipe_gives_no_traceback():
    code = "import os; from jsas.cli import main; r, w = os.pipe(); os.close(r); os.dup2(w, 1); main.main()"
    assert rigs.finish(rigs.python("-c", code, "--help", PYTHONUNBUFFERED=""), 141) == ""


def test_a_failure_is_one_message_with_no_traceback(here):
    assert rigs.finish(rigs.python("-m", "jsas", "image", "absent.h5", "--out=a.h5"), 1).startswith(
        "jsas: absent.h5 does not exist"
    )


@pytest.mark.parametrize("extra", ["", "--track=line --beam_width=40 --spreading --carrier=20e3 --sample_rate=30e3"])
def test_simulate_then_image_reads_one_at_a_unit_scatterer(here, extra):
    np.save("scene.npy", np.eye(1, 99, 40).reshape(9, 11))
    run(f"simulate scene.npy --pings=40 --x=-0.02,0.02 {extra} --out=a.h5")
    run("image a.h5 --looks=2 --db=30 --pdf --out=sub/b.h5")
    image = io.read_image("sub/b.h5")
    assert image.values[3, 7] == pytest.approx(1, abs=0.02) and image.grid.pitch == pytest.approx((0.004, 0.004))
    assert sorted(path.name for path in Path("sub").iterdir()) == ["b.h5", "b.pdf", "b.png"]


def test_deconvolve_compare_export_and_run_again(scan, capsys):
    run("image scan.h5 --out=das.h5")
    run("deconvolve scan.h5 --reflectivity=Positive --out=sharp.h5")
    assert "held-out error" in capsys.readouterr().out
    run("compare das.h5 sharp.h5 --truth=scan.h5 --cut_y=0 --out=c.png")
    blurred, sharp = csv.DictReader(Path("c.csv").read_text().splitlines())
    assert float(sharp["PSNR (dB)"]) > float(blurred["PSNR (dB)"]) + 10 and float(sharp["held-out (dB)"]) < -15

    first = io.read_image("sharp.h5").values
    run("convert sharp.h5 --out=sharp.mat")
    np.testing.assert_array_equal(matlab.loadmat("sharp.mat")["image"], first)
    run("convert sharp.h5 --render=90,70 --out=fine.npy")
    assert np.load("fine.npy").shape == (70, 90)
    main.run(io.read_attributes("sharp.h5")["command"][1:])
    np.testing.assert_array_equal(io.read_image("sharp.h5").values, first)


def test_each_file_is_scored_against_the_same_truth_whatever_else_is_compared(scan):
    run("image scan.h5 --out=das.h5")
    for _ in range(2):  # jsas replaces its own files
        run("convert scan.h5 --out=scan.mat")
        run("compare das.h5 scan.h5 --truth=scan.mat --out=c.pdf")
    image, recording = csv.DictReader(Path("c.csv").read_text().splitlines())
    truth = jsas.metrics.psnr(io.read_image("das.h5").values, rigs.blocks())
    assert (image["against"], float(image["PSNR (dB)"])) == ("scene", pytest.approx(float(truth)))
    assert recording["against"] == "image" and float(recording["PSNR (dB)"]) > 100


def test_a_scene_keeps_its_own_axes(scan):
    run("simulate scan.h5 --pings=12 --out=again.h5")
    np.testing.assert_allclose(io.read_scene("again.h5").grid.world_bounds(), rigs.GRID.world_bounds())


def test_converting_a_result_keeps_all_of_it(here):
    run(f"convert {rigs.ROOT}/data/can_deconvolved.h5 --out=copy.h5")
    names = {}
    for path in (rigs.ROOT / "data/can_deconvolved.h5", "copy.h5"):
        with h5py.File(path) as file:
            file.visit(names.setdefault(path, []).append)
    assert names["copy.h5"] == next(iter(names.values()))


def test_a_bare_image_with_an_off_centre_psf_and_the_papers_flagfile(here):
    psf = np.asarray(jsas.psf(rigs.GRID, rigs.circle()))
    np.save("image.npy", jsas.convolve(rigs.blocks(), psf))
    matlab.savemat("psf.mat", {"h": psf[3:, :-2]})
    run("deconvolve image.npy --psf=psf.mat --out=a.h5")
    assert jsas.metrics.psnr(io.read_image("a.h5").values, rigs.blocks()) > 18
    paper = rigs.ROOT / "experiments/flags/paper_inr.flags"
    run(f"deconvolve image.npy --psf=psf.mat --flagfile={paper} --steps=2 --out=a.h5")
    assert io.read_attributes("a.h5")["settings"].items() >= {"kappa": 20, "learning_rate": 1e-4, "steps": 2}.items()


def test_fill_keeps_measured_rows_and_marks_the_others(scan):
    run("fill scan.h5 --gap=45,135 --reflectivity=positive --out=a.h5")
    run("compare a.h5 --truth=scan.h5 --out=c.png")
    with h5py.File("a.h5") as file:
        filled = file["filled"][()]
        assert np.flatnonzero(filled).tolist() == list(range(8, 23)) and file["measured"][()].all()
        np.testing.assert_array_equal(file["echoes"][~filled], rigs.recorded().echoes[~filled])
    assert float(next(csv.DictReader(Path("c.csv").read_text().splitlines()))["held-out (dB)"]) < -10


def test_a_corrupt_ping_can_be_dropped(scan):
    with h5py.File("scan.h5", "r+") as file:
        file["echoes"][7] = np.nan
    with pytest.raises(jsas.InputError, match=r"row 7.*drop=7"):
        run("image scan.h5 --out=a.h5")
    run("convert scan.h5 --drop=7 --out=a.h5")
    assert np.flatnonzero(~io.read_recording("a.h5").measured).tolist() == [7]


def test_focus_reports_in_physical_units(here, capsys):
    point = np.eye(1, 1024, 300).reshape(32, 32)
    io.write_recording("scan.h5", rigs.recorded(20, point), scene=jsas.Image(point, rigs.GRID))
    run("focus scan.h5 --sound_speed=346 --out=a.h5")
    assert io.read_scene("a.h5").grid.shape == (32, 32)
    assert "m/s" in capsys.readouterr().out
    assert io.read_recording("a.h5").sonar.sound_speed == pytest.approx(343, abs=0.3)


def test_info_reports_a_folder(here, capsys):
    (rigs.write_turntable(here / "scan") / "Flight-000003.csv").unlink()
    run("info scan")
    text = capsys.readouterr().out
    assert all(words in text for words in ("radius 0.5 m", "resolution", "ping spacing", "GB", "no file for flights 3"))
    assert Path("scan-info.png").exists()


def test_a_checkpoint_from_other_flags_or_data_is_refused(scan):
    line = "deconvolve scan.h5 --method=bremen --checkpoint=saved --checkpoint_every=40"
    run(f"{line} --out=a.h5")
    run(f"{line} --checkpoint_every=7 --out=b.h5")
    assert io.read_attributes("b.h5")["resumed_from"] == 80
    np.testing.assert_array_equal(io.read_image("a.h5").values, io.read_image("b.h5").values)
    with pytest.raises(jsas.InputError, match="--steps was None, now 5"):
        run(f"{line} --steps=5 --out=a.h5")
    with h5py.File("scan.h5", "r+") as file:
        file["echoes"][3, 3] += 1
    with pytest.raises(jsas.InputError, match="checksum"):
        run(f"{line} --out=a.h5")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("image scan.h5", "--out must"),
        ("image scan.h5 --out=link.h5", "overwrite an input"),
        ("image scan.h5 --out=theirs.h5", "not a result"),
        ("image scan.h5 --out=photo.h5", "photo.png is in the way"),
        ("compare scan.h5 --out=notes.png", "notes.md is in the way"),
        ("convert scan.h5 --out=raw.npz", "raw.npz is in the way"),
        ("image notes.md --out=a.h5", "not a kind that jsas reads"),
        ("image scan.h5 --heading=45 --out=a.h5", "no beam"),
        ("image scan.h5 --cut_y=5 --out=a.h5", "off the grid"),
        ("image scan.h5 --pixels=1,24 --out=a.h5", "FIRST equals LAST"),
        ("deconvolve scan.h5 --kappa=3 --out=a.h5", "only to `field=mlp"),
        ("focus scan.h5 --solve=delay --bounds=track:1 --out=a.h5", "those solved for"),
        ("simulate points --z=0,1 --out=a.h5", "flat scene"),
        ("image scan.h5 --out=scan.h5/a.h5", "not a writable folder"),
        ("image scan.h5 --x=50,51 --out=a.h5", "outside the record"),
        ("image scan.h5 --x=1,0 --out=a.h5", "FIRST the lower"),
        ("image scan.h5 --x=nan,1 --out=a.h5", "finite"),
        ("image scan.h5 --pixels=1000000,1000000 --out=a.h5", "past the limit"),
        ("image scan.h5 --pixels=4,4,4 --out=a.h5", "--z=FIRST,LAST"),
        ("image scan.h5 --method=inr --out=a.h5", "Unknown command line flag"),
        ("image scan.h5 --drop=60 --out=a.h5", "0 to 59"),
        ("image scan.h5 --drop_random=1 --out=a.h5", "no ping"),
        ("image theirs.h5 --out=a.h5", "no `echoes`, no `tx`"),
        ("fill scan.h5 --out=a.h5", "no missing ping"),
        ("fill scan.h5 --keep_every=30 --out=a.h5", "too few"),
        ("simulate rock --out=a.h5", "no built-in scene"),
        ("simulate rocks --band=60e3,70e3 --out=a.h5", "alias"),
        ("sharpen", "no command"),
    ],
)
def test_refusals_leave_everything_as_it_was(scan, line, words):
    os.link("scan.h5", "link.h5")
    h5py.File("theirs.h5", "w").close()
    np.savez("raw.npz", echoes=np.ones(3))
    for name in ("photo.png", "notes.md"):
        Path(name).write_text("mine")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(jsas.InputError, match=words):
        run(line)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.slow
def test_the_demo_improves_on_delay_and_sum_and_on_the_kept_pings(here, capsys):
    run("demo --pixels=32")
    scores = [float(line.split(": ")[-1].split()[0]) for line in capsys.readouterr().out.splitlines() if "SSIM" in line]
    assert min(scores[1:3]) > scores[0] + 2 and scores[4] > scores[3] + 5 and Path("demo.png").exists()


def test_54000_pings_are_imaged_from_disk_in_bounded_memory(here):
    sonar = jsas.tasks.synthetic.turntable(360).select(np.arange(54000) % 360)
    ring = np.asarray(jsas.simulate(rigs.blocks(), rigs.GRID, sonar.select(slice(360)))).real

    class Repeated:
        shape, dtype = (54000, 1000), ring.dtype

        def __getitem__(self, rows):
            return ring[np.arange(54000)[rows] % 360]

    io.write_recording("long.h5", jsas.Recording.create(Repeated(), sonar))
    io.write_recording("short.h5", jsas.Recording.create(Repeated()[:4320], sonar.select(slice(4320))))
    code = "import resource as r; from jsas.cli import main; main.main(); print(r.getrusage(r.RUSAGE_SELF).ru_maxrss)"
    short, output = (
        rigs.finish(rigs.python("-c", code, "image", name, "--out=a.h5", *rigs.FLAGS))
        for name in ("short.h5", "long.h5")
    )
    growth = (int(output.split()[-1]) - int(short.split()[-1])) * (1 if sys.platform == "darwin" else 1024)
    assert growth < Path("long.h5").stat().st_size / 2 and "\r" not in output and "%|" not in output
    assert (
        oracle.error_db(io.read_image("a.h5").values, jsas.delay_and_sum(ring, rigs.GRID, sonar.select(slice(360))))
        < -80
    )
    Path("long.h5").unlink()
