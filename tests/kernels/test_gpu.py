"""The Pallas kernels: interpreted and lowered everywhere, and run for real where there is a GPU."""

import jax
import numpy as np
import pytest

import jsas
from jsas import imaging
from jsas.kernels import xla
from tests import oracle, rigs

gpu = pytest.importorskip("jsas.kernels.gpu", exc_type=ImportError)


@pytest.mark.parametrize(("kind", "pixels"), [("monostatic", (19, 17)), ("basebanded", (7, 5)), ("weighted", (7, 5))])
def test_the_kernels_match_xla(kind, pixels):
    grid, sonar = rigs.rig(kind)
    (points, shape), pings = imaging._points(grid.resampled(pixels), sonar), imaging._pings(sonar)
    plan, interpret = imaging._plan(sonar, shape, True), jax.default_backend() != "gpu"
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
