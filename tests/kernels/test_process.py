"""The CPU's kernels in a process of their own: how it ends, and what it keeps on disk."""

import shutil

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


def test_numbas_cache_is_never_stale_damaged_or_needed(here):
    (here / "own").mkdir()
    shutil.copy(rigs.ROOT / "jsas/kernels/cache.py", "own")
    (here / "own/constants.py").write_text("GAIN = 2")
    (here / "own/loop.py").write_text(
        "from own import cache\nfrom own.constants import GAIN\ndef times(x):\n    return GAIN * x\n"
        "print(cache.kept(times)(5))"
    )

    def run(**settings):
        settings |= {"PYTHONDONTWRITEBYTECODE": "1", "NUMBA_DEBUG_CACHE": "1", "NUMBA_CACHE_DIR": ""}
        output = rigs.finish(rigs.python("-m", "own.loop", **settings))
        return int(output.split()[-1]), "data loaded" in output

    assert [run(), run()] == [(10, False), (10, True)]
    (here / "own/constants.py").write_text("GAIN = 3")
    assert run() == (15, False)
    for path in here.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[::-1])
    assert [run(), run()] == [(15, False), (15, True)]
    shutil.rmtree("own/__pycache__")
    (here / "own/__pycache__").touch()  # no folder can be made here, even by root
    assert run(XDG_CACHE_HOME=str(here / "own/loop.py")) == (15, False)
