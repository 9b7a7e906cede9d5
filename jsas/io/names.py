"""Which of a file's arrays is which. A default is never taken while something else in the file may be the value."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jsas.errors import InputError, caution, contradiction

BEAM = "heading", "tx_width", "rx_width", "field_of_view"
SONAR = "tx", "rx", "sound_speed", "start_time", "pulse", "band", "sample_rate", "carrier", "samples", "spreading"
SONAR += ("transmission", "velocity", "absorption", *(f"beam_{name}" for name in BEAM))  # type: ignore[assignment]
KNOWN = *SONAR, "echoes", "measured", "filled", "image", "scene", "psf", "mask", "x", "y", "z"
REQUIRED = "echoes", "tx", "pulse", "sample_rate", "sound_speed"

_RESULTS = re.compile(
    r"(field|corrections|trials|frame|relief|weighting|truth|surface)[/_]|(losses|distance|uncertainty|response|trials)$|look|@(version|devices|resumed_from)$"
)
_SYNONYMS = {
    "echoes": r"data|signal|raw|trace|^iq|^rf",
    "tx": r"tx|transmit|source|pos|track",
    "pulse": r"pulse$|chirp|replica|wave",
    "sample_rate": r"^fs|sampl.*(rate|freq)",
    "sound_speed": r"^c0?$|speed|velocity|^sos",
    "rx": r"rx|rec|hydrophone|mic|element",
    "start_time": r"^t(ime)?(0|zero|min|start|first|off)|(start|first)(t|sample)|delay|trigger|^lag|start$"
    r"|^offset|^r0|range(start|min|0)|minrange|blank|window?start|^gate",
    "carrier": r"carrier|^f[c0]|cent(er|re)|demod|mix",
    "measured": r"measure|valid|mask|missing|^ke(pt|ep)|good|^bad|^drop",
    "beam_tx_width": r"beam|^fov|fieldofview",
    "beam_heading": r"heading|^yaw",
    "spreading": r"spread",
    "velocity": r"^vel|^v$",
    "absorption": r"absor|attenu",
}


def _bare(path: str) -> str:
    return re.sub(r"[^a-z0-9]", "", path.rpartition("/")[2].lower())


_BY_SPELLING = {_bare(name): name for name in KNOWN}


def _resembles(path: str, name: str) -> bool:
    near = difflib.SequenceMatcher(None, _bare(path), _bare(name)).ratio() > 0.75
    return near or bool(re.search(_SYNONYMS[name], _bare(path)))


def sort(path: Path, arrays: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays that jsas knows, by its own names, and the others. Letter case and underscores make no difference."""
    known: dict[str, Any] = {}
    others, spelt = {}, dict[str, str]()
    for given, array in sorted(arrays.items(), key=lambda item: item[0] not in KNOWN):
        name = _BY_SPELLING.get(_bare(given))
        if name is None or "@" in given or given.lower().rpartition("/")[0] not in ("", "sonar"):
            others[given] = array
        elif name not in known:
            known[name], spelt[name] = array, given
        elif name not in "xyz" and not (array.size < 2**24 and np.array_equal(array, known[name])):
            raise InputError(f"{path} has both `{spelt[name]}` and `{given}`, which differ. Keep one.")
    return known, others


def describe(arrays: Mapping[str, Any], most: int = 40) -> str:
    """One line for each array: its name, and its value or its shape and type."""

    def words(array: Any) -> str:
        if array.dtype.kind not in "biufc":
            return "not numbers"
        return f"{np.asarray(array).item():g}" if array.size == 1 else f"{array.dtype} {list(array.shape)}"

    lines = [f"  {name!r:28} {words(array)}" for name, array in list(arrays.items())[:most]]
    return "\n".join(lines + [f"  and {len(arrays) - most} more"] * (len(arrays) > most)) or "  nothing"


def lacking(known: Mapping[str, Any], others: Mapping[str, Any]) -> str:
    """What a file holds and what it would need to be a recording, or nothing if it has all that."""
    absent = [name for name in REQUIRED if name not in known and not (name == "pulse" and "band" in known)]

    def words(name: str) -> str:
        guesses = [f"`{other}`" for other in others if _resembles(other, name)][:2]
        return f"no `{name}`" + " or `band`" * (name == "pulse") + f" (is it {' or '.join(guesses)}?)" * bool(guesses)

    held = {name: array for name, array in {**known, **others}.items() if hasattr(array, "dtype")}
    advice = "docs/formats.md shows the few lines that convert such a file"
    return f"it has {', '.join(map(words, absent))}. {advice}. It holds:\n{describe(held)}" if absent else ""


def _differs(a: Any, b: Any) -> bool:
    return a.size == b.size == 1 and np.asarray(a).item() != np.asarray(b).item()


def check_unused(path: Path, known: Mapping[str, Any], others: Mapping[str, Any], sonar: Any, insist: Any) -> None:
    """Refuses an array that was not used, though it looks like one that was left to its default."""
    pings, rate, widths = sonar.pings, float(sonar.sample_rate), {f"beam_{name}" for name in BEAM[1:]}
    divides = [n for n in range(1, min(pings, 2**16) + 1) if pings % n == 0] + [pings]
    sizes = {
        "rx": [3 * n for n in divides],
        "start_time": divides,
        "carrier": [1] * (known["echoes"].dtype.kind == "c" if "echoes" in known else 0),
        "measured": range(2, pings + 1),
        "beam_tx_width": [1, 2] * (not widths <= set(known)),
        "beam_heading": divides * bool(widths & set(known)),
        "spreading": [1],
        "velocity": [3 * n for n in divides],
        "absorption": [1],
    }
    absent = {name: own for name, own in sizes.items() if name not in known}
    durations = np.array([1, len(sonar.pulse), sonar.samples]) / rate

    def may_be(given: str, array: Any, name: str) -> bool:
        if (
            array.size in absent[name]
            and _resembles(given, name)
            and not (name == "start_time" and re.match("f(req)?start|angle", _bare(given)))
        ):
            return name != "start_time" or bool(np.any(array))
        if name == "rx":
            return array.ndim > 1 and 3 in array.shape and array.size == 3 * pings
        if name != "start_time" or array.size not in (1, pings, sonar.samples):
            return False
        # A time on the record's own scale, or an axis of time or range that does not start at zero.
        times = np.asarray(array).real.astype(float).ravel()
        axis = (
            array.size == sonar.samples
            and times[0] < times[-1]
            and np.allclose(np.diff(times), np.ptp(times) / (len(times) - 1), rtol=0.01, atol=0)
        )
        single = array.size != sonar.samples and not np.isclose(times[0], durations, rtol=0.02, atol=0).any()
        return bool(times[0] and (axis or (single and abs(times).max() < 3 * durations[2])))

    others = {**others, "mask": known["mask"]} if {"mask", "echoes"} <= set(known) else others
    unused = {k: v for k, v in others.items() if v.dtype.kind in "biufc" and not _RESULTS.match(k)}
    for given, array in unused.items():
        if meant := next((name for name in absent if may_be(given, array, name)), None):
            place = f"`{given}`" if "@" not in given else f"the attribute `{given.replace('@', '')}`"
            remedy = f"If it is that, save it as the array `{meant}`; if not, remove it or state `{meant}`"
            contradiction(f"{path} has no `{meant}`, but has {place}, which jsas would ignore. {remedy}", insist)
        elif given.lower().startswith("sonar/") and "@" not in given and given.count("/") == 1:
            guess = difflib.get_close_matches(_bare(given), SONAR, 1)
            hint = f"Call it `{guess[0]}`" if guess else "Move it out of `sonar`"
            contradiction(f"{path} has `{given}`, which is no part of a sonar. {hint}", insist)
        elif (name := _BY_SPELLING.get(_bare(given), "")) in known and _differs(array, known[name]):
            caution(f"{path} has `{given}`, which is ignored, and differs from the `{name}` that is used.")
