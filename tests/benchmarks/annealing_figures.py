"""Prints the figures of docs/annealing.md."""

import sys
from pathlib import Path

import numpy as np

from dapsim.algorithms.method import WEAK_PENALTIES
from dapsim.scenarios.scenario import load_scenario

sys.path.append(str(Path(__file__).parents[1] / "support"))
from weak_formulas import gibbs_frequencies

CASES = [("weak-membrane", "piecewise"), ("weak-plate", "piecewise"), ("weak-plate", "ramp")]


def rows(**changes):
    return load_scenario("annealing", **changes).run().rows


def span(values, form):
    return f"{np.min(values):{form}} to {np.max(values):{form}}"


def starts():
    print("\nForty seeds: RMSE | spread over starts | iterations | quench / annealing | its spread")
    for penalty, phantom in CASES:
        changes = {"penalty": penalty, "phantom": phantom, "anneals": ["deterministic", "quench"]}
        found = [rows(seed=seed, **changes) for seed in range(40)]
        annealed, quenched = np.hsplit(np.array([[r["rmse"] for r in f] for f in found]), 2)
        spread = annealed.max(1) / annealed.min(1) - 1
        print(
            f"{penalty}, {phantom}",
            span(annealed, ".2f"),
            f"at most {spread.max():.1%}, and over 2% for seeds {np.flatnonzero(spread > 0.02)}",
            span([[r["iterations"] for r in f[:3]] for f in found], "d"),
            span(quenched.mean(1) / annealed.mean(1), ".1f"),
            span(quenched, ".2f"),
            sep=" | ",
        )


def samplers():
    print("\nFrom the constant start: energy | RMSE | iterations | billions of cycles")
    sampled = {"anneals": "simulated"}
    for penalty in WEAK_PENALTIES:
        for changes in (
            {"anneals": "deterministic"},
            {"anneals": "deterministic", "iterations": 10_000},
            {"anneals": "quench"},
            sampled,
            sampled | {"beta_start": None},
            sampled | {"beta_start": None, "iterations": 10_000},
        ):
            [r] = rows(penalty=penalty, starts="constant", **changes)
            figures = f"{r['energy']:,.0f} | {r['rmse']:.2f} | {r['iterations']:,}"
            print(penalty, changes, f"{figures} | {r['cycles'] / 1e9:.1f}", sep=" | ")
    cool = rows(beta_start=None, **sampled)
    print("the default sampler from each start:", [f"{r['rmse']:.2f}" for r in cool])


def gibbs():
    print("\nTotal variation from the Gibbs distribution on 2x2 pixels")
    for penalty in WEAK_PENALTIES:
        sampled, exact, _ = gibbs_frequencies(penalty, [[0, 2], [2, 4]], 400_000)
        print(f"{penalty}: {abs(sampled - exact).sum() / 2:.4f}")


if __name__ == "__main__":
    starts()
    samplers()
    gibbs()
