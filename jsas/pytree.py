"""What the nouns share: being frozen pytrees, and an origin that survives float32."""

import dataclasses
from typing import Any, Self, TypeAlias, dataclass_transform

import jax
import numpy as np

Array: TypeAlias = Any
"""A NumPy array on the host, or a JAX array or tracer."""


def static(**options: Any) -> Any:
    """A field that is part of the compiled program rather than a leaf."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree:
    """Subclasses are frozen dataclasses that JAX transforms see through."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def origin_for(positions: np.ndarray) -> np.ndarray:
    """An origin near `positions` [n, 3], as high and low parts [2, 3] that are each exact in float32.

    It is zero unless the positions lie far from zero for their spread, as map coordinates do.
    """
    low, high = positions.min(0), positions.max(0)
    centre = (low + high) / 2
    origin = np.where(abs(centre) > 4 * max((high - low).max(), 1.0), centre.round(), 0.0)
    coarse = origin.astype(np.float32).astype(float)
    return np.stack([coarse, origin - coarse])


def offset_between(origin: Array, reference: Array) -> Array:
    """`origin - reference` [3], subtracting like parts first so that nothing is lost in float32."""
    return (origin[0] - reference[0]) + (origin[1] - reference[1])
