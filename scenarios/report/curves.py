"""The line charts of a run's objective."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dapsim import display

COLUMNS = 540  # two for each pixel of a chart's width


class Curve(NamedTuple):
    """A line chart over iterations. Heights run from 0 at the bottom to 1 at the top."""

    label: str
    iterations: int
    points: list[tuple[int, float]]
    ticks: list[tuple[str, float]]


def objective_curves(objective: ArrayLike) -> list[Curve]:
    """The objective, less its arbitrary constant, and the size of each change in it."""
    values = np.asarray(objective, float)
    with np.errstate(divide="ignore", invalid="ignore"):
        gains = values - next(iter(values[np.isfinite(values)]), 0)
        changes = np.log10(abs(np.diff(values, prepend=np.nan)))
    curves = (
        _curve("objective, less its first value", gains),
        _curve("size of its change", changes, True),
    )
    return [curve for curve in curves if curve]


def _curve(label: str, values: NDArray[Any], log: bool = False) -> Curve | None:
    known = np.flatnonzero(np.isfinite(values))
    if not known.size or (low := values[known].min()) == (high := values[known].max()):
        return None
    if log:
        low, high = np.floor(low), np.ceil(high)
    marks = [mark for mark in display.ticks(low, high) if not log or mark == round(mark)]
    return Curve(
        label,
        len(values),
        [(k + 1, float((values[k] - low) / (high - low))) for k in _extremes(values, known)],
        [(f"{10**mark if log else mark:,g}", (mark - low) / (high - low)) for mark in marks],
    )


def _extremes(values: NDArray[Any], known: NDArray[Any]) -> list[int]:
    """Both ends, and each column's lowest and highest point, so that every spike is drawn."""
    kept = {known[0], known[-1]}
    for column in np.array_split(known, min(COLUMNS, len(known))):
        kept |= {column[values[column].argmin()], column[values[column].argmax()]}
    return sorted(map(int, kept))
