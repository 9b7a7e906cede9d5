"""Operators: pytrees that map a scene to data, and compose with `@`. Each is also a forward model for a `Problem`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Inexact, Int, Shaped

from jsas import parallel, waveform
from jsas.grid import Grid, Points
from jsas.kernels import fourier
from jsas.operators import blur, sums
from jsas.pytree import Array, Pytree, static
from jsas.sonar import Sonar
from jsas.weighting import Weighting


class Operator(Pytree):
    """A map between arrays. `(b @ a)(x)` is `b(a(x))`.

    >>> double = Scale(2j) @ RealPart()
    >>> complex(double(jnp.array(3 + 1j))), float(double.adjoint(jnp.array(1j), like=jnp.array(0.0)))
    (6j, 2.0)
    """

    def __call__(self, x: Array, *unknowns: Any) -> Array:
        """Applies it. Any `unknowns` go to the operator that is applied first."""
        raise NotImplementedError

    def __matmul__(self, first: "Operator") -> "Operator":
        return first.then(self)

    def then(self, later: "Operator") -> "Operator":
        """`later @ self`. An operator may override it, to absorb a later one for speed."""
        return Chain(self, later)

    def adjoint(self, y: Array, like: Array) -> Array:
        """Aᴴ y, by transposition, for a linear operator whose input has the shape and type of `like`."""
        return adjoint(self, like)(y)


def adjoint(linear: Callable[[Array], Array], like: Array) -> Callable[[Array], Array]:
    """Of any linear function, for the inner product Re Σ conj(a) b."""
    image, transpose = jax.vjp(linear, jnp.zeros_like(like))
    return lambda y: transpose(jnp.conj(y).astype(image.dtype))[0].conj()


class Chain(Operator):
    """One operator, then another."""

    first: Operator
    second: Operator

    def __call__(self, x: Array, *unknowns: Any) -> Array:
        return self.second(self.first(x, *unknowns))

    def then(self, later: Operator) -> Operator:
        """See `Operator`."""
        return Chain(self.first, self.second.then(later))


class Function(Operator):
    """Any `function(x, *arguments, *unknowns)`, such as one with the signature of `simulate`."""

    function: Callable[..., Array] = static()
    arguments: tuple = ()

    def __call__(self, x: Array, *unknowns: Any) -> Array:
        return self.function(x, *self.arguments, *unknowns)


class Scale(Operator):
    """Multiplies by weights, such as a mask or a gain for each ping."""

    weights: Shaped[Array, "..."] | complex

    def __call__(self, x: Array, *_: Any) -> Array:
        return x * self.weights


class RealPart(Operator):
    """What a real receiver records of analytic echoes."""

    def __call__(self, x: Array, *_: Any) -> Array:
        return x.real


class Select(Operator):
    """Keeps some rows, or all if None, and the columns from `first` up to `last`."""

    rows: Int[Array, " n"] | None = None
    first: int = static(default=0)
    last: int | None = static(default=None)

    def __call__(self, x: Array, *_: Any) -> Array:
        return (x if self.rows is None else jnp.asarray(x)[self.rows])[:, self.first : self.last]


class Filter(Operator):
    """Convolves each ping with taps centred on their middle one: a whitener, or the transducers' response."""

    taps: Inexact[Array, " odd"]

    def __call__(self, x: Array, *_: Any) -> Array:
        samples, half = x.shape[1], len(self.taps) // 2
        length = waveform.fft_length(samples + 2 * half)

        def apply(rows: Array, gain: Array) -> Array:
            result = fourier.ifft(fourier.fft(rows, length) * gain[None], length)[:, half : half + samples]
            return result if jnp.iscomplexobj(rows) else result.real

        return parallel.map_rows(apply, x, fourier.fft(self.taps, length))

    def within(self, sonar: Sonar) -> Sonar:
        """The sonar whose echoes come already filtered. Its pulse starts early, which is the same as listening late."""
        pulse = jnp.convolve(sonar.pulse, self.taps, precision=jax.lax.Precision.HIGHEST)
        return sonar.replace(pulse=pulse, start_time=sonar.start_time + len(self.taps) // 2 / sonar.sample_rate)


class Simulate(Operator):
    """`simulate`. It absorbs a later `Filter`, which then costs nothing, and sees past the record's ends."""

    where: Grid | Points
    sonar: Sonar

    def __call__(self, x: Array, *_: Any) -> Array:
        return sums.simulate(x, self.where, self.sonar)

    def then(self, later: Operator) -> Operator:
        """See `Operator`."""
        return self.replace(sonar=later.within(self.sonar)) if isinstance(later, Filter) else Chain(self, later)


class DelayAndSum(Operator):
    """`delay_and_sum`."""

    where: Grid | Points
    sonar: Sonar
    weighting: Weighting | None = None

    def __call__(self, x: Array, *_: Any) -> Array:
        return sums.delay_and_sum(x, self.where, self.sonar, weighting=self.weighting)


class Convolve(Operator):
    """`convolve`."""

    kernel: Inexact[Array, "..."]

    def __call__(self, x: Array, *_: Any) -> Array:
        return blur.convolve(x, self.kernel)
