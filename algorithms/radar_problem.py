"""What the array and the reference both solve for radar: a chip of intensities, and its penalty."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from dapsim.algorithms.penalties import PENALTIES, Penalty
from dapsim.algorithms.problem import Floats
from dapsim.algorithms.speckle import FAINTEST

SMOOTH = 0.07  # contrasts below this (0.4 dB) cost their square, so that slopes do not become steps
TARGET = 20  # times the local geometric mean, which speckle passes once in about 100,000 pixels
OVERSHOOT = 0.7  # of each site's step, added to it. Up to sqrt(3) - 1 the objective cannot fall.


def contrast(x: Any, xi: Any) -> Any:
    """A rounded |x - xi| / hypot(x, xi). It is free of scale, and no edge costs more than 1."""
    return np.sqrt((x - xi) ** 2 / (x**2 + xi**2) + SMOOTH**2) - SMOOTH


CONTRAST = Penalty(contrast)
DIVERGENCE = PENALTIES["divergence"]
RADAR_PENALTIES = {penalty.name: penalty for penalty in (CONTRAST, DIVERGENCE)}


class Chip:
    """Intensities z with the means x + noise_floor, in units of the image's median.

    Where there are no data, `valid` is False and z is 1.
    """

    def __init__(self, z: Floats, noise_floor: float) -> None:
        self.noise_floor = noise_floor
        self.valid = ~np.isnan(z)
        self.z: Floats = np.where(self.valid, np.maximum(z, FAINTEST), 1)
        # The first estimate is a local mean. A target stays out of it, or it could stay blurred.
        clipped = np.minimum(self.z, TARGET * np.exp(self._local_mean(np.log(self.z), 2)))
        self.start: Floats = np.where(
            self.valid, self._local_mean(clipped, 1) + (self.z - clipped), 1
        )

    def _local_mean(self, values: Floats, width: float) -> Floats:
        from scipy.ndimage import gaussian_filter

        blur = partial(gaussian_filter, sigma=width, truncate=2.5)
        if self.valid.all():
            return blur(values)
        total, count = blur(values * self.valid), blur(self.valid * 1.0)
        return np.asarray(np.divide(total, count, out=np.ones_like(values), where=self.valid))
