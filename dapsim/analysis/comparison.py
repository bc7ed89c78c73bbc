"""Two runs side by side: what became faster or slower, by section, kind, operation and line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from dapsim import display
from dapsim.analysis.matching import Location, matched_lines
from dapsim.errors import InputError
from dapsim.ledger import Ledger
from dapsim.profile import Group, Profile

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Change(NamedTuple):
    """What one part of a program cost in run A and in run B."""

    name: str
    cycles_a: int
    cycles_b: int
    seconds_a: float
    seconds_b: float
    source_a: str = ""  # the text, if the part is a line
    source_b: str = ""

    @property
    def ratio(self) -> float | None:
        """B's machine time over A's, or None if A does not have this part."""
        return self.seconds_b / self.seconds_a if self.cycles_a else None

    @property
    def source(self) -> str:
        return self.source_b or self.source_a

    @property
    def is_edited(self) -> bool:
        return bool(self.source_a) and self.source_a != self.source

    @property
    def verdict(self) -> str:
        if self.cycles_a and self.cycles_b:
            return f"{self.ratio:#.3g}".rstrip(".")
        return "only A" if self.cycles_a else "only B" if self.cycles_b else ""


class Comparison:
    """Print it, `plot` it, or take `to_dict` for JSON. Each table sums to both runs' totals."""

    colors: Mapping[str, str] = {"A": display.COLORS[-1], "B": display.COLORS[0]}

    def __init__(
        self, a: Profile | Ledger, b: Profile | Ledger, names: tuple[str, str] = ("", "")
    ) -> None:
        self.a, self.b, self.names = _profile(a), _profile(b), names
        self.total = self._change("total", self.a.total.cycles, self.b.total.cycles)
        self.sections = self._by_name(self.a.sections, self.b.sections)
        self.kinds = self._by_name(self.a.kinds, self.b.kinds)
        self.operations = self._by_name(self.a.operations, self.b.operations)
        self.lines = _ranked([self._line(*pair) for pair in matched_lines(self.a, self.b)])

    def _change(self, name: str, a: int, b: int, *sources: str) -> Change:
        clock_a, clock_b = self._clocks
        return Change(name, a, b, a / clock_a, b / clock_b, *sources)

    @property
    def _clocks(self) -> tuple[float, float]:
        return self.a.ledger.machine.clock_hz, self.b.ledger.machine.clock_hz

    def _by_name(self, a: Mapping[str, Group], b: Mapping[str, Group]) -> list[Change]:
        return _ranked(
            [self._change(name, _cycles(a, name), _cycles(b, name)) for name in {**a, **b}]
        )

    def _line(self, a: Location | None, b: Location | None) -> Change:
        places = dict.fromkeys(Profile.place(*at) for at in (a, b) if at)
        sources = self.a.source(*a) if a else "", self.b.source(*b) if b else ""
        cycles = _cycles(self.a.lines, a), _cycles(self.b.lines, b)
        return self._change(" > ".join(places), *cycles, *sources)

    @property
    def parts(self) -> dict[str, list[Change]]:
        """Each table's rows, with the largest change in machine time first."""
        tables = self.sections, self.kinds, self.operations, self.lines
        return dict(zip(("section", "kind", "operation", "line"), tables, strict=True))

    def top(self, title: str, top: int = 10) -> list[Change]:
        """The first `top` rows of one of the `parts`, and the rest as one."""
        changes = self.parts[title]
        if len(changes) <= top + 1 or title == "kind":
            return changes
        rest = changes[top:]
        cycles = sum(each.cycles_a for each in rest), sum(each.cycles_b for each in rest)
        return [*changes[:top], self._change(f"{len(rest)} others", *cycles)]

    def difference(self, change: Change) -> str:
        """B less A: in cycles or, where the clocks differ, in seconds."""
        if len(set(self._clocks)) == 1:
            cycles = change.cycles_b - change.cycles_a
            return f"{cycles:+,}" if cycles else "0"
        return f"{change.seconds_b - change.seconds_a:+.3g}"

    @property
    def difference_heading(self) -> str:
        return "B - A" if len(set(self._clocks)) == 1 else "B - A (s)"

    @cached_property
    def headlines(self) -> list[str]:
        lines = []
        for letter, name, profile in zip("AB", self.names, (self.a, self.b), strict=True):
            lines.append(f"{letter}: {display.readable(name)}".rstrip())
            lines += [f"   {line}" for line in profile.headlines]
        if ratio := self.total.ratio:
            speed = f"{max(ratio, 1 / ratio):.4g} times as {'fast' if ratio < 1 else 'slow'} as"
            lines.append("B takes the same time as A" if ratio == 1 else f"B is {speed} A")
        return lines

    def tables(self, top: int = 10) -> dict[str, list[dict[str, Any]]]:
        return {
            title: [
                {
                    "cycles A": change.cycles_a,
                    "cycles B": change.cycles_b,
                    self.difference_heading: self.difference(change),
                    "time B/A": change.verdict.rjust(8),
                    title: f"{change.name}{' (edited)' * change.is_edited}  {change.source[:60]}",
                }
                for change in self.top(title, top)
            ]
            for title, changes in self.parts.items()
            if changes
        }

    def text(self, top: int = 10) -> str:
        tables = map(display.table_text, self.tables(top).values())
        return "\n\n".join(["\n".join(self.headlines), *tables])

    def __str__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return display.html("comparison", self)

    def plot(self, top: int = 10) -> Figure:
        """Both runs' machine time, for the sections, operations and lines that changed most."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 10), layout="constrained")
        shown = {title: self.top(title, top) for title in ("section", "operation", "line")}
        panels = figure.subplots(3, height_ratios=[len(rows) + 1 for rows in shown.values()])
        for axes, (title, changes) in zip(panels, shown.items(), strict=True):
            rows = range(len(changes))
            times = [each.seconds_a for each in changes], [each.seconds_b for each in changes]
            for letter, seconds, shift in zip("AB", times, (-0.2, 0.2), strict=True):
                places = [row + shift for row in rows]
                axes.barh(places, seconds, 0.4, color=self.colors[letter], label=letter)
            axes.set_yticks(rows, [each.name for each in changes], parse_math=False)
            axes.set(xlabel="machine time (s)", ylabel=title)
            axes.invert_yaxis()
            axes.spines[["top", "right"]].set_visible(False)
        panels[0].legend(frameon=False)
        figure.suptitle(self.headlines[-1], size=10, parse_math=False)
        return figure

    def to_dict(self) -> dict[str, Any]:
        """Plain data, with every row of every table."""

        def row(title: str, change: Change) -> dict[str, Any]:
            fields = {key: value for key, value in change._asdict().items() if value != ""}
            return {title: fields.pop("name"), **fields, "time_ratio": change.ratio}

        runs = {
            letter: {"name": name, "machine": profile.ledger.machine.name, **profile.figures}
            for letter, name, profile in zip("ab", self.names, (self.a, self.b), strict=True)
        }
        tables = {
            f"by_{title}": [row(title, change) for change in changes]
            for title, changes in self.parts.items()
        }
        return {**runs, "time_ratio": self.total.ratio, **tables}


def _profile(run: Profile | Ledger) -> Profile:
    if not isinstance(run, Profile | Ledger):
        raise InputError(
            f"cannot compare a {type(run).__name__}: give a Profile or a ledger, as in array.ledger"
        )
    return run if isinstance(run, Profile) else Profile(run)


def _cycles(groups: Mapping[Any, Group], key: Any) -> int:
    return groups[key].cycles if key in groups else 0


def _ranked(changes: Sequence[Change]) -> list[Change]:
    return sorted(changes, key=lambda c: (-abs(c.seconds_b - c.seconds_a), -c.seconds_b))
