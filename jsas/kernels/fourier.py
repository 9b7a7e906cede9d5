"""FFTs that give the same bits every time.

On a CPU, XLA's own FFT uses one thread or all of them, depending on which thread happens to reach it, and the two
round differently. A resumed fit would then drift from an unbroken one. This calls SciPy's instead, with a fixed split.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jsas.kernels import choice, cpu, ffi
from jsas.pytree import Array


def fft(x: Array, *lengths: int) -> Array:
    """The complex64 FFT over the last `len(lengths)` axes, each first zero-padded to its length."""
    return _transform(_padded(x, lengths), len(lengths), False)


def ifft(x: Array, *lengths: int) -> Array:
    """The inverse, likewise."""
    return _transform(_padded(x, lengths), len(lengths), True)


def _padded(x: Array, lengths: Sequence[int]) -> Array:
    shape = *x.shape[: -len(lengths)], *lengths
    return jnp.pad(x.astype(jnp.complex64), [(0, n - k) for n, k in zip(shape, x.shape, strict=True)])


@partial(jax.jit, static_argnums=(1, 2))
def _transform(x: Array, rank: int, inverse: bool) -> Array:
    return fourier_p.bind(x, rank=rank, inverse=inverse)


def _portable(x: Array, *, rank: int, inverse: bool) -> Array:
    return (jnp.fft.ifftn if inverse else jnp.fft.fftn)(x, axes=range(-rank, 0))


def _on_cpu(x: Array, *, rank: int, inverse: bool) -> Array:
    if not choice.tuned():
        return _portable(x, rank=rank, inverse=inverse)
    result = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return ffi.call(f"jsas_fft_{rank}_{inverse}", result, x, input_output_aliases={0: 0})


def _in_place(rank: int, inverse: bool, _: np.ndarray, x: np.ndarray) -> None:
    import scipy.fft

    workers = max(min(cpu.THREADS, x.size >> 15), 1)
    result = (scipy.fft.ifftn if inverse else scipy.fft.fftn)(
        x, axes=range(-rank, 0), overwrite_x=True, workers=workers
    )
    if not np.may_share_memory(result, x):
        x[:] = result


def _batched(operands: Sequence[Array], axes: Sequence[Any], **params: Any) -> tuple[Array, int]:
    return fourier_p.bind(jnp.moveaxis(operands[0], axes[0], 0), **params), 0


for _rank, _inverse in itertools.product((1, 2, 3), (False, True)):
    ffi.register(f"jsas_fft_{_rank}_{_inverse}", partial(_in_place, _rank, _inverse))

fourier_p = Primitive("jsas_fourier")
fourier_p.def_impl(_portable)
fourier_p.def_abstract_eval(lambda x, **_: x)
ad.deflinear2(fourier_p, lambda cotangent, _, **params: [fourier_p.bind(cotangent, **params)])  # the DFT is symmetric
batching.primitive_batchers[fourier_p] = _batched
mlir.register_lowering(fourier_p, mlir.lower_fun(_portable, multiple_results=False))
mlir.register_lowering(fourier_p, mlir.lower_fun(_on_cpu, multiple_results=False), platform="cpu")
