"""The names that a program gives its values, and which of them the store holds at each moment."""

from __future__ import annotations

import copy
import sys
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from dapsim.ir import Op, Value
from dapsim.language.plane import Plane
from dapsim.language.program import Call, Program, Traced
from dapsim.language.trace import is_internal
from dapsim.language.variable import Variable
from dapsim.machine import Edge
from dapsim.micro.memory import Buffer
from dapsim.micro.program import Item, Loop, Microprogram, Step, Sweep, leaves

_DEEPEST = 3  # levels of containers that are searched for planes


def traced_with_names(
    program: Program[..., Any], call: Call, edges: tuple[Edge, Edge]
) -> tuple[Traced, dict[Value, str]]:
    """Trace a call afresh, and watch its local names after each line, as a debugger would.

    A value takes its first name in the outermost function that names it.
    """
    names: dict[Value, str] = {}
    depths: dict[Value, int] = {}

    def watch(frame: FrameType, event: str, _argument: object) -> Any:
        if event == "call" and (is_internal(frame) or _is_pythons(frame)):
            return None
        depth = sum(1 for _ in traceback.walk_stack(frame))
        for local, item in frame.f_locals.items():
            for name, plane in _planes(local, item):
                value = (
                    plane.cell.value if isinstance(plane, Variable) else vars(plane).get("_value")
                )
                if value and depth < depths.get(value, sys.maxsize):
                    names[value], depths[value] = name, depth
        return watch

    fresh, debugger = copy.copy(program), sys.gettrace()
    fresh._traces = {}
    sys.settrace(watch)
    try:
        return fresh.trace(call, edges), names
    finally:
        sys.settrace(debugger)


def _is_pythons(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names


def _planes(name: str, item: Any, levels: int = _DEEPEST) -> Iterator[tuple[str, Plane]]:
    """The planes in an object, each with the expression that reaches it."""
    kind = type(item)
    if issubclass(kind, Plane):
        yield name, item
    elif levels:
        parts: list[tuple[str, Any]] = []
        if fields := getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", None):
            parts = [(f"{name}.{field}", getattr(item, field, None)) for field in fields]
        elif kind in (tuple, list):
            parts = [(f"{name}[{k}]", part) for k, part in enumerate(item)]
        elif kind is dict:
            parts = [(f"{name}[{key!r}]", part) for key, part in item.items()]
        for path, part in parts:
            yield from _planes(path, part, levels - 1)


class Tenancy(NamedTuple):
    """A buffer holds a value from one moment of the program, until another value takes it."""

    since: float  # on the clock of `Step.time`
    buffer: Buffer
    value: Value


def tenancies(program: Microprogram, params: Sequence[Value]) -> list[Tenancy]:
    """All of a program's, the earliest first."""
    found = [Tenancy(-1, *pair) for pair in zip(program.params, params, strict=True)]
    made = {program.plan.origin(op): op.results for op in program.plan.graph.walk()}

    def settle(since: float, values: Sequence[Value]) -> None:
        homes = program.homes
        # A view that is padded with zeros only borrows the buffer of another value.
        owners = (value for value in values if value in homes and not homes[value].zeros)
        found.extend(Tenancy(since, homes[value].buffer, value) for value in owners)

    def visit(items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Step):
                settle(item.time, item.op.body.params[1:] if item.op.body else made[item.op])
            elif isinstance(item, Loop | Sweep):
                visit(item.body)
            if isinstance(item, Loop) and item.op.body:
                times = [step.time for step in leaves(item.body) if isinstance(step, Step)]
                if times:
                    settle(min(times) - 0.5, item.op.body.params)
                    settle(max(times) + 0.5, item.op.results)

    visit(program.items)
    return sorted(found, key=lambda tenancy: tenancy.since)


def moments(program: Microprogram) -> dict[Op, float]:
    """When each of the control unit's own operations runs: just before the PEs' next step."""
    found, time = {}, float(program.scratch.last)
    for item in reversed([*leaves(program.items)]):
        if isinstance(item, Step):
            time = item.time - 0.25
        else:
            found[item.op] = time
    return found


def held_at(
    time: float, history: Sequence[Tenancy], params: Sequence[Buffer]
) -> dict[Buffer, Value]:
    """What the buffers in use hold or are being given, from the oldest value to the newest."""
    held: dict[Buffer, Value] = {}
    for since, buffer, value in history:
        if since <= time and (buffer.first <= time <= buffer.last or buffer in params):
            held.pop(buffer, None)
            held[buffer] = value
    return held
