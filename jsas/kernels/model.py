"""The physics, written once for one ping and one point.

Every back end runs these functions, and every gradient is derived from them. `xp` supplies the few operations that
are not Python's own; the values are JAX's arrays, or those of `language`. `ping` holds a row of the table of pings.
"""

import functools
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from jsas.kernels import table

TINY = 1e-12  # keeps the gradient of a distance finite where the distance is zero


class Variant(NamedTuple):
    """The parts of the model that are switched on. With none, an echo is only delayed.

    Attributes:
      windowed: each point is summed over its own part of the aperture.
      squared: the gain's two parts are the squares of the weight, and of the beam's share of it.
      fan: if not 0, a ping is a block of them, already summed along so many rays, and has a table for each ray.
      monostatic: `rx` is `tx`. The back ends find this out for themselves.
    """

    basebanded: bool = False
    beam: bool = False
    spreading: bool = False
    absorbing: bool = False
    moving: bool = False
    windowed: bool = False
    squared: bool = False
    fan: int = 0
    monostatic: bool = False


COLUMNS: dict[str, dict[str, int]] = {
    "": {"tx": 3, "rx": 3, "rate": 1, "offset": 1},  # m; the position in a table is path * rate - offset
    "basebanded": {"wavenumber": 1},  # the carrier's cycles in a metre of path
    "beam": {"axis": 2, "lobes": 2, "view": 1},  # a unit vector; each lobe's narrowness; cos(half the field of view)
    "absorbing": {"absorption": 1},  # nepers in a metre of path
    "moving": {"mach": 3},  # the receiver's velocity over the sound speed
    "windowed": {"along": 2, "sector": 2, "shade": 5},  # see `window`
    "fan": {"across": 2, "ahead": 2, "last": 1},  # see `term`
}
OFFSET = 7  # the column of that


def columns(variant: Variant) -> dict[str, int]:
    """The names in a row of the table of pings, in order, and how many numbers each takes."""
    return {name: n for part, own in COLUMNS.items() if getattr(variant, part, True) for name, n in own.items()}


def width(variant: Variant) -> int:
    """Of the table of pings."""
    return sum(columns(variant).values())


def named(variant: Variant, row: Iterable[Any]) -> SimpleNamespace:
    """A ping, from the numbers in its row."""
    numbers = iter(row)
    found = {name: [next(numbers) for _ in range(count)] for name, count in columns(variant).items()}
    return SimpleNamespace(**{name: own if len(own) > 1 else own[0] for name, own in found.items()})


def is_monostatic(ping: Any) -> Any:
    """Whether one range serves for both ways, given that the receiver is still."""
    return (ping.tx[0] == ping.rx[0]) & (ping.tx[1] == ping.rx[1]) & (ping.tx[2] == ping.rx[2])


def _dot(a: Any, b: Any, start: Any = 0.0) -> Any:
    """Over as many axes as the shorter has."""
    for u, v in reversed(list(zip(a, b, strict=False))):
        start = u * v + start
    return start


def _less(a: Any, b: Any, times: Any = 1.0) -> list[Any]:
    return [u - v * times for u, v in zip(a, b, strict=True)]


def legs(xp: Any, variant: Variant, ping: Any, point: Any) -> tuple[list[Any], list[Any]]:
    """The vectors to a point from the transmitter, and from the receiver as the echo reaches it; and their lengths."""
    sent = _less(point, ping.tx)
    outward = xp.sqrt(_dot(sent, sent, TINY))
    if variant.monostatic:
        return [sent, sent], [outward, outward]
    heard = _less(point, ping.rx)
    if not variant.moving:
        return [sent, heard], [outward, xp.sqrt(_dot(heard, heard, TINY))]
    # From where the receiver is as the sound scatters, the way back solves back = |heard - mach * back|.
    heard, slower = _less(heard, ping.mach, outward), 1.0 - _dot(ping.mach, ping.mach)
    towards = _dot(ping.mach, heard)
    back = (xp.sqrt(slower * _dot(heard, heard, TINY) + towards * towards) - towards) * (1.0 / slower)
    return [sent, _less(heard, ping.mach, back)], [outward, back]


def polynomial(coefficients: Any, u: Any) -> Any:
    """With the highest power first."""
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * u + coefficient
    return total


@functools.cache
def _waves(degree: int) -> tuple[list[float], list[float]]:
    """Least-squares fits of cos(2πt) and sin(2πt) / t in powers of t², for |t| <= 1/2."""
    t = np.cos(np.linspace(0, np.pi, 64)) / 2
    cosine, sine = (np.polyfit(t**2, own, degree) for own in (np.cos(2 * np.pi * t), 2 * np.pi * np.sinc(2 * t)))
    return cosine.tolist(), sine.tolist()


def phasor(xp: Any, cycles: Any, degree: int, size: Any = 1.0) -> tuple[Any, Any]:
    """`size` times cos and sin of 2π · cycles: to 5e-5 at `degree` 4, and to float32's rounding at 6.

    On a CPU these are many times quicker than XLA's own, which are not vectorised.
    """
    t, (cosine, sine) = cycles - xp.floor(cycles + 0.5), _waves(degree)
    return size * polynomial(cosine, t * t), size * t * polynomial(sine, t * t)


def _squared(value: Any, times: int) -> Any:
    return _squared(value * value, times - 1) if times else value


def _inverse_lengths(xp: Any, variant: Variant, rays: list[Any], ranges: list[Any]) -> list[Any]:
    """A beam is in azimuth, so with one, angles are measured in plan."""
    return [xp.rsqrt(_dot(ray[:2], ray, TINY)) for ray in rays] if variant.beam else [1.0 / own for own in ranges]


def _sine(ping: Any, rays: list[Any], inverses: list[Any]) -> Any:
    """Of the angle off broadside, at the phase centre, in units of its value at the aperture's edge."""
    return 0.5 * (_dot(ping.along, rays[0]) * inverses[0] + _dot(ping.along, rays[1]) * inverses[1])


def window(xp: Any, ping: Any, sine: Any) -> Any:
    """The polynomial `shade` in sine² within the `sector`, and nothing outside it."""
    return xp.where((sine >= ping.sector[0]) & (sine < ping.sector[1]), polynomial(ping.shade, sine * sine), 0.0)


def gain(xp: Any, variant: Variant, ping: Any, rays: list[Any], ranges: list[Any]) -> tuple[Any, Any]:
    """The real and imaginary parts of the weight on a point with these `legs`."""
    lit, path, inverses = 1.0, ranges[0] + ranges[1], _inverse_lengths(xp, variant, rays, ranges)
    if variant.beam:
        cosines = [_dot(ping.axis, ray) * inverse for ray, inverse in zip(rays, inverses, strict=True)]
        sent, heard = (xp.maximum(1.0 - a * (1.0 - cosine), 0.0) for a, cosine in zip(ping.lobes, cosines, strict=True))
        lit = xp.where(cosines[0] >= ping.view, _squared(sent * heard, 2), 0.0)
    weight = lit / (ranges[0] * ranges[1]) if variant.spreading else lit
    if variant.absorbing:  # exp(-32 x), to 1e-3 of itself down to -90 dB
        growth = polynomial([1 / 24, 1 / 6, 1 / 2, 1.0, 1.0], path * (ping.absorption * (1 / 32)))
        weight = weight * _squared(1.0 / growth, 5)
    shade = window(xp, ping, _sine(ping, rays, inverses)) if variant.windowed else 1.0
    if variant.squared:
        return weight * weight * shade, lit * lit * shade
    weight = weight * shade
    return phasor(xp, path * ping.wavenumber, 4, weight) if variant.basebanded else (weight, 0.0)


class Term(NamedTuple):
    """What a point reads: a position, in the table of each ray from `first` on; their `shares`; and its gain."""

    position: Any
    real: Any
    imaginary: Any
    first: Any = 0.0
    shares: Any = (1.0,)


def _place(xp: Any, ping: Any, ray: list[Any]) -> tuple[Any, Any]:
    """Among a fan's rays, and how far ahead of its apex."""
    ahead = xp.maximum(_dot(ping.ahead, ray), TINY)
    return _dot(ping.across, ray) / ahead, ahead


def term(xp: Any, variant: Variant, ping: Any, point: Any) -> Term:
    """In a fan, the point lies at ray number `across` · x / `ahead` · x, which must be from 0 to `last`."""
    rays, ranges = legs(xp, variant, ping, point)
    found = Term((ranges[0] + ranges[1]) * ping.rate - ping.offset, *gain(xp, variant, ping, rays, ranges))
    if not variant.fan:
        return found
    place = _place(xp, ping, rays[0])[0]
    inside = xp.minimum(xp.maximum(place, 0.0), ping.last)
    real, imaginary = (xp.where(inside == place, own, 0.0) for own in found[1:3])
    first = xp.floor(inside)
    return Term(found.position, real, imaginary, first, [polynomial(own, inside - first) for own in table.CURVES])


def fan_span(xp: Any, ping: Any, centre: Any, radius: Any) -> tuple[Any, Any]:
    """Bounds on the place, among a fan's rays, of a sphere of points."""
    place, ahead = _place(xp, ping, _less(centre, ping.tx))
    slope = _less(ping.across, ping.ahead, place)
    slack = xp.where(ahead > 1.01 * radius, xp.sqrt(_dot(slope, slope)) * radius / (ahead - radius) + 0.01, 1e30)
    return place - slack, place + slack


def span(xp: Any, variant: Variant, ping: Any, centre: Any, radius: Any, length: Any) -> tuple[Any, Any, Any]:
    """Bounds on the positions that a sphere of points reads in a table of this length, and whether it reads nothing.

    That is so if it lies wholly outside the record, the beam, the window or the fan. A NaN hides nothing.
    """
    rays, ranges = legs(xp, variant, ping, centre)
    path = ranges[0] + ranges[1]
    radius = radius * (1.0 + 4.0 * xp.sqrt(_dot(ping.mach, ping.mach)) if variant.moving else 1.0) + 5e-6 * path
    middle, margin = path * ping.rate - ping.offset, xp.abs(ping.rate) * 2.0 * radius
    hidden = (middle + margin < 0.0) | (middle - margin > length)
    for k, ray in enumerate(rays if variant.beam else ()):
        cosine = xp.maximum(1.0 - 1.0 / (ping.lobes[k] + TINY), -1.0 if k else xp.maximum(ping.view, -1.0))
        aside = xp.abs(ray[0] * ping.axis[1] - ray[1] * ping.axis[0])
        hidden = hidden | (aside * cosine - _dot(ping.axis, ray) * xp.sqrt(1.0 - cosine * cosine) > radius)
    if variant.windowed:
        inverses = _inverse_lengths(xp, variant, rays, ranges)
        turn = xp.minimum(radius * xp.maximum(*inverses), 1.0)  # a unit vector moves by under turn / (1 - turn / 2)
        sine, slack = _sine(ping, rays, inverses), xp.sqrt(_dot(ping.along, ping.along)) * turn / (1.0 - 0.5 * turn)
        hidden = hidden | (sine + slack < ping.sector[0]) | (sine - slack > ping.sector[1])
    if variant.fan:
        first, last = fan_span(xp, ping, centre, radius)
        hidden = hidden | (last < 0.0) | (first > ping.last)
    return middle - margin, middle + margin, hidden
