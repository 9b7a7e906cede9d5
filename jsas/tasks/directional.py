"""Reflectivity that varies with the look angle, as that of a real edge does.

Each pixel has angular harmonics up to ORDER. They are evaluated at LOOKS angles, and a ping blends the two looks
beside its own angle, so that a directional scene costs two isotropic ones to simulate.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsas import geometry, imaging, parallel
from jsas.grid import Grid
from jsas.pytree import Array, Pytree
from jsas.sonar import Sonar

ORDER, LOOKS = 8, 24
CHANNELS = 2 * ORDER + 1

# A field's channels are a constant, cosines and sines, tapered so that an equal penalty on each favours broad glints.
_orders = np.arange(1, ORDER + 1)
_taper = 1 / np.sqrt(1 + (_orders / 2) ** 2)
_constant = 1 / np.sqrt(1 + 2 * (_taper**2).sum())
AMPLITUDES = _constant * np.concatenate([[1], _taper, _taper])


def harmonics(channels: Array) -> Array:
    """A field's channels as the coefficients of exp(imθ), for m from -ORDER to ORDER."""
    weighted = channels * AMPLITUDES.reshape(-1, *[1] * (channels.ndim - 1)).astype(np.complex64)
    cosines, sines = weighted[1 : ORDER + 1] / 2**0.5, weighted[ORDER + 1 :] / 2**0.5
    return jnp.concatenate([(cosines + 1j * sines)[::-1], weighted[:1], cosines - 1j * sines])


class Looks(Pytree):
    """Which pings blend which looks.

    Attributes:
      basis: [looks, CHANNELS], for the looks that some ping uses.
      pings: [looks, n], the indices of each look's pings, padded with zeros.
      shares: [looks, n], that look's share of each, zero for padding.
    """

    basis: Array
    pings: Array
    shares: Array

    @classmethod
    def create(cls, sonar: Sonar, grid: Grid) -> "Looks":
        """From the angles at which the pings see the middle of the grid."""
        position = geometry.look_angles(sonar, geometry.centre(grid)) * LOOKS / (2 * np.pi)
        below = np.floor(position + 1e-6)
        look = np.concatenate([below, below + 1]).astype(int) % LOOKS
        share, ping = np.concatenate([1 - (position - below), position - below]), np.tile(np.arange(sonar.pings), 2)
        used, counts = np.unique(look, return_counts=True)
        pings, shares = np.zeros((len(used), counts.max()), int), np.zeros((len(used), counts.max()), np.float32)
        for row, (number, count) in enumerate(zip(used, counts, strict=True)):
            pings[row, :count], shares[row, :count] = ping[look == number], share[look == number]
        angles = np.outer(used * 2 * np.pi / LOOKS, _orders)
        waves = np.hstack([np.ones((len(used), 1)), 2**0.5 * np.cos(angles), 2**0.5 * np.sin(angles)])
        return cls((waves * AMPLITUDES).astype(np.float32), pings, shares)

    def scenes(self, channels: Array) -> Array:
        """The scene from each look: [looks, *shape]."""
        parts = (channels.real, channels.imag)
        return lax.complex(*(jnp.tensordot(self.basis, part, 1, precision=lax.Precision.HIGHEST) for part in parts))

    def simulate(self, scenes: Array, grid: Grid, sonar: Sonar) -> Array:
        """The echoes [pings, samples] of the looks' scenes."""

        def echoes(rows: tuple[Array, Array], grid: Grid, sonar: Sonar) -> Array:
            return jax.vmap(lambda scene, pings: imaging.simulate(scene, grid, sonar.select(pings)))(*rows)

        parts = parallel.map_rows(echoes, (scenes, self.pings), grid, jax.tree.map(jnp.asarray, sonar))
        total = jnp.zeros((sonar.pings, sonar.samples), parts.dtype)
        return total.at[self.pings].add(parts * self.shares[..., None])
