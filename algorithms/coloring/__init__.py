"""Colourings: sets of sites with no two neighbours, which the array can update all at once.

O'Sullivan's Definitions 5 and 6. Every colouring is checked on the whole graph and comes with a
lower bound; it is called minimal only when the two meet.
"""

import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim.algorithms.coloring.lattice import Coloring, Lattice
from dapsim.errors import InputError

__all__ = ["Coloring", "color_lattice", "color_permutations"]

MAX_SITES = 2**28
MAX_SIDE = 2**20
MAX_OFFSETS = 128
MAX_PERMUTED = 2**22  # sites times permutations: networkx holds every edge


def color_lattice(
    shape: Sequence[int], offsets: Iterable[Sequence[int]], periodic: bool | Sequence[bool] = False
) -> Coloring:
    """Colour a 1-D, 2-D or 3-D lattice on which a site neighbours those at plus or minus `offsets`.

    `periodic` is one flag, or one for each axis.
    """
    from dapsim.algorithms.coloring.periodic_tiles import (
        color_by_tile,  # networkx is slow to import
    )

    lattice = _checked_lattice(shape, offsets, periodic)
    coloring = color_by_tile(lattice)
    assert lattice.separates(coloring.colors)
    return coloring


def color_permutations(permutations: Iterable[ArrayLike]) -> Coloring:
    """Colour sites 0 to n - 1, where site k neighbours `p[k]` for each permutation p."""
    from dapsim.algorithms.coloring.graphs import (  # networkx is slow to import
        color_graph,
        graph_of,
    )

    targets = _checked_permutations(permutations)
    sites = np.broadcast_to(np.arange(targets.shape[1]), targets.shape)
    moved = sites != targets
    coloring = color_graph(graph_of(targets.shape[1], sites[moved], targets[moved]))
    assert (coloring.colors[sites] != coloring.colors[targets])[moved].all()
    return coloring


def _checked_lattice(
    shape: Sequence[int], offsets: Iterable[Sequence[int]], periodic: bool | Sequence[bool]
) -> Lattice:
    try:
        lengths = tuple(map(operator.index, shape))
        moves = tuple(tuple(map(operator.index, offset)) for offset in offsets)
    except TypeError:
        raise InputError(
            "the shape and each offset must be sequences of whole numbers, "
            "such as (63, 64) and [(0, 1), (1, 0)]"
        ) from None
    if not 1 <= len(lengths) <= 3 or min(lengths) < 1:
        raise InputError(f"a lattice has one to three axes of at least one site, not {lengths}")
    if math.prod(lengths) > MAX_SITES or max(lengths) > MAX_SIDE:
        raise InputError(
            f"a lattice of {lengths} is too large: "
            f"use at most {MAX_SITES:,} sites, and {MAX_SIDE:,} along an axis"
        )
    if len(moves) > MAX_OFFSETS:
        raise InputError(f"{len(moves)} offsets are too many: give at most {MAX_OFFSETS}")
    for move in moves:
        if len(move) != len(lengths):
            raise InputError(f"offset {move} needs {len(lengths)} numbers, one for each axis")
    if np.shape(periodic) not in ((), (len(lengths),)) or np.asarray(periodic).dtype != bool:
        raise InputError(f"periodic is True, False or one of them for each axis, not {periodic!r}")
    return Lattice(lengths, moves, tuple(np.broadcast_to(periodic, len(lengths)).tolist()))


def _checked_permutations(permutations: Iterable[ArrayLike]) -> NDArray[np.intp]:
    rows = [np.asarray(permutation) for permutation in permutations]
    if not rows or rows[0].size == 0:
        raise InputError("give at least one permutation of at least one site")
    size = rows[0].size
    if size * len(rows) > MAX_PERMUTED:
        raise InputError(
            f"{len(rows)} permutations of {size:,} sites make over {MAX_PERMUTED:,} edges: "
            "if they are shifts of a lattice, use color_lattice"
        )
    for number, row in enumerate(rows):
        if row.ndim != 1 or not np.array_equal(np.sort(row), np.arange(size)):
            raise InputError(f"permutation {number} must list each of 0 to {size - 1} exactly once")
    return np.array(rows, np.intp)
