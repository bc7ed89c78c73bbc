"""The whole system in time: a host, its link, the fast I/O channel, arrays and a display.

Each job is prepared by the host, loaded, computed, shown, read back and stored. It holds one of its
array's buffers all that while, so one buffer is a serial pipeline and two are double buffering.
Every resource does one thing at a time, in the order asked.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

import simpy

from dapsim import display
from dapsim.errors import InputError
from dapsim.ledger import Ledger
from dapsim.machine import Machine, load_machine
from dapsim.settings import unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Channel = Literal["link", "fast-io"]
Steps = Generator[simpy.Event, Any, None]

HOST, LINK, FAST_IO, DISPLAY = "host", "link", "fast I/O", "display"
ACTIVITIES = ("compute", "load", "read back", "show", "prepare", "store")
ACTIVITY_COLORS = dict(zip(ACTIVITIES, display.COLORS, strict=False))
MAX_JOBS = 100_000
MAX_BUFFERS = 10_000  # over all arrays
CHART_SPANS = 2_000


class Job(NamedTuple):
    """One piece of work for an array, such as a slice of a volume."""

    name: str
    cycles: int  # of computing
    bytes_in: int = 0
    bytes_out: int = 0
    io_cycles: int = 0  # what the array itself spends on those bytes when they come by the link
    bytes_shown: int = 0  # a frame for the display
    memory_bits: int = 0  # per PE

    @classmethod
    def of(cls, ledger: Ledger, name: str = "job", bytes_shown: int = 0) -> Job:
        """The work that a ledger records."""
        io = ledger.by_kind.get("I/O", 0)
        moved = ledger.bytes_loaded, ledger.bytes_read
        return cls(name, ledger.cycles - io, *moved, io, bytes_shown, ledger.memory.bits)


class Span(NamedTuple):
    resource: str
    activity: str
    job: str
    start: float  # seconds
    end: float


@dataclass(frozen=True)
class Timeline:
    """What each resource did, and when."""

    resources: tuple[str, ...]
    spans: tuple[Span, ...]  # in the order that they start
    memory_bits: int  # per PE: the largest job, and the data waiting in the other buffers
    machine: Machine

    colors = ACTIVITY_COLORS

    @cached_property
    def makespan(self) -> float:
        return max((span.end for span in self.spans), default=0)

    @cached_property
    def busy(self) -> dict[str, float]:
        """Seconds of work for each resource."""
        seconds = dict.fromkeys(self.resources, 0.0)
        for span in self.spans:
            seconds[span.resource] += span.end - span.start
        return seconds

    @property
    def use(self) -> dict[str, float]:
        """The share of the makespan for which each resource works."""
        return {name: seconds and seconds / self.makespan for name, seconds in self.busy.items()}

    @property
    def bottleneck(self) -> str:
        """The busiest resource."""
        return max(self.busy, key=self.busy.__getitem__)

    @property
    def fits(self) -> bool:
        return self.memory_bits <= self.machine.memory_bits

    @property
    def headlines(self) -> list[str]:
        return [
            f"makespan {self.makespan:.4g} s on {self.machine.name}; bottleneck: {self.bottleneck}",
            f"{self.memory_bits:,} of {self.machine.memory_bits:,} bits per PE, buffers included"
            + ("" if self.fits else ": this does not fit"),
        ]

    @property
    def table(self) -> list[dict[str, Any]]:
        return [
            {"resource": name, "busy (s)": self.busy[name], "use": f"{share:.1%}"}
            for name, share in self.use.items()
        ]

    @property
    def charted(self) -> tuple[Sequence[Span], float]:
        """The spans that a chart has room for, and the time at which it stops."""
        if len(self.spans) <= CHART_SPANS:
            return self.spans, self.makespan
        return self.spans[:CHART_SPANS], self.spans[CHART_SPANS].start

    def __str__(self) -> str:
        return "\n".join([*self.headlines, "", display.table_text(self.table)])

    def _repr_html_(self) -> str:
        return display.html("timeline", self)

    def to_dict(self) -> dict[str, Any]:
        return {
            "makespan_seconds": self.makespan,
            "bottleneck": self.bottleneck,
            "use": self.use,
            "busy_seconds": self.busy,
            "memory_bits_per_pe": self.memory_bits,
            "fits_in_memory": self.fits,
        }

    def chrome_trace(self) -> dict[str, Any]:
        """Chrome's trace event format, in microseconds. As JSON, it opens in Perfetto."""
        lanes = {name: {"pid": 1, "tid": k} for k, name in enumerate(self.resources, 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": self.machine.name}},
            *(
                {"ph": "M", "name": "thread_name", **lane, "args": {"name": name}}
                for name, lane in lanes.items()
            ),
        ]
        for resource, activity, job, start, end in self.spans:
            # Whole nanoseconds at both ends, or rounding could make neighbours overlap.
            first, last = round(start * 1e9), round(end * 1e9)
            times = {"ts": first / 1e3, "dur": (last - first) / 1e3}
            name = f"{activity} {job}"
            events.append({"ph": "X", "name": name, "cat": activity, **lanes[resource], **times})
        return {"traceEvents": events, "displayTimeUnit": "ms"}

    def plot(self) -> Figure:
        """The Gantt chart."""
        from matplotlib.figure import Figure

        height = min(1.6 + 0.4 * len(self.resources), 20)
        figure = Figure(figsize=(9, height), layout="constrained")
        axes = figure.subplots()
        spans, end = self.charted
        for activity, color in self.colors.items():
            if bars := [span for span in spans if span.activity == activity]:
                lanes = [self.resources.index(span.resource) for span in bars]
                widths = [span.end - span.start for span in bars]
                edges = ["white" if width > end / 200 else color for width in widths]
                starts = [span.start for span in bars]
                axes.barh(lanes, widths, 0.7, starts, color=color, ec=edges, lw=0.4, label=activity)
        labels = [f"{name} ({share:.0%})" for name, share in self.use.items()]
        axes.set_yticks(range(len(labels)), labels)
        axes.set(xlim=(-end / 200, end * 1.005 or 1), ylim=(len(labels) - 0.5, -0.5))
        axes.set_xlabel("machine time (s)" + (", the start only" if end < self.makespan else ""))
        axes.set_title(self.headlines[0], size=10, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        if spans:
            figure.legend(loc="outside lower center", ncols=len(ACTIVITIES), frameon=False)
        return figure


def simulate(
    jobs: Sequence[Job],
    machine: str | Path | Machine = "dap510",
    *,
    arrays: int = 1,
    buffers: int = 2,
    channel: Channel = "link",
    setup: Job | None = None,
    host_bytes_per_second: float = 10e6,
    frames_per_second: float = 60,
) -> Timeline:
    """Deal the jobs in turn to arrays that share the host, the channels and the display.

    Every array runs `setup` first, for tables that the jobs share. With `channel="fast-io"`, data
    take the fast channel instead of the link. The host's and the display's rates are assumptions.
    """
    machine = load_machine(machine)
    if channel not in get_args(Channel):
        raise InputError(unknown("channel", channel, get_args(Channel)))
    if min(arrays, buffers) < 1 or arrays * buffers > MAX_BUFFERS:
        raise InputError(
            f"{arrays:,} arrays with {buffers:,} buffers each: "
            f"give at least 1 of both, and at most {MAX_BUFFERS:,} buffers in all"
        )
    check_job_count(len(jobs))
    if not (host_bytes_per_second > 0 and frames_per_second > 0):
        raise InputError("the host's and the display's rates must be above 0")
    everything = [*jobs, setup] if setup else jobs
    for job in everything:
        if not all(0 <= figure < math.inf for figure in job[1:]):
            raise InputError(f"{job}: cycles and bytes must be finite, and 0 or more")

    names = ["array"] if arrays == 1 else [f"array {k + 1}" for k in range(arrays)]
    system = _System(machine, names, channel, host_bytes_per_second, frames_per_second)
    system.run(jobs, buffers, setup)
    waiting = max((job.bytes_in + job.bytes_out for job in jobs), default=0)
    spare = min(buffers, math.ceil(len(jobs) / arrays)) - 1
    memory = max((job.memory_bits for job in everything), default=0)
    memory += spare * math.ceil(8 * waiting / (machine.rows * machine.cols))
    return Timeline(tuple(system.resources), tuple(system.spans), memory, machine)


def check_job_count(count: int) -> None:
    if not 1 <= count <= MAX_JOBS:
        raise InputError(f"{count:,} jobs: a timeline takes from 1 to {MAX_JOBS:,}")


class _System:
    def __init__(
        self, machine: Machine, arrays: list[str], channel: Channel, host: float, frames: float
    ) -> None:
        self.machine = machine
        self.arrays = arrays
        self.channel = LINK if channel == "link" else FAST_IO
        self.frame_seconds = 1 / frames
        self.rates = {
            HOST: host,
            LINK: machine.host_link_bytes_per_second,
            FAST_IO: machine.fast_io_bytes_per_second,
        }
        self.clock = simpy.Environment()
        names = (HOST, LINK, FAST_IO, *arrays, DISPLAY)
        self.resources = {name: simpy.Resource(self.clock) for name in names}
        self.spans: list[Span] = []

    def run(self, jobs: Sequence[Job], buffers: int, setup: Job | None) -> None:
        arrays = self.arrays[: len(jobs)]
        shares = [iter(jobs[k :: len(arrays)]) for k in range(len(arrays))]
        setups = [self.clock.process(self._work([setup], a)) if setup else None for a in arrays]
        for _ in range(buffers):
            for share, array, ready in zip(shares, arrays, setups, strict=True):
                self.clock.process(self._work(share, array, ready))
        self.clock.run()

    def _work(self, jobs: Iterable[Job], array: str, ready: simpy.Event | None = None) -> Steps:
        """One buffer's life."""
        if ready:
            yield ready
        for job in jobs:
            yield from self._move(HOST, "prepare", job, job.bytes_in)
            yield from self._move(self.channel, "load", job, job.bytes_in)
            yield from self._hold(array, "compute", job, self._array_seconds(job))
            if job.bytes_shown:
                yield from self._move(FAST_IO, "show", job, job.bytes_shown)
                yield from self._hold(DISPLAY, "show", job, self.frame_seconds)
            yield from self._move(self.channel, "read back", job, job.bytes_out)
            yield from self._move(HOST, "store", job, job.bytes_out)

    def _array_seconds(self, job: Job) -> float:
        """Computing, and the cycles that the job's transfers take from the array."""
        cycles, fast_bytes = job.cycles, job.bytes_shown
        if self.channel == LINK:
            cycles += job.io_cycles
        else:
            fast_bytes += job.bytes_in + job.bytes_out
        stolen = self.machine.fast_io_steal * fast_bytes / self.rates[FAST_IO]
        return cycles / self.machine.clock_hz + stolen

    def _move(self, resource: str, activity: str, job: Job, size: int) -> Steps:
        return self._hold(resource, activity, job, size / self.rates[resource])

    def _hold(self, resource: str, activity: str, job: Job, seconds: float) -> Steps:
        if not seconds:
            return
        with self.resources[resource].request() as turn:
            yield turn
            now = self.clock.now
            self.spans.append(Span(resource, activity, job.name, now, now + seconds))
            yield self.clock.timeout(seconds)
