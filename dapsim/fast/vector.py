"""A SIMD type for numba, and the functions that kernels are written in.

Explicit vectors keep edges, gathers and reductions at full width, where automatic vectorisation
gives up. A vector of one lane is the same in all lanes, and widens when it meets a wider one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model

from dapsim.dtypes import DType, boolean, uint8, uint32
from dapsim.fast.arithmetic import Register, Words, element, suffix
from dapsim.ir import ELEMENTWISE

Emitter = Callable[..., Any]

FUNCTIONS: dict[str, Any] = {}

_AHEAD = 4096  # bytes; a page ahead hides main memory's delay
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: DType, lanes: int) -> None:
        self.word, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(element(vector.word), vector.lanes))


def _define(name: str, result: Callable[..., Any], emit: Emitter) -> None:
    """Teach numba a function. `result` types it; `emit` gets a `Words` and the arguments.

    The first argument, a vector or a vector type, gives the words; the widest gives the lanes.
    """

    def function() -> None: ...

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, args: Any, keywords: Any) -> Any:
            args = [types.unliteral(arg) for arg in args]
            return templates.signature(result(_widest(args), *args), *args)

    function.__name__ = function.__qualname__ = name
    templates.infer_global(function, types.Function(templates.infer(Template)))

    @lower_builtin(function, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        widest = _widest(signature.args)
        words = Words(builder, widest.word, widest.lanes)
        registers = [
            _widen(words.of(arg.word), value) if isinstance(arg, Vector) else value
            for arg, value in zip(signature.args, values, strict=True)
        ]
        made = emit(words, *registers, **({"args": signature.args} if name == "convert" else {}))
        return context.get_dummy_value() if signature.return_type == types.none else made

    FUNCTIONS[name] = function


def _widest(args: Any) -> Vector:
    vectors = [v for arg in args if isinstance(v := getattr(arg, "instance_type", arg), Vector)]
    return Vector(vectors[0].word, max(v.lanes for v in vectors)) if vectors else Vector(boolean, 1)


def _widen(words: Words, register: Register) -> Register:
    if register.type.count == words.lanes:
        return register
    return words.splat(words.builder.extract_element(register, _I32(0)))


def _same(vector: Vector, *args: Any) -> Any:
    return vector


def _mask(vector: Vector, *args: Any) -> Any:
    return Vector(boolean, vector.lanes)


def _single(vector: Vector, *args: Any) -> Any:
    return Vector(vector.word, 1)


def _integer(*args: Any) -> Any:
    return types.int64


def _nothing(*args: Any) -> Any:
    return types.none


def _function(result: Callable[..., Any]) -> Callable[[Emitter], Emitter]:
    def decorate(emit: Emitter) -> Emitter:
        _define(emit.__name__, result, emit)
        return emit

    return decorate


def _define_operation(name: str) -> None:
    typing = _mask if name in ("lt", "le", "eq", "ne") else _same
    _define(f"{name}_", typing, lambda words, *args: words.apply(name, *args))


def _define_reduction(name: str) -> None:
    _define(f"fold_{name}", _same, lambda words, *args: words.fold(name, *args))
    _define(f"{name}_across", _single, lambda words, vector: _across(words, name, vector))


def _across(words: Words, name: str, vector: Register) -> Register:
    """Fold all lanes into one."""
    while (half := vector.type.count // 2) > 0:
        picks = [ir.VectorType(_I32, half)([*range(start, start + half)]) for start in (0, half)]
        halves = [words.builder.shuffle_vector(vector, vector, pick) for pick in picks]
        vector = Words(words.builder, words.dtype, half).fold(name, *halves)
    return vector


for _name in ELEMENTWISE.keys() - {"convert", "broadcast"}:
    _define_operation(_name)
for _name in ("add", "min", "max", "and", "or"):
    _define_reduction(_name)


@_function(_same)
def convert(words: Words, type: Any, vector: Register, args: Any) -> Register:
    return words.convert(vector, args[1].word)


@_function(_same)
def splat(words: Words, type: Any, number: Any) -> Register:
    """An integer in every lane."""
    return words.splat(words.builder.trunc(number, words.vector.element))


@_function(_same)
def zeros(words: Words, type: Any) -> Register:
    return words.constant(0)


@_function(_same)
def from_bits(words: Words, type: Any, bits: Any) -> Register:
    """The 64-bit word that an integer spells."""
    return words.splat(words.builder.bitcast(bits, words.vector.element))


@_function(_same)
def ramp(words: Words, type: Any, start: Any) -> Register:
    """start, start + 1, start + 2, ..."""
    return words.builder.add(splat(words, type, start), words.vector([*range(words.lanes)]))


@_function(_integer)
def scalar(words: Words, vector: Register) -> Any:
    """The first lane, as an integer."""
    return words.builder.sext(words.builder.extract_element(vector, _I32(0)), _I64)


@_function(_integer)
def lesser(words: Words, a: Any, b: Any) -> Any:
    return words.builder.select(words.builder.icmp_signed("<", a, b), a, b)


@_function(_integer)
def greater(words: Words, a: Any, b: Any) -> Any:
    return words.builder.select(words.builder.icmp_signed("<", a, b), b, a)


@_function(_mask)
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


@_function(_same)
def keep(words: Words, vector: Register, mask: Register) -> Register:
    """Zero outside the mask."""
    return words.builder.select(mask, vector, words.constant(0))


@_function(_same)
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


@_function(_same)
def load(words: Words, type: Any, address: Any, index: Any, mask: Register = None) -> Register:
    """Consecutive words. Lanes outside the mask touch no memory, and read zero."""
    stored = _in_memory(words)
    pointer = _pointer(stored, address, index)
    if mask is None:
        return _from_memory(words, words.builder.load(pointer, align=1))
    name = f"llvm.masked.load.{suffix(stored.vector)}.p0"
    loaded = words.intrinsic(name, stored.vector, pointer, _I32(1), mask, stored.constant(0))
    return _from_memory(words, loaded)


@_function(_same)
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


@_function(_nothing)
def prefetch(words: Words, type: Any, address: Any, index: Any) -> None:
    """Ask for the memory a little way past these words."""
    pointer = _pointer(_in_memory(words), words.builder.add(address, _I64(_AHEAD)), index)
    pointer = words.builder.bitcast(pointer, ir.IntType(8).as_pointer())
    words.intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))


@_function(_nothing)
def store(words: Words, type: Any, address: Any, index: Any, vector: Register) -> None:
    stored = _in_memory(words)
    vector = stored.convert(vector, boolean) if words.dtype == boolean else vector
    words.builder.store(vector, _pointer(stored, address, index), align=1)
