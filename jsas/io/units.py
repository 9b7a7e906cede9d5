"""Units that a file states, in a label or an attribute. A stated unit is converted or refused, never ignored."""

import math
import re
from pathlib import Path

from jsas.errors import InputError

_ANGLE = math.pi / 180
_SIZES: dict[str, dict[str, float]] = {
    "m": {
        "m": 1,
        "meter": 1,
        "metre": 1,
        "cm": 1e-2,
        "mm": 1e-3,
        "km": 1e3,
        "in": 0.0254,
        "inch": 0.0254,
        "ft": 0.3048,
    },
    "s": {"s": 1, "sec": 1, "second": 1, "ms": 1e-3, "msec": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9},
    "hz": {"hz": 1, "hertz": 1, "s/s": 1, "sa/s": 1, "samples/s": 1, "khz": 1e3, "ks/s": 1e3, "mhz": 1e6, "ms/s": 1e6},
    "m/s": {"m/s": 1, "ms-1": 1, "km/s": 1e3, "mm/us": 1e3, "cm/s": 1e-2, "ft/s": 0.3048},
    "rad": {"rad": 1, "radian": 1, "deg": _ANGLE, "degree": _ANGLE, "°": _ANGLE},
    "°c": {"°c": 1, "c": 1, "degc": 1, "celsius": 1, "degreesc": 1},
    "db/m": {"db/m": 1, "db/km": 1e-3, "db/cm": 100, "np/m": 20 / math.log(10)},
    "samples": {"sample": 1},
    "%": {"%": 1, "percent": 1},
}


def stated(label: str) -> str:
    """The unit in brackets at the end of a label, if there is one.

    >>> stated("Fs (kHz)")
    'kHz'
    """
    match = re.search(r"[(\[]([^()\[\]]*)[)\]]\s*$", label)
    return match[1].strip() if match else ""


def is_unit(word: str) -> bool:
    """Whether a word is a unit of anything."""
    return any(_size(word, sizes) for sizes in _SIZES.values())


def _size(unit: str, sizes: dict[str, float]) -> float | None:
    word = re.sub(r"[\s()\[\]]", "", unit.lower())
    return sizes.get(word) or (sizes.get(word[:-1]) if len(word) > 4 and word.endswith("s") else None)


def factor(path: Path, name: str, unit: str, wanted: str) -> float:
    """What turns values in `unit` into the `wanted` one. With no unit stated, they are in that already."""
    sizes = next(sizes for sizes in _SIZES.values() if _size(wanted, sizes))
    if (size := _size(unit or wanted, sizes)) is None:
        raise InputError(f"{path}: `{name}` is in '{unit}', but must be in {wanted}. Convert it.")
    return size / (_size(wanted, sizes) or 1)
