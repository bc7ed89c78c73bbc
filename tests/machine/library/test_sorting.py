import numpy as np
import pytest
from engines import assert_same, refusal, results

import dapsim as dap

rng = np.random.default_rng(0)
AWKWARD = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, 1, -2.5], "f4")
SHAPES = [(5, 8), (3, 2, 7), (1, 6), (16,), (21,), (2,)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_axis_with_nans_and_ties(shape):
    x, axes = rng.choice(AWKWARD, shape), [None, *range(-len(shape), 0)]
    for found in results(lambda x: [dap.sort(x, axis) for axis in axes], x):
        for line, axis in zip(found, axes, strict=True):
            assert_same(line, np.sort(x, axis))


def test_the_network_never_takes_one_zero_for_the_other():
    x = rng.choice(np.array([0, -0.0], "f4"), 16)
    [found] = results(dap.sort, x, engines=["bits"])
    assert np.signbit(found).sum() == np.signbit(x).sum()


@pytest.mark.parametrize("word", ["bool", "int8", "uint64"])
def test_the_largest_word_is_not_lost_among_the_padding(word):
    ends = [0, 1] if word == "bool" else [np.iinfo(word).min, np.iinfo(word).max, 1]
    x = rng.choice(np.array(ends, word), (3, 11))
    for found in results(dap.sort, x):
        assert found.dtype == x.dtype
        assert_same(found, np.sort(x))


def test_sorted_indices_are_still_known_to_be_in_range():
    x, table = rng.integers(0, 99, 13), rng.random((1, 5), "f4")
    for found in results(lambda x, t: dap.lookup(t, dap.sort(x % 5 + 3) - 3), x, table):
        assert_same(found, table[0, np.sort(x % 5)])


def test_refusals():
    assert "no axis 2" in refusal(lambda x: dap.sort(x, 2), np.ones((2, 2)))
    assert "one column" in refusal(lambda x: dap.sort(x.sum(1)), np.ones((2, 2)))
    assert "not a scalar" in refusal(dap.sort, 1.0)
