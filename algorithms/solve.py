"""The one iteration loop: the choice of solver, stopping, callbacks, cycles and the cross-check."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, get_args

import numpy as np

import dapsim as dap
from dapsim.algorithms.method import Method, SolverName
from dapsim.algorithms.problem import Image
from dapsim.algorithms.result import Result, StopReason
from dapsim.errors import InputError
from dapsim.settings import unknown

ITERATION_LIMIT = 10_000
FAST_ITERATION = 10  # the iterations that one of the fast schedule's counts for, toward that limit
STILL = 1e-6  # the tolerance on a relative step, where none is given
ROUNDING = 8  # units in the last place, by which a still image keeps moving
FIXED_EPSILON = 2.0**-14  # the coarsest step of a projector in fixed point

Controls = tuple[float, ...]  # the run-time scalars of one iteration, such as a temperature
Plan = Callable[[Any, Sequence[float]], Iterator[Controls]]
"""Given the solver and its growing list of objectives, yields controls until converged."""
Measure = Callable[[Any], dict[str, Any]]
"""Given a solver that has made a step, returns more fields of the `Result`, at no cost."""


class Solver(Protocol):
    """An estimate in progress, on the array or in the reference."""

    def step(self, *controls: Any) -> float:
        """Do one iteration, and give the new image's objective."""

    def image(self) -> Image:
        """The latest image, at no cost to the machine."""

    def finish(self) -> dict[str, Any]:
        """Read back the image, and give it with any other fields of the `Result`."""


@dataclass(slots=True)
class Step:
    """What a callback is told after each iteration. It stops the run by returning True."""

    iteration: int  # from 1
    objective: float
    image: Callable[[], Image]  # call it for a copy of this iteration's image


Callback = Callable[[Step], object]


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
            object.__setattr__(self, "array", dap.Array(overcommit=True))

    @property
    def booked(self) -> dap.Array | None:
        """The array whose cycles the result reports."""
        return self.array if self.solver == "array" else None

    def precision(self, method: Method) -> int | str:
        """That of the solver that leads."""
        return method.precision if self.booked else 64

    def epsilon(self, method: Method) -> float:
        """Its relative rounding error."""
        precision = self.precision(method)
        return FIXED_EPSILON if precision == "fixed" else dap.dtype(f"float{precision}").epsilon

    def run(
        self,
        on_array: Callable[[Any], Solver],
        in_reference: Callable[[], Solver],
        method: Method,
        plan: Plan,
        callback: Callback | None,
        measure: Measure | None = None,
    ) -> Result:
        first, second = (partial(on_array, self.array), in_reference)[:: 1 if self.booked else -1]
        reference = second if self.check else None
        return iterate(first, method, self.booked, plan, callback, reference, measure)

    def until_still(self, method: Method) -> Plan:
        """Run until the solver's `change`, its latest relative step, is within the tolerance.

        An objective goes flat long before an image does.
        """
        asked = STILL if method.tolerance is None else method.tolerance
        tolerance = max(asked, ROUNDING * self.epsilon(method))

        def plan(solver: Any, objective: Sequence[float]) -> Iterator[Controls]:
            while method.iterations or solver.change > tolerance:
                yield ()

        return plan


_partial_allowed = ContextVar("partial_allowed", default=True)


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Let Ctrl-C pass through the solvers, where half a run would spoil a comparison."""
    token = _partial_allowed.set(False)
    try:
        yield
    finally:
        _partial_allowed.reset(token)


def interruption() -> StopReason:
    """For the handler of a KeyboardInterrupt, which goes on up unless partial work is wanted."""
    if not _partial_allowed.get():
        raise KeyboardInterrupt from None
    return "interrupted"


def iterate(
    start: Callable[[], Solver],
    method: Method,
    array: dap.Array | None,
    plan: Plan,
    callback: Callback | None,
    reference: Callable[[], Solver] | None,
    measure: Measure | None = None,
) -> Result:
    """Make a solver and run it. `reference` makes another, to repeat the same steps as a check.

    Ctrl-C ends the run with the latest image, and the stop reason "interrupted".
    """
    counting = array is not None and array.engine == "count"
    if counting and not method.iterations:
        raise InputError("with no data, nothing converges: give the number of iterations")
    before = array and array.ledger
    solver = start()
    ready = array.ledger.cycles if array else 0

    objective: list[float] = []
    history: list[Controls] = []
    steps = plan(solver, objective)
    limit = ITERATION_LIMIT // (FAST_ITERATION if method.schedule == "fast" else 1)
    try:
        reason: StopReason = "converged"
        for controls in steps:
            history.append(controls)
            objective.append(value := solver.step(*controls))
            if not (counting or math.isfinite(value)):
                raise InputError(_overflow(method, len(objective)))
            answer = callback and callback(Step(len(objective), value, solver.image))
            if answer is True or answer is np.True_:
                reason = "callback"
                break
            if len(objective) == (method.iterations or limit):
                reason = "iterations" if method.iterations else "limit"
                break
    except KeyboardInterrupt:
        reason = interruption()

    if reason == "limit":
        note = f"not converged in {limit:,} iterations: give their number to run longer"
        method = method.noted(note)
    each = round((array.ledger.cycles - ready) / max(len(objective), 1)) if array else None
    fields = solver.finish()
    ledger = array.ledger - before if array and before else None
    if ledger and not (ledger.fits or counting):
        method = method.noted(too_large(ledger))
    result = Result(
        **fields,
        **(measure(solver) if measure and objective else {}),
        objective=np.array(objective),
        stop_reason=reason,
        method=method,
        ledger=ledger,
        cycles_per_iteration=each,
    )
    return _checked(result, reference, history) if reference and reason != "interrupted" else result


def too_large(ledger: dap.Ledger) -> str:
    """For a run that was let past its machine's memory."""
    machine, others = ledger.machine, ledger.presets_that_fit()
    return (
        f"this needs {ledger.memory.bits:,} bits per PE, more than the {machine.memory_bits:,} "
        f"that {machine.name} had, so the cycles are those of one with more memory; "
        + (f"{others[0]} would hold it" if others else "no preset would hold it")
    )


def _overflow(method: Method, iteration: int) -> str:
    return (
        f"the objective overflowed in iteration {iteration}: bring the weight, the efficiencies "
        "and any initial image nearer the data's scale"
        + ", or use precision 64"
        * (method.float_bits < 64)
    )


def _checked(result: Result, start: Callable[[], Solver], history: Sequence[Controls]) -> Result:
    try:
        other = start()
        for controls in history:
            other.step(*controls)
    except KeyboardInterrupt:
        return replace(result, stop_reason=interruption())
    return replace(result, check_error=relative_error(result.image, other.finish()["image"]))


def relative_error(image: Image, truth: Image) -> float:
    """The L2 distance over the size of `truth`, leaving out its no-data (NaN) pixels."""
    known = ~np.isnan(truth)
    distance = float(np.linalg.norm(image[known].astype(np.float64) - truth[known]))
    size = float(np.linalg.norm(truth[known].astype(np.float64)))
    return distance and (distance / size if size else math.inf)
