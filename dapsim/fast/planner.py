"""Lays a program out for the runner: the order of kernels, their buffers, loops and threads."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

from dapsim.dtypes import int32, int64
from dapsim.fast import fusion, layout, runner, sharing
from dapsim.fast.fusion import Kernel, Schedule
from dapsim.fast.kernels import Compiled, compile_kernel
from dapsim.ir import Block, Graph, Op, Type, Value

_WORTH_SHARING = 12_000  # in the rough cycles of `Compiled.work`; a hand-over costs a few thousand
_BETWEEN_PAUSES = 1 << 22
_COUNTER = Type(int32, ())


class Plan:
    """The first slots hold the addresses of the params and then of the results, for each call."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self.code: list[list[int]] = []
        self.tables: list[int] = []  # the kernels' tables; a CALL holds an index into this
        self.sizes = [0] * (len(graph.params) + len(graph.results))  # bytes of scratch, by slot
        self.presets: list[tuple[int, Type, Any]] = []  # constants
        self.arguments: list[tuple[int, Type]] = []
        self.tallies: list[tuple[int, Op]] = []
        self.helpers = 0  # the most other threads that it keeps busy
        self._graph = graph
        self._threads = threads
        self._home = {value: slot for slot, value in enumerate(graph.params)}
        self._free: dict[int, list[int]] = defaultdict(list)
        self._carried: set[int] = set()
        self._swapped: set[int] = set()
        self._sharing = False
        self._schedule = cache(fusion.schedule)
        self._compile = cache(partial(compile_kernel, constant=graph.constant))
        self._program()

    @property
    def kernels(self) -> list[Compiled]:
        blocks = [self._graph, *(op.body for op in self._graph.walk() if op.body)]
        steps = [step for block in blocks for step in self._schedule(block).steps]
        return [self._compile(step) for step in steps if isinstance(step, Kernel)]

    def _program(self) -> None:
        graph = self._graph
        for op in graph.walk():
            if op.name == "const":
                self._home[op.result] = self._constant(op.result.type, op.attr)
            elif op.name == "argument":
                self._home[op.result] = slot = self._new(layout.size(op.result.type))
                self.arguments.append((slot, op.result.type))
        entries = [self._emit(runner.STOP) for _ in graph.results]
        owned = self._block(graph, set())
        for number, (value, entry) in enumerate(zip(graph.results, entries, strict=True)):
            slot = self._home[value]
            if value not in owned or slot in self._swapped:
                slot = self._copy(value, self._new(0))
            owned.discard(value)
            self.sizes[slot] = 0  # the result is made straight in the caller's buffer
            entry[:3] = runner.SWAP, slot, len(graph.params) + number
        self._emit(runner.STOP)

    def _block(self, block: Block, owned: set[Value]) -> set[Value]:
        """Emit a block. An owned value's buffer may be reused after its last read."""
        schedule: Schedule = self._schedule(block)
        last = schedule.last_reads()
        for at, step in enumerate(schedule.steps):
            dying = [v for v in fusion.step_reads(step) if v in owned and last[v] == at]
            owned.difference_update(dying)
            made = (
                self._kernel(step, dying) if isinstance(step, Kernel) else self._step(step, dying)
            )
            owned.update(value for value in made if value in last)
            self._release(self._home[v] for v in (*dying, *made) if v not in owned)
        return owned

    def _step(self, op: Op, dying: list[Value]) -> Sequence[Value]:
        if op.name == "activity":
            self._tally(op.attr, self._home[op.args[0]])
        elif op.name == "blank":
            self._home[op.result] = self._zeros(op.result.type)
        else:
            self._loop(op, dying)
        return op.results

    def _kernel(self, kernel: Kernel, dying: list[Value]) -> Sequence[Value]:
        for op in kernel.sinks:
            self._home[op.result] = self._target(op, kernel, dying)
        compiled, rows = self._compile(kernel), kernel.extent[0]
        table = len(self.tables)
        self.tables += [self._home[e] if isinstance(e, Value) else e for e in compiled.table]
        shares = 1 if any(map(fusion.sums_rows, kernel.sinks)) else self._shares(compiled.work)
        call = partial(self._emit, runner.CALL, compiled.address, table)
        self._fork([partial(call, *part) for part in _split(rows, shares)], shares)
        return [op.result for op in kernel.sinks]

    def _target(self, op: Op, kernel: Kernel, dying: list[Value]) -> int:
        """Where a sink writes: over an input that is done with, if there is one."""
        if op.name == "update":
            return self._writable(op.args[0], dying, op.args[0] not in kernel.inputs)
        spare = [v for v in dying if kernel.inputs[v] and v.type == op.result.type]
        if op.name == "reduce" or not spare:
            return self._take(op.result.type)
        return self._writable(max(spare, key=lambda v: self._home[v] in self._carried), dying, True)

    def _writable(self, value: Value, dying: list[Value], alone: bool) -> int:
        if alone and value in dying:
            dying.remove(value)
            return self._home[value]
        return self._copy(value, self._take(value.type))

    def _loop(self, op: Op, dying: list[Value]) -> None:
        assert op.body
        read = (*op.args, *op.body.captures)
        slots = [self._writable(value, dying, read.count(value) == 1) for value in op.args[1:]]
        trips, summed = self._graph.trips(op) or 0, sharing.summed(op, self._graph)
        work = trips * self._work(op.body)
        if summed is None or self._sharing or trips < 4 or work < 2 * _WORTH_SHARING:
            self._trips(op, slots, 0, self._home[op.args[0]])
        else:
            self._shared_loop(op, slots, summed, self._shares(work))
        self._home.update(zip(op.results, slots, strict=True))

    def _shared_loop(self, op: Op, slots: list[int], summed: list[bool], shares: int) -> None:
        trips = self._graph.trips(op) or 0
        # The parts of a sum depend on the loop alone, so that results never depend on the threads.
        count = 1 << min(max((trips // 32).bit_length(), 1), 4) if any(summed) else shares
        partials: list[tuple[int, int]] = []

        def part(first: int, stop: int) -> None:
            own = list(slots)
            for number, value in enumerate(op.results):
                if first and summed[number]:
                    own[number] = self._zeros(value.type)
                    partials.append((number, own[number]))
            self._trips(op, own, first, self._constant(_COUNTER, stop))

        self._fork([partial(part, *ends) for ends in _split(trips, count)], shares)
        for number, result in enumerate(op.results):
            parts = [slots[number], *(slot for which, slot in partials if which == number)]
            if len(parts) > 1:
                slots[number] = self._add_up(parts, result.type, op)

    def _add_up(self, slots: list[int], type: Type, loop: Op) -> int:
        parts = [Value(type) for _ in slots]
        total, adds = parts[0], []
        for part in parts[1:]:
            adds.append(Op("add", (total, part), (total := Value(type),), None, loop.place))
        self._home.update(zip(parts, slots, strict=True))
        self._block(Block(tuple(parts), tuple(adds), (total,)), set(parts))
        return self._home[total]

    def _trips(self, op: Op, slots: list[int], first: int, limit: int) -> None:
        body = op.body
        assert body
        counter, carried = self._new(layout.size(_COUNTER)), body.params[1:]
        self._home.update(zip(body.params, [counter, *slots], strict=True))
        outer, self._carried = self._carried, self._carried | set(slots)
        self._emit(runner.START, counter, first)
        top, test = len(self.code), self._emit(runner.TEST, counter, limit)
        if self._graph.trips(op) is None:
            self._tally(op, self._constant(_COUNTER, 1))
        owned = self._block(body, set(carried))
        ends = []
        for value in body.results:
            ends.append(
                self._home[value] if value in owned else self._copy(value, self._take(value.type))
            )
            owned.discard(value)
        spare = set(ends)
        for number, slot in enumerate(slots):  # the next trip finds its values by trading buffers
            if (end := ends[number]) != slot:
                self._emit(runner.SWAP, slot, end)
                self._swapped |= {slot, end}
                ends = [{slot: end, end: slot}.get(other, other) for other in ends]
        leave = self._emit(runner.LEAVE, ends[-1]) if op.attr else [0] * runner.WIDTH
        between_pauses = 1 << (_BETWEEN_PAUSES // (self._work(body) + 1)).bit_length()
        self._emit(runner.NEXT, counter, top, -1 if self._sharing else between_pauses - 1)
        test[3] = leave[2] = len(self.code)
        self._release(sorted(spare))
        self._carried = outer

    def _work(self, block: Block) -> int:
        work = 0
        for step in self._schedule(block).steps:
            if isinstance(step, Kernel):
                work += self._compile(step).work
            elif step.body:
                work += (self._graph.trips(step) or 1) * self._work(step.body)
        return work

    def _shares(self, work: int) -> int:
        return 1 if self._sharing else max(1, min(self._threads, 2 * work // _WORTH_SHARING))

    def _fork(self, parts: Sequence[Callable[[], Any]], shares: int) -> None:
        """Emit independent parts, in up to `shares` runs that threads may take side by side."""
        runs = _split(len(parts), shares)
        outer, self._sharing = self._sharing, self._sharing or len(parts) > 1
        if len(runs) == 1:
            for part in parts:
                part()
        else:
            self.helpers = max(self.helpers, len(runs) - 1)
            fork, share, free = self._emit(runner.FORK), self._emit(runner.SHARE), self._free
            for first, stop in runs:
                self._free = defaultdict(list)  # each thread's scratch is its own
                for part in parts[first:stop]:
                    part()
                share[1] = fork[1] = len(self.code)
                share = self._emit(runner.SHARE)
            self._free = free
        self._sharing = outer

    def _emit(self, *words: int) -> list[int]:
        self.code.append([*words, *[0] * (runner.WIDTH - len(words))])
        return self.code[-1]

    def _tally(self, op: Op, count: int) -> None:
        self.tallies.append((total := self._constant(Type(int64, ()), 0), op))
        self._emit(runner.TALLY, total, count)

    def _copy(self, value: Value, slot: int) -> int:
        self._emit(runner.COPY, slot, self._home[value], layout.size(value.type))
        return slot

    def _zeros(self, type: Type) -> int:
        self._emit(runner.ZERO, slot := self._take(type), layout.size(type))
        return slot

    def _constant(self, type: Type, number: Any) -> int:
        self.presets.append((slot := self._new(layout.size(type)), type, number))
        return slot

    def _new(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def _take(self, type: Type) -> int:
        size = layout.size(type)
        return self._free[size].pop() if self._free[size] else self._new(size)

    def _release(self, slots: Iterable[int]) -> None:
        for slot in slots:
            if slot not in self._carried:
                self._free[self.sizes[slot]].append(slot)


def _split(count: int, parts: int) -> list[tuple[int, int]]:
    parts = min(parts, count)
    return list(itertools.pairwise(count * part // parts for part in range(parts + 1)))
