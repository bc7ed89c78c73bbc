"""Predicts an estimate's error from the spectrum of its counts, with no reconstruction.

Near its limit, the estimate is a filter. It keeps a share `1 / (1 + curvature * softness)` of each
spatial frequency, where `curvature` is the weight times that of h, and `softness` is the
frequency's roughness over the information that the counts hold on it. What the filter takes from
the signal and leaves of the noise is the error, and the counts' spectrum shows both.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dapsim.algorithms.penalties import Shift
from dapsim.algorithms.problem import Convolution, Floats, Identity, ParallelBeam, Problem

TAPS = np.array([1.0, -4, 6, -4, 1])
CHI_SQUARE_QUARTILE = 0.1015  # a quarter of a unit normal's squares lie below it
FWHM_PER_SIGMA = 2.355


class Spectrum(NamedTuple):
    """For each frequency, what it would add to the squared error if lost, and if kept."""

    level: float  # a typical pixel of the object
    softness: Floats
    signal: Floats
    noise: Floats


def dispersion(problems: Sequence[Problem]) -> float:
    """The counts' variance over their mean: 1 for photons, and s for photons times s.

    Fourth differences along both axes leave the noise, and of the object only its sharp edges.
    """
    if not any(problem.counts.any() for problem in problems):
        return 1.0
    squares, means, quantum = [], [], np.inf
    for problem in problems:
        rough = mean = problem.counts
        quantum = np.diff(np.unique(mean)).min(initial=quantum)
        for axis in (0, 1):
            if rough.shape[axis] >= 2 * len(TAPS):
                rough = sliding_window_view(rough, len(TAPS), axis) @ TAPS
                mean = sliding_window_view(mean, len(TAPS), axis) @ TAPS**2
        squares.append(rough[mean > 0] ** 2)
        means.append(mean[mean > 0])
    square, mean = np.concatenate(squares), np.concatenate(means)
    if not square.any():
        return 1.0
    measured = square.sum() / mean.sum()
    low_quartile = np.quantile(square / mean, 0.25, weights=mean, method="inverted_cdf")
    if 0 < (past_edges := low_quartile / CHI_SQUARE_QUARTILE) < measured / 1.5:
        measured = past_edges
    # Counts in steps of about their dispersion are photons, and the step is the exact figure.
    # An unblurred image's edges can swell the measurement much further than a sinogram's.
    swelling = 16 if isinstance(problems[0].system, Identity) else 3
    if quantum / 3 < measured < swelling * quantum:
        return float(quantum)
    # Too low a figure passes noise off as detail, which is far worse than too high a one.
    return float(measured * (1 + 8 * np.linalg.norm(mean) / mean.sum()))


class _Scan(NamedTuple):
    """Counts less their background, as if every bin had the same efficiency."""

    net: Floats
    variance: float  # of all the net counts together
    efficiency: float
    height: float  # a typical bin's net counts, among the bins that see the object
    exposure: float  # the same with its background


def spectrum(problem: Problem, shifts: Sequence[Shift], dispersion: float) -> Spectrum | None:
    """None if the counts show no object above their background."""
    counts = problem.counts
    efficiencies = np.broadcast_to(problem.efficiency, counts.shape)
    efficiency = float(efficiencies[efficiencies > 0].mean())
    even = np.divide(efficiency, efficiencies, out=np.zeros(counts.shape), where=efficiencies > 0)
    net, variance = (counts - problem.background) * even, dispersion * np.sum(counts * even**2)
    if (total := net.sum()) <= 0:
        return None
    height = max((np.sum(net**2) - variance) / total, total / counts.size)
    scan = _Scan(net, variance, efficiency, height, height + float(problem.background.mean()))
    if isinstance(system := problem.system, ParallelBeam):
        return _of_projections(system, scan, shifts)
    return _of_image(system.kernel if isinstance(system, Convolution) else np.eye(1), scan, shifts)


def _of_projections(system: ParallelBeam, scan: _Scan, shifts: Sequence[Shift]) -> Spectrum:
    """Each view's transform is a line through the image's, so the frequencies are rings."""
    views, bins = scan.net.shape
    gain = scan.efficiency * _survival(system)
    width = scan.net.sum() / views / scan.height
    f = np.fft.rfftfreq(2 * bins)[1:]
    power = np.mean(abs(np.fft.rfft(scan.net, 2 * bins)[:, 1:]) ** 2, axis=0)
    noise = scan.variance / views
    roughness = sum(w * np.dot(step, step) for step, w in shifts) / 2 * (2 * np.pi * f) ** 2
    information = views / (np.pi * f) * (gain * _transfer(system, f)) ** 2 / scan.exposure
    # A ring has pi f width independent values, and the views' noise averages over each.
    kept_noise = noise * np.pi * f * width / views
    level = scan.height / width / gain
    return Spectrum(level, roughness / information, f * (power - noise), f * kept_noise)


def _of_image(kernel: Floats, scan: _Scan, shifts: Sequence[Shift]) -> Spectrum:
    down, across = (2 * np.pi * np.fft.fftfreq(side) for side in scan.net.shape)
    left, right = (np.arange(side) for side in kernel.shape)
    transfer = np.exp(1j * np.outer(down, left)) @ kernel @ np.exp(1j * np.outer(right, across))
    information = (scan.efficiency * abs(transfer)) ** 2 / scan.exposure
    information = np.maximum(information, information.max() * np.finfo(float).eps)
    roughness = sum(w * (2 - 2 * np.cos(r * down[:, None] + c * across)) for (r, c), w in shifts)
    signal = abs(np.fft.fft2(scan.net)).ravel() ** 2 - scan.variance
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
    sigma = system.blur.width(system.blur.radius) / FWHM_PER_SIGMA / system.geometry.millimeters
    return np.exp(-np.minimum(2 * (np.pi * sigma * f) ** 2, 16))


def least_risk(spectra: Sequence[Spectrum], curvatures: Sequence[float]) -> float:
    """The one weight with the least error over all these images, given h's curvature in each."""
    stiffness = np.concatenate([k * s.softness for s, k in zip(spectra, curvatures, strict=True)])
    rough = stiffness > 0
    # Frequencies of like stiffness are filtered alike, so gather them in eighths of an octave.
    eighths = np.round(8 * np.log2(stiffness[rough])).astype(np.intp)
    first, last = eighths.min(), eighths.max()
    signal = np.bincount(eighths - first, np.concatenate([s.signal for s in spectra])[rough])
    noise = np.bincount(eighths - first, np.concatenate([s.noise for s in spectra])[rough])
    # From a weight that halves the smoothest band to one that takes 0.1% of the roughest.
    weights = 2 ** (-np.arange(first, last + 8 * 10) / 8)
    kept = 1 / (1 + np.outer(weights, 2 ** (np.arange(first, last + 1) / 8)))
    return float(weights[np.argmin((1 - kept) ** 2 @ signal + kept**2 @ noise)])
