"""How to estimate an image: the settings that both solvers follow, and what each one offers."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim.algorithms.penalties import PENALTIES, Penalty, WeightedPenalty
from dapsim.algorithms.problem import Image
from dapsim.errors import InputError
from dapsim.settings import unknown

Anneal = Literal["deterministic", "quench", "simulated"]
Boundary = Literal["free", "periodic"]
Schedule = Literal["shared", "per-color"]

WEAK_PENALTIES = ("weak-membrane", "weak-plate")
PENALTY_NAMES = ("none", *PENALTIES, *WEAK_PENALTIES)
PRECISIONS = (16, 24, 32, 64)
MAX_ITERATIONS = 10**6
FLOOR = 2.0**-32  # of the mean pixel: pixels stay above it, and are 0 in a result when near it
LEAST_NET = 2.0**-4  # of all counts: the first image explains this much, whatever the background
REACH = 2.0**-16  # of the largest: a bin or a pixel with less sensitivity takes no part


@dataclass(frozen=True, eq=False)
class Method:
    """The settings of an estimate. What is left as None is chosen from the data."""

    penalty: str | Penalty | None = None
    weight: float | None = None
    _: KW_ONLY
    delta: float | None = None  # the step that counts as an edge
    boundary: Boundary = "free"
    iterations: int | None = None  # exactly so many; None runs until converged
    tolerance: float = 1e-6  # converged: an iteration gains less than this share of the objective
    subsets: int = 1
    schedule: Schedule = "shared"  # one E-step for all colours, or one for each
    initial: ArrayLike | None = None
    precision: int = 32
    break_cost: float | None = None
    anneal: Anneal = "deterministic"
    beta_start: float | None = None
    beta_end: float | None = None
    beta_factor: float = 2.0
    beta_tolerance: float = 2e-3  # of the deviance: a smaller fall in energy ends a temperature
    seed: int = 0
    notes: tuple[str, ...] = ()  # what was chosen and why, and any warning

    def __post_init__(self) -> None:
        if not isinstance(self.penalty, str | Penalty | None):
            raise InputError("a penalty is a name or a Penalty: wrap a function as Penalty(h)")
        if isinstance(self.penalty, str):
            _check_word("penalty", self.penalty, PENALTY_NAMES)
        for name, words in (("boundary", Boundary), ("schedule", Schedule), ("anneal", Anneal)):
            _check_word(name, getattr(self, name), get_args(words))
        if self.precision not in PRECISIONS:
            raise InputError(f"precision is 16, 24, 32 or 64 bits, not {self.precision!r}")
        for name in ("weight", "tolerance", "delta", "break_cost", "beta_start", "beta_end"):
            if (value := getattr(self, name)) is not None:
                _check_real(name, value, allow_zero=name in ("weight", "tolerance"))
                object.__setattr__(self, name, float(value))
        for name, most in (("iterations", MAX_ITERATIONS), ("subsets", 1024)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= most):
                raise InputError(f"{name} is a whole number from 1 to {most:,}, not {value!r}")
        if self.penalty == "none" and self.weight:
            raise InputError("penalty 'none' takes no weight: name a penalty, or drop the weight")
        if self.delta and not (self.roughness and self.roughness.takes_delta):
            raise InputError("this penalty has no delta: choose huber or log-cosh, or drop delta")
        if self.subsets > 1 and self.schedule == "per-color":
            raise InputError("ordered subsets need the 'shared' schedule: drop one of the two")
        self._check_annealing()

    def _check_annealing(self) -> None:
        _check_real("beta_tolerance", self.beta_tolerance, allow_zero=False)
        if not (isinstance(self.beta_factor, Real) and 1 < self.beta_factor < math.inf):
            raise InputError(f"beta_factor is a finite number above 1, not {self.beta_factor!r}")
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise InputError(f"the seed is a whole number, 0 or more, not {self.seed!r}")
        if self.beta_start and self.beta_end and self.beta_start > self.beta_end:
            raise InputError("beta rises as the image cools: give a beta_start below beta_end")
        if self.anneal == "simulated" and self.subsets > 1:
            raise InputError("simulated annealing draws from all the data at once: use 1 subset")
        if self.anneals and self.tolerance != Method.tolerance:
            raise InputError("annealing stops by beta_tolerance: give that in place of tolerance")
        given = self.break_cost or self.beta_start or self.beta_end
        if (given or self.anneal != "deterministic") and self.penalty not in WEAK_PENALTIES:
            raise InputError(
                "a break cost and annealing need line variables: "
                "choose the penalty weak-membrane or weak-plate, or drop them"
            )

    @property
    def anneals(self) -> bool:
        return self.penalty in WEAK_PENALTIES and self.weight != 0

    @property
    def periodic(self) -> bool:
        return self.boundary == "periodic"

    @property
    def roughness(self) -> Penalty | None:
        """The roughness penalty that `penalty` names, if it names one."""
        return (
            self.penalty
            if isinstance(self.penalty, Penalty | None)
            else PENALTIES.get(self.penalty)
        )

    @property
    def weighted(self) -> WeightedPenalty:
        """That penalty with its settings, once the defaults are filled in."""
        assert self.roughness and self.weight is not None
        return WeightedPenalty(self.roughness, self.weight, self.delta, self.periodic)

    def noted(self, note: str, **changes: Any) -> Method:
        """These settings with some changes, and a note for the user."""
        notes = self.notes if note in self.notes else (*self.notes, note)
        return replace(self, notes=notes, **changes)

    def views(self, count: int) -> list[NDArray[np.intp] | None]:
        """The views of each ordered subset, or one None for all of them."""
        if self.subsets == 1:
            return [None]
        return [np.arange(first, count, self.subsets) for first in range(self.subsets)]

    def settings(self) -> dict[str, Any]:
        """The settings in force, as plain values."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        del values["initial"], values["notes"]
        values["penalty"] = getattr(self.penalty, "name", self.penalty)
        if self.penalty not in WEAK_PENALTIES:
            del values["anneal"], values["beta_factor"], values["beta_tolerance"], values["seed"]
        else:
            del values["tolerance"]
        return {name: value for name, value in values.items() if value is not None}


def _check_word(what: str, word: str, known: tuple[str, ...]) -> None:
    if word not in known:
        raise InputError(unknown(what, str(word), known))


def _check_real(name: str, value: Any, allow_zero: bool) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf and (value or allow_zero)):
        least = "0 or more" if allow_zero else "above 0"
        raise InputError(f"{name} is a finite number, {least}, not {value!r}")


class Solver(Protocol):
    """An estimate in progress, on the array or in the reference."""

    def step(self, *controls: Any) -> float:
        """Do one iteration, and give the new image's objective."""

    def image(self) -> Image:
        """The latest image, at no cost to the machine."""

    def finish(self) -> dict[str, Any]:
        """Read back the image, and give it with any other fields of the `Result`."""
