"""The cost of each operation on its own, priced just as it is in a program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import dapsim as dap
from dapsim.costs import Charge, price
from dapsim.dtypes import DType, DTypeSpec
from dapsim.ir import ELEMENTWISE
from dapsim.language.operands import elementwise
from dapsim.language.plane import Plane
from dapsim.machine import Machine, Mapping
from dapsim.micro.lowering import MAX_LENGTH

WORDS = ("bool", "int8", "int16", "int32", "int64", "float16", "float24", "float32", "float64")
STACK = 32  # the planes in the stack that depth_transpose and depth_sum take

UNARY = ("neg", "abs", "sqrt", "log", "exp", "not")
BINARY = ("add", "sub", "mul", "div", "floordiv", "mod", "min", "max", "and", "or", "xor")
COMPARISONS = ("lt", "le", "eq", "ne")


def operation_costs(
    machine: str | Machine = "dap510",
    mapping: Mapping = "crinkle",
    words: Sequence[DTypeSpec] = WORDS,
    shape: tuple[int, int] | None = None,
) -> dict[str, Charge]:
    """A charge for each name such as "float32.mul". By default the planes just fill the grid."""
    array = dap.Array(machine, mapping=mapping, engine="count")
    rows, cols = shape or (array.machine.rows, array.machine.cols)

    def blank(shape: tuple[int, ...], dtype: DType) -> Plane:
        return array.load(dap.Lazy(shape, list), dtype)

    mask, route = blank((rows, cols), dap.boolean), blank((rows, 1), dap.route(0, cols - 1))
    costs = {}
    for dtype in map(dap.dtype, words):
        planes = blank((rows, cols), dtype), blank((rows, cols), dtype), mask, route
        for name, function in _operations(dtype, rows, cols):
            graph = array.graph(dap.program(function), *planes)
            charges = price(graph, array.machine, mapping).charges
            steps = charges if name in ELEMENTWISE else charges[-1:]  # several, in fixed point
            costs[f"{dtype}.{name}"] = replace(charges[-1], cycles=sum(c.cycles for c in steps))
    return costs


def _operations(dtype: DType, rows: int, cols: int) -> Iterator[tuple[str, Callable[..., Plane]]]:
    """Functions of two planes, a mask and a route, each of which ends with its operation."""

    def apply(name: str) -> Callable[..., Plane]:
        return lambda a, b, *_: elementwise(name, *((a,) if name in UNARY else (a, b)))

    def write_row(a: Plane, b: Plane, *_: Plane) -> Plane:
        written = dap.variable(a)
        written[0] = b[0]
        return written

    for name in (*BINARY, *UNARY, *COMPARISONS):
        kinds = ELEMENTWISE[name].kinds
        if {"int", "float"} <= {*kinds} if dtype.is_fixed else dtype.kind in kinds:
            yield name, apply(name)
    if dtype.raw.is_integer:
        yield "shl", lambda a, *_: a << min(1, dtype.bits - 1)
        yield "shr", lambda a, *_: a >> min(1, dtype.bits - 1)
    other = dap.int32 if dtype.kind == "float" else dap.float32
    yield "convert", lambda a, *_: a.astype(other)
    yield "where", lambda a, b, mask, _: dap.where(mask, a, b)
    yield "shift", lambda a, *_: a.east
    yield "move", lambda a, b, mask, route: a.move(route)
    yield "transpose", lambda a, *_: a.T
    if cols > 1:
        yield "stride", lambda a, *_: a[:, ::2]
        yield "reverse", lambda a, *_: a[:, ::-1]
        yield "repeat", lambda a, *_: a.repeat(2, 1)
    if min(rows, cols) > 1 and rows * cols <= MAX_LENGTH:
        yield "to_row", lambda a, *_: a.reshape(1, -1)
    yield "depth_transpose", lambda *_: dap.zeros((STACK, rows, cols), dtype).swapaxes(0, 1)
    yield "depth_sum", lambda *_: dap.zeros((STACK, rows, cols), dtype).sum(0)
    yield "broadcast", lambda a, *_: a[0, 0].broadcast(a.shape)
    yield "read_row", lambda a, *_: a[0]
    yield "write_row", write_row
    yield "column_sums", lambda a, *_: a.sum(0)
    yield "global_sum", lambda a, *_: a.sum()
    yield "global_max", lambda a, *_: a.max()
