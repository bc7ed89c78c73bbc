"""The classic workloads are right, are no slower than in release 0.1, and match the manual."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
from manual import ROOT
from oracle import oracle_array

gallery = SimpleNamespace(**runpy.run_path(ROOT / "tests" / "benchmarks" / "workloads.py"))

# The length of a side, and the cycles on dap510 of a program for the same job in release 0.1.
BY_HAND = {
    "sort": (32, 42_700),
    "fft2": (32, 118_366),
    "lookup": (32, 32_520),
    "bincount": (32, 172_288),
    "heat": (32, 3_632_193),
    "ising": (16, 1_292_267),
    "multigrid": (32, 1_084_727),
    "int8 layer": (32, 1_060_528),
    "binary layer": (32, 331_920),
    "mandelbrot": (32, 948_037),
    "fixed-point mandelbrot": (32, 587_373),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_right_and_no_slower_than_by_hand(name):
    workload, (n, cycles) = gallery.WORKLOADS[name], BY_HAND[name]
    found = np.asarray(workload.program(*workload.loaded(oracle_array(), 8)))
    expected = workload.expected(*workload.arguments(8))
    np.testing.assert_allclose(1.0 * found.reshape(expected.shape), 1.0 * expected, 0, 2e-5)
    assert workload.cycles(n) <= cycles


def test_the_manuals_table_is_true():
    """`python tests/benchmarks/library_figures.py cycles` prints it."""
    lines = (ROOT / "docs" / "library.md").read_text("utf-8").splitlines()
    assert [row for row in map(gallery.gallery_row, gallery.GALLERY) if row not in lines] == []
