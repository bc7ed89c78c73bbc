"""The SIMD functions that kernels are written in. Each emits its LLVM instructions.

Explicit vectors keep edges, gathers and reductions at full width, where automatic vectorisation
gives up. A vector of one lane is the same in all lanes, and widens when it meets a wider one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from dapsim.dtypes import DType, boolean, uint8, uint32
from dapsim.fast.arithmetic import Register, Words, has, suffix
from dapsim.ir import ELEMENTWISE, ROUNDINGS

Emitter = Callable[..., Any]

_FUNCTIONS: dict[str, Emitter] = {}
_AHEAD = 4096  # bytes; a page ahead hides main memory's delay
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(NamedTuple):
    """Words in an LLVM register, which does not know their sign or length. Without one, a type."""

    dtype: DType
    lanes: int
    register: Register = None


def typed(dtype: DType, value: Any) -> Any:
    """An LLVM vector as a `Vector` of `dtype`, unless it is a mask. Integers stay as they are."""
    if value is None or not isinstance(value.type, ir.VectorType):
        return value
    return Vector(
        boolean if value.type.element == ir.IntType(1) else dtype, value.type.count, value
    )


def call(builder: Any, name: str, *args: Any) -> Any:
    """Emit one of the functions below. The first vector gives the words; the widest, the lanes."""
    vectors = [arg for arg in args if isinstance(arg, Vector)] or [Vector(boolean, 1)]
    words = Words(builder, vectors[0].dtype, max(vector.lanes for vector in vectors))
    registers = [_widen(words, arg) if isinstance(arg, Vector) else arg for arg in args]
    if name == "convert":
        return typed(words.dtype, words.convert(registers[1], args[1].dtype))
    return typed(words.dtype, _FUNCTIONS[name](words, *registers))


def _widen(words: Words, vector: Vector) -> Register:
    if vector.register is None or vector.lanes == words.lanes:
        return vector.register
    if isinstance(vector.register, ir.Constant):
        return words.of(vector.dtype).splat(vector.register.constant[0])
    return words.of(vector.dtype).splat(words.builder.extract_element(vector.register, _I32(0)))


def _function(emit: Emitter) -> Emitter:
    _FUNCTIONS[emit.__name__] = emit
    return emit


def _define_operation(name: str) -> None:
    _FUNCTIONS[f"{name}_"] = lambda words, *args: words.apply(name, *args)


def _define_reduction(name: str) -> None:
    _FUNCTIONS[f"fold_{name}"] = lambda words, *args: words.fold(name, *args)
    _FUNCTIONS[f"{name}_across"] = lambda words, vector: _across(words, name, vector)


def _across(words: Words, name: str, vector: Register) -> Register:
    """Fold all lanes into one."""
    while (half := vector.type.count // 2) > 0:
        picks = [ir.VectorType(_I32, half)([*range(start, start + half)]) for start in (0, half)]
        halves = [words.builder.shuffle_vector(vector, vector, pick) for pick in picks]
        vector = Words(words.builder, words.dtype, half).fold(name, *halves)
    return vector


for _name in {*ELEMENTWISE, *ROUNDINGS} - {"convert", "broadcast"}:
    _define_operation(_name)
for _name in ("add", "min", "max", "and", "or"):
    _define_reduction(_name)


@_function
def splat(words: Words, type: Any, number: Any) -> Register:
    """An integer in every lane."""
    if isinstance(number, ir.Constant):
        return words.splat(number)
    return words.splat(words.builder.trunc(number, words.vector.element))


@_function
def zeros(words: Words, type: Any) -> Register:
    return words.constant(0)


@_function
def from_bits(words: Words, type: Any, bits: Any) -> Register:
    """The 64-bit word that an integer spells."""
    return words.splat(words.builder.bitcast(bits, words.vector.element))


@_function
def ramp(words: Words, type: Any, start: Any) -> Register:
    """start, start + 1, start + 2, ..."""
    return words.builder.add(splat(words, type, start), words.vector([*range(words.lanes)]))


@_function
def scalar(words: Words, vector: Register) -> Any:
    """The first lane, as an integer."""
    return words.builder.sext(words.builder.extract_element(vector, _I32(0)), _I64)


@_function
def lesser(words: Words, a: Any, b: Any) -> Any:
    return words.builder.select(words.builder.icmp_signed("<", a, b), a, b)


@_function
def greater(words: Words, a: Any, b: Any) -> Any:
    return words.builder.select(words.builder.icmp_signed("<", a, b), b, a)


@_function
def wrap(words: Words, place: Any, length: Any) -> Any:
    """place % length, for a place less than twice the length."""
    builder = words.builder
    return builder.select(
        builder.icmp_signed("<", place, length), place, builder.sub(place, length)
    )


@_function
def between(words: Words, type: Any, start: Any, low: Any, high: Any) -> Register:
    """The lanes where low <= start + lane < high."""
    builder = words.builder
    if words.lanes > 16:  # count in bytes, which takes one register
        words = words.of(uint8)
        ends = (lesser(words, builder.sub(end, start), _I64(words.lanes)) for end in (low, high))
        start, low, high = _I64(0), *(greater(words, end, _I64(0)) for end in ends)
    else:
        words = words.of(uint32)
    length = greater(words, builder.sub(high, low), _I64(0))
    past_low = builder.sub(ramp(words, type, start), splat(words, type, low))
    return words.compare("<", past_low, splat(words, type, length))


@_function
def keep(words: Words, vector: Register, mask: Register) -> Register:
    """Zero outside the mask."""
    return words.builder.select(mask, vector, words.constant(0))


@_function
def slide(words: Words, previous: Register, vector: Register) -> Register:
    """Each lane takes the lane before it, and the first takes the last of `previous`."""
    picks = ir.VectorType(_I32, words.lanes)([*range(words.lanes - 1, 2 * words.lanes - 1)])
    return words.builder.shuffle_vector(previous, vector, picks)


def _in_memory(words: Words) -> Words:
    return words.of(uint8) if words.dtype == boolean else words


def _from_memory(words: Words, loaded: Register) -> Register:
    return words.builder.trunc(loaded, words.vector) if words.dtype == boolean else loaded


def _pointer(words: Words, address: Any, index: Any) -> Any:
    base = words.builder.inttoptr(address, words.vector.element.as_pointer())
    return words.builder.bitcast(words.builder.gep(base, [index]), words.vector.as_pointer())


@_function
def load(words: Words, type: Any, address: Any, index: Any, mask: Register = None) -> Register:
    """Consecutive words. Lanes outside the mask touch no memory, and read zero."""
    stored = _in_memory(words)
    pointer = _pointer(stored, address, index)
    if mask is None:
        return _from_memory(words, words.builder.load(pointer, align=1))
    name = f"llvm.masked.load.{suffix(stored.vector)}.p0"
    loaded = words.intrinsic(name, stored.vector, pointer, _I32(1), mask, stored.constant(0))
    return _from_memory(words, loaded)


@_function
def gather(
    words: Words, type: Any, address: Any, indices: Register, mask: Register = None
) -> Register:
    """One word for each lane, from anywhere. Lanes outside the mask read zero."""
    builder, stored = words.builder, _in_memory(words)
    pointer, mask = stored.vector.element.as_pointer(), mask or words.of(boolean).constant(1)
    base = builder.inttoptr(address, pointer)
    pointers = builder.gep(base, [indices], source_etype=stored.vector.element)
    pointers.type = ir.VectorType(pointer, words.lanes)  # llvmlite expects a scalar index
    name = f"llvm.masked.gather.{suffix(stored.vector)}.v{words.lanes}p0"
    loaded = words.intrinsic(name, stored.vector, pointers, _I32(1), mask, stored.constant(0))
    return _from_memory(words, loaded)


@_function
def running(words: Words, previous: Register, vector: Register) -> Register:
    """The sums up to each lane, carried on from the last lane of `previous`."""
    builder, lanes, picks = words.builder, words.lanes, ir.VectorType(_I32, words.lanes)
    for stage in range(lanes.bit_length() - 1):
        earlier = picks([lanes + lane - 2**stage for lane in range(lanes)])
        vector = words.apply(
            "add", vector, builder.shuffle_vector(words.constant(0), vector, earlier)
        )
    return words.apply(
        "add", vector, builder.shuffle_vector(previous, previous, picks([lanes - 1] * lanes))
    )


@_function
def pick(
    words: Words, type: Any, address: Any, length: Any, start: Any, pairs: Any, *chosen: Register
) -> Register:
    """A gather from one row, whose places are likely to lie in a few pairs of vectors from `start`.

    If they do, loading those and shuffling them is several times as fast.
    """
    builder, lanes, (indices, mask) = words.builder, words.lanes, chosen
    if lanes not in (8, 16) or not has("avx512f"):
        return gather(words, type, address, indices, mask)
    counts, wide = words.of(uint32), words.of(DType("uint", 512 // lanes))
    bits = words.of(DType("uint", 8 * words.dtype.storage.itemsize))
    window, flags = 2 * lanes * pairs.constant, ir.IntType(lanes)
    last = builder.and_(builder.sub(length, _I64(1)), _I64(-lanes))  # the row's last vector
    start = greater(words, lesser(words, start, builder.sub(last, _I64(window - lanes))), _I64(0))
    places = builder.sub(indices, splat(counts, type, start))

    def any_of(chosen: Register) -> Any:
        return builder.icmp_unsigned("!=", builder.bitcast(chosen, flags), flags(0))

    def run(first: int) -> Register:
        place = lesser(words, builder.add(start, _I64(first)), last)
        return wide.convert(load(bits, type, address, place), bits.dtype)

    missed = any_of(builder.and_(counts.compare(">=", places, window), mask))
    # With no lane chosen, the row itself may not exist.
    with builder.if_else(builder.and_(any_of(mask), builder.not_(missed))) as (near, far):
        with near:
            found, order = wide.constant(0), wide.convert(places, uint32)
            name = f"llvm.x86.avx512.vpermi2var.{'d' if lanes == 16 else 'q'}.512"
            for first in range(0, window, 2 * lanes):
                part = wide.intrinsic(name, wide.vector, run(first), order, run(first + lanes))
                found = builder.select(counts.compare(">=", places, first), part, found)
            quick = bits.convert(keep(wide, found, mask), wide.dtype), builder.block
        with far:
            slow = gather(bits, type, address, indices, mask), builder.block
    either = builder.phi(bits.vector)
    either.add_incoming(*quick)
    either.add_incoming(*slow)
    return _from_memory(words, builder.bitcast(either, _in_memory(words).vector))


@_function
def turn(words: Words, type: Any, *places: Any) -> None:
    """Transpose a square tile. Its source and its target are each given by an address, the bytes
    between rows, and the number of rows that exist."""
    builder, lanes = words.builder, words.lanes

    def rows(address: Any, step: Any, count: Any) -> list[Any]:
        """The last row that exists stands in for those that do not."""
        last = builder.sub(count, _I64(1))
        offsets = (builder.mul(lesser(words, _I64(k), last), step) for k in range(lanes))
        return [builder.add(address, offset) for offset in offsets]

    tile = [load(words, type, address, _I64(0)) for address in rows(*places[:3])]
    half, picks = lanes // 2, [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    weaves = [ir.VectorType(_I32, lanes)([pick + start for pick in picks]) for start in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(tile[:half], tile[half:], strict=True)
        tile = [builder.shuffle_vector(a, b, weave) for a, b in pairs for weave in weaves]
    for address, row in reversed([*zip(rows(*places[3:]), tile, strict=True)]):
        store(words, type, address, _I64(0), row)  # backwards, so that a stand-in is overwritten


@_function
def prefetch(words: Words, type: Any, address: Any, index: Any) -> None:
    """Ask for the memory a little way past these words."""
    pointer = _pointer(_in_memory(words), words.builder.add(address, _I64(_AHEAD)), index)
    pointer = words.builder.bitcast(pointer, ir.IntType(8).as_pointer())
    words.intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))


@_function
def store(words: Words, type: Any, address: Any, index: Any, vector: Register) -> None:
    stored = _in_memory(words)
    vector = stored.convert(vector, boolean) if words.dtype == boolean else vector
    words.builder.store(vector, _pointer(stored, address, index), align=1)
