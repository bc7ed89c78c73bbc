"""Batcher's bitonic sort: a fixed network of comparisons, so all PEs can follow it together."""

from __future__ import annotations

import math
from functools import partial
from types import EllipsisType

import numpy as np

from dapsim.dtypes import DType, boolean
from dapsim.language.operands import constant, where
from dapsim.language.plane import Plane
from dapsim.language.rules import axis_of
from dapsim.library.fixed import steps
from dapsim.library.hypercube import Hypercube, places, resized
from dapsim.library.native import checked_array, last_axis, natively
from dapsim.library.vectors import fold


def sort(x: Plane, axis: int | EllipsisType | None = ...) -> Plane:
    """In rising order along an axis, by default the last. NaN comes last, and None is `ravel`."""
    x = checked_array(x, "dap.sort")
    if x.dtype.is_fixed:
        return sort(steps(x), axis).view(x.dtype)
    if axis is None:
        x, axis = x.ravel(), 0
    elif axis is ...:
        axis = last_axis(x.shape, "dap.sort")
    axis_of(x.shape, axis)
    if x.shape[axis] == 1:
        return x
    found = natively("sort", partial(np.sort, axis=axis), partial(_padded, axis), [x], (axis,))
    found.bounds = x.bounds
    return found


def _padded(axis: int, x: Plane) -> Plane:
    """The network needs a power of two, so a line is filled up with words that sort last."""
    if x.dtype == boolean:
        return _padded(axis, x.astype("uint1")).astype(boolean)
    length = x.shape[axis]
    bits = (length - 1).bit_length()
    if length < 1 << bits:
        x = resized(x, axis, 1 << bits)
        last = constant(math.nan if x.dtype.kind == "float" else x.dtype.max, x.dtype)
        x = where(places(x, axis, DType("uint", bits)) < length, x, last)
    return resized(_bitonic(x, axis), axis, length)


def _bitonic(x: Plane, axis: int) -> Plane:
    """Each pass merges pairs of sorted runs, of which one rises and the other falls."""
    cube, x = Hypercube(x, axis), fold(x)
    first_of_pair = [~bit for bit in cube.bits]
    for merged, falling in enumerate([*cube.bits[1:], None], 1):
        for bit in reversed(range(merged)):
            ahead, behind = cube.partners(x, bit)
            swap = (ahead < x) | (x != x) if x.dtype.kind == "float" else ahead < x
            swap = (swap if falling is None else swap ^ falling) & first_of_pair[bit]
            x = where(cube.behind(swap, bit), behind, where(swap, ahead, x))
    return cube.restored(x)
