import errno
import signal

import numpy as np
import pytest

import jsas
from jsas import tasks, train
from jsas.errors import Stopped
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

    with pytest.raises(jsas.JsasError, match=r"No space left.*whole"), Checkpoint(tmp_path, {}, 10) as monitor:
        monkeypatch.setattr(monitor.manager, "save", full)
        job(monitor)
    (tmp_path / "20.orbax-checkpoint-tmp" / "arrays").mkdir(parents=True)
    with Checkpoint(tmp_path, {}) as monitor:
        assert monitor.resumed_from == 10
