"""A small copy of a large image, to draw, made a panel at a time."""

import math
from typing import Any

import numpy as np

from jsas.recording import Image

MOST = 2**21  # pixels: more than a figure can show


class Overview:
    """The RMS magnitude over blocks of pixels. It takes all but its values from `like`."""

    def __init__(self, like: Image) -> None:
        self.like, shape, self.step = like, like.grid.shape, 1
        while math.prod(-(-n // self.step) for n in shape) > MOST:
            self.step += 1
        self.power = np.zeros([-(-n // self.step) for n in shape])

    @classmethod
    def of(cls, former: Any) -> Image:
        """Of the image that `tasks.panels` forms."""
        overview = cls(former.image(None))
        for panel in former.panels:
            overview.add(panel, former(panel))
        return overview.image()

    def add(self, panel: tuple[slice, ...], values: np.ndarray) -> None:
        """Takes in part of the image."""
        power, blocks = np.square(abs(values), dtype=float), []
        for axis, own in enumerate(panel):
            blocks.append(slice(own.start // self.step, -(-own.stop // self.step)))
            starts = (np.arange(blocks[-1].start, blocks[-1].stop) * self.step - own.start).clip(0)
            power = np.add.reduceat(power, starts, axis) if self.step > 1 else power
        self.power[tuple(blocks)] += power

    def image(self) -> Image:
        """So far."""
        starts = [np.arange(0, n, self.step) for n in self.like.grid.shape]
        counts = np.ix_(*(np.diff(own, append=n) for own, n in zip(starts, self.like.grid.shape, strict=True)))
        grid = self.like.grid.part(*(own + (self.step - 1) / 2 for own in starts)) if self.step > 1 else self.like.grid
        return self.like.replace(values=np.sqrt(self.power / math.prod(counts)), grid=grid, mask=None)
