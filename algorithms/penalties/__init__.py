"""Roughness penalties: weighted shifts times a discrepancy (O'Sullivan, section II).

This module describes them. The array and the reference each have their own arithmetic.
"""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dapsim.algorithms.problem import finite
from dapsim.errors import InputError

Discrepancy = Callable[..., Any]  # h(x, xi) or h(x, xi, delta), written with NumPy's functions

CHORD = 2.0**-12  # of a pixel: the shortest step over which a penalty's curvature is measured

# For the weak membrane and plate, in both solvers. Log-odds past the limit change no energy, and
# stopping there leaves every pixel tied to its neighbours.
MAX_LOG_ODDS = 32.0
PIXEL_STREAM, LINE_STREAMS = 0, (1, 2)  # of random numbers; each gives two planes
LEAST_TIE = 2.0**-20  # of an image's largest weight: no site is cut off from all its neighbours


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
    weight: Any  # a number, or an image with one for each site


@dataclass(frozen=True, eq=False)
class Penalty:
    """The sum over shifts i and sites k of `weights[i] * h(x[k], x[k + shifts[i]])`, eq. 7.

    The default shifts are one step along each axis. A shift's weight is a number, or an image whose
    value at k weights the term of site k. `both_ways` adds each shift's inverse, as eq. 13 does.
    `permutations` replaces the shifts by arbitrary ones of the flattened image; those can be
    evaluated and coloured, but a mesh has no wires for them.
    """

    h: Discrepancy
    shifts: Sequence[Sequence[int]] | None = None
    weights: Sequence[ArrayLike] | None = None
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

    def weights_for(self, count: int, shape: Sequence[int]) -> tuple[Any, ...]:
        """A number or an image of `shape` for each shift. One slice's image serves every slice."""
        weights = (1.0,) * count if self.weights is None else tuple(self.weights)
        if len(weights) != count:
            raise InputError(f"{len(weights)} weights for {count} shifts: give one for each")
        for given in map(np.shape, weights):
            if given not in ((), tuple(shape), tuple(shape[-2:])):
                raise InputError(
                    f"an image of the penalty's weights has the shape {given}, but the image has "
                    f"{tuple(shape)}: give them one shape"
                )
        return tuple(np.broadcast_to(w, shape) if np.ndim(w) else w for w in weights)

    @property
    def is_planar(self) -> bool:
        """Whether its shifts, or the weights of the default ones, were written for a plane."""
        if self.shifts is None:
            return self.permutations is None and len(self.weights or ()) == 2
        return max(map(len, self.shifts)) < 3

    def across_slices(self) -> Penalty:
        """This planar penalty with a shift to the next slice, as stiff as its rows and columns."""
        shifts = [(0, 0, *shift)[-3:] for shift in self.shifts or [(1, 0), (0, 1)]]
        sizes = map(np.shape, self.weights or [1])
        weights = self.weights_for(len(shifts), max(sizes, key=len))
        axial = sum(w * np.dot(s, s) / 2 for s, w in zip(shifts, weights, strict=True))
        return replace(self, shifts=[(1, 0, 0), *shifts], weights=[axial, *weights])

    def guided(self, anatomy: ArrayLike, step: float) -> Penalty:
        """This penalty, relaxed between neighbours that differ in an anatomical image.

        Each weight is multiplied by `exp(-(difference / step)^2)`.
        """
        image = finite("the anatomical image", anatomy)
        if not 0 < step < math.inf or image.ndim not in (2, 3) or self.permutations is not None:
            raise InputError(
                "a penalty's shifts are guided by a 2-D or 3-D image, and a step above 0"
            )
        own = self.across_slices() if image.ndim == 3 and self.is_planar else self
        shifts = own.shifts or np.eye(image.ndim, dtype=int).tolist()
        if max(map(len, shifts)) > image.ndim:
            raise InputError("these shifts cross slices: guide them by a volume, not by one slice")
        weights = []
        for shift, weight in zip(shifts, own.weights_for(len(shifts), image.shape), strict=True):
            other = np.roll(image, np.negative(shift), range(-len(shift), 0))
            weights.append(weight * (np.exp(-(((image - other) / step) ** 2)) + LEAST_TIE**2))
        return replace(own, shifts=shifts, weights=weights)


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


def _checked_weights(weights: Sequence[ArrayLike]) -> tuple[Any, ...]:
    listed = np.iterable(weights) and not isinstance(weights, str)
    values = [finite("a shift's weight", weight) for weight in weights] if listed else []
    if not values or any(weight.ndim not in (0, 2, 3) for weight in values):
        raise InputError(
            "a penalty's weights are a list with a number or an image for each shift, such as "
            "[1, 0.5] or [down, across]"
        )
    if any(weight.min(initial=0) < 0 or not weight.any() for weight in values):
        raise InputError("each shift's weight must be above 0; an image may be 0 in some places")
    return tuple(np.maximum(w, LEAST_TIE * w.max()) if w.ndim else float(w) for w in values)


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
