"""The least and the greatest number that each integer and bool of a program can hold."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache

from dapsim.dtypes import DType
from dapsim.ir import BITS, Block, Graph, Op, Value

Range = tuple[int, int]
Ranges = dict[Value, Range]

# Their extremes are at the ends of their operands' ranges.
_MONOTONE: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
    "neg": operator.neg,
    "not": operator.invert,
}


def ranges(graph: Graph) -> Ranges:
    """Floats and routes have none."""
    known = {v: whole(v.type.dtype) for v in graph.params if v.type.dtype.kind in BITS}
    _follow(graph, known)
    return known


def whole(dtype: DType) -> Range:
    return int(dtype.min), int(dtype.max)


def holds(dtype: DType, ends: Sequence[float]) -> bool:
    return dtype.min <= min(ends) and max(ends) <= dtype.max


@lru_cache(1024)
def shortest(*ends: int) -> DType:
    """The shortest integer type that holds these numbers."""
    bits = max(max(end, ~end).bit_length() for end in ends)
    return DType("int", bits + 1) if min(ends) < 0 else DType("uint", max(bits, 1))


def _within(dtype: DType, ends: Sequence[int]) -> Range:
    """A result that might wrap can be anything."""
    return (min(ends), max(ends)) if ends and holds(dtype, ends) else whole(dtype)


def _follow(block: Block, known: Ranges) -> None:
    for op in block.ops:
        if op.body:
            _follow_loop(op, op.body, known)
        elif op.results and (dtype := op.result.type.dtype).kind in BITS:
            operands = [known[value] for value in op.args if value in known]
            from_float = op.args and op.args[0] not in known
            known[op.result] = _within(dtype, () if from_float else bounding(op, *operands))


def bounding(op: Op, a: Range = (0, 0), b: Range = (0, 0), *_: Range) -> Sequence[int]:
    """Numbers that bound a result before it wraps, or none if nothing is known."""
    match op.name:
        case "const":
            return [int(op.attr)]
        case "iota":
            return 0, op.result.type.size - 1
        case name if name in _MONOTONE:
            corners = itertools.product(*(a, b)[: len(op.args)])
            return [_MONOTONE[name](*corner) for corner in corners]
        case "abs":
            return 0, *map(abs, a)
        case "shl":
            return [end << op.attr for end in a]
        case "shr":
            return [end >> op.attr for end in a]
        case "floordiv" if b[0] > 0:
            return [x // y for x in a for y in b]
        case "floordiv":
            return 0, *a, *(-end for end in a if b[0] < 0)
        case "mod":
            return min(b[0] + 1, 0), max(b[1] - 1, 0)
        case "and" if masks := [high for low, high in (a, b) if low >= 0]:
            return 0, min(masks)
        case "and" | "or" | "xor":
            return whole(shortest(*a, *b))
        case "where" | "update":
            return *a, *b
        case "blank" | "shift" | "move" | "resize" | "reshape":
            return 0, *a
        case "reduce" if op.attr[0] == "add":
            return [end * (op.args[0].type.size // op.result.type.size) for end in a]
        case "convert" | "broadcast" | "stride" | "transpose" | "index" | "reduce":
            return a
    return ()


def _follow_loop(op: Op, body: Block, known: Ranges) -> None:
    """Assume nothing of the carried values at first, and then use what that proves of them."""
    trips = max(known[op.args[0]][1], 1)
    known[body.params[0]] = 0, trips - 1
    carried = zip(op.args[1:], body.params[1:], body.results, op.results, strict=False)
    integers = [values for values in carried if values[0] in known]
    assumed = {param: whole(param.type.dtype) for _, param, _, _ in integers}
    known.update(assumed)
    _follow(body, known)
    drifts = _drifts(body, known)
    for initial, param, following, result in integers:
        low, high = _within(param.type.dtype, (*known[initial], *known[following]))
        origin, down, up = drifts.get(following, (None, 0, 0))
        reach = known[initial][0] + trips * min(down, 0), known[initial][1] + trips * max(up, 0)
        if origin is param and holds(param.type.dtype, reach):
            low, high = max(low, reach[0]), min(high, reach[1])
        known[param] = known[result] = low, high
    if any(known[param] != assumed[param] for param in assumed):
        _follow(body, known)


def _drifts(body: Block, known: Ranges) -> dict[Value, tuple[Value, int, int]]:
    """The running totals: for each, the carried value that it adds to, and the range added."""
    drifts = {param: (param, 0, 0) for param in body.params[1:] if param in known}
    for op in body.ops:
        if op.name not in ("add", "sub", "where", "convert") or not op.result.type.dtype.is_integer:
            continue
        total, *others = op.args[::-1] if op.name == "add" and op.args[1] in drifts else op.args
        if total not in drifts:
            continue
        param, down, up = drifts[total]
        if op.name == "add":
            drifts[op.result] = param, down + known[others[0]][0], up + known[others[0]][1]
        elif op.name == "sub":
            drifts[op.result] = param, down - known[others[0]][1], up - known[others[0]][0]
        elif op.name == "convert":
            if op.result.type.dtype.bits >= param.type.dtype.bits:
                drifts[op.result] = param, down, up
        elif (other := drifts.get(others[0])) and other[0] is param:
            drifts[op.result] = param, min(down, other[1]), max(up, other[2])
    return drifts
