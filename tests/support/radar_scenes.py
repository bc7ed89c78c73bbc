"""Unlike radar scenes, and speckle made without dapsim."""

import numpy as np
from scipy import ndimage


def scenes(size):
    rng = np.random.default_rng(1)
    rows, cols = np.mgrid[:size, :size] / size
    centers = rng.random((14, 2))
    nearest = np.hypot(rows[..., None] - centers[:, 0], cols[..., None] - centers[:, 1]).argmin(-1)
    town = np.ones((size, size))
    town[:, size // 2 : size // 2 + 4] = 0.1
    for top, left in rng.integers(0, size - 8, (size // 8, 2)):
        town[top : top + rng.integers(3, 9), left : left + rng.integers(3, 9)] = rng.uniform(4, 20)
    town[tuple(rng.integers(0, size, (2, size // 8)))] = 100
    fields = np.exp(rng.normal(0, 0.9, 14))[nearest]
    hills, forest = (texture(size, length, 0.8, rng) for length in (6, 1.5))
    return {"fields": fields, "hills": hills, "forest": forest, "town": town}


def texture(size, length, spread, seed=0):
    """Its logarithm is white noise blurred over `length`, with the standard deviation `spread`."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), length)
    return np.exp(spread * field / field.std())


def stripes(size, width):
    """Stripes of 4 on a field of 1."""
    return np.where(np.arange(size) % (4 * width) < width, 4.0, 1) * np.ones((size, 1))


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
