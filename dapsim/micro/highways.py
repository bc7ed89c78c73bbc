"""Routines that pass through the control unit: scalars, indexing, transposing and host I/O."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

from dapsim.ir import DEPTH
from dapsim.micro.assembler import Assembler, copying, repeat
from dapsim.micro.isa import (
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

Indices = tuple[tuple[int, int | None], ...]  # each axis, and its index if that is a constant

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
    """One operand: a row or a column that takes each element's own number."""
    asm, along = Assembler(), layout.axes[axis]
    for word in range(along.words):
        elements = along.elements(word)
        out = stored(operand(0).plus(word * layout.bits), layout.bits)
        for k, plane in enumerate(out):
            if elements[-1] >> k:
                pes = sum((element >> k & 1) << pe for pe, element in enumerate(elements))
                asm.store(plane, asm.pattern(axis, pes))
            else:
                asm.store(plane, ZERO)
    return asm.routine("iota")


def _passing(bits: int, axis: int, to_axis: int, spread: bool) -> Routine:
    """Operands out and a: line L along `axis` goes to line L, or every line, along `to_axis`."""
    asm = Assembler()
    asm.control(Action.FETCH, x=_IN, axis=axis)
    _deliver(asm, to_axis, spread)
    return repeat(asm.routine("highway"), bits, (1, 1))


def _deliver(asm: Assembler, axis: int, spread: bool) -> None:
    if spread:
        asm.store(_OUT, SPREAD[axis])
    else:
        asm.control(Action.PUT, to=_OUT.at, axis=axis)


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


def _addressing(
    asm: Assembler, whole: Layout, base: Address, indices: Indices
) -> Callable[[int], None]:
    """Move `base` on to the indexed word. The result points L at the indexed PE along an axis.

    The indices that are not constants are the operands from 2 on.
    """
    numbers = iter(range(2, 5))
    places = {axis: operand(next(numbers)) if index is None else index for axis, index in indices}

    def fetch(axis: int, length: int) -> None:
        place = places[axis]
        if isinstance(place, int):
            asm.control(Action.SET_N, place)
        else:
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
    """Operands out, a, and the indices that are not constants."""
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
    """Operands a, which changes in place, the part, and the indices that are not constants."""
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
