"""What the nouns share: being frozen pytrees, and world coordinates that survive float32."""

import dataclasses
from typing import Any, ClassVar, Self, TypeAlias, dataclass_transform

import jax
import numpy as np

from jsas.errors import InputError

Array: TypeAlias = jax.Array | np.ndarray
"""On a device or on the host. Annotations give its type and shape with jaxtyping: `Float[Array, "pings 3"]`."""


def static(**options: Any) -> Any:
    """A field that is part of the compiled program rather than a leaf."""
    return dataclasses.field(metadata={"static": True}, **options)


def brief(value: Any) -> str:
    """A few words for an array or anything else, on one line."""
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{value.dtype}{list(value.shape)}" if value.shape or traced(value) else f"{value.item():.6g}"
    words = " ".join(repr(value).split())
    return words if len(words) < 70 else type(value).__name__


def traced(*trees: Any) -> bool:
    """Whether any value is being traced by a transform such as `jit`, so cannot be looked at."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def finite(name: str, values: Any, kind: Any = float) -> np.ndarray:
    """Values from a user, as a host array."""
    if traced(values):
        raise InputError(f"`{name}` is traced, but is needed on the host here. Put traced values in with `replace`.")
    try:
        array = np.asarray(values)
        array = array.astype(kind or np.result_type(array.dtype, float), casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` is {brief(values)}. Give an array of {'real ' * bool(kind)}numbers.") from error
    if not np.isfinite(array).all():
        raise InputError(f"`{name}` has a NaN or an infinity. Correct it.")
    return array


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Pytree:
    """Subclasses are frozen dataclasses that JAX transforms see through."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        if unknown := set(changes) - set(vars(self)):
            raise InputError(f"a {type(self).__name__} has no `{min(unknown)}`. Choose from {', '.join(vars(self))}.")
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]

    def __repr__(self) -> str:
        shown = (
            f"{name}={brief(value)}" for name, value in vars(self).items() if value is not None and name != "residues"
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class Placed(Pytree):
    """A noun whose fields named in PLACES are world coordinates, m: float64 on the host, and float32 under `jit`.

    A map northing has steps of half a metre in float32. So `residues` carries what float32 loses of each, and the
    operators add it back once they have subtracted a nearby origin.
    """

    PLACES: ClassVar[tuple[str, ...]] = ()
    residues: dict[str, Array] = dataclasses.field(kw_only=True, default_factory=dict)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. Places given in float32, or traced, are only as exact as that."""
        residues = dict(changes.pop("residues", self.residues))
        for name in set(changes) & set(self.PLACES):
            value = changes[name] = (
                changes[name] if isinstance(changes[name], jax.Array) else np.asarray(changes[name], float)
            )
            if isinstance(value, np.ndarray):
                residues[name] = (value - value.astype(np.float32)).astype(np.float32)
            elif np.shape(residues.get(name, ())) != value.shape:
                residues[name] = np.zeros(value.shape, np.float32)
        return super().replace(**changes, residues=residues)

    def settled(self) -> Self:
        """With the residues of its places worked out."""
        return self.replace(**{name: getattr(self, name) for name in self.PLACES})

    def relative(self, name: str, origin: Array) -> Array:
        """A place less an origin, without float32's rounding of either."""
        value = getattr(self, name)
        if value.dtype == np.float64 or name not in self.residues:
            return value - origin
        residue = self.residues[name]
        return (value - origin) + (jax.lax.stop_gradient(residue) if traced(residue) else residue)

    def world(self, name: str) -> np.ndarray:
        """A place as float64 on the host."""
        if traced(self):
            raise InputError(
                f"this is planned on the host, so its {type(self).__name__} cannot be traced. Pass only data and "
                "seeds through the transform, and close over the sonar and the grid."
            )
        value = np.asarray(getattr(self, name))
        return value if value.dtype == np.float64 else value.astype(float) + np.asarray(self.residues.get(name, 0))
