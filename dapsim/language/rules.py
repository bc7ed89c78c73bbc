"""What the tracer works out with no data: word types, shapes, and the ranges of integers."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.dtypes import (
    FIXED_BITS,
    DType,
    boolean,
    fixed,
    float32,
    int8,
    int16,
    int32,
    int64,
    uint64,
)
from dapsim.ir import Type
from dapsim.language.trace import misuse
from dapsim.tuning.ranges import holds, shortest

Bounds = tuple[float, float]

TOO_LONG = (
    f"this fixed-point value could need over {FIXED_BITS} bits: "
    "shorten an operand with .astype() first"
)

_RANK = {"bool": 0, "uint": 1, "int": 1, "ufixed": 2, "fixed": 2, "float": 3, "route": 4}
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
    if max(_RANK[a.kind], _RANK[b.kind]) == _RANK["fixed"]:
        point = max(word.fraction_bits for word in (a, b) if word.is_fixed)
        return fixed_holding([*step_range(a, point), *step_range(b, point)], point)
    if _RANK[a.kind] != _RANK[b.kind]:
        return max(a, b, key=lambda dtype: _RANK[dtype.kind])
    if a.kind == b.kind:
        return max(a, b, key=lambda dtype: dtype.bits)
    return DType("int", min(64, max(d.bits + (d.kind == "uint") for d in (a, b))))


def step_range(word: DType, point: int) -> tuple[int, int]:
    """The ends of a word's range, in steps of 2**-point that are no coarser than its own."""
    places = point - (word.fraction_bits if word.is_fixed else 0)
    return int(word.raw.min) << places, int(word.raw.max) << places


def fixed_holding(steps: Sequence[int], point: int) -> DType:
    """The shortest fixed-point word that holds these numbers of steps."""
    if not any(holds(DType(kind, FIXED_BITS), steps) for kind in ("int", "uint")):
        raise misuse(TOO_LONG)
    raw = shortest(*steps)
    return fixed(raw.bits - point, point, signed=raw.kind == "int")


def common_dtype(planes: Sequence[tuple[DType, Bounds]]) -> DType:
    """The word type in which planes meet. No integer type holds both uint64 and int64."""
    ranked = sorted((dtype for dtype, _ in planes), key=lambda dtype: -_RANK[dtype.kind])
    word = reduce(wider, ranked or [boolean])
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


class Long(tuple[int]):
    """The shape of a long vector, which is held as a plane of about as many rows as columns."""

    @property
    def folded(self) -> tuple[int, int]:
        cols = 1 << ((self[0] - 1).bit_length() + 1) // 2
        return -(-self[0] // cols), cols


def folded(type: Type) -> Type:
    """As the IR and the engines see it."""
    return Type(type.dtype.raw, Long(type.shape).folded if len(type.shape) == 1 else type.shape)


def unfolded(words: NDArray[Any], type: Type) -> NDArray[Any]:
    return words.ravel()[: type.size] if len(type.shape) == 1 else words


def common_shape(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    given = [shape for shape in shapes if shape]
    listed = " and ".join("x".join(map(str, shape)) for shape in given)
    if any(len(shape) == 1 for shape in given):
        if len(set(given)) > 1:
            raise misuse(
                f"values of {listed} do not line up: a long vector meets only scalars and vectors "
                "of its length, so use .reshape() on one"
            )
        return given[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise misuse(f"planes of {listed} do not line up: use .resize() on one") from None


def checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """A shape as plain ints. One length alone is a row, unless it is a long vector's shape."""
    if isinstance(shape, Long):
        return shape
    if not isinstance(shape, Sequence | np.ndarray):
        shape = (operator.index(shape),)
    if len(shape) > 3 or not all(isinstance(n, int | np.integer) and n > 0 for n in shape):
        raise misuse(
            f"{tuple(shape)} is no shape: give (rows, cols) or (depth, rows, cols), "
            "as positive ints that are fixed when the program is traced"
        )
    return (1, int(shape[0])) if len(shape) == 1 else tuple(map(int, shape))


def axis_of(shape: Sequence[int], axis: int) -> int:
    """The IR's name for an axis that is numbered as in NumPy."""
    if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
        raise misuse(f"a value of shape {tuple(shape)} has no axis {axis!r}")
    return int(axis) % len(shape) + 2 - len(shape)


def with_length(shape: Sequence[int], axis: int, length: int) -> tuple[int, ...]:
    """A shape with one of the IR's axes changed."""
    return tuple(length if k == axis else n for k, n in enumerate(shape, 2 - len(shape)))


def sum_dtype(word: DType, terms: int) -> DType:
    if word.kind == "float":
        return word
    if word.is_fixed:
        point = word.fraction_bits
        return fixed_holding([end * terms for end in step_range(word, point)], point)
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
    ends = reach(name, operands, attr)
    if not ends or not holds(dtype, ends):
        return dtype.min, dtype.max
    return min(ends), max(ends)


def reach(name: str, operands: Sequence[Bounds], attr: Any = None) -> Sequence[float]:
    """Numbers that bound that result before it wraps, or none if nothing is known."""
    if name in ("shl", "shr"):
        return reach("mul" if name == "shl" else "floordiv", [*operands, (2**attr,) * 2])
    if name == "abs":
        return [0, *map(abs, operands[0])]
    if name in _MONOTONE and (name != "floordiv" or operands[1][0] > 0):
        return [_MONOTONE[name](*corner) for corner in itertools.product(*operands)]
    if name == "mod":
        return [min(operands[1][0] + 1, 0), max(operands[1][1] - 1, 0)]
    if name == "and" and (masks := [high for low, high in operands if low >= 0]):
        return [0, min(masks)]
    if name == "floordiv":
        return [sign * abs(end) for end in operands[0] for sign in (-1, 1)]
    if name in ("shift", "resize", "reshape", "move"):
        return [0, *operands[0]]
    if name in ("stride", "transpose", "broadcast", "index"):
        return operands[0]
    return [*operands[0], *operands[1]] if name == "where" else []
