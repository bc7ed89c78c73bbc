"""A histogram smoothed under linear constraints, with and without the mixing step."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from dapsim.algorithms.constraints import Constraints
from dapsim.algorithms.em.constrained import reconstruct_constrained
from dapsim.algorithms.problem import Floats, Identity, Problem
from dapsim.algorithms.solve import Step, relative_error
from dapsim.scenarios.film import Recording
from dapsim.scenarios.scenario import Outcome, Row
from dapsim.scenarios.simulation import Estimation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOPSIDED = 0.999  # of a bad start's mass, on the even bins


class Settings(Estimation):
    samples: int = Field(150, ge=10, le=10**9)
    means: tuple[float, ...] = Field((0.3, 0.68), min_length=1)
    widths: tuple[PositiveFloat, ...] = (0.06, 0.1)
    shares: tuple[PositiveFloat, ...] = (0.45, 0.55)
    size: int = Field(100, ge=8, le=4096)
    penalty: str = "divergence"
    moments: int = Field(2, ge=1, le=4)

    @model_validator(mode="after")
    def _a_mixture(self) -> Self:
        if not len(self.means) == len(self.widths) == len(self.shares):
            raise ValueError(
                "means, widths and shares differ in length: give one of each for a peak"
            )
        if not all(0 <= mean <= 1 for mean in self.means):
            raise ValueError("the bins run from 0 to 1: put the means there")
        return self

    def truth(self) -> Floats:
        from scipy.special import ndtr

        edges = np.linspace(0, 1, self.size + 1)[:, None]
        mass = np.diff(ndtr((edges - self.means) / self.widths) @ self.shares)
        return np.asarray(mass / mass.sum())


def run(settings: Settings) -> Outcome:
    size, truth = settings.size, settings.truth()
    counts = np.random.default_rng(settings.seed).multinomial(settings.samples, truth)
    histogram, centers = counts / settings.samples, (np.arange(size) + 0.5) / size
    problem = Problem(Identity((1, size)), counts, efficiency=settings.samples)
    powers = centers ** np.arange(settings.moments + 1)[:, None]
    total, moments = Constraints.total(size), Constraints(powers, powers @ histogram)
    method = settings.method(penalty=settings.penalty)
    lopsided = replace(method, initial=np.resize([LOPSIDED, 1 - LOPSIDED], size))
    cases = {
        "sum 1": (total, method, True),
        f"sum 1 and {settings.moments} moments": (moments, method, True),
        "lopsided start": (total, lopsided, True),
        "lopsided start, no mixing": (total, lopsided, False),
    }
    rows: list[Row] = []
    runs, even_mass = {}, {}
    for case, (constraints, method, mixing) in cases.items():
        even_mass[case] = [LOPSIDED]
        result = reconstruct_constrained(
            problem,
            constraints,
            method,
            mixing=mixing,
            array=settings.array(),
            solver=settings.solver,
            check=settings.check,
            callback=partial(_note_even_mass, even_mass[case]),
        )
        runs[case] = Recording(result)
        rows.append(
            {
                "case": case,
                "error": relative_error(result.image[0], truth),
                "violation": constraints.violation(result.image),
                "objective": float(result.objective[-1]),
                "iterations": result.iterations,
                "cycles": result.ledger and result.ledger.cycles,
            }
        )
    estimates = {case: run.result.image[0] for case, run in runs.items()}
    return Outcome(
        rows,
        keys=("case",),
        arrays={"truth": truth, "counts": counts, "estimates": np.array([*estimates.values()])},
        figures={"density": partial(_figure, settings, histogram, estimates, even_mass)},
        runs=runs,
        summary={"histogram_error": relative_error(histogram, truth)},
    )


def _note_even_mass(masses: list[float], step: Step) -> None:
    masses.append(float(step.image()[0, ::2].sum()))


def _figure(
    settings: Settings,
    histogram: Floats,
    estimates: dict[str, Any],
    even_mass: dict[str, list[float]],
) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, [[left, right]] = pictures.figure(1, 2, size=(9.6, 3.9), width_ratios=(5, 3))
    edges = np.linspace(0, 1, settings.size + 1)
    centers, cases = (edges[1:] + edges[:-1]) / 2, list(estimates)
    left.stairs(histogram, edges, fill=True, color="0.85", label=f"{settings.samples:,} samples")
    left.plot(centers, settings.truth(), "k:", label="truth")
    for case, style in zip(cases[:2], ("-", "--"), strict=True):
        left.plot(centers, estimates[case], style, label=case)
    left.set(xlabel="value", ylabel="probability of a bin", xlim=(0, 1))
    left.set_title(pictures.literal(f"{settings.penalty} penalty"))
    left.legend()
    for case, label, style in zip(cases[2:], ("with", "without"), ("-", "--"), strict=True):
        right.plot(even_mass[case], style, label=f"{label} the mixing step")
    right.set(xlabel="iteration", ylabel="mass on the even bins", xlim=(0, 40), ylim=(0, 1.05))
    right.set_title(f"from {LOPSIDED:.1%} of the mass on one colour")
    right.legend(loc="lower left")
    figure.suptitle(pictures.literal(settings.title))
    return figure
