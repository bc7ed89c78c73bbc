"""Collimator blur along the bins: a line sweeps up the knots toward the camera, and diffuses.

So the far knots spread the most. Sampling widens a point too, and that counts toward the blur.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.problem import Blur, Floats
from dapsim.algorithms.systems.discretization import (
    FWHM_PER_SIGMA,
    DiffusionStep,
    Discretization,
    binned,
    blur_variance,
)
from dapsim.algorithms.systems.rebin import rebin_variance
from dapsim.algorithms.systems.shear import along
from dapsim.algorithms.systems.views import ALL, HeldViews
from dapsim.algorithms.systems.words import WEIGHT, sum_word, table_word

Index = dap.Plane | int


@dataclass(frozen=True)
class Diffusion:
    """The rows of a plane of lines are all the views of a slice, or all the slices of one `view`.

    Knots are numbered from the farthest.
    """

    plan: Discretization
    knot_rates: tuple[dap.Plane, ...]  # for each diffusion step, [knot, view, cell]
    last_rates: tuple[dap.Plane, ...]  # and [view, cell]

    def forward(
        self, knot: Callable[[Index], dap.Plane], view: dap.Plane | slice = ALL
    ) -> dap.Plane:
        plan, farthest = self.plan, knot(0)
        lines = dap.variable(farthest, sum_word(farthest.dtype, plan.bands + 1))
        for k in dap.loop(plan.bands):
            for step, rates in zip(plan.knot_steps, self.knot_rates, strict=True):
                lines += _curvature(rates[k, view] * lines, step)
            lines += knot(k + 1)
        for step, rate in zip(plan.last_steps, self.last_rates, strict=True):
            lines += _curvature(rate[view] * lines, step)
        return lines

    def back(
        self,
        blurred: dap.Plane,
        knot: Callable[[Index, dap.Plane], dap.Plane],
        view: dap.Plane | slice = ALL,
    ) -> dap.Plane:
        """The transpose: a stack of what `knot` takes from the lines as they pass each knot."""
        plan, lines = self.plan, dap.variable(blurred)
        for step, rate in zip(plan.last_steps[::-1], self.last_rates[::-1], strict=True):
            lines += rate[view] * _curvature(lines, step)
        nearest = knot(plan.bands, lines)
        knots = dap.variable(dap.zeros((plan.bands + 1, *nearest.shape), lines.dtype))
        knots[plan.bands] = nearest
        for trip in dap.loop(plan.bands):
            k = plan.bands - 1 - trip
            for step, rates in zip(plan.knot_steps[::-1], self.knot_rates[::-1], strict=True):
                lines += rates[k, view] * _curvature(lines, step)
            knots[k] = knot(k, lines)
        return knots


def _curvature(lines: dap.Plane, step: DiffusionStep) -> dap.Plane:
    return along(lines, -step.stride) + along(lines, step.stride) - lines * 2


@dataclass(frozen=True)
class Knots:
    """The blur at each [knot, view, cell], for knots that are `below` rows under the middle."""

    held: HeldViews
    blur: Blur
    plan: Discretization
    below: Floats

    @cached_property
    def model(self) -> Floats:
        """The collimator's own variance, in square pixels."""
        held, plan = self.held, self.plan
        reach = (plan.size - 1) / 2 * (1 + abs(held.slope))
        across = np.clip(plan.cell_centers, -reach, reach)
        behind = self.below / held.cell_width + across * held.cell_width * held.slope
        behind = np.minimum(np.where(held.camera_below, -behind, behind), plan.farthest)
        radii = self.blur.radii(held.geometry.views)[held.numbers, None]
        return blur_variance(held.geometry, self.blur, behind, radii)

    @cached_property
    def diffused(self) -> Floats:
        """The variance that sampling leaves for diffusion to add, in square cells."""
        held, fractions = self.held, self.held.slides % 1
        # A row between two knots gets a mixture of their blurs, a little wider than its own.
        mixing = (self.blur.slope * self.plan.band / FWHM_PER_SIGMA) ** 2 / 12
        sampling = rebin_variance(held, self.plan) + mixing
        wanted = (binned(self.model) - sampling) / held.cell_width**2
        rows = fractions * (1 - fractions)  # what each row's interpolation adds
        # The midrange keeps the worst row's error small. A blur too narrow for that takes the mean.
        added = (rows.min(axis=1) + rows.max(axis=1)) / 2 if self.plan.soft else rows.mean(axis=1)
        return np.asarray(wanted - added).clip(0)


def load_diffusion(array: dap.Array, knots: Knots, dtype: dap.DType) -> Diffusion:
    plan, word = knots.plan, table_word(dtype, WEIGHT, below=1 / 4)
    lines = (len(knots.held), plan.line_length)
    gains = dap.Lazy((plan.bands, *lines), cache(lambda: -np.diff(knots.diffused, axis=0)))

    def rates(steps: tuple[DiffusionStep, ...], variance: dap.Lazy) -> tuple[dap.Plane, ...]:
        tables = (partial(_rate, steps[: k + 1], variance.make, word) for k in range(len(steps)))
        return tuple(array.load(dap.Lazy(variance.shape, t), word, "blur rates") for t in tables)

    nearest = dap.Lazy(lines, lambda: knots.diffused[-1])
    return Diffusion(plan, rates(plan.knot_steps, gains), rates(plan.last_steps, nearest))


def _rate(
    steps: tuple[DiffusionStep, ...], variance: Callable[[], ArrayLike], word: dap.DType
) -> Floats:
    """The rate of the last of these steps, which adds what the earlier ones leave."""
    *earlier, last = steps
    left = np.asarray(variance()) - sum(step.capacity for step in earlier)
    return word.cast(left.clip(0, last.capacity) / (2 * last.stride**2))
