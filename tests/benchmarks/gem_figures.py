"""The figures in docs/algorithms.md. Name sections to run only those; all take a few minutes."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from objectives import CONVEX, EDGES, optimum, scan
from spoiled_scans import SPOILERS, Scan, pet_scan

import dapsim as dap
from dapsim.algorithms import Method, estimate, reconstruct, with_defaults
from dapsim.algorithms.solve import relative_error
from dapsim.display import table_text
from dapsim.scenarios import phantoms
from dapsim.scenarios.phantoms import Ellipse

BOUNDARIES = ("free", "periodic")

# Two bodies that played no part in setting the default weight's constants. Keep it so.
CHEST = (
    Ellipse(0, 0, 0.92, 0.68),
    Ellipse(-0.45, 0.08, 0.26, 0.42, 8, -0.7),  # lungs
    Ellipse(0.56, 0.02, 0.2, 0.38, -8, -0.7),
    Ellipse(0.08, 0.2, 0.25, 0.21, 35, 4),  # the heart's wall, and its cavity
    Ellipse(0.08, 0.2, 0.16, 0.12, 35, -3.5),
    Ellipse(0, -0.48, 0.1, 0.09, 0, 1),  # spine
)
ABDOMEN = (
    Ellipse(0, 0, 0.9, 0.74),
    Ellipse(-0.38, 0.2, 0.38, 0.32, 30, 2.5),  # liver, and a cold lesion
    Ellipse(-0.45, 0.22, 0.08, 0.08, 0, -3),
    Ellipse(0.58, 0.05, 0.13, 0.26, -15, 2),  # spleen
    Ellipse(-0.32, -0.38, 0.11, 0.16, -25, 4),  # kidneys
    Ellipse(0.32, -0.34, 0.11, 0.16, 25, 4),
)


def penalties():
    """Each penalty's cost and accuracy."""
    large, small = scan(64, 3e5)[0], scan(32, 1e5)[0]

    def cycles(name):
        return estimate(large.system, Method(name, iterations=1)).cycles_per_iteration

    for name in ("none", *EDGES):
        weights = [None] if name == "none" else 10.0 ** np.arange(-6, 5, 2)
        runs = [
            reconstruct(small, Method(name, weight, boundary=boundary, iterations=100), check=True)
            for weight in weights
            for boundary in BOUNDARIES
        ]
        limits = [
            reconstruct(small, Method(name, boundary=boundary, iterations=10_000))
            for boundary in (BOUNDARIES if name in CONVEX else ())
        ]
        gaps = [relative_error(run.image, optimum(small, run.method)) for run in limits]
        yield {
            "penalty": name,
            "cycles over ML-EM": cycles(name) - cycles("none"),
            "from reference": max(run.check_error for run in runs),
            "largest fall": max(
                0, *(max(np.diff(r.objective) / r.objective[1:]) for r in runs + limits)
            ),
            "from L-BFGS": max(gaps, default=None),
        }


def over_the_best(problem, truth):
    chosen = reconstruct(problem)
    others = (
        reconstruct(problem, Method("divergence", chosen.method.weight * factor))
        for factor in 2 ** np.arange(-3, 3.1, 0.5)
    )
    best = min(relative_error(other.image, truth) for other in others)
    return relative_error(chosen.image, truth) / best


def weights():
    """The default weight's error over the best weight's, at worst in three scans."""
    for phantom in ("brain", "rods", "piecewise"):
        row = {"phantom": phantom}
        for counts in (1e4, 1e5, 1e6):
            scans = (scan(64, counts, phantom, seed=10 + seed) for seed in range(3))
            row[f"{counts:.0e} counts"] = max(over_the_best(*drawn) for drawn in scans)
        yield row


def pet():
    """The same for PET, at worst over three totals of counts: with no randoms, and with 50%."""
    bodies = {name: phantoms.phantom(name, 64) for name in ("brain", "rods", "piecewise")}
    bodies |= {"chest": phantoms.ellipses(64, CHEST), "abdomen": phantoms.ellipses(64, ABDOMEN)}

    def worst(body, width, randoms):
        scans = (pet_scan(body.activity, width, counts, randoms) for counts in (3e4, 3e5, 3e6))
        return f"{max(over_the_best(*drawn) for drawn in scans):.2f}"

    for name, body in bodies.items():
        yield {"body": name} | {
            f"{width} cm": f"{worst(body, width, 0)}, {worst(body, width, 0.5)}"
            for width in (20, 35, 50)
        }


def spoilers():
    """The default's error over the best weight's, and in the next slice over a clean volume's."""
    bodies = {
        "brain": phantoms.brain(64),
        "chest": phantoms.ellipses(64, CHEST),
        "abdomen": phantoms.ellipses(64, ABDOMEN),
    }
    for spoiler, spoil in SPOILERS.items():
        row = {"spoiler": spoiler}
        for name, body in bodies.items():
            drawn = Scan(body, 1e5)
            others = [drawn.problem() for _ in range(15)]
            problem, judged = spoil(drawn)
            weight = with_defaults(Method(), [problem]).weight
            errors = {
                k: drawn.error(reconstruct(problem, Method(weight=weight * 2**k)).image, judged)
                for k in np.arange(-3, 4.1, 0.5)
            }
            row[name] = errors[0] / min(errors.values())
            spoiled, clean = (
                drawn.error(reconstruct(others[0], with_defaults(Method(), volume)).image, ...)
                for volume in ([problem, *others], [drawn.problem(), *others])
            )
            row[f"{name}, next slice"] = spoiled / clean
        yield row


def words():
    """Ten iterations in each word length, rounding to nearest and chopping."""
    problem = scan(32, 1e5)[0]
    for bits in (16, 24, 32, 64):
        method = Method("divergence", 0.08, iterations=10, precision=bits)
        yield {"precision": bits} | {
            engine: reconstruct(
                problem, method, array=dap.Array(engine=engine), check=True
            ).check_error
            for engine in ("fast", "bits")
        }


if __name__ == "__main__":
    for section in (penalties, weights, pet, spoilers, words):
        if section.__name__ in sys.argv or len(sys.argv) == 1:
            print(section.__doc__, table_text(list(section())), "", sep="\n", flush=True)
