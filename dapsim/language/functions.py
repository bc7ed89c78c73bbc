"""Functions on planes, named as in NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dapsim import dtypes
from dapsim.dtypes import DTypeSpec, int32
from dapsim.ir import COL, DEPTH, ROW, Type
from dapsim.language.operands import as_plane, common_dtype, elementwise, where
from dapsim.language.plane import Operand, Plane, emit
from dapsim.language.rules import Long, axis_of, checked_shape, common_shape
from dapsim.language.shapes import positions
from dapsim.language.trace import current, misuse
from dapsim.language.variable import variable


def sqrt(x: Operand) -> Plane:
    return elementwise("sqrt", x)


def log(x: Operand) -> Plane:
    return elementwise("log", x)


def exp(x: Operand) -> Plane:
    return elementwise("exp", x)


def minimum(a: Operand, b: Operand) -> Plane:
    return elementwise("min", a, b)


def maximum(a: Operand, b: Operand) -> Plane:
    return elementwise("max", a, b)


def clip(x: Operand, low: Operand, high: Operand) -> Plane:
    return minimum(maximum(x, low), high)


def zeros(shape: Sequence[int], dtype: DTypeSpec | None = None) -> Plane:
    """A scalar, a plane or a stack of zeros, by default reals."""
    shape, dtype = checked_shape(shape), dtype or current().real
    if len(shape) == 3:
        return emit("blank", [], Type(dtypes.dtype(dtype), shape))
    return full(shape, 0, dtype)


def full(shape: Sequence[int], value: Operand, dtype: DTypeSpec | None = None) -> Plane:
    """`value` in every element."""
    word = dtypes.dtype(dtype) if dtype else common_dtype([value])
    return as_plane(value, word).astype(word).broadcast(checked_shape(shape))


def stack(planes: Sequence[Plane], axis: int = 0) -> Plane:
    """Planes side by side in local memory, along a new axis."""
    shape = common_shape([as_plane(plane).shape for plane in planes])
    if len(shape) != 2:
        raise misuse("dap.stack takes one or more planes")
    stacked = variable(zeros((len(planes), *shape), common_dtype(planes)))
    for k, plane in enumerate(planes):
        stacked[k] = plane
    order = [1, 2]
    order.insert(axis_of(stacked.shape, axis) + 1, 0)
    return stacked.transpose(order)


def concatenate(parts: Sequence[Plane], axis: int = 0) -> Plane:
    """Values that are alike but for their length along `axis`, one after another."""
    if not parts or any(not isinstance(part, Plane) or not part.shape for part in parts):
        raise misuse("dap.concatenate takes one or more planes, stacks or long vectors")
    axis_of(parts[0].shape, axis)
    rests = {(*np.delete(part.shape, axis), part.ndim) for part in parts}
    if len(rests) > 1:
        raise misuse(f"shapes {[part.shape for part in parts]} differ along more than axis {axis}")
    shape, start = [*parts[0].shape], 0
    shape[axis] = sum(part.shape[axis] for part in parts)
    whole = variable(zeros(Long(shape) if len(shape) == 1 else shape, common_dtype(parts)))
    for part in parts:
        window = slice(start, start := start + part.shape[axis])
        whole[(*[slice(None)] * (axis % part.ndim), window)] = part
    return whole.copy()


def coordinates(shape: Sequence[int], dtype: DTypeSpec = int32) -> tuple[Plane, ...]:
    """The position along each axis, in shapes that broadcast to `shape`: for a plane, a column of
    row numbers and a row of column numbers."""
    shape, word = checked_shape(shape), dtypes.dtype(dtype)
    if not shape or not word.is_integer or max(shape) - 1 > word.max:
        raise misuse(f"{word} cannot count the elements of {shape}: use a wide integer type")
    if not isinstance(shape, Long):
        return tuple(positions(shape, axis, word) for axis in (DEPTH, ROW, COL)[-len(shape) :])
    rows, cols = (positions(shape.folded, axis, word) for axis in (ROW, COL))
    index = cols if shape.folded[0] == 1 else rows << shape.folded[1].bit_length() - 1 | cols
    if index.size > shape[0]:  # so that the padding too is in range, as an index must be
        index = where(index <= shape[0] - 1, index, 0)
    return (Plane(index.ir(), (0, shape[0] - 1), type=Type(word, shape)),)
