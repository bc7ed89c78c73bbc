"""GEM under B x = b in float64, with the multipliers found by least squares."""

from __future__ import annotations

from typing import Any

import numpy as np

from dapsim.algorithms.constraints import DEPENDENT, GROWTH, HALVINGS, INERTIA, SHRINK, Constraints
from dapsim.algorithms.method import FLOOR, Method
from dapsim.algorithms.problem import Floats, Problem
from dapsim.algorithms.reference.gem import Gem
from dapsim.algorithms.reference.linearized import hessian
from dapsim.algorithms.reference.roughness import Roughness


class ConstrainedGem(Gem):
    """A constrained estimate in progress, from a start that is feasible."""

    def __init__(
        self,
        problem: Problem,
        constraints: Constraints,
        method: Method,
        mixing: bool,
        prior: Roughness | None,
    ) -> None:
        self._roughness = prior
        super().__init__(problem, method, prior)
        self.x = np.asarray(method.initial)
        self.floor, self.mean = FLOOR * self.x.mean(), self.subsets[0].mean(self.x)
        self._rows, self._b = constraints.matrix, self.subsets[0].b.ravel()
        self._colors = (
            [prior.coloring.colors.ravel() == k for k in range(prior.coloring.count)]
            if prior
            else []
        )
        self._mixing = mixing or prior is None
        self._reaction = np.zeros(self.x.size)
        self.change = np.inf

    def step(self, *controls: Any) -> float:
        [counts] = self.subsets
        x, c = self.x.ravel(), counts.expect(self.x, self.mean).ravel()
        for sites in self._colors:
            x, _ = self._ascend(x, c, sites)
        if self._mixing:
            x, self._reaction = self._ascend(x, c, np.ones(x.size, bool))
        step = x - self.x.ravel()
        self.change = float(max(abs(step).max() / x.max(), GROWTH * (step / x).max()))
        self.x = x.reshape(self.x.shape)
        self.mean = counts.mean(self.x)
        return counts.likelihood(self.mean) - (self.prior.value(self.x) if self.prior else 0)

    def _gradient(self, x: Floats, c: Floats) -> Floats:
        prior = self._roughness
        return c / x - self._b - (prior.weight * prior.gradient(x) if prior else 0)

    def _ascend(self, x: Floats, c: Floats, sites: Any) -> tuple[Floats, Floats]:
        gradient = self._gradient(x, c)
        inertia = INERTIA * max(self._b.max(), c.sum() / x.sum())
        curvature = (c / x + inertia + abs(gradient - self._reaction)) / x
        if prior := self._roughness:
            curvature += prior.weight * np.maximum(hessian(prior, x).diagonal(), 0)
        root = sites / np.sqrt(curvature)
        multipliers = np.linalg.lstsq((self._rows * root).T, root * gradient, DEPENDENT**2)[0]
        reaction = multipliers @ self._rows
        direction = root**2 * (gradient - reaction)
        length = SHRINK / max(-(direction / x).min(), SHRINK)
        for _ in range(HALVINGS):
            ahead = (self._gradient(x + t * direction, c) - reaction for t in (length / 2, length))
            if sum(direction @ slope for slope in ahead) >= 0:
                return np.maximum(x + length * direction, self.floor), reaction
            length /= 2
        return x, reaction
