"""log and exp by shifts and adds: a factor 1 + 2**-k costs one addition, and its log is known.

Half of the bits are found that way. What is left is small enough for a short series.
"""

from __future__ import annotations

from decimal import Context, Decimal

from dapsim.micro.floats import Floats, Unpacked
from dapsim.micro.isa import ONE, ZERO, A, Word, extended, literal


def _ln(number: float, fraction_bits: int) -> int:
    """ln(number) in fixed point."""
    exact = Context(prec=50)
    return round(exact.multiply(exact.ln(Decimal(number)), 1 << fraction_bits))


def log(floats: Floats, out: Word, a: Word) -> None:
    """With a = 2**e (1 + r) and -1/4 <= r < 1/2, which avoids cancellation near a = 1."""
    asm, precision = floats.asm, floats.precision
    x = floats.unpack(a)
    steps = precision // 2
    point = precision + steps + 3
    halved = floats.quiet(x.mantissa)
    r = asm.own([ZERO] * (point - precision)) + asm.new(precision)
    asm.select(r[-precision:], halved, x.mantissa, [ZERO, *x.mantissa[:-1]])

    total = asm.own(literal(0, point))
    for k in range(2, steps + 1):
        *r, negative = r
        large = [asm.xor(bit, negative) for bit in r[-2:]]
        asm.activate(asm.test_any(*large))
        one_plus_r = [*r, *[negative] * (k - 1), ~negative]
        asm.add_or_subtract(r, r, one_plus_r[k:], ~negative, masked=True)
        down, up = (literal(-_ln(1 + sign * 2.0**-k, point), point) for sign in (-1, 1))
        choice = [
            d if d == u else negative if u == ONE else ~negative
            for d, u in zip(down, up, strict=True)
        ]
        asm.add(total, total, choice, masked=True)
    asm.add(total, total, extended(r, point, signed=True))

    # log(1 + r) = r - r**2 / 2, to twice the precision, for results close to zero.
    leading = asm.magnitude(r[point - precision - 1 :])
    square = asm.new(2 * len(leading))
    asm.multiply(square, leading, leading)
    fine = 2 * precision
    result = asm.new(fine + len(x.exponent) - 1)
    widened = extended([ZERO] * (fine - point) + total, len(result), signed=True)
    asm.subtract(result, widened, square[3:])

    e = asm.new(len(x.exponent))
    asm.add(e, x.exponent, literal(-floats.bias, len(e)), halved)
    coarse = precision + 2
    upper = result[fine - coarse :]
    octaves = asm.new(len(upper))
    asm.multiply(octaves, asm.magnitude(e)[:-1], literal(_ln(2, coarse), coarse))
    asm.add_or_subtract(upper, upper, octaves, e[-1])

    value = floats.from_fixed(result, True, fine)
    nan = asm.any(asm.test_all(x.sign, ~x.zero), x.nan)
    sign, special = asm.any(value.sign, x.zero), asm.any(x.special, x.zero)
    floats.pack(out, value._replace(sign=sign, special=special, nan=nan))


def exp(floats: Floats, out: Word, a: Word) -> None:
    """With a = n ln 2 + r, found by long division, and 0 <= r < ln 2."""
    asm, precision, range_bits = floats.asm, floats.precision, floats.dtype.exponent_bits
    point = precision + 5
    size, too_large = floats.to_fixed(a, range_bits - 1, point)
    r = asm.new(point + range_bits + 1)
    lift = literal(_ln(2, point + range_bits), len(r))  # 2**range_bits octaves, so that r >= 0
    asm.add_or_subtract(r, lift, size, a[-1])

    def take(part: int, bits: int) -> None:
        """Activate the PEs where r is at least `part`, and take it away."""
        asm.activate(asm.test_less(literal(part, bits), r[:bits], ONE))
        asm.subtract(r[:bits], r[:bits], literal(part, bits), masked=True)

    octaves = asm.new(range_bits + 1)
    for k in reversed(range(len(octaves))):
        take(_ln(2, point + k), point + k + 1)
        asm.store(octaves[k], A)

    steps = (precision + 3) // 2
    power = asm.own(literal(1 << point, point + 2))
    for k in range(1, steps + 1):
        take(_ln(1 + 2.0**-k, point), point - k + 1)
        asm.add(power, power, power[k:], masked=True)
    rest = asm.new(point - steps + 2)
    asm.multiply(rest, power[:-1], r[: point - steps], low=point)
    asm.add(power, power, rest)

    exponent = floats.exponent_room(out)
    unlift = literal(floats.bias - (1 << range_bits), len(exponent))
    asm.add(exponent, octaves, unlift, power[-1])
    zero, special = asm.all(too_large, a[-1]), asm.all(too_large, ~a[-1])
    mantissa = floats.settled(power)
    floats.pack(out, Unpacked(ZERO, exponent, mantissa, zero, special, floats.is_nan(a)))
