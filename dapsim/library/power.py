"""`base ** exponent`, with NumPy's answers for negative bases, zeros and whole exponents."""

from __future__ import annotations

import math
from numbers import Integral, Real

from dapsim.dtypes import int32, int64
from dapsim.language.control import loop
from dapsim.language.functions import exp, log, sqrt
from dapsim.language.operands import as_plane, as_real, common_dtype, where
from dapsim.language.plane import Operand, Plane, routine
from dapsim.language.trace import misuse
from dapsim.language.variable import variable


@routine
def power(base: Operand, exponent: Operand) -> Plane:
    if isinstance(exponent, Plane):
        base, exponent = (_unfixed(x) for x in (base, exponent))
        assert isinstance(exponent, Plane)
        whole = exponent.dtype.kind != "float"
        return _by_bits(base, exponent) if whole else _by_logarithms(base, exponent)
    common_dtype([exponent])
    assert isinstance(base, Plane) and isinstance(exponent, Real)
    if not isinstance(exponent, Integral) or exponent < 0:
        base = as_real(base)
    if exponent == 0.5:
        return sqrt(base)
    if not math.isfinite(exponent):
        return _by_logarithms(base, as_plane(exponent, base.dtype))
    if exponent != (whole_part := int(exponent)):
        return exp(exponent * log(base))
    return (
        _by_squaring(base, whole_part) if whole_part >= 0 else 1 / _by_squaring(base, -whole_part)
    )


def _unfixed(x: Operand) -> Operand:
    """No fixed-point word could hold every power that a run-time exponent may give."""
    return as_real(x) if isinstance(x, Plane) and x.dtype.is_fixed else x


def _by_squaring(base: Plane, exponent: int) -> Plane:
    if exponent < 2:
        return base.copy() if exponent else as_plane(1, base.dtype).broadcast(base.shape)
    root = _by_squaring(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _by_bits(base: Operand, exponent: Plane) -> Plane:
    """Square and multiply, once for each bit that the exponent may have."""
    word, (low, high) = common_dtype([base, exponent]), exponent.bounds
    if low < 0 and word.kind != "float":
        raise misuse(
            "this exponent may be negative, and then the power is no integer: make the base a "
            "float with .astype(), or use dap.maximum(exponent, 0)"
        )
    word = int32 if word.kind == "bool" else word
    bits = int(max(high, -low, 1)).bit_length()
    left = variable(abs(exponent) if low < 0 else exponent, f"uint{max(bits, 2)}")
    square = variable(as_plane(base, word))
    product = variable(where(left & 1 == 1, square, 1))
    for _ in loop(bits - 1):
        left >>= 1
        square *= square
        product.set(where(left & 1 == 1, product * square, product))
    return where(exponent < 0, 1 / product, product) if low < 0 else product.copy()


def _by_logarithms(base: Operand, exponent: Plane) -> Plane:
    word = common_dtype([base, exponent])
    if not isinstance(base, Plane) and base > 0 and base != 1:
        return exp(exponent * math.log(base))
    base, exponent = as_plane(base, word), exponent.astype(word)
    size = abs(base)
    magnitude = where((exponent == 0) | (size == 1), 1, exp(exponent * log(size)))
    large = abs(exponent) >= 2 / word.epsilon  # and so whole, and even
    count = where(large, 0, exponent).astype(int64 if word.bits == 64 else int32)
    whole = large | (count.astype(word) == exponent)
    negative = where(whole, where(count & 1 == 1, -magnitude, magnitude), math.nan)
    return where(base < 0, negative, magnitude)
