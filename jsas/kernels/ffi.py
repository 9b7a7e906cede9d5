"""Lets compiled XLA programs call a Python function on their CPU buffers, with no copy.

A host callback would do the same, but keeps a program out of the compilation cache. The structures mirror the
leading fields of those in XLA's `xla/ffi/api/c_api.h`, which jaxlib ships.
"""

import atexit
import contextlib
import ctypes
import functools
import math
import warnings
from collections.abc import Callable
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import jax
import numpy as np

API_VERSION = 0, 1
METADATA, INTERNAL_ERROR = 1, 13
DTYPES = {4: np.dtype(np.int32), 11: np.dtype(np.float32), 15: np.dtype(np.complex64)}


def _structure(**fields: Any) -> Any:
    return type("Structure", (Structure,), {"_fields_": [("struct_size", c_size_t), *fields.items()]})


Version = _structure(extension=c_void_p, major=c_int, minor=c_int)
Extension = _structure(type=c_int, next=c_void_p, metadata=POINTER(_structure(version=Version, traits=c_int)))
Failure = _structure(extension=c_void_p, message=c_char_p, code=c_int)
Api = _structure(
    extension=c_void_p, version=Version, internal=c_void_p, create_error=ctypes.CFUNCTYPE(c_void_p, POINTER(Failure))
)
Buffer = _structure(extension=c_void_p, dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
Buffers = _structure(extension=c_void_p, size=c_int64, types=c_void_p, items=POINTER(POINTER(Buffer)))
Frame = _structure(
    extension=POINTER(Extension), api=POINTER(Api), context=c_void_p, stage=c_int, arguments=Buffers, results=Buffers
)

_handlers: list[Any] = []  # XLA holds only their addresses


def _view(buffer: Any) -> np.ndarray:
    shape, dtype = buffer.dims[: buffer.rank], DTYPES[buffer.dtype]
    memory: Any = (ctypes.c_char * (dtype.itemsize * math.prod(shape))).from_address(buffer.data or 0)
    return np.ndarray(shape, dtype, memory)


def call(name: str, results: Any, *operands: Any, **options: Any) -> Any:
    """`jax.ffi.ffi_call` of a registered function."""
    _finish_before_exit()
    return jax.ffi.ffi_call(name, results, **options)(*operands)


@functools.cache
def _finish_before_exit() -> None:
    """XLA runs programs in the background, and one that calls into Python after it has gone hangs or aborts.

    A device runs its programs in order, so waiting for a new one also waits for results that were thrown away.
    """

    @atexit.register
    def wait() -> None:
        with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            for device in jax.local_devices(backend="cpu"):
                jax.jit(jax.numpy.cumsum)(jax.device_put(np.zeros(2**16, np.float32), device)).block_until_ready()


def register(name: str, function: Callable[..., None]) -> None:
    """Makes `call(name, ...)` run `function(*arguments, *results)` on NumPy views."""

    @ctypes.CFUNCTYPE(c_void_p, POINTER(Frame))
    def handler(pointer: Any) -> int | None:
        frame = pointer.contents
        try:
            if frame.extension and frame.extension.contents.type == METADATA:
                metadata = frame.extension.contents.metadata.contents
                metadata.version.major, metadata.version.minor = API_VERSION
                metadata.traits = 0
            else:
                lists = frame.arguments, frame.results
                function(*(_view(item.contents) for buffers in lists for item in buffers.items[: buffers.size]))
        except BaseException as error:  # ctypes would swallow it, and leave the results unwritten
            failure = Failure(ctypes.sizeof(Failure), None, f"{name}: {error!r}".encode(), INTERNAL_ERROR)
            return frame.api.contents.create_error(failure)
        return None

    _handlers.append(handler)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
