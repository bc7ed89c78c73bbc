"""ML-EM and GEM against closed forms, scipy's optimiser and the reference solver."""

from dataclasses import replace

import numpy as np
import pytest
from objectives import CONVEX, EDGES, objective, optimum, scan

import dapsim as dap
from dapsim.algorithms import (
    Convolution,
    Geometry,
    Identity,
    Method,
    ParallelBeam,
    Problem,
    estimate,
    reconstruct,
)
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.solve import relative_error
from dapsim.scenarios import phantoms

PROBLEM, TRUTH = scan()
SYSTEM = PROBLEM.system
DOTS = np.random.default_rng(0).poisson(np.add.outer(np.arange(9) * 4, [2] * 4 + [40] * 4))


def never_falls(result):
    """By more than the rounding of a float32 sum of its size."""
    return np.diff(result.objective).min() >= -1e-6 * abs(result.objective[-1])


def test_ml_em_is_the_textbook_update():
    system, x = operator(SYSTEM), TRUTH + 1
    ratio = PROBLEM.counts / (system.forward(x) + PROBLEM.background)
    expected = x * system.back(ratio) / system.back(np.ones_like(ratio))
    result = reconstruct(PROBLEM, Method("none", iterations=1, initial=x))
    assert relative_error(result.image, expected) < 1e-6


def test_ml_em_of_direct_counts_is_the_counts():
    counts = np.array([3.0, 0, 7.5, 1])
    result = reconstruct(Problem(Identity(4), counts, efficiency=0.5), Method("none"))
    assert np.allclose(result.image, 2 * counts, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("penalty", "boundary"),
    [*((name, "free") for name in CONVEX), *((name, "periodic") for name in CONVEX[:4])],
)
def test_the_limit_is_scipys_optimum(penalty, boundary):
    problem = Problem(Convolution((9, 8), np.outer([1, 6, 1], [1, 6, 1]) / 64), DOTS, 0.5)
    result = reconstruct(problem, Method(penalty, boundary=boundary, iterations=400))
    assert relative_error(result.image, optimum(problem, result.method)) < 1e-3


@pytest.mark.parametrize("schedule", ["shared", "per-color"])
def test_both_schedules_reach_the_optimum_of_a_scan(schedule):
    method = Method("divergence", 0.05, schedule=schedule, iterations=600)
    result = reconstruct(PROBLEM, method)
    assert relative_error(result.image, optimum(PROBLEM, method)) < 1e-3
    assert never_falls(result)


@pytest.mark.parametrize("penalty", EDGES)
def test_the_objective_is_that_of_the_returned_image(penalty):
    problem = Problem(Identity(DOTS.shape), DOTS, 1.5, 0.8)
    result = reconstruct(problem, Method(penalty, iterations=3))
    value, _ = objective(problem, result.method)(result.image.astype(float))
    assert result.objective[-1] == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("weight", [1e-6, 0.1, 1e4])
@pytest.mark.parametrize("penalty", EDGES)
def test_the_array_follows_the_reference_at_any_weight(penalty, weight):
    iterations = 100 if penalty in CONVEX[:3] else 25  # the reference bisects the others, slowly
    result = reconstruct(PROBLEM, Method(penalty, weight, iterations=iterations), check=True)
    assert result.check_error < 1e-4
    assert never_falls(result)


@pytest.mark.parametrize(
    ("rows", "cols", "mapping"),
    [(2, 3, "crinkle"), (3, 4, "sheet"), (8, 32, "crinkle"), (7, 7, "sheet")],
)
def test_any_grid_and_mapping_follow_the_reference(rows, cols, mapping):
    """On the bit engine: the fast engine sees neither the grid nor the mapping."""
    array = dap.Array(dap.Machine("test", rows, cols), mapping=mapping, engine="bits")
    method = Method("divergence", 0.1, boundary="periodic", iterations=2)
    result = reconstruct(scan(7, views=5)[0], method, array=array, check=True)
    assert result.check_error < 1e-4
    assert (result.colors, result.proven_minimal) == (3, True)
    assert array.executed_cycles == result.ledger.cycles


@pytest.mark.parametrize("penalty", ["none", "good"])
def test_subsets_do_in_one_pass_about_what_as_many_iterations_do(penalty):
    method = Method(penalty, 0.05 if penalty == "good" else None, iterations=3)
    ordered = reconstruct(PROBLEM, replace(method, subsets=4), check=True)
    few, many = (reconstruct(PROBLEM, replace(method, iterations=n)) for n in (3, 12))
    assert ordered.check_error < 1e-5
    assert relative_error(ordered.image, many.image) < relative_error(few.image, many.image) / 4


def test_shorter_words_cost_fewer_cycles_and_more_error_at_any_scale():
    problem = Problem(SYSTEM, PROBLEM.counts * 1e6, PROBLEM.background * 1e6)
    results = [
        reconstruct(problem, Method("divergence", 0.1, iterations=20, precision=bits), check=True)
        for bits in (16, 24, 32, 64)
    ]
    for result, bound in zip(results, (1e-2, 1e-3, 1e-5, 1e-8), strict=True):
        assert result.check_error < bound
    assert np.all(np.diff([result.check_error for result in results]) < 0)
    assert np.all(np.diff([result.cycles_per_iteration for result in results]) > 0)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
@pytest.mark.parametrize("penalty", ["none", None, "huber"])
def test_scaled_counts_scale_the_image(penalty, scale):
    method = Method(penalty, iterations=20)
    scaled = Problem(SYSTEM, PROBLEM.counts * scale, PROBLEM.background * scale)
    image = reconstruct(scaled, method).image / scale
    # A default weight in the image's units is chosen on a grid of eighths of an octave.
    bound = 1e-2 if penalty == "huber" else 1e-5
    assert relative_error(image, reconstruct(PROBLEM, method).image) < bound


@pytest.mark.parametrize("background", [0, 2])
@pytest.mark.parametrize("penalty", ["none", *EDGES])
def test_no_counts_give_an_image_of_zeros_at_once(penalty, background):
    result = reconstruct(Problem(SYSTEM, 0 * PROBLEM.counts, background), Method(penalty))
    assert not result.image.any()
    assert result.stop_reason == "converged" and result.iterations < 20


def test_a_pixel_that_no_ray_sees_is_zero_or_else_follows_its_neighbours():
    problem = Problem(ParallelBeam(Geometry(8, 2, 4, arc=180)), np.full((2, 4), 12.0))
    plain = reconstruct(problem, Method("none"), check=True)
    smooth = reconstruct(problem, Method("divergence", 1), check=True)
    assert not plain.image[:2, :2].any()
    assert np.allclose(operator(problem.system).forward(plain.image), 12, rtol=1e-4)
    assert np.allclose(smooth.image, 1.5, rtol=1e-3)
    assert plain.check_error < 1e-4 and smooth.check_error < 1e-4


def test_dead_bins_and_bins_past_the_image_are_ignored():
    efficiency = np.ones(SYSTEM.data_shape)
    efficiency[:, 10] = 0
    counts = PROBLEM.counts * efficiency
    stray = counts.copy()
    stray[:, 10] = stray[0, 0] = 1000
    method = Method("divergence", 0.1, iterations=20)
    clean, dirty = (reconstruct(Problem(SYSTEM, y, 0, efficiency), method) for y in (counts, stray))
    assert np.array_equal(clean.image, dirty.image)


def test_pixels_that_decay_end_as_zeros():
    truth = np.zeros(SYSTEM.image_shape)
    truth[6:9, 5:8] = 10
    problem, _ = phantoms.simulate(SYSTEM, truth)
    result = reconstruct(problem, Method("none", iterations=300), check=True)
    assert result.check_error < 1e-4 and not result.image[:4].any()


@pytest.mark.parametrize(
    "method",
    [
        *(Method(penalty) for penalty in ["none", None, *EDGES]),
        Method("good", 1, subsets=4, initial=TRUTH),
        Method("good", 1, schedule="per-color", boundary="periodic"),
    ],
    ids=lambda method: f"{method.penalty}-{method.subsets}-{method.schedule}",
)
def test_an_estimate_is_the_executed_ledger(method):
    method = replace(method, iterations=2)
    for machine, mapping in (("dap510", "crinkle"), ("mpp", "sheet")):
        array = dap.Array(machine, mapping=mapping)
        run = reconstruct(PROBLEM, method, array=array, callback=lambda step: step.image())
        counted = estimate(SYSTEM, method, machine=machine, mapping=mapping)
        assert counted.ledger.by_section == run.ledger.by_section
        assert counted.ledger.memory.bits == run.ledger.memory.bits
        assert counted.cycles_per_iteration == run.cycles_per_iteration


def test_an_iteration_projects_once_each_way_or_once_for_each_colour():
    def cost(**settings):
        few, more = (estimate(SYSTEM, Method(iterations=n, **settings)).ledger for n in (1, 2))
        sections = (more - few).by_section
        return np.array([sections["project"], sections["back-project"]])

    assert np.array_equal(cost(penalty="good"), cost(penalty="none"))
    assert np.array_equal(cost(penalty="good", schedule="per-color"), 2 * cost(penalty="none"))
