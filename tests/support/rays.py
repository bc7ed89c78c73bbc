"""Projections worked out with no projector: brute-force ray integrals and the blur's formula."""

import numpy as np
from scipy.special import ndtr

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


def ray_sums(system, image, fine=4):
    """A volume of uniform boxes, sampled on a grid `fine` times finer that turns with the camera.

    Each sample is attenuated along its own ray, and spreads over the bins as a Gaussian.
    """
    geometry, blur = system.geometry, system.blur
    size, slices, pixel = geometry.size, geometry.slices, geometry.pixel_size
    reach = int(0.71 * size * fine) + 1
    s = (np.arange(-reach, reach) + 0.5) / fine
    toward = s[::-1, None]  # from the camera inward
    z = (np.arange(slices * fine) + 0.5) / fine
    edges = np.arange(geometry.bins + 1) - geometry.bins / 2 - geometry.center_offset
    radii = np.broadcast_to(blur.radius if blur else 0, geometry.views)

    def sampled(volume, t):
        x, y = s * np.cos(t) - toward * np.sin(t), s * np.sin(t) + toward * np.cos(t)
        row, col = (np.floor(size / 2 + v).astype(int).clip(-1, size) for v in (-y, x))
        return np.pad(volume, [(0, 0), (0, 1), (0, 1)])[:, row, col].swapaxes(0, 1)

    def shares(places, edges, sigma):
        return np.diff(ndtr((edges - places[:, None]) / sigma[:, None, None]))

    data = []
    for t, radius in zip(view_angles(geometry), radii, strict=True):
        photons = sampled(image, t)  # [depth, slice, s]
        if system.attenuation is not None:
            loss = sampled(system.attenuation, t) * pixel / 10 / fine
            path = loss.cumsum(0) - loss / 2 if system.modality == "spect" else loss.sum(0)
            photons = photons * np.exp(-path)
        fwhm = blur.fwhm + blur.slope * (radius - pixel * s[::-1]) if blur else 0 * s
        sigma = np.maximum(fwhm / pixel / 2.35482, 1e-9)
        pitch = (geometry.slice_spacing or pixel) / pixel
        axial = shares(z, np.arange(slices + 1), sigma / pitch).reshape(-1, slices, fine, slices)
        spread = axial.mean(2).swapaxes(1, 2) @ photons @ shares(s, edges, sigma)
        data.append(spread.sum(0) / fine**2)
    return np.array(data)


def torso(size, slices):
    """Activity and attenuation with sharp edges: a body that runs past both ends, a lung, a bone
    and a hot sphere."""
    z, y, x = np.ogrid[-1 : 1 : slices * 1j, 1 : -1 : size * 1j, -1 : 1 : size * 1j]
    body = (x / 0.85) ** 2 + (y / 0.65) ** 2 + 0 * z < 1
    lung = (x + 0.35) ** 2 + (y - 0.1) ** 2 + (z - 0.3) ** 2 / 8 < 0.09
    bone = x**2 + (y + 0.4) ** 2 + 0 * z < 0.02
    hot = (x - 0.4) ** 2 + (y - 0.15) ** 2 + ((z + 0.3) * slices / size) ** 2 < 0.04
    return body - 0.8 * lung + 7 * hot, 0.15 * body - 0.11 * lung + 0.1 * bone


def width_ratios(project, geometry, blur, row, col):
    """For each view, the model's FWHM in pixels, and a point's over it: along the bins and, in a
    volume, across the slices. The voxel's and the bin's own variances, 1/12 each, are taken off."""
    point = np.zeros(geometry.image_shape)
    point[(*(n // 2 for n in point.shape[:-2]), row, col)] = 1
    t, middle, pixel = view_angles(geometry), (geometry.size - 1) / 2, geometry.pixel_size
    toward = pixel * ((middle - row) * np.cos(t) - (col - middle) * np.sin(t))
    model = (blur.fwhm + blur.slope * (np.asarray(blur.radius) - toward)) / pixel
    data = project(ParallelBeam(geometry, blur=blur), point)
    profiles = [(data, 1)]
    if geometry.slices:
        profiles = [(data.sum(1), 1), (data.sum(2), (geometry.slice_spacing or pixel) / pixel)]
    widths = (pitch * np.sqrt(np.maximum(variances(p) - 1 / 6, 0)) for p, pitch in profiles)
    return model, np.array([2.35482 * width / model for width in widths])


def variances(sinogram):
    """Of each view, in square bins."""
    bins, weights = np.arange(sinogram.shape[1]), sinogram / sinogram.sum(1, keepdims=True)
    return weights @ bins**2 - (weights @ bins) ** 2
