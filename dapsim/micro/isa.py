"""The micro-instruction set, and routines made of it. docs/microcode.md is its one-page manual.

Each PE has one-bit registers Q, C and A, a full adder and a store. The control unit has base
registers, a number N, a line number L, and a register R with one bit for each PE along an edge.
Every instruction takes one cycle and touches the store at most once.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple


class Source(IntEnum):
    """Where an instruction's input X comes from."""

    ZERO = 0
    STORE = auto()
    Q = auto()
    C = auto()
    A = auto()
    EVERY_ROW = auto()  # R, along the highways, in every row of PEs
    EVERY_COL = auto()
    NUMBER = auto()  # one bit of N, in every PE


class Action(IntEnum):
    """What an instruction does. The interpreter tells the groups apart by their order."""

    LOAD_Q = 0  # Q = X
    LOAD_C = auto()
    LOAD_A = auto()
    AND_Q = auto()  # Q &= X
    OR_Q = auto()
    XOR_Q = auto()
    AND_A = auto()
    ADD_Q = auto()  # C, Q = X + C + Q
    ADD_ZERO = auto()  # C, Q = X + C
    ADD_ONE = auto()  # C, Q = X + C + 1
    STORE = auto()  # plane = X
    STORE_ACTIVE = auto()  # plane = X, where A holds
    SHIFT = auto()  # Q = the Q one step along an axis, and 0 past the edge
    ROTATE = auto()  # the same, with the edges joined
    DIAGONAL = auto()  # a step along both axes at once, on PEs with eight links
    CARRY = auto()  # CARRY_REACH times over: C = the western PE's carry out of X + C + Q
    GATHER = auto()  # R = X & A, ORed along an axis
    FETCH = auto()  # R = line L of X
    PUT = auto()  # line L of a plane = R
    READ = auto()  # N = 2 N + the X of the corner PE
    SET_R = auto()  # R = a literal
    SET_N = auto()
    SET_L = auto()  # L = N // divisor % modulus
    ADVANCE = auto()  # a base register += N // divisor % modulus * stride
    RECEIVE = auto()  # R = the host's next line
    SEND = auto()
    CLEAR_SR = auto()  # the shift register, and C, = 0
    ADD_SR = auto()  # C, s = (X & A) + C + the bit that leaves the shift register; s enters it
    STORE_SR = auto()  # plane = the bit that leaves the shift register; C enters it; C = 0


CARRY_REACH = 4  # the PEs that a carry passes along a row in one cycle
LINKS = (Action.SHIFT, Action.ROTATE, Action.DIAGONAL)


class Address(NamedTuple):
    """A plane of the store: a base register and an offset from it."""

    base: int
    offset: int = 0

    def plus(self, offset: int) -> Address:
        return Address(self.base, self.offset + offset)


SCRATCH = Address(0)  # the base registers after this one point at a routine's operands


class Bit(NamedTuple):
    """One bit in every PE. Any input can be inverted on its way in."""

    source: Source
    at: Address = SCRATCH
    inverted: bool = False

    def __invert__(self) -> Bit:
        return Bit(self.source, self.at, not self.inverted)


Word = list[Bit]  # least significant bit first

ZERO, Q, C, A = (Bit(source) for source in (Source.ZERO, Source.Q, Source.C, Source.A))
ONE = ~ZERO
SPREAD = (Bit(Source.EVERY_ROW), Bit(Source.EVERY_COL))  # R, repeated along each axis


class Wide(NamedTuple):
    """How an instruction uses the one-bit slices of a wider ALU. Each slice has its own bit of Q
    and of C, and takes its carry from the slice below. A one-bit instruction uses the top slice."""

    bits: int
    below: int  # how far its first slice is below the top; with 0, all its bits go into that one
    x_step: int = 0  # from one slice's X to the next: 0 if all get the same bit
    to_step: int = 0
    flips: int = 0  # the slices that invert X
    ones: int = 0  # the slices that add a constant 1


class Instruction(NamedTuple):
    action: Action
    x: Bit = ZERO
    to: Address = SCRATCH
    axis: int = 0
    numbers: tuple[int, ...] = ()
    wide: Wide | None = None


class Call(NamedTuple):
    """The control unit runs a routine `times` times, and steps its base registers in between."""

    routine: Routine
    bases: tuple[Address, ...]
    strides: tuple[int, ...]
    times: int


@dataclass(frozen=True, eq=False)
class Routine:
    name: str
    code: tuple[Instruction | Call, ...]
    cycles: int  # the instructions that it runs, those of its calls included
    scratch_bits: int


def operand(number: int) -> Address:
    return Address(1 + number)


def stored(at: Address, bits: int) -> Word:
    return [Bit(Source.STORE, at.plus(k)) for k in range(bits)]


def literal(number: int, bits: int) -> Word:
    """A two's complement constant. Its bits travel in the instructions."""
    return [ONE if number >> k & 1 else ZERO for k in range(bits)]


def inverted(word: Word) -> Word:
    return [~bit for bit in word]


def extended(word: Word, bits: int, signed: bool = False) -> Word:
    """A word cut or widened to `bits`, at no cost."""
    return (word + [word[-1] if signed else ZERO] * bits)[:bits]
