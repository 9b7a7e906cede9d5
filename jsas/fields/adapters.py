"""Lets an NNX module stand where a Linen one does, and describes either, so that a saved field can be matched to it."""

import dataclasses
import sys
from typing import Any

import flax.linen as nn
import jax

from jsas.errors import InputError


@dataclasses.dataclass(frozen=True)
class Nnx:
    """An NNX module's structure, with Linen's `apply`. Its variables are kept outside, by their paths."""

    graph: Any
    trees: tuple
    paths: tuple
    description: tuple

    def apply(self, variables: dict[str, Any], coordinates: Any) -> Any:
        """Calls the module with these variables."""
        from flax import nnx

        parts = zip(("params", "constants"), self.trees, self.paths, strict=True)
        states = [tree.unflatten([variables[name][path] for path in paths]) for name, tree, paths in parts]
        return nnx.merge(self.graph, *states, copy=True)(coordinates)


class Held:
    """A Linen module with an array among its options, which `jit` can then tell from others only by identity."""

    def __init__(self, module: nn.Module) -> None:
        self.inner, self.init, self.apply = module, module.init, module.apply


def hashable(module: nn.Module) -> Any:
    """The module, or if it must be, `Held`."""
    try:
        hash(module)
    except TypeError:
        return Held(module)
    return module


def _plain(value: Any) -> Any:
    """As JSON, with no memory address in it."""
    if isinstance(value, nn.Module):
        return {type(value).__name__: options(value)}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    plain = value is None or isinstance(value, bool | int | float | str)
    return value if plain else getattr(value, "__name__", type(value).__name__)


def options(module: Any) -> dict[str, Any]:
    """What a module was built with."""
    module = module.inner if isinstance(module, Held) else module
    if isinstance(module, Nnx):
        return dict(module.description[1])
    names = [field.name for field in dataclasses.fields(module) if field.name not in ("parent", "name")]
    return {name: _plain(getattr(module, name)) for name in names}


def name(module: Any) -> str:
    """Of its class."""
    module = module.inner if isinstance(module, Held) else module
    return module.description[0] if isinstance(module, Nnx) else type(module).__name__


def from_nnx(module: Any) -> tuple[Nnx, dict[str, Any]]:
    """The adapter, and the module's present variables."""
    nnx = sys.modules.get("flax.nnx")  # whoever made such a module has imported it, which not every JAX allows
    if nnx is None or not isinstance(module, nnx.Module):
        raise InputError(f"a field is a Linen or NNX module, already built, not {module!r}. Give one, or a name.")
    graph, *states = nnx.split(module, nnx.Param, ...)
    flat = [jax.tree.flatten_with_path(state) for state in states]
    found = [{jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in own} for own, _ in flat]
    settings = tuple(
        (".".join(map(str, (*path, key))), _plain(value))
        for path, part in nnx.iter_modules(module)
        for key, value in sorted(vars(part).items())
        if key[0] != "_" and (isinstance(value, bool | int | float | str) or hasattr(value, "__name__"))
    )
    adapter = Nnx(graph, tuple(tree for _, tree in flat), tuple(map(tuple, found)), (type(module).__name__, settings))
    return adapter, dict(zip(("params", "constants"), found, strict=True))
