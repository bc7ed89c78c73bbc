"""A sweep's time at each point, and its figures against each setting that it varied."""

from __future__ import annotations

import functools
import itertools
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from dapsim.display import COLORS, cell
from dapsim.scenarios.figures import pictures
from dapsim.scenarios.scenario import Row
from dapsim.scenarios.sweep.table import SPEEDUP, Table, times

MAX_PANELS = 12
MAX_BARS = 48
MAX_LABELS = 5  # of speed-ups in one panel
SLIGHT = 0.05  # a count that changes by less than this part would look flat
LOG_RATIO = 30  # values that span this factor get a logarithmic axis
TICK_GAP = 0.1  # a setting's values are its axis's ticks if they lie this part of it apart
STYLES: list[dict[str, Any]] = [
    {"color": color, "marker": "osx^D"[k % 5], "linestyle": ("-", "--", ":")[k % 3]}
    for k, color in enumerate(COLORS * 4)
]


def plots(table: Table, title: str) -> dict[str, Callable[[], Figure]]:
    """Bars of the time at each point. Then for each setting, a panel for each figure that it
    changes, with a line for each case. Seeds are averaged."""
    changed = {setting: table.changed_by(setting, SLIGHT) for setting in table.settings}
    drawings: dict[str, Callable[[], Figure]] = {}
    any_changed = set().union(*changed.values())
    if table.cost and (table.cost in any_changed or not any_changed):
        named = table.separating(table.cases, [table.cost])
        if 1 < len(table.grouped([*table.settings, *named])) <= MAX_BARS:
            drawings["sweep"] = functools.partial(_bars, table, title, table.cost, named)
    for setting, figures in changed.items() if table.figures else ():
        drawings[f"sweep-{setting}"] = functools.partial(_lines, table, title, setting, figures)
    return drawings


def _bars(table: Table, title: str, cost: str, named: Sequence[str]) -> Figure:
    """A group of bars for each point, with a bar for each case that these keys name."""
    points: dict[str, dict[str, list[Row]]] = {}
    for row in table.compared:
        if row.get(cost) is not None:
            point = points.setdefault(_label(row, table.settings, "\n"), {})
            point.setdefault(_label(row, named), []).append(row)
    cases = list(dict.fromkeys(case for point in points.values() for case in point))
    lines = max(len(cases) + 0.8, 0.75 * max(label.count("\n") + 2 for label in points))
    height = 1.4 + 0.22 * lines * len(points) + 0.2 * math.ceil(len(cases) / 3)
    made, [[axes]] = pictures.figure(size=(8, height))
    keys = {}
    for k, point in enumerate(points.values()):
        for place, (case, rows) in enumerate(point.items()):
            mean = float(np.mean([row[cost] for row in rows]))
            color = COLORS[cases.index(case) % len(COLORS)]
            keys[case] = axes.barh(lines * k + place - (len(point) - 1) / 2, mean, 0.9, color=color)
            speedups = [row[SPEEDUP] for row in rows if row[SPEEDUP]]
            gain = f"  ({times([float(np.mean(speedups))])})" if speedups and k else ""
            axes.bar_label(keys[case], [cell(mean) + gain], padding=4, fontsize=9)
    axes.set_yticks(lines * np.arange(len(points)), list(points))
    axes.invert_yaxis()
    axes.margins(x=0.25, y=0.02)
    _count_in_thousands(axes.xaxis, [row[cost] for row in table.rows if row.get(cost)])
    axes.set_xlabel(f"{_words(cost)} (and the speed-up over the first point)")
    if named:
        made.legend(keys.values(), keys, loc="outside lower center", ncols=3)
    _head(made, title + " (mean over seeds)" * _averaged(table))
    return made


def _lines(table: Table, title: str, setting: str, changed: Sequence[str]) -> Figure:
    figures = changed[:MAX_PANELS] or table.figures[:1]  # one flat panel shows that none changes
    others = table.separating([n for n in (*table.settings, *table.cases) if n != setting], figures)
    cases = {_label(rows[0], others): rows for rows in table.grouped(others)}
    across = min(len(figures), 2 if len(figures) == 4 else 3)
    down, columns = math.ceil(len(figures) / across), max(across, 2)
    keyed = bool(others) and len(cases) <= len(STYLES)
    height = 2.7 * down + 0.7 + keyed * 0.2 * math.ceil(len(cases) / columns)
    made, axes = pictures.figure(down, across, size=(3.4 * columns + 1, height))
    for panel, name in itertools.zip_longest(axes.flat, figures):
        if name:
            _draw(panel, table, list(cases.values()), setting, name)
        else:
            panel.remove()
    if keyed:
        made.legend(axes[0, 0].lines, cases, loc="outside lower center", ncols=columns)
    same = ", ".join(_words(name) for name in table.figures if name not in changed)
    note = f"{setting} does little or nothing to: {same}" if changed else f"{setting} has no effect"
    noted = same and len(table.grouped([setting])) > 1
    _head(made, title + " (mean and range over seeds)" * _averaged(table), note if noted else "")
    return made


def _head(figure: Figure, *texts: str) -> None:
    lines = (
        line for text in texts for line in textwrap.wrap(text, int(11 * figure.get_figwidth()))
    )
    figure.suptitle(pictures.literal("\n".join(lines)))


def _draw(axes: Axes, table: Table, cases: Sequence[Sequence[Row]], x: str, y: str) -> None:
    positions = _positions(axes, table, x)
    for members, style in zip(cases, itertools.cycle(STYLES)):
        samples: dict[str, list[float]] = {place: [] for place in positions}
        for row in members:
            if row.get(y) is not None:
                samples[str(row[x])].append(row[y])
        low, mean, high = (
            [take(values or [np.nan]) for values in samples.values()]
            for take in (np.min, np.mean, np.max)
        )
        axes.plot([*positions.values()], mean, markersize=4, **style)
        axes.vlines([*positions.values()], low, high, color=style["color"], alpha=0.4, linewidth=3)
    numbers = [row[y] for row in table.rows if row.get(y) is not None]
    axes.set(xlabel=_words(x), ylabel=_words(y), yscale=_scale(numbers), ymargin=0.15)
    # Times and counts start from 0, so that a small change looks small.
    is_amount = y == table.cost or all(isinstance(number, int) for number in numbers)
    if is_amount and axes.get_yscale() == "linear" and min(numbers) > 0:
        axes.set_ylim(0, 1.2 * max(numbers))
        _count_in_thousands(axes.yaxis, numbers)
    if y == table.cost and 1 < len(positions) <= MAX_LABELS:
        axes.set_title(f"speed-up over {_label(table.rows[0], [x])}:", size=9)
        for place, gains in list(table.gains(x).items())[1:]:
            text = "no gain" if set(gains) == {1} else times(gains).replace(" to ", " to\n")
            above = axes.get_xaxis_transform()
            axes.text(positions[place], 1, text, transform=above, ha="center", va="top", size=9)


def _positions(axes: Axes, table: Table, setting: str) -> dict[str, float]:
    """Lay out a setting's axis, and say where each of its values lies."""
    values = [rows[0][setting] for rows in table.grouped([setting])]
    positions: Sequence[float] = range(len(values))
    axes.margins(x=0.15)
    if table.is_numeric(setting) and None not in values:
        values = positions = sorted(values)
        axes.set_xscale(_scale(values))
        along = np.log(values) if axes.get_xscale() == "log" else np.array(values, float)
        if (np.diff(along) < TICK_GAP * np.ptp(along)).any():
            if axes.get_xscale() == "linear" and all(isinstance(value, int) for value in values):
                axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
            return dict(zip(map(str, values), positions, strict=True))
    axes.set_xticks(positions, [pictures.literal(_short(value)) for value in values])
    axes.set_xticks([], minor=True)
    return dict(zip(map(str, values), positions, strict=True))


def _count_in_thousands(axis: Any, numbers: Sequence[float]) -> None:
    if max(numbers, default=0) >= 10_000:
        axis.set_major_formatter(EngFormatter())


def _label(row: Row, names: Sequence[str], between: str = ", ") -> str:
    return pictures.literal(between.join(f"{name} {_short(row.get(name))}" for name in names))


def _short(value: Any) -> str:
    return textwrap.fill(cell(value), 30)


def _words(name: str) -> str:
    return name.replace("_", " ")


def _averaged(table: Table) -> bool:
    return "seed" in table.varied and "seed" not in table.settings


def _scale(values: Sequence[Any]) -> str:
    return "log" if min(values) > 0 and max(values) >= LOG_RATIO * min(values) else "linear"
