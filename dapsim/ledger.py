"""The ledger: every cycle that an array has spent, and where."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple, TypeVar

from dapsim import display
from dapsim.analysis.events import NO_EVENTS, Events
from dapsim.costs import Kind, Price, footprint, price
from dapsim.ir import Block, Graph, Op, Type
from dapsim.machine import Machine, load_machine, presets
from dapsim.machine import Mapping as Layout

K = TypeVar("K", bound=Hashable)


class Account(NamedTuple):
    """What a group of cycles was spent on."""

    section: str
    kind: Kind
    file: str
    line: int
    operation: str  # such as "float32.mul"
    overridden: str | None = None


class Entry(NamedTuple):
    account: Account
    cycles: int
    occupied: float  # cycles times the share of PEs that held an element rather than padding
    useful: float  # the same, less the PEs that a mask had switched off
    events: Events = NO_EVENTS


class Demand(NamedTuple):
    """What is in local memory at one moment, in terms that hold on any machine."""

    planes: tuple[Type, ...] = ()
    running: Graph | None = None
    mapping: Layout = "crinkle"

    def fits(self, machine: Machine) -> bool:
        room = machine.memory_bits - sum(footprint(type, machine) for type in self.planes)
        return room >= 0 and (
            not self.running or _working_bits(self.running, machine, self.mapping) <= room
        )

    def presets(self) -> list[str]:
        """Those that have room for it, from the fewest PEs to the most."""
        machines = sorted(map(load_machine, presets()), key=lambda each: each.rows * each.cols)
        return [each.name for each in machines if self.fits(each)]


@lru_cache(maxsize=8)  # a summary and a note both ask, and pricing a large program takes a while
def _working_bits(graph: Graph, machine: Machine, mapping: Layout) -> int:
    return price(graph, machine, mapping).working_bits


@dataclass(frozen=True, order=True)
class Peak:
    """The most local memory in use at one time, and what filled it, in bits per PE."""

    bits: int = 0
    holders: tuple[tuple[str, int], ...] = ()
    demand: Demand = field(default_factory=Demand, compare=False, repr=False)


@dataclass(frozen=True)
class Ledger:
    """A statement at one moment. Subtract an earlier one for the cycles in between."""

    machine: Machine
    postings: tuple[Entry, ...] = field(default=(), repr=False)  # an account may have several
    memory: Peak = field(default_factory=Peak)
    bytes_loaded: int = 0
    bytes_read: int = 0
    has_events: bool = True  # false if it was stored without them

    @cached_property
    def entries(self) -> tuple[Entry, ...]:
        """One entry for each account that has cycles."""
        return _merged(self.postings)

    @property
    def cycles(self) -> int:
        return sum([entry.cycles for entry in self.postings])

    @property
    def seconds(self) -> float:
        """The time on the real machine."""
        return self.cycles / self.machine.clock_hz

    @property
    def events(self) -> Events | None:
        """The store accesses, link steps and highway uses, if they are known."""
        each = (entry.events for entry in self.postings)
        return reduce(Events.plus, each, NO_EVENTS) if self.has_events else None

    @property
    def joules_by_price(self) -> dict[str, float]:
        """The whole array's energy under each price that the machine gives."""
        if (events := self.events) is None:
            return {}
        machine = self.machine
        counts = zip(asdict(machine.energy).items(), (self.cycles, *events), strict=True)
        pes = machine.rows * machine.cols
        return {name: price * count * pes for (name, price), count in counts if price is not None}

    @property
    def joules(self) -> float | None:
        """The energy, or None if the machine gives no prices."""
        return sum(parts.values()) if (parts := self.joules_by_price) else None

    @property
    def event_figures(self) -> dict[str, float]:
        """The events and the energy by name, as far as they are known."""
        figures = {**(events._asdict() if (events := self.events) else {}), "joules": self.joules}
        return {name: figure for name, figure in figures.items() if figure is not None}

    @property
    def fits(self) -> bool:
        return self.memory.bits <= self.machine.memory_bits

    def presets_that_fit(self) -> list[str]:
        """The presets that have room for the peak, from the fewest PEs to the most."""
        return self.memory.demand.presets()

    def by(self, key: Callable[[Account], K]) -> dict[K, int]:
        """Cycles grouped by any part of their account, largest first."""
        totals: Counter[K] = Counter()
        for entry in self.entries:
            totals[key(entry.account)] += entry.cycles
        return dict(totals.most_common())

    @property
    def by_section(self) -> dict[str, int]:
        return self.by(lambda account: account.section)

    @property
    def by_kind(self) -> dict[Kind, int]:
        return self.by(lambda account: account.kind)

    @property
    def by_line(self) -> dict[tuple[str, int], int]:
        return self.by(lambda account: (account.file, account.line))

    def __add__(self, other: Ledger) -> Ledger:
        return self._combined(other, _merged(self.postings + other.postings), 1)

    def __sub__(self, earlier: Ledger) -> Ledger:
        refunds = [Entry(a, -c, -o, -u, e.times(-1)) for a, c, o, u, e in earlier.postings]
        return self._combined(earlier, (*self.postings, *refunds), -1)

    def _combined(self, other: Ledger, postings: tuple[Entry, ...], sign: int) -> Ledger:
        return replace(
            self,
            postings=postings,
            memory=max(self.memory, other.memory),
            bytes_loaded=self.bytes_loaded + sign * other.bytes_loaded,
            bytes_read=self.bytes_read + sign * other.bytes_read,
            has_events=self.has_events and other.has_events,
        )

    def __str__(self) -> str:
        total, machine = self.cycles, self.machine
        lines = [
            f"{total:,} cycles, {self.seconds:.4g} s on {machine.name}; "
            f"{self.memory.bits:,} of {machine.memory_bits:,} bits per PE"
        ]
        width = max(map(len, [*self.by_section, "communication"]))
        tables: Mapping[str, Iterable[tuple[str, int]]]
        tables = {"section": self.by_section.items(), "kind": self.by_kind.items()}
        for title, rows in tables.items():
            lines.append(f"by {title}")
            lines += [f"  {name:{width}} {n:15,} {n / total:7.1%}" for name, n in rows]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return display.html("ledger", self)


def _merged(postings: Iterable[Entry]) -> tuple[Entry, ...]:
    totals: dict[Account, Entry] = {}
    for entry in postings:
        if old := totals.get(entry.account):
            account, cycles, occupied, useful, events = entry
            entry = Entry(
                account, old[1] + cycles, old[2] + occupied, old[3] + useful, old[4].plus(events)
            )
        totals[entry.account] = entry
    return tuple(entry for entry in totals.values() if entry.cycles)


class _Runs(NamedTuple):
    """How often something runs: `times` for each trip of an open loop, or else for each call."""

    loop: Op | None
    times: int


class Bill:
    """A program's price, arranged so that what an engine tallied turns into entries quickly."""

    def __init__(self, graph: Graph, price: Price) -> None:
        self._tallied = graph.tallied
        self._runs: dict[Op, _Runs] = {}
        trips: dict[Op, _Runs] = {}

        def count(block: Block, runs: _Runs) -> None:
            for op in block.ops:
                self._runs[op] = runs
                if op.body:
                    fixed = graph.trips(op)
                    trips[op] = _Runs(op, 1)
                    if fixed is not None:
                        trips[op] = _Runs(runs.loop, runs.times * max(fixed, 0))
                    count(op.body, trips[op])

        count(graph, _Runs(None, 1))
        self._rows: dict[tuple[Account, Op | None, Op | None], tuple[int, float, Events]] = {}
        for charge in price.charges:
            op = charge.op
            file, line, section = op.place
            operation = f"{(op.args or op.results)[0].type.dtype}.{op.name}"
            account = Account(section, charge.kind, file, line, operation, charge.overridden)
            loop, times = (trips if charge.per_trip else self._runs)[op]
            key = account, loop, op.activity
            cycles, occupied, events = self._rows.get(key, (0, 0.0, NO_EVENTS))
            spent = charge.cycles * times
            events = events.plus(charge.events.times(times))
            self._rows[key] = cycles + spent, occupied + spent * charge.occupancy, events

    def entries(self, calls: int, tallies: Sequence[int]) -> tuple[Entry, ...]:
        tally: dict[Op | None, int] = {None: calls}
        tally.update(zip(self._tallied, tallies, strict=True))

        def active_share(mask: Op | None) -> float:
            if mask is None or tally[mask] < 0:
                return 1.0
            loop, times = self._runs[mask]
            return tally[mask] / max(tally[loop] * times * mask.args[0].type.size, 1)

        return tuple(
            Entry(
                account,
                cycles * tally[loop],
                used := occupied * tally[loop],
                used * active_share(mask),
                events.times(tally[loop]),
            )
            for (account, loop, mask), (cycles, occupied, events) in self._rows.items()
        )
