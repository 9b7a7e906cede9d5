"""The CPU's kernels in a process of their own."""

import pytest

from tests import rigs

SETUP = """
import jsas, numpy as np
sonar, echoes = jsas.tasks.synthetic.turntable(), np.ones((360, 1000), "f4")
grid = jsas.Grid.from_extent((-0.2, 0.2), (-0.2, 0.2), (600, 600))
"""


@pytest.mark.parametrize("ending", ["kept = {0}", "{0}.block_until_ready(); [{0} is None for _ in range(5)]"])
def test_a_script_may_end_with_results_pending(ending):
    assert rigs.finish(rigs.python("-c", SETUP + ending.format("jsas.backproject(echoes, grid, sonar)"))) == ""


def test_one_switch_forces_xla_everywhere():
    code = (
        SETUP + "import jax; print(jax.jit(jsas.backproject).lower(echoes, grid, sonar).as_text().count('call @jsas'))"
    )
    assert rigs.finish(rigs.python("-c", code, JSAS_KERNELS="XLA")) == "0\n" != rigs.finish(rigs.python("-c", code))
