"""When a reconstruction has converged: a bound on the image's distance from its limit.

That distance is at most the length of the path that is still to come. The speed along the path is
taken to fall as a power of time, which is slower than the exponential decay that EM ends with.
Time is counted in steps of GEM. docs/convergence.md has the reasons, and the figures.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from dapsim.algorithms.em.priors import stacking_of
from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties.neighbors import shifts_on
from dapsim.algorithms.problem import Problem
from dapsim.algorithms.result import AGREEMENT, Result, precision_name
from dapsim.algorithms.solve import ROUNDING, Controls

MARGIN = 2  # on the bound, for slow changes that quicker ones still hide
STEEPEST = 4.0  # the largest power that is believed
LEVEL = 0.3  # a power below this is no decay at all
HORIZON = 100  # steps: a run is taken to be at least this old, in case it started near its limit
WINDOW = 10  # iterations over which gains are averaged, so that rounding cannot end a run
NUDGE = 1e-3  # of a pixel: a step at which a penalty's curvature is that of a flat image


class Moving(Protocol):
    @property
    def x(self) -> Any: ...

    @property
    def stride(self) -> float:
        """The steps of GEM that the latest iteration was worth."""

    def distance(self, x: Any, other: Any) -> float:
        """In the L2 norm, over the size of x."""

    def level(self) -> float:
        """The uniform image that gives all the counts."""


class StoppingRule:
    """The plan of a run at one temperature, or none, for a solver of this `precision`."""

    def __init__(
        self, problem: Problem, method: Method, precision: int | str, epsilon: float
    ) -> None:
        self._problem, self._method = problem, method
        self._precision, self._epsilon = precision, epsilon
        self._times: list[float] = []
        self._speeds: list[float] = []
        self.bound = math.inf

    def __call__(self, solver: Moving, objective: Sequence[float]) -> Iterator[Controls]:
        method, now = self._method, 0.0
        while method.iterations:
            yield ()
        horizon = max(HORIZON, STEEPEST * _relaxation(self._problem, method, solver.level()))
        while True:
            before = solver.x
            yield ()
            stuck = False
            if solver.x is not before:  # the fast schedule keeps the image when a trial fails
                now += solver.stride
                move = solver.distance(solver.x, before)
                stuck = self._update(move, solver.stride, now, max(now, horizon))
            if method.tolerance is None:
                if stuck or self.bound <= method.distance:
                    return
            elif _has_settled(objective, method.tolerance):
                return

    def _update(self, move: float, stride: float, now: float, age: float) -> bool:
        """Bound the distance again, and tell whether only rounding still moves the image."""
        time, speed = now - stride / 2, max(move / stride, self._epsilon / stride / ROUNDING)
        earlier = bisect.bisect(self._times, 0.75 * time) - 1
        self._times.append(time)
        self._speeds.append(speed)
        if earlier < 0:
            return False
        power = math.log(self._speeds[earlier] / speed) / math.log(time / self._times[earlier])
        stuck = power < LEVEL and move <= ROUNDING * self._epsilon * math.sqrt(stride)
        power = STEEPEST if stuck else min(power, STEEPEST)
        self.bound = MARGIN * speed * age / (power - 1) if power > 1 else math.inf
        return stuck

    def judged(self, result: Result) -> Result:
        """A run that ended by this rule has converged only if it is known to be at the optimum."""
        if result.stop_reason != "converged":
            return result
        method, bound = result.method, max(self.bound, AGREEMENT[self._precision])
        if method.schedule != "fast" and method.has_subsets:
            cause = (
                "ordered subsets settle away from the optimum: use the fast schedule to reach it"
            )
        elif bound <= method.distance:
            return replace(result, distance=bound)
        elif method.tolerance is not None and self.bound > method.distance:
            cause = "the objective is within its tolerance, but the image still moves: drop that"
        else:
            remedy = "a higher precision" if self._precision != 64 else "a larger distance"
            remedy += ", or a smaller weight" * (
                self.bound > method.distance and bool(method.weight)
            )
            words = precision_name(self._precision)
            cause = f"rounding to {words} hides how far off the optimum is: use {remedy}"
        return replace(result, stop_reason="stalled", method=method.noted(cause))


def _has_settled(objective: Sequence[float], tolerance: float) -> bool:
    """Whether the latest iterations gained, on average, under `tolerance` of the objective."""
    if len(objective) <= WINDOW:
        return False
    return objective[-1] - objective[-1 - WINDOW] <= WINDOW * tolerance * abs(objective[-1])


def _relaxation(problem: Problem, method: Method, level: float) -> float:
    """The steps that GEM takes to change the level of a flat image.

    A heavy penalty ties each pixel to its neighbours, so the image creeps however far it has to go.
    """
    if not (method.weight and (penalty := method.roughness)):
        return 1
    shape = problem.system.image_shape
    shifts = shifts_on(penalty, shape, method.periodic, stacking_of(problem.system).spacing)
    neighbors = (1 + penalty.both_ways) * sum(np.mean(shift.weight) for shift in shifts)
    pair = level * np.array([1, 1 + NUDGE])
    stiffness = penalty.discrepancy(pair, pair[::-1], method.delta).sum() / NUDGE**2
    counts = (problem.counts.sum() or 1) / math.prod(shape)
    return float(1 + method.weight * neighbors * stiffness / counts)
