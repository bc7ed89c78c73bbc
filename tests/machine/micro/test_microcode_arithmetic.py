"""The word routines, run on the bit engine, against NumPy."""

import gc
import math
from fractions import Fraction

import numpy as np
import pytest
import samples
from oracle import PLAIN, oracle_array

import dapsim as dap
from dapsim.language.operands import elementwise

FLOATS = [dap.float16, dap.float24, dap.float32, dap.float64]
COMPARISONS = ["lt", "le", "eq", "ne", "min", "max"]
UNARY = ("neg", "abs", "not", "sqrt", "log", "exp")


@pytest.fixture(autouse=True)
def no_garbage_collection():
    """Routines are millions of small tuples, and scanning them doubles these tests' time."""
    gc.disable()
    yield
    gc.enable()


def bits(rounding="nearest", mapping="crinkle"):
    return dap.Array(dap.Machine("test", rounding=rounding), engine="bits", mapping=mapping)


def operands(dtype, count, special=True):
    pair = samples.pairs(np.random.default_rng(dtype.bits), dtype, count, special)
    return [np.resize(words, (32, -(-len(words) // 32))) for words in pair]


def run(array, function, dtype, *planes):
    results = dap.program(function)(*(array.load(plane, dtype) for plane in planes))
    return {name: plane.read() for name, plane in results.items()}


def each(names):
    return lambda a, b: {n: elementwise(n, *((a,) if n in UNARY else (a, b))) for n in names}


def assert_same_bits(got, wanted):
    for name in wanted:
        np.testing.assert_array_equal(got[name], wanted[name], str(name), strict=True)
        known = wanted[name] == wanted[name]
        assert (np.signbit(got[name]) == np.signbit(wanted[name]))[known].all(), name


def conversions(a, b):
    names = ["bool", "int1", "uint1", "int8", "uint13", "int32", "uint32", "int64", "uint64"]
    return {name: a.astype(name) for name in [*names, *map(str, FLOATS)]}


def test_nearest_float32_is_numpy_bit_for_bit():
    a, b = operands(dap.float32, 100_000)
    names = ["add", "sub", "mul", "div", "sqrt", "neg", "abs", *COMPARISONS]
    with np.errstate(all="ignore"):
        wanted = {name: PLAIN[name](*((a,) if name in UNARY else (a, b))) for name in names}
    assert_same_bits(run(bits(), each(names), dap.float32, a, b), wanted)
    assert_same_bits(
        *(run(array, conversions, dap.float32, a, b) for array in (bits(), oracle_array()))
    )


@pytest.mark.parametrize("dtype", [dap.float16, dap.float24, dap.float64], ids=str)
def test_nearest_is_ieee_at_other_lengths(dtype):
    planes = operands(dtype, 8000)
    for function in (each(["add", "sub", "mul", "div", "sqrt", *COMPARISONS]), conversions):
        assert_same_bits(
            *(run(array, function, dtype, *planes) for array in (bits(), oracle_array()))
        )


@pytest.mark.parametrize("kind", ["int", "uint"])
def test_integers_are_exact_at_every_width(kind):
    names = ["add", "sub", "mul", "floordiv", "mod", "neg", "abs", "and", "or", "xor", "not"]

    def function(a, b):
        places = a.dtype.bits // 2
        others = {"shl": a << places, "shr": a >> places, "wide": a.astype("int64")}
        return each(names + COMPARISONS)(a, b) | others | {"float": a.astype(dap.float32)}

    arrays = bits(), oracle_array()
    for width in range(1, 65):
        dtype = dap.dtype(f"{kind}{width}")
        planes = operands(dtype, 100_000 if width == 32 else 900)
        assert_same_bits(*(run(array, function, dtype, *planes) for array in arrays))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("rounding", ["nearest", "chop"])
def test_inexact_results_keep_the_stated_bounds(dtype, rounding):
    if dtype == dap.float64 and np.finfo(np.longdouble).eps == dtype.epsilon:
        pytest.skip("this host has no float longer than float64 to check against")
    limits = {"log": 1.25, "exp": 2}
    if rounding == "chop":
        short = 1 + (dtype.fraction_bits + 1) / 4
        limits |= {"add": 1, "sub": 1, "sqrt": 1, "mul": short, "div": short}
    a, b = operands(dtype, 100_000 if dtype == dap.float32 else 8000, rounding == "nearest")
    results = run(bits(rounding), each(limits), dtype, a, b)
    smallest = 0 if rounding == "nearest" else dtype.tiny * (1 + 16 * dtype.epsilon)
    for name, limit in limits.items():
        with np.errstate(all="ignore"):
            exact = PLAIN[name](*(x.astype(np.longdouble) for x in (a, b)[: 2 - (name in UNARY)]))
            error = samples.ulps(results[name], exact, dtype)
        got, size = results[name], abs(exact)
        assert error[(size >= smallest) & (size <= dtype.max * 0.99)].max() <= limit, name
        assert (abs(got[size < smallest]) <= smallest).all(), name
        assert np.isinf(got[size / 1.01 > dtype.max]).all(), name
        np.testing.assert_array_equal(np.isnan(got), np.isnan(exact), name)


def test_chop_keeps_infinities_and_nan_and_has_no_subnormals():
    values = np.float32([0, -0.0, 1, -4, np.inf, -np.inf, np.nan])
    a, b = np.meshgrid(values, values)
    function = each(["add", "sub", "mul", "div", "sqrt", *COMPARISONS])
    assert_same_bits(
        *(run(array, function, dap.float32, a, b) for array in (bits("chop"), oracle_array()))
    )
    assert bits("chop").load([[1e-40, 2e-38]]).read().tolist() == [[0, np.float32(2e-38)]]


def test_chop_is_exact_on_small_whole_numbers():
    a, b = np.indices((128, 128), np.float32) + 1

    def function(a, b):
        return {"product": a * b, "quotient": a * b / b, "root": dap.sqrt(a * a), "sum": a + b}

    wanted = {"product": a * b, "quotient": a, "root": a, "sum": a + b}
    assert_same_bits(run(bits("chop"), function, dap.float32, a, b), wanted)


def test_chopped_conversions_round_toward_zero():
    a, b = operands(dap.float64, 4000, special=False)
    got, wanted = (
        run(array, conversions, dap.float64, a, b) for array in (bits("chop"), oracle_array())
    )
    single = got.pop("float32").astype(np.float64)
    inside = (abs(a) > dap.float32.tiny) & (abs(a) < dap.float32.max)
    assert (abs(single) <= abs(a))[inside].all()
    assert samples.ulps(single[inside], a[inside], dap.float32).max() < 1
    assert_same_bits(got, {name: words for name, words in wanted.items() if "float" not in name})


@pytest.mark.parametrize("rounding", ["nearest", "chop"])
def test_a_constant_gives_what_a_plane_of_it_gives(rounding):
    array, (a, _) = bits(rounding), operands(dap.float16, 500)
    names = ["add", "sub", "mul", "div", "lt", "eq", "max"]

    def with_(number, spread):
        def function(a):
            c = dap.full(a.shape, number, a.dtype) if spread else number
            return {(n, k): elementwise(n, *(a, c)[::k]) for n in names for k in (1, -1)}

        return run(array, function, dap.float16, a)

    for number in (0.0, -0.0, 1.0, -0.25, 0.1, 1e-6, 60000.0, math.inf, math.nan):
        assert_same_bits(with_(number, False), with_(number, True))


@pytest.mark.parametrize("rounding", ["nearest", "chop"])
@pytest.mark.parametrize("mapping", ["crinkle", "sheet"])
def test_a_sum_is_within_a_last_place_of_its_largest_term(rounding, mapping):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(75, 50)) * 10.0 ** rng.integers(-6, 6, (75, 50))).astype(np.float32)
    x[:, :10] = abs(x[:, :10])
    x[:, 10] = 0.1
    sums = run(bits(rounding, mapping), lambda x: {k: x.sum(k) for k in (0, 1, None)}, "float32", x)
    for axis, lines in {0: x.T, 1: x, None: [x.ravel()]}.items():
        for got, line in zip(sums[axis].ravel(), lines, strict=True):
            exact = sum(map(Fraction, line.tolist()))
            assert abs(float(got) - exact) <= np.spacing(abs(line).max()) + np.spacing(abs(got))


@pytest.mark.parametrize("rounding", ["nearest", "chop"])
def test_reductions_carry_infinities_and_nan(rounding):
    inf, large = np.inf, dap.float32.max
    x = np.float32([[inf, -inf, inf, np.nan, large, 0], [-large, 1, -inf, 1, large, 0]])
    got = run(
        bits(rounding), lambda x: {"sum": x.sum(0), "min": x.min(0), "max": x.max(0)}, "float32", x
    )
    with np.errstate(all="ignore"):
        assert_same_bits(got, {name: getattr(x, name)(0, keepdims=True) for name in got})


@pytest.mark.parametrize("constant", [255.0, -255.0])
def test_a_float_that_a_constant_is_added_to_in_place_keeps_its_sign(constant):
    x = np.array([[-300, -1, 0, 1, 300]], np.float32)
    found = dap.program(lambda x: (-x + constant, constant - -x))(dap.Array(engine="bits").load(x))
    np.testing.assert_array_equal([plane.read() for plane in found], [constant - x, constant + x])
