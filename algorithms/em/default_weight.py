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
from dapsim.algorithms.systems.discretization import blur_variance

DIFFERENCE = np.array([1.0, -4, 6, -4, 1])
SMOOTHING = np.hanning(9)[1:-1]
CHI_SQUARE_QUARTILE = 0.1015  # a quarter of a unit normal's squares lie below it
LEAST_TRANSFER = 1 / 3  # below it, an overstated blur would pass for detail worth any noise


class Spectrum(NamedTuple):
    """For each frequency, what it would add to the squared error if lost, and if kept."""

    level: float  # a typical pixel of the object
    softness: Floats
    signal: Floats
    noise: Floats


class _Scan(NamedTuple):
    """Counts less their background, as if every bin had the same efficiency."""

    net: Floats
    variance: float  # of all the net counts together
    efficiency: float
    height: float  # a typical bin's net counts, among the bins that see the object
    exposure: float  # the same with its background


def _evened(problem: Problem) -> tuple[Floats, Floats, float]:
    """The net counts at the mean efficiency, their variance if Poisson, and that efficiency."""
    efficiencies = np.broadcast_to(problem.efficiency, problem.counts.shape)
    live = efficiencies > 0
    efficiency = float(efficiencies[live].mean())
    even = np.divide(efficiency, efficiencies, out=np.zeros(live.shape), where=live)
    net, variance = (problem.counts - problem.background) * even, problem.counts * even**2
    if not live.all():  # a dead bin would look like a sharp detail
        for values in (net, variance):
            values[~live] = np.interp(np.flatnonzero(~live), np.flatnonzero(live), values[live])
    return net, variance, efficiency


def dispersion(problems: Sequence[Problem]) -> float:
    """The counts' variance over their mean: 1 for photons, and s for photons times s."""
    if not any(problem.counts.any() for problem in problems):
        return 1.0
    scans = [_evened(problem)[:2] for problem in problems]
    measured = _measured(scans, DIFFERENCE, DIFFERENCE)
    if isinstance(system := problems[0].system, ParallelBeam):
        # Smoothing along the bins gives a less steady figure, but one that edges barely touch.
        past_edges = _measured(scans, np.convolve(DIFFERENCE, DIFFERENCE), SMOOTHING)
        measured = past_edges if 0 < past_edges < measured / 1.5 else measured
    # Counts in steps of about their dispersion are photons, and the step is the exact figure.
    # The edges of an unblurred image can swell the measurement a long way.
    step = min(np.diff(np.unique(problem.counts)).min(initial=np.inf) for problem in problems)
    if step / 3 < measured < step * (16 if isinstance(system, Identity) else 3):
        return float(step)
    return measured or 1.0


def _measured(scans: Sequence[tuple[Floats, Floats]], down: Floats, across: Floats) -> float:
    """The dispersion of what is left by a filter that stops the object and passes noise."""
    squares, variances = [], []
    for rough, variance in scans:
        for axis, taps in enumerate((down, across)):
            if rough.shape[axis] >= 2 * len(taps):
                rough = sliding_window_view(rough, len(taps), axis) @ taps
                variance = sliding_window_view(variance, len(taps), axis) @ taps**2
        squares.append(rough[variance > 0] ** 2)
        variances.append(variance[variance > 0])
    square, variance = np.concatenate(squares), np.concatenate(variances)
    if not square.any():
        return 0.0
    measured = square.sum() / variance.sum()
    quartile = np.quantile(square / variance, 0.25, weights=variance, method="inverted_cdf")
    if 0 < (past_outliers := quartile / CHI_SQUARE_QUARTILE) < measured / 1.5:
        measured = past_outliers
    # Add its sampling error: too low a figure passes noise off as detail, which is much the worse.
    return float(measured * (1 + 8 * np.linalg.norm(variance) / variance.sum()))


def spectrum(problem: Problem, shifts: Sequence[Shift], dispersion: float) -> Spectrum | None:
    """None if the counts show no object above their background."""
    net, variances, efficiency = _evened(problem)
    if (total := net.sum()) <= 0:
        return None
    variance = dispersion * variances.sum()
    height = max((np.sum(net**2) - variance) / total, total / net.size)
    scan = _Scan(net, variance, efficiency, height, height + float(problem.background.mean()))
    if isinstance(system := problem.system, ParallelBeam):
        return _of_projections(system, scan, shifts)
    return _of_image(system.kernel if isinstance(system, Convolution) else np.eye(1), scan, shifts)


def _of_projections(system: ParallelBeam, scan: _Scan, shifts: Sequence[Shift]) -> Spectrum:
    """Each view's transform is a line through the image's, so the frequencies are rings."""
    views, bins = scan.net.shape
    gain = scan.efficiency * _survival(system)
    width = scan.net.sum() / views / scan.height
    f = np.arange(1, bins + 1, dtype=np.float64) / (2 * bins)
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
