import signal
import socket

import h5py
import numpy as np
import pytest

from jsas import io
from jsas.cli import hosts, main
from tests import oracle, rigs


@pytest.mark.parametrize(
    "part", ["operators", "division", "panels", pytest.param("fits", marks=pytest.mark.slow), "own_pmap"]
)
def test_four_devices_give_what_one_gives(part):
    process = rigs.python("-m", "tests.several_devices", part, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    assert "agreed" in rigs.finish(process)


SPY = """
import sys
from jsas.cli import main
from jsas.io.rows import Rows, np
from jsas import diagnostics
diagnostics.SAMPLE = 1  # one pair of pings, which the processes also share out
read, rows = Rows.__getitem__, set()
def spy(self, wanted):
    rows.update(np.arange(60)[wanted].tolist())
    return read(self, wanted)
Rows.__getitem__ = spy
for line in sys.argv[1:]:
    main.run(line.split())
    print("read", len(rows) < 33, 29 in rows, 59 in rows)
"""


def address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.parametrize("victim", [0, 1])
def test_sigterm_ends_a_process_and_its_peer_says_so_in_one_line(here, victim):
    io.write_recording("scan.h5", rigs.recorded())
    job = f"-m jsas deconvolve scan.h5 --method=inr --steps=10000000 --out=a.h5 --coordinator={address()} --processes=2"
    processes = [rigs.python(*job.split(), *rigs.FLAGS, f"--process_id={k}", JAX_PLATFORMS="cpu") for k in (0, 1)]
    try:
        assert all("Gloo" in process.stdout.readline() for process in processes)  # they have met
        processes[victim].terminate()
        rigs.finish(processes[victim], -signal.SIGTERM)
        lines = processes[1 - victim].communicate(timeout=150)[0].splitlines()
    finally:
        for process in processes:
            process.kill()
    assert processes[1 - victim].returncode > 0 and [line for line in lines if "[Gloo]" not in line] == [hosts.LOST]


@pytest.mark.parametrize(
    ("visible", "tasks", "more", "own"),
    [
        ("0,1,2,3", "4(x2)", {}, [1]),
        ("0,1,2,3", "4,2", {"SLURM_NODEID": "1"}, [2, 3]),
        ("0,1,2,3", "1(x2)", {"SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        ("3", "4", {}, [0]),
        ("2,3", "2", {"SLURM_GPUS_PER_TASK": "a100:2"}, [0, 1]),
        ("0,1", "2", {"SLURM_TRES_PER_TASK": "cpu=8,gres/gpu=2"}, [0, 1]),
        ("", "4", {}, None),
    ],
)
def test_a_slurm_task_uses_the_gpus_that_it_was_given(visible, tasks, more, own):
    assert (
        hosts.own_gpus(
            {"CUDA_VISIBLE_DEVICES": visible, "SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_LOCALID": "1"} | more
        )
        == own
    )


def test_two_processes_each_read_their_own_pings_and_one_writes(here):
    recording = rigs.recorded().keeping(np.arange(60) != 7)
    io.write_recording("scan.h5", recording)
    job = " ".join(["fill scan.h5 --reflectivity=positive --prior=tv --weight=3e-3 --steps=75", *rigs.FLAGS])
    both = f"--coordinator={address()} --processes=2 --checkpoint=saved --checkpoint_every=60"
    processes = [
        rigs.python("-c", SPY, f"{job} {both} --process_id={k} --out=two.h5", JAX_PLATFORMS="cpu") for k in (0, 1)
    ]
    try:
        first, second = map(rigs.finish, processes)
    finally:
        for process in processes:
            process.kill()
    assert "read True True False" in first and "read True False True" in second
    assert "wrote two.h5" in first and "wrote" not in second

    main.run(f"{job} --out=one.h5".split())
    with h5py.File("one.h5") as one, h5py.File("two.h5") as two:
        assert two.attrs["devices"] == 2 and oracle.error_db(two["echoes"][7], one["echoes"][7]) < -30
        np.testing.assert_array_equal(two["echoes"][8:], recording.echoes[8:])


def test_slurm_is_joined_only_under_srun_with_several_tasks(monkeypatch):
    calls = []
    monkeypatch.setattr(hosts, "_quieten_losses", lambda: None)
    monkeypatch.setattr(hosts.jax.distributed, "initialize", lambda **options: calls.append(options))
    for tasks in ("1", "4"):
        monkeypatch.setenv("SLURM_STEP_NUM_TASKS", tasks)
        hosts.join(None, None, None, None)
    assert calls == [{"cluster_detection_method": "slurm"}]
