"""What a sweep found: its rows, which figures each setting changes, and the time that it gains."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dapsim import display
from dapsim.display import cell
from dapsim.scenarios.scenario import Row

COSTS = ("machine_seconds", "total_machine_seconds")  # of a row, or else of its whole point
SPEEDUP = "speedup_over_first"
MAX_FINDINGS = 8  # for each setting
ROUNDING = 1e-5  # floats that differ by less than this part are taken to be the same


@dataclass(frozen=True)
class Table:
    rows: list[Row]  # in the order of the points: the title, what was varied, then the figures
    failures: list[Row]  # what was varied, and the error
    varied: tuple[str, ...]
    keys: tuple[str, ...]  # the experiment's own columns that name a case
    resumed: int  # the points that had finished before

    def _repr_html_(self) -> str:
        findings = [{"setting": name, "effect": text} for name, text in self.findings.items()]
        tables = findings, self.compared, self.failures
        return "".join(display.html("table", rows) for rows in tables)

    @property
    def settings(self) -> list[str]:
        """Those that were varied. Seeds only repeat a point, unless nothing else was varied."""
        return [name for name in self.varied if name != "seed"] or ["seed"]

    @cached_property
    def cases(self) -> list[str]:
        """The keys that tell a point's rows apart, without any that only follow a setting."""

        def distinct(keys: Sequence[str]) -> int:
            return len(self.grouped([*self.varied, *keys]))

        kept = list(self.keys)
        for key in reversed(self.keys):
            rest = [name for name in kept if name != key]
            if distinct(rest) == distinct(kept):
                kept = rest
        return kept

    @cached_property
    def figures(self) -> list[str]:
        """The columns of measured numbers, with the time first."""
        named = {*self.varied, *self.keys}
        names = [n for n in display.columns(self.rows) if n not in named and self.is_numeric(n)]
        return sorted(names, key=lambda name: COSTS.index(name) if name in COSTS else len(COSTS))

    @cached_property
    def cost(self) -> str | None:
        """The column that speed-ups are taken from. The reference solver has none."""
        return next((name for name in self.figures if name in COSTS), None)

    def is_numeric(self, name: str) -> bool:
        kinds = {type(row.get(name)) for row in self.rows} - {type(None)}
        return bool(kinds) and kinds <= {int, float}

    def grouped(self, names: Sequence[str]) -> list[list[Row]]:
        """The rows, in groups that agree in these columns."""
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(_key(row, names), []).append(row)
        return list(groups.values())

    def changed_by(self, setting: str, slight: float = 0) -> list[str]:
        """The figures that differ between two points that differ only in this setting. A count
        must differ by more than the part `slight`."""

        def differ(name: str, a: Any, b: Any) -> bool:
            if a is None or b is None or name in COSTS:
                return bool(a != b)
            return not math.isclose(a, b, rel_tol=slight if isinstance(a, int) else ROUNDING)

        others = [name for name in self.varied if name != setting]
        firsts: dict[str, list[Row]] = {}
        pairs = [
            pair
            for point in self.grouped(self.varied)
            for pair in zip(firsts.setdefault(_key(point[0], others), point), point, strict=False)
        ]
        return [n for n in self.figures if any(differ(n, a.get(n), b.get(n)) for a, b in pairs)]

    def separating(self, names: Sequence[str], figures: Sequence[str]) -> list[str]:
        """As few of the settings and keys `names` as keep rows with different figures apart."""

        def mixes(without: Sequence[str]) -> bool:
            groups = self.grouped([n for n in (*self.varied, *self.cases) if n not in without])
            numbers = ([r[f] for r in g if r.get(f) is not None] for g in groups for f in figures)
            return any(n and not math.isclose(min(n), max(n), rel_tol=ROUNDING) for n in numbers)

        needless: list[str] = []
        for name in names:
            if not mixes([*needless, name]):
                needless.append(name)
        return [name for name in names if name not in needless]

    def speedups(self, settings: Sequence[str]) -> list[float | None]:
        """For each row, the cost with these settings at their first values, over its own cost."""
        others = [name for name in (*self.varied, *self.cases) if name not in settings]
        first = self.rows and _key(self.rows[0], settings)
        costs = [row.get(self.cost or "") for row in self.rows]
        bases = {
            _key(row, others): cost
            for row, cost in zip(self.rows, costs, strict=True)
            if _key(row, settings) == first
        }
        return [
            base / cost if cost and (base := bases.get(_key(row, others))) else None
            for row, cost in zip(self.rows, costs, strict=True)
        ]

    def gains(self, setting: str) -> dict[str, list[float]]:
        """The speed-ups at each value of one setting, over all cases and all other settings."""
        found: dict[str, list[float]] = {}
        for row, speedup in zip(self.rows, self.speedups([setting]), strict=True):
            if speedup:
                found.setdefault(str(row[setting]), []).append(speedup)
        return found

    @cached_property
    def compared(self) -> list[Row]:
        """The rows, each with its speed-up over the same case at the first point."""
        if not self.cost:
            return self.rows
        speedups = self.speedups(self.settings)
        return [row | {SPEEDUP: n} for row, n in zip(self.rows, speedups, strict=True)]

    @cached_property
    def findings(self) -> dict[str, str]:
        """What each later value of each setting does to the machine's time, in words."""
        findings = {}
        for setting in self.settings if self.cost else ():
            gains = self.gains(setting)
            values = [group[0][setting] for group in self.grouped([setting])]
            against = f"{setting} = {cell(values[0])}"
            later = [value for value in values[1:] if str(value) in gains]
            for value in later[:MAX_FINDINGS]:
                findings[f"{setting} = {cell(value)}"] = (
                    f"no gain: the same time as with {against}"
                    if set(gains[str(value)]) == {1}
                    else f"speed-up of {times(gains[str(value)])} over {against}"
                )
        return findings


def times(ratios: Sequence[float]) -> str:
    """Their range, as in "2.04x to 2.08x". Only a ratio of exactly 1 is written as 1x."""

    def spelled(ratio: float) -> str:
        places = 0 if ratio == 1 else 4 if abs(ratio - 1) < 0.005 else 2
        return f"{ratio:,.{places}f}x" if ratio >= 0.1 else f"{ratio:.2g}x"

    return " to ".join(dict.fromkeys(map(spelled, (min(ratios), max(ratios)))))


def _key(row: Row, names: Sequence[str]) -> str:
    return str([row.get(name) for name in names])
