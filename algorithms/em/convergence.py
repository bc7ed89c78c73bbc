"""How fast GEM closes on its limit: Lemma 3's prediction, and what the array really does."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import dapsim as dap
from dapsim.algorithms.em.priors import roughness_in_reference
from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method, SolverName
from dapsim.algorithms.problem import Image, Problem
from dapsim.algorithms.result import Result
from dapsim.algorithms.solve import Step, all_or_nothing

MAX_PIXELS = 4096  # eq. 32 is a dense matrix with a row for each
MAX_ITERATIONS = 100_000
STILL = 1e-9  # a relative step this small is near the limit, and still far above rounding
KICK = 0.1  # of the mean pixel


class Convergence(NamedTuple):
    """The factors by which one iteration, of all colours, shrinks the distance to the limit."""

    rho: float  # eq. 32
    measured: float  # from the last tenth of the steps back from a random kick
    result: Result

    @property
    def iterations_per_digit(self) -> float:
        return -1 / math.log10(self.rho) if 0 < self.rho < 1 else math.inf if self.rho else 0.0


def convergence_rate(
    problem: Problem,
    method: Method | None = None,
    *,
    array: dap.Array | None = None,
    solver: SolverName = "array",
) -> Convergence:
    """Run GEM to its limit in 64-bit floats, and find the convergence factor there."""
    from dapsim.algorithms.reference.linearized import convergence_factor

    method = method or Method()
    if (pixels := math.prod(problem.system.image_shape)) > MAX_PIXELS:
        raise dap.InputError(
            f"the convergence factor of {pixels:,} pixels needs too large a matrix: the limit is "
            f"{MAX_PIXELS:,}, such as 64x64. Use a coarser image"
        )
    if method.anneals or method.has_subsets or method.schedule == "fast":
        raise dap.InputError(
            "Lemma 3 is for plain GEM, with one subset and no line process: change the method"
        )
    most = method.iterations or MAX_ITERATIONS
    method = replace(method, precision=64, iterations=most, post_filter=None)
    array = array or dap.Array()
    first, _ = _to_the_limit(problem, method, array, solver)
    # A smooth start may hold next to nothing of the slowest mode. A random one holds every mode.
    kick = np.random.default_rng(method.seed).random(first.image.shape) * KICK
    kicked = replace(first.method, initial=first.image + kick * (first.image.mean() or 1))
    result, steps = _to_the_limit(problem, kicked, array, solver)
    span = math.ceil((len(steps) - 1) / 10)
    measured = (steps[-1] / steps[-1 - span]) ** (1 / span) if span else 0.0
    prior = roughness_in_reference(problem.system, result.method)
    rho = convergence_factor(problem, result.method, prior, np.asarray(result.image, float))
    return Convergence(rho, measured, first)


@all_or_nothing()
def _to_the_limit(
    problem: Problem, method: Method, array: dap.Array, solver: SolverName
) -> tuple[Result, list[float]]:
    """The limit, and the length of each step on the way."""
    steps: list[float] = []
    images: list[Image] = []

    def watch(step: Step) -> bool:
        images[:] = [*images[-1:], step.image()]
        if len(images) < 2:
            return False
        steps.append(float(np.linalg.norm(images[1] - images[0])))
        return bool(steps[-1] <= STILL * np.linalg.norm(images[1]))

    result = reconstruct(problem, method, array=array, solver=solver, callback=watch)
    if result.stop_reason != "callback":
        raise dap.InputError(
            f"GEM is still moving after {method.iterations:,} iterations, so its factor may be 1: "
            "use a larger weight, or allow more iterations"
        )
    return replace(result, stop_reason="converged"), steps
