"""Projections worked out with no projector: brute-force ray integrals and the blur's formula."""

import numpy as np

from dapsim.algorithms.problem import ParallelBeam


def relative(found, expected):
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    assert not np.isnan(error)  # `max` of several errors would pass over a NaN
    return error


def source(x, y):
    """Smooth and off-centre, on a square from -1 to 1."""
    return np.exp(-((x - 0.25) ** 2 + (y + 0.2) ** 2) / (2 * 0.15**2))


def absorber(x, y):
    return 0.3 * np.exp(-((x + 0.15) ** 2 + (y - 0.2) ** 2) / (2 * 0.22**2))


def at_pixels(function, size):
    x = (np.arange(size) - (size - 1) / 2) * 2 / size
    return function(x[None, :], -x[:, None])


def view_angles(geometry):
    sense = 1 if geometry.direction == "ccw" else -1
    steps = np.arange(geometry.views) * geometry.arc / geometry.views
    return np.radians(geometry.start_angle + sense * steps)


def ray_integrals(geometry, modality="spect", step=0.25):
    """`source` through `absorber`, by the midpoint rule along the middle of each bin."""
    half = geometry.size / 2
    t = view_angles(geometry)[:, None, None]
    s = (np.arange(geometry.bins) - (geometry.bins - 1) / 2 - geometry.center_offset)[:, None]
    along = np.arange(1.5 * half, -1.5 * half, -step)  # from the camera inward
    x, y = (s * np.cos(t) - along * np.sin(t)) / half, (s * np.sin(t) + along * np.cos(t)) / half
    loss = absorber(x, y) * step * geometry.pixel_size / 10
    path = loss.cumsum(2) - loss / 2 if modality == "spect" else loss.sum(2, keepdims=True)
    return (source(x, y) * np.exp(-path)).sum(2) * step


def variances(sinogram):
    """Of each view, in square bins."""
    bins, weights = np.arange(sinogram.shape[1]), sinogram / sinogram.sum(1, keepdims=True)
    return weights @ bins**2 - (weights @ bins) ** 2


def width_ratios(project, geometry, blur, row, col):
    """For each view, the FWHM that the blur adds and the whole one, over the model's; and that."""
    point = np.zeros((geometry.size,) * 2)
    point[row, col] = 1
    t, middle, pixel = view_angles(geometry), (geometry.size - 1) / 2, geometry.pixel_size
    toward = pixel * ((middle - row) * np.cos(t) - (col - middle) * np.sin(t))
    model = (blur.fwhm + blur.slope * (blur.radius - toward)) / pixel
    blurred = variances(project(ParallelBeam(geometry, blur=blur), point))
    sharp = variances(project(ParallelBeam(geometry), point))
    return 2.35482 * np.sqrt(blurred - sharp) / model, 2.35482 * np.sqrt(blurred) / model, model
