"""Compiled code, kept on disk. A missing, damaged or unwritable entry only costs a compile."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import caching, ccallback, compiler, serialize

F = TypeVar("F", bound=Callable[..., Any])

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("DAPSIM_CACHE") or platformdirs.user_cache_dir("dapsim"))


@cache
def source_of(module: ModuleType) -> str:
    return Path(inspect.getfile(module)).read_text("utf-8")


class _Store(caching.NullCache):  # type: ignore[misc]
    """Stands in for numba's cache, which trusts file times and does not check its entries."""

    def __init__(self, identity: str) -> None:
        self._identity = identity + source_of(sys.modules[__name__])

    def _path(self, signature: Any, context: Any) -> Path:
        host = (context.codegen().magic_tuple(), numba.__version__, sys.version)
        return folder() / hashlib.sha256(f"{self._identity}{signature}{host}".encode()).hexdigest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(signature, context)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        seal, payload = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        if seal != _seal(path, payload):
            return None
        return compiler.CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._path(signature, result.target_context)
        payload = serialize.dumps(result._reduce())
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch, path.name)
                draft.write_bytes(_seal(path, payload) + payload)
                draft.replace(path)


def _seal(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def c_function(function: Callable[..., Any], signature: Any, identity: str) -> Any:
    """`numba.cfunc`, cached by `identity`, which covers all of its source."""
    options = {"error_model": "numpy", "_nrt": False}
    compiled: Any = ccallback.CFunc(function, (signature.args, signature.return_type), {}, options)
    compiled._cache = _Store(identity)
    compiled.compile()
    return compiled


def jit(*helpers: ModuleType, **options: Any) -> Callable[[F], F]:
    """`numba.njit`, cached by the source of its module and of the modules that it calls into."""

    def decorate(function: F) -> F:
        compiled: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
        sources = map(source_of, (sys.modules[function.__module__], *helpers))
        compiled._cache = _Store(function.__qualname__ + "".join(sources))
        return cast(F, compiled)

    return decorate
