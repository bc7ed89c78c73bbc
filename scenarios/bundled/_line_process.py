"""What the experiments on weak penalties share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from dapsim.algorithms.method import (
    Anneal,
    BetaEnd,
    BetaFactor,
    BetaStart,
    BetaTolerance,
    Boundary,
    BreakCost,
    Method,
    Weight,
)
from dapsim.algorithms.problem import Floats, Image
from dapsim.algorithms.result import Result
from dapsim.scenarios.scenario import Row
from dapsim.scenarios.simulation import Tomography

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class WeakTomography(Tomography):
    """What is left as None is chosen as `reconstruct` chooses it."""

    weight: Weight = Field(None, gt=0)
    break_cost: BreakCost = None
    boundary: Boundary = Method.boundary
    beta_start: BetaStart = None
    beta_end: BetaEnd = None
    beta_factor: BetaFactor = Method.beta_factor
    beta_tolerance: BetaTolerance = Method.beta_tolerance

    def weak(self, penalty: str, anneal: Anneal = "deterministic") -> Method:
        own = self.model_dump(include=set(WeakTomography.__annotations__))
        return self.method(penalty=penalty, anneal=anneal, **own)


def rmse(image: Image, truth: Floats) -> float:
    return float(np.sqrt(np.mean((image - truth) ** 2)))


def figures_of(result: Result, truth: Floats) -> Row:
    row = {"energy": result.energy, "rmse": rmse(result.image, truth)}
    row["iterations"] = result.iterations
    if result.ledger:
        row["cycles"] = result.ledger.cycles
    if result.check_error is not None:
        row["check_error"] = result.check_error
    return row


def lines_of(result: Result) -> Image:
    assert result.lines is not None
    return result.lines


def draw_lines(axes: Axes, result: Result, title: str = "") -> None:
    """The edge map: black where any line of a site is broken."""
    from dapsim.scenarios.figures import pictures

    pictures.show(axes, lines_of(result).max(axis=0), title, vmin=0, vmax=1, cmap="gray_r")
    axes.spines[:].set(visible=True, color="0.7")
