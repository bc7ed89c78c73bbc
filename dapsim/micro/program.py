"""The control unit's program: routines, the memory that they work on, and loops."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dapsim.ir import Op, Value
from dapsim.micro.control import Order, Register
from dapsim.micro.isa import Routine
from dapsim.micro.layout import Layout
from dapsim.micro.memory import Buffer, View
from dapsim.tuning.plan import Plan

Kind = Literal["arithmetic", "communication", "broadcast", "reduction", "I/O"]


class Step(NamedTuple):
    """One routine. If it writes an operand, that is the first."""

    op: Op
    kind: Kind
    routine: Routine
    operands: tuple[View, ...]
    layout: Layout  # of the value that it works through
    time: int  # on the clock that measures the lives of buffers
    depth: int = 1  # it runs once for each of this many planes, in a `Sweep`
    per_trip: bool = False  # it is a loop's own work, done on each trip
    number: Register | None = None  # the routine starts with this in N

    @property
    def cycles(self) -> int:
        return self.depth * self.routine.cycles


class Sweep(NamedTuple):
    """Steps on stacks. They all run on one plane before any runs on the next."""

    depth: int
    body: tuple[Step, ...]


class Probe(NamedTuple):
    """The simulator counts a mask's true elements. The machine does nothing."""

    op: Op
    mask: View


class Loop(NamedTuple):
    """Its count and its flag are each a constant, a register, or None for N.

    The PEs put a count in N just before the loop, and a flag at the end of the body.
    """

    op: Op
    trips: int | Register | None
    counter: Register
    body: tuple[Item, ...]
    flag: int | Register | None = 0  # true ends the loop early


Item = Step | Order | Sweep | Probe | Loop


def leaves(items: Sequence[Item]) -> Iterator[Step | Order | Probe]:
    for item in items:
        if isinstance(item, Loop | Sweep):
            yield from leaves(item.body)
        else:
            yield item


@dataclass(frozen=True)
class Microprogram:
    items: tuple[Item, ...]
    params: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    buffers: tuple[Buffer, ...]  # all but the params, with offsets into the workspace
    scratch: Buffer  # for the routines' own use
    workspace_bits: int
    homes: Mapping[Value, View]  # where each stored value lies
    plan: Plan
    registers: Mapping[Value, Register]  # of the values that the control unit holds

    def steps(self) -> Iterator[Step]:
        return (item for item in leaves(self.items) if isinstance(item, Step))

    def orders(self) -> Iterator[Order]:
        return (item for item in leaves(self.items) if isinstance(item, Order))
