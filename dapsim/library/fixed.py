"""Fixed-point arithmetic, done on the integers that count the words' steps.

So every engine runs it, all give the same bits, and it costs what those integers cost.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from numbers import Integral

from dapsim import dtypes
from dapsim.dtypes import FIXED_BITS, DType, DTypeSpec, boolean, float32
from dapsim.language import rules
from dapsim.language.operands import as_plane, check_operands, elementwise, in_fixed_point
from dapsim.language.plane import Operand, Plane, routine
from dapsim.language.trace import current, misuse
from dapsim.tuning.ranges import holds

LEAST_DIGITS = 24  # of a constant factor, as in a float32

_COMPARISONS = ("lt", "le", "eq", "ne")
_HOST_WORDS = [DType(kind, bits) for bits in (8, 16, 32, 64) for kind in ("int", "uint")]


def steps(x: Plane) -> Plane:
    """The integers that a fixed-point plane holds. Other integers and masks count whole steps."""
    return x.astype("uint1") if x.dtype == boolean else x.view(x.dtype.raw)


def from_steps(count: Plane, point: int, like: Sequence[DType]) -> Plane:
    """With `point` fraction bits, and no fewer whole bits than it needs or than `like` have."""
    low, high = map(int, count.bounds)
    ends = [end for word in like for end in rules.step_range(word, point)]
    word = rules.fixed_holding([low, high, *ends], point)
    return count.astype(word.raw).view(word)


@routine
def fixed_elementwise(name: str, *operands: Operand) -> Plane:
    """The exact result, rounded to the finest step of any operand. It never wraps."""
    words = [x.dtype for x in operands if isinstance(x, Plane) and x.dtype.is_fixed]
    point = max(word.fraction_bits for word in words)
    planes, numbers = _sorted(operands)
    if name == "div" and operands[0] is planes[0] and any(numbers):
        name, numbers = "mul", [1 / numbers[0]]
    if name in ("div", "sqrt", "log", "exp") or len(planes) + len(numbers) < len(operands):
        return elementwise(name, *(as_plane(x, current().real) for x in operands))
    if name in ("and", "or", "xor", "not"):
        raise misuse(f"{name} takes bits, not {words[0]}: use x.view({str(words[0].raw)!r})")
    if name == "mul":
        return from_steps(_product(planes, numbers, point), point, words)
    number = sum(numbers) * 2**point
    if name in _COMPARISONS and number % 1:  # it compares as the middle of its step does
        number, point = 2 * math.floor(number) + 1, point + 1
    aligned = (
        _moved(steps(x), point - _point(x)) if isinstance(x, Plane) else round(number)
        for x in operands
    )
    count = _exact(name, *aligned)
    if name in _COMPARISONS:
        return count
    return from_steps(_moved(count, point) if name == "floordiv" else count, point, words)


def multiply(a: Operand, b: Operand, dtype: DTypeSpec) -> Plane:
    """`(a * b).astype(dtype)`, but in fixed point it rounds just once, to the step of `dtype`."""
    word = dtypes.dtype(dtype)
    planes, numbers = _sorted([a, b])
    if not (word.is_fixed and in_fixed_point([a, b]) and len(planes) + len(numbers) == 2):
        return elementwise("mul", a, b).astype(word)
    return _product(planes, numbers, word.fraction_bits).astype(word.raw).view(word)


def _product(planes: Sequence[Plane], numbers: Sequence[Fraction], point: int) -> Plane:
    """The steps of the product of two planes, or of a plane and a number."""
    a, b = planes[0], planes[-1]
    factor, places = _factor(numbers[0], a, point) if numbers else (steps(b), _point(b))
    return _moved(_exact("mul", steps(a), factor), point - _point(a) - places)


def sum_of_products(
    function: Callable[[Plane, Plane], Plane], a: Plane, b: Plane, terms: int
) -> Plane:
    """A function that adds up so many products, such as `@`. It is exact, and then rounds once."""
    words = [x.dtype for x in (a, b) if x.dtype.is_fixed]
    point = max(word.fraction_bits for word in words)
    ends = [0, *(terms * end for end in rules.reach("mul", [a.bounds, b.bounds]))]
    word = _holding([*ends, *a.bounds, *b.bounds])
    total = function(steps(a).astype(word), steps(b).astype(word))
    total.bounds = min(ends), max(ends)
    return from_steps(_moved(total, point - _point(a) - _point(b)), point, words)


@routine
def fixed_astype(x: Plane, target: DType) -> Plane:
    """To or from a fixed-point word."""
    if target == boolean:
        return steps(x).astype(boolean)
    if target.kind == "float":
        real = steps(x).astype(target if target.bits > 16 else float32)
        return (real * x.dtype.epsilon).astype(target)
    if target.is_integer:  # toward zero, as from a float
        count, spare = steps(x), 2 ** _point(x) - 1
        if count.bounds[0] < 0:
            count = _exact("add", count, _exact("mul", steps(count < 0), spare))
        return _exact("floordiv", count, spare + 1).astype(target)
    if x.dtype.kind == "float":
        return _from_float(x, target)
    places = target.fraction_bits - _point(x)
    if places > 0:  # cut first, so that no integer is too long to shift
        count = steps(x).astype(target.raw) * target.raw.cast(1 << places).item()
    else:
        count = _moved(steps(x), places)
    return count.astype(target.raw).view(target)


def _from_float(x: Plane, target: DType) -> Plane:
    """Count half steps, which drops the rest and saturates. An odd count then rounds outward."""
    raw = target.raw
    scaled = x.astype(x.dtype if x.dtype.bits > 16 else float32) * (2 / target.epsilon)
    halves = scaled.astype(DType(raw.kind, raw.bits + 1))
    count = halves >> 1
    up = (halves & 1).astype(boolean) & (count != raw.max)
    up = up & (halves > 0) if raw.kind == "int" else up
    return (count + up).astype(raw).view(target)


def _point(x: Plane) -> int:
    return x.dtype.fraction_bits if x.dtype.is_fixed else 0


def _sorted(operands: Sequence[Operand]) -> tuple[list[Plane], list[Fraction]]:
    """The planes, and the finite numbers."""
    check_operands(operands)
    numbers = (x for x in operands if not isinstance(x, Plane) and math.isfinite(x))
    exact = [Fraction(int(x) if isinstance(x, Integral) else float(x)) for x in numbers]
    return [x for x in operands if isinstance(x, Plane)], exact


def _factor(number: Fraction, x: Plane, product_point: int) -> tuple[int, int]:
    """A constant's steps and point, fine enough to move no product by a quarter of a step."""
    bits = int(max(map(abs, x.bounds))).bit_length()
    digits = max(FIXED_BITS - 1 - bits, LEAST_DIGITS)
    point = min(bits + 1 + product_point - _point(x), digits - math.frexp(number)[1])
    kept = Fraction(round(number * Fraction(2) ** point)) / Fraction(2) ** point
    return kept.numerator, kept.denominator.bit_length() - 1


def _moved(count: Plane, places: int) -> Plane:
    """count * 2**places, to the nearest integer. A half goes up."""
    if places >= 0:
        return _exact("mul", count, 1 << places) if places else count
    raised = _exact("add", count, 1 << -places - 1)
    return raised.astype(_holding([*raised.bounds, 1 << -places])) >> -places


def _exact(name: str, *counts: Plane | int) -> Plane:
    """In a word that the host has, and that cannot wrap. The PEs use only the bits that matter."""
    ranges = [x.bounds if isinstance(x, Plane) else (x, x) for x in counts]
    ends = [end for ends in (*ranges, rules.reach(name, ranges)) for end in ends]
    word = _holding(ends)
    return elementwise(name, *(as_plane(x, word) for x in counts))


def _holding(ends: Sequence[float]) -> DType:
    for word in _HOST_WORDS:
        if holds(word, ends):
            return word
    raise misuse(rules.TOO_LONG)
