"""The GPU kernels: their PTX is simulated and compiled everywhere, and run for real where there is a card."""

import contextlib
import os
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jsas
from jsas.errors import KernelWarning
from jsas.kernels import choice, gpu, model, xla
from jsas.operators import tables
from tests import oracle, rigs
from tests.kernels import simulator


@pytest.fixture
def simulated(monkeypatch):
    if jax.default_backend() != "gpu":
        monkeypatch.setattr(gpu, "launch", simulator.launch)


@pytest.mark.parametrize(("kind", "pixels"), [("monostatic", (19, 17)), ("weighted", (7, 5))])
def test_the_kernels_match_xla_on_real_geometry(simulated, kind, pixels):
    grid, sonar = rigs.rig(kind)
    grid, plan = grid.resampled(pixels), tables.plan_of(sonar, None, pixels[::-1])
    geometry, traces, values = (
        tables.geometry(grid, sonar),
        rigs.noise((11, plan.length)),
        rigs.noise((np.prod(pixels),)),
    )
    batched = [own[None] for own in geometry]
    gathered = gpu.gather(traces[None], *batched, plan.variant, plan.width)[0]
    assert oracle.error_db(gathered, xla.gather(traces, *geometry, plan.variant)) < -55
    scattered = gpu.scatter(values[None], *batched, plan.variant, plan.length, plan.width)[0]
    assert oracle.error_db(scattered, xla.scatter(values, *geometry, plan.variant, plan.length)) < -55


@pytest.mark.parametrize("variant", [model.Variant(), model.Variant(*[True] * 6), model.Variant(True, fan=5)])
def test_the_self_test_passes_sound_kernels(simulated, variant):
    assert choice.mismatch(gpu, variant) < choice.MISMATCH / 10


def test_the_self_test_catches_writes_that_collide(monkeypatch):
    def overwriting(entry, ptx, *rest):
        return simulator.launch(entry, ptx.replace("red.global.add.f32", "st.global.b32"), *rest)

    monkeypatch.setattr(gpu, "launch", overwriting)
    monkeypatch.setattr(
        gpu, "pullback", lambda *operands, variant, width: xla.each(lambda *own: xla.pullback(*own, variant), *operands)
    )
    assert choice.mismatch(gpu, model.Variant()) > choice.MISMATCH


class Card:
    device_kind, compute_capability = "a card", "9.0"


@pytest.mark.parametrize(
    ("capability", "error", "words"),
    [("6.1", 0, "compute capability 6.1"), ("9.0", 0.3, "differ"), ("9.0", None, "failed")],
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
        assert "xla.gpu.ptx" not in program.lower(lowering_platforms=("cuda",)).as_text()


def test_whole_programs_compile_for_real_cards():
    if not (compiler := Path(sys.prefix, "gpu-compiler")).exists():
        pytest.skip("`make test` installs the GPU compiler, on Linux")
    paths = os.pathsep.join(map(str, (rigs.ROOT, compiler)))
    process = rigs.python("-m", "tests.kernels.compile_for_cards", JAX_PLATFORMS="cpu", PYTHONPATH=paths, XLA_FLAGS="")
    lines = rigs.finish(process).splitlines()
    found = {
        name: (kernels, int(size)) for name, kernels, size in (x.split(",")[1:] for x in lines if x[:5] == "case,")
    }
    assert [kernels for kernels, _ in found.values()] == ["tuned"] * 4
    assert max(size for _, size in found.values()) < 2**30
