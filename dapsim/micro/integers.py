"""Two's complement arithmetic and logic, for any word length."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from dapsim.micro.assembler import Assembler
from dapsim.micro.isa import ONE, ZERO, A, Bit, Source, Word, extended, inverted


@dataclass(frozen=True)
class Integers:
    asm: Assembler
    signed: bool

    def add(self, out: Word, a: Word, b: Word) -> None:
        self.asm.add(out, a, b)

    def sub(self, out: Word, a: Word, b: Word) -> None:
        self.asm.subtract(out, a, b)

    def mul(self, out: Word, a: Word, b: Word) -> None:
        if a[0].source is Source.ZERO:
            a, b = b, a  # a constant multiplier needs a row only for each of its ones
        self.asm.multiply(out, a, b)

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
        self.asm.copy(out[: -places or None], a[places:])
        if places:
            self.asm.fill(out[-places:], self._sign(a))
