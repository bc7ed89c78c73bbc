"""Radar on the array: exponential intensities z with the means x + N0 (O'Sullivan, VI-B).

Both programs raise `-sum(log(x + N0) + z / (x + N0)) - weight * penalty`, colour by colour.
The data are independent, so there is no E-step. docs/radar.md derives the two site updates.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import dapsim as dap
from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties.m_steps import Roughness, load_roughness
from dapsim.algorithms.penalties.neighbors import Link
from dapsim.algorithms.problem import Image
from dapsim.algorithms.radar_problem import CONTRAST, OVERSHOOT, SMOOTH, Chip
from dapsim.algorithms.speckle import FAINTEST
from dapsim.algorithms.sums import total, wide_sum

Iterate = tuple[dap.Plane, dap.Plane, dap.Plane]  # the image, its objective, its squared change


@dap.program
def contrast_iteration(z: dap.Plane, prior: Roughness, mean: dap.Plane) -> Iterate:
    """The contrast penalty on x + N0. Each edge's tangent is `stiffness * (m / n + n / m)`."""
    neighbors = prior.neighbors
    links = list(neighbors.links())
    stiffness: dict[Link, dap.Plane] = {}
    with dap.section("tangents"):
        for forward, back in zip(links[::2], links[1::2], strict=True):
            other = neighbors.at(forward, mean)
            square = (mean - other) ** 2 / (mean**2 + other**2)
            slope = prior.weight / 4 * (1 - square) ** 2 / dap.sqrt(square + SMOOTH**2)
            stiffness[forward] = neighbors.where(forward, slope, 0)
            stiffness[back] = neighbors.at(back, stiffness[forward])

    def update(m: dap.Plane) -> dap.Plane:
        inverse = 1 / m
        a = total(k * neighbors.at(link, inverse) for link, k in stiffness.items())
        b = total(k * neighbors.at(link, m) for link, k in stiffness.items()) + z
        best = b / (0.5 + dap.sqrt(0.25 + a * b))  # the root of a m^2 + m = b
        beyond = 1 + OVERSHOOT * abs(best - m) / dap.maximum(best, m)
        return dap.where(best > m, best * beyond, best / beyond)

    with dap.section("M-step"):
        new = prior.colors.sweep(mean, update)
    return _scored(z, prior, new, new, new - mean)


@dap.program
def divergence_iteration(z: dap.Plane, prior: Roughness, floor: dap.Plane, x: dap.Plane) -> Iterate:
    """The paper's penalty, eq. 13. Each site takes a Newton step, shortened so as to be safe."""
    around = prior.neighbors.sum

    def update(x: dap.Plane) -> dap.Plane:
        logs, inverse = dap.log(x), 1 / (x + floor)
        signal, ratio = x * inverse, z * inverse
        own, others = prior.stiffness * x, prior.weight * around(x)
        slope = signal * (ratio - 1) + others - own * (1 + logs) + prior.weight * x * around(logs)
        bend = signal * signal * ratio
        give = 1 / (2 * bend + own + others)
        newton = abs(slope) * give
        step = newton / (0.5 + dap.sqrt(0.25 + newton * (signal * bend * give)))
        factor = 1 + (1 + OVERSHOOT) * step
        return dap.maximum(dap.where(slope > 0, x * factor, x / factor), FAINTEST)

    with dap.section("M-step"):
        new = prior.colors.sweep(x, update)
    return _scored(z, prior, new, new + floor, new - x)


@dap.section("objective")
def _scored(
    z: dap.Plane, prior: Roughness, x: dap.Plane, mean: dap.Plane, step: dap.Plane
) -> Iterate:
    inverse, valid = 1 / mean, prior.neighbors.valid
    ratio = z * inverse
    fit = 1 + dap.log(ratio) - ratio  # minus a deviance
    likelihood = wide_sum(fit if valid is None else dap.where(valid, fit, 0))
    return x, likelihood - prior.value(x), wide_sum((step * inverse) ** 2)


class ArrayChip:
    """One chip's estimate, in an array's memory."""

    def __init__(self, chip: Chip, method: Method, array: dap.Array) -> None:
        word = dap.dtype(f"float{method.precision}")
        valid = None if chip.valid.all() else chip.valid
        prior = load_roughness(array, chip.z.shape, method.weighted, word, valid)
        z = array.load(chip.z, word, "intensities")
        self._chip, self._colors, self._samples = chip, prior.colors, int(chip.valid.sum())
        self._x = array.load(chip.start, word, "estimate")
        if method.penalty is CONTRAST:
            self._iteration = contrast_iteration.bind(z, prior)
        else:
            floor = array.load(chip.noise_floor, word, "noise floor")
            self._iteration = divergence_iteration.bind(z, prior, floor)
        self.change = np.inf

    def step(self, *controls: Any) -> float:
        self._x, objective, change = self._iteration(self._x)
        self.change = (float(change) / self._samples) ** 0.5
        return float(objective)

    def image(self) -> Image:
        return self._scene(self._x.peek())

    def finish(self) -> dict[str, Any]:
        image, colors = self._scene(self._x.read()), self._colors
        return {"image": image, "colors": colors.count, "proven_minimal": colors.proven_minimal}

    def _scene(self, x: Image) -> Image:
        return np.where(self._chip.valid, x.astype(float), np.nan)
