"""How near the optimum each schedule is, for the cycles that it has spent."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method, Subsets
from dapsim.algorithms.problem import Image, Problem
from dapsim.algorithms.solve import Step, all_or_nothing, relative_error
from dapsim.errors import InputError
from dapsim.scenarios.film import Film, Recording
from dapsim.scenarios.scenario import Outcome, Row
from dapsim.scenarios.simulation import Tomography

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Curve = list[tuple[int, float]]  # the cycles and the distance, after each iteration

CLOSER = 100  # times: the optimum is found this much more closely than the runs seek it


class Settings(Tomography):
    solver: Literal["array"] = "array"  # the reference has no cycles
    penalty: str = "divergence"
    subsets: Subsets = 8
    distance: float = Field(0.01, ge=1e-4, lt=1)


def run(settings: Settings) -> Outcome:
    _, problem = settings.simulate()
    method = settings.method(penalty=settings.penalty, distance=settings.distance)
    method, optimum = _optimum(problem, method)
    schedules: dict[str, dict[str, Any]] = {
        "GEM": {"schedule": "shared", "subsets": 1},
        "GEM, an E-step for each colour": {"schedule": "per-color", "subsets": 1},
        "ordered subsets": {"schedule": "shared"},
        "fast": {"schedule": "fast"},
    }
    runs, curves = {}, {}
    rows: list[Row] = []
    for name, changes in schedules.items():
        runs[name], curves[name] = _tracked(settings, problem, replace(method, **changes), optimum)
        result = runs[name].result
        near = (cycles for cycles, distance in curves[name] if distance <= settings.distance)
        rows.append(
            {
                "schedule": name,
                "iterations": result.iterations,
                "stop_reason": result.stop_reason,
                "distance": curves[name][-1][1],
                "cycles_to_come_near": next(near, None),
                "cycles": curves[name][-1][0],
            }
        )
    return Outcome(
        rows,
        keys=("schedule",),
        arrays={"optimum": optimum},
        figures={"convergence": lambda: _figure(settings, curves)},
        runs=runs,
    )


@all_or_nothing()
def _optimum(problem: Problem, method: Method) -> tuple[Method, Image]:
    """The method with its weight, and the best image. The search is no part of any run's cost."""
    if method.anneals or method.penalty == "none" or method.weight == 0:
        raise InputError("the schedules need one optimum to approach: use a convex penalty")
    close = replace(method, schedule="fast", subsets=None, iterations=None)
    found = reconstruct(problem, replace(close, distance=method.distance / CLOSER, precision=64))
    if found.stop_reason not in ("converged", "misfit"):
        raise InputError(f"the optimum was not found ({found.ending}): change the weight")
    return replace(method, weight=found.method.weight, delta=found.method.delta), found.image


def _tracked(
    settings: Settings, problem: Problem, method: Method, optimum: Image
) -> tuple[Recording, Curve]:
    array = settings.array()
    curve: Curve = []

    def measure(step: Step) -> None:
        curve.append((array.ledger.cycles, relative_error(step.image(), optimum)))

    film = Film(then=measure)
    result = reconstruct(problem, method, array=array, check=settings.check, callback=film)
    return Recording(result, film.frames), curve


def _figure(settings: Settings, curves: dict[str, Curve]) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, [[axes]] = pictures.figure(1, 1, size=(7, 4.4))
    for (name, curve), style in zip(curves.items(), ("-", "--", ":", "o-"), strict=True):
        cycles, distances = zip(*curve, strict=True)
        axes.loglog([c / 1e6 for c in cycles], [100 * d for d in distances], style, label=name)
    axes.axhline(100 * settings.distance, color="0.7", linewidth=0.8, zorder=0)
    axes.set(xlabel="cycles, with set-up (millions)", ylabel="distance from the optimum (%)")
    axes.legend()
    figure.suptitle(pictures.literal(f"{settings.title} ({settings.load_machine().name})"))
    return figure
