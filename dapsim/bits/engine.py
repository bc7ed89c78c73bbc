"""The bit engine: runs a program's microcode one instruction at a time, and counts them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.bits import port
from dapsim.bits.control import ControlCode
from dapsim.bits.processor import Processor, Region
from dapsim.dtypes import RouteType
from dapsim.ir import Graph, Type
from dapsim.machine import Machine, Mapping
from dapsim.micro.control import Register
from dapsim.micro.layout import Layout
from dapsim.micro.lowering import lower
from dapsim.micro.memory import Buffer
from dapsim.micro.movement.highways import transferring
from dapsim.micro.words import decode, encode
from dapsim.routes import control_words

_lowered = lru_cache(16)(lower)  # sweeps and scenarios run one program on many arrays


class BitEngine:
    def __init__(self, machine: Machine, mapping: Mapping) -> None:
        self.machine, self.mapping = machine, mapping
        self.processor = Processor(machine)
        self._peeked = 0

    @property
    def cycles(self) -> int:
        """The micro-instructions run so far, those of loading and reading included."""
        return self.processor.cycles - self._peeked

    def layout(self, type: Type) -> Layout:
        return Layout.of(type, self.machine, self.mapping)

    def load(self, type: Type, words: Callable[[], NDArray[Any]]) -> Region:
        layout, processor = self.layout(type), self.processor
        if isinstance(type.dtype, RouteType):
            patterns = control_words(np.atleast_2d(words()), type.dtype)
        else:
            patterns = encode(words(), type.dtype, self.machine.rounding)
        region = processor.hold(processor.find_room(layout.planes), layout.planes)
        processor.transfer(
            transferring(layout, loading=True), region, port.to_lines(patterns, layout)
        )
        return region

    def read(self, type: Type, handle: Region) -> NDArray[Any]:
        layout = self.layout(type)
        lines = port.blank_lines(layout)
        self.processor.transfer(transferring(layout, loading=False), handle, lines)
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
    def __init__(self, engine: BitEngine, graph: Graph, stepping: bool = False) -> None:
        self.engine, self.graph = engine, graph
        self.program = _lowered(graph, engine.machine, engine.mapping)
        self.tallies = np.zeros(len(graph.tallied), np.int64)
        occupied = {
            op: engine.processor.pack(port.occupied(engine.layout(op.args[0].type)))
            for op in graph.tallied
            if op.name == "activity"
        }
        self.control = ControlCode(self.program, engine.machine.rounding, occupied, stepping)

    def __call__(self, planes: Sequence[Region], scalars: Sequence[float]) -> list[Region]:
        run = Execution(self, planes, scalars)
        self.engine.processor.run()
        counts = [self.control.tally(run.memory, op) for op in self.graph.tallied]
        self.tallies += np.array(counts, np.int64)
        return run.results()


class Execution:
    """One call, which the processor is ready to run, and where its values lie."""

    def __init__(
        self, runner: BitRunner, planes: Sequence[Region], scalars: Sequence[float]
    ) -> None:
        self.runner, self.program, self.processor = runner, runner.program, runner.engine.processor
        self.workspace = self.processor.find_room(self.program.workspace_bits)
        self.regions = dict(zip(self.program.params, planes, strict=True))
        addresses = [self.workspace, *(region.address for region in planes)]
        self.memory = runner.control.memory(addresses, scalars)
        self.processor.start(runner.control.code, self.memory)

    @property
    def registers(self) -> dict[Register, int]:
        """Those of the control unit's registers that have been set."""
        return self.runner.control.registers(self.memory)

    def address(self, buffer: Buffer) -> int:
        region = self.regions.get(buffer)
        return region.address if region else self.workspace + buffer.offset

    def results(self) -> list[Region]:
        for buffer in self.program.results:
            if buffer not in self.regions:
                self.regions[buffer] = self.processor.hold(self.address(buffer), buffer.bits)
        return [self.regions[buffer] for buffer in self.program.results]
