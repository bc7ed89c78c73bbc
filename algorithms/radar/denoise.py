"""Estimate a radar scene's mean intensity from one speckled image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.method import Boundary, Iterations, Method, Precision, SolverName, Weight
from dapsim.algorithms.problem import Floats, Image
from dapsim.algorithms.radar import tiles
from dapsim.algorithms.radar.default_weight import SEARCH, default_weight, sample, with_search
from dapsim.algorithms.radar.estimator import Estimator
from dapsim.algorithms.radar.intensity import kind_of, subtracted_noise, to_intensity, typical
from dapsim.algorithms.radar.speckle_fit import MAX_LOOKS, measure_speckle
from dapsim.algorithms.radar_problem import CONTRAST, DIVERGENCE, RADAR_PENALTIES
from dapsim.algorithms.result import Result
from dapsim.algorithms.solve import Callback, Solvers
from dapsim.algorithms.speckle import FAINTEST, Speckle
from dapsim.errors import InputError
from dapsim.settings import unknown

TOLERANCE = 2e-4
MAX_WEIGHT = 1e12  # for intensities in units of their median


@dataclass(frozen=True, eq=False, kw_only=True)
class Denoised(Result):
    """Its image is linear intensity less the noise floor, with NaN where there were no data.

    The iterations, and their objective, are those of the first pass.
    """

    intensity: Floats  # the data, as they were read
    kind: str
    noise_floor: float
    subtracted_noise: float  # what the data's negative values show to have been subtracted
    keep_intensity: bool  # whether there was a second pass
    speckle: Speckle | None  # measured only to choose a weight
    mean_ratio: float  # the mean of the data over the estimate, both with their noise
    intensity_kept: float  # the estimate's total over the data's, both with their noise

    @property
    def search_cycles(self) -> int | None:
        """The part of the ledger that went on choosing the weight."""
        return self.ledger.by_section.get(SEARCH) if self.ledger else None

    @property
    def facts(self) -> dict[str, Any]:
        facts, search = super().facts, None
        if self.ledger and (cycles := self.search_cycles):
            search = f"{cycles:,} cycles, which is {cycles / self.ledger.cycles:.0%} of the total"
        notes = facts.pop("notes")
        return facts | {
            "intensity kept": f"{self.intensity_kept:.1%} of the data's total",
            SEARCH: search,
            "notes": notes,
        }


def denoise(
    image: ArrayLike,
    *,
    kind: str | None = None,
    no_data: float | None = None,
    looks: float | None = None,
    noise_floor: float = 0.0,
    penalty: str | None = None,
    weight: Weight = None,
    keep_intensity: bool | None = None,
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
    linear intensity. `penalty` is "contrast" or the paper's "divergence". The default weight
    depends on the speckle's equivalent number of `looks`, which is measured unless it is given.
    Without `iterations`, it runs until x + N0 changes by under `tolerance` an iteration (rms).

    Both penalties dim bright areas. After the contrast penalty a second, linear pass restores
    their intensity, unless `keep_intensity` is False.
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
    keeps = method.penalty is CONTRAST if keep_intensity is None else bool(keep_intensity)
    _check_options(method, looks, keeps)
    z = to_intensity(image, kind, no_data)
    unit, added = typical(z), subtracted_noise(z)
    weight_unit = 1 / unit if method.penalty is DIVERGENCE else 1.0
    _check(z, noise_floor, method, weight_unit)
    estimator = Estimator(solvers, method, (noise_floor + added) / unit, keeps)
    before = solvers.booked and solvers.booked.ledger

    notes = [] if penalty else ["penalty contrast: it keeps edges and bright targets"]
    if added:
        notes.append(
            f"{np.count_nonzero(z < 0):,} values are negative, as after subtracting noise: "
            f"{added:.3g} was added to the data, and taken from the estimate"
        )
    speckle = None
    if method.weight is None:
        patches = (sample(z) + added) / unit
        speckle = measure_speckle(patches, looks and float(looks))
        scaled = default_weight(patches, speckle, estimator)
        method = replace(method, weight=scaled * weight_unit)
        notes.append(f"weight {method.weight:.3g}: the least estimated risk, for {speckle}")
        if speckle.looks > 2.5 and not (kind or looks or added or np.iscomplexobj(image)):
            notes.append(
                "the values were taken as intensity, yet are smoother than single-look speckle: "
                "if they are amplitudes or decibels, say so with --kind"
            )
    else:
        scaled = method.weight / weight_unit
        if looks:
            notes.append("the number of looks was not used: it serves only to choose a weight")
    searched = solvers.booked and solvers.booked.ledger
    estimator = replace(estimator, method=replace(method, weight=scaled))
    result = tiles.by_tiles(
        z,
        lambda tile, relay: estimator.solve((tile + added) / unit, relay),
        lambda solved: estimator.scene(solved) * unit,
        callback,
    )

    if (count := len(tiles.cover(z.shape))) > 1:
        notes.append(f"solved in {count} tiles that overlap by {2 * tiles.MARGIN} pixels")
    if result.stop_reason == "converged":
        notes.append(f"converged: an iteration moved the image by under {100 * tolerance:g}% (rms)")
    ledger = None
    if solvers.booked and before and searched:
        ledger = with_search(solvers.booked.ledger - searched, searched - before)
    mean_ratio, kept = _balance(z, added, result.image, max(noise_floor + added, unit * FAINTEST))
    return Denoised(
        **vars(replace(result, method=replace(method, notes=tuple(notes)), ledger=ledger)),
        intensity=z,
        kind=kind_of(image, kind),
        noise_floor=float(noise_floor),
        subtracted_noise=added,
        keep_intensity=keeps,
        speckle=speckle,
        mean_ratio=mean_ratio,
        intensity_kept=kept,
    )


def _balance(z: Floats, added: float, image: Image, floor: float) -> tuple[float, float]:
    """The mean of the data over the estimate, and the estimate's total over the data's."""
    mean, data = image + floor, z + added if added else z
    solved = ~np.isnan(mean)
    if not solved.any():  # the engine that only counts cycles
        return math.nan, math.nan
    kept = np.sum(mean, where=solved) / max(np.sum(data, where=solved), floor)
    ratio = np.divide(data, mean, out=mean)  # in place: an image may fill much of the host's memory
    return float(np.mean(ratio, where=solved)), float(kept)


def _check_options(method: Method, looks: float | None, keep_intensity: bool) -> None:
    if looks is not None and not (isinstance(looks, Real) and 1 <= looks <= MAX_LOOKS):
        raise InputError(
            f"the equivalent number of looks is from 1 to {MAX_LOOKS:,.0f}, not {looks!r}: "
            "leave it out to have it measured"
        )
    if keep_intensity and method.penalty is not CONTRAST:
        raise InputError(
            "the pass that keeps the intensity follows the contrast penalty only: "
            "drop --keep-intensity, or use that penalty"
        )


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
    if method.precision in (16, "fixed"):
        raise InputError(
            "16-bit floats and fixed point cannot span a radar image's range: use 24 bits or more"
        )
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
