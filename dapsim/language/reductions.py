"""Sums and extremes along any axes."""

from __future__ import annotations

import math

from dapsim.ir import COL, DEPTH, ROW, Type
from dapsim.language import rules
from dapsim.language.plane import Axes, Plane, emit, routine
from dapsim.language.shapes import with_shape
from dapsim.language.trace import current, misuse


@routine
def reduce(x: Plane, name: str, given: Axes, keepdims: bool) -> Plane:
    own = {*(DEPTH, ROW, COL)[3 - x.ndim :]}
    numbers = range(x.ndim) if given is None else given if isinstance(given, tuple) else [given]
    axes = {rules.axis_of(x.shape, axis) for axis in numbers}
    on = current().scope.on
    if on is not None and (on.ndim == 1 or any(on.type.lengths[axis] > 1 for axis in axes)):
        raise misuse("a reduction ignores the mask: use dap.where(mask, x, 0).sum() outside it")
    kept = tuple(1 if axis in axes else n for axis, n in x.type.lengths.items() if axis in own)
    terms = x.size // math.prod(kept) if x.dtype.is_fixed else x.size
    word = rules.sum_dtype(x.dtype, terms) if name == "add" else x.dtype
    found = x
    if DEPTH in axes:  # first, as it crosses no link and leaves less for those that do
        found = emit("reduce", [found], Type(word, found.type.extent), (name, DEPTH))
    if across := axes - {DEPTH}:
        shape = kept[-found.ndim :]
        axis = across.pop() if len(across) == 1 else None
        scalar = axis is None and found.ndim == 2
        found = emit("reduce", [found], Type(word, () if scalar else shape), (name, axis))
    found = found.astype(word)
    if keepdims:
        return with_shape(found, kept)
    left = [n for axis, n in x.type.lengths.items() if axis in own - axes]
    if found.ndim == 3 and axes:
        return with_shape(found, tuple(left) if len(left) > 1 else (1, *left))
    return found
