"""A method's options, declared once. They are checked here, and the commands make their flags from them."""

import dataclasses
import math
import types
import typing
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple, Self, dataclass_transform

import numpy as np

from jsas.errors import InputError
from jsas.pytree import brief, traced


def option(default: Any, words: str = "", low: float = 0.0, high: float = math.inf) -> Any:
    """A field of `Options`, with its help, and for a number its limits. With no `words` it has no flag."""
    return dataclasses.field(default=default, metadata={"words": words, "low": low, "high": high})


class Declared(NamedTuple):
    """What an option takes: some `names`, or values of some other `kinds`."""

    names: tuple[str, ...]
    kinds: tuple[Any, ...]
    words: str
    low: float
    high: float

    def accepts(self, value: Any) -> bool:
        """Whether a value is one of those."""
        if isinstance(value, str):
            return value in self.names
        if isinstance(value, bool | np.bool_):
            return bool in self.kinds
        if np.isscalar(value) or getattr(value, "shape", None) == ():
            kind = np.asarray(value).dtype.kind if np.isscalar(value) else getattr(value.dtype, "kind", "")
            right = kind in ("i", "u") if int in self.kinds else kind in ("i", "u", "f") and float in self.kinds
            return Any in self.kinds or (right and (traced(value) or self.low <= value <= min(self.high, 1e300)))
        return Any in self.kinds or (Callable in self.kinds and callable(value) and not isinstance(value, type))

    def wanted(self) -> str:
        """The same, in words."""
        limits = f"from {self.low:g}" + f" to {self.high:g}" * (self.high < math.inf)
        kinds = {
            int: f"a whole number {limits}",
            float: f"a number {limits}",
            bool: "True or False",
            Callable: "your own",
        }
        return ", ".join([*self.names, *(kinds[kind] for kind in self.kinds if kind in kinds)])


@dataclass_transform(frozen_default=True, field_specifiers=(option,))
class Options:
    """Subclasses are frozen dataclasses. A name is typed as a `Literal`, and a user's own part as `Callable`."""

    declared: ClassVar[dict[str, Declared]] = {}

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        hints, cls.declared = typing.get_type_hints(cls), {}
        for field in dataclasses.fields(cls):  # type: ignore[arg-type]
            union = typing.get_origin(hints[field.name]) in (typing.Union, types.UnionType)
            parts = typing.get_args(hints[field.name]) if union else (hints[field.name],)
            names = tuple(
                name for part in parts if typing.get_origin(part) is Literal for name in typing.get_args(part)
            )
            cls.declared[field.name] = Declared(
                names, tuple(typing.get_origin(p) or p for p in parts), **field.metadata
            )

    @classmethod
    def create(cls, method: str = "", **choices: Any) -> Self:
        """Refuses a choice that is unknown or out of range. None leaves the default."""
        choices = {name: value for name, value in choices.items() if value is not None}
        for name, value in choices.items():
            if name not in cls.declared:
                takes = ", ".join(cls.declared) or "no options"
                raise InputError(
                    f"`{name}=…` does not apply to `method={method or cls.__name__}`, which takes {takes}."
                )
            if not cls.declared[name].accepts(value):
                raise InputError(f"`{name}=…` cannot be {brief(value)}. Give one of: {cls.declared[name].wanted()}.")
        options = cls(**choices)
        for name, reason in options.unused().items():
            if name in choices and reason:
                raise InputError(f"`{name}=…` applies only {reason}. Leave it out.")
        return options

    def unused(self) -> dict[str, str]:
        """For each option that the others make meaningless, when it would apply."""
        return {}

    def used(self) -> dict[str, Any]:
        """For a report: a user's own part goes by its name, and what was not set or used is left out."""
        values = {k: v for k, v in vars(self).items() if v is not None and not self.unused().get(k)}
        return {
            k: own_name(v) if callable(v) else v for k, v in values.items() if self.declared[k].words or callable(v)
        }


def own_name(part: Any) -> str:
    """Of a name, or of a user's own function or module."""
    part = getattr(part, "func", part)
    return part if isinstance(part, str) else f"own {getattr(part, '__name__', type(part).__name__)}"


class Method(NamedTuple):
    """A method's options, and `run(source, grid, options, monitor)`, which returns a `Result`."""

    options: type[Options]
    run: Callable[..., Any]
