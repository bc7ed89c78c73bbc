import numpy as np
import pytest

import dapsim as dap
from dapsim.algorithms import Geometry, Identity, Method, ParallelBeam, Problem, convergence_rate
from dapsim.scenarios.phantoms import phantom, simulate


@pytest.fixture(scope="module")
def scan():
    activity = phantom("brain", 12).activity + 0.1
    return simulate(ParallelBeam(Geometry(12, 12, 18)), activity, 2e4, 0.05)[0]


def test_a_flat_signal_has_the_rate_of_gauss_and_seidel():
    # Near x = y the problem is linear, and red-black sweeps square the Jacobi factor (Young).
    level, weight = 10, 0.4
    start = level + np.arange(16)
    method = Method("quadratic", weight, boundary="periodic", initial=start)
    found = convergence_rate(Problem(Identity(16), np.full(16, level)), method)
    expected = (4 * weight / (1 / level + 4 * weight)) ** 2
    assert (found.rho, found.measured) == pytest.approx((expected, expected), rel=1e-5)
    assert expected**found.iterations_per_digit == pytest.approx(0.1, rel=1e-3)


def test_ml_em_on_a_background_has_its_closed_form_even_at_zero():
    # x <- x y / (x + r) closes by r / y on y - r, and by y / r on 0.
    for counts, rho in (([8, 5, 1], 4 / 5), ([8, 6, 3], 3 / 4)):
        found = convergence_rate(Problem(Identity(3), counts, background=4), Method("none"))
        assert (found.rho, found.measured) == pytest.approx((rho, rho), rel=1e-3)


@pytest.mark.parametrize("schedule", ["shared", "per-color"])
@pytest.mark.parametrize(
    ("penalty", "weight"), [("divergence", 1), ("good", 5), ("quadratic", 0.2)]
)
def test_the_array_converges_at_the_rate_of_lemma_3(scan, penalty, weight, schedule):
    found = convergence_rate(scan, Method(penalty, weight, schedule=schedule))
    assert found.measured == pytest.approx(found.rho, rel=0.02)
    assert 1 - found.measured == pytest.approx(1 - found.rho, rel=0.1)


def test_what_lemma_3_cannot_answer_is_refused(scan):
    with pytest.raises(dap.InputError, match="limit is 4,096"):
        convergence_rate(Problem(Identity((65, 64)), np.ones((65, 64))))
    with pytest.raises(dap.InputError, match="one subset"):
        convergence_rate(scan, Method("good", 1, subsets=2))
    with pytest.raises(dap.InputError, match="still moving after 5"):
        convergence_rate(scan, Method("good", 1, iterations=5))
