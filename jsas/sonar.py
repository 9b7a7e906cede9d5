"""The sonar: where it was, what it sent, and how it listened."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Inexact
from numpy.typing import ArrayLike

from jsas import tracks, waveform
from jsas.errors import InputError
from jsas.pytree import Array, Placed, Pytree, finite, static, traced


class Beam(Pytree):
    """The transducers' directivity in azimuth. They are taken to be wide in elevation.

    Each has one smooth lobe, max(0, 1 - a (1 - cos θ))⁴ in amplitude, with `a` set by its width.

    Attributes:
      heading: [pings], rad counter-clockwise from +x, of the beams' axis. Given None, `Sonar.create` points it
        to the left of the smoothed track, and the tasks turn it to the side where their grid lies.
      tx_width, rx_width: the full -3 dB widths, rad; 2π or more is omnidirectional.
      field_of_view: the full angle at the transmitter, rad, outside which a ping sees nothing.
      either_side: whether the heading was only assumed, as above.
    """

    heading: Any
    tx_width: Float[Array, ""] | float = 2 * np.pi
    rx_width: Float[Array, ""] | float = 2 * np.pi
    field_of_view: Float[Array, ""] | float = 2 * np.pi
    either_side: bool = static(default=False)

    @property
    def width(self) -> float:
        """Of the narrower lobe, rad. On the host."""
        return min(float(self.tx_width), float(self.rx_width))


class Sonar(Placed):
    """Everything but the scene that decides the echoes. Build one with `Sonar.create`.

    Attributes:
      tx, rx: m, at time zero.
      sound_speed: m/s.
      start_time: s: the time of sample 0, counted from the pulse's first sample.
      pulse: as transmitted. A complex pulse means that pulse and echoes are basebanded.
      sample_rate: Hz.
      carrier: Hz; passband = Re(echo · exp(2πi · carrier · t)).
      samples: the length of a record.
      beam: the directivity, or None for none.
      spreading: whether an echo weakens as 1 / (range from tx · range to rx), ranges in m.
      transmission: a number for the firing that each ping heard, or None to tell them by `tx`.
      velocity: m/s: an echo of delay τ is received at rx + velocity · τ. None for a sonar that is still.
      absorption: dB for each metre of path, or None for none.
    """

    PLACES = "tx", "rx"
    tx: Float[Array, "pings 3"]
    rx: Float[Array, "pings 3"]
    sound_speed: Float[Array, " pings"]
    start_time: Float[Array, " pings"]
    pulse: Inexact[Array, " n"]
    sample_rate: Float[Array, ""]
    carrier: Float[Array, ""]
    samples: int = static()
    beam: Beam | None = None
    spreading: bool = static(default=False)
    transmission: Float[Array, " pings"] | None = None
    velocity: Float[Array, "pings 3"] | None = None
    absorption: Float[Array, ""] | None = None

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
        transmission: ArrayLike | None = None,
        velocity: ArrayLike | None = None,
        absorption: float | None = None,
    ) -> "Sonar":
        """From world coordinates on the host; `rx` defaults to `tx`, and scalars are repeated for each ping.

        For echoes that are already compressed, or came from an impulse, give their `band` in Hz in place of a pulse.
        The leaves are float64 NumPy arrays. To put traced values in, use `replace`.
        """
        if (pulse is None) == (band is None):
            raise InputError("a sonar needs its `pulse` or, for compressed echoes, their `band`. Give one of them.")
        rate, centre = finite("sample_rate", sample_rate), finite("carrier", carrier)
        if rate.shape or centre.shape or rate <= 0 or centre < 0 or np.ndim(samples) or not samples >= 1 or samples % 1:
            raise InputError("`sample_rate` and `carrier` are one frequency each, and `samples` a count, all above 0.")
        if band is not None:
            band = np.sort(finite("band", band).ravel())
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
        tx, rx, pulse = finite("tx", tx), finite("rx", tx if rx is None else rx), finite("pulse", pulse, None)
        if tx.ndim != 2 or tx.shape[1] != 3 or not len(tx) or rx.shape != tx.shape:
            raise InputError(f"`tx` is {tx.shape} and `rx` is {rx.shape}. Both must be (pings, 3).")
        if pulse.ndim != 1 or not pulse.any():
            raise InputError(f"`pulse` is {pulse.shape}. It must be one waveform that is not all zero.")

        def per_ping(name: str, value: ArrayLike) -> np.ndarray:
            if (values := finite(name, value)).shape not in ((), (1,), tx.shape[:1]):
                raise InputError(
                    f"`{name}` is {values.shape}, but `tx` has {len(tx)} pings. Give one, or one for each."
                )
            return np.broadcast_to(values, len(tx)).copy()

        if (speeds := per_ping("sound_speed", sound_speed)).min() <= 0:
            raise InputError("`sound_speed` must be above 0. Give it in m/s.")
        firings = None if transmission is None else per_ping("transmission", transmission)
        moving, loss = (
            finite(k, 0 if v is None else v) for k, v in (("velocity", velocity), ("absorption", absorption))
        )
        if velocity is not None and moving.shape not in ((3,), (1, 3), tx.shape):
            raise InputError(
                f"`velocity` is {moving.shape}. Give x, y and z in m/s, once or for each of {len(tx)} pings."
            )
        if np.linalg.norm(np.atleast_1d(moving), axis=-1).max() > speeds.min() / 4:
            raise InputError("`velocity` is over a quarter of the sound speed. Give the sonar's own motion, in m/s.")
        if loss.shape or loss < 0:
            raise InputError("`absorption` is one number, 0 or more. Give it in dB for each metre of path.")
        timing = speeds, per_ping("start_time", start_time), pulse.astype(complex) if carrier else pulse, rate, centre
        medium = np.broadcast_to(moving, tx.shape).copy() if moving.any() else None, loss if loss else None
        sonar = cls(tx.copy(), rx.copy(), *timing, int(samples), None, bool(spreading), firings, *medium).settled()
        if beam is None:
            return sonar
        widths = [finite("beam", width) for width in (beam.tx_width, beam.rx_width, beam.field_of_view)]
        if any(width.shape or width <= 0 for width in widths):
            raise InputError("a beam's widths and field of view are one angle each, above 0. Give them in radians.")
        heading = sonar.course() + np.pi / 2 if beam.heading is None else per_ping("heading", beam.heading)
        return sonar.replace(beam=Beam(heading, widths[0], widths[1], widths[2], beam.heading is None))

    def __repr__(self) -> str:
        if traced(self) or np.ndim(self.pulse) != 1:
            return super().__repr__()
        band = "{:.4g} to {:.4g} kHz".format(*np.divide(self.band(), 1e3))
        more = ", basebanded" * self.basebanded + ", beam" * bool(self.beam) + ", spreading" * self.spreading
        more += ", moving" * (self.velocity is not None) + ", absorption" * (self.absorption is not None)
        return f"Sonar({self.pings} pings of {self.samples} samples at {self.sample_rate / 1e3:g} kHz; {band}{more})"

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
        return self.world("tx"), self.world("rx")

    def check_finite(self) -> None:
        """Refuses a NaN or an infinity among its values on the host."""
        for name, value in reversed(vars(self).items()):
            if any(isinstance(x, np.ndarray | float) and not np.isfinite(x).all() for x in jax.tree.leaves(value)):
                raise InputError(f"the sonar's `{name}` has a NaN or an infinity. Correct it, or `select` other pings.")

    def ranges(self) -> tuple[float, float]:
        """The nearest and farthest, m, from which a record holds a whole echo. On the host."""
        times = np.mean(self.start_time) + np.array([0, max(self.samples - len(self.pulse), 1)]) / float(
            self.sample_rate
        )
        near, far = float(np.mean(self.sound_speed)) * times.clip(0) / 2
        return float(near), float(far)

    def course(self) -> np.ndarray:
        """The direction of travel [pings], rad from +x, smoothed over half the record's middle range. On the host."""
        return tracks.course(*self.world_tracks(), sum(self.ranges()) / 4)

    def transmissions(self) -> np.ndarray:
        """Which firing [pings] each ping heard, numbered from 0 as they first appear. On the host.

        Unless `transmission` says, pings with the same `tx` share one, wherever they lie in the recording. A pair of
        positions that comes again belongs to a later one.
        """
        if self.transmission is not None:
            return tracks.numbered(np.asarray(self.transmission))
        tx, rx = self.world_tracks()
        return tracks.numbered(np.column_stack([tx, tracks.occurrences(tracks.numbered(np.hstack([tx, rx])))]))

    def receivers(self) -> np.ndarray:
        """Which receiver [pings] made each ping, numbered from 0 within its transmission. On the host."""
        return tracks.occurrences(self.transmissions())

    def turned(self, angle: float) -> "Sonar":
        """Counter-clockwise about the z axis, by rad. On the host."""
        vectors = {name: self.world(name) for name in ("tx", "rx", "velocity") if getattr(self, name) is not None}
        beam = self.beam and self.beam.replace(heading=self.beam.heading + angle)
        return self.replace(beam=beam, **{name: tracks.turned(own, angle) for name, own in vectors.items()})

    def moved(self, shift: np.ndarray) -> "Sonar":
        """By a vector [3], or one for each ping, on the host."""
        return self.replace(tx=self.world("tx") + shift, rx=self.world("rx") + shift)

    def select(self, pings: Array | slice) -> "Sonar":
        """The same sonar with only some pings, given as indices, a mask or a slice."""
        names = "tx", "rx", "sound_speed", "start_time", "transmission", "velocity", "residues"
        pings = np.asarray(pings) if isinstance(pings, list) else pings
        per_ping = jax.tree.map(lambda values: values[pings], {name: getattr(self, name) for name in names})
        beam = self.beam and self.beam.replace(heading=self.beam.heading[pings])
        return self.replace(beam=beam, **per_ping)
