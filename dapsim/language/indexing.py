"""Reading and writing parts: `x[i]`, `x[a:b:step]`, `x[None]` and `x[mask]`."""

from __future__ import annotations

from collections.abc import Callable
from types import NoneType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from dapsim.dtypes import int32
from dapsim.ir import COL, DEPTH, ROW, Type, Value
from dapsim.language import rules, shapes
from dapsim.language.operands import constant, where
from dapsim.language.plane import Plane, emit, routine
from dapsim.language.trace import Refusing, current, misuse


class Key(NamedTuple):
    indices: dict[int, Plane]  # by axis
    ranges: dict[int, range]  # only those that leave something out, or change the order
    shape: tuple[int, ...]  # of the part

    def indexed(self, whole: Plane) -> Type:
        """What the IR's `index` gives."""
        lengths = whole.type.lengths | dict.fromkeys(self.indices, 1)
        if whole.ndim == 3 and DEPTH not in self.indices:
            return Type(whole.dtype, (*lengths.values(),))
        both = {ROW, COL} <= self.indices.keys()
        return Type(whole.dtype, () if both else (lengths[ROW], lengths[COL]))


def parse(x: Plane, key: Any) -> Key:
    parts = [*key] if isinstance(key, tuple) else [key]
    spare = x.ndim - sum(part is not None and part is not ... for part in parts)
    dots = [k for k, part in enumerate(parts) if part is ...] or [len(parts)]
    if spare < 0 or len(dots) > 1:
        raise misuse(f"too many indices for a {x.type} value")
    if x.ndim == 2 and x.shape[0] == 1 and isinstance(key, int) and key not in (0, -1):
        raise misuse(f"a {x.type} value is one row: for its element, write x[0, {key}]")
    if x.ndim == 2 and 1 in x.shape and {*map(type, parts)} == {slice, NoneType} and spare == 1:
        raise misuse(
            f"a {x.type} value has two axes already, so None would make it a stack, which it would "
            "not in NumPy: it broadcasts as it is, or use .T or .reshape()"
        )
    parts[dots[0] : dots[0] + 1] = [slice(None)] * spare
    axes, indices, ranges, shape = iter((DEPTH, ROW, COL)[3 - x.ndim :]), {}, {}, []
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        length = x.type.lengths[axis := next(axes)]
        if not isinstance(part, slice):
            indices[axis] = checked_index(part, length)
            continue
        shape.append(len(chosen := checked_range(part, length)))
        if chosen != range(length):
            ranges[axis] = chosen
    if len(shape) > 3:
        raise misuse("a value has at most three axes: depth, rows and columns")
    if len(shape) == 1:  # a line stays a row, or a column if it was one
        was_column = COL in indices and ROW not in indices
        shape = [*shape, 1] if was_column else [1, *shape]
    return Key(indices, ranges, tuple(shape))


def checked_range(part: slice, length: int) -> range:
    if any(isinstance(end, Plane) for end in (part.start, part.stop, part.step)):
        raise misuse("a slice is fixed when tracing: for a run-time start, use x.neighbor(k)[:n]")
    if part.step == 0 or not (chosen := range(length)[part]):
        raise misuse(f"this slice holds none of the {length} elements, and no plane is empty")
    return chosen


def checked_index(index: Any, length: int) -> Plane:
    if isinstance(index, Refusing):
        index.refuse()
    if isinstance(index, int | np.integer) and not isinstance(index, bool):
        if not -length <= index < length:
            raise misuse(f"index {index} is out of range: only 0 to {length - 1} exist")
        index = constant(int(index) % length, int32)
    if not isinstance(index, Plane) or index.shape or not index.dtype.is_integer:
        raise misuse(
            "all PEs use one address, so an index is an int or an integer scalar: "
            "to choose for each PE, use dap.where or dap.lookup"
        )
    low, high = index.bounds
    if low < 0 or high >= length:
        raise misuse(
            f"this index may be anywhere from {low} to {high}, but only 0 to {length - 1} exist: "
            f"correct it, or use index % {length} or dap.clip(index, 0, {length - 1})"
        )
    return index.astype(int32)


@routine
def part(x: Plane, given: Any) -> Plane:
    key = parse(x, given)
    found = _indexed(x, key)
    for axis, chosen in key.ranges.items():
        found = shapes.strided(found, axis, chosen)
    return shapes.with_shape(found, key.shape)


def _indexed(x: Plane, key: Key) -> Plane:
    if not key.indices:
        return x.copy()
    return emit("index", [x, *key.indices.values()], key.indexed(x), (*key.indices,))


@routine
def replaced(x: Plane, given: Any, new: Plane, on: Plane | None) -> Plane:
    """x with `new` in the part `x[given]`, in the PEs that are `on`."""
    key = parse(x, given)
    type = key.indexed(x)
    if rules.common_shape([new.shape, key.shape]) != key.shape:
        raise misuse(f"a {new.type} value cannot fill shape {key.shape}: reduce or resize it")
    shape = type.shape
    for axis, chosen in key.ranges.items():
        shape = rules.with_length(shape, axis, len(chosen))
    if new.shape and shape != key.shape:
        new = shapes.with_shape(new.broadcast(key.shape), shape)
    if on is not None and on.shape:
        on = _under(on, x, key)
    for axis, chosen in key.ranges.items():
        new = shapes.scattered(new, axis, chosen, type.lengths[axis])
        inside = shapes.within(type.shape, axis, chosen)
        on = inside if on is None else on & inside
    new = (new if on is None else where(on, new, _indexed(x, key))).broadcast(type.shape)
    if not key.indices:
        return new
    return emit("update", [x, new, *key.indices.values()], x.type, (*key.indices,))


def _under(on: Plane, x: Plane, key: Key) -> Plane:
    """The part of a mask that lies over an indexed part of x."""
    if rules.common_shape([on.shape, x.shape]) != x.shape:
        raise misuse(f"a {x.type} variable cannot be written under a {on.type} mask")
    if key.indices.keys() - {DEPTH}:
        on = on.broadcast((*on.shape[:-2], *x.type.extent))
    indices = {axis: index for axis, index in key.indices.items() if axis != DEPTH}
    if on.ndim == 3 and DEPTH in key.indices:
        indices = {DEPTH: key.indices[DEPTH] if on.shape[0] > 1 else constant(0, int32)} | indices
    return _indexed(on, key._replace(indices=indices))


@routine
def select(x: Plane, mask: Plane) -> Selection:
    if mask.shape not in (x.shape, ()):
        raise misuse(f"a {mask.type} mask cannot pick from a {x.type} value: use dap.where")
    return Selection(x.copy(), mask.copy())


class Selection(Refusing):
    """`x[mask]`. NumPy closes those elements up; here they stay in their PEs, to be computed on
    one by one and written back under the same mask."""

    __array_ufunc__ = None

    def __init__(self, plane: Plane, mask: Plane) -> None:
        self._plane, self._mask = plane, mask

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise misuse(
            "x[mask] can only be computed on and written back under the same mask, as in "
            "v[mask] += x[mask]: for anything else, use dap.where(mask, x, 0)"
        )

    def under(self, mask: Plane) -> Plane:
        if not _alike(self._mask.ir(), mask.ir()):
            self.refuse()
        return self._plane

    @staticmethod
    def _lifted(name: str) -> Callable[..., Selection]:
        def apply(self: Selection, *others: Any) -> Selection:
            planes = (o.under(self._mask) if isinstance(o, Selection) else o for o in others)
            return Selection(getattr(self._plane, name)(*planes), self._mask)

        return apply

    __getattr__ = __getitem__ = __len__ = __bool__ = __eq__ = __hash__ = refuse


for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]:
    for _method in (f"__{_name}__", f"__r{_name}__"):
        setattr(Selection, _method, Selection._lifted(_method))
for _method in ("__neg__", "__abs__", "__invert__", "astype"):
    setattr(Selection, _method, Selection._lifted(_method))


def _alike(a: Value, b: Value) -> bool:
    """Whether two values are computed in the same way from the same things."""
    first, second = map(current().producer.get, (a, b))
    if a is b or not first or not second or first.body or second.body:
        return a is b
    outlines = [(op.name, repr(op.attr), op.result.type) for op in (first, second)]
    return outlines[0] == outlines[1] and all(map(_alike, first.args, second.args))
