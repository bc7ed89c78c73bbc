"""How finely the parallel beam is sampled: choices that the array and the reference make alike.

Each view's rays cross every row of the image (or of its transpose) one cell apart, and end on a
line of cells. Collimator blur is exact at a few rows, the knots, and interpolated between them.
It is built from diffusion steps. One at rate r moves that share of each cell a stride s each way,
and so adds 2 r s^2 to the variance.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dapsim.algorithms.problem import Blur, Floats, Geometry, Indices

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
KNOT_GROWTH = 0.3  # how much wider the blur may be at the next knot
FINEST_BLUR = 2  # pixels of FWHM; the cells themselves hide the errors of a narrower one
FASTEST_RATE = 1 / 3  # above it, a step would leave a dip
FILLING_RATE = 0.2  # near 1/6, at which a step has a Gaussian's fourth moment


@dataclass(frozen=True)
class Sampling:
    size: int
    band: int = 0  # rows from one knot to the next, a power of two
    bands: int = 0  # the knots are at rows 0, band, ..., bands * band
    last_strides: tuple[int, ...] = ()  # of the steps from the nearest knot to the camera
    longest_stride: int = 0
    farthest: float = 0  # pixels behind the centre, past which the blur grows no more
    spare: int = 0  # more cells at each end of a line, for blur to spread into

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


def blur_variance(geometry: Geometry, blur: Blur, behind: Floats | float) -> Floats:
    """In square pixels, for a source that is `behind` pixels further away than the centre."""
    pixel = geometry.millimeters
    return (blur.width(blur.radius + pixel * behind) / (pixel * FWHM_PER_SIGMA)) ** 2


def stride_for(variance: Floats) -> Indices:
    """The shortest stride with which one step can add this much."""
    return np.ceil(np.sqrt(np.round(variance / (2 * FASTEST_RATE), 9).clip(1))).astype(np.intp)


@lru_cache(maxsize=16)
def sampling(geometry: Geometry, blur: Blur | None) -> Sampling:
    size = geometry.size
    if blur is None:
        return Sampling(size)
    cell, pixel = float(np.cos(geometry.tilts).min()), geometry.millimeters

    # The blur is narrowest at the front of the image's inscribed circle.
    narrowest = max(float(blur.width(max(blur.radius - pixel * size / 2, 0))), FINEST_BLUR * pixel)
    band = 2
    while band < size and 2 * band * blur.slope * pixel / cell <= KNOT_GROWTH * narrowest:
        band *= 2

    def variance(behind: float) -> Floats:
        return np.asarray(blur_variance(geometry, blur, behind) / cell**2)

    # No part of the nearest knot's line is behind the centre. Each stride is short enough for the
    # steps before it to have smoothed over its gaps.
    strides, filled = [], 0.0
    while filled < variance(0):
        strides.append(max(1, math.isqrt(round(filled / (2 * FILLING_RATE)))))
        filled += 2 * FILLING_RATE * strides[-1] ** 2

    farthest = size / math.sqrt(2) + band / cell
    knot_stride = int(stride_for(variance(farthest) - variance(farthest - band / cell)))
    reach = size / 2 / cell + 4 * math.sqrt(variance(0))
    return Sampling(
        size,
        band,
        bands=math.ceil(size / band),
        last_strides=tuple(strides),
        longest_stride=max([knot_stride, *strides]),
        farthest=farthest,
        spare=max(0, math.ceil(reach) - size),
    )
