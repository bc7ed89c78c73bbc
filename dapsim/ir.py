"""The one intermediate form. Costs, microcode and fused loops all start from it.

Every value is assigned once. A value is a scalar (shape `()`), a plane `(rows, cols)` or a stack
`(depth, rows, cols)`. An axis of length 1 broadcasts, as in NumPy; a scalar counts as 1x1, and a
plane as a stack of one. Operations take stacks as they take planes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from dapsim.dtypes import DType

DEPTH, ROW, COL = -1, 0, 1  # the axes, whatever a value's number of dimensions

NUMBER = ("int", "uint", "float")
INTEGER = ("int", "uint")
BITS = ("bool", "int", "uint")
FLOAT = ("float",)
WORD = ("bool", *NUMBER)
ANY = (*WORD, "route")


class Signature(NamedTuple):
    kinds: tuple[str, ...]  # the word kinds that the operation works on
    meaning: str


# These work on each element alone, and broadcast their operands. Operands share one word type.
ELEMENTWISE = {
    "add": Signature(NUMBER, "a + b"),
    "sub": Signature(NUMBER, "a - b"),
    "mul": Signature(NUMBER, "a * b"),
    "div": Signature(FLOAT, "a / b"),
    "floordiv": Signature(INTEGER, "a // b, rounded down; 0 where b is 0"),
    "mod": Signature(INTEGER, "a % b, with the sign of b; 0 where b is 0"),
    "min": Signature(NUMBER, "b where b < a or b is NaN, else a"),
    "max": Signature(NUMBER, "b where a < b or b is NaN, else a"),
    "neg": Signature(NUMBER, "-a"),
    "abs": Signature(NUMBER, "|a|"),
    "sqrt": Signature(FLOAT, "the square root"),
    "log": Signature(FLOAT, "the natural logarithm"),
    "exp": Signature(FLOAT, "e ** a"),
    "and": Signature(BITS, "a & b"),
    "or": Signature(BITS, "a | b"),
    "xor": Signature(BITS, "a ^ b"),
    "not": Signature(BITS, "~a"),
    "shl": Signature(INTEGER, "a << attr, with 0 <= attr < bits"),
    "shr": Signature(INTEGER, "a >> attr, keeping the sign of an int"),
    "lt": Signature(NUMBER, "a < b, as a bool"),
    "le": Signature(NUMBER, "a <= b, as a bool"),
    "eq": Signature(WORD, "a == b, as a bool"),
    "ne": Signature(WORD, "a != b, as a bool"),
    "where": Signature(WORD, "(a, b, mask): a where the bool mask holds, else b"),
    "convert": Signature(
        WORD,
        "a in the result's word type: integers wrap; to bool is a != 0; "
        "float to integer drops the fraction and saturates, and NaN gives 0",
    ),
    "broadcast": Signature(WORD, "a, repeated to the result's shape"),
}

ROUNDINGS = ("floor", "ceil", "rint")  # elementwise too, but only as names of a `Shortcut`

OPERATIONS = ELEMENTWISE | {
    "const": Signature(WORD, "the scalar attr"),
    "argument": Signature(WORD, "run-time scalar number attr, sent by the host with each call"),
    "iota": Signature(INTEGER, "0, 1, 2, ... along axis attr; the other axes have length 1"),
    "blank": Signature(WORD, "a stack of zeros"),
    "shift": Signature(
        WORD, "attr (axis, offset, cyclic): out[i] = a[i + offset]; 0 past a planar edge"
    ),
    "move": Signature(
        WORD,
        "(a, route): out[i] = a[i + route[i]] along the route's axis; 0 past a planar edge. "
        "The route is a scalar, or has a's rows and columns, or length 1 along its axis. "
        "It broadcasts in depth",
    ),
    "resize": Signature(WORD, "a, cut or padded with zeros at the far end of each axis"),
    "stride": Signature(
        WORD,
        "attr (axis, start, step, repeat): out[i] = a[start + i // repeat * step], which is in "
        "range. The step may be negative, and repeat is 1 unless the step is",
    ),
    "transpose": Signature(
        WORD, "a with rows and columns exchanged or, if attr is ROW or COL, that axis and DEPTH"
    ),
    "reshape": Signature(
        WORD,
        "a's elements in row-major order, cut or padded with zeros to fill the result's shape. "
        "Nothing moves if the rows and the columns stay as they are",
    ),
    "reduce": Signature(
        WORD,
        "attr (add | min | max | and | or, axis): ROW or COL shrinks to length 1; None is both, "
        "which leaves a scalar of a plane; DEPTH goes away. Sums come in any order. An integer or "
        "bool sum has the result's wider type",
    ),
    "index": Signature(
        ANY,
        "(a, *indices): the part of a at one integer scalar, known to be in range, for each axis "
        "in attr. DEPTH goes away; ROW or COL shrinks to length 1, and both leave a scalar unless "
        "a depth remains",
    ),
    "update": Signature(WORD, "(a, part, *indices): a with what `index` would give replaced"),
    "loop": Signature(
        WORD,
        "(count, *carried): runs the body with (counter, *carried) up to count times, an int32 or "
        "int64. The body gives the next carried values and then, if attr is true, a bool scalar "
        "that ends the loop. The results are the last carried values",
    ),
    "activity": Signature(("bool",), "no result and no cost: the simulator tallies a mask"),
    "shortcut": Signature(ANY, "no result and no cost: see `Shortcut`, which is its attr"),
}


@dataclass(frozen=True)
class Type:
    dtype: DType
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape)) or 'scalar'} {self.dtype}"

    @property
    def depth(self) -> int:
        return self.shape[0] if len(self.shape) == 3 else 1

    @property
    def extent(self) -> tuple[int, int]:
        """Rows and columns."""
        return (self.shape[-2], self.shape[-1]) if self.shape else (1, 1)

    @property
    def lengths(self) -> dict[int, int]:
        """By axis."""
        return dict(zip((DEPTH, ROW, COL), (self.depth, *self.extent), strict=True))

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True, eq=False)
class Value:
    type: Type


class Place(NamedTuple):
    """The line of the user's program that made an operation."""

    file: str
    line: int
    section: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    args: tuple[Value, ...]
    results: tuple[Value, ...]
    attr: Any
    place: Place
    activity: Op | None = None  # the enclosing mask; writes under it are already `where`s
    body: Block | None = None

    @property
    def result(self) -> Value:
        return self.results[0]


@dataclass(frozen=True, eq=False)
class Shortcut:
    """The next `length` operations make `outputs` from `inputs`, and nothing else that is read.

    They are the mesh's way, which is what the machine is charged for. An engine may run them, or
    get the same values up to rounding from `host(*arrays)`, or from its own code for `name`:

    - "lookup", (table, index): table[0, index], for a one-row table and indices that are in range;
    - "rotate", (a, distance), options (axis,): a cyclic shift by a scalar, 0 <= distance < length;
    - "scan", (a,): running sums of integers or bools along each row, in the output's type;
    - each of `ROUNDINGS`, (a,): NumPy's function of that name, for floats.
    """

    name: str
    options: tuple[Any, ...]
    host: Callable[..., Any]  # from NumPy arrays to one array or a tuple of them
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    length: int
    shapes: tuple[tuple[int, ...], ...]  # of the inputs in the program: 1-D for a long vector

    def __repr__(self) -> str:
        return f"{self.name}{self.options}"


@dataclass(frozen=True, eq=False)
class Block:
    """A program or a loop body. A body may also read the values of the blocks around it."""

    params: tuple[Value, ...]
    ops: tuple[Op, ...]
    results: tuple[Value, ...]

    def walk(self) -> Iterator[Op]:
        """Every operation, with those of a loop's body after the loop."""
        for op in self.ops:
            yield op
            if op.body:
                yield from op.body.walk()

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The values that this block reads from the blocks around it."""
        own = {*self.params, *(value for op in self.ops for value in op.results)}
        used = [*(value for op in self.ops for value in reads(op)), *self.results]
        return tuple(value for value in dict.fromkeys(used) if value not in own)


@dataclass(frozen=True, eq=False)
class Graph(Block):
    """A traced program. Its params are in local memory already, and it must not change them."""

    name: str

    @cached_property
    def producer(self) -> dict[Value, Op]:
        return {value: op for op in self.walk() for value in op.results}

    @cached_property
    def largest_plane(self) -> int:
        """In elements."""
        values = (*self.params, *self.producer)
        return max((math.prod(value.type.extent) for value in values), default=1)

    def constant(self, value: Value) -> Any:
        """The number that `value` always holds, or None."""
        op = self.producer.get(value)
        return op.attr if op and op.name == "const" else None

    def trips(self, loop: Op) -> int | None:
        """How often a loop's body runs, or None where that depends on the data."""
        trips: int | None = None if loop.attr else self.constant(loop.args[0])
        return trips

    @cached_property
    def tallied(self) -> tuple[Op, ...]:
        """What an engine counts as it runs: true elements of masks, and trips of open loops."""
        return tuple(
            op
            for op in self.walk()
            if op.name == "activity" or (op.name == "loop" and self.trips(op) is None)
        )


def reads(op: Op) -> tuple[Value, ...]:
    """The values that must be live while `op` runs."""
    return op.args + op.body.captures if op.body else op.args


def with_shortcuts(
    ops: Sequence[Op], name_for: Callable[[Shortcut, Block], str | None]
) -> Iterator[Op]:
    """One operation in place of those that a shortcut covers, for each that an engine names."""
    at = 0
    while at < len(ops):
        op, at = ops[at], at + 1
        if op.name != "shortcut":
            yield op
        elif name := name_for(cut := op.attr, Block((), (*ops[at : at + cut.length],), ())):
            yield Op(name, cut.inputs, cut.outputs, cut, op.place)
            at += cut.length
