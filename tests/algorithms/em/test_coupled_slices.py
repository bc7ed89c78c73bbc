"""A volume as one problem: its penalties, its post-filter, its default weight and its memory."""

from dataclasses import replace

import numpy as np
import pytest
import volumes
from oracle import oracle_array
from scipy import ndimage, special

import dapsim as dap
from dapsim.algorithms import (
    Blur,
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
from dapsim.algorithms.penalties import PENALTIES, least_squares
from dapsim.algorithms.reference.systems import operator
from dapsim.algorithms.solve import relative_error
from dapsim.scenarios import phantoms

RANDOM = np.random.default_rng(0)
GEOMETRY = Geometry(5, 3, 6, pixel_size=4, slices=4, slice_spacing=8)
PROBLEM = Problem(ParallelBeam(GEOMETRY), RANDOM.poisson(30, GEOMETRY.data_shape))
START, TIES = RANDOM.uniform(1, 9, (2, 4, 5, 5))
ARRAY = oracle_array()


def solved(*settings, **changes):
    method = Method(*settings, iterations=3, initial=START, **changes)
    result = reconstruct(PROBLEM, method, array=ARRAY, check=True, check_geometry=False)
    assert result.check_error < 1e-4
    return result


def misfit(x):
    return special.kl_div(PROBLEM.counts, operator(PROBLEM.system).forward(x)).sum()


def squared_steps(x):
    """Between slices, rows and columns. The slices are two pixels apart."""
    return (np.diff(x, axis=0) / 2) ** 2, np.diff(x, axis=1) ** 2, np.diff(x, axis=2) ** 2


def with_image_weights(x):
    deep, down, across = squared_steps(x)
    return (TIES[:-1] * deep).sum() + 3 * down.sum() + (TIES[0, :, :-1] * across).sum()


def with_diagonals(x):
    deep, _, across = squared_steps(x)
    return across.sum() + 3 * np.sum((x[:, 1:, 1:] - x[:, :-1, :-1]) ** 2) + 3.5 * deep.sum()


@pytest.mark.parametrize(
    ("penalty", "roughness"),
    [
        ("good", lambda x: 4 * sum(map(np.sum, squared_steps(np.sqrt(x))))),
        (Penalty(lambda a, b: (a - b) ** 2, weights=[TIES, 3, TIES[0]]), with_image_weights),
        (Penalty(least_squares, weights=[TIES, 3, TIES[0]]), with_image_weights),
        (Penalty(least_squares, [(0, 1), (1, 1)], [1, 3]), with_diagonals),
        (Penalty(least_squares, [(0, 0, 1)]), lambda x: squared_steps(x)[2].sum()),
    ],
)
def test_a_penalty_is_a_gradient_in_millimetres(penalty, roughness):
    result = solved(penalty, 0.1)
    paid = -result.objective[-1] - misfit(result.image)
    assert paid == pytest.approx(0.1 * roughness(result.image), rel=1e-4)
    assert np.all(np.diff(result.objective) > 0)


def test_the_membrane_has_a_line_between_slices():
    result = solved("weak-membrane", 0.1, break_cost=0.2, anneal="quench")
    deep, down, across = (0.1 * step for step in squared_steps(result.image))
    broken = sum(np.minimum(strain, 0.2).sum() for strain in (deep, down, across))
    assert result.energy - misfit(result.image) == pytest.approx(broken, rel=1e-4)
    assert result.lines.shape == (4, 3, 5, 5) and 0 < np.mean(deep > 0.2) < 1
    np.testing.assert_array_equal(result.lines[:-1, 2] > 0.5, deep > 0.2)
    np.testing.assert_array_equal(result.lines[:, 1, :, :-1] > 0.5, across > 0.2)


def test_the_plate_has_all_the_second_derivatives():
    result = solved("weak-plate", 0.1, break_cost=1e6)
    x, sides = result.image, (2, 1, 1)
    hessian = (
        np.diff(np.diff(x, axis=i), axis=j) / (sides[i] * sides[j]) for i, j in np.ndindex(3, 3)
    )
    bending = sum(np.sum(entry**2) for entry in hessian)
    assert result.energy - misfit(result.image) == pytest.approx(0.1 * bending, rel=1e-4)
    assert (result.colors, result.proven_minimal) == (7, True)


def test_the_reference_follows_the_sampler():
    settings = {"break_cost": 0.2, "anneal": "simulated"}
    first, second = (solved("weak-membrane", 0.1, seed=k, **settings).image for k in (0, 1))
    assert relative_error(first, second) > 0.05


def test_the_bit_engine_spends_the_estimated_cycles():
    array, method = dap.Array(engine="bits"), Method("quadratic", 0.1, iterations=1, post_filter=6)
    result = reconstruct(PROBLEM, method, array=array, check=True)
    assert result.check_error < 1e-4 and result.ledger.by_section["post-filter"] > 0
    assert array.executed_cycles == result.ledger.cycles == estimate(PROBLEM, method).ledger.cycles


@pytest.mark.parametrize("slices", [None, 9])
def test_the_post_filter_is_a_gaussian_that_keeps_the_total(slices):
    geometry = Geometry(14, 2, 14, pixel_size=4, slices=slices, slice_spacing=8)
    problem = Problem(ParallelBeam(geometry), RANDOM.poisson(5, geometry.data_shape))
    plain, smooth = (
        reconstruct(problem, Method("none", iterations=1, post_filter=mm), array=ARRAY, check=True)
        for mm in (None, 10)
    )
    sigma = 10 / 2.35482 / np.array([8, 4, 4][-plain.image.ndim :])
    inside = (slice(4, -4),) * plain.image.ndim
    expected = ndimage.gaussian_filter(plain.image, sigma)
    np.testing.assert_allclose(smooth.image[inside], expected[inside], rtol=1e-4)
    assert smooth.image.sum() == pytest.approx(plain.image.sum(), rel=1e-5)
    assert smooth.check_error < 1e-4 and smooth.ledger.cycles > plain.ledger.cycles


def test_a_post_filter_needs_a_scale():
    with pytest.raises(dap.InputError, match="pixel size"):
        reconstruct(Problem(Identity(4), [1, 2, 3, 4]), Method(post_filter=2))
    with pytest.raises(dap.InputError, match="in mm"):
        reconstruct(PROBLEM, Method(post_filter=1e9))


def test_anatomy_keeps_the_edges_that_it_shows():
    body = phantoms.piecewise(24).activity
    problem, truth = phantoms.simulate(ParallelBeam(Geometry(24, 24, 24)), body, 2e4)
    plain, guided = (
        reconstruct(problem, Method(penalty, 3, iterations=60), solver="reference").image
        for penalty in (PENALTIES["good"], PENALTIES["good"].guided(body, step=1))
    )
    assert relative_error(guided, truth) < 0.5 * relative_error(plain, truth)


def test_only_a_machine_that_was_named_refuses(monkeypatch):
    small = replace(dap.load_machine("dap510"), memory_bits=2000)
    method = Method("none", iterations=1)
    with pytest.raises(dap.MemoryFullError, match="fits dap510"):
        reconstruct(PROBLEM, method, array=dap.Array(small, engine="bits"))
    new_array = dap.Array
    monkeypatch.setattr(dap, "Array", lambda **given: new_array(small, engine="bits", **given))
    result = reconstruct(PROBLEM, method)
    assert not result.ledger.fits and "more than the 2,000" in result.notes[-1]


@pytest.fixture(scope="module")
def chest():
    return volumes.scan(volumes.chest, 32, 12, 5e5, Blur(7, 0.08, 200))[0]


def test_the_default_weight_suits_a_volume():
    problem, truth = volumes.scan(volumes.lesions, 16, 6, 4e4, thickness=2)
    weight = with_defaults(Method(), [problem]).weight
    methods = (Method("divergence", weight * factor, iterations=30) for factor in (1 / 3, 1, 3))
    light, default, heavy = (
        relative_error(reconstruct(problem, method, solver="reference").image, truth)
        for method in methods
    )
    assert default < min(light, heavy)


@pytest.mark.parametrize("trouble", ["marker", "hot pixel", "wild count", "dead row"])
def test_the_default_weight_ignores_a_spoiled_slice(chest, trouble):
    counts, efficiency = chest.counts.copy(), np.ones((12, 32))
    if trouble == "marker":
        track = 15.5 + 9 * np.cos(np.arange(32)[:, None] * np.pi / 16 + 1) - np.arange(32)
        spot = np.exp(-(track[:, None] ** 2 + (np.arange(12)[:, None] - 3) ** 2) / 2)
        counts += RANDOM.poisson(spot / spot.sum() * 0.1 * counts.sum())
    elif trouble == "hot pixel":
        counts[:, 3, 12] += 300
    elif trouble == "wild count":
        counts[7, 3, 12] = 32767
    else:
        counts[:, 3] = efficiency[3] = 0
    clean, spoiled = (
        with_defaults(Method(), [problem]).weight
        for problem in (chest, Problem(chest.system, counts, efficiency=efficiency))
    )
    assert 0.75 < spoiled / clean < 1.3
