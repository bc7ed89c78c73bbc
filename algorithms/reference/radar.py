"""Radar in float64, on the penalty's list of edges."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Floats, Image
from dapsim.algorithms.radar_problem import CONTRAST, EDGE, OVERSHOOT, SMOOTH, Chip, SecondPass
from dapsim.algorithms.reference.roughness import Roughness
from dapsim.algorithms.speckle import FAINTEST


class ReferenceChip:
    """One chip's estimate, as a flat vector."""

    def __init__(self, chip: Chip, method: Method) -> None:
        self._prior = prior = Roughness(chip.z.shape, method, chip.valid)
        self._valid, self._z, self._x = chip.valid.ravel(), chip.z.ravel(), chip.start.ravel()
        self._site, self._neighbor = prior.first, prior.second
        self._floor = chip.noise_floor
        if method.penalty is CONTRAST:  # it lists each edge once
            self._site = np.concatenate([prior.first, prior.second])
            self._neighbor = np.concatenate([prior.second, prior.first])
        self.change = np.inf

    def step(self, *controls: Any) -> float:
        before, coloring = self._x, self._prior.coloring
        for color in range(coloring.count):
            new = self._contrast(before) if self._prior.penalty is CONTRAST else self._divergence()
            self._x = np.where(self._valid & (coloring.colors.ravel() == color), new, self._x)
        mean = self._x + self._floor
        self.change = float(np.sqrt(np.mean(((self._x - before) / mean)[self._valid] ** 2)))
        ratio = (self._z / mean)[self._valid]
        return float(np.sum(1 + np.log(ratio) - ratio)) - self._prior.value(self._x)

    def _pull(self, terms: Floats) -> Floats:
        return np.asarray(self._prior.weight * np.bincount(self._site, terms, self._x.size), float)

    def _contrast(self, before: Floats) -> Floats:
        ratio = before[self._site] / before[self._neighbor]
        s = (ratio - 1) ** 2 / ratio
        tangent = 1 / (2 + s) ** 2 / np.sqrt(s / (2 + s) + SMOOTH**2)  # of the penalty, in s
        neighbors = self._x[self._neighbor]
        a, b = self._pull(tangent / neighbors), self._z + self._pull(tangent * neighbors)
        best = 2 * b / (1 + np.sqrt(1 + 4 * a * b))
        growth = np.log(best / self._x)
        return np.asarray(best * (1 - OVERSHOOT * np.expm1(-abs(growth))) ** np.sign(growth))

    def _divergence(self) -> Floats:
        x, z, mean = self._x, self._z, self._x + self._floor
        ratio = x[self._neighbor] / x[self._site]
        slope = z / mean**2 - 1 / mean + self._pull(ratio - 1 + np.log(ratio))
        linear, square = 2 * z * x / mean**3 + self._pull(ratio + 1), z * x**2 / mean**4
        step = 2 * abs(slope) / (linear + np.sqrt(linear**2 + 4 * square * abs(slope)))
        return np.maximum(x * (1 + (1 + OVERSHOOT) * step) ** np.sign(slope), FAINTEST)

    def image(self) -> Image:
        return np.where(self._valid, self._x, np.nan).reshape(self._prior.shape)

    def finish(self) -> dict[str, Any]:
        coloring = self._prior.coloring
        colors = {"colors": coloring.count, "proven_minimal": coloring.proven_minimal}
        return {"image": self.image(), **colors}


def restore_intensity(chip: Chip, mean: Image, method: Method) -> Image:
    """The second pass, as over-relaxation of a sparse linear system."""
    prior, valid = Roughness(chip.z.shape, method, chip.valid), chip.valid.ravel()
    settings = SecondPass.after(method)
    m, z = np.where(valid, mean.ravel(), 1), chip.z.ravel()
    shape = m**0.75
    a, b = m[prior.first], m[prior.second]
    ties = settings.stiffness * (np.minimum(a, b) / (1 + (a - b) ** 2 / (a * b * EDGE**2))) ** 0.75
    links = sparse.csr_array((ties, (prior.first, prior.second)), (m.size, m.size))
    links = links + links.T
    diagonal = shape + links.sum(axis=1)
    gain, colors = m / shape, prior.coloring.colors.ravel()
    for color in list(range(prior.coloring.count)) * settings.sweeps:
        step = (z + links @ gain) / diagonal - gain
        gain = np.where(colors == color, gain + settings.relaxation * step, gain)
    return np.where(valid, np.maximum(shape * gain, FAINTEST), np.nan).reshape(prior.shape)
