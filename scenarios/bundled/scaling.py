"""One reconstruction, counted on ever larger grids. No data move, so any size is quick."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

import dapsim as dap
from dapsim.algorithms.em.reconstruct import estimate
from dapsim.algorithms.method import (
    ITERATIONS,
    Method,
    Precision,
    Subsets,
)
from dapsim.machine import Mapping
from dapsim.profile import Profile
from dapsim.scenarios.scenario import Outcome, Row, regrid
from dapsim.scenarios.simulation import Scan

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Settings(Scan):
    """A `grid` or a `mapping`, if one is given, takes the place of its list."""

    engine: Literal["count"] = "count"
    grids: tuple[str, ...] = Field(("16", "32", "64"), min_length=1, max_length=256)
    mappings: tuple[Mapping, ...] = Field(("crinkle", "sheet"), min_length=1, max_length=2)
    penalty: str = "good"
    iterations: Annotated[int, ITERATIONS] = 20
    subsets: Subsets = Method.subsets
    precision: Precision = Method.precision


def run(settings: Settings) -> Outcome:
    system, base = settings.system(), settings.model_copy(update={"grid": None}).load_machine()
    machines = [
        regrid(base, grid) for grid in ([settings.grid] if settings.grid else settings.grids)
    ]
    mappings = [settings.mapping] if "mapping" in settings.model_fields_set else settings.mappings
    given = settings.model_dump(include={"penalty", "iterations", "subsets", "precision"})
    method = Method(**given, weight=None if settings.penalty == "none" else 1)  # any costs the same

    def count(machine: dap.Machine, mapping: Mapping) -> dap.Ledger:
        ledger = estimate(system, method, machine=machine, mapping=mapping).ledger
        assert ledger
        return ledger

    alone = count(regrid(base, "1"), "crinkle").cycles
    rows: list[Row] = []
    for mapping in mappings:
        for machine in machines:
            ledger, pes = count(machine, mapping), machine.rows * machine.cols
            case = {"mapping": mapping, "pes": pes}
            rows.append(
                case | Profile(ledger).figures | {"efficiency": alone / pes / ledger.cycles}
            )
    return Outcome(
        rows,
        keys=("mapping", "pes"),
        figures={"scaling": lambda: _figure(settings, rows)},
        ledger=count(settings.load_machine(), mappings[0]),
    )


def _figure(settings: Settings, rows: list[Row]) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, axes = pictures.figure(2, 2, size=(8.4, 6.4), sharex=True)
    panels = {
        "machine_seconds": (f"time for {settings.iterations} iterations (s)", 1),
        "efficiency": ("efficiency against one PE (%)", 100),
        "communication_share": ("cycles spent on communication (%)", 100),
        "memory_bits_per_pe": ("memory (bits per PE)", 1),
    }
    rows = sorted(rows, key=lambda row: row["pes"])
    for panel, (column, (label, scale)) in zip(axes.flat, panels.items(), strict=True):
        for mapping, style in (("crinkle", "o-"), ("sheet", "s--")):
            points = [(r["pes"], r[column] * scale) for r in rows if r["mapping"] == mapping]
            if points:
                panel.plot(*zip(*points, strict=True), style, markersize=4, label=mapping)
        panel.set_xscale("log", base=2)
        panel.set(ylabel=label, **({"yscale": "log"} if scale == 1 else {"ylim": (0, 102)}))
    guide = {"color": "gray", "linestyle": ":"}
    counts = sorted({row["pes"] for row in rows})
    work = rows[0]["machine_seconds"] * rows[0]["efficiency"] * rows[0]["pes"]
    axes[0, 0].plot(counts, [work / pes for pes in counts], label="perfect scaling", **guide)
    axes[1, 1].axhline(settings.load_machine().memory_bits, label="the machine's memory", **guide)
    axes[0, 0].legend()
    axes[1, 1].legend()
    for panel in axes[1]:
        panel.set_xticks(counts[:: len(counts) // 8 + 1], minor=False)
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.tick_params("x", labelsize=8)
        panel.set_xlabel("PEs")
    size = settings.size
    figure.suptitle(f"{pictures.literal(settings.title)}: {size}x{size}, {settings.views} views")
    return figure
