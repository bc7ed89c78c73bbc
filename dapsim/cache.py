"""Compiled code, kept on disk. A missing, damaged or unwritable entry only costs a compile.

This is the one module that uses private names of numba and llvmlite. numba's public `cache=True`
trusts file times, misses changes in the modules that a function calls, and does not check its
entries. There is no public way to replace it, so pyproject.toml bounds numba's version.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import os
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent import futures
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import platformdirs
from llvmlite.binding import ffi
from numba.core import caching, compiler, serialize

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("DAPSIM_CACHE") or platformdirs.user_cache_dir("dapsim"))


@cache
def source_of(module: ModuleType) -> str:
    return Path(inspect.getfile(module)).read_text("utf-8")


def read(identity: str) -> bytes | None:
    """What was written under `identity`, which must cover all that the code was made from."""
    path = _path(identity)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, payload = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    return payload if checksum == _checksum(path, payload) else None


def write(identity: str, payload: bytes) -> None:
    path = _path(identity)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(_checksum(path, payload) + payload)
            draft.replace(path)


def _path(identity: str) -> Path:
    identity += f"{source_of(sys.modules[__name__])}{numba.__version__}{sys.version}"
    return folder() / hashlib.sha256(identity.encode()).hexdigest()


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def in_background(function: Callable[..., T], *args: Any) -> T:
    """Call a compiler in another thread and wait for it, so that Ctrl-C is raised at once.

    Python raises it in the main thread only. There it would wait for LLVM to return, or be lost
    in one of LLVM's callbacks and finalisers. An abandoned compile runs on to its end.
    """
    if threading.current_thread() is not threading.main_thread():
        return function(*args)
    pool = futures.ThreadPoolExecutor(1, "dapsim-compiler")
    job = pool.submit(function, *args)
    pool.shutdown(wait=False)
    while not job.done():
        futures.wait([job], timeout=0.1)  # not every platform's signals end a wait
    return job.result()


def free_passes(manager: Any) -> None:
    """Free a module pass manager, which holds 50 kB or more. llvmlite 0.50's `close` does not."""
    ffi.lib.LLVMPY_DisposeNewModulePassManger(manager)  # so spelled
    manager.detach()


class _Store(caching.NullCache):  # type: ignore[misc]
    """Stands in for numba's cache of one function."""

    def __init__(self, sources: str) -> None:
        self._sources = sources

    def _identity(self, signature: Any, context: Any) -> str:
        return f"{self._sources}{signature}{context.codegen().magic_tuple()}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        payload = read(self._identity(signature, context))
        return payload and compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        write(self._identity(signature, result.target_context), serialize.dumps(result._reduce()))


def jit(*helpers: ModuleType) -> Callable[[F], F]:
    """`numba.njit` for code that allocates nothing, cached by its module's and helpers' source."""

    def decorate(function: F) -> F:
        compiled: Any = numba.njit(nogil=True, error_model="numpy", _nrt=False)(function)
        sources = map(source_of, (sys.modules[function.__module__], *helpers))
        compiled._cache = _Store(function.__qualname__ + "".join(sources))
        compiled.compile = partial(in_background, compiled.compile)
        return cast(F, compiled)

    return decorate
