"""A shift along both axes in one pass, over diagonal links where the PEs have them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from itertools import product

from dapsim.ir import DEPTH, Block, Op, Value, reads
from dapsim.machine import Machine
from dapsim.micro.assembler import Assembler, clearing, copying, repeat
from dapsim.micro.isa import Action, Address, Bit, Q, Routine, Source, operand
from dapsim.micro.layout import Layout
from dapsim.micro.movement.links import arrival, shifting, sources_of

_MOST_WORDS = 1 << 12  # in one PE. The code for one pass grows with their number


def corners(
    block: Block, layout_of: Callable[[Value], Layout], machine: Machine
) -> dict[Op, Routine | None]:
    """The shifts that are quicker when joined. The first of a pair has no routine, and the second
    has one that starts from the first's operand."""
    shifts = [op for op in block.ops if op.name == "shift" and op.attr[0] != DEPTH]
    if len(shifts) < 2:
        return {}
    readers: dict[Value, list[Op]] = defaultdict(list)
    for op in block.ops:
        for value in reads(op):
            readers[value].append(op)
    joined: dict[Op, Routine | None] = {}
    for first in shifts:
        seconds, layout = readers[first.result], layout_of(first.result).plane
        if (
            first in joined
            or first.result in block.results
            or 1 in first.result.type.extent  # every PE along that axis holds it
            or layout.words > _MOST_WORDS
            or not all(op.name == "shift" and op.attr[0] == 1 - first.attr[0] for op in seconds)
        ):
            continue
        both = {
            op: _shifting_both(layout, (first.attr, op.attr), machine.neighbors) for op in seconds
        }
        apart = sum(shifting(layout, *op.attr).cycles for op in (first, *seconds))
        if sum(routine.cycles for routine in both.values()) < apart:
            joined |= {first: None, **both}
    return joined


@cache
def _crossing(
    bits: int, masked: bool, distances: tuple[int, ...], cyclic: tuple[bool, ...], links: int
) -> Routine:
    """Operands out and a: copy a run of planes from a PE in another row and column."""
    asm = Assembler()
    asm.emit(Action.LOAD_Q, Bit(Source.STORE, operand(1)))
    ways = [1 if distance > 0 else -1 for distance in distances]
    diagonals = min(map(abs, distances)) if links == 8 else 0
    for _ in range(diagonals):
        asm.control(Action.DIAGONAL, *ways, *cyclic)
    for axis in (0, 1):
        asm.travel(axis, distances[axis] - diagonals * ways[axis], cyclic[axis])
    asm.store(Bit(Source.STORE, operand(0)), Q, masked)
    return repeat(asm.routine("copy"), bits, (1, 1))


@cache
def _shifting_both(
    layout: Layout, shifts: tuple[tuple[int, int, bool], ...], links: int
) -> Routine:
    """Operands out and a: a shift along each axis, as `shifting` takes them, in one pass."""
    asm, bits, rings = Assembler(), layout.bits, [along.pes for along in layout.axes]
    spare = asm.reserve(bits)
    plans = [
        sources_of(along, along, along.pes, offset, cyclic)
        for along, (_, offset, cyclic) in zip(layout.axes, sorted(shifts), strict=True)
    ]

    def word(number: int, row: int, col: int) -> Address:
        return operand(number).plus(row * layout.stride(0) + col * layout.stride(1))

    def mask(wanted: bool, *patterns: int) -> bool:
        for axis, pes in enumerate(patterns if wanted else ()):
            asm.emit(Action.AND_A if axis else Action.LOAD_A, asm.pattern(axis, pes))
        return wanted

    for (row, down), (col, across) in product(*map(enumerate, plans)):
        out, zeros = word(0, row, col), [down.zeros, across.zeros]
        if not down.trips or not across.trips:
            asm.call(clearing(bits), out)
            continue
        for k, distances in enumerate(product(down.trips, across.trips)):
            senders = [
                *product(down.trips[distances[0]].items(), across.trips[distances[1]].items())
            ]
            for n, ((i, row_pes), (j, col_pes)) in enumerate(senders):
                source = word(1, i, j)
                if len(senders) > 1:
                    asm.call(copying(bits, mask(n > 0, row_pes, col_pes)), spare, source)
                    source = spare
            receivers, planar = zip(*map(arrival, (down, across), distances, rings), strict=True)
            zeros = [0 if supplied else pes for pes, supplied in zip(zeros, planar, strict=True)]
            cyclic = (not planar[0], not planar[1])
            asm.call(
                _crossing(bits, mask(k > 0, *receivers), distances, cyclic, links), out, source
            )
        for axis, pes in enumerate(zeros):
            if pes:
                asm.activate(asm.pattern(axis, pes))
                asm.call(clearing(bits, True), out)
    return asm.routine("shift")
