"""Gives a machine a user's own microcode for an operation, after checking it on the bit engine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dapsim as dap
from dapsim.dtypes import DType
from dapsim.errors import InputError
from dapsim.ir import ELEMENTWISE
from dapsim.language.operands import elementwise
from dapsim.machine import Machine, OwnRoutine
from dapsim.micro.assembler import Assembler
from dapsim.micro.isa import A, Action, Address, Bit, C, Instruction, Q, Source, operand, stored
from dapsim.micro.listing import spell
from dapsim.micro.pe.own import SR_STEPS, WRITES, as_numbers
from dapsim.micro.table import BINARY, COMPARISONS, UNARY
from dapsim.micro.words import decode
from dapsim.settings import unknown

_SIDE = 256  # of the plane of operands that a routine is tried on
_CASE_BITS = 16
_SR = "the shift register"
# What each instruction that stays inside a PE reads, besides its X, and what it sets.
_EFFECTS: dict[Action, tuple[set[Any], set[Any]]] = {
    Action.LOAD_Q: (set(), {Q}),
    Action.LOAD_C: (set(), {C}),
    Action.LOAD_A: (set(), {A}),
    **{action: ({Q}, set()) for action in (Action.AND_Q, Action.OR_Q, Action.XOR_Q)},
    Action.AND_A: ({A}, set()),
    Action.ADD_Q: ({Q, C}, set()),
    Action.ADD_ZERO: ({C}, {Q}),
    Action.ADD_ONE: ({C}, {Q}),
    Action.STORE: (set(), set()),
    Action.STORE_ACTIVE: ({A}, set()),
    Action.CLEAR_SR: (set(), {_SR, C}),
    Action.ADD_SR: ({_SR, A}, set()),
    Action.STORE_SR: ({_SR}, set()),
}
_INEXACT: dict[str, np.ufunc]
_INEXACT = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_INEXACT |= {"sqrt": np.sqrt, "log": np.log, "exp": np.exp}


def with_routine(machine: str | Machine, operation: str, write: Callable[..., None]) -> Machine:
    """A copy of `machine` that does `operation`, such as "int8.mul", with your microcode.

    `write(asm, out, a, b)` gets an `Assembler` and each word as a list of bits, lowest first. An
    operation on one word has no `b`. Raises `InputError` if the routine is wrong.
    """
    machine = dap.load_machine(machine)
    word, _, name = operation.partition(".")
    dtype = dap.dtype(word)
    names = [n for n in (*BINARY, *UNARY, *COMPARISONS) if dtype.kind in ELEMENTWISE[n].kinds]
    if name not in names:
        raise InputError(unknown(f"{dtype} operation", name, names))
    operation = f"{dtype}.{name}"
    widths = [1 if name in COMPARISONS else dtype.bits, *[dtype.bits] * (1 if name in UNARY else 2)]
    asm = Assembler(machine.pe)
    write(asm, *(stored(operand(k), bits) for k, bits in enumerate(widths)))
    routine = asm.routine(operation)
    try:
        code = _lawful(routine.code, [routine.scratch_bits, *widths], machine.shift_register)
        own = OwnRoutine(operation, machine.rounding, routine.scratch_bits, as_numbers(code))
        trial = replace(machine, rows=32, cols=32, memory_bits=1 << 30, routines=(own,))
        _compare(trial, dtype, name, _cases(dtype, len(widths) - 1))
    except InputError as error:
        raise InputError(f"your routine for {operation} {error}") from None
    return replace(
        machine,
        routines=(*(each for each in machine.routines if each.operation != operation), own),
        overrides=tuple(each for each in machine.overrides if each.operation != operation),
    )


def _lawful(code: tuple[Any, ...], widths: list[int], shift_register: int) -> list[Instruction]:
    """The code, if the PE can run it and its result depends on nothing but its operands."""
    scratch, out, *inputs = ({*stored(Address(base), bits)} for base, bits in enumerate(widths))
    known: set[Any] = {Bit(Source.ZERO)}.union(*inputs)
    for number, item in enumerate(code, 1):
        if not isinstance(item, Instruction) or item.action not in _EFFECTS or item.wide:
            raise InputError(f"must be one-bit instructions that stay inside a PE (see {number})")
        if item.action in SR_STEPS and not 1 <= sum(item.numbers) <= shift_register:
            raise InputError(f"needs a length within shift_register = {shift_register}")
        where = f"in instruction {number}, {spell(item)}"
        reads, sets = _EFFECTS[item.action]
        reads = reads | {item.x._replace(inverted=False)}
        if item.action in WRITES:
            if (plane := Bit(Source.STORE, item.to)) not in scratch | out:
                raise InputError(f"writes outside its result and its scratch {where}")
            if item.x.source is Source.STORE:
                raise InputError(f"touches the store twice {where}")
            sets = {plane}
            reads |= sets if item.action is Action.STORE_ACTIVE else set()
        if not reads <= known:
            raise InputError(f"uses a register or a plane that it has not set {where}")
        known |= sets
    if missing := sorted(bit.at.offset for bit in out - known):
        raise InputError(f"never writes bit {missing[0]} of its result")
    return [*code]


def _cases(dtype: DType, count: int) -> list[NDArray[Any]]:
    """All operands, if there are few. Otherwise edge cases, near pairs and random ones."""
    bits, size, rng = dtype.bits, _SIDE**2, np.random.default_rng(0)
    if bits * count <= _CASE_BITS:
        patterns = (
            np.arange(size, dtype=np.uint64) >> np.arange(count, dtype=np.uint64)[:, None] * bits
        )
    else:
        patterns = rng.integers(0, 1 << bits, (2, size), np.uint64)
        short = rng.integers(0, bits, patterns.shape, np.uint64)
        patterns[:, 1::4] >>= short[:, 1::4]
        patterns[1, 2::4] = patterns[0, 2::4] ^ patterns[1, 2::4] >> short[1, 2::4]
        patterns[1, 2::8] ^= np.uint64(1 << bits - 1)
        places = {0, 1, bits // 2, bits - 2, bits - 1}
        if dtype.kind == "float":
            places |= {dtype.fraction_bits, dtype.fraction_bits + 1}
        runs = {(1 << high) - (1 << low) for high in places for low in places if low <= high}
        edges = sorted(
            {n ^ sign for run in runs for n in (run, run + 1) for sign in (0, 1 << bits - 1)}
        )
        pairs = np.array(np.meshgrid(*[np.array(edges, np.uint64)] * 2)).reshape(2, -1)
        patterns[:, : pairs.shape[1]] = pairs
    patterns &= np.uint64((1 << bits) - 1)
    with np.errstate(invalid="ignore"):
        return [decode(each, dtype).reshape(_SIDE, _SIDE) for each in patterns[:count]]


def _compare(machine: Machine, dtype: DType, name: str, cases: list[NDArray[Any]]) -> None:
    """A result is right if it is the built-in routine's, or within the error that is allowed."""

    def run(machine: Machine) -> list[NDArray[Any]]:
        array = dap.Array(machine, engine="bits")
        planes = [array.load(case, dtype) for case in cases]
        result = dap.program(lambda planes: elementwise(name, *planes))(planes)
        return [plane.read() for plane in (result, *planes)]

    (got, *operands), (wanted, *_) = run(machine), run(replace(machine, routines=()))
    right = (got == wanted) & (np.signbit(got) == np.signbit(wanted)) | np.isnan(got) & np.isnan(
        wanted
    )
    if ulps := _allowed_ulps(dtype, name, machine):
        with np.errstate(all="ignore"):
            exact = _INEXACT[name](*(each.astype(np.longdouble) for each in operands))
            size = np.maximum(abs(exact), dtype.tiny)
            ulp = np.ldexp(np.longdouble(dtype.epsilon), np.frexp(size)[1] - 1)
            # A result near either end of the range may overflow or be flushed to zero.
            near = abs(got - exact) <= ulps * ulp
            largest = np.ldexp(2 - dtype.epsilon, (1 << dtype.exponent_bits - 1) - 1)
            near |= np.isinf(got) & (size + ulps * ulp > largest)
            if machine.rounding == "chop":
                flushed = (got == 0) & (size - ulps * ulp < dtype.tiny)
                near = near & (abs(got) >= dtype.tiny) | flushed
            right |= near & (exact != 0) & np.isfinite(exact) & (np.signbit(got) == (exact < 0))
    if not right.all():
        first = np.unravel_index(np.argmin(right), right.shape)
        given = " and ".join(str(each[first]) for each in operands)
        raise InputError(
            f"gives {got[first]} for {given}, and should give {wanted[first]} "
            f"(it is wrong in {(~right).sum():,} of {right.size:,} trials)"
        )


def _allowed_ulps(dtype: DType, name: str, machine: Machine) -> float:
    """As in the manual's table of rounding errors."""
    if dtype.kind != "float":
        return 0
    limits = {"log": 1.25, "exp": 2}
    if machine.rounding == "chop":
        short = 1 + (dtype.fraction_bits + 1) / 4
        limits |= {"add": 1, "sub": 1, "sqrt": 1, "mul": short, "div": short}
    return limits.get(name, 0)
