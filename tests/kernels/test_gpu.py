"""The Pallas kernels: interpreted and lowered everywhere, and run for real where there is a GPU."""

import contextlib
import os
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jsas
from jsas.errors import KernelWarning
from jsas.kernels import choice, model, xla
from jsas.operators import sums
from tests import oracle, rigs

gpu = pytest.importorskip("jsas.kernels.gpu", exc_type=ImportError)


@pytest.mark.parametrize(("kind", "pixels"), [("monostatic", (19, 17)), ("basebanded", (7, 5)), ("weighted", (7, 5))])
def test_the_kernels_match_xla(kind, pixels):
    grid, sonar = rigs.rig(kind)
    points, pings, shape = sums._tables(grid.resampled(pixels), sonar)
    plan, interpret = sums._plan(sonar, shape, True), jax.default_backend() != "gpu"
    traces, values = rigs.noise((11, plan.length)), rigs.noise(points.shape[1:])
    gathered = gpu.gather(traces, pings, points, plan.variant, plan.width, interpret)
    assert oracle.error_db(gathered, xla.gather(traces, pings, points, plan.variant)) < -55
    # The interpreter drops atomic additions that collide, but here the lanes of one addition never do.
    scattered = gpu.scatter(values, pings, points, plan.variant, plan.length, plan.width, interpret)
    assert oracle.error_db(scattered, xla.scatter(values, pings, points, plan.variant, plan.length)) < -55


@pytest.mark.parametrize("kind", ["bistatic", "basebanded", "weighted"])
def test_the_operators_lower_to_triton(kind):
    grid, sonar = rigs.rig(kind)
    both = jax.jit(lambda scene, grid, sonar: jsas.backproject(jsas.simulate(scene, grid, sonar), grid, sonar))
    h100 = jax.sharding.AbstractDevice("NVIDIA H100", None, "cuda")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=h100)):
        text = both.trace(np.ones(grid.shape), grid, sonar).lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("triton") >= 2


class Card:
    device_kind, compute_capability = "a card", "9.0"


def interpreted(scatter=gpu.scatter):
    return SimpleNamespace(gather=partial(gpu.gather, interpret=True), scatter=partial(scatter, interpret=True))


@pytest.mark.parametrize("variant", [model.Variant(), model.Variant(True, True, True)])
def test_the_self_test_passes_sound_kernels(variant):
    assert choice.mismatch(interpreted(), variant) < choice.MISMATCH / 10


def test_the_self_test_catches_writes_that_collide(monkeypatch):
    def overwrite(table, index, values):
        table[index] = values

    monkeypatch.setattr(gpu.triton, "atomic_add", overwrite)
    assert choice.mismatch(interpreted(), model.Variant()) > choice.MISMATCH


@pytest.mark.parametrize(
    ("capability", "error", "words"),
    [("7.5", 0, "compute capability 7.5"), ("9.0", 0.3, "differ"), ("9.0", None, "failed")],
)
def test_xla_runs_and_says_so_where_the_kernels_are_not_proven(monkeypatch, capability, error, words):
    monkeypatch.setattr(Card, "compute_capability", capability)
    monkeypatch.setattr(choice, "_cards", lambda: [Card])
    monkeypatch.setattr(choice, "_proven", choice._proven.__wrapped__)
    monkeypatch.setattr(choice, "mismatch", lambda *_: float(error))
    monkeypatch.setattr(jax, "default_device", lambda _: contextlib.nullcontext())
    grid, sonar = rigs.rig()
    with pytest.warns(KernelWarning, match=f"a card.*{words}"):
        program = jax.jit(lambda *a: jsas.simulate(*a)).trace(np.ones(grid.shape), grid, sonar)
        assert "triton" not in program.lower(lowering_platforms=("cuda",)).as_text()


def test_whole_programs_compile_for_real_cards():
    if not (compiler := Path(sys.prefix, "gpu-compiler")).exists():
        pytest.skip("`make test` installs the GPU compiler, on Linux")
    paths = os.pathsep.join(map(str, (rigs.ROOT, compiler)))
    process = rigs.python("-m", "tests.kernels.compile_for_cards", JAX_PLATFORMS="cpu", PYTHONPATH=paths)
    lines = rigs.finish(process).splitlines()
    found = {
        name: (kernels, int(size)) for name, kernels, size in (x.split(",")[1:] for x in lines if x[:5] == "case,")
    }
    assert {name: kernels for name, (kernels, _) in found.items()} == {
        "four H100s": "tuned",
        "long records": "tuned",
        "two T4s": "xla",
    }
    assert max(size for _, size in found.values()) < 2**30
