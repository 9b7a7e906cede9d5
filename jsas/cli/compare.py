"""jsas compare: files to one figure and a table of metrics."""

from pathlib import Path
from typing import Any

from absl import flags

from jsas import io, metrics, parallel, tasks
from jsas.cli import options
from jsas.cli.job import HDF5, Job
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.io import lpips, meshes, report, sources
from jsas.recording import Image, Recording
from jsas.signal import pings
from jsas.surface import Mesh


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {
        "out": (str, "The figure to write, .png or .pdf. The table goes beside it, as .csv and .md."),
        "truth": (str, "An image, a picture, an array, a recording or a mesh to score against."),
        "scale": (options.POSITIVE, "Multiplies a mesh that is given as the truth: 0.001 for one in mm."),
        "lpips": (str, "Add LPIPS, with VGG-16 from `hub` or from this folder."),
        "absolute": (bool, "Draw the values as they are. Default: each panel over its own peak."),
    }
    options.define(
        values, own | options.OVERWRITE | {"insist": options.READING["insist"]} | options.GRID | options.PICTURE
    )


def _read(job: Job, path: str) -> Any:
    if Path(path).suffix.lower() in sources.PICTURES:
        return io.read_scene(path)
    return job.source(path).image() if job.source(path).holds_image else job.source(path).recording()


def _images(job: Job, files: dict[str, Any]) -> dict[str, Image]:
    """Every file as an image. Recordings and bare arrays take the grid of the first that has one."""
    grid = next((s.grid for s in files.values() if isinstance(s, Image) and s.placed), None)
    recordings = {path: source for path, source in files.items() if isinstance(source, Recording)}
    if grid or not recordings:
        job.refuse(options.GRID, "here, since images keep their own grids")
    found = dict(files)
    for path, recording in recordings.items():
        grid = grid or job.grid(recording.sonar, path=path)
        found[path] = parallel.to_host(tasks.image(job.screened(recording, grid, path), grid, insist=True))
    unplaced = [path for path, image in found.items() if grid and not image.placed and image.grid.shape == grid.shape]
    return found | {path: found[path].replace(grid=grid) for path in unplaced}


def _scores(path: str, image: Image, truth: Image, weights: Any) -> dict[str, float]:
    apart = not image.grid.matches(truth.grid)
    if image.grid.shape != truth.grid.shape or (apart and image.placed and truth.placed):
        raise InputError(
            f"{path} {image.grid.shape} is not on the truth's grid {truth.grid.shape}. "
            "Give both the same --x, --y and --pixels."
        )
    scores = {"PSNR (dB)": metrics.psnr(image.values, truth.values)}
    if min(image.grid.shape[-2:]) >= 16:
        scores["SSIM"] = metrics.ssim(image.values, truth.values)
        if weights and len(image.grid.shape) == 2:
            scores["LPIPS"] = metrics.lpips(image.values, truth.values, weights)
    return {name: float(value) for name, value in scores.items()}


def _sharpness(image: Image) -> dict[str, float]:
    pitch, unit = (image.grid.pitch, "mm") if image.placed else ((1e-3, 1e-3), "pixels")
    across, up = (metrics.point_response(image.values, float(pitch[axis]), axis) for axis in (-1, -2))
    widths = {f"width x ({unit})": across.resolution_mm, f"width y ({unit})": up.resolution_mm}
    return widths | {"PSLR (dB)": across.peak_sidelobe_db, "ISLR (dB)": across.integrated_sidelobe_db}


def _held_out(path: str, source: Any, truth: Any, grid: Grid) -> dict[str, float]:
    """The error on filled pings that the truth has, or else the one that the fit recorded."""
    if Path(path).suffix.lower() not in HDF5:
        return {}
    filled = getattr(source, "filled", None)
    comparable = filled is not None and isinstance(truth, Recording) and truth.echoes.shape == source.echoes.shape
    if comparable and (known := filled & truth.measured).any():
        window = pings.window(truth.sonar, grid)
        return {
            "held-out (dB)": metrics.held_out_error(source.echoes[known][:, window], truth.echoes[known][:, window])
        }
    settings = io.read_attributes(path).get("settings", {})
    return {"held-out (dB)": settings["held_out_db"]} if "held_out_db" in settings else {}


def _mesh(job: Job, path: str, scale: float = 1.0) -> Mesh | None:
    if Path(path).suffix.lower() in meshes.READ:
        return io.read_mesh(path, scale, closed=False)
    return None if Path(path).suffix.lower() in sources.PICTURES else meshes.stored(Path(path), job.source(path).others)


def _compare_solids(job: Job, out: Path, truth: Mesh | None) -> None:
    """Surfaces are scored as they are, and volumes at their best threshold."""
    job.refuse([*options.GRID, "lpips", "absolute", *set(options.PICTURE) - {"pdf", "labels"}], "to surfaces")
    rows, shown = [], {"Truth": truth} if truth else {}
    for path in job.inputs:
        row: dict[str, Any] = {"file": path}
        if mesh := _mesh(job, path):
            shown[path], row["size (m)"] = mesh, mesh.size
            if truth and not 0.01 < truth.size / mesh.size < 100:
                raise InputError(
                    f"{job.flags.truth} is {truth.size:.3g} m across, and {path} {mesh.size:.3g}. "
                    "For a truth in mm, give --scale=0.001."
                )
            row |= (
                dict(zip(("Chamfer (mm)", "IoU", "normal error (°)"), metrics.surface_errors(mesh, truth), strict=True))
                if truth
                else {}
            )
        elif truth and job.source(path).holds_image and len((image := job.source(path).image()).grid.shape) == 3:
            row["Chamfer (mm)"], row["best threshold"] = metrics.best_chamfer(image.values, image.grid.positions, truth)
        else:
            raise InputError(f"{path} is neither a surface nor a volume, so cannot be set beside one. Leave it out.")
        rows.append(row)
    print(report.markdown(rows))
    report.write(out, rows, bool(job.flags.overwrite))
    job.draw_solids(out, shown)


def run(job: Job) -> None:
    """Runs the command."""
    out, truth = job.out("comparison", ".png", ".pdf", beside=(".png", ".csv", ".md")), job.flags.truth
    solid = _mesh(job, truth, job.flags.scale or 1) if truth else None
    flat = (
        solid is not None
        and Path(truth).suffix.lower() not in meshes.READ
        and job.source(truth).holds_image
        and job.source(truth).known["image"].ndim == 2
    )
    if (solid and not flat) or any(Path(path).suffix.lower() in meshes.READ for path in job.inputs):
        _compare_solids(job, out, solid)
        return
    job.refuse(["scale"], "unless --truth is a mesh")
    if not truth:
        job.refuse(["lpips"], "without --truth")
    weights = job.flags.lpips and lpips.load(job.flags.lpips)
    files = {path: _read(job, path) for path in [truth] * bool(truth) + job.inputs}
    found, rows, shown = _images(job, files), [], {}
    scene = isinstance(files.get(truth), Recording) and job.source(truth).stored_grid() and io.read_scene(truth)
    for path in job.inputs:
        row: dict[str, Any] = {"file": path}
        if truth:
            # An image is an estimate of the scene; a recording is an estimate of the recording.
            against, reference = (
                ("scene", scene) if scene and isinstance(files[path], Image) else ("image", found[truth])
            )
            row |= {"against": against, **_scores(path, found[path], reference, weights)}
            shown[f"True {against}"] = reference
        rows.append(row | _sharpness(found[path]) | _held_out(path, files[path], files.get(truth), found[path].grid))
    print(report.markdown(rows))
    report.write(out, rows, bool(job.flags.overwrite))
    short = len({Path(path).name for path in job.inputs}) == len(job.inputs)
    job.draw(
        out, shown | {Path(path).name if short else path: found[path] for path in job.inputs}, not job.flags.absolute
    )
