"""The camera's angles and blur, and how finely its rays are sampled, from the manual's equations.

The array works all this out in `systems/`. It is written twice on purpose: a mistake in code that
both solvers ran would pass the cross-check.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from dapsim.algorithms.problem import Floats, Indices, ParallelBeam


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
        self.tilts: Floats = np.deg2rad(t - 90 * turns)

        self._finest_cell = math.cos(abs(self.tilts).max())  # in pixels
        self.overhang = (self.size + 1) // 2  # cells of a line beyond each side of the image
        if self.blur:
            self.radii = self.blur.radii(geometry.views)
            corner = self.size / 2 / self._finest_cell
            tails = 4 * float(self.sigma(self.radii.max(), 0.0)) / self._finest_cell
            self.overhang += max(math.ceil(corner + tails) - self.size, 0)
        numbers = np.arange(-self.overhang, self.size + self.overhang, dtype=np.float64)
        self.cells: Floats = numbers - (self.size - 1) / 2

    def fwhm(self, distance: Floats | float) -> Floats:
        """In mm, at a distance in mm from the camera's face."""
        assert self.blur
        return np.asarray(self.blur.fwhm + self.blur.slope * distance, np.float64).clip(0)

    def sigma(self, radius: Floats | float, toward: Floats | float) -> Floats:
        """In pixels, for a source that is `toward` pixels nearer the camera than the centre is."""
        pixel = self.geometry.millimeters
        half_width = self.fwhm(radius - toward * pixel) / 2 / pixel
        return half_width / math.sqrt(2 * math.log(2))  # exp(-s^2 / 2 sigma^2) is 1/2 there

    def axial_kernels(self, sigmas: Floats) -> Floats:
        """Along a new last axis, the parts of a slice that reach the detector rows around it.

        They reach three standard deviations of the blur at the back of the inscribed circle.
        """
        pixel = self.geometry.millimeters
        pitch = (self.geometry.slice_spacing or pixel) / pixel
        widest = binned_variance(self.sigma(self.radii.max(), -self.size / 2) / pitch)
        reach = math.ceil(3 * math.sqrt(widest) - 0.5)  # the last row extends half a row further
        variances = np.maximum(binned_variance(sigmas / pitch), 1e-9)[..., None]
        kernels = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * variances))
        return np.asarray(kernels / kernels.sum(-1, keepdims=True))

    @property
    def knot_spacing(self) -> int:
        """The rows between knots: a power of two, over which the blur widens by at most 30%.

        A volume has equal bands of up to 16 rows, over which it widens by 27% along an axis.
        """
        assert self.blur
        pixel = self.geometry.millimeters
        front = max(self.radii.min() - pixel * self.size / 2, 0)
        narrowest = max(float(self.fwhm(front)) / pixel, 3)
        if self.geometry.slices:
            spacings = np.arange(2, 17)
            fit = spacings * self.blur.slope <= 0.27 * narrowest + 1e-10
            most = int(spacings[fit].max(initial=2))
            return math.ceil(self.size / math.ceil(self.size / most))
        spacings = 2 ** np.arange(1, (self.size - 1).bit_length() + 1)
        widening = spacings * self.blur.slope / self._finest_cell
        return int(spacings[widening <= 0.3 * narrowest].max(initial=2))

    @property
    def knot_step(self) -> float:
        """The pixels by which sigma grows from knot to knot, in a view along an axis."""
        assert self.blur
        return self.blur.slope * self.knot_spacing / 2 / math.sqrt(2 * math.log(2))

    @property
    def deepest(self) -> float:
        """The pixels behind the centre at which the blur stops growing: a knot past the corner."""
        return math.hypot(self.size, self.size) / 2 + self.knot_spacing / self._finest_cell

    @property
    def soft(self) -> bool:
        """Whether the blur reaches one pixel of FWHM within the inscribed circle."""
        if not self.blur:
            return False
        pixel = self.geometry.millimeters
        return bool(self.fwhm(self.radii.max() + pixel * self.size / 2) >= pixel - 1e-9)

    def overlaps(self, views: Indices, cells: Floats) -> sparse.csr_array:
        """The fraction of each cell of each view that falls in each bin.

        If `soft`, each point of a cell is interpolated between the two nearest bins' centres.
        """
        geometry, width = self.geometry, np.cos(self.tilts[views])[:, None]
        left = width * (cells - 0.5) + geometry.bins / 2 + geometry.center_offset
        first = np.floor(np.round(left - self.soft / 2, 9))
        bins = first + np.arange(2 + self.soft)[:, None, None]
        passed = _tent_integral if self.soft else _box_integral
        start = left - (bins + 0.5)
        weights = np.round((passed(start + width) - passed(start)) / width, 12)
        kept = (bins >= 0) & (bins < geometry.bins) & (weights > 0)
        _, view, cell = np.nonzero(kept)
        places = (view * geometry.bins + bins[kept].astype(np.intp), view * cells.size + cell)
        return sparse.csr_array((weights[kept], places), (len(views) * geometry.bins, left.size))

    def rebin_variance(self, views: Indices) -> Floats:
        """A column: a cell's own width, and the bin's box or tent."""
        tilts = self.tilts[views, None]
        variance: Floats = (np.cos(tilts) ** 2 + 1 + self.soft) / 12
        if self.soft:
            return variance
        # Along an axis, every cell is split between two bins in the same proportion.
        part = (self.cells[0] + (self.geometry.bins - 1) / 2 + self.geometry.center_offset) % 1
        return np.where(tilts == 0, part - part**2, variance)


def _box_integral(s: Floats) -> Floats:
    return np.asarray(np.clip(s, -0.5, 0.5))


def _tent_integral(s: Floats) -> Floats:
    s = np.clip(s, -1, 1)
    return s - s * abs(s) / 2


def binned_variance(sigma: Floats) -> Floats:
    """Of a blurred pixel's counts among bins of its own width, each of which adds 1/12.

    As the blur vanishes, so does the part that crosses into the next bins.
    """
    return np.where(sigma**2 < 1 / 6, 2 * sigma / math.sqrt(6), sigma**2 + 1 / 6)
