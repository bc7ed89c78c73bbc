"""Raw memory for numba: pointers, calls and atomic words, all from integer addresses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I64 = ir.IntType(64)


def _primitive(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """A numba function on integers, from a function that emits its LLVM."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            result = emit(builder, *cgutils.unpack_tuple(builder, packed[0]))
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
    return builder.inttoptr(address, cgutils.voidptr_t)


@_primitive(types.none)
def call(builder: Any, kernel: Any, *args: Any) -> None:
    signature = ir.FunctionType(ir.VoidType(), [_I64] * len(args))
    builder.call(builder.inttoptr(kernel, signature.as_pointer()), args)


@_primitive(types.none)
def copy(builder: Any, target: Any, source: Any, size: Any) -> None:
    pointers = (builder.inttoptr(address, cgutils.voidptr_t) for address in (target, source))
    cgutils.raw_memcpy(builder, *pointers, size, 1)


@_primitive(types.none)
def zero(builder: Any, target: Any, size: Any) -> None:
    cgutils.memset(builder, builder.inttoptr(target, cgutils.voidptr_t), size, 0)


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
        builder.call(
            cgutils.get_or_insert_function(builder.module, hint, "llvm.x86.sse2.pause"), []
        )
