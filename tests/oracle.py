"""The physics in float64, as one dense matrix with exact delays. It shares no code with jsas."""

import numpy as np


def lobe(beam_width, off_axis):
    narrowness = 0 if beam_width >= 2 * np.pi else (1 - 0.5 ** (1 / 8)) / (1 - np.cos(beam_width / 2))
    return np.maximum(1 - narrowness * (1 - np.cos(off_axis)), 0) ** 4


def matrix(points, sonar):
    """[pings, samples, points]: the echo of a unit scatterer at each point, given in world coordinates."""
    tx, still = (points[None] - track[:, None] for track in sonar.world_tracks())
    outward, delay = np.linalg.norm(tx, axis=-1), np.zeros(tx.shape[:2])
    for _ in range(8):  # each pass gains the ratio of the two speeds
        rx = still if sonar.velocity is None else still - sonar.velocity[:, None] * delay[..., None]
        back = np.linalg.norm(rx, axis=-1)
        delay = (outward + back) / sonar.sound_speed[:, None]
    weight = np.exp(-2j * np.pi * sonar.carrier * delay) / (outward * back if sonar.spreading else 1)
    weight *= 10 ** (-(sonar.absorption or 0) * (outward + back) / 20)
    if beam := sonar.beam:
        angles = [np.angle((d[..., 0] + 1j * d[..., 1]) * np.exp(-1j * beam.heading[:, None])) for d in (tx, rx)]
        weight *= (
            lobe(beam.tx_width, angles[0]) * lobe(beam.rx_width, angles[1]) * (abs(angles[0]) <= beam.field_of_view / 2)
        )
    length = 4 * (sonar.samples + len(sonar.pulse))
    frequency, spectrum = np.fft.fftfreq(length), np.fft.fft(sonar.pulse, length)
    if not np.iscomplexobj(sonar.pulse):
        spectrum *= 1 + np.sign(frequency)
    lag = (delay - sonar.start_time[:, None]) * sonar.sample_rate
    weight *= (lag > -len(sonar.pulse)) & (lag < sonar.samples)
    shifted = spectrum[:, None] * np.exp(-2j * np.pi * frequency[:, None] * lag[:, None])
    return np.fft.ifft(shifted, axis=1)[:, : sonar.samples] * weight[:, None]


def positions(grid):
    x, y, z = grid.world_axes()
    return np.stack(np.meshgrid(z, y, x, indexing="ij")[::-1], -1).reshape(-1, 3)


def simulate(scene, grid, sonar):
    return matrix(positions(grid), sonar) @ np.ravel(scene)


def backproject(echoes, grid, sonar):
    return np.einsum("psn,ps->n", matrix(positions(grid), sonar).conj(), echoes).reshape(grid.shape)


def error_db(estimate, truth):
    return 20 * np.log10(np.linalg.norm(np.asarray(estimate) - truth) / np.linalg.norm(truth) + 1e-20)
