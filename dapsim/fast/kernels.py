"""Turns a fused kernel into the text of its loops, and that into machine code."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from dapsim import dtypes
from dapsim.fast import layout
from dapsim.fast.expressions import Expressions, Position, Term
from dapsim.fast.fusion import Kernel, sums_rows
from dapsim.fast.native import MachineCode, machine_code
from dapsim.fast.source import Entry, Level, Source, Span
from dapsim.fast.vector import Vector
from dapsim.ir import COL, DEPTH, ROW, Op, Value

_WORTH_SPLITTING = 6  # steps in a row, from which the interior gets a step without edge masks


class Compiled(NamedTuple):
    """A call does rows `first` to `stop` of planes `front` to `back`."""

    code: MachineCode
    text: str
    table: list[Entry]
    work: int  # rough host cycles for the whole extent
    lengths: dict[int, int]  # of DEPTH and ROW
    free: list[
        int
    ]  # the axes along which it may be cut into calls, which write to different places
    outputs: list[Value]
    strays: dict[Value, set[int]]  # for all that it reads or writes: the axes where not in place


def compile_kernel(kernel: Kernel, constant: Callable[[Value], Any]) -> Compiled:
    source, (rows, cols, planes) = Source(kernel.extent), kernel.extent
    if kernel.outputs[0].name == "turn":
        text, planes, rows = _turn(kernel.outputs[0], source)
    else:
        text = _Writer(kernel, source, constant).text()
    types = tuple(
        (n, Vector(t, source.lanes if wide else 1)) for n, (t, wide) in source.types.items()
    )
    work = planes * rows * -(-cols // source.lanes) * (source.cost + len(kernel.outputs))
    summed = {op.attr[1] for op in kernel.outputs if op.name == "reduce"}
    lengths = {DEPTH: planes, ROW: rows}
    free = [axis for axis, length in lengths.items() if length > 1 and axis not in summed]
    code, outputs = machine_code(text, types, source.lanes), [op.result for op in kernel.outputs]
    return Compiled(code, text, source.table, work, lengths, free, outputs, source.strays)


def _turn(op: Op, source: Source) -> tuple[str, int, int]:
    """A transpose, with its numbers of planes and rows. Here a "row" is a strip of square tiles."""
    dtype, lengths = op.result.type.dtype, layout.extent(op.result.type)
    turned, kept = (ROW, DEPTH) if op.attr is None else (DEPTH, ROW)
    word = dtype.storage.itemsize
    source.type(dtypes.int32, True)  # so that a tile of short words fits in the registers too
    type = source.type(dtypes.DType("uint", 8 * word), True)
    source.deep, source.cost = True, 4 * source.lanes
    strip, places = source.let("r * LANES"), []
    width, height = (source.number("length", lengths[axis]) for axis in (COL, turned))
    for value, line, start, end in (op.args[0], "c", strip, width), (op.result, strip, "c", height):
        steps, source.strays[value] = layout.steps(value.type), {ROW, turned}
        plane, step = (source.number((value, axis), word * steps[axis]) for axis in (kept, turned))
        corner = f"{source.address(value)} + d * {plane} + {line} * {step} + {start} * {word}"
        places.append(f"{corner}, {step}, {end} - {line}")
    source.finally_do(Level.STEP, f"turn({type}, {', '.join(places)})")
    return source.text(("0", width), None), lengths[kept], -(-lengths[turned] // source.lanes)


class _Writer:
    """Writes a kernel's outputs: stores, reductions and updates."""

    def __init__(self, kernel: Kernel, source: Source, constant: Callable[[Value], Any]) -> None:
        self.source = source
        self._kernel = kernel
        self._values = Expressions(kernel, self.source, constant)

    def text(self) -> str:
        self._outputs()
        columns = self._columns()
        # In a bare reduction, masking the end of the row is most of a step's work.
        bare = self.source.cost <= 3 and any(op.name == "reduce" for op in self._kernel.outputs)
        masked = self._values.edges or (bare and not any(map(sums_rows, self._kernel.outputs)))
        if not masked or self._kernel.extent.cols < _WORTH_SPLITTING * self.source.lanes:
            return self.source.text(columns, None)
        self.source.keep_step_for_edges()
        self._values.ignore_edges()
        self._outputs()
        return self.source.text(columns, self._values.interior())

    def _outputs(self) -> None:
        values = self._values
        reducers = {DEPTH: self._reduce_planes, ROW: self._reduce_rows, COL: self._reduce_columns}
        for op in self._kernel.outputs:
            if op.name == "update":
                place = values.indexed(values.home, op.attr, op.args[2:])
                self._store(op, place, self._term(op.args[1]).name)
            elif op.name == "reduce":
                reducers[op.attr[1]](op)
            elif op.name == "scan":
                self._scan(op)
            else:
                self._store(op, values.home, self._term(op.result).name)

    def _term(self, value: Value) -> Term:
        return self._values.term(value, self._values.home)

    def _place(self, op: Op, position: Position) -> str:
        """The first arguments of a load or a store."""
        type = self.source.type(op.result.type.dtype, True)
        col = position[COL].at if position[COL].kind == "same" else "c"
        return f"{type}, {self._values.address(op.result, position)}, {col}"

    def _store(self, op: Op, position: Position, name: str) -> None:
        self.source.finally_do(Level.STEP, f"store({self._place(op, position)}, {name})")

    def _scan(self, op: Op) -> None:
        source, type = self.source, self.source.type(op.result.type.dtype, True)
        earlier = source.variable(op, f"zeros({type})")
        sums = source.let(f"running({earlier}, convert({type}, {self._term(op.args[0]).name}))")
        self._store(op, self._values.home, sums)
        source.finally_do(Level.STEP, f"{earlier} = {sums}")

    def _neutral(self, op: Op) -> str:
        """A vector that a reduction is not changed by."""
        dtype, name = op.result.type.dtype, op.attr[0]
        real = dtype.kind == "float"
        ends = (math.inf, -math.inf) if real else (dtype.max, dtype.min)
        number = {"min": ends[0], "max": ends[1], "and": 1}.get(name, 0)
        carrier = dtypes.float64 if real else dtypes.int64
        bits = dtype.cast(number).astype(carrier.storage).view("int64").item()
        word = self.source.let(f"from_bits({self.source.type(carrier, False)}, {bits})")
        return self.source.let(f"convert({self.source.type(dtype, True)}, {word})")

    def _reduce_columns(self, op: Op) -> None:
        source, name, neutral = self.source, op.attr[0], self._neutral(op)
        total, part = source.variable(op, neutral), self._term(op.args[0]).name
        if tail := self._values.tail():
            part = f"where_({part}, {neutral}, {tail})"
        address = self._values.address(op.result, self._values.home)
        place = f"{source.type(op.result.type.dtype, False)}, {address}"
        step, whole = f"fold_{name}({total}, {part})", total
        if name != "add" and op.result.type.dtype.kind == "float":
            # NaNs are kept apart, so that each step waits for just one instruction of the last.
            nans = source.variable((op, "NaN"), neutral)
            source.finally_do(Level.STEP, f"{nans} = where_({part}, {nans}, ne_({part}, {part}))")
            better = f"lt_({total}, {part})" if name == "max" else f"lt_({part}, {total})"
            step, whole = f"where_({part}, {total}, {better})", f"fold_{name}({total}, {nans})"
        source.finally_do(Level.STEP, f"{total} = {step}")
        source.finally_do(Level.ROW, f"store({place}, 0, {name}_across({whole}))")

    def _reduce_rows(self, op: Op) -> None:
        source, name, width = self.source, op.attr[0], self._values.width
        term, neutral = self._term(op.args[0]), self._neutral(op)
        place = self._place(op, self._values.home)
        source.finally_do(
            Level.PLANE, f"for c in range(0, {width}, LANES): store({place}, {neutral})"
        )
        source.finally_do(Level.STEP, f"store({place}, fold_{name}(load({place}), {term.name}))")

    def _reduce_planes(self, op: Op) -> None:
        source, home = self.source, self._values.home
        first = source.let(f"between({source.type(dtypes.boolean, False)}, d, 0, 1)")
        total = f"where_({self._neutral(op)}, load({self._place(op, home)}), {first})"
        self._store(op, home, f"fold_{op.attr[0]}({total}, {self._term(op.args[0]).name})")

    def _columns(self) -> Span:
        """The columns to visit. A moved row is mostly zeros, which a sum can skip."""
        source, width, outputs = self.source, self._values.width, self._kernel.outputs
        terms = [self._term(op.args[0]) for op in outputs if sums_rows(op) and op.attr[0] == "add"]
        spans = [term.support for term in terms if term.support]
        if len(spans) < len(outputs):
            return "0", width
        low, high = self._values.hull(spans)
        for factor in dict.fromkeys(factor for term in terms for factor in term.factors):
            zero = source.let(f"sub_({factor}, {factor})")
            wild = source.let(f"scalar(ne_({zero}, {zero}))")  # -1 unless it is finite
            low, high = (
                source.let(f"{low} & ~{wild}"),
                source.let(f"greater({high}, {width} & {wild})"),
            )
        return f"greater({low}, 0) & (0 - LANES)", f"lesser({high}, {width})"
