"""Variance-reduced EM with momentum in float64."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dapsim.algorithms.method import TRUST
from dapsim.algorithms.problem import Floats
from dapsim.algorithms.reference.gem import Gem
from dapsim.algorithms.reference.roughness import Roughness, SiteRule


class Snapshot(NamedTuple):
    x: Floats
    parts: Floats  # each subset's excess, which is its `c - x b`
    excess: Floats
    likelihood: float


class VarianceReduced(Gem):
    """The steps of the fast schedule."""

    def snapshot(self, x: Floats) -> Snapshot:
        means = [counts.mean(x) for counts in self.subsets]
        pairs = list(zip(self.subsets, means, strict=True))
        parts = np.array([counts.expect(x, mean) - x * counts.b for counts, mean in pairs])
        return Snapshot(x, parts, parts.sum(axis=0), sum(k.likelihood(mean) for k, mean in pairs))

    def blank(self, x: Floats) -> Snapshot:
        return Snapshot(x, np.zeros(len(self.subsets)), np.zeros(()), 0)

    def objective(self, at: Snapshot, *controls: Any) -> float:
        return float(at.likelihood - (self.prior.value(at.x, *controls) if self.prior else 0))

    def accept(self, at: Snapshot) -> None:
        self.x, self._likelihood = at.x, at.likelihood

    def advance(
        self,
        at: Snapshot,
        group: Sequence[int],
        x: Floats,
        ahead: Floats,
        momentum: float,
        *controls: Any,
    ) -> tuple[Floats, Floats]:
        c = ahead * self.b + at.excess
        for k in group:
            counts = self.subsets[k]
            change = counts.expect(ahead, counts.mean(ahead)) - ahead * counts.b - at.parts[k]
            c += len(self.subsets) / len(group) * change
        ends = self._expected(at) * np.stack([np.ones_like(x), ahead / at.x])
        c = np.clip(c, ends.min(axis=0) / TRUST, ends.max(axis=0) * TRUST)
        new = self._m_step(self._quick_rule(ahead, *controls), ahead, c)
        push = momentum * (new - x)
        rise, fall = np.maximum(push, 0), np.maximum(-push, 0)
        return new, np.maximum((new + rise) / (1 + fall / new), self.floor)

    def plain(self, at: Snapshot, *controls: Any) -> Floats:
        rule = self.prior.rule(at.x, *controls) if self.prior else None
        return self._m_step(rule, at.x, self._expected(at))

    def _quick_rule(self, x: Floats, *controls: Any) -> SiteRule | None:
        if isinstance(self.prior, Roughness):
            return self.prior.approach
        return self.prior.rule(x, *controls) if self.prior else None

    def _expected(self, at: Snapshot) -> Floats:
        return np.asarray(np.maximum(at.x * self.b + at.excess, 0))

    def _m_step(self, rule: SiteRule | None, x: Floats, c: Floats) -> Floats:
        x = x.copy()
        if not (self.prior and rule):
            return np.asarray(np.maximum(np.divide(c, self.b, out=x, where=self.b > 0), self.floor))
        for color in range(self.prior.coloring.count):
            sites = self.prior.coloring.colors.reshape(x.shape) == color
            x[sites] = np.maximum(rule(x, c, self.b, sites), self.floor)
        return x
