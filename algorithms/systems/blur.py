"""Collimator blur within a single slice, on the way from a view's sheared cells to its line.

Each row is divided between the knots above and below it. The knots of all views are then
swept toward the camera together, diffusing as they go, so that far ones spread the most.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.problem import Blur
from dapsim.algorithms.systems.collimator import Planes, Sums
from dapsim.algorithms.systems.diffusion import Diffusion, Knots, load_diffusion
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.shear import Shear, along, toward
from dapsim.algorithms.systems.views import HeldViews
from dapsim.algorithms.systems.words import sum_word


@dataclass(frozen=True)
class Blurring:
    """A collimator with the methods of `Perfect`. Blur hides the cells, so one line is enough."""

    plan: Discretization
    fraction: dap.Plane  # the shear's
    lower_weight: dap.Plane  # for each row, what goes to the knot below it
    row_bits: tuple[dap.Plane, ...]  # the binary digits of each row's place in its band
    last_band: dap.Plane
    camera_below: dap.Plane
    diffusion: Diffusion

    def empty(self, views: int, dtype: dap.DType) -> Sums:
        shape = (self.plan.bands + 1, views, self.plan.sheared_length)
        return (dap.variable(dap.zeros(shape, sum_word(dtype, self.plan.band))),)

    @dap.section("knots")
    def collect(self, sums: Sums, view: dap.Plane, cells: dap.Plane) -> None:
        (knots,), band, bands, odd = sums, self.plan.band, self.plan.bands, self.row_bits[0]
        cells = toward(cells, -1, self.fraction[view])
        cells = cells.resize((bands * band, self.plan.sheared_length))
        lower = (cells * self.lower_weight).astype(cells.dtype)
        upper = (cells - lower).astype(cells.dtype)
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
        cells = (upper + self.lower_weight * (lower - upper)).astype(knots.dtype)
        return toward(cells.resize((self.plan.size, length)), 1, self.fraction[view])

    @dap.section("blur")
    def forward(self, sums: Planes) -> Planes:
        (knots,) = sums
        return (
            self.diffusion.forward(lambda k: _widened(self._from_farthest(knots, k), self.plan)),
        )

    @dap.section("blur")
    def back(self, lines: Planes) -> Planes:
        (blurred,), plan = lines, self.plan
        swept = self.diffusion.back(blurred, lambda _, cells: _narrowed(cells, plan))
        knots = dap.variable(dap.zeros(swept.shape, swept.dtype))
        for k in dap.loop(plan.bands + 1):
            knots[k] = self._from_farthest(swept, k)
        return (knots,)

    def _from_farthest(self, knots: dap.Plane, k: dap.Plane | int) -> dap.Plane:
        """Each view's knot number k, counted from the far side. It is its own inverse."""
        return dap.where(self.camera_below, knots[k], knots[self.plan.bands - k])


def _below(plane: dap.Plane, rows: int) -> dap.Plane:
    return plane.neighbor(rows, 0, edges="planar")


def _widened(lines: dap.Plane, plan: Discretization) -> dap.Plane:
    return along(lines.resize((lines.shape[0], plan.line_length)), -plan.spare)


def _narrowed(lines: dap.Plane, plan: Discretization) -> dap.Plane:
    return lines[:, plan.spare : plan.spare + plan.sheared_length]


def load_blurring(
    array: dap.Array, held: HeldViews, blur: Blur, shear: Shear, dtype: dap.DType
) -> Blurring:
    plan, digits = shear.plan, shear.plan.band.bit_length() - 1
    rows = np.arange(plan.bands * plan.band)[:, None]
    k = np.arange(plan.bands + 1)[:, None, None]
    below = plan.band * np.where(held.camera_below, k, plan.bands - k) - (plan.size - 1) / 2

    def column(values: ArrayLike, word: dap.DType) -> dap.Plane:
        return array.load(values, word, "blur tables")

    return Blurring(
        plan,
        shear.fraction,
        column(
            rows % plan.band / plan.band, dap.fixed(0, digits, False) if dtype.is_fixed else dtype
        ),
        tuple(column(rows >> bit & 1, dap.boolean) for bit in range(digits)),
        column(rows // plan.band == plan.bands - 1, dap.boolean),
        column(held.camera_below, dap.boolean),
        load_diffusion(array, Knots(held, blur, plan, below), dtype),
    )
