"""Reconstruct an image from Poisson counts, or count what that would cost."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import dapsim as dap
from dapsim.algorithms.em.annealing import Annealer, annealing_plan
from dapsim.algorithms.em.background import with_smooth_background
from dapsim.algorithms.em.consistency import noise_deviance
from dapsim.algorithms.em.defaults import with_defaults
from dapsim.algorithms.em.diagnosis import diagnose
from dapsim.algorithms.em.gem import Gem
from dapsim.algorithms.em.likelihood import Tables, image_dtype
from dapsim.algorithms.method import Method, SolverName
from dapsim.algorithms.penalties.line_process import load_weak
from dapsim.algorithms.penalties.m_steps import load_roughness
from dapsim.algorithms.problem import (
    Floats,
    ParallelBeam,
    Problem,
    System,
    checked_image,
    nonnegative,
)
from dapsim.algorithms.result import Diagnosis, Fit, Result
from dapsim.algorithms.solve import Callback, Solver, Solvers, steady_plan

MAX_DECADES = 12  # of the counts, either side of 1: squares of pixels must fit in 8 exponent bits
MAX_SQUARED = 19  # decades of a value whose own square just fits


def reconstruct(
    problem: Problem,
    method: Method | None = None,
    *,
    array: dap.Array | None = None,
    solver: SolverName = "array",
    check: bool = False,
    callback: Callback | None = None,
    tables: Tables | None = None,
    check_geometry: bool = True,
) -> Result:
    """Maximise the penalized likelihood. What `method` leaves out is chosen from the data.

    `check` repeats the run in the other solver and reports the distance. `tables` is an empty
    dict to pass with each slice of a volume on one array, which then loads their geometry once.
    `check_geometry` judges whether any image could explain the counts, for `Result.fit`.
    """
    solvers = Solvers(array, solver, check)
    problem, method = with_smooth_background(problem, checked_method(method or Method(), problem))
    method = with_defaults(method, [problem])
    has_data = not (solvers.booked and solvers.booked.engine == "count")
    noise = noise_deviance(problem.counts) if has_data else 0
    geometry = _diagnosis(problem) if has_data and check_geometry else None
    counts = float(problem.counts.sum(where=problem.efficiency > 0))

    def fit(solver: Any) -> dict[str, Any]:
        deviance, expected = _accounts(solver.em if method.anneals else solver)
        return {"fit": Fit(deviance, noise, expected, counts)}

    return solvers.run(
        partial(_on_array, problem, method, tables),
        partial(_in_reference, problem, method),
        method,
        annealing_plan(method) if method.anneals else steady_plan(method),
        callback,
        fit if has_data else None,
    ).diagnosed(geometry)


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


def _on_array(problem: Problem, method: Method, tables: Tables | None, array: dap.Array) -> Solver:
    shape = problem.system.image_shape
    if method.anneals:
        assert method.weight and method.break_cost
        lined = load_weak(
            array,
            shape,
            image_dtype(method),
            model=str(method.penalty),
            periodic=method.periodic,
            weight=method.weight,
            break_cost=method.break_cost,
            seed=method.seed,
        )
        return Annealer(Gem(array, problem, method, lined, tables), lined, method)
    prior = (
        load_roughness(array, shape, method.weighted, image_dtype(method))
        if method.weight
        else None
    )
    return Gem(array, problem, method, prior, tables)


def _in_reference(problem: Problem, method: Method) -> Solver:
    from dapsim.algorithms.reference import (
        gem,  # scipy is slow to import
        roughness,  # scipy is slow to import
        weak_energy,  # scipy is slow to import
    )

    if method.anneals:
        lined = weak_energy.Weak(problem.system.image_shape, method)
        return Annealer(gem.Gem(problem, method, lined), lined, method)
    prior = roughness.Roughness(problem.system.image_shape, method) if method.weight else None
    return gem.Gem(problem, method, prior)


def _diagnosis(problem: Problem) -> Diagnosis | None:
    if not isinstance(camera := problem.system, ParallelBeam):
        return None
    per_bin = (problem.counts, problem.background, problem.efficiency)
    counts, background, efficiency = (part[:, None] if part.ndim else part for part in per_bin)
    maps = None if camera.attenuation is None else camera.attenuation[None]
    return diagnose(camera, counts, background, efficiency, maps)


def _accounts(em: Any) -> tuple[float, float]:
    """The deviance of a solver's latest image, and the sum of its expected counts.

    That sum needs no projection: it is each pixel times its sensitivity, plus the background.
    """
    if isinstance(em, Gem):
        likelihood = em._likelihood.peek().item()  # to read it would cost cycles
        parts = [(part.b.peek(), part.background.peek()) for part in em.data.subsets]
    else:
        likelihood, parts = em.likelihood(), [(part.b, part.background) for part in em.subsets]
    image = em.image().astype(np.float64)
    expected = sum((image * b).sum() + extra.sum(dtype=np.float64) for b, extra in parts)
    return max(-2 * likelihood, 0.0), float(expected)


def checked_method(method: Method, problem: Problem) -> Method:
    """Refuse settings that do not suit this problem, and give the initial image its shape."""
    if method.subsets > (views := len(problem.counts)):
        raise dap.InputError(f"{method.subsets} subsets are more than the {views} views: use fewer")
    _check_range("the largest count", problem.counts.max(), MAX_DECADES, method.precision)
    _check_range("the weight", method.weight or 0, 3 * MAX_DECADES, method.precision)
    _check_peak("the background", problem.background, method.precision)
    _check_peak("the efficiency", problem.efficiency, method.precision)
    if method.initial is None:
        return method
    initial = nonnegative("the initial image", method.initial)
    if not initial.shape:
        initial = np.full(problem.system.image_shape, initial)
    initial = checked_image(problem.system, initial)
    if not initial.any():
        raise dap.InputError("EM cannot leave an initial image of zeros: give a positive one")
    _check_peak("the initial image", initial, method.precision)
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
