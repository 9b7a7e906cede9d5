"""INSAS (Almuallem, 2022): a network from (angle, sample) to the waveform, fitted to the measured pings.

minimise over φ   | F_φ(θ, n) - echoes(θ, n) |₁ + λ · regulariser
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Float, Inexact, PRNGKeyArray

from jsas import fields, losses, optimizers, options, parallel, train
from jsas.grid import Grid
from jsas.options import Method, option
from jsas.pytree import Array, Pytree, static, traced
from jsas.recording import Recording
from jsas.result import Result
from jsas.signal import pings
from jsas.sonar import Sonar
from jsas.tasks import interpolation


class Options(options.Options):
    """The paper states none of these but the weight. Its network has three layers.

    Where a whole turn would keep n pings, the bandwidth in angle is n / 9, and that in time is n / 180 (within 0.22 to
    0.5) of the pulse's middle frequency, since sparse pings can predict only the longer waves.
    """

    kappa_angle: float | None = option(None, "The bandwidth in angle, cycles a turn.", 1e-12)
    kappa_time: float | None = option(
        None, "The bandwidth in time, cycles across the samples that the grid reaches.", 1e-12
    )
    variance_weight: float = option(0.0, "The weight on the variance regulariser.")
    field: Literal["mlp", "siren"] | Callable = option("mlp", "What holds the waveforms.")
    loss: Literal["l1", "l2"] | Callable = option("l1", "On the measured samples.")
    frequencies: int = option(256, "How many Fourier frequencies.", 1, 4096)
    width: int = option(128, "Of the hidden layers.", 1, 4096)
    batch: int = option(1024, "Samples in each step, or 0 for all.", 0, 2**22)
    steps: int = option(1000, "Of the fit.", 1)
    learning_rate: float | None = option(None, "Adam's rate.", 1e-12)
    schedule: bool = option(True, "Warm the rate up and let it decay.")
    seed: int = option(0, "For everything random.", 0, 2**31 - 1)

    def unused(self) -> dict[str, str]:
        """See `options.Options`."""
        built_in = dict.fromkeys(("kappa_angle", "kappa_time", "width"), "to a built-in field" * callable(self.field))
        return built_in | {"frequencies": "to `field=mlp`" * (self.field != "mlp")}

    def optimizer(self) -> Any:
        """Adam."""
        rate = self.learning_rate or (fields.Siren.RATE if self.field == "siren" else 3e-3)
        return optimizers.adam(rate, self.steps if self.schedule else None)


class Network(Pytree):
    """The field: from parameters to a function of angle in turns, and sample. Angle enters on a circle, so wraps."""

    field: fields.Field
    samples: int = static()

    def at(self, params: Any, turns: Array, samples: Array) -> Array:
        """The waveform."""
        angle, time = jnp.broadcast_arrays(2 * jnp.pi * turns, samples / self.samples)
        places = jnp.stack([0.5 + jnp.cos(angle) / (2 * jnp.pi), 0.5 + jnp.sin(angle) / (2 * jnp.pi), time], -1)
        return self.field.evaluate(params, places.reshape(-1, 3).astype(jnp.float32))[:, 0].reshape(angle.shape)

    def __call__(self, params: Any) -> Callable[[Array, Array], Array]:
        return Partial(Network.at, self, params)


class Residuals(Pytree):
    """The forward model: the network and the echoes, whose peak is 1, at some measured samples drawn for each step."""

    echoes: Inexact[Array, "rows samples"]
    turns: Float[Array, " rows"]
    count: Array | int  # of the rows that are not padding
    key: PRNGKeyArray
    batch: int = static()

    def draw(self, step: Array) -> Callable:
        """For this step."""
        return self.replace(key=jax.random.fold_in(self.key, step))

    def __call__(self, waveform: Callable) -> tuple[Array, Array]:
        rows, length = self.echoes.shape
        ping, sample = jnp.minimum(jnp.arange(rows), self.count - 1)[:, None], jnp.arange(length)[None]
        if self.batch:
            draws = zip(jax.random.split(self.key), (self.count, length), strict=True)
            ping, sample = (jax.random.randint(key, (self.batch,), 0, n, jnp.int32) for key, n in draws)
        return waveform(jnp.asarray(self.turns)[ping], sample), jnp.asarray(self.echoes)[ping, sample]


class VarianceChange(Pytree):
    """The paper's regulariser, on one ping of the whole sweep drawn for each step, between its neighbours."""

    triples: Float[Array, "pings 3"]
    key: PRNGKeyArray
    samples: int = static()

    def draw(self, step: Array) -> Callable:
        """For this step."""
        return self.replace(key=jax.random.fold_in(self.key, step))

    def __call__(self, waveform: Callable) -> Array:
        triple = jnp.asarray(self.triples)[jax.random.randint(self.key, (), 0, len(self.triples))]
        return losses.variance_change(waveform(triple[:, None], jnp.arange(self.samples)[None]))


def _paired(measure: Callable, both: tuple[Array, Array]) -> Array:
    return measure(*both)


LOSSES = {"l1": Partial(losses.l1, softness=1e-3), "l2": losses.l2}


class Posed(NamedTuple):
    """One sweep's objective, its first parameters, the peak that it is scaled by, and its bandwidths."""

    objective: train.Problem
    params: Any
    peak: Array
    kappas: dict[str, float]


def problem(sweep: interpolation.Sweep, known: Array, loaded: Recording, samples: slice, **choices: Any) -> Posed:
    """The fit to the `known` pings of a sweep, over some of their samples."""
    own, sonar, turns = Options(**choices), loaded.sonar, sweep.turns
    echoes, peak = pings.over_peak(loaded.echoes[:, samples])
    rows, length = echoes.shape
    cycles = np.abs(np.subtract(sonar.band(), float(sonar.carrier))).mean() * length / float(sonar.sample_rate)
    spacing = max(float(np.median(np.diff(np.sort(turns[known])))), 1e-6)
    angle = 1 / spacing / 9 if own.kappa_angle is None else own.kappa_angle
    time = cycles * np.clip(1 / spacing / 180, 0.22, 0.5) if own.kappa_time is None else own.kappa_time
    output, keys = "complex" if np.iscomplexobj(echoes) else "linear", jax.random.split(jax.random.key(own.seed), 3)
    if callable(own.field):
        field, params = fields.Field.create(
            own.field, (1, 1, 1), keys[0], constraint="complex" if output == "complex" else "none"
        )
    else:
        module = fields.named(own.field, (), own.frequencies, own.width, layers=3, output=output)
        field, params = fields.Field.create(module, (1, 1, 1), keys[0], kappa=jnp.array([angle, angle, time]))
    triples = np.pad(np.sort(turns), 1, "wrap" if sweep.closed else "edge")[
        np.arange(len(turns))[:, None] + np.arange(3)
    ]
    forward = Residuals(echoes, np.pad(turns[known], (0, rows - int(known.sum()))), known.sum(), keys[1], own.batch)
    prior = VarianceChange(triples, keys[2], length) if traced(own.variance_weight) or own.variance_weight else None
    posed = train.Problem(
        Network(field, length),
        forward,  # type: ignore[arg-type]
        Partial(_paired, LOSSES.get(own.loss, own.loss)),  # type: ignore[arg-type]
        prior,
        own.variance_weight,
    )
    return Posed(train.as_pytree(posed), params, peak, {"kappa_angle": angle, "kappa_time": time})


@jax.jit
def predict(objective: Any, params: Any, turns: Array) -> Array:
    """The fitted waveforms [pings, samples] at these angles, in units of the peak."""
    return jax.lax.map(lambda turn: objective.field.at(params, turn, jnp.arange(objective.field.samples)), turns)


def whole_pings(posed: Posed, params: Any, sweep: interpolation.Sweep, samples: slice, sonar: Sonar) -> Array:
    """Every ping of the sweep, in the recording's units, and silent outside the samples that were fitted."""
    inside = predict(posed.objective, params, sweep.turns) * posed.peak
    return parallel.to_host(jnp.pad(inside, ((0, 0), (samples.start, sonar.samples - samples.stop))))


def fill(recording: Recording, grid: Grid, own: Options, monitor: train.Monitor | None) -> Result:
    """The missing pings, over the samples that `grid` reaches, and silent elsewhere."""
    samples, settings, history = pings.window(recording.sonar, grid), own.used(), list[Array]()

    def one(sweep: interpolation.Sweep, known: np.ndarray, loaded: Recording) -> Array:
        posed, name = problem(sweep, known, loaded, samples, **vars(own)), f"insas {len(history) + 1}"
        fit = train.fit(posed.objective, posed.params, own.optimizer(), own.steps, monitor=monitor, name=name)
        settings.update(
            {k: v if traced(v) else round(float(v), 2) for k, v in posed.kappas.items() if not own.unused()[k]}
        )
        history.append(fit.losses)
        return whole_pings(posed, fit.params, sweep, samples, recording.sonar)

    echoes = interpolation.by_sweep(recording, grid, one)
    return Result(echoes=echoes, losses=history[-1] if history else None, settings=settings)


FILLERS = {"insas": Method(Options, fill)}
