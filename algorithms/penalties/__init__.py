"""Roughness penalties: weighted shifts times a discrepancy (O'Sullivan, section II).

This module describes them. The array and the reference each have their own arithmetic.
"""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dapsim.errors import InputError

Discrepancy = Callable[..., Any]  # h(x, xi) or h(x, xi, delta), written with NumPy's functions

# For the weak membrane and plate, in both solvers. Log-odds past the limit change no energy, and
# stopping there leaves every pixel tied to its neighbours.
MAX_LOG_ODDS = 32.0
PIXEL_STREAM, LINE_STREAM = 0, 1  # of random numbers


def least_squares(x: Any, xi: Any) -> Any:
    """Eq. 4."""
    return np.abs(x - xi) ** 2


def i_divergence(x: Any, xi: Any) -> Any:
    """Eq. 5."""
    return x * np.log(x / xi) - x + xi


def itakura_saito(x: Any, xi: Any) -> Any:
    """Eq. 6."""
    return x / xi - np.log(x / xi) - 1


def good(x: Any, xi: Any) -> Any:
    """Good's roughness in its square-root form, eq. 36."""
    return 4 * (np.sqrt(x) - np.sqrt(xi)) ** 2


def huber(x: Any, xi: Any, delta: Any) -> Any:
    """A parabola for steps below delta, and a line above."""
    step = np.abs(x - xi)
    return np.where(step < delta, step**2 / 2, delta * (step - delta / 2))


def log_cosh(x: Any, xi: Any, delta: Any) -> Any:
    """delta^2 log cosh((x - xi) / delta), in a form that neither overflows nor cancels."""
    step = np.abs(x - xi) / delta
    return delta**2 * (step + np.log1p(np.expm1(-2 * step) / 2))


def relative_difference(x: Any, xi: Any) -> Any:
    """The relative difference prior, with gamma = 2."""
    step = x - xi
    return step**2 / (x + xi + 2 * np.abs(step))


class Shift(NamedTuple):
    offset: tuple[int, ...]
    weight: float


@dataclass(frozen=True, eq=False)
class Penalty:
    """The sum over shifts i and sites k of `weights[i] * h(x[k], x[k + shifts[i]])`, eq. 7.

    The default shifts are one step along each axis. `both_ways` adds each shift's inverse, as
    eq. 13 does. `permutations` replaces the shifts by arbitrary ones of the flattened image;
    those can be evaluated and coloured, but a mesh has no wires for them.
    """

    h: Discrepancy
    shifts: Sequence[Sequence[int]] | None = None
    weights: Sequence[float] | None = None
    both_ways: bool = False
    permutations: Sequence[Any] | None = None
    name: str = ""
    newton_steps: int = 8  # in each M-step that has no closed form; a sharp corner in h needs more
    takes_delta: bool = field(init=False)

    def __post_init__(self) -> None:
        parameters = inspect.signature(self.h).parameters if callable(self.h) else {}
        needed = [name for name, p in parameters.items() if p.default is p.empty]
        if len(needed) < 2 or needed[2:] not in ([], ["delta"]):
            raise InputError("a discrepancy is a function h(x, xi) or h(x, xi, delta)")
        object.__setattr__(self, "takes_delta", len(needed) == 3)
        object.__setattr__(self, "name", self.name or getattr(self.h, "__name__", "h"))
        if not (isinstance(self.newton_steps, int) and 1 <= self.newton_steps <= 1000):
            raise InputError(f"newton_steps is a whole number to 1,000, not {self.newton_steps!r}")
        if self.shifts is not None and self.permutations is not None:
            raise InputError("give a penalty shifts or permutations, not both")
        if self.shifts is not None:
            object.__setattr__(self, "shifts", _checked_offsets(self.shifts))
        if self.permutations is not None and not np.iterable(self.permutations):
            raise InputError(f"permutations are lists of site numbers, not {self.permutations!r}")
        if self.weights is not None:
            object.__setattr__(self, "weights", _checked_weights(self.weights))

    def discrepancy(self, x: Any, xi: Any, delta: Any = None) -> Any:
        if self.takes_delta and delta is None:
            raise InputError(
                f"the {self.name} penalty needs delta, the step that counts as an edge"
            )
        return self.h(x, xi, delta) if self.takes_delta else self.h(x, xi)

    def weights_for(self, count: int) -> tuple[float, ...]:
        weights = (1.0,) * count if self.weights is None else tuple(self.weights)
        if len(weights) != count:
            raise InputError(f"{len(weights)} weights for {count} shifts: give one for each")
        return weights


class WeightedPenalty(NamedTuple):
    """A penalty as it enters the objective."""

    penalty: Penalty
    weight: float
    delta: float | None
    periodic: bool


def _checked_offsets(shifts: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], ...]:
    try:
        offsets = tuple(tuple(map(operator.index, shift)) for shift in shifts)
    except TypeError:
        offsets = ()
    if not offsets or not all(map(any, offsets)):
        raise InputError(f"shifts are whole steps, such as [(0, 1), (1, 0)], not {shifts!r}")
    return offsets


def _checked_weights(weights: Sequence[float]) -> tuple[float, ...]:
    try:
        values = np.array(weights, float)
    except (TypeError, ValueError):
        values = None
    if values is None or values.ndim != 1:
        raise InputError(
            "a penalty's weights are one number for each shift, such as [1, 0.5]: "
            "they cannot be arrays that vary from pixel to pixel"
        )
    if not all(0 < weight < math.inf for weight in values):
        raise InputError(f"each shift's weight must be finite and above 0, not {values.tolist()}")
    return tuple(values.tolist())


PENALTIES = {
    penalty.name: penalty
    for penalty in (
        Penalty(least_squares, name="quadratic"),
        Penalty(i_divergence, both_ways=True, name="divergence"),
        Penalty(good),
        Penalty(itakura_saito, both_ways=True, name="itakura-saito"),
        Penalty(huber),
        Penalty(log_cosh, name="log-cosh", newton_steps=12),
        Penalty(relative_difference, name="relative-difference"),
    )
}
