"""The membrane penalises a slope, and so breaks a steep one into steps. The plate does not."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from dapsim.algorithms.method import WEAK_PENALTIES
from dapsim.algorithms.problem import Floats, Image
from dapsim.algorithms.result import Result
from dapsim.scenarios.bundled._line_process import (
    WeakTomography,
    draw_lines,
    figures_of,
    lines_of,
    rmse,
)
from dapsim.scenarios.scenario import Outcome, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARGIN = 4  # pixels from the phantom's own edges
SECTION = 5 / 8  # of the way down the image


class Settings(WeakTomography):
    phantom: str = "ramp"


def run(settings: Settings) -> Outcome:
    truth, problem = settings.simulate()
    runs = {name: settings.solve(problem, settings.weak(name)) for name in WEAK_PENALTIES}
    results = {name: done.result for name, done in runs.items()}
    arrays: dict[str, Image] = {"truth": truth}
    for name, result in results.items():
        arrays |= {name: result.image, f"{name}-lines": lines_of(result)}
    return Outcome(
        [_row(name, result, truth) for name, result in results.items()],
        keys=("penalty",),
        arrays=arrays,
        figures={"ramp": lambda: _figure(settings, truth, results)},
        runs=runs,
    )


def _row(name: str, result: Result, truth: Floats) -> Row:
    inside = _interior(truth)
    return {
        "penalty": name,
        "interior_rmse": rmse(result.image[inside], truth[inside]) if inside.any() else None,
        "interior_breaks": int(np.sum(lines_of(result)[:, inside] > 0.5)),
        **figures_of(result, truth),
    }


def _interior(truth: Floats) -> NDArray[np.bool_]:
    """Where the object is a plane, away from its edges: no line should break there."""
    bend = ndimage.maximum_filter(abs(ndimage.laplace(truth)), 2 * MARGIN - 1)
    return np.asarray((truth > 0) & (bend < 1e-6 * truth.max()))


def _figure(settings: Settings, truth: Floats, results: dict[str, Result]) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, [images, [section, *maps]] = pictures.figure(2, 3, size=(10, 6.4))
    row, scale = int(SECTION * len(truth)), 1.1 * truth.max()
    pictures.show(images[0], truth, "phantom", vmin=0, vmax=scale)
    images[0].axhline(row, color=pictures.COLORS[4], linestyle=":")
    section.plot(truth[row], color="black", linestyle=":", label="phantom", zorder=3)
    for image, lines, (name, result) in zip(images[1:], maps, results.items(), strict=True):
        title, bar = name.replace("-", " "), "intensity" if image is images[-1] else None
        pictures.show(image, result.image, title, bar, vmin=0, vmax=scale)
        draw_lines(lines, result, f"{title}: broken lines")
        section.plot(result.image[row], label=title)
    section.set(title="along the dotted row", xlabel="column", ylabel="intensity")
    section.legend()
    figure.suptitle(pictures.literal(settings.title))
    return figure
