"""ML-EM and generalized EM as per-PE programs (O'Sullivan, section III)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

import dapsim as dap
from dapsim.algorithms.em.likelihood import Counts, Emission, load_emission
from dapsim.algorithms.em.post_filter import post_filtered
from dapsim.algorithms.method import FLOOR, Method
from dapsim.algorithms.penalties.m_steps import SiteRule
from dapsim.algorithms.penalties.neighbors import Colors
from dapsim.algorithms.problem import Image, Problem
from dapsim.algorithms.sums import total, wide_sum
from dapsim.algorithms.systems import to_user_image


class Prior(Protocol):
    """What GEM asks of a penalty: a frozen dataclass of planes, with these methods.

    `controls` are the iteration's run-time scalars, such as a temperature.
    """

    @property
    def colors(self) -> Colors: ...

    @property
    def value(self) -> Callable[..., dap.Plane]:
        """`value(x, *controls)`: what the penalty takes from the objective."""

    @property
    def rule(self) -> Callable[..., SiteRule]:
        """`rule(x, *controls)`: the M-step for a sweep that starts from x."""


def m_step(
    prior: Prior | None,
    rule: SiteRule | None,
    x: dap.Plane,
    c: dap.Plane,
    b: dap.Plane,
    floor: dap.Plane,
) -> dap.Plane:
    """A prior's rule at each colour in turn or, with no prior, c / b."""
    if prior is None or rule is None:
        return dap.where(b > 0, dap.maximum(c / b, floor), x)
    return prior.colors.sweep(x, lambda x: dap.maximum(rule(x, c, b), floor))


@dap.program(fixed=["subsets"])
def shared_gem(
    data: Emission,
    prior: Prior | None,
    subsets: int,
    x: dap.Plane,
    ratio: dap.Plane | None,
    *controls: Any,
) -> dap.Plane:
    """One E-step, and then eq. 30 at every colour. `data` is one of so many subsets."""
    [counts] = data.subsets
    c, b = counts.expect(x, counts.ratio(x) if ratio is None else ratio), counts.b
    with dap.section("M-step"):
        if prior and subsets > 1:  # a subset stands in for all the data
            c, b = subsets * c, subsets * b
        return m_step(prior, prior.rule(x, *controls) if prior else None, x, c, b, data.floor)


def per_color_gem(
    data: Emission, prior: Prior, x: dap.Plane, ratio: dap.Plane, *controls: Any
) -> dap.Plane:
    """The paper's own order: a new E-step before eq. 30 at each colour."""
    [counts] = data.subsets
    with dap.section("M-step"):
        rule = prior.rule(x, *controls)
    x = dap.variable(x)
    for color in range(prior.colors.count):
        c = counts.expect(x, counts.ratio(x) if color else ratio)
        with dap.section("M-step"), dap.mask(prior.colors.plane == color):
            x.set(dap.maximum(rule(x, c, counts.b), data.floor))
    return x.copy()


@dap.program
def iteration(
    data: Emission,
    prior: Prior | None,
    schedule: str,
    x: dap.Plane,
    ratio: dap.Plane,
    *controls: Any,
) -> tuple[dap.Plane, dap.Plane, dap.Plane, dap.Plane]:
    """The next image, its ratio, its log-likelihood, and its objective.

    One projection serves both this iteration's objective and the next one's E-step.
    """
    if prior and schedule == "per-color":
        x = per_color_gem(data, prior, x, ratio, *controls)
    else:
        x = shared_gem(data, prior, 1, x, ratio, *controls)
    ratio, likelihood = data.subsets[0].fit(x)
    return x, ratio, *objective(prior, [likelihood], x, *controls)


@dap.program
@dap.section("objective")
def objective(
    prior: Prior | None, likelihoods: Sequence[dap.Plane], x: dap.Plane, *controls: Any
) -> tuple[dap.Plane, dap.Plane]:
    """The log-likelihood of all the subsets, and eq. 21."""
    likelihood = total(likelihoods)
    return likelihood, likelihood - prior.value(x, *controls) if prior else likelihood


@dap.program
@dap.section("set-up")
def first_ratio(data: Emission, x: dap.Plane) -> dap.Plane:
    return data.subsets[0].ratio(x)


_fit = dap.program(Counts.fit)


@dap.program
@dap.section("stopping rule")
def _squares(floor: dap.Plane, x: dap.Plane, other: dap.Plane) -> tuple[dap.Plane, dap.Plane]:
    """Of x and of its distance from the other, in a unit that keeps them within the word."""
    unit = FLOOR / floor
    return wide_sum((unit * x) ** 2), wide_sum((unit * (x - other)) ** 2)


class Em:
    """A reconstruction in progress on the array: the data, and the latest image."""

    _likelihood: dap.Plane

    def __init__(
        self, array: dap.Array, problem: Problem, method: Method, prior: Prior | None
    ) -> None:
        self.prior = prior
        self._array, self._system, self._post_filter = array, problem.system, method.post_filter
        self.data, self.x = load_emission(array, problem, method, prior is not None)

    def level(self) -> float:
        """The uniform image that gives all the counts."""
        return float(self.data.floor) / FLOOR

    def distance(self, x: dap.Plane, other: dap.Plane) -> float:
        """In the L2 norm, over the size of x."""
        size, apart = map(float, _squares(self.data.floor, x, other))
        return math.sqrt(apart / size)

    def likelihood(self) -> float:
        """The latest step's log-likelihood, as minus a deviance."""
        return float(self._likelihood)

    def image(self) -> Image:
        return self._for_user(self.x.peek(), self.data.floor.peek())

    def accounts(self) -> tuple[float, float]:
        """The latest step's log-likelihood and the sum of its expected counts, at no cost.

        That sum needs no projection: it is each pixel times its sensitivity, plus the background.
        """
        x = self.x.peek().astype(np.float64)
        expected = sum((x * b.peek()).sum() for b in self._sensitivities())
        expected += sum(part.background.peek().sum(dtype=np.float64) for part in self.data.subsets)
        return self._likelihood.peek().item(), float(expected)

    def _sensitivities(self) -> list[dap.Plane]:
        return [part.b for part in self.data.subsets]

    def finish(self) -> dict[str, Any]:
        x = self.x
        if self._post_filter:
            x = post_filtered(self._array, self._system, self._post_filter, x)
        fields: dict[str, Any] = {"image": self._for_user(x.read(), self.data.floor.read())}
        if self.prior:
            fields["colors"] = self.prior.colors.count
            fields["proven_minimal"] = self.prior.colors.proven_minimal
        return fields

    def _for_user(self, x: Image, floor: Image) -> Image:
        return to_user_image(self._system, np.where(x <= 2 * floor, 0, x))


class Gem(Em):
    """The papers' iteration. With no prior it is ML-EM."""

    stride = 1

    def __init__(
        self, array: dap.Array, problem: Problem, method: Method, prior: Prior | None
    ) -> None:
        super().__init__(array, problem, method, prior)
        self.ratio = first_ratio(self.data, self.x)
        self._iteration = iteration.bind(self.data, prior, method.schedule or "shared")

    def step(self, *controls: Any) -> float:
        self.x, self.ratio, self._likelihood, value = self._iteration(self.x, self.ratio, *controls)
        return float(value)


class OrderedSubsets(Em):
    """An update from each subset in turn. Subsets of one size share their programs."""

    def __init__(
        self, array: dap.Array, problem: Problem, method: Method, prior: Prior | None
    ) -> None:
        super().__init__(array, problem, method, prior)
        subsets = self.data.subsets
        self.stride, self.ratio = len(subsets), first_ratio(self.data, self.x)
        parts = (replace(self.data, subsets=(counts,)) for counts in subsets)
        self._updates = [shared_gem.bind(part, prior, len(subsets)) for part in parts]
        self._fits = [_fit.bind(counts) for counts in subsets]

    def step(self, *controls: Any) -> float:
        x = self.x
        for k, update in enumerate(self._updates):
            x = update(x, None if k else self.ratio, *controls)
        ratios, likelihoods = zip(*(fit(x) for fit in self._fits), strict=True)
        self._likelihood, value = objective(self.prior, likelihoods, x, *controls)
        self.x, self.ratio = x, ratios[0]
        return float(value)
