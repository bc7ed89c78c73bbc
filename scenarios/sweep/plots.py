"""A sweep's figures against each setting that it varied."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dapsim.display import COLORS, cell, columns
from dapsim.scenarios.figures import pictures
from dapsim.scenarios.scenario import Row
from dapsim.scenarios.sweep import Table

MAX_PANELS = 12
LOG_RATIO = 30  # values that span this factor get a logarithmic axis
STYLES: list[dict[str, Any]] = [
    {"color": color, "marker": "osx^D"[k % 5], "linestyle": ("-", "--", ":")[k % 3]}
    for k, color in enumerate(COLORS * 4)
]


def plots(table: Table, title: str) -> dict[str, Callable[[], Figure]]:
    """For each setting, a panel for each figure and a line for each case. Seeds are averaged."""
    settings = [name for name in table.varied if name != "seed"] or ["seed"]
    names = {*table.varied, *table.keys}
    figures = [n for n in columns(table.rows) if n not in names and _numeric(table.rows, n)]
    changing = [name for name in figures if len({row.get(name) for row in table.rows}) > 1]
    figures = (changing or figures)[:MAX_PANELS]
    return {
        f"sweep-{setting}": functools.partial(_plot, table, title, settings, figures, setting)
        for setting in (settings if figures else [])
    }


def _plot(
    table: Table, title: str, settings: Sequence[str], figures: Sequence[str], setting: str
) -> Figure:
    others = [name for name in (*settings, *_telling_keys(table)) if name != setting]
    cases: dict[str, list[Row]] = {}
    for row in table.rows:
        label = ", ".join(f"{name} {cell(row.get(name))}" for name in others)
        cases.setdefault(label, []).append(row)
    across = min(len(figures), 2 if len(figures) == 4 else 3)
    down = math.ceil(len(figures) / across)
    keyed = bool(others) and len(cases) <= len(STYLES)
    height = 2.7 * down + 0.4 + keyed * 0.2 * math.ceil(len(cases) / across)
    made, axes = pictures.figure(down, across, size=(3.4 * across + 1, height))
    for panel, name in itertools.zip_longest(axes.flat, figures):
        if name:
            _draw(panel, table.rows, cases, setting, name)
        else:
            panel.remove()
    if keyed:
        lines = axes[0, 0].lines
        labels = [pictures.literal(label) for label in cases]
        made.legend(lines, labels, loc="outside lower center", ncols=across)
    averaged = "seed" in table.varied and setting != "seed"
    made.suptitle(pictures.literal(title) + (" (mean and range over seeds)" * averaged))
    return made


def _telling_keys(table: Table) -> list[str]:
    """The keys that tell a point's rows apart. One that follows a setting would break each line."""

    def distinct(keys: Sequence[str]) -> int:
        return len({str([row.get(name) for name in (*table.varied, *keys)]) for row in table.rows})

    kept = list(table.keys)
    for key in reversed(table.keys):
        rest = [name for name in kept if name != key]
        if distinct(rest) == distinct(kept):
            kept = rest
    return kept


def _draw(axes: Axes, rows: Sequence[Row], cases: dict[str, list[Row]], x: str, y: str) -> None:
    places = {str(row[x]): row[x] for row in rows}
    if _numeric(rows, x):
        places = dict(sorted(places.items(), key=lambda item: item[1]))
        positions = list(places.values())
        axes.set_xscale(_scale(positions))
    else:
        positions = list(range(len(places)))
        axes.set_xticks(positions, [pictures.literal(cell(value)) for value in places.values()])
        axes.margins(x=0.2)
    for members, style in zip(cases.values(), itertools.cycle(STYLES)):
        samples: dict[str, list[float]] = {place: [] for place in places}
        for row in members:
            if row.get(y) is not None:
                samples[str(row[x])].append(row[y])
        low, mean, high = (
            [take(values or [np.nan]) for values in samples.values()]
            for take in (np.min, np.mean, np.max)
        )
        axes.plot(positions, mean, markersize=4, **style)
        axes.vlines(positions, low, high, color=style["color"], alpha=0.4, linewidth=3)
    axes.set_yscale(_scale([row[y] for row in rows if row.get(y) is not None]))
    axes.set(xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))


def _numeric(rows: Sequence[Row], name: str) -> bool:
    kinds = {type(row.get(name)) for row in rows} - {type(None)}
    return bool(kinds) and kinds <= {int, float}


def _scale(values: Sequence[Any]) -> str:
    return "log" if min(values) > 0 and max(values) >= LOG_RATIO * min(values) else "linear"
