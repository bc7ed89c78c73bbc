"""What the counts show of the body, of the detector's faults, and of their own noise."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dapsim.algorithms.em.background import smooth_background
from dapsim.algorithms.em.weight.outliers import (
    bridged,
    faulty_pixels,
    hot_spots,
    silent_pixels,
    wild_counts,
)
from dapsim.algorithms.problem import Floats, Identity, ParallelBeam, Problem, System

FIRST_DIFFERENCE = np.array([1.0, -1])
DIFFERENCE = np.array([1.0, -4, 6, -4, 1])
SMOOTHING = np.hanning(9)[1:-1]
CHI_SQUARE_QUARTILE = 0.1015  # a quarter of a unit normal's squares lie below it
NOISE_SAMPLE = 250_000  # bins, which measure the noise within a few percent
OPAQUE = 20  # mean free paths: two metres of water in PET


class Scan(NamedTuple):
    """One slice's counts less their background, as if every bin had the same efficiency.

    Dead bins, the detector's faults and hot spots are bridged, and have no variance.
    """

    system: System
    attenuation: Floats | None  # in SPECT
    net: Floats
    variance: Floats  # if the counts are Poisson
    efficiency: float
    dimming: float  # the efficiency of the bins that see the body, as a fraction of that one
    background: float  # in a mean bin
    step: float  # the least difference between two counts
    faults: Floats  # what wild counts and faulty pixels of the detector add to each bin
    has_hot_spot: bool


class Survey:
    """The slices of one volume, or of several independent problems, and the noise of them all."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.scans = [scan for problem in problems for scan in _scans(problem)]
        self.dispersion, self.dispersion_is_exact = _dispersion(self.scans)


def dispersion(problems: Sequence[Problem]) -> float:
    """The counts' variance over their mean: 1 for photons, and s for photons times s."""
    return Survey(problems).dispersion


def _scans(problem: Problem) -> Iterator[Scan]:
    system, shape = problem.system, problem.counts.shape
    efficiencies, maps = _losses(problem)
    given = problem.counts, smooth_background(problem), efficiencies
    per_bin = [np.broadcast_to(part, shape).reshape(shape[0], -1, shape[-1]) for part in given]
    efficiency = float(per_bin[2].mean(where=per_bin[2] > 0))
    for k in range(per_bin[0].shape[1]):
        counts, background, efficiencies = (part[:, k] for part in per_bin)
        attenuation = None if maps is None else maps.reshape(-1, *maps.shape[-2:])[k]
        yield _scan(system, counts, background, efficiencies, efficiency, attenuation)


def _losses(problem: Problem) -> tuple[Floats, Floats | None]:
    """Each bin's efficiency, and SPECT's attenuation map.

    PET's attenuation counts as efficiency, or each view's bright rim would pass for fine detail.
    """
    system, efficiencies = problem.system, problem.efficiency
    if not isinstance(system, ParallelBeam) or (mu := system.attenuation) is None:
        return efficiencies, None
    if system.modality == "spect":
        return efficiencies, mu
    from dapsim.algorithms.reference.systems import operator  # scipy is slow to import

    clear = operator(replace(system, attenuation=None, blur=None))
    paths = clear.forward(mu * system.geometry.millimeters / 10)
    return efficiencies * np.exp(-np.minimum(paths, OPAQUE)), None


def _scan(
    system: System,
    recorded: Floats,
    background: Floats,
    efficiencies: Floats,
    efficiency: float,
    attenuation: Floats | None,
) -> Scan:
    dead = efficiencies == 0
    even = np.divide(efficiency, efficiencies, out=np.zeros(dead.shape), where=~dead)
    counts = recorded * even
    net = counts - background * even

    faults = wild_counts(bridged(counts, dead)) & ~dead
    hot = np.zeros(dead.shape, bool)
    if isinstance(system, ParallelBeam):
        faults |= silent_pixels(bridged(counts, dead)) & ~dead
        faults |= faulty_pixels(system.geometry, bridged(net, dead | faults)) & ~dead
        hot = hot_spots(system.geometry, bridged(net, dead | faults))
    kept = ~(dead | faults | hot)
    step = np.diff(np.unique(recorded[kept])).min(initial=np.inf)
    body, variance = bridged(net, ~kept), counts * even * kept
    faults = (net - body) * (faults & ~hot)
    lit = np.maximum(body, 0) * ~dead
    dimming = np.average(efficiencies / efficiency, weights=lit) if lit.any() else 1
    level, has_hot_spot = background.mean(), bool(hot.any())
    return Scan(
        system, attenuation, body, variance, efficiency, dimming, level, step, faults, has_hot_spot
    )


def _dispersion(scans: Sequence[Scan]) -> tuple[float, bool]:
    """The dispersion, and whether it is exact. If not, it errs on the high side."""
    if not (scans := [scan for scan in scans if scan.variance.any()]):
        return 1.0, True
    step = min(scan.step for scan in scans)
    sample = scans[:: math.ceil(sum(scan.net.size for scan in scans) / NOISE_SAMPLE)]
    measured = _measured(sample, DIFFERENCE, DIFFERENCE)
    if isinstance(system := scans[0].system, ParallelBeam):
        # Smoothing along the bins gives a less steady figure, but one that edges barely touch.
        past_edges = _measured(sample, np.convolve(DIFFERENCE, DIFFERENCE), SMOOTHING)
        measured = past_edges if 0 < past_edges < measured / 1.5 else measured
    # Counts in steps of about their dispersion are photons, and the step is the exact figure.
    # The edges of an unblurred image can swell the measurement a long way.
    if step / 3 < measured < step * (16 if isinstance(system, Identity) else 3):
        return float(step), True
    # First differences pass more of the object, but give a closer bound where noise outweighs it.
    square, variance = _filtered(sample, FIRST_DIFFERENCE, FIRST_DIFFERENCE)
    closer = square.sum() / variance.sum() * _allowance(variance, 4) if square.any() else 0
    return float(min(measured, closer)) or 1.0, False


def _measured(scans: Sequence[Scan], down: Floats, across: Floats) -> float:
    """The dispersion of what is left by a filter that stops the object and passes noise."""
    square, variance = _filtered(scans, down, across)
    if not square.any():
        return 0.0
    measured = square.sum() / variance.sum()
    quartile = np.quantile(square / variance, 0.25, weights=variance, method="inverted_cdf")
    if 0 < (past_outliers := quartile / CHI_SQUARE_QUARTILE) < measured / 1.5:
        measured = past_outliers
    return float(measured * _allowance(variance, 8))


def _filtered(scans: Sequence[Scan], down: Floats, across: Floats) -> tuple[Floats, Floats]:
    """The squares of the filtered net counts, and what Poisson noise alone would make them."""
    squares, variances = [], []
    for scan in scans:
        rough, variance = scan.net, scan.variance
        for axis, taps in enumerate((down, across)):
            if rough.shape[axis] >= 2 * len(taps):
                rough = sliding_window_view(rough, len(taps), axis) @ taps
                variance = sliding_window_view(variance, len(taps), axis) @ taps**2
        squares.append(rough[variance > 0] ** 2)
        variances.append(variance[variance > 0])
    return np.concatenate(squares), np.concatenate(variances)


def _allowance(variance: Floats, times: float) -> float:
    """A factor for sampling error: too low a figure passes noise off as detail, the worse fault.

    `times` makes it about two standard errors, and is larger for a filter with more overlap.
    """
    return float(1 + times * np.linalg.norm(variance) / variance.sum())
