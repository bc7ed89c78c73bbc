"""Colouring a graph whose nodes are 0 to n - 1: a greedy start, then an exact search."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from dapsim.algorithms.coloring.lattice import Coloring, Colors

# Effort is counted in steps, never in seconds, so that every host finds the same colouring.
SEARCH_STEPS = 20_000
MAX_SEARCHED = 4096  # nodes
MAX_CLIQUES = 2000


@dataclass(frozen=True)
class Search:
    """The end of a search. No colours and `exhausted` together prove that there are none."""

    colors: Colors | None
    exhausted: bool
    steps: int


def graph_of(size: int, sources: NDArray[np.intp], targets: NDArray[np.intp]) -> nx.Graph[int]:
    graph: nx.Graph[int] = nx.empty_graph(size)
    graph.add_edges_from(zip(sources.tolist(), targets.tolist(), strict=True))
    return graph


def count(colors: Colors) -> int:
    return int(colors.max()) + 1


def greedy(graph: nx.Graph[int]) -> Colors:
    found = nx.greedy_color(graph, "smallest_last")
    return _packed([found[node] for node in graph])


def cliques(graph: nx.Graph[int]) -> list[list[int]]:
    """Maximal cliques, largest first; only some of them where there are very many."""
    return sorted(islice(nx.find_cliques(graph), MAX_CLIQUES), key=len, reverse=True)


def clique_bound(size: int) -> tuple[int, str]:
    return size, f"{size} sites are all neighbours" if size > 1 else "no site has a neighbour"


def color_graph(graph: nx.Graph[int]) -> Coloring:
    """The best colouring found, with the best lower bound found."""
    if nx.is_bipartite(graph):
        sides = nx.bipartite.color(graph)
        colors = _packed([sides[node] for node in graph])
        return Coloring(colors, count(colors), *clique_bound(count(colors)))
    busiest = max(graph, key=lambda node: len(graph[node]))
    nearby = graph if len(graph) <= MAX_SEARCHED else nx.ego_graph(graph, busiest, 2)
    bound, reason = max(clique_bound(len(cliques(nearby)[0])), (3, "a cycle has odd length"))
    colors = greedy(graph)
    while count(colors) > bound and len(graph) <= MAX_SEARCHED:
        fewer = search(graph, count(colors) - 1, SEARCH_STEPS)
        if fewer.colors is None:
            if fewer.exhausted:
                bound, reason = count(colors), f"a full search finds none with {count(colors) - 1}"
            break
        colors = fewer.colors
    return Coloring(colors, count(colors), bound, reason)


def search(graph: nx.Graph[int], palette: int, steps: int) -> Search:
    """Look for a colouring with `palette` colours by backtracking, most constrained node first."""
    neighbors = [list(graph[node]) for node in graph]
    colors = [-1] * len(graph)
    barred = [0] * len(graph)  # for each node, a bit for each colour among its neighbours
    urgency = np.array([len(others) for others in neighbors])  # degree breaks ties
    unit = int(urgency.max()) + 1
    settled = unit * (palette + 2)
    trail: list[tuple[int, int, list[int]]] = []
    node, first, used = int(urgency.argmax()), 0, 0
    for step in range(steps):
        # Unused colours are interchangeable, so only one of them is tried.
        choices = range(first, min(used + 1, palette))
        color = next((c for c in choices if not barred[node] >> c & 1), None)
        if color is not None:
            touched = [n for n in neighbors[node] if colors[n] < 0 and not barred[n] >> color & 1]
            trail.append((node, used, touched))
            colors[node], used, sign = color, max(used, color + 1), 1
        elif trail:
            node, used, touched = trail.pop()
            color, colors[node], sign = colors[node], -1, -1
        else:
            return Search(None, True, step)
        if len(trail) == len(graph):
            return Search(_packed(colors), False, step)
        urgency[node] -= sign * settled
        for other in touched:
            barred[other] ^= 1 << color
            urgency[other] += sign * unit
        node, first = (int(urgency.argmax()), 0) if sign > 0 else (node, color + 1)
    return Search(None, False, steps)


def _packed(colors: list[int]) -> Colors:
    return np.array(colors, np.min_scalar_type(max(colors)))
