"""Moving elements: neighbours, routes, strides, transposes and changes of shape."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dapsim.dtypes import DType, RouteType, boolean, int32
from dapsim.ir import COL, DEPTH, ROW, Type
from dapsim.language import rules
from dapsim.language.operands import constant, where
from dapsim.language.plane import Edges, Operand, Plane, edges_by_axis, emit, routine, shortcut
from dapsim.language.trace import current, misuse


def positions(shape: Sequence[int], axis: int, dtype: DType | None = None) -> Plane:
    """0, 1, 2, ... along one of the IR's axes, by default in the shortest word that holds them."""
    length = shape[axis - 2]
    word = dtype or DType("uint", length.bit_length())
    line = rules.with_length((1,) * (2 + (axis == DEPTH)), axis, length)
    numbers = emit("iota", [], Type(word, line), axis)
    numbers.bounds = 0, length - 1
    return numbers


@routine
def neighbor(x: Plane, steps: Sequence[Any], edges: Edges | None, fill: Operand) -> Plane:
    if not x.shape:
        raise misuse("a scalar has no neighbours: use .broadcast(shape) first")
    found, geometry = x.copy(), edges_by_axis(edges or current().edges)
    for axis, step in zip((DEPTH, ROW, COL), map(checked_distance, steps), strict=True):
        if isinstance(step, int) and not step:
            continue
        if axis == DEPTH and x.ndim < 3:
            raise misuse("only a stack has neighbours in depth: make one with dap.stack")
        shift = shifted if isinstance(step, int) else _shifted_at_run_time
        found = shift(found, axis, step, geometry[axis] == "cyclic")
    if isinstance(fill, Plane) or fill != 0:
        flat = not isinstance(steps[0], Plane) and not steps[0]
        everywhere = constant(True, boolean).broadcast(x.type.extent if flat else x.shape)
        return where(neighbor(everywhere, steps, edges, 0), found, fill)
    return found


def checked_distance(step: Any) -> Any:
    if isinstance(step, int | np.integer):
        return int(step)
    if not isinstance(step, Plane) or step.shape or not step.dtype.is_integer:
        raise misuse(
            "all PEs shift alike, so a distance is an int or an integer scalar: "
            "for a table of distances, use .move()"
        )
    return step.copy()


def shifted(x: Plane, axis: int, offset: int, cyclic: bool) -> Plane:
    length = x.type.lengths[axis]
    if abs(offset) > length:  # whole turns change nothing, and past an edge all is zero
        offset = offset % length if cyclic else length
    return emit("shift", [x], x.type, (axis, offset, cyclic)) if offset else x.copy()


def _shifted_at_run_time(x: Plane, axis: int, distance: Any, cyclic: bool) -> Plane:
    length, (low, high) = x.type.lengths[axis], distance.bounds
    if distance.dtype.bits < 32:
        distance = distance.astype(int32)
    turn = (distance if low >= 0 and high < length else distance % length).astype(int32)

    def host(words: Any, turn: Any) -> Any:
        return np.roll(words, -int(turn), axis - 2)

    turned = shortcut("rotate", host, partial(_rotated, axis), [x, turn], (axis,))
    if cyclic:
        return turned
    # What came round the edge is cleared: the far end after a step forward, else the near end.
    stayed = positions(x.shape, axis, int32) < length - turn
    inside = (distance >= 0) & (distance < length) & stayed
    if low < 0:
        inside = inside | (distance < 0) & (distance > -length) & ~stayed
    return where(inside, turned, constant(0, x.dtype))


def _rotated(axis: int, x: Plane, turn: Plane) -> Plane:
    """One shift for each bit that the distance may have, taken or not."""
    for bit in range(int(turn.bounds[1]).bit_length()):
        x = where(turn & (1 << bit) != 0, shifted(x, axis, 1 << bit, True), x)
    return x


@routine
def move(x: Plane, route: Plane) -> Plane:
    if not isinstance(route, Plane) or not isinstance(route.dtype, RouteType):
        raise misuse(
            "PEs cannot address each other, so distances must be known in advance: "
            "pass in array.load(offsets, dap.route(low, high))"
        )
    whole = x.type.extent
    per_line = rules.with_length(whole, route.dtype.axis, 1)
    fits = route.ndim == 2 or (route.ndim == x.ndim and route.type.depth in (1, x.type.depth))
    if not x.shape or (route.shape and not (fits and route.type.extent in (whole, per_line))):
        raise misuse(f"this route needs shape (), {per_line} or {whole}, not {route.shape}")
    return emit("move", [x, route], x.type)


@routine
def resize(x: Plane, shape: Sequence[int]) -> Plane:
    shape = rules.checked_shape(shape)
    if len(shape) != x.ndim or not shape:
        raise misuse(
            f"resize keeps the number of axes, so {x.shape} cannot become {shape}: "
            "use .broadcast() or .reshape()"
        )
    return x.copy() if shape == x.shape else emit("resize", [x], Type(x.dtype, shape))


def strided(x: Plane, axis: int, chosen: range) -> Plane:
    shape = rules.with_length(x.shape, axis, len(chosen))
    if axis != DEPTH and (chosen.step == 1 or len(chosen) == 1):
        return resize(shifted(x, axis, chosen.start, False), shape)
    step = chosen.step if len(chosen) > 1 else 1
    return emit("stride", [x], Type(x.dtype, shape), (axis, chosen.start, step, 1))


def scattered(x: Plane, axis: int, chosen: range, length: int) -> Plane:
    """Undo `strided`. The places between and around may hold anything."""
    if x.type.lengths[axis] == 1:
        return x
    if chosen.step < 0:
        x, chosen = strided(x, axis, range(len(chosen))[::-1]), chosen[::-1]
    spread = _repeated(x, axis, chosen.step)
    return shifted(
        resize(spread, rules.with_length(x.shape, axis, length)), axis, -chosen[0], False
    )


def within(shape: Sequence[int], axis: int, chosen: range) -> Plane:
    """A mask of the chosen places along an axis."""
    place, first, last = positions(shape, axis), min(chosen), max(chosen)
    inside = (place >= first) & (place <= last)
    step = abs(chosen.step) if len(chosen) > 1 else 1
    return inside if step == 1 else inside & (place % step == first % step)


@routine
def repeat(x: Plane, times: int, axis: int | None) -> Plane:
    if not isinstance(times, int | np.integer) or times < 1:
        raise misuse("each element is repeated a fixed number of times, 1 or more")
    if axis is None:
        return _repeated(with_shape(x, (1, x.size)), COL, int(times)).ravel()
    return _repeated(x, rules.axis_of(x.shape, axis), int(times))


def _repeated(x: Plane, axis: int, times: int) -> Plane:
    shape = rules.with_length(x.shape, axis, times * x.type.lengths[axis])
    if times == 1 or x.type.lengths[axis] == 1:
        return x.broadcast(shape)
    return emit("stride", [x], Type(x.dtype, shape), (axis, 0, 1, times))


@routine
def transpose(x: Plane, axes: Sequence[int]) -> Plane:
    own = [*(DEPTH, ROW, COL)[3 - x.ndim :]]
    wanted = [rules.axis_of(x.shape, axis) for axis in np.ravel(axes).tolist()] or own[::-1]
    if sorted(wanted) != own:
        raise misuse(f"{axes} is no order of the axes of a {x.type} value: name each one once")
    held, x = [*own], x.copy()
    for place, axis in enumerate(wanted):
        if (other := held.index(axis)) != place:
            held[place], held[other] = axis, held[place]
            x = _swapped(x, own[place], own[other])
    return x


def _swapped(x: Plane, first: int, second: int) -> Plane:
    lengths = x.type.lengths
    shape = rules.with_length(x.shape, first, lengths[second])
    type = Type(x.dtype, rules.with_length(shape, second, lengths[first]))
    return emit("transpose", [x], type, max(first, second) if DEPTH in (first, second) else None)


@routine
def reshape(x: Plane, given: Any) -> Plane:
    shape = [operator.index(length) for length in np.ravel(np.array(given, object))]
    known = math.prod(length for length in shape if length != -1)
    if shape.count(-1) == 1 and known > 0:
        shape[shape.index(-1)] = x.size // known
    if math.prod(rules.checked_shape(shape)) != x.size:
        raise misuse(f"the {x.size} elements of a {x.type} value do not fill shape {given}")
    return with_shape(x, rules.Long(shape) if len(shape) == 1 else tuple(shape))


def with_shape(x: Plane, shape: tuple[int, ...]) -> Plane:
    """The elements in row-major order. Where only axes of length 1 come or go, lines stay whole."""
    type = Type(x.dtype, shape)
    old, new = x.ir().type, rules.folded(type)
    held, wanted = ([axis for axis, n in t.lengths.items() if n > 1] for t in (old, new))
    plane = Plane(x.ir(), x.bounds, x.role, Type(x.dtype, old.shape))
    if [old.lengths[axis] for axis in held] == [new.lengths[axis] for axis in wanted]:
        while moves := [(a, b) for a, b in zip(held, wanted, strict=True) if b not in held]:
            source, target = moves[0]
            if target == DEPTH and plane.ndim < 3:
                plane = emit("reshape", [plane], Type(x.dtype, (1, *plane.shape)))
            plane, held[held.index(source)] = _swapped(plane, source, target), target
    if plane.shape != new.shape:
        plane = emit("reshape", [plane], Type(x.dtype, new.shape))
    return Plane(plane.ir(), plane.bounds, plane.role, type)
