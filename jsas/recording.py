"""Data, together with the sonar that made it."""

import numpy as np
from jaxtyping import Bool, Inexact

from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array, Pytree, brief, traced
from jsas.sonar import Sonar
from jsas.weighting import Weighting


def _mask(mask: Array, pings: int) -> Array:
    mask = mask if hasattr(mask, "dtype") else np.asarray(mask)
    if mask.shape != (pings,) or not (mask.dtype == bool or traced(mask) or np.isin(mask, (0, 1)).all()):
        raise InputError(f"the mask of pings is {brief(mask)}. Give one true or false for each of the {pings}.")
    return mask.astype(bool)


class Recording(Pytree):
    """Echoes and their sonar.

    Attributes:
      echoes: real or complex. From `jsas.io.open_recording` it stays on disk, and has only
        `shape`, `dtype` and indexing by rows.
      sonar: the sonar.
      measured: the other rows' values are ignored.
      filled: the measured pings that were in fact predicted. Fits leave them out.
    """

    echoes: Inexact[Array, "pings samples"]
    sonar: Sonar
    measured: Bool[Array, " pings"]
    filled: Bool[Array, " pings"] | None = None

    @classmethod
    def create(cls, echoes: Array, sonar: Sonar) -> "Recording":
        """A recording with every ping measured."""
        return cls(echoes, sonar, np.ones(sonar.pings, bool)).checked()

    def checked(self) -> "Recording":
        """Itself, if its shapes agree and its sonar is finite. The tasks examine its echoes."""
        echoes, measured = (x if hasattr(x, "dtype") else np.asarray(x) for x in (self.echoes, self.measured))
        if echoes.shape != (shape := (self.sonar.pings, self.sonar.samples)) or echoes.dtype.kind not in "iufc":
            raise InputError(f"`echoes` is {brief(echoes)}, but the sonar has {shape[0]} pings of {shape[1]} samples.")
        if self.sonar.basebanded and echoes.dtype.kind != "c":
            raise InputError("a carrier or a complex pulse means basebanded data, but `echoes` is real. Correct one.")
        self.sonar.check_finite()
        return self.replace(echoes=echoes, measured=_mask(measured, shape[0]))

    def __repr__(self) -> str:
        known = isinstance(self.measured, np.ndarray)
        return f"Recording({brief(self.echoes)}, {self.measured.sum() if known else '?'} measured, {self.sonar})"

    def select(self, pings: Array) -> "Recording":
        """Only some pings, given as indices, a mask or a slice."""
        filled = None if self.filled is None else self.filled[pings]
        return Recording(self.echoes[pings], self.sonar.select(pings), self.measured[pings], filled)

    def keeping(self, kept: Array) -> "Recording":
        """The same recording, with the pings outside the mask `kept` [pings] counted as not measured."""
        return self.replace(measured=self.measured & _mask(kept, self.sonar.pings))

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
      weighting: of those pings, or None if they were simply summed.
    """

    values: Inexact[Array, " *shape"]
    grid: Grid
    sonar: Sonar | None = None
    mask: Bool[Array, " *shape"] | None = None
    weighting: Weighting | None = None

    @classmethod
    def bare(cls, values: Array) -> "Image":
        """An array whose axes only count its pixels."""
        return cls(values, Grid.from_axes(*(np.arange(n) for n in values.shape[::-1])))

    def checked(self) -> "Image":
        """Itself, if it has its grid's shape, and is finite within its mask."""
        if {np.shape(self.values), np.shape(self.values if self.mask is None else self.mask)} != {self.grid.shape}:
            raise InputError(
                f"the image is {np.shape(self.values)} and its grid {self.grid.shape}. They and any mask must agree."
            )
        if (
            not traced(self)
            and not np.isfinite(self.values)[... if self.mask is None else np.asarray(self.mask, bool)].all()
        ):
            raise InputError("the image has NaNs or infinities. Mark those pixels false in `mask`.")
        return self

    @property
    def placed(self) -> bool:
        """Whether its axes are in metres. Those of a bare array only count its pixels."""
        return bool(self.sonar or self.grid.frame) or not np.array_equal(self.grid.x, np.arange(len(self.grid.x)))
