"""What a physical fit is held against: whitened echoes or a whitened image, and the way from a scene to them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact, Shaped

from jsas import losses, operators, parallel, search, tracks
from jsas.diagnostics import signals
from jsas.grid import Grid
from jsas.inverse import images
from jsas.kernels import fourier
from jsas.operators import Filter, Operator, blur, coarse, sums
from jsas.pytree import Array, traced
from jsas.recording import Image, Recording
from jsas.signal import pings, spectra
from jsas.sonar import Sonar
from jsas.weighting import Weighting

LEAST_WORK = 2e7  # pixel-pings from which a fit factorises: it plans once, for hundreds of sums


@dataclasses.dataclass(frozen=True)
class Data:
    """Data in a form whose noise is about white.

    Attributes:
      target: the data, divided by `unit` to an RMS near 1.
      unit: so that nothing depends on whether echoes are in volts or in counts.
      valid: weights, broadcast against `target`, that are 0 where it holds nothing.
      grid: the user's.
      sonar: that of `target`, or None if an image is explained by a PSF.
      mask: the pixels that may scatter, or None for all.
      responses: the taps of each response that the transducers might have, by name.
    """

    target: Inexact[Array, "..."]
    unit: Float[Array, ""]
    valid: Float[Array, "..."]
    grid: Grid
    sonar: Sonar | None
    mask: Bool[np.ndarray, " *shape"] | None
    responses: dict[str, Inexact[Array, " taps"]]

    def operator(
        self, grid: Grid, aspect: bool, response: str, delay: float = 0.0, real: bool = False, rough: bool = False
    ) -> Operator:
        """From a scene on `grid` to `target`. Its echoes come `delay` seconds late; a `real` scene has no phase.

        `rough` is as for `simulating`.
        """
        raise NotImplementedError

    def folds(self, seed: int, filling: bool = False) -> search.Folds:
        """The parts to hold out."""
        raise NotImplementedError


def simulating(grid: Grid, sonar: Sonar, aspect: bool, whole: Sonar | None = None, rough: bool = False) -> Operator:
    """The quickest operator for a plain scene, or an aspect-dependent one. A traced sonar cannot be planned for.

    Only a scene that is sure to be `rough` is factorised. A smooth one's echoes nearly cancel, and the errors do not.
    """
    if aspect:
        return operators.AspectDependent.create(grid, sonar, whole)
    if traced(sonar, grid):
        return operators.Simulate(grid, sonar)
    if rough and (fast := operators.Factorised.create(grid, sonar, None, LEAST_WORK)):
        return fast
    kept, gathering = coarse.plan(grid, sonar)
    return operators.Simulate(kept, sonar) @ gathering if gathering else operators.Simulate(grid, sonar)


@dataclasses.dataclass(frozen=True)
class Echoes(Data):
    """Whitened echoes of the measured pings, valid where the grid reaches in each.

    Attributes:
      recording: the whole.
      whitener: its taps.
      forward: a user's own, in place of `simulate`. It is given the whole sonar, so nothing is cut.
    """

    sonar: Sonar
    recording: Recording
    whitener: Inexact[Array, " taps"]
    forward: Callable | None = None

    @classmethod
    def create(cls, recording: Recording, grid: Grid, forward: Callable | None = None) -> "Echoes":
        """It is pure in the echoes."""
        loaded = pings.load(recording)
        sonar, valid = loaded.sonar, loaded.measured.astype(np.float32)
        samples = slice(0, sonar.samples) if forward else pings.window(sonar, grid)
        scaled, peak = pings.over_peak(loaded.echoes)
        whitener = spectra.whitener(scaled, sonar, valid)
        sonar = pings.cropped(sonar, samples)
        reached = valid[:, None] * pings.reached(sonar, grid)
        if forward:  # it may reach further, but samples that hold only noise would dilute the score
            reached = jnp.maximum(reached, valid[:, None] * _loud(Filter(whitener)(scaled)))
        target, level = _whitened(
            Filter(whitener), operators.Select(None, samples.start, samples.stop), scaled, reached
        )
        responses = {"flat": spectra.flat(sonar), "estimated": spectra.response(target, sonar, valid, whitener)}
        return cls(target, peak * level, reached, grid, sonar, None, responses, recording, whitener, forward)

    def everywhere(self, grid: Grid, aspect: bool, response: str) -> Operator:
        """From a scene to the analytic echoes of every ping, measured or not, with no whitening."""
        whole = self.recording.sonar
        heard = operators.Function(self.forward, (grid, whole)) if self.forward else simulating(grid, whole, aspect)
        return Filter(self.responses[response]) @ heard

    def operator(
        self, grid: Grid, aspect: bool, response: str, delay: float = 0.0, real: bool = False, rough: bool = False
    ) -> Operator:
        """See `Data`."""
        if self.forward:
            rows = pings.measured_rows(self.recording)
            heard = operators.Select(np.pad(rows, (0, len(self.valid) - len(rows)), "edge")) @ self.everywhere(
                grid, False, response
            )
        else:
            late = self.sonar.replace(start_time=self.sonar.start_time - delay)
            heard = Filter(self.responses[response]) @ simulating(grid, late, aspect, self.recording.sonar, rough)
        heard = Filter(self.whitener) @ heard
        return heard if np.iscomplexobj(self.target) else operators.RealPart() @ heard

    def folds(self, seed: int, filling: bool = False) -> search.Folds:
        """Whole transmissions, if there are enough. For `filling`, they make gaps like those that are to be filled."""
        groups = np.unique(heard := self._firings()[0], return_inverse=True)[1]
        padded = np.pad(groups, (0, len(self.valid) - len(heard)), constant_values=-1)
        return search.of_groups(padded, self.run() if filling else 1, seed)

    def _firings(self) -> tuple[np.ndarray, int]:
        """Of the measured pings, and how many there are in all. If they are too few, each ping counts as one."""
        sonar, rows = self.recording.sonar, pings.measured_rows(self.recording)
        # A second firing from the same place would give the first away.
        firings = tracks.numbered(sonar.world("tx")) if sonar.transmission is None else sonar.transmissions()
        firings = firings if len(np.unique(firings[rows])) >= search.folds.SHARE else np.arange(len(firings))
        return firings[rows], firings.max() + 1

    def run(self) -> int:
        """How many measured transmissions in a row make a gap like the one that a typical missing one lies in."""
        heard, count = self._firings()
        gaps = np.diff(np.unique(heard), prepend=-1, append=count) - 1
        return round((np.median(np.repeat(gaps, gaps)) + 1) / (np.median(gaps) + 1)) - 1 if gaps.any() else 1

    def of_missing(self) -> "Echoes":
        """The same samples of up to 120 of the pings that were not measured, for which there is no `target`."""
        missing, first = np.flatnonzero(~np.asarray(self.recording.measured)), pings.measured_rows(self.recording)[0]
        sonar = self.recording.sonar.select(
            missing[np.linspace(0, len(missing) - 1, min(len(missing), 120)).astype(int)]
        )
        later = self.sonar.start_time[0] - self.recording.sonar.start_time[first]
        sonar = sonar.replace(start_time=sonar.start_time + later, samples=self.sonar.samples)
        return dataclasses.replace(self, sonar=sonar, valid=pings.reached(sonar, self.grid))

    def has_structure(self) -> bool:
        """Whether successive transmissions are loud at the same times, as with any object, and not in noise."""
        rows = np.unique(self._firings()[0], return_index=True)[1]
        envelopes = abs(signals.compressed(parallel.to_host(self.target)[rows], self.sonar))
        envelopes -= envelopes.mean(1, keepdims=True)
        products = (envelopes[1:] * envelopes[:-1]).sum(1)
        return bool(products.mean() > search.CLEAR * products.std() / np.sqrt(len(products)))


def _loud(echoes: Array) -> Array:
    """[1, samples]: whether their mean power, or that of a sample nearby, is over twice the quietest tenth's."""
    profile = jnp.convolve(losses.power(echoes).mean(0), np.ones(min(9, echoes.shape[1]), np.float32), "same")
    return profile[None] > 2 * jnp.quantile(profile, 0.1)


@jax.jit
def _whitened(whitener: Filter, cut: Operator, echoes: Array, valid: Array) -> tuple[Array, Array]:
    target = cut(whitener(echoes))
    level = jnp.sqrt((valid * losses.power(target)).mean() / valid.mean() + 1e-30)
    return target / level, level


class Whiten(Operator):
    """An image's weighted spectrum, less its part along `offset`, the unit vector of a constant added to the image."""

    mask: Shaped[Array, " *shape"]
    weights: Float[Array, " *shape"]
    offset: Complex[Array, " *shape"]

    def __call__(self, x: Array, *_: Any) -> Array:
        spectrum = fourier.fft(x * self.mask, *x.shape) * (self.weights / x.size**0.5)
        return spectrum - self.offset * (self.offset.conj() * spectrum).sum()


class Align(Operator):
    """Turns a prediction to the phase that fits the target best. That is a minimum, so adds nothing to the gradient."""

    target: Complex[Array, "..."]

    def __call__(self, x: Array, *_: Any) -> Array:
        match = jax.lax.stop_gradient((x.conj() * self.target).sum() + 1e-4 * losses.power(self.target).sum() + 1e-12)
        return x * (match / abs(match))


@dataclasses.dataclass(frozen=True)
class Spectrum(Data):
    """An image's spectrum, whitened as if its noise had come from the echoes. Its gain and offset may be anything.

    Patches of it are held out. Each was measured by its own angles and frequencies, so it stands in for pings;
    neighbouring pixels could not, since they share their noise.
    """

    image: Image
    kernel: Inexact[Array, "..."] | None
    whiten: Whiten
    imaging: Operator | None

    @classmethod
    def create(cls, image: Image, kernel: Inexact[Array, "..."] | None = None, fade: Any = None) -> "Spectrum":
        """Explained by `kernel` if that is given, and otherwise by the image's sonar. It is pure in the values.

        A `fade` weighs the image's pixels.
        """
        grid, mask = image.grid, np.ones(image.grid.shape, bool) if image.mask is None else np.asarray(image.mask)
        sonar = pings.cropped(image.sonar, pings.window(image.sonar, grid)) if kernel is None and image.sonar else None
        whiten, target, unit = _spectrum(
            image.values,
            mask if fade is None else fade,
            blur.psf(grid, sonar, shape=grid.shape, weighting=image.weighting) if sonar else kernel,
        )
        valid = np.ones(grid.shape, np.float32)
        return cls(
            target,
            unit,
            valid,
            grid,
            sonar,
            None if image.mask is None else mask,
            {},
            image,
            kernel,
            whiten,
            _imaging(grid, sonar, image.weighting) if sonar else None,
        )

    def blur(self, grid: Grid, aspect: bool, rough: bool = False) -> Operator:
        """From a scene to its image."""
        if self.sonar is None or self.imaging is None:
            return operators.Convolve(self.kernel)  # type: ignore[arg-type]
        return self.imaging @ simulating(grid, self.sonar, aspect, rough=rough)

    def operator(
        self, grid: Grid, aspect: bool, response: str, delay: float = 0.0, real: bool = False, rough: bool = False
    ) -> Operator:
        """See `Data`."""
        whitened = self.whiten @ self.blur(grid, aspect, rough)
        return Align(self.target) @ whitened if real else whitened

    def matched(self, predicted: Complex[Array, " *shape"]) -> Complex[Array, " *shape"]:
        """With the phase and offset that bring it nearest to the image."""
        mask = self.whiten.mask
        image, means = (
            jnp.where(mask, self.image.values, 0),
            [jnp.where(mask, x, 0).sum() / mask.sum() for x in (predicted, self.image.values)],
        )
        centred = (predicted - means[0]) * mask
        return (Align((image - means[1]) * mask / self.unit)(centred / self.unit) * self.unit + means[1]) * mask

    def folds(self, seed: int, filling: bool = False) -> search.Folds:
        """See `Data`."""
        return search.of_patches(self.grid.shape, seed)


def _imaging(grid: Grid, sonar: Sonar, weighting: Weighting | None) -> Operator:
    """`DelayAndSum`, with its normalisation worked out once."""
    fast, scale = (
        operators.Factorised.create(grid, sonar, weighting, LEAST_WORK),
        sums.normalise(np.ones((), np.float32), sums.sensitivity(grid, sonar, weighting)),
    )
    summed = (
        operators.Function(_backprojected, (fast,))
        if fast
        else operators.Function(sums.weighted_sum, (grid, sonar, weighting))
    )
    return operators.Scale(scale) @ summed


def _backprojected(echoes: Array, operator: operators.Factorised) -> Array:
    return operator.backproject(echoes)


@jax.jit
def _spectrum(values: Array, mask: Array, kernel: Array) -> tuple[Whiten, Array, Array]:
    gain = images.gain_of(kernel, values.shape)
    weights = (gain / gain.max() + 0.02) ** -0.5
    offset = fourier.fft(mask, *mask.shape) * weights
    whiten, (scaled, peak) = (
        Whiten(mask, weights, offset / jnp.linalg.norm(offset)),
        pings.over_peak(jnp.where(mask, values, 0)),
    )
    level = jnp.sqrt(losses.power(scaled).mean() + 1e-30)
    return whiten, whiten(scaled / level), peak * level
