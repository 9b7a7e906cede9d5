"""Filters rows by FFT, and changes their rate on the way. On a CPU that is one pass over a few rows at a time.

XLA would pad, multiply, join and cut the whole array in turn, which there takes three times as long as the FFTs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jsas import parallel
from jsas.kernels import choice, cpu, ffi, fourier
from jsas.pytree import Array

CACHED = 2**16  # values in the longer FFTs of the rows that are taken together


class Filtering(NamedTuple):
    """Rows of `taken` values go through FFTs `before` and `after` long, and the first `given` values are kept.

    The gains are for the first `positive` bins, and then for the last few. `backward` makes it the transpose.
    """

    taken: int
    before: int
    after: int
    given: int
    positive: int
    backward: bool = False

    @property
    def transposed(self) -> "Filtering":
        """Each DFT's matrix is symmetric, so the same ones run in the other order."""
        return Filtering(self.given, self.after, self.before, self.taken, self.positive, not self.backward)


@partial(jax.jit, static_argnums=2)
def filtered(rows: Array, gains: Array, how: Filtering) -> Array:
    """complex64 [n, given], from rows [n, taken]."""
    rows, gains = parallel.alike(rows.astype(np.complex64), gains.astype(np.complex64))
    return filter_p.bind(rows, gains, how=how)


def _portable(rows: Array, gains: Array, *, how: Filtering) -> Array:
    first, second = (fourier.ifft, fourier.fft) if how.backward else (fourier.fft, fourier.ifft)
    spectra, negative = first(rows, how.before), len(gains) - how.positive
    parts = (
        spectra[:, : how.positive] * gains[None, : how.positive],
        spectra[:, how.before - negative :] * gains[None, how.positive :],
    )
    joined = jnp.concatenate([jnp.pad(parts[0], ((0, 0), (0, how.after - len(gains)))), parts[1]], 1)
    return second(joined, how.after)[:, : how.given]


def _in_blocks(settings: np.ndarray, rows: np.ndarray, gains: np.ndarray, results: np.ndarray) -> None:
    import scipy.fft

    how = Filtering(*settings.tolist())
    first, second = (scipy.fft.ifft, scipy.fft.fft) if how.backward else (scipy.fft.fft, scipy.fft.ifft)
    negative, count = len(gains) - how.positive, max(CACHED // max(how.before, how.after) // 8 * 8, 1)

    def block(start: int) -> None:
        spectra = first(rows[start : start + count], how.before)
        joined = np.empty((len(spectra), how.after), np.complex64)
        np.multiply(spectra[:, : how.positive], gains[: how.positive], joined[:, : how.positive])
        joined[:, how.positive : how.after - negative] = 0
        np.multiply(spectra[:, how.before - negative :], gains[how.positive :], joined[:, how.after - negative :])
        results[start : start + count] = second(joined, overwrite_x=True)[:, : how.given]

    cpu.run([partial(block, start) for start in range(0, len(rows), count)], 8 * len(rows) * (how.before + how.after))


def _on_cpu(rows: Array, gains: Array, *, how: Filtering) -> Array:
    if not choice.tuned():
        return _portable(rows, gains, how=how)
    return ffi.call(
        "jsas_filter", jax.ShapeDtypeStruct((len(rows), how.given), rows.dtype), np.array(how, np.int32), rows, gains
    )


def _batched(operands: Sequence[Array], axes: Sequence[Any], *, how: Filtering) -> tuple[Array, int]:
    if axes[1] is not None:
        return jax.vmap(partial(_portable, how=how), tuple(axes))(*operands), 0
    rows = jnp.moveaxis(operands[0], axes[0], 0)
    return filter_p.bind(rows.reshape(-1, how.taken), operands[1], how=how).reshape(*rows.shape[:2], how.given), 0


ffi.register("jsas_filter", _in_blocks)
filter_p = Primitive("jsas_filter")
filter_p.def_impl(_portable)
filter_p.def_abstract_eval(lambda rows, _, how: rows.update(shape=(rows.shape[0], how.given)))
ad.defjvp(
    filter_p,
    lambda change, _, gains, how: filter_p.bind(change, gains, how=how),
    lambda change, rows, _, how: _portable(rows, change, how=how),
)
ad.primitive_transposes[filter_p] = lambda cotangent, _, gains, how: [
    filter_p.bind(ad.instantiate_zeros(cotangent), gains, how=how.transposed),
    None,
]
batching.primitive_batchers[filter_p] = _batched
mlir.register_lowering(filter_p, mlir.lower_fun(_portable, multiple_results=False))
mlir.register_lowering(filter_p, mlir.lower_fun(_on_cpu, multiple_results=False), platform="cpu")
