"""A collimator with no blur: the sums down the columns of a view's sheared cells.

A row's slide is seldom a whole number of cells, and interpolating between whole cells would blur
it. So there is a second line, half a cell along, and the row is divided between the two.
"""

from __future__ import annotations

from dataclasses import dataclass

import dapsim as dap
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.shear import Shear, along
from dapsim.algorithms.systems.views import HeldViews
from dapsim.algorithms.systems.words import POSITION, sum_word, table_word

Planes = tuple[dap.Plane, ...]
Sums = tuple[dap.Variable, ...]


@dataclass(frozen=True)
class Perfect:
    """`spread` is the transpose of `collect`, for one view; `back` is of `forward`, for all."""

    plan: Discretization
    whole_weight: dap.Plane  # for each view and row, what goes to the nearest whole cell
    past_half: dap.Plane  # and whether that is the next one

    def empty(self, views: int, dtype: dap.DType) -> Sums:
        shape, word = (views, self.plan.line_length), sum_word(dtype, self.plan.size)
        return tuple(dap.variable(dap.zeros(shape, word)) for _ in self.plan.line_offsets)

    def collect(self, sums: Sums, view: dap.Plane, cells: dap.Plane) -> None:
        wholes, halves = sums
        part = (cells * self.whole_weight[view]).astype(cells.dtype)
        whole = dap.where(self.past_half[view], along(part, -1), part)
        half = (cells - part).astype(cells.dtype)
        wholes[view], halves[view] = whole.sum(0), half.sum(0)

    def forward(self, sums: Planes) -> Planes:
        return sums

    def back(self, lines: Planes) -> Planes:
        """The half cells, and the rise from each to the whole cell on either side."""
        wholes, halves = lines
        return halves, wholes - halves, along(wholes, 1) - halves

    def spread(self, sums: Planes, view: dap.Plane) -> dap.Plane:
        half, to_own, to_next = (plane[view] for plane in sums)
        rise = dap.where(self.past_half[view], to_next, to_own)
        return (half + self.whole_weight[view] * rise).astype(half.dtype)


def load_perfect(array: dap.Array, held: HeldViews, shear: Shear, dtype: dap.DType) -> Perfect:
    word = table_word(dtype, POSITION)
    weights = dap.Lazy(shear.fraction.shape, lambda: word.cast(abs(2 * (held.slides % 1) - 1)))
    past_half = dap.Lazy(shear.fraction.shape, lambda: held.slides % 1 > 0.5)
    return Perfect(
        shear.plan,
        array.load(weights, word, "shear fractions"),
        array.load(past_half, dap.boolean, "shear fractions"),
    )
