"""The parts of a `Problem` for a solid: its signed distances, their prior, and their misfit to the echoes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Complex, Float

from jsas import fields, losses
from jsas.grid import Grid
from jsas.kernels import fourier
from jsas.operators import solid
from jsas.pytree import Array, Pytree, static
from jsas.sonar import Sonar
from jsas.surface import Surface


class Distances(Pytree):
    """The field: signed distances in voxels, as a change to earlier ones, within the grid's border."""

    change: fields.Field
    start: Float[Array, " *shape"]
    border: Float[Array, " *shape"]

    def __call__(self, params: Any) -> Float[Array, " *shape"]:
        return jnp.maximum(self.start + self.change(params), self.border)


class Bending(Pytree):
    """The prior: how sharply the surface bends, how far its distances are from true ones, and how much it holds.

    Attributes:
      pressure: the reward for moving the surface in by a voxel; one, or one for each voxel.
      softness: the bend, in 1 / voxels, above which it costs only in proportion, so that edges can stay.
    """

    pressure: Array | float = 0.0
    softness: Array | float = 0.3

    def __call__(self, values: Float[Array, " *shape"]) -> Float[Array, ""]:
        near = lax.stop_gradient(jnp.maximum(1 - (values / 2.5) ** 2, 0))
        inner = (slice(1, -1),) * values.ndim

        def shifted(axis: int, by: int) -> Array:
            return values[
                tuple(slice(1 + by * (k == axis), n - 1 + by * (k == axis)) for k, n in enumerate(values.shape))
            ]

        bend = sum(shifted(k, 1) + shifted(k, -1) - 2 * values[inner] for k in range(values.ndim))
        steep = jnp.sqrt(sum((shifted(k, 1) - shifted(k, -1)) ** 2 for k in range(values.ndim)) / 4 + 1e-6)
        terms = (
            2 * self.softness * jnp.sqrt(bend**2 + self.softness**2)
            - 2 * self.softness**2
            + (steep - 1) ** 2
            - (self.pressure * values)[inner]
        )
        return (near[inner] * terms).sum() / (near.sum() + 1e-9)


class Misfit(Pytree):
    """The forward model and the loss, for some of the pings.

    Attributes:
      spectra: of the whitened echoes, in the `bins` that the pulse fills.
      across: where each of those lies in the band, from -1 to 1.
      emphasis: the weight of each.
      rows: [batches, n], the pings of each step in turn.
      patches, length: the most that the surface has, and that of the FFT.
      turn: the response's phase, as a unit number; or 0, to fit that too.
    """

    grid: Grid
    sonar: Sonar
    spectra: Complex[Array, "pings bins"]
    bins: Array
    across: Float[Array, " bins"]
    emphasis: Float[Array, " bins"]
    rows: Array
    patches: int = static()
    length: int = static()
    turn: Array | complex = 0j

    def draw(self, step: Array) -> "Misfit":
        """See `train.Problem`."""
        return self.replace(rows=jnp.asarray(self.rows)[step % len(self.rows)][None])

    def heard(self, values: Float[Array, " *shape"]) -> Complex[Array, "n bins"]:
        """Of the first batch, before the transducers."""
        surface, sonar = Surface.of_distance(values, self.grid, self.patches), jax.tree.map(jnp.asarray, self.sonar)
        echoes = solid.simulate_solid(surface, sonar.select(self.rows[0]), flat=values.ndim == 2)
        return fourier.fft(echoes, self.length)[:, self.bins]

    def response(self, heard: Complex[Array, "n bins"]) -> Complex[Array, " bins"]:
        """The smooth gain that best turns those into the data. It holds no delay, which would be a larger solid."""
        power, cross = (
            self.emphasis * own.sum(0)
            for own in (losses.power(heard), heard.conj() * jnp.asarray(self.spectra)[self.rows[0]])
        )
        scale, u = power.sum() + 1e-30, self.across - (power * self.across).sum() / (power.sum() + 1e-30)
        free = self.turn == 0
        turn = jnp.where(free, jnp.exp(1j * jnp.angle(cross.sum() + 1e-30)), self.turn)
        basis = turn * jnp.stack([u**0, u, u**2, u**3, 1j * u**0 * free, 1j * u**2 * free])
        system = (basis.conj()[:, None] * basis[None] * (power / scale)[None, None]).sum(2).real
        pull = (basis.conj() * (cross / scale)[None]).sum(1).real
        amounts = jnp.linalg.solve(system + np.diag(np.array([1e-6, 1e-4, 1e-4, 1e-4, 1e-6, 1e-4], np.float32)), pull)
        return (amounts[:, None] * basis).sum(0)

    def errors(self, values: Float[Array, " *shape"], response: Array | None = None) -> tuple[Array, Array, Array]:
        """Each ping's error energy and its data's, and the response: the best, unless one is given."""
        heard, target = self.heard(values), jnp.asarray(self.spectra)[self.rows[0]]
        response = lax.stop_gradient(self.response(heard)) if response is None else response
        error, data = (
            (losses.power(own) * self.emphasis[None]).sum(1) for own in (heard * response[None] - target, target)
        )
        return error, data, response

    def __call__(self, values: Float[Array, " *shape"]) -> Float[Array, ""]:
        error, data, _ = self.errors(values)
        return error.sum() / (data.sum() + 1e-30)
