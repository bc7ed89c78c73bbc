"""Fills in the settings that a user left out, and says why."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from dapsim.algorithms.em.priors import stacking_of
from dapsim.algorithms.em.weight.spectrum import least_risk, spectra
from dapsim.algorithms.em.weight.survey import Survey
from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties import PENALTIES, Penalty, Shift
from dapsim.algorithms.penalties.convexity import check_convexity
from dapsim.algorithms.penalties.neighbors import shifts_on
from dapsim.algorithms.problem import ParallelBeam, Problem, System

# Both were set from simulated scans. The first makes up for the filter being only a model.
CALIBRATION = 1.25
TYPICAL_STEP = 0.25  # between neighbours, as a fraction of a typical pixel; it is also `delta`

NOTABLE_FAULTS = 0.1  # of the noise's power; a lesser fault hardly shows in the image

# Lee's break cost, and its product with the paper's first and last beta.
BREAK_COST, HOT, COLD = 0.5, 0.0005, 8.192
HOT_STRAIN = 0.2  # the most that beta * weight * pixel^2 may be at first, so that nothing breaks
FREEZING = COLD / 4  # a hotter sampler breaks lines everywhere, and is very slow to mend them
STIFFENING: dict[object, int] = {"weak-membrane": 4, "weak-plate": 2}  # set from simulated scans


def with_defaults(method: Method, problems: Sequence[Problem]) -> Method:
    """The method with a penalty, a weight and a delta that suit all these problems together.

    Slices that are reconstructed independently thus get one choice and stay comparable.
    """
    return _filled(method, problems[0].system, cache(lambda: Survey(problems)))


def _filled(method: Method, system: System, survey: Callable[[], Survey]) -> Method:
    """`survey` reads the counts, and is called only if a setting depends on them."""
    if method.penalty is None:
        note = "penalty divergence: it is convex, keeps pixels positive and suits any scale"
        method = method.noted(note, penalty="divergence")
    if method.penalty == "none":
        return method
    if (penalty := method.roughness) is None:
        if not method.anneals:
            return method
        return _with_betas(_with_costs(method, system, survey), system, survey)
    if len(system.image_shape) == 3 and penalty.is_planar:
        note = (
            f"{penalty.name} was given a shift to the next slice, as stiff as its own: "
            "to choose, write shifts as (slices, rows, cols)"
        )
        method = method.noted(note, penalty=(penalty := penalty.across_slices()))
    shifts = _shifts(penalty, system, method)
    if not shifts:
        note = "no penalty: its shifts join no two pixels of this image"
        return method.noted(note, penalty="none", weight=None)

    level = 1.0
    if method.weight is None or (penalty.takes_delta and method.delta is None):
        if found := spectra(survey(), shifts):
            levels = np.array([s.level for s in found])
            level = float(levels @ levels / levels.sum())
        if penalty.takes_delta and method.delta is None:
            delta = _rounded(TYPICAL_STEP * level)
            note = f"delta {delta:g}: a quarter of a typical pixel, which is about {level:.2g}"
            method = method.noted(note, delta=delta)

    test = check_convexity(penalty, method.delta or 1.0, method.delta or level)
    if not test.convex:
        note = f"{penalty.name} is not convex, so the image may depend on its start: {test.reason}"
        method = method.noted(note)

    if method.weight is not None:
        return method
    if not found:
        return method.noted("weight 1: there are no counts above background", weight=1.0)
    curvatures = [_curvature(penalty, s.level, method.delta) for s in found]
    weight = _rounded(CALIBRATION * least_risk(found, curvatures, survey().dispersion_is_exact))
    dispersion = survey().dispersion
    noise = "Poisson noise" if dispersion == 1 else f"a variance of {dispersion:.3g} times the mean"
    note = f"weight {weight:g}: the least error that the counts' spectrum predicts, with {noise}"
    return _with_outliers_noted(method.noted(note, weight=weight), survey())


def _shifts(penalty: Penalty, system: System, method: Method) -> tuple[Shift, ...]:
    return shifts_on(penalty, system.image_shape, method.periodic, stacking_of(system).spacing)


def _with_outliers_noted(method: Method, survey: Survey) -> Method:
    """Say what the choice of the weight left out."""
    if any(scan.has_hot_spot for scan in survey.scans):
        method = method.noted(
            "the weight suits the body, not a small spot that is far brighter: "
            "a smaller weight keeps that spot sharper"
        )
    powers = [np.sum(scan.faults**2) for scan in survey.scans]
    scan = survey.scans[worst := int(np.argmax(powers))]
    if powers[worst] <= NOTABLE_FAULTS * survey.dispersion * scan.variance.sum():
        return method
    row, col = np.unravel_index(np.argmax(abs(scan.faults)), scan.faults.shape)
    if not isinstance(scan.system, ParallelBeam):
        place = f"row {row}, column {col}"
    elif np.count_nonzero(scan.faults[:, col]) > len(scan.faults) / 2:
        place = f"bin {col} of every view"
    else:
        place = f"view {row}, bin {col}"
    place += f" in slice {worst}" * (len(powers) > 1)
    return method.noted(
        f"some counts are far from their neighbours', most of all at {place}: if the detector is "
        "at fault, an efficiency of 0 there keeps them out of the image"
    )


def _with_costs(method: Method, system: System, survey: Callable[[], Survey]) -> Method:
    """A weak penalty's weight and break cost."""
    if method.weight is None:
        smooth = _filled(Method("quadratic", boundary=method.boundary), system, survey)
        times = STIFFENING[method.penalty]
        weight = _rounded(times * (smooth.weight or 1))
        note = f"weight {weight:g}: {times} times the quadratic penalty's default, as edges break"
        method = _with_outliers_noted(method.noted(note, weight=weight), survey())
    if method.break_cost is None:
        cost = _rounded(BREAK_COST * survey().dispersion)
        note = f"break cost {cost:g}: half the counts' variance over their mean"
        method = method.noted(note, break_cost=cost)
    return method


def _with_betas(method: Method, system: System, survey: Callable[[], Survey]) -> Method:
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
        shifts = _shifts(PENALTIES["quadratic"], system, method)
        levels = [s.level for s in spectra(survey(), shifts)]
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
