"""Floating-point arithmetic in IEEE 754's binary layouts.

`nearest` is IEEE's default rounding, subnormals included. `chop` has no subnormals, never rounds,
and leaves out the low-order work in a product or a quotient. Both keep infinities and NaN, which
is always quiet: its top fraction bit is set.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from dapsim.dtypes import DType
from dapsim.micro.assembler import Assembler
from dapsim.micro.isa import (
    ONE,
    ZERO,
    Action,
    Bit,
    C,
    Q,
    Source,
    Word,
    extended,
    inverted,
    literal,
)

PRODUCT_GUARD = 2  # the columns below the last place that a chopped product keeps
SHORT_ROWS = 2  # the rows at each end of the lower one that the stated error lets it leave out
QUOTIENT_GUARD = 3  # the columns that a chopped division's remainder keeps


class Unpacked(NamedTuple):
    sign: Bit
    exponent: Word  # biased, and signed
    mantissa: Word  # with its leading one at the top
    zero: Bit
    special: Bit  # infinity or NaN
    nan: Bit


@dataclass(frozen=True)
class Floats:
    asm: Assembler
    dtype: DType
    nearest: bool

    @property
    def precision(self) -> int:
        return self.dtype.fraction_bits + 1

    @property
    def bias(self) -> int:
        return (1 << self.dtype.exponent_bits - 1) - 1

    def fraction(self, a: Word) -> Word:
        return a[: self.dtype.fraction_bits]

    def exponent(self, a: Word) -> Word:
        return a[self.dtype.fraction_bits : -1]

    def quiet(self, a: Word) -> Bit:
        return self.fraction(a)[-1]

    def is_nan(self, a: Word) -> Bit:
        return self.asm.all(*self.exponent(a), self.quiet(a))

    def nonzero(self, a: Word) -> Bit:
        return self.asm.test_any(*(a[:-1] if self.nearest else self.exponent(a)))

    def scale(self, exponent: Word) -> tuple[Word, Bit]:
        """The exponent that a word's mantissa is scaled by, and the mantissa's hidden bit."""
        hidden = self.asm.any(*exponent)
        if self.nearest:  # a subnormal has the smallest normal's scale
            exponent = [self.asm.any(exponent[0], ~hidden), *exponent[1:]]
        return exponent, hidden

    def unpack(self, a: Word) -> Unpacked:
        asm = self.asm
        special = asm.keep(tested := asm.test_all(*self.exponent(a)))
        nan = asm.all(tested, self.quiet(a))
        exponent, hidden = self.scale(self.exponent(a))
        exponent = [*exponent, ZERO, ZERO]
        if not self.nearest or hidden == ONE:
            return Unpacked(a[-1], exponent, [*self.fraction(a), ONE], ~hidden, special, nan)
        mantissa, lowered = asm.own([*self.fraction(a), hidden]), asm.new(len(exponent))
        asm.subtract(lowered, exponent, asm.normalize(mantissa))
        return Unpacked(a[-1], lowered, mantissa, ~mantissa[-1], special, nan)

    def exponent_room(self, out: Word) -> Word:
        """Planes for a signed exponent, placed so that `pack` need not move it."""
        return self.exponent(out) + self.asm.new(2)

    def pack(self, out: Word, value: Unpacked) -> None:
        """Round and store. NaN outranks infinity (`special`), which outranks zero."""
        asm, bits = self.asm, self.dtype.exponent_bits
        exponent, precision = value.exponent, self.precision
        mantissa = [ZERO] * (precision + 2 - len(value.mantissa)) + value.mantissa
        small = asm.any(~asm.test_any(*exponent), exponent[-1])
        large = asm.test_any(asm.test_all(*exponent[:bits]), *exponent[bits:])
        full = asm.any(asm.test_all(large, ~small, ~value.zero), value.special, value.nan)
        asm.copy(self.fraction(out), mantissa[-precision:-1])
        if self.nearest:
            sticky = asm.any(*mantissa[: -precision - 1])
            low = asm.own([sticky, mantissa[-precision - 1]])
            self._round(out, exponent, low, small)
        else:
            asm.copy(self.exponent(out), exponent[:bits])
        asm.activate(asm.test_any(full, value.zero, ZERO if self.nearest else small))
        self._replace_active(out, full, value.nan)
        asm.store(out[-1], value.sign)

    def _replace_active(self, out: Word, full: Bit, nan: Bit) -> None:
        """Where A holds, write zero, or infinity if `full`, or NaN if `nan` too."""
        self.asm.copy(self.fraction(out), [ZERO] * (self.precision - 2) + [nan], masked=True)
        self.asm.fill(self.exponent(out), full, masked=True)

    def _round(self, out: Word, exponent: Word, low: Word, small: Bit) -> None:
        """Round to nearest, ties to even, after making a `small` number subnormal."""
        asm = self.asm
        places = asm.own(literal(0, len(exponent)))
        asm.activate(small)
        asm.subtract(places, [ONE], exponent, masked=True)
        asm.copy(self.exponent(out), exponent[: self.dtype.exponent_bits])
        asm.fill(self.exponent(out), ZERO, masked=True)
        asm.shift_down(low + self.fraction(out) + asm.own([ONE]), places, sticky=True)
        sticky, half = low
        asm.add(out[:-1], out[:-1], [], asm.test_all(asm.test_any(sticky, out[0]), half))

    def add(self, out: Word, a: Word, b: Word, mask: Bit = ONE) -> None:
        """`out` may be either operand. Where the mask fails, b is shifted away, which leaves a."""
        asm, guard = self.asm, 3 if self.nearest else 1
        unlike = asm.xor(a[-1], b[-1])
        if unlike.at == out[-1].at:  # beside a constant it is the sign that is overwritten below
            (unlike,) = asm.own([unlike])
        # The sum is formed where it will end up, one place low to leave room for a carry.
        total = asm.new(guard + 1) + self.fraction(out) + asm.new(1)
        larger = total[guard:-2] + self.exponent(out) + out[-1:]
        smaller = asm.new(len(out) - 1)
        # Of two equal sizes the positive one counts as larger, so that x - x is +0.
        asm.activate(asm.test_less(a[:-1], b[:-1], a[-1]), mask)
        asm.emit(Action.LOAD_C, b[-1])
        asm.store(out[-1], a[-1])
        asm.store(out[-1], C, masked=True)
        for high, low, x, y in zip(larger, smaller, a, b, strict=False):
            self._sort_bits(high, low, x, y)

        exponent = self.exponent(out)
        highest = asm.all(*exponent[1:])  # it is infinity or NaN, or a carry would overflow
        special = asm.all(Q, exponent[0])
        quiet = asm.all(Q, self.quiet(larger))
        # A chopped zero can have a hidden one, as it underflows anyway.
        scale, hidden = self.scale(exponent) if self.nearest else (exponent, ONE)
        low_scale, low_hidden = self.scale(smaller[self.precision - 1 :])
        gap = asm.new(len(scale))
        asm.subtract(gap, scale, low_scale)
        aligned = asm.own([ZERO] * guard) + self.fraction(smaller) + [low_hidden]
        asm.shift_down(aligned, [*gap, ~mask], sticky=self.nearest)
        if self.nearest:
            asm.store(aligned[0], asm.test_all(aligned[0], mask))
        asm.add_or_subtract(
            total, [*[ZERO] * guard, *self.fraction(larger), hidden], aligned, unlike
        )

        full = ZERO if self.nearest else asm.any(asm.test_all(highest, total[-1]), special)
        places = asm.normalize(total, unused=0 if self.nearest else guard + 1)
        zero = ~total[-1]
        nan = asm.any(asm.test_all(special, zero), quiet)  # infinities have cancelled
        if self.nearest:
            exponent = self.exponent_room(out)
            asm.add(exponent, scale, [ONE])
            asm.subtract(exponent, exponent, places)
            return self.pack(out, Unpacked(out[-1], exponent, total, zero, special, nan))
        asm.subtract(exponent, exponent, places)
        asm.activate(asm.test_any(~C, zero, full))
        asm.add(exponent, exponent, [], ONE)
        self._replace_active(out, full, nan)

    def _sort_bits(self, high: Bit, low: Bit, x: Bit, y: Bit) -> None:
        """high, low = x, y, or y, x where A holds."""
        asm = self.asm
        if x.source is Source.STORE:
            asm.emit(Action.LOAD_C, x)
            x = C
        if y.source is Source.STORE:
            asm.emit(Action.LOAD_Q, y)
            y = Q
        asm.copy([high, low], [x, y])
        asm.copy([high, low], [y, x], masked=True)

    def sub(self, out: Word, a: Word, b: Word) -> None:
        self.add(out, a, [*b[:-1], ~b[-1]])

    def add_where(self, out: Word, a: Word, b: Word, mask: Bit, minus: bool) -> None:
        self.add(out, a, [*b[:-1], ~b[-1]] if minus else b, mask)

    def mul(self, out: Word, a: Word, b: Word) -> None:
        asm, precision = self.asm, self.precision
        if a[0].source is Source.ZERO:
            a, b = b, a  # a constant multiplier needs a row only for each of its ones
        x, y = self.unpack(a), self.unpack(b)
        below, short = (precision - 1, 0) if self.nearest else (PRODUCT_GUARD, SHORT_ROWS)
        product = asm.new(below) + self.fraction(out) + asm.new(2)
        asm.multiply(product, x.mantissa, y.mantissa, precision - 1 - below, short)
        zero, special = asm.any(x.zero, y.zero), asm.any(x.special, y.special)
        nan = asm.any(asm.test_all(zero, special), x.nan, y.nan)
        asm.store(out[-1], asm.test_xor(x.sign, y.sign))
        exponent = self.exponent_room(out) if self.nearest else self.exponent(out)
        asm.add(exponent, x.exponent, y.exponent, product[-1])
        if self.nearest:
            asm.add(exponent, exponent, literal(-self.bias, len(exponent)))
            mantissa = self.settled(product)
            return self.pack(out, Unpacked(out[-1], exponent, mantissa, zero, special, nan))
        self.settled(product[below:])
        # The exponents' sum, with its carry still in C, holds the bias twice.
        large = asm.test_all(asm.test_any(asm.test_all(*exponent[1:-1]), exponent[-1]), C)
        full = asm.any(large, special)
        asm.activate(asm.test_any(asm.test_all(~C, ~exponent[-1]), zero, full))
        asm.add(exponent, exponent, literal(-self.bias, len(exponent)))
        self._replace_active(out, full, nan)

    def settled(self, word: Word) -> Word:
        """A mantissa from 1 to 4, halved where it has reached 2."""
        self.asm.activate(word[-1])
        if self.nearest:
            self.asm.store(word[1], self.asm.test_any(*word[:2]), masked=True)
        self.asm.copy(word[:-2], word[1:-1], masked=True)
        return [*word[:-2], ONE]

    def div(self, out: Word, a: Word, b: Word) -> None:
        """Non-restoring division. Each step's sign stays behind as a bit of the quotient."""
        asm = self.asm
        x, y = self.unpack(a), self.unpack(b)
        steps = self.precision + 1 + self.nearest
        below = steps - 1 if self.nearest else QUOTIENT_GUARD
        headroom = 1 if self.nearest else 2  # a cut divisor lets the remainder outgrow its bound
        divisor = [ZERO] * below + y.mantissa
        planes = asm.new(len(divisor) + headroom)
        rest = extended([ZERO] * below + x.mantissa, len(planes))
        quotient = [ONE]
        for step in range(steps):
            span = slice(max(below - step, 0), len(planes) - step)
            part = divisor[span.start + step :]
            asm.add_or_subtract(planes[span], rest[span], part, quotient[0])
            rest[span] = planes[span]
            quotient.insert(0, ~planes[span][-1])
        *quotient, whole, _ = quotient

        mantissa = asm.new(self.nearest) + self.fraction(out)
        asm.select(mantissa, whole, quotient[1:], quotient[:-1])
        if self.nearest:
            dropped = asm.all(whole, quotient[0])
            asm.activate(~quotient[0])
            asm.add(planes[span], planes[span], part, masked=True)
            mantissa.insert(0, asm.any(dropped, *planes[span]))
        exponent = self.exponent_room(out)
        asm.add(exponent, x.exponent, inverted(y.exponent), whole)
        asm.add(exponent, exponent, literal(self.bias, len(exponent)))
        zero, special = asm.any(x.zero, y.special), asm.any(x.special, y.zero)
        nan = asm.any(asm.test_all(zero, special), x.nan, y.nan)
        sign = asm.xor(x.sign, y.sign)
        self.pack(out, Unpacked(sign, exponent, [*mantissa, ONE], zero, special, nan))

    def sqrt(self, out: Word, a: Word) -> None:
        """Non-restoring, one bit of the root for each two of the radicand."""
        asm = self.asm
        x = self.unpack(a)
        steps = self.precision + self.nearest
        planes = asm.new(2 * steps + 1)
        radicand = planes[-self.precision - 2 : -1]
        asm.select(radicand, x.exponent[0], [*x.mantissa, ZERO], [ZERO, *x.mantissa])
        rest = [*[ZERO] * (2 * steps - len(radicand)), *radicand, ZERO]
        root: Word = []
        for step in reversed(range(steps)):
            span = slice(2 * step, 2 * step + len(root) + 3)
            minus = root[0] if root else ONE
            asm.add_or_subtract(planes[span], rest[span], [ONE, ~minus, *root], minus)
            rest[span] = planes[span]
            root.insert(0, ~planes[span][-1])
        doubled = asm.new(1) + self.exponent(out)
        asm.add(doubled, x.exponent, literal(self.bias, len(doubled)))
        nan = asm.any(asm.test_all(x.sign, ~x.zero), x.nan)
        # A root is never half way between two floats, so the sticky bit can always be set.
        mantissa = [ONE, *root] if self.nearest else root
        self.pack(out, x._replace(exponent=[*doubled[1:], ZERO], mantissa=mantissa, nan=nan))

    def neg(self, out: Word, a: Word) -> None:
        self.asm.copy(out, [*a[:-1], ~a[-1]])

    def abs(self, out: Word, a: Word) -> None:
        self.asm.copy(out, [*a[:-1], ZERO])

    def _both_zero(self, a: Word, b: Word) -> Bit:
        return ~self.asm.any(self.asm.keep(self.nonzero(a)), self.asm.keep(self.nonzero(b)))

    def less(self, a: Word, b: Word, or_equal: bool = False) -> Bit:
        nan_a, nan_b = self.is_nan(a), self.is_nan(b)
        return self.asm.test_all(self._precedes(a, b, or_equal), ~nan_a, ~nan_b)

    def extreme(self, out: Word, a: Word, b: Word, largest: bool) -> None:
        """The larger or the smaller, and NaN if either is."""
        asm, nan_a, nan_b = self.asm, self.is_nan(a), self.is_nan(b)
        beaten = self._precedes(a, b) if largest else self._precedes(b, a)
        asm.activate(~asm.test_all(beaten, ~nan_a), ~nan_b)
        asm.copy(out, b)
        asm.copy(out, a, masked=True)

    def _precedes(self, a: Word, b: Word, or_equal: bool = False) -> Bit:
        """a < b, or a <= b, where neither is NaN."""
        asm, zeros = self.asm, self._both_zero(a, b)
        # Negative numbers compare the other way round, which also moves the tie.
        below = asm.test_less(a[:-1], b[:-1], ~a[-1] if or_equal else a[-1])
        answer = asm.own([asm.test_xor(below, a[-1])])
        asm.activate(asm.test_xor(a[-1], b[-1]))
        across = asm.test_any(a[-1], zeros) if or_equal else asm.test_all(a[-1], ~zeros)
        asm.copy(answer, [across], masked=True)
        return answer[0]

    def equal(self, a: Word, b: Word) -> Bit:
        nan, zeros = self.is_nan(a), self._both_zero(a, b)
        return self.asm.test_all(self.asm.test_any(self.asm.test_same(a, b), zeros), ~nan)

    def from_float(self, out: Word, a: Word, source: DType) -> None:
        theirs = Floats(self.asm, source, self.nearest)
        x = theirs.unpack(a)
        exponent = self.asm.new(max(source.exponent_bits, self.dtype.exponent_bits) + 2)
        wide = extended(x.exponent, len(exponent), signed=True)
        self.asm.add(exponent, wide, literal(self.bias - theirs.bias, len(exponent)))
        self.pack(out, x._replace(exponent=exponent))

    def from_fixed(
        self, number: Word, signed: bool, fraction_bits: int = 0, scale: Word | None = None
    ) -> Unpacked:
        """A fixed-point number, ready to pack. `scale` is the biased exponent of its units."""
        asm = self.asm
        mantissa = asm.magnitude(number) if signed else asm.own(number)
        places = asm.normalize(mantissa)
        exponent = asm.new(max(self.dtype.exponent_bits, len(places)) + 2)
        top = len(number) - 1 - fraction_bits
        highest = literal(top + self.bias, len(exponent))
        if scale:
            asm.add(highest := exponent, scale, literal(top, len(exponent)))
        asm.subtract(exponent, highest, places)
        sign = number[-1] if signed else ZERO
        return Unpacked(sign, exponent, mantissa, ~mantissa[-1], ZERO, ZERO)

    def to_fixed(self, a: Word, whole_bits: int, fraction_bits: int = 0) -> tuple[Word, Bit]:
        """|a| in fixed point, rounded down, and whether it is too large (or NaN) for that."""
        asm, bits = self.asm, whole_bits + fraction_bits
        number = asm.own(extended([ONE, *self.fraction(a)[::-1]], bits)[::-1])
        places = asm.new(max(self.dtype.exponent_bits, bits.bit_length()) + 2)
        asm.subtract(places, literal(self.bias + whole_bits - 1, len(places)), self.exponent(a))
        if number:
            asm.store(number[-1], asm.test_any(*self.exponent(a)))
            asm.shift_down(number, places[:-1])
        return number, asm.any(asm.test_all(*self.exponent(a)), places[-1])

    def to_integer(self, out: Word, a: Word, signed: bool) -> None:
        asm, sign = self.asm, a[-1]
        number, too_large = self.to_fixed(a, len(out) - signed)
        asm.add_or_subtract(out, [], number, sign if signed else ZERO)
        asm.activate(too_large)
        asm.fill(out[: len(number)], ~sign, masked=True)
        asm.fill(out[len(number) :], sign, masked=True)
        asm.activate(asm.test_any(self.is_nan(a), ZERO if signed else sign))
        asm.fill(out, ZERO, masked=True)

    def key(self, a: Word, largest: bool) -> Word:
        """An unsigned word that is greatest for the largest or smallest float, or for NaN."""
        asm, key = self.asm, self.asm.new(len(a))
        flip = a[-1] if largest else ~a[-1]
        for plane, bit in zip(key, [*a[:-1], ONE], strict=True):
            asm.store(plane, asm.test_xor(bit, flip))
        asm.activate(*self.exponent(a), self.quiet(a))
        asm.fill(key, ONE, masked=True)
        return key

    def from_key(self, out: Word, key: Word, largest: bool) -> None:
        for plane, bit in zip(out[:-1], key, strict=False):
            self.asm.store(plane, self.asm.test_xor(bit, ~key[-1]))
        self.asm.store(out[-1], ~key[-1] if largest else key[-1])
