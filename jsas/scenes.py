"""Built-in scenes of our own making. Each is a function of position on [-1, 1]², so it can be drawn at any size."""

from collections.abc import Callable, Sequence

import numpy as np

from jsas.errors import InputError

Plane = np.ndarray  # positions as x + iy
FINE = 4  # samples along each side of a pixel


def _box(z: Plane, centre: complex, width: float, height: float, degrees: float = 0.0) -> np.ndarray:
    local = (z - centre) * np.exp(-1j * np.deg2rad(degrees))
    return (abs(local.real) < width / 2) & (abs(local.imag) < height / 2)


def _waves(z: Plane, rng: np.random.Generator, cycles: float, count: int = 24) -> np.ndarray:
    """A smooth random surface of unit variance, with about this many cycles in a unit."""
    vectors, phases = cycles * (rng.normal(size=count) + 1j * rng.normal(size=count)), rng.random(count)
    waves = (np.cos(2 * np.pi * ((z * k).real + phase)) for k, phase in zip(vectors, phases, strict=True))
    return sum(waves, np.zeros(z.shape)) * np.sqrt(2 / count)


def _target(z: Plane, _: np.random.Generator) -> np.ndarray:
    """A Siemens star, and groups of three bars that grow finer."""
    star = z - (-0.35 + 0.3j)
    scene = (abs(star) < 0.5) & (np.sin(12 * np.angle(star)) > 0)
    for k, period in enumerate(0.14 * 0.72 ** np.arange(4)):
        for bar in (-1, 0, 1):
            scene |= _box(z, complex(-0.62 + 0.42 * k + bar * period, -0.6), period / 2, 0.36)
            scene |= _box(z, complex(0.6, 0.66 - 0.4 * k + 0.04 * k**2 + bar * period), 0.36, period / 2)
    return 1.0 * scene


def _rocks(z: Plane, rng: np.random.Generator) -> np.ndarray:
    """Rocks, each brightest at its rim, beside a frame with cross-members."""
    scene = np.zeros(z.shape)
    for k in range(9):
        local = z - 0.66 * np.exp(2j * np.pi * (k + 0.5 * rng.random()) / 9) * rng.uniform(0.9, 1.1)
        lumps = sum(rng.uniform(0, 0.3 / n) * np.cos(n * np.angle(local) + rng.uniform(0, 7)) for n in (2, 3, 5))
        depth = rng.uniform(0.06, 0.15) * (1 + lumps) - abs(local)
        scene = np.maximum(scene, rng.uniform(0.5, 0.9) * (depth > 0) * np.where(depth < 0.025, 1, 0.3))
    frame = _box(z, 0, 0.7, 0.42, 25) & ~_box(z, 0, 0.64, 0.36, 25)
    for offset in (-0.11, 0.11):
        frame |= _box(z, offset * np.exp(1j * np.deg2rad(25)), 0.025, 0.4, 25)
    return np.maximum(scene, frame)


def _ripples(z: Plane, rng: np.random.Generator) -> np.ndarray:
    """A patch of sand ripples with grain, fading out before the edge."""
    crests = 0.5 + 0.5 * np.sin(2 * np.pi * 4.5 * (z * np.exp(0.4j)).real + 1.6 * _waves(z, rng, 0.5))
    return (0.1 + 0.8 * crests**3) * (1 + 0.2 * _waves(z, rng, 7, 48)).clip(0) * ((0.95 - abs(z)) / 0.15).clip(0, 1)


def _can(z: Plane, _: np.random.Generator) -> np.ndarray:
    """The rim of a can, off centre, with its ring-pull."""
    centre = 0.25 - 0.15j
    return 1.0 * (abs(abs(z - centre) - 0.33) < 0.015) + 0.5 * (abs(abs(z - centre - 0.12j) - 0.07) < 0.012)


def _seabed(z: Plane, rng: np.random.Generator) -> np.ndarray:
    """Rippled sand and a patch of mud, with boulders and a pipe whose shadows fall towards +y."""
    scene = 0.1 * (1 + 0.4 * np.sin(2 * np.pi * 12 * (z * np.exp(1.1j)).real + 2 * _waves(z, rng, 0.7)))
    scene *= 1 - 0.7 / (1 + np.exp(-4 * (_waves(z, rng, 0.5) - 1)))
    shapes = [(complex(*rng.uniform(-0.8, 0.6, 2)), *rng.uniform(0.025, 0.06, 2)) for _ in range(6)]
    for centre, width, depth in [*shapes, (0.1 - 0.3j, 0.25, 0.02)]:
        x, y = (z - centre).real / width, (z - centre).imag / depth
        scene = np.where((abs(x) < 1) & (y > 0) & (x**2 + (y * depth / 0.25) ** 2 < 1), 0, scene)
        scene = np.where(x**2 + y**2 < 1, 0.6 - 0.4 * y, scene)
    return scene


_SHAPES: dict[str, Callable] = {"target": _target, "rocks": _rocks, "ripples": _ripples, "can": _can, "seabed": _seabed}
NAMES = "points", *_SHAPES


def make(name: str, pixels: Sequence[int] = (129, 129), seed: int = 0) -> np.ndarray:
    """A scene [ny, nx] with values from 0 to 1, for `pixels` = (nx, ny).

    >>> int(make("points").astype(bool).sum())
    25
    """
    rng, (nx, ny) = np.random.default_rng(seed), pixels
    if name == "points":
        scene = np.zeros((ny, nx))
        rows, columns = (rng.uniform(0.1, 0.9, (2, 25)) * [[ny], [nx]]).astype(int)
        scene[rows, columns] = rng.uniform(0.4, 1, 25)
    elif name in _SHAPES:
        fine = FINE if nx * ny <= 512**2 else 1
        x, y = ((np.arange(fine * n) + 0.5) / (fine * n) * 2 - 1 for n in (nx, ny))
        scene = _SHAPES[name](x + 1j * y[:, None], rng).reshape(ny, fine, nx, fine).mean((1, 3))
    else:
        raise InputError(f"there is no built-in scene '{name}'. Choose from {', '.join(NAMES)}.")
    return (scene / max(scene.max(), 1e-30)).astype(np.float32)
