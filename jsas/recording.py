"""Data, together with the sonar that made it."""

import numpy as np

from jsas.grid import Grid
from jsas.pytree import Array, Pytree
from jsas.sonar import Sonar


class Recording(Pytree):
    """Echoes and their sonar.

    Attributes:
      echoes: [pings, samples], real or complex. From `jsas.io.open_recording` it stays on disk, and has only
        `shape`, `dtype` and indexing by rows.
      sonar: the sonar.
      measured: [pings] of bool. The other rows' values are ignored.
      filled: [pings] of bool, or None: the measured pings that were in fact predicted. Fits leave them out.
    """

    echoes: Array
    sonar: Sonar
    measured: Array
    filled: Array | None = None

    @classmethod
    def create(cls, echoes: Array, sonar: Sonar) -> "Recording":
        """A recording with every ping measured."""
        return cls(echoes, sonar, np.ones(sonar.pings, bool))

    def select(self, pings: Array) -> "Recording":
        """Only some pings, given as indices, a mask or a slice."""
        filled = None if self.filled is None else self.filled[pings]
        return Recording(self.echoes[pings], self.sonar.select(pings), self.measured[pings], filled)

    def keeping(self, kept: Array) -> "Recording":
        """The same recording, with the pings outside the mask `kept` [pings] counted as not measured."""
        return self.replace(measured=self.measured & kept)

    def unfilled(self) -> "Recording":
        """With only the pings that were really heard. Held-out error on predicted ones would flatter any fit."""
        return self if self.filled is None else self.keeping(~self.filled).replace(filled=None)


class Image(Pytree):
    """An image or a volume.

    Attributes:
      values: complex or real, of the grid's shape.
      grid: its pixel centres.
      sonar: the pings that made it, if they are known.
      mask: the pixels that hold data, or None for all.
    """

    values: Array
    grid: Grid
    sonar: Sonar | None = None
    mask: Array | None = None

    @classmethod
    def bare(cls, values: Array) -> "Image":
        """An array whose axes only count its pixels."""
        return cls(values, Grid.from_axes(*(np.arange(n) for n in values.shape[::-1])))

    @property
    def placed(self) -> bool:
        """Whether its axes are in metres. Those of a bare array only count its pixels."""
        return self.sonar is not None or not np.array_equal(self.grid.x, np.arange(len(self.grid.x)))
