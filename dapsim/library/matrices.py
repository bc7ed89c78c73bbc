"""The matrix product."""

from __future__ import annotations

import numpy as np

from dapsim.dtypes import boolean, float32, float64
from dapsim.language.control import loop
from dapsim.language.functions import zeros
from dapsim.language.operands import common_dtype, in_fixed_point
from dapsim.language.plane import Plane, routine
from dapsim.language.trace import misuse
from dapsim.language.variable import variable
from dapsim.library.fixed import sum_of_products
from dapsim.library.native import checked_array, natively


@routine
def matmul(a: Plane, b: Plane) -> Plane:
    """`a @ b`. As in NumPy, a stack is a batch of matrices, and integers keep their type."""
    a, b = checked_array(a, "@"), checked_array(b, "@")
    depths = {x.shape[0] for x in (a, b) if x.ndim == 3} - {1}
    if a.shape[-1] != b.shape[-min(b.ndim, 2)] or len(depths) > 1:
        raise misuse(
            f"shapes {a.shape} and {b.shape} have no matrix product: a row of the first must be as "
            "long as a column of the second, and two stacks must be equally deep. "
            "To take a row or a column as a vector, use .ravel()"
        )
    if in_fixed_point([a, b]):
        return sum_of_products(_product, a, b, a.shape[-1])
    word = common_dtype([a, b])
    a, b = a.astype(word), b.astype(word)
    if word in (float32, float64):
        return natively("matmul", np.matmul, _product, [a, b])
    return _product(a, b)


def _product(a: Plane, b: Plane) -> Plane:
    if a.ndim == b.ndim == 1:
        return _dot(a, b, 0)[0]
    if a.ndim == 1 or b.ndim == 1:
        found = _dot(a.reshape(-1, 1), b, -2) if a.ndim == 1 else _dot(a, b.reshape(1, -1), -1)
        return found.reshape(found.shape[0], -1) if found.ndim == 3 else found.ravel()
    if a.shape[-1] > 1 and b.shape[-1] == 1:
        return _dot(a, b.swapaxes(-1, -2), -1)
    if a.shape[-1] > 1 and a.shape[-2] == 1:
        return _dot(a.swapaxes(-1, -2), b, -2)
    return _by_outer_products(a, b)


def _dot(a: Plane, b: Plane, axis: int) -> Plane:
    """With one line for a factor, all the products can be formed at once."""
    if a.dtype == boolean:
        return (a & b).any(axis, keepdims=True)
    return (a * b).sum(axis, keepdims=True).astype(a.dtype)


def _by_outer_products(a: Plane, b: Plane) -> Plane:
    """The highways spread column k of a and row k of b, and every PE adds up its own element."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    total = variable(zeros((*batch, a.shape[-2], b.shape[-1]), a.dtype))
    for k in loop(a.shape[-1]):
        column, row = a[..., k, None], b[..., k, None, :]
        total.set(total | column & row if a.dtype == boolean else total + column * row)
    return total.copy()
