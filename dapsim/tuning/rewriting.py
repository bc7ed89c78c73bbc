"""Replaces operations by cheaper ones that give the same values.

The new graph is freer than the IR. An elementwise operation takes integers and bools of any
lengths, and wraps its exact result. `add` and `sub` may have a mask as a third operand, and give
the first where it is false. `mul` may take a float and a bool. `shr` may have a second operand,
which is first added, exactly. A `mul` with a `Scaling` as its attr goes on to do that too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from dapsim.dtypes import boolean
from dapsim.ir import ELEMENTWISE, Block, Graph, Op, Type, Value
from dapsim.tuning.ranges import Ranges, bounding, holds

# The low bits of their results depend only on the low bits of their operands.
MODULAR = ("add", "sub", "mul", "neg", "and", "or", "xor", "not", "shl", "where", "broadcast")

B = TypeVar("B", bound=Block)


class Scaling(NamedTuple):
    """(x + half) >> places. With a half, this rounds."""

    half: int
    places: int


def readers(graph: Graph) -> Counter[Value]:
    counts = Counter(graph.results)
    counts.update(value for op in graph.walk() for value in op.args)
    counts.update(value for op in graph.walk() if op.body for value in op.body.results)
    return counts


def rewritten(
    graph: Graph, ranges: Ranges, kept_whole: Container[str]
) -> tuple[Graph, dict[Op, Op]]:
    """Also gives the program's own operation for each new one, and adds new constants' ranges.

    The operations in `kept_whole`, such as "int16.add", take on no other's work.
    """
    rewriter = _Rewriter(graph, ranges, kept_whole)
    return rewriter.pruned(rewriter.block(graph)), rewriter.origins


class _Rewriter:
    def __init__(self, graph: Graph, ranges: Ranges, kept_whole: Container[str]) -> None:
        self.graph, self.ranges, self.readers = graph, ranges, readers(graph)
        self.kept_whole = kept_whole
        self.origins: dict[Op, Op] = {}
        self.producer: dict[Value, Op] = {}
        self.absorbed: set[Op] = set()  # other operations now do their work

    def changed(self, op: Op, **changes: Any) -> Op:
        self.origins[new := replace(op, **changes)] = self.origins.get(op, op)
        return new

    def block(self, block: B) -> B:
        ops: list[Op] = []
        made: dict[Value, Op] = {}
        for op in block.ops:
            if op.body:
                ops.append(self.changed(op, body=self.block(op.body)))
            elif op.name in ELEMENTWISE and op.name != "broadcast":
                *constants, cheaper = self.reduced(self.unconverted(op))
                ops += [*constants, self.scaled(self.merged(cheaper, made), made)]
                made[op.result] = self.producer[op.result] = ops[-1]
            else:
                ops.append(op)
        return replace(block, ops=(*ops,))

    def pruned(self, block: B) -> B:
        kept = (op for op in block.ops if op not in self.absorbed)
        ops = (self.changed(op, body=self.pruned(op.body)) if op.body else op for op in kept)
        return replace(block, ops=(*ops,))

    def unconverted(self, op: Op) -> Op:
        """Read operands as they were before any conversion that left their numbers alone."""
        args = [*op.args]
        for k, value in enumerate(op.args):
            maker = self.producer.get(value)
            if not maker or maker.name != "convert" or (old := maker.args[0]) not in self.ranges:
                continue
            if value in self.ranges:
                needless = holds(value.type.dtype, self.ranges[old])
            else:
                both = args[0] not in self.ranges and args[-1] not in self.ranges
                needless = op.name == "mul" and old.type.dtype == boolean and both
            if needless:
                args[k] = old
                self.readers[value] -= 1
                self.readers[old] += 1
                if not self.readers[value]:
                    self.absorbed.add(maker)
                    self.readers[old] -= 1
        return op if (*args,) == op.args else self.changed(op, args=(*args,))

    def joinable(self, op: Op, made: dict[Value, Op]) -> Op | None:
        """The operation that makes the first operand, if nothing else reads that."""
        first = made.get(op.args[0])
        if not first or self.readers[first.result] > 1:
            return None
        written = self.origins.get(first, first)
        whole = f"{written.args[0].type.dtype}.{written.name}" in self.kept_whole
        return None if whole and op.name != "convert" else first

    def merged(self, op: Op, made: dict[Value, Op]) -> Op:
        """Join an operation to the one before."""
        result = op.result
        if not (first := self.joinable(op, made)):
            return op
        words = first.result.type.dtype, result.type.dtype
        integers = all(word.is_integer for word in words) and words[0].bits >= words[1].bits
        if not integers and (op.name != "where" or words[0].kind != "float"):
            return op
        if op.name == "convert" and first.name in (*MODULAR, "shr"):
            args = first.args
        elif op.name == "shr" and first.name == "add" and self.is_exact(first):
            self.absorbed.add(first)
            return self.changed(op, args=first.args)
        elif op.name == "where" and first.name in ("add", "sub") and len(first.args) == 2:
            _, old, mask = op.args
            a, b = first.args[::-1] if first.name == "add" and first.args[1] is old else first.args
            if (
                a is not old
                or not result.type.shape
                or first.result.type.shape != result.type.shape
            ):
                return op
            args = a, b, mask
        else:
            return op
        self.absorbed.add(first)
        return self.changed(first, args=args, results=op.results)

    def scaled(self, op: Op, made: dict[Value, Op]) -> Op:
        """A product that is only shifted down is made where the shift would put it."""
        if op.name != "shr" or not (first := self.joinable(op, made)) or first.name != "mul":
            return op
        half = self.graph.constant(op.args[1]) if op.args[1:] else 0
        if half not in (0, 1 << op.attr >> 1) or not self.is_exact(first):
            return op
        self.absorbed.add(first)
        return self.changed(first, attr=Scaling(half, op.attr), results=op.results)

    def is_exact(self, op: Op) -> bool:
        """Whether a sum or a product is a plain one, in the PEs, that cannot wrap."""
        if len(op.args) != 2 or op.attr or not op.result.type.shape:
            return False
        return holds(op.result.type.dtype, bounding(op, *(self.ranges[x] for x in op.args)))

    def reduced(self, op: Op) -> Iterator[Op]:
        """Division by a power of two is a shift, its remainder a mask, and `* -1` a negation."""
        factors = [*map(self.graph.constant, op.args)] if op.name == "mul" else []
        divisor = self.graph.constant(op.args[1]) if op.name in ("floordiv", "mod") else None
        if -1 in factors and (other := op.args[1 - factors.index(-1)]).type == op.result.type:
            yield self.changed(op, name="neg", args=(other,))
        elif not divisor or divisor < 0 or divisor & divisor - 1:
            yield op
        elif op.name == "floordiv":
            yield self.changed(op, name="shr", args=op.args[:1], attr=divisor.bit_length() - 1)
        else:
            mask = Value(Type(op.result.type.dtype, ()))
            self.ranges[mask] = divisor - 1, divisor - 1
            yield self.changed(op, name="const", args=(), results=(mask,), attr=divisor - 1)
            yield self.changed(op, name="and", args=(op.args[0], mask))
