"""Reconstruct an image from Poisson counts, or count what that would cost."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

import dapsim as dap
from dapsim.algorithms.annealing import Annealer, annealing_plan
from dapsim.algorithms.defaults import with_defaults
from dapsim.algorithms.emission import Tables, image_dtype
from dapsim.algorithms.gem import Gem
from dapsim.algorithms.iteration import Callback, Solver, iterate
from dapsim.algorithms.method import Method, Result
from dapsim.algorithms.problem import Problem, System, checked_image, nonnegative
from dapsim.algorithms.roughness import load_roughness
from dapsim.algorithms.weak import load_weak
from dapsim.machine import Mapping
from dapsim.settings import unknown

SolverName = Literal["array", "reference"]


def reconstruct(
    problem: Problem,
    method: Method | None = None,
    *,
    array: dap.Array | None = None,
    solver: SolverName = "array",
    check: bool = False,
    callback: Callback | None = None,
    tables: Tables | None = None,
) -> Result:
    """Maximise the penalized likelihood. What `method` leaves out is chosen from the data.

    `check` repeats the run in the reference solver and reports the distance. `tables` is an empty
    dict to pass with each slice of a volume on one array, which then loads their geometry once.
    """
    if solver not in ("array", "reference"):
        raise dap.InputError(unknown("solver", solver, ("array", "reference")))
    method = with_defaults(_fitted(method or Method(), problem), [problem])
    plan = annealing_plan(method) if method.anneals else None
    if solver == "reference" and not check:
        return iterate(lambda: _in_reference(problem, method), method, plan=plan, callback=callback)
    machine = array or dap.Array()
    return iterate(
        lambda: _on_array(machine, problem, method, tables),
        method,
        array=machine,
        plan=plan,
        callback=callback,
        reference=(lambda: _in_reference(problem, method)) if check else None,
    )


def estimate(
    system: System | Problem,
    method: Method,
    *,
    machine: str | Path | dap.Machine = "dap510",
    mapping: Mapping = "crinkle",
) -> Result:
    """The ledger that `reconstruct` would give for `method.iterations`, with no data."""
    problem = system if isinstance(system, Problem) else Problem(system, np.ones(system.data_shape))
    array = dap.Array(machine, mapping=mapping, engine="count")
    return reconstruct(problem, method, array=array)


def _on_array(array: dap.Array, problem: Problem, method: Method, tables: Tables | None) -> Solver:
    shape = problem.system.image_shape
    if method.anneals:
        lined = load_weak(array, shape, method)
        return Annealer(Gem(array, problem, method, lined, tables), lined.read_lines)
    prior = load_roughness(array, shape, method, image_dtype(method)) if method.weight else None
    return Gem(array, problem, method, prior, tables)


def _in_reference(problem: Problem, method: Method) -> Solver:
    from dapsim.algorithms.reference import gem, roughness, weak  # scipy is slow to import

    if method.anneals:
        lined = weak.Weak(problem.system.image_shape, method)
        return Annealer(gem.Gem(problem, method, lined), lined.read_lines)
    prior = roughness.Roughness(problem.system.image_shape, method) if method.weight else None
    return gem.Gem(problem, method, prior)


def _fitted(method: Method, problem: Problem) -> Method:
    """Refuse settings that do not suit this problem."""
    if method.subsets > (views := len(problem.counts)):
        raise dap.InputError(f"{method.subsets} subsets are more than the {views} views: use fewer")
    if method.initial is None:
        return method
    initial = checked_image(problem.system, nonnegative("the initial image", method.initial))
    if not initial.any():
        raise dap.InputError("EM cannot leave an initial image of zeros: give a positive one")
    return replace(method, initial=initial)
