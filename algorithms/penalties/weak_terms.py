"""The weak membrane and the weak plate (Lee, eqs. 4 and 5), as stencils for the array.

A line variable governs a term d, a weighted sum of squared differences. The term costs
`weight * d` while the line is whole, and `break_cost` once it breaks.
"""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np

from dapsim.algorithms.coloring import Coloring, color_lattice
from dapsim.algorithms.penalties.stacking import Stacking

Offset = tuple[int, ...]


class Difference(NamedTuple):
    """The sum of `coefficient * x[site + offset]`, whose square counts `times` times in d."""

    taps: tuple[tuple[Offset, int], ...]
    times: float = 1

    def wrapped(self, shape: tuple[int, ...]) -> Difference:
        """On a torus so narrow that two taps are one pixel, they become one tap."""
        merged: Counter[Offset] = Counter()
        first: dict[Offset, Offset] = {}
        for offset, coefficient in self.taps:
            merged[first.setdefault(tuple(np.mod(offset, shape)), offset)] += coefficient
        return Difference(tuple(merged.items()), self.times)


Term = tuple[Difference, ...]


def _model(name: str, dimensions: int, spacing: float = 1) -> list[Term]:
    """The membrane has a line for each first derivative, and the plate one for all the second.

    The axes are taken down, across, and then through slices that are `spacing` pixels apart.
    """
    units = np.roll(np.eye(dimensions, dtype=int), 2, axis=0)
    axes = list(zip(units, (1, 1, spacing), strict=False))

    def difference(times: float, *taps: tuple[np.ndarray, int]) -> Difference:
        return Difference(tuple((tuple(offset.tolist()), k) for offset, k in taps), times)

    here = 0 * units[0]
    if name == "weak-membrane":
        return [(difference(1 / length**2, (u, 1), (here, -1)),) for u, length in axes]
    plate = [
        difference(1 / a**4, (-u, 1), (u, 1), (here, -2))
        if u @ v
        else difference(2 / (a * b) ** 2, (here, 1), (u + v, 1), (v, -1), (u, -1))
        for (u, a), (v, b) in itertools.combinations_with_replacement(axes, 2)
    ]
    return [tuple(plate)]


def terms_of(
    model: str, shape: tuple[int, ...], periodic: bool, stacking: Stacking
) -> tuple[Term, ...]:
    """One term for each kind of line variable, with its offsets in the array's order."""

    def held(difference: Difference) -> Difference:
        taps, times = difference.wrapped(shape) if periodic else difference
        return Difference(tuple((stacking.held(offset), k) for offset, k in taps), times)

    return tuple(tuple(map(held, term)) for term in _model(model, len(shape), stacking.spacing))


def color_terms(model: str, shape: tuple[int, ...], periodic: bool) -> Coloring:
    """Given the line variables, pixels are neighbours if one difference holds them both."""
    offsets = [
        np.subtract(a, b).tolist()
        for difference in itertools.chain(*_model(model, len(shape)))
        for (a, _), (b, _) in itertools.combinations(difference.taps, 2)
    ]
    return color_lattice(shape, offsets, periodic)
