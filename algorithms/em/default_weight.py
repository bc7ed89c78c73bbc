"""Predicts an estimate's error from the spectrum of its counts, with no reconstruction.

Near its limit, the estimate is a filter. It keeps a share `1 / (1 + curvature * softness)` of each
spatial frequency, where `curvature` is the weight times that of h, and `softness` is the
frequency's roughness over the information that the counts hold on it. What the filter takes from
the signal and leaves of the noise is the error, and the counts' spectrum shows both.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dapsim.algorithms.em.background import smooth_background
from dapsim.algorithms.em.outliers import (
    bridged,
    ceiling,
    faulty_pixels,
    hot_spots,
    silent_pixels,
    wild_counts,
)
from dapsim.algorithms.penalties import Shift
from dapsim.algorithms.problem import Convolution, Floats, Identity, ParallelBeam, Problem, System
from dapsim.algorithms.systems.discretization import blur_variance

FIRST_DIFFERENCE = np.array([1.0, -1])
DIFFERENCE = np.array([1.0, -4, 6, -4, 1])
SMOOTHING = np.hanning(9)[1:-1]
CHI_SQUARE_QUARTILE = 0.1015  # a quarter of a unit normal's squares lie below it
NOISE_SAMPLE = 250_000  # bins, which measure the noise within a few percent
BRIGHT_RATIO, BRIGHT_SLICES = 3, 0.25  # so few slices, so far above the rest, hold a hot spot
LEAST_TRANSFER = 1 / 3  # below it, an overstated blur would pass for detail worth any noise


class Spectrum(NamedTuple):
    """For each frequency, what it would add to the squared error if lost, and if kept."""

    level: float  # a typical pixel of the object
    softness: Floats
    signal: Floats
    noise: Floats


class Scan(NamedTuple):
    """Counts less their background, as if every bin had the same efficiency.

    Dead bins, the detector's faults and hot spots are bridged, and have no variance.
    """

    system: System
    net: Floats
    variance: Floats  # if the counts are Poisson
    efficiency: float
    background: float  # in a mean bin
    step: float  # the least difference between two counts
    faults: Floats  # what wild counts and faulty pixels of the detector add to each bin
    has_hot_spot: bool


class _Body(NamedTuple):
    """A scan's net counts, once their noise is known."""

    net: Floats
    variance: float  # of all the net counts together
    efficiency: float
    height: float  # a typical bin's net counts, among the bins that see the object
    exposure: float  # the same with its background


class Survey:
    """What the counts of one or more slices show of the body, and of their own noise."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.scans = [_scan(problem) for problem in problems]
        self.dispersion, self.dispersion_is_exact = _dispersion(self.scans)

    def spectra(self, shifts: Sequence[Shift]) -> list[Spectrum]:
        """Those of the slices that show an object, less a few far brighter than the rest."""
        found = [_spectrum(s, shifts, self.dispersion) for s in self.scans if s.net.sum() > 0]
        brightest = ceiling(np.array([s.level for s in found]), BRIGHT_RATIO, BRIGHT_SLICES)
        return [s for s in found if s.level <= brightest]


def dispersion(problems: Sequence[Problem]) -> float:
    """The counts' variance over their mean: 1 for photons, and s for photons times s."""
    return Survey(problems).dispersion


def _scan(problem: Problem) -> Scan:
    system, efficiencies = problem.system, np.broadcast_to(problem.efficiency, problem.counts.shape)
    dead = efficiencies == 0
    efficiency = float(efficiencies[~dead].mean())
    even = np.divide(efficiency, efficiencies, out=np.zeros(dead.shape), where=~dead)
    counts, background = problem.counts * even, smooth_background(problem)
    net = counts - background * even

    faults = wild_counts(bridged(counts, dead)) & ~dead
    hot = np.zeros(dead.shape, bool)
    if isinstance(system, ParallelBeam):
        faults |= silent_pixels(bridged(counts, dead)) & ~dead
        faults |= faulty_pixels(system.geometry, bridged(net, dead | faults)) & ~dead
        hot = hot_spots(system.geometry, bridged(net, dead | faults))
    kept = ~(dead | faults | hot)
    step = np.diff(np.unique(problem.counts[kept])).min(initial=np.inf)
    body, variance = bridged(net, ~kept), counts * even * kept
    faults = (net - body) * (faults & ~hot)
    return Scan(
        system, body, variance, efficiency, background.mean(), step, faults, bool(hot.any())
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


def _spectrum(scan: Scan, shifts: Sequence[Shift], dispersion: float) -> Spectrum:
    net, total = scan.net, scan.net.sum()
    variance = dispersion * scan.variance.sum()
    height = max((np.sum(net**2) - variance) / total, total / net.size)
    body = _Body(net, variance, scan.efficiency, height, height + scan.background)
    if isinstance(system := scan.system, ParallelBeam):
        spectrum = _of_projections(system, body, shifts)
    else:
        kernel = system.kernel if isinstance(system, Convolution) else np.eye(1)
        spectrum = _of_image(kernel, body, shifts)
    # A fault's ring or streak is noise too, but little of a strong one can be smoothed away.
    artifacts = min(np.sum(scan.faults**2) / variance, 1) if variance else 0
    return spectrum._replace(noise=spectrum.noise * (1 + artifacts))


def _of_projections(system: ParallelBeam, scan: _Body, shifts: Sequence[Shift]) -> Spectrum:
    """Each view's transform is a line through the image's, so the frequencies are rings."""
    views, bins = scan.net.shape
    gain = scan.efficiency * _survival(system)
    width = scan.net.sum() / views / scan.height
    f = np.arange(1, bins + 1, dtype=np.float64) / (2 * bins)
    # From the steps between bins, so that a truncated view does not end in a cliff.
    steps = np.fft.rfft(np.diff(scan.net), 2 * bins)[:, 1:]
    power = np.mean(abs(steps) ** 2, axis=0) / (2 * np.sin(np.pi * f)) ** 2
    noise = scan.variance / views
    roughness = sum(w * np.dot(step, step) for step, w in shifts) / 2 * (2 * np.pi * f) ** 2
    information = views / (np.pi * f) * (gain * _transfer(system, f)) ** 2 / scan.exposure
    # A ring has pi f width independent values, and the views' noise averages over each.
    kept_noise = noise * np.pi * f * width / views
    level = scan.height / width / gain
    return Spectrum(level, roughness / information, f * (power - noise), f * kept_noise)


def _of_image(kernel: Floats, scan: _Body, shifts: Sequence[Shift]) -> Spectrum:
    down, across = (2 * np.pi * np.fft.fftfreq(side) for side in scan.net.shape)
    left, right = (np.arange(side) for side in kernel.shape)
    transfer = np.exp(1j * np.outer(down, left)) @ kernel @ np.exp(1j * np.outer(right, across))
    gain = scan.efficiency * np.maximum(abs(transfer), LEAST_TRANSFER * kernel.sum())
    information = gain**2 / scan.exposure
    roughness = sum(w * (2 - 2 * np.cos(r * down[:, None] + c * across)) for (r, c), w in shifts)
    signal = np.asarray(abs(np.fft.fft2(scan.net)).ravel() ** 2 - scan.variance, np.float64)
    level = scan.height / scan.efficiency / kernel.sum()
    noise = np.full(signal.size, scan.variance)
    return Spectrum(level, np.ravel(roughness / information), signal, noise)


def _survival(system: ParallelBeam) -> float:
    """The share of photons that leave the body, from rays along its columns and rows."""
    if system.attenuation is None or not system.attenuation.any():
        return 1.0
    mu = system.attenuation * system.geometry.millimeters / 10
    paths = np.concatenate([mu.sum(axis=0), mu.sum(axis=1)])
    escaping = paths * np.exp(-paths) if system.modality == "pet" else -np.expm1(-paths)
    return float(escaping.sum() / paths.sum())


def _transfer(system: ParallelBeam, f: Floats) -> Floats | float:
    """What the collimator's blur at the centre of the image leaves of each frequency."""
    if system.blur is None:
        return 1.0
    variance = blur_variance(system.geometry, system.blur, 0)
    return np.maximum(np.exp(-2 * variance * (np.pi * f) ** 2), LEAST_TRANSFER)


def least_risk(
    spectra: Sequence[Spectrum], curvatures: Sequence[float], exact_noise: bool
) -> float:
    """The one weight with the least error over all these images, given h's curvature in each."""
    stiffness = np.concatenate([k * s.softness for s, k in zip(spectra, curvatures, strict=True)])
    rough = stiffness > 0
    # Frequencies of like stiffness are filtered alike, so gather them in eighths of an octave.
    eighths = np.round(8 * np.log2(stiffness[rough])).astype(np.intp)
    first, last = eighths.min(), eighths.max()
    signal = np.bincount(eighths - first, np.concatenate([s.signal for s in spectra])[rough])
    if not exact_noise:
        # Taking away too much noise leaves the roughest bands less than no signal.
        signal[np.argmin(np.cumsum(np.append(signal, 0)[::-1])[::-1]) :] = 0
    noise = np.bincount(eighths - first, np.concatenate([s.noise for s in spectra])[rough])
    # From a weight that halves the smoothest band to one that takes 0.1% of the roughest.
    weights = 2 ** (-np.arange(first, last + 8 * 10) / 8)
    kept = 1 / (1 + np.outer(weights, 2 ** (np.arange(first, last + 1) / 8)))
    return float(weights[np.argmin((1 - kept) ** 2 @ signal + kept**2 @ noise)])
