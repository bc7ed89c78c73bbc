"""Depth-dependent collimator blur, on the way from a view's sheared cells to its line.

Each row is divided between the knots above and below it. The knots of all views are then
swept toward the camera together, diffusing as they go, so that far ones spread the most.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.problem import Blur, Floats
from dapsim.algorithms.systems.collimator import Planes, Sums
from dapsim.algorithms.systems.discretization import DiffusionStep, Discretization, blur_variance
from dapsim.algorithms.systems.shear import Shear, along, toward
from dapsim.algorithms.systems.views import HeldViews


@dataclass(frozen=True)
class Blurring:
    """A collimator with the methods of `Perfect`. Blur hides the cells, so one line is enough."""

    plan: Discretization
    fraction: dap.Plane  # the shear's
    lower_weight: dap.Plane  # for each row, what goes to the knot below it
    row_bits: tuple[dap.Plane, ...]  # the binary digits of each row's place in its band
    last_band: dap.Plane
    camera_below: dap.Plane
    knot_rates: tuple[
        dap.Plane, ...
    ]  # for each diffusion step, a stack over the knots from the farthest
    last_rates: tuple[dap.Plane, ...]

    def empty(self, views: int, dtype: dap.DType) -> Sums:
        shape = (self.plan.bands + 1, views, self.plan.sheared_length)
        return (dap.variable(dap.zeros(shape, dtype)),)

    @dap.section("knots")
    def collect(self, sums: Sums, view: dap.Plane, cells: dap.Plane) -> None:
        (knots,), band, bands, odd = sums, self.plan.band, self.plan.bands, self.row_bits[0]
        cells = toward(cells, -1, self.fraction[view])
        cells = cells.resize((bands * band, self.plan.sheared_length))
        lower = cells * self.lower_weight
        upper = cells - lower
        # Even rows add up the upper parts and odd rows the lower, so one addition serves both.
        runs = dap.where(odd, lower, upper) + dap.where(odd, _below(lower, -1), _below(upper, 1))
        for stage in range(1, len(self.row_bits)):
            runs = runs + _below(runs, 1 << stage)
        both = runs + _below(runs, 1 - band)
        for k in dap.loop(bands):
            knots[k, view] = both[k * band]
        knots[bands, view] = runs[(bands - 1) * band + 1]

    @dap.section("knots")
    def spread(self, sums: Planes, view: dap.Plane) -> dap.Plane:
        (knots,) = sums
        band, bands, length = self.plan.band, self.plan.bands, self.plan.sheared_length
        placed = dap.variable(dap.zeros((bands * band, length), knots.dtype))
        for k in dap.loop(bands):
            placed[k * band] = knots[k, view]
        upper = placed.copy()
        for stage, bit in enumerate(self.row_bits):
            upper = dap.where(bit, _below(upper, -1 << stage), upper)
        lower = dap.where(self.last_band, knots[bands, view], _below(upper, band))
        cells = upper + self.lower_weight * (lower - upper)
        return toward(cells.resize((self.plan.size, length)), 1, self.fraction[view])

    @dap.section("blur")
    def forward(self, sums: Planes) -> Planes:
        (knots,), plan = sums, self.plan
        lines = dap.variable(_widened(self._from_farthest(knots, 0), plan))
        for k in dap.loop(plan.bands):
            for step, rates in zip(plan.knot_steps, self.knot_rates, strict=True):
                lines += _curvature(rates[k] * lines, step)
            lines += _widened(self._from_farthest(knots, k + 1), plan)
        for step, rate in zip(plan.last_steps, self.last_rates, strict=True):
            lines += _curvature(rate * lines, step)
        return (lines,)

    @dap.section("blur")
    def back(self, lines: Planes) -> Planes:
        blurred, plan = dap.variable(lines[0]), self.plan
        (swept,), (knots,) = (self.empty(blurred.shape[0], blurred.dtype) for _ in range(2))
        for step, rate in zip(plan.last_steps[::-1], self.last_rates[::-1], strict=True):
            blurred += rate * _curvature(blurred, step)
        swept[plan.bands] = _narrowed(blurred, plan)
        for trip in dap.loop(plan.bands):
            k = plan.bands - 1 - trip
            for step, rates in zip(plan.knot_steps[::-1], self.knot_rates[::-1], strict=True):
                blurred += rates[k] * _curvature(blurred, step)
            swept[k] = _narrowed(blurred, plan)
        for k in dap.loop(plan.bands + 1):
            knots[k] = self._from_farthest(swept, k)
        return (knots,)

    def _from_farthest(self, knots: dap.Plane, k: dap.Plane | int) -> dap.Plane:
        """Each view's knot number k, counted from the far side. It is its own inverse."""
        return dap.where(self.camera_below, knots[k], knots[self.plan.bands - k])


def _below(plane: dap.Plane, rows: int) -> dap.Plane:
    return plane.neighbor(rows, 0, edges="planar")


def _curvature(lines: dap.Plane, step: DiffusionStep) -> dap.Plane:
    return along(lines, -step.stride) + along(lines, step.stride) - lines * 2


def _widened(lines: dap.Plane, plan: Discretization) -> dap.Plane:
    return along(lines.resize((lines.shape[0], plan.line_length)), -plan.spare)


def _narrowed(lines: dap.Plane, plan: Discretization) -> dap.Plane:
    return lines[:, plan.spare : plan.spare + plan.sheared_length]


def load_blurring(array: dap.Array, held: HeldViews, blur: Blur, shear: Shear) -> Blurring:
    plan, dtype = shear.plan, shear.fraction.dtype
    rows = np.arange(plan.bands * plan.band)[:, None]
    variances = cache(lambda: _variances(held, blur, plan))
    lines = (len(held), plan.line_length)
    gains = dap.Lazy((plan.bands, *lines), cache(lambda: variances()[:-1] - variances()[1:]))

    def column(values: ArrayLike, word: dap.DType) -> dap.Plane:
        return array.load(values, word, "blur tables")

    def rates(steps: tuple[DiffusionStep, ...], variance: dap.Lazy) -> tuple[dap.Plane, ...]:
        tables = (partial(_rate, steps[: k + 1], variance.make) for k in range(len(steps)))
        return tuple(array.load(dap.Lazy(variance.shape, t), dtype, "blur rates") for t in tables)

    return Blurring(
        plan,
        shear.fraction,
        column(rows % plan.band / plan.band, dtype),
        tuple(column(rows >> bit & 1, dap.boolean) for bit in range(plan.band.bit_length() - 1)),
        column(rows // plan.band == plan.bands - 1, dap.boolean),
        column(held.camera_below, dap.boolean),
        rates(plan.knot_steps, gains),
        rates(plan.last_steps, dap.Lazy(lines, lambda: variances()[-1])),
    )


def _rate(steps: tuple[DiffusionStep, ...], variance: Callable[[], ArrayLike]) -> Floats:
    """The rate of the last of these steps, which adds what the earlier ones leave."""
    *earlier, last = steps
    left = np.asarray(variance()) - sum(step.capacity for step in earlier)
    return np.asarray(left.clip(0, last.capacity) / (2 * last.stride**2))


def _variances(held: HeldViews, blur: Blur, plan: Discretization) -> Floats:
    """In square cells, for each cell of each knot from the farthest."""
    middle = (plan.size - 1) / 2
    reach = middle * (1 + abs(held.slope))
    across = np.clip(plan.cell_centers, -reach, reach)
    k = np.arange(plan.bands + 1)[:, None, None]
    below = plan.band * np.where(held.camera_below, k, plan.bands - k) - middle
    behind = below / held.cell_width + across * held.cell_width * held.slope
    behind = np.minimum(np.where(held.camera_below, -behind, behind), plan.farthest)
    radii = blur.radii(held.geometry.views)[held.numbers, None]
    variances = blur_variance(held.geometry, blur, behind, radii) / held.cell_width**2
    fractions = held.slides % 1
    interpolated = (fractions * (1 - fractions)).mean(axis=1)  # what the shear has added already
    return np.asarray(variances - interpolated).clip(0)
