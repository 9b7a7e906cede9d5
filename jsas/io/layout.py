"""Puts a file's arrays in one row for each ping, from the other layouts that can be told by their shapes."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from jsas.errors import InputError

PER_PING = "sound_speed", "start_time", "beam_heading", "measured", "filled", "transmission"


def _positions(path: Path, name: str, array: np.ndarray, reverse: bool) -> np.ndarray:
    array = np.atleast_2d(array)
    array = array.T if array.shape[0] == 3 and (reverse or array.shape[-1] != 3) else array
    if array.ndim > 3 or array.shape[-1] != 3 or not array.size:
        raise InputError(f"{path}: `{name}` is {array.shape}. It must be (pings, 3), with x, y and z in metres.")
    return array


def _oriented(path: Path, echoes: Any, tx: np.ndarray, rx: np.ndarray, reverse: bool) -> Any:
    """The echoes with their samples last: as they are, or reversed, whichever the positions agree with."""
    counts = [math.prod(track.shape[:-1]) for track in (tx, rx)]

    def fits(shape: tuple[int, ...]) -> bool:
        if len(shape) == 2:
            return set(counts) - {1} <= {shape[0]} and shape[0] in counts
        return counts[0] in (1, shape[0], shape[0] * shape[1]) and counts[1] in (shape[1], shape[0] * shape[1])

    for option in (echoes.T, echoes) if reverse else (echoes, echoes.T):
        if fits(option.shape):
            return option
    if echoes.ndim == 2:
        name, count = ("tx", counts[0]) if counts[0] not in (1, echoes.shape[0]) else ("rx", counts[1])
        raise InputError(
            f"{path}: `echoes` has {echoes.shape[0]} rows, but `{name}` has {count}. Give one row for each ping."
        )
    raise InputError(
        f"{path}: `echoes` is {echoes.shape}, `tx` is {tx.shape} and `rx` is {rx.shape}. For echoes [transmissions, "
        "receivers, samples], give `tx` as (transmissions, 3) and `rx` as (transmissions, receivers, 3)."
        + " Join I and Q into complex numbers."
        * (2 in (echoes.shape[0], echoes.shape[2]))
    )


def by_ping(path: Path, echoes: Any, values: dict[str, np.ndarray]) -> tuple[Any, dict[str, np.ndarray]]:
    """The echoes with their samples last, and the `values` with positions [pings, 3] and one number for each ping.

    MATLAB's h5write reverses every array's axes, which shows in positions that are [3, pings].
    """
    reverse = any(values[name].ndim > 1 and values[name].shape[-1] != 3 for name in ("tx", "rx") if name in values)
    tx, rx = (_positions(path, name, values.get(name, values["tx"]), reverse) for name in ("tx", "rx"))
    if echoes is not None:
        if echoes.ndim == 3 and "rx" not in values and tx.ndim == 2:
            raise InputError(
                f"{path}: `echoes` is {echoes.shape}, so has several receivers, but there is no `rx`. Add it."
            )
        echoes = _oriented(path, echoes, tx, rx, reverse)
    lead: tuple[int, ...] = echoes.shape[:-1] if echoes is not None else (max(tx.size, rx.size) // 3,)
    pings = math.prod(lead)

    def spread(name: str, array: np.ndarray, width: int, along: int) -> np.ndarray:
        if array.size == pings * width:
            flipped = width == 1 and array.ndim == len(lead) == 2 and (array.shape != lead or reverse)
            return (array.T if flipped and array.T.shape == lead else array).reshape(pings, width)
        if array.size not in (width, lead[along] * width):
            count = array.size // width
            raise InputError(f"{path}: `{name}` has {count} values, but `tx` has {pings} pings. Give one for each.")
        rows = array.reshape(-1, width)[(slice(None), None) if along == 0 and len(lead) == 2 else ...]
        return np.broadcast_to(rows, (*lead, width)).reshape(pings, width)

    if len(lead) == 2 and rx.size == 3 * lead[1] < 3 * pings and np.ptp(tx.reshape(-1, 3), axis=0).any():
        # One position for each receiver is a fixed array, unless it was meant as offsets from a moving transmitter.
        size = np.linalg.norm(np.ptp(rx.reshape(-1, 3), axis=0))
        if np.linalg.norm(tx.reshape(-1, 3) - rx.reshape(-1, 3).mean(0), axis=1).max() > size:
            raise InputError(
                f"{path}: `rx` has one position for each receiver, though `tx` moves away from them. If those are "
                "offsets, add `tx` to them. Either way, give `rx` as (transmissions, receivers, 3)."
            )
    spreads = {name: spread(name, values[name], 1, 0)[:, 0] for name in PER_PING if name in values}
    if "velocity" in values:
        if values["velocity"].size % 3 or not values["velocity"].ndim:
            raise InputError(
                f"{path}: `velocity` is {values['velocity'].shape}. Give x, y and z in m/s, once or for each ping."
            )
        spreads["velocity"] = spread("velocity", _positions(path, "velocity", values["velocity"], reverse), 3, 0)
    return echoes, values | spreads | {"tx": spread("tx", tx, 3, 0), "rx": spread("rx", rx, 3, -1)}
