"""What the experiment scripts share: their common flags, how they start, and how they write results."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags, logging
from matplotlib.figure import Figure

import jsas
from jsas.cli import options, runtime
from jsas.io import report, writing

OUT = flags.DEFINE_string("out", None, "The folder to write to. Default: results/ and the script's name.")
QUICK = flags.DEFINE_bool("quick", False, "Run a tiny version, which shows only that the script works.")
OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace files in that folder that are not earlier results.")
SEED = flags.DEFINE_integer("seed", 0, "For scenes, noise and first parameters.")
RECORDING = flags.DEFINE_string("recording", None, "A real turntable folder, for the parts that need one.")
BACKGROUND = flags.DEFINE_string("background", None, "Its background folder.")
SCENES = "points", "target", "rocks", "ripples", "can"  # those that suit a turntable
WRITTEN = ".csv", ".md", ".png", ".pdf", ".h5"


def folder() -> Path:
    """Where results go."""
    return writing.local(OUT.value or Path("results", Path(sys.argv[0]).stem))


def size(full: Any, quick: Any) -> Any:
    """One value, or in quick mode the other."""
    return quick if QUICK.value else full


def square(half: float, pixels: int) -> jsas.Grid:
    """A square grid about the origin."""
    return jsas.Grid.from_extent((-half, half), (-half, half), (pixels, pixels))


def real(channel: int = 1) -> tuple[jsas.Recording, jsas.Grid]:
    """The real recording, and a grid of 1.5 mm pixels over the middle of the table."""
    recording = jsas.io.read_recording(RECORDING.value or "", background=BACKGROUND.value, channel=[channel])
    return recording, square(*size((0.135, 181), (0.03, 25)))


def scores(estimate: Any, truth: Any, lpips: Any = None) -> dict[str, float]:
    """PSNR and SSIM, and LPIPS if its weights are given."""
    found = {"PSNR": jsas.metrics.psnr(estimate, truth), "SSIM": jsas.metrics.ssim(estimate, truth)}
    found |= {"LPIPS": jsas.metrics.lpips(estimate, truth, lpips)} if lpips else {}
    return {name: round(float(value), 2 if name == "PSNR" else 3) for name, value in found.items()}


def timed(function: Callable, *arguments: Any, **named: Any) -> tuple[Any, float]:
    """A result, and the seconds that it took."""
    started = time.perf_counter()
    return function(*arguments, **named), round(time.perf_counter() - started, 1)


def pivot(rows: Sequence[Mapping], down: str, across: str, cell: Callable[[list], Any]) -> list[dict]:
    """A table with a row for each value of `down`, a column for each of `across`, and `cell` of the rows that match."""
    downs, acrosses = (dict.fromkeys(row[name] for row in rows) for name in (down, across))
    return [
        {down: d, **{str(a): cell([r for r in rows if r[down] == d and r[across] == a]) for a in acrosses}}
        for d in downs
    ]


def mean(rows: Sequence[Mapping], name: str, digits: int = 2) -> float:
    """Of one column."""
    return round(float(np.mean([row[name] for row in rows])), digits)


def table(name: str, rows: Sequence[Mapping]) -> None:
    """Prints a table, and writes it as CSV and Markdown."""
    print(f"\n{name}\n{report.markdown(rows)}", flush=True)
    report.write(folder() / name, rows, OVERWRITE.value)


def figure(name: str, drawn: Figure) -> None:
    """Writes a figure as PNG and, unless in quick mode, PDF."""
    for suffix in size((".png", ".pdf"), (".png",)):
        jsas.plot.save(drawn, (folder() / name).with_suffix(suffix), size(110, 30), overwrite=OVERWRITE.value)


def pictures(name: str, grid: jsas.Grid, images: Mapping[str, Any], columns: int | None = None) -> None:
    """Writes images side by side, each over its own peak."""
    panels = {title: jsas.Image(values, grid) for title, values in images.items()}
    figure(name, jsas.plot.panels(panels, jsas.plot.Style(normalise=True), columns))


def run(main: Callable[[], None]) -> None:
    """Parses the flags, saves them beside the results, and runs `main` on every device."""

    def start(_: list[str]) -> None:
        runtime.keep_compilations()
        logging.set_verbosity(logging.WARNING)
        own = [flag for module in (sys.argv[0], __name__) for flag in flags.FLAGS.get_flags_for_module(module)]
        try:
            for path in filter(lambda path: path.suffix in WRITTEN, writing.writable(folder()).glob("*")):
                writing.claim(path, writing.kind_of(path) or "result", OVERWRITE.value)
            with writing.replacing(folder() / "run.flags", "flags", OVERWRITE.value) as file:
                lines = [flag.serialize() for flag in own if flag.value is not None and flag.name != "overwrite"]
                file.write("\n".join([*lines, f"# {writing.blank('flags')}\n"]).encode())
            with jsas.parallel.all_devices():
                main()
        except jsas.JsasError as error:
            sys.exit(options.as_flags(str(error)))

    app.run(start)
