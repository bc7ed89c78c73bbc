"""Writes an estimate's files and prints its summary, for every command that solves for an image."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dapsim.algorithms.method import Method
from dapsim.algorithms.result import Result
from dapsim.profile import Profile
from dapsim.scenarios.cli.shared import terminal
from dapsim.scenarios.files import Header, write_image
from dapsim.scenarios.film import Recording
from dapsim.scenarios.output import Output, result_keys, uninterrupted
from dapsim.timeline import Timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ENDINGS = {
    "converged": "converged",
    "iterations": "as asked",
    "limit": "the limit, before converging",
    "interrupted": "interrupted: the image is the latest",
}


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A solver's result, and all that a command has to say about it."""

    title: str
    result: Result
    data: str  # what was read
    header: Header  # of the image, with its units and the notes from reading the data
    settings: Mapping[str, Any]
    filmed: Mapping[str, Recording]
    figures: Mapping[str, Callable[[], Figure]]  # each becomes NAME.png
    timeline: Timeline | None = None
    fewest_iterations: int | None = None  # of any slice
    keys: Mapping[str, Any] = field(default_factory=dict)  # more entries for result.json
    rows: Mapping[str, object] = field(default_factory=dict)  # and for the summary


def publish(output: Output, estimate: Estimate, formats: list[str], quiet: bool) -> dict[str, Any]:
    """Give what result.json holds or, once an interrupted run is saved, pass its Ctrl-C on."""
    with uninterrupted():
        record = _write(output, estimate, formats)
    if not quiet:
        terminal.summarize(_summary(estimate) | {"results": output.folder})
    if estimate.result.stop_reason == "interrupted":
        raise KeyboardInterrupt
    return record


def _write(output: Output, estimate: Estimate, formats: list[str]) -> dict[str, Any]:
    from dapsim.scenarios.report import write_report

    result, timeline = estimate.result, estimate.timeline
    write_image(output, "image", result.image, estimate.header, formats)
    if result.lines is not None:
        output.array("lines.npy", result.lines)
    pngs = output.figures(estimate.figures)
    if timeline:
        output.figure("timeline.png", timeline.plot)
        output.json("trace.json", timeline.chrome_trace())
    write_report(
        output,
        estimate.title,
        estimate.filmed,
        description=estimate.data.replace("\n", "; "),
        settings={name: value for name, value in estimate.settings.items() if value is not None},
        figures={name: png for name, png in pngs.items() if name not in estimate.filmed},
        profile=Profile(result.ledger) if result.ledger else None,
        timeline=timeline,
    )
    return output.finish(
        estimate.settings,
        notes=[*estimate.header.notes, *result.notes],
        units=estimate.header.units,
        **result_keys(result),
        objective=result.objective,
        betas=result.betas,
        colors=result.colors,
        proven_minimal=result.proven_minimal,
        timeline=timeline and timeline.to_dict(),
        **estimate.keys,
    )


def _summary(estimate: Estimate) -> dict[str, object]:
    result, timeline, fewest = estimate.result, estimate.timeline, estimate.fewest_iterations
    span = "" if fewest in (None, result.iterations) else f"{fewest:,} to "
    rows: dict[str, object] = {
        "data": "\n".join([estimate.data, *estimate.header.notes]),
        "method": "\n".join([describe(result.method), *result.notes]),
        "iterations": f"{span}{result.iterations:,} ({ENDINGS[result.stop_reason]})",
        **estimate.rows,
        **terminal.cost_rows(result.ledger, result.cycles_per_iteration),
    }
    if timeline:
        makespan = terminal.duration(timeline.makespan)
        rows["with transfers"] = f"{makespan} (the bottleneck is the {timeline.bottleneck})"
    return rows | terminal.check_row(result.check_error)


def describe(method: Method) -> str:
    settings = method.settings()
    parts = ["ML-EM" if method.penalty == "none" else f"{settings['penalty']} penalty"]
    for name in ("weight", "delta", "break_cost"):
        if settings.get(name):
            parts.append(f"{name.replace('_', ' ')} {settings[name]:.4g}")
    if "anneal" in settings:
        parts.append("quenched" if method.anneal == "quench" else f"{method.anneal} annealing")
    return ", ".join(parts + [f"{method.subsets} subsets"] * (method.subsets > 1))
