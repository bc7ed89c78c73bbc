"""Runs a batch of a loop's independent trips side by side, with `jax.vmap`.

`fast/sharing.py` finds such loops. Where each trip keeps to its own part of a carried value, it is
given just that part, whose axis has length 1. Where trips only add to a value, each is given zeros,
and what they give back is summed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from dapsim.fast.sharing import Part
from dapsim.gpu.arithmetic import Arithmetic
from dapsim.gpu.workload import Batching
from dapsim.ir import Op

Tallies = dict[int, Array]  # by place in `Graph.tallied`
Trip = Callable[[Array, Sequence[Array]], tuple[list[Array], Tallies]]


def run_batch(
    loop: Op,
    batching: Batching,
    trip: Trip,
    words: Arithmetic,
    number: Array,
    carried: Sequence[Array],
) -> tuple[list[Array], Tallies]:
    """Batch `number`. The last may overlap the one before, and then discards what it repeats."""
    trips, size, parts = batching
    first = jnp.minimum(number * size, trips - size)
    counters = first + jnp.arange(size, dtype=number.dtype)

    def unless_repeated(new: Array, old: Array | int) -> Array:
        fresh = (counters >= number * size).reshape(size, *[1] * (new.ndim - 1))
        return jnp.where(fresh, new, jnp.asarray(old, new.dtype)) if trips % size else new

    given = [
        _parts_of(whole, part, first, size) if part else jnp.zeros_like(whole)
        for whole, part in zip(carried, parts, strict=True)
    ]
    made, tallies = jax.vmap(trip, (0, [0 if part else None for part in parts]))(counters, given)

    results = []
    for value, part, whole, old, new in zip(loop.results, parts, carried, given, made, strict=True):
        if part:
            results.append(_with_parts(whole, part, first, unless_repeated(new, old)))
        else:
            total = words.reduce("add", unless_repeated(new, 0), (0,), value.type.dtype)
            results.append(words.apply("add", value.type.dtype, whole, total))
    return results, {key: unless_repeated(each, 0).sum() for key, each in tallies.items()}


def _span(whole: Array, part: Part, first: Array, size: int) -> tuple[Array, int, int]:
    """The start, the length and the axis of the stretch in which a batch's parts lie."""
    axis, slope, start = part
    lowest = start + slope * (first if slope > 0 else first + size - 1)
    return lowest, abs(slope) * (size - 1) + 1, whole.ndim + axis - 2


def _parts_of(whole: Array, part: Part, first: Array, size: int) -> Array:
    lowest, length, axis = _span(whole, part, first, size)
    span = lax.dynamic_slice_in_dim(whole, lowest, length, axis)
    return jnp.expand_dims(jnp.moveaxis(span, axis, 0)[:: part[1]], axis + 1)


def _with_parts(whole: Array, part: Part, first: Array, parts: Array) -> Array:
    lowest, length, axis = _span(whole, part, first, len(parts))
    span = parts.squeeze(axis + 1)[:: 1 if part[1] > 0 else -1]
    if length > len(parts):
        between = jnp.moveaxis(lax.dynamic_slice_in_dim(whole, lowest, length, axis), axis, 0)
        span = between.at[:: abs(part[1])].set(span)
    return lax.dynamic_update_slice_in_dim(whole, jnp.moveaxis(span, 0, axis), lowest, axis)
