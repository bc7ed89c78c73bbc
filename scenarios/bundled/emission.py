"""O'Sullivan's Figs. 1 and 2: penalized and unpenalized estimates of one phantom."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field

from dapsim.algorithms.method import Boundary, Schedule
from dapsim.algorithms.problem import Image
from dapsim.algorithms.solve import relative_error
from dapsim.scenarios.scenario import Outcome
from dapsim.scenarios.simulation import Tomography

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LABELS = {"truth": "phantom", "none": "unpenalized (ML-EM)", "good": "Good's roughness"}


class Settings(Tomography):
    penalties: tuple[str, ...] = Field(("divergence", "good"), min_length=1)
    boundary: Boundary = "free"
    schedule: Schedule = "shared"


def run(settings: Settings) -> Outcome:
    truth, problem = settings.simulate()
    methods = {
        name: settings.method(penalty=name, boundary=settings.boundary, schedule=settings.schedule)
        for name in ("none", *settings.penalties)
    }
    runs = {name: settings.solve(problem, method) for name, method in methods.items()}
    results = {name: done.result for name, done in runs.items()}
    images = {"truth": truth} | {name: result.image for name, result in results.items()}
    first, *others = settings.penalties
    rows = [
        {
            "penalty": name,
            "weight": result.method.weight,
            "iterations": result.iterations,
            "error": relative_error(result.image, truth),
            "from_first_penalty": relative_error(result.image, images[first]),
            "cycles_per_iteration": result.cycles_per_iteration,
            "machine_seconds": result.ledger and result.ledger.seconds,
        }
        for name, result in results.items()
    ]
    # Fig. 1 sets the first penalty beside the phantom, and Fig. 2 beside another penalty.
    figures: dict[str, Callable[[], Figure]] = {
        f"figure{number}": partial(_figure, settings.title, images, (beside, first, "none"))
        for number, beside in enumerate(("truth", *others), 1)
    }
    return Outcome(rows, keys=("penalty",), arrays=images, figures=figures, runs=runs)


def _figure(title: str, images: dict[str, Image], names: tuple[str, ...]) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, axes = pictures.figure(2, 2, size=(8, 7))
    *panels, section = axes.ravel()
    truth = images["truth"]
    row, top = len(truth) * 7 // 16, 1.5 * truth.max()
    for panel, name in zip(panels, names, strict=True):
        label = LABELS.get(name, f"{name} penalty")
        if name != "truth":
            label += f", error {relative_error(images[name], truth):.2f}"
        bar = "intensity" if panel is panels[1] else None
        pictures.show(panel, images[name], label, bar, vmin=0, vmax=top)
    panels[0].axhline(row, color=pictures.COLORS[4], linestyle=":")

    styles = [("black", "-", 0.9), (pictures.COLORS[7], "-", 0.9), (pictures.COLORS[0], "-", 1.8)]
    styles.append((pictures.COLORS[4], "--", 1.4))
    for name, (color, dashes, width) in zip(
        dict.fromkeys(("truth", "none", names[1], names[0])), styles, strict=False
    ):
        section.plot(images[name][row], dashes, c=color, lw=width, label=LABELS.get(name, name))
    section.set(title="along the dotted row", xlabel="column", ylabel="intensity")
    section.set_ylim(0, 1.3 * section.get_ylim()[1])
    section.legend(loc="upper center", ncols=2, fontsize=8)
    figure.suptitle(pictures.literal(title))
    return figure
