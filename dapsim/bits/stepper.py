"""Runs a program one micro-instruction at a time, with the registers and the store open to view."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dapsim.analysis.drawing import CORNER, MAX_FRAMES, Camera, Drawing, Frame, Window
from dapsim.analysis.names import traced_with_names
from dapsim.array import Array
from dapsim.bits.engine import BitEngine, BitRunner, Execution
from dapsim.errors import InputError
from dapsim.ir import Place
from dapsim.language.program import Program
from dapsim.language.rules import unfolded
from dapsim.micro.control import Order
from dapsim.micro.isa import Source
from dapsim.micro.listing import spell
from dapsim.micro.program import Step


class Stepper:
    """One call of a program, on a private copy of its planes, so that the array's ledger is left
    alone. The array may use the fast engine or the bit engine."""

    def __init__(self, array: Array, program: Program[..., Any], *args: Any, **kwargs: Any):
        call = program.gather(args, kwargs)
        traced, self._names = traced_with_names(program, call, array.machine.edges)
        self._graph, self._results, _ = traced
        self._engine = BitEngine(array.machine, array.mapping)
        self._processor = self._engine.processor
        planes = [self._engine.load(plane.label.held, plane.peek_held) for plane in call.planes]
        runner = BitRunner(self._engine, self._graph, stepping=True)
        self._run = Execution(runner, planes, call.scalars)
        self._start, self._ended = self._engine.cycles, False
        self.step(0)

    def step(self, cycles: int = 1) -> None:
        """Run this many cycles, or all that are left."""
        if cycles < 0:
            raise InputError("a program cannot run backward: make a new Stepper")
        self._ended = self._ended or self._processor.run(min(cycles, sys.maxsize))

    @property
    def _step(self) -> Step | Order | None:
        """The part of the program that the next instruction belongs to."""
        return None if self._ended else self._processor.upcoming()[0][0].source

    def finish(self) -> Any:
        """Run to the end, and give what the program returns with its planes as NumPy arrays."""
        self.step(sys.maxsize)
        results = zip(self._graph.results, self._run.results(), strict=True)
        arrays: Iterator[Any] = (self._engine.peek(value.type, region) for value, region in results)
        return self._results.fill(lambda type: cast(Any, unfolded(next(arrays), type)))

    @property
    def cycles(self) -> int:
        return self._engine.cycles - self._start

    @property
    def instruction(self) -> str | None:
        """The next instruction, with its planes' addresses, or None at the end."""
        if self._ended:
            return None
        (*_, part), bases = self._processor.upcoming()
        if isinstance(part.source, Order):
            return str(part.source)
        return spell(part.source, lambda address: bases[address.base] + address.offset)

    @property
    def place(self) -> Place | None:
        """The line of the program that the next instruction belongs to."""
        return step.op.place if (step := self._step) else None

    def draw(self, pes: Window = CORNER) -> Drawing:
        """The registers and the named planes as they are now, in some rows and columns of PEs."""
        return self.animate(0, pes=pes)

    def animate(self, cycles: int = 500, every: int = 1, pes: Window = CORNER) -> Drawing:
        """Run this many cycles, or all that are left, with a frame after each `every` of them."""
        if cycles < 0 or every < 1 or cycles > every * MAX_FRAMES:
            raise InputError(
                f"an animation has up to {MAX_FRAMES:,} frames: give every of 1 or more, and "
                f"cycles from 0 to {MAX_FRAMES:,} times that"
            )
        camera, stop = Camera(self._run, self._names, pes), self.cycles + cycles

        def frame() -> Frame:
            return camera.frame(self.cycles, self._step, self.instruction, self.place)

        frames = [frame()]
        while not self._ended and self.cycles < stop:
            self.step(min(every, stop - self.cycles))
            frames.append(frame())
        return Drawing(self._graph.name, camera.pes, frames)

    def _repr_html_(self) -> str:
        return self.draw()._repr_html_()

    @property
    def registers(self) -> dict[str, int]:
        """Those of the control unit's registers that have been set."""
        return {str(register): number for register, number in self._run.registers.items()}

    @property
    def q(self) -> NDArray[np.bool_]:
        return self._processor.register(Source.Q)

    @property
    def c(self) -> NDArray[np.bool_]:
        return self._processor.register(Source.C)

    @property
    def a(self) -> NDArray[np.bool_]:
        return self._processor.register(Source.A)

    def plane(self, address: int) -> NDArray[np.bool_]:
        """One bit of every PE's store."""
        store = self._processor.store
        if not 0 <= address < len(store):
            raise InputError(f"this program uses addresses 0 to {len(store) - 1}, not {address}")
        return self._processor.unpack(store[address])
