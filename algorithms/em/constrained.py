"""GEM under B x = b, as a per-PE program (O'Sullivan, section V).

A colour that keeps B x fixed can never pass mass to another, so each iteration ends with a mixing
step in which all sites move at once. Every step is a Newton step along the constraints.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import dapsim as dap
from dapsim.algorithms.constraints import DEPENDENT, GROWTH, HALVINGS, INERTIA, SHRINK, Constraints
from dapsim.algorithms.em.background import with_smooth_background
from dapsim.algorithms.em.defaults import with_defaults
from dapsim.algorithms.em.gem import Gem, first_ratio
from dapsim.algorithms.em.likelihood import Emission
from dapsim.algorithms.em.priors import roughness_in_reference, roughness_on_array
from dapsim.algorithms.method import FLOOR, Method, SolverName
from dapsim.algorithms.penalties.convexity import check_convexity
from dapsim.algorithms.penalties.m_steps import Roughness
from dapsim.algorithms.problem import Floats, Problem, checked_image, nonnegative
from dapsim.algorithms.result import Result
from dapsim.algorithms.solve import Callback, Solver, Solvers

MAX_VIOLATION = 1e-4
SPAN = 2.0**-7


@dataclass(frozen=True)
class Rows:
    """B as a stack of planes, and b as a row."""

    planes: dap.Plane
    values: dap.Plane

    @dap.section("constraints")
    def spanned(self, scale: dap.Plane, v: dap.Plane) -> dap.Plane:
        """The part of v in the span of the planes `scale * B[i]`, by Gram and Schmidt's method."""
        basis = dap.variable(dap.zeros(self.planes.shape, v.dtype))
        rest = dap.variable(v)
        for i in dap.loop(self.planes.shape[0]):
            row = scale * self.planes[i]
            q = dap.variable(row)
            for j in dap.loop(i):
                q -= (q * basis[j]).sum() * basis[j]
            square = (q * q).sum()
            new = square > DEPENDENT**2 * (row * row).sum()
            basis[i] = unit = q * dap.where(new, 1 / dap.sqrt(square), 0)
            rest -= (rest * unit).sum() * unit
        return v - rest

    @dap.section("constraints")
    def restore(self, x: dap.Plane) -> dap.Plane:
        """Take back what rounding has added to B x, so that it cannot build up."""
        x = dap.variable(x)
        for i in dap.loop(self.planes.shape[0]):
            terms = x * self.planes[i]
            x += terms * ((self.values[0, i] - terms.sum()) / (terms * self.planes[i]).sum())
        return x.copy()


@dataclass(frozen=True)
class Surrogate:
    """`sum(c log x - b x) - weight * penalty`. Its derivatives are for relative changes of x."""

    c: dap.Plane
    b: dap.Plane
    prior: Roughness | None

    def slope(self, x: dap.Plane) -> dap.Plane:
        pull = self.b + self.prior.weight * self.prior.g(x, x, 1)[0] if self.prior else self.b
        return self.c - x * pull

    def curvature(self, x: dap.Plane) -> dap.Plane:
        own = self.c + INERTIA * dap.maximum(self.b.max(), self.c.sum() / x.sum()) * x
        if self.prior is None:
            return own
        # A difference, because the formula for g'' overflows at a faint pixel.
        [above], [below] = (self.prior.g(x * side, x, 1) for side in (1 + SPAN, 1 - SPAN))
        return own + self.prior.weight / (2 * SPAN) * x * dap.maximum(above - below, 0)

    def ascend(
        self, rows: Rows, x: dap.Plane, active: dap.Plane, reaction: dap.Plane
    ) -> tuple[dap.Plane, dap.Plane]:
        """Move the active sites uphill with B x fixed, and give the reaction, B' lambda, too.

        An earlier `reaction` tells which pixels are heading for 0: their steps are shortened.
        """
        slope = self.slope(x)
        scale = 1 / dap.sqrt(self.curvature(x) + abs(slope - x * reaction))
        moving = dap.where(active, scale, 0)
        resisted = rows.spanned(moving * x, moving * slope) / scale
        step = moving * scale * (slope - resisted)

        def rise(length: dap.Plane) -> dap.Plane:
            factor = 1 + length * step
            return (step * (self.slope(x * factor) / factor - resisted)).sum()

        # The surrogate is concave, so it has risen if its slopes halfway and at the end sum to 0.
        length = dap.variable(SHRINK / dap.maximum(-step.min(), SHRINK))
        end, risen = dap.variable(rise(length)), dap.variable(False)
        for _ in dap.loop(HALVINGS):
            halfway = rise(length / 2)
            risen.set(halfway + end >= 0)
            length.set(dap.where(risen, length, length / 2))
            end.set(halfway)
            dap.until(risen)
        return x + dap.where(risen, length, 0) * step * x, resisted / x


@dap.program(fixed=["mixing"])
def iteration(
    data: Emission,
    prior: Roughness | None,
    rows: Rows,
    mixing: bool,
    x: dap.Plane,
    ratio: dap.Plane,
    reaction: dap.Plane,
) -> tuple[dap.Plane, ...]:
    """The next image, ratio and reaction, the objective, and the relative change."""
    [counts] = data.subsets
    surrogate = Surrogate(counts.expect(x, ratio), counts.b, prior)
    new, reaction = dap.variable(x), dap.variable(reaction)
    colors = prior.colors.count if prior else 0
    with dap.section("M-step"):
        for color in dap.loop(colors + (mixing or not prior)):
            mixes = color == colors
            active = (prior.colors.plane == color) | mixes if prior else mixes
            moved, new_reaction = surrogate.ascend(rows, new.copy(), active, reaction.copy())
            new.set(dap.maximum(moved, data.floor))
            reaction.set(dap.where(mixes, new_reaction, reaction))
        new.set(dap.maximum(rows.restore(new), data.floor))
    ratio, likelihood = counts.fit(new)
    with dap.section("objective"):
        objective = likelihood - prior.value(new) if prior else likelihood
        change = dap.maximum(abs(new - x).max() / new.max(), GROWTH * (1 - x / new).max())
    return new.copy(), ratio, reaction.copy(), objective, change


class ConstrainedGem(Gem):
    """A constrained estimate in progress on the array, from a start that is feasible."""

    def __init__(
        self,
        problem: Problem,
        constraints: Constraints,
        method: Method,
        mixing: bool,
        array: dap.Array,
    ) -> None:
        shape, word = problem.system.image_shape, dap.dtype(f"float{method.precision}")
        prior = roughness_on_array(array, problem.system, method)
        super().__init__(array, problem, method, prior)
        # The constraints set the image's scale, whatever the counts suggest.
        floor = array.load(FLOOR * np.mean(np.asarray(method.initial)), word, "floor")
        self.data, self.x = (
            replace(self.data, floor=floor),
            array.load(np.asarray(method.initial), word, "image"),
        )
        self.ratio = first_ratio(self.data, self.x)
        rows = Rows(
            array.load(constraints.matrix.reshape(-1, *shape), word, "B"),
            array.load(constraints.values[None], word, "b"),
        )
        self._reaction = array.load(np.zeros(shape), word, "multipliers")
        self._constrained = iteration.bind(self.data, prior, rows, mixing)
        self.change = np.inf

    def step(self, *controls: Any) -> float:
        self.x, self.ratio, self._reaction, objective, change = self._constrained(
            self.x, self.ratio, self._reaction
        )
        self.change = float(change)
        return float(objective)


def reconstruct_constrained(
    problem: Problem,
    constraints: Constraints,
    method: Method | None = None,
    *,
    mixing: bool = True,
    array: dap.Array | None = None,
    solver: SolverName = "array",
    check: bool = False,
    callback: Callback | None = None,
) -> Result:
    """As `reconstruct`, over the positive images with B x = b, for a convex penalty or none.

    It has converged when no pixel moves by `method.tolerance` of the peak. `mixing=False` leaves
    out the mixing step, to show why it is needed.
    """
    solvers = Solvers(array, solver, check)
    problem, method = with_smooth_background(problem, method or Method())
    method = _suitable(method, problem)
    method = replace(method, initial=_feasible_start(problem, constraints, method))
    given = (problem, constraints.orthonormal(), method, mixing)

    def in_reference() -> Solver:
        from dapsim.algorithms.reference import constrained  # scipy is slow to import

        return constrained.ConstrainedGem(*given, roughness_in_reference(problem.system, method))

    plan = solvers.until_still(method)
    result = solvers.run(partial(ConstrainedGem, *given), in_reference, method, plan, callback)
    if (violation := constraints.violation(result.image)) > MAX_VIOLATION:
        raise dap.InputError(
            f"rounding left B x = b wrong by {violation:.1g}: use precision 64, and leave out "
            "constraints that hold pixels at or very near zero"
        )
    return result


def _suitable(method: Method, problem: Problem) -> Method:
    method = replace(method, schedule=method.schedule or "shared", subsets=method.subsets or 1)
    short = method.precision not in (32, 64)
    if method.anneals or method.has_subsets or method.schedule != "shared" or short:
        raise dap.InputError(
            "constrained GEM takes a convex penalty, one subset, the shared schedule, and a "
            "precision of 32 or 64: change the method"
        )
    if method.post_filter or len(problem.system.image_shape) > 2:
        raise dap.InputError("constrained GEM takes one slice, and no post-filter")
    if method.distance != Method.distance:
        raise dap.InputError("constrained GEM stops by tolerance: give that in place of distance")
    method = with_defaults(method, [problem])
    if penalty := method.roughness:
        convexity = check_convexity(penalty, method.delta or 1.0, method.delta or 1.0)
        if not convexity.convex:
            raise dap.InputError(f"constrained GEM needs a convex penalty, but {convexity.reason}")
    return method


def _feasible_start(problem: Problem, constraints: Constraints, method: Method) -> Floats:
    shape = problem.system.image_shape
    if np.iscomplexobj(constraints.matrix):
        raise dap.InputError(
            "an image of counts is real: split B and b into real and imaginary rows"
        )
    if (sites := constraints.matrix.shape[1]) != shape[0] * shape[1]:
        raise dap.InputError(
            f"each row of B has {sites:,} entries, but the image is {shape[0]}x{shape[1]}: "
            "give one entry for each pixel"
        )
    start = np.full(shape, problem.counts.mean() / np.mean(problem.efficiency) or 1.0)
    if method.initial is not None:
        start = checked_image(problem.system, nonnegative("the initial image", method.initial))
    start = constraints.nearest_positive(np.maximum(start, FLOOR * (start.mean() or 1)))
    return np.asarray(np.maximum(start, FLOOR * start.mean()))
