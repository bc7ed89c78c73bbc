"""A run, and the few snapshots of it that a report's slider steps through."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from dapsim.display import busiest, thumbnail
from dapsim.ledger import Ledger

if TYPE_CHECKING:
    from dapsim.algorithms.result import Result
    from dapsim.algorithms.solve import Callback, Step

MAX_FRAMES = 24


class Frame(NamedTuple):
    iteration: int
    image: NDArray[Any]
    slice: int | None = None  # of a volume


class Recording(NamedTuple):
    result: Result
    frames: Sequence[Frame] = ()
    view: Callable[[NDArray[Any]], NDArray[Any]] | None = None  # such as a change to decibels


class Film:
    """A solver's callback. It takes frames ever further apart, as the image changes ever less.

    Each step then goes to the callback `then`, which may stop the run.
    """

    def __init__(self, then: Callback | None = None) -> None:
        self.frames: list[Frame] = []
        self._spacing = 1.2
        self._then = then

    def __call__(self, step: Step) -> object:
        if not self.frames or step.iteration >= self.frames[-1].iteration * self._spacing:
            self._take(step)
        return self._then(step) if self._then else None

    def _take(self, step: Step) -> None:
        image, filmed = step.image(), None
        if image.ndim == 3:
            filmed = self.frames[0].slice if self.frames else busiest(image)
            image = image[filmed]
        self.frames.append(Frame(step.iteration, thumbnail(image), filmed))
        if len(self.frames) > MAX_FRAMES:
            del self.frames[1::2]
            self._spacing **= 2


def total_ledger(runs: Iterable[Recording]) -> Ledger | None:
    """The cost of all these runs, if they were on one machine."""
    ledgers = [run.result.ledger for run in runs if run.result.ledger]
    if len({ledger.machine for ledger in ledgers}) != 1:
        return None
    return functools.reduce(operator.add, ledgers)
