"""Sums of planes that spend no cycles on zeros and ones."""

import operator
from collections.abc import Iterable
from functools import reduce

import dapsim as dap


def total(planes: Iterable[dap.Plane]) -> dap.Plane:
    """Like `sum`, which would spend a machine addition on its leading 0."""
    return reduce(operator.add, planes)


def weighted(weight: float, plane: dap.Plane) -> dap.Plane:
    return plane if weight == 1 else weight * plane


def wide_sum(x: dap.Plane) -> dap.Plane:
    return (x if x.dtype.bits >= 32 else x.astype(dap.float32)).sum()
