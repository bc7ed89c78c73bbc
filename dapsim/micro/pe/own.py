"""A user's own routine for an operation: how a machine keeps it, and how a program runs it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dapsim.dtypes import DType
from dapsim.errors import InputError
from dapsim.machine import Machine, OwnRoutine
from dapsim.micro.assembler import Assembler
from dapsim.micro.isa import Action, Address, Bit, Instruction, Source, Word

SR_STEPS = (Action.ADD_SR, Action.STORE_SR)
WRITES = (Action.STORE, Action.STORE_ACTIVE, Action.STORE_SR)


def as_numbers(code: Iterable[Instruction]) -> tuple[tuple[int, ...], ...]:
    return tuple(
        (*map(int, (i.action, i.x.source, i.x.inverted, *i.x.at, *i.to, *i.numbers)),) for i in code
    )


def find(machine: Machine, dtype: DType, name: str) -> OwnRoutine | None:
    """The machine's own routine for an operation, if it has one."""
    own = next((r for r in machine.routines if r.operation == f"{dtype}.{name}"), None)
    if own and (
        (dtype.kind == "float" and own.rounding != machine.rounding)
        or any(row[0] in SR_STEPS and row[-1] > machine.shift_register for row in own.code)
    ):
        raise InputError(
            f"your routine for {own.operation} was checked with another rounding or a longer "
            "shift register: change the machine first, and then call with_routine"
        )
    return own


def splice(asm: Assembler, own: OwnRoutine, out: Word, args: Sequence[Word]) -> None:
    """Write the routine for these operands, which may be constants."""
    words = [asm.new(own.scratch_bits), out, *args]
    for action, source, inverted, base, offset, to_base, to_offset, *numbers in own.code:
        x = words[base][offset] if source == Source.STORE else Bit(Source(source))
        to = words[to_base][to_offset].at if Action(action) in WRITES else Address(0)
        asm.control(Action(action), *numbers, x=~x if inverted else x, to=to)
