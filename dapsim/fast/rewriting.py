"""Rewrites a program for the host, before its operations are fused.

The result is the IR with these changes:

- A `Shortcut`'s operations give way to one of `_FUSED`, or else "host", which calls NumPy.
- A reduction runs along one axis, in one word type. An "activity" takes the count of its mask.
- A reshape that changes the length of the rows is a "refold", which copies. Others are views.
- A transpose that reads across rows is a "turn", which is done in square tiles.
- A resize that only one loop reads goes inside it, where it is a view and need not be stored.
- Operations whose results are never read are gone.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

from dapsim.dtypes import float32, float64, int32, int64
from dapsim.fast.layout import Extent, extent
from dapsim.ir import (
    COL,
    DEPTH,
    ROUNDINGS,
    ROW,
    Block,
    Graph,
    Op,
    Shortcut,
    Type,
    Value,
    reads,
    with_shortcuts,
)

B = TypeVar("B", bound=Block)

_FUSED = ("lookup", "rotate", "scan", *ROUNDINGS)  # the shortcuts that kernels can do
_LONGEST_SUM = 1024  # terms; past that, float32's rounding errors could pile up to 1e-5


def rewritten(graph: Graph) -> Graph:
    """The same results, and the same tallies in the same order."""
    return _block(graph, graph)


def _block(block: B, graph: Graph) -> B:
    ops: list[Op] = []
    live = set(block.results)
    for op in reversed(_resized_in_loops([*_with_shortcuts(block.ops, graph)], block.results)):
        if op.name in ("activity", "argument", "loop") or live.intersection(op.results):
            parts = [replace(op, body=_block(op.body, graph))] if op.body else _parts(op)
            ops += reversed(parts)
            live.update(*map(reads, parts))
    return replace(block, ops=tuple(reversed(ops)))


def _resized_in_loops(ops: list[Op], results: tuple[Value, ...]) -> list[Op]:
    readers = Counter([*results, *(value for op in ops for value in reads(op))])
    resizes = {op.result: op for op in ops if op.name == "resize" and readers[op.result] == 1}

    def taking_them(op: Op, body: Block) -> Op:
        own = (resizes[value] for value in body.captures if value in resizes)
        return replace(op, body=replace(body, ops=(*own, *body.ops)))

    return [taking_them(op, op.body) if op.body else op for op in ops]


def _with_shortcuts(ops: tuple[Op, ...], graph: Graph) -> Iterator[Op]:
    def name_for(cut: Shortcut, covered: Block) -> str | None:
        if not set(graph.tallied).isdisjoint(covered.walk()):
            return None
        return cut.name if cut.name in _FUSED else "host"

    return with_shortcuts(ops, name_for)


def _parts(op: Op) -> list[Op]:
    if op.name == "reduce":
        return _reduction(op)
    if op.name == "activity":
        mask = op.args[0]
        count = Value(Type(int32 if mask.type.size <= int32.max else int64, ()))
        parts = _reduction(Op("reduce", (mask,), (count,), ("add", None), op.place))
        return [*parts, replace(op, args=(count,))]
    if op.name == "reshape" and op.args[0].type.extent[1] != op.result.type.extent[1]:
        return [replace(op, name="refold")]
    if op.name == "transpose" and op.attr != ROW:
        is_wide = min(value.type.extent[1] for value in (*op.args, op.result)) > 1
        return [replace(op, name="turn")] if is_wide else [op]
    return [op]


def _reduction(op: Op) -> list[Op]:
    """Steps that shrink the operand to the result's shape, one axis at a time."""
    value, name, dtype = op.args[0], op.attr[0], op.result.type.dtype
    given, wanted = extent(value.type), extent(op.result.type)
    shrunk = {axis for axis in (DEPTH, ROW, COL) if wanted[axis] < given[axis]}
    parts: list[Op] = []

    def then(step: str, new: Extent, attr: Any = None) -> Value:
        parts.append(Op(step, (value,), (Value(Type(dtype, new.shape)),), attr, op.place))
        return parts[-1].result

    def along(axis: int) -> Value:
        return then("reduce", extent(value.type).with_length(axis, 1), (name, axis))

    if name == "add" and dtype.kind == "float" and dtype != float64:
        terms = [given[axis] // (16 if axis == COL else 1) for axis in shrunk]  # in one lane
        dtype = float64 if max(terms, default=1) > _LONGEST_SUM else float32
    if dtype != value.type.dtype:
        value = then("convert", given)
    if COL in shrunk:
        value = along(COL)
    for axis in (ROW, DEPTH):
        now = extent(value.type)
        if axis in shrunk and now.with_length(axis, 1)[:2] == (1, 1):  # a line: lay it in a row
            line = now.with_length(axis, 1).with_length(COL, now[axis])
            value = then("transpose", line, COL if axis == DEPTH else None)
            value = along(COL)
        elif axis in shrunk:
            value = along(axis)
    if dtype != op.result.type.dtype or not parts:
        then("convert", wanted)
    return [*parts[:-1], replace(parts[-1], results=op.results)]
