"""A module laid over a grid, with its constraint, its preconditioner and its usual optimiser."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Float, Inexact, PRNGKeyArray, Shaped

from jsas import optimizers, parallel
from jsas.errors import InputError
from jsas.fields import adapters
from jsas.fields.modules import DeepImagePrior, Pixels
from jsas.kernels import fourier
from jsas.pytree import Array, Pytree, static

BLOCK = 2**16  # coordinates whose activations are held at once
STIFFNESS = 0.1  # of the penalty on negative values, where the data term's curvature is 1
RATE = 3e-3  # Adam's, for a module that states no `RATE` of its own

Constraint = Literal["none", "positive", "magnitude", "complex"]


def unit_coordinates(shape: Sequence[int]) -> Float[Array, "*shape d"]:
    """Pixel centres from 0 to 1, in the order of the image's axes."""
    return jnp.stack(jnp.meshgrid(*(jnp.linspace(0, 1, n, dtype=jnp.float32) for n in shape), indexing="ij"), -1)


class Field(Pytree):
    """Calling it with parameters gives the scene.

    Attributes:
      module: from coordinates [n, d] to values [n, channels].
      shape: of the grid.
      constants: the module's collections other than `params`.
      scale: multiplies the output, so that the module works with numbers near 1.
      constraint: `positive` clips at zero, and is fitted through `relaxed`; `magnitude` takes the absolute value;
        `complex` makes real channels into the real parts, and then the imaginary ones.
      support: the pixels that may scatter, or None for all.
      preconditioner: for pixels, a spectrum that filters the parameters, so that all frequencies converge alike.
    """

    module: Any = static()
    shape: tuple[int, ...] = static()
    constants: Any
    scale: Shaped[Array, "..."] | float = 1.0
    constraint: Constraint = static(default="none")
    support: Shaped[Array, " *shape"] | None = None
    preconditioner: Float[Array, " *shape"] | None = None

    @classmethod
    def create(
        cls,
        module: Any,
        shape: Sequence[int],
        key: PRNGKeyArray,
        scale: float = 1.0,
        constraint: Constraint = "none",
        **options: Any,
    ) -> tuple["Field", Any]:
        """The field and its first parameters, from a Linen or NNX module. `options` go to a Linen module's `init`."""
        if constraint not in get_args(Constraint):
            raise InputError(f"there is no constraint {constraint!r}. Choose from {', '.join(get_args(Constraint))}.")
        if isinstance(module, nn.Module):
            module = adapters.hashable(module)
            variables = _init(module, len(shape), key, options)
        else:
            module, variables = adapters.from_nnx(module)
        if not jax.tree.leaves(params := variables.pop("params", None)):
            raise InputError(f"the field {adapters.name(module)} has no parameters. Give it some to fit.")
        output = jax.eval_shape(module.apply, {"params": params, **variables}, np.zeros((7, len(shape)), np.float32))
        if getattr(output, "shape", ())[:1] != (7,) or output.ndim > 2:
            raise InputError(f"the field {adapters.name(module)} must map coordinates [n, d] to values [n, channels].")
        return cls(module, tuple(shape), variables, jnp.asarray(scale, jnp.float32), constraint), params

    @property
    def is_pixels(self) -> bool:
        """Whether its parameters are the pixels themselves."""
        return isinstance(self.module, Pixels) and tuple(self.module.shape) == self.shape

    def plain(self, params: Any) -> tuple["Field", Any]:
        """The same scene, from a field with no preconditioner and no support."""
        if self.is_pixels:
            params = self.parameters(self.replace(scale=1.0, constraint="none")(params))
        return self.replace(preconditioner=None, support=None), params

    def parameters(self, scene: Inexact[Array, "..."]) -> Any:
        """Those of plain pixels that hold this scene."""
        return {"values": jnp.moveaxis(scene.reshape(-1, *self.shape), 0, -1)}

    def evaluate(self, params: Any, coordinates: Float[Array, "n d"]) -> Inexact[Array, "n channels"]:
        """The module anywhere, with the coordinates shared among the devices."""
        values = parallel.map_rows(self._evaluate, coordinates, {"params": params, **self.constants}).reshape(
            len(coordinates), -1
        )
        paired = self.constraint == "complex" and not jnp.iscomplexobj(values) and values.shape[1] % 2 == 0
        return lax.complex(*jnp.split(values, 2, 1)) if paired else values

    def _unconstrained(self, params: Any) -> Array:
        places = unit_coordinates(self.shape).reshape(-1, len(self.shape))
        scene = jnp.moveaxis(
            (params["values"] if self.is_pixels else self.evaluate(params, places)).reshape(*self.shape, -1), -1, 0
        )
        if self.preconditioner is not None:
            scene = jnp.real(fourier.ifft(fourier.fft(scene, *self.shape) * self.preconditioner[None], *self.shape))
        scene = (scene if self.support is None else jnp.where(self.support[None], scene, 0)) * self.scale
        return scene[0] if len(scene) == 1 else scene

    def __call__(self, params: Any) -> Inexact[Array, "..."]:
        """The scene: [*shape], or [channels, *shape] if there are several."""
        scene = self._unconstrained(params)
        return {"positive": jax.nn.relu, "magnitude": jnp.abs}.get(self.constraint, jnp.asarray)(scene)

    def relaxed(self, params: Any) -> tuple[Inexact[Array, "..."], Float[Array, ""] | float]:
        """What a fit sees: the scene before it is clipped, and a penalty for that. A clipped pixel has no gradient."""
        if self.constraint != "positive":
            return self(params), 0.0
        scene = self._unconstrained(params)
        return scene, STIFFNESS / 2 * (jnp.minimum(scene, 0) ** 2).sum()

    def optimizer(self, steps: int, rate: float | None = None, schedule: bool = True) -> optax.GradientTransformation:
        """L-BFGS for pixels, whose objective is nearly quadratic, and for a network Adam, at its own `RATE`."""
        if self.is_pixels:
            return optimizers.lbfgs(10 if self.module.channels == 1 else 4)
        return optimizers.adam(rate or getattr(self.module, "RATE", RATE), steps if schedule else None)

    def _evaluate(self, coordinates: Array, variables: Any) -> Array:
        if len(coordinates) <= BLOCK or isinstance(self.module, DeepImagePrior):
            return self.module.apply(variables, coordinates)
        blocks = -(-len(coordinates) // BLOCK)
        padded = jnp.pad(coordinates, ((0, -len(coordinates) % blocks), (0, 0))).reshape(blocks, -1, len(self.shape))
        values = lax.map(jax.checkpoint(lambda block: self.module.apply(variables, block)), padded)
        return values.reshape(padded.shape[0] * padded.shape[1], -1)[: len(coordinates)]

    def at(self, shape: Sequence[int]) -> "Field":
        """The same `plain` field over the same extent, at another resolution."""
        return self.replace(shape=tuple(shape))


def is_complex(module: Any, dimensions: int) -> bool:
    """Whether a module gives complex values, or two channels to make them from."""
    field, params = Field.create(module, (1,) * dimensions, jax.random.key(0), constraint="complex")
    return jax.eval_shape(field, params).dtype.kind == "c"


def check_suits(module: Any, dimensions: int, reflectivity: str) -> None:
    """Refuses a module of a user's own that cannot hold a scene of this kind."""
    wanted = reflectivity in ("complex", "directional")
    if callable(module) and reflectivity != "auto" and is_complex(module, dimensions) != wanted:
        raise InputError(f"a {reflectivity} scene needs a `field` with {1 + wanted} real channels. Change one of them.")


@jax.jit(static_argnums=(0, 1))
def _init(module: nn.Module, dimensions: int, key: Array, options: dict[str, Any]) -> dict[str, Any]:
    return dict(module.init(jnp.asarray(key), np.zeros((1, dimensions), np.float32), **options))
