"""Every elementwise operation of the fast engine, against NumPy."""

import operator

import numpy as np
import pytest
from oracle import oracle_array

import dapsim as dap

ORDERED = [operator.lt, operator.le, operator.eq, operator.ne, dap.minimum, dap.maximum]
SHARED = [operator.add, operator.sub, operator.mul, *ORDERED, lambda a, b: -abs(a)]
REAL = [operator.truediv, lambda a, b: dap.sqrt(a)]
WHOLE = [operator.floordiv, operator.mod, operator.xor, lambda a, b: ~a >> a.dtype.bits // 2]
TARGETS = ["bool", "int5", "uint32", "int64", "float16", "float24", "float32", "float64"]


def awkward_words(dtype):
    rng = np.random.default_rng(dtype.bits)
    if dtype.is_integer:
        edges = [dtype.min, dtype.max, 0, 1, -1 % 2**64 if dtype.kind == "uint" else -1]
        bits = np.array([n % 2**64 for n in edges], np.uint64)
        return dtype.cast(np.append(bits, rng.integers(0, 2**64, 60, np.uint64)))
    edges = [0, 1, dtype.tiny, dtype.tiny / 4, dtype.max, np.inf, np.nan, 1 + dtype.epsilon]
    spread = rng.normal(size=60) * 10.0 ** rng.integers(-4, 5, 60)
    return dtype.cast([*edges, *np.negative(edges), *spread])


@pytest.mark.parametrize(
    "name", ["int8", "uint3", "int37", "uint64", "float16", "float24", "float32", "float64"]
)
def test_operations_and_conversions_are_exact(name):
    dtype = dap.dtype(name)
    operations = SHARED + (WHOLE if dtype.is_integer else REAL)

    @dap.program
    def everything(a, b):
        return [each(a, b) for each in operations] + [a.astype(target) for target in TARGETS]

    words = awkward_words(dtype)
    answers = []
    for array in dap.Array(), oracle_array():
        planes = [array.load(grid, dtype) for grid in np.meshgrid(words, words)]
        answers.append([plane.read() for plane in everything(*planes)])
    for found, expected in zip(*answers, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("name", ["int64", "uint64", "int37"])
def test_long_words_divide_by_constants_exactly(name):
    dtype = dap.dtype(name)
    divisors = [2, 7, 2**31 + 1, min(dtype.max, 2**62 - 1)]
    near = [dtype.max // d * d + step for d in divisors for step in (-1, 0)]
    words = np.append(awkward_words(dtype), np.array(near, dtype.storage))
    program = dap.program(lambda a: [(a // d, a % d) for d in divisors])
    for d, found in zip(divisors, program(dap.Array().load(words, dtype)), strict=True):
        pairs = zip(*(plane.read()[0].tolist() for plane in found), strict=True)
        assert [*pairs] == [divmod(word, d) for word in words.tolist()]


def test_float24_rounds_once_even_beside_a_tie():
    rng, word = np.random.default_rng(0), dap.float24
    scales = 2.0 ** rng.choice([-140, -126, -64, -17, -16, -9, 0, 1, 63, 126], (2, 400, 400))
    fractions = rng.choice([1, 2**15 - 1, 2**14, 0, *rng.integers(0, 2**15, 4)], scales.shape)
    fractions[:, 200:] = rng.integers(0, 2**15, (2, 200, 400))
    a, b = word.cast((1 + fractions / 2**15) * scales * rng.choice([-1, 1], scales.shape))
    a.view(np.uint32)[0, :4] = 0x7FFFFFFF, 0x7F800000, 0x80000000, 0  # the NaN that GPUs make
    b[0, :4] = 1, -np.inf, -0.0, -0.0

    def operations(a, b, sqrt):
        return [a + b, a - b, a * b, a / b, sqrt(a), a - a]

    array = dap.Array("mpp")
    found = dap.program(lambda a, b: operations(a, b, dap.sqrt))(
        array.load(a, word), array.load(b, word)
    )
    with np.errstate(all="ignore"):
        exact = operations(a.astype(float), b.astype(float), np.sqrt)
    for plane, expected in zip(found, map(word.cast, exact), strict=True):
        np.testing.assert_array_equal(plane.read(), expected)
        zero = expected == 0
        np.testing.assert_array_equal(np.signbit(plane.read()[zero]), np.signbit(expected[zero]))


@pytest.mark.parametrize("name", ["int16", "uint16"])
def test_short_integers_divide_exactly(name):
    words = np.arange(2**16).astype(name).reshape(256, 256)
    divide = dap.program(lambda a, b: (a // b, a % b, a // 7))
    array = dap.Array("mpp")
    for divisors in words.T, words[::-1], words[:1], words - 1:
        found = divide(array.load(words), array.load(np.broadcast_to(divisors, words.shape)))
        with np.errstate(all="ignore"):
            for plane, expected in zip(found, [*divmod(words, divisors), words // 7], strict=True):
                np.testing.assert_array_equal(plane.read(), expected)


def test_float16_is_ieee_half():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256)
    array = dap.Array()
    product = dap.program(lambda a, b: a * b)(
        *(array.load(h, "float16") for h in (halves, halves.T))
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(product.read(), halves * halves.T)


@pytest.mark.parametrize("dtype", [dap.float32, dap.float64])
@pytest.mark.parametrize("name", ["log", "exp"])
def test_log_and_exp_are_within_two_ulps(name, dtype):
    rng = np.random.default_rng(0)
    reach = 1.2 * np.log(dtype.max)
    with np.errstate(all="ignore"):
        x = np.append(rng.uniform(-reach, reach, 20_000), rng.normal(size=20_000))
        x = np.append(dtype.cast(np.exp(x) if name == "log" else x), awkward_words(dtype))
        expected = getattr(np, name)(x.astype(np.longdouble)).astype(x.dtype)
    found = dap.program(getattr(dap, name))(dap.Array().load(x, dtype)).read()[0]
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    np.testing.assert_array_max_ulp(found[finite], expected[finite], 2)
