"""What the tracer works out with no data: word types, shapes, and the ranges of integers."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from dapsim.dtypes import DType, boolean, float32, int8, int16, int32, int64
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


def common_dtype(firm: Sequence[DType], weak: Sequence[DType]) -> DType:
    """Python numbers are weak: they take the planes' type unless they are of a higher kind."""
    strongest = reduce(wider, firm, boolean)
    weakest = reduce(wider, weak, boolean)
    return weakest if _RANK[weakest.kind] > _RANK[strongest.kind] else strongest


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
    if len(shape) > 3 or not all(isinstance(n, int | np.integer) and n > 0 for n in shape):
        raise misuse(
            f"{tuple(shape)} is no shape: give (rows, cols) or (depth, rows, cols), "
            "as positive ints that are fixed when the program is traced"
        )
    return (1, int(shape[0])) if len(shape) == 1 else tuple(map(int, shape))


def counting_dtype(name: str, operands: Sequence[Bounds]) -> DType:
    """The shortest usual integer type that holds the operands and the exact result."""
    result = bounds(name, operands, int64) if name in (*_MONOTONE, "abs") else (0, 0)
    ends = [*result, *itertools.chain(*operands)]
    fitting = (d for d in (int8, int16, int32) if d.min <= min(ends) and max(ends) <= d.max)
    return next(fitting, int64)


def bounds(name: str, operands: Sequence[Bounds], dtype: DType) -> Bounds:
    """An interval that holds an integer operation's result. It proves indices safe."""
    if name == "abs":
        ends = [0, *map(abs, operands[0])]
    elif name in _MONOTONE and (name != "floordiv" or operands[1][0] > 0):
        ends = [_MONOTONE[name](*corner) for corner in itertools.product(*operands)]
    elif name == "mod" and operands[1][0] > 0:
        ends = [0, operands[1][1] - 1]
    elif name == "shift":
        ends = [0, *operands[0]]
    elif name == "where":
        ends = [*operands[0], *operands[1]]
    else:
        return dtype.min, dtype.max
    wraps = min(ends) < dtype.min or max(ends) > dtype.max
    return (dtype.min, dtype.max) if wraps else (min(ends), max(ends))
