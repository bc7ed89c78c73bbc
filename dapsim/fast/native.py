"""Compiles the text of a kernel to machine code, with the LLVM that numba comes with.

A kernel is a small part of Python: 64-bit integers, the functions of `vector.py`, assignments,
`if`, `while` and `for` over a range. It is translated directly, because numba's own pipeline takes
many times as long and never frees what it has compiled.
"""

from __future__ import annotations

import ast
import sys
from collections import Counter
from functools import lru_cache
from typing import Any

from llvmlite import binding, ir

from dapsim import cache, dtypes
from dapsim.fast import arithmetic, vector
from dapsim.fast.arithmetic import CPU, FEATURES
from dapsim.fast.vector import Vector

Types = tuple[tuple[str, Vector], ...]  # the names that a text gives to vector types

_I64 = ir.IntType(64)
_SIGNATURE = ir.FunctionType(ir.VoidType(), [_I64.as_pointer()] * 2 + [_I64] * 4)
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.BitAnd: "and_"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<="}

binding.initialize_native_target()
binding.initialize_native_asmprinter()


def _target(cpu: str = "", features: str = "") -> Any:
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu, features, opt=3, jit=True)


_HOST = _target(CPU, FEATURES)


class MachineCode:
    """A kernel in memory, which stays at `address` for as long as this object lives."""

    def __init__(self, text: str, types: Types, lanes: int) -> None:
        sources = map(cache.source_of, (sys.modules[__name__], vector, arithmetic, dtypes))
        target = _HOST.triple, CPU, FEATURES, binding.llvm_version_info
        identity = f"{text}{''.join(sources)}{target}"
        if not (code := cache.read(identity)):
            code = _object_file(_Translator(text, dict(types) | {"LANES": _I64(lanes)}).module)
            cache.write(identity, code)
        self._file = code  # LLVM reads it in place
        # The global context is never freed. The collector might free any other before the linker.
        empty = binding.parse_assembly("", binding.get_global_context())
        self._linker = binding.create_mcjit_compiler(empty, _target())
        self._linker.add_object_file(binding.ObjectFileRef.from_data(code))
        self._linker.finalize_object()
        self.address: int = self._linker.get_function_address("kernel")


@lru_cache(maxsize=1024)  # programs have many kernels in common
def machine_code(text: str, types: Types, lanes: int) -> MachineCode:
    return cache.in_background(MachineCode, text, types, lanes)


def _object_file(module: Any) -> bytes:
    module.triple, module.data_layout = _HOST.triple, str(_HOST.target_data)
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    # A context keeps every constant that it has seen, so each kernel has its own.
    with (
        binding.create_context() as context,
        binding.parse_assembly(str(module), context) as parsed,
    ):
        with binding.create_pass_builder(_HOST, tuning) as passes:
            manager = passes.getModulePassManager()
            manager.run(parsed, passes)
            cache.free_passes(manager)
        return bytes(_HOST.emit_object(parsed))


class _Translator(ast.NodeVisitor):
    """Emits LLVM for each node. An expression gives an LLVM integer, or a `Vector`."""

    def __init__(self, text: str, names: dict[str, Any]) -> None:
        definition: Any = ast.parse(text).body[0]  # generated from the IR: no user's text is in it
        self.module = ir.Module()
        function = ir.Function(self.module, _SIGNATURE, "kernel")
        function.attributes.add("nounwind")
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._names = names | {
            parameter.arg: value
            for parameter, value in zip(definition.args.args, function.args, strict=True)
        }
        self._assignments = Counter(
            node.id
            for node in ast.walk(definition)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        )
        self._cells: dict[str, Any] = {}  # stack memory for the names that change
        self._run(definition.body)
        self._builder.ret_void()

    def generic_visit(self, node: ast.AST) -> Any:
        raise NotImplementedError(f"a kernel cannot hold {ast.dump(node)}")

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    def _store(self, name: str, value: Any) -> None:
        register = value.register if isinstance(value, Vector) else value
        if name not in self._cells:
            with self._builder.goto_entry_block():
                self._cells[name], self._names[name] = self._builder.alloca(register.type), value
        self._builder.store(register, self._cells[name])

    def visit_Assign(self, node: Any) -> None:
        name, value = node.targets[0].id, self.visit(node.value)
        if self._assignments[name] > 1:
            self._store(name, value)
        else:
            self._names[name] = value

    def visit_AugAssign(self, node: Any) -> None:
        self._store(node.target.id, self.visit(ast.BinOp(node.target, node.op, node.value)))

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_If(self, node: ast.If) -> None:
        with self._builder.if_else(self.visit(node.test)) as branches:
            for branch, statements in zip(branches, (node.body, node.orelse), strict=True):
                with branch:
                    self._run(statements)

    def visit_While(self, node: ast.While) -> None:
        builder = self._builder
        top, inside, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(top)
        builder.position_at_end(top)
        builder.cbranch(self.visit(node.test), inside, after)
        builder.position_at_end(inside)
        self._run(node.body)
        builder.branch(top)
        builder.position_at_end(after)

    def visit_For(self, node: Any) -> None:
        start, stop, step = [*node.iter.args, ast.Constant(1)][:3]
        self._store(node.target.id, self.visit(start))
        advance = ast.AugAssign(node.target, ast.Add(), step)
        self.visit(
            ast.While(ast.Compare(node.target, [ast.Lt()], [stop]), [*node.body, advance], [])
        )

    def visit_Constant(self, node: ast.Constant) -> Any:
        return _I64(node.value)

    def visit_Name(self, node: ast.Name) -> Any:
        value = self._names[node.id]
        if node.id not in self._cells:
            return value
        register = self._builder.load(self._cells[node.id])
        return value._replace(register=register) if isinstance(value, Vector) else register

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        address = self._builder.gep(self.visit(node.value), [self.visit(node.slice)])
        return self._builder.load(address)

    def visit_Call(self, node: Any) -> Any:
        return vector.call(self._builder, node.func.id, *map(self.visit, node.args))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Invert):
            return self._builder.not_(self.visit(node.operand))
        return _I64(ast.literal_eval(node))

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        builder, a, b = self._builder, self.visit(node.left), self.visit(node.right)
        if isinstance(node.op, ast.Mod):  # by a length, which is positive
            rest = builder.srem(a, b)
            return builder.add(rest, builder.and_(builder.ashr(rest, _I64(63)), b))
        if isinstance(node.op, ast.FloorDiv):  # a negative place is never read
            return builder.sdiv(a, b)
        flags = () if isinstance(node.op, ast.BitAnd) else ("nsw",)  # addresses never overflow
        return getattr(builder, _OPERATORS[type(node.op)])(a, b, flags=flags)

    def visit_Compare(self, node: ast.Compare) -> Any:
        a, b = self.visit(node.left), self.visit(node.comparators[0])
        return self._builder.icmp_signed(_COMPARISONS[type(node.ops[0])], a, b)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        emit = self._builder.and_ if isinstance(node.op, ast.And) else self._builder.or_
        return emit(*map(self.visit, node.values))
