"""Running totals along an axis."""

from __future__ import annotations

from functools import partial

import numpy as np

from dapsim.ir import COL, DEPTH
from dapsim.language.control import loop
from dapsim.language.functions import zeros
from dapsim.language.plane import Plane, routine, shortcut
from dapsim.language.rules import axis_of, sum_dtype
from dapsim.language.shapes import shifted
from dapsim.language.trace import misuse
from dapsim.language.variable import variable
from dapsim.library.fixed import steps
from dapsim.library.vectors import fold, unfold


@routine
def cumsum(x: Plane, axis: int | None = None, *, reverse: bool = False) -> Plane:
    """Running sums, each including its own element. With no axis, they run along `x.ravel()`."""
    if not isinstance(x, Plane) or not x.shape:
        raise misuse("dap.cumsum takes a plane, a stack or a long vector")
    x = x.ravel() if axis is None else x
    along = axis_of(x.shape, axis or 0)
    total = sum_dtype(x.dtype, x.shape[axis or 0])
    if x.dtype.is_fixed:
        return cumsum(steps(x), axis or 0, reverse=reverse).astype(total.raw).view(total)
    if x.ndim == 1:
        return _along_a_vector(x, reverse)

    def mesh(x: Plane) -> Plane:
        sums = _in_depth(x, reverse) if along == DEPTH else _doubled(x, along, reverse)
        return sums.astype(total)

    if along == COL and not reverse and x.dtype.kind != "float":  # any order gives these bits
        return shortcut("scan", partial(np.cumsum, axis=-1), mesh, [x])
    return mesh(x)


def _doubled(x: Plane, axis: int, reverse: bool) -> Plane:
    """Each stage doubles the reach, and an integer grows by a bit."""
    for stage in range((x.shape[axis - 2] - 1).bit_length()):
        x = _widened(x, 1)
        x = x + shifted(x, axis, (1 if reverse else -1) << stage, False)
    return x


def _in_depth(x: Plane, reverse: bool) -> Plane:
    """Each PE adds up its own words, one after another."""
    depth, word = x.shape[0], _widened(zeros((), x.dtype), (x.shape[0] - 1).bit_length()).dtype
    sums, running = variable(zeros(x.shape, word)), variable(zeros(x.shape[1:], word))
    for trip in loop(depth):
        k = depth - 1 - trip if reverse else trip
        running += x[k]
        sums[k] = running
    return sums.copy()


def _along_a_vector(v: Plane, reverse: bool) -> Plane:
    """Along each row of the folded plane, and then from row to row."""
    rows = cumsum(fold(v, zeros((), v.dtype) if reverse else None), 1, reverse=reverse)
    totals = rows[:, 0 if reverse else -1].astype(sum_dtype(v.dtype, v.size))
    earlier = cumsum(totals, 0, reverse=reverse).neighbor(1 if reverse else -1, edges="planar")
    return unfold(rows + earlier.astype(totals.dtype), v.size)


def _widened(x: Plane, bits: int) -> Plane:
    if x.dtype.kind == "float":
        return x
    return x.astype(f"{'int' if x.dtype.kind == 'int' else 'uint'}{min(x.dtype.bits + bits, 64)}")
