"""Smooths a background that was measured, such as scatter from a second energy window.

The likelihood takes the background for a mean, so the noise of a measured one would go into the
image. A background that was computed is left as it is, however fine its pattern.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Floats, Problem

WIDTHS = (4.0, 2.8, 2.0, 1.4, 1.0, 0.7, 0.5)  # the Gaussians to choose from, as sigmas in bins
SIGNIFICANT = 6  # standard errors, were the terms independent; neighbours' overlap makes it 4


def with_smooth_background(problem: Problem, method: Method) -> tuple[Problem, Method]:
    """The problem with `smooth_background`, and the method with a note if that changed it."""
    if (background := smooth_background(problem)) is problem.background:
        return problem, method
    note = "the background was smoothed: it has noise of its own, which would go into the image"
    smoothed = Problem(problem.system, problem.counts, background, problem.efficiency)
    return smoothed, method.noted(note)


def smooth_background(problem: Problem) -> Floats:
    """The background or, if it is noisy, its blur of least error by Stein's unbiased estimate."""
    given = problem.background
    if not given.shape or not (noise := _noise_variance(problem)):
        return given
    live = np.broadcast_to(problem.efficiency, given.shape) > 0
    best, least = given, noise
    for width in WIDTHS:
        blurred, own_part = _blurred(given, live, width)
        error = np.mean(((blurred - given) ** 2 + noise * (2 * own_part - 1))[live])
        if error < least:
            best, least = blurred, float(error)
        elif best is not given:
            break
    return best


def _noise_variance(problem: Problem) -> float:
    """The background's variation from bin to bin that the counts do not share, or 0 if in doubt."""
    background, counts = problem.background, problem.counts
    for axis in np.flatnonzero(np.array(counts.shape) > 1):
        background, counts = (np.diff(v, axis=axis) / np.sqrt(2) for v in (background, counts))
    limit = np.quantile(abs(counts), 0.99)  # so that one wild count cannot raise the doubt
    unshared = background * (background - np.clip(counts, -limit, limit))
    terms = unshared / (abs(unshared).max() or 1)  # whose squares cannot overflow
    significant = terms.sum() > SIGNIFICANT * np.linalg.norm(terms)
    return float(unshared.mean()) if significant else 0.0


def _blurred(values: Floats, live: NDArray[np.bool_], width: float) -> tuple[Floats, Floats]:
    """Each live bin's Gaussian mean over the live bins, and the weight that it has in that mean."""
    reach = int(3 * width + 0.5)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)

    def convolved(plane: Floats) -> Floats:
        for _ in values.shape:  # the zeros between the rows keep them apart in one convolution
            rows = np.pad(plane.reshape(-1, plane.shape[-1]), ((0, 0), (reach, reach)))
            along = np.convolve(rows.ravel(), taps, "same").reshape(rows.shape)[:, reach:-reach]
            plane = np.moveaxis(along.reshape(plane.shape), -1, 0)
        return plane

    weights = np.where(live, convolved(live.astype(float)), 1)
    return np.where(live, convolved(values * live) / weights, values), 1 / weights
