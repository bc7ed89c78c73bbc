"""Penalties: their values, their convexity, and discrepancies of a user's own."""

import math

import numpy as np
import pytest
from scipy.special import wrightomega

import dapsim as dap
from dapsim.algorithms import (
    Identity,
    Method,
    Penalty,
    Problem,
    check_convexity,
    penalties,
    penalty_value,
    reconstruct,
)
from dapsim.algorithms.penalties import PENALTIES, i_divergence, least_squares
from dapsim.algorithms.penalties.differentiation import Leaf
from dapsim.algorithms.penalties.m_steps import load_roughness, wright_omega
from dapsim.algorithms.solve import relative_error

LOG2 = math.log(2)
SPARSE = Problem(Identity((9, 8)), np.random.default_rng(1).poisson(np.linspace(0, 4, 8), (9, 8)))

# With delta = 2, the row 1, 4, 4, 2 has edges (1, 4), (4, 4), (4, 2) and, if periodic, (2, 1).
ROW = np.array([[1.0, 4, 4, 2]])
WORKED = {
    "quadratic": (9 + 4, 1),
    "divergence": (6 * LOG2 + 2 * LOG2, LOG2),
    "good": (4 + 4 * (2 - 2**0.5) ** 2, 4 * (2**0.5 - 1) ** 2),
    "itakura-saito": (2.25 + 0.5, 0.5),
    "huber": (4 + 2, 0.5),
    "log-cosh": (4 * math.log(math.cosh(1.5) * math.cosh(1)), 4 * math.log(math.cosh(0.5))),
    "relative-difference": (9 / 11 + 4 / 10, 1 / 5),
}


@pytest.mark.parametrize("boundary", ["free", "periodic"])
@pytest.mark.parametrize("name", PENALTIES)
def test_values_match_a_worked_case(name, boundary):
    inner, wrapped = WORKED[name]
    expected = inner + wrapped * (boundary == "periodic")
    delta = 2 if PENALTIES[name].takes_delta else None
    assert penalty_value(ROW[0], name, boundary, delta) == pytest.approx(expected)
    array, method = dap.Array(), Method(name, 3, boundary=boundary, delta=delta)
    prior = load_roughness(array, ROW.shape, method.weighted, dap.float32)
    on_array = dap.program(lambda prior, x: prior.value(x))(prior, array.load(ROW))
    assert float(on_array) == pytest.approx(3 * expected, rel=1e-5)


def test_values_on_permutations_volumes_and_complex_numbers():
    swapped = Penalty(least_squares, permutations=[[1, 0, 2], [2, 0, 1]], weights=[1, 10])
    assert penalty_value([1, 2, 4], swapped) == 2 + 10 * (9 + 1 + 4)
    cube = np.arange(8).reshape(2, 2, 2)
    assert penalty_value(cube, "quadratic") == 4 * (16 + 4 + 1)
    assert penalty_value(cube, Penalty(least_squares, [(1, 1, 1)])) == 49
    assert penalty_value([0, 3 + 4j], "quadratic") == 25
    assert penalty_value(np.array([200, 0], np.uint8), "quadratic") == 40_000
    assert penalty_value([1, 2], Penalty(i_divergence)) == pytest.approx(1 - LOG2)


@pytest.mark.parametrize(
    ("penalty", "convex", "rule"),
    [
        (PENALTIES["quadratic"], True, "eq. 17"),
        (PENALTIES["huber"], True, "eq. 17"),
        (PENALTIES["divergence"], True, "Lemma 1"),
        (PENALTIES["relative-difference"], True, "Lemma 1"),
        (PENALTIES["itakura-saito"], False, "Lemma 2"),
        (Penalty(lambda x, xi: 1 - np.exp(-((x - xi) ** 2))), False, "eq. 17"),
        (Penalty(lambda x, xi: xi * np.log(x / xi) ** 2), False, "Lemma 1"),
        (Penalty(lambda x, xi: (x**2 - xi**2) ** 2), False, "eq. 15"),
    ],
)
def test_convexity(penalty, convex, rule):
    found = check_convexity(penalty)
    assert found.convex == convex and rule in found.reason
    notes = reconstruct(SPARSE, Method(penalty, 1, iterations=1), solver="reference").notes
    assert any("not convex" in note for note in notes) != convex


@pytest.mark.parametrize("name", ["quadratic", "good"])
def test_a_copy_of_h_finds_the_closed_form(name):
    bundled = PENALTIES[name]
    own = Penalty(lambda x, xi: bundled.h(x, xi), both_ways=bundled.both_ways)
    general = reconstruct(SPARSE, Method(own, 0.1, iterations=10), check=True)
    closed = reconstruct(SPARSE, Method(name, 0.1, iterations=10))
    assert max(relative_error(general.image, closed.image), general.check_error) < 1e-5
    assert general.cycles_per_iteration > closed.cycles_per_iteration


@pytest.mark.parametrize(
    "h", [lambda x, xi: np.minimum((x - xi) ** 2, 1), lambda x, xi: abs(x - xi)]
)
@pytest.mark.parametrize("solver", ["array", "reference"])
def test_any_h_is_monotone(h, solver):
    method = Method(Penalty(h), 2, iterations=20, initial=SPARSE.counts + 0.5)
    objective = reconstruct(SPARSE, method, solver=solver).objective
    assert np.diff(objective).min() > -1e-5 * abs(objective[-1]) and objective[-1] > objective[0]


@pytest.mark.parametrize(
    ("penalty", "colors"),
    [
        (Penalty(i_divergence, [(0, 1), (1, 0), (1, 1), (1, -1)], [1, 1, 0.7, 0.7], True), 4),
        (Penalty(i_divergence, [(2, -1)], [3]), 2),
    ],
)
def test_other_shifts_and_weights(penalty, colors):
    result = reconstruct(SPARSE, Method(penalty, 0.3, iterations=10), check=True)
    assert result.check_error < 1e-5 and result.colors == colors


@pytest.mark.parametrize(
    "f",
    [
        lambda t: np.log(np.cosh(40 * t)) + np.sinh(t / 99) * np.tanh(t),
        lambda t: np.hypot(t, 2) / np.sqrt(np.square(t) + 1) - 2**t,
        lambda t: np.log1p(np.expm1(t) ** 2) + np.maximum(t, 1) ** 2.5 + np.clip(t, -1, 1) ** 3,
    ],
)
def test_derivatives_match_differences(f):
    @dap.program
    def derivatives(x):
        y = f(Leaf(x, slope=1))
        return y.value, y.slope.value, y.slope.slope.value

    t, step = np.array([[-2.5, -0.3, 1e-4, 0.7, 3]]), 1e-5
    value, slope, curvature = (
        plane.read() for plane in derivatives(dap.Array().load(t, "float64"))
    )
    assert np.allclose(value, f(t), 1e-10)
    assert np.allclose(slope, (f(t + step) - f(t - step)) / (2 * step), 1e-6)
    assert np.allclose(curvature, (f(t + step) - 2 * f(t) + f(t - step)) / step**2, 1e-4, 1e-2)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 2e-6), ("float64", 1e-14)])
def test_wright_omega(dtype, bound):
    z = dap.Array().load(1 + np.logspace(-6, 12, 400), dtype)
    found = dap.program(wright_omega)(z).read()
    assert np.allclose(found, wrightomega(z.read().astype(float)), bound, 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Penalty(lambda x: x), "h\\(x, xi\\)"),
        (lambda: Penalty(lambda x, xi: math.log(x / xi) ** 2), "NumPy's functions"),
        (lambda: Penalty(lambda x, xi: np.arctan(x - xi) ** 2), "no arctan"),
        (lambda: Penalty(lambda x, xi: x - xi), "no discrepancy"),
        (lambda: Penalty(least_squares, [(0, 0)]), "whole steps"),
        (lambda: Penalty(least_squares, [(0, 0.5)]), "whole steps"),
        (lambda: Penalty(least_squares, [(0, 0, 1)]), "more axes"),
        (lambda: Penalty(least_squares, weights=[1]), "1 weights for 2 shifts"),
        (lambda: Penalty(least_squares, weights=[1, -1]), "above 0"),
        (lambda: Penalty(least_squares, weights=[np.ones((8, 9)), 1]), "one shape"),
        (lambda: Penalty(least_squares, weights=[np.ones(8), 1]), "an image for each shift"),
        (lambda: Penalty(least_squares, weights=2), "an image for each shift"),
        (lambda: Penalty(least_squares, permutations=2), "lists of site numbers"),
        (lambda: Penalty(least_squares, permutations=[range(72)]), "no wires"),
    ],
)
def test_bad_penalties_are_refused(make, message):
    with pytest.raises(dap.InputError, match=message):
        reconstruct(SPARSE, Method(make(), 1, iterations=1))


@pytest.mark.parametrize(
    ("x", "penalty", "message"),
    [
        ([1, 2j], "good", "complex"),
        ([1, -1], "divergence", "above 0"),
        ([1, 2], "huber", "needs delta"),
        ([1, 2], "none", "no roughness penalty"),
        ([1, 2], Penalty(penalties.good, permutations=[[0, 0]]), "exactly once"),
    ],
)
def test_bad_values_are_refused(x, penalty, message):
    with pytest.raises(dap.InputError, match=message):
        penalty_value(x, penalty)
