"""Long vectors, as in DAP Fortran: one line of elements, folded row by row to fill the grid.

Elementwise work needs nothing more. Here is the rest, done on the folded plane, whose last row may
end in padding that holds anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dapsim.ir import COL, Type
from dapsim.language import indexing, shapes
from dapsim.language.functions import coordinates, zeros
from dapsim.language.operands import where
from dapsim.language.plane import Axes, Edges, Operand, Plane, edges_by_axis, routine
from dapsim.language.rules import Long, axis_of, sum_dtype
from dapsim.language.trace import current, misuse
from dapsim.language.variable import variable
from dapsim.library.fixed import steps


def fold(vector: Plane, padding: Operand | None = None) -> Plane:
    """The plane that holds a vector, at no cost unless the padding is to be set."""
    held = vector.ir()
    plane = Plane(held, vector.bounds, vector.role, Type(vector.dtype, held.type.shape))
    if padding is None or plane.size == vector.size:
        return plane
    return where(_places(plane) < vector.size, plane, padding)


def unfold(plane: Plane, length: int) -> Plane:
    return Plane(plane.ir(), plane.bounds, plane.role, Type(plane.dtype, Long([length])))


def _places(plane: Plane) -> Plane:
    rows, cols = coordinates(plane.shape, f"uint{plane.size.bit_length()}")
    return rows << plane.shape[1].bit_length() - 1 | cols


@routine
def vector_neighbor(v: Plane, given: Sequence[Any], edges: Edges | None, fill: Operand) -> Plane:
    depth, step, cols = map(shapes.checked_distance, given)
    if isinstance(depth, Plane) or isinstance(cols, Plane) or depth or cols:
        raise misuse("a long vector has one axis: write v.neighbor(k)")
    cyclic = edges_by_axis(edges or current().edges)[COL] == "cyclic"
    if isinstance(step, Plane):
        return _shifted_at_run_time(v, step, cyclic, fill)
    if cyclic:
        step = (step + v.size // 2) % v.size - v.size // 2
        if fold(v).size == v.size or not step:
            return unfold(_along(fold(v), step, "cyclic"), v.size)
        fill = unfold(_along(fold(v), step - v.size * int(np.sign(step)), "planar"), v.size)
    step = min(max(step, -v.size), v.size)
    moved = _along(fold(v), step, "planar")
    if isinstance(fill, Plane) or fill != 0 or (step > 0 and moved.size > v.size):
        inside = _places(moved) < v.size - step if step > 0 else _places(moved) >= -step
        return where(unfold(inside, v.size), unfold(moved, v.size), fill)
    return unfold(moved, v.size)


def _along(plane: Plane, step: int, edge: Any) -> Plane:
    """What leaves the end of one row enters the start of the next."""
    width, sign = plane.shape[1], int(np.sign(step))
    rows, cols = (sign * part for part in divmod(abs(step), width))
    turned = plane.neighbor(0, cols, edges="cyclic")
    near = turned.neighbor(rows, 0, edges=edge)
    if not cols:
        return near
    column = shapes.positions(plane.shape, COL)
    stays = column < width - cols if sign > 0 else column >= -cols
    return where(stays, near, turned.neighbor(rows + sign, 0, edges=edge))


def _shifted_at_run_time(v: Plane, step: Plane, cyclic: bool, fill: Operand) -> Plane:
    step = step.astype("int32") if step.dtype.bits < 32 else step
    turn, turned = step % v.size, v.copy()
    for bit in range((v.size - 1).bit_length()):
        turned = where(turn & (1 << bit) != 0, turned.neighbor(1 << bit, edges="cyclic"), turned)
    if cyclic:
        return turned
    [place] = coordinates(v.shape)
    return where((step >= -place) & (step < v.size - place), turned, fill)


@routine
def vector_reduce(v: Plane, name: str, axis: Axes, keepdims: bool) -> Plane:
    for each in () if axis is None else np.ravel(axis).tolist():
        axis_of(v.shape, each)
    if v.dtype.is_fixed:
        total = vector_reduce(steps(v), name, axis, keepdims)
        word = sum_dtype(v.dtype, v.size) if name == "add" else v.dtype
        return total.astype(word.raw).view(word)
    word = v.dtype
    low, high = (-np.inf, np.inf) if word.kind == "float" else (word.min, word.max)
    neutral = {"min": high, "max": low, "and": True, "or": False}.get(
        name, word.kind != "bool" and 0
    )
    total = fold(v, neutral)._call("reduce", name, None, False)
    return total.reshape(1) if keepdims else total


@routine
def vector_part(v: Plane, key: Any) -> Plane:
    if isinstance(key, slice):
        chosen = indexing.checked_range(key, v.size)
        if chosen.step == 1:
            return vector_resize(v.neighbor(chosen.start, edges="planar"), [len(chosen)])
        if chosen.step < 0:  # the padding comes first once the fold is reversed
            plane = fold(v)[::-1, ::-1]
            backward = unfold(_along(plane, plane.size - 1 - chosen.start, "planar"), v.size)
            return backward[: (len(chosen) - 1) * -chosen.step + 1 : -chosen.step]
        rows, cols = Long([len(chosen)]).folded
        step = chosen.step if len(chosen) > 1 else 1
        wide = shapes.with_shape(v.neighbor(chosen.start, edges="planar"), (rows, cols * step))
        return unfold(wide[:, ::step], len(chosen))
    if key is ...:
        return v.copy()
    if key is None or isinstance(key, tuple):
        return v.reshape(1, -1)[(0, *(key if isinstance(key, tuple) else [key]))]
    return fold(v)[_place(v, key)]


def _place(v: Plane, index: Any) -> tuple[Any, Any]:
    width = fold(v).shape[1]
    checked = indexing.checked_index(index, v.size)
    if not isinstance(index, Plane):
        return divmod(int(index) % v.size, width)
    return checked >> width.bit_length() - 1, checked & width - 1


@routine
def vector_replaced(v: Plane, key: Any, new: Plane, on: Plane | None) -> Plane:
    if key is ... or isinstance(key, slice):
        chosen = indexing.checked_range(slice(None) if key is ... else key, v.size)
        if new.shape and new.shape != (len(chosen),):
            raise misuse(f"a {new.type} value cannot fill {len(chosen)} elements of a long vector")
        if new.shape:
            new = new[::-1] if chosen.step < 0 else new
            spread = vector_resize(new.repeat(abs(chosen.step)), v.shape)
            new = spread.neighbor(-min(chosen), edges="planar")
        [place], step = coordinates(v.shape), abs(chosen.step)
        inside = (place >= min(chosen)) & (place <= max(chosen))
        inside = inside if step == 1 else inside & (place % step == min(chosen) % step)
        return where(inside if on is None else inside & on, new, v)
    if on is not None:
        new = where(on[key] if on.shape else on, new, v[key])
    plane = variable(fold(v))
    plane[_place(v, key)] = new
    return unfold(plane, v.size)


@routine
def vector_resize(v: Plane, shape: Sequence[int]) -> Plane:
    if len(lengths := np.ravel(shape).tolist()) != 1 or lengths[0] < 1:
        raise misuse(f"a long vector is resized to one length, not {shape}: use .reshape()")
    if lengths[0] == v.size:
        return v.copy()
    kept = unfold(fold(v, zeros((), v.dtype)), v.size) if lengths[0] > v.size else v
    return shapes.with_shape(kept, Long(lengths))


@routine
def vector_repeat(v: Plane, times: int, axis: int | None) -> Plane:
    axis_of(v.shape, axis or 0)
    if times == 1:
        return v.copy()
    return shapes.with_shape(shapes.repeat(fold(v), times, 1), Long([v.size * times]))


@routine
def vector_reshape(v: Plane, shape: Any) -> Plane:
    return shapes.reshape(v, shape)


@routine
def vector_transpose(v: Plane, axes: Any) -> Plane:
    return v.copy()
