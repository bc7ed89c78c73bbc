"""Estimate a radar scene's mean intensity from one speckled image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.method import Boundary, Iterations, Method, Precision, SolverName, Weight
from dapsim.algorithms.problem import Floats, Image
from dapsim.algorithms.radar import tiles
from dapsim.algorithms.radar.default_weight import least_risk, sample
from dapsim.algorithms.radar.updates import ArrayChip
from dapsim.algorithms.radar_problem import CONTRAST, DIVERGENCE, RADAR_PENALTIES, Chip
from dapsim.algorithms.result import Result
from dapsim.algorithms.solve import Callback, Solver, Solvers, all_or_nothing
from dapsim.algorithms.speckle import (
    FAINTEST,
    Speckle,
    kind_of,
    measure_speckle,
    to_intensity,
    typical,
)
from dapsim.errors import InputError
from dapsim.settings import unknown

TOLERANCE = 2e-4
TRIAL_TOLERANCE = 5e-4  # enough to rank weights by
MAX_WEIGHT = 1e12  # for intensities in units of their median

# The weights that the default tries, in the same units.
_LADDERS = {CONTRAST: 2 ** (np.arange(-18, 16) / 3), DIVERGENCE: 2 ** (np.arange(-40, 21) / 2)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Denoised(Result):
    """Its image is linear intensity less the noise floor, with NaN where there were no data."""

    intensity: Floats  # the data, as they were read
    kind: str
    noise_floor: float
    speckle: Speckle | None  # measured only to choose a weight
    mean_ratio: float  # of the data to image + noise_floor: 1 if there is no bias


def denoise(
    image: ArrayLike,
    *,
    kind: str | None = None,
    no_data: float | None = None,
    noise_floor: float = 0.0,
    penalty: str | None = None,
    weight: Weight = None,
    boundary: Boundary = Method.boundary,
    iterations: Iterations = None,
    tolerance: float = TOLERANCE,
    precision: Precision = Method.precision,
    array: dap.Array | None = None,
    solver: SolverName = "array",
    check: bool = False,
    callback: Callback | None = None,
) -> Denoised:
    """Maximise `-sum(log(x + N0) + z / (x + N0)) - weight * penalty` over the scene x.

    `kind` and `no_data` say how to read the image: see `to_intensity`. N0 is `noise_floor`, a
    linear intensity. `penalty` is "contrast", which is unbiased, or the paper's "divergence".
    Without `iterations`, it runs until x + N0 changes by under `tolerance` an iteration (rms).
    """
    if (name := penalty or CONTRAST.name) not in RADAR_PENALTIES:
        raise InputError(unknown("radar penalty", str(name), RADAR_PENALTIES))
    solvers = Solvers(array, solver, check)
    method = Method(
        RADAR_PENALTIES[name],
        weight,
        boundary=boundary,
        iterations=iterations,
        tolerance=tolerance,
        precision=precision,
    )
    z = to_intensity(image, kind, no_data)
    unit = typical(z)
    weight_unit = 1 / unit if method.penalty is DIVERGENCE else 1.0
    _check(z, noise_floor, method, weight_unit)
    before = solvers.booked and solvers.booked.ledger

    notes = [] if penalty else ["penalty contrast: it keeps bright targets and leaves no bias"]
    speckle = None
    if method.weight is None:
        patches = sample(z) / unit
        speckle = measure_speckle(patches)
        scaled = _default_weight(patches, noise_floor / unit, speckle, method, solvers)
        method = replace(method, weight=scaled * weight_unit)
        notes.append(f"weight {method.weight:.3g}: the least estimated risk, for {speckle}")
        if not kind and speckle.looks > 2.5 and not np.iscomplexobj(image):
            notes.append(
                "the values were taken as intensity, yet are smoother than single-look speckle: "
                "if they are amplitudes or decibels, say so with --kind"
            )
    else:
        scaled = method.weight / weight_unit
    solve = partial(_solve, solvers, replace(method, weight=scaled), noise_floor / unit)
    result = tiles.by_tiles(z, unit, solve, callback)

    if (count := len(tiles.cover(z.shape))) > 1:
        notes.append(f"solved in {count} tiles that overlap by {2 * tiles.MARGIN} pixels")
    if result.stop_reason == "converged":
        notes.append(f"converged: an iteration moved the image by under {100 * tolerance:g}% (rms)")
    ledger = solvers.booked.ledger - before if solvers.booked and before else None
    return Denoised(
        **vars(replace(result, method=replace(method, notes=tuple(notes)), ledger=ledger)),
        intensity=z,
        kind=kind_of(image, kind),
        noise_floor=float(noise_floor),
        speckle=speckle,
        mean_ratio=_mean_ratio(z, result.image, max(noise_floor, unit * FAINTEST)),
    )


def _mean_ratio(z: Floats, image: Image, floor: float) -> float:
    ratio = image + floor
    np.divide(z, ratio, out=ratio)  # in place: an image may fill much of the host's memory
    return float(np.mean(ratio, where=~np.isnan(ratio)))


def _check(z: Floats, noise_floor: float, method: Method, weight_unit: float) -> None:
    if not (isinstance(noise_floor, Real) and 0 <= noise_floor < math.inf):
        raise InputError(
            f"the noise floor is a linear intensity, 0 or more, not {noise_floor!r}: "
            "from decibels, it is 10 ** (dB / 10)"
        )
    if noise_floor >= (brightest := np.nanmax(z)):
        raise InputError(
            f"the noise floor, {noise_floor:.4g}, is not below the brightest intensity, "
            f"{brightest:.4g}: give it in the image's units of intensity"
        )
    if z.size == 1:
        raise InputError("one pixel has no neighbours to be smoothed with: give a larger image")
    if method.precision == 16:
        raise InputError("16-bit floats cannot span a radar image's range: use 24 bits or more")
    if (method.weight or 0) > MAX_WEIGHT * weight_unit:
        raise InputError(
            f"a weight of {method.weight:g} leaves nothing of the data: try {weight_unit:.1g}, "
            "or leave it out"
        )
    if method.periodic and max(z.shape) > tiles.SIDE:
        raise InputError(
            f"a periodic boundary needs the image in one piece of at most {tiles.SIDE} "
            "pixels a side: use the free boundary"
        )


def _solve(
    solvers: Solvers,
    method: Method,
    noise_floor: float,
    z: Floats,
    callback: Callback | None = None,
) -> Result:
    """One chip, in units of the image's median."""
    chip = Chip(z, noise_floor)
    if not method.weight:  # the penalty is then no matter, and this one's update is exact
        method = replace(method, penalty=CONTRAST)

    def in_reference() -> Solver:
        from dapsim.algorithms.reference.radar import ReferenceChip  # scipy is slow to import

        return ReferenceChip(chip, method)

    plan = solvers.until_still(method)
    return solvers.run(partial(ArrayChip, chip, method), in_reference, method, plan, callback)


@all_or_nothing()
def _default_weight(
    z: Floats, noise_floor: float, speckle: Speckle, method: Method, solvers: Solvers
) -> float:
    if solvers.booked and solvers.booked.engine == "count":
        raise InputError("with no data, no weight can be chosen: give one")

    def trial(z: Floats, weight: float, iterations: int | None) -> Result:
        rough = replace(method, weight=weight, iterations=iterations, tolerance=TRIAL_TOLERANCE)
        return _solve(replace(solvers, check=False), rough, noise_floor, z)

    first = (2 + sum(speckle.correlation)) / speckle.looks**0.5  # near the best for most scenes
    return least_risk(z, noise_floor, speckle, trial, _LADDERS[method.roughness or CONTRAST], first)
