"""A Gaussian filter for the finished image, as a per-PE program.

The part of the Gaussian that would reach past the image's edge stays with the pixel. So a flat
image stays flat, the total is kept, and the end slices of a volume are not dimmed.
"""

from __future__ import annotations

import math

import numpy as np

import dapsim as dap
from dapsim.algorithms.method import FILTER_REACH
from dapsim.algorithms.penalties.neighbors import moved
from dapsim.algorithms.problem import MAX_BLUR_PIXELS, Floats, ParallelBeam, System
from dapsim.algorithms.systems import image_axes

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


def checked_width(system: System, fwhm: float) -> list[float]:
    """A FWHM in mm as a number of sites along each axis of the user's image."""
    if not (isinstance(system, ParallelBeam) and (pixel := system.geometry.pixel_size)):
        raise dap.InputError("a post-filter's width is in mm, so it needs the pixel size: give it")
    sides = (system.geometry.slice_spacing or pixel, pixel, pixel)[-len(system.image_shape) :]
    if (widest := fwhm / min(sides)) > MAX_BLUR_PIXELS:
        raise dap.InputError(
            f"the post-filter is {widest:.0f} pixels wide, and the limit is {MAX_BLUR_PIXELS}: "
            "check that it and the pixel size are in mm"
        )
    return [fwhm / side for side in sides]


def post_filtered(array: dap.Array, system: System, fwhm: float, x: dap.Plane) -> dap.Plane:
    widths = checked_width(system, fwhm)
    for held, axis in enumerate(image_axes(system)):
        x = _smoothed(x, array.load(_taps(widths[axis]), x.dtype, "post-filter"), held)
    return x


def _taps(fwhm: float) -> Floats:
    """The Gaussian's weights from the centre outward, which sum to 1 over both sides."""
    sigma = fwhm / FWHM_PER_SIGMA
    distance = np.arange(int(FILTER_REACH * sigma + 0.5) + 1)
    taps = np.exp(-0.5 * (distance / sigma) ** 2)
    return np.asarray(taps / (2 * taps.sum() - 1))


@dap.program(fixed=["axis"])
@dap.section("post-filter")
def _smoothed(x: dap.Plane, taps: dap.Plane, axis: int) -> dap.Plane:
    """Along one axis. Two copies of the image slide apart, a site at a time."""
    step = [int(k == axis) for k in range(x.ndim)]
    place, length = dap.coordinates(x.shape)[axis], x.shape[axis]
    ahead, behind, result = dap.variable(x), dap.variable(x), dap.variable(taps[0, 0] * x)
    for k in dap.loop(1, taps.shape[1]):
        ahead.set(moved(ahead, step, periodic=False))
        behind.set(moved(behind, [-s for s in step], periodic=False))
        pair = dap.where(place + k < length, ahead, x) + dap.where(place >= k, behind, x)
        result += taps[0, k] * pair
    return result.copy()
