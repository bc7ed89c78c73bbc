"""Means, and the places of extremes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from dapsim.dtypes import DType, float16, float32, int32, int64
from dapsim.language.operands import as_plane, as_real, where
from dapsim.language.plane import Axes, Plane, routine
from dapsim.language.rules import axis_of
from dapsim.library.hypercube import places
from dapsim.library.native import checked_array, natively


@routine
def mean(x: Plane, axis: Axes = None, *, keepdims: bool = False) -> Plane:
    """Over some axes, or all. The mean of integers or of a mask is a real."""
    x = as_plane(x)
    if x.dtype == float16:  # its sum would overflow
        return mean(x.astype(float32), axis, keepdims=keepdims).astype(float16)
    if x.dtype.raw.is_integer and x.size * max(map(abs, x.bounds)) > int64.max:
        x = as_real(x)
    total = x.sum(axis, keepdims=keepdims)
    return as_real(total) / (x.size // total.size)


@routine
def argmax(x: Plane, axis: int | None = None, *, keepdims: bool = False) -> Plane:
    """The first place of the largest element, or of a NaN. With no axis, a place in `x.ravel()`."""
    return _place_of("argmax", Plane.max, x, axis, keepdims)


@routine
def argmin(x: Plane, axis: int | None = None, *, keepdims: bool = False) -> Plane:
    """The first place of the smallest element, or of a NaN."""
    return _place_of("argmin", Plane.min, x, axis, keepdims)


def _place_of(
    name: str, extreme: Callable[..., Plane], x: Plane, axis: int | None, keepdims: bool
) -> Plane:
    x = checked_array(x, f"dap.{name}")
    if axis is not None:
        axis_of(x.shape, axis)
    axes = range(x.ndim) if axis is None else [axis]
    last = math.prod(x.shape[k] for k in axes) - 1
    word = DType("uint", (last + 1).bit_length())

    def mesh(x: Plane) -> Plane:
        """All PEs that hold the extreme put their places forward, and the lowest wins."""
        holds = x == extreme(x, axis, keepdims=x.ndim > 1 and axis is not None)
        holds = holds | (x != x) if x.dtype.kind == "float" else holds
        place = places(x, axes[0], word)
        for k in axes[1:]:
            place = place * x.shape[k] + places(x, k, word)
        first = where(holds, place, last).min(axis, keepdims=keepdims)
        return first.astype(int32 if last <= int32.max else int64)

    found = natively(name, partial(_on_host, name, axis), mesh, [x], (axis,))
    found.bounds = 0, last
    return found


def _on_host(name: str, axis: int | None, x: NDArray[Any]) -> Any:
    x = x.view()
    x.flags.writeable = True  # nothing is written, but NumPy would copy a read-only array first
    return getattr(x, name)(axis)
