"""Times the sums beside the peers, and every operator, gradient and reader, and whole commands.

Operators are compiled afresh. Commands use an empty compilation cache on their first run.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import common
import h5py
import jax
import numpy as np
import peers
import psutil
from absl import flags
from timing import measure, noise, operations, seconds, steady

import jsas
from jsas.io import arrays, schema
from jsas.tasks import synthetic

PARTS = flags.DEFINE_list("parts", "peers,apertures,operators,readers,commands", "What to time.")


@contextlib.contextmanager
def watching(process: psutil.Process) -> Iterator[list[float]]:
    """Samples a process's resident memory, in MB."""
    samples, done = [process.memory_info().rss / 1e6], threading.Event()

    def watch() -> None:
        with contextlib.suppress(psutil.Error):
            while not done.wait(0.02):
                samples.append(process.memory_info().rss / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    yield samples
    done.set()


def against_peers() -> Iterator[dict]:
    """G pixel-pings a second on a monostatic circle."""
    sizes = [(230, 360), (610, 360), (1100, 720)] + [(2048, 1024)] * (jax.default_backend() != "cpu")
    for pixels, pings in common.size(sizes, [(32, 16)]):
        grid, sonar = common.square(0.3, pixels), synthetic.turntable(pings)
        placed = jax.device_put((grid, sonar))
        jobs: dict[str, Any] = {
            "jsas backproject": partial(jsas.backproject, noise(pings, sonar.samples), *placed),
            "jsas simulate": partial(jsas.simulate, noise(pixels, pixels), *placed),
            "jsas, XLA back end": partial(jsas.backproject, noise(pings, sonar.samples), *placed, tuned=False),
            "plain XLA": peers.plain_xla(grid, sonar),
            "torchbp": peers.torchbp(grid, sonar),
        }
        yield {"size": f"{pixels}² × {pings}"} | {
            k: round(pixels**2 * pings / steady(job) / 1e9, 2) for k, job in jobs.items() if job
        }


def apertures() -> Iterator[dict]:
    """G pixel-pings a second on a long, straight, basebanded aperture, through the whole of `tasks.image`."""
    for n in common.size([700, 1300, 2500], [32]):
        size = n / 1024
        grid = jsas.Grid.from_extent((40 * size, 65 * size), (-12.5 * size, 12.5 * size), (n, n))
        track = np.linspace([0, -4, 10], [0, 4, 10], n) * size
        pulse = jsas.lfm(91e3, 109e3, 2e-3, 25e3, carrier=1e5)
        sonar = jsas.Sonar.create(
            track,
            pulse=pulse,
            sample_rate=25e3,
            samples=int(2.5 * n),
            sound_speed=1500,
            carrier=1e5,
            beam=jsas.Beam(0.0),
        )
        echoes = np.asarray(noise(n, 2 * sonar.samples)).view(np.complex64)
        recording = jsas.Recording.create(echoes, sonar)
        jobs: dict[str, Any] = {
            "jsas tasks.image": partial(jsas.tasks.image, recording, grid, insist=True),
            "jsas backproject": partial(jsas.backproject, *jax.device_put((echoes, grid, sonar))),
            "torchbp": peers.torchbp(grid, sonar),
            "torchbp, factorised": peers.torchbp(grid, sonar, stages=4),
        }
        yield {"size": f"{n}² × {n}"} | {k: round(n**3 / steady(job) / 1e9, 1) for k, job in jobs.items() if job}


def operators() -> Iterator[dict]:
    """Compile time, run time, and XLA's temporaries, for each kind of geometry."""
    side, pings = common.size((317, 359), (17, 9))
    grid, sonar = common.square(0.3, side), synthetic.turntable(pings)
    cases: dict[str, tuple] = {
        "monostatic": (grid, sonar),
        "10× pixels": (common.square(0.3, round(side * 10**0.5)), sonar),
        "10× pings": (grid, synthetic.turntable(10 * pings)),
        "bistatic": (grid, sonar.replace(rx=sonar.rx + 0.02)),
        "basebanded": (grid, sonar.replace(pulse=np.asarray(jsas.lfm(carrier=20e3)), carrier=np.array(20e3))),
        "beam and spreading": (
            grid,
            sonar.replace(beam=jsas.Beam(sonar.course() + np.pi / 2, 1.0, 1.0), spreading=True),
        ),
        "volume": (jsas.Grid.from_extent((-0.3, 0.3), (-0.3, 0.3), (side // 4, side // 4, 16), (0, 0.1)), sonar),
        "loose points": (jsas.Points.create(np.random.default_rng(0).uniform(-0.3, 0.3, (side**2, 3))), sonar),
    }
    for case in common.size(cases, ["monostatic"]):
        for name, job in operations(*cases[case]).items():
            yield {"case": case, "operation": name, **measure(*job)}
    for case in common.size(["monostatic", "10× pixels"], ["monostatic"]):
        shape = cases[case][0].shape
        yield {"case": case, "operation": "psf", **measure(jsas.psf, *cases[case])}
        yield {
            "case": case,
            "operation": "convolve",
            **measure(jsas.convolve, noise(*shape), noise(*(2 * n - 1 for n in shape))),
        }


def _write_formats(folder: Path, pings: int) -> dict[str, Path]:
    sonar, rng = synthetic.turntable(pings), np.random.default_rng(0)
    echoes = rng.standard_normal((pings, 1000), np.float32)
    paths = {
        "HDF5": folder / "a.h5",
        "npz": folder / "a.npz",
        "mat": folder / "a.mat",
        "turntable": folder / "table",
        "rail": folder / "rail.h5",
    }
    jsas.io.write_recording(paths["HDF5"], jsas.Recording.create(echoes, sonar))
    for kind in ("npz", "mat"):
        arrays.write(paths[kind], {"echoes": echoes, **schema.sonar_arrays(sonar)}, "echoes")
    paths["turntable"].mkdir()
    flight = "".join(f"{a:.9f},{b:.9f}\n" for a, b in rng.normal(size=(1000, 2)))
    rig = {
        f"{name} {axis}": v
        for name, y in {"Speaker": -0.85, "Mic1": -0.86, "Center": 0}.items()
        for axis, v in zip("xyz", (0, y, -y / 4), strict=True)
    }
    texts = {f"table/Flight-{k + 1:06d}.csv": flight for k in range(pings)} | {
        "table/SysParams.csv": "".join(f"{k},{v}\n" for k, v in (rig | {"Fs": 1e5, "Group Delay": 0}).items()),
        "table/Coordinates.csv": "Flight #,Angle,Height,Temp\n"
        + "".join(f"{k + 1},{360 * k / pings},0,20.0\n" for k in range(pings)),
        "table/Waveforms.csv": "".join(f"{value:.3f}\n" for value in sonar.pulse),
        "acquistionParams.csv": "".join(f"row,{v}\n" for v in (1e5, 0, 0, 0, 0, 0, 0, 30e3, 10e3, 1e-3, 1, 0, 0.1)),
        "sensorCoordinates.csv": "speaker,0.0,0.0,1.0\nmic1,0.1,0.0,1.0\n",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    with h5py.File(paths["rail"], "w") as file:
        file["ch1/ts"], file["na/position"], file["na/temperature"] = (
            echoes,
            np.arange(pings)[None] / 200,
            np.full((2, pings), 20),
        )
    return paths


def readers() -> Iterator[dict]:
    """Reading a whole recording of 1,000 samples a ping."""
    for pings in common.size([360, 3600], [8]):
        with tempfile.TemporaryDirectory() as folder:
            paths = _write_formats(Path(folder), pings)
            yield {"pings": pings} | {
                f"{k} (ms)": round(1e3 * steady(partial(jsas.io.read_recording, p)), 1) for k, p in paths.items()
            }


def commands() -> Iterator[dict]:
    """Whole processes, with an empty compilation cache and then with the one that they leave."""
    lines = ["--help"]
    for tag, pings, side in common.size([("a", 360, 100), ("b", 3600, 316)], []):
        lines += [f"simulate rocks --pings={pings} --pixels={side},{side} --snr=20 --out={tag}.h5"]
        lines += [f"image {tag}.h5 --out={tag}1.h5"]
    if common.BACKGROUND.value:
        lines += ["image REAL --background=EMPTY --pixels=400,400 --out=r.h5"]
        lines += ["deconvolve REAL --background=EMPTY --x=-0.09,0.09 --y=-0.15,0.15 --pixels=91,151 --out=s.h5"]
    lines += common.size(["demo"], [])
    real = {"REAL": str(Path(common.RECORDING.value or "").resolve())}
    real["--background=EMPTY"] = f"--background={Path(common.BACKGROUND.value or '').resolve()}"
    with tempfile.TemporaryDirectory() as folder:
        for number, line in enumerate(lines):
            environment, times = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache{number}"}, []
            for _ in range(2):
                argv = [sys.executable, "-m", "jsas", *(real.get(word, word) for word in line.split())]
                process = psutil.Popen(argv, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
                with watching(process) as memory:
                    times.append(round(seconds(process.wait), 2))
                if process.returncode:
                    raise jsas.JsasError(f"`jsas {line}` failed.")
            yield {
                "command": line.split(" --out")[0],
                "first (s)": times[0],
                "second (s)": times[1],
                "memory (MB)": round(max(memory)),
            }


def main() -> None:
    """Writes a table for each part."""
    jax.config.update("jax_enable_compilation_cache", False)
    print(f"{jax.device_count()} × {jax.devices()[0].device_kind}, {psutil.cpu_count()} cores, jax {jax.__version__}")
    parts = {
        "peers": against_peers,
        "apertures": apertures,
        "operators": operators,
        "readers": readers,
        "commands": commands,
    }
    for name in PARTS.value:
        common.table(name, list(parts[name]()))


if __name__ == "__main__":
    common.run(main)
