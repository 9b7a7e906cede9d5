"""Small sonars, grids and files. Tests share their shapes, so that they share compiled programs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import jsas
from jsas.tasks import synthetic

ROOT = Path(__file__).parents[1]
SHIFT = np.array([512345.678, 4512345.678, 0.0])
KINDS = "monostatic", "bistatic", "basebanded", "weighted", "map", "moving"


def rig(kind="bistatic", seed=0):
    """Eleven pings on an arc, and a 7 × 5 grid."""
    rng, shift = np.random.default_rng(seed), SHIFT * (kind == "map")
    tx = jsas.circular_track(11, 0.5, 0.2, start=rng.uniform(0, 360), arc=200)
    settings = {"pulse": jsas.lfm(duration=4e-4, taper=0.3), "sample_rate": 1e5, "samples": 150}
    if kind == "basebanded":
        settings = {
            "pulse": jsas.lfm(110e3, 90e3, 1e-3, 4e4, taper=0.3, carrier=1e5),
            "sample_rate": 4e4,
            "samples": 75,
            "carrier": 1e5,
        }
    if kind == "moving":
        settings |= {"velocity": rng.normal(0, 4, tx.shape), "absorption": 25.0}
    if kind in ("weighted", "moving"):
        settings |= {
            "beam": jsas.Beam(np.arctan2(-tx[:, 1], -tx[:, 0]) + 0.1, 0.5, 0.8, 0.4 if kind == "weighted" else 7),
            "spreading": True,
        }
    rx = tx + (kind != "monostatic") * rng.normal(0, 0.02, tx.shape)
    timing = {"sound_speed": rng.uniform(340, 346, 11), "start_time": rng.uniform(2.4e-3, 2.5e-3, 11)}
    grid = jsas.Grid.from_extent(shift[0] + np.array([-0.05, 0.06]), shift[1] + np.array([-0.03, 0.04]), (7, 5))
    return grid, jsas.Sonar.create(tx + shift, rx + shift, **settings, **timing)


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


GRID = jsas.Grid.from_extent((-0.031, 0.031), (-0.031, 0.031), (32, 32))
FLAGS = ["--x=-0.031,0.031", "--y=-0.031,0.031", "--pixels=32,32"]


def circle(**changes):
    return synthetic.turntable(60, **{"samples": 256, "start_time": 4.6e-3, **changes})


def blocks():
    scene = np.zeros(GRID.shape, np.float32)
    scene[6:14, 5:18], scene[19:27, 16:24], scene[22:25, 6:9] = 1, 0.6, 0.8
    return scene


def recorded(snr=20, scene=None, sonar=None):
    return synthetic.record(blocks() if scene is None else scene, GRID, sonar or circle(), snr)


def at_sea(half=4.0, ranges=(9.0, 13.0), receivers=8, overlap=2, track=None, **changes):
    """100 kHz, on a line along x at y = 0 and 3 m up, with a beam whose side is not given."""
    advance = (receivers - overlap) * 0.025
    track = np.outer(np.arange(-half, half, advance), [1, 0, 0]) + np.array([0, 0, 3]) if track is None else track
    settings = {"sound_speed": 1500, "carrier": 1e5, "beam": jsas.Beam(None, 0.18, 0.27), "spreading": True}
    timing = {"sample_rate": 25e3, "start_time": ranges[0] / 750, "samples": int(np.ptp(ranges) / 0.03) + 25}
    pulse = jsas.lfm(91e3, 109e3, 1e-3, 25e3, taper=0.3, carrier=1e5)
    return jsas.Sonar.create(
        **synthetic.vehicle(track, receivers, 0.05, 1.5), pulse=pulse, **settings | timing | changes
    )


def seabed(sonar, shade=lambda x, y: 1.0, targets=(), x=(-6, 6), y=(8.6, 12.4), snr=30, seed=0):
    """Echoes of speckle of unit level for each 2 cm square, times `shade`, and of targets (x, y, strength)."""
    grid = jsas.Grid.from_axes(np.arange(*x, 0.02), np.arange(*y, 0.02))
    strengths, points = synthetic.speckled(shade(grid.x, grid.y[:, None]) * np.ones(grid.shape), grid, seed)
    strengths, places = strengths.ravel(), points.positions.reshape(-1, 3)
    for *place, strength in targets:
        strengths, places = np.append(strengths, strength), np.vstack([places, [*place, 0]])
    return synthetic.record(strengths, jsas.Points.create(places), sonar, snr, seed)


def python(*arguments, **environment):
    """Starts Python in another process."""
    command, pipes = [sys.executable, *map(str, arguments)], {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)} | environment, text=True, **pipes)


def finish(process, code=0):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def write_turntable(folder, heights=(150,), waveforms=1, celsius=20.0, target=(0.02, -0.01), drift=0.0, pings=24):
    """A folder with a point target, a direct path and still echoes of the room, worked out by hand."""
    folder.mkdir()
    speaker, mics, centre = (
        np.array([0, -0.5, 0.285]),
        np.array([[0, -0.51, 0.247], [0, -0.51, 0.216]]),
        np.array([0, 0, 0.1775]),
    )
    pulses = [
        np.round(np.asarray(jsas.lfm(30e3 - 5e3 * k, 10e3, 4e-4, phase=-np.pi / 2), float), 3) for k in range(waveforms)
    ]
    rows = {"Speaker": speaker, "Mic1": mics[0], "Mic2": mics[1], "Center": centre}
    lines = [f"{name} {axis},{value:.6E}" for name, xyz in rows.items() for axis, value in zip("xyz", xyz, strict=True)]
    (folder / "SysParams.csv").write_text(
        "\n".join([*lines, "Fs,100.000000E+3", "Group Delay,62.329317E+0", "Input Device,USB-4431\n"])
    )
    np.savetxt(folder / "Waveforms.csv", np.stack(pulses, 1), "%.3f", ",")
    log, speed, frequency = (
        ["Flight #,Angle,Height,Temp,Waveform"],
        331.4 + 0.6 * (celsius + drift),
        np.fft.rfftfreq(2048),
    )
    for height in heights:
        for angle in np.arange(pings) * 360 / pings:
            for k, pulse in enumerate(pulses):
                c, s, columns = np.cos(np.deg2rad(angle)), np.sin(np.deg2rad(angle)), []
                tx, *receivers = (
                    [[c, -s, 0], [s, c, 0], [0, 0, 1]] @ p - centre + [0, 0, height / 1000] for p in (speaker, *mics)
                )
                for rx in receivers:
                    paths = {np.linalg.norm(tx - rx): 1.0, 0.9: 0.05, 1.13: 0.05, 1.3: 0.05}
                    paths |= {sum(np.linalg.norm(p - [*target, 0]) for p in (tx, rx)): 0.02} if target else {}
                    spikes = sum(
                        a * np.exp(-2j * np.pi * frequency * (1e5 * path / speed + 62.329317))
                        for path, a in paths.items()
                    )
                    columns.append(np.fft.irfft(spikes * np.fft.rfft(pulse, 2048))[:500] + 0.01)
                np.savetxt(folder / f"Flight-{len(log):06d}.csv", np.stack(columns, 1), "%.9f", ",")
                log.append(f"{len(log):.3f},{angle:.3f},{height:.3f},{celsius:.3f},{k:.3f}")
    (folder / "Coordinates.csv").write_text("\n".join(log) + "\n")
    return folder
