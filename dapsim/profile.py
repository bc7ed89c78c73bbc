"""The profile of a ledger: where its cycles went, how many PEs they kept busy, and its memory."""

from __future__ import annotations

import linecache
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_args

from dapsim import display
from dapsim.analysis.events import Events
from dapsim.costs import Kind
from dapsim.errors import InputError
from dapsim.ledger import Account, Entry, Ledger, Peak
from dapsim.machine import EnergyPrices, Machine

if TYPE_CHECKING:
    from matplotlib.figure import Figure

K = TypeVar("K", bound=Hashable)
Sources = Mapping[str, Mapping[int, str]]  # by file and line

FORMAT = 1
CONTEXT_LINES = 2
KINDS: tuple[str, ...] = get_args(Kind)
KIND_COLORS = dict(zip(KINDS, display.COLORS, strict=False))

# What a stored profile keeps of its machine: enough for its tables and for a timeline.
_MACHINE_KEYS = (
    *("name", "rows", "cols", "clock_hz", "memory_bits"),
    *("host_link_bytes_per_second", "fast_io_bytes_per_second", "fast_io_steal"),
)


class Group(NamedTuple):
    """The cycles of one section, kind, operation or line."""

    cycles: int
    share: float  # of the ledger's cycles
    occupied: float  # the share of PEs that held an element rather than padding
    useful: float  # the share that held an element and that no mask had switched off
    kinds: dict[str, int]


class Profile:
    """Print it, `plot` it, or take `to_dict` for JSON. Every grouping sums to the total."""

    colors = KIND_COLORS

    def __init__(self, ledger: Ledger, sources: Sources | None = None) -> None:
        self.ledger = ledger
        self._cycles = ledger.cycles
        self.total = self._group(ledger.entries)
        self.sections = self.by(lambda account: account.section)
        self.kinds = self.by(lambda account: str(account.kind))
        self.operations = self.by(lambda account: account.operation)
        self.files = self.by(lambda account: account.file)
        self.lines = self.by(lambda account: (account.file, account.line))
        self.sources = _excerpts(self.lines) if sources is None else sources

    def by(self, key: Callable[[Account], K]) -> dict[K, Group]:
        """Groups by any part of the account, the most costly first."""
        entries: dict[K, list[Entry]] = {name: [] for name in self.ledger.by(key)}
        for entry in self.ledger.entries:
            entries[key(entry.account)].append(entry)
        return {name: self._group(members) for name, members in entries.items()}

    def _group(self, entries: Sequence[Entry]) -> Group:
        part = Ledger(self.ledger.machine, tuple(entries))
        cycles = part.cycles
        if not cycles:
            return Group(0, 0, 0, 0, {})
        occupied = sum(entry.occupied for entry in entries) / cycles
        useful = sum(entry.useful for entry in entries) / cycles
        kinds = {str(kind): n for kind, n in part.by_kind.items()}
        return Group(cycles, cycles / self._cycles, occupied, useful, kinds)

    def source(self, file: str, line: int) -> str:
        return self.sources.get(file, {}).get(line, "").strip()

    @staticmethod
    def place(file: str, line: int | None = None) -> str:
        path = PurePath(file)
        name = f"{path.parent.name}/{path.name}" if path.stem == "__init__" else path.name
        return display.readable(name) + (f":{line}" if line else "")

    def top_operations(self, top: int = 10) -> dict[str, Group]:
        """The `top` operations by cost, and the rest as one."""
        return dict(_shortened([*self.operations.items()], top))

    def ranked(self, top: int = 10) -> list[tuple[str, str, Group]]:
        """The `top` lines by cost, and the rest as one: place, source text and cost."""
        groups = _shortened([(self.place(*at), group) for at, group in self.lines.items()], top)
        texts = [self.source(*at) for at in self.lines]
        if len(groups) < len(texts):
            texts[top:] = [""]
        return [(place, text, group) for (place, group), text in zip(groups, texts, strict=True)]

    def annotated(self, file: str) -> list[tuple[int, str, Group | None]]:
        """A file's lines that cost cycles, and those round them: number, text and cost."""
        text = self.sources.get(file, {})
        numbers = sorted({*text, *(line for name, line in self.lines if name == file)})
        return [(n, text.get(n, ""), self.lines.get((file, n))) for n in numbers]

    @cached_property
    def headlines(self) -> list[str]:
        ledger, machine, total = self.ledger, self.ledger.machine, self.total
        lines = [
            f"{ledger.cycles:,} cycles, {ledger.seconds:.4g} s on {machine.name} "
            f"({machine.rows}x{machine.cols} PEs at {machine.clock_hz / 1e6:g} MHz)",
            f"{ledger.memory.bits:,} of {machine.memory_bits:,} bits per PE at the peak"
            + ("" if ledger.fits else ": this does not fit"),
        ]
        if total.cycles:
            lines.append(
                f"PEs: {total.useful:.1%} useful, {total.occupied - total.useful:.1%} masked off, "
                f"{max(1 - total.occupied, 0):.1%} on padding"
            )
        if events := ledger.events:
            lines.append("{:,} store accesses, {:,} link steps, {:,} highway uses".format(*events))
        if parts := ledger.joules_by_price:
            each = (f"{name.replace('_', ' ')} {joules:.3g}" for name, joules in parts.items())
            lines.append(f"energy: {ledger.joules:.4g} J ({', '.join(each)})")
        overridden = ledger.by(lambda account: account.overridden)
        lines += [f"overridden: {entry}" for entry in overridden if entry]
        return lines

    @property
    def figures(self) -> dict[str, Any]:
        """The profile as one row of a table."""
        ledger, moving = self.ledger, self.kinds.get("communication")
        return {
            "cycles": ledger.cycles,
            "machine_seconds": ledger.seconds,
            "communication_share": moving.share if moving else 0.0,
            "useful_share": self.total.useful,
            "memory_bits_per_pe": ledger.memory.bits,
            "fits_in_memory": ledger.fits,
            **ledger.event_figures,
        }

    def event_table(self, top: int = 10) -> list[dict[str, Any]]:
        """The events and energy of the `top` sections by cycles, and of the rest as one."""
        ledger, rows = self.ledger, []
        shown = [name for name, _ in _shortened([*self.sections.items()], top)]
        entries: dict[str, list[Entry]] = {name: [] for name in shown}
        for entry in ledger.entries:
            entries.get(entry.account.section, entries[shown[-1]]).append(entry)
        for name, members in entries.items():
            figures = Ledger(ledger.machine, tuple(members)).event_figures
            rows.append({k.replace("_", " "): n for k, n in figures.items()} | {"section": name})
        return rows if ledger.has_events else []

    def tables(self, top: int = 10) -> dict[str, list[dict[str, Any]]]:
        """The `top` rows of each table, and one more that sums the rest."""
        lines = [(f"{at}  {text[:60]}".rstrip(), group) for at, text, group in self.ranked(top)]
        tables = {
            title: [
                {
                    "cycles": group.cycles,
                    "share": f"{group.share:.1%}",
                    "useful": f"{group.useful:.1%}",
                    title: name,
                }
                for name, group in _shortened(groups, len(KINDS) if title == "kind" else top)
            ]
            for title, groups in (
                ("section", [*self.sections.items()]),
                ("kind", [*self.kinds.items()]),
                ("operation", [*self.operations.items()]),
                ("line", lines),
            )
        }
        tables["memory"] = [
            {"bits per PE": bits, "at the peak": name} for name, bits in self._holders(top)
        ]
        return {title: rows for title, rows in tables.items() if rows}

    def _holders(self, top: int) -> list[tuple[str, int]]:
        holders = self.ledger.memory.holders
        if len(holders) <= top + 1:
            return list(holders)
        rest = holders[top:]
        return [*holders[:top], (f"{len(rest)} others", sum(bits for _, bits in rest))]

    def text(self, top: int = 10) -> str:
        tables = map(
            display.table_text, filter(None, [*self.tables(top).values(), self.event_table(top)])
        )
        return "\n\n".join(["\n".join(self.headlines), *tables])

    def __str__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return display.html("profile", self)

    def plot(self, top: int = 10) -> Figure:
        """The most costly sections and lines, split by kind, and what holds the memory."""
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch

        figure = Figure(figsize=(8, 9), layout="constrained")
        sections = _shortened([*self.sections.items()], top)
        lines = [(place, group) for place, _, group in self.ranked(top)]
        holders = self._holders(top // 2)
        labels = [[name for name, _ in bars] for bars in (sections, lines, holders)]
        *panels, memory = figure.subplots(3, height_ratios=[len(names) + 1 for names in labels])
        for axes, groups, title in zip(panels, (sections, lines), ("section", "line"), strict=True):
            for y, (_, group) in enumerate(groups):
                left = 0
                for kind, cycles in sorted(group.kinds.items()):
                    axes.barh(y, cycles, left=left, color=KIND_COLORS[kind])
                    left += cycles
                axes.text(left, y, f" {group.share:.1%}", va="center")
            axes.set(xlabel="cycles", ylabel=title)
        memory.barh(range(len(holders)), [bits for _, bits in holders], color=display.COLORS[-1])
        memory.set(xlabel="bits per PE at the peak")
        for axes, names in zip((*panels, memory), labels, strict=True):
            axes.set_yticks(range(len(names)), names, parse_math=False)
            axes.invert_yaxis()
            axes.margins(x=0.1)
            axes.spines[["top", "right"]].set_visible(False)
        keys = [Patch(color=KIND_COLORS[kind], label=kind) for kind in self.kinds]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(KINDS), frameon=False)
        figure.suptitle("\n".join(self.headlines), size=10, parse_math=False)
        return figure

    def to_dict(self) -> dict[str, Any]:
        """Plain data, which `from_dict` takes back."""
        ledger = self.ledger

        def listed(key: str, groups: Mapping[str, Group]) -> list[dict[str, Any]]:
            return [{key: name, **group._asdict()} for name, group in groups.items()]

        return {
            "format": FORMAT,
            "machine": {key: getattr(ledger.machine, key) for key in _MACHINE_KEYS},
            **self.total._asdict(),
            "machine_seconds": ledger.seconds,
            "bytes_loaded": ledger.bytes_loaded,
            "bytes_read": ledger.bytes_read,
            "memory_bits_per_pe": ledger.memory.bits,
            "memory_holders": dict(ledger.memory.holders),
            "by_section": listed("section", self.sections),
            "by_kind": listed("kind", self.kinds),
            "by_operation": listed("operation", self.operations),
            "by_line": [
                {"file": file, "line": line, "source": self.source(file, line), **group._asdict()}
                for (file, line), group in self.lines.items()
            ],
            "entries": [[*account, *figures] for account, *figures, _ in ledger.entries],
            "entry_events": [[*e.events] for e in ledger.entries] if ledger.has_events else None,
            "energy_prices": asdict(ledger.machine.energy),
            **ledger.event_figures,
            "sources": self.sources,
        }

    @classmethod
    def from_dict(cls, stored: Any) -> Profile:
        try:
            if stored["format"] != FORMAT:
                raise ValueError(f"its format is {stored['format']!r}, not {FORMAT}")
            entries = [Entry(Account(*row[:-3]), *row[-3:]) for row in stored["entries"]]
            if (events := stored.get("entry_events")) is not None:
                pairs = zip(entries, events, strict=True)
                entries = [entry._replace(events=Events(*counts)) for entry, counts in pairs]
            prices = EnergyPrices(**stored.get("energy_prices", {}))
            ledger = Ledger(
                Machine(**stored["machine"], energy=prices),
                tuple(entries),
                Peak(stored["memory_bits_per_pe"], tuple(stored["memory_holders"].items())),
                stored["bytes_loaded"],
                stored["bytes_read"],
                has_events=events is not None,
            )
            sources = {
                file: {int(line): str(text) for line, text in lines.items()}
                for file, lines in stored["sources"].items()
            }
            return cls(ledger, sources)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"this is no profile that this release of dapsim reads ({error!r}): run it again"
            ) from None


def _shortened(groups: Sequence[tuple[str, Group]], top: int) -> list[tuple[str, Group]]:
    """The first `top` groups, and the rest as one."""
    if len(groups) <= top + 1:
        return list(groups)
    rest = [group for _, group in groups[top:]]
    cycles = sum(group.cycles for group in rest)
    others = Group(
        cycles,
        sum(group.share for group in rest),
        sum(group.occupied * group.cycles for group in rest) / cycles,
        sum(group.useful * group.cycles for group in rest) / cycles,
        sum((Counter(group.kinds) for group in rest), Counter[str]()),
    )
    return [*groups[:top], (f"{len(rest)} others", others)]


def _excerpts(places: Iterable[tuple[str, int]]) -> Sources:
    """The source round each place, and the line that opens its function."""
    wanted: dict[str, set[int]] = {}
    for file, line in places:
        text = linecache.getlines(file)
        near = [opening(text, line), *range(line - CONTEXT_LINES, line + CONTEXT_LINES + 1)]
        wanted.setdefault(file, set()).update(n for n in near if 0 < n <= len(text))
    return {
        file: {n: linecache.getline(file, n).rstrip() for n in sorted(lines)}
        for file, lines in wanted.items()
    }


def opening(text: Sequence[str], line: int) -> int:
    """The line of the `def` that holds `line`, going by indentation; or else `line` itself."""
    depth = math.inf
    for number, content in reversed(list(enumerate(text[:line], 1))):
        code = content.lstrip()
        if code[:1] not in ")#" and (indent := len(content) - len(code)) < depth:
            if code.startswith("def "):
                return number
            depth = indent
    return line
