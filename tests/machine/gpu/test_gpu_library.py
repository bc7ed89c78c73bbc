"""The library's routines that the GPU engine leaves to JAX, against NumPy."""

import numpy as np
import pytest
from engines import assert_same, results

import dapsim as dap

rng = np.random.default_rng(0)
AWKWARD = np.array([np.nan, np.inf, -np.inf, 0, 0.5, 1, 1, -2.5, 3], "f4")
EDGES = [-2.5, 0, 0.75, 3]


def counted(numpy, x):
    return [
        numpy.sort(x, 0),
        *(find(x, axis) for find in (numpy.argmax, numpy.argmin) for axis in (None, -1)),
        numpy.floor(x),
        numpy.round(x),
    ]


@pytest.mark.parametrize("shape", [(3, 4, 7), (14,)], ids=str)
def test_orders_and_counts_are_exact(shape):
    x, index = rng.choice(AWKWARD, shape), rng.integers(-2, 7, shape, np.int8)

    def on_array(x, index):
        found = [dap.histogram(x, EDGES), dap.bincount(index, 5), dap.lookup(x.ravel(), index % 14)]
        return [*counted(dap, x), *found]

    expected = [np.histogram(x, EDGES)[0], [(index == k).sum() for k in range(5)]]
    expected = [*counted(np, x), *expected, x.ravel()[index % 14]]
    for found in results(on_array, x, index, engines=["gpu", "oracle"]):
        for got, wanted in zip(found, expected, strict=True):
            assert_same(got, wanted)


def test_transforms_and_products():
    a, v = rng.normal(size=(2, 4, 6)).astype("f4"), rng.normal(size=6).astype("f4")

    def on_array(a, v):
        z = dap.ifft2(dap.Complex(a, 2 * a))
        return [z.real, z.imag, dap.fft(v).imag, a @ v, a[0] @ a.swapaxes(1, 2)]

    z = np.fft.ifft2(a + 2j * a)
    expected = [z.real, z.imag, np.fft.fft(v).imag, a @ v, a[0] @ a.swapaxes(1, 2)]
    for found in results(on_array, a, v, engines=["gpu", "oracle"]):
        for got, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-5)
