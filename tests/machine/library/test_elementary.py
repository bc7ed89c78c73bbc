import numpy as np
import pytest
from engines import ENGINES, assert_same, results

import dapsim as dap

rng = np.random.default_rng(0)
WORDS = ["float16", "float24", "float32", "float64"]


def engines(word):
    return ENGINES if word == "float32" else ["oracle", "bits"]


@pytest.mark.parametrize("word", WORDS)
def test_rounding_is_exact_down_to_the_sign_of_zero(word):
    real = dap.dtype(word)
    big = 1 / real.epsilon
    sizes = [0, 0.3, 0.5, 0.5 - real.epsilon / 4, 1, 1.5, 2.5, 2.7, big - 0.5, big - 1.5, big + 1]
    sizes += [real.tiny, real.max, np.inf, np.nan]
    x = real.cast([sizes, np.negative(sizes)])
    rounded = lambda x: [dap.floor(x), dap.ceil(x), round(x)]  # noqa: E731
    for found in results(rounded, x, dtype=word, engines=engines(word)):
        for whole, expected in zip(found, (np.floor(x), np.ceil(x), np.round(x)), strict=True):
            assert_same(whole, expected)
            assert_same(np.signbit(whole[:, :-1]), np.signbit(expected[:, :-1]))


def test_decimal_places_and_integers():
    x, n = 99 * rng.normal(size=(2, 9)).astype("f4"), np.arange(-35, 40, 5).astype("i2")
    [found] = results(
        lambda x, n: [round(x, 2), x.round(-1), dap.round(n, -1), dap.floor(n)],
        *(x, n),
        engines=["oracle"],
    )
    for value, expected in zip(found, [x.round(2), x.round(-1), n.round(-1), n], strict=True):
        assert value.dtype == expected.dtype
        assert_same(value, expected)


@pytest.mark.parametrize("word", WORDS)
def test_sines_and_cosines_are_as_accurate_as_the_manual_says(word):
    real = dap.dtype(word)
    reach = 1e8 if word == "float64" else 6000
    x = real.cast(rng.uniform(-1, 1, (3, 200)) * [[1], [10], [reach]])
    x[0, :4] = 0, np.inf, np.nan, 1e-3
    both = lambda x: [dap.sin(x), dap.cos(x)]  # noqa: E731
    for sine, cosine in results(both, x, dtype=word, engines=engines(word), machine="dap610"):
        with np.errstate(invalid="ignore"):
            exact = np.sin(x.astype("f8")), np.cos(x.astype("f8"))
        np.testing.assert_allclose([sine, cosine], exact, rtol=0, atol=2 * real.epsilon)
        assert (sine[0, 0], cosine[0, 0]) == (0, 1)
        assert sine[0, 3] == pytest.approx(exact[0][0, 3], rel=2 * real.epsilon, abs=0)


def test_a_large_angle_loses_accuracy_gradually_and_then_gives_nan():
    x = np.geomspace(6000, 2**21, 300).astype("f4")
    [found] = results(dap.sin, x, engines=["oracle"])
    assert_same(np.isnan(found), x >= 2**20)
    assert not (abs(found - np.sin(x.astype("f8"))) > x * 2.0**-23).any()


def test_a_function_of_a_number_does_not_widen_a_short_plane():
    scaled = dap.program(lambda x, angle: x * dap.cos(angle) * dap.floor(2.5) * dap.sin(1))
    assert scaled(dap.Array(engine="count").load([1.0], "float16"), 0.5).dtype == dap.float16
