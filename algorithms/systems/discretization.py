"""How finely the array samples the parallel beam.

Each view's rays cross every row of the image (or of its transpose) one cell apart, and end on
lines of cells. Collimator blur is exact at a few rows, the knots, and interpolated between them.
It is built from diffusion steps. One at rate r moves that fraction of each cell a stride s each
way, and so adds 2 r s^2 to the variance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dapsim.algorithms.problem import Blur, Floats, Geometry
from dapsim.algorithms.systems.views import quadrants_and_tilts

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
KNOT_GROWTH = 0.3  # how much wider the blur may be at the next knot
VOLUME_KNOT_GROWTH = 0.27  # the same for a view along an axis; a volume's knots cost more
FINEST_BLUR = 3  # pixels of FWHM; the cells themselves hide the errors of a narrower one
SOFT_BLUR = 1  # pixels of FWHM, from which a blur has room for a softer rebinning
LONGEST_BAND = 16  # rows, in a volume, whose sums for one band are that much wider than a row


class DiffusionStep(NamedTuple):
    """It adds as much of a variance as the steps before it have left, up to its `capacity`."""

    stride: int
    capacity: float


@dataclass(frozen=True)
class Discretization:
    size: int
    line_offsets: tuple[float, ...]  # of each of a view's lines, in cells
    band: int = 0  # rows from one knot to the next; in a single slice, a power of two
    bands: int = 0  # the knots are at rows 0, band, ..., bands * band
    knot_steps: tuple[DiffusionStep, ...] = ()  # from one knot to the next
    last_steps: tuple[DiffusionStep, ...] = ()  # from the nearest knot to the camera
    farthest: float = 0  # pixels behind the centre, past which the blur grows no more
    spare: int = 0  # more cells at each end of a line, for blur to spread into
    soft: bool = False  # whether cells are interpolated between bins, or else divided by area
    axial_reach: int = 0  # how many slices the blur spreads to either side

    @property
    def margin(self) -> int:
        """The cells on either side of the image's middle row, which the other rows slide into."""
        return math.ceil(self.size / 2)

    @property
    def sheared_length(self) -> int:
        return self.size + 2 * self.margin

    @property
    def line_length(self) -> int:
        return self.sheared_length + 2 * self.spare

    @property
    def cell_centers(self) -> Floats:
        """Where the ray to each cell of a line crosses the image's middle row."""
        return np.arange(self.line_length, dtype=np.float64) - (self.line_length - 1) / 2


def blur_fwhm(blur: Blur, distance: Floats | float) -> Floats:
    """In mm, at a distance in front of the camera's face. Behind the face it dwindles to 0."""
    return np.maximum(blur.fwhm + blur.slope * np.asarray(distance, np.float64), 0)


def blur_variance(
    geometry: Geometry, blur: Blur, behind: Floats | float, radius: Floats | float | None = None
) -> Floats:
    """In square pixels, for a source that is `behind` pixels further away than the centre.

    The camera is `radius` mm from the centre, or else at its mean distance.
    """
    pixel = geometry.millimeters
    distance = (np.mean(blur.radius) if radius is None else radius) + pixel * np.asarray(behind)
    return (blur_fwhm(blur, distance) / (pixel * FWHM_PER_SIGMA)) ** 2


def binned(variance: Floats | float) -> Floats:
    """The variance among the bins of a pixel with this much blur: each of the two adds 1/12.

    With no blur, a pixel that is in line with a bin stays in it, so that part dwindles too.
    """
    return np.asarray(variance + 1 / 6 - np.maximum(math.sqrt(1 / 6) - np.sqrt(variance), 0) ** 2)


@lru_cache(maxsize=16)
def discretize(geometry: Geometry, blur: Blur | None) -> Discretization:
    size = geometry.size
    if blur is None:
        if geometry.slices:
            return Discretization(size, (0,), *_even_bands(size, LONGEST_BAND))
        return Discretization(size, (0, 0.5))
    _, tilts = quadrants_and_tilts(geometry)
    cell, pixel = float(np.cos(tilts).min()), geometry.millimeters

    # The blur is narrowest at the front of the image's inscribed circle.
    radii = blur.radii(geometry.views)
    front = max(radii.min() - pixel * size / 2, 0)
    narrowest = max(float(blur_fwhm(blur, front)), FINEST_BLUR * pixel)
    band = 2
    while band < size and 2 * band * blur.slope * pixel / cell <= KNOT_GROWTH * narrowest:
        band *= 2

    bands = math.ceil(size / band)
    if geometry.slices:
        longest = VOLUME_KNOT_GROWTH * narrowest / pixel / max(blur.slope, 1e-9)
        band, bands = _even_bands(size, max(2, int(min(LONGEST_BAND, longest + 1e-9))))

    def variance(behind: float) -> float:
        return float(blur_variance(geometry, blur, behind, radii.max()))

    farthest = size / math.sqrt(2) + band / cell
    gain = float(binned(variance(farthest)) - binned(variance(farthest - band / cell)))
    nearest_knot = variance(0) / cell**2  # no part of its line is behind the centre
    back = variance(size / 2)  # the most within the inscribed circle
    soft = FWHM_PER_SIGMA * math.sqrt(back) >= SOFT_BLUR - 1e-9
    pitch = geometry.slice_pitch if geometry.slices else 1
    return Discretization(
        size,
        (0,),
        band,
        bands,
        knot_steps=_doubling_steps(gain / cell**2),
        last_steps=_gaussian_steps(nearest_knot if soft else float(binned(variance(0))) / cell**2),
        farthest=farthest,
        spare=max(0, math.ceil(size / 2 / cell + 4 * math.sqrt(nearest_knot)) - size),
        soft=soft,
        axial_reach=math.ceil(3 * math.sqrt(binned(back / pitch**2)) - 0.5),
    )


def _even_bands(size: int, longest: int) -> tuple[int, int]:
    """The length and number of as few bands as will do, with few rows to spare."""
    bands = math.ceil(size / longest)
    return math.ceil(size / bands), bands


def _doubling_steps(variance: float) -> tuple[DiffusionStep, ...]:
    """Strides that double. Full steps of (1, 2, 1) / 4 make a triangle, which has no gaps."""
    steps: list[DiffusionStep] = []
    while sum(step.capacity for step in steps) < variance:
        stride = 2 ** len(steps)
        steps.append(DiffusionStep(stride, stride**2 / 2))
    return tuple(steps)


def _gaussian_steps(variance: float) -> tuple[DiffusionStep, ...]:
    """Steps of (1, 3, 1) / 5, none wider than all before it, whose sum is close to a Gaussian."""
    steps: list[DiffusionStep] = []
    while (filled := sum(step.capacity for step in steps)) < variance:
        stride = max(1, math.isqrt(round(filled / 0.4)))
        steps.append(DiffusionStep(stride, 0.4 * stride**2))
    return tuple(steps)
