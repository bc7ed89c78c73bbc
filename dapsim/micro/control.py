"""The control unit's own instructions, which work on whole integers in its registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dapsim.dtypes import DType
from dapsim.ir import Op


class Register(NamedTuple):
    number: int

    def __str__(self) -> str:
        return f"r{self.number}"


_SPELLINGS = {
    "argument": "the host's argument {}",
    "convert": "{}",
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "floordiv": "{} // {}",
    "mod": "{} % {}",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "neg": "-{}",
    "abs": "abs({})",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "not": "~{}",
    "shl": "{} << {}",
    "shr": "{} >> {}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "where": "{0} if {2} else {1}",
    "address": "{} planes of {} bits",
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
        return f"{self.out} = {_SPELLINGS[self.name].format(*self.operands)}"


def duration(name: str, lengths: Sequence[int]) -> int:
    """The cycles for operands of so many bits. Products and quotients are formed bit by bit."""
    return min(lengths) if name == "mul" else lengths[0] if name in ("floordiv", "mod") else 1
