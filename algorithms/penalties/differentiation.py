"""Runs a formula written with NumPy's functions on planes, and differentiates it.

Nothing is computed until `value` is asked for, so unused terms cost the machine no cycles.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

import dapsim as dap


class Expression(NDArrayOperatorsMixin):
    """A NumPy function of other expressions and numbers. `slope` is its derivative."""

    def __init__(self, function: Any, *args: Any) -> None:
        self.function = function
        self.args = args

    @cached_property
    def value(self) -> dap.Plane:
        plane: dap.Plane = _RULES[self.function][0](*map(value_of, self.args))
        return plane

    @cached_property
    def slope(self) -> Term:
        slopes = [slope_of(arg) for arg in self.args]
        if all(_is(slope, 0) for slope in slopes):
            return 0
        derivative: Term = _RULES[self.function][1](self, *self.args, *slopes)
        return derivative

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **options: Any) -> Term:
        if function not in _RULES or method != "__call__" or options.keys() - {"out"}:
            known = ", ".join(f.__name__ for f in _RULES)
            raise dap.ProgramError(f"the array has no {function.__name__}: write h with {known}")
        return _simplified(function, *args)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Term:
        return self.__array_ufunc__(function, "__call__", *args, **options)

    def __bool__(self) -> bool:
        raise dap.ProgramError("h cannot branch on a pixel: use np.where, np.minimum or np.maximum")


Term = Expression | float


class Leaf(Expression):
    """A plane in a formula: with slope 1 the variable, and with slope 0 a constant."""

    def __init__(self, plane: dap.Plane, slope: float = 0) -> None:
        super().__init__(None)
        self.value, self.slope = plane, slope


def value_of(term: Term) -> dap.Operand:
    return term.value if isinstance(term, Expression) else term


def slope_of(term: Term) -> Term:
    return term.slope if isinstance(term, Expression) else 0


def _is(term: Term, number: float) -> bool:
    return not isinstance(term, Expression) and term == number


def _simplified(function: Any, *args: Term) -> Term:
    """Leave out the zeros and ones that the chain rule is full of."""
    a, b = args[0], args[-1]
    if function in (np.multiply, np.divide) and (_is(a, 0) or _is(b, 0)):
        return 0
    if function in (np.add, np.subtract) and _is(b, 0):
        return a
    if function in (np.multiply, np.divide, np.power) and _is(b, 1):
        return a
    if (function is np.add and _is(a, 0)) or (function is np.multiply and _is(a, 1)):
        return b
    if function is np.subtract and _is(a, 0):
        return Expression(np.negative, b)
    if function is np.log and isinstance(a, Expression) and a.function is np.cosh:
        size = np.abs(a.args[0])  # cosh itself overflows at 89
        stable: Term = size + np.log1p(np.expm1(-2 * size) / 2)
        return stable
    return Expression(function, *args)


def _near_zero(u: dap.Plane, series: dap.Plane, direct: dap.Plane) -> dap.Plane:
    """A four-term series, where adding or taking away 1 would lose the digits of u."""
    return dap.where(abs(u) < u.dtype.epsilon**0.25, series, direct)


def _log1p(u: dap.Plane) -> dap.Plane:
    return _near_zero(u, u * (1 - u * (1 / 2 - u * (1 / 3 - u / 4))), dap.log(1 + u))


def _expm1(u: dap.Plane) -> dap.Plane:
    return _near_zero(u, u * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24)))), dap.exp(u) - 1)


def _tanh(u: dap.Plane) -> dap.Plane:
    fall = _expm1(-2 * abs(u))
    return dap.where(u < 0, fall, -fall) / (2 + fall)


def _power_slope(y: Any, a: Any, b: Any, da: Any, db: Any) -> Any:
    return b * a ** (b - 1) * da if _is(db, 0) else y * (db * np.log(a) + b * da / a)


def _flat(*_: Any) -> float:
    return 0


# For each function: its value from planes, and its slope from itself, its arguments and theirs.
_RULES: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {
    np.add: (operator.add, lambda y, a, b, da, db: da + db),
    np.subtract: (operator.sub, lambda y, a, b, da, db: da - db),
    np.multiply: (operator.mul, lambda y, a, b, da, db: da * b + a * db),
    np.divide: (operator.truediv, lambda y, a, b, da, db: (da - y * db) / b),
    np.power: (
        lambda a, b: a**b if isinstance(a, dap.Plane) else dap.exp(b * np.log(a)),
        _power_slope,
    ),
    np.negative: (operator.neg, lambda y, a, da: -da),
    np.absolute: (abs, lambda y, a, da: np.where(a < 0, -da, da)),
    np.square: (lambda a: a * a, lambda y, a, da: 2 * a * da),
    np.sqrt: (dap.sqrt, lambda y, a, da: da / (2 * y)),
    np.exp: (dap.exp, lambda y, a, da: y * da),
    np.log: (dap.log, lambda y, a, da: da / a),
    np.expm1: (_expm1, lambda y, a, da: (y + 1) * da),
    np.log1p: (_log1p, lambda y, a, da: da / (1 + a)),
    np.tanh: (_tanh, lambda y, a, da: (1 - y * y) * da),
    np.sinh: (lambda a: (_expm1(a) - _expm1(-a)) / 2, lambda y, a, da: np.cosh(a) * da),
    np.cosh: (lambda a: (dap.exp(a) + dap.exp(-a)) / 2, lambda y, a, da: np.sinh(a) * da),
    np.hypot: (lambda a, b: dap.sqrt(a * a + b * b), lambda y, a, b, da, db: (a * da + b * db) / y),
    np.minimum: (dap.minimum, lambda y, a, b, da, db: np.where(b < a, db, da)),
    np.maximum: (dap.maximum, lambda y, a, b, da, db: np.where(a < b, db, da)),
    np.clip: (
        dap.clip,
        lambda y, a, low, high, da, dl, dh: np.where(a < low, dl, np.where(a > high, dh, da)),
    ),
    np.where: (dap.where, lambda y, test, a, b, _, da, db: np.where(test, da, db)),
    np.less: (operator.lt, _flat),
    np.less_equal: (operator.le, _flat),
    np.greater: (operator.gt, _flat),
    np.greater_equal: (operator.ge, _flat),
    np.bitwise_and: (operator.and_, _flat),
    np.bitwise_or: (operator.or_, _flat),
}
