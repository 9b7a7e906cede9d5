"""A user's own field, prior, loss and forward model are really used, and what is not understood is refused."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import jsas
from jsas import io, metrics, tasks
from jsas.io.checkpoint import Checkpoint
from tests import oracle, rigs
from tests.rigs import GRID

RECORDING = rigs.recorded()
FIXED = {"reflectivity": "positive", "prior": "tv", "weight": 3e-3}


class Ramp(nn.Module):
    power: int = 1

    @nn.compact
    def __call__(self, coordinates):
        return nn.Dense(1)(coordinates**self.power)


def nnx_class():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # that of Flax 0.12.12 does not import on jax 0.12.2

    class Plane(nnx.Module):
        def __init__(self, power=1):
            self.power, self.layer = power, nnx.Linear(2, 1, rngs=nnx.Rngs(0))

        def __call__(self, coordinates):
            return self.layer(coordinates**self.power)

    return Plane


@pytest.mark.parametrize("kind", ["linen", "nnx"])
def test_an_own_field_is_fitted_saved_and_matched(kind, tmp_path):
    make = Ramp if kind == "linen" else nnx_class()
    result = tasks.deconvolve(
        tasks.image(RECORDING, GRID), method="inr", field=make(), steps=5, reflectivity="positive"
    )
    assert result.settings["field"] == f"own {make.__name__}" and np.median(abs(np.diff(result.scene, 2))) < 1e-5
    io.write_image(tmp_path / "a.h5", jsas.Image(result.scene, GRID), result)
    np.testing.assert_allclose(io.read_field(tmp_path / "a.h5", make()).render().values, result.scene, atol=1e-5)
    with pytest.raises(jsas.InputError, match="power"):
        io.read_field(tmp_path / "a.h5", make(power=2))


class Bent(nn.Module):
    bend: object
    basis: np.ndarray

    @nn.compact
    def __call__(self, coordinates):
        return self.bend(nn.Dense(1)(coordinates @ self.basis))


def test_a_field_may_hold_arrays_and_a_change_in_its_functions_is_refused(tmp_path):
    result = tasks.deconvolve(RECORDING, GRID, "inr", field=Bent(lambda x: jnp.sin(x), np.eye(2)), steps=2)
    io.write_image(tmp_path / "a.h5", jsas.Image(result.scene, GRID), result)
    with pytest.raises(jsas.InputError, match="other values"):
        io.read_field(tmp_path / "a.h5", Bent(lambda x: jnp.sin(30 * x), np.eye(2)))


def test_two_tasks_under_one_checkpoint_are_kept_apart(tmp_path):
    def both(monitor):
        return [tasks.deconvolve(own, GRID, "bremen", monitor=monitor).scene for own in (RECORDING, rigs.recorded(0))]

    for _ in range(2):
        with Checkpoint(tmp_path / "steps", {}, every=50) as monitor:
            np.testing.assert_array_equal(both(monitor), both(None))


def test_an_own_prior_is_tuned():
    def near_the_truth(scene):
        return ((scene * (rigs.blocks() == 0)) ** 2).sum()

    result = tasks.deconvolve(RECORDING, GRID, reflectivity="positive", prior=near_the_truth)
    assert result.settings["prior"] == "own near_the_truth" and len({trial.weight for trial in result.trials}) > 1
    assert result.scene[rigs.blocks() == 0].max() < 0.1 * result.scene.max()


def test_a_gain_for_each_ping_is_found_with_the_scene():
    gains = 1 + 0.5 * np.cos(np.arange(60.0) ** 2)

    def forward(scene, grid, sonar, own):
        assert scene.dtype == np.float32
        return jsas.simulate(scene, grid, sonar) * (own / own.mean())[:, None]

    varied = RECORDING.replace(echoes=RECORDING.echoes * gains[:, None])
    result = tasks.deconvolve(varied, GRID, forward=forward, unknowns=jnp.ones(60), **FIXED)
    np.testing.assert_allclose(result.unknowns / result.unknowns.mean(), gains / gains.mean(), atol=0.06)
    assert metrics.psnr(result.scene, rigs.blocks()) > 20


def test_a_robust_loss_shrugs_off_clicks():
    clicks = RECORDING.replace(
        echoes=RECORDING.echoes + 20 * RECORDING.echoes.std() * (rigs.noise((60, 256)).real > 2.4)
    )
    squares, robust = (tasks.deconvolve(clicks, GRID, loss=loss, insist=True, **FIXED) for loss in ("l2", "l1"))
    assert robust.settings["loss"] == "l1"
    assert metrics.psnr(robust.scene, rigs.blocks()) > metrics.psnr(squares.scene, rigs.blocks()) + 2


def test_an_amplitude_for_each_ping_and_point():
    grid, sonar = rigs.rig()
    scenes = rigs.noise((11, *grid.shape))
    each = [jsas.simulate(scene, grid, sonar)[k] for k, scene in enumerate(scenes)]
    assert oracle.error_db(jsas.simulate(scenes, grid, sonar), np.stack(each)) < -80


@pytest.mark.parametrize(
    "choices",
    [
        {"prior": "tvv"},
        {"priors": "tv"},
        {"field": Ramp},
        {"weight": -1},
        {"steps": 2.5},
        {"unknowns": 1},
        {"kappa": 3},
        {"field": Ramp(), "reflectivity": "complex"},
        {"loss": jnp.subtract, "method": "inr"},
    ],
)
def test_what_would_be_ignored_is_refused(choices):
    with pytest.raises(jsas.InputError, match=next(iter(choices))):
        tasks.deconvolve(RECORDING, GRID, **choices)


def test_a_result_in_a_notebook(capsys):
    result = tasks.deconvolve(RECORDING, GRID, progress=True, **FIXED)
    assert "final fit" in capsys.readouterr().err
    assert all("\n" not in repr(own) and len(repr(own)) < 300 for own in (result, RECORDING, GRID, RECORDING.sonar))
    assert "Uncertainty (90%)" in [axes.get_title() for axes in result.plot().axes]
