"""What a program costs on a machine: the lengths of its microcode. Nothing here runs it."""

from __future__ import annotations

from dataclasses import dataclass

from dapsim.analysis.events import NO_EVENTS, Events, events_of
from dapsim.ir import ELEMENTWISE, Graph, Op, Type
from dapsim.machine import Machine, Mapping
from dapsim.micro import memory
from dapsim.micro.layout import Layout
from dapsim.micro.lowering import lower
from dapsim.micro.movement.highways import transferring
from dapsim.micro.pe.packing import packed
from dapsim.micro.program import Kind as Kind
from dapsim.micro.program import Step
from dapsim.micro.words import IN_PLACE, Input, word_routine


@dataclass(frozen=True)
class Charge:
    """Cycles spent each time an operation runs or, with `per_trip`, each time its body does."""

    op: Op
    kind: Kind
    cycles: int
    occupancy: float  # the share of PE slots that hold an element rather than padding
    per_trip: bool = False
    overridden: str | None = None  # the machine file's entry that set these cycles
    events: Events = NO_EVENTS  # those of the microcode, even where the cycles are overridden


@dataclass(frozen=True)
class Price:
    charges: tuple[Charge, ...]
    working_bits: int  # local memory needed beyond the params, results included
    holders: tuple[tuple[str, int], ...]  # what fills it at the peak, and the bits of each


def footprint(type: Type, machine: Machine) -> int:
    """The bits of each PE's memory that a value fills, under either mapping."""
    return Layout.of(type, machine, "crinkle").planes


def transfer_cycles(type: Type, machine: Machine, mapping: Mapping) -> int:
    """The cycles to move a value between the host and local memory, either way."""
    return transferring(Layout.of(type, machine, mapping), loading=True).cycles


def transfer_events(type: Type, machine: Machine, mapping: Mapping) -> Events:
    """The events of that move, which are also the same either way."""
    return events_of(transferring(Layout.of(type, machine, mapping), loading=True))


def price(graph: Graph, machine: Machine, mapping: Mapping) -> Price:
    program = lower(graph, machine, mapping)
    holders = memory.at_peak(program.buffers)
    holders["gaps between planes"] = program.workspace_bits - holders.total()
    # A plane that is passed through, or returned twice, counts once for each time.
    made = set(program.results) - set(program.params)
    returned = sum(footprint(value.type, machine) for value in graph.results)
    holders["planes returned unchanged"] = returned - sum(buffer.bits for buffer in made)
    orders = (Charge(o.op, "broadcast", o.cycles, 0.0, o.per_trip) for o in program.orders())
    charges = (*orders, *(_charge(step, machine) for step in program.steps()))
    return Price(charges, holders.total(), tuple((+holders).most_common()))


def _charge(step: Step, machine: Machine) -> Charge:
    op, cycles, source = step.op, step.cycles, None
    for override in machine.overrides if step.number is None else ():
        if op.name in ELEMENTWISE and override.operation == f"{op.args[0].type.dtype}.{op.name}":
            overridden = override.cycles * step.layout.words
            if overridden <= cycles or not _is_special(step, machine):
                cycles, source = overridden, str(override)
    events = events_of(step.routine).times(step.depth)
    return Charge(op, step.kind, cycles, step.layout.occupancy, step.per_trip, source, events)


def _is_special(step: Step, machine: Machine) -> bool:
    """Whether what is known of the operands, such as a constant, makes a step's code shorter."""
    op = step.op
    shared = IN_PLACE.get(op.name, ())[:1]  # working in place is no special case
    inputs = tuple(Input(v.type.dtype, overwritten=k in shared) for k, v in enumerate(op.args))
    dtype, places = op.result.type.dtype, op.attr if op.name in ("shl", "shr") else None
    routine = word_routine(op.name, dtype, inputs, machine.rounding, places, machine.pe)
    return step.cycles < packed(routine, machine.alu_bits).cycles * step.layout.words
