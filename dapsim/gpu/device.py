"""The device that JAX runs on: finding it, what it can hold, and waiting for it."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from dapsim.errors import InputError

_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_REMEDY = (
    'use the engine "fast", or install dapsim[gpu] on Linux with an NVIDIA card and its driver. '
    "To test this engine on the CPU, set JAX_PLATFORMS=cpu"
)
_starting = threading.Lock()


class Limits(NamedTuple):
    """Work is counted in operations on one element."""

    batch_bytes: int  # for the trips of a loop that run side by side
    work: int  # in one compiled call, which nothing can interrupt
    launch: int  # the work that takes as long as starting a kernel


@cache
def find() -> Any:
    """JAX's first device. That may be the CPU only if the user has asked for it."""
    try:
        with _starting, _memory_on_demand():
            device = jax.local_devices()[0]
    except RuntimeError as error:
        raise InputError(f"JAX could not start ({error}): {_REMEDY}") from None
    except AssertionError:  # how JAX says that JAX_PLATFORMS names only a card that is absent
        raise InputError(f"JAX found no GPU: {_REMEDY}") from None
    asked_for = jax.config.jax_platforms or ""  # type: ignore[attr-defined]
    if device.platform != "gpu" and not asked_for.startswith("cpu"):
        raise InputError(f"JAX found no GPU: {_REMEDY}")
    return device


@contextmanager
def _memory_on_demand() -> Iterator[None]:
    """JAX reads this variable as it starts. Without it, JAX takes 75% of the card at once."""
    if _PREALLOCATE in os.environ:
        yield
        return
    os.environ[_PREALLOCATE] = "false"
    try:
        yield
    finally:
        del os.environ[_PREALLOCATE]


def limits() -> Limits:
    """They depend on the card's size and not on what is free, so that results can be repeated."""
    device = find()
    if device.platform == "cpu":
        return Limits(batch_bytes=2**26, work=2**31, launch=2**7)
    memory = (device.memory_stats() or {}).get("bytes_limit", 2**32)  # not every allocator tells
    return Limits(batch_bytes=memory // 4, work=2**38, launch=2**19)


@contextmanager
def working(purpose: str) -> Iterator[None]:
    """Allow 64-bit words, in this thread and block alone, and explain a lack of memory."""
    try:
        with jax.enable_x64(True):
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise InputError(
            f"{purpose} does not fit in the memory of the device ({find().device_kind}): use "
            'smaller data or shorter words, end other work on the card, or use the engine "fast". '
            f"XLA said: {str(error).splitlines()[0]}"
        ) from None


def wait(arrays: Any) -> None:
    """Calls return before the device has finished. The host waits for it only here."""
    jax.block_until_ready(arrays)


def fetch(words: Any) -> NDArray[Any]:
    wait(words)
    return np.array(words)
