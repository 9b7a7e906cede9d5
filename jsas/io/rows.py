"""Echoes that stay where they are, and are read and checked only as their rows are asked for."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from jsas.errors import InputError
from jsas.io.files import reading


@dataclasses.dataclass(frozen=True)
class Rows:
    """[pings, samples], with only `shape`, `dtype` and indexing by rows. Pings that are not measured read as zero.

    Attributes:
      source: [pings, samples] or [transmissions, receivers, samples], to be sliced along its first axis.
      first: [pings], the sample at which each row starts.
      samples: how many are kept from there.
      option: the reading option that drops single pings.
    """

    path: Path
    source: Any
    measured: np.ndarray
    first: np.ndarray
    samples: int
    option: str = "drop"

    @property
    def shape(self) -> tuple[int, int]:
        """(pings, samples)."""
        return len(self.measured), self.samples

    @property
    def dtype(self) -> np.dtype:
        """Floating point, and wide enough for the file's values."""
        return np.result_type(self.source.dtype, np.float32)

    def _run(self, start: int, stop: int) -> np.ndarray:
        each, first = math.prod(self.source.shape[1:-1]), self.first[start:stop]
        columns = slice(first.min(), first.max() + self.samples)
        block = self.source[
            slice(start // each, -(-stop // each)), *[slice(None)] * (len(self.source.shape) - 2), columns
        ]
        block = block.reshape(-1, block.shape[-1])[start % each :][: stop - start]
        if (first == first[0]).all():
            return block
        return np.take_along_axis(block, (first - first.min())[:, None] + np.arange(self.samples), 1)

    def __getitem__(self, rows: Any) -> np.ndarray:
        """The rows, given as indices, a mask or a slice; and after those, perhaps a slice of samples."""
        if isinstance(rows, tuple):
            first, last, _ = rows[1].indices(self.samples)
            return dataclasses.replace(self, first=self.first + first, samples=last - first)[rows[0]]
        rows = np.arange(*rows.indices(len(self.measured))) if isinstance(rows, slice) else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else np.where(rows < 0, rows + len(self.measured), rows)
        wanted, back = np.unique(rows, return_inverse=True)
        block, slots = np.zeros((len(wanted), self.samples), self.dtype), np.flatnonzero(self.measured[wanted])
        with reading(self.path, "a recording"):
            for run in np.split(slots, np.flatnonzero(np.diff(wanted[slots]) > 1) + 1) if len(slots) else ():
                block[run[0] : run[-1] + 1] = self._run(wanted[run[0]], wanted[run[-1]] + 1)
        if not (sound := np.isfinite(block.view(block.real.dtype)).all(1)).all():
            bad = wanted[~sound].tolist()
            raise InputError(
                f"{self.path}: `echoes` has a NaN or an infinity in row {bad[0]}. "
                f"Mark such pings false in `measured`, or leave them out with "
                f"`{self.option}={','.join(map(str, bad[:200]))}`."
            )
        return block if np.array_equal(wanted, rows) else block[back]
