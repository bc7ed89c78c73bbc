"""report.html: one page that needs no network and no other file. It draws without matplotlib."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from dapsim import display
from dapsim.algorithms.result import AGREEMENT, Result
from dapsim.analysis.comparison import Comparison
from dapsim.profile import Profile
from dapsim.scenarios.figures.sections import Body
from dapsim.scenarios.film import Frame, Recording, total_ledger
from dapsim.scenarios.output import Output, plain, release
from dapsim.scenarios.report.curves import Curve, objective_curves
from dapsim.scenarios.report.viewer import Viewer
from dapsim.timeline import Job, Timeline, simulate

MAX_ROWS = 500
MAX_RUNS = 24
# A figure's text is 9 points. These scales, in pixels an inch, show it at 13 and at 11 pixels.
USUAL_SCALE, LEAST_SCALE = 104, 88


class Shown(NamedTuple):
    """One run, ready for the page."""

    label: str
    facts: Mapping[str, Any]
    frames: Sequence[Frame]
    scale: display.Scale
    shrunk: bool
    curves: Sequence[Curve]


class Picture(NamedTuple):
    """A PNG and its size on the page, in pixels."""

    png: bytes
    width: int
    height: int
    least_width: int  # at which its text can be read


def write_report(
    output: Output,
    title: str,
    runs: Mapping[str, Recording] | None = None,
    *,
    profile: Profile | None = None,
    **parts: Any,
) -> None:
    """Add report.html and, where cycles were spent, profile.json. `parts` go to `report_page`."""
    if failed := [f"{name}: {cause}" for name, cause in output.not_written.items()]:
        parts["summary"] = {**parts.get("summary", {}), "not written": failed}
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
    figures: Mapping[str, bytes | Sequence[bytes]] | None = None,
    summary: Mapping[str, object] | None = None,
    whole: Result | None = None,
    body: Body | None = None,
    profile: Profile | None = None,
    timeline: Timeline | None = None,
    comparison: Comparison | None = None,
) -> str:
    """The page for some runs, tables and PNG figures.

    A figure may be a pair, of which the second is for narrow windows. `summary` is what the
    terminal printed. Where the runs are only views of one result, such as a slice of a volume,
    `whole` is that result, and the page gives no facts but the summary's. `body` gives a volume's
    voxels their proportions, and any attenuation map to show over them.

    It shows `profile`, or else each run's. Without a `timeline`, that work runs job after job.
    A `comparison` is shown with the profiles of its two runs.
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
    if comparison:
        profiles |= {"A": comparison.a, "B": comparison.b}
    results = [whole] if whole else [run.result for _, run in shown]
    if whole and whole.image.ndim == 3:
        body = body or Body(whole.image)
    folders = [Path(__file__).parent, Path(display.__file__).parent]
    templates = display.templates().overlay(loader=jinja2.FileSystemLoader(folders))
    page = templates.get_template("report.jinja").render(
        title=title,
        description=description,
        release=release(),
        settings=plain(settings or {}),
        tables={name: _untitled(rows, title) for name, rows in (tables or {}).items() if rows},
        max_rows=MAX_ROWS,
        figures={name: _pictures(pngs) for name, pngs in (figures or {}).items()},
        summary={label: text for label, text in (summary or {}).items() if text},
        warnings=_warnings(
            {"": whole} if whole else {k: r.result for k, r in (runs or {}).items()}
        ),
        volume=Viewer.of(body) if body else None,
        runs=[_shown(label, run, whole) for label, run in shown],
        unchecked=all(result.ledger and result.check_error is None for result in results),
        hidden_runs=len(runs or {}) - len(shown),
        profiles=profiles,
        timeline=timeline,
        comparison=comparison,
    )
    return display.readable(page)


def _untitled(rows: display.Rows, title: str) -> display.Rows:
    """A table without a column that only repeats the page's title."""
    if any(row.get("title") != title for row in rows):
        return rows
    return [{name: value for name, value in row.items() if name != "title"} for row in rows]


def _warnings(results: Mapping[str, Result]) -> list[str]:
    """What a reader must know before trusting the pictures, with the runs that it applies to."""
    labels: dict[str, list[str]] = {}
    for label, result in results.items():
        for text in _doubts(result):
            labels.setdefault(text, []).append(label)
    return [
        f"{text[0].upper()}{text[1:]}{f' ({display.cell(runs)})' if any(runs) else ''}."
        for text, runs in labels.items()
    ]


def _doubts(result: Result) -> Iterator[str]:
    if result.stop_reason in ("stalled", "limit", "interrupted"):
        yield result.ending
    if result.fit and result.fit.bad:
        yield str(result.fit.geometry)
    if not (result.check_error or 0) <= AGREEMENT[result.method.precision]:
        yield str(result.verdict)


def _pictures(pngs: bytes | Sequence[bytes]) -> list[Picture]:
    found = []
    for png in [pngs] if isinstance(pngs, bytes) else pngs:
        with Image.open(io.BytesIO(png)) as image:
            across, down = np.divide(image.size, image.info.get("dpi", USUAL_SCALE))
        sizes = (across * USUAL_SCALE, down * USUAL_SCALE, across * LEAST_SCALE)
        found.append(Picture(png, *map(round, sizes)))
    return found


def _shown(label: str, run: Recording, whole: Result | None) -> Shown:
    result = run.result
    frames = [frame for frame in run.frames if frame.iteration < result.iterations]
    image = result.image
    if image.ndim == 3:
        filmed = next((frame.slice for frame in frames), None)
        image = image[filmed := display.busiest(image) if filmed is None else filmed]
        label = f"{label}, slice {filmed}"
    last = display.thumbnail(image)
    frames.append(Frame(result.iterations, last))
    if run.view:
        frames = [Frame(frame.iteration, run.view(frame.image)) for frame in frames]
    return Shown(
        f"{label} alone" if whole and whole.image.ndim > result.image.ndim else label,
        {} if whole else {name.replace("_", " "): fact for name, fact in result.facts.items()},
        frames,
        display.Scale.of(frames[-1].image, from_zero=not run.view),
        last.shape != image.shape,
        objective_curves(result.objective),
    )
