"""jsas convert: any readable recording to our format, and results to MATLAB's, NumPy's and a chart's."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from jsas import io
from jsas.cli import options
from jsas.cli.job import HDF5, Job
from jsas.errors import InputError, caution, naming
from jsas.io import arrays, maps, meshes, names, schema
from jsas.recording import Image


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {
        "out": (
            str,
            "The file to write: .h5, .mat or .npz, .npy for the main array; "
            ".png or .tif for an image; .obj or .ply for a surface.",
        ),
        "level": (bool, "For .png and .tif: make the seabed level from near range to far."),
        "db": (options.POSITIVE, "For .png: the range of grey, dB, about the median. Default: 40."),
        "epsg": (
            lambda text: options.COUNT(text.upper().removeprefix("EPSG:")),
            "For .tif: the code of the track's projection, in metres.",
        ),
        "render": (
            options.several(options.number(int, 2, 8192), 2, 3),
            "NX,NY[,NZ]: render the input's fitted field anew.",
        ),
    }
    options.define(values, own | options.OVERWRITE | options.READING | options.LOSS)


def run(job: Job) -> None:
    """Runs the command."""
    source, path = job.source(), job.source().path
    kind = "rendered field" if job.flags.render else "converted image" if source.holds_image else "converted recording"
    if Path(job.flags.out or "").suffix.lower() in meshes.WRITTEN:
        job.refuse([*options.READING, *options.LOSS, "render", "level", "db", "epsg"], "to a mesh")
        out = job.out("mesh", *meshes.WRITTEN, beside=())
        meshes.write_mesh(out, meshes.read_mesh(path, closed=False), **job.writing(out))
        print(f"wrote {out}")
        return
    chart = Path(job.flags.out or "").suffix.lower() in (".png", *maps.TIFF)
    out = job.out("chart" if chart else kind, *HDF5, *arrays.SUFFIXES, ".png", *maps.TIFF, *meshes.WRITTEN, beside=())
    for name, suffixes in {"level": (".png", *maps.TIFF), "db": (".png",), "epsg": maps.TIFF}.items():
        job.refuse([name] * (out.suffix.lower() not in suffixes), f"to a {out.suffix} file")
    data: Any
    if job.flags.render:
        job.refuse([*options.READING, *options.LOSS], "with --render")
        field = io.read_field(path)
        if len(job.flags.render) != len(field.grid.shape):
            raise InputError(f"the field in {path} has {len(field.grid.shape)} axes. Give --render as many numbers.")
        if any(had == 1 for had in field.grid.shape):
            raise InputError(f"the field in {path} is one pixel wide, so it has no extent to render.")
        data = field.render(job.flags.render)
    elif source.holds_image:
        job.refuse(options.LOSS, f"to {path}, which is an image")
        data = source.image(lazy=chart)
        if "image" not in source.known and len(source.known | source.others) > 1:
            caution(f"{path} is taken for a bare image. As a recording, {names.lacking(source.known, source.others)}")
    else:
        data = source.image() if chart else job.screened(source.recording())
    if chart:
        write, more = (
            (maps.write_picture, job.flags.db or 40)
            if out.suffix.lower() == ".png"
            else (maps.write_geotiff, job.flags.epsg)
        )
        with naming(path):
            write(out, data, more, level=bool(job.flags.level), **job.writing(out))
        print(f"wrote {out}" + ", with no projection: --epsg names one" * (more is None))
        return

    named = schema.sonar_arrays(data.sonar) if data.sonar else {}
    if isinstance(data, Image):
        named |= {name: np.asarray(value) for name, value in schema.image_arrays(data).items()}
    else:
        named |= {"echoes": data.echoes, "measured": data.measured}
        named |= {} if data.filled is None else {"filled": data.filled}
    extras, result = ({}, None) if job.flags.render else job.rest(named)
    if out.suffix.lower() in HDF5:
        job.save(out, data, result, extras)
    else:
        named = {name.replace("/", "_"): value for name, value in (named | extras).items()}
        named |= {"echoes": data.echoes[:]} if "echoes" in named else {}
        named |= {"settings": json.dumps(result.settings)} if result else {}
        arrays.write(out, named, "image" if "image" in named else "echoes", **job.writing(out))
        print(f"wrote {out}")
