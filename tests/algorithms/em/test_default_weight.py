"""The defaults on scans with faults, hot spots and a measured background."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage
from spoiled_scans import SPOILERS, Scan, pet_scan

from dapsim.algorithms import (
    Convolution,
    Geometry,
    Identity,
    Method,
    ParallelBeam,
    Problem,
    reconstruct,
    with_defaults,
)
from dapsim.algorithms.em.background import smooth_background, with_smooth_background
from dapsim.algorithms.em.weight.survey import dispersion
from dapsim.algorithms.solve import relative_error
from dapsim.algorithms.systems import project
from dapsim.scenarios import phantoms

SCAN = Scan(phantoms.brain(48), 1e5)
CLEAN = SCAN.problem()
CAMERA = CLEAN.system


@pytest.fixture(autouse=True)
def same_noise_in_any_order():
    SCAN.rng = np.random.default_rng(0)


def chosen(*problems, penalty=None):
    return with_defaults(Method(penalty), problems)


@pytest.mark.parametrize("spoiler", SPOILERS)
def test_a_spoiled_slice_gets_nearly_the_best_weight_for_its_body(spoiler):
    problem, body = SPOILERS[spoiler](SCAN)
    weight = chosen(problem).weight
    errors = {
        factor: SCAN.error(reconstruct(problem, Method(weight=weight * factor)).image, body)
        for factor in (1 / 8, 1 / 2, 1, 2, 8)
    }
    assert errors[1] < 1.15 * min(errors.values())


@pytest.mark.parametrize(("name", "randoms"), [("piecewise", 0), ("rods", 0.5)])
def test_pet_of_a_wide_body_gets_nearly_the_best_weight(name, randoms):
    problem, truth = pet_scan(phantoms.phantom(name, 48).activity, 40, 3e5, randoms)
    weight = chosen(problem).weight
    errors = {
        factor: relative_error(reconstruct(problem, Method(weight=weight * factor)).image, truth)
        for factor in (1 / 8, 1 / 2, 1, 2, 8)
    }
    assert errors[1] < 1.15 * min(errors.values())


@pytest.mark.parametrize("slices", [(), (3,)])
def test_pet_gets_one_weight_whether_its_attenuation_is_a_map_or_efficiencies(slices):
    activity = np.broadcast_to(phantoms.rods(48).activity, (*slices, 48, 48))
    problem, _ = pet_scan(activity, 40, 3e5, randoms=0.5)
    clear, mu = replace(problem.system, attenuation=None), problem.system.attenuation
    survival = np.exp(-project(clear, mu) * clear.geometry.pixel_size / 10)
    factors = Problem(clear, problem.counts, problem.background, survival)
    assert chosen(factors).weight == pytest.approx(chosen(problem).weight, rel=0.1)


@pytest.mark.parametrize("spoiler", [name for name in SPOILERS if name != "truncation"])
def test_a_spoiled_slice_does_not_set_a_volumes_weight(spoiler):
    others = [SCAN.problem() for _ in range(5)]
    spoiled = SPOILERS[spoiler](SCAN)[0]
    assert chosen(spoiled, *others).weight == pytest.approx(chosen(*others).weight, rel=0.3)


def test_nor_does_a_marker_beyond_the_end_of_the_body():
    others = [SCAN.problem() for _ in range(5)]
    alone = Problem(CAMERA, SCAN.spot(0.3, 0.2, 0.05, 2)[0])
    assert chosen(alone, *others).weight == chosen(*others).weight


@pytest.mark.parametrize("spoiler", ["marker", "bladder", "hot pixel", "wild count"])
def test_delta_and_the_break_cost_are_those_of_the_body(spoiler):
    spoiled = SPOILERS[spoiler](SCAN)[0]
    typical = SCAN.truth[SCAN.body].mean()
    assert chosen(spoiled, penalty="huber").delta == pytest.approx(typical / 4, rel=0.25)
    assert chosen(spoiled, penalty="weak-membrane").break_cost == 0.5
    uneven = np.random.default_rng(0).uniform(0.72, 0.74, CAMERA.data_shape)
    clean = dispersion([Problem(CAMERA, CLEAN.counts * uneven)])
    assert dispersion([Problem(CAMERA, spoiled.counts * uneven)]) == pytest.approx(clean, rel=0.15)


def test_dead_bins_do_not_hide_the_noise_of_scaled_counts():
    live = np.arange(CAMERA.geometry.bins) % 5 > 0
    uneven = np.random.default_rng(0).uniform(0.72, 0.74, CAMERA.data_shape)
    assert 0.7 < dispersion([Problem(CAMERA, CLEAN.counts * uneven * live, 0, live)]) < 1.1


@pytest.mark.parametrize("dead", [np.r_[15:20], np.r_[:9, 39:48]], ids=["strip", "rim"])
def test_bins_that_never_count_are_not_taken_for_edges(dead):
    counts = CLEAN.counts.copy()
    counts[:, dead] = 0
    assert 1 <= chosen(Problem(CAMERA, counts)).weight / chosen(CLEAN).weight < 4


def test_a_source_with_only_its_scatter_around_it_is_the_object():
    source = SCAN.spot(0.3, 0.2, 0.05, 1)[0]
    halo = np.random.default_rng(0).poisson(0.4 * ndimage.gaussian_filter(1.0 * source, (0, 5)))
    method = chosen(Problem(CAMERA, source + halo))
    assert method.weight < 3 * chosen(Problem(CAMERA, source)).weight
    assert len(method.notes) == 2


def test_a_body_still_counts_beside_a_far_stronger_source_and_its_scatter():
    source = SCAN.spot(0.3, 0.2, 0.08, 4)[0]
    halo = SCAN.rng.poisson(0.3 * ndimage.gaussian_filter(1.0 * source, (0, 5)))
    weight = chosen(Problem(CAMERA, CLEAN.counts + source + halo)).weight
    assert 1 / 4 < weight / chosen(CLEAN).weight < 4


def test_the_notes_say_what_was_left_out_and_where():
    assert "far brighter" in chosen(SPOILERS["marker"](SCAN)[0]).notes[-1]
    assert "at view 7, bin 19:" in chosen(SPOILERS["wild count"](SCAN)[0]).notes[-1]
    volume = CLEAN, SPOILERS["hot pixel"](SCAN)[0]
    assert "at bin 19 of every view in slice 1:" in chosen(*volume).notes[-1]


@pytest.mark.parametrize("name", phantoms.PHANTOMS)
def test_a_clean_scan_has_no_outliers(name):
    for counts in (1e3, 1e5, 1e7):
        assert len(chosen(Scan(phantoms.phantom(name, 48), counts).problem()).notes) == 2


def test_one_wild_pixel_does_not_set_an_images_weight():
    problem, _ = phantoms.simulate(Identity((48, 48)), SCAN.truth, 1e5)
    counts = problem.counts.copy()
    counts[20, 30] = 65535
    method = chosen(Problem(problem.system, counts))
    assert 1 <= method.weight / chosen(problem).weight < 3
    assert "at row 20, column 30:" in method.notes[-1]


def test_a_measured_background_is_smoothed_and_says_so():
    problem, _ = SPOILERS["measured background"](SCAN)
    smoothed, method = with_smooth_background(problem, Method())
    before, after = (np.linalg.norm(p.background - SCAN.scatter) for p in (problem, smoothed))
    assert after < before / 4
    assert smoothed.background.sum() == pytest.approx(problem.background.sum(), rel=0.01)
    assert "background was smoothed" in method.notes[0]
    assert with_smooth_background(smoothed, Method())[0] is smoothed


def test_a_very_noisy_background_gives_nearly_the_image_of_the_exact_one():
    counts = SCAN.rng.poisson(SCAN.mean + SCAN.scatter)
    exact, measured = (
        reconstruct(Problem(CAMERA, counts, background))
        for background in (SCAN.scatter, 10 * SCAN.rng.poisson(SCAN.scatter / 10))
    )
    assert SCAN.error(measured.image, SCAN.body) < 1.05 * SCAN.error(exact.image, SCAN.body)
    assert "background was smoothed" in measured.notes[0]


def test_a_computed_background_is_kept_however_rough():
    rng = np.random.default_rng(0)
    for background in (SCAN.scatter, SCAN.scatter * rng.uniform(0, 2, CAMERA.data_shape)):
        problem = Problem(CAMERA, rng.poisson(SCAN.mean + background), background)
        assert smooth_background(problem) is problem.background


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from([1, 2, 3, 5, 9, 20]),
    st.sampled_from([2, 3, 5, 9, 20]),
    st.sampled_from([1e-90, 0.37, 1, 1e90]),
    st.integers(0, 10**6),
)
@pytest.mark.filterwarnings("error")
def test_any_counts_get_a_weight(rows, cols, scale, seed):
    rng, shape = np.random.default_rng(seed), (rows, cols)
    camera = ParallelBeam(Geometry(cols, rows, cols))
    system = (camera, camera, Identity(shape), Convolution(shape, np.ones((3, 3))))[seed % 4]
    counts = rng.poisson(rng.choice([0.05, 30]) * rng.exponential(size=shape) ** rng.choice([0, 4]))
    live = rng.random(shape) < rng.choice([0.3, 1])
    live[0, 0] = True
    background = rng.poisson(rng.choice([0, 5]), shape)
    assert 0 < chosen(Problem(system, scale * counts, scale * background, live)).weight < np.inf
