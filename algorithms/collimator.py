"""From a view's sheared cells to its line: a plain sum, or one that blurs on the way.

For blur, each row is shared between the knots above and below it. The knots of all views are then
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
from dapsim.algorithms.sampling import Rung, Sampling, blur_variance
from dapsim.algorithms.shear import Cells, with_rise
from dapsim.algorithms.views import HeldViews


@dataclass(frozen=True)
class Perfect:
    """A collimator with no blur. What it collects are the lines themselves."""

    plan: Sampling

    def collector(self, views: int, dtype: dap.DType) -> dap.Variable:
        return dap.variable(dap.zeros((views, self.plan.sheared_length), dtype))

    def collect(self, lines: dap.Variable, view: dap.Plane, cells: dap.Plane) -> None:
        lines[view] = cells.sum(0)

    def forward(self, lines: dap.Plane) -> dap.Plane:
        return _widened(lines, self.plan)

    def back(self, lines: dap.Plane) -> Cells:
        return with_rise(_narrowed(lines, self.plan))

    def spread(self, lines: Cells, view: dap.Plane) -> Cells:
        return Cells(*(part[view] for part in lines))


@dataclass(frozen=True)
class Blurring:
    """`spread` is the transpose of `collect`, and `back` of `forward`."""

    plan: Sampling
    lower_share: dap.Plane  # for each row, what goes to the knot below it
    row_bits: tuple[dap.Plane, ...]  # the binary digits of each row's place in its band
    last_band: dap.Plane
    camera_below: dap.Plane
    knot_rates: tuple[dap.Plane, ...]  # for each rung, a stack over the knots from the farthest
    last_rates: tuple[dap.Plane, ...]

    def collector(self, views: int, dtype: dap.DType) -> dap.Variable:
        shape = (self.plan.bands + 1, views, self.plan.sheared_length)
        return dap.variable(dap.zeros(shape, dtype))

    @dap.section("knots")
    def collect(self, knots: dap.Variable, view: dap.Plane, cells: dap.Plane) -> None:
        band, bands, odd = self.plan.band, self.plan.bands, self.row_bits[0]
        cells = cells.resize((bands * band, self.plan.sheared_length))
        lower = cells * self.lower_share
        upper = cells - lower
        # Even rows add up the upper shares and odd rows the lower, so one addition serves both.
        sums = dap.where(odd, lower, upper) + dap.where(odd, _below(lower, -1), _below(upper, 1))
        for stage in range(1, len(self.row_bits)):
            sums = sums + _below(sums, 1 << stage)
        both = sums + _below(sums, 1 - band)
        for k in dap.loop(bands):
            knots[k, view] = both[k * band]
        knots[bands, view] = sums[(bands - 1) * band + 1]

    @dap.section("knots")
    def spread(self, knots: dap.Plane, view: dap.Plane) -> Cells:
        band, bands, length = self.plan.band, self.plan.bands, self.plan.sheared_length
        placed = dap.variable(dap.zeros((bands * band, length), knots.dtype))
        for k in dap.loop(bands):
            placed[k * band] = knots[k, view]
        upper = placed.copy()
        for stage, bit in enumerate(self.row_bits):
            upper = dap.where(bit, _below(upper, -1 << stage), upper)
        lower = dap.where(self.last_band, knots[bands, view], _below(upper, band))
        cells = upper + self.lower_share * (lower - upper)
        return with_rise(cells.resize((self.plan.size, length)))

    @dap.section("blur")
    def forward(self, knots: dap.Plane) -> dap.Plane:
        plan = self.plan
        lines = dap.variable(_widened(self._from_farthest(knots, 0), plan))
        for k in dap.loop(plan.bands):
            for rung, rates in zip(plan.knot_ladder, self.knot_rates, strict=True):
                lines += _curvature(rates[k] * lines, rung)
            lines += _widened(self._from_farthest(knots, k + 1), plan)
        for rung, rate in zip(plan.last_ladder, self.last_rates, strict=True):
            lines += _curvature(rate * lines, rung)
        return lines.copy()

    @dap.section("blur")
    def back(self, lines: dap.Plane) -> dap.Plane:
        plan = self.plan
        swept, knots = (self.collector(lines.shape[0], lines.dtype) for _ in range(2))
        blurred = dap.variable(lines)
        for rung, rate in zip(plan.last_ladder[::-1], self.last_rates[::-1], strict=True):
            blurred += rate * _curvature(blurred, rung)
        swept[plan.bands] = _narrowed(blurred, plan)
        for trip in dap.loop(plan.bands):
            k = plan.bands - 1 - trip
            for rung, rates in zip(plan.knot_ladder[::-1], self.knot_rates[::-1], strict=True):
                blurred += rates[k] * _curvature(blurred, rung)
            swept[k] = _narrowed(blurred, plan)
        for k in dap.loop(plan.bands + 1):
            knots[k] = self._from_farthest(swept, k)
        return knots.copy()

    def _from_farthest(self, knots: dap.Plane, k: dap.Plane | int) -> dap.Plane:
        """Each view's knot number k, counted from the far side. It is its own inverse."""
        return dap.where(self.camera_below, knots[k], knots[self.plan.bands - k])


Collimator = Perfect | Blurring


def _below(plane: dap.Plane, rows: int) -> dap.Plane:
    return plane.neighbor(rows, 0, edges="planar")


def _curvature(lines: dap.Plane, rung: Rung) -> dap.Plane:
    west, east = (lines.neighbor(0, way * rung.stride, edges="planar") for way in (-1, 1))
    return west + east - lines * 2


def _widened(lines: dap.Plane, plan: Sampling) -> dap.Plane:
    return lines.resize((lines.shape[0], plan.line_length)).neighbor(0, -plan.spare, edges="planar")


def _narrowed(lines: dap.Plane, plan: Sampling) -> dap.Plane:
    return lines[:, plan.spare : plan.spare + plan.sheared_length]


def load_collimator(
    array: dap.Array, held: HeldViews, blur: Blur | None, plan: Sampling, dtype: dap.DType
) -> Collimator:
    if blur is None:
        return Perfect(plan)
    rows = np.arange(plan.bands * plan.band)[:, None]
    variances = cache(lambda: _variances(held, blur, plan))
    lines = (len(held), plan.line_length)
    gains = dap.Lazy((plan.bands, *lines), cache(lambda: variances()[:-1] - variances()[1:]))

    def column(values: ArrayLike, word: dap.DType) -> dap.Plane:
        return array.load(values, word, "blur tables")

    def rates(ladder: tuple[Rung, ...], variance: dap.Lazy) -> tuple[dap.Plane, ...]:
        tables = (partial(_rate, ladder[: k + 1], variance.make) for k in range(len(ladder)))
        return tuple(array.load(dap.Lazy(variance.shape, t), dtype, "blur rates") for t in tables)

    return Blurring(
        plan,
        column(rows % plan.band / plan.band, dtype),
        tuple(column(rows >> bit & 1, dap.boolean) for bit in range(plan.band.bit_length() - 1)),
        column(rows // plan.band == plan.bands - 1, dap.boolean),
        column(held.camera_below, dap.boolean),
        rates(plan.knot_ladder, gains),
        rates(plan.last_ladder, dap.Lazy(lines, lambda: variances()[-1])),
    )


def _rate(ladder: tuple[Rung, ...], variance: Callable[[], ArrayLike]) -> ArrayLike:
    """The rate of a ladder's top rung."""
    *lower, top = ladder
    left = np.asarray(variance()) - sum(rung.room for rung in lower)
    return left.clip(0, top.room) / (2 * top.stride**2)


def _variances(held: HeldViews, blur: Blur, plan: Sampling) -> Floats:
    """In square cells, for each cell of each knot from the farthest."""
    middle = (plan.size - 1) / 2
    reach = middle * (1 + abs(held.slope))
    across = np.clip(plan.cell_centers, -reach, reach)
    k = np.arange(plan.bands + 1)[:, None, None]
    below = plan.band * np.where(held.camera_below, k, plan.bands - k) - middle
    behind = below / held.cell_width + across * held.cell_width * held.slope
    behind = np.minimum(np.where(held.camera_below, -behind, behind), plan.farthest)
    return np.asarray(blur_variance(held.geometry, blur, behind) / held.cell_width**2)
