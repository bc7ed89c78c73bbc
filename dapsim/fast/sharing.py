"""Finds the loops whose trips are independent, so that threads can share them out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from dapsim.ir import Block, Graph, Op, Value


def summed(loop: Op, graph: Graph) -> list[bool] | None:
    """For each carried value: true if trips only add to it, false if each writes its own part.

    None if some value is neither, or if the number of trips is not known.
    """
    assert loop.body
    if graph.trips(loop) is None:
        return None
    kinds = []
    for number in range(len(loop.results)):
        chain = list(_writes(loop.body, number))
        writes = [op for op in chain if op]
        if len(writes) < len(chain):
            return None
        updates = [op for op in writes if op.name == "update"]
        if updates:
            parts = [_own_parts(op, loop.body.params[0], graph) for op in updates]
            if len(updates) < len(writes) or not set.intersection(*parts):
                return None
        kinds.append(not updates)
    return kinds


def _writes(body: Block, number: int) -> Iterator[Op | None]:
    """The adds and updates that lead from a carried value to its next. None for any other use."""
    users: dict[Value, list[Op | None]] = defaultdict(list)
    for op in body.walk():
        for value in (*op.args, *(op.body.results if op.body else ())):
            users[value].append(op)
    for value in body.results:
        users[value].append(None)
    value = body.params[1 + number]
    while users[value] != [None] or value is not body.results[number]:
        user = users[value][0] if len(users[value]) == 1 else None
        if user is None or user not in body.ops:
            break
        if user.body and value in user.args[1:] and not user.attr:
            inner = user.args.index(value) - 1
            yield from _writes(user.body, inner)
            value = user.results[inner]
        elif user.name == "add" or (user.name in ("sub", "update") and user.args[0] is value):
            yield user
            value = user.result
        else:
            break
    else:
        return
    yield None


def _own_parts(update: Op, counter: Value, graph: Graph) -> set[tuple[int, int, int]]:
    """The axes on which an update's index differs from trip to trip, with its slope and start."""
    lines = (_line(index, counter, graph) for index in update.args[2:])
    return {
        (axis, *line) for axis, line in zip(update.attr, lines, strict=True) if line and line[0]
    }


def _line(value: Value, counter: Value, graph: Graph) -> tuple[int, int] | None:
    """(a, b), if the value is a * counter + b."""
    if value is counter:
        return 1, 0
    op = graph.producer.get(value)
    if op and op.name == "const":
        return 0, op.attr
    if not op or op.name not in ("add", "sub", "mul"):
        return None
    left, right = (_line(arg, counter, graph) for arg in op.args)
    if not left or not right:
        return None
    (a, b), (c, d) = left, right
    if op.name == "mul":
        return None if a and c else (a * d + c * b, b * d)
    return (a + c, b + d) if op.name == "add" else (a - c, b - d)
