"""Runs a solver until its image is still. An objective goes flat long before an image does."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dapsim as dap
from dapsim.algorithms.iteration import Callback, Controls, iterate
from dapsim.algorithms.method import Method, Solver
from dapsim.algorithms.result import Result
from dapsim.settings import unknown

ROUNDING = 8  # units in the last place, by which a still image keeps moving


@dataclass(frozen=True)
class Solvers:
    """Which solver leads, on which array, and whether the other repeats its steps as a check."""

    array: dap.Array | None
    solver: str
    check: bool

    def __post_init__(self) -> None:
        if self.solver not in ("array", "reference"):
            raise dap.InputError(unknown("solver", self.solver, ("array", "reference")))
        if self.array is None and (self.solver == "array" or self.check):
            object.__setattr__(self, "array", dap.Array())

    @property
    def booked(self) -> dap.Array | None:
        """The array whose cycles the result reports."""
        return self.array if self.solver == "array" else None

    def run(
        self,
        on_array: Callable[[Any], Solver],
        in_reference: Callable[[], Solver],
        method: Method,
        callback: Callback | None = None,
    ) -> Result:
        """Iterate until the solver's `change`, its latest relative step, is within tolerance."""
        word = dap.dtype(f"float{method.precision if self.booked else 64}")
        tolerance = max(method.tolerance, ROUNDING * word.epsilon)

        def plan(solver: Any, objective: Sequence[float]) -> Iterator[Controls]:
            while method.iterations or solver.change > tolerance:
                yield ()

        first, second = (partial(on_array, self.array), in_reference)[:: 1 if self.booked else -1]
        check = second if self.check else None
        return iterate(
            first, method, array=self.booked, plan=plan, callback=callback, reference=check
        )
