import numpy as np
import pytest
from engines import assert_same, refusal, results

import dapsim as dap

rng = np.random.default_rng(0)
PAIRS = [
    ((5, 3), (3, 7)),
    ((2, 5, 3), (3, 4)),
    ((1, 2, 3), (3, 3, 2)),
    ((5, 1), (1, 4)),
    ((5, 3), (3, 1)),
    ((1, 3), (2, 3, 4)),
    ((5, 7), (7,)),
    ((7,), (2, 7, 3)),
    ((7,), (7,)),
]


@pytest.mark.parametrize("shapes", PAIRS, ids=str)
def test_shapes(shapes):
    a, b = (rng.integers(-9, 10, shape).astype("f4") for shape in shapes)  # so sums are exact
    for found in results(lambda a, b: a @ b, a, b):
        assert found.shape == (a @ b).shape
        assert_same(found, a @ b)


@pytest.mark.parametrize("word", ["int8", "bool"])
def test_integers_wrap_and_masks_stay_masks(word):
    a, b = (rng.integers(-99, 99, (2, 4, 4)) * (rng.random((2, 4, 4)) < 0.5)).astype(word)
    for square, column in results(lambda a, b: [dap.matmul(a, b), a @ b[:, :1]], a, b):
        assert square.dtype == column.dtype == word
        assert_same(square, a @ b)
        assert_same(column, a @ b[:, :1])


def test_a_product_in_place_writes_the_variable():
    def fourth_power(a):
        power = dap.variable(a)
        for _ in dap.loop(3):
            power @= a
        return power

    a = rng.integers(-9, 10, (3, 3))
    [found] = results(fourth_power, a, engines=["oracle"])
    assert_same(found, np.linalg.matrix_power(a, 4))


def test_refusals():
    assert "no matrix product" in refusal(dap.matmul, np.ones((2, 3)), np.ones((2, 3)))
    assert "no matrix product" in refusal(dap.matmul, np.ones((2, 3, 3)), np.ones((3, 3, 3)))
    assert "not a scalar" in refusal(lambda a: a @ 2, np.ones((2, 2)))
