"""Fills in the settings that a user left out, and says why."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dapsim.algorithms.em import default_weight
from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties import PENALTIES, Penalty
from dapsim.algorithms.penalties.convexity import check_convexity
from dapsim.algorithms.problem import Problem

# Both were set from simulated scans. The first makes up for the filter being only a model.
CALIBRATION = 1.25
TYPICAL_STEP = 0.25  # between neighbours, as a share of a typical pixel; it is also `delta`

# Lee's break cost, and its product with the paper's first and last beta.
BREAK_COST, HOT, COLD = 0.5, 0.0005, 8.192
HOT_STRAIN = 0.2  # the most that beta * weight * pixel^2 may be at first, so that nothing breaks
FREEZING = COLD / 4  # a hotter sampler breaks lines everywhere, and is very slow to mend them
STIFFENING: dict[object, int] = {"weak-membrane": 4, "weak-plate": 2}  # set from simulated scans


def with_defaults(method: Method, problems: Sequence[Problem]) -> Method:
    """The method with a penalty, a weight and a delta that suit all these problems together.

    A volume's slices, or a sample of them, thus get one choice and stay comparable.
    """
    if method.penalty is None:
        note = "penalty divergence: it is convex, keeps pixels positive and suits any scale"
        method = method.noted(note, penalty="divergence")
    if method.penalty == "none":
        return method
    if (penalty := method.roughness) is None:
        return _with_ladder(_with_costs(method, problems), problems) if method.anneals else method
    shifts = penalty.shifts_on(problems[0].system.image_shape, method.periodic)
    if not shifts:
        note = "no penalty: its shifts join no two pixels of this image"
        return method.noted(note, penalty="none", weight=None)

    level = 1.0
    if method.weight is None or (penalty.takes_delta and method.delta is None):
        dispersion = default_weight.dispersion(problems)
        spectra = [
            s for problem in problems if (s := default_weight.spectrum(problem, shifts, dispersion))
        ]
        if spectra:
            levels = np.array([s.level for s in spectra])
            level = float(levels @ levels / levels.sum())
        if penalty.takes_delta and method.delta is None:
            delta = _rounded(TYPICAL_STEP * level)
            note = f"delta {delta:g}: a quarter of a typical pixel, which is about {level:.2g}"
            method = method.noted(note, delta=delta)

    shape = check_convexity(penalty, method.delta or 1.0, method.delta or level)
    if not shape.convex:
        note = f"{penalty.name} is not convex, so the image may depend on its start: {shape.reason}"
        method = method.noted(note)

    if method.weight is not None:
        return method
    if not spectra:
        return method.noted("weight 1: there are no counts above background", weight=1.0)
    curvatures = [_curvature(penalty, s.level, method.delta) for s in spectra]
    weight = _rounded(CALIBRATION * default_weight.least_risk(spectra, curvatures))
    noise = "Poisson noise" if dispersion == 1 else f"a variance of {dispersion:.3g} times the mean"
    note = f"weight {weight:g}: the least error that the counts' spectrum predicts, with {noise}"
    return method.noted(note, weight=weight)


def _with_costs(method: Method, problems: Sequence[Problem]) -> Method:
    """A weak penalty's weight and break cost."""
    if method.weight is None:
        smooth = with_defaults(Method("quadratic", boundary=method.boundary), problems)
        times = STIFFENING[method.penalty]
        weight = _rounded(times * (smooth.weight or 1))
        note = f"weight {weight:g}: {times} times the quadratic penalty's default, as edges break"
        method = method.noted(note, weight=weight)
    if method.break_cost is None:
        cost = _rounded(BREAK_COST * default_weight.dispersion(problems))
        note = f"break cost {cost:g}: half the counts' variance over their mean"
        method = method.noted(note, break_cost=cost)
    return method


def _with_ladder(method: Method, problems: Sequence[Problem]) -> Method:
    """Lee's range of beta in units of the break cost, begun hotter if the pixels need it."""
    assert method.weight and method.break_cost
    start, end = method.beta_start, method.beta_end
    end = end or max(COLD / method.break_cost, start or 0)
    if method.anneal == "quench":
        start = end
    elif method.anneal == "simulated":
        start = start or FREEZING / method.break_cost
    elif start is None:
        start = HOT / method.break_cost
        shifts = PENALTIES["quadratic"].shifts_on(problems[0].system.image_shape, method.periodic)
        dispersion = default_weight.dispersion(problems)
        levels = [
            s.level for p in problems if (s := default_weight.spectrum(p, shifts, dispersion))
        ]
        strain = start * method.weight * max(levels, default=0) ** 2
        start /= 2 ** math.ceil(math.log2(max(strain / HOT_STRAIN, 1)))
    method = replace(method, beta_start=min(start, end), beta_end=end)
    note = "simulated annealing is noisy, and rounding can turn its path from the reference's"
    return method.noted(note) if method.anneal == "simulated" else method


def _curvature(penalty: Penalty, level: float, delta: float | None) -> float:
    """The second derivative of the parabola that costs as much as h at a typical step."""
    step = TYPICAL_STEP * level
    pair = level + np.array([step, -step]) / 2
    cost = penalty.discrepancy(pair, pair[::-1], delta).mean() * (1 + penalty.both_ways)
    return float(2 * cost / step**2)


def _rounded(value: float) -> float:
    """Three figures, so that what is printed is what was used."""
    return float(f"{value:.3g}")
