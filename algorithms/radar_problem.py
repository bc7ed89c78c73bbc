"""What the array and the reference both solve for radar: a chip of intensities, and its penalty."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties import PENALTIES, Penalty
from dapsim.algorithms.problem import Floats
from dapsim.algorithms.speckle import FAINTEST

SMOOTH = 0.07  # contrasts below this (0.4 dB) cost their square, so that slopes do not become steps
TARGET = 20  # times the local geometric mean, which speckle passes once in about 100,000 pixels
OVERSHOOT = 0.7  # of each site's step, added to it. Up to sqrt(3) - 1 the objective cannot fall.
EDGE = 0.04  # the second pass loosens its tie between neighbours that differ by over this fraction


def contrast(x: Any, xi: Any) -> Any:
    """A rounded |x - xi| / hypot(x, xi). It is free of scale, and no edge costs more than 1."""
    return np.sqrt((x - xi) ** 2 / (x**2 + xi**2) + SMOOTH**2) - SMOOTH


CONTRAST = Penalty(contrast)
DIVERGENCE = PENALTIES["divergence"]
RADAR_PENALTIES = {penalty.name: penalty for penalty in (CONTRAST, DIVERGENCE)}


class SecondPass(NamedTuple):
    """The settings of the linear pass that restores the intensity. docs/radar.md has its equation.

    It is solved by successive over-relaxation, whose best factor and rate follow from the
    stiffness. So the number of sweeps, and with it the cost, does not depend on the data.
    """

    stiffness: float
    relaxation: float
    sweeps: int

    @classmethod
    def after(cls, first: Method) -> Self:
        """For a first pass with the contrast penalty, and about as exact as that was."""
        left = min(
            max(25 * (first.tolerance or 0), 1e-9), 0.04
        )  # of the correction, which is some 10%
        stiffness = min(30 * first.weighted.weight, 2500)  # which smooths over 50 pixels
        jacobi = 4 * stiffness / (1 + 4 * stiffness)  # bounds that method's rate of convergence
        relaxation = 2 / (1 + math.sqrt(1 - jacobi**2))
        rate = max(relaxation - 1, 1e-3)
        return cls(stiffness, relaxation, 1 + math.ceil(math.log(left) / math.log(rate)))


class Chip:
    """Intensities z with the means x + noise_floor, in units of the image's median.

    Where there are no data, `valid` is False and z is 1. The contrast penalty acts on the mean
    itself, so its chips have no noise floor.
    """

    def __init__(self, z: Floats, noise_floor: float) -> None:
        self.noise_floor = noise_floor
        self.valid = ~np.isnan(z)
        self.z: Floats = np.where(self.valid, np.maximum(z, FAINTEST), 1)

    @cached_property
    def start(self) -> Floats:
        """A local mean. A bright target stays out of it, or it could stay blurred."""
        clipped = np.minimum(self.z, TARGET * self.geometric_mean(2))
        return np.where(self.valid, self._local_mean(clipped, 1) + (self.z - clipped), 1)

    def geometric_mean(self, width: float) -> Floats:
        """Around each pixel, with Gaussian weights of this standard deviation."""
        return np.exp(self._local_mean(np.log(self.z), width))

    def _local_mean(self, values: Floats, width: float) -> Floats:
        from scipy.ndimage import gaussian_filter

        blur = partial(gaussian_filter, sigma=width, truncate=2.5)
        if self.valid.all():
            return blur(values)
        total, count = blur(values * self.valid), blur(self.valid * 1.0)
        return np.asarray(np.divide(total, count, out=np.ones_like(values), where=self.valid))
