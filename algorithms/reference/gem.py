"""ML-EM and generalized EM in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from scipy import ndimage, special

from dapsim.algorithms.coloring import Coloring
from dapsim.algorithms.method import FILTER_REACH, FLOOR, LEAST_NET, REACH, Method
from dapsim.algorithms.problem import Floats, Geometry, ParallelBeam, Problem, Views
from dapsim.algorithms.reference.roughness import SiteRule
from dapsim.algorithms.reference.systems import operator


class Prior(Protocol):
    """What GEM asks of a penalty. `controls` are the iteration's, such as a temperature."""

    @property
    def coloring(self) -> Coloring: ...

    @property
    def value(self) -> Callable[..., float]:
        """`value(x, *controls)`: what the penalty takes from the objective."""

    @property
    def rule(self) -> Callable[..., SiteRule]:
        """`rule(x, *controls)`: the M-step for a sweep that starts from x."""


class Counts:
    """The counts of all views or of one subset, with their model."""

    def __init__(self, problem: Problem, views: Views = None) -> None:
        self.system = operator(problem.system, views)
        y, efficiency, background = (
            np.broadcast_to(data, problem.counts.shape)[slice(None) if views is None else views]
            for data in (problem.counts, problem.efficiency, problem.background)
        )
        reach = self.system.forward(np.ones(problem.system.image_shape))
        used = (reach > REACH * reach.max()) & (efficiency > 0)
        self.y, self.efficiency, self.background = y * used, efficiency * used, background * used
        b = self.system.back(self.efficiency)
        self.b = np.where(b > REACH * b.max(), b, 0)

    def mean(self, x: Floats) -> Floats:
        return np.asarray(self.efficiency * self.system.forward(x) + self.background)

    def likelihood(self, mean: Floats) -> float:
        return -float(special.kl_div(self.y, mean).sum())

    def expect(self, x: Floats, mean: Floats) -> Floats:
        """The E-step: c, the counts that each pixel is expected to have given."""
        ratio = np.divide(self.y, mean, out=np.zeros_like(mean), where=self.y > 0)
        return x * self.system.back(self.efficiency * ratio)


class Gem:
    """A reconstruction in progress. With no prior it is ML-EM."""

    def __init__(self, problem: Problem, method: Method, prior: Prior | None) -> None:
        self.prior, self.schedule = prior, method.schedule
        self._system, self._post_filter = problem.system, method.post_filter
        self.subsets = [Counts(problem, views) for views in method.views(len(problem.counts))]
        self.stride = len(self.subsets)
        self.b = b = np.sum([counts.b for counts in self.subsets], axis=0)
        detected = sum(counts.y.sum() for counts in self.subsets)
        self.floor = FLOOR * (detected or 1) / b.sum()
        net = max(
            detected - sum(part.background.sum() for part in self.subsets), LEAST_NET * detected
        )
        x = net / b.sum() if method.initial is None else np.asarray(method.initial)
        self.x = np.maximum(np.where((b > 0) | (prior is not None), x, 0), self.floor)
        self.mean = self.subsets[0].mean(self.x)

    def step(self, *controls: Any) -> float:
        x = self.x.copy()
        for k, counts in enumerate(self.subsets):
            c = counts.expect(x, counts.mean(x) if k else self.mean)
            if self.prior is None:
                seen = counts.b > 0
                x[seen] = np.maximum(c[seen] / counts.b[seen], self.floor)
                continue
            rule, count = self.prior.rule(x, *controls), len(self.subsets)
            for color in range(self.prior.coloring.count):
                if color and self.schedule == "per-color":
                    c = counts.expect(x, counts.mean(x))
                sites = self.prior.coloring.colors.reshape(x.shape) == color
                x[sites] = np.maximum(rule(x, count * c, count * counts.b, sites), self.floor)
        means = [counts.mean(x) for counts in self.subsets]
        self.x, self.mean = x, means[0]
        self._likelihood = sum(map(Counts.likelihood, self.subsets, means))
        return self._likelihood - (self.prior.value(x, *controls) if self.prior else 0)

    def level(self) -> float:
        """The uniform image that gives all the counts."""
        return float(self.floor / FLOOR)

    def distance(self, x: Floats, other: Floats) -> float:
        """In the L2 norm, over the size of x."""
        return float(np.linalg.norm((x - other) / self.floor) / np.linalg.norm(x / self.floor))

    def likelihood(self) -> float:
        """The latest step's log-likelihood, as minus a deviance."""
        return self._likelihood

    def image(self) -> Floats:
        return np.where(self.x <= 2 * self.floor, 0, self.x)

    def accounts(self) -> tuple[float, float]:
        """The latest step's log-likelihood, and the sum of its expected counts."""
        sums = ((self.x * part.b).sum() + part.background.sum() for part in self.subsets)
        return self._likelihood, float(sum(sums))

    def finish(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"image": self.image()}
        if self._post_filter and isinstance(self._system, ParallelBeam):
            fields["image"] = _filtered(self.image(), self._system.geometry, self._post_filter)
        if self.prior:
            fields["colors"] = self.prior.coloring.count
            fields["proven_minimal"] = self.prior.coloring.proven_minimal
        return fields


def _filtered(image: Floats, geometry: Geometry, fwhm: float) -> Floats:
    """A Gaussian along each axis. What would leave the image stays where it was."""
    pixel = geometry.millimeters
    for axis, side in enumerate((geometry.slice_spacing or pixel, pixel, pixel)[-image.ndim :]):
        sigma = fwhm / side / np.sqrt(8 * np.log(2))
        blurred, inside = (
            ndimage.gaussian_filter1d(values, sigma, axis, mode="constant", truncate=FILTER_REACH)
            for values in (image, np.ones_like(image))
        )
        image = blurred + (1 - inside) * image
    return image
