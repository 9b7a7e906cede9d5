"""The linear operators: `simulate` and its adjoint `backproject`, and the point spread function that they make."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jsas import parallel, waveform
from jsas.grid import Grid, Points
from jsas.kernels import blocks, fourier, model, primitive, table, xla
from jsas.pytree import Array, offset_between
from jsas.sonar import Sonar

Where: TypeAlias = Grid | Points | Array
"""A grid, or loose points: `Points`, or an array [..., 3] of world coordinates."""


def backproject(echoes: Array, where: Where, sonar: Sonar, *, tuned: bool = True) -> Array:
    """Matched-filters the echoes and sums them at each point's delay: the exact adjoint of `simulate`.

    image(x) = Σ_p w_p(x) Σ_n echoes[p, n] · conj(pulse(t_pn - τ_p(x)))

    Args:
      echoes: [pings, samples], real or complex.
      where: the grid or points.
      sonar: the sonar.
      tuned: False forces the portable XLA kernel.

    Returns:
      complex64, of the grid's shape, and not normalised: see `delay_and_sum`.
    """
    chex.assert_shape(echoes, (sonar.pings, sonar.samples))
    return _backproject(echoes, _located(where), sonar, tuned)


def simulate(scene: Array, where: Where, sonar: Sonar, *, tuned: bool = True) -> Array:
    """The echoes of one point scatterer at each pixel or point.

    echoes[p, n] = Σ_x scene(x) · w_p(x) · pulse(t_pn - τ_p(x))

    Here τ_p(x) = (|x - tx_p| + |x - rx_p|) / sound_speed_p, `pulse` is the analytic pulse, and w holds the beam,
    the spreading loss and, if the sonar is basebanded, the phase exp(-2πi · carrier · τ).

    Args:
      scene: reflectivity, real or complex, of the grid's shape.
      where: the grid or points.
      sonar: the sonar.
      tuned: False forces the portable XLA kernel.

    Returns:
      complex64 [pings, samples]. A real receiver would record the real part.
    """
    return _simulate(scene, _located(where), sonar, tuned)


@partial(jax.jit, static_argnums=3)
def _backproject(echoes: Array, where: Grid | Points, sonar: Sonar, tuned: bool) -> Array:
    points, shape = _points(where, sonar)
    plan = _plan(sonar, shape, tuned)

    def image(echoes: Array, pings: Array, points: Array, spectrum: Array) -> Array:
        def block(echoes: Array, pings: Array) -> Array:
            return primitive.gather(_compress(echoes, spectrum, plan), pings, points, plan)

        return blocks.summed(block, primitive.alike(echoes, pings, points, spectrum)[0], pings, _most(pings, plan))

    return parallel.sum_rows(image, echoes, _pings(sonar), points, _filter(sonar)).reshape(shape)


@partial(jax.jit, static_argnums=3)
def _simulate(scene: Array, where: Grid | Points, sonar: Sonar, tuned: bool) -> Array:
    points, shape = _points(where, sonar)
    chex.assert_shape(scene, shape)
    plan, samples = _plan(sonar, shape, tuned), sonar.samples

    def echoes(pings: Array, values: Array, points: Array, spectrum: Array) -> Array:
        def block(pings: Array) -> Array:
            traces, gain = primitive.alike(primitive.scatter(values.conj(), pings, points, plan), spectrum)
            like = jnp.zeros_like(traces, shape=(len(pings), samples))
            return jax.linear_transpose(lambda e: _compress(e, gain, plan), like)(traces)[0].conj()

        return blocks.mapped(block, pings, _most(pings, plan))

    return parallel.map_rows(echoes, _pings(sonar), scene.ravel().astype(jnp.complex64), points, _filter(sonar))


def _most(pings: Array, plan: primitive.Plan) -> int:
    """Pings in a block: all, unless their traces pass 32 MB, when blocks of 8 MB stay in a CPU's cache."""
    return len(pings) if len(pings) * plan.length <= 2**22 else 2**20 // plan.length


def _located(where: Where) -> Grid | Points:
    if isinstance(where, Grid | Points):
        return where
    return Points(where, np.zeros((2, 3))) if isinstance(where, jax.Array) else Points.create(where)


def _points(where: Grid | Points, sonar: Sonar) -> tuple[Array, tuple[int, ...]]:
    """The positions [3, n] in the sonar's frame, and the shape that they came in."""
    positions = where.positions
    chex.assert_axis_dimension(positions, -1, 3)
    points = positions.reshape(-1, 3).T + offset_between(where.origin, sonar.origin)[:, None]
    return points.astype(jnp.float32), positions.shape[:-1]


def _plan(sonar: Sonar, shape: tuple[int, ...], tuned: bool) -> primitive.Plan:
    variant = model.Variant(sonar.basebanded, sonar.beam is not None, sonar.spreading)
    length = table.trace_length(sonar.samples + len(sonar.pulse) - 1)
    return primitive.Plan(variant, length, shape[-1] if shape else 1, tuned)


def _pings(sonar: Sonar) -> Array:
    """The table of pings, in the columns that `kernels.model` names."""
    rate = table.RATE * sonar.sample_rate
    offset = sonar.start_time * rate - (table.RATE * (len(sonar.pulse) - 1) + table.GUARD)
    columns = [*sonar.tx.T, *sonar.rx.T, rate / sonar.sound_speed, offset, sonar.carrier / sonar.sound_speed]
    if beam := sonar.beam:
        columns += [jnp.cos(beam.heading), jnp.sin(beam.heading)]
        for width in (beam.tx_width, beam.rx_width):
            columns += [jnp.where(width < 6.283, (1 - 2**-0.125) / (2 * jnp.sin(width / 4) ** 2), 0)]
        columns += [jnp.where(beam.field_of_view < 6.283, jnp.cos(beam.field_of_view / 2), -2)]
    rows = jnp.stack(jnp.broadcast_arrays(*columns), 1).astype(jnp.float32)
    return jnp.pad(rows, ((0, 0), (0, model.COLUMNS - len(columns))))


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
    energy = jnp.mean(abs(waveform.analytic_spectrum(sonar.pulse, length)) ** 2) / (2 if real else 1)
    points, shape = _points(grid, sonar)
    if sonar.beam is None and not sonar.spreading:
        return jnp.full((2, *[1] * len(shape)), energy * weights.sum())
    variant = _plan(sonar, shape, True).variant

    def total(weights: Array, pings: Array, points: Array) -> Array:
        weights, pings, points = primitive.alike(weights.astype(jnp.float32), pings, points)
        return xla.energy(weights, pings, points, variant)

    return energy * parallel.sum_rows(total, weights, _pings(sonar), points).reshape(2, *shape)


def normalise(image: Array, gain: Array) -> Array:
    """Divided by its `sensitivity`, without raising what the beam barely lit (60 dB down) out of the noise."""
    total, lit = gain
    share = jnp.minimum(lit / (1e-6 * lit.max() + 1e-30), 1)
    return image * (share / jnp.where(total > 0, total, 1)).astype(image.dtype)


@jax.jit
def delay_and_sum(echoes: Array, grid: Grid | Points, sonar: Sonar, measured: Array | None = None) -> Array:
    """`backproject` of the `measured` pings, scaled so that a unit point scatterer reads 1."""
    if measured is not None:
        echoes = jnp.where(measured[:, None], echoes, 0)
    gain = sensitivity(grid, sonar, measured, real=not jnp.iscomplexobj(echoes))
    return normalise(backproject(echoes, grid, sonar), gain)


def psf(grid: Grid, sonar: Sonar, position: Array | None = None, *, shape: tuple[int, ...] | None = None) -> Array:
    """The image of a unit point scatterer, centred on it, on the grid's own pitch.

    Args:
      grid: the image's grid.
      sonar: the sonar.
      position: [3], in world coordinates; by default the middle of the grid.
      shape: of the result; by default 2n - 1 along each axis, which spans every pair of pixels.

    Returns:
      complex64, with the scatterer at index `n // 2` along each axis, as `convolve` expects.
    """
    axes = grid.x, grid.y, grid.z
    if position is None:
        position = jnp.stack([jnp.mean(axis) for axis in axes])
    else:
        position = (
            (position if isinstance(position, jax.Array) else np.asarray(position)) - grid.origin[0] - grid.origin[1]
        )
    return _psf(grid, sonar, position, shape or tuple(2 * n - 1 for n in grid.shape))


@partial(jax.jit, static_argnums=3)
def _psf(grid: Grid, sonar: Sonar, position: Array, shape: tuple[int, ...]) -> Array:
    offsets = [(jnp.arange(n, dtype=float) - n // 2) * pitch for n, pitch in zip(shape, grid.pitch, strict=True)][::-1]
    z = position[2] + (offsets[2] if len(shape) == 3 else 0)
    around = Grid(position[0] + offsets[0], position[1] + offsets[1], z, grid.origin)
    scatterer = Points(position[None], grid.origin)
    image = backproject(simulate(jnp.ones(1), scatterer, sonar), around, sonar)
    return normalise(image, sensitivity(scatterer, sonar)[:, 0])


@jax.jit
def convolve(scene: Array, kernel: Array) -> Array:
    """The complex convolution with a kernel centred at index `n // 2`, of the scene's shape. Nothing wraps."""
    chex.assert_equal_rank([scene, kernel])
    # What wraps at these lengths falls outside the part that is kept.
    lengths = [waveform.fft_length(max(n + k // 2, k)) for n, k in zip(scene.shape, kernel.shape, strict=True)]
    full = fourier.ifft(fourier.fft(scene, *lengths) * fourier.fft(kernel, *lengths), *lengths)
    return full[tuple(slice(k // 2, k // 2 + n) for n, k in zip(scene.shape, kernel.shape, strict=True))]


def dot_test(forward: Callable[[Array], Array], adjoint: Callable[[Array], Array], shape: tuple, key: Array) -> Array:
    """|⟨y, A x⟩ - ⟨Aᴴ y, x⟩| / |⟨y, A x⟩| for a random complex x of this shape. About 1e-6 for a true pair."""
    x_key, y_key = jax.random.split(key)
    x = jax.random.normal(x_key, shape, jnp.complex64)
    image = forward(x)
    # Mixing A x into y keeps the product from being small by chance.
    y = image / 10 + jax.random.normal(y_key, image.shape, jnp.complex64) * jnp.std(image).astype(jnp.complex64)
    return abs(jnp.vdot(y, image) - jnp.vdot(adjoint(y), x)) / abs(jnp.vdot(y, image))
