"""The control unit's own instructions, which work on whole integers in its registers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from dapsim.dtypes import DType
from dapsim.ir import Op


class Register(NamedTuple):
    number: int

    def __str__(self) -> str:
        return f"r{self.number}"


# Each instruction's spelling and meaning.
_INSTRUCTIONS: dict[str, tuple[str, Callable[..., int]]] = {
    "argument": ("the host's argument {}", operator.pos),
    "convert": ("{}", operator.pos),
    "add": ("{} + {}", operator.add),
    "sub": ("{} - {}", operator.sub),
    "mul": ("{} * {}", operator.mul),
    "floordiv": ("{} // {}", lambda a, b: a // b if b else 0),
    "mod": ("{} % {}", lambda a, b: a % b if b else 0),
    "min": ("min({}, {})", min),
    "max": ("max({}, {})", max),
    "neg": ("-{}", operator.neg),
    "abs": ("abs({})", abs),
    "and": ("{} & {}", operator.and_),
    "or": ("{} | {}", operator.or_),
    "xor": ("{} ^ {}", operator.xor),
    "not": ("~{}", operator.invert),
    "shl": ("{} << {}", operator.lshift),
    "shr": ("{} >> {}", operator.rshift),
    "lt": ("{} < {}", operator.lt),
    "le": ("{} <= {}", operator.le),
    "eq": ("{} == {}", operator.eq),
    "ne": ("{} != {}", operator.ne),
    "where": ("{0} if {2} else {1}", lambda a, b, condition: a if condition else b),
    "address": ("{} planes of {} bits", operator.mul),
}


class Order(NamedTuple):
    """One instruction to the control unit. The PEs wait while it runs."""

    op: Op
    name: str
    out: Register
    dtype: DType  # to which the result wraps
    operands: tuple[Register | int, ...]
    cycles: int = 1
    per_trip: bool = False  # it is a loop's own work, done on each trip

    def __str__(self) -> str:
        return f"{self.out} = {_INSTRUCTIONS[self.name][0].format(*self.operands)}"

    def result(self, registers: Mapping[Register, int], arguments: Sequence[float]) -> int:
        numbers = [registers[x] if isinstance(x, Register) else x for x in self.operands]
        if self.name == "argument":
            numbers = [int(arguments[numbers[0]])]
        low = int(self.dtype.min)
        return (_INSTRUCTIONS[self.name][1](*numbers) - low) % (1 << self.dtype.bits) + low


def duration(name: str, lengths: Sequence[int]) -> int:
    """The cycles for operands of so many bits. Products and quotients are formed bit by bit."""
    return min(lengths) if name == "mul" else lengths[0] if name in ("floordiv", "mod") else 1
