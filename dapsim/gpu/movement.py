"""The IR's operations that rearrange words, in JAX. Axes are counted from the end, as NumPy's."""

from __future__ import annotations

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dapsim.dtypes import RouteType

Shape = tuple[int, ...]


def padded(a: Array, axis: int, before: int, after: int) -> Array:
    """With zeros added along one axis. A negative number cuts that many elements off."""
    widths = [(0, 0, 0)] * a.ndim
    widths[axis] = (before, after, 0)
    return lax.pad(a, np.zeros((), a.dtype), widths)


def shift(a: Array, axis: int, offset: int, cyclic: bool) -> Array:
    return jnp.roll(a, -offset, axis) if cyclic else padded(a, axis, -offset, offset)


def rotate(a: Array, distance: Array, axis: int) -> Array:
    """A cyclic shift by a run-time distance, from 0 up to the axis's length."""
    twice = jnp.concatenate([a, a], axis)
    return lax.dynamic_slice_in_dim(twice, distance, a.shape[axis], a.ndim + axis)


def move(a: Array, offsets: Array, route: RouteType) -> Array:
    offsets = jnp.atleast_2d(offsets)
    if route.axis == 0:
        return _move_along_rows(a.mT, offsets.mT, route).mT
    return _move_along_rows(a, offsets, route)


def _move_along_rows(a: Array, offsets: Array, route: RouteType) -> Array:
    length = a.shape[-1]
    if offsets.shape[-1] == 1:
        return _slide_rows(a, offsets[..., 0], route)
    source = jnp.arange(length, dtype=np.int32) + offsets
    a, source = jnp.broadcast_arrays(a, source)
    places = source % length if route.cyclic else source.clip(0, length - 1)
    moved = jnp.take_along_axis(a, places, -1, mode="promise_in_bounds")
    return moved if route.cyclic else jnp.where(places == source, moved, jnp.zeros_like(moved))


def _slide_rows(a: Array, offsets: Array, route: RouteType) -> Array:
    """Each row is a window on a longer row, so XLA needs an index for each row, not element."""
    length = a.shape[-1]
    if route.cyclic:
        longer, starts = jnp.concatenate([a, a], -1), offsets % length
    else:
        before = min(length, -sum(step for step in route.steps if step < 0))
        after = min(length, sum(step for step in route.steps if step > 0))
        longer, starts = padded(a, -1, before, after), offsets.clip(-before, after) + before

    def window(row: Array, start: Array) -> Array:
        return lax.dynamic_slice(row, [start], [length], allow_negative_indices=False)

    lines = jnp.broadcast_shapes(a.shape[:-1], starts.shape)
    slide = jax.vmap(window) if len(lines) == 1 else jax.vmap(jax.vmap(window))
    return slide(
        jnp.broadcast_to(longer, (*lines, longer.shape[-1])), jnp.broadcast_to(starts, lines)
    )


def resize(a: Array, shape: Shape) -> Array:
    a = a.reshape((1,) * (len(shape) - a.ndim) + a.shape)
    widths = [(0, new - old, 0) for old, new in zip(a.shape, shape, strict=True)]
    return lax.pad(a, np.zeros((), a.dtype), widths)


def reshape(a: Array, shape: Shape) -> Array:
    spare = math.prod(shape) - a.size
    return (padded(a.ravel(), 0, 0, spare) if spare else a).reshape(shape)


def stride(a: Array, axis: int, start: int, step: int, repeat: int, length: int) -> Array:
    if step < 0:
        a, start, step = jnp.flip(a, axis), a.shape[axis] - 1 - start, -step
    last = start + (length - 1) // repeat * step
    taken = lax.slice_in_dim(a, start, last + 1, step, axis)
    return lax.slice_in_dim(taken.repeat(repeat, axis), 0, length, 1, axis)


def index(a: Array, axes: Sequence[int], places: Sequence[Array]) -> Array:
    """The part at these places, with length 1 along each of their axes."""
    starts, sizes = _window(a, axes, places)
    return lax.dynamic_slice(a, starts, sizes, allow_negative_indices=False)


def update(a: Array, part: Array, axes: Sequence[int], places: Sequence[Array]) -> Array:
    starts, sizes = _window(a, axes, places)
    part = jnp.broadcast_to(part, sizes)
    if part.shape == a.shape:
        return part
    return lax.dynamic_update_slice(a, part, starts, allow_negative_indices=False)


def _window(
    a: Array, axes: Sequence[int], places: Sequence[Array]
) -> tuple[list[Array], list[int]]:
    """A place along an axis of length 1 is ignored. `batches.py` relies on that."""
    starts, sizes = [jnp.zeros((), np.int32)] * a.ndim, list(a.shape)
    for axis, place in zip(axes, places, strict=True):
        if sizes[axis] > 1:
            starts[axis], sizes[axis] = place.astype(np.int32), 1
    return starts, sizes
