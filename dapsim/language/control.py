"""Variables, masks, loops and named sections."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from dapsim import dtypes
from dapsim.dtypes import DTypeSpec, boolean, int32
from dapsim.errors import ProgramError
from dapsim.ir import COL, DEPTH, ROW, Block, Op, Type, Value
from dapsim.language.plane import (
    Operand,
    Plane,
    as_mask,
    as_plane,
    common_dtype,
    emit,
    parse_key,
    where,
)
from dapsim.language.trace import current, misuse


class Variable(Plane):
    """A plane that can be written: under a mask, and from one trip of a loop to the next."""

    def __init__(self, initial: Plane) -> None:
        super().__init__(initial.ir())
        self._scope.variables.append(self)
        self._writes = 0

    def _hold(self, value: Value) -> None:
        self._value = value
        self._writes += 1

    def set(self, value: Operand) -> None:
        """Write every active PE."""
        self._hold(self._merged(value, self.shape, {}).ir())

    def __setitem__(self, key: Any, value: Operand) -> None:
        """Write `stack[k]`, a row `x[i]`, a column `x[:, j]`, `x[i, j]`, or `x[mask]`."""
        if isinstance(key, Plane) and key.dtype == boolean:
            with mask(key):
                return self.set(value)
        indices, windows, shape = parse_key(self, key)
        if windows:
            raise misuse("a window cannot be written: use a mask made from dap.coordinates")
        if not indices:
            return self.set(value)
        part = self._merged(value, shape, indices)
        self._hold(emit("update", [self, part, *indices.values()], self.type, (*indices,)).ir())

    def _merged(self, value: Operand, shape: tuple[int, ...], indices: dict[int, Plane]) -> Plane:
        """The new part at `indices`: `value` in the active PEs, and the old words elsewhere."""
        self.ir()
        needed = common_dtype([self, value])
        if needed.kind != self.dtype.kind and not (needed.is_integer and self.dtype.is_integer):
            raise misuse(
                f"a {self.dtype} variable would lose part of a {needed} value: "
                "use .astype(), or give dap.variable a wider dtype"
            )
        new = as_plane(value, self.dtype)
        activity = current().scope.activity
        if activity is None or activity is self._scope.activity:
            return new.broadcast(shape)
        active = Plane(activity.args[0])
        within = tuple(indices.get(axis, slice(None)) for axis in (ROW, COL))
        if active.shape and indices.keys() - {DEPTH}:
            active = active.broadcast(self.type.extent)[within]
        old = self[(indices[DEPTH], *within) if DEPTH in indices else within] if indices else self
        return where(active, new, old).broadcast(shape)

    def _updated(self, value: Plane) -> Self:
        self.set(value)
        return self

    def __iadd__(self, other: Operand) -> Self:
        return self._updated(self + other)

    def __isub__(self, other: Operand) -> Self:
        return self._updated(self - other)

    def __imul__(self, other: Operand) -> Self:
        return self._updated(self * other)

    def __itruediv__(self, other: Operand) -> Self:
        return self._updated(self / other)

    def __iand__(self, other: Operand) -> Self:
        return self._updated(self & other)

    def __ior__(self, other: Operand) -> Self:
        return self._updated(self | other)

    def __ixor__(self, other: Operand) -> Self:
        return self._updated(self ^ other)


def variable(initial: Operand, dtype: DTypeSpec | None = None) -> Variable:
    """A writable plane, scalar or stack that starts as `initial`."""
    return Variable(as_plane(initial, dtypes.dtype(dtype) if dtype else None))


@contextmanager
def mask(condition: Operand) -> Iterator[None]:
    """Inside, only the PEs where `condition` holds write their variables. Masks nest."""
    trace = current()
    active = as_mask(condition)
    if trace.scope.activity:
        active = active & Plane(trace.scope.activity.args[0])
    activity = trace.record("activity", [active.ir()], [])
    scope = trace.open("mask")
    scope.activity = activity
    yield
    trace.close(scope)


@contextmanager
def section(name: str) -> Iterator[None]:
    """Book the cycles spent inside under `name`. Sections nest, and decorate functions too."""
    sections = current().sections
    sections.append(name)
    yield
    sections.pop()


def until(condition: Operand) -> None:
    """End the enclosing loop after any trip in which this bool scalar holds."""
    scope, done = current().scope, as_mask(condition)
    if scope.kind != "loop" or scope.until:
        raise misuse("dap.until goes once in the body of a dap.loop, outside any mask")
    if done.shape:
        raise misuse("all PEs leave a loop together: use condition.all() or condition.any()")
    scope.until = done.ir()


def loop(count: Plane | int) -> Iterator[Plane]:
    """Count from 0 in the control unit. The body stays one loop, however large `count` is.

    Python runs the body twice: once to see which variables it writes, and once to record it.
    """
    trace = current()
    trips = as_plane(count)
    if trips.shape or not trips.dtype.is_integer:
        raise misuse(f"a loop's count is an int or an integer scalar, not {trips.type}")
    if not isinstance(count, Plane) and count <= 0:
        return
    trips = as_plane(trips, int32)
    before = [(v, v._value, v._writes) for scope in trace.scopes for v in scope.variables]

    trial = yield from _body(trips, [])
    written = [(variable, old) for variable, old, writes in before if variable._writes != writes]
    carried = [variable for variable, _ in written]
    body = yield from _body(trips, carried)
    for first, second in zip([*trial.walk(), None], [*body.walk(), None], strict=False):
        if _outline(first) != _outline(second):
            raise ProgramError(
                f"{(second or first or trace.scope).place}: this differs from trip to trip, but "
                "a dap.loop is traced once: keep counters in a dap.variable, or use range()"
            )

    args = [trips.ir(), *(old for _, old in written)]
    stops = len(body.results) > len(carried)
    op = trace.record("loop", args, [variable.type for variable in carried], stops, body)
    for variable, result in zip(carried, op.results, strict=True):
        variable._hold(result)


def _body(trips: Plane, carried: Sequence[Variable]) -> Generator[Plane, None, Block]:
    trace = current()
    scope = trace.open("loop")
    counter = Value(Type(int32, ()))
    for variable in carried:
        variable._value = Value(variable.type)
    params = (counter, *(variable._value for variable in carried))
    yield Plane(counter, (0, max(trips._bounds[1] - 1, 0)))
    trace.close(scope)
    results = [variable._value for variable in carried] + ([scope.until] if scope.until else [])
    return Block(params, tuple(scope.ops), tuple(results))


def _outline(op: Op | None) -> Any:
    return op and (op.name, repr(op.attr), [value.type for value in op.results])
