"""The stages of `dapsim reconstruct`: solve, write the files, and say what happened."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.result import Result
from dapsim.profile import Profile
from dapsim.scenarios.cli.shared import terminal
from dapsim.scenarios.cli.shared.inputs import Scan
from dapsim.scenarios.cli.shared.options import MachineOptions
from dapsim.scenarios.files import Header, write_image
from dapsim.scenarios.film import Film, Recording
from dapsim.scenarios.output import Output, result_keys
from dapsim.scenarios.volume import reconstruct_volume
from dapsim.timeline import Job, Timeline, simulate

UNITS = "counts per pixel and view"
ENDINGS = {
    "converged": "converged",
    "iterations": "as asked",
    "limit": "the limit, before converging",
    "interrupted": "interrupted: the image is the latest",
}


@dataclass(frozen=True)
class Solved:
    result: Result
    filmed: dict[str, Recording]  # the slice whose iterations the report steps through
    slices: dict[int, Result] = field(default_factory=dict)
    timeline: Timeline | None = None


def solve(scan: Scan, method: Method, hardware: MachineOptions, quiet: bool) -> Solved:
    if scan.chosen is None:
        return _solve_volume(scan, method, hardware, quiet)
    problem = scan.volume[scan.chosen]
    if (initial := scan.volume.by_slice("initial image", method.initial)) is not None:
        method = replace(method, initial=initial[scan.chosen])
    with terminal.progress("iterations", method.iterations, quiet) as advance:
        film = Film(then=lambda _: advance())
        result = reconstruct(
            problem,
            method,
            array=hardware.array(),
            solver=hardware.solver,
            check=hardware.check,
            callback=film,
        )
    return Solved(result, {"image": Recording(result, film.frames)})


def _solve_volume(scan: Scan, method: Method, hardware: MachineOptions, quiet: bool) -> Solved:
    film, busiest = Film(), int(scan.volume.counts.sum(axis=(0, 2)).argmax())
    with terminal.progress("slices", len(scan.volume), quiet) as advance:
        done = reconstruct_volume(
            scan.volume,
            method,
            new_array=hardware.array,
            solver=hardware.solver,
            check=hardware.check,
            callback=lambda k, step: film(step) if k == busiest else None,
            finished=lambda _: advance(),
        )
    filmed = {
        f"slice {k}": Recording(r, film.frames) for k, r in done.slices.items() if k == busiest
    }
    jobs = [Job.of(r.ledger, f"slice {k}") for k, r in done.slices.items() if r.ledger]
    timeline = simulate(jobs, done.whole.ledger.machine, buffers=2) if done.whole.ledger else None
    return Solved(done.whole, filmed, done.slices, timeline)


def write(
    output: Output, scan: Scan, solved: Solved, settings: dict[str, Any], formats: list[str]
) -> dict[str, Any]:
    from dapsim.scenarios.figures import pictures
    from dapsim.scenarios.report import write_report

    result, timeline, pixel_size = solved.result, solved.timeline, scan.header.pixel_size
    header = Header(pixel_size=pixel_size, slice_spacing=scan.header.slice_spacing, units=UNITS)
    write_image(output, "image", result.image, header, formats)
    title = Path(settings["sinogram"]).name
    if settings["slice"] is not None:
        title += f", slice {scan.chosen}"
    caption = f"{title}\n{describe(result.method)}"
    white = pictures.white_point(result.image)
    drawn = {"image": pictures.images(result.image, caption, UNITS, pixel_size, vmin=0, vmax=white)}
    if result.lines is not None:
        output.array("lines.npy", result.lines)
        edges = result.lines.max(axis=-3)
        drawn["edges"] = pictures.images(edges, caption, "edge", pixel_size, vmin=0, vmax=1)
    pngs = {name: pictures.png(figure) for name, figure in drawn.items()}
    for name, png in pngs.items():
        output.path(f"{name}.png").write_bytes(png)
    if timeline:
        output.figure("timeline.png", timeline.plot())
        output.json("trace.json", timeline.chrome_trace())
    write_report(
        output,
        title,
        solved.filmed,
        description=scan.describe().replace("\n", "; "),
        settings={name: value for name, value in settings.items() if value is not None},
        figures={name: png for name, png in pngs.items() if solved.slices or name != "image"},
        profile=Profile(result.ledger) if result.ledger else None,
        timeline=timeline,
    )
    slices = [{"slice": k, **result_keys(part)} for k, part in solved.slices.items()]
    return output.finish(
        settings,
        notes=[*scan.header.notes, *result.notes],
        units=UNITS,
        **result_keys(result),
        objective=result.objective,
        betas=result.betas,
        colors=result.colors,
        proven_minimal=result.proven_minimal,
        timeline=timeline and timeline.to_dict(),
        slices=slices or None,
    )


def describe(method: Method) -> str:
    settings = method.settings()
    parts = ["ML-EM" if method.penalty == "none" else f"{settings['penalty']} penalty"]
    for name in ("weight", "delta", "break_cost"):
        if settings.get(name):
            parts.append(f"{name.replace('_', ' ')} {settings[name]:.4g}")
    if "anneal" in settings:
        parts.append("quenched" if method.anneal == "quench" else f"{method.anneal} annealing")
    return ", ".join(parts + [f"{method.subsets} subsets"] * (method.subsets > 1))


def summary(scan: Scan, solved: Solved) -> dict[str, object]:
    result, timeline = solved.result, solved.timeline
    fewest = min((part.iterations for part in solved.slices.values()), default=result.iterations)
    span = f"{fewest:,} to " * (fewest < result.iterations) + f"{result.iterations:,}"
    rows: dict[str, object] = {
        "data": "\n".join([scan.describe(), *scan.header.notes]),
        "method": "\n".join([describe(result.method), *result.notes]),
        "iterations": f"{span} ({ENDINGS[result.stop_reason]})",
    }
    if missing := np.isnan(result.image).all(axis=(-2, -1)).sum():
        rows["not begun"] = f"{missing} slices, which are NaN in the image"
    rows |= terminal.cost_rows(result.ledger, result.cycles_per_iteration)
    if timeline:
        makespan = terminal.duration(timeline.makespan)
        rows["with transfers"] = f"{makespan} (the bottleneck is the {timeline.bottleneck})"
    return rows | terminal.check_row(result.check_error)
