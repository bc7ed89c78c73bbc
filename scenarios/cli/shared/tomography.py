"""The stages of `dapsim reconstruct`: solve, and say what happened."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dapsim.algorithms.em.reconstruct import checked_method, reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Image
from dapsim.algorithms.result import Result
from dapsim.scenarios.cli.shared import fit_check, terminal
from dapsim.scenarios.cli.shared.inputs import Scan
from dapsim.scenarios.cli.shared.options import MachineOptions
from dapsim.scenarios.cli.shared.publish import Estimate, describe
from dapsim.scenarios.files import Header
from dapsim.scenarios.film import Film, Recording
from dapsim.scenarios.output import result_keys
from dapsim.scenarios.volume import SliceError, reconstruct_volume
from dapsim.timeline import Job, Timeline, simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

UNITS = "counts per pixel and view"


@dataclass(frozen=True)
class Solved:
    result: Result
    filmed: dict[str, Recording]  # the slice whose iterations the report steps through
    slices: dict[int, Result] = field(default_factory=dict)
    timeline: Timeline | None = None


def solve(
    scan: Scan, method: Method, hardware: MachineOptions, defaulted: Set[str], quiet: bool
) -> Solved:
    """Bad values are refused first, and then a wrong value among the `defaulted` settings."""
    volume = scan.volume
    if scan.chosen is None:
        volume.check(method)
        fit_check.refuse_wrong_default(scan, defaulted)
        return _solve_volume(scan, method, hardware, quiet)
    problem = volume.solvable()[scan.chosen]
    method = checked_method(volume.method_for(scan.chosen, method), problem)
    fit_check.refuse_wrong_default(scan, defaulted)
    with terminal.progress("iterations", method.iterations, quiet) as advance:
        film = Film(then=lambda _: advance())
        result = reconstruct(
            problem,
            method,
            array=hardware.array(),
            solver=hardware.solver,
            check=hardware.check,
            callback=film,
            check_geometry=False,  # the whole volume has been judged
        ).diagnosed(volume.diagnosis)
    return Solved(result, {"image": Recording(result, film.frames)})


def _solve_volume(scan: Scan, method: Method, hardware: MachineOptions, quiet: bool) -> Solved:
    film, busiest = Film(), int(scan.volume.counts.sum(axis=(0, 2)).argmax())
    with terminal.progress("slices", len(scan.volume), quiet) as advance:
        try:
            done = reconstruct_volume(
                scan.volume,
                method,
                new_array=hardware.array,
                solver=hardware.solver,
                check=hardware.check,
                callback=lambda k, step: film(step) if k == busiest else None,
                finished=lambda _: advance(),
            )
        except SliceError as error:
            done = error.partial
    filmed = {
        f"slice {k}": Recording(r, film.frames) for k, r in done.slices.items() if k == busiest
    }
    jobs = [Job.of(r.ledger, f"slice {k}") for k, r in done.slices.items() if r.ledger]
    timeline = simulate(jobs, done.whole.ledger.machine, buffers=2) if done.whole.ledger else None
    return Solved(done.whole, filmed, done.slices, timeline)


def described(scan: Scan, solved: Solved, settings: dict[str, Any]) -> Estimate:
    from dapsim.scenarios.figures import pictures

    result, pixel_size = solved.result, scan.header.pixel_size
    title = Path(settings["sinogram"]).name
    if settings["slice"] is not None:
        title += f", slice {scan.chosen}"
    caption = f"{title}\n{describe(result.method)}"

    def drawing(values: Image, label: str, white: float) -> Callable[[], Figure]:
        return lambda: pictures.images(values, caption, label, pixel_size, vmin=0, vmax=white)

    figures = {"image": drawing(result.image, UNITS, pictures.white_point(result.image))}
    if result.lines is not None:
        figures["edges"] = drawing(result.lines.max(axis=-3), "edge", 1)
    missing = np.isnan(result.image).all(axis=(-2, -1)).sum()
    slices = [
        {"slice": k, **result_keys(part), "fit": fit_check.keys(part.fit, settings["axes"])}
        for k, part in solved.slices.items()
    ]
    fit = fit_check.keys(result.fit, settings["axes"])
    return Estimate(
        title=title,
        result=result,
        data=scan.describe(),
        header=Header(
            pixel_size=pixel_size,
            slice_spacing=scan.header.slice_spacing,
            units=UNITS,
            notes=scan.header.notes,
        ),
        settings=settings,
        filmed=solved.filmed,
        figures=figures,
        timeline=solved.timeline,
        fewest_iterations=min((part.iterations for part in solved.slices.values()), default=None),
        keys={"fit": fit, "failure": result.failure, "slices": slices or None},
        rows={"missing": missing and f"{missing} of the slices, which are NaN in the image"},
    )
