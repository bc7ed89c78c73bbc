"""The fast schedule: which steps of variance-reduced EM to take, for either solver.

An iteration is one M-step from a snapshot of all the data, two passes over the subsets, and a new
snapshot. docs/convergence.md explains it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties.convexity import check_convexity
from dapsim.algorithms.problem import GOLDEN, Identity, Image, ParallelBeam, Problem, System

SUBSETS = (8, 10, 9, 7, 6, 5, 4, 3, 2)  # by preference
FEWEST_VIEWS = 4  # in a subset; fewer give too noisy a step
PASSES = 2  # over the subsets, between snapshots

# Friction is 1 minus the momentum.
FIRST_PASS_FRICTION, FRICTION, LEAST_FRICTION, MOST_FRICTION = 0.4, 0.25, 0.02, 0.5
EASING = 0.6  # the factor on friction while the image keeps moving one way
STRAIGHT, WANDERING = 0.6, 0.2  # cosines of the angle between two iterations' moves


Snapshot = Any  # an image `x`, with what a pass over all the data found there


class Steps(Protocol):
    """The arithmetic of the schedule, on the array or in the reference."""

    x: Any

    def snapshot(self, x: Any) -> Snapshot: ...

    def blank(self, x: Any) -> Snapshot:
        """A snapshot whose excess is 0. Steps from it are those of ordered subsets."""

    def objective(self, at: Snapshot, *controls: Any) -> float: ...

    def accept(self, at: Snapshot) -> None:
        """Make this the latest image."""

    def advance(
        self,
        at: Snapshot,
        group: Sequence[int],
        x: Any,
        ahead: Any,
        momentum: float,
        *controls: Any,
    ) -> tuple[Any, Any]:
        """An M-step from `ahead`, with the E-step of a group of subsets: the next x and `ahead`."""

    def plain(self, at: Snapshot, *controls: Any) -> Any:
        """GEM's next image."""

    def distance(self, x: Any, other: Any) -> float: ...

    def level(self) -> float: ...

    def likelihood(self) -> float: ...

    def accounts(self) -> tuple[float, float]: ...

    def image(self) -> Image: ...

    def finish(self) -> dict[str, Any]: ...


class FastSchedule:
    """A solver that keeps an iteration only if the objective has not fallen.

    Rounding could tip a decision, so the solver that checks a run is given the same `decisions`,
    and follows them. `rounding` is the relative precision of the first solver's words.
    """

    def __init__(
        self, problem: Problem, method: Method, rounding: float, decisions: list[bool], em: Steps
    ) -> None:
        self.em, self.subsets = em, method.subsets or 1
        self.distance, self.level, self.image = em.distance, em.level, em.image
        self.likelihood, self.accounts = em.likelihood, em.accounts
        self.passes = 0
        self.stride = 0.0  # the steps of GEM that the latest iteration was worth
        self._rounding, self._scale = rounding, float(np.linalg.norm(problem.counts))
        self._decisions, self._decided = decisions, 0
        self._random = np.random.default_rng(0)
        self._groups = self.subsets  # 0 once it has fallen back to plain GEM
        self._friction, self._least_friction = FRICTION, LEAST_FRICTION
        self._cold = method.initial is None or not np.ptp(method.initial)
        self._at: Snapshot | None = None
        self._best, self._controls = -math.inf, tuple[Any, ...]()
        self._stop()

    @property
    def x(self) -> Any:
        return self.em.x

    def _stop(self) -> None:
        """Lose all momentum."""
        self._behind = self.x
        self._speed = self.stride = 0.0
        self._earlier: tuple[Any, float] | None = None  # the image before, and the move from it

    def step(self, *controls: Any) -> float:
        trial = self._first_pass(*controls) if self._cold else self._trial(*controls)
        self._cold, self._at = False, None  # one snapshot at a time is in memory
        at = self._snapshot(trial)
        objective = self.em.objective(at, *controls)
        if self._groups and self._decide(self._has_fallen(objective)):
            self._retreat()
            return self._best
        before, self._at, self._controls = self.x, at, controls
        self.em.accept(at)
        self._best = max(objective, self._best)  # they differ, if at all, by rounding
        self._steer(before)
        return self._best

    def _snapshot(self, x: Any) -> Snapshot:
        self.passes += 1
        return self.em.snapshot(x)

    def _has_fallen(self, objective: float) -> bool:
        if not math.isfinite(self._best):  # there is nothing to go back to, or there are no data
            return False
        return not objective >= self._best - 4 * self._rounding * (abs(self._best) + self._scale)

    def _first_pass(self, *controls: Any) -> Any:
        x = ahead = self.x
        for group in self._pass():
            blank = self.em.blank(ahead)
            x, ahead = self.em.advance(blank, group, x, ahead, 1 - FIRST_PASS_FRICTION, *controls)
            self._count_step(FIRST_PASS_FRICTION)
        self._behind = x
        return ahead

    def _trial(self, *controls: Any) -> Any:
        if (at := self._at) is None:
            self.em.accept(at := self._snapshot(self.x))
        if controls != self._controls or self._best == -math.inf:
            self._best, self._controls = self.em.objective(at, *controls), controls
        if not self._groups:
            self.stride = 1
            return self.em.plain(at, *controls)
        x, ahead, self.stride = self._behind, at.x, 0
        for group in [(), *(group for _ in range(PASSES) for group in self._pass())]:
            x, ahead = self.em.advance(at, group, x, ahead, 1 - self._friction, *controls)
            self._count_step(self._friction)
        self._behind = x
        return ahead

    def _count_step(self, friction: float) -> None:
        self._speed = 1 + (1 - friction) * self._speed
        self.stride += self._speed

    def _pass(self) -> Iterator[Sequence[int]]:
        """Each group of subsets once, far apart in angle.

        The start is random, as the errors of an order that repeats build up.
        """
        self.passes += 1
        order = np.argsort(np.argsort(np.arange(self._groups) * GOLDEN % 1))
        for first in (order + self._random.integers(self._groups)) % self._groups:
            yield range(first, self.subsets, self._groups)

    def _steer(self, before: Any) -> None:
        """Gather momentum along a straight path, and shed it on one that wanders."""
        if not self._groups:
            return
        move = self.distance(self.x, before)
        if self._earlier:
            earlier, last = self._earlier
            turn = self.distance(self.x, earlier) ** 2 - move**2 - last**2  # the law of cosines
            if self._decide(turn > 2 * move * last * STRAIGHT):
                self._friction = max(self._friction * EASING, self._least_friction)
            elif self._decide(turn < 2 * move * last * WANDERING):
                self._friction = min(self._friction / EASING, MOST_FRICTION)
        self._earlier = (before, move) if self.passes > 2 else None

    def _retreat(self) -> None:
        """Try again with less momentum or, once that is small, with half as many subsets."""
        self._stop()
        if self._friction < MOST_FRICTION:
            self._least_friction = min(1.25 * self._friction, MOST_FRICTION)
            self._friction = min(2 * self._friction, MOST_FRICTION)
        else:
            self._groups //= 2
            self._friction, self._least_friction = FRICTION, LEAST_FRICTION

    def _decide(self, own: bool) -> bool:
        if self._decided == len(self._decisions):
            self._decisions.append(own)
        self._decided += 1
        return self._decisions[self._decided - 1]

    def finish(self) -> dict[str, Any]:
        return self.em.finish() | {"passes": self.passes}


def with_schedule(method: Method, system: System) -> Method:
    """The method with a schedule and a number of subsets."""
    to_the_limit = not method.iterations and method.tolerance is None
    schedule = method.schedule or ("fast" if to_the_limit and _suits(method) else "shared")
    subsets = method.subsets or (_subsets(system) if schedule == "fast" else 1)
    method = replace(method, schedule=schedule, subsets=subsets)
    if method.iterations or method.weight or isinstance(system, Identity):
        return method
    return method.noted(
        "with no penalty, the limit of ML-EM is mostly noise: use a penalty, or stop early "
        "with a number of iterations, such as 30"
    )


def _suits(method: Method) -> bool:
    """With several optima, the path picks one: keep to the papers' unless subsets are asked for."""
    if method.anneals or method.precision == 16:
        return False
    if not (method.weight and method.roughness) or method.has_subsets:
        return True
    return check_convexity(method.roughness, method.delta or 1.0, method.delta or 1.0).convex


def _subsets(system: System) -> int:
    """Subsets of one size, if there can be nearly as many: they share one program."""
    views = system.geometry.views if isinstance(system, ParallelBeam) else 1
    most = min(max(views // FEWEST_VIEWS, 1), SUBSETS[0])
    equal = (s for s in SUBSETS if 0.75 * most <= s <= views // FEWEST_VIEWS and not views % s)
    return next(equal, most)
