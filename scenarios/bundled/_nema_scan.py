"""A body like the NEMA image-quality phantom, and a SPECT scan of it made by plain ray sums.

Data made by the projector that reconstructs them would flatter it. These share nothing with it, and
use a grid twice as fine. Lengths are in mm, with x to the right, y up and z along the slices.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse, special

from dapsim.algorithms.problem import Blur, Floats, Geometry
from dapsim.scenarios.phantoms import WATER

FIELD, AXIAL_FIELD = 353.6, 194.5  # 80 by 44 voxels of 4.42
DIAMETERS = (10, 13, 17, 22, 28, 37)
RING, PLANE = 57.2, 20.0  # the spheres' centres lie on a circle of this radius, at this z
LENGTH, LUNG_RADIUS, LUNG = 180.0, 25.0, 0.3 * WATER
CLEARANCE = 15.0  # between any edge and the voxels in which noise is measured
FINE = 2
SAMPLES = 3  # along each side of a fine voxel, to find how much of it a shape fills


class Body(NamedTuple):
    """Each image is [slice, row, col]."""

    activity: Floats  # 1 in the background
    attenuation: Floats
    spheres: list[Floats]  # the fraction of each voxel that the sphere fills
    plain: NDArray[np.bool_]  # background near the spheres' plane, and clear of every edge

    def coarse(self) -> Body:
        activity, attenuation, plain, *spheres = (
            _means(image, FINE)
            for image in (self.activity, self.attenuation, self.plain, *self.spheres)
        )
        return Body(activity, attenuation, spheres, plain >= 0.5)


def fine_body(geometry: Geometry, contrast: float) -> Body:
    """A torso-shaped tank with a cold, light cylinder on its axis, and six hot spheres round it."""
    step = geometry.millimeters / (FINE * SAMPLES)
    z, x = (_centers(n * FINE * SAMPLES) * step for n in (geometry.slices or 1, geometry.size))
    across, up = abs(x), -x[:, None] + 35  # from the centre of the tank's round top
    corner = np.hypot(np.maximum(across - 70, 0), up)
    depth = np.where(up > 0, 147 - np.hypot(across, up), 77 - corner)
    from_lung = np.hypot(x, x[:, None]) - LUNG_RADIUS

    def prism(section: NDArray[np.generic], along: NDArray[np.bool_]) -> Floats:
        return _means(along, SAMPLES)[:, None, None] * _means(section, SAMPLES)

    water = prism((depth > 0) & (from_lung > 0), abs(z) < LENGTH / 2)
    attenuation = WATER * water + LUNG * prism(from_lung <= 0, abs(z) < LENGTH / 2)
    spheres, clear = [], np.minimum(depth, from_lung)
    for k, diameter in enumerate(DIAMETERS):
        turn = k * math.pi / 3
        radius = np.hypot(x - RING * math.cos(turn), x[:, None] + RING * math.sin(turn))
        clear = np.minimum(clear, radius - diameter / 2)
        spheres.append(sphere := np.zeros_like(water))
        for level in np.flatnonzero(abs(z - PLANE) < diameter / 2):
            disc = radius**2 < diameter**2 / 4 - (z[level] - PLANE) ** 2
            sphere[level // SAMPLES] += _means(disc, SAMPLES) / SAMPLES
    plain = prism(clear > CLEARANCE, abs(z - PLANE) < max(DIAMETERS) / 2) >= 0.5
    return Body(water + (contrast - 1) * sum(spheres), attenuation, spheres, plain)


def ray_sums(body: Body, geometry: Geometry, blur: Blur) -> Floats:
    """The fine body's projections, [view, slice, bin], for a full anticlockwise orbit from 0.

    For each view the body is resampled to face the camera. Each layer is then attenuated by those
    in front of it, and spread over the bins by the Gaussian for its distance.
    """
    slices, size, _ = body.activity.shape
    step, place = geometry.millimeters / FINE, _centers(size)
    columns = np.stack([body.activity, body.attenuation * step / 10], dtype=np.float32)
    columns = columns.reshape(2 * slices, -1).T.copy()
    views = []
    for view, radius in enumerate(np.broadcast_to(blur.radius, geometry.views)):
        # Layer 0 is nearest to the camera. As complex numbers, points turn by multiplying.
        points = (place - 1j * place[:, None]) * np.exp(2j * np.pi * view / geometry.views)
        turned = (_bilinear(points.ravel(), size) @ columns).reshape(size, size, 2, slices)
        activity, mu = turned[:, :, 0], turned[:, :, 1]
        escaping = activity * np.exp(mu / 2 - mu.cumsum(axis=0))
        fwhm = blur.fwhm + blur.slope * np.maximum(radius + place * step, 0)
        sigma = np.maximum(fwhm / step / math.sqrt(8 * math.log(2)), 1e-3)
        layers = _spread(sigma, size) @ (escaping @ _spread(sigma, slices).swapaxes(1, 2))
        views.append(layers.sum(axis=0, dtype=np.float64).T / FINE**3)
    return np.array(views)


def scatter(primary: Floats, geometry: Geometry) -> Floats:
    """A stand-in for scatter's shape: each view, blurred over a few centimetres."""
    width = 25 / geometry.millimeters
    return np.asarray(ndimage.gaussian_filter(primary, (0, width, width)))


def _centers(count: int) -> Floats:
    return np.arange(count, dtype=np.float64) - (count - 1) / 2


def _means(image: NDArray[np.generic], side: int) -> Floats:
    """Over blocks with this many values along each axis."""
    blocks = image.reshape([n for length in image.shape for n in (length // side, side)])
    return np.asarray(blocks.mean(axis=tuple(range(1, blocks.ndim, 2))))


def _bilinear(points: NDArray[np.complex128], size: int) -> sparse.csr_array:
    """The matrix that samples a flattened slice at these points, x + iy."""
    at = np.array([-points.imag, points.real])[..., None] + (size - 1) / 2
    corners = np.floor(at).astype(np.intp) + np.array([[0, 0, 1, 1], [0, 1, 0, 1]])[:, None]
    weights = ((1 - abs(at - corners)) * (corners >= 0) * (corners < size)).prod(axis=0)
    pixels = np.ravel_multi_index(tuple(corners), (size, size), "clip")
    parts = weights.ravel().astype(np.float32), pixels.ravel(), 4 * np.arange(len(points) + 1)
    return sparse.csr_array(parts, (len(points), size * size))


def _spread(sigma: Floats, count: int) -> NDArray[np.float32]:
    """[layer, bin, fine position]: the part of a Gaussian there that falls in the bin."""
    below = special.ndtr((np.arange(-count, count + FINE) - 0.5) / sigma[:, None])
    inside = (below[:, FINE:] - below[:, :-FINE]).astype(np.float32)
    inside[inside < 1e-9] = 0  # smaller numbers would only slow the products
    return inside[:, count + np.arange(0, count, FINE)[:, None] - np.arange(count)]
