"""The usual level of an image, overall and against range, to which its pictures are referred. On the host."""

import math
from typing import Any

import numpy as np

from jsas.errors import InputError
from jsas.grid import Relief
from jsas.recording import Image

SAMPLE = 2**19  # pixels from which levels are estimated
BINS = 48  # across the swath


def _sampled(image: Image) -> Image:
    """The magnitudes of evenly spread pixels of a flat image, whose values may be on disk."""
    if len(image.grid.shape) != 2:
        raise InputError("this is a volume. Levelling and delivering are for a flat image.")
    step = math.ceil(math.sqrt(math.prod(image.grid.shape) / SAMPLE))
    grid = image.grid.part(*(np.arange(0, n, step) for n in image.grid.shape))
    return Image(abs(np.asarray(image.values[::step, ::step])), grid, image.sonar)


def median(sizes: np.ndarray) -> float:
    """Of the magnitudes that are not zero, since no ping saw those that are; 1 if there are none."""
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


def _profile(sample: Image) -> Relief:
    """The gain that evens out the median magnitude against distance from the track."""
    from scipy import ndimage, spatial

    if sample.sonar is None:
        raise InputError("this image does not carry its sonar, so has no range to level it by. Leave `level=True` out.")
    sizes, track = np.asarray(sample.values), np.unique(sample.sonar.world("tx")[:, :2], axis=0)
    distances = spatial.KDTree(track[:: -(-len(track) // 2**14)]).query(sample.grid.positions[..., :2])[0]
    slants, (near, far) = (
        np.hypot(distances, sample.grid.positions[..., 2] - sample.sonar.tx[:, 2].mean()),
        sample.sonar.ranges(),
    )
    seen, gain = (sizes > 0) & (near <= slants) & (slants <= far), np.ones(sizes.shape)  # beyond, echoes are cut short
    if seen.sum() >= 20 * BINS:
        bins = np.array_split(distances[seen].argsort(), BINS)
        middles, levels = (
            np.array([np.median(own[k]) for k in bins]) for own in (distances[seen], np.log(sizes[seen]))
        )
        levels = np.pad(levels, 6, "reflect", reflect_type="odd")  # so that the ends keep their slope
        levels = ndimage.gaussian_filter1d(ndimage.median_filter(levels, 5), 1)[6:-6]
        gain = np.exp(np.median(levels) - np.interp(distances, middles, levels))
    return Relief(sample.grid.x, sample.grid.y, gain.astype(np.float32)).settled()


class Levels:
    """Gives an image's rows, a band at a time, as they are or `level` from near range to far. `median` is of those."""

    def __init__(self, image: Image, level: bool = False) -> None:
        self.image, sample = image, _sampled(image)
        self.gain = _profile(sample) if level else None
        self.median = median(np.asarray(sample.values) * (self.gain.heights if self.gain else 1))

    def __getitem__(self, part: tuple[slice, slice]) -> Any:
        values = np.asarray(self.image.values[part])
        if self.gain is None:
            return values
        indices = (np.arange(*own.indices(n)) for own, n in zip(part, self.image.grid.shape, strict=True))
        return values * self.gain.under(self.image.grid.part(*indices)).astype(np.float32)


def levelled(image: Image) -> Image:
    """With the same median magnitude at every distance from the track. A unit scatterer then no longer reads 1."""
    return image.replace(values=Levels(image, True)[:, :])
