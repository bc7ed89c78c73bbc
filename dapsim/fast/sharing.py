"""Finds the loops whose trips are independent, so that threads can run them in parallel.

A loop is parallel if each variable that it changes is used in one of two ways:

    for v in dap.loop(views):
        lines[2 * v + 1] = lines[2 * v + 1] * gain[v]   # disjoint parts
        total += gain[v]                                # a reduction
        for y in dap.loop(rows):
            image[y] = image[y] + lines_before[v]       # also a reduction

Every trip reads and writes a part of `lines` that no other trip touches, because the index is a
linear function of `v`. All threads therefore work in the one buffer. `total` and `image` are only
added to, so each block of trips adds into a private copy that starts at zero, and the planner sums
the copies. For this loop, `own_parts` gives `[{(DEPTH, 2, 1)}, set(), set()]`.

A line such as `lines[v + 1] = lines[v] / 2` fits neither way, and its loop runs in order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from dapsim.fast.fusion import Step, last_reads, same_part, schedule, step_reads
from dapsim.ir import Block, Graph, Op, Value

Part = tuple[int, int, int]  # an axis, and the slope and start of an index along it
_FEWEST_TRIPS = 4


class _Use(NamedTuple):
    op: Op | None  # None for a use that is not understood
    only_adds: bool


def own_parts(loop: Op, graph: Graph) -> list[set[Part]] | None:
    """For each carried value, the ways in which each trip keeps to a part of its own.

    There are none if trips only add to it. None if the loop is not parallel.
    """
    assert loop.body
    if (graph.trips(loop) or 0) < _FEWEST_TRIPS or any(
        op.name == "host" for op in loop.body.walk()
    ):
        return None
    found = []
    for number in range(len(loop.results)):
        uses = list(_uses(loop.body, number, graph))
        parts = [_parts(use.op, loop.body.params[0], graph) for use in uses]
        common = set.intersection(*parts) if parts else set()
        if not common and not all(use.only_adds for use in uses):
            return None
        found.append(common)
    return found


def parallel_steps(block: Block, graph: Graph) -> list[Step]:
    """A block's steps, with each parallel loop in a tuple, alone or with a partner.

    Partners are divided among threads as one long loop. Each thread then keeps to the rows of a
    result that it also has in the kernels before and after, which saves passing them between cores.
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


def _uses(body: Block, number: int, graph: Graph) -> Iterator[_Use]:
    """All that is done with a carried value on the way to its next, inner loops included."""
    users: dict[Value, list[Op | None]] = defaultdict(list)
    for op in body.walk():
        for value in (*op.args, *(op.body.results if op.body else ())):
            users[value].append(op)
    for value in body.results:
        users[value].append(None)
    value = body.params[1 + number]
    while users[value] != [None] or value is not body.results[number]:
        *readers, user = users[value] or [None]
        reads = [op for op in readers if op and op.name == "index" and op.args[0] is value]
        if not user or len(reads) < len(readers) or not {user, *reads} <= {*body.ops}:
            break
        if user.name == "update" and user.args[0] is value:
            adds = len(reads) == 1 and _adds_back(reads[0], user, users, graph)
            yield from (_Use(op, adds) for op in (*reads, user))
            value = user.result
        elif reads:
            break
        elif user.body and value in user.args[1:] and not user.attr:
            inner = user.args.index(value) - 1
            yield from _uses(user.body, inner, graph)
            value = user.results[inner]
        elif _adds_to(value, user):
            yield _Use(user, only_adds=True)
            value = user.result
        else:
            break
    else:
        return
    yield _Use(None, only_adds=False)


def _adds_to(value: Value, op: Op) -> bool:
    adds = op.name == "add" or (op.name == "sub" and op.args[0] is value)
    return adds and op.result.type == value.type


def _adds_back(read: Op, update: Op, users: dict[Value, list[Op | None]], graph: Graph) -> bool:
    """Whether a part is read only to be added to and written back: `x[y] = x[y] + a - b`."""
    value = read.result
    while len(users[value]) == 1 and (user := users[value][0]) and _adds_to(value, user):
        value = user.result
    returns = users[value] == [update] and value is update.args[1]
    return returns and same_part(read, update, graph.producer)


def _parts(op: Op | None, counter: Value, graph: Graph) -> set[Part]:
    """The axes on which an index differs from trip to trip, each with its slope and start."""
    if not op or op.name not in ("index", "update"):
        return set()
    lines = (_line(index, counter, graph) for index in op.args[-len(op.attr) :])
    return {(axis, *line) for axis, line in zip(op.attr, lines, strict=True) if line and line[0]}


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
