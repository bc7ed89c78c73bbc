"""report.html: one page that needs no network and no other file. It draws without matplotlib."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray

from dapsim import display
from dapsim.profile import Profile
from dapsim.scenarios.film import Frame, Recording, thumbnail, total_ledger
from dapsim.scenarios.output import Output, plain, release
from dapsim.timeline import Job, Timeline, simulate

MAX_ROWS = 500
MAX_RUNS = 24
CURVE_POINTS = 600


class Curve(NamedTuple):
    """A line chart over iterations. Heights run from 0 at the bottom to 1 at the top."""

    label: str
    iterations: int
    points: list[tuple[int, float]]
    ticks: list[tuple[str, float]]


class Shown(NamedTuple):
    """One run, ready for the page."""

    label: str
    facts: Mapping[str, Any]
    frames: Sequence[Frame]
    grays: tuple[float, float]
    curves: Sequence[Curve]
    checked: bool


def write_report(
    output: Output,
    title: str,
    runs: Mapping[str, Recording] | None = None,
    *,
    profile: Profile | None = None,
    **parts: Any,
) -> None:
    """Add report.html and, where cycles were spent, profile.json. `parts` go to `report_page`."""
    with output.optional("report.html"):
        output.text("report.html", report_page(title, runs, profile=profile, **parts))
    if profile is None and (ledger := total_ledger((runs or {}).values())):
        profile = Profile(ledger)
    if profile:
        output.json("profile.json", profile.to_dict())


def report_page(
    title: str,
    runs: Mapping[str, Recording] | None = None,
    *,
    description: str = "",
    settings: Mapping[str, Any] | None = None,
    tables: Mapping[str, display.Rows] | None = None,
    figures: Mapping[str, bytes] | None = None,
    profile: Profile | None = None,
    timeline: Timeline | None = None,
) -> str:
    """The page for some runs, tables and PNG figures.

    It shows `profile`, or else each run's. Without a `timeline`, that work runs job after job.
    """
    shown = list((runs or {}).items())[:MAX_RUNS]
    profiles = (
        {title: profile}
        if profile
        else {label: Profile(run.result.ledger) for label, run in shown if run.result.ledger}
    )
    machines = {each.ledger.machine for each in profiles.values()}
    if timeline is None and len(machines) == 1:
        jobs = [Job.of(each.ledger, label) for label, each in profiles.items()]
        timeline = simulate(jobs, *machines, buffers=1)
    folders = [Path(__file__).parent, Path(display.__file__).parent]
    templates = display.templates().overlay(loader=jinja2.FileSystemLoader(folders))
    return templates.get_template("report.jinja").render(
        title=title,
        description=description,
        release=release(),
        settings=plain(settings or {}),
        tables={name: rows for name, rows in (tables or {}).items() if rows},
        max_rows=MAX_ROWS,
        figures=figures or {},
        runs=[_shown(label, run) for label, run in shown],
        hidden_runs=len(runs or {}) - len(shown),
        profiles=profiles,
        timeline=timeline,
    )


def _shown(label: str, run: Recording) -> Shown:
    result = run.result
    frames = [frame for frame in run.frames if frame.iteration < result.iterations]
    frames.append(Frame(result.iterations, thumbnail(result.image)))
    if run.view:
        frames = [Frame(iteration, run.view(image)) for iteration, image in frames]
    grays = display.gray_range(frames[-1].image, from_zero=not run.view)
    objective = np.asarray(result.objective, float)
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = np.log10(abs(np.diff(objective, prepend=np.nan)))
    curves = [_curve("objective", objective), _curve("size of its change", steps, log=True)]
    checked = result.check_error is not None
    return Shown(label, result.facts, frames, grays, [*filter(None, curves)], checked)


def _curve(label: str, values: NDArray[Any], log: bool = False) -> Curve | None:
    known = np.flatnonzero(np.isfinite(values))
    if not known.size or (low := values[known].min()) == (high := values[known].max()):
        return None
    if log:
        low, high = np.floor(low), np.ceil(high)
    marks = [mark for mark in display.ticks(low, high) if not log or mark == round(mark)]
    kept = known[np.unique(np.geomspace(1, known.size, CURVE_POINTS).round().astype(int)) - 1]
    return Curve(
        label,
        len(values),
        [(int(k) + 1, float((values[k] - low) / (high - low))) for k in kept],
        [
            (f"{10**mark:g}" if log else f"{mark:.7g}", (mark - low) / (high - low))
            for mark in marks
        ],
    )
