import errno
import signal
from pathlib import Path

import numpy as np
import pytest

import jsas
from jsas import tasks, train
from jsas.errors import InputWarning, Stopped
from jsas.io import steps
from jsas.io.checkpoint import Checkpoint
from tests import rigs


class Preempt(train.Monitor):
    def __init__(self, chunks):
        self.chunks = chunks

    def advance(self, name, state, losses):
        self.chunks -= 1
        if self.chunks == 0:
            signal.raise_signal(signal.SIGTERM)


def job(monitor=None):
    return tasks.deconvolve(rigs.recorded(), rigs.GRID, reflectivity="positive", monitor=monitor)


def test_the_automatic_search_resumes_bit_for_bit_after_each_sigterm(tmp_path):
    whole = job()
    for chunks, every in ((3, 10), (9, 1000)):
        with pytest.raises(Stopped), Checkpoint(tmp_path, {}, every, Preempt(chunks)) as monitor:
            job(monitor)
    assert len([path for path in tmp_path.iterdir() if path.name.isdigit()]) == 2
    with Checkpoint(tmp_path, {}, 1000) as monitor:
        resumed = job(monitor)
    assert monitor.resumed_from > 200 and resumed.settings == whole.settings
    np.testing.assert_array_equal(resumed.scene, whole.scene)


def test_a_failed_save_and_a_half_written_one_leave_the_last_checkpoint(tmp_path, monkeypatch):
    with pytest.raises(Stopped), Checkpoint(tmp_path, {}, 10, Preempt(1)) as monitor:
        job(monitor)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(jsas.JsasError, match=r"No space left.*intact"), Checkpoint(tmp_path, {}, 10) as monitor:
        monkeypatch.setattr(steps, "_checksums", full)
        job(monitor)
    (tmp_path / steps.DRAFT / "arrays").mkdir(parents=True)
    monkeypatch.undo()
    with Checkpoint(tmp_path, {}) as monitor:
        assert monitor.resumed_from == 10


def short(folder, **options):
    with Checkpoint(folder, {}, 40, **options) as monitor:
        return tasks.deconvolve(rigs.recorded(), rigs.GRID, "bremen", monitor=monitor).scene, monitor.resumed_from


@pytest.mark.parametrize("which", [0, -1])
def test_a_damaged_step_gives_way_to_the_one_before(tmp_path, which):
    whole, _ = short(tmp_path)
    path = sorted(filter(Path.is_file, (tmp_path / "80").rglob("*")), key=lambda path: path.stat().st_size)[which]
    path.write_bytes(path.read_bytes()[:-3] + b"odd")
    with pytest.warns(InputWarning, match="80 is damaged"):
        scene, step = short(tmp_path)
    np.testing.assert_array_equal(scene, whole)
    assert (step, short(tmp_path)[1]) == (40, 80)


def test_a_folder_is_marked_locked_local_and_never_tidied(here):
    (mine := here / "a/0/mine.txt").parent.mkdir(parents=True)
    mine.write_text("mine")
    (notes := here / "a/3/notes").parent.mkdir()
    notes.write_text("mine")
    for folder, words in {"a": "not empty", "a/0/mine.txt": "not a writable folder", "gs://b/c": "URL"}.items():
        with pytest.raises(jsas.InputError, match=words):
            short(folder)
    assert [short("a", overwrite=True)[1], short("a")[1], mine.read_text() + notes.read_text()] == [0, 80, "minemine"]
    with Checkpoint("a", {}), pytest.raises(jsas.InputError, match="in use"):
        short("a")
    assert [path.name for path in here.iterdir()] == ["a"]


@pytest.mark.parametrize("method", ["physical", "insas"])
def test_a_resumed_fill_is_the_same_bit_for_bit(tmp_path, method):
    def fill(monitor=None):
        options = {"steps": 90} if method == "insas" else {"reflectivity": "complex"}
        return tasks.fill(
            rigs.recorded().keeping(np.arange(60) % 3 == 0), rigs.GRID, method, monitor=monitor, **options
        )

    whole = fill()
    with pytest.raises(Stopped), Checkpoint(tmp_path, {}, 17, Preempt(3)) as monitor:
        fill(monitor)
    for every in (100, 10**6):  # from the middle, then from near the end
        with Checkpoint(tmp_path, {}, every) as monitor:
            np.testing.assert_array_equal(fill(monitor).echoes, whole.echoes)
