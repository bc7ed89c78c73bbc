"""From the IR to a control program: routines, the buffers that they work on, and loops.

The costs are this program's lengths, and the bit engine runs it.
"""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

from dapsim.dtypes import RouteType, boolean, int64
from dapsim.errors import ProgramError
from dapsim.ir import COL, DEPTH, ELEMENTWISE, ROW, Block, Graph, Op, Type, Value, reads
from dapsim.machine import Machine, Mapping
from dapsim.micro import memory
from dapsim.micro.assembler import clearing, copying, repeat
from dapsim.micro.control import Order, Register, duration
from dapsim.micro.isa import Routine
from dapsim.micro.layout import Layout
from dapsim.micro.memory import Buffer, View
from dapsim.micro.movement import highways, links
from dapsim.micro.movement.corners import corners
from dapsim.micro.movement.reshapes import reshaping
from dapsim.micro.movement.strides import striding
from dapsim.micro.pe.own import find
from dapsim.micro.pe.packing import packed
from dapsim.micro.program import Item, Kind, Loop, Microprogram, Probe, Step
from dapsim.micro.reductions import reducing
from dapsim.micro.sweeps import swept
from dapsim.micro.words import IN_PLACE, Input, encode, word_routine
from dapsim.tuning.plan import Plan
from dapsim.tuning.ranges import shortest

MAX_LENGTH = 1 << 20  # of an axis whose elements must be routed one by one


@contextmanager
def _uncollected() -> Iterator[None]:
    """Microcode is very many small tuples, which Python's collector would search in vain."""
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()


@_uncollected()
def lower(graph: Graph, machine: Machine, mapping: Mapping) -> Microprogram:
    plan = Plan(graph, {routine.operation for routine in machine.routines})
    lowering = _Lowering(plan, machine, mapping)
    for value in graph.params:
        buffer = Buffer("a parameter", lowering.layout(value).planes, 0, 0)
        lowering.homes[value] = View.of(buffer, value.type.depth)
    items = _Block(lowering, lowering.graph).lowered()
    lowering.touch(lowering.homes[value] for value in graph.results)
    params, results = (
        tuple(lowering.homes[value].buffer for value in values)
        for values in (graph.params, graph.results)
    )
    scratch = Buffer("scratch for microcode", lowering.scratch_bits, 0, lowering.clock)
    program, buffers = swept(items, results), (*lowering.buffers, scratch)
    return Microprogram(
        program,
        params,
        results,
        buffers,
        scratch,
        memory.place(buffers),
        lowering.homes,
        lowering.plan,
        lowering.registers,
    )


class _Lowering:
    """What all of a program's blocks share."""

    def __init__(self, plan: Plan, machine: Machine, mapping: Mapping) -> None:
        self.plan, self.machine, self.mapping = plan, machine, mapping
        self.graph = graph = plan.graph
        self.registers: dict[Value, Register] = {}
        self.homes: dict[Value, View] = {}
        self.buffers: list[Buffer] = []
        self.clock = 0
        self.scratch_bits = 0
        # The values that need planes. Any other constant travels in the instructions.
        self.stored = set(graph.results)
        for op in graph.walk():
            carried = op.args[1:] + op.body.results if op.body else ()
            self.stored.update(carried or op.args[: _stored_args(op)])
        self.dense = {op.args[0] for op in graph.walk() if _crosses_planes(op)}

    def layout(self, value: Value) -> Layout:
        return Layout.of(self.stored_type(value), self.machine, self.mapping)

    def stored_type(self, value: Value) -> Type:
        return Type(self.plan.stored(value), value.type.shape)

    def register(self, value: Value) -> Register:
        return self.registers.setdefault(value, Register(len(self.registers)))

    def scalar(self, value: Value) -> Register | int | None:
        """What the control unit knows a value as, if it does."""
        if value not in self.plan.scalars:
            return None
        number = self.graph.constant(value)
        return self.register(value) if number is None else int(number)

    def allocate(self, value: Value, op: Op, bits: int | None = None) -> Buffer:
        name = f"{value.type} made at {PurePath(op.place.file).name}:{op.place.line}"
        self.buffers.append(Buffer(name, bits or self.layout(value).planes, self.clock, self.clock))
        return self.buffers[-1]

    def touch(self, views: Iterable[View]) -> None:
        for view in views:
            for buffer in view.buffers:
                buffer.last = self.clock


def _crosses_planes(op: Op) -> bool:
    """Whether an operation's routine takes a whole stack, not a plane at a time."""
    match op.name:
        case "index" | "update":
            return DEPTH in op.attr
        case "reduce":
            return bool(op.attr[1] == DEPTH)
        case "transpose":
            return op.attr is not None
        case "reshape":
            return op.result.type.extent != op.args[0].type.extent
    return op.name == "activity"


def _chosen_planes(op: Op, graph: Graph) -> Iterable[int | None] | None:
    """The operand's planes that make the result (None for zeros), if only addresses change."""
    if not op.args or op.args[0].type.extent != op.result.type.extent:
        return None
    depth, planes = op.args[0].type.depth, range(op.result.type.depth)
    match op.name, op.attr:
        case "broadcast", _ if op.result.type.shape[:-2] and op.args[0].type.shape:
            return [0] if depth == 1 else planes
        case "shift", (axis, offset, cyclic) if axis == DEPTH:
            wanted = (k + offset for k in planes)
            return (k % depth if cyclic or 0 <= k < depth else None for k in wanted)
        case "stride", (axis, start, step, times) if axis == DEPTH:
            return (start + k // times * step for k in planes)
        case "resize" | "reshape", _:
            return (k if k < depth else None for k in planes)
        case "index", (axis,) if axis == DEPTH and (k := graph.constant(op.args[1])) is not None:
            return [int(k)]
    return None


def _lie_alike(new: Layout, old: Layout) -> bool:
    """Whether a reshape only regroups whole tiles of rows, which then stay where they are."""
    rows = new.axes[ROW], old.axes[ROW]
    tiled = all(axis.pe_step == 1 and not axis.length % axis.pes for axis in rows)
    return tiled and new.axes[COL] == old.axes[COL] and new.size == old.size


def _stored_args(op: Op) -> int:
    """How many of an operation's leading operands must be in the store even if constant."""
    return 0 if op.name in ELEMENTWISE or op.body else 2 if op.name in ("update", "move") else 1


class _Carried(NamedTuple):
    """A value that the PEs keep from one trip of a loop to the next."""

    param: Value
    following: Value
    home: Buffer


class _Block:
    """Lowers one block. A result takes over a buffer whose value has died, where it can."""

    def __init__(self, lowering: _Lowering, block: Block, carried: Sequence[_Carried] = ()) -> None:
        self.plan = lowering.plan
        self.shared, self.block, self.homes = lowering, block, lowering.homes
        self.items: list[Item] = []
        self.position = 0
        self.last_use = {value: k for k, op in enumerate(block.ops) for value in reads(op)}
        self.last_use.update(dict.fromkeys(block.results, len(block.ops)))
        self.tenants: dict[Buffer, Value] = {}  # of the buffers that this block may write
        self.viewed: dict[Buffer, int] = {}  # the last position at which a view reads each
        self.corners = corners(block, lowering.layout, lowering.machine)
        self.wanted = {following: home for _, following, home in carried}
        for param, _, home in carried:
            self.settle(param, home)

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
            elif op.result in self.plan.scalars and op.name != "const":
                self.scalar_work(op)
            elif op.name in ELEMENTWISE and op.name != "broadcast":
                self.elementwise(op, op.name, op.args)
            elif (view := self.addressed(op)) is not None:
                self.alias(op, view)
            elif op.name == "broadcast":
                self.elementwise(op, op.name, op.args)
            elif op.name != "const":
                self.other(op)
            elif op.result in self.shared.stored and self.plan.in_pes(op.result):
                self.elementwise(op, "broadcast", op.results)
            used = (*reads(op), *op.results)
            self.shared.touch([self.homes[value] for value in used if value in self.homes])
        return self.items

    def settle(self, value: Value, buffer: Buffer) -> View:
        self.homes[value], self.tenants[buffer] = View.of(buffer, value.type.depth), value
        return self.homes[value]

    def claim(self, op: Op, result: Value, reusable: Sequence[Value] = ()) -> View:
        """A home for a result: the one that its loop carries it in, a dead operand's, or new."""
        dying = [
            buffer
            for value in reusable
            if self.last_use[value] == self.position
            and self.shared.layout(value) == self.shared.layout(result)
            and value in self.homes
            and self.tenants.get(buffer := self.homes[value].buffer) is value
            and self.viewed.get(buffer, -1) < self.position
        ]
        wanted = self.wanted.get(result)
        if wanted and (wanted in dying or self.is_free(wanted)):
            return self.settle(result, wanted)
        return self.settle(result, dying[0] if dying else self.shared.allocate(result, op))

    def last_read(self, buffer: Buffer) -> int:
        return max(self.last_use.get(self.tenants[buffer], -1), self.viewed.get(buffer, -1))

    def is_free(self, buffer: Buffer) -> bool:
        made_now = self.tenants[buffer] in self.block.ops[self.position].results
        return not made_now and self.last_read(buffer) < self.position

    def inherit(self, op: Op, result: Value, old: Value, reusable: bool = True) -> View:
        """A home for a result that starts as `old`, which is copied only if it lives on."""
        home = self.claim(op, result, [old] if reusable else [])
        if home.buffer is not self.homes[old].buffer:
            self.copy(op, old, home, self.homes[old])
        return home

    def copy(self, op: Op, value: Value, to: View, source: View, trip: bool = False) -> None:
        self.emit(op, "arithmetic", copying(to.size), (to, source), value, value.type.depth, trip)

    def emit(
        self,
        op: Op,
        kind: Kind,
        routine: Routine,
        operands: Sequence[View],
        value: Value,
        depth: int = 1,
        per_trip: bool = False,
        number: Register | None = None,
    ) -> None:
        shared = self.shared
        routine = packed(routine, shared.machine.alu_bits)
        shared.scratch_bits = max(shared.scratch_bits, routine.scratch_bits)
        shared.touch(operands)
        op, layout, time = self.plan.origin(op), shared.layout(value), shared.clock
        step = Step(op, kind, routine, (*operands,), layout, time, depth, per_trip, number)
        self.items.append(step)

    def order(
        self,
        op: Op,
        name: str,
        result: Value,
        *args: Value | int,
        per_trip: bool = False,
    ) -> Register:
        """Give the control unit an instruction."""
        shared, ranges = self.shared, self.plan.ranges
        known = (x if isinstance(x, int) else shared.scalar(x) for x in args)
        operands = tuple(x for x in known if x is not None)
        cycles = duration(name, [shortest(*ranges[x]).bits for x in args if isinstance(x, Value)])
        out, op = shared.register(result), self.plan.origin(op)
        self.items.append(Order(op, name, out, result.type.dtype, operands, cycles, per_trip))
        return out

    def scalar_work(self, op: Op) -> None:
        if op.name == "convert" and op.result.type.dtype == boolean:
            self.order(op, "ne", op.result, *op.args, 0)
        else:
            self.order(op, op.name, op.result, *op.args, *[op.attr] * (op.attr is not None))
        self.announce(op, op.result)

    def announce(self, op: Op, value: Value, per_trip: bool = False) -> None:
        """Send the PEs one of the control unit's scalars, if they need it."""
        shared = self.shared
        if self.plan.in_pes(value):
            home = self.settle(value, shared.allocate(value, op))
            routine = highways.announcing(self.plan.filled(value))
            self.emit(op, "broadcast", routine, [home], value, 1, per_trip, shared.register(value))

    def addressed(self, op: Op) -> View | None:
        """The result as a view of its operand, if no element need move."""
        if op in self.corners and not self.corners[op]:
            return self.homes[op.args[0]]  # the shift that reads it does its work too
        if (planes := _chosen_planes(op, self.shared.graph)) is not None:
            if op.name not in ("broadcast", "index"):
                _check_length(op, op.result.type.depth, "planes")
            return self.homes[op.args[0]].pick(planes)
        if op.name == "index" and op.attr == (DEPTH,) and self.plan.indexes_directly(op):
            first = self.homes[op.args[0]].pick([0])
            address = self.order(op, "address", Value(Type(int64, ())), op.args[1], first.size)
            return replace(first, moved=(*first.moved, address))
        if op.name == "reshape":
            new, old = map(self.shared.layout, (op.result, *op.args))
            if _lie_alike(new, old):
                view, size = self.homes[op.args[0]], new.plane.planes
                buffer, start = view.locate()
                return View(buffer, size, range(start, start + new.planes, size), None, view.moved)
        return None

    def alias(self, op: Op, view: View) -> None:
        """Let a result be a view, unless what comes later needs a copy or gains from one."""
        shared, result, buffer = self.shared, op.result, view.buffer
        if None in view.starts and not view.zeros:
            view = replace(view, zeros=shared.allocate(result, op, view.size))
            self.emit(op, "arithmetic", clearing(view.size), [View.of(view.buffers[-1])], result)
        depth, until = result.type.depth, self.last_use.get(result, -1)
        bits, dense = depth * view.size, view.is_dense(depth)
        small = bits < buffer.bits if op.name == "index" else 2 * bits < buffer.bits
        if (
            (result in shared.dense and not dense)
            or (result in self.block.results and not (dense and bits == buffer.bits))
            # A small part must not keep a whole stack from being overwritten or freed.
            or (small and buffer in self.tenants and until >= self.last_read(buffer))
        ):
            self.copy(op, result, self.claim(op, result), view)
        else:
            self.homes[result] = view
            self.viewed[buffer] = max(self.viewed.get(buffer, -1), until)

    def elementwise(self, op: Op, name: str, args: Sequence[Value]) -> None:
        shared, rounding = self.shared, self.shared.machine.rounding
        written = self.plan.origin(op)
        as_written = (written.name, len(written.args), written.attr) == (name, len(args), op.attr)
        own = find(shared.machine, written.args[0].type.dtype, name) if as_written else None
        reusable = (0,) if name != "where" and len(args) == 3 else IN_PLACE.get(name, ())
        out = self.claim(op, op.result, [args[k] for k in reusable if not own])
        inputs, stored = [], [op.result]
        for value in args:
            dtype, number = self.plan.computed(value), shared.graph.constant(value)
            if number is not None:
                inputs.append(Input(dtype, int(encode(number, dtype, rounding))))
            else:
                inputs.append(Input(dtype, overwritten=self.homes[value].buffer is out.buffer))
                stored += [] if inputs[-1].overwritten else [value]
        places = op.attr if name in ("shl", "shr", "mul") else None
        word, filled = self.plan.computed(op.result), self.plan.filled(op.result)
        if name == "convert" and inputs[0].dtype.kind == "float":
            word = op.result.type.dtype  # whose limits it saturates at
        pe = shared.machine.pe
        routine = word_routine(name, word, (*inputs,), rounding, places, pe, own, filled)
        routine = _each_word(routine, (*(shared.layout(value).plane for value in stored),))
        kind: Kind = "broadcast" if name == "broadcast" else "arithmetic"
        operands = [self.homes[value] for value in stored]
        self.emit(op, kind, routine, operands, op.result, op.result.type.depth)

    def other(self, op: Op) -> None:
        shared, result = self.shared, op.result
        new, *old = map(shared.layout, (result, *op.args))
        longest = max(axis.length for layout in (new, *old) for axis in layout.axes)
        _check_length(op, longest, "rows or columns")
        depth = min(new.depth, *(layout.depth for layout in old[:1] or [new]))
        if _crosses_planes(op) or op.name == "iota":
            depth = 1
        else:
            new, *old = (layout.plane for layout in (new, *old))
        args, number = op.args, None
        kind: Kind = "communication"
        match op.name:
            case "argument":
                kind, routine = "broadcast", highways.announcing(new.bits)
            case "iota":
                _check_length(op, new.depth, "planes")
                kind, routine = "broadcast", highways.counting(new, op.attr)
            case "blank":
                kind, routine = "arithmetic", clearing(new.planes)
            case "shift":
                routine = self.corners.get(op) or links.shifting(new, *op.attr)
            case "move":
                routine = links.moving(new, old[1], args[1].type.dtype)
            case "resize":
                routine = links.resizing(new, old[0])
            case "stride":
                routine = striding(new, old[0], *op.attr)
            case "transpose" if op.attr is None:
                routine = links.transposing(new, old[0])
            case "transpose":
                routine = highways.exchanging(new, old[0], op.attr)
            case "reshape":
                rows = max(each.depth * each.axes[ROW].length for each in (new, *old))
                _check_length(op, rows, "rows in all its planes")
                routine = reshaping(new, old[0])
            case "reduce":
                name, axis = op.attr
                dtypes = self.plan.stored(result), self.plan.stored(args[0])
                rounding = shared.machine.rounding
                kind, routine = "reduction", reducing(name, *dtypes, old[0], axis, rounding)
            case "index" | "update":
                _check_route(op)
                planes, numbers = args[: -len(op.attr)], args[-len(op.attr) :]
                indices: highways.Indices
                indices = (*zip(op.attr, map(shared.graph.constant, numbers), strict=True),)
                args = (*planes, *(n for n in numbers if shared.graph.constant(n) is None))
                if args != planes and self.plan.indexes_directly(op):
                    k = max(range(len(numbers)), key=lambda k: planes[0].type.lengths[op.attr[k]])
                    args, axis, index = planes, op.attr[k], shared.scalar(numbers[k])
                    indices = ((axis, index if isinstance(index, int) else "N"),)
                    number = None if isinstance(index, int) else index
                kind = "arithmetic" if op.attr == (DEPTH,) else "broadcast"
                build = highways.indexing if op.name == "index" else highways.updating
                routine = build(new, old[len(planes) - 1], indices)
        if op.name in ("move", "update"):
            out, args = self.inherit(op, result, args[0]), args[1:]
        else:
            out = self.claim(op, result)
        worked = args[0] if op.name in ("reduce", "update") else result
        operands = [out, *(self.homes[value] for value in args)]
        self.emit(op, kind, routine, operands, worked, depth, number=number)
        if op.name == "resize" and (added := result.type.depth - depth):
            rest = replace(out, starts=out.starts[depth:])
            self.emit(op, "arithmetic", clearing(out.size), [rest], result, added)

    def loop(self, op: Op, body: Block) -> None:
        shared, count = self.shared, op.args[0]
        if (trips := shared.scalar(count)) is None:
            self.emit(
                op, "reduction", highways.reading(count.type.dtype.bits), [self.homes[count]], count
            )
        carried, counted = [], []
        for initial, param, following, result in zip(
            op.args[1:], body.params[1:], body.results, op.results, strict=False
        ):
            if param in self.plan.scalars:  # the result's register holds it between trips
                self.order(op, "convert", result, initial)
                counted.append((param, following, result))
            else:
                home = self.inherit(op, result, initial, reads(op).count(initial) == 1)
                carried.append(_Carried(param, following, home.buffer))
        inner, counter = _Block(shared, body, carried), shared.register(body.params[0])
        inner.announce(op, body.params[0], per_trip=True)
        for param, _, result in counted:
            inner.order(op, "convert", param, result, per_trip=True)
            inner.announce(op, param, per_trip=True)
        inner.lowered()
        shared.clock += 1
        if (flag := shared.scalar(last := body.results[-1]) if op.attr else 0) is None:
            inner.emit(op, "reduction", highways.reading(1), [self.homes[last]], last, 1, True)
        inner.carry(op, carried)
        for _, following, result in counted:
            inner.order(op, "convert", result, following, per_trip=True)
        self.items.append(Loop(self.plan.origin(op), trips, counter, (*inner.items,), flag))
        for _, _, result in counted:
            self.announce(op, result)

    def carry(self, op: Op, carried: Sequence[_Carried]) -> None:
        """End a trip: copy home the values that were made elsewhere, as if all at once."""
        strays = {home: value for _, value, home in carried if self.homes[value].buffer is not home}
        sources = {home: self.homes[value] for home, value in strays.items()}
        for home, value in strays.items():
            if sources[home].buffer in strays:
                sources[home] = View.of(self.shared.allocate(value, op), value.type.depth)
                self.copy(op, value, sources[home], self.homes[value], True)
        for home, value in strays.items():
            self.copy(op, value, View.of(home, value.type.depth), sources[home], True)


@lru_cache(1024)
def _each_word(routine: Routine, layouts: tuple[Layout, ...]) -> Routine:
    for axis in (1, 0):
        strides = [layout.stride(axis) for layout in layouts]
        routine = repeat(routine, layouts[0].axes[axis].words, strides)
    return routine


def _check_length(op: Op, length: int, what: str) -> None:
    if length > MAX_LENGTH:
        raise ProgramError(
            f"{op.place}: {op.name} takes up to {MAX_LENGTH:,} {what}: "
            "fold the data into a squarer shape"
        )


def _check_route(op: Op) -> None:
    type = op.args[0].type
    route = type.dtype
    if isinstance(route, RouteType) and route.axis in op.attr and type.extent[route.axis] > 1:
        raise ProgramError(
            f"{op.place}: a route's stages depend on its whole line, so it cannot be indexed "
            "along its own axis: load that part as a route of its own"
        )
