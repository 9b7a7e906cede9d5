import socket

import h5py
import numpy as np
import pytest

from jsas import io
from jsas.cli import main, runtime
from tests import oracle, rigs


@pytest.mark.parametrize("part", ["operators", "division", "fits", "own_pmap"])
def test_four_devices_give_what_one_gives(part):
    process = rigs.python("-m", "tests.several_devices", part, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    assert "agreed" in rigs.finish(process)


SPY = """
import sys
from jsas.cli import main
from jsas.io import schema
read, rows = schema.CheckedRows.__getitem__, set()
def spy(self, wanted):
    rows.update(schema.np.arange(60)[wanted].tolist())
    return read(self, wanted)
schema.CheckedRows.__getitem__ = spy
for line in sys.argv[1:]:
    main.run(line.split())
    print("read", min(rows), max(rows))
"""


def test_two_processes_each_read_their_own_pings_and_one_writes(here):
    recording = rigs.recorded().keeping(np.arange(60) != 7)
    io.write_recording("scan.h5", recording)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = " ".join(["fill scan.h5 --reflectivity=positive --prior=tv --weight=3e-3 --response=flat", *rigs.FLAGS])
    hosts = f"--coordinator=127.0.0.1:{port} --processes=2 --checkpoint=saved --checkpoint_every=60"
    processes = [
        rigs.python("-c", SPY, f"{job} {hosts} --process_id={k} --out=two.h5", JAX_PLATFORMS="cpu") for k in (0, 1)
    ]
    try:
        first, second = map(rigs.finish, processes)
    finally:
        for process in processes:
            process.kill()
    assert "read 0 30" in first and "read 31 59" in second
    assert "wrote two.h5" in first and "wrote" not in second

    main.run(f"{job} --out=one.h5".split())
    with h5py.File("one.h5") as one, h5py.File("two.h5") as two:
        assert two.attrs["devices"] == 2 and oracle.error_db(two["echoes"][7], one["echoes"][7]) < -30
        np.testing.assert_array_equal(two["echoes"][8:], recording.echoes[8:])


def test_slurm_is_joined_only_under_srun_with_several_tasks(monkeypatch):
    calls = []
    monkeypatch.setattr(runtime.jax.distributed, "initialize", lambda **options: calls.append(options))
    for tasks in ("1", "4"):
        monkeypatch.setenv("SLURM_STEP_NUM_TASKS", tasks)
        runtime.join_hosts(None, None, None, None)
    assert calls == [{"cluster_detection_method": "slurm"}]
