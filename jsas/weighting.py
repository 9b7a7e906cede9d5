"""How an image weighs its echoes. That is a choice of processing, and no part of the physics."""

import numpy as np
from jaxtyping import Float

from jsas.pytree import Array, Pytree

EVERYTHING = 1e9  # a sector's limit that nothing reaches


class Weighting(Pytree):
    """`signal.aperture.weighting_for` makes the usual one.

    Attributes:
      pings: each one's weight.
      shade: a window on [-1, 1], as a polynomial in the square of its argument, with the highest power first.
      course: rad from +x. If it is given, each pixel has its own aperture, shaded about broadside to this.
      edge: the sine of the angle off broadside at which that aperture ends.
      sector: the part of it that is summed, from -1 where the pixel is astern to 1 where it is ahead.
      band: Hz. If it is given, the pulse's spectrum is made flat between these, and then shaded.
    """

    pings: Float[Array, " pings"]
    shade: Float[Array, "5"]
    course: Float[Array, " pings"] | None = None
    edge: Float[Array, ""] | float = 1.0
    sector: Float[Array, "2"] | tuple[float, float] = (-1.0, 1.0)
    band: Float[Array, "2"] | None = None

    @classmethod
    def even(cls, pings: int) -> "Weighting":
        """Of so many pings, all alike, with no shading."""
        return cls(np.ones(pings), np.eye(5)[-1])

    def turned(self, angle: float) -> "Weighting":
        """Counter-clockwise, by rad, as its sonar has been."""
        return self if self.course is None else self.replace(course=self.course + angle)

    def select(self, pings: Array | slice) -> "Weighting":
        """For only some pings."""
        return self.replace(pings=self.pings[pings], course=None if self.course is None else self.course[pings])
