"""Prints the figures of docs/radar.md and docs/constraints.md. It takes a few minutes."""

import itertools
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from constrained_cases import EDGE_COSTS, cases, lopsided, scipy_optimum
from radar_scenes import decibel_error, scenes, speckle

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


def default_weight(penalty, weights):
    print(f"{penalty}: error over the best weight's, in dB / in L2, the worst of five draws")
    for looks, correlation in ((1, 0), (1, 0.3), (1, 0.5), (4, 0)):
        cells = []
        for name, truth in scenes(200).items():
            ratios = []
            for seed in range(100, 105):
                z = truth * speckle(truth.shape, correlation, seed, looks)
                images = [denoise(z, penalty=penalty, weight=w).image for w in (None, *weights)]
                errors = np.array(
                    [[f(x, truth) for f in (decibel_error, relative_error)] for x in images]
                )
                ratios.append(errors[0] / errors.min(axis=0))
            cells.append("{} {:.2f} / {:.2f}".format(name, *np.max(ratios, axis=0)))
        print(f"  {looks} looks, correlation {correlation}:", ", ".join(cells), flush=True)


def bright_targets():
    print("share of a one-pixel target's intensity that the defaults keep")
    for penalty in ("contrast", "divergence"):
        kept = {}
        for decibels in (10, 13, 15, 20, 30):
            truth = scenes(200)["fields"]
            z, targets = truth * speckle(truth.shape), np.s_[20::40, 20::40]
            z[targets] = truth[targets] * 10 ** (decibels / 10)
            image = denoise(z, penalty=penalty).image
            kept[decibels] = f"{np.median(image[targets] / z[targets]):.0%}"
        print(f"  {penalty}: {kept}")


def winnipeg():
    c = np.load(WINNIPEG)
    z = abs(c) ** 2
    for penalty in ("divergence", "contrast"):
        r = denoise(c, penalty=penalty)
        print(
            f"winnipeg, {penalty}: mean ratio {r.mean_ratio:.4f}, total kept "
            f"{np.nansum(r.image) / z.sum():.1%}, {r.iterations} iterations of "
            f"{r.cycles_per_iteration:,} cycles, {r.ledger.cycles:,} in all"
        )
    with np.errstate(divide="ignore"):
        forms = [(abs(c), "amplitude", 1), (10 * np.log10(z), "db", 1)]
    forms += [(z * scale, "intensity", scale) for scale in (1e-6, 1, 1e6)]
    others = [denoise(image, kind=kind).image / scale for image, kind, scale in forms]
    print(f"  kinds and scales differ by {max(relative_error(x, r.image) for x in others):.1e}")


def constraints():
    violations, errors = [], []
    for (problem, rows, weight), penalty in itertools.product(cases().values(), EDGE_COSTS):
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
    constraints()
    convergence()
    bright_targets()
    if WINNIPEG.exists():
        winnipeg()
    default_weight("contrast", np.geomspace(0.2, 10, 24))
    default_weight("divergence", np.geomspace(0.03, 50, 24))
