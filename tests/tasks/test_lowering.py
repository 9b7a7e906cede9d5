"""All that is tested for a TPU: that every pipeline lowers, with phase in full precision."""

import re

import jax
import numpy as np
import pytest

import jsas
from jsas import losses, optimizers, train
from jsas.inverse.corrections import Corrections
from jsas.signal import pings
from jsas.tasks import autofocus, inr, insas, interpolation
from tests import rigs
from tests.rigs import GRID


def lowered(function, *arguments):
    text = jax.export.export(jax.jit(function), platforms=["tpu"])(*arguments).mlir_module()
    assert "@jsas_" not in text and "triton" not in text
    return text


def products(text):
    return re.findall(r"stablehlo.dot_general.*", text)


def fit(objective, params):
    return train.fit(objective, params, optimizers.lbfgs(), 3).params


@pytest.mark.parametrize("kind", ["bistatic", "basebanded", "weighted"])
def test_operators_and_their_gradients_use_no_matrix_product(kind):
    def energy(scene, grid, sonar):
        image = jsas.delay_and_sum(jsas.simulate(scene, grid, sonar), grid, sonar)
        return losses.power(jsas.convolve(image, jsas.psf(grid, sonar))).sum()

    assert not products(lowered(jax.grad(energy, (0, 1, 2)), np.ones((5, 7)), *rigs.rig(kind)))


def test_the_papers_networks_take_their_phase_in_full_precision():
    recording = rigs.recorded()
    problem, params, _ = inr.problem(jsas.tasks.image(recording, GRID))
    posed = insas.problem(
        interpolation.sweeps(recording.sonar, GRID)[0],
        recording.measured,
        pings.load(recording),
        slice(0, 64),
        variance_weight=1,
    )
    for text in (lowered(fit, problem, params), lowered(fit, posed.objective, posed.params)):
        phases = [line for line in products(text) if re.search(r": \(tensor<[\dx]*x[23]xf32>, tensor<[23]x", line)]
        assert phases and all("HIGHEST" in line for line in phases)


@pytest.mark.parametrize(
    "choices",
    [
        {"reflectivity": "positive", "prior": "tv", "weight": 0.01},
        {"reflectivity": "directional", "prior": "outline", "weight": 0.1},
        {"method": "bremen", "reflectivity": "positive"},
    ],
)
def test_whole_tasks_lower(choices):
    recording = rigs.recorded()

    def scene(echoes):
        return jsas.tasks.deconvolve(recording.replace(echoes=echoes), GRID, steps=3, **choices).scene

    assert all("HIGHEST" in line for line in products(lowered(scene, recording.echoes)))


def test_focusing_lowers():
    recording = rigs.recorded()
    corrections = Corrections.create(recording.sonar, GRID, ["track"], {})
    problem = autofocus.problem(autofocus.Imaging(recording.echoes, GRID, recording.sonar, corrections))
    assert all("HIGHEST" in line for line in products(lowered(fit, problem, {"track": np.zeros(12, np.float32)})))
