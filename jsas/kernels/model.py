"""The physics, written once for one ping and one point.

Every back end runs these functions, and every gradient is derived from them.
`xp` is NumPy or JAX's; the coordinates are
float32 scalars in Numba and arrays elsewhere; `ping` is a row of the table of pings, whose columns are named here.
"""

from typing import Any, NamedTuple

import numpy as np

TX, RX = 0, 3  # positions, m
RATE, OFFSET = 6, 7  # position in the table = path * RATE - OFFSET
WAVENUMBER = 8  # carrier cycles for each metre of path
AXIS = 9  # the beam's horizontal unit vector
TX_LOBE, RX_LOBE, FIELD_OF_VIEW = 11, 12, 13  # the lobes' narrowness, and the cosine of half the field of view
COLUMNS = 14

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
TINY = np.float32(1e-12)  # keeps the gradient of a distance finite where the distance is zero

# Least-squares fits of cos(2πt) and sin(2πt) / t in powers of t², good to 5e-5 for |t| <= 1/2.
_t = np.cos(np.linspace(0, np.pi, 64)) / 2
COSINE = tuple(np.polyfit(_t**2, np.cos(2 * np.pi * _t), 4).astype(np.float32))
SINE = tuple(np.polyfit(_t**2, 2 * np.pi * np.sinc(2 * _t), 4).astype(np.float32))


class Variant(NamedTuple):
    """The parts of the model that are switched on. With none, an echo is only delayed."""

    basebanded: bool = False
    beam: bool = False
    spreading: bool = False


def variant_of(sonar: Any) -> Variant:
    """The parts that a sonar has."""
    return Variant(sonar.basebanded, sonar.beam is not None, sonar.spreading)


def columns(xp: Any, sonar: Any, rate: Any, offset: Any) -> list[Any]:
    """A sonar's table of pings, column by column. Its tables have `rate` entries a second, and start at `offset`."""
    found = [*sonar.tx.T, *sonar.rx.T, rate / sonar.sound_speed, offset, sonar.carrier / sonar.sound_speed]
    if beam := sonar.beam:
        found += [xp.cos(beam.heading), xp.sin(beam.heading)]
        for width in (beam.tx_width, beam.rx_width):
            found += [xp.where(width < 6.283, (1 - 2**-0.125) / (2 * xp.sin(width / 4) ** 2), 0)]
        found += [xp.where(beam.field_of_view < 6.283, xp.cos(beam.field_of_view / 2), -2)]
    return found + [0.0] * (COLUMNS - len(found))


def distance(xp: Any, ping: Any, sensor: int, x: Any, y: Any, z: Any) -> Any:
    """From a point to the sensor TX or RX, m."""
    dx, dy, dz = x - ping[sensor], y - ping[sensor + 1], z - ping[sensor + 2]
    return xp.sqrt(dx * dx + (dy * dy + (dz * dz + TINY)))


def position(ping: Any, path: Any) -> Any:
    """Where in the ping's table an echo with this two-way path lies."""
    return path * ping[RATE] - ping[OFFSET]


def lobe(xp: Any, ping: Any, sensor: int, narrowness: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """A transducer's amplitude towards a point, and the cosine of that point's azimuth off its axis."""
    dx, dy = x - ping[sensor], y - ping[sensor + 1]
    cosine = (dx * ping[AXIS] + dy * ping[AXIS + 1]) / xp.sqrt(dx * dx + (dy * dy + TINY))
    root = xp.maximum(ONE - narrowness * (ONE - cosine), ZERO)
    return (root * root) * (root * root), cosine


def polynomial(c: Any, u: Any) -> Any:
    """A quartic in u."""
    return (((c[0] * u + c[1]) * u + c[2]) * u + c[3]) * u + c[4]


def gain(xp: Any, variant: Any, ping: Any, x: Any, y: Any, z: Any, outward: Any, back: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of the weight on a point whose ranges from tx and to rx are given."""
    basebanded, beam, spreading = variant
    weight = ONE
    if beam:
        sent, cosine = lobe(xp, ping, TX, ping[TX_LOBE], x, y)
        weight = sent * lobe(xp, ping, RX, ping[RX_LOBE], x, y)[0] * (cosine >= ping[FIELD_OF_VIEW])
    if spreading:
        weight = weight / (outward * back)
    if basebanded:
        cycles = (outward + back) * ping[WAVENUMBER]
        t = cycles - xp.floor(cycles + HALF)
        return weight * polynomial(COSINE, t * t), weight * t * polynomial(SINE, t * t)
    return weight, ZERO
