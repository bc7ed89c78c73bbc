"""What the array asks of an engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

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
