"""jsas simulate: a scene to a recording."""

from pathlib import Path

import numpy as np
from absl import flags

from jsas import geometry, io, planning, scenes, solids, tracks, waveform
from jsas.cli import options, runtime
from jsas.cli.job import Job, check_memory, extent_of
from jsas.cli.options import POSITIVE, REAL, number, several
from jsas.errors import InputError, naming
from jsas.grid import Grid
from jsas.io import arrays, meshes, schema
from jsas.recording import Image
from jsas.sonar import Beam, Sonar
from jsas.surface import Mesh, Surface
from jsas.tasks import synthetic
from jsas.tracks import circular_track, straight_track


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {
        "x": (several(REAL, 2), "FIRST,LAST pixel centres, m. Default: the file's own, or -0.1,0.1."),
        "y": (several(REAL, 2), "FIRST,LAST. Default: centred on 0, with square pixels."),
        "z": options.GRID["z"],
        "pixels": (
            several(options.number(int, 2, 8192), 2),
            f"NX,NY for a built-in scene: {', '.join(scenes.NAMES)}. Default: 101,101.",
        ),
        "track": (
            options.choice(("circle", "line", "rings", "helix")),
            "A circle about the scene, a line along x on its -y side, rings on a sphere, or a helix.",
            "circle",
        ),
        "pings": (
            number(int, 1, schema.MOST_PINGS),
            "On each pass or ring, or the whole helix, with one receiver.",
            "360",
        ),
        "radius": (POSITIVE, "From the scene's middle to the track, m.", "0.85"),
        "height": (several(REAL), "Of the track, m. Several heights make several passes.", "0.25"),
        "length": (
            POSITIVE,
            "Of a line, m, or of a circle's arc, degrees. Default: 360°; 1 m, or for an array, enough.",
        ),
        "receivers": (number(int, 1, 1024), "In an array along the track.", "1"),
        "receiver_spacing": (POSITIVE, "Between them, m. Default: 0.05."),
        "overlap": (number(float, 0), "Phase centres that repeat from one transmission to the next. Default: 1."),
        "speed": (number(float, 0), "Of the sonar while it listens, m/s."),
        "sway": (POSITIVE, "The RMS of a smooth motion across the track, m, which is not logged."),
        "heave": (POSITIVE, "Of one upwards, likewise."),
        "surge": (POSITIVE, "Of one along the track, likewise."),
        "yaw": (POSITIVE, "Of one in heading, degrees, likewise."),
        "speckle": (bool, "Give each pixel's scatterer a random strength, phase and place."),
        "start_time": (REAL, "Of the first sample, s after the pulse starts.", "0"),
        "absorption": options.READING["absorption"],
        "elevations": (several(number(float, -89, 89)), "Of the rings, degrees. Default: -40,-20,0,20,40,60."),
        "turns": (POSITIVE, "Of a helix, which rises from the first --height to the second. Default: 6."),
        "scale": (
            POSITIVE,
            f"Multiplies a mesh, or a built-in solid ({', '.join(solids.NAMES)}): 0.001 for one in mm.",
        ),
        "scattering": (
            options.choice(("kirchhoff", "lambertian")),
            "Of a solid: kirchhoff, the default, or lambertian.",
        ),
        "floor": (REAL, "The height, m, of a rough floor that takes a solid's shadow."),
        "band": (several(number(float, 0), 2), "START,STOP of the chirp, Hz.", "30e3,10e3"),
        "duration": (POSITIVE, "Of the chirp, s.", "1e-3"),
        "taper": (number(float, 0, 1), "The Tukey window's fraction.", "0.1"),
        "sample_rate": (POSITIVE, "In Hz.", "100e3"),
        "carrier": (POSITIVE, "Baseband the echoes about this frequency, Hz."),
        "samples": (number(int, 1, schema.MOST_SAMPLES), "In each record. Default: enough for the whole scene."),
        "sound_speed": (POSITIVE, "In m/s.", "343"),
        "beam_width": (several(POSITIVE, 1, 2), options.READING["beam_width"][1]),
        "spreading": options.READING["spreading"],
        "snr": (REAL, "Add white noise this many dB below the echoes' mean power."),
        "seed": options.LOSS["seed"],
    }
    options.define(values, options.OUT | own | options.HOSTS)


def _scene(job: Job) -> Image:
    name, pixels = job.inputs[0], job.flags.pixels
    if name in scenes.NAMES or not (Path(name).suffix or Path(name).exists()):
        return Image.bare(scenes.make(name, pixels or (101, 101), job.flags.seed))
    if pixels:
        raise InputError(f"--pixels is for built-in scenes. Each pixel of {name} is one scatterer; resize it first.")
    return io.read_scene(name)


def _length(given: flags.FlagValues, width: float) -> float:
    """Of one pass, m. An array's line goes on until its beam has left a scene this wide."""
    if given.track != "line":
        return np.deg2rad(given.length or 360) * given.radius
    beyond = given.radius * np.tan(min(np.deg2rad(min(given.beam_width or [30])), 1))
    return given.length or (1.0 if given.receivers == 1 else width + 2 * beyond)


def _transmissions(job: Job, width: float) -> tuple[int, float]:
    """How many a pass has, and its length in m."""
    given, length = job.flags, _length(job.flags, width)
    job.refuse(
        ["elevations"] * (given.track != "rings") + ["turns"] * (given.track != "helix"), f"to --track={given.track}"
    )
    if given.track in ("rings", "helix"):
        job.refuse(
            [
                "length",
                *["receivers"] * (given.receivers > 1),
                *["height"] * (given.track == "rings" and bool(given["height"].present)),
            ],
            f"to --track={given.track}",
        )
        if given.track == "helix" and len(given.height) != 2:
            raise InputError("--track=helix needs --height=FIRST,LAST, in metres.")
    if given.receivers == 1:
        job.refuse(["receiver_spacing", "overlap", *["yaw"] * (not given.beam_width)], "to one receiver")
        return given.pings, length
    job.refuse(["pings"] * bool(given["pings"].present), "to an array, whose steps follow from --overlap")
    if (
        advance := (given.receivers - (1 if given.overlap is None else given.overlap))
        * (given.receiver_spacing or 0.05)
        / 2
    ) <= 0:
        raise InputError(f"--overlap must be below --receivers, {given.receivers}, or the sonar would not advance.")
    count = int(length / advance + 1e-9) + (given.track == "line")
    return max(count, 1), advance * max(count - (given.track == "line"), given.track == "circle")


def _sonar(given: flags.FlagValues, middle: np.ndarray, pings: int, length: float) -> Sonar:
    if 2 * abs(np.subtract(given.band, given.carrier or 0)).max() > given.sample_rate:
        raise InputError(
            f"a --sample_rate of {given.sample_rate:g} Hz would alias this --band. Raise it, or give --carrier."
        )
    if not 4 <= given.duration * given.sample_rate <= schema.MOST_SAMPLES:
        raise InputError(f"--duration is in seconds, and must come to between 4 and {schema.MOST_SAMPLES} samples.")
    if given.track == "circle":
        passes = [circular_track(pings, given.radius, z, arc=np.rad2deg(length / given.radius)) for z in given.height]
    elif given.track == "helix":
        passes = [tracks.helical_track(pings, given.radius, given.height, given.turns or 6)]
    elif given.track == "rings":
        passes = list(tracks.ring_track(pings, given.radius, *filter(None, [given.elevations])).reshape(-1, pings, 3))
    else:
        half = length / 2
        passes = [straight_track(pings, (-half, -given.radius, z), (half, -given.radius, z)) for z in given.height]
    parts = [
        synthetic.vehicle(track + middle, given.receivers, given.receiver_spacing or 0.05, given.speed or 0)
        for track in passes
    ]
    heading = (
        np.concatenate([np.repeat(tracks.course(track, track, 0), given.receivers) for track in passes]) + np.pi / 2
    )
    return Sonar.create(
        **{name: np.concatenate([own[name] for own in parts]) for name in parts[0]},
        start_time=given.start_time,
        absorption=given.absorption,
        pulse=waveform.lfm(
            given.band[0], given.band[1], given.duration, given.sample_rate, taper=given.taper, carrier=given.carrier
        ),
        sample_rate=given.sample_rate,
        samples=given.samples or 1,
        sound_speed=given.sound_speed,
        carrier=given.carrier or 0,
        beam=given.beam_width and Beam(heading, *np.deg2rad(np.broadcast_to(given.beam_width, 2))),
        spreading=given.spreading,
    )


def _grid(job: Job, source: Image) -> Grid:
    """That of a scene of pixels."""
    shape, extent = source.values.shape, job.given("xyz")
    extent = extent_of(source.grid if source.placed else None, extent) | extent
    x, z = extent.get("x", (-0.1, 0.1)), extent.get("z", (0.0,))
    if len(z) != len(shape) - 1:
        raise InputError(
            f"{job.inputs[0]} is {shape}. --z takes one height for a flat scene, and FIRST,LAST for a volume."
        )
    half = np.ptp(x) / 2 * (shape[-2] - 1) / max(shape[-1] - 1, 1)
    return planning.grid_of([x, extent.get("y", (-half, half)), z], shape[::-1])


def _solid(job: Job) -> tuple[Mesh, Image] | None:
    """The input if it is a solid, and its shell on a grid round it."""
    name, scale = job.inputs[0], job.flags.scale or 1
    if name not in solids.NAMES and Path(name).suffix.lower() not in meshes.READ:
        job.refuse(["scale", "scattering", "floor"], "to a scene of pixels")
        return None
    job.refuse(["pixels", "speckle"], "to a solid")
    mesh = solids.mesh(name) if name in solids.NAMES else io.read_mesh(name)
    mesh = mesh.replace(vertices=mesh.vertices * scale)
    if mesh.size > 2 * job.flags.radius:
        raise InputError(
            f"{name} is {mesh.size:.4g} m across, too large for the track. If it is in mm, give --scale=0.001."
        )
    ends, given = np.stack([mesh.vertices.min(0), mesh.vertices.max(0)], 1), job.given("xyz")
    extents = [
        given.get(axis, own + mesh.size * np.array([-0.12, 0.12])) for axis, own in zip("xyz", ends, strict=True)
    ]
    for axis, own, extent in zip("xyz", ends, extents, strict=True):
        if len(extent) != 2 or not extent[0] < own[0] <= own[1] < extent[1]:
            raise InputError(
                f"--{axis} cuts {name}, which runs from {own[0]:.4g} to {own[1]:.4g} m. Widen it, or leave it out."
            )
    if job.flags.floor is not None and job.flags.floor > ends[2, 0] + mesh.size / 100:
        raise InputError(f"--floor cuts {name}, whose lowest point is at {ends[2, 0]:.4g} m. Lower it.")
    grid = planning.grid_of(
        extents, np.ceil(40 * np.ptp(extents, axis=1) / np.ptp(extents, axis=1).max()).astype(int) + 1
    )
    surface, axes = Surface.of_mesh(mesh, mesh.size / 200), zip(grid.world_axes(), grid.pitch[::-1], strict=True)
    areas = np.histogramdd(
        surface.points, [np.append(axis, axis[-1] + step) - step / 2 for axis, step in axes], weights=surface.areas
    )[0].T
    return mesh, Image((areas / areas.max()).astype(np.float32), grid)


def _floor(job: Job, grid: Grid, sonar: Sonar) -> Grid | None:
    """Three times as wide as the grid, with a patch for each half of the shortest wave."""
    if job.flags.floor is None:
        return None
    (low, high), step = grid.world_bounds()[:, :2], job.flags.sound_speed / sonar.band()[1] / 2
    return planning.grid_of(
        [*np.stack([2 * low - high, 2 * high - low], 1), [job.flags.floor]],
        np.ceil(3 * (high - low) / step).astype(int) + 1,
    )


def run(job: Job) -> None:
    """Runs the command."""
    out, given = job.out("simulated recording", beside=()), job.flags
    mesh, scene = _solid(job) or (None, _scene(job))
    grid = scene.grid if mesh else _grid(job, scene)
    middle = geometry.centre(grid) * [1, 1, given.track == "rings"]
    count, length = _transmissions(job, float(np.ptp(grid.x)))
    sketch = _sonar(given, middle, min(count, 360), length)  # enough to size the job before any of it is made
    floor, pings = _floor(job, grid, sketch), sketch.pings // min(count, 360) * count

    def samples_for(sonar: Sonar) -> int:
        return given.samples or max(synthetic.samples_needed(sonar, own) for own in (grid, floor or grid))

    samples, most = samples_for(sketch), min(arrays.LARGEST, runtime.memory_limit() // 2)
    if samples > schema.MOST_SAMPLES or pings > schema.MOST_PINGS or pings * (8 * samples + 400) > most:
        raise InputError(f"{pings} pings of {samples} samples is past the limit. Lower --pings or the range.")
    sonar = _sonar(given, middle, count, length)
    planning.check_seen(sonar := sonar.replace(samples=samples_for(sonar)), grid)
    check_memory(sonar, grid, "scene")
    errors = {
        name: np.deg2rad(size) if name == "yaw" else size
        for name, size in job.given(["sway", "heave", "surge", "yaw"]).items()
    }
    true = synthetic.astray(sonar, geometry.centre(grid), given.seed, **errors) if errors else sonar
    if mesh:
        with naming(job.inputs[0]):
            heard = synthetic.record_solid(mesh, true, given.snr, given.seed, given.scattering or "kirchhoff", floor)
    else:
        strengths, places = (
            synthetic.speckled(scene.values, grid, given.seed) if given.speckle else (scene.values, grid)
        )
        heard = synthetic.record(strengths, places, true, given.snr, given.seed)
    truth = dict(zip(("truth/tx", "truth/rx"), true.world_tracks(), strict=True)) if errors else {}
    job.save(out, heard.replace(sonar=sonar), arrays=truth | meshes.arrays_of(mesh), scene=Image(scene.values, grid))
