"""What every deconvolution and filling method returns."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jsas.grid import Grid
from jsas.pytree import Array
from jsas.recording import Image

if TYPE_CHECKING:
    from jsas.fields import Field


@dataclasses.dataclass(frozen=True)
class FittedField:
    """A field, its fitted parameters, and the grid that its unit coordinates span."""

    field: "Field"
    params: Any
    grid: Grid

    def render(self, pixels: Sequence[int] | None = None) -> Image:
        """The field on (nx, ny[, nz]) pixels over the same extent: the RMS over looks, if it is directional."""
        grid = self.grid if pixels is None else self.grid.resampled(pixels)
        values = self.field.at(grid.shape)(self.params)
        return Image((abs(values) ** 2).sum(0) ** 0.5 if values.ndim > len(grid.shape) else values, grid)


@dataclasses.dataclass(frozen=True)
class Result:
    """The outcome of a method. What a method does not make is None.

    Attributes:
      scene: the reflectivity on the grid, where a unit point scatterer is 1.
      predicted: the image that the scene would give.
      echoes: [pings, samples], with the missing pings filled.
      harmonics: [orders -8 to 8, *shape], for directional reflectivity: σ(θ) = Σ_m harmonics[m] · exp(imθ).
      field: the fitted field.
      losses: the loss before each step of the last fit.
      settings: what was given or chosen, as plain numbers and words.
    """

    scene: Array | None = None
    predicted: Array | None = None
    echoes: Array | None = None
    harmonics: Array | None = None
    field: FittedField | None = None
    losses: Array | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
