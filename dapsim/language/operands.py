"""Elementwise operations: how planes and numbers of different types are brought together."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import numpy as np

from dapsim.dtypes import DType, FixedType, boolean, int8, int32
from dapsim.ir import Type
from dapsim.language import rules
from dapsim.language.plane import ROUTINES, Operand, Plane, Role, emit, routine
from dapsim.language.trace import Refusing, Scope, current, misuse

_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def constant(number: float, dtype: DType) -> Plane:
    raw, word = dtype.raw, float(dtype.steps(number)) if isinstance(dtype, FixedType) else number
    if (math.isfinite(word) or raw.kind != "float") and not raw.min <= word <= raw.max:
        raise misuse(f"{number} does not fit in {dtype}: widen the plane with .astype()")
    word = raw.cast(word).item()
    value = current().record("const", [], [Type(raw, ())], word).result
    return Plane(value, (word, word), "weak" if raw.kind == "float" else None, Type(dtype, ()))


@routine
def check_operands(operands: Sequence[Operand]) -> None:
    for operand in operands:
        if isinstance(operand, Refusing):
            operand.refuse()
        if not isinstance(operand, (Plane, *_NUMBERS)):
            raise misuse(
                f"a program computes on planes and numbers, not a {type(operand).__name__}: "
                "load host data with array.load() and pass it in"
            )


def in_fixed_point(operands: Sequence[Operand]) -> bool:
    words = [operand.dtype for operand in operands if isinstance(operand, Plane)]
    return any(word.is_fixed for word in words) and all(word.kind != "float" for word in words)


def common_dtype(operands: Sequence[Operand]) -> DType:
    check_operands(operands)
    firm = [o for o in operands if isinstance(o, Plane) and o.role != "weak"]
    weak = [o for o in operands if not isinstance(o, Plane) or o.role == "weak"]
    strongest = rules.common_dtype([(plane.dtype, plane.bounds) for plane in firm])
    if strongest.kind == "float" or in_fixed_point(operands):
        return strongest
    if any(isinstance(o, Plane | float | np.floating) for o in weak):
        return current().real
    numbers = [rules.number_dtype(o) for o in weak if not isinstance(o, Plane)]
    return strongest if strongest != boolean else reduce(rules.wider, numbers, boolean)


def as_plane(operand: Operand, dtype: DType | None = None) -> Plane:
    """A plane of `dtype`, which is by default the operand's own."""
    if isinstance(operand, _NUMBERS):
        return constant(operand, dtype or common_dtype([operand]))
    check_operands([operand])
    return operand.astype(dtype) if dtype and dtype != operand.dtype else operand


def as_real(plane: Plane) -> Plane:
    return plane if plane.dtype.kind == "float" else plane.astype(current().real)


@routine
def elementwise(name: str, *operands: Operand) -> Plane:
    if in_fixed_point(operands):
        return ROUTINES["fixed_elementwise"](name, *operands)
    dtype = common_dtype(operands)
    role = _exact_role(name, operands, dtype)
    if name in ("div", "sqrt", "log", "exp") and dtype.kind != "float":
        dtype, role = current().real, None
    elif role:
        ranges = [o.bounds if isinstance(o, Plane) else (o, o) for o in operands]
        dtype = rules.exact_dtype(name, ranges, int8 if role == "count" else int32)
    args = [as_plane(operand, dtype) for operand in operands]
    shape = rules.common_shape([arg.shape for arg in args])
    compares = name in ("lt", "le", "eq", "ne")
    result = emit(name, args, Type(boolean if compares else dtype, shape))
    if role and not compares:
        result.role = role
    return result


def _exact_role(name: str, operands: Sequence[Operand], dtype: DType) -> Role:
    """Whether this is arithmetic on masks, ints and counters, which picks a type that fits."""
    planes = [operand for operand in operands if isinstance(operand, Plane)]
    if dtype == boolean:
        return None if name in ("and", "or", "xor", "not", "eq", "ne") else "count"
    roles = {"count" if plane.dtype == boolean else plane.role for plane in planes}
    if not dtype.is_integer or not roles or not roles <= {"count", "number"}:
        return None
    return "number" if "number" in roles else "count"


def as_mask(condition: Operand) -> Plane:
    mask = as_plane(condition)
    if mask.dtype != boolean:
        raise misuse(f"a condition is a bool plane, not {mask.dtype}: compare it, as in x != 0")
    return mask


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Plane:
    """Choose for each PE. Every PE computes both values."""
    dtype = common_dtype([if_true, if_false])
    args = [as_plane(if_true, dtype), as_plane(if_false, dtype), as_mask(condition)]
    return emit("where", args, Type(dtype, rules.common_shape([arg.shape for arg in args])))


@contextmanager
def switched(condition: Operand) -> Iterator[Scope]:
    """Switch off the PEs where `condition` fails, besides those that are off already."""
    trace, on = current(), as_mask(condition)
    if trace.scope.activity:
        on = on & trace.scope.on
    activity = trace.record("activity", [on.ir()], [])
    scope = trace.open("mask")
    scope.activity, scope.on = activity, on.copy()
    yield scope
    trace.close(scope)
