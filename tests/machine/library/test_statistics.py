import numpy as np
import pytest
from engines import assert_same, refusal, results

import dapsim as dap

rng = np.random.default_rng(0)
SHAPES = [(5, 7), (2, 4, 3), (11,)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("word", ["float32", "int8", "bool"])
def test_the_first_extreme_or_nan_wins(shape, word):
    x = rng.integers(-3, 1, shape).astype(word)
    if word == "float32":
        x.flat[[4, 9]] = np.nan

    def places(x):
        axes = [None, *range(-x.ndim, 0)]
        return [*(x.argmax(k) for k in axes), *(x.argmin(k, keepdims=True) for k in axes)]

    for found in results(places, x):
        for place, expected in zip(found, places(x), strict=True):
            assert_same(place, expected)


def test_a_place_serves_as_an_index():
    x = rng.random(13, "f4")
    for found in results(lambda x: x[dap.argmin(x)], x):
        assert found == x.min()


def test_a_place_in_a_plane_unravels():
    x = rng.random((3, 5), "f4")
    assert [*results(lambda x: x[divmod(x.argmax(), 5)], x, engines=["oracle"])] == [x.max()]


def test_a_column_of_means_is_not_silently_made_a_stack():
    assert "two axes already" in refusal(lambda x: x - x.mean(1)[:, None], np.ones((3, 3)))


def test_means():
    def means(x):
        return [x.mean(), x.mean(0), x.mean((1, 2)), x.mean(-1, keepdims=True), (x > 9).mean()]

    x = rng.integers(0, 256, (3, 5, 4)).astype("u1")
    for found in results(means, x):
        for mean, expected in zip(found, means(x), strict=True):
            np.testing.assert_allclose(mean.squeeze(), expected.squeeze(), rtol=1e-6)


@pytest.mark.parametrize(("value", "word"), [(60000.0, "float16"), (2**62, "int64")])
def test_a_mean_does_not_overflow_where_the_sum_would(value, word):
    [found] = results(dap.mean, np.full(7, value), dtype=word, engines=["oracle"])
    assert found == pytest.approx(value, rel=1e-6)
