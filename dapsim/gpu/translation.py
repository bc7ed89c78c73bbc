"""Turns the IR into JAX, by running it on the arrays that `jax.jit` traces."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dapsim.dtypes import RouteType
from dapsim.gpu import movement, shortcuts
from dapsim.gpu.arithmetic import Arithmetic
from dapsim.gpu.batches import Tallies, run_batch
from dapsim.gpu.workload import Batching
from dapsim.ir import COL, ELEMENTWISE, ROW, Block, Graph, Op, Value

Values = dict[Value, Array]

_EXCHANGED = {None: (-2, -1), ROW: (0, 1), COL: (0, 2)}


class Progress(NamedTuple):
    """A loop between two of its steps."""

    step: Array
    stopped: Array  # by `dap.until`
    carried: list[Array]
    tallies: Tallies


class Translation:
    def __init__(self, graph: Graph, batchings: dict[Op, Batching], zero: Array) -> None:
        self._graph, self._batchings, self._words = graph, batchings, Arithmetic(zero)
        self._tally_of = {op: key for key, op in enumerate(graph.tallied)}

    def run(self, ops: Iterable[Op], values: Values) -> Tallies:
        """Put the operations' results in `values`, and return what they tallied."""
        tallies: Tallies = {}
        for op in ops:
            args = self.read(op.args, values)
            if op.body:
                end = self.advance(op, values, args[1:], 0, self.steps(op, args[0]))
                values.update(zip(op.results, end.carried, strict=True))
                tallies |= end.tallies
            elif op.name == "activity":
                narrow = args[0].size < 2**31  # cards add 32 bits more quickly
                count = args[0].sum(dtype=np.int32 if narrow else np.int64)
                tallies[self._tally_of[op]] = count.astype(np.int64)
            elif op.name == "shortcut":
                for value, made in zip(op.results, shortcuts.evaluate(op.attr, args), strict=True):
                    values[value] = self._words.convert(made, value.type.dtype)
            elif op.name not in ("const", "argument"):
                values[op.result] = self._evaluate(op, args)
        return tallies

    def read(self, wanted: Iterable[Value], values: Values) -> list[Array]:
        """A constant is made where it is read, so that XLA sees it in every compiled call."""
        return [
            values[value]
            if (number := self._graph.constant(value)) is None
            else self._words.constant(number, value.type.dtype)
            for value in wanted
        ]

    def steps(self, loop: Op, count: Array) -> Array | int:
        return self._batchings[loop].batches if loop in self._batchings else count

    def advance(
        self, loop: Op, values: Values, carried: list[Array], start: Array | int, stop: Array | int
    ) -> Progress:
        """Take a loop's steps from `start` to `stop`, unless it ends before."""
        assert loop.body
        trip = partial(self._trip, loop.body, values)
        batching = self._batchings.get(loop)

        def goes_on(now: Progress) -> Array:
            return (now.step < stop) & ~now.stopped if loop.attr else now.step < stop

        def step(now: Progress) -> Progress:
            if batching:
                made, tallies = run_batch(loop, batching, trip, self._words, now.step, now.carried)
            else:
                made, tallies = trip(now.step, now.carried)
            stopped = made.pop() if loop.attr else now.stopped
            totals = {key: total + tallies[key] for key, total in now.tallies.items()}
            return Progress(now.step + 1, stopped, made, totals)

        inside = (self._tally_of[op] for op in loop.body.walk() if op in self._tally_of)
        first = jnp.asarray(start, loop.body.params[0].type.dtype.storage)
        nothing = dict.fromkeys(inside, jnp.zeros((), np.int64))
        begun = Progress(first, jnp.zeros((), bool), carried, nothing)
        once = isinstance(stop, int) and stop == 1
        end = step(begun) if once else lax.while_loop(goes_on, step, begun)
        if loop in self._tally_of:
            end.tallies[self._tally_of[loop]] = (end.step - first).astype(np.int64)
        return end

    def _trip(
        self, body: Block, outer: Values, counter: Array, carried: Sequence[Array]
    ) -> tuple[list[Array], Tallies]:
        values = outer | dict(zip(body.params, [counter, *carried], strict=True))
        tallies = self.run(body.ops, values)
        return self.read(body.results, values), tallies

    def _evaluate(self, op: Op, args: list[Array]) -> Array:
        """The IR's axes DEPTH, ROW and COL are NumPy's -3, -2 and -1: two less."""
        dtype, shape, attr = op.result.type.dtype, op.result.type.shape, op.attr
        match op.name:
            case "convert":
                return jnp.broadcast_to(self._words.convert(args[0], dtype), shape)
            case name if name in ELEMENTWISE:
                places = [attr] if name in ("shl", "shr") else []
                return jnp.broadcast_to(self._words.apply(name, dtype, *args, *places), shape)
            case "iota":
                return self._words.convert(lax.iota(np.int32, shape[attr - 2]), dtype).reshape(
                    shape
                )
            case "blank":
                return jnp.broadcast_to(self._words.constant(0, dtype), shape)
            case "shift":
                return movement.shift(args[0], attr[0] - 2, *attr[1:])
            case "move":
                route = op.args[1].type.dtype
                assert isinstance(route, RouteType)
                return movement.move(args[0], args[1], route)
            case "resize":
                return movement.resize(args[0], shape)
            case "stride":
                axis, start, step, repeat = attr
                return movement.stride(args[0], axis - 2, start, step, repeat, shape[axis - 2])
            case "transpose":
                return args[0].swapaxes(*_EXCHANGED[attr])
            case "reshape":
                return movement.reshape(args[0], shape)
            case "reduce":
                axes = (-2, -1) if attr[1] is None else (attr[1] - 2,)
                return self._words.reduce(attr[0], args[0], axes, dtype).reshape(shape)
            case "index":
                return movement.index(args[0], [axis - 2 for axis in attr], args[1:]).reshape(shape)
            case "update":
                return movement.update(args[0], args[1], [axis - 2 for axis in attr], args[2:])
        raise NotImplementedError(op.name)
