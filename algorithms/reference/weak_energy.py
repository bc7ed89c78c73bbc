"""The weak membrane and the weak plate in float64, as sparse matrices."""

from __future__ import annotations

import numpy as np
from scipy import sparse, special

from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties.weak_terms import (
    LINE_STREAM,
    MAX_LOG_ODDS,
    PIXEL_STREAM,
    Difference,
    color_terms,
    terms_of,
)
from dapsim.algorithms.problem import Floats
from dapsim.algorithms.reference.random import uniforms
from dapsim.algorithms.reference.roughness import Mask, SiteRule, positive_root


class Weak:
    """The terms are `d = gather @ (differences @ x) ** 2`, one for each line variable."""

    def __init__(self, shape: tuple[int, int], method: Method) -> None:
        assert method.weight and method.break_cost
        self.shape, self.method = shape, method
        self.weight, self.break_cost = method.weight, method.break_cost
        self.coloring = color_terms(str(method.penalty), shape, method.periodic)
        self.terms = terms_of(str(method.penalty), shape, method.periodic)
        blocks = [[_matrices(d, shape, method.periodic) for d in term] for term in self.terms]
        self.differences = sparse.vstack([rows for term in blocks for rows, _ in term], "csr")
        gathers = [sparse.hstack([gather for _, gather in term]) for term in blocks]
        self.gather = sparse.block_diag(gathers, "csr")
        self.present = self.gather.sum(axis=1) > 0
        self.squares = self.differences.power(2)

    def strain(self, x: Floats) -> Floats:
        return np.asarray(self.weight * (self.gather @ (self.differences @ x.ravel()) ** 2))

    def log_odds(self, x: Floats, beta: float) -> Floats:
        return np.clip(beta * (self.strain(x) - self.break_cost), -MAX_LOG_ODDS, MAX_LOG_ODDS)

    def value(self, x: Floats, beta: float, draw: int | None = None) -> float:
        """The free energy, less that of a flat image."""
        u, a = beta * self.strain(x), beta * self.break_cost
        near = np.log1p(special.expit(a) * np.expm1(-np.minimum(u, 1)))
        far = np.logaddexp(-u, -a) - np.logaddexp(0, -a)
        return -float(np.sum(np.where(u < 1, near, far))) / beta

    def read_lines(self, x: Floats, beta: float) -> tuple[Floats, float]:
        lines = self.present * special.expit(self.log_odds(x, beta))
        return lines.reshape(-1, *self.shape), np.minimum(self.strain(x), self.break_cost).sum()

    def rule(self, x: Floats, beta: float, draw: int | None = None) -> SiteRule:
        whole = special.expit(-self.log_odds(x, beta))
        if draw is not None:
            whole = np.heaviside(whole - self._uniforms(draw, LINE_STREAM).flat[: whole.size], 0)
            chances = self._uniforms(draw, PIXEL_STREAM)
        springs = self.gather.T @ (self.weight * whole)
        stiffness = (self.squares.T @ springs).reshape(self.shape)

        def update(x: Floats, c: Floats, b: Floats, sites: Mask) -> Floats:
            held = np.where(sites, 0, x).ravel()  # no difference holds two of these sites
            force = (self.differences.T @ (springs * (self.differences @ held))).reshape(self.shape)
            square, linear = stiffness[sites], (b + 2 * force)[sites]
            if draw is None:
                return positive_root(2 * square, linear, c[sites])
            return _metropolis(x[sites], square, linear, c[sites], beta, chances[:, sites])

        return update

    def _uniforms(self, draw: int, stream: int) -> Floats:
        return uniforms(self.shape, self.method.seed, draw, stream, max(self.method.precision, 24))


def _matrices(
    difference: Difference, shape: tuple[int, int], periodic: bool
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """A row for each site at which the difference fits, and the map from those rows to sites."""
    offsets, coefficients = zip(*difference.taps, strict=True)
    places = np.indices(shape).reshape(2, 1, -1) + np.transpose(offsets)[:, :, None]
    inside = ((places >= 0) & (places < np.reshape(shape, (2, 1, 1)))).all(axis=(0, 1))
    sites = np.flatnonzero(inside | periodic)
    pixels = np.ravel_multi_index(tuple(places[:, :, sites]), shape, mode="wrap")
    identity = sparse.eye_array(inside.size, format="csr")
    first, *others = (k * identity[each] for k, each in zip(coefficients, pixels, strict=True))
    return sparse.csr_array(sum(others, first)), sparse.csr_array(
        difference.times * identity[sites].T
    )


def _metropolis(
    x: Floats, square: Floats, linear: Floats, c: Floats, beta: float, chances: Floats
) -> Floats:
    """One step that keeps `exp(-beta (square x^2 + linear x - c log x))`, as in metropolis.py."""

    def log_weight(x: Floats) -> Floats:
        energy = square * x**2 + linear * x - c * np.log(x)
        step = (x - center) / scale
        return np.asarray(-beta * energy - special.log_expit(step) - special.log_expit(-step))

    with np.errstate(divide="ignore", invalid="ignore"):  # what is no number is never accepted
        center = positive_root(2 * square, linear, c + 1 / beta)
        sharpness = 1 + beta * (c + 2 * square * center**2)
        scale = center * np.sqrt((sharpness + 2) / 3) / sharpness
        proposal = center + scale * special.logit(chances[0])
        return np.where(np.log(chances[1]) < log_weight(proposal) - log_weight(x), proposal, x)
