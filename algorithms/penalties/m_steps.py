"""A roughness penalty on the array: its value, and the M-step at every site (O'Sullivan, eq. 30).

A site maximises `c log x - b x - a g(x; neighbours)`, where a is the weight and g is eq. 26.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

import dapsim as dap
from dapsim.algorithms import penalties
from dapsim.algorithms.penalties.differentiation import Leaf, Term, slope_of, value_of
from dapsim.algorithms.penalties.neighbors import (
    Colors,
    Link,
    Neighbors,
    color_shifts,
    load_colors,
    shifts_on,
)
from dapsim.algorithms.penalties.stacking import CUBES, Stacking
from dapsim.algorithms.sums import total

SiteRule = Callable[[dap.Plane, dap.Plane, dap.Plane], dap.Plane]  # (x, c, b) -> each best x


def positive_root(a: dap.Operand, b: dap.Plane, c: dap.Plane) -> dap.Plane:
    """The root of `a x^2 + b x = c` for a, c >= 0, in whichever form does not cancel."""
    half = b / 2
    spread = abs(half) + dap.sqrt(half * half + a * c)
    return dap.where(b > 0, c, spread) / dap.where(b > 0, spread, a)


def wright_omega(z: dap.Plane) -> dap.Plane:
    """The root of `w + log w = z` for z >= 1: a guess good to 1%, and Newton's method."""
    w = z - 3.9 * (z - 1) / (z + 6.875)
    for _ in range(3 if z.dtype == dap.float64 else 1):
        w = w * ((1 + z - dap.log(w)) / (1 + w))
    return w


@dataclass(frozen=True)
class Roughness:
    """Any penalty, from its discrepancy alone. Those below have their M-steps in closed form."""

    neighbors: Neighbors
    colors: Colors
    weight: dap.Plane
    stiffness: dap.Plane  # the weight times the sum of a site's neighbours' shift weights
    delta: dap.Plane | None
    h: penalties.Discrepancy
    both_ways: bool
    newton_steps: int

    def roughness(self, x: dap.Plane) -> dap.Plane:
        """Eq. 7, without the weight."""
        return self.neighbors.sum_edges(lambda link: _plane(self._edge(link, Leaf(x), x), x))

    def value(self, x: dap.Plane) -> dap.Plane:
        return self.weight * self.roughness(x)

    def rule(self, x: dap.Plane) -> SiteRule:
        return self.maximize

    def _edge(self, link: Link, site: Leaf, x: dap.Plane) -> Term:
        """What one neighbour adds to eq. 26."""
        other = Leaf(self.neighbors.at(link, x))
        delta = () if self.delta is None else (Leaf(self.delta),)
        first, second = (site, other) if link.forward else (other, site)
        term: Term = self.h(first, second, *delta)
        return term + self.h(second, first, *delta) if self.both_ways else term

    def g(self, site: dap.Plane, x: dap.Plane, *orders: int) -> list[dap.Plane]:
        """Eq. 26's derivatives of these orders, for sites at `site` whose neighbours are at x."""
        variable = Leaf(site, slope=1)
        sums: list[list[dap.Plane]] = [[] for _ in orders]
        for link in self.neighbors.links():
            terms = [self._edge(link, variable, x)]
            while len(terms) <= max(orders):
                terms.append(slope_of(terms[-1]))
            for parts, order in zip(sums, orders, strict=True):
                part = self.neighbors.where(link, _plane(terms[order], x), 0)
                parts.append(self.neighbors.weighted(link, part))
        return [total(parts) for parts in sums]

    def maximize(self, x: dap.Plane, c: dap.Plane, b: dap.Plane) -> dap.Plane:
        """Newton's method, inside a bracket that only shrinks.

        The best x lies among the neighbours and the unpenalized c / b. Where h is nearly straight
        a step can overshoot. Then the next try is the step from the bracket's other end, or else
        a neighbour, since h bends most there, or else the middle.
        """
        around = self.neighbors
        others = [around.where(link, around.at(link, x), x) for link in around.links()]
        ends = [x, dap.where(b > 0, c / b, x), *others]
        least = dap.maximum(reduce(dap.minimum, ends), x * x.dtype.epsilon**2)
        low, high = dap.variable(least / 2), dap.variable(reduce(dap.maximum, ends) * 2)
        site, from_low, from_high = dap.variable(x), dap.variable(low), dap.variable(high)
        for _ in dap.loop(self.newton_steps):
            rising, step = self._newton(site, x, c, b)
            step = dap.maximum(step, least)
            low[rising], from_low[rising] = site, step
            high[~rising], from_high[~rising] = site, step
            best = (low + high) / 2
            for guess in (*others, dap.where(rising, from_high, from_low)):
                best = dap.where((low < guess) & (guess < high), guess, best)
            site.set(dap.where(dap.where(rising, step < high, step > low), step, best))
        return self._better(site, x, c, b)

    def approach(self, x: dap.Plane, c: dap.Plane, b: dap.Plane) -> dap.Plane:
        """One cheap step toward the best x, for a schedule that checks the objective itself.

        Each edge becomes the parabola about its neighbour that has h's slope at x. So the step is
        0 only at the best x. For Huber and log cosh the parabola lies above h: it cannot overshoot.
        """
        around, least, springs, pulls = self.neighbors, penalties.CHORD * x, [], []
        for link in around.links():
            other = around.at(link, x)
            site = dap.where(abs(x - other) < least, other + least, x)
            slope = _plane(slope_of(self._edge(link, Leaf(site, slope=1), x)), x)
            spring = around.where(link, dap.maximum(slope / (site - other), 0), 0)
            springs.append(around.weighted(link, spring))
            pulls.append(springs[-1] * other)
        stiffness = dap.maximum(self.weight * total(springs), x.dtype.tiny)
        return positive_root(stiffness, b - self.weight * total(pulls), c)

    def _newton(
        self, site: dap.Plane, x: dap.Plane, c: dap.Plane, b: dap.Plane
    ) -> tuple[dap.Plane, dap.Plane]:
        """Whether the best x is above `site`, and a step toward it that keeps `c log x` exact.

        Going down, g's slope is taken as linear in 1 / x, so that a wall at 0 is not jumped.
        """
        slope, curvature = self.g(site, x, 1, 2)
        pull, bend = b + self.weight * slope, self.weight * dap.maximum(curvature, 0)
        rising, spring = c > site * pull, bend * site
        up, down = positive_root(bend, pull - spring, c), (c + spring * site) / (pull + spring)
        return rising, dap.where(rising, up, down)

    def _better(self, new: dap.Plane, x: dap.Plane, c: dap.Plane, b: dap.Plane) -> dap.Plane:
        """Keep x where `new` is worse by more than rounding, so that any h is monotone."""
        [before], [after] = self.g(x, x, 0), self.g(new, x, 0)
        gain = c * dap.log(new / x) - b * (new - x) - self.weight * (after - before)
        rounding = 16 * x.dtype.epsilon * (c + b * x + self.weight * before)
        return dap.where(gain < -rounding, x, new)


def _plane(term: Term, like: dap.Plane) -> dap.Plane:
    return dap.full(like.shape, value_of(term), like.dtype)


@dataclass(frozen=True)
class Quadratic(Roughness):
    """`(x - n)^2` for each edge."""

    def maximize(self, x: dap.Plane, c: dap.Plane, b: dap.Plane) -> dap.Plane:
        return quadratic_update(c, b, self.stiffness, self.weight * self.neighbors.sum(x))


def quadratic_update(c: dap.Plane, b: dap.Plane, weights: dap.Plane, pull: dap.Plane) -> dap.Plane:
    """The best x under `sum w (x - n)^2`, given `weights = sum w` and `pull = sum w n`."""
    return positive_root(2 * weights, b - 2 * pull, c)


@dataclass(frozen=True)
class Divergence(Roughness):
    """`(x - n)(log x - log n)` for each edge: eq. 13."""

    def roughness(self, x: dap.Plane) -> dap.Plane:
        at, logs = self.neighbors.at, dap.log(x)
        return self.neighbors.sum_edges(lambda k: (x - at(k, x)) * (logs - at(k, logs)))

    def maximize(self, x: dap.Plane, c: dap.Plane, b: dap.Plane) -> dap.Plane:
        inverse = 1 / self.stiffness
        A = (c + self.weight * self.neighbors.sum(x)) * inverse
        B = (b - self.weight * self.neighbors.sum(dap.log(x))) * inverse + 1
        return A / wright_omega(B + dap.log(A))


@dataclass(frozen=True)
class Good(Roughness):
    """`4 (sqrt x - sqrt n)^2` for each edge: eq. 36."""

    def roughness(self, x: dap.Plane) -> dap.Plane:
        roots = dap.sqrt(x)
        return 4 * self.neighbors.sum_edges(lambda k: (roots - self.neighbors.at(k, roots)) ** 2)

    def maximize(self, x: dap.Plane, c: dap.Plane, b: dap.Plane) -> dap.Plane:
        pull = self.weight * self.neighbors.sum(dap.sqrt(x))
        return positive_root(b + 4 * self.stiffness, -4 * pull, c) ** 2


@dataclass(frozen=True)
class ItakuraSaito(Roughness):
    """`x / n + n / x - 2` for each edge: eq. 6 both ways, in which the logs cancel."""

    def roughness(self, x: dap.Plane) -> dap.Plane:
        def edge(link: Link) -> dap.Plane:
            other = self.neighbors.at(link, x)
            step = x - other
            return step / x * (step / other)

        return self.neighbors.sum_edges(edge)

    def maximize(self, x: dap.Plane, c: dap.Plane, b: dap.Plane) -> dap.Plane:
        around = self.neighbors.sum
        return positive_root(b + self.weight * around(1 / x), -c, self.weight * around(x))


_CLOSED_FORMS: dict[tuple[Any, bool], type[Roughness]] = {
    (penalties.least_squares, False): Quadratic,
    (penalties.i_divergence, True): Divergence,
    (penalties.good, False): Good,
    (penalties.itakura_saito, True): ItakuraSaito,
}


def load_roughness(
    array: dap.Array,
    shape: tuple[int, ...],
    term: penalties.WeightedPenalty,
    dtype: dap.DType,
    valid: NDArray[np.bool_] | None = None,
    stacking: Stacking = CUBES,
) -> Roughness:
    """For a user's image of `shape`. Sites outside `valid` drop out of the penalty."""

    def held(shift: penalties.Shift) -> penalties.Shift:
        if np.ndim(weight := shift.weight):
            weight = array.load(stacking.held_image(weight), dtype, "shift weights")
        return penalties.Shift(stacking.held(shift.offset), weight)

    penalty = term.penalty
    shifts = shifts_on(penalty, shape, term.periodic, stacking.spacing)
    coloring = color_shifts(shape, tuple(shift.offset for shift in shifts), term.periodic)
    mask = None if valid is None else array.load(stacking.held_image(valid), name="valid pixels")
    neighbors = Neighbors(tuple(map(held, shifts)), term.periodic, mask)
    weight = array.load(term.weight, dtype, "weight")
    return _CLOSED_FORMS.get((penalty.h, penalty.both_ways), Roughness)(
        neighbors,
        load_colors(array, coloring, valid, stacking),
        weight,
        _stiffness(neighbors, weight, stacking.held(shape)),
        array.load(term.delta, dtype, "delta") if penalty.takes_delta and term.delta else None,
        penalty.h,
        penalty.both_ways,
        penalty.newton_steps,
    )


@dap.program
def _stiffness(neighbors: Neighbors, weight: dap.Plane, shape: tuple[int, ...]) -> dap.Plane:
    with dap.section("set-up"):
        # Never quite 0, so that a site with no neighbours gets its unpenalized update.
        count = neighbors.sum(dap.full(shape, 1, weight.dtype))
        return weight * dap.maximum(count, weight.dtype.epsilon**2)
