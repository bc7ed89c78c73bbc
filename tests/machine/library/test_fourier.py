import numpy as np
import pytest
from engines import refusal, results
from scipy import ndimage

import dapsim as dap

rng = np.random.default_rng(0)


def noise(shape, dtype="f4"):
    real, imag = rng.normal(size=(2, *shape)).astype(dtype)
    return real, imag, real + 1j * imag.astype("f8")


def assert_close(found, expected, tolerance=3e-6):
    assert found.shape == expected.shape
    assert abs(found - expected).max() < tolerance * abs(expected).max()


@pytest.mark.parametrize("length", [1, 2, 3, 4, 8, 9, 14, 32, 256])
def test_any_length_as_a_row_and_as_a_long_vector(length):
    def both_ways(real, imag):
        z = dap.Complex(real, imag)
        return [dap.fft(z, axis=-1), dap.ifft(z, axis=-1)]

    for shape in (2, length), (length,):
        real, imag, z = noise(shape)
        [[forward, back]] = results(both_ways, real, imag, engines=["oracle"], machine="dap610")
        assert_close(forward, np.fft.fft(z))
        assert_close(back, np.fft.ifft(z))


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [
        ("fft2", (4, 8), {}),
        ("ifft2", (2, 3, 4), {}),
        ("fft", (3, 2, 2), {"axis": 0}),
        ("fft2", (4, 2, 2), {"axes": (0, 1, 2)}),
        ("ifft", (7,), {}),
    ],
)
def test_all_engines(name, shape, options):
    real, imag, z = noise(shape)
    for found in results(lambda *z: getattr(dap, name)(dap.Complex(*z), **options), real, imag):
        assert found.dtype == np.complex64
        assert_close(found, getattr(np.fft, name)(z, **options))


def test_integers_become_reals_and_the_input_is_left_alone():
    x = rng.integers(0, 256, (4, 4)).astype("u1")
    for found in results(dap.fft2, x):
        assert_close(found, np.fft.fft2(x))


@pytest.mark.parametrize(("word", "tolerance"), [("float16", 5e-3), ("float64", 1e-14)])
def test_accuracy_follows_the_word(word, tolerance):
    x = dap.dtype(word).cast(rng.normal(size=(6, 64)))
    [found] = results(dap.fft2, x, dtype=word, engines=["oracle"])
    assert_close(found, np.fft.fft2(x.astype("f8")), tolerance)


def test_a_convolution():
    image, kernel, _ = noise((8, 5))
    expected = ndimage.convolve(image, kernel, mode="wrap", origin=(-4, -2))
    convolve = lambda a, b: dap.ifft2(dap.fft2(a) * dap.fft2(b)).real  # noqa: E731
    for found in results(convolve, image, kernel, engines=["oracle", "fast"]):
        assert_close(found, expected)


def test_complex_arithmetic():
    def formulas(z, w, x):
        sums = [z + w, z - w, z + x, z - x, 2 - z, 1j + z, -z, z.conj(), abs(z * 1e30), z[:2]]
        return [
            *sums,
            z * w,
            z * x,
            x * z,
            x - z,
            2j * z,
            np.float32(3) * z,
            z / w,
            z / x,
            z / 2j,
            1 / z,
        ]

    (a, b, z), (c, d, w) = noise((3, 4)), noise((1, 4))
    [found] = results(
        lambda a, b, c, d: formulas(dap.Complex(a, b), dap.Complex(c, d), d),
        *(a, b, c, d),
        engines=["oracle"],
    )
    for value, expected in zip(found, formulas(z, w, d), strict=True):
        assert_close(value, expected)


def test_complex_values_compare_element_by_element():
    x = np.array([[0, 1, 2]], "i1")
    compared = lambda x: [dap.Complex(x, x) == 0, dap.Complex(x, x) != 1 + 1j]  # noqa: E731
    [found] = results(compared, x, engines=["oracle"])
    assert np.array_equal(found, [x == 0, x != 1])


def test_refusals():
    assert "no axis -2" in refusal(dap.fft2, np.ones(4))
    assert "one column" in refusal(lambda x: dap.fft(x[:, 0]), np.ones((2, 2)))
    assert "each axis once" in refusal(lambda x: dap.fft2(x, axes=(1, -1)), np.ones((2, 2)))
