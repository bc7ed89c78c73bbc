"""The camera's angles and blur, and how finely its rays are sampled, from the manual's equations.

The array works all this out in `systems/`. It is written twice on purpose: a mistake in code that
both solvers ran would pass the cross-check.
"""

from __future__ import annotations

import math

import numpy as np

from dapsim.algorithms.problem import Floats, ParallelBeam


class Camera:
    """View k is at `t = start +- k * arc / views`, which is `quarter_turns * 90 degrees + tilts`.

    Rays are one cell apart along each row of the image, once it has made those quarter turns.
    """

    def __init__(self, system: ParallelBeam) -> None:
        geometry = system.geometry
        self.geometry, self.blur, self.size = geometry, system.blur, geometry.size
        sense = {"ccw": 1, "cw": -1}[geometry.direction]
        swept = np.linspace(0, sense * geometry.arc, geometry.views, endpoint=False)
        # Rounded, so that a view on a diagonal always goes to the same side.
        t = np.round(math.fmod(geometry.start_angle, 360) + swept, 9)
        turns = np.floor(t / 90 + 0.5)
        self.quarter_turns = turns.astype(np.intp) % 4
        self.tilts = np.deg2rad(t - 90 * turns)

        self._finest_cell = math.cos(abs(self.tilts).max())  # in pixels
        self.overhang = (self.size + 1) // 2  # cells of a line beyond each side of the image
        if self.blur:
            corner = self.size / 2 / self._finest_cell
            tails = 4 * float(self.sigma(0.0)) / self._finest_cell
            self.overhang += max(math.ceil(corner + tails) - self.size, 0)
        self.cells = np.arange(-self.overhang, self.size + self.overhang) - (self.size - 1) / 2

    def fwhm(self, distance: Floats | float) -> Floats:
        """In mm, at a distance in mm from the camera's face."""
        assert self.blur
        return np.asarray(self.blur.fwhm + self.blur.slope * distance, np.float64).clip(0)

    def sigma(self, toward: Floats | float) -> Floats:
        """In pixels, for a source that is `toward` pixels nearer the camera than the centre is."""
        assert self.blur
        pixel = self.geometry.millimeters
        half_width = self.fwhm(self.blur.radius - toward * pixel) / 2 / pixel
        return half_width / math.sqrt(2 * math.log(2))  # exp(-s^2 / 2 sigma^2) is 1/2 there

    @property
    def knot_spacing(self) -> int:
        """The rows between knots: a power of two, over which the blur widens by at most 30%."""
        assert self.blur
        pixel = self.geometry.millimeters
        front = max(self.blur.radius - pixel * self.size / 2, 0)
        allowed = 0.3 * max(float(self.fwhm(front)), 3 * pixel)
        spacings = 2 ** np.arange(1, (self.size - 1).bit_length() + 1)
        widening = spacings * self.blur.slope * pixel / self._finest_cell
        return int(spacings[widening <= allowed].max(initial=2))

    @property
    def deepest(self) -> float:
        """The pixels behind the centre at which the blur stops growing: a knot past the corner."""
        return math.hypot(self.size, self.size) / 2 + self.knot_spacing / self._finest_cell
