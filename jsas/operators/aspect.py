"""Aspect-dependent reflectivity, as that of a real edge is.

The scene is one image for each of LOOKS directions, and a ping blends the two beside its own. So it costs two
isotropic scenes to simulate.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float, Int

from jsas import geometry, parallel
from jsas.grid import Grid
from jsas.operators import sums
from jsas.operators.algebra import Simulate
from jsas.pytree import Array
from jsas.sonar import Sonar

LOOKS = 24  # 15° apart: a glint from an edge two wavelengths long is about that wide
ORDER = 8  # the highest angular harmonic that is reported


class AspectDependent(Simulate):
    """The echoes of a scene [looks, *shape].

    Attributes:
      angles: rad counter-clockwise from +x, of the looks that some ping uses.
      pings: the indices of each look's pings, padded with zeros.
      shares: that look's share of each, zero for padding.
    """

    angles: Float[Array, " looks"]
    pings: Int[Array, "looks n"]
    shares: Float[Array, "looks n"]

    @classmethod
    def create(cls, grid: Grid, sonar: Sonar, whole: Sonar | None = None) -> "AspectDependent":
        """From the angles at which the pings see the middle of the grid. The looks are those that `whole` needs."""

        def blend(own: Sonar) -> tuple[np.ndarray, np.ndarray]:
            position = geometry.look_angles(own, geometry.centre(grid)) * LOOKS / (2 * np.pi)
            below = np.floor(position + 1e-6)
            share = np.concatenate([1 - (position - below), position - below])
            return np.where(share > 1e-5, np.concatenate([below, below + 1]).astype(int) % LOOKS, -1), share

        (look, share), ping = blend(sonar), np.tile(np.arange(sonar.pings), 2)
        used = np.setdiff1d(blend(whole or sonar)[0], [-1])
        most = np.bincount(look[look >= 0]).max()
        pings, shares = np.zeros((len(used), most), np.int32), np.zeros((len(used), most), np.float32)
        for row, own in enumerate(look == number for number in used):
            pings[row, : own.sum()], shares[row, : own.sum()] = ping[own], share[own]
        return cls(grid, sonar, used * 2 * np.pi / LOOKS, pings, shares)

    def __call__(self, x: Array, *_: Any) -> Array:
        def echoes(rows: tuple[Array, Array], grid: Grid, sonar: Sonar) -> Array:
            return jax.vmap(lambda scene, pings: sums.simulate(scene, grid, sonar.select(pings)))(*rows)

        parts = parallel.map_rows(echoes, (x, self.pings), self.where, jax.tree.map(jnp.asarray, self.sonar))
        total = jnp.zeros((self.sonar.pings, self.sonar.samples), parts.dtype)
        return total.at[self.pings].add(parts * self.shares[..., None])


def harmonics(looks: Complex[Array, " looks *shape"], angles: Float[Array, " looks"]) -> Complex[Array, " 17 *shape"]:
    """The coefficients of exp(imθ), for m from -ORDER to ORDER. Looks that no ping used count as silent."""
    waves = jnp.exp(-1j * np.arange(-ORDER, ORDER + 1)[:, None] * angles[None]) / LOOKS
    return jnp.tensordot(waves.astype(looks.dtype), looks, 1, precision=jax.lax.Precision.HIGHEST)
