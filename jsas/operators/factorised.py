"""Factorised backprojection and its exact adjoint, for a flat image and any track.

A short block of pings resolves little across range, so its image is known from a few rays. Each block is summed
along a fan of those, as sparsely as sampling allows; the fan is interpolated finer; and each pixel then reads one fan
for each block, in place of one table for each ping. Both sums are the usual kernels.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Complex, Float, Inexact

from jsas import parallel
from jsas.grid import Grid
from jsas.kernels import filtering, model, primitive, table
from jsas.operators import coarse, fans, tables
from jsas.operators.algebra import Simulate, adjoint
from jsas.operators.fans import Fans, Shape
from jsas.pytree import Array, static
from jsas.sonar import Sonar
from jsas.weighting import Weighting

LEAST_WORK = 2e8  # pixel-pings; below that, under 30 ms is saved on a CPU, and a first call takes 0.4 s longer


@functools.cache
def _sampling(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of so many rays, at twice the rate that an image needs, determine it; and the matrix to all of them.

    The matrix also undoes the droop of the kernel that follows.
    """
    lags = abs(np.arange(count)[:, None] - np.arange(count))
    covariance = np.sinc(np.arange(count) / 2)[lags]
    nodes, frequency = coarse.nodes_of(covariance, fans.ERROR), (np.arange(4 * count) + 0.5) / (16 * count)
    emphasised = np.cos(2 * np.pi * np.outer(np.arange(count), frequency)) / table.droop(2 * frequency, False)
    system = covariance[np.ix_(nodes, nodes)] + fans.ERROR * np.eye(len(nodes))
    return nodes.astype(np.float32), np.linalg.solve(system, emphasised.mean(1)[lags[nodes]]).astype(np.float32)


def _rays(own: Fans, apex: Array, shape: Shape) -> Float[Array, "blocks 3 n"]:
    """The points at which each block is summed."""
    height, (ahead_x, ahead_y) = own.height[:, None], own.axis.T[..., None]
    tangents = own.tangents[:, :1] + own.tangents[:, 1:] * _sampling(shape.rays)[0][None]
    ranges = own.ranges[:, :1] + own.ranges[:, 1:] * np.arange(shape.points, dtype=np.float32)[None]
    ground, scale = jnp.sqrt(jnp.maximum(ranges**2 - height**2, 0))[:, None], lax.rsqrt(1 + tangents**2)
    units = jnp.stack([(ahead_x - tangents * ahead_y) * scale, (ahead_y + tangents * ahead_x) * scale, 0 * scale], 1)
    below = jnp.asarray(apex).at[:, 2].add(-own.height)
    return (below[..., None, None] + units[..., None] * ground[:, None]).reshape(len(apex), 3, -1)


def _finer(sums: Complex[Array, "blocks rays points"], shape: Shape) -> Complex[Array, "blocks n"]:
    """A trace for each of the fan's rays, one after another."""
    frequency = 2 * np.fft.fftfreq(shape.points) * shape.points / shape.finer
    how = filtering.Filtering(shape.points, shape.points, shape.finer, shape.finer - 1, shape.points // 2)
    gains = (shape.finer / shape.points / table.droop(frequency)).astype(np.complex64)
    traces = filtering.filtered(sums.reshape(-1, shape.points), gains, how).reshape(*sums.shape[:2], -1)
    between = jnp.broadcast_to(_sampling(shape.rays)[1].T, (len(sums), shape.rays, sums.shape[1]))
    parts = (jnp.matmul(between, part, precision=lax.Precision.HIGHEST) for part in (traces.real, traces.imag))
    return lax.complex(*parts).reshape(len(sums), -1)


def _as_pings(own: Fans, apex: Array, wavenumber: Array, shape: Shape) -> dict[str, list]:
    """The columns of `model`, for fans that have been made `_finer`."""
    (first, turn), (nearest, step), (ahead_x, ahead_y) = own.tangents.T, own.ranges.T, own.axis.T
    lean, step = first + table.LEAD * turn, step * (shape.points / shape.finer)
    columns = {"tx": [*apex.T], "rx": [*apex.T], "rate": [table.PHASES / (2 * step)], "wavenumber": [wavenumber]}
    columns["offset"] = [table.PHASES * (nearest / step + table.LEAD) - table.GUARD + 1e9 * (1 - own.heard)]
    columns["across"] = [(-ahead_y - lean * ahead_x) / turn, (ahead_x - lean * ahead_y) / turn]
    return columns | {"ahead": [ahead_x, ahead_y], "last": [shape.rays - (table.WIDTH - 0.99)]}


class Factorised(Simulate):
    """`simulate` and `backproject` to about -50 dB, at a fraction of their cost. Its geometry is fixed.

    That holds for points and speckle. A smooth scene's echoes nearly cancel, and the errors do not.

    Attributes:
      wavenumber: of the band's middle, cycles in a metre.
      turns: what takes that carrier off each point of a ray, and fades its ends.
    """

    weighting: Weighting | None
    fans: Fans
    wavenumber: Float[Array, ""]
    turns: Complex[Array, "blocks points"]
    shape: Shape = static()

    @classmethod
    def create(
        cls, grid: Grid, sonar: Sonar, weighting: Weighting | None = None, least_work: float = LEAST_WORK
    ) -> "Factorised | None":
        """Planned on the host; or None where the direct sums are as fast, or the image is not flat or not smooth.

        That is so near the track, with pings too far apart, and where a ping's weight changes abruptly.
        """
        flat = len(grid.shape) == 2 and not grid.relief and min(grid.shape) > 1
        if not flat or math.prod(grid.shape) * sonar.pings < least_work or not tables.is_smooth(sonar, weighting, grid):
            return None
        if (planned := fans.plan(grid, sonar := tables.simplified(sonar, grid), weighting)) is None:
            return None
        (shape, own), wavenumber = planned, np.float32(np.mean(fans.band(sonar)) / np.mean(sonar.sound_speed))
        steps, ramp = np.arange(shape.points), np.kaiser(fans.FADE + 1, 4.5).cumsum()
        cycles = 2 * float(wavenumber) * (own.ranges[:, :1].astype(float) + own.ranges[:, 1:].astype(float) * steps)
        angles = (2 * np.pi * (cycles - np.rint(cycles))).astype(np.float32)
        fade = (ramp / ramp[-1]).astype(np.float32)[np.minimum(steps, steps[::-1]).clip(0, fans.FADE)]
        return cls(
            grid, sonar, weighting, own, np.asarray(wavenumber), (np.cos(angles) - 1j * np.sin(angles)) * fade, shape
        )

    def select(self, first: int, count: int) -> "Factorised":
        """For so many pings from `first`, both in whole blocks. Any past the end repeat the last, and add nothing."""
        rows = np.arange(first, first + count)
        blocks, rows = rows[:: self.shape.block] // self.shape.block, rows.clip(0, self.sonar.pings - 1)
        own, turns = jax.tree.map(lambda x: x[blocks.clip(0, len(x) - 1)], (self.fans, self.turns))
        own, weighting = (
            own.replace(heard=own.heard * (blocks < len(self.turns))),
            self.weighting and self.weighting.select(rows),
        )
        return self.replace(sonar=self.sonar.select(rows), weighting=weighting, fans=own, turns=turns)

    @jax.jit
    def backproject(self, echoes: Inexact[Array, "pings samples"]) -> Complex[Array, "ny nx"]:
        """As `jsas.backproject`, under the weighting."""
        (origin, sonar), shape = tables.centred(self.sonar), self.shape
        plan = tables.plan_of(sonar, self.weighting, ())
        merged = primitive.Plan(
            model.Variant(True, fan=shape.rays), shape.rays * (shape.finer - 1), self.where.shape[1]
        )

        def image(echoes: Array, rows: tuple, pixels: Array, spectrum: Array, wavenumber: Array) -> Array:
            pings, own, apex, turns = rows
            traces = tables.compress(echoes.reshape(-1, sonar.samples), spectrum, plan).reshape(*pings.shape[:2], -1)
            # A block that does not hear the grid is told that its record starts long afterwards.
            pings = pings.at[..., model.OFFSET].add(1e9 * (1 - own.heard[:, None]))
            sums = jax.vmap(functools.partial(primitive.gather, plan=plan))(traces, pings, _rays(own, apex, shape))
            finer = _finer(sums.reshape(len(apex), -1, shape.points) * turns[:, None], shape)
            return primitive.gather(
                finer, tables.stacked(merged.variant, _as_pings(own, apex, wavenumber, shape)), pixels, merged
            )

        echoes = echoes if self.weighting is None else echoes * self.weighting.pings[:, None].astype(np.float32)
        pings = tables.stacked(plan.variant, tables.columns(jnp, sonar, self.weighting))
        echoes, pings = (
            jnp.pad(rows, ((0, -len(rows) % shape.block), (0, 0)), mode).reshape(-1, shape.block, rows.shape[1])
            for rows, mode in ((echoes, "constant"), (pings, "edge"))
        )
        rows = pings, self.fans.replace(apex=None), tables.points_of(self.fans.apex, origin).T, self.turns
        shared = tables.points_of(self.where, origin), tables.filter_of(sonar, self.weighting), self.wavenumber
        return parallel.sum_rows(image, echoes, rows, *shared).reshape(self.where.shape)

    def __call__(self, x: Array, *_: Any) -> Array:
        return adjoint(self.backproject, jnp.zeros((self.sonar.pings, self.sonar.samples), np.complex64))(x)
