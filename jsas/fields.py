"""Fields: Flax modules from coordinates in [0, 1] to reflectivity, and the means to render them on a grid."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsas import parallel
from jsas.pytree import Array, Pytree, static

BLOCK = 2**16  # coordinates whose activations are held at once


def _head(features: Array, output: str, channels: int) -> Array:
    """The last layer, [..., channels], starting small: `sigmoid`, `linear`, `complex`, or `gated`.

    That last is a complex value times a sigmoid, which can switch empty space off.
    """
    if output == "sigmoid":
        return nn.sigmoid(nn.Dense(channels, bias_init=nn.initializers.constant(-2.0))(features))
    small = nn.initializers.variance_scaling(0.01, "fan_in", "truncated_normal")
    if output == "linear":
        return nn.Dense(channels, kernel_init=small)(features)
    values = lax.complex(*jnp.split(nn.Dense(2 * channels, kernel_init=small)(features), 2, -1))
    return values if output == "complex" else values * _head(features, "sigmoid", 1)


class FourierMLP(nn.Module):
    """A ReLU network on random Fourier features, γ(v) = [cos(2π κ B v), sin(2π κ B v)] with B ~ N(0, I).

    The defaults are the deconvolution paper's four layers. κ B is in the collection `constants`, so it is not
    trained, and networks of different bandwidths share one compiled program.
    """

    frequencies: int = 256
    width: int = 256
    layers: int = 4
    output: str = "sigmoid"
    channels: int = 1

    @nn.compact
    def __call__(self, coordinates: Array, kappa: Array = 1.0) -> Array:
        """[..., d] to [..., channels]. κ, one or d of them in cycles per unit, is read only by `init`."""
        shape = (coordinates.shape[-1], self.frequencies)

        def draw() -> Array:
            return jax.random.normal(self.make_rng("params"), shape) * jnp.reshape(jnp.asarray(kappa), (-1, 1))

        basis = self.variable("constants", "basis", draw).value
        # A GPU's or TPU's default matrix product would put the phase out by up to 2 rad.
        cycles = jnp.matmul(coordinates, basis, precision=lax.Precision.HIGHEST)
        phase = 2 * jnp.pi * (cycles - cycles.round())
        x = jnp.concatenate([jnp.cos(phase), jnp.sin(phase)], -1)
        for _ in range(self.layers - 1):
            x = nn.relu(nn.Dense(self.width)(x))
        return _head(x, self.output, self.channels)


def interpolate(table: Array, coordinates: Array) -> Array:
    """Multilinear interpolation of a table [*shape, c] that spans [0, 1] on each axis, at coordinates [..., d]."""
    shape, rows = table.shape[:-1], table.reshape(-1, table.shape[-1])
    axes = []
    for k, n in enumerate(shape):
        position = coordinates[..., k].clip(0, 1) * (n - 1)
        low = position.astype(jnp.int32).clip(0, max(n - 2, 0))
        share, stride = position - low, math.prod(shape[k + 1 :])
        axes.append([(low * stride, 1 - share), (jnp.minimum(low + 1, n - 1) * stride, share)])
    corners = [(sum(i for i, _ in corner), math.prod(w for _, w in corner)) for corner in itertools.product(*axes)]
    return sum(rows[index] * jnp.asarray(weight)[..., None] for index, weight in corners)


class Pixels(nn.Module):
    """One free value for each pixel, interpolated linearly between them."""

    shape: Sequence[int]
    output: str = "linear"
    channels: int = 1

    @nn.compact
    def __call__(self, coordinates: Array) -> Array:
        """[..., d] to [..., channels]."""
        dtype = jnp.complex64 if self.output == "complex" else jnp.float32
        return interpolate(
            self.param("values", nn.initializers.zeros, (*self.shape, self.channels), dtype), coordinates
        )


class GridMLP(nn.Module):
    """A small network on features from grids whose resolution halves from `shape` downwards.

    It costs a small fraction of a `FourierMLP` for each coordinate.
    """

    shape: Sequence[int]
    levels: int = 5
    features: int = 2
    width: int = 16
    output: str = "sigmoid"
    channels: int = 1

    @nn.compact
    def __call__(self, coordinates: Array) -> Array:
        """[..., d] to [..., channels]."""
        levels = []
        for level in range(self.levels):
            shape = [-(-(n - 1) // 2**level) + 1 for n in self.shape]
            table = self.param(f"level_{level}", nn.initializers.normal(1e-2), (*shape, self.features))
            levels.append(interpolate(table, coordinates))
        return _head(nn.relu(nn.Dense(self.width)(jnp.concatenate(levels, -1))), self.output, self.channels)


class DeepImagePrior(nn.Module):
    """A convolutional decoder of fixed noise (Ulyanov et al., 2018), for images of `shape`."""

    shape: Sequence[int]
    levels: int = 3
    width: int = 16
    output: str = "sigmoid"
    channels: int = 1

    @nn.compact
    def __call__(self, coordinates: Array) -> Array:
        """[..., d] to [..., channels]."""
        x = None
        for level in reversed(range(self.levels)):
            shape = [-(-n // 2**level) for n in self.shape]
            draw = lambda shape=shape: jax.random.normal(self.make_rng("params"), (*shape, 4))  # noqa: E731
            noise = self.variable("constants", f"noise_{level}", draw).value
            if x is not None:
                noise = jnp.concatenate([jax.image.resize(x, (*shape, self.width), "linear"), noise / 10], -1)
            # A 3 × 3 convolution, as a product: inside a loop, XLA's own is ten times slower on a CPU.
            padded = jnp.pad(noise, [(1, 1)] * len(shape) + [(0, 0)], "edge")
            shifts = itertools.product(*([slice(k, k + n) for k in range(3)] for n in shape))
            x = nn.Dense(self.width)(jnp.concatenate([padded[shift] for shift in shifts], -1))
            x = nn.leaky_relu(nn.LayerNorm(reduction_axes=range(len(shape)))(x))
        return interpolate(_head(x, self.output, self.channels), coordinates)


MODULES: dict[str, Any] = {module.__name__: module for module in (FourierMLP, Pixels, GridMLP, DeepImagePrior)}


def unit_coordinates(shape: Sequence[int]) -> Array:
    """[*shape, d]: pixel centres from 0 to 1, in the order of the image's axes."""
    return jnp.stack(jnp.meshgrid(*(jnp.linspace(0, 1, n) for n in shape), indexing="ij"), -1)


class Field(Pytree):
    """A module laid over a grid: calling it with parameters gives the scene.

    Attributes:
      module: any Flax module from coordinates [n, d] to values [n, channels].
      shape: of the grid.
      constants: the module's collections other than `params`.
      scale: multiplies the output, so that the module works with numbers near 1.
    """

    module: nn.Module = static()
    shape: tuple[int, ...] = static()
    constants: Any
    scale: Array = 1.0

    @classmethod
    def create(
        cls, module: nn.Module, shape: Sequence[int], key: Array, scale: Array = 1.0, **options: Any
    ) -> tuple["Field", Any]:
        """The field and its first parameters. `options`, such as `kappa`, go to the module's `init`."""
        variables = _init(module, len(shape), key, options)
        params = variables.pop("params")
        return cls(module, tuple(shape), variables, jnp.asarray(scale, jnp.float32)), params

    def __call__(self, params: Any) -> Array:
        """The scene: [*shape], or [channels, *shape] if there are several."""
        if isinstance(self.module, Pixels) and tuple(self.module.shape) == self.shape:
            values = params["values"]
        else:
            coordinates = unit_coordinates(self.shape).reshape(-1, len(self.shape))
            values = parallel.map_rows(self._evaluate, coordinates, {"params": params, **self.constants})
        scene = jnp.moveaxis(values.reshape(*self.shape, -1), -1, 0) * self.scale
        return scene[0] if len(scene) == 1 else scene

    def _evaluate(self, coordinates: Array, variables: Any) -> Array:
        if len(coordinates) <= BLOCK or isinstance(self.module, DeepImagePrior):
            return self.module.apply(variables, coordinates)
        blocks = -(-len(coordinates) // BLOCK)
        padded = jnp.pad(coordinates, ((0, -len(coordinates) % blocks), (0, 0))).reshape(blocks, -1, len(self.shape))
        values = lax.map(jax.checkpoint(lambda block: self.module.apply(variables, block)), padded)
        return values.reshape(-1, values.shape[-1])[: len(coordinates)]

    def at(self, shape: Sequence[int]) -> "Field":
        """The same field over the same extent, at another resolution."""
        return self.replace(shape=tuple(shape))


@jax.jit(static_argnums=(0, 1))
def _init(module: nn.Module, dimensions: int, key: Array, options: dict[str, Any]) -> dict[str, Any]:
    return dict(module.init(key, np.zeros((1, dimensions), np.float32), **options))
