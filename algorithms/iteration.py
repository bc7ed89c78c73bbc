"""The host's loop, shared by every solver: stopping, callbacks, Ctrl-C, cycles and the check."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from dapsim.algorithms.method import Image, Method, Result, StopReason
from dapsim.errors import InputError

if TYPE_CHECKING:
    from dapsim import Array

ITERATION_LIMIT = 10_000
WINDOW = 10  # iterations over which gains are averaged, so that rounding cannot end a run

Controls = tuple[float, ...]  # the run-time scalars of one iteration, such as a temperature
Plan = Callable[[Any, Sequence[float]], Iterator[Controls]]
"""Given the solver and its growing list of objectives, yields controls until converged."""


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


def has_settled(objective: Sequence[float], tolerance: float) -> bool:
    """Whether the latest iterations gained, on average, under `tolerance` of the objective."""
    if len(objective) <= WINDOW:
        return False
    return abs(objective[-1] - objective[-1 - WINDOW]) <= WINDOW * tolerance * abs(objective[-1])


def steady_plan(method: Method) -> Plan:
    """No controls: run for `method.iterations`, or else until the objective settles."""

    def plan(solver: Solver, objective: Sequence[float]) -> Iterator[Controls]:
        while method.iterations or not has_settled(objective, method.tolerance):
            yield ()

    return plan


def iterate(
    start: Callable[[], Solver],
    method: Method,
    *,
    array: Array | None = None,
    plan: Plan | None = None,
    callback: Callback | None = None,
    reference: Callable[[], Solver] | None = None,
) -> Result:
    """Make a solver and run it. `reference` makes one to repeat the same steps as a check.

    Ctrl-C ends the run with the latest image, and the stop reason "interrupted".
    """
    before = array and array.ledger
    solver = start()
    ready = array and array.ledger
    counting = array is not None and array.engine == "count"
    if counting and not method.iterations:
        raise InputError("with no data, nothing converges: give the number of iterations")

    objective: list[float] = []
    history: list[Controls] = []
    most = method.iterations or ITERATION_LIMIT
    reason: StopReason = "iterations" if method.iterations else "limit"
    try:
        for controls in itertools.islice((plan or steady_plan(method))(solver, objective), most):
            history.append(controls)
            objective.append(value := solver.step(*controls))
            if not (counting or math.isfinite(value)):
                raise InputError(
                    f"the objective overflowed in iteration {len(objective)}: use a higher "
                    f"precision than {method.precision}, or a weight nearer the data's scale"
                )
            stop = callback and callback(Step(len(objective), value, solver.image))
            if stop is True or stop is np.True_:
                reason = "callback"
                break
        else:
            reason = "converged" if len(objective) < most else reason
    except KeyboardInterrupt:
        reason = "interrupted"

    done = array and array.ledger
    result = Result(
        objective=np.array(objective), stop_reason=reason, method=method, **solver.finish()
    )
    if array and before and ready and done:
        cycles = round((done.cycles - ready.cycles) / max(len(objective), 1))
        result = replace(result, ledger=array.ledger - before, cycles_per_iteration=cycles)
    if reference and reason != "interrupted":
        result = _checked(result, reference, history)
    return result


def _checked(result: Result, start: Callable[[], Solver], history: Sequence[Controls]) -> Result:
    try:
        reference = start()
        for controls in history:
            reference.step(*controls)
    except KeyboardInterrupt:
        return replace(result, stop_reason="interrupted")
    return replace(result, check_error=relative_error(result.image, reference.image()))


def relative_error(image: Image, truth: Image) -> float:
    """The L2 distance over the size of `truth`, leaving out its no-data (NaN) pixels."""
    known = ~np.isnan(truth)
    distance = float(np.linalg.norm(image[known].astype(np.float64) - truth[known]))
    size = float(np.linalg.norm(truth[known].astype(np.float64)))
    return distance and (distance / size if size else math.inf)
