"""Estimate a radar scene's mean intensity from one speckled image."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.chip import CONTRAST, DIVERGENCE, RADAR_PENALTIES, Chip
from dapsim.algorithms.iteration import Callback, Controls, Solver, Step, iterate
from dapsim.algorithms.method import Boundary, Image, Method
from dapsim.algorithms.problem import Floats
from dapsim.algorithms.radar import ArrayChip
from dapsim.algorithms.radar_weight import least_risk, sample
from dapsim.algorithms.result import Result, StopReason
from dapsim.algorithms.solve import SolverName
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

if TYPE_CHECKING:
    from dapsim.algorithms.reference.radar import ReferenceChip

TOLERANCE = 2e-4
TRIAL_TOLERANCE = 5e-4  # enough to rank weights by
TILE = 704  # with its margins, a tile fits a DAP 510's memory in 32-bit words
MARGIN = 32

Window = tuple[slice, ...]

# The weights that the default tries, for intensities in units of their median.
_LADDERS = {CONTRAST: 2 ** (np.arange(-18, 16) / 3), DIVERGENCE: 2 ** (np.arange(-40, 21) / 2)}


@dataclass(frozen=True, eq=False)
class Denoised(Result):
    """Its image is linear intensity less the noise floor, with NaN where there were no data."""

    kind: str = "intensity"
    noise_floor: float = 0.0
    speckle: Speckle | None = None  # measured only to choose a weight
    mean_ratio: float = math.nan  # of the data to image + noise_floor: 1 if there is no bias
    intensity: Floats = field(default_factory=lambda: np.empty(0))  # the data, as they were read


def denoise(
    image: ArrayLike,
    *,
    kind: str | None = None,
    no_data: float | None = None,
    noise_floor: float = 0.0,
    penalty: str | None = None,
    weight: float | None = None,
    boundary: Boundary = "free",
    iterations: int | None = None,
    tolerance: float = TOLERANCE,
    precision: int = 32,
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
    if solver not in ("array", "reference"):
        raise InputError(unknown("solver", solver, ("array", "reference")))
    method = Method(
        RADAR_PENALTIES[name],
        weight,
        boundary=boundary,
        iterations=iterations,
        tolerance=tolerance,
        precision=precision,
    )
    z = to_intensity(image, kind, no_data)
    _check(z, noise_floor, method)
    unit = typical(z)
    weight_unit = 1 / unit if method.penalty is DIVERGENCE else 1.0
    array = (array or dap.Array()) if solver == "array" or check else None
    solve = _Solve(array, noise_floor / unit, method)
    before = array and array.ledger

    notes = [] if penalty else ["penalty contrast: it keeps bright targets and leaves no bias"]
    speckle = None
    if method.weight is None:
        speckle, chosen = _default_weight(sample(z) / unit, solve)
        method = replace(method, weight=chosen * weight_unit)
        notes.append(f"weight {method.weight:.3g}: the least estimated risk, for {speckle}")
        if not kind and speckle.looks > 2.5 and not np.iscomplexobj(image):
            notes.append(
                "the values were taken as intensity, yet are smoother than single-look speckle: "
                "if they are amplitudes or decibels, say so with --kind"
            )
    assert method.weight is not None
    solve = replace(solve, method=replace(method, weight=method.weight / weight_unit))
    result = _by_tiles(z, unit, solve, check, callback)

    if (tiles := len(list(_tiles(z.shape)))) > 1:
        notes.append(f"solved in {tiles} tiles that overlap by {2 * MARGIN} pixels")
    if result.stop_reason == "converged":
        notes.append(f"converged: an iteration changed the image by under {tolerance:.2%} (rms)")
    return Denoised(
        **vars(result)
        | {
            "method": replace(method, notes=tuple(notes)),
            "ledger": array.ledger - before if array and before else None,
        },
        kind=kind_of(image, kind),
        noise_floor=float(noise_floor),
        speckle=speckle,
        mean_ratio=float(np.nanmean(z / np.maximum(result.image + noise_floor, unit * FAINTEST))),
        intensity=z,
    )


def _check(z: Floats, noise_floor: float, method: Method) -> None:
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
    if method.periodic and len(list(_tiles(z.shape))) > 1:
        raise InputError(
            f"a periodic boundary needs the image in one piece of at most {TILE + 2 * MARGIN} "
            "pixels a side: use the free boundary"
        )


@dataclass(frozen=True)
class _Solve:
    """Solves a chip whose intensities are in units of the median: on `array`, or in NumPy."""

    array: dap.Array | None
    noise_floor: float
    method: Method

    def __call__(self, z: Floats, check: bool = False, callback: Callback | None = None) -> Result:
        chip, method = Chip(z, self.noise_floor), self.method
        if not method.weight:  # the penalty is then no matter, and this one's update is exact
            method = replace(method, penalty=CONTRAST)
        reference = partial(_in_reference, chip, method)

        def plan(
            solver: ArrayChip | ReferenceChip, objective: Sequence[float]
        ) -> Iterator[Controls]:
            while method.iterations or solver.change > method.tolerance:
                yield ()

        return iterate(
            partial(ArrayChip, self.array, chip, method) if self.array else reference,
            method,
            array=self.array,
            plan=plan,
            callback=callback,
            reference=reference if check else None,
        )


def _in_reference(chip: Chip, method: Method) -> Solver:
    from dapsim.algorithms.reference.radar import ReferenceChip  # scipy.sparse is slow to import

    return ReferenceChip(chip, method)


def _default_weight(z: Floats, solve: _Solve) -> tuple[Speckle, float]:
    def trial(z: Floats, weight: float, iterations: int | None) -> Result:
        if solve.array and solve.array.engine == "count":
            raise InputError("with no data, no weight can be chosen: give one")
        method = replace(solve.method, weight=weight, iterations=iterations)
        result = replace(solve, method=replace(method, tolerance=TRIAL_TOLERANCE))(z)
        if result.stop_reason == "interrupted":
            raise KeyboardInterrupt
        return result

    speckle = measure_speckle(z)
    first = 2.0 * (1 + sum(speckle.correlation) / 2) / speckle.looks**0.5
    ladder = _LADDERS[solve.method.roughness or CONTRAST]
    return speckle, least_risk(z, solve.noise_floor, speckle, trial, ladder, first)


def _tiles(shape: tuple[int, ...]) -> Iterator[tuple[Window, Window]]:
    """Windows of one size that cover an image, each with the part of the image that it decides."""

    def along(length: int) -> Iterator[tuple[slice, slice]]:
        count = max(math.ceil((length - 2 * MARGIN) / TILE), 1)
        side = math.ceil((length - 2 * MARGIN) / count) + 2 * MARGIN
        starts = np.linspace(0, length - side, count).round().astype(int).tolist()
        cuts = [0, *(start + MARGIN for start in starts[1:]), length]
        for start, (low, high) in zip(starts, itertools.pairwise(cuts), strict=True):
            yield slice(start, start + side), slice(low, high)

    for (rows, own_rows), (cols, own_cols) in itertools.product(*map(along, shape)):
        yield (rows, cols), (own_rows, own_cols)


def _by_tiles(
    z: Floats, unit: float, solve: _Solve, check: bool, callback: Callback | None
) -> Result:
    """Solve each tile in turn. After an early stop, the tiles not reached hold their data."""
    image: Image = np.maximum(z - solve.noise_floor * unit, 0)
    results: list[Result] = []
    done = itertools.count(1)

    def paste(window: Window, own: Window, part: Image) -> Image:
        within = (
            slice(o.start - w.start, o.stop - w.start) for o, w in zip(own, window, strict=True)
        )
        image[own] = part[tuple(within)] * unit
        return image

    def relay(window: Window, own: Window, step: Step) -> object:
        def latest() -> Image:
            return paste(window, own, step.image()).copy()

        return callback and callback(Step(next(done), step.objective, latest))

    try:
        for window, own in _tiles(z.shape):
            if np.isnan(z[own]).all():
                continue
            result = solve(z[window] / unit, check, partial(relay, window, own))
            results.append(replace(result, image=paste(window, own, result.image)))
            if result.stop_reason in ("callback", "interrupted"):
                break
    except KeyboardInterrupt:  # between one tile's iterations and the next's
        if not results:
            raise
        results[-1] = replace(results[-1], stop_reason="interrupted")
    return _together(results)


def _together(results: Sequence[Result]) -> Result:
    """The tiles as if they had run side by side, each keeping its last objective once done."""
    longest = max(result.iterations for result in results)
    started = [result.objective for result in results if result.iterations]
    objective = sum((np.pad(o, (0, longest - len(o)), "edge") for o in started), np.zeros(longest))
    reasons = {result.stop_reason for result in results}
    gravest: tuple[StopReason, ...] = (
        "interrupted",
        "callback",
        "limit",
        "iterations",
        "converged",
    )
    errors = [result.check_error for result in results if result.check_error is not None]
    return replace(
        results[-1],
        objective=objective,
        stop_reason=next(reason for reason in gravest if reason in reasons),
        cycles_per_iteration=sum(result.cycles_per_iteration or 0 for result in results) or None,
        check_error=max(errors, default=None),
    )
