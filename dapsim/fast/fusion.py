"""Decides which values reach memory, and groups the work that makes them into kernels.

A value that is not stored is computed inside its readers, at whatever place they read it. So a
shift, a move or an index costs the host nothing but an offset.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dapsim.dtypes import RouteType
from dapsim.fast.layout import Extent, extent
from dapsim.ir import COL, ELEMENTWISE, ROUNDINGS, ROW, Block, Op, Value, reads

LEAVES = ("const", "argument")  # these are in memory before a program starts
WEST = (COL, -1, False)  # the shift whose operand is still in a register from the step before
_VIEWS = (
    *("shift", "rotate", "move", "stride", "transpose"),
    *("resize", "reshape", "index", "broadcast", "blank"),
)
WRITTEN = ("reduce", "update", "turn", "scan")  # their readers always load them from memory
_STATEMENTS = ("loop", "activity", "refold", "host")  # steps that the runner takes itself

# Rough host cycles for one vector. Other operations, and loads, count 1.
COSTS = {"log": 16, "exp": 12, "div": 6, "sqrt": 9, "floordiv": 30, "mod": 30}
COSTS |= {"gather": 40, "pick": 10}
_WORTH_A_STORE = 4
_WORTH_HOISTING = 12
_LARGEST_KERNEL = 120  # operations; compile time grows faster than that
_SCALAR_SIZE = 0.25  # an operation on a scalar or a column compiles sooner

Path = tuple[Any, ...]  # how a reader's position is changed on the way to a value


@dataclass(eq=False)
class Kernel:
    """One pass over the planes, rows and columns of `extent`."""

    extent: Extent
    outputs: list[Op] = field(default_factory=list)  # their results, in order, are stored
    inlined: dict[Value, Op] = field(default_factory=dict)
    inputs: dict[Value, bool] = field(default_factory=dict)  # true if read only in place
    size: float = 0  # in operations on vectors

    def inline(self, op: Op) -> None:
        if op.result not in self.inlined:
            self.inlined[op.result] = op
            self.size += 1 if op.result.type.extent[1] > 1 else _SCALAR_SIZE

    @property
    def bases(self) -> list[Value]:
        """The values that it replaces parts of."""
        return [op.args[0] for op in self.outputs if op.name == "update"]


Step = Kernel | Op | tuple[Op, ...]  # a tuple is loops whose trips are independent


def last_reads(steps: Sequence[Step], results: Sequence[Value]) -> dict[Value, int]:
    """The last step to read each value. A block's results outlive all its steps."""
    last = {value: at for at, step in enumerate(steps) for value in step_reads(step)}
    return last | dict.fromkeys(results, len(steps))


def step_reads(step: Step) -> list[Value]:
    if not isinstance(step, Kernel):
        ops = step if isinstance(step, tuple) else (step,)
        return [*dict.fromkeys(v for op in ops for v in reads(op) if v not in ops[0].results)]
    return [*dict.fromkeys([*step.inputs, *step.bases])]


def gathers(op: Op) -> bool:
    """Whether neighbouring lanes read from places that are not neighbours."""
    if op.name == "move":
        route = op.args[1].type
        return isinstance(route.dtype, RouteType) and (
            route.dtype.axis == ROW or route.extent[1] > 1
        )
    if op.name == "stride":
        return bool(op.attr[0] == COL)
    if op.name == "transpose":  # but a column lies in memory as a row does
        return op.attr != ROW and op.args[0].type.extent[1] > 1
    return op.name == "lookup"


def schedule(block: Block) -> list[Kernel | Op]:
    steps: list[Kernel | Op] = []
    maker: dict[Value, Kernel | Op] = {}
    for step in _stored(block.ops, block.results):
        if isinstance(step, Kernel):
            made, step = tuple(op.result for op in step.outputs), _place(step, steps, maker)
        else:
            made = step.results
            steps.append(step)
        maker |= dict.fromkeys(made, step)
    needed = {*block.results, *(value for step in steps for value in step_reads(step))}
    for step in steps:
        if isinstance(step, Kernel):
            step.outputs = [op for op in step.outputs if op.result in needed]
    return [step for step in steps if isinstance(step, Op) or step.outputs]


def _stored(ops: Sequence[Op], results: tuple[Value, ...]) -> list[Kernel | Op]:
    """The live steps, with one kernel for each value that is better stored than recomputed."""
    forced = set(results)
    producer = {value: op for op in ops for value in op.results}
    costs: dict[Value, int] = {}
    for op in ops:
        if op.name in _STATEMENTS:
            forced.update(reads(op))
        elif op.name in ("update", "turn"):
            forced.add(op.args[0])
    for op in ops:
        if op.name not in (*_STATEMENTS, *LEAVES, *WRITTEN):
            costs[op.result] = _cost(op, [1 if a in forced else costs.get(a, 1) for a in op.args])

    steps: list[Kernel | Op] = []
    readers: dict[Value, dict[tuple[Kernel, Path], None]] = defaultdict(dict)
    updates: dict[Value, Kernel] = {}  # by the value that each changes in place
    for op in reversed(ops):
        if op.name in _STATEMENTS or (op.name == "blank" and op.result in forced):
            steps.append(op)
            continue
        value = op.result
        if op.name in LEAVES or not (readers[value] or value in forced):
            continue
        contexts, turns, update = [*readers[value]], [*_turns(op)], None
        if op.name == "index" and op.args[0] in updates:
            # A step reads before it writes, so an update may read the part that it replaces.
            update = updates[op.args[0]]
            later = steps[: steps.index(update) + 1]
            allowed = (update, ()) if same_part(op, update.outputs[0], producer) else None
            if any(context[0] in later and context != allowed for context in contexts):
                forced.add(value)  # or it would keep the old stack alive past the update
        if value in forced or value not in costs or _worth_storing(value, costs[value], contexts):
            domain = {"reduce": op.args[:1], "update": op.args[1:]}.get(op.name, op.results)[0]
            kernel = _kernel_for(op, extent(domain.type), steps, contexts)
            contexts = [(kernel, ())]
            if op.name == "update":
                updates[op.args[0]] = kernel
        else:
            del readers[value]
        for kernel, path in contexts:
            kernel.inline(op)
            for arg, turn in turns[:-1] if kernel is update else turns:
                readers[arg][kernel, path + turn] = None
    for value, places in readers.items():
        for kernel, path in places:
            kernel.inputs[value] = kernel.inputs.get(value, True) and not path
    return steps[::-1]


def same_part(read: Op, update: Op, producer: Mapping[Value, Op]) -> bool:
    """Whether an index and an update name one part, as `x[y + 1]` does on both sides of a line."""

    def equal(a: Value, b: Value) -> bool:
        first, second = producer.get(a), producer.get(b)
        if a is b or not first or not second or len(first.results) > 1 or first.body:
            return a is b
        alike = (first.name, first.attr, a.type) == (second.name, second.attr, b.type)
        return alike and all(map(equal, first.args, second.args))

    return read.attr == update.attr and all(map(equal, read.args[1:], update.args[2:]))


def _kernel_for(
    op: Op, domain: Extent, later: list[Kernel | Op], contexts: list[tuple[Kernel, Path]]
) -> Kernel:
    """A new kernel; but sums down the rows that come one after the other share a pass."""
    kernel = later[-1] if later else None
    if not (
        isinstance(kernel, Kernel)
        and kernel.extent == domain
        and all(map(sums_rows, [op, *kernel.outputs]))
        and all(reader is not kernel for reader, _ in contexts)
    ):
        later.append(kernel := Kernel(domain))
    kernel.outputs.insert(0, op)
    return kernel


def _cost(op: Op, operands: list[int]) -> int:
    """What computing a value adds to a reader, if nothing before it is stored."""
    wide = [n for arg, n in zip(op.args, operands, strict=True) if arg.type.extent[1] > 1]
    own = 0 if op.name in _VIEWS else COSTS.get(op.name, 1)
    if gathers(op):
        own = COSTS["gather"]
    return min(own + sum(wide if op.result.type.extent[1] > 1 else operands), 1000)


def _worth_storing(value: Value, cost: int, contexts: list[tuple[Kernel, Path]]) -> bool:
    if any(kernel.size > _LARGEST_KERNEL for kernel, _ in contexts):
        return True
    contexts = [*{(kernel, () if path == (WEST,) else path) for kernel, path in contexts}]
    turns = {turn for _, path in contexts for turn in path}
    if "gather" in turns:
        return cost > 1 or len(contexts) > _WORTH_A_STORE
    if value.type.extent[1] == 1:
        return cost > _WORTH_HOISTING
    if "broadcast" in turns and cost > 1:
        return True
    return (len(contexts) - 1) * (cost - 1) > _WORTH_A_STORE or len(contexts) > 16


def _turns(op: Op) -> Iterator[tuple[Value, Path]]:
    """The places at which an operation reads each operand, relative to its own."""
    first, rest = op.args[:1], op.args[1:]
    if op.name in ELEMENTWISE or op.name in ROUNDINGS:
        first, rest = (), op.args
    elif op.name == "update":
        first, rest = (), op.args[2:]
        yield op.args[1], ()
    for arg in rest:
        yield arg, () if extent(arg.type) == extent(op.result.type) else ("broadcast",)
    for arg in first:
        if op.name in ("reduce", "scan"):
            yield arg, ()
        elif gathers(op) or (op.name in ("transpose", "turn") and op.attr != ROW):
            yield arg, (op, "gather")
        else:
            turn = op.attr if op.name == "shift" else op
            yield arg, (turn,)
            if _wraps_columns(op):
                yield arg, (turn, "wrapped")


def _wraps_columns(op: Op) -> bool:
    if op.name == "shift":
        return bool(op.attr[0] == COL and op.attr[2])
    if op.name == "rotate":
        return bool(op.attr.options == (COL,))
    return op.name == "move" and bool(getattr(op.args[1].type.dtype, "cyclic", False))


def _place(kernel: Kernel, steps: list[Kernel | Op], maker: dict[Value, Kernel | Op]) -> Kernel:
    """Join a kernel that this one reads from or has inputs in common with, or become a new step."""
    sources = {maker[value] for value in step_reads(kernel) if value in maker}
    at = max((at for at, step in enumerate(steps) if step in sources), default=-1)
    for place in dict.fromkeys([at, len(steps) - 1]):
        host = steps[place] if place >= 0 else None
        if (
            isinstance(host, Kernel)
            and (place == at or _are_siblings(kernel, host))
            and _can_join(kernel, host)
            and not any(base in step_reads(step) for base in kernel.bases for step in steps[place:])
        ):
            host.outputs += kernel.outputs
            for op in kernel.inlined.values():
                host.inline(op)
            for value, in_place in kernel.inputs.items():
                if maker.get(value) is not host:
                    host.inputs[value] = host.inputs.get(value, True) and in_place
            return host
    # Rows, columns and scalars go early, so that they do not come between planes that could fuse.
    early = sorted(kernel.extent)[1] == 1 and not kernel.bases
    steps.insert(at + 1 if early else len(steps), kernel)
    return kernel


def _are_siblings(kernel: Kernel, other: Kernel) -> bool:
    common = kernel.inputs.keys() & other.inputs.keys()
    return any(extent(value.type) == kernel.extent for value in common)


def _can_join(kernel: Kernel, host: Kernel) -> bool:
    read = step_reads(kernel)
    shared = [op for op in host.outputs if op.result in read]
    return (
        kernel.extent == host.extent
        and kernel.size + host.size <= _LARGEST_KERNEL
        and not any(sums_rows(op) or op.name == "turn" for op in kernel.outputs + host.outputs)
        and not any(base in read for base in host.bases)
        and all(op.name not in WRITTEN and op.result not in kernel.bases for op in shared)
        and all(kernel.inputs[op.result] for op in shared)
    )


def sums_rows(op: Op) -> bool:
    return op.name == "reduce" and op.attr[1] == ROW
