"""The weak membrane and the weak plate in float64, as sparse matrices."""

from __future__ import annotations

import itertools
import math
from functools import reduce

import numpy as np
from scipy import sparse, special

from dapsim.algorithms.coloring import color_lattice
from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties import LINE_STREAMS, MAX_LOG_ODDS, PIXEL_STREAM
from dapsim.algorithms.penalties.stacking import CUBES, Stacking
from dapsim.algorithms.problem import Floats
from dapsim.algorithms.reference.random import uniforms
from dapsim.algorithms.reference.roughness import Mask, SiteRule, positive_root

Term = list[tuple[float, sparse.csr_array]]  # differences, each with the factor of its square


class Weak:
    """The terms are `d = gather @ (differences @ x) ** 2`, one for each line variable."""

    def __init__(self, shape: tuple[int, ...], method: Method, stacking: Stacking = CUBES) -> None:
        assert method.weight and method.break_cost
        self.shape, self.method, self.stacking = shape, method, stacking
        self.weight, self.break_cost = method.weight, method.break_cost
        terms, neighbors = _model(method, shape, stacking.spacing)
        self.coloring = color_lattice(shape, neighbors, method.periodic)
        self.line_kinds = len(terms)
        self.differences = sparse.vstack([rows for term in terms for _, rows in term], "csr")
        sites = sparse.eye_array(math.prod(shape))
        gathers = [sparse.hstack([times * sites for times, _ in term]) for term in terms]
        self.gather = sparse.block_diag(gathers, "csr")
        self.present = method.periodic | (self.gather @ abs(self.differences).sum(axis=1) > 0)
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
        kinds = np.moveaxis(lines.reshape(-1, *self.shape), 0, -3)
        return kinds, np.minimum(self.strain(x), self.break_cost).sum()

    def rule(self, x: Floats, beta: float, draw: int | None = None) -> SiteRule:
        whole = special.expit(-self.log_odds(x, beta))
        if draw is not None:
            drawn = np.ravel([self._uniforms(draw, stream) for stream in LINE_STREAMS])
            whole = np.heaviside(whole - drawn[: whole.size], 0)
            chances = self._uniforms(draw, PIXEL_STREAM)
        springs = self.gather.T @ (self.weight * whole)
        stiffness = np.asarray(self.squares.T @ springs).reshape(self.shape)

        def update(x: Floats, c: Floats, b: Floats, sites: Mask) -> Floats:
            held = np.where(sites, 0, x).ravel()  # no difference holds two of these sites
            force = (self.differences.T @ (springs * (self.differences @ held))).reshape(self.shape)
            square, linear = stiffness[sites], (b + 2 * force)[sites]
            if draw is None:
                return positive_root(2 * square, linear, c[sites])
            return _metropolis(x[sites], square, linear, c[sites], beta, chances[:, sites])

        return update

    def _uniforms(self, draw: int, stream: int) -> Floats:
        """The array numbers its sites in the order in which it holds them."""
        held, bits = self.stacking.held(self.shape), max(self.method.float_bits, 24)
        pair = uniforms(held, self.method.seed, draw, stream, bits)
        return np.array([self.stacking.user_image(each) for each in pair])


def _model(
    method: Method, shape: tuple[int, ...], spacing: float
) -> tuple[list[Term], list[tuple[int, ...]]]:
    """Lee's eq. 4 or 5: a term for each kind of line, and the offsets of a pixel's neighbours."""
    axes = [1, 2, 0] if len(shape) == 3 else [0, 1]

    def derivative(*along: int) -> tuple[float, sparse.csr_array]:
        factors = [_difference(along.count(k), n, method.periodic) for k, n in enumerate(shape)]
        per_pixel = spacing ** (-2 * along.count(0)) if len(shape) == 3 else 1
        return len(set(along)) * per_pixel, reduce(lambda a, b: sparse.kron(a, b, "csr"), factors)

    order = 1 if method.penalty == "weak-membrane" else 2
    around = itertools.product(range(-order, order + 1), repeat=len(shape))
    neighbors = [offset for offset in around if 0 < sum(map(abs, offset)) <= order]
    derivatives = [derivative(*k) for k in itertools.combinations_with_replacement(axes, order)]
    return [[each] for each in derivatives] if order == 1 else [derivatives], neighbors


def _difference(order: int, length: int, periodic: bool) -> sparse.csr_array:
    """Along one axis: x itself, `x[i+1] - x[i]`, or `x[i+1] - 2 x[i] + x[i-1]`.

    A row that would reach past a free boundary is 0.
    """
    steps, coefficients = [([0], [1]), ([1, 0], [1, -1]), ([1, 0, -1], [1, -2, 1])][order]
    sites = np.arange(length) if periodic else np.arange(-min(steps), length - max(steps))
    places = np.repeat(sites, len(steps)), np.add.outer(sites, steps).ravel() % length
    entries: Floats = np.tile(np.array(coefficients, float), sites.size)
    return sparse.csr_array((entries, places), shape=(length, length))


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
