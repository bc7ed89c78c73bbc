"""Moves along the columns, by distances that the control unit reads from a table of [view, k]."""

from __future__ import annotations

from dataclasses import dataclass

import dapsim as dap
from dapsim.algorithms.problem import Floats, Indices
from dapsim.algorithms.systems.diffusion import Index
from dapsim.algorithms.systems.shear import widened


@dataclass(frozen=True)
class Slide:
    """`out[:, i] = plane[:, i + distance]`. A short range needs only a few stages."""

    routes: dap.Plane  # [view, k, 1]

    def __call__(self, plane: dap.Plane, view: dap.Plane, k: Index, fill: float = 0) -> dap.Plane:
        route = self.routes[view][k, 0]
        moved = plane.move(route)
        return dap.where(dap.full(plane.shape, True).move(route), moved, fill) if fill else moved


@dataclass(frozen=True)
class Placement:
    """Puts a plane into a wider one, at a column from a table. `back` is the transpose."""

    outward: Slide
    homeward: Slide
    narrow: int
    wide: int

    def forward(self, plane: dap.Plane, view: dap.Plane, k: Index) -> dap.Plane:
        return self.outward(widened(plane, self.wide), view, k)

    def back(self, plane: dap.Plane, view: dap.Plane, k: Index) -> dap.Plane:
        return widened(self.homeward(plane, view, k), self.narrow)


def entry(table: dap.Plane, view: dap.Plane, k: Index) -> dap.Plane:
    return table[view][0, k]


def load_table(array: dap.Array, values: Indices | Floats, word: dap.DType) -> dap.Plane:
    """A stack with a row for each view, since choosing a plane of a stack costs nothing."""
    return array.load(values[:, None], word, "ray tables")


def load_whole_numbers(array: dap.Array, values: Indices, most: int) -> dap.Plane:
    return load_table(array, values, dap.dtype(f"uint{max(most, 1).bit_length()}"))


def load_slide(
    array: dap.Array, distances: Indices, span: tuple[int, int], cyclic: bool = False
) -> Slide:
    """`span` bounds the distances of every subset of the views, which gives all the same shapes."""
    return Slide(array.load(distances[..., None], dap.route(*span, cyclic=cyclic), "ray routes"))


def load_placement(
    array: dap.Array, columns: Indices, last: int, narrow: int, wide: int
) -> Placement:
    """At columns from 0 to `last`. What overhangs the wider plane is lost."""
    outward = load_slide(array, -columns, (-last, 0))
    return Placement(outward, load_slide(array, columns, (0, last)), narrow, wide)
