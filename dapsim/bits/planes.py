"""The fast engine's vector functions as numba functions, on 512 bits of a plane at a time."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from dapsim.dtypes import uint64
from dapsim.fast import vector

LANES = 8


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
or_across = _function(
    types.int64,
    lambda builder, bits: vector.call(builder, "scalar", vector.call(builder, "or_across", bits)),
)
