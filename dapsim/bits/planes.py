"""The fast engine's vector functions as numba functions, on 1,024 bits of a plane at a time."""

from __future__ import annotations

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from dapsim.bits.control import OPERATIONS
from dapsim.dtypes import int64, uint64
from dapsim.fast import vector
from dapsim.fast.arithmetic import Words

LANES = 16


class _Bits(types.Type):  # type: ignore[misc]
    pass


@register_model(_Bits)
class _BitsModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, bits: _Bits) -> None:
        super().__init__(manager, bits, ir.VectorType(ir.IntType(64), LANES))


_BITS = _Bits("bits")


def _function(result: Any, emit: Any) -> Any:
    """A numba function of integers and vectors, from `emit(builder, *arguments)`."""

    def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        args = [builder.extract_value(packed[0], k) for k in range(len(signature.args[0]))]
        made = emit(builder, *(vector.typed(uint64, arg) for arg in args))
        return context.get_dummy_value() if made is None else getattr(made, "register", made)

    def typer(context: Any, *args: Any) -> Any:
        kinds = [arg if arg == _BITS else types.int64 for arg in args]
        return result(types.Tuple(kinds)), lower

    return intrinsic(typer)


def _call(name: str, *first: Any, result: Any = _BITS) -> Any:
    return _function(result, lambda builder, *args: vector.call(builder, name, *first, *args))


_TYPE = vector.Vector(uint64, LANES)
load, splat = _call("load", _TYPE), _call("splat", _TYPE)
store = _call("store", _TYPE, result=types.none)
and_, or_, xor, shl, shr = map(_call, ("and_", "or_", "xor_", "shl_", "shr_"))
ones = _function(types.int64, lambda builder, word: builder.ctpop(word))


def _calculate(builder: Any, operation: Any, *args: Any) -> Any:
    """One of the control unit's operations on whole numbers, as its ORDER row chooses it."""
    start, end = builder.block, builder.append_basic_block()
    switch = builder.switch(operation, end)
    builder.position_at_end(end)
    result = builder.phi(args[0].type)
    result.add_incoming(args[0], start)  # a conversion only wraps
    for number, (name, dtype) in enumerate(itertools.product(OPERATIONS, (int64, uint64))):
        if name != "convert":
            switch.add_case(number, block := builder.append_basic_block())
            builder.position_at_end(block)
            words = Words(builder, dtype, 1)
            a, b, condition = map(words.splat, args)
            operands = [a, b, words.compare("!=", condition, 0)]
            count = 1 if name in ("neg", "abs", "not") else 3 if name == "where" else 2
            word = builder.extract_element(words.apply(name, *operands[:count]), operation.type(0))
            result.add_incoming(builder.zext(word, result.type), block)
            builder.branch(end)
    builder.position_at_end(end)
    return result


calculate = _function(types.int64, _calculate)
