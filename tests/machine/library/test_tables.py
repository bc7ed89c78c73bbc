import numpy as np
import pytest
from engines import assert_same, refusal, results

import dapsim as dap

rng = np.random.default_rng(0)
SHAPES = [(5, 7), (2, 3, 4), (11,)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("table_shape", [(1, 6), (6, 1), (6,)], ids=str)
def test_lookup(shape, table_shape):
    table, x = rng.random(table_shape, "f4"), rng.integers(-99, 99, shape).astype("i2")
    for found in results(lambda t, x: dap.lookup(t, dap.clip(x % 8, 1, 5)), table, x):
        assert_same(found, table.ravel()[np.clip(x % 8, 1, 5)])


def test_lookups_chain_and_take_masks_and_scalars():
    def chained(t, x):
        return [dap.lookup(t, dap.lookup(t % 4, x > 0)), dap.lookup(t, x.argmax() % 4)]

    table, x = np.array([[7, 2, 200, 9]], "u1"), rng.normal(size=(3, 4)).astype("f4")
    for plane, scalar in results(chained, table, x):
        assert_same(plane, np.where(x > 0, 200, 9))
        assert scalar == table[0, x.argmax() % 4]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_bincount_leaves_out_what_is_outside(shape):
    x = rng.integers(-2, 9, shape).astype("i1")
    for short, long in results(lambda x: [dap.bincount(x, 6), dap.bincount(x > 2, 3)], x):
        assert_same(short, [(x == k).sum() for k in range(6)])
        assert_same(long, np.bincount(x.ravel() > 2, minlength=3))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("bins", [(10, (0, 1)), ([-np.inf, 0.1, 0.3, 0.7],)], ids=str)
def test_histogram_of_reals_on_and_beside_the_edges(shape, bins):
    edges = np.linspace(0, 1, 11, dtype="f4")
    x = rng.choice([*edges, *np.nextafter(edges[1:], -1), *np.nextafter(edges[1:], 2)], shape)
    x.flat[:3] = np.nan, np.inf, -np.inf
    for found in results(lambda x: dap.histogram(x, *bins), x):
        assert_same(found, np.histogram(x, *bins)[0])


@pytest.mark.parametrize("bins", [(8, (0, 8)), (4, (0, 4)), (5, (-3.5, 9)), (3, (7, 7))], ids=str)
def test_histogram_of_integers(bins):
    x = rng.integers(0, 8, (5, 9))
    for found in results(lambda x: dap.histogram(x, *bins), x, dtype="uint3"):
        assert_same(found, np.histogram(x, *bins)[0])


def test_refusals():
    row, index = np.ones((1, 4)), np.ones((2, 2), "u1")
    assert "from 0 to 255" in refusal(dap.lookup, row, index)
    assert "integer type" in refusal(dap.lookup, row, row)
    assert "one row" in refusal(dap.lookup, index, index)
    assert "integer type" in refusal(lambda x: dap.bincount(x, 3), row)
    assert "positive int" in refusal(lambda x: dap.bincount(x, 0), index)
    assert "fixed when tracing" in refusal(dap.histogram, row)
    assert "fixed when tracing" in refusal(lambda x: dap.histogram(x, 4, (0, x.max())), row)
    assert "no bins" in refusal(lambda x: dap.histogram(x, 4, (1, 0)), row)
