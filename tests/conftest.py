import gc
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from dapsim.dtypes import DType

settings.register_profile(
    "dapsim", derandomize=True, deadline=None, database=None, suppress_health_check=[*HealthCheck]
)
settings.load_profile("dapsim")

os.environ.setdefault("JAX_PLATFORMS", "cpu")  # set it to cuda to test the GPU engine on a card
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads of one worker slow the others


def pytest_runtest_setup(item):
    if "gpu" in item.nodeid and not find_spec("jax"):
        pytest.skip("JAX is not installed")


@pytest.fixture
def as_xla_rounds(monkeypatch):
    """XLA on a CPU takes subnormal numbers for zero. There, so do test data and the oracle."""
    cast = DType.cast

    def flushed(dtype, values):
        words = cast(dtype, values)
        if dtype.kind != "float":
            return words
        return np.where(abs(words) < np.finfo(words.dtype).tiny, np.copysign(0, words), words)

    if flushes := os.environ["JAX_PLATFORMS"] == "cpu":
        monkeypatch.setattr(DType, "cast", flushed)
    return flushes


@pytest.fixture
def tmp_path(tmp_path_factory):
    """pytest's own is named after the test, whose words an error with a path would then match."""
    return tmp_path_factory.mktemp("t")


@pytest.fixture(autouse=True, scope="module")
def earlier_objects_frozen():
    """Or each full collection would search all the microcode that earlier modules have cached."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_collector_callbacks():
    """Python discards a Ctrl-C that lands in one, and hypothesis and JAX each register one."""
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    yield
    gc.callbacks[:0] = callbacks


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder
