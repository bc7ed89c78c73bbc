"""Divides a program into compiled calls that are short enough for Ctrl-C to stop it.

Nothing can interrupt XLA. Most programs are one call, which the host does not wait for. A loop that
might run for long is a stage of its own: the host has it take some steps, waits, and goes on. If
even one step might be long, the host runs the loop, and its body is divided in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from dapsim.gpu import device, shortcuts
from dapsim.gpu.batches import Tallies
from dapsim.gpu.compiler import Compiled
from dapsim.gpu.translation import Translation
from dapsim.gpu.workload import Workload, plan_batches
from dapsim.ir import Block, Graph, Op, Value, reads


@dataclass(slots=True)
class Call:
    """A call of a program in progress."""

    scalars: Sequence[float]
    tallies: Array  # those that the device has counted
    host_tallies: NDArray[np.int64]  # the trips of the loops that the host runs


Values = dict[Value, Any]  # constants and arguments are on the host, and the rest on the device
Stage = Callable[[Call, Values], None]


class Plan:
    def __init__(self, graph: Graph, limits: device.Limits) -> None:
        self.graph = graph = shortcuts.taken(graph)
        self.batchings = batchings = plan_batches(graph, limits)
        self.zero = jax.device_put(np.uint32(0), device.find())
        self.workload = lru_cache(maxsize=16)(
            lambda scalars: Workload(graph, limits, batchings, scalars)
        )
        self._arguments = [op for op in graph.walk() if op.name == "argument"]
        self.stages = Stages(self, graph)

    def run(self, call: Call, planes: Sequence[Array]) -> list[Any]:
        values = {
            op.result: op.result.type.dtype.cast(call.scalars[op.attr]) for op in self._arguments
        }
        return self.stages.run(call, values, planes)

    def variables(self, wanted: Iterable[Value]) -> list[Value]:
        return [value for value in wanted if self.graph.constant(value) is None]

    def read(self, wanted: Iterable[Value], values: Values) -> list[Any]:
        return [
            values[value] if value in values else value.type.dtype.cast(self.graph.constant(value))
            for value in wanted
        ]


class Stages:
    """A block, as stretches that are each one compiled call, and the long loops between them."""

    def __init__(self, plan: Plan, block: Block) -> None:
        self._plan, self._block = plan, block
        ops = [op for op in block.ops if op.name not in ("const", "argument")]
        runs = [(long, [*run]) for long, run in groupby(ops, plan.workload(None).is_long)]
        self.stages: list[Stage] = []
        needed = set(block.results)
        for long, run in reversed(runs):
            if long:
                self.stages[:0] = [LongLoop(plan, loop) for loop in run]
            else:
                outputs = tuple(value for op in run for value in op.results if value in needed)
                self.stages[:0] = [Stretch(plan, Block((), tuple(run), outputs))]
            needed.update(*map(reads, run))

    def run(self, call: Call, outer: Values, params: Sequence[Any]) -> list[Any]:
        values = outer | dict(zip(self._block.params, params, strict=True))
        for stage in self.stages:
            stage(call, values)
        return self._plan.read(self._block.results, values)


class Stretch:
    def __init__(self, plan: Plan, block: Block) -> None:
        self._zero, self._outputs = plan.zero, block.results
        self._inputs = inputs = plan.variables(block.captures)

        def stretch(zero: Array, totals: Array, *given: Array) -> tuple[Array, ...]:
            values = dict(zip(inputs, given, strict=True))
            tallies = Translation(plan.graph, plan.batchings, zero).run(block.ops, values)
            return _added(totals, tallies), *(values[value] for value in block.results)

        self.compiled = Compiled(stretch)

    def __call__(self, call: Call, values: Values) -> None:
        given = [values[value] for value in self._inputs]
        call.tallies, *made = self.compiled(self._zero, call.tallies, *given)
        values.update(zip(self._outputs, made, strict=True))


class LongLoop:
    def __init__(self, plan: Plan, loop: Op) -> None:
        assert loop.body
        self._plan, self._loop, self._body = plan, loop, loop.body
        self._inputs = inputs = plan.variables(dict.fromkeys([loop.args[0], *loop.body.captures]))

        def some_steps(
            zero: Array, totals: Array, span: Array, carried: list[Array], *given: Array
        ) -> tuple[Array, Array, list[Array]]:
            translation = Translation(plan.graph, plan.batchings, zero)
            values = dict(zip(inputs, given, strict=True))
            last = translation.steps(loop, *translation.read(loop.args[:1], values))
            end = translation.advance(loop, values, carried, span[0], jnp.minimum(span[1], last))
            return _added(totals, end.tallies), end.stopped | (end.step >= last), end.carried

        self.compiled = Compiled(some_steps)

    def __call__(self, call: Call, values: Values) -> None:
        workload = self._plan.workload(tuple(call.scalars))
        carried = self._plan.read(self._loop.args[1:], values)
        if at_once := workload.steps_in_a_call(self._loop):
            carried = self._on_device(call, values, carried, workload.steps(self._loop), at_once)
        else:
            carried = self._on_host(call, values, carried)
        values.update(zip(self._loop.results, carried, strict=True))

    def _on_device(
        self, call: Call, values: Values, carried: list[Any], steps: int, at_once: int
    ) -> list[Any]:
        given = [values[value] for value in self._inputs]
        for start in range(0, steps, at_once):
            span = np.array([start, min(start + at_once, steps)], np.int64)
            call.tallies, ended, carried = self.compiled(
                self._plan.zero, call.tallies, span, carried, *given
            )
            if span[1] < steps and device.fetch(ended):
                break
        return carried

    def _on_host(self, call: Call, values: Values, carried: list[Any]) -> list[Any]:
        loop, tallied = self._loop, self._plan.graph.tallied
        [count] = self._plan.read(loop.args[:1], values)
        for trip in range(int(device.fetch(count))):
            counter = self._body.params[0].type.dtype.cast(trip)
            carried = self._body_stages.run(call, values, [counter, *carried])
            if loop in tallied:
                call.host_tallies[tallied.index(loop)] += 1
            device.wait([carried, call.tallies])  # so that no work piles up on the device
            if loop.attr and device.fetch(carried.pop()):
                break
        return carried

    @cached_property
    def _body_stages(self) -> Stages:
        return Stages(self._plan, self._body)


def _added(totals: Array, tallies: Tallies) -> Array:
    if not tallies:
        return totals
    none = jnp.zeros((), np.int64)
    return totals + jnp.stack([tallies.get(key, none) for key in range(len(totals))])
