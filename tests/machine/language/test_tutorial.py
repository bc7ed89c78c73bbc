"""The tutorial's programs on both engines, which must also agree on the cycles."""

from types import SimpleNamespace

import numpy as np
import pytest
from manual import ROOT, run_page

import dapsim as dap

rng = np.random.default_rng(1)
PIXELS, (A, B) = rng.random((20, 37)) < 0.5, rng.normal(size=(2, 33, 33))


@pytest.fixture(scope="module")
def tutorial():
    return SimpleNamespace(**run_page(ROOT / "docs" / "tutorial.md"))


def life(tutorial, array):
    assert (tutorial.life(array.load(PIXELS), 9).read() == tutorial.numpy_life(PIXELS, 9)).all()


def poisson(tutorial, array):
    found = tutorial.poisson(array.load(A[:9, :12]), 1.55, 1e-4, 200).read()
    np.testing.assert_allclose(found, tutorial.exact_poisson(A[:9, :12]), atol=1e-3)


def jacobi(tutorial, array):
    expected = A[:5, :6].copy()
    for _ in range(3):
        middle, sides = expected[:, 1:-1], expected[1:-1]
        expected[1:-1, 1:-1] = (middle[2:] + middle[:-2] + sides[:, 2:] + sides[:, :-2]) / 4
    np.testing.assert_allclose(tutorial.jacobi(array.load(A[:5, :6]), 3), expected, atol=1e-6)


def heat(tutorial, array):
    found = tutorial.heat(array.load(tutorial.wave(5)), 0.1, 3).read()
    np.testing.assert_allclose(found, tutorial.wave(5, 0.1, 3), atol=1e-6)


def find_shift(tutorial, array):
    found = tutorial.find_shift(
        array.load(A[:4, :8]), array.load(np.roll(A[:4, :8], (3, 2), (0, 1)))
    )
    assert [*map(int, found)] == [3, 2]


def ising(tutorial, array):
    _, found = tutorial.ising(array.load(np.ones((32, 32), np.int8)), 0.6, 3, 150)
    assert float(found) == pytest.approx(tutorial.onsager(0.6), abs=0.005)


def cannon(tutorial, array):
    np.testing.assert_allclose(tutorial.multiply(array, A, B), A @ B, atol=1e-4)


def components(tutorial, array):
    assert tutorial.same_regions(tutorial.components(array.load(PIXELS)).read(), PIXELS)


PROGRAMS = [life, jacobi, poisson, heat, find_shift, ising, cannon, components]


@pytest.mark.parametrize("check", PROGRAMS)
def test_program_is_right_on_both_engines(tutorial, check):
    fast, bits = dap.Array(engine="fast"), dap.Array(engine="bits")
    check(tutorial, fast)
    check(tutorial, bits)
    assert fast.ledger.cycles == bits.ledger.cycles == bits.executed_cycles


@pytest.mark.parametrize("check", PROGRAMS)
def test_program_is_right_on_the_gpu_engine(tutorial, check):
    fast, gpu = dap.Array(engine="fast"), dap.Array(engine="gpu")
    check(tutorial, fast)
    check(tutorial, gpu)
    assert gpu.ledger.entries == fast.ledger.entries
