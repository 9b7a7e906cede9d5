"""INSAS (Almuallem, 2022): a network from (angle, sample) to the waveform, fitted to the measured pings.

minimise over φ   | F_φ(θ, n) - echoes(θ, n) |₁ + λ · regulariser
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jsas import fields, losses, optimizers, parallel, train
from jsas.grid import Grid
from jsas.pytree import Array, Pytree, static
from jsas.recording import Recording
from jsas.sonar import Sonar
from jsas.tasks import interpolation, pings
from jsas.tasks.result import Result


@dataclasses.dataclass(frozen=True)
class Options:
    """The paper states none of these but the weight.

    Attributes:
      kappa_angle: cycles a turn; by default n / 9, where a whole turn would keep n pings.
      kappa_time: cycles across the samples fitted; by default n / 180 (within 0.22 to 0.5) of those of the
        pulse's middle frequency, since sparse pings can predict only the longer waves.
      variance_weight: λ.
      frequencies, width: of the network, which has three layers.
      batch: the samples drawn for each step, or 0 for all of them.
      steps, learning_rate: for Adam.
      schedule: whether the rate warms up and decays.
      seed: for the first parameters and the batches.
    """

    kappa_angle: float | None = None
    kappa_time: float | None = None
    variance_weight: float = 0.0
    frequencies: int = 256
    width: int = 128
    batch: int = 1024
    steps: int = 1000
    learning_rate: float = 3e-3
    schedule: bool = True
    seed: int = 0

    def optimizer(self) -> Any:
        """Adam."""
        return optimizers.adam(self.learning_rate, self.steps if self.schedule else None)


class Objective(Pytree):
    """The loss on a batch of measured samples, and the regulariser on one ping of the whole sweep, drawn at random.

    Attributes:
      echoes: [measured pings, samples], with a peak of 1.
      known: the angles of those pings, in turns.
      count: how many of those rows are not padding.
      triples: [pings, 3], each ping's angle between its neighbours'.
    """

    module: fields.FourierMLP = static()
    batch: int = static()
    regularised: bool = static()
    constants: Any
    echoes: Array
    known: Array
    count: Array
    triples: Array
    weight: Array
    key: Array

    def waveform(self, params: Any, turns: Array, samples: Array) -> Array:
        """The network at these angles and sample numbers. Angle enters as a point on a circle, so it wraps."""
        angle, time = jnp.broadcast_arrays(2 * jnp.pi * turns, samples / self.echoes.shape[1])
        coordinates = jnp.stack([jnp.cos(angle) / (2 * jnp.pi), jnp.sin(angle) / (2 * jnp.pi), time], -1)
        variables = {"params": params, **self.constants}
        return parallel.map_rows(lambda rows, own: self.module.apply(own, rows), coordinates, variables)[..., 0]

    def __call__(self, params: Any, step: Array) -> Array:
        """The objective's value on this step's batch."""
        (rows, length), keys = self.echoes.shape, jax.random.split(jax.random.fold_in(self.key, step), 3)
        if self.batch:
            ping, sample = (
                jax.random.randint(k, (self.batch,), 0, n) for k, n in zip(keys, (self.count, length), strict=False)
            )
        else:
            ping, sample = jnp.minimum(jnp.arange(rows), self.count - 1)[:, None], jnp.arange(length)[None]
        value = losses.l1(self.waveform(params, self.known[ping], sample), self.echoes[ping, sample], softness=1e-3)
        if not self.regularised:
            return value
        triple = self.triples[jax.random.randint(keys[2], (), 0, len(self.triples))]
        return value + self.weight * losses.variance_change(
            self.waveform(params, triple[:, None], jnp.arange(length)[None])
        )


class Posed(NamedTuple):
    """One sweep's objective, its first parameters, the peak that it is scaled by, and its bandwidths."""

    objective: Objective
    params: Any
    peak: float
    kappas: dict[str, float]


def problem(sweep: interpolation.Sweep, known: np.ndarray, loaded: Recording, samples: slice, **choices: Any) -> Posed:
    """The fit to the `known` pings of a sweep, over some of their samples."""
    options, sonar, turns = Options(**choices), loaded.sonar, sweep.turns
    echoes = loaded.echoes[:, samples]
    peak = float(abs(echoes).max()) or 1.0
    low, high = np.subtract(sonar.band(), float(sonar.carrier))
    cycles = (abs(low) + abs(high)) / 2 * echoes.shape[1] / float(sonar.sample_rate)
    spacing = max(float(np.median(np.diff(np.sort(turns[known])))), 1e-6)
    kappas = {
        "kappa_angle": options.kappa_angle or 1 / spacing / 9,
        "kappa_time": options.kappa_time or cycles * np.clip(1 / spacing / 180, 0.22, 0.5),
    }
    module = fields.FourierMLP(
        options.frequencies, options.width, 3, "complex" if np.iscomplexobj(echoes) else "linear"
    )
    keys = jax.random.split(jax.random.key(options.seed))
    field, params = fields.Field.create(module, (1, 1, 1), keys[0], kappa=np.array(list(kappas.values()))[[0, 0, 1]])
    triples = np.pad(np.sort(turns), 1, "wrap" if sweep.closed else "edge")[
        np.arange(len(turns))[:, None] + np.arange(3)
    ]
    arrays = echoes / peak, np.pad(turns[known], (0, len(echoes) - known.sum())), known.sum(), triples
    static_parts = module, options.batch, options.variance_weight > 0
    return Posed(
        Objective(*static_parts, field.constants, *arrays, options.variance_weight, keys[1]), params, peak, kappas
    )


@jax.jit
def predict(objective: Objective, params: Any, turns: Array) -> Array:
    """The fitted waveforms [pings, samples] at these angles, in units of the peak."""
    samples = jnp.arange(objective.echoes.shape[1])
    return jax.lax.map(lambda turn: objective.waveform(params, turn, samples), turns)


def whole_pings(posed: Posed, params: Any, sweep: interpolation.Sweep, samples: slice, sonar: Sonar) -> np.ndarray:
    """Every ping of the sweep, in the recording's units, and silent outside the samples that were fitted."""
    inside = parallel.to_host(predict(posed.objective, params, sweep.turns)) * posed.peak
    return np.pad(inside, ((0, 0), (samples.start, sonar.samples - samples.stop)))


def fill(recording: Recording, grid: Grid, monitor: train.Monitor | None = None, **choices: Any) -> Result:
    """The missing pings, over the samples that `grid` reaches, and silent elsewhere. `choices` are `Options`."""
    options, samples = Options(**choices), pings.window(recording.sonar, grid)
    settings = dataclasses.asdict(options)
    history: list[Array] = []

    def one(sweep: interpolation.Sweep, known: np.ndarray, loaded: Recording) -> np.ndarray:
        posed, name = problem(sweep, known, loaded, samples, **choices), f"insas {len(history) + 1}"
        fit = train.fit(posed.objective, posed.params, options.optimizer(), options.steps, monitor=monitor, name=name)
        settings.update({name: round(float(kappa), 2) for name, kappa in posed.kappas.items()})
        history.append(fit.losses)
        return whole_pings(posed, fit.params, sweep, samples, recording.sonar)

    echoes = interpolation.by_sweep(recording, grid, one)
    return Result(echoes=echoes, losses=history[-1] if history else None, settings=settings)
