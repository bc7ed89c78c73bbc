"""Shearing: each row of an image slides along until one view's rays run down the columns."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

import dapsim as dap
from dapsim.algorithms.problem import Floats
from dapsim.algorithms.sampling import Sampling
from dapsim.algorithms.views import HeldViews


class Cells(NamedTuple):
    """Values to interpolate between. With the rises apart, all views' can be found at once."""

    value: dap.Plane
    rise: dap.Plane  # to the next cell


def with_rise(cells: dap.Plane) -> Cells:
    return Cells(cells, cells.neighbor(0, 1, edges="planar") - cells)


@dataclass(frozen=True)
class Shear:
    """Stacks with a column for each view: how far each row slides, in whole cells and a part."""

    outward: dap.Plane
    homeward: dap.Plane
    fraction: dap.Plane
    size: int
    length: int

    def forward(self, image: dap.Plane, view: dap.Plane) -> dap.Plane:
        moved = image.resize((self.size, self.length)).move(self.outward[view])
        return moved + self.fraction[view] * (moved.neighbor(0, -1, edges="planar") - moved)

    def back(self, cells: Cells, view: dap.Plane) -> dap.Plane:
        """The transpose of `forward`. One row of cells stands for all."""
        mixed = cells.value + self.fraction[view] * cells.rise
        return mixed.move(self.homeward[view]).resize((self.size, self.size))


def load_shear(array: dap.Array, held: HeldViews, plan: Sampling, dtype: dap.DType) -> Shear:
    size = held.geometry.size
    shape, longest = (len(held), size, 1), plan.margin + (size - 1) // 2

    @cache
    def slides() -> Floats:
        heights = (size - 1) / 2 - np.arange(size)
        return np.atleast_3d(plan.margin + np.round(held.slope * heights, 9))

    def whole() -> Floats:
        return np.floor(slides())

    return Shear(
        array.load(dap.Lazy(shape, lambda: -whole()), dap.route(-longest, 0), "shear routes"),
        array.load(dap.Lazy(shape, whole), dap.route(0, longest), "shear routes"),
        array.load(dap.Lazy(shape, lambda: slides() - whole()), dtype, "shear fractions"),
        size,
        plan.sheared_length,
    )
