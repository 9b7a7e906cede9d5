import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image as Pictures
from scipy import io as matlab

import jsas
from jsas import io
from jsas.cli import main, runtime
from jsas.io import writing
from tests import rigs


def run(line):
    main.run(line.split())


@pytest.fixture
def scan(here):
    shutil.copy(rigs.ROOT / "data/can.h5", "scan.h5")


def annotate(path):
    with h5py.File(path, "a") as file:
        file["notes"] = [1, 2]


def append(path):
    with path.open("ab") as file:
        file.write(b"mine")


@pytest.mark.parametrize(
    ("line", "name", "change"),
    [
        ("image scan.h5 --out=a.h5", "a.h5", annotate),
        ("image scan.h5 --out=a.h5", "a.h5", lambda path: path.chmod(0o444)),
        ("image scan.h5 --out=a.h5", "a.png", lambda path: Pictures.open(path).rotate(90).save(path)),
        ("convert scan.h5 --out=a.mat", "a.mat", append),
        ("convert scan.h5 --out=a.npy", "a.npy", lambda path: np.save(path, 2 * np.load(path))),
        ("convert scan.h5 --out=a.npz", "a.npz", lambda path: np.savez(path, **np.load(path), mine=1)),
        ("compare scan.h5 --out=a.pdf", "a.csv", append),
        ("compare scan.h5 --out=a.pdf", "a.md", lambda path: path.write_text("Mine\n" + path.read_text())),
    ],
)
def test_a_result_is_replaced_until_someone_changes_it(scan, line, name, change):
    run(line), run(line)
    change(Path(name))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(jsas.InputError, match=f"{name} is in the way.*overwrite=True"):
        run(line)
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
    run(f"{line} --overwrite"), run(line)


def test_only_the_same_kind_is_replaced_and_never_an_input(scan):
    run("convert scan.h5 --out=copy.h5")
    Path("link.h5").symlink_to("copy.h5")
    for line, words in {
        "image scan.h5 --out=link.h5": "converted recording, not delay-and-sum image",
        "simulate can --out=copy.h5": "another kind",
        "convert copy.h5 --overwrite --out=nowhere/../link.h5": "overwrite an input",
        "image scan.h5 --out=s3://bucket/a.h5": "URL",
    }.items():
        with pytest.raises(jsas.InputError, match=words):
            run(line)
    with pytest.raises(jsas.InputError, match="in the way"):
        io.write_recording("scan.h5", rigs.recorded())
    run("convert scan.h5 --keep_every=2 --out=link.h5")
    assert Path("link.h5").is_symlink() and io.read_recording("copy.h5").measured.sum() == 30
    assert sorted(path.name for path in Path().iterdir()) == ["copy.h5", "link.h5", "scan.h5"]


def test_sealed_files_are_still_their_formats(scan):
    for suffix in ("mat", "npz", "npy"):
        run(f"convert scan.h5 --out=a.{suffix}")
    for echoes in (matlab.loadmat("a.mat")["echoes"], np.load("a.npz")["echoes"], np.load("a.npy")):
        np.testing.assert_array_equal(echoes, io.read_recording("scan.h5").echoes)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT", "SIGKILL"])
def test_a_signal_leaves_no_draft(here, name):
    code = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
    code += "from jsas.io.writing import replacing\nwith replacing('a.bin', 'test'): "
    rigs.finish(rigs.python("-c", f"{code}signal.raise_signal(signal.{name})"), -getattr(signal, name))
    assert name == "SIGKILL" or not list(here.iterdir())
    with writing.replacing("a.bin", "test"):  # nothing can catch SIGKILL, so the next run clears up
        assert len(list(here.iterdir())) == 1


def test_a_damaged_compilation_cache_is_rebuilt_in_silence(scan, here):
    def image():
        return rigs.finish(
            rigs.python("-m", "jsas", "image", "scan.h5", "--out=a.h5", JAX_COMPILATION_CACHE_DIR="cache")
        )

    first = image()
    for path in here.glob("cache/*-cache"):
        path.write_bytes(b"damaged")
    assert image() == first and max(path.stat().st_size for path in here.glob("cache/*-cache")) > 100


@pytest.mark.parametrize(
    ("listing", "name"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_a_control_groups_limit_is_respected(tmp_path, listing, name):
    for path, text in {"proc/self/cgroup": listing, f"sys/fs/cgroup/{name}": "12345\n"}.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    assert runtime.memory_limit(tmp_path) == 12345
