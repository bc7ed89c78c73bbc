"""Raw memory for numba: pointers, calls and atomic words, all from integer addresses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

_I64, _BYTE, _BIT = ir.IntType(64), ir.IntType(8), ir.IntType(1)


def _primitive(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """A numba function on integers, from a function that emits its LLVM."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, typed: Any, packed: Any) -> Any:
            args = [builder.extract_value(packed[0], k) for k in range(len(typed.args[0]))]
            result = emit(builder, *args)
            return context.get_dummy_value() if signature == types.none else result

        def typer(context: Any, *args: Any) -> Any:
            return signature(types.UniTuple(types.int64, len(args))), lower

        return intrinsic(typer)

    return decorate


@_primitive(types.CPointer(types.int64))
def words(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _I64.as_pointer())


@_primitive(types.CPointer(types.int32))
def counter(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(32).as_pointer())


@_primitive(types.CPointer(types.uint8))
def flag(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _BYTE.as_pointer())


@_primitive(types.none)
def call(builder: Any, kernel: Any, *args: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [_I64] * len(args))
    builder.call(builder.inttoptr(kernel, signature.as_pointer()), args)


@_primitive(types.none)
def copy(builder: Any, target: Any, source: Any, size: Any) -> None:
    pointers = [builder.inttoptr(address, _BYTE.as_pointer()) for address in (target, source)]
    memcpy = builder.module.declare_intrinsic("llvm.memcpy", [*(p.type for p in pointers), _I64])
    builder.call(memcpy, [*pointers, size, _BIT(0)])


@_primitive(types.none)
def zero(builder: Any, target: Any, size: Any) -> None:
    pointer = builder.inttoptr(target, _BYTE.as_pointer())
    memset = builder.module.declare_intrinsic("llvm.memset", [pointer.type, _I64])
    builder.call(memset, [pointer, _BYTE(0), size, _BIT(0)])


@_primitive(types.int64)
def peek(builder: Any, address: Any) -> Any:
    return builder.load_atomic(builder.inttoptr(address, _I64.as_pointer()), "acquire", 8)


@_primitive(types.none)
def post(builder: Any, address: Any, word: Any) -> None:
    builder.store_atomic(word, builder.inttoptr(address, _I64.as_pointer()), "release", 8)


@_primitive(types.boolean)
def claim(builder: Any, address: Any, old: Any, new: Any) -> Any:
    pointer = builder.inttoptr(address, _I64.as_pointer())
    return builder.extract_value(builder.cmpxchg(pointer, old, new, "acq_rel", "acquire"), 1)


@_primitive(types.none)
def pause(builder: Any, _: Any) -> None:
    """Tell an x86 core that it is only waiting."""
    if binding.get_process_triple().startswith("x86"):
        hint = ir.FunctionType(ir.VoidType(), [])
        builder.call(builder.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=hint), [])
