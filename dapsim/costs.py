"""What a program costs on a machine. Everything outside the microcode asks here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from dapsim.ir import Graph, Op, Type
from dapsim.machine import Machine, Mapping

Kind = Literal["arithmetic", "communication", "broadcast", "reduction", "I/O"]


@dataclass(frozen=True)
class Charge:
    """Cycles spent each time an operation runs or, with `per_trip`, each time its body does."""

    op: Op
    kind: Kind
    cycles: int
    occupancy: float  # the share of PE slots that hold an element rather than padding
    per_trip: bool = False
    overridden: str | None = None  # the machine file's entry that set these cycles


@dataclass(frozen=True)
class Price:
    charges: tuple[Charge, ...]
    working_bits: int  # local memory needed beyond the params, results included
    holders: tuple[tuple[str, int], ...]  # what fills it at the peak, and the bits of each


def footprint(type: Type, machine: Machine) -> int:
    """The bits of each PE's memory that a value fills."""
    rows, cols = type.extent
    return type.depth * -(-rows // machine.rows) * -(-cols // machine.cols) * type.dtype.bits


def transfer_cycles(type: Type, machine: Machine, mapping: Mapping) -> int:
    """The cycles to move a value between the host and local memory."""
    return footprint(type, machine) * (machine.rows if type.shape else 1)


def price(graph: Graph, machine: Machine, mapping: Mapping) -> Price:
    """Provisional: three cycles for each bit of a result."""
    charges = tuple(
        Charge(op, "arithmetic", 3 * footprint(op.result.type, machine), 1.0)
        for op in graph.walk()
        if op.results and op.name not in ("loop", "update")
    )
    bits = sum(footprint(value.type, machine) for value in graph.results)
    return Price(charges, bits, (("results", bits),))
