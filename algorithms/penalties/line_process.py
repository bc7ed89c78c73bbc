"""The weak membrane and the weak plate on the array: line variables, energies and M-steps.

Given the line variables the prior is quadratic, so a pixel sees `S x^2 - 2 P x`, where S is its
stiffness and P is its neighbours' pull.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

import dapsim as dap
from dapsim.algorithms.penalties import LINE_STREAMS, MAX_LOG_ODDS, PIXEL_STREAM
from dapsim.algorithms.penalties.m_steps import SiteRule, quadratic_update
from dapsim.algorithms.penalties.metropolis import Metropolis
from dapsim.algorithms.penalties.neighbors import Colors, load_colors, moved
from dapsim.algorithms.penalties.stacking import CUBES, Stacking
from dapsim.algorithms.penalties.weak_terms import Difference, Term, color_terms, terms_of
from dapsim.algorithms.problem import Image
from dapsim.algorithms.sums import total, weighted, wide_sum


@dataclass(frozen=True)
class Weak:
    """A weak penalty, as GEM's prior. Its controls are beta and, to sample, a draw's number."""

    terms: tuple[Term, ...]
    periodic: bool
    colors: Colors
    weight: dap.Plane
    break_cost: dap.Plane
    seed: dap.Plane
    stacking: Stacking

    @property
    def line_kinds(self) -> int:
        return len(self.terms)

    def value(self, x: dap.Plane, beta: dap.Plane, draw: dap.Plane | None = None) -> dap.Plane:
        """The free energy, less that of a flat image, which could swamp it in a short word.

        For each line that is `-log(p exp(-u) + 1 - p) / beta`, where `u = beta weight d` and p is
        the chance that a line with d = 0 is whole.
        """
        p = 1 / (1 + _decay(beta * self.break_cost))
        second = p * (1 - p) / 2
        third = second * (1 - 2 * p) * (1 / 3)
        small = (96 * x.dtype.epsilon) ** (1 / 3)  # below it, the series' next term is rounding
        energies = []
        for term in self.terms:
            strain = self._strain(term, x)
            u = beta * strain
            corner = dap.log(p * (1 + _decay(beta * abs(strain - self.break_cost))))
            rounded = dap.minimum(strain, self.break_cost) - corner * (1 / beta)
            energies.append(dap.where(u < small, strain * (p - u * (second - u * third)), rounded))
        return wide_sum(total(energies))

    def rule(self, x: dap.Plane, beta: dap.Plane, draw: dap.Plane | None = None) -> SiteRule:
        """Set the line variables from x: to their means, or for a `draw`, at random."""
        with dap.section("line variables"):
            odds = [self._odds(term, x, beta) for term in self.terms]
            if draw is None:
                weights = [self.weight / (1 + each) for each in odds]
            else:
                pairs = (dap.random.bits(x.shape, self.seed, draw, k) for k in LINE_STREAMS)
                words = itertools.chain.from_iterable(pairs)
                weights = [
                    dap.where(dap.random.to_uniform(bits, x.dtype) * (1 + each) < 1, self.weight, 0)
                    for each, bits in zip(odds, words, strict=False)
                ]
            springs = self._springs(weights)
            stiffness = total(self._spread(d, weight, power=2) for d, weight in springs)

        def pull(x: dap.Plane) -> dap.Plane:
            forces = (self._spread(d, weight * self._apply(d, x)) for d, weight in springs)
            return stiffness * x - total(forces)

        if draw is None:
            return lambda x, c, b: quadratic_update(c, b, stiffness, pull(x))
        step = Metropolis.of(dap.random.bits(x.shape, self.seed, draw, PIXEL_STREAM), beta, x.dtype)
        return lambda x, c, b: step.move(x, c, b - 2 * pull(x), stiffness)

    def read_lines(self, x: dap.Plane, beta: float) -> tuple[Image, float]:
        """The line variables' means, and the penalty with the broken parabola."""
        lines, penalty = self._lines(x, beta)
        kinds = [self.stacking.user_image(kind.read()) for kind in lines]
        return np.stack(kinds, axis=-3), float(penalty)

    @dap.program
    @dap.section("line variables")
    def _lines(self, x: dap.Plane, beta: dap.Plane) -> tuple[list[dap.Plane], dap.Plane]:
        odds = [self._where_present(term, self._odds(term, x, beta)) for term in self.terms]
        broken = (dap.minimum(self._strain(term, x), self.break_cost) for term in self.terms)
        return [each / (1 + each) for each in odds], wide_sum(total(broken))

    def _strain(self, term: Term, x: dap.Plane) -> dap.Plane:
        """`weight * d`: what the term costs while it is whole."""
        squares = (
            weighted(d.times, self._where_present([d], self._apply(d, x) ** 2)) for d in term
        )
        return self.weight * total(squares)

    def _odds(self, term: Term, x: dap.Plane, beta: dap.Plane) -> dap.Plane:
        """`z / (1 - z)`, where z is the chance that the line is broken."""
        log_odds = beta * (self._strain(term, x) - self.break_cost)
        return dap.exp(dap.clip(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS))

    def _springs(self, weights: Sequence[dap.Plane]) -> list[tuple[Difference, dap.Plane]]:
        """Each difference, with the weight of its square at every site."""
        return [
            (difference, self._where_present([difference], weighted(difference.times, weight)))
            for term, weight in zip(self.terms, weights, strict=True)
            for difference in term
        ]

    def _apply(self, difference: Difference, x: dap.Plane) -> dap.Plane:
        return _combine((k, moved(x, offset, self.periodic)) for offset, k in difference.taps)

    def _spread(self, difference: Difference, plane: dap.Plane, power: int = 1) -> dap.Plane:
        """The transpose of `_apply`, with the coefficients raised to `power`."""
        return _combine(
            (k**power, moved(plane, [-step for step in offset], self.periodic))
            for offset, k in difference.taps
        )

    def _where_present(self, differences: Sequence[Difference], plane: dap.Plane) -> dap.Plane:
        """0 at the sites where each of these differences reaches past a free boundary."""
        if self.periodic:
            return plane
        present = (_fits(difference, plane.shape) for difference in differences)
        return dap.where(reduce(operator.or_, present), plane, 0)


def _fits(difference: Difference, shape: tuple[int, ...]) -> dap.Plane:
    tests = []
    for axis, place in enumerate(dap.coordinates(shape)):
        steps = [offset[axis] for offset, _ in difference.taps]
        if min(steps) < 0:
            tests.append(place >= -min(steps))
        if max(steps) > 0:
            tests.append(place < shape[axis] - max(steps))
    return reduce(operator.and_, tests)


def _combine(taps: Iterable[tuple[int, dap.Plane]]) -> dap.Plane:
    """The sum of `k * plane`, with no machine multiplication by 1 or -1."""
    (k, plane), *others = taps
    result = weighted(k, plane)
    for k, plane in others:
        result = result - weighted(-k, plane) if k < 0 else result + weighted(k, plane)
    return result


def _decay(t: dap.Plane) -> dap.Plane:
    return dap.exp(-dap.minimum(t, MAX_LOG_ODDS))


def load_weak(
    array: dap.Array,
    shape: tuple[int, ...],
    dtype: dap.DType,
    *,
    model: str,
    periodic: bool,
    weight: float,
    break_cost: float,
    seed: int,
    stacking: Stacking = CUBES,
) -> Weak:
    return Weak(
        terms_of(model, shape, periodic, stacking),
        periodic,
        load_colors(array, color_terms(model, shape, periodic), stacking=stacking),
        array.load(weight, dtype, "weight"),
        array.load(break_cost, dtype, "break cost"),
        array.load(seed % 2**32, dap.uint32, "seed"),
        stacking,
    )
