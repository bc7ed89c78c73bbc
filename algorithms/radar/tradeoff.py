"""The trade-off between a radar estimate's likelihood and its roughness (O'Sullivan, Fig. 4)."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import dapsim as dap
from dapsim.algorithms.problem import Floats, nonnegative
from dapsim.algorithms.radar.denoise import denoise
from dapsim.algorithms.radar.intensity import subtracted_noise, to_intensity, typical
from dapsim.algorithms.radar_problem import DIVERGENCE
from dapsim.algorithms.reference.roughness import Roughness
from dapsim.algorithms.solve import all_or_nothing
from dapsim.algorithms.speckle import FAINTEST


class Curve(NamedTuple):
    """The log-likelihood and the penalty of the best estimate at each weight, which rise."""

    weights: Floats
    likelihood: Floats
    roughness: Floats

    @property
    def slopes(self) -> Floats:
        """From each point to the next. By eq. 46, each lies between their weights."""
        return np.diff(self.likelihood) / np.diff(self.roughness)

    @property
    def corner(self) -> int:
        """The point farthest from the line that joins the curve's ends, on any linear scales."""
        rise, run = (values[0] - values[-1] for values in (self.likelihood, self.roughness))
        return int(np.argmax(self.likelihood * run - self.roughness * rise))


@all_or_nothing()
def tradeoff(image: ArrayLike, weights: ArrayLike, **options: Any) -> Curve:
    """Solve at each weight, with any other `options` of `denoise`.

    The curve is that of the penalised optimum, so there is no second pass.
    """
    rising = np.unique(nonnegative("the weights", weights))
    if len(rising) < 2:
        raise dap.InputError("a trade-off curve needs two or more different weights")
    z = to_intensity(image, options.pop("kind", None), options.pop("no_data", None))
    added = subtracted_noise(z)
    z += added
    floor = options.get("noise_floor", 0.0) + added
    if options.get("penalty") != DIVERGENCE.name:  # the contrast penalty acts on x + N0
        floor = 0.0
    options = {"tolerance": 1e-5} | options
    options |= {"noise_floor": floor, "no_data": np.nan, "keep_intensity": False}
    options["array"] = options.get("array") or dap.Array()
    points = []
    for weight in rising:
        result = denoise(z, weight=weight, **options)
        valid, x = ~np.isnan(result.image), np.maximum(result.image, FAINTEST * typical(z))
        roughness = Roughness(z.shape, result.method, valid).roughness(x)
        points.append((-np.sum(np.log(x + floor) + z / (x + floor), where=valid), roughness))
    return Curve(rising, *np.transpose(points))
