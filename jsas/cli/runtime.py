"""The process's surroundings: the compilation cache, its memory, and progress on a terminal."""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import platformdirs
from tqdm import tqdm


def keep_compilations() -> None:
    """Keeps compiled programs in the user's cache folder, if it can be written and JAX has not been told where to."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):
            (folder := platformdirs.user_cache_path("jsas") / "jax").mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder) if os.access(folder, os.W_OK) else None)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def repair_cache(warning: str) -> bool:
    """If JAX is warning of a damaged program in its cache, removes it. JAX would compile it anew, but never save it."""
    if damaged := re.match(r"Error reading persistent compilation cache entry for '([^']+)'", warning):
        for path in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{glob.escape(damaged[1])}-*-cache"):
            with contextlib.suppress(OSError):
                path.unlink()
    return bool(damaged)


def memory_limit(root: Path = Path("/")) -> int:
    """The bytes that this process may use: the machine's, or the lowest limit on its control group and those above."""
    import psutil

    limits, listing = [psutil.virtual_memory().total], root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, group = line.split(":", 2)
        mount, name = ("memory", "memory.limit_in_bytes") if "memory" in controllers else (controllers, "memory.max")
        for folder in (Path(group[1:]), *Path(group[1:]).parents):
            with contextlib.suppress(OSError, ValueError):  # not mounted here, or "max"
                limits.append(int((root / "sys/fs/cgroup" / mount / folder / name).read_text()))
    return min(limits)


def say(*words: object) -> None:
    """Prints, in the first process only."""
    if jax.process_index() == 0:
        print(*words, flush=True)


def bar(items: Iterable | None = None, **options: Any) -> Any:
    """A progress bar that appears only on a terminal."""
    return tqdm(items, leave=False, disable=not sys.stderr.isatty() or jax.process_index() > 0, **options)
