"""The choice between the array and the reference, and the check of one against the other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import dapsim as dap
from dapsim.algorithms.iteration import Callback, Controls, Plan, iterate
from dapsim.algorithms.method import Method, Solver
from dapsim.algorithms.result import Result
from dapsim.settings import unknown

SolverName = Literal["array", "reference"]

ROUNDING = 8  # units in the last place, by which a still image keeps moving


@dataclass(frozen=True)
class Solvers:
    """Which solver leads, on which array, and whether the other repeats its steps as a check."""

    array: dap.Array | None
    solver: SolverName
    check: bool

    def __post_init__(self) -> None:
        if self.solver not in get_args(SolverName):
            raise dap.InputError(unknown("solver", self.solver, get_args(SolverName)))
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
        plan: Plan,
        callback: Callback | None,
    ) -> Result:
        first, second = (partial(on_array, self.array), in_reference)[:: 1 if self.booked else -1]
        return iterate(first, method, self.booked, plan, callback, second if self.check else None)

    def until_still(self, method: Method) -> Plan:
        """Run until the solver's `change`, its latest relative step, is within the tolerance.

        An objective goes flat long before an image does.
        """
        word = dap.dtype(f"float{method.precision if self.booked else 64}")
        tolerance = max(method.tolerance, ROUNDING * word.epsilon)

        def plan(solver: Any, objective: Sequence[float]) -> Iterator[Controls]:
            while method.iterations or solver.change > tolerance:
                yield ()

        return plan
