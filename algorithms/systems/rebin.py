"""Rebinning by area, from each view's lines of cells to the detector's bins, all views at once.

A bin is 1 to 1.41 cells wide, so it overlaps at most three of each line. One cell, its anchor, adds
up the overlaps, and a single move then packs the anchors side by side as bins.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.problem import Floats, Indices
from dapsim.algorithms.sums import total
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.shear import along
from dapsim.algorithms.systems.views import HeldViews


@dataclass(frozen=True)
class Rebin:
    # For each line and step: at each anchor, the overlap of its bin with the cell that far along.
    weights: tuple[dict[int, dap.Plane], ...]
    closing: dap.Plane
    opening: dap.Plane
    lines_shape: tuple[int, int]
    data_shape: tuple[int, int]

    @dap.section("rebin")
    def forward(self, lines: Sequence[dap.Plane]) -> dap.Plane:
        padded = (line.resize(self.closing.shape) for line in lines)
        anchors = total(
            weight * along(cells, step)
            for cells, weights in zip(padded, self.weights, strict=True)
            for step, weight in weights.items()
        )
        return anchors.move(self.closing).resize(self.data_shape)

    @dap.section("rebin")
    def back(self, data: dap.Plane) -> tuple[dap.Plane, ...]:
        anchors = data.broadcast(self.data_shape).resize(self.opening.shape).move(self.opening)
        padded = (
            total(along(weight * anchors, -step) for step, weight in weights.items())
            for weights in self.weights
        )
        return tuple(cells.resize(self.lines_shape) for cells in padded)


def load_rebin(array: dap.Array, held: HeldViews, plan: Discretization, dtype: dap.DType) -> Rebin:
    geometry = held.geometry
    shape = (len(held), max(plan.line_length + 3, geometry.bins))
    stretch = 1 / held.cell_width - 1
    offset = np.where(held.flipped, -geometry.center_offset, geometry.center_offset)
    first_edge = plan.line_length / 2 - (geometry.bins / 2 + offset) / held.cell_width

    def edge_offsets(bins: Indices) -> Floats:
        """How far each bin's left edge is beyond the start of the cell with the bin's number."""
        return np.round(first_edge + stretch * bins, 9)

    def anchor_offsets(bins: Indices) -> Indices:
        return np.floor(edge_offsets(bins)).astype(np.intp) + 2

    ends = anchor_offsets(np.array([0, geometry.bins - 1]))
    low, high = int(ends.min()), int(ends.max())
    bins, columns = np.arange(geometry.bins), np.arange(shape[1])

    def at_anchors(values: Floats | float) -> Floats:
        """One value for each bin, laid out along the cells."""
        spread = np.zeros((shape[0], shape[1] + 2))
        np.put_along_axis(spread, np.clip(anchors(), -1, shape[1]) + 1, values, axis=1)
        return spread[:, 1:-1]

    @cache
    def anchors() -> Indices:
        return bins + anchor_offsets(bins)

    def weight(start: float) -> dap.Plane:
        """The overlap with the cell that starts this far along from the start of each anchor."""

        def overlap() -> Floats:
            left = edge_offsets(bins) - anchor_offsets(bins) - start
            right = edge_offsets(bins + 1) + 1 - anchor_offsets(bins) - start
            return at_anchors(np.clip(right, 0, 1) - np.clip(left, 0, 1))

        return array.load(dap.Lazy(shape, overlap), dtype, "rebin weights")

    def weights(line_offset: float) -> dict[int, dap.Plane]:
        last = -math.ceil(line_offset)
        return {step: weight(step + line_offset) for step in range(last - 2, last + 1)}

    def closing() -> Indices:
        return anchor_offsets(np.minimum(columns, geometry.bins - 1))

    def opening() -> ArrayLike:
        # Cells that are no anchor take a neighbour's bin, which keeps the paths apart.
        passed = np.cumsum(at_anchors(1), axis=1) + (anchors() < 0).sum(axis=1, keepdims=True)
        return np.asarray(passed - 1 - columns).clip(-high, -low)

    return Rebin(
        tuple(map(weights, plan.line_offsets)),
        array.load(dap.Lazy(shape, closing), dap.route(low, high), "rebin routes"),
        array.load(
            dap.Lazy(shape, opening), dap.route(-high, -low, spreading=True), "rebin routes"
        ),
        (len(held), plan.line_length),
        (len(held), geometry.bins),
    )
