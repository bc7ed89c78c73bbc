"""The fast engine's planes, and programs made ready to run."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dapsim.dtypes import int64
from dapsim.fast import layout, runner
from dapsim.fast.layout import LINE, Buffer
from dapsim.fast.planner import Plan
from dapsim.ir import Graph, Type

_plan = lru_cache(maxsize=128)(Plan)  # sweeps and scenarios run one program on many arrays


class Held:
    """A plane in a buffer, which goes back to `spares` when the plane is dropped."""

    __slots__ = ("address", "memory", "spares", "words")

    def __init__(self, type: Type, spares: list[tuple[Buffer, NDArray[Any]]]) -> None:
        if spares:
            self.memory, self.words = spares.pop()
        else:
            self.memory = Buffer(layout.size(type))
            self.words = self.memory.view(type)
        self.address = self.memory.address
        self.spares = spares

    def __del__(self) -> None:
        if hasattr(self, "spares") and not self.spares:
            self.spares.append((self.memory, self.words))


class FastEngine:
    def __init__(self, threads: int | None = None) -> None:
        self.threads = max(1, min(threads or runner.cores(), runner.cores()))

    def load(self, type: Type, words: Callable[[], NDArray[Any]]) -> Held:
        held = Held(type, [])
        held.words[...] = words()
        return held

    def read(self, type: Type, handle: Held) -> NDArray[Any]:
        return handle.words.copy()

    peek = read

    def prepare(self, graph: Graph) -> FastRunner:
        return FastRunner(graph, _plan(graph, self.threads))


class FastRunner:
    """A plan with its scratch memory."""

    def __init__(self, graph: Graph, plan: Plan) -> None:
        # An odd number of lines between buffers keeps equal offsets out of one cache set.
        spaces = [size + 5 * LINE * (size > LINE) for size in plan.sizes]
        offsets = np.cumsum([0, *spaces])
        self._scratch = scratch = Buffer(int(offsets[-1]))
        for slot, type, number in plan.presets:
            scratch.view(type, offsets[slot])[...] = number
        self._arguments = [scratch.view(type, offsets[slot]) for slot, type in plan.arguments]
        self._tallied = graph.tallied
        self._totals = [(op, scratch.view(Type(int64, ()), offsets[s])) for s, op in plan.tallies]

        self._slots = scratch.address + offsets
        self._tables = np.array(plan.tables, np.int64)
        self._code = code = np.array(plan.code, np.int64)
        calls = code[:, 0] == runner.CALL
        code[calls, 2] = self._tables.ctypes.data + 8 * code[calls, 2]
        self._results: list[tuple[Type, list[Any]]] = [(v.type, []) for v in graph.results]
        planes = struct.Struct(f"{len(graph.params) + len(graph.results)}q")
        self._bind = partial(planes.pack_into, self._slots.data, 0)
        addresses = code.ctypes.data, self._slots.ctypes.data
        if plan.helpers:
            self._run = partial(runner.crew().run, *addresses, plan.helpers)
        else:
            self._run = partial(runner.run, *addresses)

    @property
    def tallies(self) -> NDArray[np.int64]:
        totals = dict.fromkeys(self._tallied, 0)
        for op, total in self._totals:
            totals[op] += int(total)
        return np.array([*totals.values()], np.int64)

    def __call__(self, planes: Sequence[Held], scalars: Sequence[float]) -> list[Held]:
        results = [Held(type, spares) for type, spares in self._results]
        self._bind(*[held.address for held in (*planes, *results)])
        for argument, number in zip(self._arguments, scalars, strict=True):
            argument[...] = number
        self._run()
        return results
