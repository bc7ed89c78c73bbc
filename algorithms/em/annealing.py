"""Annealing (Lee, sections III and IV): the inverse temperatures, and the iterations at each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Image
from dapsim.algorithms.solve import Controls, Plan, Solver
from dapsim.errors import InputError

FEWEST = 5  # iterations at a temperature, as in Lee's runs: lines need a few to start breaking
FEWEST_FAST = 2  # of the fast schedule, whose iterations have many steps each
STRICTER = 200  # times, at the first temperature: any trace of the start left there can grow later
SWEEPS = 1000  # of simulated annealing, unless the number of iterations is given
DESCENT = 10  # of a given total, one iteration in so many is left for its final descent
MAX_TEMPERATURES = 10_000


class Em(Solver, Protocol):
    """GEM, on the array or in the reference."""

    @property
    def x(self) -> Any: ...

    def likelihood(self) -> float: ...


class WeakPrior(Protocol):
    @property
    def line_kinds(self) -> int:
        """The line variables that each pixel has."""

    def read_lines(self, x: Any, beta: float) -> tuple[Image, float]:
        """The line variables' means, and the penalty with the broken parabola."""


class Annealer:
    """GEM with a weak prior. It adds the line variables and the energy to the result.

    Its objective is minus the free energy: the deviance, and for each line
    `-log(mean(exp(-beta weight d), exp(-beta break_cost))) / beta`. With the mean, and not the sum,
    the free energy also falls as beta rises.
    """

    def __init__(self, em: Em, prior: WeakPrior, method: Method) -> None:
        assert method.break_cost
        self.em, self.prior, self.break_cost = em, prior, method.break_cost
        self.line_count = prior.line_kinds * math.prod(em.x.shape)
        self.betas: list[float] = []
        self.energy = self.fall = self.deviance = math.nan

    def step(self, beta: float, *draw: int) -> float:
        energy = -self.em.step(beta, *draw)  # above that of a flat image, at this beta
        self.energy, self.fall, self.deviance = energy, self.energy - energy, -self.em.likelihood()
        self.betas.append(beta)
        flat = -math.log1p(math.expm1(-beta * self.break_cost) / 2) / beta
        return -(energy + self.line_count * flat)

    def image(self) -> Image:
        return self.em.image()

    def finish(self) -> dict[str, Any]:
        fields = self.em.finish()
        if self.betas:
            lines, penalty = self.prior.read_lines(self.em.x, self.betas[-1])
            fields.update(lines=lines, betas=np.array(self.betas), energy=self.deviance + penalty)
        return fields


def beta_schedule(method: Method) -> list[float]:
    """Beta from `beta_start`, times `beta_factor` at each step, to exactly `beta_end`."""
    start, end, factor = method.beta_start, method.beta_end, method.beta_factor
    assert start and end
    if method.anneal == "quench":
        return [end]
    steps = math.ceil(round((math.log(end) - math.log(start)) / math.log(factor), 6))
    if steps > MAX_TEMPERATURES:
        raise InputError(
            f"beta would take {steps:,} steps from {start:g} to {end:g}, and the limit is "
            f"{MAX_TEMPERATURES:,}: use a larger beta_factor"
        )
    return [start * factor**k for k in range(steps)] + [end]


def annealing_plan(method: Method) -> Plan:
    """Each iteration's controls: beta and, for one that samples, the draw's number."""
    betas = beta_schedule(method)
    fewest = FEWEST_FAST if method.schedule == "fast" else FEWEST

    def plan(annealer: Annealer, objective: Sequence[float]) -> Iterator[Controls]:
        def descend(beta: float, most: int | None = None) -> Iterator[Controls]:
            tolerance = method.beta_tolerance / (STRICTER if beta == betas[0] < betas[-1] else 1)
            for done in itertools.islice(itertools.count(1), most):
                yield (beta,)
                if done >= fewest and annealer.fall <= tolerance * annealer.deviance:
                    return

        total = method.iterations
        if method.anneal == "simulated":
            sweeps = total - total // DESCENT if total else SWEEPS
            for draw in range(sweeps):
                yield betas[((draw + 1) * len(betas) - 1) // sweeps], draw
        else:
            # Of a given total, each beta gets at most an equal part of what is left, so the last
            # one is always reached.
            for k, beta in enumerate(betas[:-1]):
                yield from descend(beta, total and (total - len(objective)) // (len(betas) - k))
        yield from itertools.repeat((betas[-1],)) if total else descend(betas[-1])

    return plan
