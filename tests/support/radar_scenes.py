"""Unlike radar scenes, and speckle made without dapsim."""

import numpy as np
from scipy import ndimage


def scenes(size):
    rng = np.random.default_rng(1)
    rows, cols = np.mgrid[:size, :size] / size
    centers = rng.random((14, 2))
    nearest = np.hypot(rows[..., None] - centers[:, 0], cols[..., None] - centers[:, 1]).argmin(-1)

    def texture(length):
        field = ndimage.gaussian_filter(rng.normal(size=(size, size)), length)
        return np.exp(0.8 * field / field.std())

    town = np.ones((size, size))
    town[:, size // 2 : size // 2 + 4] = 0.1
    for top, left in rng.integers(0, size - 8, (size // 8, 2)):
        town[top : top + rng.integers(3, 9), left : left + rng.integers(3, 9)] = rng.uniform(4, 20)
    town[tuple(rng.integers(0, size, (2, size // 8)))] = 100
    fields = np.exp(rng.normal(0, 0.9, 14))[nearest]
    return {"fields": fields, "hills": texture(6), "forest": texture(1.5), "town": town}


def speckle(shape, correlation=0.0, seed=0, looks=1):
    """Unit-mean intensity. A three-tap filter gives neighbours this correlation, up to 0.5."""
    rng = np.random.default_rng(seed)
    field = rng.normal(size=(2 * looks, *shape))
    tap = correlation and (1 - np.sqrt(1 - 2 * correlation)) / (2 * np.sqrt(correlation))
    taps = np.array([tap, 1, tap]) / np.sqrt(1 + 2 * tap**2)
    for axis in (1, 2):
        field = ndimage.convolve1d(field, taps, axis, mode="wrap")
    return np.mean(field**2, axis=0)


def decibel_error(image, truth):
    return np.sqrt(np.mean((10 * np.log10(image / truth)) ** 2))
