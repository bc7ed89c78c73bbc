"""Microcode as text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

from dapsim.array import Array
from dapsim.ir import Op
from dapsim.language.program import Program
from dapsim.micro.control import Order
from dapsim.micro.isa import Action, Address, Call, Instruction, Routine, Source
from dapsim.micro.lowering import lower
from dapsim.micro.memory import View
from dapsim.micro.program import Item, Loop, Step, Sweep

_SOURCES = {
    Source.Q: "Q",
    Source.C: "C",
    Source.A: "A",
    Source.EVERY_ROW: "R in every row",
    Source.EVERY_COL: "R in every column",
}
_SPELLINGS = {
    Action.LOAD_Q: "Q = {x}",
    Action.LOAD_C: "C = {x}",
    Action.LOAD_A: "A = {x}",
    Action.AND_Q: "Q &= {x}",
    Action.OR_Q: "Q |= {x}",
    Action.XOR_Q: "Q ^= {x}",
    Action.AND_A: "A &= {x}",
    Action.ADD_Q: "C, Q = {x} + C + Q",
    Action.ADD_ZERO: "C, Q = {x} + C",
    Action.ADD_ONE: "C, Q = {x} + C + 1",
    Action.STORE: "{to} = {x}",
    Action.STORE_ACTIVE: "{to} = {x} if A",
    Action.SHIFT: "Q = Q from the {side}, planar",
    Action.ROTATE: "Q = Q from the {side}, cyclic",
    Action.DIAGONAL: "Q = Q from the {side}",
    Action.CARRY: "C = the carry of {x} + Q, from the west",
    Action.GATHER: "R = {x} & A, ORed over the {line}s",
    Action.FETCH: "R = {line} L of {x}",
    Action.PUT: "{line} L of {to} = R",
    Action.READ: "N = 2 N + corner of {x}",
    Action.SET_R: "R = {0:#x}",
    Action.SET_N: "N = {0}",
    Action.SET_L: "L = N // {0} % {1}",
    Action.ADVANCE: "b{base} += N // {0} % {1} * {2}",
    Action.RECEIVE: "R = the host's next {line}",
    Action.SEND: "the host takes R",
    Action.CLEAR_SR: "SR, C = 0",
    Action.ADD_SR: "C, SR = ({x} & A) + C + SR[{0}]",
    Action.STORE_SR: "{to}, SR, C = SR[{0}], C, 0",
}


def _relative(address: Address) -> str:
    return f"b{address.base}+{address.offset}"


def spell(instruction: Instruction, locate: Callable[[Address], object] = _relative) -> str:
    action, (source, at, inverted), to, axis, numbers, wide = instruction
    names = _SOURCES | {Source.STORE: f"S[{locate(at)}]", Source.NUMBER: f"bit {at.offset} of N"}
    x = str(int(inverted)) if source is Source.ZERO else "~" * inverted + names[source]
    side = (("north", "south"), ("west", "east"))[axis][numbers == (1,)]
    line = ("row", "column")[axis]
    if action is Action.DIAGONAL:
        edges = " and ".join("cyclic" if joined else "planar" for joined in numbers[2:])
        side = f"{('north', 'south')[numbers[0] > 0]}{('west', 'east')[numbers[1] > 0]}, {edges}"
    target, note = f"S[{locate(to)}]", ""
    if wide:
        bits, last = wide.bits, wide.bits - 1
        note = f"  ({bits} bits)" if last else f"  (the slice {wide.below} below the top)"
        target = f"S[{locate(to)} to {locate(to.plus(last * wide.to_step))}]"
        if source is Source.STORE and wide.x_step:
            x = "~" * inverted + f"S[{locate(at)} to {locate(at.plus(last * wide.x_step))}]"
        if source is Source.ZERO:
            x = f"0b{wide.flips:0{bits}b}"
        elif 0 < wide.flips < 2**bits - 1:
            x = f"({x.lstrip('~')} ^ 0b{wide.flips:0{bits}b})"
        if wide.ones:
            action, note = Action.ADD_ZERO, f" + 0b{wide.ones:0{bits}b}{note}"
    text = _SPELLINGS[action].format(*numbers, x=x, to=target, base=to.base, side=side, line=line)
    return text + note


def _runs(starts: Sequence[int | None], zeros: str) -> Iterator[str]:
    """The addresses of a stack's planes, with even steps written as "0 to 24 by 8"."""
    k = 0
    while k < len(starts):
        first, second = starts[k], starts[min(k + 1, len(starts) - 1)]
        step, count = 0 if first is None or second is None else second - first, 1
        while k + count < len(starts) and starts[k + count] == (
            None if first is None else first + count * step
        ):
            count += 1
        text = f"zeros at {zeros}" if first is None else str(first)
        if step:
            yield f"{text} to {starts[k + count - 1]} by {step}"
        else:
            yield text + (f" {count} times" if count > 1 else "")
        k += count


def _line(op: Op) -> str:
    return f"{PurePath(op.place.file).name}:{op.place.line}"


def listing(array: Array, program: Program[..., Any], *args: Any, **kwargs: Any) -> str:
    """What a call would run: the control unit's program, and then each routine once."""
    micro = lower(array.graph(program, *args, **kwargs), array.machine, array.mapping)
    places = {buffer: f"work+{buffer.offset}" for buffer in micro.buffers}
    places |= {buffer: f"plane{k}" for k, buffer in enumerate(micro.params)}
    routines: list[Routine] = []
    labels: dict[Routine, str] = {}

    def label(routine: Routine) -> str:
        if routine not in labels:
            routines.append(routine)
            labels[routine] = f"{routine.name}#{len(routines)}"
        return labels[routine]

    def where(view: View, depth: int) -> str:
        moved = "".join(f"+{register}" for register in view.moved)
        if depth == 1 or len(view.starts) == 1:
            buffer, start = view.locate()
            return places[buffer] + (f"+{start}" if start else "") + moved * (buffer is view.buffer)
        zeros = places[view.buffers[-1]]
        return f"{places[view.buffer]}{moved}[{', '.join(_runs(view.starts[:depth], zeros))}]"

    def control(items: Sequence[Item], indent: str) -> Iterator[str]:
        for item in items:
            if isinstance(item, Loop):
                count, flag = ("N" if x is None else x for x in (item.trips, item.flag))
                until = f", or until {flag}" if item.op.attr else ""
                yield f"{indent}loop {count} times, counting in {item.counter}{until}:"
                yield from control(item.body, indent + "    ")
            elif isinstance(item, Sweep):
                yield f"{indent}for each of {item.depth} planes:"
                yield from control(item.body, indent + "    ")
            elif isinstance(item, Step):
                views = (where(view, item.depth) for view in item.operands)
                number = [f"N = {item.number}"] if item.number else []
                bases = ", ".join((places[micro.scratch], *views, *number))
                yield f"{indent}{label(item.routine)}({bases})  # {_line(item.op)}"
            elif isinstance(item, Order):
                length = f", {item.cycles} cycles" if item.cycles > 1 else ""
                yield f"{indent}{item}  # {_line(item.op)}{length}"

    def call(item: Call) -> str:
        bases = (
            _relative(base) + (f" by {stride}" if stride and item.times > 1 else "")
            for base, stride in zip(item.bases, item.strides, strict=True)
        )
        times = f"{item.times} times " if item.times > 1 else ""
        return f"{times}{label(item.routine)}({', '.join(bases)})"

    lines = [f"{program.name}:", *control(micro.items, "    ")]
    for routine in routines:  # which grows as their calls are met
        lines += ["", f"{labels[routine]}: {routine.cycles:,} cycles"]
        lines += [f"    {call(i) if isinstance(i, Call) else spell(i)}" for i in routine.code]
    return "\n".join(lines)
