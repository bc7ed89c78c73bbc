"""Lee's eqs. 4 and 5 written out, and the Gibbs distribution that they give a tiny image."""

import numpy as np

from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Identity, Problem


def terms(penalty, x, periodic=False):
    """d for each kind of line, over the last two axes of x. NaN where there is no line."""
    rows, cols = x.shape[-2:]
    around = [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2
    padded = np.pad(x, around, "wrap") if periodic else np.pad(x, around, constant_values=np.nan)

    def f(i, j):
        return padded[..., 1 + i : 1 + i + rows, 1 + j : 1 + j + cols]

    if penalty == "weak-membrane":
        return np.array([(f(1, 0) - x) ** 2, (f(0, 1) - x) ** 2])
    squares = [
        (f(1, 0) - 2 * x + f(-1, 0)) ** 2,
        2 * (f(1, 1) - f(1, 0) - f(0, 1) + x) ** 2,
        (f(0, 1) - 2 * x + f(0, -1)) ** 2,
    ]
    return np.where(np.isnan(squares).all(0), np.nan, np.nansum(squares, 0))[None]


def gibbs_frequencies(penalty, counts, sweeps, solver="array"):
    """How often each set of pixels is bright: by the sampler, exactly, and with no penalty."""
    counts, weight, cost, beta, bright = np.array(counts, float), 0.7, 1.5, 1.5, 2.0
    bits = 2 ** np.arange(counts.size).reshape(counts.shape)

    def tally(images, weights=None):
        cells = np.sum((images > bright) * bits, axis=(1, 2))
        found = np.bincount(cells, weights, 2**counts.size)
        return found / found.sum()

    # Gauss's rule on each side of the threshold, at every pixel.
    nodes, widths = np.polynomial.legendre.leggauss(12)
    spans = [(0, bright), (bright, 11)]
    levels = np.concatenate([(a + b + (b - a) * nodes) / 2 for a, b in spans])
    widths = np.concatenate([(b - a) * widths for a, b in spans])
    grid = np.indices((len(levels),) * counts.size).reshape(counts.size, -1).T
    x = levels[grid].reshape(-1, *counts.shape)
    alone = widths[grid].prod(1) * np.exp(-beta * np.sum(x - counts * np.log(x), axis=(1, 2)))
    each_state = np.exp(-beta * weight * terms(penalty, x)) + np.exp(-beta * cost)
    exact = alone * np.nanprod(each_state, axis=(0, 2, 3))

    images = []

    def keep(step):
        images.append(step.image())
        return len(images) == sweeps  # before the final descent

    schedule = {"beta_start": beta, "beta_end": beta, "iterations": 2 * sweeps}
    method = Method(penalty, weight, break_cost=cost, anneal="simulated", **schedule)
    reconstruct(Problem(Identity(counts.shape), counts), method, solver=solver, callback=keep)
    return tally(np.array(images)), tally(x, exact), tally(x, alone)
