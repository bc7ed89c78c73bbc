"""Shearing: each row of an image slides along until one view's rays run down the columns."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import dapsim as dap
from dapsim.algorithms.systems.discretization import Discretization
from dapsim.algorithms.systems.views import HeldViews
from dapsim.algorithms.systems.words import POSITION, table_word


@dataclass(frozen=True)
class Shear:
    """Stacks with a column for each view: how far each row slides, in whole cells and a part."""

    plan: Discretization
    outward: dap.Plane
    homeward: dap.Plane
    fraction: dap.Plane

    def forward(self, image: dap.Plane, view: dap.Plane) -> dap.Plane:
        """Slide by the whole cells."""
        return widened(image, self.plan.sheared_length).move(self.outward[view])

    def back(self, cells: dap.Plane, view: dap.Plane) -> dap.Plane:
        return cells.move(self.homeward[view]).resize((self.plan.size, self.plan.size))


def along(cells: dap.Plane, steps: int) -> dap.Plane:
    """The cells that are `steps` further along each line, and zeros past its end."""
    return cells.neighbor(0, steps, edges="planar")


def widened(cells: dap.Plane, width: int) -> dap.Plane:
    """Padded with zeros, or cut, at the right."""
    return cells.resize((*cells.shape[:-1], width))


def toward(cells: dap.Plane, step: int, fraction: dap.Plane) -> dap.Plane:
    """Interpolate between each cell and a neighbour. The opposite step is the transpose."""
    return (cells + fraction * (along(cells, step) - cells)).astype(cells.dtype)


def load_shear(array: dap.Array, held: HeldViews, plan: Discretization, dtype: dap.DType) -> Shear:
    shape, longest = (len(held), plan.size, 1), plan.margin + (plan.size - 1) // 2

    def routes(sign: int) -> dap.Plane:
        table = dap.Lazy(shape, lambda: sign * (plan.margin + np.floor(held.slides)))
        return array.load(table, dap.route(*sorted((0, sign * longest))), "shear routes")

    return Shear(plan, routes(-1), routes(1), load_fractions(array, held, dtype))


def load_fractions(array: dap.Array, held: HeldViews, dtype: dap.DType) -> dap.Plane:
    word = table_word(dtype, POSITION)
    table = dap.Lazy((len(held), held.geometry.size, 1), lambda: word.cast(held.slides % 1))
    return array.load(table, word, "shear fractions")
