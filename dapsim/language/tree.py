"""Takes a call's arguments apart into planes and what is fixed, and puts them back together."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from dapsim.ir import Type
from dapsim.language.plane import Plane
from dapsim.language.trace import Refusing, misuse


@dataclasses.dataclass(frozen=True, eq=False)
class Form:
    """An object with its planes taken out. Equal forms are one object, so they hash quickly."""

    kind: type
    detail: Any  # a plane's Type, a container's keys, or the fixed object itself
    parts: tuple[Form, ...] | None = None

    @cached_property
    def is_flat(self) -> bool:
        """Whether it is a plain tuple or list of planes."""
        return self.kind in (tuple, list) and all(part.kind is Plane for part in self.parts or ())

    def fill(self, make_plane: Callable[[Type], Plane]) -> Any:
        """The object again, with new planes."""
        if self.kind is Plane:
            return make_plane(self.detail)
        if self.parts is None:
            return self.detail
        parts = [part.fill(make_plane) for part in self.parts]
        if self.detail is None:
            return getattr(self.kind, "_make", self.kind)(parts)
        if self.kind is dict:
            return dict(zip(self.detail, parts, strict=True))
        instance: Any = object.__new__(self.kind)
        for name, part in zip(self.detail, parts, strict=True):
            object.__setattr__(instance, name, part)
        return instance

    def types(self) -> list[Type]:
        """Those of its planes, in order."""
        if self.parts is None:
            return [self.detail] if self.kind is Plane else []
        return [type for part in self.parts for type in part.types()]

    def fixed(self) -> list[Any]:
        """All that a program can reach from it, besides planes: a container's methods too."""
        if self.parts is None:
            return [] if self.kind is Plane else [self.detail]
        return [self.kind, *(item for part in self.parts for item in part.fixed())]


form = cache(Form)


def flatten(item: Any, planes: list[Any]) -> Form:
    """Append the planes in nested tuples, lists, dicts and dataclasses, and return the rest."""
    if isinstance(item, Plane):
        planes.append(item)
        return item.form or form(Plane, item.type)
    if isinstance(item, Refusing):
        item.refuse()
    if isinstance(item, tuple | list):
        return form(type(item), None, tuple([flatten(part, planes) for part in item]))
    if isinstance(item, dict):
        return form(dict, tuple(item), tuple([flatten(part, planes) for part in item.values()]))
    if names := _field_names(item.__class__):
        parts = tuple([flatten(getattr(item, name), planes) for name in names])
        return form(item.__class__, names, parts)
    try:
        return form(item.__class__, item)
    except TypeError:
        raise misuse(
            f"a program cannot take a {type(item).__name__}: load host data with array.load()"
        ) from None


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else ()
