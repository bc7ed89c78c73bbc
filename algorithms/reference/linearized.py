"""Second derivatives in float64: a penalty's Hessian, and GEM's convergence factor (eq. 32)."""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse

from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Floats, Problem
from dapsim.algorithms.reference.gem import Counts
from dapsim.algorithms.reference.roughness import Roughness

DIFFERENCE = 2.0**-13  # the relative step of second differences: the fourth root of rounding


def hessian(prior: Roughness, x: Floats) -> sparse.csr_array:
    """Eq. 16, without the weight, by numerical differences of h."""
    first, second, h = prior.first, prior.second, prior.h
    u, v = x.flat[first], x.flat[second]
    du, dv = (np.minimum(DIFFERENCE * np.maximum(u, v), site / 64) for site in (u, v))
    uu = (h(u + du, v) - 2 * h(u, v) + h(u - du, v)) / du**2
    vv = (h(u, v + dv) - 2 * h(u, v) + h(u, v - dv)) / dv**2
    uv = sum(i * j * h(u + i * du, v + j * dv) for i in (1, -1) for j in (1, -1)) / (4 * du * dv)
    places = np.concatenate([(first, first), (second, second), (first, second), (second, first)], 1)
    entries = np.concatenate([uu, vv, uv, uv]) * np.tile(prior.weights, 4)
    return sparse.csr_array((entries, tuple(places)), shape=(x.size, x.size))


def convergence_factor(
    problem: Problem, method: Method, prior: Roughness | None, limit: Floats
) -> float:
    """The spectral radius of eq. 32 at GEM's limit.

    An iteration solves G(x, x') = 0 for the new image x, given the old x'. Here G is the paper's
    times x, `c - x (b + weight g')`, which has the same factor and also holds where x is 0.
    """
    counts, shape = Counts(problem), limit.shape
    x, mean, b = limit.ravel(), counts.mean(limit), counts.b.ravel()
    ratio = np.divide(counts.y, mean, out=np.zeros_like(mean), where=counts.y > 0)
    bend = (
        np.divide(ratio, mean, out=np.zeros_like(mean), where=counts.y > 0) * counts.efficiency**2
    )
    pixels = (np.eye(1, x.size, k).reshape(shape) for k in range(x.size))
    fisher = np.array([counts.system.back(bend * counts.system.forward(e)).ravel() for e in pixels])

    # The derivatives of G through the E-step, through a site's neighbours, and through the site.
    e_step = np.diag(counts.system.back(counts.efficiency * ratio).ravel()) - x[:, None] * fisher
    neighbors, own, colors = np.zeros_like(fisher), -b, np.zeros(x.size, int)
    if prior:
        positive = np.maximum(x, DIFFERENCE**2 * x.mean())
        neighbors = -prior.weight * positive[:, None] * hessian(prior, positive).toarray()
        own = own - prior.weight * prior.gradient(positive) + neighbors.diagonal()
        np.fill_diagonal(neighbors, 0)
        colors = prior.coloring.colors.ravel().astype(int)

    # A site sees the new values of earlier colours: always as neighbours, and in a fresh E-step.
    fresh = neighbors + e_step if method.schedule == "per-color" else neighbors
    earlier = fresh * (colors[:, None] > colors)
    moving = np.ix_(own != 0, own != 0)
    new, old = (np.diag(own) + earlier)[moving], (e_step + neighbors - earlier)[moving]
    return float(abs(linalg.eigvals(np.linalg.solve(new, old), overwrite_a=True)).max())
