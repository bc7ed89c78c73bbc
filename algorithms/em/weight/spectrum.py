"""Predicts an estimate's error from the spectrum of its counts, with no reconstruction.

Near its limit, the estimate is a filter. It keeps `1 / (1 + curvature * softness)` of each
spatial frequency, where `curvature` is the weight times that of h, and `softness` is the
frequency's roughness over the information that the counts hold on it. What the filter takes from
the signal and leaves of the noise is the error, and the counts' spectrum shows both.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dapsim.algorithms.em.post_filter import FWHM_PER_SIGMA
from dapsim.algorithms.em.weight.outliers import ceiling
from dapsim.algorithms.em.weight.survey import Scan, Survey
from dapsim.algorithms.penalties import Shift
from dapsim.algorithms.problem import Convolution, Floats, ParallelBeam

BRIGHT_RATIO, BRIGHT_SLICES = 3, 0.25  # so few slices, so far above the rest, hold a hot spot
LEAST_TRANSFER = 1 / 3  # below it, an overstated blur would pass for detail worth any noise


class Spectrum(NamedTuple):
    """For each frequency, what it would add to the squared error if lost, and if kept."""

    level: float  # a typical pixel of the object
    softness: Floats
    signal: Floats
    noise: Floats


class _Body(NamedTuple):
    """The net counts of one or more slices, once their noise is known."""

    net: Floats  # [slice, view, bin]
    variance: float  # of all the net counts together
    efficiency: float
    height: float  # a typical bin's net counts, among the bins that see the object
    exposure: float  # their variance, with the background's, if the counts are Poisson


def spectra(survey: Survey, shifts: Sequence[Shift]) -> list[Spectrum]:
    """One for a volume, or one for each independent slice.

    Slices that show no object are left out, and so are a few that are far brighter than the rest.
    """
    shifts = [Shift(offset, np.mean(weight)) for offset, weight in shifts]
    lit = [scan for scan in survey.scans if scan.net.sum() > 0]
    found = [_spectrum([scan], shifts, survey.dispersion) for scan in lit]
    brightest = ceiling(np.array([s.level for s in found]), BRIGHT_RATIO, BRIGHT_SLICES)
    if lit and len(lit[0].system.image_shape) == 3:
        slices = [scan for scan, s in zip(lit, found, strict=True) if s.level <= brightest]
        return [_spectrum(slices, shifts, survey.dispersion)]
    return [s for s in found if s.level <= brightest]


def _spectrum(scans: Sequence[Scan], shifts: Sequence[Shift], dispersion: float) -> Spectrum:
    net = np.array([scan.net for scan in scans])
    total, variance = net.sum(), dispersion * sum(scan.variance.sum() for scan in scans)
    height = max((np.sum(net**2) - variance) / total, total / net.size)
    background = np.mean([scan.background for scan in scans])
    dimming = np.average([scan.dimming for scan in scans], weights=net.sum(axis=(1, 2)))
    exposure = (height + background / dimming) / dimming
    body = _Body(net, variance, scans[0].efficiency, height, exposure)
    if isinstance(system := scans[0].system, ParallelBeam):
        survival = _survival(system, [scan.attenuation for scan in scans])
        spectrum = _of_projections(system, body, shifts, survival)
    else:
        kernel = system.kernel if isinstance(system, Convolution) else np.eye(1)
        spectrum = _of_image(kernel, body, shifts)
    # A fault's ring or streak is noise too, but little of a strong one can be smoothed away.
    faults = sum(min(np.sum(s.faults**2), dispersion * s.variance.sum()) for s in scans)
    artifacts = faults / variance if variance else 0
    return spectrum._replace(noise=spectrum.noise * (1 + artifacts))


def _of_projections(
    system: ParallelBeam, scan: _Body, shifts: Sequence[Shift], survival: float
) -> Spectrum:
    """Each view's transform is a plane through the image's, so the frequencies are rings.

    A ring has the frequency f within the slices, and `axial` from one slice to the next.
    """
    slices, views, bins = scan.net.shape
    gain, totals = scan.efficiency * survival, scan.net.sum(axis=(1, 2))
    width = totals @ totals / totals.sum() / views / scan.height
    f = np.arange(1, bins + 1, dtype=np.float64) / (2 * bins)
    axial = np.arange(slices)[:, None] / (2 * slices)
    # Cosines along the axis and steps between bins, so that a truncated view ends in no cliff.
    cosines = np.cos(2 * np.pi * axial * (np.arange(slices) + 0.5))
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    steps = (cosines @ np.diff(view) for view in scan.net.swapaxes(0, 1))
    power = sum(abs(np.fft.rfft(view, 2 * bins)[:, 1:]) ** 2 for view in steps)
    power = power / views / (2 * np.sin(np.pi * f)) ** 2
    noise = np.full(power.shape, scan.variance / views / slices)
    roughness = np.zeros(power.shape)
    for offset, weight in shifts:
        deep, down, across = (0, *offset)[-3:]
        within = (down**2 + across**2) / 2 * (2 * np.pi * f) ** 2
        roughness += weight * (within + 2 - 2 * np.cos(2 * np.pi * axial * deep))
    information = views / (np.pi * f) * (gain * _transfer(system, f, axial)) ** 2 / scan.exposure
    # A ring has pi f width independent values, and the views' noise averages over each.
    kept_noise = noise * np.pi * f * width / views
    parts = roughness / information, f * (power - noise), f * kept_noise
    return Spectrum(scan.height / width / gain, *map(np.ravel, parts))


def _of_image(kernel: Floats, scan: _Body, shifts: Sequence[Shift]) -> Spectrum:
    down, across = (2 * np.pi * np.fft.fftfreq(side) for side in scan.net.shape[1:])
    left, right = (np.arange(side) for side in kernel.shape)
    transfer = np.exp(1j * np.outer(down, left)) @ kernel @ np.exp(1j * np.outer(right, across))
    gain = scan.efficiency * np.maximum(abs(transfer), LEAST_TRANSFER * kernel.sum())
    information = gain**2 / scan.exposure
    roughness = sum(w * (2 - 2 * np.cos(r * down[:, None] + c * across)) for (r, c), w in shifts)
    signal = np.asarray(abs(np.fft.fft2(scan.net)).ravel() ** 2 - scan.variance, np.float64)
    level = scan.height / scan.efficiency / kernel.sum()
    noise = np.full(signal.size, scan.variance)
    return Spectrum(level, np.ravel(roughness / information), signal, noise)


def _survival(system: ParallelBeam, maps: Sequence[Floats | None]) -> float:
    """The fraction of photons that leave the body, from rays along its columns and rows."""
    sums = [mu.sum(axis) for mu in maps if mu is not None and mu.any() for axis in (0, 1)]
    if not sums:
        return 1.0
    paths = np.concatenate(sums) * system.geometry.millimeters / 10
    return float(-np.expm1(-paths).sum() / paths.sum())


def _transfer(system: ParallelBeam, f: Floats, axial: Floats) -> Floats | float:
    """What the collimator's blur at the centre of the image leaves of each frequency."""
    if (blur := system.blur) is None:
        return 1.0
    pixel = system.geometry.millimeters
    sigma = (blur.fwhm + blur.slope * np.mean(blur.radius)) / FWHM_PER_SIGMA
    per_mm = np.hypot(f / pixel, axial / (system.geometry.slice_spacing or pixel))
    return np.asarray(np.maximum(np.exp(-2 * (np.pi * sigma * per_mm) ** 2), LEAST_TRANSFER))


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
