"""The fast engine's planes, and programs made ready to run."""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import starmap
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.dtypes import DType, float24
from dapsim.fast import layout, runner
from dapsim.fast.layout import LINE, Buffer
from dapsim.fast.planner import Plan
from dapsim.ir import Graph, Op, Type

_plan = lru_cache(maxsize=128)(Plan)  # sweeps and scenarios run one program on many arrays
_ADDRESS = attrgetter("address")


class _Memory(weakref.ref["Held"]):
    """A plane's buffer, as a weak reference that is handed to a callback when the plane goes."""

    __slots__ = ("buffer", "words")
    buffer: Buffer
    words: NDArray[Any]


class Held:
    """A plane in a buffer, which goes back to `spares` when the plane is dropped.

    There is no `__del__`, because Python discards a Ctrl-C that arrives while one runs.
    """

    __slots__ = ("__weakref__", "address", "memory", "words")

    def __init__(self, type: Type, spares: deque[Any]) -> None:
        if spares:
            spare = spares.pop()
            buffer, words = spare.buffer, spare.words
        else:
            buffer = Buffer(layout.size(type))
            words = layout.view(type, buffer.bytes)
        self.address: int = buffer.address
        self.words: NDArray[Any] = words
        self.memory = memory = _Memory(self, spares.append)
        memory.buffer, memory.words = buffer, words


def _spares(type: Type) -> int:
    """How many dropped results to keep: several small ones, as callers may hold several at once."""
    return max(1, min(32, 2**20 // layout.size(type)))


class FastEngine:
    def __init__(self, threads: int | None = None) -> None:
        self.threads = max(1, min(threads or runner.cores(), runner.cores()))

    def load(self, type: Type, words: Callable[[], NDArray[Any]]) -> Held:
        held = Held(type, deque(maxlen=0))
        held.words[...] = words()
        _tidy(held.words, type.dtype)
        return held

    def read(self, type: Type, handle: Held) -> NDArray[Any]:
        return handle.words.copy()

    peek = read

    def prepare(self, graph: Graph) -> FastRunner:
        return FastRunner(_plan(graph, self.threads))


class _HostCall:
    """A shortcut's NumPy function, on views of the buffers that its slots hold at the time."""

    def __init__(self, op: Op, slots: list[int], addresses: NDArray[np.int64]) -> None:
        self._op, self._addresses = op, addresses.data
        self._views = [
            (slot, lru_cache(maxsize=8)(partial(_view, value.type, value in op.results)))
            for value, slot in zip(op.args + op.results, slots, strict=True)
        ]

    @np.errstate(all="ignore")
    def __call__(self) -> None:
        op, count = self._op, len(self._op.args)
        views = [view(self._addresses[slot]) for slot, view in self._views]
        made = op.attr.host(*views[:count])
        arrays = made if isinstance(made, tuple) else (made,)
        for value, view, array in zip(op.results, views[count:], arrays, strict=True):
            dtype, words = value.type.dtype, np.reshape(array, view.shape)
            view[...] = words if dtype.bits == 8 * view.itemsize else dtype.cast(words)
            _tidy(view, dtype)


def _view(type: Type, writeable: bool, address: int) -> NDArray[Any]:
    view = layout.view(type, (ctypes.c_char * layout.size(type)).from_address(address))
    view.flags.writeable = writeable
    return view


def _tidy(words: NDArray[Any], dtype: DType) -> None:
    if dtype == float24:  # its arithmetic needs NaNs without stray low bits
        words[np.isnan(words)] = np.nan


class FastRunner:
    """A plan with its scratch memory."""

    def __init__(self, plan: Plan) -> None:
        graph = plan.graph
        # An odd number of lines between buffers keeps equal offsets out of one cache set.
        spaces = [size + 5 * LINE * (size > LINE) for size in plan.sizes]
        offsets = np.cumsum([0, *spaces])
        self._scratch = scratch = Buffer(int(offsets[-1]))
        for slot, type, number in plan.presets:
            layout.view(type, scratch.bytes, offsets[slot])[...] = number
        self._arguments = [
            layout.view(type, scratch.bytes, offsets[slot]) for slot, type in plan.arguments
        ]
        self._tallied = graph.tallied
        self._plan = plan  # it keeps the kernels in memory
        self._counts = scratch.bytes.view(np.int64)
        self._tally_at = offsets[[slot for slot, _ in plan.tallies]] // 8

        self._slots = scratch.address + offsets
        self._tables = np.array(plan.tables, np.int64)
        self._code = code = np.array(plan.code, np.int64)
        for instruction, word in (runner.CALL, 2), (runner.REFOLD, 3):
            rows = code[:, 0] == instruction
            code[rows, word] = self._tables.ctypes.data + 8 * code[rows, word]
        self._results = [
            (value.type, deque[Any](maxlen=_spares(value.type))) for value in graph.results
        ]
        planes = struct.Struct(f"{len(graph.params) + len(graph.results)}q")
        self._bind = partial(planes.pack_into, self._slots.data, 0)
        hosts = {row: _HostCall(*step, self._slots) for row, step in plan.hosts.items()}
        addresses = code.ctypes.data, self._slots.ctypes.data, hosts
        if plan.workers:
            self._run = partial(runner.pool().run, *addresses, plan.workers)
        else:
            self._run = partial(runner.run, *addresses)

    @property
    def tallies(self) -> NDArray[np.int64]:
        totals = dict.fromkeys(self._tallied, 0)
        for (_, op), count in zip(self._plan.tallies, self._counts[self._tally_at], strict=True):
            totals[op] += int(count)
        return np.array([*totals.values()], np.int64)

    def __call__(self, planes: Sequence[Held], scalars: Sequence[float]) -> list[Held]:
        results = [*starmap(Held, self._results)]
        self._bind(*map(_ADDRESS, planes), *map(_ADDRESS, results))
        if scalars:
            for argument, number in zip(self._arguments, scalars, strict=True):
                argument[...] = number
        before = self._counts[self._tally_at] if self._tallied else 0
        try:
            self._run()
        except BaseException:  # an interrupted call is not counted at all
            self._counts[self._tally_at] = before
            raise
        return results
