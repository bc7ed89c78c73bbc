"""The stages of `dapsim denoise`: solve, and say what happened."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dapsim.algorithms.radar.default_weight import sample
from dapsim.algorithms.radar.denoise import Denoised, denoise
from dapsim.algorithms.radar.tradeoff import Curve, tradeoff
from dapsim.scenarios.cli.shared import terminal
from dapsim.scenarios.cli.shared.publish import Estimate, describe
from dapsim.scenarios.figures import radar_pictures
from dapsim.scenarios.files import Dataset, Header
from dapsim.scenarios.film import Film, Recording

UNITS = "linear intensity"


@dataclass(frozen=True)
class Solved:
    result: Denoised
    film: Film
    header: Header
    curve: Curve | None = None


def solve(dataset: Dataset, quiet: bool, **options: Any) -> Solved:
    with terminal.progress("iterations", None, quiet) as advance:
        film = Film(then=lambda _: advance())
        return Solved(denoise(dataset.values, callback=film, **options), film, dataset.header)


def with_curve(solved: Solved, **options: Any) -> Solved:
    """Add the curve for weights from 1/8 to 8 times the one used. Ctrl-C keeps the image."""
    result = solved.result
    if result.stop_reason == "interrupted":
        return solved
    weights = (result.method.weight or 1) * 2.0 ** np.arange(-3, 3.5, 0.5)
    try:
        return replace(solved, curve=tradeoff(sample(result.intensity), weights, **options))
    except KeyboardInterrupt:
        return replace(solved, result=replace(result, stop_reason="interrupted"))


def described(solved: Solved, given: dict[str, Any]) -> Estimate:
    result, curve, title = solved.result, solved.curve, Path(given["image"]).name
    used = result.method.settings()
    settings = given | {name: used[name] for name in ("penalty", "weight", "tolerance")}
    settings |= {"kind": result.kind, "iterations": result.method.iterations}
    caption = f"{title}: {describe(result.method)}"
    figures = {"image": partial(radar_pictures.before_and_after, result, caption)}
    if curve:
        marked = {"used": used["weight"]} if used["weight"] else {}
        figures["tradeoff"] = partial(radar_pictures.tradeoff_figure, curve, title, marked)
    view = partial(radar_pictures.decibels, lowest=radar_pictures.decibel_range(result)[0])
    return Estimate(
        title=title,
        result=result,
        data=_data(result),
        header=Header(pixel_size=solved.header.pixel_size, units=UNITS, notes=solved.header.notes),
        settings=settings,
        filmed={"estimate (dB)": Recording(result, solved.film.frames, view)},
        figures=figures,
        keys={
            "speckle": result.speckle,
            "mean_ratio": result.mean_ratio,
            "no_data_pixels": np.isnan(result.image).sum(),
            "tradeoff": curve and curve._asdict() | {"corner": curve.weights[curve.corner]},
        },
        rows={
            "bias": f"the mean of data over estimate is {result.mean_ratio:.3f}",
            "trade-off": curve and f"the corner is at weight {curve.weights[curve.corner]:.3g}",
        },
    )


def _data(result: Denoised) -> str:
    rows, cols = result.image.shape
    absent, floor = np.isnan(result.image).sum(), result.noise_floor
    parts = [f"{rows}x{cols} {result.kind}", f"{absent:,} pixels of no-data" if absent else ""]
    parts.append(f"noise floor {floor:g}" if floor else "no noise floor subtracted")
    return ", ".join(filter(None, parts))
