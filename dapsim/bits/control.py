"""Decodes a whole program for the interpreter: its loops, its scalar work and its calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dapsim.bits.code import ROW_BYTES, Code, Kind, Part, Row, decoded, packed
from dapsim.dtypes import DType, int64
from dapsim.ir import Op
from dapsim.machine import Rounding
from dapsim.micro.control import Order, Register
from dapsim.micro.memory import Buffer, View
from dapsim.micro.program import Item, Loop, Microprogram, Probe, Step, Sweep
from dapsim.micro.words import encode

# An ORDER row picks one of these. Its number is doubled, plus one if its operands are unsigned.
OPERATIONS = (
    *("convert", "add", "sub", "mul", "floordiv", "mod", "min", "max", "neg", "abs"),
    *("and", "or", "xor", "not", "shl", "shr", "lt", "le", "eq", "ne", "where"),
)
_ALIASES = {"argument": "convert", "address": "mul"}

N = 0  # its place in the control unit's memory
_WORKSPACE = "workspace"
_SIGN = 1 << 63


class ControlCode:
    """A program's code, and the control unit's memory as each call finds it.

    That memory has a slot for each register, constant, tally and argument, and for the address of
    each parameter and of the workspace. A slot is two words: its number, and whether it was set.
    """

    def __init__(
        self,
        program: Microprogram,
        rounding: Rounding,
        occupied: Mapping[Op, NDArray[np.uint64]],
        stepping: bool,
    ) -> None:
        self._scratch, self._rounding = View(program.scratch, 0, [0]), rounding
        self._occupied, self._stepping = occupied, stepping
        self._words: list[int] = []
        self._slots: dict[Hashable, int] = {}
        self._slot(None)  # N
        self._arguments: dict[int, Callable[[Sequence[float]], int]] = {}
        ranges = program.plan.ranges
        self._unsigned = {
            register
            for value, register in program.registers.items()
            if value in ranges and ranges[value][1] >= _SIGN
        }
        self._params = set(program.params)
        self._bases = [self._slot(owner) for owner in (_WORKSPACE, *program.params)]
        self.code = Code(self._parts(program.items))
        self._initial = np.array([word % (1 << 64) for word in self._words], np.uint64)

    def memory(self, addresses: Sequence[int], scalars: Sequence[float]) -> NDArray[np.uint64]:
        """For one call. The addresses are the workspace's and the parameters'."""
        memory = self._initial.copy()
        memory[self._bases] = addresses
        for slot, argument in self._arguments.items():
            memory[slot] = argument(scalars) % (1 << 64)
        return memory

    def tally(self, memory: NDArray[np.uint64], op: Op) -> int:
        """A loop's trips, or the true elements of a mask."""
        return int(memory[self._slots[op]]) if op in self._slots else 0

    def registers(self, memory: NDArray[np.uint64]) -> dict[Register, int]:
        """Those that have been set."""
        return {
            name: int((memory if name in self._unsigned else memory.view(np.int64))[slot])
            for name, slot in self._slots.items()
            if isinstance(name, Register) and memory[slot + 1]
        }

    def _slot(self, name: Hashable) -> int:
        """An integer names a constant, and None names N. Any other slot starts as 0."""
        if name not in self._slots:
            self._slots[name] = len(self._words)
            self._words += name if isinstance(name, int) else 0, 0
        return self._slots[name]

    def _argument(self, value: Callable[[Sequence[float]], int]) -> Hashable:
        self._arguments[self._slot(value)] = value
        return value

    def _order(self, name: str, out: Hashable, *args: Hashable, dtype: DType = int64) -> Row:
        unsigned = any(x >= _SIGN if isinstance(x, int) else x in self._unsigned for x in args)
        operation = 2 * OPERATIONS.index(_ALIASES.get(name, name)) + unsigned
        slots = map(self._slot, (out, *args, 0, 0)[:4])
        return Kind.ORDER, operation, *slots, int(dtype.min), (1 << dtype.bits) - 1

    def _parts(self, items: Sequence[Item], sweep: Sweep | None = None) -> Iterator[Part]:
        for item in items:
            if isinstance(item, Loop):
                yield from self._loop(item)
            elif isinstance(item, Sweep):
                yield from self._repeated(Sweep, item.depth, [*self._parts(item.body, item)])
            elif isinstance(item, Order):
                yield self._scalar_work(item)
            elif isinstance(item, Probe):
                occupied = self._occupied[item.op]
                count = Kind.COUNT, self._slot(item.op), occupied.ctypes.data, len(occupied)
                yield Part(item, packed([*self._point(1, item.mask), count]))
            else:
                yield self._step(item, sweep.depth if sweep else 1)

    def _scalar_work(self, order: Order) -> Part:
        operands: Sequence[Hashable] = order.operands
        if order.name == "argument":
            operands = [self._argument(lambda scalars: int(scalars[order.op.attr]))]
        waits = packed([(Kind.WAIT,)], 1) * (order.cycles - 1)
        row = self._order(order.name, order.out, *operands, dtype=order.dtype)
        return Part(order, waits + packed([row], 1))

    def _step(self, step: Step, depth: int) -> Part:
        rows: list[Row] = []
        number: Hashable = step.number
        if not number and step.op.name == "argument":
            word, rounding = step.op.result.type.dtype, self._rounding
            number = self._argument(lambda given: int(encode(given[step.op.attr], word, rounding)))
        if number:
            rows.append(self._order("convert", None, number))
        for base, view in enumerate((self._scratch, *step.operands), 1):
            rows += self._point(base, view, depth)
        callee = decoded(step.routine, self._stepping)
        return Part(step, packed([*rows, (Kind.CALL, callee.address, 1, 0)]), callee)

    def _point(self, base: int, view: View, depth: int = 1) -> Iterator[Row]:
        """Set a base register from a table, which has a slot and an offset for each plane."""

        def owner(buffer: Buffer) -> Hashable:
            return buffer if buffer in self._params else _WORKSPACE

        owners = {buffer: owner(buffer) for buffer in view.buffers}
        for register in view.moved:
            yield self._order("add", "moved", owners[view.buffer], register)
            owners[view.buffer] = "moved"
        slots = {buffer: self._slot(name) for buffer, name in owners.items()}
        planes = depth if len(view.starts) > 1 else 1
        counter = self._slot(Sweep if planes > 1 else 0)
        yield Kind.POINT, base, len(self._words), counter
        for buffer, start in map(view.locate, range(planes)):
            self._words += slots[buffer], buffer.offset + start

    def _loop(self, loop: Loop) -> Iterator[Part]:
        done, trips = (loop.op, "done"), (loop.op, "trips")
        dtype = loop.op.args[0].type.dtype if loop.trips is None else int64
        rows = [self._order("convert", trips, loop.trips, dtype=dtype)]
        if loop.op.args[0].type.dtype.min < 0:
            rows.append(self._order("max", trips, trips, 0))
        yield Part(loop, packed(rows))
        start = self._order("convert", loop.counter, done), self._order("add", loop.op, loop.op, 1)
        body = [Part(loop, packed(start)), *self._parts(loop.body)]
        yield from self._repeated(done, trips, body, loop.flag)

    def _repeated(
        self, done: Hashable, trips: Hashable, body: list[Part], flag: Hashable = 0
    ) -> Iterator[Part]:
        """Run `body` until the slot `done` has counted up to `trips`, or `flag` is true."""
        length = sum(len(part.rows) for part in body)
        leave = Kind.JUMP, length + 2 * ROW_BYTES, self._slot(done), self._slot(trips)
        again = Kind.JUMP, -length - 3 * ROW_BYTES, self._slot(flag), self._slot(0)
        yield Part(None, packed([self._order("convert", done, 0), leave]))
        yield from body
        yield Part(None, packed([self._order("add", done, done, 1), again]))
