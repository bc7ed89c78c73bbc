"""How finely the parallel beam is sampled: choices that the array and the reference make alike.

Each view's rays cross every row of the image (or of its transpose) one cell apart, and end on a
line of cells. Collimator blur is exact at a few rows, the knots, and interpolated between them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dapsim.algorithms.problem import Blur, Floats, Geometry

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
STEP_VARIANCE = 0.5  # the most that one diffusion step adds: its kernel is then (1, 2, 1) / 4
KNOT_GROWTH = 0.3  # how much wider the blur may be at the next knot; widths err by its square / 8


@dataclass(frozen=True)
class Sampling:
    size: int
    margin: int  # the cells of a line on either side of the image's middle row
    band: int = 0  # rows from one knot to the next, a power of two
    bands: int = 0  # the knots are at rows 0, band, ..., bands * band
    steps: int = 0  # diffusion steps from one knot to the next
    last_steps: int = 0  # and from the nearest knot to the camera
    farthest: float = 0  # pixels behind the centre, past which the blur grows no more

    @property
    def length(self) -> int:
        return self.size + 2 * self.margin


def blur_variance(geometry: Geometry, blur: Blur, behind: Floats | float) -> Floats:
    """In square pixels, for a source that is `behind` pixels further away than the centre."""
    pixel = geometry.millimeters
    return (blur.width(blur.radius + pixel * behind) / (pixel * FWHM_PER_SIGMA)) ** 2


@lru_cache(maxsize=16)
def sampling(geometry: Geometry, blur: Blur | None) -> Sampling:
    size = geometry.size
    if blur is None:
        return Sampling(size, math.ceil(size / 2))
    cosines, pixel = np.cos(geometry.tilts), geometry.millimeters

    # The blur is narrowest at the front of the image's inscribed circle. Widths below a pixel's
    # hardly show, so they do not make the bands any thinner.
    narrowest = max(float(blur.width(max(blur.radius - pixel * size / 2, 0))), pixel)
    growth = blur.slope * pixel / cosines.min() / narrowest
    band = 1
    while band < size and 2 * band * growth <= KNOT_GROWTH:
        band *= 2

    def steps(variance: Floats) -> int:
        return math.ceil(np.max(variance / cosines**2) / STEP_VARIANCE)

    farthest = size / math.sqrt(2) + band
    widest = blur_variance(geometry, blur, farthest)
    # The row nearest the camera, drawn out along a whole line, is never far behind the centre.
    last_steps = steps(blur_variance(geometry, blur, 0))
    reach = (size / 2 + 4 * math.sqrt(blur_variance(geometry, blur, 0))) / cosines.min()
    return Sampling(
        size=size,
        margin=math.ceil(max(reach, size) - size / 2),
        band=band,
        bands=math.ceil(size / band),
        steps=steps(widest - blur_variance(geometry, blur, farthest - band / cosines)),
        last_steps=last_steps,
        farthest=farthest,
    )
