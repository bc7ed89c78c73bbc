"""Colouring a large lattice through a small tile.

Each axis is folded onto a few positions. Two positions of the tile are joined if any two
neighbours of the lattice land on them, so every colouring of the tile unfolds to a valid one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from dapsim.algorithms.coloring import graphs
from dapsim.algorithms.coloring.lattice import Coloring, Colors, Lattice
from dapsim.errors import InputError

PERIODS = range(1, 17)
MAX_TILE = 400  # positions, of a tile that is searched
MAX_LINKS = 2**23  # positions times moves, of any tile
STEPS_PER_TILE = 1500
TOTAL_STEPS = 160_000
WINDOW_SITES = 150


class Fold:
    """Where each site of one axis lands on the tile, and which positions each move links."""

    def __init__(self, positions: NDArray[np.intp], moves: set[int], wraps: bool) -> None:
        self.size = int(positions.max()) + 1
        self.positions = positions.astype(np.min_scalar_type(self.size))
        self.links = {}
        for move in moves:
            inside = slice(None) if wraps else slice(max(move, 0), len(positions) + min(move, 0))
            pairs = (np.roll(positions, move) * self.size + positions)[inside]
            self.links[move] = np.divmod(np.flatnonzero(np.bincount(pairs)), self.size)


Tile = tuple[Fold, ...]


def color_by_tile(lattice: Lattice) -> Coloring:
    places, colors, bound, reason = _best_tile(lattice)
    for axis, positions in enumerate(places):
        colors = colors.take(positions, axis)
    return Coloring(colors, graphs.count(colors), bound, reason)


@lru_cache(maxsize=16)
def _best_tile(lattice: Lattice) -> tuple[list[NDArray[Any]], Colors, int, str]:
    """Try tiles from the smallest up, until one meets the lower bound or the effort is spent."""
    bound, reason = max(_lower_bounds(lattice), key=lambda found: found[0])
    folds = [list(_folds(lattice, axis)) for axis in range(len(lattice.shape))]
    best = tuple(choices[0] for choices in folds)
    if _size(best) * len(lattice.steps()) > MAX_LINKS:
        raise InputError(f"these offsets need a tile of {_size(best):,} sites: use fewer of them")
    colors = graphs.greedy(_graph(lattice, best))
    # In three dimensions the tiles grow too fast for the search to reach a period such as 7.
    if len(best) == 3 and graphs.count(colors) > bound and (found := _layered(lattice, bound)):
        return *found, bound, reason
    spent = 0
    for tile in sorted(itertools.product(*folds), key=_size):
        if graphs.count(colors) == bound or spent > TOTAL_STEPS or _size(tile) > MAX_TILE:
            break
        if _joins_a_position_to_itself(lattice, tile):
            continue
        graph = _graph(lattice, tile)
        spent += graph.number_of_edges() // 4
        while graphs.count(colors) > bound:
            fewer = graphs.search(graph, graphs.count(colors) - 1, STEPS_PER_TILE)
            spent += fewer.steps
            if fewer.colors is None:
                break
            best, colors = tile, fewer.colors
    if graphs.count(colors) > bound:
        window = _window(lattice)
        whole = tuple(_unfolded(window, axis) for axis in range(len(window.shape)))
        exact = graphs.color_graph(_graph(window, whole))
        if exact.lower_bound > bound:
            bound, reason = exact.lower_bound, exact.reason
        if window == lattice and exact.count < graphs.count(colors):
            best, colors = whole, exact.colors
    return [f.positions for f in best], colors.reshape([f.size for f in best]), bound, reason


def _layered(lattice: Lattice, palette: int) -> tuple[list[NDArray[Any]], Colors] | None:
    """A tile coloured `(a slice + b row + c col) % palette`, if some a, b and c will do."""
    if palette > PERIODS[-1]:
        return None
    sites = np.indices((palette,) * 3).reshape(3, -1)
    laps = np.diag(np.multiply(lattice.shape, lattice.periodic))
    valid = (lattice.steps() @ sites % palette).all(axis=0) & ~(laps @ sites % palette).any(axis=0)
    if not valid.any():
        return None
    tile = (sites[:, valid.argmax()] @ sites % palette).astype(np.uint8).reshape((palette,) * 3)
    return [np.arange(length) % palette for length in lattice.shape], tile


def _size(tile: Tile) -> int:
    return math.prod(fold.size for fold in tile)


def _unfolded(lattice: Lattice, axis: int) -> Fold:
    moves = {step[axis] for step in lattice.steps()}
    return Fold(np.arange(lattice.shape[axis]), moves, lattice.periodic[axis])


def _folds(lattice: Lattice, axis: int) -> Iterator[Fold]:
    """Ways to fold one axis. The first never lands two sites a move apart on one position."""
    length, wraps = lattice.shape[axis], lattice.periodic[axis]
    moves = {step[axis] for step in lattice.steps()}
    # Where every move is a multiple of some stride, that many sites in a row can share a colour.
    stride = math.gcd(*moves, length if wraps else 0) or 1
    sites = np.arange(length) // stride
    length = int(sites[-1]) + 1
    safe = next(p for p in itertools.count(1) if all(m // stride % p for m in moves if m))
    halves = safe * (2 * sites >= length) if wraps and length % safe else 0
    yield Fold(np.unique(sites % safe + halves, return_inverse=True)[1], moves, wraps)
    for period in PERIODS[:length]:
        # Round a torus, the sites left over by the period make a seam with positions of its own.
        left = length % period if wraps else 0
        for seam in (left, left + period) if left and length > 2 * period else (left,):
            repeats = length - seam
            yield Fold(
                np.where(sites < repeats, sites % period, sites - repeats + period), moves, wraps
            )


def _joins_a_position_to_itself(lattice: Lattice, tile: Tile) -> bool:
    return any(
        all(np.equal(*fold.links[move]).any() for fold, move in zip(tile, step, strict=True))
        for step in lattice.steps()
    )


def _graph(lattice: Lattice, tile: Tile) -> nx.Graph[int]:
    """The graph that the shifts induce on a tile."""
    edges = [np.zeros((2, 0), np.intp)]
    for step in lattice.steps():
        ends = np.zeros((2, 1), np.intp)
        for fold, move in zip(tile, step, strict=True):
            ends = (ends[:, :, None] * fold.size + np.array(fold.links[move])[:, None]).reshape(
                2, -1
            )
        edges.append(ends)
    sources, targets = np.concatenate(edges, axis=1)
    return graphs.graph_of(_size(tile), sources[sources < targets], targets[sources < targets])


def _window(lattice: Lattice) -> Lattice:
    """A corner of the lattice small enough to search: what it needs, the whole needs too."""
    shape = list(lattice.shape)
    while math.prod(shape) > WINDOW_SITES:
        longest = shape.index(max(shape))
        shape[longest] = min(shape[longest] - 1, WINDOW_SITES)
    if tuple(shape) == lattice.shape:
        return lattice
    wraps = (w and n == m for w, n, m in zip(lattice.periodic, shape, lattice.shape, strict=True))
    return Lattice(tuple(shape), tuple(lattice.steps()), tuple(wraps))


def _lower_bounds(lattice: Lattice) -> Iterator[tuple[int, str]]:
    """Numbers of colours that the lattice cannot do with fewer than, each with its reason."""
    steps = set(lattice.steps())
    around = np.array([(0,) * len(lattice.shape), *sorted(steps)])
    graph: nx.Graph[int] = nx.empty_graph(len(around))
    graph.add_edges_from(
        (a, b)
        for a, b in itertools.combinations(graph, 2)
        if lattice.shortest((around[a] - around[b]).tolist()) in steps
    )
    cliques = graphs.cliques(graph)
    yield graphs.clique_bound(len(cliques[0]))
    if all(lattice.periodic) and _has_odd_cycle(lattice):
        yield 3, "a cycle has odd length"
    rings = np.flatnonzero(lattice.periodic).tolist()
    for number in range(1, len(rings) + 1):
        for axes, clique in itertools.product(itertools.combinations(rings, number), cliques[:8]):
            # Slide the clique round these axes. If it covers each site that it reaches equally
            # often, then one colour, which it holds at most once, fills only so many of them.
            across = np.delete(around[clique], axes, axis=1).tolist()
            covers = {across.count(layer) for layer in across}
            if len(covers) == 1:
                places, cover = math.prod(lattice.shape[axis] for axis in axes), covers.pop()
                sites, most = places * len(clique) // cover, places // cover
                yield -(-sites // most), f"one colour can fill at most {most} of {sites} sites"


def _has_odd_cycle(torus: Lattice) -> bool:
    """Whether an odd number of steps can return to the start: Euclid's algorithm on each axis."""
    walks = [[*step, 1] for step in torus.steps()]  # a displacement, and the steps that it takes
    walks += [[*lap, 0] for lap in np.diag(torus.shape).tolist()]
    for axis in range(len(torus.shape)):
        while len(moving := sorted((w for w in walks if w[axis]), key=lambda w: abs(w[axis]))) > 1:
            for walk in moving[1:]:
                times = walk[axis] // moving[0][axis]
                walk[:] = [a - times * b for a, b in zip(walk, moving[0], strict=True)]
        walks = [walk for walk in walks if not walk[axis]]
    return any(walk[-1] % 2 for walk in walks)
