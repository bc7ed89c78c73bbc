"""Collimator blur along a view's line of cells, by diffusion from knot to knot.

A knot is a row of the image at which the blur is exact. Other rows are divided between two knots.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from dapsim.algorithms.problem import Floats, Indices
from dapsim.algorithms.reference.camera import Camera, binned_variance


class Diffusion:
    """For some views, from knots [view, knot, cell, ...] to lines [view, cell, ...].

    `heights` are the knots' rows above the middle, from the farthest to the nearest. `fractions`
    are the parts of a cell by which each view's rows were interpolated.
    """

    def __init__(self, camera: Camera, views: Indices, heights: Floats, fractions: Floats) -> None:
        tilts, y = camera.tilts[views, None], heights[:, None, None]
        reach = (camera.size - 1) / 2 * (1 + abs(np.tan(tilts)))
        x = np.clip(camera.cells, -reach, reach) - y * np.tan(tilts)
        toward = y * np.cos(tilts) - x * np.sin(tilts)  # photons go along (-sin t, cos t)
        self.sigmas = camera.sigma(camera.radii[views, None], np.maximum(toward, -camera.deepest))
        # Midway between knots, mixing adds a quarter of the squared step in sigma: allow a third.
        sampling = camera.rebin_variance(views) + camera.knot_step**2 / 4 / 3
        wanted = (binned_variance(self.sigmas) - sampling) / np.cos(tilts) ** 2
        added = fractions - fractions**2  # by the interpolation of each row
        typical = (added.min(1) + added.max(1)) / 2 if camera.soft else added.mean(1)
        variances = np.maximum(wanted - typical[:, None], 0)
        if camera.geometry.slices:
            variances = variances[..., None]
        self.steps = [_steps(gain, _doubling(), 1 / 4) for gain in variances[:-1] - variances[1:]]
        self.steps.append(_steps(variances[-1], _gradual(), 1 / 5))

    def forward(self, knots: Floats) -> Floats:
        lines = np.zeros_like(knots[:, 0])
        for k, steps in enumerate(self.steps):
            lines += knots[:, k]
            for rate, stride in steps:
                lines += _second_difference(rate * lines, stride)
        return lines

    def back(self, lines: Floats) -> Floats:
        knots = np.empty((len(lines), len(self.steps), *lines.shape[1:]))
        for k, steps in reversed(list(enumerate(self.steps))):
            for rate, stride in reversed(steps):
                lines = lines + rate * _second_difference(lines, stride)
            knots[:, k] = lines
        return knots


def tent(distance: Floats, spacing: float) -> Floats:
    """The weights of linear interpolation."""
    return np.maximum(1 - abs(distance) / spacing, 0)


def _steps(variance: Floats, strides: Iterator[int], most: float) -> list[tuple[Floats, int]]:
    """The rate and stride of diffusion steps that together add `variance`, at rates up to `most`.

    A step moves the fraction `rate` of a cell one stride each way, which adds `2 rate stride^2`.
    """
    steps = []
    while variance.max() > 0:
        stride = next(strides)
        added = np.clip(variance, 0, 2 * most * stride**2)
        steps.append((added / (2 * stride**2), stride))
        variance = variance - added
    return steps


def _doubling() -> Iterator[int]:
    return (2**k for k in itertools.count())


def _gradual() -> Iterator[int]:
    """Strides no longer than the root of the sum of the squares of those before."""
    stride, squares = 1, 0
    while True:
        yield stride
        squares += stride**2
        stride = math.isqrt(squares)


def _second_difference(lines: Floats, stride: int) -> Floats:
    difference = -2 * lines
    difference[:, stride:] += lines[:, :-stride]
    difference[:, :-stride] += lines[:, stride:]
    return difference
