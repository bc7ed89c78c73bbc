"""Compiles JAX functions for the device, and keeps them in dapsim's compile cache.

JAX's own cache on disk can be turned on only for the whole process, so it is left as it is.
"""

from __future__ import annotations

import contextlib
import os
import pickle
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from llvmlite import binding

from dapsim import cache
from dapsim.gpu import device

# All but the first are XLA's defaults, which XLA_FLAGS could otherwise change.
_OPTIONS: dict[str, str | bool] = {
    "xla_allow_excess_precision": False,
    "xla_cpu_enable_fast_math": False,
    "xla_cpu_enable_fast_min_max": False,
    "xla_gpu_enable_fast_min_max": False,
    "xla_gpu_ftz": False,
}


class Compiled:
    """A function that is compiled at its first call, for arguments of those shapes and types."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.executable: Any = None

    def __call__(self, *args: Any) -> Any:
        if self.executable is None:
            self.executable = cache.in_background(_compile, self._function, args)
        return self.executable(*args)


def _compile(function: Callable[..., Any], args: Any) -> Any:
    target = device.find()
    place = jax.sharding.SingleDeviceSharding(target)
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.disable_jit(False),
    ):
        forms = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place), args)
        # Without `keep_unused`, the text would not show which of the arguments it takes.
        lowered = jax.jit(function, keep_unused=True).lower(*forms)
        trees = lowered.in_tree, lowered.out_tree
        identity = f"{lowered.as_text()}{trees}{_OPTIONS}{_toolchain(target)}"
        if entry := cache.read(identity):
            with contextlib.suppress(jax.errors.JaxRuntimeError, pickle.UnpicklingError):
                return deserialize_and_load(entry, *trees, target.client, [target])
        executable = lowered.compile(_OPTIONS)
        with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):  # not all can be saved
            cache.write(identity, serialize(executable)[0])
        return executable


def _toolchain(target: Any) -> tuple[Any, ...]:
    versions = jax.__version__, version("jaxlib"), target.client.platform_version
    host = binding.get_host_cpu_features().flatten() if target.platform == "cpu" else None
    return *versions, target.device_kind, target.id, host, os.environ.get("XLA_FLAGS")
