"""What the array and the reference both solve for radar: a chip of intensities, and its penalty."""

from __future__ import annotations

from typing import Any

import numpy as np

from dapsim.algorithms.penalties import PENALTIES, Penalty
from dapsim.algorithms.problem import Floats
from dapsim.algorithms.speckle import FAINTEST

SMOOTH = 0.07  # contrasts below this (0.4 dB) cost their square, so that slopes do not become steps
OVERSHOOT = 0.7  # of each site's step, added to it. Up to sqrt(3) - 1 the objective cannot fall.


def contrast(x: Any, xi: Any) -> Any:
    """A rounded |x - xi| / hypot(x, xi). It is free of scale, and no edge costs more than 1."""
    return np.sqrt((x - xi) ** 2 / (x**2 + xi**2) + SMOOTH**2) - SMOOTH


CONTRAST = Penalty(contrast)
DIVERGENCE = PENALTIES["divergence"]
RADAR_PENALTIES = {penalty.name: penalty for penalty in (CONTRAST, DIVERGENCE)}


class Chip:
    """Intensities z with the means x + noise_floor, in units of the image's median.

    Where there are no data, `valid` is False and z is 1. The first estimate is a local mean.
    """

    def __init__(self, z: Floats, noise_floor: float) -> None:
        from scipy.ndimage import gaussian_filter

        self.noise_floor = noise_floor
        self.valid = ~np.isnan(z)
        self.z: Floats = np.where(self.valid, np.maximum(z, FAINTEST), 1)
        total, count = (gaussian_filter(v, 1.0) for v in (self.z * self.valid, self.valid * 1.0))
        self.start: Floats = np.divide(total, count, out=np.ones_like(z), where=self.valid)
