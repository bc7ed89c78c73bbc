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
from dapsim.errors import InputError
from dapsim.scenarios.cli.shared import terminal
from dapsim.scenarios.cli.shared.publish import Estimate, describe
from dapsim.scenarios.figures import radar_pictures
from dapsim.scenarios.files import Dataset, Header, read
from dapsim.scenarios.film import Film, Recording

UNITS = "linear intensity"


@dataclass(frozen=True)
class Solved:
    result: Denoised
    film: Film
    header: Header
    curve: Curve | None = None


def read_band(path: Path, band: str | None) -> Dataset:
    dataset = read(path, band)
    if sum(side > 1 for side in dataset.values.shape) == 3:
        count, names = len(dataset.values), dataset.header.bands
        if names or count == min(dataset.values.shape):
            listed = f" ({', '.join(names[:12])})" if names else ""
            raise InputError(f"{path} has {count} bands{listed}: choose one, such as --band 1")
    return dataset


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
    options |= {"kind": "intensity", "no_data": np.nan}  # the image has been read already
    options["noise_floor"] += result.subtracted_noise
    try:
        patches = sample(result.intensity) + result.subtracted_noise
        return replace(solved, curve=tradeoff(patches, weights, **options))
    except KeyboardInterrupt:
        return replace(solved, result=replace(result, stop_reason="interrupted"))


def described(solved: Solved, given: dict[str, Any]) -> Estimate:
    result, curve, title = solved.result, solved.curve, Path(given["image"]).name
    header, used = solved.header, result.method.settings()
    settings = given | {name: used[name] for name in ("penalty", "weight", "tolerance")}
    settings |= {"kind": result.kind, "iterations": result.method.iterations}
    settings["keep_intensity"] = result.keep_intensity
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
        header=Header(
            pixel_size=header.pixel_size,
            georeference=header.georeference,
            units=UNITS,
            notes=header.notes,
        ),
        settings=settings,
        filmed={"estimate (dB)": Recording(result, solved.film.frames, view)},
        figures=figures,
        keys={
            "speckle": result.speckle,
            "mean_ratio": result.mean_ratio,
            "intensity_kept": result.intensity_kept,
            "subtracted_noise": result.subtracted_noise or None,
            "search_cycles": result.search_cycles,
            "no_data_pixels": np.isnan(result.image).sum(),
            "tradeoff": curve and curve._asdict() | {"corner": curve.weights[curve.corner]},
        },
        rows={
            "trade-off": curve and f"the corner is at weight {curve.weights[curve.corner]:.3g}",
        },
    )


def _data(result: Denoised) -> str:
    rows, cols = result.image.shape
    absent, floor = np.isnan(result.image).sum(), result.noise_floor
    parts = [f"{rows}x{cols} {result.kind}", f"{absent:,} pixels of no-data" if absent else ""]
    parts.append(f"noise floor {floor:g}" if floor else "no noise floor subtracted")
    return ", ".join(filter(None, parts))
