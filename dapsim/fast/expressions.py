"""Writes the expression for a value at a position, following it back through views to memory.

A kernel computes one vector at a time: plane `d`, row `r`, and the columns from `c` on. Shifts,
moves and indices copy nothing. They change the position at which their operand is read. To find
`(x * y).south + x` at (r, c), with planar edges:

1. `add` asks for both of its operands at (r, c).
2. The shift asks for `x * y` at (r + 1, c), and guards that position with `0 <= r + 1 < rows`.
3. `mul` passes the position on. `x` and `y` are in memory, so each becomes a masked load, which
   gives zero where the guard fails.
4. A product of zeros is zero, so that term is `zeroed`, and the shift need not mask it again.

With the names spelled out, the text is:

    inside = between(Bool_, r + 1, 0, rows)
    product = mul_(load(Float32s, x_next_row, c, inside), load(Float32s, y_next_row, c, inside))
    result = add_(product, load(Float32s, x_row, c))

A coordinate is the "same" in all lanes, as a row is; a "ramp" of consecutive numbers, as columns
are; or "any" vector, as after a move by a different distance in each lane. The last needs a gather.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

from dapsim.dtypes import DType, RouteType, boolean, int32, int64, uint32
from dapsim.fast import layout
from dapsim.fast.fusion import WEST, WRITTEN, Kernel
from dapsim.fast.source import Level, Source, Span
from dapsim.ir import COL, DEPTH, ELEMENTWISE, ROUNDINGS, ROW, Op, Type, Value

_KEEP_ZERO = ("add", "sub", "mul", "min", "max", "abs", "and", "or", "xor", "convert", "where")
_STEEPEST = 8  # stride, for which loading all the words between beats a gather
_STREAMED = 2 << 20  # bytes of a stack that no core's own cache holds


class Coordinate(NamedTuple):
    """A place along one axis for each lane, and a guard on the lanes that it is valid for."""

    kind: Literal["same", "ramp", "any"]
    at: str  # same: an integer; ramp: an integer to add to the kernel's column; any: a vector
    guard: Any = None  # ramp: a Span; otherwise a mask
    slope: float = 0  # any: about how much it grows from lane to lane, if that is known


ORIGIN = Coordinate("same", "0")
Position = tuple[Coordinate, ...]  # indexed by ROW, COL and DEPTH
_EXCHANGED = {None: (ROW, COL), ROW: (DEPTH, ROW), COL: (DEPTH, COL)}  # by a transpose


class Term(NamedTuple):
    name: str
    zeroed: bool = False  # it is zero wherever a guard of its position fails
    support: Span | None = None  # it is zero outside these columns...
    factors: tuple[str, ...] = ()  # ...as long as these are finite


class Expressions:
    def __init__(self, kernel: Kernel, source: Source, constant: Callable[[Value], Any]) -> None:
        self._inlined = kernel.inlined
        self._source = source
        self._let = source.let
        self._constant = constant
        self._terms: dict[tuple[Value, Position], Term] = {}
        self._loads: dict[str, list[str]] = {}
        self.width = source.number("length", kernel.extent.cols)
        plane = Coordinate("same", "d") if kernel.extent.depth > 1 else ORIGIN
        self.home: Position = Coordinate("same", "r"), Coordinate("ramp", "0"), plane
        self.edges: dict[Span, None] = {}  # the guards that are the same in every row
        self._fetched: set[tuple[Value, str]] = set()
        self._inside = False
        self._cols = kernel.extent.cols
        self._narrow: set[Span] = set()  # guards that would leave little of an interior

    def ignore_edges(self) -> None:
        """From now on, write terms for steps that lie wholly within `interior()`."""
        self._inside, self._terms, self.edges, self._fetched = True, {}, {}, set()

    def interior(self) -> Span:
        low, high = "0", self.width
        for span in self.edges:
            low, high = self._pick("greater", low, span[0]), self._pick("lesser", high, span[1])
        return low, high

    def term(self, value: Value, position: Position) -> Term:
        key = value, _in(value, position)
        if key not in self._terms:
            op = self._inlined.get(value)
            stored = op is None or op.name in WRITTEN
            self._terms[key] = self._load(*key) if stored or not op else self._compute(op, key[1])
        term = self._terms[key]
        self._source.type(value.type.dtype, self._source.varies(term.name))
        kept = [c.guard for c in key[1]] == [c.guard for c in position]
        return term if kept else term._replace(zeroed=False)

    def integer(self, value: Value) -> str:
        return self._let(f"scalar({self.term(value, self.home).name})")

    def tail(self) -> str | None:
        """The lanes that are inside the kernel's extent, unless all are."""
        return None if self._inside else self._between(("0", self.width))

    def address(self, value: Value, position: Position) -> str:
        """Where a position lies, counting only its planes and rows that all lanes share."""
        source, size = self._source, value.type.dtype.storage.itemsize
        address, steps = source.address(value), layout.steps(value.type)
        position, strays = _in(value, position), source.strays.setdefault(value, set())
        for axis in (DEPTH, ROW):
            if position[axis][:2] != self.home[axis][:2]:
                strays.add(axis)
            if position[axis].kind == "same" and (at := position[axis].at) != "0":
                step = source.number(("bytes", axis), steps[axis] * size)
                address = self._let(f"{address} + {at} * {step}")
        return address

    def _load(self, value: Value, position: Position) -> Term:
        dtype, steps = value.type.dtype, layout.steps(value.type)
        if dtype == boolean and (truth := self._constant(value)) is not None:
            return Term(self._splat(str(int(truth)), boolean))
        address, col = self.address(value, position), position[COL]
        across = [axis for axis in (DEPTH, ROW, COL) if position[axis].kind != "same"]
        if not across:
            mask = self._mask(position)
            args = [self._source.type(dtype, False), address, col.at, *filter(None, [mask])]
            return Term(self._read(args), True)
        if len(across) == 1 and position[across[0]].kind == "ramp" and steps[across[0]] == 1:
            return self._load_run(value, position, across[0])
        if across == [COL] and (0 < abs(col.slope) <= _STEEPEST or value.type.extent[1] <= 64):
            return self._pick_from_row(value, position)
        word = int32 if value.type.depth * steps.depth <= int32.max else int64
        indices = self._convert(self._vector(col), word)
        for axis in (DEPTH, ROW):
            if axis in across:
                step = self._splat(self._source.number(("step", axis), steps[axis]), word)
                at = self._convert(self._vector(position[axis]), word)
                indices = self._let(f"add_({self._let(f'mul_({at}, {step})')}, {indices})")
        args = [self._source.type(dtype, True), address, indices]
        args += filter(None, [self._and(self._mask(position), self.tail())])
        return Term(self._let(f"gather({', '.join(args)})"), True)

    def _load_run(self, value: Value, position: Position, axis: int) -> Term:
        """Consecutive words. A row that is past an edge is read from zeros, which needs no mask."""
        source, run, address = self._source, position[axis], self.address(value, position)
        type, plane = source.type(value.type.dtype, True), (value, position[DEPTH].at)
        streams = position[DEPTH].kind == "same" and position[DEPTH] != ORIGIN
        if streams and layout.size(value.type) > _STREAMED and plane not in self._fetched:
            self._fetched.add(plane)
            self._let(f"prefetch({type}, {address}, c)")
        if inside := self._mask(_with(position, axis, ORIGIN)):
            zeros = source.address(Type(value.type.dtype, (1, value.type.lengths[axis])))
            address = self._either(address, zeros, inside)
        args = [type, address, self._sum("c", run.at), *filter(None, [self._guard(run)])]
        return Term(self._read(args), True, run.guard)

    def _pick_from_row(self, value: Value, position: Position) -> Term:
        """Words that lie close together, as after a stride or in a short table."""
        col, length = position[COL], value.type.extent[1]
        pairs, start = math.ceil(abs(col.slope) / 2) or -(-length // 32), "0"
        if col.slope:
            back = f" + 1 - {2 * pairs} * LANES" if col.slope < 0 else ""
            start = self._let(f"scalar({col.at}){back}")
        args = [self._source.type(value.type.dtype, True), self.address(value, position)]
        args += [self._source.number("length", length), start, str(pairs), col.at]
        everywhere = self._let(f"splat({self._source.type(boolean, True)}, 1)")
        mask = self._and(self._mask(position), self.tail()) or everywhere
        return Term(self._let(f"pick({', '.join(args)}, {mask})"), True)

    def _either(self, address: str, other: str, mask: str) -> str:
        return self._let(f"{other} + ({address} - {other} & scalar({mask}))")

    def _compute(self, op: Op, position: Position) -> Term:
        if op.name in ELEMENTWISE or op.name in ROUNDINGS:
            return self._elementwise(op, position)
        if op.name == "blank":
            return Term(self._let(f"zeros({self._source.type(op.result.type.dtype, False)})"), True)
        if op.name == "iota":
            return Term(self._convert(self._vector(position[op.attr]), op.result.type.dtype))
        value, lengths = op.args[0], layout.extent(op.args[0].type)
        if op.name == "transpose":
            a, b = _EXCHANGED[op.attr]
            return self.term(value, _with(_with(position, a, position[b]), b, position[a]))
        if op.name == "index":
            return self.term(value, self.indexed(position, op.attr, op.args[1:]))
        if op.name == "stride":
            axis, start, step, repeat = op.attr
            strided = self._scaled(self._divided(position[axis], str(repeat)), step)
            new = self._offset(strided, self._source.number("offset", start))
            return self.term(value, _with(position, axis, new))
        if op.name == "lookup":
            index = self._convert(self.term(op.args[1], position).name, int32)
            col = self._offset(ORIGIN, self._distance(index))  # where a guard fails, it is junk
            return Term(self.term(value, (ORIGIN, self._within(col, lengths.cols), ORIGIN)).name)
        if op.name == "reshape":
            return self._guarded(value, self._regrouped(op, position))
        if op.name == "resize":
            for axis, length in enumerate(layout.extent(op.result.type)):
                if lengths[axis] < length:
                    position = _with(position, axis, self._within(position[axis], lengths[axis]))
            return self._guarded(value, position)
        return self._moved(op, position)

    def indexed(self, position: Position, axes: Sequence[int], at: Sequence[Value]) -> Position:
        for axis, index in zip(axes, at, strict=True):
            position = _with(position, axis, Coordinate("same", self.integer(index)))
        return position

    def _regrouped(self, op: Op, position: Position) -> Position:
        """Where a reshape finds a row: rows keep their order, in planes of another height."""
        old, new = (layout.extent(value.type) for value in (op.args[0], op.result))
        row, col, plane = position
        if old.rows != new.rows:
            line = self._added(self._scaled(plane, new.rows), row)
            plane = self._divided(line, self._source.number("length", old.rows))
            row = self._added(line, self._scaled(plane, -old.rows))
        padded = op.result.type.size > op.args[0].type.size
        return row, col, self._within(plane, old.depth) if padded else plane

    def _elementwise(self, op: Op, position: Position) -> Term:
        terms = [self.term(arg, position) for arg in op.args]
        if op.name == "broadcast":
            return terms[0]
        names, dtype = [term.name for term in terms], op.result.type.dtype
        fixed = self._constant(op.args[-1]) if op.name in ("floordiv", "mod") else None
        if op.name in ("shl", "shr"):
            names.append(self._splat(str(op.attr), dtype))
        elif fixed is not None and abs(fixed) < 2**62:  # LLVM then divides by multiplying
            names[1] = self._splat(str(fixed), dtype)
        if op.name == "convert":
            name = self._convert(names[0], dtype)
        elif op.name == "where":
            name, terms = self._choice(*names), terms[:2]
        else:
            name = self._let(f"{op.name}_({', '.join(names)})")
        if op.name not in _KEEP_ZERO:
            return Term(name)
        bounded = [term for term in terms if term.support]
        others = tuple(term.name for term in terms if not term.support)
        zeroed = all(term.zeroed for term in terms)
        if others and (op.name != "mul" or not bounded or self._source.varies(others[0])):
            return Term(name, zeroed)
        factors = others + tuple(factor for term in bounded for factor in term.factors)
        return Term(name, zeroed, self.hull([t.support for t in bounded if t.support]), factors)

    def _choice(self, a: str, b: str, mask: str) -> str:
        """Where a whole row chooses between two loads, choose the address and load once."""
        first, second = self._loads.get(a), self._loads.get(b)
        if not first or not second or first[2:] != second[2:] or self._source.varies(mask):
            return self._let(f"where_({a}, {b}, {mask})")
        return self._read([first[0], self._either(first[1], second[1], mask), *first[2:]])

    def _read(self, args: list[str]) -> str:
        name = self._let(f"load({', '.join(args)})")
        self._loads[name] = args
        return name

    def _moved(self, op: Op, position: Position) -> Term:
        """A shift or a move: the operand, somewhere else."""
        value = op.args[0]
        if op.attr == WEST and position[COL] == self.home[COL] and _in_one_row(position):
            return self._from_west(value, position)
        if op.name == "shift":
            axis, steps, cyclic = op.attr
            near = abs(steps) <= 2  # stencils keep their offsets in the text, where LLVM sees them
            offset = str(steps) if near else self._source.number("offset", steps)
        else:
            route = op.args[1].type.dtype
            if isinstance(route, RouteType):
                axis, cyclic = route.axis, route.cyclic
            else:
                (axis,), cyclic = op.attr.options, True
            offset = self._distance(self.term(op.args[1], position).name)
        length = value.type.lengths[axis]
        old = position[axis]
        if not cyclic:
            new = self._within(self._offset(old, offset), length)
            return self._guarded(value, _with(position, axis, new))
        size = self._source.number("length", length)
        if self._source.varies(offset):
            new = self._offset(old, offset)
            new = new._replace(at=self._let(f"mod_({new.at}, {self._splat(size)})"))
            return self.term(value, _with(position, axis, new))
        offset = self._let(f"{offset} % {size}")
        if old.kind != "ramp":
            return self.term(value, _with(position, axis, self._wrapped(old, offset, size)))
        # Go the shorter way round. The lanes that pass the edge read a second run.
        half = self._let(f"{size} // 2")
        near = self._let(f"wrap({offset} + {half}, {size}) - {half}")
        far = self._let(f"wrap({near} + {size} + {size}, {size} + {size}) - {size}")
        runs = [self._within(self._offset(old, each), length) for each in (near, far)]
        if self._inside and self._is_edge(runs[0].guard):
            self.edges[runs[0].guard] = None
            return self._guarded(value, _with(position, axis, runs[0]))
        before, after = (self.term(value, _with(position, axis, run)) for run in runs)
        name = self._let(f"where_({before.name}, {after.name}, {self._between(runs[0].guard)})")
        return Term(name, before.zeroed and after.zeroed)

    def _from_west(self, value: Value, position: Position) -> Term:
        """Rows run from west to east, so the western neighbours are in registers already."""
        term, wide = self.term(value, position), self._source.type(value.type.dtype, True)
        here = self._let(f"convert({wide}, {term.name})")
        previous = self._source.variable((value, position), f"zeros({wide})")
        self._source.finally_do(Level.STEP, f"{previous} = {here}")
        name = self._let(f"slide({previous}, {here})")
        support = term.support and (term.support[0], self._sum(term.support[1], "1"))
        return term._replace(name=name, support=support)

    def _guarded(self, value: Value, position: Position) -> Term:
        term, mask = self.term(value, position), None
        if not term.zeroed and (mask := self._mask(position)):
            return Term(self._let(f"keep({term.name}, {mask})"), True, _support(position))
        return term._replace(zeroed=True)

    def _offset(self, old: Coordinate, offset: str) -> Coordinate:
        if old.kind != "any" and not self._source.varies(offset):
            return old._replace(at=self._sum(old.at, offset))
        offset = offset if self._source.varies(offset) else self._splat(offset)
        return self._spread(old, self._let(f"add_({self._vector(old)}, {offset})"), 1)

    def _spread(self, old: Coordinate, at: str, factor: float) -> Coordinate:
        """Places made from `old`, lane by lane, that lie about `factor` times as far apart."""
        slope = {"same": 0, "ramp": 1, "any": old.slope}[old.kind]
        return Coordinate("any", at, self._guard(old), slope * factor)

    def _wrapped(self, old: Coordinate, offset: str, size: str) -> Coordinate:
        """`(old + offset) % size` with no division, as both are less than the size."""
        new = self._offset(old, offset)
        if new.kind == "same":
            return new._replace(at=self._let(f"wrap({new.at}, {size})"))
        past = self._convert(new.at, uint32)  # so that negative is large
        back = self._let(f"sub_({past}, {self._splat(size, uint32)})")
        return new._replace(at=self._convert(self._let(f"min_({past}, {back})"), int32))

    def _distance(self, vector: str) -> str:
        """An integer, if all lanes agree."""
        return vector if self._source.varies(vector) else self._let(f"scalar({vector})")

    def _added(self, a: Coordinate, b: Coordinate) -> Coordinate:
        guard = self._and(self._guard(a), self._guard(b))
        if a.kind == b.kind == "same":
            return Coordinate("same", self._sum(a.at, b.at), guard)
        return Coordinate("any", self._let(f"add_({self._vector(a)}, {self._vector(b)})"), guard)

    def _scaled(self, old: Coordinate, factor: int) -> Coordinate:
        if factor == 1 or old == ORIGIN:
            return old
        number = self._source.number("factor", factor)
        if old.kind == "same":
            return old._replace(at=self._let(f"{old.at} * {number}"))
        product = self._let(f"mul_({self._vector(old)}, {self._splat(number)})")
        return self._spread(old, product, factor)

    def _divided(self, old: Coordinate, divisor: str) -> Coordinate:
        if divisor == "1":
            return old
        if old.kind == "same":
            return old._replace(at=self._let(f"{old.at} // {divisor}"))
        unsigned = self._convert(self._vector(old), uint32)
        quotient = self._let(f"floordiv_({unsigned}, {self._splat(divisor, uint32)})")
        return self._spread(old, self._convert(quotient, int32), 1)

    def _within(self, old: Coordinate, length: int) -> Coordinate:
        """Guard the lanes that are outside 0 to `length`."""
        size = self._source.number("length", length)
        if old.kind == "ramp":
            low, high = self._let(f"0 - {old.at}"), self._let(f"{size} - {old.at}")
            if old.guard:
                low = self._pick("greater", low, old.guard[0])
                high = self._pick("lesser", high, old.guard[1])
            if 2 * length <= self._cols or old.guard in self._narrow:
                self._narrow.add((low, high))
            return old._replace(guard=(low, high))
        if old.kind == "same":
            inside = self._let(f"between({self._source.type(boolean, False)}, {old.at}, 0, {size})")
        else:
            unsigned = self._convert(old.at, uint32)  # so that negative is too large
            inside = self._let(f"lt_({unsigned}, {self._splat(size, uint32)})")
        return old._replace(guard=self._and(old.guard, inside))

    def _guard(self, coordinate: Coordinate) -> str | None:
        guard = coordinate.guard
        if not guard or coordinate.kind != "ramp":
            return guard or None
        if self._is_edge(guard):
            self.edges[guard] = None
            if self._inside:
                return None
        return self._between(guard)

    def _is_edge(self, span: Span) -> bool:
        return max(map(self._source.level, span)) < Level.ROW and span not in self._narrow

    def _mask(self, position: Position) -> str | None:
        return reduce(self._and, map(self._guard, position))

    def _between(self, span: Span) -> str:
        return self._let(f"between({self._source.type(boolean, True)}, c, {span[0]}, {span[1]})")

    def _and(self, mask: str | None, other: str | None) -> str | None:
        return (
            self._let(f"and_({mask}, {other})")
            if mask and other and mask != other
            else mask or other
        )

    def hull(self, spans: list[Span]) -> Span:
        lows, highs = zip(*spans, strict=True)
        least, most = partial(self._pick, "lesser"), partial(self._pick, "greater")
        return reduce(least, lows), reduce(most, highs)

    def _pick(self, function: str, a: str, b: str) -> str:
        return a if a == b else self._let(f"{function}({a}, {b})")

    def _sum(self, a: str, b: str) -> str:
        return b if a == "0" else a if b == "0" else self._let(f"{a} + {b}")

    def _splat(self, number: str, dtype: DType = int32) -> str:
        return self._let(f"splat({self._source.type(dtype, False)}, {number})")

    def _convert(self, name: str, dtype: DType) -> str:
        return self._let(f"convert({self._source.type(dtype, self._source.varies(name))}, {name})")

    def _vector(self, coordinate: Coordinate) -> str:
        if coordinate.kind == "ramp":
            return self._let(
                f"ramp({self._source.type(int32, True)}, {self._sum('c', coordinate.at)})"
            )
        return coordinate.at if coordinate.kind == "any" else self._splat(coordinate.at)


def _with(position: Position, axis: int, coordinate: Coordinate) -> Position:
    coordinates = list(position)
    coordinates[axis] = coordinate
    return tuple(coordinates)


def _in(value: Value, position: Position) -> Position:
    """An axis of length 1 broadcasts."""
    lengths = layout.extent(value.type)
    return tuple(ORIGIN if n == 1 else c for n, c in zip(lengths, position, strict=True))


def _in_one_row(position: Position) -> bool:
    return position[ROW].kind == position[DEPTH].kind == "same"


def _support(position: Position) -> Span | None:
    return next((c.guard for c in position if c.kind == "ramp"), None)
