"""The bit engine: runs a program's microcode one instruction at a time, and counts them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.bits import port
from dapsim.bits.processor import Processor, Region
from dapsim.dtypes import RouteType
from dapsim.ir import Graph, Op, Type
from dapsim.machine import Machine, Mapping
from dapsim.micro.control import Order, Register
from dapsim.micro.layout import Layout
from dapsim.micro.lowering import lower
from dapsim.micro.memory import Buffer, View
from dapsim.micro.movement.highways import transferring
from dapsim.micro.program import Item, Loop, Probe, Step, Sweep
from dapsim.micro.words import decode, encode
from dapsim.routes import control_words


class BitEngine:
    def __init__(self, machine: Machine, mapping: Mapping) -> None:
        self.machine, self.mapping = machine, mapping
        self.processor = Processor(machine)
        self.control_cycles = 0  # of the control unit's own instructions
        self._peeked = 0

    @property
    def cycles(self) -> int:
        """The micro-instructions run so far, those of loading and reading included."""
        return self.processor.cycles + self.control_cycles - self._peeked

    def layout(self, type: Type) -> Layout:
        return Layout.of(type, self.machine, self.mapping)

    def load(self, type: Type, words: Callable[[], NDArray[Any]]) -> Region:
        layout, processor = self.layout(type), self.processor
        if isinstance(type.dtype, RouteType):
            patterns = control_words(np.atleast_2d(words()), type.dtype)
        else:
            patterns = encode(words(), type.dtype, self.machine.rounding)
        region = processor.hold(processor.find_room(layout.planes), layout.planes)
        processor.start(transferring(layout, loading=True), [0, region.address])
        processor.run(port=port.to_lines(patterns, layout).ravel())
        return region

    def read(self, type: Type, handle: Region) -> NDArray[Any]:
        layout = self.layout(type)
        lines = port.blank_lines(layout)
        self.processor.start(transferring(layout, loading=False), [0, handle.address])
        self.processor.run(port=lines.ravel())
        patterns = port.from_lines(lines, layout)
        if isinstance(type.dtype, RouteType):
            return _offsets(patterns, type.dtype).reshape(type.shape)
        return decode(patterns, type.dtype).reshape(type.shape)

    def peek(self, type: Type, handle: Region) -> NDArray[Any]:
        """The simulator's own look at a plane, which is no part of the machine's work."""
        before = self.cycles
        words = self.read(type, handle)
        self._peeked += self.cycles - before
        return words

    def prepare(self, graph: Graph) -> BitRunner:
        return BitRunner(self, graph)


def _offsets(controls: NDArray[np.uint64], route: RouteType) -> NDArray[np.int32]:
    """How far the stages take each element. A path ends where it leaves a planar edge."""
    axis = route.axis - 2
    length, start = controls.shape[axis], np.indices(controls.shape)[axis]
    offsets = np.zeros(controls.shape, np.int32)
    for stage, step in reversed(list(enumerate(route.steps))):
        position = start + offsets
        inside = route.cyclic or length == 1 or (position >= 0) & (position < length)
        takes = np.take_along_axis(controls, position % length, axis) >> stage & 1 != 0
        offsets += step * (takes & inside)
    return offsets


class BitRunner:
    def __init__(self, engine: BitEngine, graph: Graph) -> None:
        self.engine, self.graph = engine, graph
        self.program = lower(graph, engine.machine, engine.mapping)
        self.tallies = np.zeros(len(graph.tallied), np.int64)
        self.occupied = {
            op: engine.processor.pack(port.occupied(engine.layout(op.args[0].type)))
            for op in graph.tallied
            if op.name == "activity"
        }

    def __call__(self, planes: Sequence[Region], scalars: Sequence[float]) -> list[Region]:
        run = Execution(self, planes, scalars)
        for item in run.steps(self.program.items):
            if isinstance(item, Order):
                self.engine.control_cycles += item.cycles
            else:
                self.engine.processor.run()
        self.tallies += np.array([run.counts[op] for op in self.graph.tallied], np.int64)
        return run.results()


class Execution:
    """The control unit's part in one call: its own instructions, routines and loops."""

    def __init__(
        self, runner: BitRunner, planes: Sequence[Region], scalars: Sequence[float]
    ) -> None:
        self.runner, self.scalars = runner, scalars
        self.program, self.processor = runner.program, runner.engine.processor
        self.counts: Counter[Op] = Counter()
        self.registers: dict[Register, int] = {}
        self.workspace = self.processor.find_room(self.program.workspace_bits)
        self.regions = dict(zip(self.program.params, planes, strict=True))

    def address(self, buffer: Buffer, start: int = 0) -> int:
        region = self.regions.get(buffer)
        return start + (region.address if region else self.workspace + buffer.offset)

    def locate(self, view: View, plane: int = 0) -> int:
        buffer, start = view.locate(plane)
        if view.moved and buffer is view.buffer:
            start += sum(self.registers[register] for register in view.moved)
        return self.address(buffer, start)

    def scalar(self, source: int | Register | None) -> int:
        if isinstance(source, Register):
            return self.registers[source]
        return self.processor.number if source is None else source

    def steps(self, items: Sequence[Item], plane: int = 0) -> Iterator[Step | Order]:
        """Each step, started. The caller runs it to its end before asking for the next."""
        processor = self.processor
        for item in items:
            if isinstance(item, Loop):
                yield from self._loop(item)
            elif isinstance(item, Sweep):
                for each in range(item.depth):
                    yield from self.steps(item.body, each)
            elif isinstance(item, Order):
                yield item
                self.registers[item.out] = item.result(self.registers, self.scalars)
            elif isinstance(item, Probe):
                occupied = self.runner.occupied[item.op]
                mask = processor.store[self.locate(item.mask) :][: len(occupied)]
                self.counts[item.op] += int(np.bitwise_count(mask & occupied).sum())
            else:
                if item.number:
                    processor.number = self.registers[item.number] % (1 << 64)
                elif item.op.name == "argument":
                    word, rounding = item.op.result.type.dtype, self.runner.engine.machine.rounding
                    processor.number = int(encode(self.scalars[item.op.attr], word, rounding))
                operands = (self.locate(view, plane) for view in item.operands)
                processor.start(item.routine, [self.address(self.program.scratch), *operands])
                yield item

    def _loop(self, loop: Loop) -> Iterator[Step | Order]:
        trips = self.scalar(loop.trips)
        if loop.trips is None:
            trips = int(loop.op.args[0].type.dtype.cast(trips))
        for trip in range(trips):
            self.counts[loop.op] += 1
            self.registers[loop.counter] = trip
            yield from self.steps(loop.body)
            if self.scalar(loop.flag):
                break

    def results(self) -> list[Region]:
        for buffer in self.program.results:
            if buffer not in self.regions:
                self.regions[buffer] = self.processor.hold(self.address(buffer), buffer.bits)
        return [self.regions[buffer] for buffer in self.program.results]
