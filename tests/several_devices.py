"""Run by test_parallel.py with four CPU devices, which must be asked for before JAX starts."""

import jax
import numpy as np
import optax
from jax.tree_util import Partial

import jsas
from jsas import losses, optimizers, parallel, tasks, train
from jsas.inverse import forming
from jsas.operators import sums
from jsas.signal import pings
from jsas.tasks import missing
from tests import oracle, rigs


def both(function):
    alone = function()
    with parallel.all_devices():
        return jax.tree.leaves(parallel.to_host(function())), jax.tree.leaves(parallel.to_host(alone))


def agree(function, limit=-80):
    for shared, alone in zip(*both(function), strict=True):
        assert not (np.any(shared) or np.any(alone)) or oracle.error_db(shared, alone) < limit, oracle.error_db(
            shared, alone
        )


def operators():
    for kind, tuned in (("bistatic", True), ("weighted", False)):
        grid, sonar = rigs.rig(kind)

        def energy(scene, grid, sonar, tuned=tuned):
            echoes = jsas.simulate(scene, grid, sonar, tuned=tuned)
            return losses.power(
                jsas.backproject(echoes, grid, sonar, tuned=tuned) * sums.sensitivity(grid, sonar)
            ).sum()

        def wanted(grid=grid, sonar=sonar, energy=energy):
            value, (scene, where, moved) = jax.jit(jax.value_and_grad(energy, (0, 1, 2)))(
                rigs.noise((5, 7)), grid, sonar
            )
            return value, scene, where.x, moved.tx, moved.sound_speed, moved.pulse

        agree(wanted, -50)


def division():
    recording = jsas.Recording.create(rigs.noise((399, 256)).real, rigs.circle().select(np.arange(399) % 60))

    def usage():
        loaded = pings.load(recording)
        memory = jax.jit(jsas.backproject).lower(loaded.echoes, rigs.GRID, loaded.sonar).compile().memory_analysis()
        return memory.argument_size_in_bytes + memory.temp_size_in_bytes

    (shared,), (alone,) = both(usage)
    assert shared < 0.3 * alone, (shared, alone)


def panels():
    sonar, strip = rigs.at_sea(), jsas.Grid.from_extent((-3, 3), (9.5, 11.5), (384, 128))
    recording = jsas.Recording.create(rigs.noise((sonar.pings, sonar.samples)), sonar)
    forming.PANEL, forming.factorised.LEAST_WORK = 2**15, 0
    agree(lambda: tasks.image(recording, strip, insist=True).values, -50)


def fits():
    recording, grid = rigs.recorded().keeping(missing.without(60, [5])), rigs.GRID.resampled((31, 29))
    fixed = {"prior": "outline", "weight": 0.03, "steps": 3, "response": "flat"}
    agree(lambda: tasks.deconvolve(recording, grid, "inr", steps=5).scene, -60)
    agree(lambda: tasks.fill(recording, grid, reflectivity="directional", **fixed).echoes[5], -25)
    agree(lambda: tasks.fill(recording, grid, "insas", steps=5, batch=101).echoes[5], -60)
    agree(lambda: tasks.focus(recording, grid, ["track"], steps=3).losses, -50)

    targets = rigs.noise((5, 3))
    problems = train.stack(
        [train.Problem(jax.numpy.sin, jax.numpy.cumsum, Partial(losses.l2, target=t)) for t in targets]
    )
    agree(lambda: train.fit_many(problems, 0 * targets, optimizers.lbfgs(), 4).params)


def own_pmap():
    recording = rigs.recorded()

    def objective(echoes, sonar):
        return lambda scene, _: losses.l2(jsas.simulate(scene, rigs.GRID, sonar).real, echoes)

    shares = jax.tree.map(lambda *x: np.stack(x), *(recording.select(slice(k, None, 4)) for k in range(4)))
    for optimizer in (optax.sgd(0.01), optimizers.lbfgs()):
        state = train.init(np.zeros(rigs.GRID.shape, np.complex64), optimizer)

        def advance(state, share, optimizer=optimizer):
            for _ in range(2):
                state, loss = train.step(state, objective(share.echoes, share.sonar), optimizer, "pings")
            return state.params, loss

        params, loss = jax.pmap(advance, "pings", in_axes=(None, 0))(state, shares)
        for _ in range(2):
            state, alone = jax.jit(
                lambda s, o=optimizer: train.step(s, objective(recording.echoes, recording.sonar), o)
            )(state)
        assert oracle.error_db(params[3], state.params) < -60 and abs(loss[3] / alone - 1) < 1e-4


if __name__ == "__main__":
    import sys

    assert jax.device_count() == 4
    globals()[sys.argv[1]]()
    print("agreed")
