"""What the kernels are given: a table of pings, points about the same origin, and filtered echoes."""

from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jsas import tracks, waveform
from jsas.geometry import aligned
from jsas.grid import Grid, Points
from jsas.kernels import filtering, model, primitive, table
from jsas.pytree import Array
from jsas.sonar import Sonar
from jsas.weighting import EVERYTHING, Weighting

NEPERS = np.log(10) / 20  # in a decibel
UNTIMED = {"rate": [0], "offset": [-table.GUARD]}  # columns with which every point reads a table's first entry
HOST = SimpleNamespace(**vars(np), rsqrt=lambda x: x**-0.5)


def variant_of(sonar: Sonar, weighting: Weighting | None = None) -> model.Variant:
    """The parts of the model that they have."""
    parts = sonar.absorption, sonar.velocity, weighting and weighting.course
    return model.Variant(sonar.basebanded, sonar.beam is not None, sonar.spreading, *(own is not None for own in parts))


def plan_of(sonar: Sonar, weighting: Weighting | None, shape: tuple[int, ...], tuned: bool = True) -> primitive.Plan:
    """For points of this shape."""
    length = table.trace_length(sonar.samples + len(sonar.pulse) - 1)
    return primitive.Plan(variant_of(sonar, weighting), length, shape[-1] if shape else 1, tuned)


def columns(xp: Any, sonar: Sonar, weighting: Weighting | None = None) -> dict[str, list]:
    """The columns that `model.COLUMNS` names, each a number or one for each ping."""
    rate, speed = table.RATE * sonar.sample_rate, sonar.sound_speed
    offset = sonar.start_time * rate - (table.RATE * (len(sonar.pulse) - 1) + table.GUARD)
    found = {"tx": [*sonar.tx.T], "rx": [*sonar.rx.T], "rate": [rate / speed], "offset": [offset]}
    found["wavenumber"] = [sonar.carrier / speed]
    if beam := sonar.beam:
        found["axis"] = [xp.cos(beam.heading), xp.sin(beam.heading)]
        found["lobes"] = [
            xp.where(width < 6.283, (1 - 2**-0.125) / (2 * xp.sin(width / 4) ** 2), 0)
            for width in (beam.tx_width, beam.rx_width)
        ]
        found["view"] = [xp.where(beam.field_of_view < 6.283, xp.cos(beam.field_of_view / 2), -2)]
    if sonar.absorption is not None:
        found["absorption"] = [sonar.absorption * NEPERS]
    if sonar.velocity is not None:
        found["mach"] = [own / speed for own in sonar.velocity.T]
    if weighting and weighting.course is not None:
        found["along"] = [xp.cos(weighting.course) / weighting.edge, xp.sin(weighting.course) / weighting.edge]
        found |= {"sector": [*weighting.sector], "shade": [*weighting.shade]}
    return found


def stacked(variant: model.Variant, found: dict[str, list]) -> Float[Array, "... columns"]:
    """The table of pings."""
    ordered = [column for name in model.columns(variant) for column in found[name]]
    return jnp.stack(jnp.broadcast_arrays(*ordered), -1).astype(jnp.float32)


def centred(sonar: Sonar) -> tuple[Float[Array, "3"], Sonar]:
    """A whole number of metres near the track, and the sonar less that, where float32 is exact enough."""
    origin = jax.lax.stop_gradient(jnp.round(sonar.tx[0] + (sonar.tx - sonar.tx[:1]).mean(0)))
    tracks = {name: sonar.relative(name, origin[None]) for name in sonar.PLACES}
    return origin, sonar.replace(**tracks, residues={})


def points_of(where: Grid | Points, origin: Array) -> Float[Array, "3 n"]:
    """Less an origin."""
    return where.about(origin).reshape(3, -1).astype(jnp.float32)


def geometry(where: Grid | Points, sonar: Sonar, weighting: Weighting | None = None) -> tuple[Array, Array]:
    """The table of pings, and the points."""
    origin, sonar = centred(sonar)
    return stacked(variant_of(sonar, weighting), columns(jnp, sonar, weighting)), points_of(where, origin)


def spheres(corners: np.ndarray) -> np.ndarray:
    """The centres and radii [n, 4] of spheres that hold boxes with these corners [n, k, 3]."""
    centres = corners.mean(1)
    return np.column_stack([centres, np.linalg.norm(corners - centres[:, None], axis=2).max(1)])


def reach(sonar: Sonar, weighting: Weighting | None, spheres: np.ndarray, timed: bool = True) -> tuple[np.ndarray, ...]:
    """[n, pings]: the first and last sample that echoes from spheres [n, 4] touch, and whether any do. On the host.

    If they are not `timed`, that is whether the sphere is lit, within the record or not.
    """
    variant = variant_of(sonar, weighting)
    found = columns(np, sonar.replace(tx=sonar.world("tx"), rx=sonar.world("rx"), residues={}), weighting)
    found |= {} if timed else UNTIMED
    ping = model.named(variant, (np.asarray(column) for name in model.columns(variant) for column in found[name]))
    length = table.table_length(plan_of(sonar, None, ()).length)
    *centre, radius = spheres.T[..., None]
    first, last, hidden = model.span(HOST, variant, ping, centre, radius, length)
    return first / table.RATE - len(sonar.pulse), last / table.RATE, ~hidden


def is_smooth(sonar: Sonar, weighting: Weighting | None, grid: Grid) -> bool:
    """Whether no ping's weight changes abruptly across the grid, as at the edge of a field of view or of a look."""
    if weighting and weighting.course is not None:
        ends = [own for own in weighting.sector if abs(own) < EVERYTHING]
        if (abs(np.polyval(weighting.shade, np.square(ends))) > 3e-3).any():
            return False
    beam = sonar.beam
    return beam is None or float(beam.field_of_view) >= 3.2 * beam.width or _in_view(sonar, grid)


def smoothness(sonar: Sonar, weighting: Weighting | None, grid: Grid) -> float:
    """The least distance over which a ping's weight changes much across the grid, m; 0 unless it `is_smooth`."""
    if not is_smooth(sonar, weighting, grid):
        return 0.0
    sonar, grid = aligned(sonar, grid)
    sensors = np.concatenate(sonar.world_tracks())
    distance = np.linalg.norm((sensors - sensors.clip(*grid.world_bounds()))[:, : 2 if sonar.beam else 3], axis=1).min()
    return float(distance * min(sonar.beam.width if sonar.beam else 1, float(weighting.edge) if weighting else 1, 1))


def _in_view(sonar: Any, grid: Grid) -> bool:
    """Whether all of the grid is in every ping's field of view."""
    if (angle := float(sonar.beam.field_of_view)) >= 6.283:
        return True
    off_axis = tracks.plan(grid.corners()[:, None] - sonar.world("tx")) * np.exp(-1j * np.asarray(sonar.beam.heading))
    return bool(abs(np.angle(off_axis)).max() < min(angle, np.pi) / 2)


def simplified(sonar: Sonar, grid: Grid) -> Sonar:
    """Less a beam that makes no difference on the grid."""
    return sonar.replace(beam=None) if sonar.beam and sonar.beam.width >= 6.283 and _in_view(sonar, grid) else sonar


def spectrum(sonar: Sonar) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies in Hz, rising evenly, and the share of the analytic pulse's energy at each. On the host."""
    length = waveform.fft_length(8 * len(sonar.pulse))
    frequency = np.fft.fftshift(np.fft.fftfreq(length))
    power = np.fft.fftshift(abs(np.fft.fft(np.asarray(sonar.pulse, complex), length)) ** 2)
    power *= sonar.basebanded | (frequency >= 0)
    return frequency * float(sonar.sample_rate) + float(sonar.carrier), power / power.sum()


def _frequencies(sonar: Sonar) -> np.ndarray:
    """Cycles in a sample, of the bins in which echoes are filtered."""
    length = waveform.fft_length(sonar.samples + len(sonar.pulse) + max(len(sonar.pulse) // 2, 32))
    return np.fft.fftfreq(length) if sonar.basebanded else np.arange(length) / length


def _spectra(sonar: Sonar, weighting: Weighting | None) -> tuple[Array, Array]:
    """Of the pulse, and of the filter that compresses it."""
    frequency = _frequencies(sonar)
    pulse = waveform.analytic_spectrum(sonar.pulse, len(frequency))
    if weighting is None or weighting.band is None:
        return pulse, pulse.conj()
    (low, high), power = weighting.band, pulse.real**2 + pulse.imag**2
    across = (2 * (frequency * sonar.sample_rate + sonar.carrier) - low - high) / (high - low)
    shade = jnp.where(abs(across) <= 1, model.polynomial(weighting.shade, across**2), 0)
    return pulse, pulse.conj() * shade / jnp.maximum(power / power.max(), 0.05)


def peak(sonar: Sonar, weighting: Weighting | None) -> Float[Array, ""]:
    """Of one compressed echo."""
    pulse, matched = _spectra(sonar, weighting)
    return (pulse * matched).real.mean()


def filter_of(sonar: Sonar, weighting: Weighting | None = None) -> Array:
    """The matched filter's spectrum. It also undoes the interpolation's droop, and puts the earliest lag first."""
    frequency = _frequencies(sonar)
    shift = np.exp(-2j * np.pi * frequency * (len(sonar.pulse) - 1 + table.LEAD / table.TRACE_RATE))
    emphasis = (table.TRACE_RATE * shift / table.droop(frequency)).astype(np.complex64)
    return _spectra(sonar, weighting)[1].astype(jnp.complex64) * emphasis


def compress(echoes: Array, spectrum: Array, plan: primitive.Plan) -> Array:
    """Echoes [pings, samples] to traces [pings, plan.length]."""
    length, real = len(spectrum), not plan.variant.basebanded
    how = filtering.Filtering(echoes.shape[1], length, table.TRACE_RATE * length, plan.length, length // 2 + real)
    return filtering.filtered(echoes, spectrum[: how.positive] if real else spectrum, how)
