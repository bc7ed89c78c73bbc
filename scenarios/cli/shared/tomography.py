"""The stages of `dapsim reconstruct`: solve, and say what happened."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dapsim.algorithms.em.reconstruct import checked_method, reconstruct
from dapsim.algorithms.em.schedule import with_schedule
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Image
from dapsim.algorithms.result import Result
from dapsim.errors import MemoryFullError
from dapsim.scenarios.cli.shared import fit_check, terminal
from dapsim.scenarios.cli.shared.inputs import Scan, stand_in
from dapsim.scenarios.cli.shared.options import MachineOptions
from dapsim.scenarios.cli.shared.publish import Estimate, describe
from dapsim.scenarios.film import Film, Recording
from dapsim.scenarios.output import result_keys
from dapsim.scenarios.volume import SliceError, estimate_volume, reconstruct_volume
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
    try:
        return _solve(scan, method, hardware, defaulted, quiet)
    except MemoryFullError:
        # The array knows only what had been asked of it so far, so count the whole run.
        method = with_schedule(method, scan.volume.camera)
        needs = estimate_volume(
            stand_in(scan, attenuated=False),
            replace(method, iterations=4, initial=None),
            hardware.array().machine,
            hardware.mapping,
            independent_slices=scan.settings["independent_slices"],
        ).ledger
        if not needs or needs.fits:
            raise
        holder = "".join(f"--machine {name}, or " for name in needs.presets_that_fit()[:1])
        raise MemoryFullError(
            f"this does not fit in {needs.machine.name}: it needs {needs.memory.bits:,} bits per "
            f"PE, of {needs.machine.memory_bits:,}. Use {holder}no --machine, which allows any size"
            + (". --schedule shared needs less" if method.schedule == "fast" else "")
        ) from None


def _solve(
    scan: Scan, method: Method, hardware: MachineOptions, defaulted: Set[str], quiet: bool
) -> Solved:
    volume = scan.volume
    if scan.chosen is not None:
        problem, method = volume.solvable()[scan.chosen], volume.method_for(scan.chosen, method)
    else:
        volume.check(method)  # to name the slice that has a bad value
        if scan.settings["independent_slices"]:
            fit_check.refuse_wrong_default(scan, defaulted)
            return _solve_slices(scan, method, hardware, quiet)
        problem, method = volume.problem(), volume.method_for_whole(method)
    method = checked_method(method, problem)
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
    timeline = None
    if scan.chosen is None and result.ledger:
        timeline = simulate([Job.of(result.ledger, "volume")], result.ledger.machine)
    return Solved(result, {"image": Recording(result, film.frames)}, timeline=timeline)


def _solve_slices(scan: Scan, method: Method, hardware: MachineOptions, quiet: bool) -> Solved:
    film, busiest = Film(), int(scan.volume.counts.sum(axis=(0, 2)).argmax())
    with terminal.progress("slices", len(scan.volume), quiet) as advance:
        try:
            done = reconstruct_volume(
                scan.volume,
                method,
                independent_slices=True,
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

    figures = {}
    if result.image.ndim == 2:  # a volume's three views are drawn when it is published
        figures["image"] = drawing(result.image, UNITS, pictures.white_point(result.image))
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
        header=scan.image_header(UNITS),
        attenuation=scan.volume.attenuation,
        settings=settings,
        filmed=solved.filmed,
        figures=figures,
        timeline=solved.timeline,
        fewest_iterations=min((part.iterations for part in solved.slices.values()), default=None),
        keys={"fit": fit, "failure": result.failure, "slices": slices or None},
        rows={"missing": missing and f"{missing} of the slices, which are NaN in the image"},
    )
