"""How a filtered echo is interpolated between its samples.

A *trace* is a filtered echo at twice the sample rate. A short filter raises that rate four times more, to make
its *table*, which is read by linear interpolation. The trace is pre-emphasised to undo the droop of both steps.
Leaving the second step to the back ends lets them upsample only what the points reach, while it is in cache.
"""

import jax.numpy as jnp
import numpy as np

from jsas.pytree import Array

TRACE_RATE = 2
PHASES = 4
RATE = TRACE_RATE * PHASES  # table entries for each sample
WIDTH = 4  # trace values behind each table entry
LEAD = WIDTH // 2 - 1  # trace values before the first table entry
GUARD = 2  # zeros at each end of a table, where points outside the record land

_offsets = np.arange(PHASES)[:, None] / PHASES + LEAD - np.arange(WIDTH)
TAPS = np.exp(2.3 * WIDTH * (np.sqrt(1 - (2 * _offsets / WIDTH) ** 2) - 1)).astype(np.float32)
"""[PHASES, WIDTH]: an exponential-of-semicircle kernel, whose images lie about 60 dB down."""


def trace_length(span: int) -> int:
    """The length of a trace whose table covers `span` samples."""
    return TRACE_RATE * span + WIDTH - 1


def table_length(trace: int) -> int:
    """The length of the table of a trace of this length, guards included."""
    return PHASES * (trace - WIDTH + 1) + 2 * GUARD


def droop(frequency: np.ndarray) -> np.ndarray:
    """The gain of upsampling and linear interpolation, at frequencies in cycles per sample."""
    waves = np.cos(2 * np.pi * np.outer(frequency / TRACE_RATE, _offsets.ravel()))
    return waves @ TAPS.ravel() / PHASES * np.sinc(frequency / RATE) ** 2


def upsample(traces: Array) -> Array:
    """Tables [pings, table_length] of traces [pings, n]."""
    count = traces.shape[1] - WIDTH + 1
    taps = TAPS.astype(traces.dtype)[None, None]
    entries = sum(traces[:, k : k + count, None] * taps[..., k] for k in range(WIDTH))
    return jnp.pad(jnp.reshape(entries, (len(traces), -1)), ((0, 0), (GUARD, GUARD)))
