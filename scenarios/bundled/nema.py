"""What a third dimension is worth: how much of six small, hot spheres each method recovers.

Each method reconstructs a noisy scan and its noise-free mean with the same settings. Noise is the
standard deviation of the background over its mean, in the first image. Recovery is a sphere's mean
over its true value, in the second.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

import dapsim as dap
from dapsim.algorithms.em.defaults import with_defaults
from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method, Subsets
from dapsim.algorithms.problem import Blur, Geometry, Image, ParallelBeam, Problem
from dapsim.algorithms.solve import Step
from dapsim.scenarios.bundled import _nema_scan as scan
from dapsim.scenarios.bundled._nema_scan import DIAMETERS
from dapsim.scenarios.film import Recording
from dapsim.scenarios.scenario import Outcome, Row
from dapsim.scenarios.simulation import Estimation
from dapsim.scenarios.volume import Volume, reconstruct_volume

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SLICES, OSEM, GEM = "slice by slice", "3-D OSEM", "3-D GEM"
RECOVERIES = [f"recovery_{diameter}mm" for diameter in DIAMETERS]
ORBIT = 130, 170  # mm from the axis: above and below the body, and at its sides


class Settings(Estimation):
    size: int = Field(80, ge=16, le=160)
    views: int = Field(64, ge=4, le=512)
    counts: float = Field(8e6, gt=0, lt=1e12)
    background: float = Field(0.25, ge=0, lt=1)  # the fraction of the counts that is scatter
    blur: tuple[NonNegativeFloat, NonNegativeFloat] = (3.5, 0.04)
    contrast: float = Field(8, ge=0)
    penalty: str = "good"
    factors: tuple[PositiveFloat, ...] = Field((0.35, 1, 2.8), min_length=1, max_length=64)
    subsets: Subsets = 8
    osem_iterations: int = Field(8, ge=1, le=1000)
    noise: float = Field(0.2, gt=0)  # at which the methods are compared


class Trial(NamedTuple):
    method: str
    weight: float | None
    iterations: int
    noisy: Image
    clean: Image
    run: Recording | None = None


def run(settings: Settings) -> Outcome:
    body, unit, noisy, clean = simulate(settings)
    array = settings.array()
    trials = [
        *_slice_by_slice(settings, body, noisy, clean),
        *_osem(settings, array, noisy, clean),
        *_gem(settings, array, noisy, clean),
    ]
    rows = [_measured(trial, body, unit * settings.contrast) for trial in trials]
    curves = {name: [row for row in rows if row["method"] == name] for name in (SLICES, OSEM, GEM)}
    by_distance = sorted(range(len(rows)), key=lambda k: -abs(rows[k]["noise"] - settings.noise))
    shown = {trials[k].method: k for k in by_distance}  # the nearest of each is last
    images: dict[str, Image] = {"phantom": body.activity} | {
        f"{name}, noise {rows[shown[name]]['noise']:.0%}": trials[shown[name]].noisy / unit
        for name in curves
    }
    middle = int(body.spheres[0].sum(axis=(1, 2)).argmax())
    return Outcome(
        rows,
        keys=("method", "weight", "iterations"),
        arrays={"truth": unit * body.activity, "image": trials[shown[GEM]].noisy},
        figures={
            "recovery": lambda: _curves(settings, curves),
            "views": lambda: _views(images, middle, settings.contrast),
        },
        runs={f"{GEM}, weight {trial.weight:g}": trial.run for trial in trials if trial.run},
        summary={"at_noise": {name: _at(settings.noise, own) for name, own in curves.items()}},
    )


def simulate(settings: Settings) -> tuple[scan.Body, float, Volume, Volume]:
    """The body, the true value of its background, and its scan with and without noise."""
    size, views, pixel = settings.size, settings.views, scan.FIELD / settings.size
    flat = Geometry(size, views, size, pixel_size=pixel)
    geometry = replace(flat, slices=round(scan.AXIAL_FIELD / pixel), slice_spacing=pixel)
    radii = np.mean(ORBIT) - np.ptp(ORBIT) / 2 * np.cos(4 * np.pi * np.arange(views) / views)
    blur = Blur(*settings.blur, tuple(radii))
    camera = ParallelBeam(flat, blur=blur)
    fine = scan.fine_body(geometry, settings.contrast)
    primary = scan.ray_sums(fine, geometry, blur)
    unit = settings.counts * (1 - settings.background) / primary.sum()
    scatter = scan.scatter(primary, geometry)
    scatter *= settings.counts * settings.background / scatter.sum()
    body, mean = fine.coarse(), unit * primary + scatter
    counts = np.random.default_rng(settings.seed).poisson(mean)
    noisy, clean = (Volume(camera, each, body.attenuation, scatter) for each in (counts, mean))
    return body, unit, noisy, clean


def _penalized(settings: Settings, problems: Sequence[Problem]) -> Iterator[Method]:
    """From the smoothest to the sharpest. Only their optima matter, so any schedule will do."""
    given = settings.model_dump(include={"penalty", "weight", "iterations", "precision", "seed"})
    default = with_defaults(Method(**given), problems)
    if not default.weight:
        raise dap.InputError("this experiment varies a penalty's weight: name a penalty")
    for factor in sorted(settings.factors, reverse=True):
        yield replace(default, weight=float(f"{factor * default.weight:.3g}"))


def _slice_by_slice(settings: Settings, body: scan.Body, *scans: Volume) -> Iterator[Trial]:
    """Only the slices that are measured, and a few beside them for the picture."""
    measured = np.flatnonzero((body.plain | (body.spheres[-1] > 0)).any(axis=(1, 2)))
    part = slice(max(measured[0] - 2, 0), measured[-1] + 3)
    slabs = [
        Volume(v.camera, v.counts[:, part], body.attenuation[part], v.background[:, part])
        for v in scans
    ]
    for method in _penalized(settings, slabs[0]):
        results = [
            reconstruct_volume(
                slab,
                method,
                independent_slices=True,
                solver=settings.solver,
                workers=settings.threads,
            ).whole
            for slab in slabs
        ]
        noisy, clean = np.full((2, *body.activity.shape), np.nan)
        noisy[part], clean[part] = (result.image for result in results)
        yield Trial(SLICES, method.weight, results[0].iterations, noisy, clean)


def _osem(settings: Settings, array: dap.Array, *scans: Volume) -> Iterator[Trial]:
    method = settings.method(penalty="none", iterations=settings.osem_iterations)

    def iterates(volume: Volume) -> list[Image]:
        images: list[Image] = []

        def keep(step: Step) -> None:
            images.append(step.image())

        reconstruct(volume.problem(), method, array=array, solver=settings.solver, callback=keep)
        return images

    for done, (noisy, clean) in enumerate(zip(*map(iterates, scans), strict=True), 1):
        yield Trial(OSEM, None, done, noisy, clean)


def _gem(settings: Settings, array: dap.Array, *scans: Volume) -> Iterator[Trial]:
    problems = [volume.problem() for volume in scans]
    for method in _penalized(settings, problems[:1]):
        noisy = settings.solve(problems[0], method)
        clean = reconstruct(problems[1], method, array=array, solver=settings.solver).image
        yield Trial(GEM, method.weight, noisy.result.iterations, noisy.result.image, clean, noisy)


def _measured(trial: Trial, body: scan.Body, truth: float) -> Row:
    plain = trial.noisy[body.plain]
    row: Row = {name: getattr(trial, name) for name in ("method", "weight", "iterations")}
    row["noise"] = float(plain.std() / plain.mean())
    for name, sphere in zip(RECOVERIES, body.spheres, strict=True):
        row[name] = float(trial.clean[sphere >= min(0.5, sphere.max())].mean() / truth)
    return row


def _at(noise: float, rows: list[Row]) -> dict[str, float] | None:
    """The recoveries at this noise, between the rows on each side. None if there are none."""
    rows = sorted(rows, key=lambda row: row["noise"])
    levels = np.log([row["noise"] for row in rows])
    if not levels[0] <= np.log(noise) <= levels[-1]:
        return None
    return {
        k: float(np.interp(np.log(noise), levels, [row[k] for row in rows])) for k in RECOVERIES
    }


def _curves(settings: Settings, curves: dict[str, list[Row]]) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, axes = pictures.figure(2, 3, size=(9, 6), sharex=True, sharey=True)
    for panel, diameter, key in zip(axes.ravel(), DIAMETERS, RECOVERIES, strict=True):
        for marker, (name, rows) in zip("sxo", curves.items(), strict=True):
            noise, recovery = [100 * row["noise"] for row in rows], [row[key] for row in rows]
            panel.plot(noise, recovery, marker=marker, markersize=4, label=name)
        panel.axvline(100 * settings.noise, color="grey", linestyle=":")
        panel.set(title=f"{diameter} mm", xlabel="background noise (%)", ylabel="recovery")
        panel.label_outer()
    axes[0, 0].legend()
    figure.suptitle(pictures.literal(settings.title))
    return figure


def _views(images: dict[str, Image], middle: int, contrast: float) -> Figure:
    from dapsim.scenarios.figures import pictures

    figure, axes = pictures.figure(2, len(images), size=(11, 4), height_ratios=(3, 1))
    scale = {"vmin": 0, "vmax": max(contrast / 2, 2)}
    shared = np.all([np.isfinite(image[:, 0, 0]) for image in images.values()], axis=0)
    for (top, bottom), (title, image) in zip(axes.T, images.items(), strict=True):
        label = "times the background" if top is axes[0, -1] else None
        pictures.show(top, image[middle], title, label, **scale)
        pictures.show(bottom, image[shared, image.shape[1] // 2], "coronal", label, **scale)
    return figure
