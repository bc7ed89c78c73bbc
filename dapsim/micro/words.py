"""The routine for each elementwise operation on one word in each PE, and words as bit patterns."""

from __future__ import annotations

import keyword
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim import dtypes
from dapsim.dtypes import DType
from dapsim.machine import PE, OwnRoutine, Rounding
from dapsim.micro import elementary
from dapsim.micro.assembler import Assembler
from dapsim.micro.floats import Floats
from dapsim.micro.integers import Integers
from dapsim.micro.isa import ZERO, Action, Bit, C, Routine, Word, extended, literal, operand, stored
from dapsim.micro.pe.own import splice
from dapsim.tuning.ranges import shortest, whole
from dapsim.tuning.rewriting import MODULAR

# The operands that an operation can overwrite with its result.
IN_PLACE = {"add": (0, 1), "sub": (0, 1), "where": (1, 0)}


class Input(NamedTuple):
    dtype: DType
    pattern: int | None = None  # a constant's bits
    overwritten: bool = False  # it shares the result's planes


@lru_cache(1024)  # each new constant makes a new routine
def word_routine(
    name: str,
    result: DType,
    inputs: tuple[Input, ...],
    rounding: Rounding,
    attr: Any = None,
    pe: PE | None = None,
    own: OwnRoutine | None = None,
    filled: int = 0,
) -> Routine:
    """Its operands are the result and then the inputs that have planes of their own.

    Integers may differ in length, and an integer result is extended to `filled` bits.
    """
    asm = Assembler(pe)
    out = stored(operand(0), result.bits)
    numbers = iter(range(1, len(inputs) + 1))

    def word(given: Input) -> Word:
        if given.pattern is not None:
            return literal(given.pattern, given.dtype.bits)
        return out if given.overwritten else stored(operand(next(numbers)), given.dtype.bits)

    args = [word(given) for given in inputs]
    floats = [given.dtype for given in inputs if given.dtype.kind == "float"]
    dtype = floats[0] if floats else _working_type(name, result, inputs)
    if own:
        dtype = dtypes.dtype(own.operation.partition(".")[0])
    if not floats:
        signs = (given.dtype.kind == "int" for given in inputs)
        bits = dtype.bits + (attr.places if name == "mul" and attr else 0)
        args = [extended(arg, bits, signed) for arg, signed in zip(args, signs, strict=True)]
    unit = arithmetic(asm, dtype, rounding)
    match name:
        case _ if own and len(floats) in (0, len(inputs)):
            spare = [] if result.kind == "bool" else asm.new(dtype.bits - len(out))
            splice(asm, own, out + spare, args)
        case "broadcast":
            asm.copy(out, args[0])
        case "where":
            asm.select(out, args[2][0], args[0], args[1])
        case "add" | "sub" if len(args) == 3:
            unit.add_where(out, args[0], args[1], args[2][0], name == "sub")
        case "mul" if len(floats) == 1:
            mask, a = sorted(args, key=len)
            _times_mask(asm, dtype, out, a, mask[0])
        case "mul" if attr:
            Integers(asm, False).mul(asm.new(attr.places) + out, args[0], args[1], attr.half)
        case "lt" | "le":
            asm.store(out[0], unit.less(args[0], args[1], name == "le"))
        case "eq":
            asm.store(out[0], unit.equal(*args))
        case "ne":
            asm.store(out[0], ~unit.equal(*args))
        case "min" | "max" if isinstance(unit, Floats):
            unit.extreme(out, args[0], args[1], name == "max")
        case "min":
            asm.select(out, unit.less(args[1], args[0]), *(a[: len(out)] for a in args[::-1]))
        case "max":
            asm.select(out, unit.less(args[0], args[1]), *(a[: len(out)] for a in args[::-1]))
        case "log" | "exp":
            getattr(elementary, name)(unit, out, args[0])
        case "shr" if len(args) == 2:
            Integers(asm, dtype.kind == "int").add_and_shift(out, args[0], args[1], attr)
        case "shl" | "shr":
            getattr(unit, name)(out, args[0], attr)
        case "floordiv" | "mod" if len(out) < dtype.bits:
            getattr(unit, name)(longer := asm.new(dtype.bits), *args)
            asm.copy(out, longer[: len(out)])
        case "convert":
            _convert(unit, result, rounding, out, args[0])
        case _:
            getattr(unit, f"{name}_" if keyword.iskeyword(name) else name)(out, *args)
    if rest := stored(operand(0), filled)[len(out) :]:
        asm.fill(rest, out[-1] if result.kind == "int" else ZERO)
    routine = asm.routine(f"{dtype}.{name}")
    shortened = result.kind != "bool" and result != dtype
    if own and (shortened or any(given != Input(dtype) for given in inputs)):  # a special case
        usual = word_routine(name, result, inputs, rounding, attr, pe, None, filled)
        return min(routine, usual, key=lambda each: each.cycles)
    return routine


def _working_type(name: str, result: DType, inputs: tuple[Input, ...]) -> DType:
    """The type to which an operation's integers and bools are first cut or extended."""
    if name in MODULAR:
        return result
    if len(inputs) == 1 and name != "abs":
        return inputs[0].dtype
    word = shortest(*(end for given in inputs for end in whole(given.dtype)))
    return DType(word.kind, max(word.bits, result.bits))


def _times_mask(asm: Assembler, dtype: DType, out: Word, a: Word, mask: Bit) -> None:
    """A float times 0 is a zero of its own sign, or NaN if it was not finite."""
    point = dtype.fraction_bits
    asm.emit(Action.LOAD_C, asm.test_all(*a[point:-1]))
    asm.select(out[point:-1], asm.test_any(C, mask), a[point:-1], [ZERO] * dtype.exponent_bits)
    asm.select(out[:point], mask, a[:point], [*[ZERO] * (point - 1), C])
    asm.store(out[-1], a[-1])


def arithmetic(asm: Assembler, dtype: DType, rounding: Rounding) -> Floats | Integers:
    if dtype.kind == "float":
        return Floats(asm, dtype, rounding == "nearest")
    return Integers(asm, dtype.kind == "int")


def _convert(
    source: Floats | Integers, result: DType, rounding: Rounding, out: Word, a: Word
) -> None:
    asm = source.asm
    match source, arithmetic(asm, result, rounding):
        case _ if result.kind == "bool":
            asm.store(out[0], source.nonzero(a))
        case Floats(dtype=dtype), Floats() as target:
            target.from_float(out, a, dtype)
        case Integers(signed=signed), Floats() as target:
            target.pack(out, target.from_fixed(a, signed))
        case Floats() as floats, Integers(signed=signed):
            floats.to_integer(out, a, signed)
        case Integers(signed=signed), _:
            asm.copy(out[: len(a)], a[: len(out)])
            asm.fill(out[len(a) :], extended(a, len(a) + 1, signed)[-1])


def encode(values: ArrayLike, dtype: DType, rounding: Rounding) -> NDArray[np.uint64]:
    """The bit patterns of host values. Bits past the word's length are not defined."""
    words = dtype.cast(values)
    if dtype.kind != "float":
        return words.astype(np.uint64)
    words = np.where(np.isnan(words), np.nan, words).astype(_ieee(dtype))
    if rounding == "chop":
        words = np.where(abs(words) < dtype.tiny, np.copysign(0, words), words)
    spare = 8 * words.itemsize - dtype.bits
    return np.asarray(words.view(f"u{words.itemsize}") >> spare, np.uint64)


def decode(patterns: NDArray[np.uint64], dtype: DType) -> NDArray[Any]:
    if dtype.kind != "float":
        return dtype.cast(patterns)
    host = _ieee(dtype)
    aligned = np.asarray(patterns << 8 * host.itemsize - dtype.bits, f"u{host.itemsize}")
    return aligned.view(host).astype(dtype.storage)


def _ieee(dtype: DType) -> np.dtype[Any]:
    """The host's float with the same exponent field."""
    return np.dtype(np.float16) if dtype.bits == 16 else dtype.storage
