"""The sonar: where it was, what it sent, and how it listened."""

from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import ArrayLike

from jsas import waveform
from jsas.errors import InputError
from jsas.pytree import Array, Pytree, origin_for, static


class Beam(Pytree):
    """The transducers' directivity in azimuth. They are taken to be wide in elevation.

    Each has one smooth lobe, max(0, 1 - a (1 - cos θ))⁴ in amplitude, with `a` set by its width.

    Attributes:
      heading: [pings], rad counter-clockwise from +x, of the beams' axis.
      tx_width, rx_width: the full -3 dB widths, rad; 2π or more is omnidirectional.
      field_of_view: the full angle at the transmitter, rad, outside which a ping sees nothing.
    """

    heading: Array
    tx_width: Array = 2 * np.pi
    rx_width: Array = 2 * np.pi
    field_of_view: Array = 2 * np.pi


class Sonar(Pytree):
    """Everything but the scene that decides the echoes. Build one with `Sonar.create`.

    Attributes:
      tx, rx: [pings, 3], m, relative to `origin`.
      sound_speed: [pings], m/s.
      start_time: [pings], s: the time of sample 0, counted from the pulse's first sample.
      pulse: [n], as transmitted. A complex pulse means that pulse and echoes are basebanded.
      sample_rate: Hz.
      carrier: Hz; passband = Re(echo · exp(2πi · carrier · t)).
      origin: [2, 3], m, high and low parts; zero unless the track is in map coordinates.
      samples: the length of a record.
      beam: the directivity, or None for none.
      spreading: whether an echo weakens as 1 / (range from tx · range to rx), ranges in m.
    """

    tx: Array
    rx: Array
    sound_speed: Array
    start_time: Array
    pulse: Array
    sample_rate: Array
    carrier: Array
    origin: Array
    samples: int = static()
    beam: Beam | None = None
    spreading: bool = static(default=False)

    @classmethod
    def create(
        cls,
        tx: ArrayLike,
        rx: ArrayLike | None = None,
        *,
        pulse: ArrayLike | None = None,
        band: ArrayLike | None = None,
        sample_rate: float,
        samples: int,
        sound_speed: ArrayLike = 343.0,
        start_time: ArrayLike = 0.0,
        carrier: float = 0.0,
        beam: Beam | None = None,
        spreading: bool = False,
    ) -> "Sonar":
        """From world coordinates on the host; `rx` defaults to `tx`, and scalars are repeated for each ping.

        For echoes that are already compressed, or came from an impulse, give their `band` in Hz in place of a pulse.
        The leaves are float64 NumPy arrays. To put traced values in, use `replace`.
        """
        if (pulse is None) == (band is None):
            raise InputError("a sonar needs its `pulse` or, for compressed echoes, their `band`. Give one of them.")
        if band is not None:
            band = np.sort(np.asarray(band, float))
            limits = (max(carrier - sample_rate / 2, 0), carrier + sample_rate / 2)
            if (
                band.shape != (2,)
                or not limits[0] <= band[0] < band[1] <= limits[1]
                or np.ptp(band) < sample_rate / 900
            ):
                raise InputError(
                    f"`band` is {band.tolist()}, but this `sample_rate` and `carrier` hold {limits[0]:g} to "
                    f"{limits[1]:g} Hz. Give its two edges, and all of these in Hz, not kHz."
                )
            pulse = waveform.band_limited_impulse(band, sample_rate, carrier)
            start_time = np.add(start_time, len(pulse) // 2 / sample_rate)  # its peak is time zero
        tx = np.asarray(tx, float)
        rx = tx if rx is None else np.asarray(rx, float)
        origin = origin_for(np.concatenate([tx, rx]))

        def per_ping(value: ArrayLike) -> np.ndarray:
            return np.broadcast_to(np.asarray(value, float), len(tx)).copy()

        if beam is not None:
            beam = jax.tree.map(lambda v: np.asarray(v, float), beam.replace(heading=per_ping(beam.heading)))
        return cls(
            tx=tx - origin.sum(0),
            rx=rx - origin.sum(0),
            sound_speed=per_ping(sound_speed),
            start_time=per_ping(start_time),
            pulse=np.asarray(pulse, complex if np.iscomplexobj(np.asarray(pulse)) or carrier else float),
            sample_rate=np.asarray(sample_rate, float),
            carrier=np.asarray(carrier, float),
            origin=origin,
            samples=int(samples),
            beam=beam,
            spreading=bool(spreading),
        )

    @property
    def pings(self) -> int:
        """The number of transmitter-receiver records."""
        return len(self.tx)

    @property
    def basebanded(self) -> bool:
        """Whether pulse and echoes are complex envelopes about `carrier`."""
        return bool(np.iscomplexobj(self.pulse))

    def band(self) -> tuple[float, float]:
        """The pulse's -6 dB band, Hz. On the host."""
        return waveform.band(self.pulse, self.sample_rate, self.carrier)

    def world_tracks(self) -> tuple[np.ndarray, np.ndarray]:
        """tx and rx in world coordinates, as float64 on the host."""
        shift = np.asarray(self.origin, float).sum(0)
        return np.asarray(self.tx, float) + shift, np.asarray(self.rx, float) + shift

    def select(self, pings: Array) -> "Sonar":
        """The same sonar with only some pings, given as indices, a mask or a slice."""
        beam = self.beam and self.beam.replace(heading=self.beam.heading[pings])
        per_ping = {name: getattr(self, name)[pings] for name in ("tx", "rx", "sound_speed", "start_time")}
        return self.replace(beam=beam, **per_ping)


def circular_track(
    pings: int = 360,
    radius: float = 0.85,
    height: float = 0.25,
    *,
    centre: Sequence[float] = (0.0, 0.0),
    start: float = 0.0,
    arc: float = 360.0,
) -> np.ndarray:
    """Positions [pings, 3], m, counter-clockwise from `start` degrees in steps of `arc / pings` degrees."""
    angle = np.deg2rad(start + np.arange(pings) * arc / pings)
    return np.stack([centre[0] + radius * np.cos(angle), centre[1] + radius * np.sin(angle), np.full(pings, height)], 1)


def straight_track(pings: int, first: Sequence[float], last: Sequence[float]) -> np.ndarray:
    """Positions [pings, 3], m, evenly spaced from `first` to `last`."""
    return np.linspace(np.asarray(first, float), np.asarray(last, float), pings)
