"""Shares rows of work out among devices. It knows nothing of sonar.

Inside `with all_devices():` the functions here use `shard_map`; elsewhere they simply call their argument, so the
same code runs on one device, on many, and within a caller's own `pmap` or `shard_map`.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jsas.pytree import Array

AXIS = "jsas"


def all_devices() -> contextlib.AbstractContextManager:
    """A context in which operators and fits use every visible device, of every process."""
    if jax.device_count() == 1:
        return contextlib.nullcontext()
    return jax.set_mesh(Mesh(np.array(jax.devices()), (AXIS,), axis_types=(AxisType.Auto,)))


def device_count() -> int:
    """How many devices work is shared among, here."""
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape[AXIS] if AXIS in mesh.auto_axes else 1


def alike(*operands: Array) -> list[Array]:
    """Under `shard_map`, makes the operands vary over the same axes. Gradients are silently wrong otherwise."""
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    union = frozenset().union(*varying)
    return [
        jax.lax.pcast(x, tuple(sorted(union - own)), to="varying") for x, own in zip(operands, varying, strict=True)
    ]


def pad_rows(rows: Any, mode: str = "edge") -> Any:
    """Lengthens the first axis of every leaf to a multiple of the device count."""
    return jax.tree.map(lambda x: jnp.pad(x, [(0, -len(x) % device_count())] + [(0, 0)] * (x.ndim - 1), mode), rows)


def map_rows(function: Callable[..., Any], rows: Any, *shared: Any, check: bool = True) -> Any:
    """`function(rows, *shared)`, for a function that treats each row apart and returns as many rows.

    `check=False` turns off `shard_map`'s tracking of what varies, for loops that do not declare it.
    """
    if device_count() == 1:
        return function(rows, *shared)
    count, specs = len(jax.tree.leaves(rows)[0]), (PartitionSpec(AXIS), *[PartitionSpec()] * len(shared))
    mapped = jax.shard_map(function, in_specs=specs, out_specs=PartitionSpec(AXIS), check_vma=check)
    return jax.tree.map(lambda x: x[:count], mapped(pad_rows(rows), *shared))


def sum_rows(function: Callable[..., Array], terms: Array, rows: Any, *shared: Any) -> Array:
    """`function(terms, rows, *shared)`, for a function that sums over rows, to which zero terms add nothing."""
    if device_count() == 1:
        return function(terms, rows, *shared)
    specs = (PartitionSpec(AXIS), PartitionSpec(AXIS), *[PartitionSpec()] * len(shared))
    summed = jax.shard_map(
        lambda *parts: jax.lax.psum(function(*parts), AXIS), in_specs=specs, out_specs=PartitionSpec()
    )
    return summed(pad_rows(terms, "constant"), pad_rows(rows), *shared)


def replicated(tree: Any) -> Any:
    """Inside `jit`, asks for a whole copy of every leaf on every device."""
    return tree if device_count() == 1 else jax.lax.with_sharding_constraint(tree, PartitionSpec())


def place_rows(read: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, shape: tuple[int, ...]) -> Array:
    """`read(rows)` as an array [rows, *shape] spread over the devices. Each process reads only its own share.

    The device count must divide the number of rows.
    """
    if device_count() == 1:
        return jnp.asarray(read(rows))
    sharding = NamedSharding(jax.sharding.get_mesh(), PartitionSpec(AXIS))
    return jax.make_array_from_callback((len(rows), *shape), sharding, lambda index: read(rows[index[0]]))  # type: ignore[index]


def to_host(tree: Any) -> Any:
    """Every leaf as a whole NumPy array, in every process, unless it is traced. All must call it together."""

    def whole(x: Any) -> Any:
        if isinstance(x, jax.core.Tracer):
            return x
        if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
            x = jax.jit(lambda y: y, out_shardings=NamedSharding(x.sharding.mesh, PartitionSpec()))(x)  # type: ignore[attr-defined]
        return np.asarray(x)

    return jax.tree.map(whole, tree)


def share_rows(read: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, like: Array) -> np.ndarray:
    """`read(rows)` in every process, bit for bit, though each reads only its own share. `like` is one row."""
    if jax.process_count() == 1:
        return read(rows)
    padded = np.pad(rows, (0, -len(rows) % device_count()), "edge")
    as_bytes = place_rows(lambda own: read(own).reshape(len(own), -1).view(np.uint8), padded, (like.nbytes,))
    return to_host(as_bytes)[: len(rows)].view(like.dtype).reshape(-1, *like.shape)


def anywhere(flag: bool) -> bool:
    """Whether the flag is set in any process. All processes must call it together."""
    if jax.process_count() == 1:
        return flag
    return bool(place_rows(lambda rows: np.full(len(rows), flag), np.arange(device_count()), ()).any())
