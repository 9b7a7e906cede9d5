"""What goes to and comes from a chart: grey pictures, GeoTIFF, and height maps."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jsas.errors import InputError
from jsas.grid import Grid
from jsas.io import sources, writing
from jsas.io.files import local, reading
from jsas.recording import Image
from jsas.signal.levels import Levels

TIFF, TILE = (".tif", ".tiff"), 256
BELOW = 0.4  # the share of a grey picture's range that lies below the median


def _tiles(levels: Levels) -> Iterator[tuple[int, int, np.ndarray]]:
    """Magnitudes, and their row and column in a picture whose top is the highest y and whose left is the lowest x."""
    shape, flips = levels.image.grid.shape, (levels.image.grid.pitch[0] > 0, levels.image.grid.pitch[1] < 0)
    for row in range(0, shape[0], TILE):
        for column in range(0, shape[1], 16 * TILE):
            ends = ((row, min(row + TILE, shape[0])), (column, min(column + 16 * TILE, shape[1])))
            y, x = (
                slice(n - b, n - a) if flip else slice(a, b) for (a, b), n, flip in zip(ends, shape, flips, strict=True)
            )
            sizes = abs(levels[y, x])[:: 1 - 2 * int(flips[0]), :: 1 - 2 * int(flips[1])].astype(np.float32)
            for k in range(0, sizes.shape[1], TILE):
                yield row, column + k, sizes[:, k : k + TILE]


def write_picture(
    path: str | Path,
    image: Image,
    decibels: float = 40,
    *,
    level: bool = False,
    kind: str = "picture",
    overwrite: bool = False,
) -> None:
    """Writes a grey PNG with one pixel for each of the image's, over a range in dB about the median magnitude."""
    from PIL import Image as Pictures

    if math.prod(image.grid.shape) > 2**31:
        raise InputError(f"{path} would have over 2³¹ pixels, too many for a PNG. Write a .tif instead.")
    levels, grey = Levels(image, level), np.empty(image.grid.shape, np.uint8)
    for row, column, sizes in _tiles(levels):
        share = 20 * np.log10(sizes / np.float32(levels.median) + 1e-30) / decibels + BELOW
        grey[row : row + TILE, column : column + TILE] = np.rint(255 * share.clip(0, 1))
    with writing.replacing(path, kind, overwrite) as file:
        Pictures.fromarray(grey).save(file, "png", compress_level=1)


def _transform(grid: Grid) -> list[float]:
    """The 4 × 4 matrix from a picture's (column, row), counted from its top left corner, to world coordinates."""
    (low, high), (down, across) = grid.world_bounds(), np.abs(grid.pitch)
    points = np.array([low[0] - across / 2, high[1] + down / 2, 0]) + np.array(
        [[0, 0, 0], [across, 0, 0], [0, -down, 0]]
    )
    turn = np.exp(1j * float(grid.frame.angle if grid.frame else 0))
    corner, column, row = (
        (grid.frame.to_world(points[0]) if grid.frame else points[0]),
        across * turn,
        -1j * down * turn,
    )
    return [column.real, row.real, 0, corner[0], column.imag, row.imag, 0, corner[1], 0, 0, 0, 0, 0, 0, 0, 1]


def write_geotiff(
    path: str | Path,
    image: Image,
    epsg: int | None = None,
    *,
    level: bool = False,
    kind: str = "map",
    overwrite: bool = False,
) -> None:
    """Writes the magnitudes as float32, with 0 for no data. `epsg` names the projection that x and y are metres of."""
    import tifffile

    if not image.placed or min(image.grid.shape) < 2:
        raise InputError(f"{path} cannot be placed: the image has no axes in metres. Use one that `jsas image` wrote.")
    if epsg is not None and (not 2000 <= epsg <= 32766 or 4000 <= epsg < 4400):
        raise InputError(
            f"`epsg={epsg}` is not a projection in metres. Give the track's own, such as 32633 for UTM 33N."
        )
    levels = Levels(image, level)
    # GeoTIFF's keys: the model is projected; a pixel is an area; and which projection that is.
    keys = [(1024, 1), (1025, 1), (3072, epsg)] if epsg else [(1025, 1)]
    directory = [1, 1, 0, len(keys), *(number for key, value in keys for number in (key, 0, 1, value))]
    tags: Any = [
        (34264, "d", 16, _transform(image.grid), True),
        (34735, "H", len(directory), directory, True),
        (42113, "s", 0, "0", True),
    ]
    settings: dict[str, Any] = {"shape": image.grid.shape, "dtype": np.float32, "tile": (TILE, TILE), "metadata": None}
    with writing.replacing(path, kind, overwrite) as file:
        tiles = (np.ascontiguousarray(sizes) for _, _, sizes in _tiles(levels))
        tifffile.imwrite(file, tiles, extratags=tags, bigtiff=math.prod(image.grid.shape) > 2**29, **settings)


def _raster(path: Path, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The heights within some bounds [2, 2], and the matrix [2, 3] from (x, y, 1) to their row and column."""
    if path.suffix.lower() not in TIFF:
        with sources.opened(path) as source:
            image = None if "tx" in source.known else source.image("heights")
        if (
            image is None
            or np.iscomplexobj(image.values)
            or len(image.grid.shape) != 2
            or not image.placed
            or image.grid.frame
            or min(image.grid.shape) < 2
        ):
            raise InputError(
                f"{path} is no height map. Give a GeoTIFF, or a real matrix [y, x] with axes `x` and `y`, in metres."
            )
        (x, y, _), (down, across) = image.grid.world_axes(), image.grid.pitch
        heights = np.where(True if image.mask is None else image.mask, np.asarray(image.values).real, np.nan)
        return heights, np.array([[0, 1 / down, -y[0] / down], [1 / across, 0, -x[0] / across]])
    try:
        import rasterio
    except ImportError as error:
        raise InputError(f"reading {path} needs rasterio. Install jsas with its `geo` extra.") from error
    with reading(path, "GeoTIFF"), rasterio.open(path) as file:
        matrix = np.reshape(~file.transform, (3, 3))[[1, 0]] - [0, 0, 0.5]
        places = matrix @ np.array([(x, y, 1) for x in bounds[:, 0] for y in bounds[:, 1]]).T
        first, last = (np.clip(own, 0, file.shape).astype(int) for own in (places.min(1) - 2, places.max(1) + 3))
        heights = file.read(1, window=tuple(zip(first, last, strict=True)), masked=True).astype(float).filled(np.nan)
        return heights * file.scales[0] + file.offsets[0], matrix - np.outer(first, [0, 0, 1])


def draped(grid: Grid, path: str | Path) -> Grid:
    """The grid laid on the heights in a GeoTIFF, or in a file of arrays with `x` and `y`. They are in m, with z up."""
    from scipy import ndimage

    corners = grid.corners()[:, :2]
    heights, matrix = _raster(local(path), np.stack([corners.min(0), corners.max(0)]))
    # Nodes along the grid's own axes, four to each of the map's cells.
    steps = np.maximum(0.25 / abs(matrix[:, :2]).max() / (np.abs(grid.pitch[-2:]) + 1e-30), 1)
    counts = np.ceil((np.array(grid.shape[-2:]) - 1) / steps).astype(int) + 1
    nodes = grid.resampled([*counts[::-1], *grid.shape[:-2]]).replace(z=0.0, relief=None)
    places = np.moveaxis(np.asarray(nodes.positions)[..., :2] @ matrix[:, :2].T + matrix[:, 2], -1, 0)
    inside = all(own.min() >= -0.51 and own.max() <= n - 0.49 for own, n in zip(places, heights.shape, strict=True))
    if not inside or not np.isfinite(found := ndimage.map_coordinates(heights, places, order=1, mode="nearest")).all():
        raise InputError(
            f"{path} does not give a height everywhere under the grid, which is about "
            f"({corners[:, 0].mean():.9g}, {corners[:, 1].mean():.9g}). Fill its gaps, "
            "narrow the grid, or check that it has the track's coordinates."
        )
    return grid.draped(found, nodes.x, nodes.y)
