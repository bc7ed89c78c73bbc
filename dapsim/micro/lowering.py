"""From the IR to a control program: routines, the buffers that they work on, and loops.

The costs are this program's lengths, and the bit engine runs it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import Literal, NamedTuple

from dapsim.dtypes import RouteType
from dapsim.errors import ProgramError
from dapsim.ir import DEPTH, ELEMENTWISE, Block, Graph, Op, Value, reads
from dapsim.machine import Machine, Mapping
from dapsim.micro import highways, memory, moves
from dapsim.micro.assembler import clearing, copying, repeat
from dapsim.micro.isa import Routine
from dapsim.micro.layout import Layout
from dapsim.micro.memory import Buffer
from dapsim.micro.reductions import reducing
from dapsim.micro.words import IN_PLACE, Input, encode, word_routine

Kind = Literal["arithmetic", "communication", "broadcast", "reduction", "I/O"]

MAX_LENGTH = 1 << 20  # of a row or a column whose elements must be routed one by one


class Step(NamedTuple):
    op: Op
    kind: Kind
    routine: Routine
    operands: tuple[Buffer, ...]
    layout: Layout  # of the value that it works through
    per_trip: bool = False  # it is a loop's own work, done on each trip


class Probe(NamedTuple):
    """The simulator counts a mask's true elements. The machine does nothing."""

    op: Op
    mask: Buffer


class Loop(NamedTuple):
    """N holds the count on entry unless that is fixed, and the trip's number as the body starts.

    The body of a loop that can stop early ends with its flag in N.
    """

    op: Op
    trips: int | None
    body: tuple[Item, ...]


Item = Step | Probe | Loop


@dataclass(frozen=True)
class Microprogram:
    items: tuple[Item, ...]
    params: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    buffers: tuple[Buffer, ...]  # all but the params, with offsets into the workspace
    scratch: Buffer  # for the routines' own use
    workspace_bits: int

    def steps(self, items: Sequence[Item] | None = None) -> Iterator[Step]:
        for item in self.items if items is None else items:
            if isinstance(item, Loop):
                yield from self.steps(item.body)
            elif isinstance(item, Step):
                yield item


def lower(graph: Graph, machine: Machine, mapping: Mapping) -> Microprogram:
    lowering = _Lowering(graph, machine, mapping)
    params = tuple(Buffer("a parameter", 0, 0, 0) for _ in graph.params)
    lowering.homes.update(zip(graph.params, params, strict=True))
    items = _Block(lowering, graph).lowered()
    results = tuple(lowering.homes[value] for value in graph.results)
    lowering.touch(results)
    scratch = Buffer("scratch for microcode", lowering.scratch_bits, 0, lowering.clock)
    buffers = (*lowering.buffers, scratch)
    return Microprogram(tuple(items), params, results, buffers, scratch, memory.place(buffers))


class _Lowering:
    """What all of a program's blocks share."""

    def __init__(self, graph: Graph, machine: Machine, mapping: Mapping) -> None:
        self.graph, self.machine, self.mapping = graph, machine, mapping
        self.homes: dict[Value, Buffer] = {}
        self.buffers: list[Buffer] = []
        self.clock = 0
        self.scratch_bits = 0
        # The values that need planes. Any other constant travels in the instructions.
        self.stored = set(graph.results)
        for op in graph.walk():
            carried = op.args[1:] + op.body.results if op.body else ()
            self.stored.update(carried or op.args[: _stored_args(op)])
        self.read = {value for op in graph.walk() for value in op.args} | self.stored

    def layout(self, value: Value) -> Layout:
        return Layout.of(value.type, self.machine, self.mapping)

    def allocate(self, value: Value, op: Op) -> Buffer:
        name = f"{value.type} made at {PurePath(op.place.file).name}:{op.place.line}"
        self.buffers.append(Buffer(name, self.layout(value).planes, self.clock, self.clock))
        return self.buffers[-1]

    def touch(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            buffer.last = self.clock


def _stored_args(op: Op) -> int:
    """How many of an operation's leading operands must be in the store even if constant."""
    return 0 if op.name in ELEMENTWISE or op.body else 2 if op.name in ("update", "move") else 1


class _Block:
    """Lowers one block. A result takes over a buffer whose value has died, where it can."""

    def __init__(self, lowering: _Lowering, block: Block, carried: Sequence[Buffer] = ()) -> None:
        self.shared, self.block, self.homes = lowering, block, lowering.homes
        self.items: list[Item] = []
        self.position = 0
        self.last_use = {value: k for k, op in enumerate(block.ops) for value in reads(op)}
        self.last_use.update(dict.fromkeys(block.results, len(block.ops)))
        self.tenants: dict[Buffer, Value] = {}  # of the buffers that this block may write
        self.wanted = dict(zip(block.results, carried, strict=False))
        for param, buffer in zip(block.params[1:], carried, strict=False):
            self.settle(param, buffer)

    def lowered(self) -> list[Item]:
        for position, op in enumerate(self.block.ops):
            self.position = position
            self.shared.clock += 1
            if op.body:
                self.loop(op, op.body)
            elif op.name == "activity":
                self.items.append(Probe(op, self.homes[op.args[0]]))
            elif op.name == "shortcut":
                continue
            elif op.name in ELEMENTWISE:
                self.elementwise(op, op.name, op.args)
            elif op.name != "const":
                self.other(op)
            elif op.result in self.shared.stored:
                self.elementwise(op, "broadcast", op.results)
            used = (*reads(op), *op.results)
            self.shared.touch([self.homes[value] for value in used if value in self.homes])
        return self.items

    def settle(self, value: Value, buffer: Buffer) -> Buffer:
        self.homes[value], self.tenants[buffer] = buffer, value
        return buffer

    def claim(self, op: Op, result: Value, reusable: Sequence[Value] = ()) -> Buffer:
        """A home for a result: the one that its loop carries it in, a dead operand's, or new."""
        dying = [
            self.homes[value]
            for value in reusable
            if value.type == result.type
            and self.last_use[value] == self.position
            and value in self.homes
            and self.tenants.get(self.homes[value]) is value
        ]
        wanted = self.wanted.get(result)
        if wanted and (wanted in dying or self.is_free(wanted)):
            return self.settle(result, wanted)
        return self.settle(result, dying[0] if dying else self.shared.allocate(result, op))

    def is_free(self, buffer: Buffer) -> bool:
        tenant = self.tenants[buffer]
        made_now = tenant in self.block.ops[self.position].results
        return not made_now and self.last_use.get(tenant, -1) < self.position

    def inherit(self, op: Op, result: Value, old: Value, reusable: bool = True) -> Buffer:
        """A home for a result that starts as `old`, which is copied only if it lives on."""
        buffer = self.claim(op, result, [old] if reusable else [])
        if buffer is not self.homes[old]:
            self.copy(op, old, buffer, self.homes[old])
        return buffer

    def copy(self, op: Op, value: Value, to: Buffer, source: Buffer, trip: bool = False) -> None:
        routine = copying(self.shared.layout(value).planes)
        self.emit(op, "arithmetic", routine, (to, source), value, trip)

    def emit(
        self,
        op: Op,
        kind: Kind,
        routine: Routine,
        operands: Sequence[Buffer],
        value: Value,
        per_trip: bool = False,
    ) -> None:
        shared = self.shared
        shared.scratch_bits = max(shared.scratch_bits, routine.scratch_bits)
        shared.touch(operands)
        self.items.append(Step(op, kind, routine, (*operands,), shared.layout(value), per_trip))

    def elementwise(self, op: Op, name: str, args: Sequence[Value]) -> None:
        shared, rounding = self.shared, self.shared.machine.rounding
        out = self.claim(op, op.result, [args[k] for k in IN_PLACE.get(name, ())])
        inputs, stored = [], [op.result]
        for value in args:
            dtype, number = value.type.dtype, shared.graph.constant(value)
            if number is not None:
                inputs.append(Input(dtype, int(encode(number, dtype, rounding))))
            else:
                inputs.append(Input(dtype, overwritten=self.homes[value] is out))
                stored += [] if inputs[-1].overwritten else [value]
        places = op.attr if name in ("shl", "shr") else None
        routine = word_routine(name, op.result.type.dtype, (*inputs,), rounding, places)
        routine = _each_word(routine, (*map(shared.layout, stored),))
        kind: Kind = "broadcast" if name == "broadcast" else "arithmetic"
        self.emit(op, kind, routine, [self.homes[value] for value in stored], op.result)

    def other(self, op: Op) -> None:
        shared, result = self.shared, op.result
        new, *old = map(shared.layout, (result, *op.args))
        if max(axis.length for layout in (new, *old) for axis in layout.axes) > MAX_LENGTH:
            raise ProgramError(
                f"{op.place}: {op.name} takes up to {MAX_LENGTH:,} rows or columns: "
                "fold the data into a squarer plane"
            )
        args = op.args
        kind: Kind = "communication"
        match op.name:
            case "argument":
                kind, routine = "broadcast", highways.announcing(new.bits)
            case "iota":
                kind, routine = "broadcast", highways.counting(new, op.attr)
            case "blank":
                kind, routine = "arithmetic", clearing(new.planes)
            case "shift":
                routine = moves.shifting(new, *op.attr)
            case "move":
                routine = moves.moving(new, old[1], args[1].type.dtype)
            case "resize":
                routine = moves.resizing(new, old[0])
            case "transpose":
                routine = moves.transposing(new, old[0])
            case "reduce":
                name, axis = op.attr
                dtypes, rounding = (result.type.dtype, args[0].type.dtype), shared.machine.rounding
                kind, routine = "reduction", reducing(name, *dtypes, old[0], axis, rounding)
            case "index" | "update":
                _check_route(op)
                planes, numbers = args[: -len(op.attr)], args[-len(op.attr) :]
                indices = (*zip(op.attr, map(shared.graph.constant, numbers), strict=True),)
                args = (*planes, *(n for n in numbers if shared.graph.constant(n) is None))
                kind = "arithmetic" if op.attr == (DEPTH,) else "broadcast"
                build = highways.indexing if op.name == "index" else highways.updating
                routine = build(new, old[len(planes) - 1], indices)
        if op.name in ("move", "update"):
            out, args = self.inherit(op, result, args[0]), args[1:]
        else:
            out = self.claim(op, result)
        worked = args[0] if op.name in ("reduce", "update") else result
        self.emit(op, kind, routine, [out, *(self.homes[value] for value in args)], worked)

    def loop(self, op: Op, body: Block) -> None:
        shared, count = self.shared, op.args[0]
        if (fixed := shared.graph.constant(count)) is None:
            self.emit(
                op, "reduction", highways.reading(count.type.dtype.bits), [self.homes[count]], count
            )
        carried = [
            self.inherit(op, result, initial, reads(op).count(initial) == 1)
            for result, initial in zip(op.results, op.args[1:], strict=True)
        ]
        inner, counter = _Block(shared, body, carried), body.params[0]
        if counter in shared.read:
            home = inner.settle(counter, shared.allocate(counter, op))
            inner.emit(
                op, "broadcast", highways.announcing(counter.type.dtype.bits), [home], counter, True
            )
        inner.lowered()
        shared.clock += 1
        if op.attr:
            flag = body.results[-1]
            inner.emit(op, "reduction", highways.reading(1), [self.homes[flag]], flag, True)
        inner.carry(op, carried)
        self.items.append(Loop(op, fixed, (*inner.items,)))

    def carry(self, op: Op, carried: Sequence[Buffer]) -> None:
        """End a trip: copy home the values that were made elsewhere, as if all at once."""
        strays = {
            home: value
            for home, value in zip(carried, self.block.results, strict=False)
            if self.homes[value] is not home
        }
        sources = {home: self.homes[value] for home, value in strays.items()}
        for home, value in strays.items():
            if sources[home] in strays:
                sources[home] = self.shared.allocate(value, op)
                self.copy(op, value, sources[home], self.homes[value], True)
        for home, value in strays.items():
            self.copy(op, value, home, sources[home], True)


@lru_cache(1024)
def _each_word(routine: Routine, layouts: tuple[Layout, ...]) -> Routine:
    for axis in (1, 0):
        strides = [layout.stride(axis) for layout in layouts]
        routine = repeat(routine, layouts[0].axes[axis].words, strides)
    return routine


def _check_route(op: Op) -> None:
    type = op.args[0].type
    route = type.dtype
    if isinstance(route, RouteType) and route.axis in op.attr and type.extent[route.axis] > 1:
        raise ProgramError(
            f"{op.place}: a route's stages depend on its whole line, so it cannot be indexed "
            "along its own axis: load that part as a route of its own"
        )
