"""Readers of raw formats. Each is one file here, with `recognises(path)` and `read(path, overrides)`.

`read` returns arrays under the names of docs/formats.md, which `schema` then checks like any other's.
"""

import importlib
import pkgutil
from pathlib import Path
from types import ModuleType


def of(path: Path) -> ModuleType | None:
    """The reader that recognises a path, if one does."""
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return next((module for module in modules if module.recognises(path)), None)
