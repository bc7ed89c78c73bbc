"""What the GPU engine does to its process: devices, settings, memory, waits and the cache."""

import os
import subprocess
import sys

import numpy as np
import pytest

import dapsim as dap
from dapsim import cache

jax = pytest.importorskip("jax")
from dapsim.gpu import device, engine  # noqa: E402

DATA = np.arange(12.0).reshape(3, 4) + 2.0**-40


def triple(x):
    return 3 * x


def tripled():
    return dap.program(triple)(dap.Array(engine="gpu").load(DATA, "float64")).read()


def test_the_users_settings_and_ours_do_not_mix():
    before = dict(jax.config.values), dict(os.environ)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        np.testing.assert_array_equal(tripled(), 3 * DATA, strict=True)
    assert (dict(jax.config.values), dict(os.environ)) == before
    assert jax.numpy.asarray(DATA).dtype == np.float32


@pytest.mark.parametrize("users", [None, "true"])
def test_jax_starts_without_taking_the_card(users, monkeypatch):
    name, seen = "XLA_PYTHON_CLIENT_PREALLOCATE", []
    monkeypatch.setenv(name, users) if users else monkeypatch.delenv(name, raising=False)
    devices = jax.local_devices
    monkeypatch.setattr(jax, "local_devices", lambda: seen.append(os.getenv(name)) or devices())
    device.find.__wrapped__()
    assert seen == [users or "false"] and os.getenv(name) == users


def test_only_this_engine_imports_jax_and_with_no_card_it_names_the_remedy():
    script = (
        "import sys, dapsim as dap, dapsim.algorithms\n"
        "dap.Array(), dap.Array(engine='count')\n"
        "assert 'jax' not in sys.modules\n"
        "dap.Array(engine='gpu')"
    )
    hidden = os.environ | {"JAX_PLATFORMS": "", "CUDA_VISIBLE_DEVICES": ""}
    said = subprocess.run(
        [sys.executable, "-c", script], env=hidden, capture_output=True, text=True
    )
    last = said.stderr.splitlines()[-1]
    assert "InputError" in last and "dapsim[gpu]" in last and "JAX_PLATFORMS=cpu" in last


def test_without_jax_it_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(dap.InputError, match=r"dapsim\[gpu\]"):
        dap.Array(engine="gpu")


def test_running_out_of_memory_is_explained_and_harms_nothing():
    array = dap.Array(engine="gpu", overcommit=True)
    x = array.load(np.float32(1))
    vast = dap.program(lambda x: x.broadcast((2**18, 2**15, 2**15)))  # a petabyte
    with pytest.raises(dap.InputError, match="does not fit in the memory of the device"):
        vast(x).read()
    assert float(dap.program(triple)(x)) == 3


@pytest.mark.parametrize("entry", ["whole", "damaged"])
def test_compiled_programs_are_kept_on_disk(entry, tmp_path, monkeypatch):
    monkeypatch.setenv("DAPSIM_CACHE", str(tmp_path))
    tripled()
    [path] = cache.folder().iterdir()
    if entry == "damaged":
        path.write_bytes(path.read_bytes()[:-9])
    engine._plan.cache_clear()
    compiles, compile = [], jax.stages.Lowered.compile
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *a: compiles.append(a) or compile(*a))
    np.testing.assert_array_equal(tripled(), 3 * DATA)
    assert len(compiles) == (entry == "damaged")


def test_a_plane_is_not_changed_through_the_hosts_arrays():
    data = np.ones((64, 64), np.float32)
    plane = dap.Array(engine="gpu").load(data)
    data[:], plane.read()[:] = 2, 3
    assert (plane.read() == 1).all()
