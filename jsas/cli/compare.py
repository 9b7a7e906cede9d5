"""jsas compare: files to one figure and a table of metrics."""

from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from jsas import io, metrics, parallel
from jsas.cli import options
from jsas.cli.job import HDF5, Job
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.io import hdf5, lpips, report
from jsas.recording import Image, Recording
from jsas.tasks import images


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {
        "out": (str, "The figure to write, .png or .pdf. The table goes beside it, as .csv and .md."),
        "truth": (str, "An image, an array or a recording to score against."),
        "lpips": (str, "Add LPIPS, with VGG-16 from `hub` or from this folder."),
        "absolute": (bool, "Draw the values as they are. Default: each panel over its own peak."),
    }
    options.define(values, own | options.GRID | options.PICTURE)


def _filled_rows(path: str) -> np.ndarray | None:
    if Path(path).suffix.lower() not in HDF5:
        return None
    with hdf5.opened(Path(path)) as file:
        return file["filled"][()] if "filled" in file else None


def _read(job: Job, paths: list[str]) -> dict[str, Any]:
    sources = {path: io.read_image(path) if io.holds_image(path) else job.recording(path) for path in paths}
    truth = job.flags.truth
    # Scenes are scored against a simulation's scene, and filled recordings against its image.
    if truth and all(isinstance(sources[path], Image) for path in job.inputs) and io.stored_grid(truth):
        sources[truth] = io.read_image(truth, "scene")
    return sources


def _images(job: Job, sources: dict[str, Any]) -> dict[str, Image]:
    grid: Grid | None = next((s.grid for s in sources.values() if isinstance(s, Image)), None)
    found = {}
    for path, source in sources.items():
        if isinstance(source, Recording):
            grid = grid or job.grid(source.sonar)
            source = parallel.to_host(images.image(source, grid))
        found[path] = source
    return found


def _scores(path: str, image: Image, truth: Image, weights: Any) -> dict[str, float]:
    elsewhere = (
        image.sonar
        and truth.sonar
        and not np.allclose(image.grid.world_bounds(), truth.grid.world_bounds(), 0, image.grid.pitch[-1] / 4)
    )
    if image.grid.shape != truth.grid.shape or elsewhere:
        raise InputError(
            f"{path} {image.grid.shape} is not on the truth's grid {truth.grid.shape}. "
            f"Give both the same --x, --y and --pixels."
        )
    scores = {"PSNR (dB)": metrics.psnr(image.values, truth.values)}
    if min(image.grid.shape[-2:]) >= 16:
        scores["SSIM"] = metrics.ssim(image.values, truth.values)
        if weights and len(image.grid.shape) == 2:
            scores["LPIPS"] = metrics.lpips(image.values, truth.values, weights)
    return {name: float(value) for name, value in scores.items()}


def run(job: Job) -> None:
    """Runs the command."""
    out, truth = job.out(".png", ".pdf", beside=(".png", ".pdf", ".csv", ".md")), job.flags.truth
    if job.flags.lpips and not truth:
        raise InputError("--lpips needs something to compare with. Give --truth.")
    weights = job.flags.lpips and lpips.load(job.flags.lpips)
    sources = _read(job, [truth] * bool(truth) + job.inputs)
    found, rows = _images(job, sources), []
    for path in job.inputs:
        image = found[path]
        row: dict[str, Any] = {"file": path, **(_scores(path, image, found[truth], weights) if truth else {})}
        across, up = (metrics.point_response(image.values, float(image.grid.pitch[axis]), axis) for axis in (-1, -2))
        row |= {"width x (mm)": across.resolution_mm, "width y (mm)": up.resolution_mm}
        row |= {"PSLR (dB)": across.peak_sidelobe_db, "ISLR (dB)": across.integrated_sidelobe_db}
        filled, whole = _filled_rows(path), sources.get(truth)
        if filled is not None and isinstance(whole, Recording) and whole.echoes.shape == sources[path].echoes.shape:
            if (known := filled & whole.measured).any():
                row["held-out (dB)"] = metrics.held_out_error(sources[path].echoes[known], whole.echoes[known])
        elif Path(path).suffix.lower() in HDF5 and "held_out_db" in (
            settings := io.read_attributes(path).get("settings", {})
        ):
            row["held-out (dB)"] = settings["held_out_db"]
        rows.append(row)
    print(report.markdown(rows))
    report.write(out, rows)
    short = len({Path(path).name for path in found}) == len(found)
    titled = {
        (Path(path).name if short else path) + " (truth)" * (path == truth): image for path, image in found.items()
    }
    job.draw(out, titled, not job.flags.absolute)
