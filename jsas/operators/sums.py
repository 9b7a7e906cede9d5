"""The sums over pings and points: `simulate`, its adjoint `backproject`, and that normalised."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Complex, Inexact, PRNGKeyArray

from jsas import parallel
from jsas.errors import InputError
from jsas.grid import Grid, Points
from jsas.kernels import blocks, primitive, table
from jsas.operators import tables
from jsas.pytree import Array
from jsas.sonar import Sonar
from jsas.weighting import Weighting

Where: TypeAlias = Grid | Points | Array
"""A grid, or loose points: `Points`, or an array [..., 3] of world coordinates."""


def backproject(
    echoes: Inexact[Array, "pings samples"], where: Where, sonar: Sonar, *, tuned: bool = True
) -> Complex[Array, " *shape"]:
    """Matched-filters the echoes and sums them at each point's delay: the exact adjoint of `simulate`.

    image(x) = Σ_p w_p(x) Σ_n echoes[p, n] · conj(pulse(t_pn - τ_p(x)))

    Args:
      echoes: real or complex.
      where: the grid or points.
      sonar: the sonar.
      tuned: False forces the portable XLA kernel.

    Returns:
      complex64, of the grid's shape, and not normalised: see `delay_and_sum`.
    """
    where = _located(where, sonar)
    return weighted_sum(_checked("echoes", echoes, (sonar.pings, sonar.samples)), where, sonar, None, tuned)


def simulate(
    scene: Inexact[Array, "..."], where: Where, sonar: Sonar, *, tuned: bool = True
) -> Complex[Array, "pings samples"]:
    """The echoes of one point scatterer at each pixel or point.

    echoes[p, n] = Σ_x scene(x) · w_p(x) · pulse(t_pn - τ_p(x))

    Here τ_p(x) solves sound_speed_p · τ = |x - tx_p| + |x - rx_p - velocity_p · τ|, and `pulse` is the analytic pulse.
    w holds the beam, spreading and absorption and, if the sonar is basebanded, the phase exp(-2πi · carrier · τ).

    Args:
      scene: reflectivity, real or complex, of the grid's shape; or [pings, *shape], as each ping sees it.
      where: the grid or points.
      sonar: the sonar.
      tuned: False forces the portable XLA kernel.

    Returns:
      complex64 [pings, samples]. A real receiver would record the real part.
    """
    where = _located(where, sonar)
    return _simulate(_checked("scene", scene, where.shape, (sonar.pings, *where.shape)), where, sonar, tuned)


@partial(jax.jit, static_argnums=4)
def weighted_sum(
    echoes: Array, where: Grid | Points, sonar: Sonar, weighting: Weighting | None, tuned: bool = True
) -> Array:
    """`backproject`, with a weighting."""
    (pings, points), plan = (
        tables.geometry(where, sonar, weighting),
        tables.plan_of(sonar, weighting, where.shape, tuned),
    )

    def image(echoes: Array, pings: Array, points: Array, spectrum: Array) -> Array:
        def block(echoes: Array, pings: Array) -> Array:
            return primitive.gather(tables.compress(echoes, spectrum, plan), pings, points, plan)

        return blocks.summed(block, parallel.alike(echoes, pings, points, spectrum)[0], pings, _most(pings, plan))

    echoes = echoes if weighting is None else echoes * weighting.pings[:, None].astype(np.float32)
    return parallel.sum_rows(image, echoes, pings, points, tables.filter_of(sonar, weighting)).reshape(where.shape)


@partial(jax.jit, static_argnums=3)
def _simulate(scene: Array, where: Grid | Points, sonar: Sonar, tuned: bool) -> Array:
    (pings, points), plan = tables.geometry(where, sonar), tables.plan_of(sonar, None, where.shape, tuned)
    samples, spectrum = sonar.samples, tables.filter_of(sonar)

    def echoes(pings: Array, values: Array, points: Array, spectrum: Array) -> Array:
        def block(pings: Array) -> Array:
            traces, gain = parallel.alike(primitive.scatter(values.conj(), pings, points, plan), spectrum)
            like = jnp.zeros_like(traces, shape=(len(pings), samples))
            return jax.linear_transpose(lambda e: tables.compress(e, gain, plan), like)(traces)[0].conj()

        return blocks.mapped(block, pings, _most(pings, plan))

    def each(rows: tuple[Array, Array], *shared: Array) -> Array:
        return jax.lax.map(lambda own: echoes(own[0][None], own[1], *shared)[0], rows, batch_size=min(len(rows[0]), 32))

    scene = scene.astype(jnp.complex64)
    if scene.shape != where.shape:
        return parallel.map_rows(each, (pings, scene.reshape(len(pings), -1)), points, spectrum)
    return parallel.map_rows(echoes, pings, scene.ravel(), points, spectrum)


def _most(pings: Array, plan: primitive.Plan) -> int:
    """Pings in a block: all, unless their traces pass 32 MB, when blocks of 8 MB stay in a CPU's cache."""
    return len(pings) if len(pings) * plan.length <= 2**22 else 2**20 // plan.length


def _checked(name: str, values: Array, *shapes: tuple[int, ...]) -> Array:
    """Values on a device are not looked at, since that would wait for them."""
    values = values if isinstance(values, jax.Array) else np.asarray(values)
    if values.shape not in shapes or values.dtype.kind in "OSU":
        wanted = " or ".join(map(str, shapes))
        raise InputError(f"`{name}` is {values.dtype} {values.shape}, but this sonar and grid need numbers {wanted}.")
    if isinstance(values, np.ndarray) and not np.isfinite(values).all():
        raise InputError(f"`{name}` has a NaN or an infinity. Correct it, or set it to zero.")
    return values


def _located(where: Where, sonar: Sonar) -> Grid | Points:
    if not isinstance(sonar, Sonar):
        raise InputError(
            f"the third argument is a {type(sonar).__name__}. Give the data, then the grid, then the Sonar."
        )
    if np.shape(sonar.tx) != np.shape(sonar.rx):
        raise InputError(f"`tx` is {np.shape(sonar.tx)} and `rx` {np.shape(sonar.rx)}. Use `select` to drop pings.")
    sonar.check_finite()
    return where if isinstance(where, Grid | Points) else Points.create(where)


@partial(jax.jit, static_argnames="real")
def sensitivity(where: Grid | Points, sonar: Sonar, weighting: Weighting | None = None, *, real: bool = False) -> Array:
    """What `weighted_sum` reads at a unit scatterer inside the record, and what it would with no loss on the way.

    The result is [2, ...], to be broadcast against the image. `real` is for echoes of which only that part was kept.
    """
    weights = jnp.ones(sonar.pings, np.float32) if weighting is None else weighting.pings.astype(np.float32)
    peak, plan = tables.peak(sonar, weighting) / (2 if real else 1), tables.plan_of(sonar, weighting, where.shape)
    variant = plan.variant._replace(basebanded=False)
    if not any(variant._replace(moving=False)):
        return jnp.full((2, *[1] * len(where.shape)), peak * weights.sum())
    # It is the same sum, with each gain squared, over tables that hold only the ping's weight.
    plan, (origin, sonar) = plan._replace(variant=variant._replace(squared=True), length=5), tables.centred(sonar)
    pings = tables.stacked(variant, tables.columns(jnp, sonar, weighting) | tables.UNTIMED)
    traces = weights[:, None] * np.ones((1, plan.length), np.complex64) / table.TAPS[0].sum()
    total = parallel.sum_rows(partial(primitive.gather, plan=plan), traces, pings, tables.points_of(where, origin))
    return peak * jnp.stack([total.real, total.imag]).reshape(2, *where.shape)


def normalise(image: Array, gain: Array, brightest: Array | None = None) -> Array:
    """Divided by its `sensitivity`, without raising from the noise what was lit 60 dB below the brightest."""
    total, lit = gain
    share = jnp.minimum(lit / (1e-6 * (lit.max() if brightest is None else brightest) + 1e-30), 1)
    return image * (share / jnp.where(total > 1e-36, total, 1)).astype(image.dtype)


def delay_and_sum(
    echoes: Inexact[Array, "pings samples"],
    grid: Where,
    sonar: Sonar,
    measured: Bool[Array, " pings"] | None = None,
    *,
    weighting: Weighting | None = None,
) -> Complex[Array, " *shape"]:
    """`backproject` of the `measured` pings under any `weighting`, scaled so that a unit point scatterer reads 1."""
    grid, shape = _located(grid, sonar), (sonar.pings, sonar.samples)
    if measured is not None:
        measured = _checked("measured", measured, shape[:1])
    if measured is None or np.shape(echoes) != shape:
        echoes = _checked("echoes", echoes, shape)
    if weighting is not None:
        _checked("weighting", weighting.pings, shape[:1])
    return _delay_and_sum(echoes, grid, sonar, measured, weighting)


@jax.jit
def _delay_and_sum(echoes: Array, grid: Grid | Points, sonar: Sonar, measured: Array | None, weighting: Any) -> Array:
    if measured is not None:
        echoes, weighting = jnp.where(measured[:, None], echoes, 0), weighting or Weighting.even(sonar.pings)
        weighting = weighting.replace(pings=weighting.pings * measured)
    gain = sensitivity(grid, sonar, weighting, real=not jnp.iscomplexobj(echoes))
    return normalise(weighted_sum(echoes, grid, sonar, weighting), gain)


def dot_test(
    forward: Callable[[Array], Array], adjoint: Callable[[Array], Array], shape: tuple, key: PRNGKeyArray
) -> Array:
    """|⟨y, A x⟩ - ⟨Aᴴ y, x⟩| / |⟨y, A x⟩| for a random complex x of this shape. About 1e-6 for a true pair."""
    x_key, y_key = jax.random.split(key)
    x = jax.random.normal(x_key, shape, jnp.complex64)
    image = forward(x)
    # Mixing A x into y keeps the product from being small by chance.
    y = image / 10 + jax.random.normal(y_key, image.shape, jnp.complex64) * jnp.std(image).astype(jnp.complex64)
    return abs(jnp.vdot(y, image) - jnp.vdot(adjoint(y), x)) / abs(jnp.vdot(y, image))
