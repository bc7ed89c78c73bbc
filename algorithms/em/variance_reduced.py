"""Variance-reduced EM with momentum, as per-PE programs.

They work with the excess `u = c - x b` of a pixel's expected counts. It is 0 where EM would leave
the pixel alone, and a subset's part of it needs no sensitivity of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import dapsim as dap
from dapsim.algorithms.em.gem import Em, Prior, m_step
from dapsim.algorithms.em.likelihood import Counts, log_likelihood
from dapsim.algorithms.method import TRUST, Method
from dapsim.algorithms.penalties.m_steps import Roughness, SiteRule
from dapsim.algorithms.problem import Problem


class Snapshot(NamedTuple):
    x: dap.Plane
    excess: dap.Plane
    parts: Sequence[dap.Plane]  # of the excess, one for each subset
    likelihood: dap.Plane


@dap.program
def excess(counts: Counts, x: dap.Plane) -> tuple[dap.Plane, dap.Plane]:
    """A subset's part of the excess, and its mean counts."""
    mean = counts.mean(x)
    return counts.excess(x, mean), mean


@dap.program
def advance(
    prior: Prior | None,
    b: dap.Plane,
    floor: dap.Plane,
    a: dap.Plane,
    u: dap.Plane,
    part_at_a: dap.Plane,
    part: dap.Plane,
    x: dap.Plane,
    ahead: dap.Plane,
    times: float,
    momentum: float,
    *controls: Any,
) -> tuple[dap.Plane, dap.Plane]:
    """An M-step from `ahead`, and the next look ahead. The snapshot is a, and its excess u."""
    with dap.section("E-step"):
        c = ahead * b + u + times * (part - part_at_a)
        then = dap.maximum(a * b + u, 0)
        scaled = then * (ahead / a)
        c = dap.clip(c, dap.minimum(then, scaled) * (1 / TRUST), dap.maximum(then, scaled) * TRUST)
    with dap.section("M-step"):
        rule: SiteRule | None
        if type(prior) is Roughness:  # and not one of its closed forms
            rule = prior.approach
        else:
            rule = prior.rule(ahead, *controls) if prior else None
        new = m_step(prior, rule, ahead, c, b, floor)
    with dap.section("momentum"):
        push = momentum * (new - x)
        return new, dap.maximum(dap.where(push > 0, new + push, new * (new / (new - push))), floor)


@dap.program
@dap.section("M-step")
def _plain(
    prior: Prior | None, b: dap.Plane, floor: dap.Plane, x: dap.Plane, u: dap.Plane, *controls: Any
) -> dap.Plane:
    return m_step(
        prior, prior.rule(x, *controls) if prior else None, x, dap.maximum(x * b + u, 0), b, floor
    )


@dap.program
@dap.section("objective")
def _with_likelihood(so_far: dap.Plane, y: dap.Plane, mean: dap.Plane) -> dap.Plane:
    return so_far + log_likelihood(y, mean, y / mean)


@dap.program
@dap.section("objective")
def _objective(prior: Prior, likelihood: dap.Plane, x: dap.Plane, *controls: Any) -> dap.Plane:
    return likelihood - prior.value(x, *controls)


@dap.program
@dap.section("E-step")
def _add(first: dap.Plane, second: dap.Plane) -> dap.Plane:
    return first + second


@dap.program
@dap.section("set-up")
def _zeros(x: dap.Plane) -> tuple[dap.Plane, dap.Plane]:
    """An image, and a log-likelihood."""
    return dap.zeros(x.shape, x.dtype), dap.zeros((), f"float{max(x.dtype.bits, 32)}")


class VarianceReduced(Em):
    """The steps of the fast schedule, on the array."""

    def __init__(
        self, array: dap.Array, problem: Problem, method: Method, prior: Prior | None
    ) -> None:
        super().__init__(array, problem, method, prior)
        self._b = b = reduce(_add, (counts.b for counts in self.data.subsets))
        # Each subset's own sensitivity leaves the memory, if it can.
        subsets = (k if k.in_fixed_point else replace(k, b=b) for k in self.data.subsets)
        self.data = replace(self.data, subsets=tuple(subsets))
        self._excess = [excess.bind(counts) for counts in self.data.subsets]
        self._advance = advance.bind(prior, b, self.data.floor)
        self._zero, self._likelihood = self._nothing = _zeros(self.x)

    def _sensitivities(self) -> list[dap.Plane]:
        return [self._b]

    def snapshot(self, x: dap.Plane) -> Snapshot:
        parts, likelihood = [], self._nothing[1]
        for counts, subset_excess in zip(self.data.subsets, self._excess, strict=True):
            part, mean = subset_excess(x)
            parts.append(part)
            likelihood = _with_likelihood(likelihood, counts.y, mean)
        return Snapshot(x, reduce(_add, parts), parts, likelihood)

    def blank(self, x: dap.Plane) -> Snapshot:
        return Snapshot(x, self._zero, [self._zero] * len(self._excess), self._nothing[1])

    def objective(self, at: Snapshot, *controls: Any) -> float:
        if self.prior is None:
            return float(at.likelihood)
        return float(_objective(self.prior, at.likelihood, at.x, *controls))

    def accept(self, at: Snapshot) -> None:
        self.x, self._likelihood = at.x, at.likelihood

    def advance(
        self,
        at: Snapshot,
        group: Sequence[int],
        x: dap.Plane,
        ahead: dap.Plane,
        momentum: float,
        *controls: Any,
    ) -> tuple[dap.Plane, dap.Plane]:
        then = now = self._zero
        if group:
            then = reduce(_add, (at.parts[k] for k in group))
            now = reduce(_add, (self._excess[k](ahead)[0] for k in group))
        times = len(at.parts) / max(len(group), 1)
        return self._advance(at.x, at.excess, then, now, x, ahead, times, momentum, *controls)

    def plain(self, at: Snapshot, *controls: Any) -> dap.Plane:
        return _plain(self.prior, self._b, self.data.floor, at.x, at.excess, *controls)
