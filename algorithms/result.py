"""What comes back from a solver."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

import dapsim as dap
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Image

# From the best ending to the worst.
StopReason = Literal[
    "converged", "misfit", "stalled", "iterations", "callback", "limit", "interrupted"
]

ENDINGS: dict[StopReason, str] = {
    "converged": "converged",
    "misfit": "settled, but on an image that fits the counts badly",
    "stalled": "not converged: it settled, but is not known to be at the optimum",
    "iterations": "stopped after the number of iterations that was asked for",
    "callback": "stopped by the callback",
    "limit": "not converged: it reached the limit on iterations",
    "interrupted": "interrupted: the image is the latest",
}
# For each precision, the distance between the two solvers' images that rounding explains.
AGREEMENT: dict[int | str, float] = {16: 5e-2, 24: 5e-3, 32: 1e-4, 64: 1e-8, "fixed": 5e-3}
BALANCE = 0.1  # an image whose expected counts miss the total by more gets a hint


@dataclass(frozen=True)
class Diagnosis:
    """Whether any image could explain the counts under the geometry that was given."""

    consistent: bool
    misfit: float | None = None  # if not: the rms fraction of the smoothed counts that is left over
    would_fit: Mapping[str, Any] = field(default_factory=dict)  # `axes`, or a Geometry's fields

    @property
    def complaint(self) -> str:
        return f"the counts fit this geometry badly (the best image is {self.misfit:.0%} off)"

    def __str__(self) -> str:
        if self.consistent:
            return "the counts show no sign of a wrong one"
        said = self.complaint
        if changes := [f"{name} {value}" for name, value in self.would_fit.items()]:
            return f"{said}: they would fit with {' and '.join(changes).replace('_', ' ')}"
        return f"{said}: check the angles, the order of the axes and the views, and any map"


@dataclass(frozen=True)
class Fit:
    """How well an image explains the counts."""

    deviance: float  # twice the log-likelihood ratio of a perfect match to the image's
    noise: float  # the deviance that the counts' noise alone would give
    expected: float  # the counts that the image and the background predict, in all
    counts: float
    geometry: Diagnosis | None = None  # None if there is no camera, or too little to judge

    @property
    def residual(self) -> float:
        """The rms relative error of the expected counts, with each bin weighted by its counts."""
        return math.sqrt(self.deviance / self.counts) if self.counts else 0.0

    @property
    def noise_level(self) -> float:
        """The residual that the true image would have."""
        return math.sqrt(self.noise / self.counts) if self.counts else 0.0

    @property
    def accounted(self) -> float:
        """The fraction of the counts that the image and the background account for."""
        return self.expected / self.counts if self.counts else 1.0

    @property
    def bad(self) -> bool:
        return self.geometry is not None and not self.geometry.consistent

    def __add__(self, other: Fit) -> Fit:
        names = ("deviance", "noise", "expected", "counts")
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in names})

    def __str__(self) -> str:
        if not self.counts:
            return "there are no counts"
        said = (
            f"the image accounts for {self.accounted:.1%} of the counts, and misses a typical bin "
            f"by {self.residual:.1%} (noise alone: {self.noise_level:.1%})"
        )
        if self.accounted < 1 - BALANCE:
            return f"{said}: it may be smaller than the body, or the weight too heavy"
        if self.accounted > 1 + BALANCE:
            return f"{said}: the background or the initial image may be too bright"
        return said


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
    lines: Image | None = None  # a weak penalty's line variables, [slice,] kind, row, col
    betas: NDArray[np.float64] | None = None  # its inverse temperature in each iteration
    energy: float | None = None  # and its final energy with the broken parabola
    fit: Fit | None = None  # of a reconstruction from counts
    failure: str | None = None  # what interrupted a volume, if an error did and not Ctrl-C
    distance: float | None = None  # once converged: a bound on the relative L2 way to the optimum
    passes: int | None = None  # over all the data, by the fast schedule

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
        if self.stop_reason == "converged" and self.distance:
            return f"converged, to within {100 * self.distance:.2g}% of the optimum"
        return f"incomplete: {self.failure}" if self.failure else ENDINGS[self.stop_reason]

    @property
    def verdict(self) -> str | None:
        """The cross-check in words, if one was run."""
        return verdict(self.check_error, self.method.precision)

    @property
    def facts(self) -> dict[str, Any]:
        """What reports and notebooks list beside the image. None marks what does not apply."""
        settings = self.method.settings()
        return {
            **{key: settings.get(key) for key in ("penalty", "weight", "break_cost")},
            "iterations": self.iterations,
            "stop reason": self.ending,
            "fit": self.fit and str(self.fit),
            "geometry": self.fit and self.fit.geometry and str(self.fit.geometry),
            "cycles per iteration": self.cycles_per_iteration,
            "colours": self.colors,
            "cross-check": self.verdict,
            "notes": self.notes or None,
        }

    def diagnosed(self, geometry: Diagnosis | None) -> Result:
        """This result, with a verdict on its geometry. A wrong one does not count as converged."""
        if self.fit is None:
            return self
        fit = replace(self.fit, geometry=geometry)
        misfit = fit.bad and self.stop_reason in ("converged", "stalled")
        return replace(self, fit=fit, stop_reason="misfit" if misfit else self.stop_reason)

    def _repr_html_(self) -> str:
        return dap.display.html("result", self.image, self.facts, self.ledger)


def precision_name(precision: int | str) -> str:
    return "fixed point" if precision == "fixed" else f"{precision} bits"


def verdict(error: float | None, precision: int | str) -> str | None:
    """In words, whether rounding explains the distance from the reference solver."""
    if error is None:
        return None
    distance = f"the images differ by {error:.4g} (relative L2)"
    if error <= AGREEMENT[precision]:
        return f"the array agrees with the reference solver: {distance}"
    return (
        f"the array DISAGREES with the reference solver: {distance}, and rounding to "
        f"{precision_name(precision)} usually stays under {AGREEMENT[precision]:g}"
    )


def side_by_side(parts: Sequence[Result]) -> Result:
    """The slices or tiles of one problem as one run, with the first one's image.

    Costs, fits and objectives add, each part keeping its last objective once it is done. The ending
    and the cross-check are the worst part's, and the notes are those of all.
    """

    def joined(name: str, join: Callable[[Any, Any], Any] = operator.add) -> Any:
        values = [value for part in parts if (value := getattr(part, name)) is not None]
        return functools.reduce(join, values) if values else None

    longest = max(part.iterations for part in parts)
    held = [np.pad(p.objective, (0, longest - p.iterations), "edge") for p in parts if p.iterations]
    return replace(
        parts[0],
        **{name: joined(name) for name in ("ledger", "cycles_per_iteration", "energy", "fit")},
        method=replace(parts[0].method, notes=tuple(dict.fromkeys(joined("notes")))),
        objective=sum(held, np.zeros(longest)),
        stop_reason=max((part.stop_reason for part in parts), key=get_args(StopReason).index),
        **{name: joined(name, max) for name in ("check_error", "passes")},
        distance=joined("distance", max) if all(part.distance for part in parts) else None,
        betas=None,
    )
