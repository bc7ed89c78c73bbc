"""Reconstruct an image from Poisson counts, or count what that would cost."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import dapsim as dap
from dapsim.algorithms.em import priors
from dapsim.algorithms.em.annealing import Annealer, annealing_plan
from dapsim.algorithms.em.background import with_smooth_background
from dapsim.algorithms.em.consistency import noise_deviance
from dapsim.algorithms.em.defaults import with_defaults
from dapsim.algorithms.em.diagnosis import diagnose
from dapsim.algorithms.em.gem import Gem, OrderedSubsets
from dapsim.algorithms.em.post_filter import checked_width
from dapsim.algorithms.em.schedule import FastSchedule, Steps, with_schedule
from dapsim.algorithms.em.stopping import StoppingRule
from dapsim.algorithms.em.variance_reduced import VarianceReduced
from dapsim.algorithms.method import Method, SolverName
from dapsim.algorithms.problem import (
    Floats,
    Problem,
    System,
    checked_image,
    nonnegative,
)
from dapsim.algorithms.result import Fit, Result
from dapsim.algorithms.solve import Callback, Solver, Solvers

MAX_DECADES = 12  # of the counts, either side of 1: squares of pixels must fit in 8 exponent bits
MAX_SQUARED = 19  # decades of a value whose own square just fits
FAINT = 2.0**-11  # of the brightest pixel: in fixed point, that leaves about four bits
MUCH = 0.02  # of an image's sum

Scheduler = Callable[[Steps], FastSchedule]


def reconstruct(
    problem: Problem,
    method: Method | None = None,
    *,
    array: dap.Array | None = None,
    solver: SolverName = "array",
    check: bool = False,
    callback: Callback | None = None,
    check_geometry: bool = True,
) -> Result:
    """Maximise the penalized likelihood. What `method` leaves out is chosen from the data.

    `check` repeats the run in the other solver and reports the distance.
    `check_geometry` judges whether any image could explain the counts, for `Result.fit`.
    """
    solvers = Solvers(array, solver, check)
    problem, method = with_smooth_background(problem, checked_method(method or Method(), problem))
    method = with_schedule(with_defaults(method, [problem]), problem.system)
    has_data = not (solvers.booked and solvers.booked.engine == "count")
    noise = noise_deviance(problem.counts) if has_data else 0
    geometry = diagnose(problem) if has_data and check_geometry else None
    counts = float(problem.counts.sum(where=problem.efficiency > 0))

    def fit(solver: Any) -> dict[str, Any]:
        likelihood, expected = (solver.em if method.anneals else solver).accounts()
        return {"fit": Fit(max(-2 * likelihood, 0.0), noise, expected, counts)}

    epsilon = solvers.epsilon(method)
    fast = partial(FastSchedule, problem, method, epsilon, [])
    rule = StoppingRule(problem, method, solvers.precision(method), epsilon)
    result = solvers.run(
        partial(_on_array, problem, method, fast),
        partial(_in_reference, problem, method, fast),
        method,
        annealing_plan(method) if method.anneals else rule,
        callback,
        fit if has_data else None,
    )
    if has_data and solvers.precision(method) == "fixed":
        result = _with_range_noted(result)
    return (result if method.anneals else rule.judged(result)).diagnosed(geometry)


def estimate(
    system: System | Problem,
    method: Method,
    *,
    machine: str | Path | dap.Machine = "dap510",
    mapping: dap.Mapping = "crinkle",
) -> Result:
    """The ledger that `reconstruct` would give for `method.iterations`, with no data."""
    problem = (
        system if isinstance(system, Problem) else Problem(system, np.zeros(system.data_shape))
    )
    array = dap.Array(machine, mapping=mapping, engine="count")
    result = reconstruct(problem, method, array=array)
    # A weight chosen from no data means nothing, and changes no cycle.
    return replace(result, method=replace(method, penalty=result.method.penalty))


def _on_array(problem: Problem, method: Method, fast: Scheduler, array: dap.Array) -> Solver:
    load = priors.weak_on_array if method.anneals else priors.roughness_on_array
    prior: Any = load(array, problem.system, method)
    given = (array, problem, method, prior)
    plain = OrderedSubsets if method.has_subsets else Gem
    em: Any = fast(VarianceReduced(*given)) if method.schedule == "fast" else plain(*given)
    return Annealer(em, prior, method) if method.anneals else em


def _in_reference(problem: Problem, method: Method, fast: Scheduler) -> Solver:
    from dapsim.algorithms.reference import gem, variance_reduced  # scipy is slow to import

    load = priors.weak_in_reference if method.anneals else priors.roughness_in_reference
    prior: Any = load(problem.system, method)
    given = (problem, method, prior)
    steps = variance_reduced.VarianceReduced
    em: Any = fast(steps(*given)) if method.schedule == "fast" else gem.Gem(*given)
    return Annealer(em, prior, method) if method.anneals else em


def _with_range_noted(result: Result) -> Result:
    image = result.image
    if image[image < FAINT * image.max()].sum() <= MUCH * image.sum():
        return result
    note = (
        f"much of the image is over {1 / FAINT:,.0f} times fainter than its brightest pixel, "
        "and fixed point shows that part coarsely: use precision 24"
    )
    return replace(result, method=result.method.noted(note))


def checked_method(method: Method, problem: Problem) -> Method:
    """Refuse settings that do not suit this problem, and give the initial image its shape."""
    if (method.subsets or 1) > (views := len(problem.counts)):
        raise dap.InputError(f"{method.subsets} subsets are more than the {views} views: use fewer")
    _check_range("the largest count", problem.counts.max(), MAX_DECADES, method.float_bits)
    _check_range("the weight", method.weight or 0, 3 * MAX_DECADES, method.float_bits)
    _check_peak("the background", problem.background, method.float_bits)
    _check_peak("the efficiency", problem.efficiency, method.float_bits)
    if method.post_filter:
        checked_width(problem.system, method.post_filter)
    if method.initial is None:
        return method
    initial = nonnegative("the initial image", method.initial)
    if not initial.shape:
        initial = np.full(problem.system.image_shape, initial)
    initial = checked_image(problem.system, initial)
    if not initial.any():
        raise dap.InputError("EM cannot leave an initial image of zeros: give a positive one")
    _check_peak("the initial image", initial, method.float_bits)
    return replace(method, initial=initial)


def _check_peak(what: str, values: Floats, precision: int) -> None:
    """Small values do no harm here, but the square of a large one must fit."""
    _check_range(f"the largest value of {what}", max(values.max(), 1), MAX_SQUARED, precision, "it")


def _check_range(
    what: str, value: float, decades: int, precision: int, scaled: str = "the counts"
) -> None:
    if value and abs(np.log10(value)) > decades * (8 if precision == 64 else 1):
        remedy = f"rescale {scaled}" + ", or use precision 64" * (precision < 64)
        raise dap.InputError(f"{what}, {value:.3g}, is out of range for {precision} bits: {remedy}")
