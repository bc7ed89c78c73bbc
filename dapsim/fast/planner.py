"""Lays a program out for the runner: the order of kernels, their buffers, loops and threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

from dapsim.dtypes import int32, int64
from dapsim.fast import blocking, fusion, layout, runner, sharing
from dapsim.fast.blocking import Call, Cut, Swap, split
from dapsim.fast.fusion import Kernel, Step
from dapsim.fast.kernels import Compiled, compile_kernel
from dapsim.fast.rewriting import rewritten
from dapsim.ir import Block, Graph, Op, Type, Value, reads

# Amounts of work, in the rough cycles of `Compiled.work`.
_WORTH_THREADS = 40_000  # for a block: below it, passing data between cores costs what it saves
_WORTH_FOLLOWING = 1_000  # for a kernel in such a block, whose data is on several cores already
_TASK = 6_000
_LONGEST_CHAIN = 32  # kernels
_INSTRUCTION = 10  # the runner's own work for one row of the plan
_COUNTER = Type(int32, ())
_KERNEL_ROWS = (runner.CALL, runner.FORK, runner.JOIN)


class _Loop(NamedTuple):
    op: Op
    counter: int  # a slot
    first: int  # the counter's first value
    limit: int  # a slot


class Plan:
    """The first slots hold the addresses of the params and then of the results, for each call."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self.graph = graph = rewritten(graph)
        self.code: list[list[int]] = []
        self.tables: list[int] = []  # the kernels' tables; a CALL holds an index into this
        self.sizes = [0] * (len(graph.params) + len(graph.results))  # bytes of scratch, by slot
        self.presets: list[tuple[int, Type, Any]] = []  # constants
        self.arguments: list[tuple[int, Type]] = []
        self.tallies: list[tuple[int, Op]] = []
        self.hosts: dict[int, tuple[Op, list[int]]] = {}  # by row, with the slots that it uses
        self.workers = 0  # the most other threads that it keeps busy
        self._threads = threads
        self._home: dict[Value | Type, int] = {
            value: slot for slot, value in enumerate(graph.params)
        }
        self._free: dict[int, list[int]] = defaultdict(list)
        self._carried: set[int] = set()
        self._swapped: set[int] = set()
        self._in_task = False
        self._calls: list[Call] = []  # all so far
        self._chain: list[Call] = []  # the last few, which wait to be emitted together
        self._threaded = False  # whether those are to use the threads
        self._steps = cache(partial(sharing.parallel_steps, graph=graph))
        self._compile = cache(partial(compile_kernel, constant=graph.constant))
        self._program()

    @property
    def kernels(self) -> list[Compiled]:
        blocks = [self.graph, *(op.body for op in self.graph.walk() if op.body)]
        steps = [step for block in blocks for step in self._steps(block)]
        return [self._compile(step) for step in steps if isinstance(step, Kernel)]

    def _program(self) -> None:
        graph = self.graph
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

    def _block(self, block: Block, owned: set[Value], threaded: bool = False) -> set[Value]:
        """Emit a block. An owned value's buffer may be reused after its last read."""
        steps = self._steps(block)
        last = fusion.last_reads(steps, block.results)
        threaded = threaded or self._work(*steps) >= _WORTH_THREADS
        for at, step in enumerate(steps):
            dying = [v for v in fusion.step_reads(step) if v in owned and last[v] == at]
            owned.difference_update(dying)
            made = self._step(step, dying, threaded)
            owned.update(value for value in made if value in last)
            self._release(self._home[v] for v in (*dying, *made) if v not in owned)
        self._flush()
        return owned

    def _step(self, step: Step, dying: list[Value], threaded: bool) -> Sequence[Value]:
        if isinstance(step, Kernel):
            return self._kernel(step, dying, threaded)
        self._flush()
        if isinstance(step, tuple):
            return self._parallel_loops(step, dying)
        if step.name == "activity":
            self._tally(step, self._home[step.args[0]], step.args[0].type)
        elif step.name == "blank":
            self._home[step.result] = self._zeros(step.result.type)
        elif step.name == "refold":
            self._refold(step.args[0], step.result)
        elif step.name == "host":
            self._home.update((value, self._take(value.type)) for value in step.results)
            self.hosts[len(self.code)] = step, [self._home[v] for v in step.args + step.results]
            self._emit(runner.HOST)
        else:
            self._trips(step, self._enter([step], dying)[0], 0, self._home[step.args[0]])
        return step.results

    def _kernel(self, kernel: Kernel, dying: list[Value], threaded: bool) -> Sequence[Value]:
        for op in kernel.outputs:
            self._home[op.result] = self._target(op, kernel, dying)
        compiled = self._compile(kernel)
        named = [entry for entry in compiled.table if not isinstance(entry, int)]
        for type in named:
            if isinstance(type, Type) and type not in self._home:
                self._home[type] = self._constant(type, 0)
        call = Call(compiled, {entry: self._home[entry] for entry in named})
        if len(self._chain) == _LONGEST_CHAIN or not blocking.chain_axes([*self._chain, call]):
            self._flush()
        self._calls.append(call)
        self._chain.append(call)
        self._threaded = threaded
        return compiled.outputs

    def _flush(self) -> None:
        """Emit the kernels that wait, block by block."""
        chain, self._chain = self._chain, []
        if chain:
            tasks = self._tasks(sum(call.kernel.work for call in chain)) if self._threaded else 1
            tables = [self._table(call) for call in chain]
            cuts = blocking.chain_cuts(chain, tasks)
            self._fork([partial(self._call, chain, tables, cut) for cut in cuts], tasks)

    def _table(self, call: Call) -> int:
        start = len(self.tables)
        self.tables += [e if isinstance(e, int) else call.slots[e] for e in call.kernel.table]
        return start

    def _call(self, calls: Sequence[Call], tables: Sequence[int], cut: Cut | None) -> None:
        for call, table in zip(calls, tables, strict=True):
            ends, work = call.part(cut)
            self._emit(runner.CALL, call.kernel.code.address, table, *ends, work=work)

    def _target(self, op: Op, kernel: Kernel, dying: list[Value]) -> int:
        """Where an output is written: over an input that is done with, if there is one."""
        if op.name == "update":
            return self._writable(op.args[0], dying, op.args[0] not in kernel.inputs)
        spare = [
            v
            for v in dying
            if kernel.inputs.get(v) and v not in kernel.bases and v.type == op.result.type
        ]
        if op.name in fusion.WRITTEN or not spare:
            return self._take(op.result.type)
        return self._writable(max(spare, key=lambda v: self._home[v] in self._carried), dying, True)

    def _writable(self, value: Value, dying: list[Value], alone: bool) -> int:
        if alone and value in dying:
            dying.remove(value)
            return self._home[value]
        return self._copy(value, self._take(value.type))

    def _enter(self, loops: Sequence[Op], dying: list[Value]) -> list[list[int]]:
        """The slots that each loop carries. A partner may carry on in those of the first."""
        read = [value for op in loops for value in reads(op)]
        carried = []
        for op in loops:
            slots = [
                self._home[value]
                if value in loops[0].results
                else self._writable(value, dying, read.count(value) == 1)
                for value in op.args[1:]
            ]
            self._home.update(zip(op.results, slots, strict=True))
            carried.append(slots)
        return carried

    def _parallel_loops(self, loops: tuple[Op, ...], dying: list[Value]) -> Sequence[Value]:
        graph, work = self.graph, self._work(loops)
        sums: dict[Value, list[int]] = {}  # the slots of each partial sum

        def part(op: Op, slots: list[int], first: int, stop: int) -> None:
            own = list(slots)
            for number, value in enumerate(op.results):
                if first and value in sums:
                    own[number] = self._zeros(value.type)
                    sums[value].append(own[number])
            self._trips(op, own, first, self._constant(op.args[0].type, stop))

        carried = self._enter(loops, dying)
        for op in loops:
            kinds = zip(op.results, sharing.own_parts(op, graph) or [], strict=True)
            sums |= {value: [self._home[value]] for value, parts in kinds if not parts}
        count = tasks = self._tasks(work) if work >= _WORTH_THREADS else 1
        if sums and work >= _WORTH_THREADS and not self._in_task:
            count = _partial_sums(sum(graph.trips(op) or 0 for op in loops), work, sums)
        if count % len(loops) == 0:
            count //= len(loops)
        parts = [
            partial(part, op, slots, *ends)
            for op, slots in zip(loops, carried, strict=True)
            for ends in split(graph.trips(op) or 0, count)
        ]
        if sums and len(parts) == 1 and work >= _WORTH_THREADS:
            parts[0]()  # in order, which leaves the threads free for the kernels inside
        else:
            self._fork(parts, tasks)
        for value, slots in sums.items():
            self._home[value] = self._add_up(slots, value.type, loops[0])
        return [value for op in loops for value in op.results if value not in loops[-1].args]

    def _add_up(self, slots: list[int], type: Type, loop: Op) -> int:
        parts = [Value(type) for _ in slots]
        total, adds = parts[0], []
        for part in parts[1:]:
            adds.append(Op("add", (total, part), (total := Value(type),), None, loop.place))
        self._home.update(zip(parts, slots, strict=True))
        self._block(Block(tuple(parts), tuple(adds), (total,)), set(parts), threaded=True)
        return self._home[total]

    def _trips(self, op: Op, slots: list[int], first: int, limit: int) -> None:
        assert op.body
        loop = _Loop(op, self._new(layout.size(_COUNTER)), first, limit)
        self._home.update(zip(op.body.params, [loop.counter, *slots], strict=True))
        outer, self._carried = self._carried, self._carried | set(slots)
        start, earlier_calls = len(self.code), len(self._calls)
        with self._counting(loop):
            inside, ends = len(self.code), self._trip(op.body)
            only_kernels = all(row[0] in _KERNEL_ROWS for row in self.code[inside:])
            spare, swaps = sorted(set(ends)), _trades(slots, ends)
            for pair in swaps:
                self._emit(runner.SWAP, *pair)
                self._swapped.update(pair)
            if op.attr:
                self._emit(runner.LEAVE, ends[-1], len(self.code) + 2)  # past the NEXT
        if only_kernels and not op.attr:
            calls, work = self._calls[earlier_calls:], self._work(op)
            tasks = self._tasks(work) if work >= _WORTH_THREADS else 1
            if cuts := blocking.loop_cuts(calls, slots, swaps, tasks):
                del self.code[start:]
                self._in_blocks(loop, calls, swaps, cuts, tasks)
        self._release(spare)
        self._carried = outer

    def _trip(self, body: Block) -> list[int]:
        """Emit a loop's body. Gives a slot of its own for each result."""
        owned, ends = self._block(body, set(body.params[1:])), []
        for value in body.results:
            kept = value in owned
            ends.append(self._home[value] if kept else self._copy(value, self._take(value.type)))
            owned.discard(value)
        return ends

    @contextmanager
    def _counting(self, loop: _Loop, tallied: bool = True) -> Iterator[None]:
        """Emit the rows before and after a loop's body."""
        op, counter, first, limit = loop
        self._emit(runner.START, counter, first)
        bits = op.args[0].type.dtype.bits
        top, test = len(self.code), self._emit(runner.TEST, counter, limit, 0, bits)
        if tallied and self.graph.trips(op) is None:
            self._tally(op, self._constant(_COUNTER, 1), _COUNTER)
        yield
        self._emit(runner.NEXT, counter, top)
        test[3] = len(self.code)

    def _in_blocks(
        self, loop: _Loop, calls: list[Call], swaps: list[Swap], cuts: list[Cut], tasks: int
    ) -> None:
        """A copy of a loop for each block of rows, with its own counter and its own trades."""
        traded = sorted({slot for pair in swaps for slot in pair})
        private = {loop.counter}.union(*(call.written for call in calls if not call.kernel.free))
        own: dict[int, int] = {}

        def block(cut: Cut) -> None:
            own.update((slot, self._new(self.sizes[slot])) for slot in sorted(private))
            for slot in traded:
                own[slot] = self._new(0)
                self._emit(runner.BIND, own[slot], slot)
            renamed = [Call(k, {v: own.get(s, s) for v, s in slots.items()}) for k, slots in calls]
            with self._counting(loop._replace(counter=own[loop.counter]), cut == cuts[0]):
                self._call(renamed, [self._table(call) for call in renamed], cut)
                for pair in swaps:
                    self._emit(runner.SWAP, *(own[slot] for slot in pair))

        self._fork([partial(block, cut) for cut in cuts], tasks)
        for slot in traded:
            self._emit(runner.BIND, slot, own[slot])

    def _work(self, *steps: Step) -> int:
        work = 0
        for step in steps:
            if isinstance(step, Kernel):
                work += self._compile(step).work
            elif isinstance(step, tuple):
                work += self._work(*step)
            elif step.body:
                work += (self.graph.trips(step) or 1) * self._work(*self._steps(step.body))
        return work

    def _tasks(self, work: int) -> int:
        if self._in_task or work < _WORTH_FOLLOWING:
            return 1
        return min(self._threads, max(2, work // _TASK))

    def _fork(self, parts: Sequence[Callable[[], Any]], tasks: int) -> None:
        """Emit independent parts, in up to `tasks` runs that threads may take side by side."""
        runs = split(len(parts), tasks)
        outer, self._in_task = self._in_task, True
        if len(runs) == 1:
            for part in parts:
                part()
        else:
            others, joins, free = len(runs) - 1, [], self._free
            self.workers = max(self.workers, others)
            link = self._emit(runner.FORK, 0, others)
            for first, stop in runs:
                self._free = defaultdict(list)  # each thread's scratch is its own
                for part in parts[first:stop]:
                    part()
                link[1] = len(self.code)
                joins.append(link := self._emit(runner.JOIN))
            for join in joins:
                join[2:4] = len(self.code), others
            self._free = free
        self._in_task = outer

    def _emit(self, *words: int, work: int = 0) -> list[int]:
        self.code.append([*words, *[0] * (runner.WORK - len(words)), work + _INSTRUCTION])
        return self.code[-1]

    def _tally(self, op: Op, count: int, type: Type) -> None:
        self.tallies.append((total := self._constant(Type(int64, ()), 0), op))
        self._emit(runner.TALLY, total, count, type.dtype.bits)

    def _copy(self, value: Value, slot: int) -> int:
        self._flush()
        size = layout.size(value.type)
        self._emit(runner.COPY, slot, self._home[value], size, work=size // 16)
        return slot

    def _refold(self, value: Value, result: Value) -> None:
        table, type = len(self.tables), result.type
        self.tables += [*layout.runs(type), *layout.runs(value.type)]
        self._home[result] = slot = (self._zeros if type.size > value.type.size else self._take)(
            type
        )
        size = min(type.size, value.type.size) * type.dtype.storage.itemsize
        self._emit(runner.REFOLD, slot, self._home[value], table, size, work=size // 16)

    def _zeros(self, type: Type) -> int:
        slot, size = self._take(type), layout.size(type)
        self._emit(runner.ZERO, slot, size, work=size // 16)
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


def _trades(slots: list[int], ends: list[int]) -> list[Swap]:
    """The swaps that leave a trip's results where the next one looks. `ends` follows them."""
    swaps = []
    for number, slot in enumerate(slots):
        if (end := ends[number]) != slot:
            swaps.append((slot, end))
            ends[:] = [{slot: end, end: slot}.get(other, other) for other in ends]
    return swaps


def _partial_sums(trips: int, work: int, sums: Iterable[Value]) -> int:
    """How many copies a reduction has. The threads have no say, so results never depend on them."""
    one_copy = sum(layout.size(value.type) for value in sums) // 16  # to clear it and add it in
    wanted = min(max((trips // 64).bit_length(), 1), 4)
    return 1 << min(wanted, (work // (4 * one_copy)).bit_length())
