"""Simulated recordings, as a real receiver would make them."""

from typing import Any

import jax
import numpy as np

from jsas import geometry, parallel, scenes, waveform
from jsas.grid import Grid
from jsas.operators import sums
from jsas.pytree import Array
from jsas.recording import Recording
from jsas.signal import pings as loading
from jsas.sonar import Sonar, circular_track


def turntable(
    pings: int = 360, height: float = 0.25, duration: float = 1e-3, band: tuple = (30e3, 10e3), **more: Any
) -> Sonar:
    """The papers' rig: monostatic, on a circle of 0.85 m, in air, sampled at 100 kHz. `more` goes to `Sonar.create`."""
    pulse = waveform.lfm(band[0], band[1], duration)
    settings = {"tx": circular_track(pings, height=height), "samples": max(1000, len(pulse) + 800), **more}
    return Sonar.create(pulse=pulse, sample_rate=100e3, **settings)


def samples_needed(sonar: Sonar, grid: Grid) -> int:
    """The shortest record that holds every echo from the grid whole."""
    return int(np.ceil(geometry.reach(sonar, grid)[1].max())) + len(sonar.pulse) + 1


def record(scene: Array, grid: sums.Where, sonar: Sonar, snr: float | None = None, seed: int = 0) -> Recording:
    """The scene's echoes: real unless the sonar is basebanded, with white noise `snr` dB below their mean power."""
    echoes = np.empty((sonar.pings, sonar.samples), np.complex64 if sonar.basebanded else np.float32)
    for rows in loading.blocks(np.arange(sonar.pings), sonar.samples):
        block = parallel.to_host(
            sums.simulate(
                scene if np.ndim(scene) < len(np.shape(getattr(grid, "positions", grid))) else scene[rows],
                grid,
                sonar.select(rows),
            )
        )
        echoes[rows] = block if sonar.basebanded else block.real
    if snr is not None:
        noise = np.asarray(jax.random.normal(jax.random.key(seed), echoes.shape, echoes.dtype))
        echoes += noise * (echoes.std() * 10 ** (-snr / 20))
    return Recording.create(echoes, sonar)


def observe(
    name: str, grid: Grid, sonar: Sonar, snr: float | None = None, seed: int = 0, parts: int = 1
) -> tuple[Recording, Array]:
    """A recording of a built-in scene, and that scene on the grid.

    With `parts` above 1, each pixel is that many scatterers a side, which then lie off the grid, as real ones do.
    """
    ny, nx = grid.shape
    fine = scenes.make(name, (nx * parts, ny * parts), seed)
    truth = fine.reshape(ny, parts, nx, parts).sum((1, 3))
    return record(fine / truth.max(), grid.subdivided((parts, parts)), sonar, snr, seed), truth / truth.max()
