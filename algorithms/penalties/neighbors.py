"""The neighbourhoods that a penalty's shifts induce, and the sweep over their colours."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import dapsim as dap
from dapsim.algorithms.coloring import Coloring, color_lattice
from dapsim.algorithms.penalties import Penalty, Shift
from dapsim.algorithms.penalties.stacking import CUBES, Stacking
from dapsim.algorithms.sums import total, weighted, wide_sum
from dapsim.errors import InputError


@dataclass(frozen=True)
class Colors:
    """Coding sets (Definition 6): each site's colour, or `count` for a site that never changes."""

    plane: dap.Plane
    count: int
    proven_minimal: bool

    def sweep(self, x: dap.Plane, update: Callable[[dap.Plane], dap.Plane]) -> dap.Plane:
        """Give each colour in turn its part of `update(x)`, which sees the earlier colours."""
        x = dap.variable(x)
        for color in dap.loop(self.count):
            with dap.mask(self.plane == color.astype(self.plane.dtype)):
                x.set(update(x))
        return x.copy()


def load_colors(
    array: dap.Array,
    coloring: Coloring,
    valid: NDArray[np.bool_] | None = None,
    stacking: Stacking = CUBES,
) -> Colors:
    colors = coloring.colors if valid is None else np.where(valid, coloring.colors, coloring.count)
    plane = array.load(stacking.held_image(colors), f"uint{coloring.count.bit_length()}", "colours")
    return Colors(plane, coloring.count, coloring.proven_minimal)


def moved(x: dap.Plane, offset: Sequence[int], periodic: bool) -> dap.Plane:
    """A plane's or a stack's value at each site plus `offset`, or 0 past a free boundary."""
    depth, rows, cols = (0, *offset)[-3:]
    return x.neighbor(rows, cols, depth=depth, edges="cyclic" if periodic else "planar")


class Link(NamedTuple):
    """Each site's neighbour in one direction."""

    offset: tuple[int, ...]
    weight: Any  # a number, or a plane that holds it at the site where the shift starts
    forward: bool  # along a shift; otherwise along its inverse


@dataclass(frozen=True)
class Neighbors:
    """Definition 5. Sites past a free boundary, and no-data sites, are nobody's neighbours."""

    shifts: tuple[Shift, ...]
    periodic: bool
    valid: dap.Plane | None

    def links(self) -> Iterator[Link]:
        for offset, weight in self.shifts:
            yield Link(offset, weight, True)
            yield Link(tuple(-step for step in offset), weight, False)

    def at(self, link: Link, x: dap.Plane) -> dap.Plane:
        """The neighbour's x, or 0 past a free boundary."""
        return moved(x, link.offset, self.periodic)

    def weighted(self, link: Link, term: dap.Plane) -> dap.Plane:
        """A term of each site and this neighbour, times the weight of the edge between them."""
        if not isinstance(link.weight, dap.Plane):
            return weighted(link.weight, term)
        return (link.weight if link.forward else self.at(link, link.weight)) * term

    def where(self, link: Link, if_present: dap.Plane, otherwise: dap.Operand) -> dap.Plane:
        """Choose by whether a site has this neighbour."""
        if self.valid is not None:
            return dap.where(self.valid & self.at(link, self.valid), if_present, otherwise)
        if self.periodic:
            return if_present
        return dap.where(self.at(link, dap.full(if_present.shape, True)), if_present, otherwise)

    def sum(self, x: dap.Plane) -> dap.Plane:
        """The weighted sum of x over each site's neighbours."""
        x = x if self.valid is None else dap.where(self.valid, x, 0)
        return total(self.weighted(link, self.at(link, x)) for link in self.links())

    def sum_edges(self, term: Callable[[Link], dap.Plane]) -> dap.Plane:
        """The weighted sum of a term over every edge, once each, in at least 32 bits."""
        links = [link for link in self.links() if link.forward]
        return wide_sum(total(self.weighted(k, self.where(k, term(k), 0)) for k in links))


def shifts_on(
    penalty: Penalty, shape: Sequence[int], periodic: bool, spacing: float = 1
) -> tuple[Shift, ...]:
    """The shifts that join two different sites of this lattice, without their inverses.

    A penalty stands for a squared gradient. So if slices are `spacing` pixels apart, a shift's
    weight is divided by the square of the factor by which that makes it longer.
    """
    if penalty.permutations is not None:
        raise InputError("a mesh has no wires for arbitrary permutations: give shifts instead")
    axes = len(shape)
    offsets = penalty.shifts or np.eye(axes, dtype=int).tolist()
    shifts = []
    for offset, weight in zip(offsets, penalty.weights_for(len(offsets), shape), strict=True):
        if len(offset) > axes:
            raise InputError(f"shift {offset} has more axes than an image of {tuple(shape)}")
        steps = (0,) * (axes - len(offset)) + tuple(offset)
        moves = any(np.mod(steps, shape)) if periodic else all(np.abs(steps) < shape)
        if axes == 3 and steps[0]:
            square = sum(step**2 for step in steps)
            weight = weight * square / (square + steps[0] ** 2 * (spacing**2 - 1))
        if moves:
            shifts.append(Shift(steps, weight))
    return tuple(shifts)


@lru_cache(maxsize=8)
def color_shifts(
    shape: tuple[int, ...], offsets: tuple[tuple[int, ...], ...], periodic: bool
) -> Coloring:
    return color_lattice(shape, offsets, periodic)
