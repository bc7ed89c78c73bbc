"""The `ising` scenario's work on the host: a second simulation in plain NumPy, and error bars."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dapsim.algorithms.problem import Floats


class Series(NamedTuple):
    """Values per spin, after each measured sweep."""

    energy: Floats
    magnetization: Floats


class Estimate(NamedTuple):
    mean: float
    error: float
    correlation_time: float  # 1/2 for independent samples, and infinite if it cannot be told


def numpy_heat_bath(
    fields: Floats, temperature: float, warm_up: int, sweeps: int, random: np.random.Generator
) -> Series:
    """Checkerboard sweeps of a plain cube of +1 and -1, from all spins up.

    It has no table of probabilities: a spin goes up if the pull on it beats a logistic noise.
    """
    size, fields32 = len(fields), fields.astype(np.float32)
    line = np.arange(size, dtype=np.int8) % 2
    count = 2 + size % 2  # a ring of odd length needs a third colour, for its last site
    line[-1] = count - 1
    color = (line[:, None, None] + line[:, None] + line) % count
    colors = [color == each for each in range(count)]
    spin = np.ones(fields.shape, np.int8)
    energy, magnetization = np.empty((2, sweeps))
    for t in range(-warm_up, sweeps):
        uniform = random.random(spin.shape, np.float32)
        with np.errstate(divide="ignore"):
            needed = temperature / 2 * np.log(uniform / (1 - uniform)) - fields32
        for chosen in colors:
            pull = sum(np.roll(spin, step, axis) for step in (-1, 1) for axis in range(3))
            spin += chosen * (2 * (pull > needed).view(np.int8) - 1 - spin)
        if t >= 0:
            pairs = spin * sum(np.roll(spin, 1, axis) for axis in range(3))
            energy[t] = -(pairs.sum() + (fields * spin).sum()) / spin.size
            magnetization[t] = spin.sum() / spin.size
    return Series(energy, magnetization)


def estimate(samples: Floats) -> Estimate:
    """The mean of a series whose samples are correlated, and its standard error.

    The correlation time is 1/2 plus the sum of the autocorrelations at lags 1, 2, ... They are
    taken in pairs until a pair is not positive (Geyer's rule), because the rest are only noise.
    """
    n, mean = len(samples), float(samples.mean())
    if samples.min() == samples.max():
        return Estimate(mean, 0.0, math.inf)
    power = abs(np.fft.rfft(samples - mean, 2 * n)) ** 2
    covariance = np.fft.irfft(power)[:n] / n
    pairs = covariance[: n - n % 2].reshape(-1, 2).sum(1) / covariance[0]
    kept = int(np.argmax(np.append(pairs, 0) <= 0))
    # Subtracting the series' own mean, and not the true one, lowered each term of the sum.
    time = max((float(pairs[:kept].sum()) - 0.5) * (1 + (4 * kept - 1) / n), 0.5)
    return Estimate(mean, math.sqrt(2 * time * covariance[0] / n), time)
