"""How each penalty trades noise for bias, over many noisy scans of one phantom.

With estimates x_1 ... x_R of the truth t, and every norm divided by that of t:

    noise^2 = sum_r |x_r - mean|^2 / (R - 1)
    bias^2  = |mean - t|^2 - noise^2 / R      (the mean of R estimates still holds some noise)
    error^2 = sum_r |x_r - t|^2 / R  =  bias^2 + noise^2
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from dapsim.algorithms.em.defaults import with_defaults
from dapsim.algorithms.em.likelihood import systems_kept
from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import (
    ITERATIONS,
    Method,
)
from dapsim.algorithms.problem import Floats, Image, Problem, check_attenuation_scale, nonnegative
from dapsim.algorithms.solve import Step
from dapsim.errors import InputError
from dapsim.scenarios.phantoms import PHANTOMS, Phantom
from dapsim.scenarios.scenario import Outcome, Row
from dapsim.scenarios.simulation import Tomography
from dapsim.settings import unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EARLY_STOPS = 7  # points on ML-EM's curve


class Settings(Tomography):
    realizations: int = Field(16, ge=2, le=100_000)
    penalties: tuple[str, ...] = Field(("none", "divergence"), min_length=1, max_length=16)
    factors: tuple[PositiveFloat, ...] = Field((1.0,), min_length=1, max_length=256)
    iterations: Annotated[int, ITERATIONS] = 80
    # For a phantom that is a file:
    attenuation_map: str | None = None
    pixel_size: PositiveFloat | None = None

    @field_validator("phantom")
    @classmethod
    def _known(cls, name: str) -> str:
        if name not in PHANTOMS and "." not in name:
            raise ValueError(unknown("phantom", name, PHANTOMS))
        return name

    def body(self) -> Phantom:
        if self.phantom not in PHANTOMS:
            return _users_phantom(self)
        if self.attenuation_map or self.pixel_size:
            raise InputError(
                f"attenuation_map and pixel_size describe a file, and the phantom {self.phantom} "
                "has its own: leave them out"
            )
        return super().body()

    def slice_spacing(self) -> float | None:
        from dapsim.scenarios import files

        if self.phantom in PHANTOMS:
            return None
        header = files.read(self.phantom).header
        return header.slice_spacing if self.pixel_size or header.pixel_size else None

    def scan(self, realization: int) -> tuple[Floats, Problem]:
        """Scenarios with different seeds share no scan."""
        return self.simulate(self.seed * self.realizations + realization)


def _users_phantom(settings: Settings) -> Phantom:
    from dapsim.scenarios import files

    image = files.read(settings.phantom)
    activity = nonnegative(settings.phantom, image.values.squeeze())
    if (
        activity.ndim not in (2, 3)
        or activity.shape[-1] != activity.shape[-2]
        or not activity.any()
    ):
        raise InputError(f"{settings.phantom} must be a square image or a volume, with activity")
    pixel_size = settings.pixel_size or image.header.pixel_size
    if not pixel_size and (settings.attenuation or any(settings.blur)):
        raise InputError("attenuation and blur need the phantom's scale: set pixel_size, in mm")
    attenuation = np.zeros(activity.shape)
    if settings.attenuation:
        if not settings.attenuation_map:
            raise InputError(
                "set attenuation_map to the phantom's map in 1/cm, or set attenuation = false"
            )
        attenuation = files.read(settings.attenuation_map).values.squeeze()
        check_attenuation_scale(attenuation)
    return Phantom(activity, attenuation, pixel_size or 1)


class Case(NamedTuple):
    penalty: str
    factor: float | None
    iterations: int


class Moments:
    """Each pixel's running mean and spread, by Welford's method."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.count = 0
        self.mean, self._squares = np.zeros(shape), np.zeros(shape)

    def add(self, image: Image) -> None:
        self.count += 1
        step = image - self.mean
        self.mean += step / self.count
        self._squares += step * (image - self.mean)

    @property
    def variance(self) -> Floats:
        return self._squares / (self.count - 1)

    def figures(self, truth: Floats) -> Row:
        scale = np.sum(truth**2)
        noise = self.variance.sum() / scale
        bias = np.sum((self.mean - truth) ** 2) / scale - noise / self.count
        squares = {"bias": max(bias, 0), "noise": noise, "error": bias + noise}
        return {name: math.sqrt(square) for name, square in squares.items()}


def run(settings: Settings) -> Outcome:
    truth, first = settings.scan(0)
    methods = _methods(settings, first)
    last = settings.iterations
    stops = set(np.geomspace(min(3, last), last, EARLY_STOPS).round().astype(int).tolist())
    moments: dict[Case, Moments] = defaultdict(lambda: Moments(truth.shape))
    array = settings.array()  # one for all, so that each program is prepared once
    solve = partial(reconstruct, array=array, solver=settings.solver, check_geometry=False)

    def stop_early(step: Step) -> None:
        if step.iteration in stops:
            moments[Case("none", None, step.iteration)].add(step.image())

    with systems_kept():
        for realization in range(settings.realizations):
            _, scan = settings.scan(realization)
            problem = Problem(first.system, scan.counts, scan.background)
            for (penalty, factor), method in methods.items():
                result = solve(problem, method, callback=None if factor else stop_early)
                if factor:
                    moments[Case(penalty, factor, last)].add(result.image)

    rows: dict[Case, Row] = {
        case: case._asdict() | {"weight": methods[case[:2]].weight} | found.figures(truth)
        for case, found in moments.items()
    }
    worst_first = sorted(rows, key=lambda case: -rows[case]["error"])
    least = {case.penalty: case for case in worst_first}
    best = [least[penalty] for penalty in dict.fromkeys(settings.penalties)]
    shown = {_label(case, rows[case]): case for case in best}
    return Outcome(
        list(rows.values()),
        keys=Case._fields,
        arrays={
            "truth": truth,
            "mean": np.stack([found.mean for found in moments.values()]),
            "variance": np.stack([found.variance for found in moments.values()]),
        },
        figures={
            "bias-variance": lambda: _curves(settings, list(rows.values())),
            "maps": lambda: _maps(truth, {label: moments[case] for label, case in shown.items()}),
        },
        runs={
            label: settings.solve(first, replace(methods[case[:2]], iterations=case.iterations))
            for label, case in shown.items()
        },
        ledger=array.ledger if settings.solver == "array" else None,
    )


def _methods(settings: Settings, problem: Problem) -> dict[tuple[str, float | None], Method]:
    """By penalty and factor. Defaults come from one scan, so that all scans get one weight."""
    methods: dict[tuple[str, float | None], Method] = {}
    for penalty in settings.penalties:
        method = with_defaults(settings.method(penalty=penalty), [problem])
        if method.weight is None:
            methods[penalty, None] = method
        else:
            for factor in sorted(settings.factors):
                methods[penalty, factor] = replace(method, weight=method.weight * factor, notes=())
    return methods


def _label(case: Case, row: Row) -> str:
    if case.factor is None:
        return f"ML-EM, {case.iterations} iterations"
    return f"{case.penalty}, weight {row['weight']:.2g}"


def _curves(settings: Settings, rows: list[Row]) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, [[trade, total]] = pictures.figure(1, 2, size=(8.4, 4), sharex=True)
    for k, penalty in enumerate(dict.fromkeys(settings.penalties)):
        own = [row for row in rows if row["penalty"] == penalty]
        noise, bias, error = ([100 * row[n] for row in own] for n in ("noise", "bias", "error"))
        label = "ML-EM, by iterations" if penalty == "none" else f"{penalty}, by weight"
        style = {"marker": "osx^D"[k % 5], "markersize": 4, "linestyle": ("-", "--")[k % 2]}
        trade.plot(noise, bias, label=label, **style)
        total.plot(noise, error, **style)
    trade.set(xlabel="noise (% of the truth)", ylabel="bias (% of the truth)")
    total.set(xlabel="noise (% of the truth)", ylabel="RMS error (% of the truth)")
    trade.legend()
    figure.suptitle(f"{pictures.literal(settings.title)}: {settings.realizations} scans")
    return figure


def _maps(truth: Floats, cases: dict[str, Moments]) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, axes = pictures.figure(3, len(cases), size=(2.1 * len(cases) + 1, 6.4))
    shown = truth.sum(axis=(1, 2)).argmax() if truth.ndim == 3 else ...  # a volume's busiest slice
    truth = truth[shown]
    means = np.stack([found.mean[shown] for found in cases.values()])
    spreads = np.sqrt([found.variance[shown] for found in cases.values()])
    reach = abs(means - truth).max()
    kinds = {
        "mean": (means, {"vmin": 0, "vmax": truth.max()}),
        "mean less truth": (means - truth, {"vmin": -reach, "vmax": reach, "cmap": "RdBu_r"}),
        "standard deviation": (spreads, {"vmin": 0, "vmax": spreads.max()}),
    }
    for panels, (kind, (images, scale)) in zip(axes, kinds.items(), strict=True):
        for panel, image, title in zip(panels, images, cases, strict=True):
            label = kind if panel is panels[-1] else None
            pictures.show(panel, image, title if kind == "mean" else "", label, **scale)
    figure.suptitle("Each penalty where its error is least")
    return figure
