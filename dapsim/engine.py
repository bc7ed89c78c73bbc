"""What the array asks of an engine, and the engine that only counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from dapsim.errors import ProgramError
from dapsim.ir import Graph, Type


class Runner(Protocol):
    """One program, made ready to run."""

    @property
    def tallies(self) -> NDArray[np.int64]:
        """The count for each of `Graph.tallied`, summed over all calls so far."""

    def __call__(self, planes: Sequence[Any], scalars: Sequence[float]) -> Sequence[Any]:
        """Run on one handle for each param and one number for each `argument`."""


class Engine(Protocol):
    """Holds planes behind handles. A plane never changes, and goes when its handle does."""

    def load(self, type: Type, words: Callable[[], NDArray[Any]]) -> Any:
        """A handle for `words()`, which has the type's shape and its `storage`."""

    def read(self, type: Type, handle: Any) -> NDArray[Any]: ...

    def peek(self, type: Type, handle: Any) -> NDArray[Any]:
        """The same words, with no work by the machine."""

    def prepare(self, graph: Graph) -> Runner: ...


class CountEngine:
    """Holds no data and compiles nothing, so that only the ledger moves. Planes read as NaN."""

    def load(self, type: Type, words: Callable[[], NDArray[Any]]) -> None:
        return None

    def read(self, type: Type, handle: None) -> NDArray[Any]:
        unknown = np.nan if type.dtype.kind == "float" else 0
        return np.broadcast_to(type.dtype.cast(unknown), type.shape)

    peek = read

    def prepare(self, graph: Graph) -> Runner:
        for op in graph.tallied:
            if op.name == "loop":
                raise ProgramError(
                    f"{op.place}: this loop's length depends on the data, so its cost does too: "
                    "give it a fixed count, or run it on the fast engine"
                )
        return _Counted(graph)


class _Counted:
    def __init__(self, graph: Graph) -> None:
        self.tallies = np.full(len(graph.tallied), -1, np.int64)  # masks are unknown
        self._results = [None] * len(graph.results)

    def __call__(self, planes: Sequence[Any], scalars: Sequence[float]) -> Sequence[Any]:
        return self._results
