"""Two's complement arithmetic and logic, for any word length."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import dropwhile

from dapsim.micro.assembler import Assembler
from dapsim.micro.isa import ONE, ZERO, A, Action, Bit, Q, Source, Word, extended, inverted, literal


def _significant(word: Word) -> tuple[Word, bool]:
    """A word without the bits that only extend it, and whether its last is a sign."""
    bits = len(word)
    while bits > 1 and word[bits - 1] == word[bits - 2]:
        bits -= 1
    return (word[: bits - 1], False) if word[bits - 1] == ZERO else (word[:bits], True)


def _digits(word: Word) -> list[tuple[int, Bit, bool]]:
    """Each digit's place, its bit, and whether it counts as negative. Zeros are left out."""
    bits, signed = _significant(word)
    plain = [(k, bit, signed and k == len(bits) - 1) for k, bit in enumerate(bits) if bit != ZERO]
    if any(bit != ONE for _, bit, _ in plain):
        return plain
    # In a constant, a run of ones is a difference: 7 is 8 - 1.
    number = sum((-1 if minus else 1) << k for k, _, minus in plain)
    changes = (3 * number ^ number) >> 1
    recoded = [(k, ONE, bool(number >> k + 1 & 1)) for k in range(len(word)) if changes >> k & 1]
    return min(plain, recoded, key=len)


@dataclass(frozen=True)
class Integers:
    asm: Assembler
    signed: bool

    def add(self, out: Word, a: Word, b: Word) -> None:
        self.asm.add(out, a, b)

    def sub(self, out: Word, a: Word, b: Word) -> None:
        self.asm.subtract(out, a, b)

    def add_where(self, out: Word, a: Word, b: Word, mask: Bit, minus: bool) -> None:
        """a + b or a - b where the mask holds, and a elsewhere."""
        asm = self.asm
        if out == a:
            asm.activate(mask)
            return (asm.subtract if minus else asm.add)(out, a, b, masked=True)
        asm.emit(Action.LOAD_C, ONE if minus else ZERO)
        for plane, x, y in zip(out, a, b, strict=True):
            term = asm.test_all(y, mask)
            asm.add_bits(~term if minus else term, x)
            asm.store(plane, Q)

    def add_and_shift(self, out: Word, a: Word, b: Word, places: int) -> None:
        """(a + b) >> places, as in rounding. The bits that fall off give only their carry."""
        a, b = (extended(word, places + len(out), self.signed) for word in (a, b))
        low = [*dropwhile(lambda bits: ZERO in bits, zip(a[:places], b[:places], strict=True))]
        carry = ZERO
        if low and ONE in low[0]:  # it carries just when the other bit is set
            x, y = low.pop(0)
            carry = x if y == ONE else y
        self.asm.emit(Action.LOAD_C, carry)
        for x, y in low:
            self.asm.add_bits(x, y)
        for plane, x, y in zip(out, a[places:], b[places:], strict=True):
            self.asm.add_bits(x, y)
            self.asm.store(plane, Q)

    def mul(self, out: Word, a: Word, b: Word, start: int = 0) -> None:
        """start + a * b: a row of long multiplication for each digit of the factor with fewer."""
        if a[0].source is Source.ZERO or (
            b[0].source is not Source.ZERO and len(_digits(a)) < len(_digits(b))
        ):
            a, b = b, a
        (a_bits, a_signed), (b_bits, b_signed) = _significant(a), _significant(b)
        plain = len(b_bits) == len(out) or not (a_signed or b_signed)
        if (
            plain
            and len(b_bits) > 1
            and b[0].source is not Source.ZERO
            and start >> len(a_bits) == 0
        ):
            return self.asm.multiply(out, a_bits if not a_signed else a, b_bits, initial=start)
        asm, total, low, high = self.asm, literal(start, start.bit_length() or 1), start, start
        least = -(1 << len(a_bits) - 1) if a_signed else 0
        ends = least, least + (1 << len(a_bits)) - 1
        for place, factor, minus in _digits(b):
            first, signed = total == [ZERO], low < 0
            terms = [(-end if minus else end) << place for end in ends]
            low, high = low + min(terms), high + max(terms)
            stop = min(max(max(~low, high).bit_length() + (low < 0), place + 1), len(out))
            old, span, row = extended(total, stop, signed), out[place:stop], a[: stop - place]
            if masked := factor != ONE:
                asm.activate(factor)
            if first and not masked:
                asm.fill(out[:place], ZERO)
            else:
                asm.copy(out[:stop], old)
                old = out[:stop]
            if minus:
                asm.subtract(span, [] if first else old[place:], row, masked)
            elif first:
                asm.copy(span, row, masked)
            else:
                asm.add(span, old[place:], row, masked=masked)
            total = out[:stop]
        asm.copy(out[: len(total)], total)
        if rest := out[len(total) :]:
            asm.fill(rest, total[-1] if low < 0 else ZERO)

    def neg(self, out: Word, a: Word) -> None:
        self.asm.subtract(out, [], a)

    def abs(self, out: Word, a: Word) -> None:
        self.asm.add_or_subtract(out, [], a, self._sign(a))

    def floordiv(self, out: Word, a: Word, b: Word) -> None:
        asm = self.asm
        quotient, remainder, _ = self._divide(a, b)
        negative = asm.xor(self._sign(a), self._sign(b))
        # Below zero, an inexact quotient rounds away from zero.
        asm.add(out, quotient, [], asm.test_all(asm.test_any(*remainder), negative))
        asm.negate_where(out, negative)
        self._zero_where_zero(out, b)

    def mod(self, out: Word, a: Word, b: Word) -> None:
        asm = self.asm
        _, remainder, divisor = self._divide(a, b)
        asm.copy(out, extended(remainder, len(out)))
        if self.signed:
            negative = asm.xor(a[-1], b[-1])
            asm.activate(asm.test_any(*remainder), negative)
            asm.subtract(out, divisor, out, masked=True)
            asm.negate_where(out, b[-1])
        self._zero_where_zero(out, b)

    def _divide(self, a: Word, b: Word) -> tuple[Word, Word, Word]:
        """Restoring division of magnitudes: the quotient, the remainder and the divisor."""
        asm = self.asm
        rest = asm.magnitude(a) if self.signed else asm.own(a)
        divisor = b if self._sign(b) == ZERO else asm.magnitude(b)
        width = max((k + 1 for k, bit in enumerate(divisor) if bit != ZERO), default=1)
        short = [ONE]  # short[-1] holds where the divisor is no longer than the window
        for bit in divisor[:0:-1]:
            short.append(asm.all(short[-1], ~bit))
        quotient = asm.new(len(a))
        for place in reversed(range(len(a))):
            window = rest[place : place + width + 1]
            asm.activate(asm.test_less(divisor[: len(window)], window, ONE), short.pop())
            asm.store(quotient[place], A)
            asm.subtract(window, window, divisor, masked=True)
        return quotient, rest[:width], divisor

    def _zero_where_zero(self, out: Word, b: Word) -> None:
        if ONE not in b:
            self.asm.activate(*inverted(b))
            self.asm.fill(out, ZERO, masked=True)

    def _sign(self, a: Word) -> Bit:
        return a[-1] if self.signed else ZERO

    def ordered(self, a: Word) -> Word:
        """A word that compares, unsigned, as `a` does. The mapping is its own inverse."""
        return [*a[:-1], ~a[-1]] if self.signed else a

    def less(self, a: Word, b: Word, or_equal: bool = False) -> Bit:
        return self.asm.test_less(self.ordered(a), self.ordered(b), ONE if or_equal else ZERO)

    def equal(self, a: Word, b: Word) -> Bit:
        return self.asm.test_same(a, b)

    def nonzero(self, a: Word) -> Bit:
        return self.asm.test_any(*a)

    def and_(self, out: Word, a: Word, b: Word) -> None:
        self._bitwise(self.asm.test_all, out, a, b)

    def or_(self, out: Word, a: Word, b: Word) -> None:
        self._bitwise(self.asm.test_any, out, a, b)

    def xor(self, out: Word, a: Word, b: Word) -> None:
        self._bitwise(self.asm.test_xor, out, a, b)

    def not_(self, out: Word, a: Word) -> None:
        self.asm.copy(out, inverted(a))

    def _bitwise(self, test: Callable[[Bit, Bit], Bit], out: Word, a: Word, b: Word) -> None:
        for plane, x, y in zip(out, a, b, strict=True):
            self.asm.store(plane, test(x, y))

    def shl(self, out: Word, a: Word, places: int) -> None:
        self.asm.copy(out, extended([ZERO] * places + a, len(out)))

    def shr(self, out: Word, a: Word, places: int) -> None:
        kept = a[places:][: len(out)]
        self.asm.copy(out[: len(kept)], kept)
        if rest := out[len(kept) :]:
            self.asm.fill(rest, self._sign(a))
