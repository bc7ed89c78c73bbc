"""The weak membrane and the weak plate (Lee, eqs. 4 and 5), as stencils for the array.

A line variable governs a term d, a weighted sum of squared differences. The term costs
`weight * d` while the line is whole, and `break_cost` once it breaks.
"""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

from dapsim.algorithms.coloring import Coloring, color_lattice

Offset = tuple[int, int]


class Difference(NamedTuple):
    """The sum of `coefficient * x[site + offset]`, whose square counts `times` times in d."""

    taps: tuple[tuple[Offset, int], ...]
    times: int = 1

    def wrapped(self, shape: tuple[int, int]) -> Difference:
        """On a torus so narrow that two taps are one pixel, they become one tap."""
        merged: Counter[Offset] = Counter()
        first: dict[Offset, Offset] = {}
        for (row, col), coefficient in self.taps:
            merged[first.setdefault((row % shape[0], col % shape[1]), (row, col))] += coefficient
        return Difference(tuple(merged.items()), self.times)


Term = tuple[Difference, ...]

F_V = Difference((((1, 0), 1), ((0, 0), -1)))
F_H = Difference((((0, 1), 1), ((0, 0), -1)))
F_VV = Difference((((-1, 0), 1), ((1, 0), 1), ((0, 0), -2)))
F_HH = Difference((((0, -1), 1), ((0, 1), 1), ((0, 0), -2)))
F_HV = Difference((((0, 0), 1), ((1, 1), 1), ((0, 1), -1), ((1, 0), -1)), times=2)

MODELS: dict[object, tuple[Term, ...]] = {
    "weak-membrane": ((F_V,), (F_H,)),
    "weak-plate": ((F_VV, F_HV, F_HH),),
}


def terms_of(model: str, shape: tuple[int, int], periodic: bool) -> tuple[Term, ...]:
    """One term for each kind of line variable."""
    return tuple(
        tuple(difference.wrapped(shape) if periodic else difference for difference in term)
        for term in MODELS[model]
    )


def color_terms(model: str, shape: tuple[int, int], periodic: bool) -> Coloring:
    """Given the line variables, pixels are neighbours if one difference holds them both."""
    offsets = [
        (a[0] - b[0], a[1] - b[1])
        for difference in itertools.chain(*MODELS[model])
        for (a, _), (b, _) in itertools.combinations(difference.taps, 2)
    ]
    return color_lattice(shape, offsets, periodic)
