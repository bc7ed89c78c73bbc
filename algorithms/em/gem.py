"""ML-EM and generalized EM as per-PE programs (O'Sullivan, section III)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

import dapsim as dap
from dapsim.algorithms.em.likelihood import Emission, load_emission
from dapsim.algorithms.em.post_filter import post_filtered
from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties.m_steps import SiteRule
from dapsim.algorithms.penalties.neighbors import Colors
from dapsim.algorithms.problem import Image, Problem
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


def ml_em(data: Emission, x: dap.Plane, ratio: dap.Plane) -> dap.Plane:
    """x <- c / b, for each subset in turn."""
    for k, counts in enumerate(data.subsets):
        c = counts.expect(x, counts.ratio(x) if k else ratio)
        with dap.section("M-step"):
            x = dap.where(counts.b > 0, dap.maximum(c / counts.b, data.floor), x)
    return x


def shared_gem(
    data: Emission, prior: Prior, x: dap.Plane, ratio: dap.Plane, *controls: Any
) -> dap.Plane:
    """For each subset, one E-step and then eq. 30 at every colour."""
    count = len(data.subsets)
    for k, counts in enumerate(data.subsets):
        c, b = counts.expect(x, counts.ratio(x) if k else ratio), counts.b
        with dap.section("M-step"):
            if count > 1:  # a subset stands in for all the data
                c, b = count * c, count * b
            x = _sweep(prior.colors, prior.rule(x, *controls), x, c, b, data.floor)
    return x


def _sweep(
    colors: Colors, rule: SiteRule, x: dap.Plane, c: dap.Plane, b: dap.Plane, floor: dap.Plane
) -> dap.Plane:
    return colors.sweep(x, lambda x: dap.maximum(rule(x, c, b), floor))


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
    """The next image, its ratio, its log-likelihood, and its objective (eq. 21).

    One projection serves both this iteration's objective and the next one's E-step.
    """
    if prior is None:
        x = ml_em(data, x, ratio)
    else:
        x = (shared_gem if schedule == "shared" else per_color_gem)(
            data, prior, x, ratio, *controls
        )
    ratio, likelihood = data.fit(x)
    with dap.section("objective"):
        objective = likelihood if prior is None else likelihood - prior.value(x, *controls)
    return x, ratio, likelihood, objective


@dap.program
@dap.section("set-up")
def first_ratio(data: Emission, x: dap.Plane) -> dap.Plane:
    return data.subsets[0].ratio(x)


class Gem:
    """A reconstruction in progress on the array. With no prior it is ML-EM."""

    def __init__(
        self, array: dap.Array, problem: Problem, method: Method, prior: Prior | None
    ) -> None:
        self.prior = prior
        self._array, self._system, self._post_filter = array, problem.system, method.post_filter
        self.data, self.x = load_emission(array, problem, method, prior is not None)
        self.ratio = first_ratio(self.data, self.x)
        self._iteration = iteration.bind(self.data, prior, method.schedule)

    def step(self, *controls: Any) -> float:
        self.x, self.ratio, self._likelihood, objective = self._iteration(
            self.x, self.ratio, *controls
        )
        return float(objective)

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
        sums = (
            (x * part.b.peek()).sum() + part.background.peek().sum(dtype=np.float64)
            for part in self.data.subsets
        )
        return self._likelihood.peek().item(), float(sum(sums))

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
