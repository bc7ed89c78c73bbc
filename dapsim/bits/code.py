"""Decodes routines into rows of numbers, once, so that the interpreter has little to work out.

An instruction becomes one row or a few, and the first of them counts its cycle. The PEs' registers
are planes like any other, so one kind of row loads Q, loads A and writes the store.
"""

from __future__ import annotations

import bisect
import itertools
import struct
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import IntEnum, auto
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from dapsim.machine import MAX_ALU_BITS, MAX_SHIFT_REGISTER
from dapsim.micro.isa import CARRY_REACH, LINKS, Action, Call, Instruction, Routine, Source, Wide

MAX_SIDE = 256  # of the grid, and so the bits of R


class Kind(IntEnum):
    """What a row does. Its own numbers are in brackets."""

    # These name two planes, X and TO. The first group works through the slices of a wide ALU, and
    # has the numbers (slices, X's step, TO's step).
    COPY = 0  # TO = X
    COPY_ACTIVE = auto()
    ADD = auto()  # C, TO = X + C + TO
    ADD_ZERO = auto()
    ADD_ONE = auto()
    AND = auto()  # TO &= X
    OR = auto()
    XOR = auto()
    SHIFT = auto()  # (axis, steps) TO = the TO so many PEs further on, and 0 past the edge
    ROTATE = auto()
    SPREAD = auto()  # (axis) TO = R, in every line
    NUMBER = auto()  # (k) TO = bit k of N
    GATHER = auto()  # (axis)
    FETCH = auto()  # (axis)
    PUT = auto()  # (axis)
    READ = auto()
    CLEAR_SR = auto()
    ADD_SR = auto()  # (length)
    STORE_SR = auto()  # (length)
    # The rest are the control unit's.
    BASE = auto()  # (k, base, offset, stride) set base k of the routine that is called next
    POINT = auto()  # (k, table, counter) the same, from the table's entry for the counter's plane
    CALL = auto()  # (code, rounds, the bases that are stepped)
    RETURN = auto()
    ORDER = auto()  # (operation, out, a, b, c, lowest, mask) on registers; the result wraps
    JUMP = auto()  # (bytes, a, b) if the two registers are equal
    WAIT = auto()
    SET_R = auto()  # (its words)
    SET_N = auto()  # (number)
    SET_L = auto()  # (divisor, modulus)
    ADVANCE = auto()  # (divisor, modulus, stride, base)
    RECEIVE = auto()  # (axis)
    SEND = auto()  # (axis)
    COUNT = auto()  # (register, occupied, planes) for the simulator, the ones at the next base 1


# A row is its kind, its cycles and eight numbers. A plane is a base register and an offset.
KIND, CYCLES, X_BASE, X, FLIP, TO_BASE, TO, FIRST, SECOND, THIRD = FIELDS = range(10)
NUMBERS = X_BASE  # where the numbers start
ROW_BYTES = 8 * len(FIELDS)
_ROW = struct.Struct(f"{len(FIELDS)}Q")

# Base register 0 points at these planes. The lower slices of Q and C lie just below them. HIGHWAY
# holds an input from the control unit. A plane is copied to SLIDING, the middle of five, to be
# shifted. The shift register is a ring from SR on.
ZEROS, Q, C = 0, MAX_ALU_BITS, 2 * MAX_ALU_BITS
A, HIGHWAY, _, _, SLIDING, _, _, SR = range(C + 1, C + 9)
REGISTER_PLANES = SR + MAX_SHIFT_REGISTER
PLANE_OF = {Source.ZERO: ZEROS, Source.Q: Q, Source.C: C, Source.A: A}

# For each action inside a PE: its kind of row, and the register that it writes, if any. Each slice
# says for itself whether it adds a constant 1.
_LOCAL = {
    Action.LOAD_Q: (Kind.COPY, Q),
    Action.LOAD_C: (Kind.COPY, C),
    Action.LOAD_A: (Kind.COPY, A),
    Action.AND_Q: (Kind.AND, Q),
    Action.OR_Q: (Kind.OR, Q),
    Action.XOR_Q: (Kind.XOR, Q),
    Action.AND_A: (Kind.AND, A),
    Action.ADD_Q: (Kind.ADD, Q),
    Action.ADD_ZERO: (Kind.ADD_ZERO, Q),
    Action.ADD_ONE: (Kind.ADD_ZERO, Q),
    Action.STORE: (Kind.COPY, None),
    Action.STORE_ACTIVE: (Kind.COPY_ACTIVE, None),
}

Row = tuple[int, ...]  # a kind and its numbers


class Part(NamedTuple):
    """The rows for one instruction, call or step."""

    source: Any
    rows: bytes
    callee: Code | None = None


class Code:
    """Rows in the host's memory, which stay there for as long as this object lives."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._parts = [*parts, Part(None, packed([(Kind.RETURN,)]))]
        self._rows = np.frombuffer(b"".join([part.rows for part in self._parts]), np.int64)
        self.address: int = self._rows.ctypes.data

    def part_at(self, address: int) -> Part:
        return self._parts[bisect.bisect(self._ends, address - self.address)]

    @cached_property
    def _ends(self) -> list[int]:
        return [*itertools.accumulate(len(part.rows) for part in self._parts)]


def packed(rows: Iterable[Row], cycles: int = 0) -> bytes:
    """Rows as they lie in memory. The first counts the cycles."""
    padding, data = [0] * len(FIELDS), b""
    for kind, *numbers in rows:
        words = [kind, 0 if data else cycles, *(number % (1 << 64) for number in numbers)]
        data += _ROW.pack(*words, *padding[len(words) :])
    return data


_decoded: weakref.WeakKeyDictionary[Routine, dict[bool, Code]] = weakref.WeakKeyDictionary()


def decoded(routine: Routine, stepping: bool = False) -> Code:
    """A routine's code. Steps over the links that follow one another in one direction are taken
    together, unless the code is for `stepping`, which must be able to stop after any of them."""
    known = _decoded.setdefault(routine, {})
    if stepping not in known:
        known[stepping] = Code(_parts(routine, stepping))
    return known[stepping]


def _parts(routine: Routine, stepping: bool) -> Iterator[Part]:
    def direction(item: Instruction | Call) -> object:
        if stepping or isinstance(item, Call) or item.action not in LINKS:
            return None
        return item.action, item.axis, item.numbers

    for together, items in itertools.groupby(routine.code, direction):
        # On a wide ALU, the steps of several slices are interleaved.
        for item, times in Counter(items).items() if together else zip(items, itertools.repeat(1)):
            if isinstance(item, Call):
                yield _call(item, decoded(item.routine, stepping))
            else:
                yield _instruction(item, times)


def _call(call: Call, callee: Code) -> Part:
    bases = enumerate(zip(call.bases, call.strides, strict=True), 1)
    rows: list[Row] = [(Kind.BASE, k, 1 + at.base, at.offset, by) for k, (at, by) in bases]
    return Part(call, packed([*rows, (Kind.CALL, callee.address, call.times, len(rows))]), callee)


@lru_cache(1 << 14)
def _instruction(item: Instruction, times: int) -> Part:
    return Part(item, packed(_link(item, times) if item.action in LINKS else _rows(item), times))


def _moving(plane: int, cyclic: int, axis: int, steps: int) -> Row:
    return Kind.ROTATE if cyclic else Kind.SHIFT, 0, 0, 0, 0, plane, axis, steps


def _link(item: Instruction, times: int) -> list[Row]:
    q = Q - item.wide.below if item.wide else Q
    if item.action is Action.DIAGONAL:
        return [_moving(q, item.numbers[2 + k], k, times * item.numbers[k]) for k in (0, 1)]
    return [_moving(q, item.action is Action.ROTATE, item.axis, times * item.numbers[0])]


def _rows(item: Instruction) -> Iterator[Row]:
    action, (source, at, inverted), to, axis, numbers, _ = item
    x = (1 + at.base, at.offset) if source is Source.STORE else (0, PLANE_OF.get(source, HIGHWAY))
    if source is Source.NUMBER:
        yield Kind.NUMBER, 0, 0, 0, 0, HIGHWAY, at.offset
    elif source in (Source.EVERY_ROW, Source.EVERY_COL):
        yield Kind.SPREAD, 0, 0, 0, 0, HIGHWAY, source is Source.EVERY_COL
    if action in _LOCAL:
        yield from _slices(item, *x)
    elif action is Action.CARRY:
        for _ in range(CARRY_REACH):
            yield Kind.COPY, 0, Q, 0, 0, SLIDING, 1  # which takes the sum in Q's place
            yield Kind.ADD, *x, -inverted, 0, SLIDING, 1
            yield _moving(C, False, 1, -1)
    elif action is Action.SET_R:
        yield Kind.SET_R, *(numbers[0] >> k for k in range(0, MAX_SIDE, 64))
    elif action is Action.ADVANCE:
        yield Kind.ADVANCE, *numbers, 1 + to.base
    elif (kind := Kind[action.name]) >= Kind.BASE:
        yield kind, *(numbers or [axis])
    else:
        yield kind, *x, -inverted, 1 + to.base, to.offset, *(numbers or [axis])


def _slices(item: Instruction, x_base: int, x: int) -> Iterator[Row]:
    """An instruction that stays inside each PE: a row for each run of slices that act alike."""
    kind, register = _LOCAL[item.action]
    wide = item.wide or Wide(1, 0, flips=item.x.inverted, ones=item.action is Action.ADD_ONE)
    if item.x.source in (Source.Q, Source.C):
        x -= wide.x_step * (wide.bits - 1)
    if register is None:
        to_base, to, to_step = 1 + item.to.base, item.to.offset, wide.to_step
    else:
        below = 0 if register == A else wide.below
        to_base, to, to_step = 0, register - below, min(below, 1)
    constants = ((wide.flips >> k & 1, wide.ones >> k & 1) for k in range(wide.bits))
    for (flip, one), run in itertools.groupby(constants):
        slices = len([*run])
        planes = x_base, x, -flip, to_base, to
        yield Kind.ADD_ONE if one else kind, *planes, slices, wide.x_step, to_step
        x, to = x + slices * wide.x_step, to + slices * to_step
