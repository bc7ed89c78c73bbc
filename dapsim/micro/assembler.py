"""Writes routines: single instructions, and the bit-serial idioms that all arithmetic shares."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from dapsim.machine import PE
from dapsim.micro.isa import (
    ONE,
    SCRATCH,
    SPREAD,
    ZERO,
    A,
    Action,
    Address,
    Bit,
    C,
    Call,
    Instruction,
    Q,
    Routine,
    Source,
    Word,
    extended,
    inverted,
    literal,
    operand,
    stored,
)


class Assembler:
    """Methods write to the word that they get first. Constant bits make their code shorter."""

    def __init__(self, pe: PE | None = None) -> None:
        self.pe = pe or PE()
        self._code: list[Instruction | Call] = []
        self._scratch = 0
        self._callee_scratch = 0
        self._extra_cycles = 0  # what the calls take, beyond one for each

    @property
    def cycles(self) -> int:
        return len(self._code) + self._extra_cycles

    def routine(self, name: str) -> Routine:
        scratch = max(self._scratch, self._callee_scratch)
        return Routine(name, tuple(self._code), self.cycles, scratch)

    def emit(self, action: Action, x: Bit = ZERO) -> None:
        self._code.append(Instruction(action, x))

    def control(
        self, action: Action, *numbers: int, x: Bit = ZERO, to: Address = SCRATCH, axis: int = 0
    ) -> None:
        """Emit an instruction that uses the links, the highways or the control unit."""
        self._code.append(Instruction(action, x, to, axis, numbers))

    def call(
        self, routine: Routine, *operands: Address, times: int = 1, strides: Sequence[int] = ()
    ) -> None:
        bases = (SCRATCH.plus(self._scratch), *operands)
        self._code.append(Call(routine, bases, (0, *(strides or [0] * len(operands))), times))
        self._extra_cycles += times * routine.cycles - 1
        self._callee_scratch = max(self._callee_scratch, self._scratch + routine.scratch_bits)

    def call_at(self, routine: Routine, offsets: Sequence[tuple[int, int]]) -> None:
        """Call a routine at these offsets from operands 0 and 1. Even steps become one repeat."""
        start = 0
        while start < len(offsets):
            (out, a), times = offsets[start], 1
            next_out, next_a = offsets[min(start + 1, len(offsets) - 1)]
            by = next_out - out, next_a - a
            while start + times < len(offsets) and offsets[start + times] == (
                out + times * by[0],
                a + times * by[1],
            ):
                times += 1
            self.call(routine, operand(0).plus(out), operand(1).plus(a), times=times, strides=by)
            start += times

    def reserve(self, bits: int) -> Address:
        self._scratch += bits
        return SCRATCH.plus(self._scratch - bits)

    def new(self, bits: int) -> Word:
        return stored(self.reserve(bits), bits)

    def store(self, plane: Bit, x: Bit, masked: bool = False) -> None:
        if x == plane:
            return
        if x.source is Source.STORE:
            self.emit(Action.LOAD_Q, x)
            x = Q
        self._code.append(Instruction(Action.STORE_ACTIVE if masked else Action.STORE, x, plane.at))

    def copy(self, out: Word, word: Word, masked: bool = False) -> None:
        for plane, x in zip(out, word, strict=True):
            self.store(plane, x, masked)

    def fill(self, out: Word, x: Bit, masked: bool = False) -> None:
        if x.source is Source.STORE:
            self.emit(Action.LOAD_Q, x)
            x = Q
        self.copy(out, [x] * len(out), masked)

    def own(self, word: Word) -> Word:
        """A copy in scratch, which may be changed."""
        out = self.new(len(word))
        self.copy(out, word)
        return out

    def keep(self, x: Bit) -> Bit:
        """A register's present value, stored."""
        return x if x.source in (Source.ZERO, Source.STORE) else self.own([x])[0]

    def test_all(self, *bits: Bit) -> Bit:
        """The AND of bits, good until Q changes. Only the first of them may be Q."""
        open_bits = [bit for bit in bits if bit != ONE]
        if ZERO in open_bits or len(open_bits) < 2:
            return ZERO if ZERO in open_bits else (*open_bits, ONE)[0]
        if open_bits[0] != Q:
            self.emit(Action.LOAD_Q, open_bits[0])
        for bit in open_bits[1:]:
            self.emit(Action.AND_Q, bit)
        return Q

    def test_any(self, *bits: Bit) -> Bit:
        return ~self.test_all(*inverted([*bits]))

    def test_xor(self, x: Bit, y: Bit) -> Bit:
        for constant, other in ((x, y), (y, x)):
            if constant.source is Source.ZERO:
                return ~other if constant.inverted else other
        if x != Q:
            self.emit(Action.LOAD_Q, x)
        self.emit(Action.XOR_Q, y)
        return Q

    def all(self, *bits: Bit) -> Bit:
        return self.keep(self.test_all(*bits))

    def any(self, *bits: Bit) -> Bit:
        return self.keep(self.test_any(*bits))

    def xor(self, x: Bit, y: Bit) -> Bit:
        return self.keep(self.test_xor(x, y))

    def activate(self, *bits: Bit) -> None:
        """Set A where all the bits hold."""
        for k, bit in enumerate([bit for bit in bits if bit != ONE] or [ONE]):
            self.emit(Action.AND_A if k else Action.LOAD_A, bit)

    def select(self, out: Word, mask: Bit, if_true: Word, if_false: Word) -> None:
        if out == if_true:
            mask, if_true, if_false = ~mask, if_false, if_true
        self.activate(mask)
        self.copy(out, if_false)
        self.copy(out, if_true, masked=True)

    def pattern(self, axis: int, pes: int) -> Bit:
        """True in the PEs whose place along `axis` is a set bit of `pes`, until R changes."""
        self.control(Action.SET_R, pes)
        return SPREAD[1 - axis]

    def choose_line(self, line: int) -> None:
        self.control(Action.SET_N, line)
        self.control(Action.SET_L, 1, line + 1)

    def travel(self, axis: int, distance: int, cyclic: bool) -> None:
        """Give each PE the Q of the PE that is `distance` further along `axis`."""
        for _ in range(abs(distance)):
            action = Action.ROTATE if cyclic else Action.SHIFT
            self.control(action, 1 if distance > 0 else -1, axis=axis)

    def add_bits(self, x: Bit, y: Bit) -> None:
        """C, Q = x + y + C. Only x may be Q."""
        for constant, other in ((y, x), (x, y)):
            if constant.source is Source.ZERO:
                return self.emit(Action.ADD_ONE if constant.inverted else Action.ADD_ZERO, other)
        if x != Q:
            self.emit(Action.LOAD_Q, x)
        self.emit(Action.ADD_Q, y)

    def add(self, out: Word, a: Word, b: Word, carry: Bit = ZERO, masked: bool = False) -> None:
        """a + b + carry, of words that are first cut or padded with zeros to fit `out`."""
        self.emit(Action.LOAD_C, carry)
        for plane, x, y in zip(out, extended(a, len(out)), extended(b, len(out)), strict=True):
            self.add_bits(x, y)
            self.store(plane, Q, masked)

    def subtract(self, out: Word, a: Word, b: Word, masked: bool = False) -> None:
        self.add(out, a, inverted(extended(b, len(out))), ONE, masked)

    def add_or_subtract(
        self, out: Word, a: Word, b: Word, minus: Bit, masked: bool = False
    ) -> None:
        """a - b where `minus` holds, and a + b elsewhere."""
        self.emit(Action.LOAD_C, minus)
        for plane, x, y in zip(out, extended(a, len(out)), extended(b, len(out)), strict=True):
            self.add_bits(self.test_xor(y, minus), x)
            self.store(plane, Q, masked)

    def test_less(self, a: Word, b: Word, or_equal: Bit = ZERO) -> Bit:
        """a < b, of unsigned words, good until C changes."""
        self.emit(Action.LOAD_C, or_equal)
        for x, y in zip(a, b, strict=True):
            self.add_bits(~x, y)
        return C

    def test_same(self, a: Word, b: Word) -> Bit:
        """Whether two words have the same bits, good until A changes."""
        for k, (x, y) in enumerate(zip(a, b, strict=True)):
            self.emit(Action.AND_A if k else Action.LOAD_A, ~self.test_xor(x, y))
        return A

    def negate_where(self, word: Word, mask: Bit) -> None:
        if mask != ZERO:
            self.activate(mask)
            self.add(word, inverted(word), [], ONE, masked=True)

    def magnitude(self, word: Word) -> Word:
        """The absolute value of a signed word, in scratch."""
        out = self.new(len(word))
        self.add_or_subtract(out, [], word, word[-1])
        return out

    def multiply(
        self, out: Word, a: Word, b: Word, low: int = 0, short: int = 0, initial: int = 0
    ) -> None:
        """The columns of a * b from `low` up. Partial products below `low` are never formed,
        nor the first and last `short` of that column, so that a * b is still b * a.
        The rows are added to `initial`, which is no longer than a."""
        rows = [
            (row, factor, start, stop)
            for row, factor in enumerate(b)
            if factor != ZERO
            and (start := _first_column(row, low, short) - low)
            < (stop := min(row + len(a) - low, len(out)))
        ]
        bits, length = self.pe.alu_bits, self.pe.shift_register
        in_store = sum(3 * -((start - stop) // bits) + 3 for *_, start, stop in rows)
        if len(a) <= length and (len(b) + bool(initial)) * (len(a) + 2) + len(out) < in_store:
            return self._multiply_in_register(out, a, b, low, short, initial)
        if bits > 1 and len(rows) > 8:
            # Wide instructions need adjacent planes, and a zero on top takes in the carry.
            a, total = self.own([*a, ZERO]), self.own(literal(initial, len(out)))
            for row, factor, start, stop in rows:
                part = total[start : stop + 1]
                self.activate(factor)
                self.add(part, part, a[start + low - row :], masked=True)
            return self.copy(out, total)
        total = literal(initial, len(out))
        for row, factor, start, stop in rows:
            span = slice(start, stop + 1)
            if masked := factor != ONE:
                self.activate(factor)
                self.copy(out[span], total[span])  # clears the columns not yet written
            part, carry = a[start + low - row :], ZERO
            if bits == 1:  # a cycle is saved if the first bit goes in as the carry
                part, carry = [ZERO, *part[1:]], part[0]
            self.add(out[start:stop], total[start:stop], part, carry, masked)
            self.fill(out[stop : stop + 1], C, masked)
            total[span] = out[span]
        self.copy(out, total)

    def _multiply_in_register(
        self, out: Word, a: Word, b: Word, low: int, short: int, initial: int
    ) -> None:
        """The running sum goes round the shift register, and one finished bit leaves each row."""
        self.emit(Action.CLEAR_SR)
        if initial:
            self.activate(ONE)
            for bit in literal(initial, len(a)):
                self.control(Action.ADD_SR, len(a), x=bit)
        for row, plane in enumerate(self.new(1) * low + out):
            if row < len(b) and b[row] != ZERO:
                self.activate(b[row])
                for column, bit in enumerate(a, row):
                    formed = column >= _first_column(row, low, short)
                    self.control(Action.ADD_SR, len(a), x=bit if formed else ZERO)
            self.control(Action.STORE_SR, len(a), to=plane.at)

    def shift_down(self, word: Word, places: Word, sticky: bool = False) -> None:
        """word >>= places, in binary stages. With `sticky`, bit 0 collects all that falls off."""
        stages = len(word).bit_length()
        far = self.any(*places[stages:])
        for stage, bit in enumerate(places[:stages]):
            step = 1 << stage
            # The longest steps are enough to empty the word.
            needed = (1 << stages) - 2 * step < len(word)
            self.activate(self.test_any(bit, far if needed else ZERO))
            moved = extended(word[step:], len(word))
            if sticky:
                moved[0] = self.test_any(*word[: step + 1])
            self.copy(word, moved, masked=True)

    def normalize(self, word: Word, unused: int = 0) -> Word:
        """Shift a word up until its top bit is set, and give the number of places.
        Its `unused` lowest bits may end up wrong."""
        places = self.new((len(word) - 1).bit_length())
        for stage in reversed(range(len(places))):
            step = 1 << stage
            self.activate(*inverted(word[-step:]))
            self.store(places[stage], A)
            for k in reversed(range(max(unused - step + 1, 0), len(word))):
                if k >= step or k < len(word) - step:  # any other is zero already
                    self.store(word[k], word[k - step] if k >= step else ZERO, masked=True)
        return places


def _first_column(row: int, low: int, short: int) -> int:
    """Where a row of partial products starts, in `Assembler.multiply`."""
    return max(row, low if short <= row <= low - short else low + 1)


def repeat(routine: Routine, times: int, strides: Sequence[int]) -> Routine:
    """A control-unit loop that moves each operand on by its stride."""
    if times == 1:
        return routine
    asm = Assembler()
    asm.call(routine, *map(operand, range(len(strides))), times=times, strides=strides)
    return asm.routine(routine.name)


def chained(name: str, first: Routine, planes: int, second: Routine) -> Routine:
    """Operands out and a: one routine after another, with `planes` of scratch between them."""
    asm = Assembler()
    between = asm.reserve(planes)
    asm.call(first, between, operand(1))
    asm.call(second, operand(0), between)
    return asm.routine(name)


@cache
def copying(
    bits: int, masked: bool = False, axis: int = 0, distance: int = 0, cyclic: bool = True
) -> Routine:
    """Operands out and a: copy a run of planes, from the PE `distance` further along `axis`."""
    asm = Assembler()
    asm.emit(Action.LOAD_Q, Bit(Source.STORE, operand(1)))
    asm.travel(axis, distance, cyclic)
    asm.store(Bit(Source.STORE, operand(0)), Q, masked)
    return repeat(asm.routine("copy"), bits, (1, 1))


@cache
def clearing(bits: int, masked: bool = False) -> Routine:
    """One operand: a run of planes to set to zero."""
    asm = Assembler()
    asm.store(Bit(Source.STORE, operand(0)), ZERO, masked)
    return repeat(asm.routine("clear"), bits, (1,))
