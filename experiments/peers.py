"""Other people's backprojectors, set up for the benchmark's monostatic tracks. Each is None if it is not installed.

They are given echoes that are already filtered and upsampled 8 times, so their times leave that work out.
"""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jsas

UPSAMPLED = 8


def _traces(sonar: jsas.Sonar) -> tuple[np.ndarray, float]:
    """Noise in place of the echoes, and the range that one sample spans."""
    noise = np.random.default_rng(0).standard_normal((sonar.pings, 2 * UPSAMPLED * sonar.samples), np.float32)
    return noise.view(np.complex64), float(sonar.sound_speed[0] / (2 * UPSAMPLED * sonar.sample_rate))


def plain_xla(grid: jsas.Grid, sonar: jsas.Sonar) -> Callable[[], Any]:
    """The obvious program: a scan over pings, with linear interpolation."""
    traces, step = _traces(sonar)

    @jax.jit
    def image(traces: Any, track: Any, x: Any, y: Any) -> Any:
        def add(total: Any, ping: tuple) -> tuple:
            trace, (px, py, pz) = ping
            place = jnp.sqrt((x - px) ** 2 + ((y[:, None] - py) ** 2 + pz**2)) / step
            below = place.astype(int)
            low, high = (trace.at[below + k].get(mode="promise_in_bounds") for k in (0, 1))
            return total + low + (high - low) * (place - below), None

        return jax.lax.scan(add, jnp.zeros(grid.shape, jnp.complex64), (traces, track))[0]

    arguments = jax.device_put((traces, sonar.tx, grid.x, grid.y))
    return lambda: image(*arguments)


def torchbp(grid: jsas.Grid, sonar: jsas.Sonar, stages: int = 0) -> Callable[[], Any] | None:
    """Its Cartesian kernel, or with `stages` its factorised sum, on the same kind of device as JAX."""
    if not importlib.util.find_spec("torchbp"):
        return None
    import torch
    import torchbp

    (traces, step), device = _traces(sonar), "cuda" if jax.default_backend() == "gpu" else "cpu"
    data, track = torch.tensor(traces, device=device), torch.tensor(sonar.tx, dtype=torch.float32, device=device)
    extent = {"x": (grid.x[0], grid.x[-1]), "y": (grid.y[0], grid.y[-1]), "nx": len(grid.x), "ny": len(grid.y)}
    # It assumes the speed of light, so this carrier has the sonar's wavelength. Reading a pixel waits for a GPU.
    carrier = float(np.mean(sonar.band()) * 3e8 / sonar.sound_speed[0])
    form = partial(torchbp.ops.cfbp, stages=stages) if stages else torchbp.ops.backprojection_cart_2d
    return lambda: form(data, extent, carrier, step, track).ravel()[0].item()
