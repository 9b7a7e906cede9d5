"""Joins the other processes of a job, and reports in one line when one of them is lost."""

import ctypes
import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import jax

from jsas.errors import InputError

LOST = "jsas: lost contact with another process of this job. See its log, then run the job again."
PEER = r"jsas: lost contact|JAX distributed service detected|coordination_service"
PEER += r"|[Gg]loo.*(fail|closed|reset)|NCCL.*(remote|error)"

_FILTER = f"""
import re, signal, sys
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
for line in sys.stdin.buffer:
    if re.search({PEER.encode()!r}, line):
        print({LOST!r}, file=sys.stderr, flush=True)
        sys.stdin.buffer.read()
    else:
        sys.stderr.buffer.write(line), sys.stderr.flush()
"""


def _quieten_losses() -> None:
    """XLA meets a lost peer by dumping a stack and aborting, in C++. So its output passes through another process."""
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    reader = subprocess.Popen([sys.executable, "-ISc", _FILTER], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    os.dup2(reader.stdin.fileno(), 2)  # type: ignore[union-attr]
    reader.stdin.close()  # type: ignore[union-attr]
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGABRT, libc._exit)  # an exit status of 6, and no core file


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """Which of the visible GPUs are this Slurm task's. JAX alone would take just the one numbered SLURM_LOCALID."""
    visible = len(list(filter(None, environment.get("CUDA_VISIBLE_DEVICES", "").split(","))))
    if not visible or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", "1"))  # such as 4(x2),3
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    tasks = counts[min(int(environment.get("SLURM_NODEID", 0)), len(counts) - 1)]
    each = re.search(r"gpu[^,]*?(\d+)(,|$)", environment.get("SLURM_TRES_PER_TASK", ""))
    given = int(each[1] if each else environment.get("SLURM_GPUS_PER_TASK", "0").rpartition(":")[2])
    if visible < tasks or visible == given or visible < int(environment.get("SLURM_GPUS_ON_NODE", 0)):
        return list(range(visible))  # Slurm has already hidden the others'
    share, own = visible // tasks, int(environment.get("SLURM_LOCALID", 0))
    return list(range(own * share, (own + 1) * share))


def join(coordinator: str | None, processes: int | None, process_id: int | None, distributed: bool | None) -> None:
    """Starts `jax.distributed` from the flags, or from the environment under Slurm's `srun`."""
    partial = len({value is None for value in (coordinator, processes, process_id)}) > 1
    if partial or (process_id or 0) >= (processes or 1):
        raise InputError("give --coordinator, --processes and --process_id together, with the last below the second.")
    if coordinator and not re.fullmatch(r".+:\d+", coordinator):
        raise InputError(f"--coordinator is '{coordinator}'. Give it as HOST:PORT.")
    options: dict[str, Any] = {"local_device_ids": own_gpus(os.environ)} if "SLURM_LOCALID" in os.environ else {}
    if coordinator:
        loopback = coordinator if coordinator.startswith(("localhost:", "127.")) else None
        options |= {"coordinator_address": coordinator, "num_processes": processes, "process_id": process_id}
        options |= {"coordinator_bind_address": loopback, "cluster_detection_method": "deactivate"}
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        options["cluster_detection_method"] = "slurm"
    elif not distributed:
        return
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    _quieten_losses()
    try:
        jax.distributed.initialize(**options)
    except ValueError as error:
        raise InputError(f"no cluster was found: {error} Give --coordinator, --processes and --process_id.") from error
