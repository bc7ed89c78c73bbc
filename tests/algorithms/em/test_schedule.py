"""The fast schedule, and the rule that says when any schedule has converged."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from objectives import CONVEX, optimum, scan
from oracle import oracle_array

import dapsim as dap
from dapsim.algorithms import (
    Convolution,
    Geometry,
    Identity,
    Method,
    ParallelBeam,
    Penalty,
    Problem,
    estimate,
    reconstruct,
    with_defaults,
)
from dapsim.algorithms.em import schedule
from dapsim.algorithms.em.likelihood import systems_kept
from dapsim.algorithms.em.priors import roughness_in_reference
from dapsim.algorithms.reference.gem import Gem
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.solve import relative_error
from dapsim.scenarios import cli, phantoms
from dapsim.scenarios.output import read_result
from dapsim.scenarios.scenario import load_scenario

PROBLEM, TRUTH = scan()
CAMERA = PROBLEM.system


@cache
def solved(penalty="divergence"):
    method = with_defaults(Method(penalty), [PROBLEM])
    return method, optimum(PROBLEM, method)


def run(method, problem=PROBLEM, **options):
    return reconstruct(problem, method, check_geometry=False, **options)


@pytest.mark.parametrize("penalty", CONVEX)
def test_the_default_run_reaches_the_optimum_of_every_convex_penalty(penalty):
    method, best = solved(penalty)
    on_array = penalty in ("divergence", "huber")  # a closed form, and the general step
    result = run(method, solver="array" if on_array else "reference", check=on_array)
    assert (result.method.schedule, result.method.subsets) == ("fast", 4)
    assert result.stop_reason == "converged"
    assert relative_error(result.image, best) <= result.distance <= 0.01
    assert (result.check_error or 0) < 1e-4
    # It reports GEM's objective, which the other tests hold to the formula.
    at_best = run(replace(method, initial=best, iterations=1), solver="reference")
    assert result.objective[-1] == pytest.approx(at_best.objective[0], rel=1e-3)


def test_it_needs_fewer_passes_and_cycles_than_gem():
    method, best = solved()
    fast = run(method)
    gem = run(replace(method, iterations=3 * fast.passes))
    assert (gem.method.schedule, gem.method.subsets, gem.passes) == ("shared", 1, None)
    assert relative_error(fast.image, best) < relative_error(gem.image, best)
    assert fast.ledger.cycles < gem.ledger.cycles


def test_a_volume_reaches_its_optimum():
    body = phantoms.phantom("rods", 6)
    geometry = Geometry(6, 8, 6, pixel_size=body.pixel_size, slices=3)
    activity = body.activity * np.array([1, 3, 2])[:, None, None]
    problem, _ = phantoms.simulate(ParallelBeam(geometry), activity, 3e4, 0.1)
    method = Method("quadratic", 0.01, schedule="fast", iterations=10)
    result = run(method, problem, array=oracle_array(), check=True)
    assert result.method.subsets == 2
    assert relative_error(result.image, optimum(problem, result.method)) < 0.01
    assert result.check_error < 1e-4


@pytest.mark.parametrize("system", [Identity((6, 7)), Convolution((6, 7), np.ones((3, 3)))])
def test_a_system_with_no_views_gets_momentum_alone(system):
    problem = Problem(system, np.random.default_rng(0).poisson(20, (6, 7)))
    result = run(Method("good", 0.3), problem, solver="reference")
    assert (result.stop_reason, result.method.subsets) == ("converged", 1)
    assert relative_error(result.image, optimum(problem, result.method)) < 0.01


@pytest.mark.parametrize("name", ["shared", "per-color", "fast"])
@pytest.mark.parametrize("distance", [0.03, 1e-3])
def test_every_schedule_stops_within_the_distance_that_is_asked_for(name, distance):
    method, best = solved()
    result = run(replace(method, schedule=name, distance=distance))
    assert result.stop_reason == "converged"
    assert distance / 300 < relative_error(result.image, best) < distance


@pytest.mark.parametrize("name", ["shared", "fast"])
def test_a_start_that_is_nearly_right_does_not_pass_for_the_optimum(name):
    method, best = solved()
    start = run(replace(method, iterations=25)).image + 1e-3
    assert relative_error(start, best) > 0.02
    result = run(replace(method, schedule=name, initial=start))
    assert result.stop_reason == "converged" and relative_error(result.image, best) < 0.01


@pytest.mark.parametrize("name", ["shared", "fast"])
@pytest.mark.parametrize("weight", [1e5, 1e12])
def test_an_image_that_a_heavy_weight_holds_back_has_not_converged(name, weight, monkeypatch):
    monkeypatch.setattr("dapsim.algorithms.solve.ITERATION_LIMIT", 200)
    method = Method("divergence", weight, schedule=name, initial=1.2 * TRUTH.mean())
    result = run(method)
    assert result.stop_reason in ("limit", "stalled") and result.distance is None


def test_ordered_subsets_do_not_claim_the_optimum():
    method, best = solved()
    plain = run(replace(method, schedule="shared", subsets=4))
    assert relative_error(plain.image, best) > 0.01
    assert plain.stop_reason == "stalled" and "fast schedule" in plain.notes[-1]


def test_a_tolerance_stops_gem_by_its_objective_and_is_judged_by_its_image():
    method, best = solved()
    loose, tight = (run(replace(method, tolerance=value)) for value in (1e-2, 1e-7))
    assert loose.method.schedule == "shared"
    gains = (loose.objective[10:] - loose.objective[:-10]) / 10 / abs(loose.objective[10:])
    assert gains[-1] <= 1e-2 < gains[:-1].min()
    assert loose.stop_reason == "stalled" and relative_error(loose.image, best) > 0.01
    assert tight.stop_reason == "converged" and relative_error(tight.image, best) < 0.01


@pytest.mark.parametrize("method", [Method("none"), Method("divergence", 0)])
def test_ml_em_reaches_its_limit_and_says_that_it_is_noise(method):
    problem, _ = scan(8, 3e3, views=16)
    result = run(method, problem, solver="reference")
    best = optimum(problem, Method("quadratic", 0))
    assert result.stop_reason == "converged" and relative_error(result.image, best) < 0.01
    assert "mostly noise" in result.notes[-1] and "iterations" in result.notes[-1]
    assert not run(replace(method, iterations=2), problem, solver="reference").notes


def test_which_schedule_runs_by_default():
    def chosen(views=16, **changes):
        method = with_defaults(Method(**{"weight": 1} | changes), [PROBLEM])
        method = schedule.with_schedule(method, ParallelBeam(Geometry(16, views, 24)))
        return method.schedule, method.subsets

    assert [chosen(views)[1] for views in (3, 8, 16, 30, 60, 64, 67, 90)] == [
        1,
        2,
        4,
        6,
        10,
        8,
        8,
        10,
    ]
    assert chosen(subsets=1) == ("fast", 1)
    assert chosen(iterations=5, subsets=2) == ("shared", 2)
    assert chosen(iterations=5, schedule="fast") == ("fast", 4)
    assert chosen(penalty=Penalty(lambda x, xi: (x - xi) ** 4)) == ("fast", 4)
    for changes in {"penalty": "itakura-saito"}, {"penalty": "weak-plate"}, {"precision": 16}:
        assert chosen(**changes) == ("shared", 1)
    with pytest.raises(dap.InputError, match="24 bits"):
        Method(schedule="fast", precision=16)


def test_an_estimate_counts_the_cycles_of_a_real_run():
    method = Method("divergence", 0.05, schedule="fast", iterations=3)
    real, counted = run(method), estimate(PROBLEM, method)
    assert (counted.ledger.cycles, counted.passes) == (real.ledger.cycles, real.passes)
    assert real.passes == 8


def test_failed_trials_lead_back_to_plain_gem(monkeypatch):
    """Every look ahead is spoiled, so only GEM's own steps can be kept."""
    from dapsim.algorithms.reference.variance_reduced import VarianceReduced

    method, best = solved()
    start = run(replace(method, iterations=5)).image + 1e-3
    monkeypatch.setattr(VarianceReduced, "advance", lambda self, at, *_: (at.x, 3 * at.x))
    result = run(replace(method, initial=start), solver="reference")
    failed = np.count_nonzero(result.objective == result.objective[0])
    gem = replace(method, initial=start, iterations=result.iterations - failed)
    assert failed == 6  # two momenta, for each of 4, 2 and 1 subsets
    assert relative_error(result.image, run(gem, solver="reference").image) < 1e-9
    assert result.stop_reason == "converged" and relative_error(result.image, best) < 0.01


def test_annealing_descends_under_the_fast_schedule():
    gem, fast = (
        run(Method("weak-membrane", schedule=name), solver="reference") for name in (None, "fast")
    )
    assert fast.stop_reason == "converged" and fast.betas[-1] == gem.betas[-1]
    assert (np.diff(fast.objective) > -1e-9).all()
    assert fast.energy < 1.02 * gem.energy


def test_a_system_that_is_kept_is_loaded_once():
    array, method = dap.Array(), Method("divergence", 0.05, iterations=2)
    with systems_kept():
        first, again = (run(method, array=array) for _ in range(2))
    assert np.array_equal(first.image, again.image)
    assert "attenuation" in first.ledger.by_section.keys() - again.ledger.by_section.keys()
    assert run(method, array=array).ledger.cycles == first.ledger.cycles


def test_the_summary_says_which_schedule_ran(tmp_path, capsys):
    np.save(scan := tmp_path / "counts.npy", PROBLEM.counts)
    line = f"reconstruct {scan} --size 16 --solver reference --overwrite --out {tmp_path}/out"
    assert cli.main(line.split()) == 0
    assert "fast schedule, 4 subsets" in " ".join(capsys.readouterr().out.split())
    record = read_result(tmp_path / "out")
    assert record["distance"] <= 0.01 and record["passes"] >= 3 * record["iterations"] - 1


@st.composite
def extreme_scans(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    image = TRUTH / TRUTH.sum() * draw(st.sampled_from([0, 0.1, 3, 1e3, 1e8]))
    image[tuple(rng.integers(16, size=2))] += draw(st.sampled_from([0, 1, 1e4, 1e9]))
    counts = rng.poisson(operator(CAMERA).forward(image))
    for _ in range(draw(st.integers(0, 4))):  # stray counts, in any bin
        counts[rng.integers(16), rng.integers(24)] += draw(st.sampled_from([1, 100, 10**6]))
    problem = Problem(CAMERA, counts, draw(st.sampled_from([0, 1e-3, 50])))
    weight = draw(st.sampled_from([0, 1e-6, 0.1, 1e3, 1e9]))
    penalty = draw(st.sampled_from([{"penalty": "divergence"}, {"penalty": "huber", "delta": 0.5}]))
    subsets = draw(st.sampled_from([1, 4]))
    return problem, Method(
        **penalty, weight=weight, schedule="fast", subsets=subsets, iterations=25
    )


@seed(16)
@settings(max_examples=60, deadline=None, database=None)
@given(extreme_scans())
def test_on_extreme_scans_the_objective_never_falls_and_the_image_is_finite(case):
    problem, method = case
    images = []
    result = run(method, problem, callback=lambda step: images.append(step.image()))
    assert np.isfinite(images).all() and np.min(images) >= 0
    assert (np.diff(result.objective) >= 0).all()
    # What is reported is the last image's own objective, as the reference finds it.
    check = Gem(problem, Method(), roughness_in_reference(CAMERA, method))
    x, [counts] = np.maximum(images[-1], check.floor), check.subsets
    value = counts.likelihood(counts.mean(x)) - (check.prior.value(x) if check.prior else 0)
    assert result.objective[-1] == pytest.approx(value, rel=1e-3, abs=1e-5 * counts.y.sum() + 1e-3)


def test_the_convergence_scenario_ranks_the_schedules():
    outcome = load_scenario("convergence", size=16, views=16, bins=24, subsets=4).run()
    gem, per_color, subsets, fast = outcome.rows
    assert fast["cycles_to_come_near"] < gem["cycles_to_come_near"]
    assert gem["cycles_to_come_near"] < per_color["cycles_to_come_near"]
    assert subsets["stop_reason"] == "stalled"
    assert len(outcome.figures["convergence"]().axes[0].get_legend().texts) == 4
