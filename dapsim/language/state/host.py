"""Snapshots of the Python state that a program can reach, to see what a stretch of it changed.

The walk starts from frames and functions, and goes through names, containers, closures and the
user's own objects. It stops at installed libraries, whose state is their own business.
"""

from __future__ import annotations

import contextlib
import ctypes
import dis
import gc
import operator
import random
import sys
import sysconfig
import zlib
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache, cached_property, lru_cache
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

PLAIN = (int, float, complex, str, bytes, range, np.generic, type(None))
MISSING: Any = object()

# Library classes whose instances only hold the user's things.
_CARRIERS = ("builtins", "collections", "functools", "itertools", "types", "argparse", "array")


class Globals(NamedTuple):
    """The part of a module that some code names."""

    namespace: dict[str, Any]
    names: frozenset[str]


class Holder:
    """One object, with what it held when the snapshot was taken."""

    def __init__(self, item: Any, label: str) -> None:
        self.item, self.label = item, label
        self.entries, self.state = contents(item)
        self.referrers: list[Slot] = []

    @property
    def has_names(self) -> bool:
        """Its entries are names or attributes, so a new one leaves the others as they were."""
        return self.is_writable and not isinstance(self.item, list | dict | deque)

    @property
    def is_writable(self) -> bool:
        return self.state is None

    def keeps_its_keys(self, entries: Mapping[Any, Any]) -> bool:
        if isinstance(self.item, FrameType | Globals):
            return True  # Python itself refuses to read a deleted name
        if self.has_names:
            return self.entries.keys() <= entries.keys()
        return [*entries] == [*self.entries]


class Slot(NamedTuple):
    """A name, an attribute, or an entry of a list or a dict."""

    holder: Holder
    key: Any

    @property
    def label(self) -> str:
        holder = self.holder
        if isinstance(holder.item, FrameType | Globals):
            return str(self.key)
        if not holder.has_names:
            return f"{holder.label}[{self.key!r}]" if holder.is_writable else holder.label
        return holder.label if isinstance(holder.item, CellType) else f"{holder.label}.{self.key}"

    def read(self) -> Any:
        return contents(self.holder.item)[0].get(self.key, MISSING)

    def write(self, value: Any) -> None:
        item = self.holder.item
        if isinstance(item, FrameType):
            item.f_locals[self.key] = value
            if sys.version_info < (3, 13):  # from then on, f_locals writes through
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(item), 0)
        elif isinstance(item, Globals):
            item.namespace[self.key] = value
        elif not self.holder.has_names:
            item[self.key] = value
        elif isinstance(item, type):
            setattr(item, self.key, value)
        else:
            object.__setattr__(item, self.key, value)


class Snapshot:
    """What can be reached from `roots`, through any attribute or `only` through some."""

    def __init__(self, roots: Iterable[Any], only: Container[str] | None = None) -> None:
        self.holders: dict[int, Holder] = {}
        self.attributes = {"__class__", "cell_contents"}  # that the code met so far names
        modules: set[int] = set()
        waiting: deque[tuple[Any, Slot | None]] = deque((root, None) for root in roots)
        while waiting:
            item, slot = waiting.popleft()
            if type(item) is ModuleType and id(item) not in modules and _is_users(item.__name__):
                modules.add(id(item))
                item = Globals(vars(item), frozenset(self.attributes))
            if id(item) not in self.holders:
                if not _is_watched(item) or (slot and type(item) is FrameType):
                    continue
                self.holders[id(item)] = holder = Holder(item, slot.label if slot else "")
                if only is not None and holder.has_names and not isinstance(item, Globals):
                    holder.entries = {k: v for k, v in holder.entries.items() if k in only}
                waiting += [(value, Slot(holder, key)) for key, value in holder.entries.items()]
                if isinstance(item, FrameType):
                    waiting.append((self._named(item.f_code, item.f_globals), None))
                elif isinstance(item, FunctionType):
                    waiting.append((self._named(item.__code__, item.__globals__), None))
            if slot:
                self.holders[id(item)].referrers.append(slot)

    def _named(self, code: CodeType, namespace: dict[str, Any]) -> Globals:
        self.attributes |= _names(code, "_ATTR") | _names(code, "_METHOD")
        return Globals(namespace, _names(code, "_GLOBAL"))

    def release(self) -> None:
        """Let go at once: a frame that lingered would keep its caller's planes in local memory."""
        for holder in self.holders.values():
            vars(holder).clear()

    def changes(self) -> dict[Slot, tuple[Any, Any]]:
        """The slots that now hold something else, with the old and the new.

        An object that changed as a whole, as a list does when it grows, counts as a change in
        every slot that refers to it.
        """
        changed: dict[Slot, tuple[Any, Any]] = {}
        altered: list[Holder] = []
        for holder in self.holders.values():
            entries, state = contents(holder.item)
            if state != holder.state or not holder.keeps_its_keys(entries):
                altered.append(holder)
                continue
            for key, new in entries.items():
                old = holder.entries.get(key, MISSING)
                if holder.is_writable and not same(old, new):
                    changed[Slot(holder, key)] = old, new
        for holder in altered:  # which grows, through holders that cannot be written
            for slot in holder.referrers:
                if slot.holder.is_writable and slot.holder not in altered:
                    changed.setdefault(slot, (holder.item, slot.read()))
                elif slot.holder not in altered:
                    altered.append(slot.holder)
        return {slot: pair for slot, pair in changed.items() if pair[1] is not MISSING}


def same(a: Any, b: Any) -> bool:
    """Whether a program could not tell them apart."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, PLAIN) and repr(a) == repr(b)


def _is_watched(item: Any) -> bool:
    if issubclass(type(item), (*PLAIN, CodeType, ModuleType, random.SystemRandom)):
        return False
    if isinstance(item, BuiltinFunctionType) and isinstance(item.__self__, ModuleType):
        return False
    if isinstance(item, FunctionType | type):
        return _is_users(item.__module__)
    if isinstance(item, (list, dict, tuple, np.ndarray, np.random.Generator, random.Random)):
        return True
    kind = type(item)
    return (
        kind.__module__ in _CARRIERS or _is_users(kind.__module__) or hasattr(kind, "__watched__")
    )


@cache
def _is_users(module: str | None) -> bool:
    if module in sys.builtin_module_names or f"{module}.".startswith("dapsim."):
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    installed = "-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
    return module == "__main__" or not installed


def contents(item: Any) -> tuple[Mapping[Any, Any], Any]:
    """What an object refers to and, unless those entries can be written, the rest of its state."""
    if isinstance(item, FrameType):
        return dict(item.f_locals), None
    if isinstance(item, Globals):
        return {name: item.namespace[name] for name in item.names if name in item.namespace}, None
    if isinstance(item, dict):
        return dict(item), None
    if isinstance(item, list | deque):
        return dict(enumerate(item)), None
    if isinstance(item, CellType):
        with contextlib.suppress(ValueError):  # it is empty
            return {"cell_contents": item.cell_contents}, None
        return {}, None
    if isinstance(item, np.ndarray):
        return {}, zlib.crc32(item.tobytes()) if item.flags.writeable else 0
    if isinstance(item, np.random.Generator):
        return {}, repr(item.bit_generator.state)
    if isinstance(item, random.Random):
        return {}, item.getstate()
    if isinstance(item, FunctionType):
        cells = zip(item.__code__.co_freevars, item.__closure__ or (), strict=True)
        own = {0: item.__defaults__, 1: item.__kwdefaults__, 2: vars(item) or None}
        return dict(cells) | own, [*vars(item)]
    if hasattr(type(item), "cache_info"):  # what a function remembers changes none of its results
        return {"__wrapped__": item.__wrapped__}, 0
    if names := getattr(type(item), "__watched__", None):
        return {name: getattr(item, name) for name in names}, 0
    if isinstance(item, type) or _has_attributes(item):
        return _attributes(item), None
    parts = gc.get_referents(item)
    return dict(enumerate(parts)), (tuple(map(id, parts)), _progress(item))


def _has_attributes(item: Any) -> bool:
    kind = type(item)
    if isinstance(item, tuple | set | frozenset):
        return False
    return kind.__module__ not in _CARRIERS or kind.__name__.endswith("Namespace")


def _attributes(item: Any) -> dict[str, Any]:
    kind = type(item)
    found = dict(getattr(item, "__dict__", {}))
    for name in (name for base in kind.__mro__ for name in getattr(base, "__slots__", ())):
        with contextlib.suppress(AttributeError):
            found[name] = object.__getattribute__(item, name)
    if not isinstance(item, type):
        found["__class__"] = kind
    return {
        name: value
        for name, value in found.items()
        if (name == "__class__" or callable(value) or not name.startswith("__"))
        and not isinstance(getattr(kind, name, None), cached_property)
    }


def _progress(item: Any) -> Any:
    """How far an iterator has got, or the bytes in a buffer."""
    if isinstance(item, GeneratorType):
        return getattr(item.gi_frame, "f_lasti", None)
    if isinstance(item, Iterator):
        return operator.length_hint(item), repr(item)
    with contextlib.suppress(TypeError):
        return bytes(memoryview(item))
    return None


@lru_cache(1024)
def _names(code: CodeType, ending: str) -> frozenset[str]:
    """The names in the instructions of one kind, inner functions included."""
    own = (i.argval for i in dis.get_instructions(code) if i.opname.endswith(ending))
    inner = (_names(each, ending) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(own).union(*inner)
