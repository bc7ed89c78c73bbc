"""Arithmetic at the corners where a machine's habits part from NumPy's."""

import numpy as np
import pytest

import dapsim as dap

VAST = dap.Machine("vast", 256, 256, memory_bits=2**24)
BASES = np.array([[-3, -1, -0.5, 0, 1, 2, 2.5, np.inf]], np.float32)


@pytest.fixture(params=["fast", "bits"])
def run(request):
    def run(function, *arguments):
        array = dap.Array(dap.Machine("ieee", 4, 4, rounding="nearest"), engine=request.param)
        loaded = [array.load(a, a.dtype) if isinstance(a, np.ndarray) else a for a in arguments]
        results = dap.program(function)(*loaded)
        return [plane.read() for plane in results]

    return run


def test_powers(run):
    exponents = np.array([[-3, -2, -0.5, 0, 1, 1.5, 2, 7]], np.float32).T
    whole, small = exponents.astype(np.int8), np.array([[100, 200, 3]], np.uint8)

    def powers(x, real, whole, small, n):
        wide = small.astype("int32")
        return x**real, x**whole, x**n, 2**real, small**2.0, small**-2, wide**n, x**-1

    with np.errstate(all="ignore"):
        expected = BASES**exponents, BASES**whole, BASES**3, 2**exponents, small**2.0
        expected += small**-2.0, small.astype(np.int32) ** 3, BASES**-1
    found = run(powers, BASES, exponents, whole, small, 3)
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, 2e-6)
    assert found[6].dtype == np.int32
    with pytest.raises(dap.ProgramError, match="may be negative"):
        run(lambda x, n: x**n, small, -1)


def test_integers_do_not_wrap_where_numpy_and_python_would_not(run):
    byte, huge = np.full((1, 5), 200, np.uint8), np.array([[2**63 + 5]], np.uint64)

    def exact(byte, huge, k, n):
        squares = dap.variable(0, "int64")
        for i in dap.loop(n - 2, n):
            squares += i * i
        return dap.cumsum(byte, 1), huge % k, n * n, squares

    expected = byte.cumsum(1), huge % 10, 10**10, 99998**2 + 99999**2
    for got, wanted in zip(run(exact, byte, huge, 10, 10**5), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)
    with pytest.raises(dap.ProgramError, match="uint64 and a negative"):
        run(lambda x, k: x < k, huge, -1)


@pytest.mark.parametrize("count", [2**32 + 2, np.array(2**32 + 2), np.array(2**63, np.uint64)])
def test_a_loop_count_past_32_bits(run, count):
    def five_trips(x, count):
        trips = dap.variable(x)
        for i in dap.loop(count):
            trips += 1
            dap.until(i == 4)
        return [trips]

    assert run(five_trips, np.zeros((1, 1), np.int32), count) == [5]


def test_reals_beside_float64_keep_their_digits(run):
    def constants(x, weight):
        x, total = x.astype("float64"), dap.variable(dap.zeros(x.shape))
        for i in dap.loop(1, 2):
            total += x * dap.where(x > 0, 0.1, 0.2) + dap.sqrt(2.0) * weight + i / 3
        return [total]

    [total] = run(constants, np.ones((1, 1), np.float32), 0.7)
    np.testing.assert_allclose(total, 0.1 + 2**0.5 * 0.7 + 1 / 3, 1e-15)


def test_no_operation_gives_back_the_variable_itself(run):
    def aliases(x):
        v, scalar = dap.variable(x), dap.variable(x.sum())
        kept = [v.resize(v.shape), v.broadcast(v.shape), dap.cumsum(v, 0), scalar.T, +v, v**1]
        kept += [v[:, :], v.neighbor(0, 0), v.astype(v.dtype), scalar.sum(), dap.full((), scalar)]
        v += 1
        scalar += 1
        return kept

    assert not any(plane.any() for plane in run(aliases, np.zeros((1, 3), np.float32)))


def test_a_loops_count_is_read_once(run):
    def shrinking(x):
        left = dap.variable(x[0, 0])
        for _ in dap.loop(left):
            left += 10
        return [left]

    assert run(shrinking, np.full((1, 1), 2, np.int32)) == [22]


def test_selections_nan_and_far_neighbours(run):
    x = np.array([[1, 8, np.nan]], np.float32)

    def corners(x):
        v = dap.variable(x)
        v[v > 2] += 1
        v[x < 2] = 3 * x[x < 2] - v[x < 2]
        far = x.neighbor(0, 2**32), x.neighbor(0, -(2**70), edges="cyclic")
        return v, dap.maximum(x, x.west), dap.minimum(2, x), *far

    extremes = np.maximum(x, [[0, 1, 8]]), np.minimum(2, x)
    expected = [[2, 9, np.nan]], *extremes, np.zeros_like(x), np.roll(x, 2**70 % 3)
    for got, wanted in zip(run(corners, x), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("attempt", "remedy"),
    [
        (lambda: dap.Array((8, 8)), "dap.Machine"),
        (lambda: dap.DType("int", 100), "int1 to int64"),
        (lambda: dap.route(0, 2**40), "reaches up to"),
        (lambda: dap.Array().load(dap.Lazy((2, 3), lambda: np.ones((3, 2)))), "promised shape"),
        (lambda: dap.Array(VAST).run(dap.program(lambda: dap.zeros((2**16, 2**16)))), "too large"),
        (lambda: dap.Array().run(dap.program(lambda: dap.zeros((2, 2), dap.route(0, 1)))), "route"),
    ],
)
def test_what_would_reach_raw_memory_is_refused(attempt, remedy):
    with pytest.raises(dap.InputError, match=remedy):
        attempt()
