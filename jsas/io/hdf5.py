"""The project's own HDF5 format, which docs/formats.md describes."""

import contextlib
import importlib.metadata
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import jax
import numpy as np

from jsas.errors import InputError
from jsas.grid import Grid
from jsas.io import arrays, meshes, schema, writing
from jsas.io.files import local, reading
from jsas.recording import Image, Recording
from jsas.result import FittedField, Result

VERSIONS = 1, 2  # those that are read; a file is written in the first that can hold it
RECORDING, IMAGE = "jsas-recording", "jsas-image"
_JSON = "command", "flags", "settings", "cautions"
ROWS = 2**22  # samples copied at once


class Pieces(NamedTuple):
    """A complex array that is written as it is made: `pieces` gives indices and the values there."""

    shape: tuple[int, ...]
    pieces: Iterator[tuple[tuple, np.ndarray]]


@contextlib.contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """The file, to read."""
    with reading(path, "HDF5"):
        file = h5py.File(path, "r")
    with file:
        yield file


def format_of(path: Path, file: h5py.File) -> str:
    """The file's `format`, or an empty string if it is not one of ours."""
    name, version = (arrays.text(file.attrs.get(key, default)) for key, default in (("format", ""), ("version", 1)))
    if name not in (RECORDING, IMAGE):
        return ""
    if version.removesuffix(".0") not in map(str, VERSIONS):
        raise InputError(
            f"{path} is in format version {version}, and this jsas reads up to {VERSIONS[-1]}. Upgrade jsas."
        )
    return name


@contextlib.contextmanager
def _writing(
    target: tuple, format: str, data: Any, grid: Grid | None, result: Result | None, attributes: Mapping
) -> Iterator:
    sonar = data.sonar
    newer = [getattr(sonar, name, None) for name in schema.SINCE_VERSION_2]
    newer += [grid and (grid.frame or grid.relief), getattr(data, "weighting", None)]
    with writing.replacing(*target) as stream, h5py.File(stream, "w") as file:
        version = VERSIONS[any(part is not None for part in newer)]
        attributes = {"cautions": list(result.cautions)} | dict(attributes) if result else attributes
        file.attrs.update(format=format, version=version, jsas_version=importlib.metadata.version("jsas"))
        for name, value in {**attributes, **({"settings": result.settings} if result else {})}.items():
            file.attrs[name] = (
                json.dumps(value, default=lambda array: array.tolist()) if isinstance(value, dict | list) else value
            )
        for name, value in (schema.sonar_arrays(sonar) if sonar else {}).items():
            file[f"sonar/{name}"] = value
        _write_arrays(
            file,
            {
                name: getattr(result, name, None)
                for name in ("predicted", "harmonics", "losses", "uncertainty", "response", "distance")
            },
        )
        _write_arrays(file, meshes.arrays_of(result.mesh if result else None))
        trials = [row._asdict() for row in result.trials] if result else []
        _write_arrays(file, {"trials": np.bytes_(json.dumps(trials)) if trials else None})
        if result and result.field:
            _write_field(file.create_group("field"), result.field)
        yield file


def _write_arrays(group: h5py.Group, arrays: Mapping) -> None:
    for name, value in arrays.items():
        if isinstance(value, Pieces):
            chunks = (*[1] * (len(value.shape) - 2), *(min(n, 256) for n in value.shape[-2:]))
            dataset = group.create_dataset(
                name, value.shape, np.complex64, chunks=chunks if math.prod(value.shape) > 2**20 else None
            )
            for index, values in value.pieces:
                dataset[index] = values
        elif value is not None:
            group[name] = np.asarray(value)


def write_image(
    path: str | Path,
    image: Image,
    result: Result | None = None,
    arrays: Mapping | None = None,
    *,
    kind: str = "image",
    overwrite: bool = False,
    **attributes: Any,
) -> None:
    """Writes an image, with the rest of the `result` that it came from and any further `arrays`.

    Unless `overwrite` is given, it replaces only an unchanged earlier result of the same `kind`.
    """
    with _writing((path, kind, overwrite), IMAGE, image, image.grid, result, attributes) as file:
        _write_arrays(file, schema.image_arrays(image) | dict(arrays or {}))


def write_recording(
    path: str | Path,
    recording: Recording,
    result: Result | None = None,
    arrays: Mapping | None = None,
    scene: Image | None = None,
    *,
    kind: str = "recording",
    overwrite: bool = False,
    **attributes: Any,
) -> None:
    """Writes a recording a block at a time, with the `scene` that it was simulated from, if any. See `write_image`."""
    with _writing(
        (path, kind, overwrite), RECORDING, recording, scene.grid if scene else None, result, attributes
    ) as file:
        echoes = file.create_dataset("echoes", recording.echoes.shape, recording.echoes.dtype)
        rows = max(ROWS // recording.sonar.samples, 1)
        for start in range(0, recording.sonar.pings, rows):
            echoes[start : start + rows] = np.asarray(recording.echoes[start : start + rows])
        _write_arrays(file, {"measured": recording.measured, "filled": recording.filled, **(arrays or {})})
        if scene is not None:
            _write_arrays(file, {"scene": scene.values, **schema.grid_arrays(scene.grid)})


def read_attributes(path: str | Path) -> dict[str, Any]:
    """What a file says of how it was made: `command`, `flags`, `settings`, `jsas_version`, `devices` and so on."""
    with opened(local(path)) as file:
        ours = format_of(Path(path), file)
        found = {name: value.item() if isinstance(value, np.generic) else value for name, value in file.attrs.items()}
    return {name: json.loads(v) if ours and name in _JSON else v for name, v in found.items()}


def read_rest(path: Path, known: set[str]) -> tuple[dict[str, Any], Result | None]:
    """All that one of our files holds beyond its sonar and the `known` datasets: other arrays, settings and a field."""
    names: list[str] = []
    with opened(path) as file:
        if format_of(path, file):
            file.visit(names.append)
        others = [name for name in names if name not in known and not name.startswith(("sonar/", "field/"))]
        arrays = {name: file[name][()] for name in others if isinstance(file[name], h5py.Dataset)}
    settings = read_attributes(path).get("settings")
    field = read_field(path) if "field" in names else None
    return arrays, None if settings is None else Result(field=field, settings=settings)


def _probe(field: Any, params: Any) -> np.ndarray:
    """A module's values at a few places. They show a change in it that its options do not, such as a function's."""
    places = np.arange(1, 1 + 16 * len(field.shape), dtype=np.float32).reshape(16, -1) * np.float32(0.618) % 1
    return np.asarray(field.module.apply({"params": params, **field.constants}, places))


def _write_field(group: h5py.Group, fitted: FittedField) -> None:
    from flax import traverse_util

    from jsas import fields

    module = fitted.field.module
    name, own = fields.adapters.name(module), type(module) not in fields.MODULES.values()
    group.attrs.update(
        module=name, own=own, options=json.dumps(fields.adapters.options(module)), constraint=fitted.field.constraint
    )
    group["scale"] = np.asarray(fitted.field.scale)
    if own:
        group["probe"] = _probe(fitted.field, fitted.params)
    _write_arrays(group, schema.grid_arrays(fitted.grid))
    for name, value in traverse_util.flatten_dict({"params": fitted.params, **fitted.field.constants}, sep="/").items():
        group[f"variables/{name}"] = np.asarray(value)


def read_field(path: str | Path, module: Any = None) -> FittedField:
    """The field that a result was fitted with. Pass the `module` if it is not one of jsas's own."""
    from jsas import fields

    def tree(item: Any) -> Any:
        return item[()] if isinstance(item, h5py.Dataset) else {name: tree(child) for name, child in item.items()}

    path = local(path)
    with opened(path) as file, reading(path, "a fitted field", KeyError, TypeError, ValueError):
        format_of(path, file)
        if "field" not in file:
            raise InputError(f"{path} holds no fitted field. Use a result of --method=physical, inr or dip.")
        group = file["field"]
        name, options = str(group.attrs["module"]), json.loads(group.attrs["options"])
        if module is None and (group.attrs.get("own") or name not in fields.MODULES):
            raise InputError(f"{path} holds a field of your own, {name} with {options}. Give `read_field` that module.")
        module = module or fields.MODULES[name](
            **{k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
        )
        variables, grid = tree(group["variables"]), Grid.from_axes(*(group[name][()] for name in "xyz"))
        grid = schema.placed(path, grid, arrays.of_hdf5(group, False, depth=1))
        field, fresh = fields.Field.create(
            module, grid.shape, jax.random.key(0), constraint=group.attrs.get("constraint", "none")
        )
        given, params = fields.adapters.options(field.module), variables.pop("params")
        changes = [
            f"{k} was {options.get(k)}, not {given.get(k)}"
            for k in {**options, **given}
            if options.get(k) != given.get(k)
        ]
        changes += [f"it is a {name}"] * (name != fields.adapters.name(field.module))
        changes += ["its parameters have other shapes"] * (
            jax.tree.map(np.shape, params) != jax.tree.map(np.shape, fresh)
        )
        field = field.replace(constants={**field.constants, **variables}, scale=group["scale"][()])
        if not changes and "probe" in group:
            was, now = group["probe"][()], _probe(field, params)
            changes += ["it computes other values"] * (not np.allclose(now, was, 0, 0.02 * abs(was).max()))
        if changes:
            raise InputError(
                f"the field in {path} is not the one given: {'; '.join(changes)}. Build it as it was fitted."
            )
        return FittedField(field, params, grid)
