"""The statistics of radar speckle, and a simulation of it. NumPy only."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim.algorithms.problem import Floats

MAX_DECIBELS = 120  # from the median: float32 can still multiply two such intensities
FAINTEST = 10 ** (-MAX_DECIBELS / 10)


def correlation_at(lag: NDArray[Any], adjacent: float, blockiness: float) -> Floats:
    """The correlation of two pixels `lag` apart along an axis, from that of `adjacent` ones.

    A radar's response, or interpolation, makes it fall as a bell. Repeating pixels, or averaging
    over a moving box, makes it fall as a straight line. `blockiness` is the line's proportion.
    """
    bell, line = adjacent ** (lag**2), np.maximum(1 - lag * (1 - adjacent), 0)
    return np.asarray(bell + blockiness * (line - bell))


@dataclass(frozen=True)
class Speckle:
    """Its equivalent number of looks, and its intensity's correlation with the next pixel."""

    looks: float = 1.0
    correlation: tuple[float, float] = (0.0, 0.0)  # down a column, and along a row
    blockiness: float = 0.0  # see `correlation_at`

    def __str__(self) -> str:
        down, along = self.correlation
        return f"{self.looks:.1f}-look speckle, correlated {down:.2f} down and {along:.2f} across"

    def correlate(self, noise: Floats) -> Floats:
        """White noise of unit variance, given this correlation."""
        spectrum = np.fft.fft2(noise)
        for axis, (r, n) in enumerate(zip(self.correlation, noise.shape, strict=True)):
            lag = np.minimum(np.arange(n), n - np.arange(n))
            power = np.maximum(np.fft.fft(correlation_at(lag, r, self.blockiness)).real, 0)
            spectrum *= np.expand_dims(np.sqrt(power), 1 - axis)
        return np.fft.ifft2(spectrum).real


def speckled(mean: ArrayLike, correlation: float = 0.0, seed: int = 0) -> NDArray[np.complex128]:
    """A single-look complex image of a scene (O'Sullivan's eq. 45): its intensity has this mean."""
    scene = np.asarray(mean, float)
    field = Speckle(1, (correlation**0.5, correlation**0.5))  # intensity has its square
    real, imaginary = map(
        field.correlate, np.random.default_rng(seed).normal(size=(2, *scene.shape))
    )
    image: NDArray[np.complex128] = np.sqrt(scene / 2) * (real + 1j * imaginary)
    return image
