"""jsas convert: any readable recording to our format, and results to MATLAB's and NumPy's."""

import json
from typing import Any

import numpy as np
from absl import flags

from jsas import io
from jsas.cli import options
from jsas.cli.job import HDF5, Job
from jsas.errors import InputError, caution
from jsas.io import arrays, names, schema
from jsas.recording import Image


def define(values: flags.FlagValues) -> None:
    """Defines the command's flags."""
    own = {
        "out": (str, "The file to write: .h5, .mat or .npz, or .npy for the echoes or the image alone."),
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
    out = job.out(kind, *HDF5, *arrays.SUFFIXES, beside=())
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
        data = source.image()
        if "image" not in source.known and len(source.known | source.others) > 1:
            caution(f"{path} is taken for a bare image. As a recording, {names.lacking(source.known, source.others)}")
    else:
        data = job.screened(source.recording())

    named = schema.sonar_arrays(data.sonar) if data.sonar else {}
    if isinstance(data, Image):
        named |= {"image": np.asarray(data.values), **dict(zip("xyz", data.grid.world_axes(), strict=True))}
        named |= {} if data.mask is None else {"mask": data.mask}
    else:
        named |= {"echoes": data.echoes, "measured": data.measured}
        named |= {} if data.filled is None else {"filled": data.filled}
    extras, result = ({}, None) if job.flags.render else job.rest(named)
    if out.suffix.lower() in HDF5:
        job.save(out, data, result, extras)
    else:
        named |= {name.replace("/", "_"): value for name, value in extras.items()}
        named |= {"echoes": data.echoes[:]} if "echoes" in named else {}
        named |= {"settings": json.dumps(result.settings)} if result else {}
        arrays.write(out, named, "image" if "image" in named else "echoes", **job.writing(out))
        print(f"wrote {out}")
