"""How a program will be computed: by which operations, where, and in how many bits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container

from dapsim.dtypes import DType
from dapsim.ir import ELEMENTWISE, Block, Graph, Op, Value
from dapsim.tuning.ranges import ranges, shortest
from dapsim.tuning.rewriting import MODULAR, readers, rewritten
from dapsim.tuning.scalars import control_scalars

_ALL = 64
_MOVING = ("shift", "move", "resize", "stride", "transpose", "reshape", "index", "update")


class Plan:
    """An integer is computed in the bits that its range needs, or in fewer if fewer are read.

    Its place in memory may be longer, because a value keeps its length when it is moved, carried
    round a loop, or exchanged with the host.
    """

    def __init__(self, program: Graph, kept_whole: Container[str]) -> None:
        self.ranges = ranges(program)
        self.graph, self._origins = rewritten(program, self.ranges, kept_whole)
        self.scalars = control_scalars(self.graph)
        self._readers = readers(self.graph)
        self._read: Counter[Value] = Counter()  # how many of its low bits the PEs read
        self._least: Counter[Value] = Counter()  # bits of memory, whatever its range
        self._leaders: dict[Value, Value] = {}  # of the sets of values that have one length

        for value in (*program.params, *program.results):
            self._keep_whole(value)
        self._follow(self.graph)
        self._lengths: Counter[Value] = Counter()
        for value in self.ranges:
            leader, bits = self._leader(value), self.computed(value).bits
            self._lengths[leader] = max(self._lengths[leader], self._least[value], bits)

    def origin(self, op: Op) -> Op:
        """The operation that the program's author wrote, which is charged for this one."""
        return self._origins.get(op, op)

    def in_pes(self, value: Value) -> bool:
        """Whether the PEs need a value, and not just the control unit."""
        return value not in self.scalars or value in self._read

    def computed(self, value: Value) -> DType:
        """The word type in which a value is made and read."""
        if not value.type.dtype.is_integer:
            return value.type.dtype
        exact, read = shortest(*self.ranges[value]), self._read[value] or 1
        return exact if exact.bits <= read else DType(exact.kind, read)

    def stored(self, value: Value) -> DType:
        """The word type of its place in memory."""
        if not value.type.dtype.is_integer:
            return value.type.dtype
        return DType(self.computed(value).kind, self._lengths[self._leader(value)])

    def filled(self, value: Value) -> int:
        """The bits of that place that must be right."""
        bits = self.stored(value).bits
        return min(bits, self._read[value] or 1) if value.type.dtype.is_integer else bits

    def indexes_directly(self, op: Op) -> bool:
        """Whether the control unit holds an operation's one run-time index. Any other index
        is along an axis of length 1."""
        lengths, indices = op.args[0].type.lengths, op.args[-len(op.attr) :]
        free = [x for axis, x in zip(op.attr, indices, strict=True) if lengths[axis] > 1]
        return len(free) <= 1 and self.scalars.issuperset(indices)

    def _leader(self, value: Value) -> Value:
        path = []
        while value in self._leaders:
            path.append(value)
            value = self._leaders[value]
        self._leaders.update(dict.fromkeys(path, value))
        return value

    def _tie(self, first: Value, *others: Value) -> None:
        leader = self._leader(first)
        for other in map(self._leader, others):
            if other is not leader:
                self._leaders[other] = leader

    def _need(self, bits: int, *values: Value) -> None:
        for value in values:
            self._read[value] = max(self._read[value], bits)

    def _keep_whole(self, value: Value) -> None:
        self._need(_ALL, value)
        self._least[value] = value.type.dtype.bits

    def _follow(self, block: Block) -> None:
        """Work backward, from what is read of each result to what is read of its operands."""
        for op in reversed(block.ops):
            if op.body:
                self._follow_loop(op, op.body)
            elif not op.results:
                self._need(_ALL, *op.args)
            elif op.result not in self.scalars:
                self._follow_op(op)

    def _follow_op(self, op: Op) -> None:
        name, args, result = op.name, op.args, op.result
        summed = name == "reduce" and op.attr[0] == "add"
        saturates = name == "convert" and args[0] not in self.ranges
        if summed or saturates or not self._readers[result]:  # an unused value costs in full
            self._keep_whole(result)
        bits = self.computed(result).bits
        if name in _MOVING:
            moved = args[: 2 if name == "update" else 1]
            self._tie(result, *moved)
            self._need(self._read[result], *moved)
            if name in ("index", "update") and not self.indexes_directly(op):
                for axis, index in zip(op.attr, args[-len(op.attr) :], strict=True):
                    self._need(_ALL, index)
                    digits = (args[0].type.lengths[axis] - 1).bit_length()
                    self._least[index] = max(self._least[index], digits)
        elif name == "broadcast" and len(result.type.shape) == 3 and args[0].type.shape:
            self._tie(result, *args)  # it may be no more than an address
            self._need(self._read[result], *args)
        elif name == "mul" and op.attr:
            self._need(bits + op.attr.places, *args)
        elif name in MODULAR or (name == "convert" and result.type.dtype.is_integer):
            self._need(bits, *args)
        elif name == "shr":
            self._need(bits + op.attr, *args)
        else:
            self._need(_ALL, *args)
            if name not in ELEMENTWISE and not summed:
                self._tie(result, *args)

    def _follow_loop(self, op: Op, body: Block) -> None:
        for value in (op.args[0], *body.results[len(op.results) :]):  # its count and its flag
            if value not in self.scalars:
                self._keep_whole(value)
        every = zip(op.args[1:], body.params[1:], body.results, op.results, strict=False)
        carried = [values for values in every if values[1] not in self.scalars]
        for initial, param, following, result in carried:
            self._tie(initial, param, following, result)
            self._need(self._read[result] if self._readers[result] else _ALL, param, result)
        while True:
            given = {param: self._read[param] for _, param, _, _ in carried}
            for initial, param, following, _ in carried:
                self._need(given[param], initial, following)
            self._follow(body)
            grown = [p for p, bits in given.items() if bits < min(self._read[p], p.type.dtype.bits)]
            if not grown:
                return
            self._need(_ALL, *grown)
