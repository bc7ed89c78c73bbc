"""Rewrites a bit-serial routine for PEs that work on several bits at once.

A few instructions that repeat over adjacent bits become wide instructions, wherever that cannot
change the result. Operands are taken to be the same planes or to lie apart.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, pairwise

from dapsim.micro.isa import (
    LINKS,
    Action,
    Address,
    Call,
    Instruction,
    Routine,
    Source,
    Wide,
)

Code = Sequence[Instruction]

_LONGEST_BODY = 6  # the most instructions for each bit that are looked for in straight code
_ADDS = (Action.ADD_Q, Action.ADD_ZERO, Action.ADD_ONE)
_LOGIC = (Action.AND_Q, Action.OR_Q, Action.XOR_Q)
_STORES = (Action.STORE, Action.STORE_ACTIVE)
_SETS_Q = (Action.LOAD_Q, Action.ADD_ZERO, Action.ADD_ONE)
_CHANGES_Q = (*_LOGIC, Action.ADD_Q, *LINKS)


def packed(routine: Routine, bits: int) -> Routine:
    """The same work on PEs whose ALU is `bits` wide."""
    return routine if bits == 1 else _packed(routine, bits)


@lru_cache(4096)
def _packed(routine: Routine, bits: int) -> Routine:
    code: list[Instruction | Call] = []
    straight: list[Instruction] = []
    for item in routine.code:
        if isinstance(item, Call):
            code += [*_straight(straight, bits), *_calls(item, bits)]
            straight = []
        else:
            straight.append(item)
    return _with_code(routine, [*code, *_straight(straight, bits)])


def _with_code(routine: Routine, code: Sequence[Instruction | Call]) -> Routine:
    cycles = sum(i.times * i.routine.cycles if isinstance(i, Call) else 1 for i in code)
    return replace(routine, code=(*code,), cycles=cycles)


def _straight(code: Code, bits: int) -> Iterator[Instruction]:
    start, kinds = 0, [*map(_kind, code)]
    while start < len(code):
        best, used = code[start : start + 1], 1
        for size in range(1, _LONGEST_BODY + 1):
            rounds, first = [code[start : start + size]], kinds[start : start + size]
            for at in range(start + size, start + size * bits, size):
                if kinds[at : at + size] != first:
                    break
                rounds.append(code[at : at + size])
            while (len(rounds) - 1) * size > used - len(best):
                if wide := _together(rounds):
                    best, used = wide, size * len(rounds)
                    break
                rounds.pop()
        yield from best
        start += used


def _calls(call: Call, bits: int) -> list[Call]:
    """A repeat over adjacent planes takes several of them in each round."""
    plain = call._replace(routine=_packed(call.routine, bits))
    if call.times == 1 or not {*call.strides} <= {0, 1}:
        return [plain]
    calls, done = [], 0
    for width, times in ((bits, call.times // bits), (call.times % bits, 1)):
        if width and times:
            if not (routine := _unrolled(call.routine, call.strides, width)):
                return [plain]
            bases = (
                base.plus(done * by) for base, by in zip(call.bases, call.strides, strict=True)
            )
            calls.append(Call(routine, (*bases,), (*(by * width for by in call.strides),), times))
            done += width * times
    quicker = sum(c.times * c.routine.cycles for c in calls) < call.times * plain.routine.cycles
    return calls if quicker else [plain]


@lru_cache(4096)
def _unrolled(routine: Routine, strides: tuple[int, ...], width: int) -> Routine | None:
    body = [item for item in routine.code if isinstance(item, Instruction)]
    if len(body) < len(routine.code):
        return None

    def moved(item: Instruction, k: int) -> Instruction:
        at, to = (place.plus(k * strides[place.base]) for place in (item.x.at, item.to))
        return item._replace(x=item.x._replace(at=at), to=to)

    wide = _together([[moved(item, k) for item in body] for k in range(width)])
    return _with_code(routine, wide) if wide else None


def _kind(item: Instruction) -> object:
    """What the slices of one instruction share. A constant may differ from slice to slice."""
    action = Action.ADD_ZERO if item.action is Action.ADD_ONE else item.action
    return action, item.x.source, item.x.at.base, item.to.base, item.axis, item.numbers


def _together(rounds: Sequence[Code]) -> Code | None:
    """Wide instructions that do all of these rounds, one in each slice, if there are any."""
    body, bits = rounds[0], len(rounds)
    if bits == 1:
        return body
    own = _own_registers(body)
    columns = list(zip(*rounds, strict=True))
    if own is None or _overtakes(columns):
        return None
    code = []
    for column in columns:
        first = column[0]
        if first.action in LINKS:  # a link carries one bit at a time
            code += [first._replace(wide=Wide(1, bits - 1 - k)) for k in range(bits)]
            continue
        x_step = 1 if first.x.source in own else _step([item.x.at for item in column])
        to_step = _step([item.to for item in column])
        if x_step is None or to_step is None or (first.action in _STORES and not to_step):
            return None
        flips = sum(item.x.inverted << k for k, item in enumerate(column))
        ones = sum((item.action is Action.ADD_ONE) << k for k, item in enumerate(column))
        below = bits - 1 if Source.Q in own or first.action is Action.LOAD_C else 0
        code.append(first._replace(wide=Wide(bits, below, x_step, to_step, flips, ones)))
    return code


def _own_registers(body: Code) -> set[Source] | None:
    """The registers in which each round has a value of its own, or None if rounds depend on
    each other through more than a carry or a running AND, OR or XOR."""
    if len(body) == 1 and body[0].action in _LOGIC and body[0].x.source is not Source.Q:
        return set()
    actions = [item.action for item in body]
    adds = sum(action in _ADDS for action in actions)
    own: set[Source] = set()
    shared: set[Source] = set()
    for item in body:
        action, source = item.action, item.x.source
        if item.wide or source is Source.NUMBER or action is Action.LOAD_A:
            return None
        if action > Action.STORE_ACTIVE and action not in LINKS:
            return None
        if action in _CHANGES_Q and Source.Q not in own:
            return None
        shared |= {source, Source.A} - own if action is Action.STORE_ACTIVE else {source} - own
        own |= {Source.Q} if action in _SETS_Q else {Source.C} if action is Action.LOAD_C else set()
    carries = adds > 1 or (adds and Source.C in own | shared)
    activity = Action.AND_A in actions and Source.A in shared
    return None if carries or activity or own & shared else own


def _step(addresses: Sequence[Address]) -> int | None:
    """One access reaches one plane, or adjacent planes in either order."""
    steps = {second.offset - first.offset for first, second in pairwise(addresses)}
    return steps.pop() if len(steps) == 1 and steps <= {-1, 0, 1} else None


def _overtakes(columns: Sequence[Code]) -> bool:
    """Whether a later round would get ahead of an earlier one on a plane that either writes."""
    accesses = [
        (stores, [item.to if stores else item.x.at for item in column])
        for column in columns
        if (stores := column[0].action in _STORES) or column[0].x.source is Source.STORE
    ]
    return any(
        (first_stores or second_stores) and any(at in first[k + 1 :] for k, at in enumerate(second))
        for (first_stores, first), (second_stores, second) in combinations(accesses, 2)
    )
