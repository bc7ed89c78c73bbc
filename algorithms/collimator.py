"""From a view's sheared cells to its line: a plain sum, or one that blurs on the way.

For blur, each row is shared between the knots above and below it. The knots of all views are then
swept toward the camera together, diffusing as they go, so that far ones spread the most.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import dapsim as dap
from dapsim.algorithms.problem import Blur, Floats
from dapsim.algorithms.sampling import Sampling, blur_variance
from dapsim.algorithms.views import HeldViews


@dataclass(frozen=True)
class Perfect:
    """A collimator with no blur. What it collects are the lines themselves."""

    def collector(self, lines_shape: tuple[int, int], dtype: dap.DType) -> dap.Variable:
        return dap.variable(dap.zeros(lines_shape, dtype))

    def collect(self, lines: dap.Variable, view: dap.Plane, cells: dap.Plane) -> None:
        lines[view] = cells.sum(0)

    def spread(self, lines: dap.Plane, view: dap.Plane) -> dap.Plane:
        return lines[view]

    def forward(self, lines: dap.Plane) -> dap.Plane:
        return lines

    back = forward


@dataclass(frozen=True)
class Blurring:
    """`spread` is the transpose of `collect`, and `back` of `forward`."""

    plan: Sampling
    lower_share: dap.Plane  # for each row, what goes to the knot below it
    row_bits: tuple[dap.Plane, ...]  # the binary digits of each row's place in its band
    last_band: dap.Plane
    camera_below: dap.Plane
    rates: dap.Plane  # of diffusion, for each knot from the farthest, on to the next or the camera

    def collector(self, lines_shape: tuple[int, int], dtype: dap.DType) -> dap.Variable:
        return dap.variable(dap.zeros((self.plan.bands + 1, *lines_shape), dtype))

    @dap.section("knots")
    def collect(self, knots: dap.Variable, view: dap.Plane, cells: dap.Plane) -> None:
        band, bands = self.plan.band, self.plan.bands
        lower = cells * self.lower_share
        upper = cells - lower
        for stage in range(len(self.row_bits)):
            upper, lower = (part + _down(part, 1 << stage) for part in (upper, lower))
        both = upper + _down(lower, -band)
        for k in dap.loop(bands):
            knots[k, view] = both[k * band]
        knots[bands, view] = lower[(bands - 1) * band]

    @dap.section("knots")
    def spread(self, knots: dap.Plane, view: dap.Plane) -> dap.Plane:
        band, bands = self.plan.band, self.plan.bands
        placed = dap.variable(dap.zeros((self.plan.size, self.plan.length), knots.dtype))
        for k in dap.loop(bands):
            placed[k * band] = knots[k, view]
        upper, lower = placed.copy(), _down(placed, band)
        for stage, bit in enumerate(self.row_bits):
            upper, lower = (dap.where(bit, _down(x, -1 << stage), x) for x in (upper, lower))
        lower = dap.where(self.last_band, knots[bands, view], lower)
        return upper + self.lower_share * (lower - upper)

    @dap.section("blur")
    def forward(self, knots: dap.Plane) -> dap.Plane:
        last = self.plan.bands
        lines = dap.variable(self._from_farthest(knots, 0))

        def diffuse(k: dap.Plane | int, steps: int) -> None:
            for _ in dap.loop(steps):
                lines.set(lines + _curvature(self.rates[k] * lines))

        for k in dap.loop(last):
            diffuse(k, self.plan.steps)
            lines += self._from_farthest(knots, k + 1)
        diffuse(last, self.plan.last_steps)
        return lines.copy()

    @dap.section("blur")
    def back(self, lines: dap.Plane) -> dap.Plane:
        last = self.plan.bands
        swept, knots = (self.collector(self.rates.type.extent, lines.dtype) for _ in range(2))
        blurred = dap.variable(lines)

        def diffuse(k: dap.Plane | int, steps: int) -> None:
            for _ in dap.loop(steps):
                blurred.set(blurred + self.rates[k] * _curvature(blurred))
            swept[k] = blurred

        diffuse(last, self.plan.last_steps)
        for k in dap.loop(last):
            diffuse(last - 1 - k, self.plan.steps)
        for k in dap.loop(last + 1):
            knots[k] = self._from_farthest(swept, k)
        return knots.copy()

    def _from_farthest(self, knots: dap.Plane, k: dap.Plane | int) -> dap.Plane:
        """Each view's knot number k, counted from the far side. It is its own inverse."""
        return dap.where(self.camera_below, knots[k], knots[self.plan.bands - k])


Collimator = Perfect | Blurring


def _down(plane: dap.Plane, rows: int) -> dap.Plane:
    return plane.neighbor(rows, 0, edges="planar")


def _curvature(lines: dap.Plane) -> dap.Plane:
    west, east = (lines.neighbor(0, step, edges="planar") for step in (-1, 1))
    return west + east - lines * 2


def load_collimator(
    array: dap.Array, held: HeldViews, blur: Blur | None, plan: Sampling, dtype: dap.DType
) -> Collimator:
    if blur is None:
        return Perfect()
    rows = np.arange(held.geometry.size)[:, None]
    middle = (held.geometry.size - 1) / 2

    def rates() -> Floats:
        """A step at rate r adds 2 r to the variance."""
        reach = middle * (1 + abs(held.slope))
        across = np.clip(np.arange(plan.length) - plan.margin - middle, -reach, reach)
        k = np.arange(plan.bands + 1)[:, None, None]
        below = plan.band * np.where(held.camera_below, k, plan.bands - k) - middle
        behind = below / held.cell_width + across * held.cell_width * held.slope
        behind = np.minimum(np.where(held.camera_below, -behind, behind), plan.farthest)
        variance = blur_variance(held.geometry, blur, behind) / held.cell_width**2
        steps = np.where(k < plan.bands, plan.steps, plan.last_steps)
        return -np.diff(variance, axis=0, append=0) / (2 * np.maximum(steps, 1))

    def column(values: object, word: dap.DType) -> dap.Plane:
        return array.load(np.asarray(values), word, "blur tables")

    stages = range(plan.band.bit_length() - 1)
    return Blurring(
        plan,
        column(rows % plan.band / plan.band, dtype),
        tuple(column(rows >> stage & 1, dap.boolean) for stage in stages),
        column(rows // plan.band == plan.bands - 1, dap.boolean),
        column(held.camera_below, dap.boolean),
        array.load(dap.Lazy((plan.bands + 1, len(held), plan.length), rates), dtype, "blur rates"),
    )
