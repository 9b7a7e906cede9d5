"""Deconvolution by an implicit neural representation (Reed et al., 2021), and by a deep image prior.

minimise over θ   | F_θ * PSF - image |₁
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jsas import fields, geometry, imaging, losses, optimizers, parallel, train
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.pytree import Array
from jsas.recording import Image
from jsas.sonar import Sonar
from jsas.tasks import evidence
from jsas.tasks.result import FittedField, Result


@dataclasses.dataclass(frozen=True)
class Options:
    """The defaults reach the paper's quality far sooner; experiments/flags/paper_inr.flags has its own settings.

    Attributes:
      reflectivity: `positive` (a sigmoid output), `complex`, or `auto`: positive if the image is nearly real.
      field: `mlp` (Fourier features), `grid`, or `dip`.
      operator: `psf`, or `exact` for backproject ∘ simulate.
      loss: L1 on the `complex` image, or on its `magnitude`.
      kappa: the features' bandwidth in cycles across the grid; by default from the pulse and the grid.
      frequencies, width: of the Fourier-feature network, which has four layers.
      sparsity: the weight on the scene's L1 norm, against the PSF's peak gain. By default it is 0 for a positive
        scene, as in the paper, and 0.05 for a complex one, which would otherwise fill with noise.
      steps, learning_rate: for Adam.
      schedule: whether the rate warms up and decays, or is constant as in the paper.
      seed: for the first parameters.
    """

    reflectivity: str = "auto"
    field: str = "mlp"
    operator: str = "psf"
    loss: str = "complex"
    kappa: float | None = None
    frequencies: int = 128
    width: int = 64
    sparsity: float | None = None
    steps: int = 400
    learning_rate: float | None = None
    schedule: bool = True
    seed: int = 0

    def optimizer(self) -> Any:
        """Adam, at a rate that suits the field."""
        rate = self.learning_rate or {"mlp": 5e-3, "grid": 3e-2, "dip": 5e-3}[self.field]
        return optimizers.adam(rate, self.steps if self.schedule else None)


def bandwidth(grid: Grid, sonar: Sonar | None) -> np.ndarray:
    """κ for each axis: a third of the highest spatial frequency that both the pulse and the pixels can carry."""
    highest = (np.array(grid.shape) - 1) / 2
    if sonar is not None:
        support = abs(geometry.spectral_support(sonar, geometry.centre(grid))).max(0)[::-1][-len(grid.shape) :]
        highest = np.minimum(highest, support * abs(np.array(grid.pitch, float)) * (np.array(grid.shape) - 1))
    return highest / 3


def is_positive(image: Image, reflectivity: str) -> bool:
    """Resolves `auto`: seen from all round, a positive scene gives an image that is nearly real."""
    if reflectivity == "directional":
        raise InputError("only --method=physical fits directional reflectivity. Use it, or --reflectivity=complex.")
    coherence, phase = evidence.phase_of(image)
    return reflectivity == "positive" or (reflectivity == "auto" and coherence > 0.55 and abs(phase) < 0.35)


def _convolved(kernel: Array, mask: Array, scene: Array) -> Array:
    return imaging.convolve(scene * mask, kernel) * mask


def _reimaged(grid: Grid, sonar: Sonar, mask: Array, scene: Array) -> Array:
    return imaging.delay_and_sum(imaging.simulate(scene * mask, grid, sonar), grid, sonar) * mask


def _sparsity(weight: Array, scene: Array) -> Array:
    return weight * losses.Prior(sparsity=1.0, softness=1e-3)(scene) / scene.size


def problem(image: Image, psf: Array | None = None, **choices: Any) -> tuple[train.Problem, Any, float]:
    """The problem, its first parameters, and the image's peak, in units of which it is posed."""
    options, grid = Options(**choices), image.grid
    positive = is_positive(image, options.reflectivity)
    mask = np.ones(grid.shape, np.float32) if image.mask is None else np.asarray(image.mask, np.float32)
    target = parallel.to_host(image.values) * mask
    peak = float(abs(target).max()) or 1.0
    psf = imaging.psf(grid, image.sonar) if psf is None and image.sonar else psf
    forward = (
        Partial(_reimaged, grid, image.sonar, mask) if options.operator == "exact" else Partial(_convolved, psf, mask)
    )

    output, extra = "sigmoid" if positive else "gated", {}
    module: Any = {"grid": fields.GridMLP, "dip": fields.DeepImagePrior}.get(options.field)
    if module is None:
        module = fields.FourierMLP(options.frequencies, options.width, output=output)
        extra["kappa"] = np.broadcast_to(options.kappa or bandwidth(grid, image.sonar), len(grid.shape))
    else:
        module = module(grid.shape, output=output)
    field, params = fields.Field.create(module, grid.shape, jax.random.key(options.seed), **extra)
    # The softness keeps Adam from turning rounding errors at an exact fit into whole steps.
    measure = losses.l1 if options.loss == "complex" else losses.magnitude_l1
    loss = Partial(measure, target=(target / peak).astype(np.complex64), softness=1e-3)
    sparsity = (0.0 if positive else 0.05) if options.sparsity is None else options.sparsity
    return (
        train.Problem(
            field, forward, loss, Partial(_sparsity, sparsity * float(evidence.transfer(psf, grid.shape).max()))
        ),
        params,
        peak,
    )


def deconvolve(
    image: Image,
    psf: Array | None = None,
    monitor: train.Monitor | None = None,
    start: FittedField | None = None,
    **choices: Any,
) -> Result:
    """The scene behind an image. `start` is an earlier fit to begin from; `choices` are the fields of `Options`."""
    options = Options(**choices)
    posed, params, peak = problem(image, psf, **choices)
    field: Any = posed.field
    if start is not None:
        field, params = start.field.at(image.grid.shape).replace(scale=field.scale), start.params
        posed = posed.replace(field=field)
    fit = train.fit(posed, params, options.optimizer(), options.steps, monitor=monitor, name=options.field)
    scene, predicted = parallel.to_host(_outcome(posed, fit.params))
    settings = dataclasses.asdict(options) | {"reflectivity": "complex" if np.iscomplexobj(scene) else "positive"}
    if options.field == "mlp":
        settings["kappa"] = options.kappa or round(float(bandwidth(image.grid, image.sonar).mean()), 1)
    fitted = FittedField(field.replace(scale=jnp.float32(peak)), parallel.to_host(fit.params), image.grid)
    scene = scene * peak * (1 if image.mask is None else image.mask)
    return Result(
        scene,
        predicted * peak,
        field=fitted,
        losses=fit.losses,
        settings={k: v for k, v in settings.items() if v is not None},
    )


@jax.jit
def _outcome(posed: train.Problem, params: Any) -> tuple[Array, Array]:
    scene = posed.field(params)
    return scene, posed.forward(scene)
