"""The process's surroundings: other hosts, the compilation cache, and progress on a terminal."""

import os
import sys
from collections.abc import Iterable
from typing import Any

import jax
import platformdirs
from tqdm import tqdm

from jsas.errors import InputError


def keep_compilations() -> None:
    """Keeps compiled programs in the user's cache folder, unless JAX has been told where to."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("jsas") / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def join_hosts(
    coordinator: str | None, processes: int | None, process_id: int | None, distributed: bool | None
) -> None:
    """Starts `jax.distributed` from the flags, or from the environment under Slurm's `srun`."""
    if len({value is None for value in (coordinator, processes, process_id)}) > 1 or (process_id or 0) >= (
        processes or 1
    ):
        raise InputError("give --coordinator, --processes and --process_id together, with the last below the second.")
    if coordinator:
        loopback = coordinator if coordinator.startswith(("localhost:", "127.")) else None
        options: dict[str, Any] = {"coordinator_bind_address": loopback, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(coordinator, processes, process_id, **options)
    elif distributed:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise InputError(
                "--distributed found no cluster. Give --coordinator, --processes and --process_id."
            ) from error
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        jax.distributed.initialize(cluster_detection_method="slurm")


def say(*words: object) -> None:
    """Prints, in the first process only."""
    if jax.process_index() == 0:
        print(*words, flush=True)


def bar(items: Iterable | None = None, **options: Any) -> Any:
    """A progress bar that appears only on a terminal."""
    return tqdm(items, leave=False, disable=not sys.stderr.isatty() or jax.process_index() > 0, **options)
