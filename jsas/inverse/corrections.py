"""The ways in which a sonar's geometry may be wrong, and which of them the data can tell apart."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jsas import geometry, tracks
from jsas.grid import Grid
from jsas.pytree import Array, Pytree
from jsas.sonar import Sonar

UNKNOWNS = "sound_speed", "delay", "radius", "height", "centre", "track"
HARMONICS = 12  # the highest in a track's correction


def _shapes(sonar: Sonar) -> tuple[np.ndarray, np.ndarray]:
    """`outward` and `basis`. The basis has nothing that would only move or scale the image."""
    track = np.mean(sonar.world_tracks(), 0)
    if circle := tracks.circle_of(track):
        angle = np.arctan2(*(track[:, :2] - circle[0]).T[::-1])
        start, length = tracks.arc_of(angle)
        along, closed = (angle - start + 1e-9) % (2 * np.pi) / length, length == 2 * np.pi
    else:
        angle = np.full(sonar.pings, np.angle(np.exp(1j * sonar.course()).mean()) - np.pi / 2)
        along = track[:, 1] * np.cos(angle) - track[:, 0] * np.sin(angle)
        along, closed = (along - along.min()) / (np.ptp(along) or 1), False
    outward = np.stack([np.cos(angle), np.sin(angle), 0 * angle], 1)
    orders = np.arange(2, np.clip(sonar.pings // 8, 2, HARMONICS) + 1)
    phases = np.outer(along, orders) * (2 * np.pi if closed else np.pi)
    basis = np.hstack([np.cos(phases), np.sin(phases)]) if closed else np.cos(phases)
    rigid = np.column_stack([np.ones(sonar.pings), outward[:, :2] if circle else along])
    return outward, basis - rigid @ np.linalg.lstsq(rigid, basis)[0]


class Corrections(Pytree):
    """The ways in which a sonar may be wrong.

    Attributes:
      outward: [pings, 3], the horizontal unit vector away from the scene, across the track.
      basis: [pings, n], the smooth shapes that `track` adds along it.
      bounds: the largest size of each unknown, in SI units. For `track`, of each shape's amplitude.
      units: how much of each unknown lengthens a path by about a sixteenth of a wavelength.
    """

    outward: Array
    basis: Array
    bounds: dict[str, Any]
    units: dict[str, Array]

    def physical(self, params: dict[str, Array]) -> dict[str, Array]:
        """Free parameters as bounded corrections."""
        return {k: self.bounds[k] * jnp.tanh(value * self.units[k] / self.bounds[k]) for k, value in params.items()}

    def apply(self, sonar: Sonar, values: Mapping[str, Array]) -> Sonar:
        """The corrected sonar. `centre` moves the axis of rotation across the line of sight; along it is `radius`."""
        sway = (self.basis * values["track"][None]).sum(1) if "track" in values else np.zeros(len(self.basis))
        sideways = self.outward[:, (1, 0, 2)] * np.array([[1, -1, 0]])
        move = self.outward * (sway + values.get("radius", 0))[:, None] + sideways * values.get("centre", 0)
        move += np.array([[0, 0, 1]]) * values.get("height", 0)
        speed, start = sonar.sound_speed + values.get("sound_speed", 0), sonar.start_time - values.get("delay", 0)
        return sonar.replace(tx=sonar.tx + move, rx=sonar.rx + move, sound_speed=speed, start_time=start)

    @classmethod
    def create(cls, sonar: Sonar, grid: Grid, solve: Sequence[str], bounds: Mapping[str, float]) -> "Corrections":
        """For the unknowns in `solve`, with their usual bounds unless others are given."""
        speed = float(np.mean(sonar.sound_speed))
        wavelength = speed / np.mean(sonar.band())
        path = 2 * np.linalg.norm(sonar.world_tracks()[0] - geometry.centre(grid), axis=1).mean()
        step = wavelength / 16
        usual = {"sound_speed": (0.03 * speed, step * speed / path), "delay": (3 * wavelength / speed, step / speed)}
        usual |= {"radius": (2 * wavelength, step / 2), "height": (3 * wavelength, 2 * step)}
        usual |= {"centre": (wavelength, 2 * step), "track": (wavelength / 4, step / 2)}
        return cls(*_shapes(sonar), {k: bounds.get(k, usual[k][0]) for k in solve}, {k: usual[k][1] for k in solve})

    def doubts(self, sonar: Sonar, grid: Grid, values: dict[str, np.ndarray], image: np.ndarray) -> list[str]:
        """Which unknowns change the paths to the bright points alike, once each is free to move, or are at a bound."""
        weights = abs(image.ravel()).astype(float) ** 4 + 1e-300
        chosen = np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(16) + 0.5) / 16)
        points = np.asarray(grid.positions, float).reshape(-1, 3)[chosen]
        looks = [np.linalg.qr(geometry.look_vectors(sonar, point)[:, : len(grid.shape)])[0] for point in points]

        def change(name: str, direction: np.ndarray) -> np.ndarray:
            moved = self.apply(sonar, {name: direction * self.bounds[name]})
            shifts = [geometry.delays(moved, point) - geometry.delays(sonar, point) for point in points]
            return np.concatenate([shift - q @ (q.T @ shift) for shift, q in zip(shifts, looks, strict=True)])

        effects = {
            name: np.stack([change(name, d) for d in np.eye(value.size).reshape(-1, *value.shape)], 1)
            for name, value in values.items()
        }
        period = float(sonar.sample_rate) / np.mean(sonar.band())
        faint = [name for name, effect in effects.items() if np.sqrt((effect**2).mean(0)).max() < period / 10]
        spans = {name: np.linalg.qr(effect)[0] for name, effect in effects.items() if name not in faint}
        alike = [
            pair
            for pair in itertools.combinations(spans, 2)
            if np.linalg.norm(spans[pair[0]].T @ spans[pair[1]], 2) > 0.98
        ]
        return (
            [f"{name} hardly changes the focus here, so the data do not decide it" for name in faint]
            + [f"the data cannot tell {a} from {b}: trust only their joint effect" for a, b in alike]
            + [
                f"{k} is at its bound: check the logged value"
                for k, v in values.items()
                if abs(v).max() > 0.9 * self.bounds[k]
            ]
        )
