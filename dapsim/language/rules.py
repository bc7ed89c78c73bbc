"""What the tracer works out with no data: word types, shapes, and the ranges of integers."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from dapsim.dtypes import DType, boolean, float32, int8, int16, int32, int64, uint64
from dapsim.language.trace import misuse

Bounds = tuple[float, float]

_RANK = {"bool": 0, "uint": 1, "int": 1, "float": 2, "route": 3}
_MONOTONE: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": min,
    "max": max,
    "neg": operator.neg,
    "convert": operator.pos,
}


def wider(a: DType, b: DType) -> DType:
    """The word type in which two planes meet."""
    if _RANK[a.kind] != _RANK[b.kind]:
        return max(a, b, key=lambda dtype: _RANK[dtype.kind])
    if a.kind == b.kind:
        return max(a, b, key=lambda dtype: dtype.bits)
    return DType("int", min(64, max(d.bits + (d.kind == "uint") for d in (a, b))))


def common_dtype(planes: Sequence[tuple[DType, Bounds]]) -> DType:
    """The word type in which planes meet. No integer type holds both uint64 and int64."""
    word = reduce(wider, [dtype for dtype, _ in planes], boolean)
    if word != int64 or max(high for _, (_, high) in planes) <= int64.max:
        return word
    if min(low for _, (low, _) in planes) < 0:
        raise misuse(
            "no word holds both a uint64 and a negative number: give them one type with .astype()"
        )
    return uint64


def number_dtype(number: float) -> DType:
    """The word type of a Python number on its own."""
    if isinstance(number, bool | np.bool_):
        return boolean
    if isinstance(number, int | np.integer):
        return int32 if int32.min <= number <= int32.max else int64
    return float32


def common_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join("x".join(map(str, shape)) for shape in shapes if shape)
        raise misuse(f"planes of {listed} do not line up: use .resize() on one") from None


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """A shape as plain ints. One length alone is a row."""
    if not isinstance(shape, Sequence | np.ndarray):
        shape = (operator.index(shape),)
    if len(shape) > 3 or not all(isinstance(n, int | np.integer) and n > 0 for n in shape):
        raise misuse(
            f"{tuple(shape)} is no shape: give (rows, cols) or (depth, rows, cols), "
            "as positive ints that are fixed when the program is traced"
        )
    return (1, int(shape[0])) if len(shape) == 1 else tuple(map(int, shape))


def sum_dtype(word: DType, terms: int) -> DType:
    if word.kind == "float":
        return word
    kind = "int" if word.kind == "bool" else word.kind
    return DType(kind, 32 if word.bits + terms.bit_length() < 32 else 64)


def exact_dtype(name: str, operands: Sequence[Bounds], least: DType) -> DType:
    """The shortest usual integer type, from `least` up, that holds the operands and the result."""
    result = bounds(name, operands, int64) if name in (*_MONOTONE, "abs") else (0, 0)
    ends = [*result, *itertools.chain(*operands)]
    usual = (word for word in (int8, int16, int32) if word.bits >= least.bits)
    return next((word for word in usual if word.min <= min(ends) and max(ends) <= word.max), int64)


def bounds(name: str, operands: Sequence[Bounds], dtype: DType, attr: Any = None) -> Bounds:
    """An interval that holds an integer operation's result. It proves indices safe."""
    if name in ("shl", "shr"):
        return bounds("mul" if name == "shl" else "floordiv", [*operands, (2**attr,) * 2], dtype)
    if name == "abs":
        ends = [0, *map(abs, operands[0])]
    elif name in _MONOTONE and (name != "floordiv" or operands[1][0] > 0):
        ends = [_MONOTONE[name](*corner) for corner in itertools.product(*operands)]
    elif name == "mod" and operands[1][0] > 0:
        ends = [0, operands[1][1] - 1]
    elif name == "and" and (masks := [high for low, high in operands if low >= 0]):
        ends = [0, min(masks)]
    elif name == "floordiv":
        ends = [sign * abs(end) for end in operands[0] for sign in (-1, 1)]
    elif name == "shift":
        ends = [0, *operands[0]]
    elif name == "where":
        ends = [*operands[0], *operands[1]]
    else:
        return dtype.min, dtype.max
    wraps = min(ends) < dtype.min or max(ends) > dtype.max
    return (dtype.min, dtype.max) if wraps else (min(ends), max(ends))
