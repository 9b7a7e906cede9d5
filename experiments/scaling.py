"""Times every command, and so every task, with each option that changes its work, at three sizes ten times apart.

Commands run within this process, so that starting up hides nothing, and the second run of each is timed. `growth` is
the most by which one size takes longer than the one before.
"""

import contextlib
import io
import re
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import common
import numpy as np
from absl import flags
from timing import seconds

from jsas.cli import main as cli

ONLY = flags.DEFINE_string("only", "", "A regular expression that picks the commands to time.")
SEA = f"--flagfile={shlex.quote(str(Path(__file__).resolve().parent / 'flags/sea.flags'))} --radius=17 --height=5"
GIVEN = "--reflectivity=complex --prior=sparse --weight=0.1 --steps=25"


def _square(side: float, pitch: float) -> str:
    half = (round(side) - 1) * pitch / 2
    return f"--x=-{half},{half} --y=-{half},{half} --pixels={round(side)},{round(side)}"


def families(work: int) -> dict[str, tuple[str, list[str]]]:
    """For each kind of job, the `simulate` that makes its input at so many times the least work; and its commands."""
    root, half = work ** (1 / 3), 0.85 * work
    images = ["", "--window=taylor", "--looks=4", "--beam_width=40 --spreading", "--field_of_view=20", "--turn=30"]
    strips = ["", "--window=taylor", "--looks=3", "--field_of_view=8", "--keep_every=2", "--median"]
    models = [f"{GIVEN} {own}" for own in ("", "--oversample=3", "--operator=psf", "--loss=l1", "--field=hash")]
    models += [
        f"--reflectivity={own} --weight=0.01 --steps=25"
        for own in ("positive --prior=tv", "directional --prior=outline")
    ]
    models += [f"--method={own} --steps=25" for own in ("inr", "inr --operator=exact", "dip", "descent", "bremen")]
    models += ["--method=wiener", "--method=clip", "--method=tv --steps=25", ""]
    fillers = [GIVEN, "--method=insas --steps=25", "--method=bilinear", "--method=fourier", ""]
    return {
        "circle": (
            f"rocks --pings={round(311 * root)} {_square(307 * root, 1.3e-3 / root)}",
            [
                *(f"image in.h5 {own} --out=image.h5" for own in images[:-1]),
                f"image in.h5 {images[-1]} --x=-0.1,0.1 --y=-0.1,0.1 --pixels={round(307 * root)} --out=turned.h5",
                "info in.h5",
                "convert in.h5 --out=in.mat",
                "compare in.h5 --truth=in.h5 --out=scores.png",
            ],
        ),
        "strip": (
            f"seabed {SEA} --sway=0.01 --x=-{half},{half} --y=-6,6 --pixels={70 * work},480",
            [
                *(f"image in.h5 {own} --out=image.h5" for own in strips),
                "convert image.h5 --level --out=chart.png",
                "info in.h5",
                "focus in.h5 --out=focused.h5",
            ],
        ),
        "volume": (
            f"sphere --track=rings --pings={round(23 * root)}",
            [f"image in.h5 --pixels={','.join([str(round(53 * root ** (2 / 3)))] * 3)} --out=image.h5"],
        ),
        "fit": (
            f"target --snr=20 --pings={round(67 * root)} {_square(43 * root, 2e-3)}",
            [
                *(f"deconvolve in.h5 {own} --out=scene.h5" for own in models),
                *(f"fill in.h5 --keep_every=3 {own} --out=filled.h5" for own in fillers),
                "focus in.h5 --out=focused.h5",
            ],
        ),
        "tile": (
            f"seabed {SEA} --x=-5,5 --y=-5,5 --pixels=400,400",
            [
                f"{own} in.h5 {_square(19 * work**0.5, 0.025)} --out={own[:4]}.h5"
                for own in ("deconvolve", "fill --drop=9")
            ],
        ),
    }


def _timed(line: str) -> float:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return min(seconds(lambda: cli.run([*shlex.split(line), "--overwrite"])) for _ in range(2))


def rows() -> Iterator[dict]:
    """One for each command."""
    sizes, only = common.size([1, 10, 100], [1, 2]), common.size(ONLY.value, "fit: (simulate|.*clip)")
    for family, (scene, lines) in families(1).items():
        names = [
            f"simulate {scene.split()[0]}",
            *(re.sub(r" (in.h5|--(out|x|y|pixels|truth)=\S+)|\s(?= )", "", own) for own in lines),
        ]
        wanted = [k for k, name in enumerate(names) if re.search(only, f"{family}: {name}")]
        times = np.zeros((len(names), len(sizes)))
        for column, work in enumerate(sizes if wanted else []):
            scene, lines = families(work)[family]
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                for k in sorted({0, *wanted}):
                    times[k, column] = _timed([f"simulate {scene} --out=in.h5", *lines][k])
                    print(f"{family}, {work}×: {names[k]}: {times[k, column]:.2f} s", file=sys.stderr, flush=True)
        for k in wanted:
            yield (
                {"job": family, "command": " ".join(names[k].split())}
                | {f"{work}× (s)": round(own, 2) for work, own in zip(sizes, times[k].tolist(), strict=True)}
                | {"growth": round(float((times[k, 1:] / times[k, :-1]).max()), 1)}
            )


if __name__ == "__main__":
    common.run(lambda: common.table("scaling", list(rows())))
