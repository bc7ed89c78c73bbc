"""What comes back from a solver."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

import dapsim as dap
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Image

# From the best ending to the worst.
StopReason = Literal["converged", "iterations", "callback", "limit", "interrupted"]

ENDINGS: dict[StopReason, str] = {
    "converged": "converged",
    "iterations": "stopped after the number of iterations that was asked for",
    "callback": "stopped by the callback",
    "limit": "not converged: it reached the limit on iterations",
    "interrupted": "interrupted: the image is the latest",
}
# For each float length, the distance between the two solvers' images that rounding explains.
AGREEMENT = {16: 5e-2, 24: 5e-3, 32: 1e-4, 64: 1e-8}


@dataclass(frozen=True, eq=False)
class Result:
    """An estimate, how it was reached, and what it cost."""

    image: Image
    objective: NDArray[np.float64]  # after each iteration; it rises, up to a constant
    stop_reason: StopReason
    method: Method  # with every default filled in
    ledger: dap.Ledger | None = None  # this run's alone; None from the reference solver
    cycles_per_iteration: int | None = None  # without loading, set-up and reading the image
    colors: int | None = None
    proven_minimal: bool | None = None
    check_error: float | None = None  # the relative L2 distance from the reference's image
    lines: Image | None = None  # a weak penalty's line variables, (kinds, rows, cols)
    betas: NDArray[np.float64] | None = None  # its inverse temperature in each iteration
    energy: float | None = None  # and its final energy with the broken parabola

    @property
    def iterations(self) -> int:
        return len(self.objective)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was chosen and why, and any warning."""
        return self.method.notes

    @property
    def ending(self) -> str:
        """The stop reason in words."""
        return ENDINGS[self.stop_reason]

    @property
    def verdict(self) -> str | None:
        """The cross-check in words, if one was run."""
        if self.check_error is None:
            return None
        bits = self.method.precision
        distance = f"the images differ by {self.check_error:.4g} (relative L2)"
        if self.check_error <= AGREEMENT[bits]:
            return f"the array agrees with the reference solver: {distance}"
        return (
            f"the array DISAGREES with the reference solver: {distance}, and rounding to "
            f"{bits} bits usually stays under {AGREEMENT[bits]:g}"
        )

    @property
    def facts(self) -> dict[str, Any]:
        """What reports and notebooks list beside the image. None marks what does not apply."""
        settings = self.method.settings()
        return {
            **{key: settings.get(key) for key in ("penalty", "weight", "break_cost")},
            "iterations": self.iterations,
            "stop reason": self.ending,
            "cycles per iteration": self.cycles_per_iteration,
            "colours": self.colors,
            "cross-check": self.verdict,
            "notes": self.notes or None,
        }

    def _repr_html_(self) -> str:
        return dap.display.html("result", self.image, self.facts, self.ledger)


def side_by_side(parts: Sequence[Result]) -> Result:
    """The slices or tiles of one problem as one run, with the first one's image.

    Costs and objectives add, each part keeping its last objective once it is done. The ending and
    the cross-check are the worst part's.
    """

    def joined(name: str, join: Callable[[Any, Any], Any] = operator.add) -> Any:
        values = [value for part in parts if (value := getattr(part, name)) is not None]
        return functools.reduce(join, values) if values else None

    longest = max(part.iterations for part in parts)
    held = [np.pad(p.objective, (0, longest - p.iterations), "edge") for p in parts if p.iterations]
    return replace(
        parts[0],
        **{name: joined(name) for name in ("ledger", "cycles_per_iteration", "energy")},
        objective=sum(held, np.zeros(longest)),
        stop_reason=max((part.stop_reason for part in parts), key=get_args(StopReason).index),
        check_error=joined("check_error", max),
        betas=None,
    )
