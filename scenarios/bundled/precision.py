"""A bit-serial machine is faster with shorter words. This shows how the image suffers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import Field, field_validator

from dapsim.algorithms.method import PRECISION, Precision
from dapsim.algorithms.problem import Floats, Problem
from dapsim.algorithms.result import precision_name
from dapsim.algorithms.solve import Step, relative_error
from dapsim.scenarios import phantoms
from dapsim.scenarios.film import Recording
from dapsim.scenarios.scenario import Outcome, Row
from dapsim.scenarios.simulation import Tomography

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Settings(Tomography):
    solver: Literal["array"] = "array"  # the reference has one precision, and no cycles
    precisions: tuple[int | str, ...] = Field((16, 24, 32), min_length=1)
    precision: Precision = 64
    penalty: str = "divergence"
    hot_spot: float | None = Field(None, gt=1)  # also scan with a spot this many times as bright

    @field_validator("precisions")
    @classmethod
    def _offered(cls, precisions: tuple[int | str, ...]) -> tuple[int | str, ...]:
        return tuple(PRECISION.checked("each", bits) for bits in precisions)


def run(settings: Settings) -> Outcome:
    truth, problem = settings.simulate()
    runs: dict[int | str, Recording] = {}
    curves: dict[int | str, list[float]] = {}
    for word in sorted({*settings.precisions, settings.precision}, key=str):
        runs[word], curves[word] = _tracked(settings, problem, truth, word)
    baseline = runs[settings.precision].result.image
    hot = _with_hot_spot(settings, settings.hot_spot, [*runs]) if settings.hot_spot else {}
    rows: list[Row] = []
    for bits, done in runs.items():
        result = done.result
        assert result.ledger
        rows.append(
            {
                "bits": bits,
                "error": curves[bits][-1],
                "rounding_error": relative_error(result.image, baseline),
                **({"with_hot_spot": hot[bits]} if hot else {}),
                "cycles_per_iteration": result.cycles_per_iteration,
                "machine_seconds": result.ledger.seconds,
                "memory_bits_per_pe": result.ledger.memory.bits,
            }
        )
    if 32 in runs:
        for row in rows:
            row["speed_up"] = runs[32].result.cycles_per_iteration / row["cycles_per_iteration"]
    return Outcome(
        rows,
        keys=("bits",),
        arrays={"truth": truth} | {_word(bits): run.result.image for bits, run in runs.items()},
        figures={"precision": lambda: _figure(settings, rows, curves)},
        runs={precision_name(bits): run for bits, run in runs.items()},
    )


def _with_hot_spot(
    settings: Settings, contrast: float, precisions: list[int | str]
) -> dict[int | str, float]:
    """Each one's rounding error, when four pixels far outshine the mean of the phantom's body."""
    activity, size = settings.body().activity.copy(), settings.size
    level = contrast * activity[activity > 0].mean()
    activity[size // 3 :, size // 2 :][:2, :2] = level
    scan = (settings.counts, settings.background, settings.seed)
    problem, _ = phantoms.simulate(settings.system(), activity, *scan)
    methods = {
        bits: settings.method(penalty=settings.penalty, precision=bits) for bits in precisions
    }
    images = {
        bits: settings.solve(problem, method).result.image for bits, method in methods.items()
    }
    return {bits: relative_error(x, images[settings.precision]) for bits, x in images.items()}


def _word(bits: int | str) -> str:
    return f"float{bits}" if isinstance(bits, int) else bits


def _tracked(
    settings: Settings, problem: Problem, truth: Floats, bits: int | str
) -> tuple[Recording, list[float]]:
    """A run, and its error after each iteration."""
    errors = []

    def measure(step: Step) -> None:
        errors.append(relative_error(step.image(), truth))

    method = settings.method(penalty=settings.penalty, precision=bits)
    return settings.solve(problem, method, measure), errors


def _figure(settings: Settings, rows: list[Row], curves: dict[int | str, list[float]]) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, [[course, rounding]] = pictures.figure(1, 2, size=(8.6, 3.8))
    for row, color in zip(rows, pictures.COLORS, strict=False):
        label, errors = precision_name(row["bits"]), curves[row["bits"]]
        millions = row["cycles_per_iteration"] / 1e6
        course.semilogx(millions * np.arange(1, len(errors) + 1), errors, c=color, label=label)
        if row["rounding_error"]:
            point = (millions, row["rounding_error"])
            rounding.semilogy(*point, "o", c=color)
            rounding.annotate(label, point, (6, 0), textcoords="offset points", va="center")
        else:
            rounding.axvline(millions, c=color, linestyle=":")
            along = rounding.get_xaxis_transform()
            rounding.text(millions, 0.5, f"{label} ", ha="right", transform=along)
    course.set(title="from the phantom", xlabel="cycles (millions)", ylabel="relative error")
    course.legend()
    rounding.set(
        title=f"from the image in {precision_name(settings.precision)}",
        xlabel="cycles per iteration (millions)",
        ylabel="relative difference",
        xlim=(0, None),
    )
    figure.suptitle(pictures.literal(f"{settings.title} ({settings.load_machine().name})"))
    return figure
