"""The echoes of a solid, whose patches scatter by the way that they face, and hide each other."""

import math
from functools import partial
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Complex, Float

from jsas import parallel, waveform
from jsas.errors import InputError
from jsas.grid import Points
from jsas.kernels import blocks
from jsas.operators import sums, tables
from jsas.pytree import Array
from jsas.sonar import Sonar
from jsas.surface import Surface

Scattering = Literal["kirchhoff", "lambertian"]
BLOCK = 2**19  # patch-pings in flight at once


def _cosines(solid: Surface, receiving: Surface, sensor: Float[Array, "3"], flat: bool) -> Float[Array, " n"]:
    """Of the angle at which a sensor sees each of the `receiving` patches; 0 if it faces away or the `solid` hides it.

    A ray that has passed through a closed solid has left it by a patch that faces away. So those patches are drawn in a
    map of depths, and hide what lies behind them. Those that face the sensor cannot then hide themselves by mistake.
    """
    plane = np.array([1, 1, 1 - flat], np.float32)  # an outline stands for a wall, which no sensor sees over

    def seen(surface: Surface) -> tuple[list[Array], Array, Array]:
        rays = [(surface.points[:, k] - sensor[k]) * plane[k] for k in range(3)]
        ranges = jnp.sqrt(rays[0] ** 2 + rays[1] ** 2 + rays[2] ** 2 + 1e-12)
        return rays, ranges, -sum(surface.normals[:, k] * rays[k] for k in range(3)) / ranges  # type: ignore[return-value]

    own, theirs = seen(solid), seen(receiving)
    points, real = lax.stop_gradient((solid.points, solid.areas > 0))
    low, high = (f(points, 0, where=real[:, None], initial=start) for f, start in ((jnp.min, 1e9), (jnp.max, -1e9)))
    ahead, size = ((low + high) / 2 - lax.stop_gradient(sensor)) * plane, math.isqrt(len(points)) * (1 + 7 * flat) + 2
    distance, radius = jnp.linalg.norm(ahead), jnp.linalg.norm(high - low) / 2
    across = jnp.cross(ahead, jnp.eye(3, dtype=np.float32)[2 * (abs(ahead[2]) < 0.9 * distance)])
    units = [unit / (jnp.linalg.norm(unit) + 1e-30) for unit in (across, jnp.cross(ahead, across))][: 2 - flat]
    nearest = jnp.maximum(distance - radius, distance / 4)
    cell = jnp.maximum(1.5 * solid.spacing / nearest, 2 * radius / distance / (size - 2))

    def cells(rays: list[Array], ranges: Array, _: Array) -> Array:
        places = (
            (sum(unit[k] * rays[k] for k in range(3)) / ranges / cell + size / 2).clip(0, size - 1) for unit in units
        )
        return sum(place.astype(np.int32) * size**k for k, place in enumerate(places))  # type: ignore[return-value]

    depths = jnp.where(real & (own[2] < 0), lax.stop_gradient(own[1]), np.inf)
    drawn = (
        jnp.full_like(depths, np.inf, shape=size ** len(units)).at[cells(*own)].min(depths, mode="promise_in_bounds")
    )
    hidden = drawn.at[cells(*theirs)].get(mode="promise_in_bounds") < theirs[1] - 2 * solid.spacing
    return jnp.where(hidden, 0, jnp.maximum(theirs[2], 0))


def _both_ways(solid: Surface, receiving: Surface, sonar: Sonar, flat: bool) -> tuple[Array, Array]:
    """[pings, n]: those cosines from each transmitter, and from each receiver."""
    cosines = jax.vmap(lambda sensor: _cosines(solid, receiving, sensor, flat))
    sent = cosines(sonar.tx)
    apart = (sonar.tx != sonar.rx).any()
    return sent, lax.cond(apart, lambda: cosines(sonar.rx), lambda: sent)


def _about(surface: Surface, origin: Array) -> Surface:
    return surface.replace(points=jnp.asarray(surface.relative("points", origin[None]), np.float32), residues={})


def _derivative(sonar: Sonar) -> Sonar:
    """With its pulse's spectrum multiplied by i times the frequency."""
    length = waveform.fft_length(2 * len(sonar.pulse))
    frequency = np.fft.fftfreq(length) * sonar.sample_rate + sonar.carrier
    pulse = jnp.fft.ifft(jnp.fft.fft(sonar.pulse, length) * (1j * frequency))[: len(sonar.pulse)]
    return sonar.replace(pulse=pulse if sonar.basebanded else pulse.real)


def _in_blocks(function: Any, sonar: Sonar, count: int, *shared: Any) -> Array:
    """`function(sonar, *shared)`, a row for each ping, for a few pings at a time."""

    def some(rows: Array, sonar: Sonar, *shared: Any) -> Array:
        return blocks.mapped(lambda own: function(sonar.select(own[:, 0]), *shared), rows, min(BLOCK // count, 32))

    return parallel.map_rows(some, jnp.arange(sonar.pings)[:, None], jax.tree.map(jnp.asarray, sonar), *shared)


@partial(jax.jit, static_argnums=(3, 4))
def _echoes(solid: Surface, receiving: Surface | None, sonar: Sonar, scattering: str, flat: bool) -> Array:
    origin, sonar = tables.centred(_derivative(sonar) if scattering == "kirchhoff" else sonar)
    solid, receiving = _about(solid, origin), receiving and _about(receiving, origin)

    def block(sonar: Sonar, solid: Surface, receiving: Surface | None) -> Array:
        own = receiving or solid
        sent, heard = _both_ways(solid, own, sonar, flat)
        lit = sent * heard > 0
        if scattering == "kirchhoff":
            weights = (sent + heard) * own.areas[None] / (2 * sonar.sound_speed[:, None])
        else:
            weights = jnp.sqrt(jnp.where(lit, sent * heard, 1) * (own.areas[None] + 1e-30))
        return sums.simulate(
            jnp.where(lit, weights, 0) * jnp.reshape(own.strengths, (1, -1)), Points(own.points), sonar
        )

    return _in_blocks(block, sonar, len((receiving or solid).areas), solid, receiving)


def simulate_solid(
    surface: Surface,
    sonar: Sonar,
    scattering: Scattering = "kirchhoff",
    floor: Surface | None = None,
    *,
    flat: bool = False,
) -> Complex[Array, "pings samples"]:
    """The echoes of a closed surface: those of `simulate`, from each patch that both transducers see.

    With θ the angles at which they see it, a patch of area dA scatters as a point of strength

        kirchhoff    (i f / c) · (cos θ_tx + cos θ_rx) / 2 · dA, so a rigid sphere of radius a has the strength a / 2
        lambertian   √(cos θ_tx · cos θ_rx · dA), which suits the random strengths of `Surface.rough`

    times its own strength. Sound is scattered once, and shadows are sharp. It is differentiable in the patches, apart
    from the moving of a shadow's edge, and its memory does not grow with pings × patches.

    Args:
      floor: Lambertian patches that take the solid's shadow, such as `Surface.floor`.
      flat: the surface is an outline, seen in plan.
    """
    if not isinstance(surface, Surface) or not isinstance(sonar, Sonar):
        raise InputError("give a Surface, such as `Surface.of_mesh(mesh, spacing)`, and then a Sonar.")
    if scattering not in get_args(Scattering):
        raise InputError(f"there is no scattering {scattering!r}. Choose from {', '.join(get_args(Scattering))}.")
    echoes = _echoes(surface, None, sonar, scattering, flat)
    return echoes if floor is None else echoes + _echoes(surface, floor, sonar, "lambertian", flat)


@partial(jax.jit, static_argnums=3)
def facing(solid: Surface, patches: Surface, sonar: Sonar, flat: bool = False) -> Float[Array, " n"]:
    """For each of some patches on a solid, the cosine of the least angle by which it misses mirroring a ping."""
    origin, sonar = tables.centred(sonar)
    solid, patches, sonar = _about(solid, origin), _about(patches, origin), jax.tree.map(jnp.asarray, sonar)

    def best(so_far: Any, rows: Any) -> tuple[Any, None]:
        own = sonar.select(rows)
        (sent, heard), rays = (
            _both_ways(solid, patches, own, flat),
            [sensor - patches.points[:1] for sensor in (own.tx, own.rx)],
        )
        between = jnp.linalg.norm(sum(ray / jnp.linalg.norm(ray, axis=1, keepdims=True) for ray in rays), axis=1)
        return jnp.maximum(so_far, jnp.where(sent * heard > 0, (sent + heard) / between[:, None], 0).max(0)), None

    rows = np.arange(-(-sonar.pings // 8) * 8).clip(0, sonar.pings - 1).reshape(-1, 8)
    return lax.scan(best, jnp.zeros(len(patches.areas), np.float32), rows)[0]
