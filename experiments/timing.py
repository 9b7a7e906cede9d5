"""How the benchmarks time a function, and the operations that they time."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import common
import jax
import numpy as np

import jsas


def seconds(function: Callable[[], Any]) -> float:
    """One run."""
    started = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - started


def steady(function: Callable[[], Any]) -> float:
    """The median of several runs, after two that are not counted."""
    repeats = int(np.clip(0.5 / min(seconds(function), seconds(function)), 3, 50))
    return float(np.median([seconds(function) for _ in range(common.size(repeats, 1))]))


def noise(*shape: int) -> Any:
    """On the device."""
    return jax.random.normal(jax.random.key(0), shape)


def operations(where: Any, sonar: jsas.Sonar) -> dict[str, tuple]:
    """Each function, and its arguments."""
    shape = where.shape
    echoes, scene = noise(sonar.pings, sonar.samples), noise(*shape)

    def brightness(moved: dict, echoes: Any, where: Any, sonar: jsas.Sonar) -> Any:
        return jsas.losses.power(jsas.backproject(echoes, where, sonar.replace(**moved))).sum()

    track = {name: getattr(sonar, name) for name in ("tx", "rx", "sound_speed")}
    return {
        "backproject": (jsas.backproject, echoes, where, sonar),
        "simulate": (jsas.simulate, scene, where, sonar),
        "scene gradient": (jax.grad(lambda *a: jsas.losses.power(jsas.simulate(*a)).sum()), scene, where, sonar),
        "geometry gradient": (jax.grad(brightness), track, echoes, where, sonar),
    }


def measure(function: Callable, *arguments: Any) -> dict[str, float]:
    """Its compile time and run time, and XLA's temporaries."""
    arguments = jax.device_put(arguments)
    compiled, compiling = common.timed(lambda: jax.jit(function).lower(*arguments).compile())
    usage = compiled.memory_analysis()
    return {
        "compile (s)": compiling,
        "run (ms)": round(1e3 * steady(partial(compiled, *arguments)), 2),
        "temporaries (MB)": round(usage.temp_size_in_bytes / 1e6),
    }
