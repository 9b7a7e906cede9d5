"""Simulated recordings, as a real receiver would make them."""

from typing import Any

import jax
import numpy as np

from jsas import geometry, parallel, scenes, tracks, waveform
from jsas.errors import InputError
from jsas.grid import Grid, Points
from jsas.operators import solid, sums
from jsas.pytree import Array
from jsas.recording import Recording
from jsas.signal import pings as loading
from jsas.signal.navigation import Navigation
from jsas.sonar import Sonar
from jsas.surface import Mesh, Surface
from jsas.tracks import circular_track


def turntable(
    pings: int = 360, height: float = 0.25, duration: float = 1e-3, band: tuple = (30e3, 10e3), **more: Any
) -> Sonar:
    """The papers' rig: monostatic, on a circle of 0.85 m, in air, sampled at 100 kHz. `more` goes to `Sonar.create`."""
    pulse = waveform.lfm(band[0], band[1], duration)
    settings = {"tx": circular_track(pings, height=height), "samples": max(1000, len(pulse) + 800), **more}
    return Sonar.create(pulse=pulse, sample_rate=100e3, **settings)


def vehicle(track: np.ndarray, receivers: int = 1, spacing: float = 0.05, speed: float = 0.0) -> dict[str, Any]:
    """`tx`, `rx` and `velocity` for `Sonar.create`, from where each transmission is made [n, 3].

    The receivers lie along the track, `spacing` metres apart, and move at `speed` m/s while they listen. For `overlap`
    phase centres to repeat, transmissions are (receivers - overlap) · spacing / 2 apart.
    """
    ahead = np.repeat(tracks.unit(tracks.course(track, track, 0)), receivers, 0)
    tx, arms = np.repeat(track, receivers, 0), np.tile(np.arange(receivers) - (receivers - 1) / 2, len(track)) * spacing
    return {"tx": tx, "rx": tx + arms[:, None] * ahead, "velocity": speed * ahead}


def astray(sonar: Sonar, towards: np.ndarray, seed: int = 0, **sizes: float) -> Sonar:
    """Where it really was, if its log lacks a smooth `sway`, `heave`, `surge` (m) or `yaw` (rad) of this RMS."""
    if unknown := set(sizes) - set(names := Navigation._fields[:4]):
        raise InputError(f"there is no motion `{min(unknown)}`. Choose from {', '.join(names)}.")
    count, rng = sonar.transmissions().max() + 1, np.random.default_rng(seed)
    # Each follows its own past over about ten transmissions.
    kernel = np.arange(60) * np.exp(-np.arange(60) / 5)
    moves = np.array([np.convolve(rng.normal(size=count + 59), kernel, "valid") for _ in names])
    moves = (moves - moves.mean(1, keepdims=True)) / (moves.std(1, keepdims=True) + 1e-30)
    sway, heave, surge, yaw = (own * sizes.get(name, 0.0) for name, own in zip(names, moves, strict=True))
    return Navigation(sway, heave, surge, yaw, np.zeros(0)).applied(sonar, towards)


def speckled(scene: Array, grid: Grid, seed: int = 0) -> tuple[np.ndarray, Points]:
    """A rough scene: each pixel's scatterer has a Gaussian strength of that RMS, and lies anywhere in the pixel."""
    rng, pitch = np.random.default_rng([seed, 1]), np.pad(np.abs(grid.pitch[::-1]), (0, 3 - len(grid.shape)))
    strengths = np.asarray(scene) * (rng.normal(size=(*grid.shape, 2)) @ [1, 1j]) / np.sqrt(2)
    return strengths.astype(np.complex64), Points.create(
        grid.positions + rng.uniform(-0.5, 0.5, (*grid.shape, 3)) * pitch
    )


def samples_needed(sonar: Sonar, grid: Grid) -> int:
    """The shortest record that holds every echo from the grid whole."""
    latest = geometry.reach(sonar, grid)[1]
    if beam := sonar.beam:  # on a long line, the far end of the scene is out of the beam
        half, (sonar, grid) = min(1.8 * beam.width, float(beam.field_of_view) / 2), geometry.aligned(sonar, grid)
        rays = grid.corners()[:, None] - sonar.world("tx")
        ahead = (tracks.plan(rays) * np.exp(-1j * np.asarray(sonar.beam.heading))).real.max(0)  # type: ignore[union-attr]
        path = 2 * np.hypot(ahead / np.cos(min(half, np.pi / 2)), abs(rays[..., 2]).max(0))
        latest = np.minimum(
            latest, geometry.as_samples(sonar, 1.01 * path + np.linalg.norm(sonar.rx - sonar.tx, axis=1))
        )
    return max(int(np.ceil(latest.max())), 0) + len(sonar.pulse) + 1


def record(scene: Array, grid: sums.Where, sonar: Sonar, snr: float | None = None, seed: int = 0) -> Recording:
    """The scene's echoes: real unless the sonar is basebanded, with white noise `snr` dB below their mean power."""
    echoes = np.empty((sonar.pings, sonar.samples), np.complex64 if sonar.basebanded else np.float32)
    shared = np.ndim(scene) == (len(grid.shape) if isinstance(grid, Grid | Points) else np.ndim(grid) - 1)
    for rows in loading.blocks(np.arange(sonar.pings), sonar.samples):
        block = parallel.to_host(sums.simulate(scene if shared else scene[rows], grid, sonar.select(rows)))
        echoes[rows] = block if sonar.basebanded else block.real
    return _noisy(echoes, sonar, snr, seed)


def _noisy(echoes: np.ndarray, sonar: Sonar, snr: float | None, seed: int) -> Recording:
    if snr is not None:
        noise = np.asarray(jax.random.normal(jax.random.key(seed), echoes.shape, echoes.dtype))
        echoes += noise * (echoes.std() * 10 ** (-snr / 20))
    return Recording.create(echoes, sonar)


def record_solid(
    mesh: Mesh,
    sonar: Sonar,
    snr: float | None = None,
    seed: int = 0,
    scattering: solid.Scattering = "kirchhoff",
    floor: Grid | None = None,
) -> Recording:
    """As `record`, of a closed mesh, cut to a sixth of the shortest wave. A rough `floor` fills a flat grid."""
    sensors, (low, high) = np.concatenate(sonar.world_tracks()), (mesh.vertices.min(0), mesh.vertices.max(0))
    if np.linalg.norm(sensors - (low + high) / 2, axis=1).min() < mesh.size / 2:
        raise InputError(
            f"the solid is {mesh.size:.4g} m across, and the track runs into it. If it is in mm, give `scale=0.001`."
        )
    surface = Surface.of_mesh(mesh, float(np.min(sonar.sound_speed)) / sonar.band()[1] / 6)
    surface = surface.rough(seed) if scattering == "lambertian" else surface
    echoes = parallel.to_host(
        solid.simulate_solid(surface, sonar, scattering, Surface.floor(floor, seed=seed) if floor else None)
    )
    return _noisy(np.array(echoes if sonar.basebanded else echoes.real), sonar, snr, seed)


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
