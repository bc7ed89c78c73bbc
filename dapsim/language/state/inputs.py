"""Tells when a global or an attribute that a program read has changed, so that its trace is old."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from dapsim.language.plane import Plane
from dapsim.language.state.host import MISSING, PLAIN, Globals, Snapshot, contents, same


class Inputs:
    """The globals and attributes that a function may have read when it was traced."""

    def __init__(self, roots: Sequence[Any]) -> None:
        named = {"__call__", "__getitem__"}
        while not (snapshot := Snapshot(roots, named)).attributes <= named:
            named |= snapshot.attributes  # each method that is named may name more
            snapshot.release()
        self._names: list[tuple[Mapping[str, Any], str, Any]] = []
        self._slots: list[tuple[Any, str, Any]] = []
        self._wholes: list[tuple[Any, list[Any], Any]] = []
        for holder in snapshot.holders.values():
            item = holder.item
            entries = {
                key: old for key, old in holder.entries.items() if not isinstance(old, Plane)
            }
            if isinstance(item, Globals):
                self._names += [(item.namespace, *entry) for entry in entries.items()]
            elif holder.has_names:
                shared = {k: v for k, v in vars(type(item)).items() if isinstance(v, PLAIN)}
                for name, old in (shared | entries).items():
                    if name in named and not hasattr(old, "__get__") and name != "__class__":
                        self._slots.append((item, name, old))
            elif isinstance(item, FunctionType | tuple) or hasattr(item, "__wrapped__"):
                continue  # only what it refers to can change
            elif len(entries) == len(holder.entries):
                self._wholes.append((item, [*entries.values()], holder.state))
        snapshot.release()

    def are_unchanged(self) -> bool:
        """This runs before each call, so the usual cases take one comparison each."""
        for namespace, name, old in self._names:
            if (new := namespace.get(name, MISSING)) is not old and not same(old, new):
                return False
        for item, name, old in self._slots:
            if (new := getattr(item, name, MISSING)) is not old and not same(old, new):
                return False
        for item, values, old in self._wholes:
            entries, state = contents(item)
            if state != old or len(entries) != len(values):
                return False
            if not all(map(same, entries.values(), values)):
                return False
        return True
