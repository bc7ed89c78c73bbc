"""Rounding to whole numbers, and sines and cosines."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import wraps
from typing import Concatenate, ParamSpec

import numpy as np

from dapsim.dtypes import DType, boolean, float32
from dapsim.language.operands import as_plane, as_real, constant, where
from dapsim.language.plane import Operand, Plane, routine, shortcut
from dapsim.language.trace import misuse

HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755")

P = ParamSpec("P")


def _elementwise(
    function: Callable[Concatenate[Plane, P], Plane],
) -> Callable[Concatenate[Operand, P], Plane]:
    """Take numbers too. As with `dap.exp`, the result for one adopts the type of what it meets."""

    @wraps(function)
    def apply(x: Operand, /, *args: P.args, **options: P.kwargs) -> Plane:
        plane = as_plane(x)
        result = function(plane.astype(plane.dtype), *args, **options)
        if result.dtype.kind == "float" and (plane.role == "weak" or plane is not x):
            result.role = "weak"
        return result

    return apply


@_elementwise
def floor(x: Plane) -> Plane:
    """The whole number at or below each element, in the same word type."""
    if x.dtype.is_fixed:
        return x // 1
    return shortcut("floor", np.floor, _floor, [x]) if x.dtype.kind == "float" else x


def _floor(x: Plane) -> Plane:
    whole = x.astype(_integer_for(x)).astype(x.dtype)
    return where(_may_have_fraction(x) & (whole != x), where(x < whole, whole - 1, whole), x)


@_elementwise
def ceil(x: Plane) -> Plane:
    """The whole number at or above each element, in the same word type."""
    if x.dtype.is_fixed:
        return (x + (1 - x.dtype.epsilon)) // 1
    return shortcut("ceil", np.ceil, lambda x: -_floor(-x), [x]) if x.dtype.kind == "float" else x


@routine
@_elementwise
def round(x: Plane, decimals: int = 0) -> Plane:
    """To the nearest whole number, or to some decimal places. A tie goes to the even digit."""
    if not isinstance(decimals, int):
        raise misuse("the number of decimal places is an int that is fixed when tracing")
    if x.dtype.is_fixed and decimals:
        return round(as_real(x), decimals)
    if x.dtype.is_fixed:
        whole, part = divmod(x, 1)
        return whole + ((part > 0.5) | (part == 0.5) & (whole % 2 == 1))
    if x.dtype.kind != "float":
        return x if decimals >= 0 else _to_multiple(x, 10**-decimals)
    if decimals:
        scale = 10.0 ** abs(decimals)
        return round(x * scale) / scale if decimals > 0 else round(x / scale) * scale
    return shortcut("rint", np.rint, _nearest, [x])


def _nearest(x: Plane) -> Plane:
    size = abs(x)
    count = size.astype(_integer_for(x))
    fraction = size - count.astype(x.dtype)
    up = (fraction > 0.5) | (fraction == 0.5) & (count & 1 == 1)
    nearest = where(up, count + 1, count).astype(x.dtype)
    return where(_may_have_fraction(x) & (x != 0), where(x < 0, -nearest, nearest), x)


def _to_multiple(x: Plane, step: int) -> Plane:
    count, rest = x // step, x % step
    up = (rest > step // 2) | (rest == step // 2) & (count & 1 == 1)
    return where(up, count + 1, count) * step


@_elementwise
def sin(x: Plane) -> Plane:
    """The sine of an angle in radians. docs/library.md gives its accuracy and its range."""
    return _sine(as_real(x), 0)


@_elementwise
def cos(x: Plane) -> Plane:
    return _sine(as_real(x), 1)


def _sine(x: Plane, quarter_turns: int) -> Plane:
    """Each PE sums Taylor's series for the sine or for the cosine, as its quadrant requires."""
    word = x.dtype
    wide = x.astype(float32) if word.bits < 32 else x
    quadrant, angle = _reduced(wide)
    quadrant, angle = quadrant + 1 if quarter_turns else quadrant, angle.astype(word)
    is_cosine, square = (quadrant & 1).astype(boolean), angle * angle

    def coefficient(n: int) -> Plane:
        terms = ((-1) ** (n // 2) / math.factorial(k) for k in (n, n + 1))
        return where(is_cosine, *(constant(term, word).astype(word) for term in terms))

    unneeded = next(
        n for n in range(4, 32, 2) if (math.pi / 4) ** n < word.epsilon / 2 * math.factorial(n)
    )
    series = coefficient(unneeded - 2)
    for n in range(unneeded - 4, 0, -2):
        series = series * square + coefficient(n)
    first = where(is_cosine, 1, angle)
    value = first * (1 + series * square)
    value = where((quadrant & 2).astype(boolean), -value, value)
    # Past this, floats are an eighth of a radian apart, and the quadrant can no longer be found.
    return where(abs(wide) < 1 / (8 * wide.dtype.epsilon), value, math.nan)


def _reduced(x: Plane) -> tuple[Plane, Plane]:
    """The nearest number of quarter turns, and the angle that is left, by Cody and Waite's method.

    Half pi is subtracted in three pieces. The first two are short, so their products are exact.
    """
    half = constant(0.5, x.dtype).astype(x.dtype)
    count = (x * (2 / math.pi) + where(x < 0, -half, half)).astype(_integer_for(x))
    turns, left, short = count.astype(x.dtype), HALF_PI, x.dtype.fraction_bits // 2
    for bits in (short, 2 * short + 1):
        piece = Fraction(math.floor(left * 2**bits), 2**bits)
        x, left = x - turns * float(piece), left - piece
    return count, x - turns * float(left)


def _integer_for(x: Plane) -> DType:
    return DType("int", x.dtype.bits)


def _may_have_fraction(x: Plane) -> Plane:
    return abs(x) < 1 / x.dtype.epsilon
