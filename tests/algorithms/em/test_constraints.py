import itertools

import numpy as np
import pytest
from constrained_cases import PENALTY_NAMES, cases, lopsided, scipy_optimum

import dapsim as dap
from dapsim.algorithms import Constraints, Identity, Method, Problem, reconstruct_constrained
from dapsim.algorithms.solve import relative_error

CASES = cases()
LEFT = np.roll(np.arange(8), -1)
WAVE = np.exp(2j * np.pi * np.arange(8) / 8)


@pytest.fixture(scope="module")
def array():
    return dap.Array()


@pytest.mark.parametrize("imaginary", [0, 1j])
def test_the_standard_form_is_definition_8_and_has_the_same_solutions(imaginary):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3, 7)) + imaginary * rng.normal(size=(3, 7))
    rows = np.vstack([rows, rows[0] - 2 * rows[1]])
    x = rng.normal(size=7)
    standard = Constraints(rows, rows @ x).standard_form()
    gram = standard.matrix @ standard.matrix.conj().T
    assert standard.values.tolist() == [1, 0, 0]
    np.testing.assert_allclose(gram, np.diag([gram[0, 0], 1, 1]), atol=1e-12)
    np.testing.assert_allclose(standard.matrix @ x, [1, 0, 0], atol=1e-12)
    assert np.linalg.matrix_rank(np.vstack([rows, standard.matrix])) == 3

    homogeneous = Constraints(rows, np.zeros(4)).standard_form()
    assert not homogeneous.values.any()
    np.testing.assert_allclose(
        homogeneous.matrix @ homogeneous.matrix.conj().T, np.eye(3), atol=1e-12
    )


@pytest.mark.parametrize(
    ("rows", "values", "shift", "compatible"),
    [
        ([np.ones(8)], [1], LEFT, True),
        ([np.arange(8)], [3], LEFT, False),
        ([np.ones(8), WAVE.real, WAVE.imag], [1, 0, 0], LEFT, True),
        ([np.ones(8), WAVE.real, WAVE.imag], [1, 0.2, 0], LEFT, False),
        ([np.ones(8), WAVE.real], [1, 0], LEFT, False),
        ([WAVE], [0], LEFT, True),
        ([np.arange(8) % 2], [1], LEFT, False),
        ([np.arange(8) % 2], [1], LEFT[LEFT], True),
    ],
)
def test_compatibility_with_a_shift(rows, values, shift, compatible):
    assert Constraints(rows, values).compatible(shift) is compatible


@pytest.mark.parametrize("penalty", PENALTY_NAMES)
@pytest.mark.parametrize("case", CASES)
def test_the_estimate_is_scipys_from_any_start(array, case, penalty):
    problem, constraints, weight = CASES[case]
    weight = None if penalty == "none" else weight
    best = scipy_optimum(problem, constraints, penalty, weight)
    starts = (None, lopsided(best.shape))
    for initial, solver in itertools.product(starts, ("array", "reference")):
        method = Method(penalty, weight, initial=initial)
        result = reconstruct_constrained(problem, constraints, method, array=array, solver=solver)
        assert result.stop_reason == "converged"
        assert constraints.matrix @ result.image.ravel() == pytest.approx(
            constraints.values, rel=1e-5
        )
        assert relative_error(result.image, best) < 1e-3
        assert np.diff(result.objective).min() > -1e-5 * (1 + abs(result.objective).max())


@pytest.mark.parametrize("case", CASES)
def test_the_solvers_agree_step_by_step(array, case):
    problem, constraints, weight = CASES[case]
    method = Method("divergence", weight, iterations=5)
    result = reconstruct_constrained(problem, constraints, method, array=array, check=True)
    assert result.check_error < 1e-4


@pytest.mark.parametrize("solver", ["array", "reference"])
def test_without_mixing_no_mass_passes_between_colours(array, solver):
    problem, constraints, weight = CASES["sum"]
    method = Method("good", weight, initial=np.resize([0.99, 0.01], 24), iterations=50)
    stuck, mixed = (
        reconstruct_constrained(problem, constraints, method, mixing=m, array=array, solver=solver)
        for m in (False, True)
    )
    assert stuck.image[0, ::2].sum() == pytest.approx(0.99, abs=1e-5)
    assert mixed.image[0, ::2].sum() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("counts", [1, 1e10])
def test_with_no_penalty_a_probability_vector_is_the_frequencies(array, counts):
    y = counts * np.arange(24.0)
    problem = Problem(Identity(24), y)
    result = reconstruct_constrained(problem, Constraints.total(24), Method("none"), array=array)
    assert result.image[0] == pytest.approx(y / y.sum(), abs=1e-6)


def test_a_constraint_on_one_faint_pixel_holds_as_well_as_any(array):
    constraints = Constraints([np.ones(24), np.eye(24)[3]], [1, 1e-6])
    result = reconstruct_constrained(
        CASES["sum"][0], constraints, Method("divergence", 30), array=array
    )
    assert result.image[0, 3] == pytest.approx(1e-6, rel=1e-5)


def test_three_colours_on_the_bit_engine():
    problem = Problem(Identity(9), np.arange(9), efficiency=36)
    method = Method("good", 10, boundary="periodic", iterations=3)
    result = reconstruct_constrained(
        problem, Constraints.total(9), method, array=dap.Array(engine="bits"), check=True
    )
    assert result.colors == 3
    assert result.check_error < 1e-4


@pytest.mark.parametrize(
    ("rows", "values", "method", "message"),
    [
        (np.ones((2, 24)), [1, 2], Method(), "contradict"),
        (np.ones(24), -1, Method(), "every pixel positive"),
        (np.eye(24)[:2], [1, 0], Method(), "every pixel positive"),
        (np.zeros(24), 0, Method(), "all zeros"),
        (np.ones(23), 1, Method(), "23 entries"),
        (np.ones((3, 24)), [1, 2], Method(), "one row for each"),
        (np.ones(24), np.nan, Method(), "NaN"),
        ("sum", 1, Method(), "numbers"),
        (np.ones(24) * 1j, 1, Method(), "real"),
        (np.ones(24), 1, Method("itakura-saito", 1), "convex"),
        (np.ones(24), 1, Method("weak-membrane", 1), "convex"),
    ],
)
def test_bad_input_is_refused_by_name(rows, values, method, message):
    with pytest.raises(dap.InputError, match=message):
        reconstruct_constrained(CASES["sum"][0], Constraints(rows, values), method)
