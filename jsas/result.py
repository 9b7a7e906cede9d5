"""What every deconvolution and filling method returns."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Complex, Float, Inexact

from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array, Pytree, brief, static
from jsas.recording import Image
from jsas.surface import Mesh

if TYPE_CHECKING:
    from jsas.fields import Field
    from jsas.search import Trial


@jax.tree_util.register_pytree_node_class
class Settings(dict[str, Any]):
    """A report, which steers nothing. Under a transform its words are static, and only traced numbers are leaves."""

    def tree_flatten(self) -> tuple[list[Any], tuple]:
        """For JAX."""
        plain = {name: value for name, value in self.items() if isinstance(value, str | int | float)}
        return [value for name, value in self.items() if name not in plain], (tuple(self), tuple(plain.items()))

    @classmethod
    def tree_unflatten(cls, structure: tuple, leaves: Sequence[Any]) -> "Settings":
        """For JAX."""
        names, plain, rest = structure[0], dict(structure[1]), iter(leaves)
        return cls({name: plain[name] if name in plain else next(rest) for name in names})


class FittedField(Pytree):
    """A field, its fitted parameters, and the grid that its unit coordinates span."""

    field: "Field"
    params: Any
    grid: Grid

    def render(self, pixels: Sequence[int] | None = None) -> Image:
        """The field on (nx, ny[, nz]) pixels over the same extent: the RMS over looks, if it is directional."""
        grid = self.grid if pixels is None else self.grid.resampled(pixels)
        values = self.field.at(grid.shape)(self.params)
        return Image(jax.numpy.linalg.norm(values, axis=0) if values.ndim > len(grid.shape) else values, grid)


class Result(Pytree):
    """The outcome of a method. What a method does not make is None.

    Attributes:
      scene: the reflectivity on the grid, where a unit point scatterer is 1.
      predicted: the image that the scene would give.
      echoes: with the missing pings filled.
      harmonics: for directional reflectivity, orders -8 to 8 of σ(θ) = Σ_m harmonics[m] · exp(imθ).
      field: the fitted field.
      losses: the loss before each step of the last fit.
      settings: what really ran, whether given or chosen, as plain numbers and words.
      uncertainty: the half-width of a 90% interval on each pixel's magnitude.
      unknowns: the fitted unknowns of a forward model of your own.
      response: the taps of the transducers' response, if one was estimated.
      distance, mesh: of a surface: its signed distance at each pixel, m, negative inside; and its triangles.
      grid: that of the scene.
      trials: the search's table.
      cautions: what is in doubt, in words.
    """

    scene: Inexact[Array, " *shape"] | None = None
    predicted: Inexact[Array, " *shape"] | None = None
    echoes: Inexact[Array, "pings samples"] | None = None
    harmonics: Complex[Array, " 17 *shape"] | None = None
    field: FittedField | None = None
    losses: Float[Array, " steps"] | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=Settings)
    uncertainty: Float[Array, " *shape"] | None = None
    unknowns: Any = None
    response: Inexact[Array, " taps"] | None = None
    grid: Grid | None = None
    distance: Float[Array, " *shape"] | None = None
    mesh: Mesh | None = None
    trials: "tuple[Trial, ...]" = static(default=())
    cautions: tuple[str, ...] = static(default=())

    def __post_init__(self) -> None:
        if type(self.settings) is dict:
            object.__setattr__(self, "settings", Settings(self.settings))

    def __repr__(self) -> str:
        made = [f"{name}={brief(value)}" for name in ("scene", "echoes") if (value := getattr(self, name)) is not None]
        names = [name for name in ("method", "reflectivity", "prior", "held_out_db") if name in self.settings]
        counts = f"{len(self.trials)} trials, {len(self.cautions)} cautions"
        return f"Result({', '.join([*made, *(f'{name}={brief(self.settings[name])}' for name in names), counts])})"

    @property
    def title(self) -> str:
        """For a figure. It says if nothing was gained."""
        if self.settings.get("reflectivity") == "none":
            return "Not filled: nothing gained" if self.echoes is not None else "Delay-and-sum: nothing gained"
        return f"{'Deconvolved' if self.echoes is None else 'Filled'} ({self.settings.get('method', 'by hand')})"

    def panels(self) -> dict[str, Image]:
        """What it holds that can be drawn, by title."""
        parts = {self.title: self.scene, "Uncertainty (90%)": self.uncertainty, "Predicted image": self.predicted}
        if self.scene is None and self.echoes is not None:
            return {f"{self.title}: samples across, pings up": Image.bare(np.asarray(self.echoes))}
        if self.grid is None or getattr(self.scene, "shape", None) != self.grid.shape:
            raise InputError("this result holds no single scene to draw. Take one from a batch with `jax.tree.map`.")
        return {title: Image(values, self.grid) for title, values in parts.items() if values is not None}

    def plot(self, decibels: float | None = None) -> Any:
        """A Matplotlib figure of `panels`, over a range in dB or on a linear scale; or a solid from four sides."""
        import jsas

        if self.mesh and self.scene is not None and self.scene.ndim == 3:
            return jsas.plot.solids({self.title: self.mesh})
        return jsas.plot.panels(self.panels(), jsas.plot.Style(decibels, normalise=True))
