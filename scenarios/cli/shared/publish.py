"""Writes an estimate's files and prints its summary, for every command that solves for an image."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from dapsim.algorithms.method import Method
from dapsim.algorithms.result import Result
from dapsim.errors import InputError
from dapsim.profile import Profile
from dapsim.scenarios.cli.shared import terminal
from dapsim.scenarios.figures.sections import Body
from dapsim.scenarios.files import Header, write_image
from dapsim.scenarios.film import Recording
from dapsim.scenarios.output import Output, result_keys, uninterrupted
from dapsim.timeline import Timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The facts of a result that other rows of the summary give in their own way.
_SAID_ELSEWHERE = {
    *("penalty", "weight", "break_cost", "notes"),
    *("iterations", "stop reason", "cycles per iteration", "colours"),
}
_SCHEDULES = {"fast": "fast schedule", "shared": "shared E-step", "per-color": "E-step per colour"}


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A solver's result, and all that a command has to say about it."""

    title: str
    result: Result
    data: str  # what was read
    header: Header  # of the image, with its units and the notes from reading the data
    settings: Mapping[str, Any]
    filmed: Mapping[str, Recording]
    figures: Mapping[str, Callable[[], Figure]]  # each becomes NAME.png; a volume's own is added
    attenuation: NDArray[Any] | None = None  # [slice, row, col], to be shown over a volume
    timeline: Timeline | None = None
    fewest_iterations: int | None = None  # of any slice
    keys: Mapping[str, Any] = field(default_factory=dict)  # more entries for result.json
    rows: Mapping[str, object] = field(default_factory=dict)  # and for the summary

    @property
    def body(self) -> Body | None:
        image = self.result.image
        return Body(image, self.header.spacings, self.attenuation) if image.ndim == 3 else None


def publish(output: Output, estimate: Estimate, formats: list[str], quiet: bool) -> dict[str, Any]:
    """Give what result.json holds or, once an interrupted run is saved, pass its Ctrl-C on."""
    with uninterrupted():
        record = _write(output, estimate, formats)
    if not quiet:
        terminal.summarize(_summary(estimate) | {"results": output.folder})
    if estimate.result.stop_reason == "interrupted":
        raise KeyboardInterrupt
    if failed := [name for name in formats if f"the image as {name}" in output.not_written]:
        raise InputError(f"--format {failed[0]} failed: the image is {output.folder / 'image.npy'}")
    return record


def _write(output: Output, estimate: Estimate, formats: list[str]) -> dict[str, Any]:
    result, timeline = estimate.result, estimate.timeline
    write_image(output, "image", result.image, estimate.header)
    for name in formats:
        with output.optional(f"the image as {name}"):
            write_image(output, "image", result.image, estimate.header, [name])
    if result.lines is not None:
        output.array("lines.npy", result.lines)
    if timeline:
        output.json("trace.json", timeline.chrome_trace())
        output.figure("timeline.png", timeline.plot)
    # The page draws a volume, and an image that was filmed, for itself.
    redrawn = {name: draw for name, draw in estimate.figures.items() if name in estimate.filmed}
    if body := estimate.body:
        redrawn["image"] = lambda: _views(estimate, body)
    for name, draw in redrawn.items():
        output.figure(f"{name}.png", draw)
    pngs = output.figures({k: draw for k, draw in estimate.figures.items() if k not in redrawn})
    with output.optional("report.html"):
        _write_report(output, estimate, pngs)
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


def _views(estimate: Estimate, body: Body) -> Figure:
    from dapsim.scenarios.figures.volume_picture import volume_views

    caption = f"{estimate.title}\n{describe(estimate.result.method)}"
    return volume_views(body, caption, estimate.header.units or "")


def _write_report(output: Output, estimate: Estimate, pngs: Mapping[str, list[bytes]]) -> None:
    from dapsim.scenarios.report import write_report

    write_report(
        output,
        estimate.title,
        estimate.filmed,
        summary=_summary(estimate),
        whole=estimate.result,
        body=estimate.body,
        settings=estimate.settings,
        figures=pngs,
        profile=Profile(estimate.result.ledger) if estimate.result.ledger else None,
        timeline=estimate.timeline,
    )


def _summary(estimate: Estimate) -> dict[str, object]:
    result, timeline, fewest = estimate.result, estimate.timeline, estimate.fewest_iterations
    span = "" if fewest in (None, result.iterations) else f"{fewest:,} to "
    passes = f", in {result.passes:,} passes over the data" if result.passes else ""
    rows: dict[str, object] = {
        "data": "\n".join([estimate.data, *estimate.header.notes]),
        "method": "\n".join([describe(result.method), *result.notes]),
        "iterations": f"{span}{result.iterations:,}{passes} ({result.ending})",
        **{name: fact for name, fact in result.facts.items() if name not in _SAID_ELSEWHERE},
        **estimate.rows,
        **terminal.cost_rows(result.ledger, result.cycles_per_iteration),
    }
    if memory := rows.get("memory per PE"):  # the method's notes name a machine that fits
        rows["memory per PE"] = str(memory).partition("\n")[0]
    if timeline:
        makespan = terminal.duration(timeline.makespan)
        rows["with transfers"] = f"{makespan} (the bottleneck is the {timeline.bottleneck})"
    if fewest is not None and result.verdict:
        rows["cross-check"] = f"{result.verdict}, in the worst slice"
    return rows


def describe(method: Method) -> str:
    settings = method.settings()
    parts = ["ML-EM" if method.penalty == "none" else f"{settings['penalty']} penalty"]
    for name in ("weight", "delta", "break_cost"):
        if settings.get(name):
            parts.append(f"{name.replace('_', ' ')} {settings[name]:.4g}")
    if "anneal" in settings:
        parts.append("quenched" if method.anneal == "quench" else f"{method.anneal} annealing")
    if method.schedule:
        parts.append(_SCHEDULES[method.schedule])
    return ", ".join(parts + [f"{method.subsets} subsets"] * method.has_subsets)
