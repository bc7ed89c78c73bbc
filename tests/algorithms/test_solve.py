"""Stopping, callbacks, defaults, and the refusal of bad settings."""

import numpy as np
import pytest
from objectives import scan

import dapsim as dap
from dapsim import algorithms
from dapsim.algorithms import (
    Blur,
    Method,
    ParallelBeam,
    Problem,
    estimate,
    reconstruct,
    solve,
    with_defaults,
)
from dapsim.algorithms.em.weight.survey import dispersion
from dapsim.algorithms.solve import relative_error

PROBLEM, TRUTH = scan()
SOLVERS = pytest.mark.parametrize("solver", ["array", "reference"])


@SOLVERS
def test_with_no_settings_it_converges_and_says_what_it_chose(solver):
    result = reconstruct(PROBLEM, solver=solver)
    limit = reconstruct(PROBLEM, Method("divergence", result.method.weight, iterations=3000))
    assert result.stop_reason == "converged"
    assert relative_error(result.image, limit.image) < 3e-3
    assert [note.split(":")[0] for note in result.notes] == [
        "penalty divergence",
        f"weight {result.method.weight:g}",
    ]
    assert (result.ledger is None) == (solver == "reference")


def test_a_number_of_iterations_is_exact_and_the_limit_says_so(monkeypatch):
    exact = reconstruct(PROBLEM, Method(iterations=500))
    assert (exact.iterations, exact.stop_reason) == (500, "iterations")
    monkeypatch.setattr(solve, "ITERATION_LIMIT", 12)
    for schedule, most in ("shared", 12), ("fast", 1):
        cut = reconstruct(PROBLEM, Method(schedule=schedule))
        assert (cut.iterations, cut.stop_reason) == (most, "limit")
        assert "not converged" in cut.notes[-1]


@SOLVERS
@pytest.mark.parametrize("reason", ["callback", "interrupted"])
def test_a_run_that_is_stopped_keeps_its_latest_image(solver, reason):
    seen = []

    def watch(step):
        seen.append((step.iteration, step.objective, step.image()))
        if step.iteration == 3 and reason == "interrupted":
            raise KeyboardInterrupt
        return step.iteration == 3

    result = reconstruct(PROBLEM, solver=solver, callback=watch)
    numbers, objective, images = zip(*seen, strict=True)
    assert (numbers, result.stop_reason) == ((1, 2, 3), reason)
    assert np.array_equal(result.objective, objective)
    assert np.array_equal(result.image, images[-1]) and not np.array_equal(*images[:2])


def test_the_check_sees_a_solver_that_is_wrong(monkeypatch):
    from dapsim.algorithms.reference.gem import Counts

    expect = Counts.expect
    monkeypatch.setattr(Counts, "expect", lambda *args: 1.01 * expect(*args))
    result = reconstruct(PROBLEM, Method("none", iterations=1), check=True)
    assert result.check_error == pytest.approx(0.01, rel=0.05)
    assert "DISAGREES" in result.facts["cross-check"]
    monkeypatch.undo()
    result = reconstruct(PROBLEM, Method("none", iterations=1), check=True)
    assert "agrees" in result.facts["cross-check"] and "asked for" in result.facts["stop reason"]


@pytest.mark.parametrize("counts", [1e4, 1e5, 1e6])
@pytest.mark.parametrize("phantom", ["brain", "rods", "piecewise"])
def test_the_default_weight_is_nearly_the_best(phantom, counts):
    problem, truth = scan(48, counts, phantom, background=0)
    chosen = reconstruct(problem)
    others = [Method("divergence", chosen.method.weight * 2.0**k) for k in (-3, -2, -1, 1, 2, 3)]
    best = min(relative_error(reconstruct(problem, method).image, truth) for method in others)
    assert relative_error(chosen.image, truth) < 1.15 * best


def weight(*problems):
    return with_defaults(Method(), problems).weight


def test_the_default_weight_is_steady():
    problem, _ = scan(48, 1e5, background=0)
    system, counts, usual = problem.system, problem.counts, weight(problem)
    assert weight(problem, Problem(system, 0 * counts)) == usual
    alive = np.arange(counts.shape[1]) % 9 > 0
    assert 0.5 < weight(Problem(system, counts * alive, 0, alive)) / usual < 2
    overstated = ParallelBeam(system.geometry, system.attenuation, Blur(4, 0.04, 200))
    assert weight(Problem(overstated, counts)) > usual / 10


def test_dispersion_is_the_variance_over_the_mean():
    problem, _ = scan(48, 1e5)
    system, counts = problem.system, problem.counts
    assert dispersion([problem]) == 1
    assert dispersion([Problem(system, 0.25 * counts)]) == 0.25
    assert dispersion([Problem(system, np.round(7.3 * counts))]) == pytest.approx(7.3, rel=0.3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"penalty": "godo"}, "did you mean 'good'"),
        ({"penalty": abs}, "Penalty"),
        ({"penalty": "none", "weight": 1}, "takes no weight"),
        ({"weight": -1}, "0 or more"),
        ({"weight": np.nan}, "finite"),
        ({"weight": 1e50}, "out of range"),
        ({"penalty": "good", "delta": 1}, "has no delta"),
        ({"iterations": 0}, "whole number"),
        ({"iterations": 2.5}, "whole number"),
        ({"boundary": "cyclic"}, "free, periodic"),
        ({"precision": 8}, "16, 24, 32, 64 or fixed"),
        ({"subsets": 17}, "16 views"),
        ({"subsets": 2, "schedule": "per-color"}, "shared"),
        ({"initial": np.ones((3, 3))}, "3x3"),
        ({"initial": -TRUTH}, "negative"),
        ({"initial": 0}, "zeros"),
        ({"penalty": "quadratic", "weight": 1e30}, "overflowed"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(dap.InputError, match=message):
        reconstruct(PROBLEM, Method(**settings))


def test_bad_calls_are_refused():
    with pytest.raises(dap.InputError, match="did you mean 'reference'"):
        reconstruct(PROBLEM, solver="referense")
    with pytest.raises(dap.InputError, match="number of iterations"):
        estimate(PROBLEM.system, Method())
    with pytest.raises(dap.InputError, match="precision 64"):
        reconstruct(Problem(PROBLEM.system, PROBLEM.counts * 1e20))


def test_every_public_name_is_a_class_or_a_function():
    assert all(callable(getattr(algorithms, name)) for name in algorithms.__all__)
