"""The linear pass that gives back the intensity which the contrast penalty takes from bright areas.

The first estimate m is split into a shape `u = m^(3/4)` and a gain g, and the gain is fitted again:

    u g + sum over neighbours of t (g - g') = z

The tie t of two neighbours is weak across an edge of m. It is the same seen from either side, so
the ties cancel in a sum over the image, and the new estimate `u g` has the total of the data.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import dapsim as dap
from dapsim.algorithms.method import Method
from dapsim.algorithms.penalties.m_steps import load_roughness
from dapsim.algorithms.penalties.neighbors import Colors, Neighbors
from dapsim.algorithms.problem import Image
from dapsim.algorithms.radar_problem import EDGE, Chip, SecondPass
from dapsim.algorithms.speckle import FAINTEST
from dapsim.algorithms.sums import total

SECTION = "second pass"


class _Equation(NamedTuple):
    shape: dap.Plane
    ties: tuple[dap.Plane, ...]  # one for each link to a neighbour
    step: dap.Plane  # turns a site's residual into an over-relaxed change of its gain


@dap.program
@dap.section(SECTION)
def set_up(
    neighbors: Neighbors, m: dap.Plane, stiffness: float, relaxation: float
) -> tuple[_Equation, dap.Plane]:
    """The equation, and the gain that m has."""
    shape = _three_quarters(m)
    links = list(neighbors.links())
    ties: list[dap.Plane] = []
    for forward, back in zip(links[::2], links[1::2], strict=True):
        other = neighbors.at(forward, m)
        level = EDGE**2 * m * other
        tie = _three_quarters(dap.minimum(m, other) * (level / (level + (m - other) ** 2)))
        tie = neighbors.where(forward, tie * dap.full((), stiffness, m.dtype), 0)
        ties += [tie, neighbors.at(back, tie)]
    step = dap.full((), relaxation, m.dtype) / (shape + total(ties))
    return _Equation(shape, tuple(ties), step), m / shape


@dap.program
@dap.section(SECTION)
def sweep(
    z: dap.Plane, neighbors: Neighbors, colors: Colors, equation: _Equation, gain: dap.Plane
) -> dap.Plane:
    def update(g: dap.Plane) -> dap.Plane:
        ties = zip(neighbors.links(), equation.ties, strict=True)
        inflow = total(tie * (neighbors.at(link, g) - g) for link, tie in ties)
        return g + equation.step * (z - equation.shape * g + inflow)

    return colors.sweep(gain, update)


@dap.program
@dap.section(SECTION)
def estimate(shape: dap.Plane, gain: dap.Plane) -> dap.Plane:
    return dap.maximum(shape * gain, FAINTEST)


def _three_quarters(x: dap.Plane) -> dap.Plane:
    root = dap.sqrt(x)
    return root * dap.sqrt(root)


def restore_intensity(chip: Chip, mean: Image, method: Method, array: dap.Array) -> Image:
    """Run the second pass after a first that gave this mean."""
    word = dap.dtype(f"float{method.precision}")
    valid = None if chip.valid.all() else chip.valid
    prior = load_roughness(array, chip.z.shape, method.weighted, word, valid)
    neighbors, colors = prior.neighbors, prior.colors
    m = array.load(np.where(chip.valid, mean, 1), word, "estimate")
    settings = SecondPass.after(method)
    equation, gain = set_up(neighbors, m, settings.stiffness, settings.relaxation)
    del m, prior  # so that this pass needs no more local memory than the first
    relax = sweep.bind(array.load(chip.z, word, "intensities"), neighbors, colors, equation)
    for _ in range(settings.sweeps):
        gain = relax(gain)
    return np.where(chip.valid, estimate(equation.shape, gain).read().astype(float), np.nan)
