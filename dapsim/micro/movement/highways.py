"""Routines that pass through the control unit: scalars, indexing, transposing and host I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal

from dapsim.ir import DEPTH
from dapsim.micro.assembler import Assembler, copying, repeat
from dapsim.micro.isa import (
    ONE,
    SPREAD,
    ZERO,
    Action,
    Address,
    Bit,
    Routine,
    Source,
    Word,
    operand,
    stored,
)
from dapsim.micro.layout import Axis, Layout

# Each axis, and its index: a constant, the number in N, or None for one in the store.
Indices = tuple[tuple[int, int | Literal["N"] | None], ...]

_OUT, _IN = (Bit(Source.STORE, operand(number)) for number in (0, 1))


@cache
def announcing(bits: int) -> Routine:
    """One operand: a scalar that takes the control unit's number N."""
    asm = Assembler()
    asm.copy(stored(operand(0), bits), [Bit(Source.NUMBER, Address(0, k)) for k in range(bits)])
    return asm.routine("number")


def _read(asm: Assembler, word: Word) -> None:
    asm.control(Action.SET_N, 0)
    for bit in reversed(word):
        asm.emit(Action.READ, bit)


@cache
def reading(bits: int) -> Routine:
    """One operand: a scalar to put in N."""
    asm = Assembler()
    _read(asm, stored(operand(0), bits))
    return asm.routine("read")


@cache
def counting(layout: Layout, axis: int) -> Routine:
    """One operand: a line along any axis that takes each element's own number."""
    asm, along = Assembler(), layout.axis(axis)
    for word in range(along.words):
        if axis == DEPTH:
            asm.control(Action.SET_N, word)
            asm.call(announcing(layout.bits), operand(0).plus(word * layout.bits))
            continue
        elements = along.elements(word)
        out = stored(operand(0).plus(word * layout.bits), layout.bits)
        for k, plane in enumerate(out):
            if elements[-1] >> k:
                pes = sum((element >> k & 1) << pe for pe, element in enumerate(elements))
                asm.store(plane, asm.pattern(axis, pes))
            else:
                asm.store(plane, ZERO)
    return asm.routine("iota")


@cache
def _passing(bits: int, axis: int, to_axis: int, spread: bool, masked: bool = False) -> Routine:
    """Operands out and a: line L along `axis` goes to line L, or every line, along `to_axis`."""
    asm = Assembler()
    asm.control(Action.FETCH, x=_IN, axis=axis)
    _deliver(asm, to_axis, spread, masked)
    return repeat(asm.routine("highway"), bits, (1, 1))


def _deliver(asm: Assembler, axis: int, spread: bool, masked: bool = False) -> None:
    if spread:
        asm.store(_OUT, SPREAD[axis], masked)
    else:
        asm.control(Action.PUT, to=_OUT.at, axis=axis)


class Traffic:
    """Lines of PEs along `axis` whose words go to lines along `to_axis`, in any order."""

    def __init__(self, axis: int, to_axis: int) -> None:
        self.axis, self.to_axis = axis, to_axis
        self.offsets: dict[tuple[int, int, int, int], list[tuple[int, int]]] = defaultdict(list)

    def send(
        self, bits: int, line: int, source: int, to: int, lines: int | None = None, part: int = 0
    ) -> None:
        """`lines` has a bit for each line that receives, and `part` for each PE of such a line.

        By default all do.
        """
        self.offsets[lines or 0, part, line, bits].append((to, source))

    def routine(self, name: str) -> Routine:
        """Operands out and a."""
        asm, active, chosen = Assembler(), (0, 0), None
        for (lines, part, line, bits), offsets in sorted(self.offsets.items()):
            if active != (active := (lines, part)):
                masks = [mask for mask in enumerate(active) if mask[1]]
                for k, (across, pes) in enumerate(masks):
                    pattern = asm.pattern(self.to_axis ^ across, pes)
                    asm.emit(Action.AND_A if k else Action.LOAD_A, pattern)
            if chosen != (chosen := line):
                asm.choose_line(line)
            asm.call_at(_passing(bits, self.axis, self.to_axis, True, any(active)), offsets)
        return asm.routine(name)


def _each_line(along: Axis, routine: Routine, operands: int) -> Routine:
    asm = Assembler()
    for line in range(along.used):
        asm.choose_line(line)
        asm.call(routine, *map(operand, range(operands)))
    return asm.routine(routine.name)


@cache
def picking(new: Layout, old: Layout, axis: int, line: int | None = None) -> Routine:
    """Operands out and a: one line of PEs along `axis`, by default line L, sent to all."""
    asm, across = Assembler(), 1 - axis
    if line is not None:
        asm.choose_line(line)
    word, strides = _passing(new.bits, axis, axis, True), (new.stride(across), old.stride(across))
    asm.call(word, operand(0), operand(1), times=new.axes[across].words, strides=strides)
    return asm.routine("pick")


def turning(new: Layout, old: Layout) -> Routine:
    """Operands out and a, on a square of PEs: each line is read one way and written the other."""
    axis = min((0, 1), key=lambda axis: (old.axes[axis].used, old.axes[axis].length))
    routine = _passing(old.bits, axis, 1 - axis, old.axes[axis].length == 1)
    for k in (0, 1):
        routine = repeat(routine, old.axes[k].words, (new.stride(1 - k), old.stride(k)))
    return _each_line(old.axes[axis], routine, 2)


@cache
def exchanging(new: Layout, old: Layout, axis: int) -> Routine:
    """Operands out and a, with the depth and `axis` exchanged. Each line crosses once."""
    before, after, across = old.axes[axis], new.axes[axis], 1 - axis
    word = _passing(old.bits, axis, axis, True, masked=True)
    line = repeat(word, old.axes[across].words, (new.stride(across), old.stride(across)))

    def words(along: Axis, pe: int) -> int:
        return len(range(pe * along.pe_step, along.length, along.word_step)[: along.words])

    @cache
    def collecting(planes: int) -> Routine:
        """All that one line of PEs receives, from this many planes."""
        asm = Assembler()
        lines = repeat(line, planes, (new.stride(axis), after.word_step * old.stride(DEPTH)))
        strides = before.word_step * new.stride(DEPTH), old.stride(axis)
        for pe in range(before.used):
            asm.choose_line(pe)
            out = operand(0).plus(pe * before.pe_step * new.stride(DEPTH))
            asm.call(lines, out, operand(1), times=words(before, pe), strides=strides)
        return asm.routine("transpose")

    asm = Assembler()
    for pe in range(after.used):
        asm.activate(asm.pattern(axis, 1 << pe) if after.length > 1 else ONE)
        source = operand(1).plus(pe * after.pe_step * old.stride(DEPTH))
        asm.call(collecting(words(after, pe)), operand(0), source)
    return asm.routine("transpose")


def _addressing(
    asm: Assembler, whole: Layout, base: Address, indices: Indices
) -> Callable[[int], None]:
    """Move `base` on to the indexed word. The result points L at the indexed PE along an axis.

    The indices in the store are the operands from 2 on.
    """
    numbers = iter(range(2, 5))
    places = {axis: operand(next(numbers)) if index is None else index for axis, index in indices}

    def fetch(axis: int, length: int) -> None:
        place = places[axis]
        if isinstance(place, int):
            asm.control(Action.SET_N, place)
        elif place != "N":
            _read(asm, stored(place, (length - 1).bit_length()))

    def point(axis: int) -> None:
        along = whole.axes[axis]
        fetch(axis, along.length)
        asm.control(Action.SET_L, along.pe_step, along.pes)

    for axis in places:
        if axis == DEPTH:
            fetch(axis, whole.depth)
            asm.control(Action.ADVANCE, 1, whole.depth, whole.planes // whole.depth, to=base)
        elif (along := whole.axes[axis]).words > 1:
            fetch(axis, along.length)
            asm.control(Action.ADVANCE, along.word_step, along.words, whole.stride(axis), to=base)
    return point


def _lines(whole: Layout, indices: Indices) -> Sequence[int]:
    """The axes along which an index singles out one line of PEs."""
    return [axis for axis, _ in indices if axis != DEPTH and whole.axes[axis].length > 1]


@cache
def indexing(part: Layout, whole: Layout, indices: Indices) -> Routine:
    """Operands out, a, and the indices that are in the store."""
    asm = Assembler()
    point = _addressing(asm, whole, operand(1), indices)
    if not (lines := _lines(whole, indices)):
        asm.call(copying(part.planes), operand(0), operand(1))
    for k, axis in enumerate(lines):
        point(axis)
        asm.call(picking(part, whole, axis), operand(0), operand(0 if k else 1))
    return asm.routine("index")


@cache
def updating(whole: Layout, part: Layout, indices: Indices) -> Routine:
    """Operands a, which changes in place, the part, and the indices that are in the store."""
    asm = Assembler()
    point = _addressing(asm, whole, operand(0), indices)
    if not (lines := _lines(whole, indices)):
        asm.call(copying(part.planes), operand(0), operand(1))
        return asm.routine("update")
    masks = asm.own([ZERO] * len(lines))
    for mask, axis in zip(masks, lines, strict=True):
        point(axis)
        asm.control(Action.SET_R, (1 << whole.axes[1 - axis].pes) - 1)
        asm.control(Action.PUT, to=mask.at, axis=axis)
    asm.activate(*masks)
    across = 1 - lines[0]
    strides = (whole.stride(across), part.stride(across))
    word = copying(part.bits, masked=True)
    asm.call(word, operand(0), operand(1), times=part.axes[across].words, strides=strides)
    return asm.routine("update")


def port_axis(layout: Layout) -> int:
    """The host exchanges a value row by row, or column by column if it is one column."""
    return int(layout.axes[1].length == 1 < layout.axes[0].length)


@cache
def transferring(layout: Layout, loading: bool) -> Routine:
    """One operand, which the host sends or gets: line by line, and within that plane by plane."""
    asm, axis = Assembler(), port_axis(layout)
    if loading:
        asm.control(Action.RECEIVE, axis=axis)
        _deliver(asm, axis, layout.axes[axis].length == 1)
    else:
        asm.control(Action.FETCH, x=_OUT, axis=axis)
        asm.control(Action.SEND, axis=axis)
    plane = asm.routine("load" if loading else "unload")
    return _each_line(layout.axes[axis], repeat(plane, layout.planes, (1,)), 1)
