"""How to estimate an image: the settings that both solvers follow.

Each is declared here once. The command line and scenario files take its type, range and help.
"""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral, Real
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim.algorithms.penalties import PENALTIES, Penalty, WeightedPenalty
from dapsim.errors import InputError
from dapsim.settings import unknown

WEAK_PENALTIES = ("weak-membrane", "weak-plate")
PENALTY_NAMES = ("none", *PENALTIES, *WEAK_PENALTIES)
PRECISIONS = (16, 24, 32, 64, "fixed")
MAX_ITERATIONS = 10**6

FLOOR = 2.0**-32  # of the mean pixel: pixels stay above it, and are 0 in a result when near it
LEAST_NET = 2.0**-4  # of all counts: the first image explains this much, whatever the background
REACH = 2.0**-16  # of the largest: a bin or a pixel with less sensitivity takes no part
TRUST = 2.0  # a subset's estimate of the expected counts stays within this factor of a snapshot's
FILTER_REACH = 4.0  # standard deviations, at which the post-filter is cut off


@dataclass(frozen=True)
class Setting:
    """What a setting means, and the values that it takes besides None."""

    help: str
    metavar: str | None = None
    otherwise: str | None = None  # what None stands for
    among: tuple[Any, ...] = ()
    whole: tuple[int, float] | None = None  # the least and the most
    above: float | None = None
    least: float | None = None
    topic: str = "Method"

    def chosen(self, text: Any) -> Any:
        """The choice that some text spells, such as a number on a command line."""
        return next((choice for choice in self.among if text in (choice, str(choice))), text)

    def checked(self, name: str, value: Any) -> Any:
        if value is None or isinstance(value, Penalty):
            return value
        value = self.chosen(value)
        if self.among and value not in self.among:
            if isinstance(self.among[0], str):
                raise InputError(unknown(name, str(value), self.among))
            raise InputError(f"{name} is {_either(self.among)}, not {value!r}")
        if self.whole:
            least, most = self.whole
            if not (isinstance(value, Integral) and least <= int(value) <= most):
                span = f", {least} or more" if most == math.inf else f" from {least} to {most:,}"
                raise InputError(f"{name} is a whole number{span}, not {value!r}")
        if self.above is None and self.least is None:
            return value
        number = float(value) if isinstance(value, Real) else math.nan
        if not ((self.above or self.least or 0) <= number < math.inf and number != self.above):
            bound = f"above {self.above}" if self.least is None else f"{self.least} or more"
            raise InputError(f"{name} is a finite number, {bound}, not {value!r}")
        return number


def _either(choices: tuple[Any, ...]) -> str:
    return f"{', '.join(map(str, choices[:-1]))} or {choices[-1]}"


def _annealing(help: str, **values: Any) -> Setting:
    return Setting(help, topic="Annealing", **values)


PENALTY = Setting(f"{_either(PENALTY_NAMES)}.", "NAME", among=PENALTY_NAMES)
WEIGHT = Setting("The penalty's weight.", otherwise="chosen from the data", least=0)
PRECISION = Setting(
    "Floats of 16, 24, 32 or 64 bits, or fixed: the projector in fixed point.",
    "BITS|fixed",
    among=PRECISIONS,
)
ITERATIONS = Setting("Run exactly this many.", "N", "until converged", whole=(1, MAX_ITERATIONS))

SolverName = Literal["array", "reference"]

Weight = Annotated[float | None, WEIGHT]
Delta = Annotated[
    float | None, Setting("The step that huber and log-cosh treat as an edge.", above=0)
]
Boundary = Annotated[
    Literal["free", "periodic"], Setting("Whether the penalty wraps round the image's edges.")
]
Iterations = Annotated[int | None, ITERATIONS]
Distance = Annotated[
    float, Setting("Converged: the image is within this fraction of the optimum.", above=0)
]
Tolerance = Annotated[
    float | None,
    Setting("Stop when an iteration gains under this fraction of the objective.", least=0),
]
Subsets = Annotated[
    int | None,
    Setting("Subsets of the views.", "N", "1, or about 8 if fast", whole=(1, 1024)),
]
Schedule = Annotated[
    Literal["fast", "shared", "per-color"] | None,
    Setting(
        "fast, or the papers' GEM with its E-step shared by all colours or per-color.",
        "NAME",
        "fast, or shared with --iterations",
        among=("fast", "shared", "per-color"),
    ),
]
Precision = Annotated[int | str, PRECISION]
PostFilter = Annotated[
    float | None,
    Setting("Smooth the final image with a Gaussian of this FWHM.", "MM", "none", least=0),
]
BreakCost = Annotated[float | None, _annealing("What a weak penalty pays for an edge.", above=0)]
Anneal = Annotated[
    Literal["deterministic", "quench", "simulated"],
    _annealing("deterministic, quench or simulated.", metavar="HOW"),
]
BetaStart = Annotated[float | None, _annealing("The first inverse temperature.", above=0)]
BetaEnd = Annotated[float | None, _annealing("The last.", above=0)]
BetaFactor = Annotated[float, _annealing("The ratio of each to the one before.", above=1)]
BetaTolerance = Annotated[
    float,
    _annealing("Beta moves on when the energy falls by this fraction of the deviance.", above=0),
]
Seed = Annotated[int, _annealing("For simulated annealing.", whole=(0, math.inf))]


@dataclass(frozen=True, eq=False)
class Method:
    """The settings of an estimate. What is left as None is chosen from the data."""

    penalty: Annotated[str | Penalty | None, PENALTY] = None
    weight: Weight = None
    _: KW_ONLY
    delta: Delta = None
    boundary: Boundary = "free"
    iterations: Iterations = None
    distance: Distance = 0.01
    tolerance: Tolerance = None
    subsets: Subsets = None
    schedule: Schedule = None
    initial: ArrayLike | None = None
    precision: Precision = 32
    post_filter: PostFilter = None
    break_cost: BreakCost = None
    anneal: Anneal = "deterministic"
    beta_start: BetaStart = None
    beta_end: BetaEnd = None
    beta_factor: BetaFactor = 2.0
    beta_tolerance: BetaTolerance = 2e-3
    seed: Seed = 0
    notes: tuple[str, ...] = ()  # what was chosen and why, and any warning

    def __post_init__(self) -> None:
        if not isinstance(self.penalty, str | Penalty | None):
            raise InputError("a penalty is a name or a Penalty: wrap a function as Penalty(h)")
        for name, (kind, setting) in SETTINGS.items():
            value = getattr(self, name)
            if value is None and (default := getattr(Method, name)) is not None:
                value = default
            if get_origin(kind) is Literal:
                setting = replace(setting, among=get_args(kind))
            object.__setattr__(self, name, setting.checked(name, value))
        if self.penalty == "none" and self.weight:
            raise InputError("penalty 'none' takes no weight: name a penalty, or drop the weight")
        if self.delta and not (self.roughness and self.roughness.takes_delta):
            raise InputError("this penalty has no delta: choose huber or log-cosh, or drop delta")
        if self.has_subsets and self.schedule == "per-color":
            raise InputError("subsets need the 'shared' or 'fast' schedule: drop one of the two")
        if self.schedule == "fast" and self.precision == 16:
            raise InputError(
                "the fast schedule takes small differences, which need 24 bits or more: "
                "raise the precision, or use the 'shared' schedule"
            )
        if self.distance >= 1:
            raise InputError(f"distance is a fraction, such as 0.01 for 1%, not {self.distance:g}")
        self._check_annealing()

    def _check_annealing(self) -> None:
        if self.beta_start and self.beta_end and self.beta_start > self.beta_end:
            raise InputError("beta rises as the image cools: give a beta_start below beta_end")
        if self.anneal == "simulated" and (self.has_subsets or self.schedule == "fast"):
            raise InputError(
                "simulated annealing draws from all the data at once: "
                "use 1 subset, and the 'shared' schedule"
            )
        if self.anneals and (self.tolerance is not None or self.distance != Method.distance):
            raise InputError(
                "annealing stops by beta_tolerance: give that in place of tolerance or distance"
            )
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
    def float_bits(self) -> int:
        """Beside a projector in fixed point, all else is in floats with about as many digits."""
        return self.precision if isinstance(self.precision, int) else 24

    @property
    def has_subsets(self) -> bool:
        return (self.subsets or 1) > 1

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
        if self.subsets in (None, 1):
            return [None]
        return [np.arange(first, count, self.subsets) for first in range(self.subsets)]

    def settings(self) -> dict[str, Any]:
        """The settings in force, as plain values."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        del values["initial"], values["notes"]
        values["penalty"] = getattr(self.penalty, "name", self.penalty)
        if self.penalty not in WEAK_PENALTIES:
            del values["anneal"], values["beta_factor"], values["beta_tolerance"], values["seed"]
        if self.anneals or self.iterations:
            del values["distance"]
        return {name: value for name, value in values.items() if value is not None}


SETTINGS: dict[str, tuple[Any, Setting]] = {
    name: (hint.__origin__, *hint.__metadata__)
    for name, hint in get_type_hints(Method, include_extras=True).items()
    if get_origin(hint) is Annotated
}
