"""From a view's sheared cells to its line: a plain sum, or one that blurs on the way.

For blur, each row is shared between the knots above and below it. The knots of all views are then
swept toward the camera together, diffusing as they go, so that far ones spread the most.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

import dapsim as dap
from dapsim.algorithms.problem import Blur, Floats, Indices
from dapsim.algorithms.sampling import FILLING_RATE, Sampling, blur_variance, stride_for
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
    rates: dap.Plane  # for each step: one after each knot from the farthest, and then the last few
    strides: tuple[dap.Plane, ...]  # as routes, each way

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
        lines = dap.variable(_widened(self._from_farthest(knots, 0), self.plan))

        def diffuse(step: dap.Plane) -> None:
            lines.set(lines + self._curvature(self.rates[step] * lines, step))

        for k in dap.loop(self.plan.bands):
            diffuse(k)
            lines += _widened(self._from_farthest(knots, k + 1), self.plan)
        for k in dap.loop(len(self.plan.last_strides)):
            diffuse(self.plan.bands + k)
        return lines.copy()

    @dap.section("blur")
    def back(self, lines: dap.Plane) -> dap.Plane:
        bands, steps = self.plan.bands, self.rates.shape[0]
        swept, knots = (self.collector(lines.shape[0], lines.dtype) for _ in range(2))
        blurred = dap.variable(lines)

        def diffuse(step: dap.Plane) -> None:
            blurred.set(blurred + self.rates[step] * self._curvature(blurred, step))

        for k in dap.loop(steps - bands):
            diffuse(steps - 1 - k)
        swept[bands] = _narrowed(blurred, self.plan)
        for k in dap.loop(bands):
            diffuse(step := bands - 1 - k)
            swept[step] = _narrowed(blurred, self.plan)
        for k in dap.loop(bands + 1):
            knots[k] = self._from_farthest(swept, k)
        return knots.copy()

    def _curvature(self, lines: dap.Plane, step: dap.Plane) -> dap.Plane:
        west, east = (lines.move(routes[step]) for routes in self.strides)
        return west + east - lines * 2

    def _from_farthest(self, knots: dap.Plane, k: dap.Plane | int) -> dap.Plane:
        """Each view's knot number k, counted from the far side. It is its own inverse."""
        return dap.where(self.camera_below, knots[k], knots[self.plan.bands - k])


Collimator = Perfect | Blurring


def _below(plane: dap.Plane, rows: int) -> dap.Plane:
    return plane.neighbor(rows, 0, edges="planar")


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
    depth = plan.bands + len(plan.last_strides)
    steps = cache(lambda: _steps(held, blur, plan))

    def column(values: object, word: dap.DType) -> dap.Plane:
        return array.load(np.asarray(values), word, "blur tables")

    def strides(sign: int) -> dap.Plane:
        route = dap.route(*sorted((0, sign * plan.longest_stride)))
        table = dap.Lazy((depth, len(held), 1), lambda: sign * steps()[1])
        return array.load(table, route, "blur tables")

    rates = dap.Lazy((depth, len(held), plan.line_length), lambda: steps()[0])
    return Blurring(
        plan,
        column(rows % plan.band / plan.band, dtype),
        tuple(column(rows >> bit & 1, dap.boolean) for bit in range(plan.band.bit_length() - 1)),
        column(rows // plan.band == plan.bands - 1, dap.boolean),
        column(held.camera_below, dap.boolean),
        array.load(rates, dtype, "blur rates"),
        (strides(-1), strides(1)),
    )


def _steps(held: HeldViews, blur: Blur, plan: Sampling) -> tuple[Floats, Indices]:
    """The rates and strides that give each cell of each knot its variance at the camera."""
    middle = (plan.size - 1) / 2
    reach = middle * (1 + abs(held.slope))
    across = np.clip(plan.cell_centers, -reach, reach)
    k = np.arange(plan.bands + 1)[:, None, None]
    below = plan.band * np.where(held.camera_below, k, plan.bands - k) - middle
    behind = below / held.cell_width + across * held.cell_width * held.slope
    behind = np.minimum(np.where(held.camera_below, -behind, behind), plan.farthest)
    variance = blur_variance(held.geometry, blur, behind) / held.cell_width**2

    between = variance[:-1] - variance[1:]
    last_strides = np.array(plan.last_strides, np.intp).reshape(-1, 1, 1).repeat(len(held), 1)
    room = 2 * FILLING_RATE * last_strides**2  # the short strides fill up first
    last = np.clip(variance[-1] - (room.cumsum(0) - room), 0, room)
    strides = np.concatenate([stride_for(between.max(2, keepdims=True)), last_strides])
    return np.concatenate([between, last]) / (2 * strides**2), strides
