"""Random bodies and their projections, by stepping along rays that owe nothing to the projector."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage


class Body(NamedTuple):
    activity: np.ndarray
    mu: np.ndarray  # 1/cm
    pixel_size: float  # mm

    @classmethod
    def random(cls, rng, size):
        """An elliptical body, 15 to 40 cm wide, with lungs, bone, organs and hot spots."""
        y, x = np.mgrid[1 : -1 : size * 1j, -1 : 1 : size * 1j]

        def ellipse(reach, least, most):
            center = complex(*rng.uniform(-reach, reach, 2))
            z = (x + 1j * y - center) * np.exp(1j * rng.uniform(0, np.pi))
            return (
                np.hypot(z.real / rng.uniform(least, most), z.imag / rng.uniform(least, most)) < 1
            )

        body = ellipse(0.12, 0.5, 0.8)
        activity, mu = body * rng.choice([0.02, 0.3, 1, 1]), 0.15 * body
        for density in rng.choice([0.05, 0.25], rng.integers(3)):
            mu[body & ellipse(0.4, 0.1, 0.3)] = density
        for _ in range(rng.integers(1, 5)):
            activity[body & ellipse(0.45, 0.08, 0.35)] = rng.uniform(0, 5)
        for _ in range(rng.integers(3)):
            activity[body & ellipse(0.5, 0.04, 0.07)] = rng.uniform(5, 30)
        return cls(activity, mu, rng.uniform(300, 500) / size)


def photograph(body, degrees, pet=False, offset=0):
    """Expected counts, [view, bin]. In SPECT the blur grows with the distance from the camera."""
    size = len(body.mu)
    t, middle = np.radians(degrees)[:, None, None], (size - 1) / 2
    s, along = (np.arange(size) - middle - offset)[:, None], np.arange(size) - middle
    at = [middle - s * np.sin(t) - along * np.cos(t), middle + s * np.cos(t) - along * np.sin(t)]
    activity, mu = (ndimage.map_coordinates(image, at, order=1) for image in body[:2])
    mu *= body.pixel_size / 10
    if pet:
        return activity.sum(axis=2) * np.exp(-0.64 * mu.sum(axis=2))
    arriving = activity * np.exp(mu / 2 - np.cumsum(mu[..., ::-1], axis=2)[..., ::-1])
    layers = np.array_split(arriving, 4, axis=2)  # the farthest first
    return sum(
        ndimage.gaussian_filter1d(layer.sum(axis=2), size * (5 - k) / 250, axis=1)
        for k, layer in enumerate(layers)
    )
