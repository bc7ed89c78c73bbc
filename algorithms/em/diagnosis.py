"""Judges whether counts agree with their geometry and, if they do not, finds one that they fit.

This needs no reconstruction, so the verdict comes before the solve, and does not depend on the
penalty or the number of iterations.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dapsim.algorithms.em.consistency import Coarse, Slab, coarsened
from dapsim.algorithms.problem import Geometry, ParallelBeam, Problem
from dapsim.algorithms.result import Diagnosis

AXES = ("view", "slice", "bin")
FEWEST = 8  # views, and bins: fewer can show only that the axes are out of order
SLABS, JUDGED = 12, 3  # a volume is cut into so many parts, and the most telling are judged


class Limit(NamedTuple):
    """A misfit counts if it passes both of these, on top of twice the noise's deviance."""

    of_counts: float
    of_structure: float  # the part of the counts that changes from view to view


# All were set from simulated scans, to clear the coarse model's own error.
SUSPECT = Limit(0.02, 0.12)  # look for a better geometry
BAD = Limit(0.04, 0.3)  # a bad fit, even if there is no better geometry
BAD_FOR_RAW_PET = Limit(0.04, 0.6)  # the coarse model has no stand-in for PET's attenuation
DECISIVE = 5  # a geometry explains the counts if it divides the deviance by this much
PROMISING = 1.3  # and a change is worth combining with another if it divides it by this much
LEAST_OFFSET = 0.9  # bins: conventions for a detector's middle differ by half a bin
GREATEST_OFFSET = 1 / 4  # of the detector's width


class _Scan(NamedTuple):
    counts: NDArray[Any]  # [view, slice, bin], as are the next two
    background: NDArray[Any]
    efficiency: NDArray[Any]
    attenuation: NDArray[Any] | None  # [slice, row, col]
    pet: bool


class _Trial(NamedTuple):
    """One way to read the counts, and what the best image then leaves unexplained."""

    axes: tuple[str, ...]
    geometry: Geometry
    slabs: list[Coarse]
    deviance: float

    @property
    def misfit(self) -> float:
        return math.sqrt(max(self.deviance, 0) / sum(slab.total for slab in self.slabs))

    def exceeds(self, limit: Limit) -> bool:
        return self.deviance > sum(_allowed(slab, limit) for slab in self.slabs)


_Change = Callable[[_Scan, _Trial], Iterator[_Trial]]


def diagnose(problem: Problem) -> Diagnosis | None:
    """The verdict on a slice or a volume, or None if it has no camera or too few counts."""
    if not isinstance(camera := problem.system, ParallelBeam):
        return None
    counts, background, efficiency = (
        part[:, None] if part.ndim == 2 else part
        for part in (problem.counts, problem.background, problem.efficiency)
    )
    maps = camera.attenuation
    maps = None if maps is None else maps.reshape(-1, *maps.shape[-2:])
    return diagnose_slices(camera, counts, background, efficiency, maps)


def diagnose_slices(
    camera: ParallelBeam,
    counts: NDArray[Any],
    background: NDArray[Any],
    efficiency: NDArray[Any],
    attenuation: NDArray[Any] | None,
) -> Diagnosis | None:
    """The verdict on counts that are [view, slice, bin], or None if they are too few to judge."""
    per_bin = np.broadcast_arrays(counts, background, efficiency)
    scan = _Scan(per_bin[0], per_bin[1], per_bin[2], attenuation, camera.modality == "pet")
    if not (slabs := _slabs(scan, AXES, fewest=2)):
        return None
    agrees = Diagnosis(consistent=True) if min(counts.shape[::2]) >= FEWEST else None
    # Most scans clear the limit in a few iterations, and then the fit can stop.
    deviance = sum(s.deviance(camera.geometry, scan.pet, _allowed(s, SUSPECT)) for s in slabs)
    given = _Trial(AXES, camera.geometry, slabs, deviance)
    if not given.exceeds(SUSPECT):
        return agrees
    bad = BAD_FOR_RAW_PET if scan.pet and attenuation is None else BAD
    best = _search(scan, given, [*CHANGES] if agrees else [_other_axes])
    if best.misfit**2 * DECISIVE < given.misfit**2 and not best.exceeds(bad):
        if changes := _changes(given, best, counts.shape[1]):
            return Diagnosis(False, given.misfit, changes)
    elif agrees and given.exceeds(bad):
        return Diagnosis(False, given.misfit)
    return agrees


def _allowed(slab: Coarse, limit: Limit) -> float:
    return 2 * slab.noise + max(
        limit.of_counts**2 * slab.total, limit.of_structure**2 * slab.structure
    )


def _search(scan: _Scan, best: _Trial, kinds: list[_Change]) -> _Trial:
    """Make the one change that helps most, and go on while the fit is in doubt."""
    while kinds and best.exceeds(SUSPECT):
        trials = [(trial, kind) for kind in kinds for trial in kind(scan, best)]
        trial, kind = min(trials, key=lambda pair: pair[0].misfit, default=(best, kinds[0]))
        if trial.misfit**2 * PROMISING > best.misfit**2:
            break
        best = trial
        kinds.remove(kind)
    return best


def _tried(scan: _Scan, trial: _Trial, **changes: Any) -> _Trial:
    geometry = replace(trial.geometry, **changes)
    deviance = sum(slab.deviance(geometry, scan.pet) for slab in trial.slabs)
    return trial._replace(geometry=geometry, deviance=deviance)


def _other_arcs(scan: _Scan, trial: _Trial) -> Iterator[_Trial]:
    for arc in (180, 360):
        if arc != trial.geometry.arc:
            yield _tried(scan, trial, arc=arc)


def _other_directions(scan: _Scan, trial: _Trial) -> Iterator[_Trial]:
    """Turning the other way mirrors the image, so only attenuation can show it."""
    if scan.attenuation is not None or not scan.pet:
        yield _tried(scan, trial, direction="cw" if trial.geometry.direction == "ccw" else "ccw")


def _other_offsets(scan: _Scan, trial: _Trial) -> Iterator[_Trial]:
    """The centres of mass give a guess, which truncation and background shrink: refine it."""

    def moved(offset: float) -> _Trial:
        reach = trial.geometry.bins * GREATEST_OFFSET
        return _tried(scan, trial, center_offset=round(min(max(offset, -reach), reach), 1) + 0.0)

    axes = [slab.axis(trial.geometry) for slab in trial.slabs]
    start, guess = trial.geometry.center_offset, float(np.median(axes))
    if abs(guess - start) < LEAST_OFFSET / 4:
        return
    known = [trial, moved(guess), moved(guess + (guess - start) / 2)]
    for _ in range(2):
        points = sorted({(t.deviance, t.geometry.center_offset) for t in known})[:3]
        deviances, offsets = np.array(points).T
        if len(set(offsets)) < 3:
            break
        a, b, _ = np.polyfit(offsets, deviances, 2)
        span = 2 * np.ptp(offsets)
        vertex = -b / (2 * a) if a > 0 else 2 * offsets[0] - offsets[1]
        known.append(moved(float(np.clip(vertex, offsets[0] - span, offsets[0] + span))))
    yield min(known, key=lambda t: t.deviance)


def _other_axes(scan: _Scan, trial: _Trial) -> Iterator[_Trial]:
    for axes in list(itertools.permutations(AXES))[1:]:
        views, slices, bins = (scan.counts.shape[axes.index(name)] for name in AXES)
        if scan.attenuation is not None and slices != len(scan.attenuation):
            continue
        if abs(trial.geometry.center_offset) < bins / 2 and (slabs := _slabs(scan, axes)):
            tried = _tried(scan, trial._replace(axes=axes, slabs=slabs), views=views, bins=bins)
            # A cylinder is the same in every slice, which fits any geometry and proves nothing.
            if axes[1] == "slice" or sum(s.motion for s in slabs) > DECISIVE * tried.deviance:
                yield tried


CHANGES = (_other_arcs, _other_offsets, _other_directions, _other_axes)


def _changes(given: _Trial, best: _Trial, slices: int) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if best.axes != given.axes:
        changes["axes"] = ",".join(name for name in best.axes if name != "slice" or slices > 1)
    for name in ("arc", "direction"):
        if (value := getattr(best.geometry, name)) != getattr(given.geometry, name):
            changes[name] = round(value) if name == "arc" else value
    if abs(best.geometry.center_offset - given.geometry.center_offset) >= LEAST_OFFSET:
        changes["center_offset"] = best.geometry.center_offset
    return changes


def _slabs(scan: _Scan, axes: tuple[str, ...], fewest: int = FEWEST) -> list[Coarse]:
    """The slabs that change most from view to view, when the arrays' axes are these."""
    per_bin = [part.transpose([axes.index(name) for name in AXES]) for part in scan[:3]]
    views, slices, bins = per_bin[0].shape
    if min(views, bins) < fewest:
        return []
    thickness = math.ceil(slices / SLABS)
    slabs = []
    for first in range(0, slices, thickness):
        chosen = slice(first, first + thickness)
        counts, background, efficiency = (_usable(part[:, chosen]) for part in per_bin)
        live = efficiency > 0
        mu = None if scan.attenuation is None else _usable(scan.attenuation[chosen]).mean(axis=0)
        sums = (part.sum(axis=1) for part in (counts * live, background * live, efficiency))
        slabs.append(coarsened(Slab(next(sums), next(sums), next(sums), mu)))
    return heapq.nlargest(JUDGED, filter(None, slabs), lambda s: s.structure - 2 * s.noise)


def _usable(values: NDArray[Any]) -> NDArray[np.float64]:
    """A slice that is not being reconstructed may hold anything."""
    return np.where((values > 0) & (values < np.inf), values, 0).astype(np.float64)
