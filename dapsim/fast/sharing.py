"""Finds the loops whose trips are independent, so that threads can share them out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from dapsim.fast.fusion import Step, last_reads, schedule, step_reads
from dapsim.ir import Block, Graph, Op, Value

Part = tuple[int, int, int]  # an axis, and the slope and start of an index along it
_FEWEST_TRIPS = 4


def own_parts(loop: Op, graph: Graph) -> list[set[Part]] | None:
    """For each carried value, the ways in which each trip writes a part of its own.

    There are none if trips only add to it. None if the trips cannot be shared out.
    """
    assert loop.body
    if (graph.trips(loop) or 0) < _FEWEST_TRIPS:
        return None
    found = []
    for number in range(len(loop.results)):
        chain = list(_writes(loop.body, number))
        writes = [op for op in chain if op]
        parts = [_parts(op, loop.body.params[0], graph) for op in writes if op.name == "update"]
        common = set.intersection(*parts) if parts else set()
        if len(writes) < len(chain) or (parts and (len(parts) < len(writes) or not common)):
            return None
        found.append(common)
    return found


def shared_steps(block: Block, graph: Graph) -> list[Step]:
    """A block's steps, with each loop that can be shared in a tuple, alone or with a partner.

    Partners are shared out as one long loop. Each thread then keeps to the rows of a result that
    it also has in the kernels before and after, which saves passing them between cores.
    """
    given = schedule(block)
    last = last_reads(given, block.results)
    steps: list[Step] = []
    waiting: tuple[Op, ...] = ()  # for a partner, while steps that do not need it go ahead
    for at, step in enumerate(given):
        if isinstance(step, Op) and step.body and own_parts(step, graph) is not None:
            done_with = all(last.get(value) == at for op in waiting for value in op.results)
            if waiting and _are_partners(waiting[0], step, graph, done_with):
                steps, waiting = [*steps, (*waiting, step)], ()
            else:
                steps, waiting = [*steps, waiting], (step,)
        elif waiting and not _is_apart(step, waiting[0]):
            steps, waiting = [*steps, waiting, step], ()
        else:
            steps.append(step)
    return [step for step in (*steps, waiting) if step]


def _is_apart(step: Step, loop: Op) -> bool:
    return not {*loop.results, *loop.args[1:]} & set(step_reads(step))


def _are_partners(first: Op, second: Op, graph: Graph, done_with: bool) -> bool:
    """Whether two loops are about as long, and are apart or fill one value between them."""
    trips = [graph.trips(loop) or 0 for loop in (first, second)]
    if 8 * abs(trips[0] - trips[1]) > max(trips):
        return False
    if second.args[1:] != first.results:
        return _is_apart(second, first)
    assert second.body
    parts = zip(own_parts(first, graph) or [], own_parts(second, graph) or [], strict=True)
    carries_on = all(
        any((axis, 1, start + trips[0]) in later for axis, slope, start in earlier if slope == 1)
        for earlier, later in parts
    )
    return carries_on and done_with and not set(second.body.captures) & set(first.results)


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


def _parts(update: Op, counter: Value, graph: Graph) -> set[Part]:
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
