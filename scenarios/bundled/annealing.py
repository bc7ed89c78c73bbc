"""Lee's experiment: does the image depend on where the descent starts?"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
from pydantic import Field, PositiveInt

from dapsim.algorithms.em.defaults import with_defaults
from dapsim.algorithms.method import Anneal
from dapsim.algorithms.problem import Floats, Image
from dapsim.algorithms.solve import Step
from dapsim.scenarios.bundled._line_process import (
    WeakTomography,
    draw_lines,
    figures_of,
    lines_of,
    rmse,
)
from dapsim.scenarios.film import Recording
from dapsim.scenarios.scenario import Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Start = Literal["constant", "checkerboard", "noise"]
NAMES = {"deterministic": "deterministic", "quench": "quenched", "simulated": "simulated"}
BRIGHTEST = 255


class Settings(WeakTomography):
    penalty: Literal["weak-membrane", "weak-plate"] = "weak-membrane"
    anneals: tuple[Anneal, ...] = Field(("deterministic", "quench"), min_length=1, max_length=3)
    starts: tuple[Start, ...] = Field(("constant",), min_length=1, max_length=3)
    quench_iterations: int | None = Field(None, ge=1)
    snapshots: tuple[PositiveInt, ...] = Field((), max_length=12)

    def first_image(self, start: Start) -> Floats:
        """Lee's A, B and C, all far brighter than the phantom."""
        shape = (self.size, self.size)
        if start == "noise":
            return np.random.default_rng(self.seed).uniform(1, BRIGHTEST, shape)
        dark = np.indices(shape).sum(axis=0) % 2 & (start == "checkerboard")
        return np.where(dark, 1.0, 100.0)


@dataclass
class History:
    """A callback that keeps each iteration's error, and the images of some."""

    truth: Floats
    snapshots: tuple[int, ...]
    errors: list[float]  # from the first image's on
    images: dict[int, Image] = field(default_factory=dict)

    def __call__(self, step: Step) -> None:
        self.errors.append(rmse(image := step.image(), self.truth))
        if step.iteration in self.snapshots:
            self.images[step.iteration] = image


Cases = dict[tuple[Anneal, Start], tuple[Recording, History]]


def run(settings: Settings) -> Outcome:
    truth, problem = settings.simulate()
    cases: Cases = {}
    for anneal in settings.anneals:
        method = with_defaults(settings.weak(settings.penalty, anneal), [problem])
        if anneal == "quench":
            method = replace(method, iterations=method.iterations or settings.quench_iterations)
        for start in settings.starts:
            initial = settings.first_image(start)
            history = History(truth, settings.snapshots, [rmse(initial, truth)])
            done = settings.solve(problem, replace(method, initial=initial), history)
            cases[anneal, start] = done, history

    results = {case: done.result for case, (done, _) in cases.items()}
    arrays: dict[str, Image] = {"truth": truth}
    for (anneal, start), result in results.items():
        arrays |= {f"{anneal}-{start}": result.image, f"{anneal}-{start}-lines": lines_of(result)}
    return Outcome(
        [
            {"anneal": a, "start": s, **figures_of(result, truth)}
            for (a, s), result in results.items()
        ],
        keys=("anneal", "start"),
        arrays=arrays,
        figures={
            "figure1": lambda: _curves(settings, truth, cases),
            "figure2": lambda: _snapshots(settings, truth, cases),
        },
        runs={f"{NAMES[a]}, from {s}": done for (a, s), (done, _) in cases.items()},
    )


def _curves(settings: Settings, truth: Floats, cases: Cases) -> Figure:
    from dapsim.scenarios.figures import pictures

    # A sampler runs far longer than a descent, so it has a panel of its own.
    sampled = sorted({anneal == "simulated" for anneal in settings.anneals})
    figure, [panels] = pictures.figure(1, 1 + len(sampled), size=(3.8 + 3.6 * len(sampled), 4.3))
    pictures.show(panels[0], truth, "(a) phantom", "intensity")
    for (anneal, start), (_, history) in cases.items():
        panels[1 + sampled.index(anneal == "simulated")].plot(
            history.errors,
            color=pictures.COLORS[list(NAMES).index(anneal)],
            linestyle=("-", "--", ":")[get_args(Start).index(start)],
            label=f"{NAMES[anneal]}, from {start}",
        )
    for panel, letter, samples in zip(panels[1:], "bc", sampled, strict=False):
        title = f"({letter}) {'sampling' if samples else 'descent'}"
        panel.set(title=title, xlabel="iteration", ylabel="RMSE", yscale="log")
        panel.sharey(panels[1])
        panel.yaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside lower center", ncols=len(settings.anneals))
    figure.suptitle(f"{pictures.literal(settings.title)}: {settings.penalty.replace('-', ' ')}")
    return figure


def _snapshots(settings: Settings, truth: Floats, cases: Cases) -> Figure:
    from dapsim.scenarios.figures import pictures

    iterations = sorted(set(settings.snapshots))
    titles = [f"start, 0 to {BRIGHTEST}", *map(str, iterations), "last", "its lines"]
    figure, axes = pictures.figure(len(cases), len(titles), (len(titles) + 2, len(cases) + 0.9))
    for panels, ((anneal, start), (done, history)) in zip(axes, cases.items(), strict=True):
        pictures.show(panels[0], settings.first_image(start), vmin=0, vmax=BRIGHTEST)
        panels[0].set_ylabel(f"{NAMES[anneal]},\nfrom {start}", rotation=0, ha="right", va="center")
        last = done.result.image  # which a run that has ended keeps
        images = [history.images.get(k, last) for k in iterations]
        for panel, image in zip(panels[1:-1], [*images, last], strict=True):
            drawn = pictures.show(panel, image, vmin=0, vmax=1.2 * truth.max())
        draw_lines(panels[-1], done.result)
    for panel, title in zip(axes[0], titles, strict=True):
        panel.set_title(title, size=9)
    figure.colorbar(drawn, ax=axes, label="intensity", shrink=0.5, aspect=30, extend="max")
    figure.suptitle(f"{pictures.literal(settings.title)}: the image at each iteration")
    return figure
