"""Functions on planes, named as in NumPy."""

from __future__ import annotations

from collections.abc import Sequence

from dapsim import dtypes
from dapsim.dtypes import DTypeSpec, int32
from dapsim.ir import Type
from dapsim.language.control import loop
from dapsim.language.plane import Operand, Plane, as_plane, common_dtype, elementwise, emit
from dapsim.language.rules import checked_shape, common_shape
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
    shape = checked_shape(shape)
    word = dtypes.dtype(dtype) if dtype else common_dtype([value])
    plane = as_plane(value, word).astype(word).broadcast(shape[-2:])
    if len(shape) < 3:
        return plane
    planes = variable(zeros(shape, word))
    for k in loop(shape[0]):
        planes[k] = plane
    return planes.copy()


def stack(planes: Sequence[Plane]) -> Plane:
    """Planes side by side in local memory, for a loop to index."""
    shape = common_shape([plane.shape for plane in planes])
    if len(shape) != 2:
        raise misuse("dap.stack takes one or more planes")
    stacked = variable(zeros((len(planes), *shape), common_dtype(planes)))
    for k, plane in enumerate(planes):
        stacked[k] = plane
    return stacked.copy()


def coordinates(shape: Sequence[int], dtype: DTypeSpec = int32) -> tuple[Plane, Plane]:
    """Row numbers as a column and column numbers as a row, which broadcast to `shape`."""
    rows, cols = checked_shape(shape)[-2:]
    word = dtypes.dtype(dtype)
    if not word.is_integer or max(rows, cols) - 1 > word.max:
        raise misuse(f"{word} cannot count to {max(rows, cols) - 1}: use a wide integer type")
    return emit("iota", [], Type(word, (rows, 1)), 0), emit("iota", [], Type(word, (1, cols)), 1)
