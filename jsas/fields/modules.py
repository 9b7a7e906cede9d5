"""The built-in modules, from coordinates [n, d] in [0, 1] to values [n, channels]. `RATE` is Adam's for each."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jsas.errors import InputError
from jsas.kernels.model import phasor
from jsas.pytree import Array

Name = Literal["pixels", "grid", "hash", "mlp", "siren"]


def _head(features: Array, output: str, channels: int) -> Array:
    """The last layer, [..., channels], starting small: `sigmoid`, `linear`, `complex`, or `gated`.

    That last is a complex value times a sigmoid, which can switch empty space off.
    """
    if output not in ("sigmoid", "linear", "complex", "gated"):
        raise InputError(f"there is no output {output!r}. Choose from sigmoid, linear, complex and gated.")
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

    RATE: ClassVar[float] = 5e-3
    frequencies: int = 256
    width: int = 256
    layers: int = 4
    output: str = "sigmoid"
    channels: int = 1

    @nn.compact
    def __call__(self, coordinates: Array, kappa: Array | float = 1.0) -> Array:
        """[..., d] to [..., channels]. κ, one or d of them in cycles per unit, is read only by `init`."""
        shape = (coordinates.shape[-1], self.frequencies)

        def draw() -> Array:
            return jax.random.normal(self.make_rng("params"), shape, jnp.float32) * jnp.reshape(
                jnp.float32(kappa), (-1, 1)
            )

        basis = self.variable("constants", "basis", draw).value
        # A GPU's or TPU's default matrix product would put the phase out by up to 2 rad.
        cycles = jnp.matmul(coordinates, basis, precision=lax.Precision.HIGHEST)
        x = jnp.concatenate(phasor(jnp, cycles, 6), -1)
        for _ in range(self.layers - 1):
            x = nn.relu(nn.Dense(self.width)(x))
        return _head(x, self.output, self.channels)


def _sine(x: Array) -> Array:
    return phasor(jnp, x * (30 / (2 * np.pi)), 6)[1]


class Siren(nn.Module):
    """A network of sines (Sitzmann et al., 2020), each sin(30 (W x + b)), initialised so that its layers' spread holds.

    The first layer's frequencies are uniform up to √3 κ cycles, so have the spread of a `FourierMLP`'s.
    """

    RATE: ClassVar[float] = 1e-4
    width: int = 64
    layers: int = 4
    output: str = "sigmoid"
    channels: int = 1

    @nn.compact
    def __call__(self, coordinates: Array, kappa: Array | float = 10.0) -> Array:
        """[..., d] to [..., channels]. κ is read only by `init`."""

        def first(key: Array, shape: tuple, dtype: Any) -> Array:
            reach = 2 * np.pi * 3**0.5 * jnp.reshape(jnp.asarray(kappa, dtype), (-1, 1)) / 30
            return jax.random.uniform(key, shape, dtype, -1, 1) * reach

        phases = nn.initializers.uniform(2 * np.pi / 30)
        x = nn.Dense(self.width, kernel_init=first, bias_init=phases, precision=lax.Precision.HIGHEST)(
            coordinates - 0.5
        )
        for _ in range(self.layers - 2):
            later = nn.initializers.variance_scaling(2 / 30**2, "fan_in", "uniform")
            x = nn.Dense(self.width, kernel_init=later)(_sine(x))
        return _head(3 * _sine(x), self.output, self.channels)


def interpolate(table: Array, coordinates: Array, shape: Sequence[int] | None = None) -> Array:
    """Multilinear interpolation of a table [*shape, c] that spans [0, 1] on each axis, at coordinates [..., d].

    If a `shape` is given with more nodes than the table has rows, the nodes are hashed to rows.
    """
    shape, rows = shape or table.shape[:-1], table.reshape(-1, table.shape[-1])
    hashed, axes = math.prod(shape) > len(rows), []
    for k, n in enumerate(shape):
        position = coordinates[..., k].clip(0, 1) * (n - 1)
        low = position.astype(jnp.int32).clip(0, max(n - 2, 0))
        stride = np.uint32((1, 2654435761, 805459861)[k] if hashed else math.prod(shape[k + 1 :]))
        nodes = [node.astype(jnp.uint32) * stride for node in (low, jnp.minimum(low + 1, n - 1))]
        axes.append([(nodes[0], 1 - (position - low)), (nodes[1], position - low)])

    def value(corner: tuple) -> Array:
        index = functools.reduce(operator.xor if hashed else operator.add, (node for node, _ in corner))
        return (
            rows[index % len(rows) if hashed else index]
            * jnp.asarray(math.prod(share for _, share in corner))[..., None]
        )

    return functools.reduce(operator.add, map(value, itertools.product(*axes)))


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


def _from_levels(module: Any, coordinates: Array, levels: Sequence[tuple[Sequence[int], Sequence[int]]]) -> Array:
    """A small network on features interpolated from each level, given as its grid's shape and its table's."""
    features = []
    for level, (shape, rows) in enumerate(levels):
        table = module.param(f"level_{level}", nn.initializers.normal(1e-2), (*rows, module.features))
        features.append(interpolate(table, coordinates, shape))
    return _head(nn.relu(nn.Dense(module.width)(jnp.concatenate(features, -1))), module.output, module.channels)


class GridMLP(nn.Module):
    """A small network on features from grids whose resolution halves from `shape` downwards.

    It costs a small fraction of a `FourierMLP` for each coordinate.
    """

    RATE: ClassVar[float] = 3e-2
    shape: Sequence[int]
    levels: int = 5
    features: int = 2
    width: int = 16
    output: str = "sigmoid"
    channels: int = 1

    @nn.compact
    def __call__(self, coordinates: Array) -> Array:
        """[..., d] to [..., channels]."""
        shapes = [[-(-(n - 1) // 2**level) + 1 for n in self.shape] for level in range(self.levels)]
        return _from_levels(self, coordinates, [(shape, shape) for shape in shapes])


class HashGrid(nn.Module):
    """A multiresolution hash grid (Müller et al., 2022): levels from 4 nodes a side to `shape`, then a small network.

    No level has more than `rows` rows, so its size does not grow with a volume's.
    """

    RATE: ClassVar[float] = 2e-2
    shape: Sequence[int]
    levels: int = 8
    features: int = 2
    rows: int = 2**15
    width: int = 32
    output: str = "sigmoid"
    channels: int = 1

    @nn.compact
    def __call__(self, coordinates: Array) -> Array:
        """[..., d] to [..., channels]."""
        shapes = np.geomspace(np.minimum(self.shape, 4), self.shape, self.levels).round().astype(int).tolist()
        return _from_levels(self, coordinates, [(shape, [min(math.prod(shape), self.rows)]) for shape in shapes])


class DeepImagePrior(nn.Module):
    """A convolutional decoder of fixed noise (Ulyanov et al., 2018), for images of `shape`."""

    RATE: ClassVar[float] = 5e-3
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
            draw = lambda shape=shape: jax.random.normal(self.make_rng("params"), (*shape, 4), jnp.float32)  # noqa: E731
            noise = self.variable("constants", f"noise_{level}", draw).value
            if x is not None:
                noise = jnp.concatenate([jax.image.resize(x, (*shape, self.width), "linear"), noise / 10], -1)
            # A 3 × 3 convolution, as a product: inside a loop, XLA's own is ten times slower on a CPU.
            padded = jnp.pad(noise, [(1, 1)] * len(shape) + [(0, 0)], "edge")
            shifts = itertools.product(*([slice(k, k + n) for k in range(3)] for n in shape))
            x = nn.Dense(self.width)(jnp.concatenate([padded[shift] for shift in shifts], -1))
            x = nn.leaky_relu(nn.LayerNorm(reduction_axes=range(len(shape)))(x))
        return interpolate(_head(x, self.output, self.channels), coordinates)  # type: ignore[arg-type]


MODULES: dict[str, Any] = {
    kind.__name__: kind for kind in (FourierMLP, Siren, Pixels, GridMLP, HashGrid, DeepImagePrior)
}
BANDED = "mlp", "siren"  # those whose `init` takes a bandwidth, `kappa`


def named(name: str, shape: Sequence[int], frequencies: int = 128, width: int = 64, **head: Any) -> nn.Module:
    """The module with one of the names in `Name`, or `dip`, for a grid of this shape."""
    if name in BANDED:
        return FourierMLP(frequencies, width, **head) if name == "mlp" else Siren(width, **head)
    return {"pixels": Pixels, "grid": GridMLP, "hash": HashGrid, "dip": DeepImagePrior}[name](tuple(shape), **head)
