"""The sums over pings and points: `simulate`, its adjoint `backproject`, and that normalised."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact, PRNGKeyArray

from jsas import parallel, waveform
from jsas.errors import InputError
from jsas.grid import Grid, Points
from jsas.kernels import blocks, fourier, model, primitive, table, xla
from jsas.pytree import Array
from jsas.sonar import Sonar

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
    return _backproject(_checked("echoes", echoes, (sonar.pings, sonar.samples)), where, sonar, tuned)


def simulate(
    scene: Inexact[Array, "..."], where: Where, sonar: Sonar, *, tuned: bool = True
) -> Complex[Array, "pings samples"]:
    """The echoes of one point scatterer at each pixel or point.

    echoes[p, n] = Σ_x scene(x) · w_p(x) · pulse(t_pn - τ_p(x))

    Here τ_p(x) = (|x - tx_p| + |x - rx_p|) / sound_speed_p, `pulse` is the analytic pulse, and w holds the beam,
    the spreading loss and, if the sonar is basebanded, the phase exp(-2πi · carrier · τ).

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


@partial(jax.jit, static_argnums=3)
def _backproject(echoes: Array, where: Grid | Points, sonar: Sonar, tuned: bool) -> Array:
    points, pings, shape = _tables(where, sonar)
    plan = _plan(sonar, shape, tuned)

    def image(echoes: Array, pings: Array, points: Array, spectrum: Array) -> Array:
        def block(echoes: Array, pings: Array) -> Array:
            return primitive.gather(_compress(echoes, spectrum, plan), pings, points, plan)

        return blocks.summed(block, primitive.alike(echoes, pings, points, spectrum)[0], pings, _most(pings, plan))

    return parallel.sum_rows(image, echoes, pings, points, _filter(sonar)).reshape(shape)


@partial(jax.jit, static_argnums=3)
def _simulate(scene: Array, where: Grid | Points, sonar: Sonar, tuned: bool) -> Array:
    points, pings, shape = _tables(where, sonar)
    plan, samples = _plan(sonar, shape, tuned), sonar.samples

    def echoes(pings: Array, values: Array, points: Array, spectrum: Array) -> Array:
        def block(pings: Array) -> Array:
            traces, gain = primitive.alike(primitive.scatter(values.conj(), pings, points, plan), spectrum)
            like = jnp.zeros_like(traces, shape=(len(pings), samples))
            return jax.linear_transpose(lambda e: _compress(e, gain, plan), like)(traces)[0].conj()

        return blocks.mapped(block, pings, _most(pings, plan))

    def each(rows: tuple[Array, Array], *shared: Array) -> Array:
        return jax.lax.map(lambda own: echoes(own[0][None], own[1], *shared)[0], rows, batch_size=min(len(rows[0]), 32))

    scene = scene.astype(jnp.complex64)
    if scene.shape != shape:
        return parallel.map_rows(each, (pings, scene.reshape(len(pings), -1)), points, _filter(sonar))
    return parallel.map_rows(echoes, pings, scene.ravel(), points, _filter(sonar))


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
    for name, value in vars(sonar).items():
        if isinstance(value, np.ndarray | float) and not np.isfinite(value).all():
            raise InputError(f"the sonar's `{name}` has a NaN or an infinity. Correct it.")
    return where if isinstance(where, Grid | Points) else Points.create(where)


def centred(sonar: Sonar) -> tuple[Float[Array, "3"], Sonar]:
    """A whole number of metres near the track, and the sonar less that, where float32 is exact enough."""
    origin = jax.lax.stop_gradient(jnp.round(sonar.tx[0] + (sonar.tx - sonar.tx[:1]).mean(0)))
    tracks = {name: sonar.relative(name, origin[None]) for name in sonar.PLACES}
    return origin, sonar.replace(**tracks, residues={})


def _tables(where: Grid | Points, sonar: Sonar) -> tuple[Array, Array, tuple[int, ...]]:
    """The kernels' points [3, n] and pings [pings, COLUMNS], and the shape that the points came in."""
    origin, sonar = centred(sonar)
    rate = table.RATE * sonar.sample_rate
    offset = sonar.start_time * rate - (table.RATE * (len(sonar.pulse) - 1) + table.GUARD)
    pings = jnp.stack(jnp.broadcast_arrays(*model.columns(jnp, sonar, rate, offset)), 1)
    return where.about(origin).reshape(-1, 3).T.astype(jnp.float32), pings.astype(jnp.float32), where.shape


def _plan(sonar: Sonar, shape: tuple[int, ...], tuned: bool) -> primitive.Plan:
    length = table.trace_length(sonar.samples + len(sonar.pulse) - 1)
    return primitive.Plan(model.variant_of(sonar), length, shape[-1] if shape else 1, tuned)


def _filter(sonar: Sonar) -> Array:
    """The matched filter's spectrum. It also undoes the interpolation's droop, and puts the earliest lag first."""
    pulse = len(sonar.pulse)
    length = waveform.fft_length(sonar.samples + pulse + max(pulse // 2, 32))
    frequency = np.fft.fftfreq(length) if sonar.basebanded else np.arange(length) / length
    shift = np.exp(-2j * np.pi * frequency * (pulse - 1 + table.LEAD / table.TRACE_RATE))
    emphasis = (table.TRACE_RATE * shift / table.droop(frequency)).astype(np.complex64)
    return waveform.analytic_spectrum(sonar.pulse, length).conj().astype(jnp.complex64) * emphasis


def _compress(echoes: Array, spectrum: Array, plan: primitive.Plan) -> Array:
    """Echoes [pings, samples] to traces [pings, plan.length]."""
    length = len(spectrum)
    spectra = fourier.fft(echoes, length)
    if plan.variant.basebanded:
        positive, negative = jnp.split(spectra * spectrum[None], 2, 1)
        spectra = jnp.concatenate([positive, jnp.pad(negative, ((0, 0), ((table.TRACE_RATE - 1) * length, 0)))], 1)
    else:
        spectra = spectra[:, : length // 2 + 1] * spectrum[None, : length // 2 + 1]
    return fourier.ifft(spectra, table.TRACE_RATE * length)[:, : plan.length]


@partial(jax.jit, static_argnames="real")
def sensitivity(grid: Grid | Points, sonar: Sonar, measured: Array | None = None, *, real: bool = False) -> Array:
    """What `backproject` reads at a unit scatterer inside the record, and what it would with no spreading loss.

    The result is [2, ...], to be broadcast against the image. Sums of it over blocks of pings go to `normalise`.

    `measured` [pings] counts only some pings; `real` is for echoes of which only the real part was recorded.
    """
    weights = jnp.ones(sonar.pings) if measured is None else measured.astype(float)
    length = waveform.fft_length(2 * len(sonar.pulse))
    energy = jnp.mean(jnp.abs(waveform.analytic_spectrum(sonar.pulse, length)) ** 2) / (2 if real else 1)
    points, pings, shape = _tables(grid, sonar)
    if not any(variant := model.variant_of(sonar)._replace(basebanded=False)):
        return jnp.full((2, *[1] * len(shape)), energy * weights.sum())

    def total(weights: Array, pings: Array, points: Array) -> Array:
        weights, pings, points = primitive.alike(weights.astype(jnp.float32), pings, points)
        return xla.energy(weights, pings, points, variant)

    return energy * parallel.sum_rows(total, weights, pings, points).reshape(2, *shape)


def normalise(image: Array, gain: Array) -> Array:
    """Divided by its `sensitivity`, without raising what the beam barely lit (60 dB down) out of the noise."""
    total, lit = gain
    share = jnp.minimum(lit / (1e-6 * lit.max() + 1e-30), 1)
    return image * (share / jnp.where(total > 0, total, 1)).astype(image.dtype)


def delay_and_sum(
    echoes: Inexact[Array, "pings samples"], grid: Where, sonar: Sonar, measured: Bool[Array, " pings"] | None = None
) -> Complex[Array, " *shape"]:
    """`backproject` of the `measured` pings, scaled so that a unit point scatterer reads 1."""
    grid, shape = _located(grid, sonar), (sonar.pings, sonar.samples)
    if measured is not None:
        measured = _checked("measured", measured, shape[:1])
    if measured is None or np.shape(echoes) != shape:
        echoes = _checked("echoes", echoes, shape)
    return _delay_and_sum(echoes, grid, sonar, measured)


@jax.jit
def _delay_and_sum(echoes: Array, grid: Grid | Points, sonar: Sonar, measured: Array | None) -> Array:
    if measured is not None:
        echoes = jnp.where(measured[:, None], echoes, 0)
    gain = sensitivity(grid, sonar, measured, real=not jnp.iscomplexobj(echoes))
    return normalise(backproject(echoes, grid, sonar), gain)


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
