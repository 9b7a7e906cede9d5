"""Pings lost as they really are. Each function gives the mask [pings] of those kept, for `Recording.keeping`."""

from collections.abc import Sequence

import numpy as np

from jsas.errors import InputError
from jsas.sonar import Sonar


def firings(sonar: Sonar) -> np.ndarray:
    """The transmission [pings] that each is lost with, so `every(count, step)[firings(sonar)]` keeps whole ones.

    If there is only one, each ping counts as its own.
    """
    numbers = sonar.transmissions()
    return numbers if numbers.any() else np.arange(sonar.pings)


def every(pings: int, step: int) -> np.ndarray:
    """The first ping and every `step`th after it. The step need not divide the count.

    >>> every(7, 3).astype(int)
    array([1, 0, 0, 1, 0, 0, 1])
    """
    return np.arange(pings) % step == 0


def at_random(pings: int, lost: float, seed: int = 0) -> np.ndarray:
    """All but a share `lost`, drawn at random."""
    return np.random.default_rng(seed).permutation(pings) >= round(lost * pings)


def arc(angles: np.ndarray, first: float, last: float) -> np.ndarray:
    """Part of a circle: the pings whose angles lie counter-clockwise from `first` up to `last`, all in degrees."""
    return (angles - first + 1e-6) % 360 < ((last - first) % 360 or 360 * (last != first))


def gap(angles: np.ndarray, first: float, last: float) -> np.ndarray:
    """All but an `arc`."""
    return ~arc(angles, first, last)


def without(pings: int, corrupt: Sequence[int], name: str = "ping") -> np.ndarray:
    """All but those listed, counting from 0."""
    if outside := [ping for ping in corrupt if not 0 <= ping < pings]:
        raise InputError(f"there is no {name} {outside[0]} to drop. They are numbered from 0 to {pings - 1}.")
    return ~np.isin(np.arange(pings), corrupt)
