"""Roughness penalties in float64, as lists of edges on a lattice of any dimension."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

from dapsim.algorithms import penalties
from dapsim.algorithms.coloring import Coloring, color_lattice, color_permutations
from dapsim.algorithms.method import Boundary, Method
from dapsim.algorithms.penalties import CHORD, Penalty
from dapsim.algorithms.problem import Floats, Indices
from dapsim.errors import InputError

Mask = NDArray[np.bool_]
Measure = Callable[[Any, Floats, Floats], Floats]  # of h, at sites and their neighbours
SiteRule = Callable[[Floats, Floats, Floats, Mask], Floats]  # (x, c, b, sites) -> their best x

DIFFERENCE = 2.0**-18  # the relative step of numerical derivatives, near the cube root of rounding
BISECTIONS = 44
ROUNDING = 2.0**-40  # relative, of a site's objective after that many


class Roughness:
    """The method's penalty: the sum over edges e of `weights[e] * h(x[first[e]], x[second[e]])`."""

    def __init__(
        self, shape: tuple[int, ...], method: Method, valid: Mask | None = None, spacing: float = 1
    ) -> None:
        """`spacing` is the distance between a volume's slices, in pixels."""
        assert method.roughness
        self.penalty, self.method, self.shape = method.roughness, method, shape
        pairs = list(_pairs(self.penalty, shape, method.periodic, spacing))
        if self.penalty.both_ways:
            pairs += [(second, first, weight) for first, second, weight in pairs]
        none = np.empty(0, np.intp)
        first = np.concatenate([none, *(first for first, _, _ in pairs)])
        second = np.concatenate([none, *(second for _, second, _ in pairs)])
        weights = np.concatenate([np.empty(0), *(weights for _, _, weights in pairs)])
        kept = slice(None) if valid is None else valid.flat[first] & valid.flat[second]
        self.first, self.second, self.weights = first[kept], second[kept], weights[kept]
        self.size = int(np.prod(shape))
        self.weight = method.weight or 0.0

    @cached_property
    def coloring(self) -> Coloring:
        if self.penalty.permutations is not None:
            return color_permutations(self.penalty.permutations)
        return color_lattice(self.shape, _offsets(self.penalty, self.shape), self.method.periodic)

    def h(self, x: Any, xi: Any) -> Any:
        return self.penalty.discrepancy(x, xi, self.method.delta)

    def roughness(self, x: NDArray[Any]) -> float:
        """Eq. 7, without the weight."""
        x = x.ravel()
        return float(np.sum(self.weights * self.h(x[self.first], x[self.second])))

    def value(self, x: Floats) -> float:
        return self.weight * self.roughness(x)

    def gradient(self, x: Floats) -> Floats:
        """The gradient of `roughness`, by numerical differences of h."""
        slopes = self._g(x.ravel(), np.ones(self.size, bool), _slope)
        return slopes(x.ravel()).reshape(x.shape)

    def _g(self, x: Floats, sites: Mask, measure: Measure) -> Callable[[Floats], Floats]:
        """Eq. 26 or its slope at these sites, as they move and their neighbours stay at x."""
        leaving, entering = sites[self.first], sites[self.second]
        start, ahead = self.first[leaving], x[self.second[leaving]]
        end, behind = self.second[entering], x[self.first[entering]]

        def g(moved: Floats) -> Floats:
            out = self.weights[leaving] * measure(self.h, moved[start], ahead)
            back = self.weights[entering] * measure(lambda t, n: self.h(n, t), moved[end], behind)
            return np.asarray(
                np.bincount(start, out, self.size) + np.bincount(end, back, self.size)
            )

        return g

    def rule(self, x: Floats) -> SiteRule:
        return self.maximize

    def maximize(self, x: Floats, c: Floats, b: Floats, sites: Mask) -> Floats:
        """Eq. 30 at some sites, no two of them neighbours."""
        solve = _CLOSED_FORMS.get((self.penalty.h, self.penalty.both_ways))
        x, chosen = x.ravel(), sites.ravel()
        if solve is None:
            return self._bisect(x, c.ravel(), b.ravel(), chosen)[chosen]
        links, c, b = self._links, c[sites], b[sites]
        with np.errstate(divide="ignore", invalid="ignore"):
            best = solve(c, b, lambda values: (links @ values)[chosen], x)
            return np.where(links.sum(axis=1)[chosen] > 0, best, c / b)

    def approach(self, x: Floats, c: Floats, b: Floats, sites: Mask) -> Floats:
        """Eq. 30 if it has a closed form, or else with parabolas that have h's slopes at x."""
        if (self.penalty.h, self.penalty.both_ways) in _CLOSED_FORMS:
            return self.maximize(x, c, b, sites)
        x, chosen = x.ravel(), sites.ravel()
        springs, pulls = (self.weight * self._g(x, chosen, k)(x)[chosen] for k in (_spring, _pull))
        return positive_root(np.maximum(springs, np.finfo(float).tiny), b[sites] - pulls, c[sites])

    @cached_property
    def _links(self) -> sparse.csr_array:
        """The weight times each pair of neighbours' shift weight."""
        shape = (self.size, self.size)
        links = sparse.csr_array((self.weight * self.weights, (self.first, self.second)), shape)
        return links if self.penalty.both_ways else (links + links.T).tocsr()

    def _bisect(self, x: Floats, c: Floats, b: Floats, sites: Mask) -> Floats:
        slopes = self._g(x, sites, _slope)
        unpenalized = np.divide(c, b, out=x.copy(), where=b > 0)
        low = np.full(self.size, x.min() * DIFFERENCE**2)
        high = np.full(self.size, max(x.max(), unpenalized.max()))
        for _ in range(BISECTIONS):
            middle = np.sqrt(low * high)
            if not np.isfinite(slope := slopes(middle)).all():
                raise InputError(f"{self.penalty.name} overflows on these pixels: rewrite h")
            rising = c / middle > b + self.weight * slope
            low, high = np.where(rising, middle, low), np.where(rising, high, middle)
        # Where h is not convex, the root may be a worse peak than the one that x is on.
        new, g = np.sqrt(low * high), self._g(x, sites, operator.call)
        gain = c * np.log(new / x) - b * (new - x) - self.weight * (g(new) - g(x))
        return np.where(gain < -ROUNDING * (c + b * x + self.weight * g(x)), x, new)


def _pairs(
    penalty: Penalty, shape: tuple[int, ...], periodic: bool, spacing: float
) -> Iterator[tuple[Indices, Indices, Floats]]:
    """For each shift: sites, where it takes them, and the weights of those edges."""
    sites = np.arange(np.prod(shape))
    if penalty.permutations is not None:
        weights = penalty.weights_for(len(penalty.permutations), shape)
        for permutation, weight in zip(penalty.permutations, weights, strict=True):
            if not np.array_equal(np.sort(np.ravel(permutation)), sites):
                raise InputError(f"a permutation must list each of 0 to {sites[-1]} exactly once")
            yield sites, np.ravel(permutation).astype(np.intp), np.full(shape, weight).ravel()
        return
    places, sides = np.array(np.unravel_index(sites, shape)), np.array(shape)[:, None]
    offsets = _offsets(penalty, shape)
    sides_in_pixels = [spacing, 1, 1] if len(shape) == 3 else 1
    for offset, weight in zip(offsets, penalty.weights_for(len(offsets), shape), strict=True):
        moved = places + np.array(offset)[:, None]
        inside = periodic | ((moved >= 0) & (moved < sides)).all(axis=0)
        others = np.ravel_multi_index(tuple(moved), shape, "wrap")
        joined = inside & (others != sites)  # round a torus, a shift may lead back to its site
        stretch = np.linalg.norm(np.multiply(offset, sides_in_pixels)) / np.linalg.norm(offset)
        yield sites[joined], others[joined], np.full(shape, weight / stretch**2).ravel()[joined]


def _offsets(penalty: Penalty, shape: tuple[int, ...]) -> list[list[int]]:
    """Eq. 7's shifts, with a step for every axis. By default, each axis has a shift of one site."""
    axes = range(len(shape))
    if penalty.shifts is None:
        return [[int(axis == moving) for axis in axes] for moving in axes]
    if len(longest := max(penalty.shifts, key=len)) > len(shape):
        raise InputError(f"shift {longest} has more axes than an image of {shape}")
    return [[*(0 for _ in axes), *shift][-len(shape) :] for shift in penalty.shifts]


def _slope(h: Callable[[Floats, Floats], Floats], site: Floats, other: Floats) -> Floats:
    """A central difference, whose step stays short of 0."""
    step = np.minimum(DIFFERENCE * np.maximum(site, other), site / 64)
    return np.asarray((h(site + step, other) - h(site - step, other)) / (2 * step))


def _spring(h: Callable[[Floats, Floats], Floats], site: Floats, other: Floats) -> Floats:
    """The slope over the distance from the neighbour."""
    site = np.where(abs(site - other) < CHORD * site, other + CHORD * site, site)
    return np.asarray(np.maximum(_slope(h, site, other) / (site - other), 0))


def _pull(h: Callable[[Floats, Floats], Floats], site: Floats, other: Floats) -> Floats:
    return _spring(h, site, other) * other


def positive_root(a: Floats, b: Floats, c: Floats) -> Floats:
    """The root of `a x^2 + b x = c` for a, c >= 0."""
    spread = np.abs(b) + np.sqrt(b**2 + 4 * a * c)
    return np.where(b > 0, 2 * c, spread) / np.where(b > 0, spread, 2 * a)


# The site updates. `around(v)` is the weight times the weighted sum of v over the neighbours.
Around = Callable[[Floats], Floats]


def _quadratic(c: Floats, b: Floats, around: Around, x: Floats) -> Floats:
    return positive_root(2 * around(np.ones_like(x)), b - 2 * around(x), c)


def _divergence(c: Floats, b: Floats, around: Around, x: Floats) -> Floats:
    stiffness = around(np.ones_like(x))
    A = (c + around(x)) / stiffness
    B = (b + around(1 - np.log(x))) / stiffness
    return np.asarray(A / special.wrightomega(B + np.log(A)))


def _good(c: Floats, b: Floats, around: Around, x: Floats) -> Floats:
    return positive_root(b + 4 * around(np.ones_like(x)), -4 * around(np.sqrt(x)), c) ** 2


def _itakura_saito(c: Floats, b: Floats, around: Around, x: Floats) -> Floats:
    return positive_root(b + around(1 / x), -c, around(x))


_CLOSED_FORMS: dict[tuple[Any, bool], Callable[[Floats, Floats, Around, Floats], Floats]] = {
    (penalties.least_squares, False): _quadratic,
    (penalties.i_divergence, True): _divergence,
    (penalties.good, False): _good,
    (penalties.itakura_saito, True): _itakura_saito,
}


def penalty_value(
    x: ArrayLike, penalty: str | Penalty, boundary: Boundary = "free", delta: float | None = None
) -> float:
    """A penalty's value for an image of any dimension. Least squares takes complex values too."""
    method = Method(penalty, boundary=boundary, delta=delta)
    if method.roughness is None:
        raise InputError(f"{penalty!r} is no roughness penalty: name one, or give a Penalty")
    values = np.atleast_1d(x) + np.float64(0)
    if np.iscomplexobj(values) and method.roughness.h is not penalties.least_squares:
        raise InputError("only least squares takes complex values: use it, or take magnitudes")
    with np.errstate(all="ignore"):
        total = Roughness(values.shape, method).roughness(values)
    if not np.isfinite(total):
        raise InputError(f"{method.roughness.name} is not finite here: give finite values above 0")
    return total
