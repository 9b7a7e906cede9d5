import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

# One cache for this run's workers and subprocesses, so that nothing compiles twice and the user's is untouched.
_cache = tempfile.TemporaryDirectory(prefix="jsas-tests-")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", _cache.name)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings, which is not part of the project."""
    if not os.environ.get("JSAS_TEST_DATA"):
        pytest.skip("JSAS_TEST_DATA is not set")
    return Path(os.environ["JSAS_TEST_DATA"]).resolve()


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
