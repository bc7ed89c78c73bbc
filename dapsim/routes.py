"""Moves by distances known in advance, as masked shifts in binary stages."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.dtypes import RouteType
from dapsim.errors import InputError

MAX_OFFSET = 2**22


def route(
    low: int, high: int, *, axis: int = 1, cyclic: bool = False, spreading: bool = False
) -> RouteType:
    """The word type for a table of offsets from `low` to `high`, for `Plane.move`.

    One offset for each row (or column) can always be routed. Offsets that differ along the axis
    must keep the elements in order, and either close them up or, with `spreading`, open them out.
    """
    if axis not in (0, 1) or low > high:
        raise InputError(f"a route needs axis 0 or 1 and low <= high, not {axis}, {low}, {high}")
    if max(-low, high) > MAX_OFFSET:
        raise InputError(f"a route reaches up to {MAX_OFFSET:,} elements, not {low:,} to {high:,}")
    steps = [1 << bit for bit in range(int(max(high, 0)).bit_length())]
    steps += [-1 << bit for bit in range(int(max(-low, 0)).bit_length())]
    steps.sort(key=abs, reverse=spreading)
    return RouteType("route", max(len(steps), 1), axis, tuple(steps), cyclic)


def control_words(offsets: NDArray[Any], route: RouteType) -> NDArray[np.uint64]:
    """The stage bits that each element needs, found by following every path back to its source."""
    low = sum(step for step in route.steps if step < 0)
    high = sum(step for step in route.steps if step > 0)
    if offsets.min() < low or offsets.max() > high:
        raise InputError(
            f"offsets from {offsets.min()} to {offsets.max()} do not fit a route that reaches "
            f"from {low} to {high}: give dap.route a wider range"
        )
    axis = route.axis - 2
    lines = np.moveaxis(offsets, axis, -1)
    length = lines.shape[-1]
    flat = lines.ravel().astype(np.int32)
    line_start, position = np.divmod(np.arange(flat.size), length)
    line_start *= length
    distance = abs(flat)
    words = np.zeros(flat.size, np.uint64)
    for stage, step in reversed(list(enumerate(route.steps))):
        takes = (distance & abs(step) != 0) & ((flat > 0) == (step > 0))
        # A path that has left a planar edge reads zero, so it books a spare slot.
        gone = (position < 0) | (position >= length)
        slot = np.where(gone, flat.size, line_start + position)
        chosen = np.zeros(flat.size + 1, bool)
        chosen[slot[takes]] = True
        if ((chosen[slot] != takes) & ~gone).any():
            raise InputError(
                "two elements would need one link at once: offsets must keep the elements in "
                "order, and need spreading=True in dap.route just when they open them out"
            )
        words |= chosen[:-1].astype(np.uint64) << np.uint64(stage)
        if length > 1:
            position = position + takes * step
            if route.cyclic:
                position %= length
    return np.moveaxis(words.reshape(lines.shape), -1, axis)
