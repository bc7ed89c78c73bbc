"""Bounds on the memory and the work of loops, which decide how they are divided."""

from __future__ import annotations

import itertools
import operator
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from dapsim.fast.sharing import Part, own_parts
from dapsim.gpu.device import Limits
from dapsim.ir import Block, Graph, Op, Value, reads

# The least and greatest results of these lie at the ends of their operands' ranges.
_MONOTONIC: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "min": min,
    "max": max,
    "convert": operator.pos,
    "where": lambda a, b, mask: a if mask else b,
}


class Batching(NamedTuple):
    """How a loop with independent trips runs: in batches of `size` trips side by side."""

    trips: int
    size: int
    parts: list[Part | None]  # of each carried value, or None if trips only add to it

    @property
    def batches(self) -> int:
        return -(-self.trips // self.size)


class Workload:
    """Upper bounds for a program: for one call's `scalars`, or for any call.

    A loop's step is one batch if it has a `Batching`, and otherwise one trip.
    """

    def __init__(
        self,
        graph: Graph,
        limits: Limits,
        batchings: dict[Op, Batching],
        scalars: Sequence[float] | None = None,
    ) -> None:
        self._graph, self._limits, self._scalars = graph, limits, scalars
        self._batchings = batchings
        self._counts = {op.body.params[0]: op.args[0] for op in graph.walk() if op.body}
        self._ranges: dict[Value, tuple[int, int]] = {}

    def steps(self, loop: Op) -> int:
        batching = self._batchings.get(loop)
        return batching.batches if batching else max(self._range(loop.args[0])[1], 0)

    def steps_in_a_call(self, loop: Op) -> int:
        """How many of a loop's steps one compiled call may take. It can be none."""
        return self._limits.work // self._step(loop, 1)

    def is_long(self, op: Op) -> bool:
        return op.body is not None and self.steps(op) > self.steps_in_a_call(op)

    def work(self, block: Block, width: int) -> int:
        """For `width` runs of a block side by side."""
        total = self._limits.launch
        for op in block.ops:
            if op.body:
                total += self.steps(op) * self._step(op, width)
            elif (elements := _elements(op)) > 1:
                total += max(width * elements, self._limits.launch)
        return total

    def _step(self, loop: Op, width: int) -> int:
        assert loop.body
        batching = self._batchings.get(loop)
        return self.work(loop.body, width * batching.size if batching else width)

    def _range(self, value: Value) -> tuple[int, int]:
        if value not in self._ranges:
            least, most = int(value.type.dtype.min), int(value.type.dtype.max)
            low, high = self._unwrapped_range(value) or (least, most)
            self._ranges[value] = (low, high) if least <= low and high <= most else (least, most)
        return self._ranges[value]

    def _unwrapped_range(self, value: Value) -> tuple[int, int] | None:
        if value in self._counts:
            return 0, max(self._range(self._counts[value])[1] - 1, 0)
        op = self._graph.producer.get(value)
        if not op or op.body or any(v.type.dtype.kind == "float" for v in (value, *op.args)):
            return None
        if op.name == "const":
            return int(op.attr), int(op.attr)
        if op.name == "argument" and self._scalars is not None:
            return int(self._scalars[op.attr]), int(self._scalars[op.attr])
        if op.name not in (*_MONOTONIC, "floordiv", "mod") or value.type.dtype.kind == "bool":
            return None
        ranges = [self._range(arg) for arg in op.args]
        if op.name not in _MONOTONIC and ranges[1][0] <= 0:
            return None
        if op.name == "mod":
            return 0, ranges[1][1] - 1
        function: Callable[..., int] = _MONOTONIC.get(op.name, operator.floordiv)
        ends = [function(*corner) for corner in itertools.product(*ranges)]
        return min(ends), max(ends)


def _elements(op: Op) -> int:
    if op.name in ("index", "update"):
        return (op.result if op.name == "index" else op.args[1]).type.size
    return max(value.type.size for value in (*op.args, *op.results))


def plan_batches(graph: Graph, limits: Limits) -> dict[Op, Batching]:
    """The largest even batches that fit in memory and in one call. Outer loops choose first."""
    batchings: dict[Op, Batching] = {}
    in_order = Workload(graph, limits, {})

    def plan(block: Block, width: int) -> None:
        for loop in block.ops:
            if not loop.body:
                continue
            size, trips = 1, graph.trips(loop)
            if trips and (choices := own_parts(loop, graph)) is not None:
                parts = [min(each, default=None) for each in choices]
                size = min(trips, limits.batch_bytes // (width * _trip_bytes(loop.body, parts)))
                widths, work = (
                    range(width, width * size + 1, width),
                    partial(in_order.work, loop.body),
                )
                # If one trip may be too long, each call's scalars decide whether it is.
                size = bisect_right(widths, limits.work, key=work) or size
                if size > 1:
                    size = -(-trips // Batching(trips, size, parts).batches)
                    batchings[loop] = Batching(trips, size, parts)
            plan(loop.body, width * max(size, 1))

    plan(graph, 1)
    return batchings


def _trip_bytes(body: Block, parts: list[Part | None]) -> int:
    """What one trip of a batch holds: its copy or part of each carried value, and its own work."""
    held = {
        param: _bytes(param) // (param.type.lengths[part[0]] if part else 1)
        for param, part in zip(body.params[1:], parts, strict=True)
    }
    return sum(held.values()) + _peak_bytes(body, held) + 1


def _peak_bytes(block: Block, sizes: dict[Value, int]) -> int:
    """The most that the block's values take at once, were none of them fused away."""
    for op in block.ops:
        sizes |= {value: _bytes(value) for value in op.results}
        if op.name == "update":
            sizes[op.result] = sizes.get(op.args[0], sizes[op.result])
        elif op.body:
            for given, *taken in zip(op.args[1:], op.body.params[1:], op.results, strict=True):
                sizes |= dict.fromkeys(taken, sizes.get(given, _bytes(given)))
    own = {*block.params, *(value for op in block.ops for value in op.results)}
    peak, live = 0, set(block.results)
    for op in reversed(block.ops):
        live.update(reads(op), op.results)
        inside = _peak_bytes(op.body, sizes) if op.body else 0
        peak = max(peak, inside + sum(sizes.get(value, 0) for value in live & own))
        live.difference_update(op.results)
    return peak


def _bytes(value: Value) -> int:
    return value.type.size * value.type.dtype.storage.itemsize
