"""How a filtered echo is interpolated between its samples.

A *trace* is a filtered echo at twice the sample rate. A short filter raises that rate four times more, to make
its *table*, which is read by linear interpolation. The trace is pre-emphasised to undo the droop of both steps.
Leaving the second step to the back ends lets them upsample only what the points reach, while it is in cache.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jsas.pytree import Array

TRACE_RATE = 2
PHASES = 4
RATE = TRACE_RATE * PHASES  # table entries for each sample
WIDTH = 4  # trace values behind each table entry
LEAD = WIDTH // 2 - 1  # trace values before the first table entry
GUARD = 2  # zeros at each end of a table, where points outside the record land


def kernel(offsets: np.ndarray) -> np.ndarray:
    """An exponential of a semicircle, WIDTH trace values wide, whose images lie about 60 dB down."""
    return np.exp(2.3 * WIDTH * (np.sqrt(1 - (2 * offsets / WIDTH) ** 2) - 1))


_offsets = np.arange(PHASES)[:, None] / PHASES + LEAD - np.arange(WIDTH)
TAPS = kernel(_offsets).astype(np.float32)
_shares = (1 + np.cos(np.linspace(0, np.pi, 33))) / 2
CURVES = [np.polyfit(_shares, kernel(_shares + LEAD - k), 5).tolist() for k in range(WIDTH)]
"""The kernel's weights at any share of a step, as a polynomial for each trace value."""


def trace_length(span: int) -> int:
    """The length of a trace whose table covers `span` samples."""
    return TRACE_RATE * span + WIDTH - 1


def table_length(trace: Any) -> Any:
    """The length of the table of a trace of this length, guards included."""
    return PHASES * (trace - WIDTH + 1) + 2 * GUARD


def droop(frequency: np.ndarray, linear: bool = True) -> np.ndarray:
    """The gain of upsampling, and then of `linear` interpolation, at frequencies in cycles per sample."""
    waves = np.cos(2 * np.pi * np.outer(frequency / TRACE_RATE, _offsets.ravel()))
    return waves @ TAPS.ravel() / PHASES * np.sinc(frequency / RATE) ** (2 * linear)


def upsample(traces: Array, rays: int = 0) -> Array:
    """Tables [pings, table_length] of traces [pings, n]; or for a fan, of each of its `rays`, one after another."""
    if rays:
        return upsample(traces.reshape(len(traces) * rays, -1)).reshape(len(traces), -1)
    count = traces.shape[1] - WIDTH + 1
    taps = TAPS.astype(traces.dtype)[None, None]
    entries = sum(traces[:, k : k + count, None] * taps[..., k] for k in range(WIDTH))
    return jnp.pad(jnp.reshape(entries, (len(traces), -1)), ((0, 0), (GUARD, GUARD)))
