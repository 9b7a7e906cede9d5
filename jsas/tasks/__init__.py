"""The jobs. A method is one file here, which lists itself in `DECONVOLVERS` or `FILLERS`."""

import functools
import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

import numpy as np

from jsas import diagnostics, errors, geometry, parallel
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.options import Method, own_name
from jsas.pytree import traced
from jsas.recording import Image, Recording
from jsas.result import FittedField, Result

if TYPE_CHECKING:
    from jsas import train
    from jsas.tasks import inr, insas, missing, synthetic
    from jsas.tasks.autofocus import focus
    from jsas.tasks.imaging import image, looks, panels

__all__ = [
    "FittedField",
    "Result",
    "deconvolve",
    "fill",
    "focus",
    "image",
    "inr",
    "insas",
    "looks",
    "missing",
    "panels",
    "synthetic",
]
_FILES = [module.name for module in pkgutil.iter_modules(__path__)]


def __getattr__(name: str) -> Any:
    """Loads a file on first use, since imaging needs neither Flax nor optax."""
    file = {"image": "imaging", "looks": "imaging", "panels": "imaging", "focus": "autofocus"}.get(name, name)
    if file not in _FILES:
        raise AttributeError(f"jsas.tasks has no '{name}'")
    module = importlib.import_module(f"{__name__}.{file}")
    return module if file == name else getattr(module, name)


@functools.cache
def methods(table: str) -> dict[str, Method]:
    """Every file's `DECONVOLVERS` or `FILLERS`, with the default first."""
    files = sorted(_FILES, key=lambda name: name != "physical")
    return {name: method for file in files for name, method in getattr(__getattr__(file), table, {}).items()}


def _aligned(source: Any, grid: Any) -> Any:
    source = source.replace(sonar=source.sonar and geometry.aligned(source.sonar, grid)[0])
    if isinstance(source, Recording):
        return source
    weighting = source.weighting and source.weighting.turned(-grid.frame.angle)
    return source.replace(grid=grid.replace(frame=None), weighting=weighting)


def _run(
    table: str, method: str, source: Any, grid: Grid, monitor: Any, progress: bool, insist: bool, choices: dict
) -> Result:
    if not isinstance(method, str) or method not in methods(table):
        raise InputError(f"there is no method {method!r}. Choose from {', '.join(methods(table))}.")
    options = methods(table)[method].options.create(method, **choices)
    cautions: list[str] = []
    if isinstance(source, Recording):
        source = diagnostics.screened(source.checked().unfilled(), grid, insist, cautions.append)
    given = grid
    if grid.frame is not None:  # the methods work along the grid's own axes
        source, grid = _aligned(source, grid), grid.replace(frame=None)
    if progress and monitor is None:
        from jsas.progress import Progress

        monitor = Progress()
    parts = [f"`{name}`" for name, value in choices.items() if callable(value)]
    try:
        result = methods(table)[method].run(source, grid, options, monitor)
    except (TypeError, ValueError) as error:
        if isinstance(error, errors.JsasError) or not parts:
            raise
        raise InputError(
            f"your {' or '.join(parts)} failed: {str(error).splitlines()[0]} A prior or loss returns a real scalar, "
            "and a forward model [pings, samples]; unknowns are floats."
        ) from error
    own = {
        name: own_name(value) for name, value in choices.items() if name in ("loss", "forward") and value is not None
    }
    result = result.replace(
        settings={"method": method, **own, **result.settings}, cautions=(*cautions, *result.cautions)
    )
    for words in result.cautions:
        errors.caution(words)
    result = parallel.to_host(result).replace(grid=given)
    if given.frame and result.mesh:
        result = result.replace(mesh=result.mesh.replace(vertices=given.frame.to_world(result.mesh.vertices)))
    return result.replace(
        field=result.field and result.field.replace(grid=result.field.grid.replace(frame=given.frame))
    )


def deconvolve(
    source: Recording | Image,
    grid: Grid | None = None,
    method: str = "physical",
    *,
    monitor: "train.Monitor | None" = None,
    progress: bool = False,
    insist: bool = False,
    **choices: Any,
) -> Result:
    """The scene behind a recording (on `grid`) or an image.

    Args:
      monitor: watches the fits; `progress` draws a bar for each instead.
      insist: do not examine the recording first.
      choices: the method's options. `psf`, centred at index n // 2 on the image's pitch, replaces the sonar's.
    """
    if isinstance(source, Image):
        if grid is not None and grid is not source.grid and not source.grid.matches(grid):
            raise InputError("an image is deconvolved on its own grid. Leave `grid` out, or give the recording.")
        source, grid = source.checked(), source.grid
    elif not isinstance(source, Recording) or not isinstance(grid, Grid):
        raise InputError("give an Image, or a Recording and a Grid, such as jsas.planning.grid_for(recording.sonar).")
    if (psf := choices.get("psf")) is not None and (
        np.ndim(psf) != len(grid.shape) or not (traced(psf) or 0 < np.abs(psf).max() < np.inf)
    ):
        raise InputError(f"the PSF is {np.shape(psf)} and the image {grid.shape}. Give a finite one with as many axes.")
    return _run("DECONVOLVERS", method, source, grid, monitor, progress, insist, choices)


def fill(
    recording: Recording,
    grid: Grid,
    method: str = "physical",
    *,
    monitor: "train.Monitor | None" = None,
    progress: bool = False,
    insist: bool = False,
    **choices: Any,
) -> Result:
    """The recording's echoes with its missing pings predicted. The scene lies in `grid`. See `deconvolve`."""
    if not isinstance(recording, Recording) or not isinstance(grid, Grid):
        raise InputError("give a Recording and a Grid, such as jsas.planning.grid_for(recording.sonar).")
    return _run("FILLERS", method, recording, grid, monitor, progress, insist, choices)
