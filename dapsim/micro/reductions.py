"""Sums and extremes. Each PE first reduces its own words; the answer ends up in every PE."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache

from dapsim.dtypes import DType
from dapsim.ir import DEPTH
from dapsim.machine import Rounding
from dapsim.micro.assembler import Assembler, repeat
from dapsim.micro.floats import Floats
from dapsim.micro.isa import (
    CARRY_REACH,
    ONE,
    SPREAD,
    ZERO,
    Action,
    Bit,
    C,
    Q,
    Routine,
    Word,
    extended,
    inverted,
    operand,
    stored,
)
from dapsim.micro.layout import Layout
from dapsim.micro.words import arithmetic


def _doublings(count: int) -> int:
    return (count - 1).bit_length()


@cache
def reducing(
    name: str,
    result: DType,
    dtype: DType,
    layout: Layout,
    axis: int | None,
    rounding: Rounding,
) -> Routine:
    """Operands out and a."""
    reduction = _Reduction(dtype, layout, (0, 1) if axis is None else (axis,), rounding)
    out = stored(operand(0), result.bits)
    if axis == DEPTH and result.kind == "bool":
        reduction.logic(out[0], any_of=name in ("max", "or"))
    elif name != "add":
        reduction.extreme(out, largest=name in ("max", "or"))
    elif dtype.kind == "float":
        reduction.float_sum(out)
    else:
        reduction.integer_sum(out)
    routine = reduction.asm.routine(f"{dtype}.reduce")
    if axis is None:
        return routine
    if axis == DEPTH:
        return repeat(routine, layout.plane.words, (result.bits, layout.bits))
    return repeat(routine, layout.axes[1 - axis].words, (result.bits, layout.stride(1 - axis)))


class _Reduction:
    """Writes the code for one word of a result."""

    def __init__(
        self, dtype: DType, layout: Layout, axes: Sequence[int], rounding: Rounding
    ) -> None:
        self.asm = Assembler()
        self.dtype, self.layout, self.axes, self.rounding = dtype, layout, axes, rounding
        self.local_growth = _doublings(math.prod(layout.axis(axis).words for axis in axes))
        self.across = [axis for axis in axes if axis != DEPTH]

    def floats(self, asm: Assembler) -> Floats:
        return Floats(asm, self.dtype, self.rounding == "nearest")

    def each_word(self, body: Callable[..., None], *state: Word) -> None:
        """Run body(asm, word, valid, *state) on each word. `valid` is false in the padding."""
        asm, layout, inner = self.asm, self.layout, Assembler()
        widths = (layout.bits, 1, *map(len, state))
        word, (valid,), *rest = (stored(operand(k), bits) for k, bits in enumerate(widths))
        body(inner, word, valid if self.across else ONE, *rest)
        (mask,) = asm.new(1)
        routine = inner.routine("word")
        if not self.across:
            loop = repeat(routine, layout.depth, (layout.stride(DEPTH), 0, *[0] * len(state)))
            return asm.call(loop, operand(1), mask.at, *(word[0].at for word in state))
        for runs in itertools.product(*(layout.axes[axis].runs() for axis in self.axes)):
            loop, first = routine, operand(1)
            for k, (axis, run) in enumerate(zip(self.axes, runs, strict=True)):
                asm.emit(Action.AND_Q if k else Action.LOAD_Q, asm.pattern(axis, run.pes))
                loop = repeat(loop, run.words, (layout.stride(axis), 0, *[0] * len(state)))
                first = first.plus(run.first * layout.stride(axis))
            asm.store(mask, Q)
            asm.call(loop, first, mask.at, *(word[0].at for word in state))

    def greatest(self, bits: int, key: Callable[[Assembler, Word], Word]) -> Word:
        """The greatest of the elements' unsigned keys."""

        def better(asm: Assembler, word: Word, valid: Bit, best: Word) -> None:
            candidate = key(asm, word)
            asm.activate(asm.test_less(best, candidate) if self.local_growth else ONE, valid)
            asm.copy(best, candidate, masked=True)

        best = self.asm.own([ZERO] * bits)
        self.each_word(better, best)
        self.greatest_across(best)
        return best

    def greatest_across(self, word: Word) -> None:
        """From the top bit down, a PE drops out when the highway shows a one that it lacks."""
        asm = self.asm
        for axis in self.across:
            asm.activate(ONE)
            for bit in reversed(word):
                asm.control(Action.GATHER, x=bit, axis=axis)
                if bit != word[0]:
                    asm.emit(Action.AND_A, asm.test_any(bit, ~SPREAD[axis]))
                asm.store(bit, SPREAD[axis])

    def logic(self, out: Bit, any_of: bool) -> None:
        """Bools along the depth are gathered in Q, at one cycle each."""
        asm, inner = self.asm, Assembler()
        inner.emit(Action.OR_Q if any_of else Action.AND_Q, *stored(operand(0), 1))
        asm.emit(Action.LOAD_Q, ZERO if any_of else ONE)
        strides = [self.layout.stride(DEPTH)]
        asm.call(inner.routine("word"), operand(1), times=self.layout.depth, strides=strides)
        asm.store(out, Q)

    def extreme(self, out: Word, largest: bool) -> None:
        def key(asm: Assembler, word: Word) -> Word:
            unit = arithmetic(asm, self.dtype, self.rounding)
            if isinstance(unit, Floats):
                return unit.key(word, largest)
            return unit.ordered(word if largest else inverted(word))

        best = self.greatest(len(out), key)
        if self.dtype.kind == "float":
            self.floats(self.asm).from_key(out, best, largest)
        else:
            self.asm.copy(out, key(self.asm, best))

    def integer_sum(self, out: Word) -> None:
        signed = self.dtype.kind == "int"

        def accumulate(asm: Assembler, word: Word, valid: Bit, total: Word) -> None:
            asm.activate(valid)
            asm.add(total, total, extended(word, len(total), signed), masked=True)

        total = stored(operand(1), self.dtype.bits)
        if self.local_growth or any(
            axis.length < axis.pes for axis in map(self.layout.axis, self.across)
        ):
            total = self.asm.own([ZERO] * min(len(total) + self.local_growth, len(out)))
            self.each_word(accumulate, total)
        total = self.sum_across(total, signed, out)
        self.asm.copy(out, extended(total, len(out), signed))

    def float_sum(self, out: Word) -> None:
        """In block floating point: every term is aligned to the largest and added as an integer.

        The guard bits keep all that the terms lose below one last place of the largest.
        """
        floats = self.floats(self.asm)
        guard = _doublings(math.prod(self.layout.axis(axis).length for axis in self.axes))
        top = self.greatest(self.dtype.exponent_bits, lambda _, word: floats.exponent(word))
        top = self.asm.own(floats.scale(top)[0]) if floats.nearest else top

        def accumulate(
            asm: Assembler, word: Word, valid: Bit, total: Word, top: Word, infinite: Word
        ) -> None:
            exponent, sign, quiet = floats.exponent(word), word[-1], floats.quiet(word)
            scale, hidden = self.floats(asm).scale(exponent)
            gap = asm.new(len(scale))
            asm.subtract(gap, top, scale)
            term = asm.own([*[ZERO] * guard, *floats.fraction(word), hidden])
            asm.shift_down(term, gap)
            asm.activate(valid)
            asm.add_or_subtract(total, total, term, sign, masked=True)
            asm.activate(valid, *exponent)
            for flag, way in zip(infinite, (~sign, sign), strict=True):
                asm.store(flag, asm.test_any(flag, way, quiet), masked=True)

        total = self.asm.own([ZERO] * (floats.precision + guard + 1 + self.local_growth))
        up, down = infinite = self.asm.own([ZERO, ZERO])  # a NaN counts as both
        self.each_word(accumulate, total, top, infinite)
        for flag in infinite:
            self.greatest_across([flag])
        point = floats.precision - 1 + guard
        value = floats.from_fixed(self.sum_across(total, True), True, point, top)
        asm = self.asm
        sign = asm.any(asm.test_all(value.sign, ~up), down)
        special, nan = asm.any(up, down), asm.all(up, down)
        floats.pack(out, value._replace(sign=sign, special=special, nan=nan))

    def sum_across(self, total: Word, signed: bool, out: Sequence[Bit] = ()) -> Word:
        """Neighbours add up in a tree until it is cheaper to read the sums off the highway.

        The sum may be left in the first planes of `out`.
        """
        asm = self.asm
        for axis in reversed(self.across):
            used = self.layout.axes[axis].used
            stages = min(range(_doublings(used) + 1), key=lambda n: _tree_cycles(used, n))
            width = self.layout.axes[1].pes
            if axis == 0 and len(self.across) == 2 and width > _doublings(used):
                trial = Assembler()
                _sum_rows(trial, total, signed, used, width)
                if trial.cycles < len(total) * _tree_cycles(used, stages):
                    return _sum_rows(asm, total, signed, used, width)
            total = _sum_neighbors(asm, total, signed, axis, stages)
            lines = range(0, used, 1 << stages)
            bits = len(total) + _doublings(len(lines))
            planes = [*out[:bits]] if axis == self.across[0] else []
            total = _sum_lines(
                asm, planes + asm.new(bits - len(planes)), total, signed, axis, lines
            )
        return total


def _sum_neighbors(asm: Assembler, word: Word, signed: bool, axis: int, stages: int) -> Word:
    """Each PE's sum of 2**stages words, from its own on. Each stage adds a bit."""
    planes = asm.new(len(word) + stages)
    for stage in range(stages):
        terms = word + asm.own(word[-1:]) if signed else word
        word = planes[: len(word) + 1]
        asm.emit(Action.LOAD_C, ZERO)
        for plane, bit in zip(word, terms, strict=False):
            asm.emit(Action.LOAD_Q, bit)
            asm.travel(axis, 1 << stage, cyclic=False)
            asm.add_bits(Q, bit)
            asm.store(plane, Q)
        asm.fill(word[len(terms) :], C)
    return word


def _sum_lines(
    asm: Assembler, out: Word, word: Word, signed: bool, axis: int, lines: Sequence[int]
) -> Word:
    """The sum of the words in some lines of PEs, in every line."""
    for line in lines:
        asm.choose_line(line)
        asm.emit(Action.LOAD_C, ZERO)
        for k, plane in enumerate(out):
            if k < len(word):  # past that, R keeps the sign
                asm.control(Action.FETCH, x=word[k], axis=axis)
            term = SPREAD[axis] if signed or k < len(word) else ZERO
            if line:
                asm.add_bits(term, plane)
            asm.store(plane, Q if line else term)
    return out


def _sum_rows(asm: Assembler, word: Word, signed: bool, rows: int, width: int) -> Word:
    """The sum of one number for each row, which every PE of that row holds.

    Each number is laid along its row, a bit in each PE, so that the carry chain adds whole
    numbers. One that is too long goes in pieces, each of which leaves room for its sum to grow.
    """
    growth = _doublings(rows)
    word = extended(word, len(word) + growth, signed)
    total, (laid,) = asm.new(len(word)), asm.new(1)
    for start in range(0, len(word), width - growth):
        bits = min(width, len(word) - start)
        last = start + bits == len(word)
        asm.store(laid, ZERO)
        for k, bit in enumerate(word[start:] if last else word[start : start + width - growth]):
            asm.activate(asm.pattern(1, 1 << k))
            asm.store(laid, bit, masked=True)
        asm.emit(Action.LOAD_Q, laid)
        for stage in range(growth):
            asm.store(laid, Q)
            asm.travel(0, 1 << stage, cyclic=False)
            for _ in range(-(-bits // CARRY_REACH)):
                asm.emit(Action.CARRY, laid)
            asm.emit(Action.ADD_Q, laid)
        asm.choose_line(0)
        asm.control(Action.FETCH, x=Q, axis=0)
        asm.store(laid, SPREAD[0])
        # The piece before this one reaches `growth` bits into it.
        known = growth if start else 0
        asm.emit(Action.LOAD_C, ZERO)
        for k, bit in enumerate(total[start : start + bits]):
            asm.choose_line(k)
            asm.control(Action.FETCH, x=laid, axis=1)
            asm.add_bits(SPREAD[1], bit if k < known else ZERO)
            asm.store(bit, Q)
        if last:
            break
    return total


def _tree_cycles(pes: int, stages: int) -> int:
    """What each bit of a sum over `pes` costs, if the tree has this many stages."""
    return (1 << stages) + 3 * stages + 4 * -(-pes >> stages)
