"""Prints the figures of docs/radar.md and docs/constraints.md. It takes a few minutes.

Name some of its functions as arguments to run only those.
"""

import itertools
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from constrained_cases import PENALTY_NAMES, cases, lopsided, scipy_optimum
from radar_scenes import decibel_error, scenes, speckle, stripes

import dapsim as dap
from dapsim.algorithms import (
    Geometry,
    Method,
    ParallelBeam,
    convergence_rate,
    denoise,
    reconstruct_constrained,
)
from dapsim.algorithms.solve import relative_error
from dapsim.scenarios.phantoms import phantom, simulate

WINNIPEG = Path(__file__).parents[3] / "shared" / "data" / "radar" / "winnipeg.npy"
METHODS = {
    "divergence": {"penalty": "divergence"},
    "contrast alone": {"keep_intensity": False},
    "default": {},
}


def scored(z, score, array):
    """The default's result, its score, and the best of weights from 1/4 to 4 times its own."""
    result = denoise(z, array=array)
    weights = result.method.weight * 2 ** (np.array([-6, -4, -2, -1, 1, 2, 4, 6]) / 3)
    others = [score(denoise(z, weight=w, array=array).image) for w in weights]
    return result, score(result.image), min(score(result.image), *others)


def default_weight():
    print("rms error in dB: the mean of three draws (and the worst ratio to the best weight's)")
    array, kept = dap.Array(), []
    kinds = [(1, 0, 1), (1, 0.3, 1), (1, 0.5, 1), (4, 0, 1), (7, 0.3, 1), (1, 0, 2)]
    for looks, correlation, zoom in kinds:
        cells = []
        for scene in scenes(200 // zoom).values():
            errors = []
            for seed in range(200, 203):
                z = scene * speckle(scene.shape, correlation, seed, looks)
                z, truth = (ndimage.zoom(a, zoom, order=1) for a in (z, scene))
                result, error, best = scored(z, partial(decibel_error, truth=truth), array)
                errors.append((error, error / best))
                kept.append(result.intensity_kept)
            cells.append(f"{np.mean(errors, axis=0)[0]:.2f} ({np.max(errors, axis=0)[1]:.2f})")
        print(f"  {looks} looks, {correlation=}, {zoom=} |", " | ".join(cells), flush=True)
    print(f"  intensity kept: {min(kept):.2%} to {max(kept):.2%}")


def bright_stripes():
    truth = stripes(192, 8)
    for name, options in METHODS.items():
        images = [denoise(truth * speckle(truth.shape, seed=k), **options).image for k in range(5)]
        print(f"stripes of 4, {name}: {np.mean([x[truth == 4] for x in images]):.2f}")


def held_out_looks():
    """The halves of an image's spectrum have independent speckle, so one can test the other."""
    c = np.load(WINNIPEG)
    c = c[np.ix_(c.any(axis=1), c.any(axis=0))]
    centroid = np.angle(np.vdot(c[:-1], c[1:]))
    spectrum = np.fft.fft(c * np.exp(-1j * centroid * np.arange(len(c)))[:, None], axis=0)
    middle = len(c) // 2
    halves = [abs(np.fft.ifft(h, axis=0)) ** 2 for h in (spectrum[:middle], spectrum[-middle:])]

    def averaged(z, rows, cols):
        z = z[: len(z) // rows * rows, : z.shape[1] // cols * cols]
        return z.reshape(len(z) // rows, rows, -1, cols).mean(axis=(1, 3))

    def deviance(x, other):
        ratio = other * np.nanmean(x) / other.mean() / x
        return np.nanmean(ratio - 1 - np.log(ratio))

    forms = {
        "single look": lambda z: z,
        "averaged 2x2": lambda z: averaged(z, 2, 2),
        "averaged 2x4": lambda z: averaged(z, 2, 4),
        "enlarged twice, nearest": lambda z: ndimage.zoom(z, 2, order=0),
        "enlarged twice, linear": lambda z: ndimage.zoom(z, 2, order=1),
    }
    print("winnipeg: deviance of the other half from the data, the default and the best weight")
    for name, form in forms.items():
        z, other = map(form, halves)
        result, *scores = scored(z, partial(deviance, other=other), dap.Array())
        figures = " | ".join(f"{score:.3f}" for score in (deviance(z, other), *scores))
        print(f"  {name} | {figures} | {result.speckle}; kept {result.intensity_kept:.2%}")


def bright_targets():
    print("share of a one-pixel target's intensity that the defaults keep")
    for name, options in METHODS.items():
        kept = {}
        for decibels in (10, 13, 15, 20, 30):
            truth = scenes(200)["fields"]
            z, targets = truth * speckle(truth.shape), np.s_[20::40, 20::40]
            z[targets] = truth[targets] * 10 ** (decibels / 10)
            image = denoise(z, **options).image
            kept[decibels] = f"{np.median(image[targets] / z[targets]):.0%}"
        print(f"  {name}: {kept}")


def winnipeg():
    c = np.load(WINNIPEG)
    z = abs(c) ** 2
    for name, options in METHODS.items():
        r = denoise(c, **options)
        print(
            f"winnipeg, {name}: mean ratio {r.mean_ratio:.4f}, total kept "
            f"{np.nansum(r.image) / z.sum():.1%}, {r.iterations} iterations of "
            f"{r.cycles_per_iteration:,} cycles, {r.ledger.cycles:,} in all, "
            f"{r.search_cycles:,} in the search, {r.ledger.by_section.get('second pass')} after"
        )
    with np.errstate(divide="ignore"):
        forms = [(abs(c), "amplitude", 1), (10 * np.log10(z), "db", 1)]
    forms += [(z * scale, "intensity", scale) for scale in (1e-6, 1, 1e6)]
    others = [denoise(image, kind=kind).image / scale for image, kind, scale in forms]
    print(f"  kinds and scales differ by {max(relative_error(x, r.image) for x in others):.1e}")


def constraints():
    violations, errors = [], []
    for (problem, rows, weight), penalty in itertools.product(cases().values(), PENALTY_NAMES):
        weight = None if penalty == "none" else weight
        best = scipy_optimum(problem, rows, penalty, weight)
        for initial in (None, lopsided(best.shape)):
            method = Method(penalty, weight, initial=initial)
            image = reconstruct_constrained(problem, rows, method).image
            violations.append(np.max(abs(rows.matrix @ image.ravel() / rows.values - 1)))
            errors.append(relative_error(image, best))
    print(f"{len(errors)} runs: B x / b - 1 {max(violations):.1e}, SLSQP {max(errors):.1e}")


def convergence():
    system = ParallelBeam(Geometry(24, 24, 36))
    problem, _ = simulate(system, phantom("brain", 24).activity, 1e5, 0.05)
    methods = (
        ("divergence", 0.3),
        ("divergence", 3),
        ("good", 3),
        ("quadratic", 0.3),
    )
    for (penalty, weight), schedule in itertools.product(methods, ("shared", "per-color")):
        found = convergence_rate(problem, Method(penalty, weight, schedule=schedule))
        print(f"{penalty} {weight} {schedule}: rho {found.rho:.4f}, measured {found.measured:.4f}")


if __name__ == "__main__":
    studies = [constraints, convergence, bright_targets, bright_stripes, default_weight]
    studies += [winnipeg, held_out_looks] * WINNIPEG.exists()
    for study in studies:
        if study.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            study()
