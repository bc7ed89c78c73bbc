"""Masks, loops and named sections."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any

from dapsim.dtypes import int32, int64
from dapsim.errors import ProgramError
from dapsim.ir import Block, Op, Type, Value
from dapsim.language.operands import as_mask, as_plane, common_dtype, elementwise, switched
from dapsim.language.plane import Operand, Plane
from dapsim.language.state import bytecode
from dapsim.language.state.rebinding import Watch, lasting, repeated, user_frames
from dapsim.language.trace import Scope, current, is_internal, misuse
from dapsim.language.variable import Cell


@contextmanager
def mask(condition: Operand) -> Iterator[None]:
    """Inside, only the PEs where `condition` holds write their variables. Masks nest."""
    frames = _watched(sys._getframe(2))
    ends = {frame: end for frame in frames if (end := bytecode.end_of_with(frame))}
    with switched(condition) as scope:
        watch = Watch(frames)
        yield
        if any(bytecode.leaves_early(frame, end) for frame, end in ends.items()):
            raise ProgramError(
                f"{scope.place}: this mask was left by return, break or continue, which all PEs "
                "would obey: write a dap.variable inside it, or choose with dap.where"
            )
        watch.retire(lasting(watch.settle()), scope)


def _watched(caller: FrameType) -> list[FrameType]:
    """The library's routines change nothing of the user's."""
    own = is_internal(caller) and caller.f_globals["__name__"] != "contextlib"
    return [] if own else user_frames()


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


def loop(start: Plane | int, stop: Plane | int | None = None, /) -> Loop:
    """Count as `range` does, in the control unit. The body stays one loop, however long it runs.

    Python runs the body twice: once to see which variables it writes, and once to record it.
    """
    ends = (0, start) if stop is None else (start, stop)
    for end in ends:
        if not common_dtype([end]).is_integer or (isinstance(end, Plane) and end.shape):
            raise misuse(f"a loop's count is an int or an integer scalar, not {as_plane(end).type}")
    first, last = (end.copy() if isinstance(end, Plane) else int(end) for end in ends)
    return Loop(first, last)


class Loop:
    def __init__(self, start: Plane | int, stop: Plane | int) -> None:
        self._start, self._stop = start, stop

    def __iter__(self) -> Iterator[Plane]:
        caller = sys._getframe(1)
        if not bytecode.starts_a_for(caller):
            raise misuse(
                "a dap.loop is traced once, so zip, enumerate, comprehensions and generators would "
                "not see its trips: write `for i in dap.loop(n):` and add into a dap.variable, or "
                "use range()"
            )
        return self._trips(caller)

    def _trips(self, caller: FrameType) -> Iterator[Plane]:
        trace, frames = current(), _watched(caller)
        trips = self._count()
        if trips.bounds[1] <= 0:
            return
        before = [(cell, cell.value, cell.writes) for scope in trace.scopes for cell in scope.cells]

        watch = Watch(frames)
        trial, scope, first = yield from self._body(trips, [], watch)
        watch.retire(first, scope)
        written = {cell: old for cell, old, writes in before if cell.writes != writes}
        counts = [cell.writes for cell, _, _ in before if cell not in written]

        watch = Watch(frames)
        body, scope, second = yield from self._body(trips, [*written], watch)
        _check_alike(trial, body, [*written.values()], scope)
        if counts != [cell.writes for cell, _, _ in before if cell not in written]:
            raise _differs(scope)
        # What every trip leaves in a slot is still there afterwards, if there is a trip.
        kept = set(repeated(first, second, scope))
        if trips.bounds[0] <= 0:
            unbound = {(slot.holder.item, slot.key) for slot in first.keys() - lasting(first)}
            kept = {
                s for s in kept if s.holder.item in frames and (s.holder.item, s.key) in unbound
            }
        watch.retire({slot: pair for slot, pair in second.items() if slot not in kept}, scope)

        args, types = [trips.ir(), *written.values()], [old.type for old in written.values()]
        op = trace.record("loop", args, types, len(body.results) > len(written), body)
        for cell, result in zip(written, op.results, strict=True):
            cell.write(result)

    def _count(self) -> Plane:
        """The number of trips, in the shortest counter that holds it."""
        count = self._stop if self._from_zero else _exact(self._stop) - _exact(self._start)
        trips = as_plane(count)
        if trips.bounds[1] > int64.max:
            trips = elementwise("min", trips, int(int64.max))
        low, high = trips.bounds
        return trips.astype(int32 if int32.min <= low and high <= int32.max else int64)

    @property
    def _from_zero(self) -> bool:
        return not isinstance(self._start, Plane) and self._start == 0

    def _body(
        self, trips: Plane, carried: Sequence[Cell], watch: Watch
    ) -> Generator[Plane, None, tuple[Block, Scope, dict[Any, Any]]]:
        trace = current()
        scope = trace.open("loop")
        for cell in carried:
            cell.value = Value(cell.value.type)
        params = (Value(Type(trips.dtype, ())), *(cell.value for cell in carried))
        counter = Plane(params[0], (0, trips.bounds[1] - 1), role="number")
        if not self._from_zero:
            low, high = (as_plane(end).bounds for end in (self._start, self._stop))
            moved = (counter + _exact(self._start)).ir()
            counter = Plane(moved, (low[0], high[1] - 1), role="number")
        yield counter
        trace.check_open(scope)
        changes = watch.settle()
        trace.close(scope)
        results = [cell.value for cell in carried] + ([scope.until] if scope.until else [])
        return Block(params, tuple(scope.ops), tuple(results)), scope, changes


def _exact(end: Plane | int) -> Any:
    """As a number whose arithmetic widens where it might wrap."""
    return Plane(end.ir(), end.bounds, role="number") if isinstance(end, Plane) else end


def _check_alike(trial: Block, body: Block, initial: Sequence[Value], scope: Scope) -> None:
    """Refuse a body that came out otherwise the second time, through state that no watch sees."""
    twin = dict(zip(body.params, (trial.params[0], *initial), strict=True))
    for first, second in zip([*trial.walk(), None], [*body.walk(), None], strict=False):
        if first is None or second is None:
            if first is not second:
                raise _differs(first or second or scope)
            break
        if _outline(first, {}) != _outline(second, twin):
            raise _differs(second)
        twin.update(zip(second.results, first.results, strict=True))
        if first.body and second.body:
            twin.update(zip(second.body.params, first.body.params, strict=True))
    if (len(body.results) > len(initial)) != bool(trial.results):
        raise _differs(scope)


def _outline(op: Op, twin: dict[Value, Value]) -> Any:
    args = [twin.get(value, value) for value in op.args]
    return op.name, repr(op.attr), args, [value.type for value in op.results]


def _differs(where: Op | Scope) -> ProgramError:
    return ProgramError(
        f"{where.place}: this differs from trip to trip, but a dap.loop is traced once: "
        "keep counters in a dap.variable, or use range()"
    )
