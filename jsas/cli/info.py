"""jsas info: what a file holds, what is wrong with it, and what it can resolve."""

import shlex
from pathlib import Path

import numpy as np
from absl import flags

from jsas import diagnostics, geometry, io, planning, tracks
from jsas.cli import options
from jsas.cli.job import Job
from jsas.grid import Grid
from jsas.io import names
from jsas.signal import overlaps
from jsas.sonar import Sonar


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {"out": (str, "The picture to write. Default: the input's name with -info.png, in this folder.")}
    options.define(values, own | options.OVERWRITE | options.GRID | options.READING | options.LOSS | options.PICTURE)


def _grid(grid: Grid) -> str:
    extents = (
        f"{name} {low:.6g} to {high:.6g}" for name, (low, high) in zip("xyz", grid.world_bounds().T, strict=True)
    )
    counts = " × ".join(map(str, grid.shape[::-1]))
    turn = f", along axes {grid.frame}" if grid.frame else ""
    return f"{counts} pixels of {1e3 * max(grid.pitch[-2:]):.4g} mm; {', '.join(extents)} m{turn}"


def _sonar(sonar: Sonar, grid: Grid) -> dict[str, str]:
    sonar, grid = geometry.aligned(sonar, grid)
    (tx, rx), centres, more = sonar.world_tracks(), geometry.phase_centres(sonar), {}
    if (receivers := sonar.receivers().max() + 1) > 1:
        more["array"] = f"{sonar.transmissions().max() + 1} transmissions, each to {receivers} receivers"
    if centres and centres.array:
        shared = np.median([(own.lags == 0).sum() for own in overlaps.find(sonar, np.ones(sonar.pings, bool))] or [0])
        more["array"] += f"; phase centres {1e3 * centres.array:.3g} mm apart, of which {shared:g} repeat in the next"
    if sonar.velocity is not None:
        more["speed"] = f"{np.linalg.norm(sonar.velocity, axis=1).mean():.3g} m/s while listening"
    if sonar.absorption is not None:
        more["absorption"] = f"{1e3 * sonar.absorption:.3g} dB/km"
    if sonar.beam is None and (edge := geometry.sampled_sine(sonar)) < 1:
        more["aperture"] = (
            f"no beam is given, so images sum ±{np.rad2deg(np.arcsin(edge)):.3g}°, which the spacing samples"
        )
    if circle := tracks.circle_of(tx):
        arc = np.rad2deg(tracks.arc_of(np.arctan2(*(tx[:, :2] - circle[0]).T[::-1]))[1])
        track = f"{arc:.0f}° of a circle of radius {circle[1]:.4g} m"
    else:
        track = f"a line of {np.linalg.norm(np.ptp(tx, axis=0)):.4g} m"
    (low, high), rate, baseline = sonar.band(), float(sonar.sample_rate), np.linalg.norm(tx - rx, axis=1).max()
    resolution = geometry.resolution(geometry.as_imaged(sonar, middle := geometry.centre(grid)), middle)[
        : len(grid.shape)
    ]
    spacing, needed = planning.ping_spacing(sonar, grid)
    work = {job: planning.memory(sonar, grid, job) / 1e9 for job in planning.BYTES_PER_PIXEL}
    return {
        "track": f"{track}, at heights {tx[:, 2].min():.4g} to {tx[:, 2].max():.4g} m; "
        + (f"receivers up to {baseline:.3g} m away" if baseline else "monostatic"),
        **more,
        "pulse": f"{low / 1e3:.3g} to {high / 1e3:.3g} kHz at -6 dB, {1e3 * len(sonar.pulse) / rate:.3g} ms"
        + f", basebanded about {float(sonar.carrier) / 1e3:g} kHz" * sonar.basebanded,
        "record": f"{sonar.samples} samples at {rate / 1e3:g} kHz",
        "sound speed": f"{np.min(sonar.sound_speed):.2f} to {np.max(sonar.sound_speed):.2f} m/s",
        "resolution": ", ".join(
            f"{1e3 * size:.4g} mm in {name}" for name, size in zip("xyz", resolution, strict=False)
        ),
        "pitch needed": f"{1e3 * resolution.min():.3g} mm or finer; half that draws well",
        "ping spacing": f"{1e3 * spacing:.3g} mm; up to {1e3 * needed:.3g} mm keeps this grid free of aliases"
        + " (so expect streaks, which `jsas fill` reduces)" * bool(spacing > needed),
        "memory": "{image:.2g} GB to image, {fit:.2g} GB to fit, {directional:.2g} GB if directional".format(**work),
    }


def run(job: Job) -> None:
    """Runs the command."""
    from jsas import plot

    path = Path(job.inputs[0])
    job.flags["out"].value = job.flags.out or f"{path.stem or path.resolve().name}-info.png"
    out, faults = job.out("picture from info", ".png", ".pdf"), None
    source = job.source()
    if source.holds_image:
        job.refuse([*options.GRID, *options.LOSS], f"to {path}, which is already an image")
        image = source.image()
        lines = {
            "image": f"{image.values.dtype}, peak {np.abs(image.values).max():.4g}",
            "grid": _grid(image.grid) if image.placed else f"{image.grid.shape}, with no axes",
        }
        lines |= _sonar(image.sonar, image.grid) if image.sonar else {}
        if "image" not in source.known:
            lines["as echoes"] = names.lacking(source.known, source.others)
    else:
        job.refuse(set(options.PICTURE) - {"pdf"}, "to the picture of a recording")
        recording = source.recording()
        grid = job.grid(recording.sonar, None)
        recording = job.thinned(recording, grid) if recording.measured.any() else recording
        count = int(recording.measured.sum())
        lines = {
            "recording": f"{recording.sonar.pings} pings of {recording.echoes.dtype}, {count} measured",
            "grid": _grid(grid),
        }
        lines |= _sonar(recording.sonar.select(recording.measured) if count else recording.sonar, grid)
        faults = [*job.cautions, *map(options.as_flags, diagnostics.examine(recording, grid).messages())]
    made = io.read_attributes(path) if "@jsas_version" in source.others else {}
    lines |= {"made by": shlex.join(made["command"])} if "command" in made else {}
    lines |= {"settings": ", ".join(f"{k}={v}" for k, v in made["settings"].items())} if "settings" in made else {}
    lines |= {"cautions": " ".join(made["cautions"])} if made.get("cautions") else {}
    print("\n".join(f"{name + ':':14}{text}" for name, text in lines.items()))
    if faults is None:
        job.draw(out, {path.name: image})
    else:
        print("\n".join(f"{'problem:':14}{fault}" for fault in faults) or f"{'problems:':14}none found")
        job.show(out, plot.recording(recording, str(path)))
