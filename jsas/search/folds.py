"""Which data to hold out."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Inexact, Int

from jsas.errors import InputError
from jsas.pytree import Array

SHARE = 6  # one group in this many is held out at a time
ENOUGH = 20  # held-out groups, over all folds, to give a standard error


class Folds(NamedTuple):
    """Each array is broadcast against the data.

    Attributes:
      held: for each fold, 1 where the data are held out.
      groups: numbers from 0 for the parts of the data whose errors are independent.
      known: for each fold, a part of the data that is already accounted for.
    """

    held: Float[np.ndarray, "folds ..."]
    groups: Int[np.ndarray, "..."]
    known: Inexact[Array, "folds ..."] | None = None


def of_groups(groups: Int[np.ndarray, " rows"], run: int = 1, seed: int = 0) -> Folds:
    """Holds out whole groups of rows [rows, n], numbered in order from 0; -1 marks padding.

    They are held out singly and evenly spread, or to resemble a gap, `run` in a row.
    """
    count = int(groups.max()) + 1
    if count < SHARE:
        raise InputError(f"only {count} pings are measured: too few to hold some out. At least {SHARE} are needed.")
    if run <= 1:
        starts = seed + 3 + np.array([0, 2, 4])[: int(np.clip(round(ENOUGH * SHARE / count), 1, 3))]
        held = (groups + starts[:, None]) % SHARE == 0
    else:
        run = min(run, count // 3)
        period = run * max(count // run // max(count // run // SHARE, 1), 3)  # so about a sixth is held out
        starts = ((np.arange(3) + (0.5 + 0.618 * seed) % 1) / 3 * (period - run)).astype(int)
        held = (groups - starts[:, None]) % period < run
    return Folds((held & (groups >= 0)).astype(np.float32)[..., None], groups.clip(0)[:, None])


def of_patches(shape: tuple[int, ...], seed: int = 0) -> Folds:
    """Holds out a tenth of a spectrum in patches two bins wide, sparing the lowest, which nothing could predict."""
    coarse = [-(-n // 2) for n in shape]
    patches = np.arange(np.prod(coarse)).reshape(coarse)[np.ix_(*(np.arange(n) // 2 for n in shape))]
    held = (np.random.default_rng(seed).permutation(patches.max() + 1) % 10 == 0)[patches]
    held[np.ix_(*(abs(np.fft.fftfreq(n)) <= 0.04 for n in shape))] = False
    return Folds(held[None].astype(np.float32), patches)
