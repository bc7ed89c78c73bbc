"""Rebinning by area, from each view's lines of cells to the detector's bins, all views at once.

A bin is 1 to 1.41 cells wide, so it overlaps at most three of each line. One cell, its anchor, adds
up the overlaps, and a single move then packs the anchors side by side as bins.

Under a blur, each edge of a bin fades out over one bin's width, and so takes in a fourth cell. The
variance that rebinning adds is then the same for every cell, and can count toward the blur's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.problem import Floats, Indices
from dapsim.algorithms.sums import total
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.shear import along, widened
from dapsim.algorithms.systems.views import ALL, HeldViews
from dapsim.algorithms.systems.words import WEIGHT, sum_word, table_word


@dataclass(frozen=True)
class Rebin:
    """`scatter` is the transpose of `gather`, and `unpack` of `pack`."""

    # For each line and step: at each anchor, the overlap of its bin with the cell that far along.
    weights: tuple[dict[int, dap.Plane], ...]
    closing: dap.Plane
    opening: dap.Plane
    lines_shape: tuple[int, int]
    data_shape: tuple[int, int]

    def forward(self, lines: Sequence[dap.Plane]) -> dap.Plane:
        return self.pack(self.gather(lines))

    def back(self, data: dap.Plane) -> tuple[dap.Plane, ...]:
        return self.scatter(self.unpack(data))

    @dap.section("rebin")
    def gather(self, lines: Sequence[dap.Plane], view: dap.Plane | slice = ALL) -> dap.Plane:
        """Each bin's counts, at its anchor. The rows are all views, or the slices of one."""
        padded = (widened(line, self.closing.shape[1]) for line in lines)
        counts = total(
            weight[view] * along(cells, step)
            for cells, weights in zip(padded, self.weights, strict=True)
            for step, weight in weights.items()
        )
        return counts.astype(sum_word(lines[0].dtype, 2))  # a bin is under two cells wide

    @dap.section("rebin")
    def scatter(self, anchors: dap.Plane, view: dap.Plane | slice = ALL) -> tuple[dap.Plane, ...]:
        padded = (
            total(along(weight[view] * anchors, -step) for step, weight in weights.items())
            for weights in self.weights
        )
        return tuple(widened(cells.astype(anchors.dtype), self.lines_shape[1]) for cells in padded)

    @dap.section("rebin")
    def pack(self, anchors: dap.Plane) -> dap.Plane:
        """From [view, cell] to [view, bin], for one slice or a stack of them."""
        return widened(anchors.move(self.closing), self.data_shape[1])

    @dap.section("rebin")
    def unpack(self, data: dap.Plane) -> dap.Plane:
        return widened(data, self.opening.shape[1]).move(self.opening)


def rebin_variance(held: HeldViews, plan: Discretization) -> Floats:
    """What rebinning adds to the variance of each view, in square bins."""
    cell: Floats = held.cell_width**2 / 12
    if plan.soft:
        return cell + 1 / 6
    shift = ((held.geometry.bins - plan.size) / 2 + held.geometry.center_offset) % 1
    return np.where(held.slope == 0, shift * (1 - shift), cell + 1 / 12)


class _Edges:
    """Where some bins of some views lie among the cells, worked out when a table first asks."""

    def __init__(self, held: HeldViews, plan: Discretization, bins: Indices) -> None:
        geometry, width = held.geometry, held.cell_width
        offset = np.where(held.flipped, -geometry.center_offset, geometry.center_offset)
        self.bins = bins
        self.first = plan.line_length / 2 - (geometry.bins / 2 + offset) / width
        self.stretch = 1 / width - 1
        self.fade = plan.soft / width  # in cells
        self.taps = 4 if plan.soft else 3

    @cached_property
    def left(self) -> Floats:
        """How far each bin's left edge is beyond the start of the cell with the bin's number."""
        return np.round(self.first + self.stretch * self.bins, 9)

    @cached_property
    def right(self) -> Floats:
        return np.round(self.first + self.stretch * (self.bins + 1), 9) + 1

    @cached_property
    def anchor_offsets(self) -> Indices:
        first_cell = np.floor(np.round(self.left - self.fade / 2, 9))
        return first_cell.astype(np.intp) + self.taps - 1

    @cached_property
    def anchors(self) -> Indices:
        return self.bins + self.anchor_offsets

    def overlaps(self, start: float) -> Floats:
        """With the cell that starts this far along from the start of each bin's anchor."""
        origin = self.anchor_offsets + start
        left, right = self.left - origin, self.right - origin
        return np.maximum(self._before(right) - self._before(left), 0)

    def _before(self, edge: Floats) -> Floats:
        """The part of the cell from 0 to 1 that lies before an edge."""
        if not self.fade.any():
            return np.clip(edge, 0, 1)
        ends = np.stack([edge + self.fade / 2, edge - self.fade / 2])
        areas = np.clip(ends, 0, 1) ** 2 / 2 + np.maximum(ends - 1, 0)
        return np.asarray((areas[0] - areas[1]) / self.fade).round(12)


def load_rebin(array: dap.Array, held: HeldViews, plan: Discretization, dtype: dap.DType) -> Rebin:
    geometry = held.geometry
    bins = np.arange(geometry.bins)
    edges, word = _Edges(held, plan, bins), table_word(dtype, WEIGHT)
    # The routes reach as far as any view needs, so that all subsets have the same word types.
    ends = _Edges(HeldViews(geometry), plan, bins[[0, -1]]).anchor_offsets
    low, high = int(ends.min()), int(ends.max())
    # A bin that overlaps a line's last cells has its anchor past the end. Most detectors have none.
    beyond = min(max(geometry.bins + high - plan.line_length, 0), 3)
    shape = (len(held), max(plan.line_length + beyond, geometry.bins))
    columns = np.arange(shape[1])

    def at_anchors(values: Floats | float) -> Floats:
        """One value for each bin, laid out along the cells."""
        spread = np.zeros((shape[0], shape[1] + 2))
        np.put_along_axis(spread, np.clip(edges.anchors, -1, shape[1]) + 1, values, axis=1)
        return spread[:, 1:-1]

    def weight(start: float) -> dap.Plane:
        table = dap.Lazy(shape, lambda: word.cast(at_anchors(edges.overlaps(start))))
        return array.load(table, word, "rebin weights")

    def weights(line_offset: float) -> dict[int, dap.Plane]:
        last = -math.ceil(line_offset)
        return {step: weight(step + line_offset) for step in range(last + 1 - edges.taps, last + 1)}

    def closing() -> Indices:
        return edges.anchor_offsets[:, np.minimum(columns, geometry.bins - 1)]

    def opening() -> ArrayLike:
        # Cells that are no anchor take a neighbour's bin, which keeps the paths apart.
        passed = np.cumsum(at_anchors(1), axis=1) + (edges.anchors < 0).sum(axis=1, keepdims=True)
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
