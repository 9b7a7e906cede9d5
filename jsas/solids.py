"""Built-in solids of our own making, about 8 cm across and centred on zero. Each is a signed distance, m."""

from collections.abc import Callable

import numpy as np

from jsas.errors import InputError
from jsas.grid import Grid
from jsas.surface import Mesh

HALF = 0.05  # each lies within a cube of this half side, m


def _length(*parts: np.ndarray) -> np.ndarray:
    return np.sqrt(sum(own**2 for own in parts))


def _box(*past: np.ndarray) -> np.ndarray:
    """From how far a point lies past each pair of faces."""
    return _length(*(own.clip(0) for own in past)) + np.minimum(np.maximum.reduce(past), 0)


def _joined(*parts: np.ndarray) -> np.ndarray:
    """With fillets of about 2 mm."""
    return -0.002 * np.logaddexp.reduce([-own / 0.002 for own in parts])


def _tilted(y: np.ndarray, z: np.ndarray, degrees: float) -> tuple[np.ndarray, np.ndarray]:
    turned = (y + 1j * z) * np.exp(1j * np.deg2rad(degrees))
    return turned.real, turned.imag


def _ring(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    y, z = _tilted(y, z, 60)
    return _length(_length(x, y) - 0.029, z) - 0.011


def _cup(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    y, z = _tilted(y, z, 55)
    return (
        _joined(_box(abs(_length(x, y) - 0.027), abs(z) - 0.016), _box(_length(x, y) - 0.025, abs(z + 0.016))) - 0.006
    )


def _bracket(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    y, z = _tilted(y, z, 25)
    foot, back = (_box(abs(a + 0.02) - 0.004, abs(b) - 0.026, abs(z) - 0.014) for a, b in ((x, y), (y, x)))
    return _joined(foot, back) - 0.005


def _dumbbell(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    x, z = _tilted(x, z, 20)
    return _joined(
        _length(x - 0.026, y, z) - 0.02, _length(x + 0.03, y, z) - 0.015, _box(abs(x) - 0.03, _length(y, z)) - 0.008
    )


_SOLIDS: dict[str, Callable] = {"sphere": lambda *point: _length(*point) - 0.03, "ring": _ring, "cup": _cup}
_SOLIDS |= {"bracket": _bracket, "dumbbell": _dumbbell}
NAMES = tuple(_SOLIDS)


def distance(name: str, points: np.ndarray) -> np.ndarray:
    """From points [..., 3] to the surface; negative inside.

    >>> float(distance("sphere", np.zeros(3)))
    -0.03
    """
    if name not in _SOLIDS:
        raise InputError(f"there is no built-in solid '{name}'. Choose from {', '.join(NAMES)}.")
    return _SOLIDS[name](*np.moveaxis(np.asarray(points, float), -1, 0))


def mesh(name: str, voxels: int = 64) -> Mesh:
    """Its surface, from so many voxels along each side of that cube."""
    grid = Grid.from_extent((-HALF, HALF), (-HALF, HALF), (voxels,) * 3, (-HALF, HALF))
    return Mesh.of_distance(distance(name, np.asarray(grid.positions)), grid)
