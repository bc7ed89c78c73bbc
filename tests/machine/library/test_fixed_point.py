"""Fixed-point words, against exact fractions."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from engines import assert_same, refusal, results
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracle import oracle_array

import dapsim as dap
from dapsim.micro.table import operation_costs

Q = dap.dtype("fixed4.8")
X = np.arange(-70, 74).reshape(12, 12) * 27 / 256  # exact in Q, and not in order of size by column
HALF = Fraction(1, 2)

words = st.builds(dap.fixed, st.integers(-2, 12), st.integers(3, 18), st.booleans())


def samples(word, seed):
    """Both ends of the range, the steps around zero, and some others."""
    raw = word.raw
    counts = np.random.default_rng(seed).integers(raw.min, raw.max, 12, endpoint=True)
    counts[:5] = np.clip([raw.min, raw.max, -1, 0, 1], raw.min, raw.max)
    return counts * word.epsilon


def exactly(function, *arrays):
    return np.frompyfunc(lambda *xs: function(*map(Fraction, xs)), len(arrays), 1)(*arrays)


def nearest(values, word):
    """A tie goes up."""
    step = Fraction(word.epsilon)
    return exactly(lambda x: math.floor(x / step + HALF) * step, values)


def wrapped(values, word):
    span, least = Fraction(2) ** word.whole_bits, Fraction(word.min)
    return exactly(lambda x: (x - least) % span + least, values)


def run(function, *loaded, engine="oracle", machine="dap510"):
    array = oracle_array() if engine == "oracle" else dap.Array(machine, engine=engine)
    found = dap.program(function)(*(array.load(*each) for each in loaded))
    assert array.executed_cycles in (None, array.ledger.cycles)
    return [x.peek() for x in found]


EXACT = [
    operator.add,
    operator.sub,
    operator.lt,
    operator.ge,
    operator.eq,
    lambda a, b: -a,
    lambda a, b: abs(b),
]


def arithmetic(a, b):
    exact = [function(a, b) for function in EXACT]
    return [a * b, a // b, a % b, dap.minimum(a, b), dap.where(a > b, a, b), *exact]


def check_arithmetic(first, second, **where):
    a, b = samples(first, 0)[:, None], samples(second, 1)[None]
    found = run(arithmetic, (a, first), (b, second), **where)
    finer = max(first, second, key=lambda word: word.fraction_bits)
    expected = [
        nearest(exactly(operator.mul, a, b), finer),
        exactly(lambda a, b: b and a // b, a, b),
        exactly(lambda a, b: b and a % b, a, b),
        np.minimum(a, b),
        np.maximum(a, b),
        *(exactly(function, a, b) for function in EXACT),
    ]
    for values, wanted in zip(found, expected, strict=True):
        assert (values == wanted).all()


@given(words, words, st.sampled_from([{}, {"alu_bits": 4}, {"shift_register": 32}]))
@settings(max_examples=25)
def test_results_are_exact_but_for_one_rounding_and_never_wrap(first, second, pe):
    check_arithmetic(first, second, engine="bits", machine=dap.Machine("test", **pe))


@pytest.mark.parametrize("engine", ["fast", "gpu"])
def test_the_other_engines_give_the_same_bits(engine):
    check_arithmetic(dap.fixed(3, 14), dap.fixed(1, 9, signed=False), engine=engine)


@given(words, words)
@settings(max_examples=25)
def test_conversions(source, target):
    x = samples(source, 2)[None]
    found = run(
        lambda x: [x.astype(word) for word in (target, "float64", "int8", "bool")],
        (x, source),
        engine="bits",
    )
    expected = (
        wrapped(nearest(x, target), target),
        x,
        np.trunc(x).astype(int).astype("int8"),
        x != 0,
    )
    for values, wanted in zip(found, expected, strict=True):
        assert (values == wanted).all()


@pytest.mark.parametrize("real", ["float16", "float32"])
def test_a_float_rounds_to_nearest_and_saturates(real):
    x = np.array([[0.1, 0.125, -0.1, -0.125, -0.2, 1.6, 1.9, 900, -2.2, np.inf, -np.inf, np.nan]])
    signed = [0, 0.25, 0, -0.25, -0.25, 1.5, 1.75, 1.75, -2, 1.75, -2, 0]
    unsigned = [0, 0.25, 0, 0, 0, 1.5, 2, 3.75, 0, 3.75, 0, 0]
    for found in results(lambda x: [x.astype("fixed2.2"), x.astype("ufixed2.2")], x, dtype=real):
        assert_same(np.vstack(found), [signed, unsigned])
    assert_same(dap.fixed(2, 2).cast(x), [signed])


@given(words, st.floats(-300, 300, allow_subnormal=False))
@example(dap.fixed(1, 3, signed=False), 0.004)  # every product rounds to 0
@settings(max_examples=60)
def test_a_python_number_keeps_its_digits(word, number):
    x, number = samples(word, 3)[None], round(number, 6) or 1
    found = run(lambda x: [x * number, x + number, number - x, x <= number, x == number], (x, word))
    assert abs(found[0] - x * number).max() <= 0.75 * word.epsilon
    assert abs(np.vstack(found[1:3]) - [*(x + number), *(number - x)]).max() <= word.epsilon / 2
    assert_same(np.vstack(found[3:]), np.vstack([x <= number, x == number]))


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("x + x", "fixed5.8"),
        ("x * x", "fixed8.8"),
        ("x * 0.5", "fixed4.8"),
        ("x / 3", "fixed4.8"),
        ("x * (x > 0)", "fixed4.8"),
        ("x + byte", "fixed10.8"),
        ("x.sum(0)", "fixed8.8"),
        ("x ** 2", "fixed8.8"),
        ("x * real", "float32"),
        ("x / x", "float32"),
        ("dap.sqrt(x)", "float32"),
    ],
)
def test_the_type_of_a_result(text, word):
    array, program = dap.Array(engine="count"), dap.program(eval(f"lambda x, byte, real: {text}"))
    assert program(array.load(X, Q), array.load(1, "uint8"), 0.5).dtype == dap.dtype(word)


@given(words, words, words)
@settings(max_examples=15)
def test_multiply_rounds_once_to_the_type_that_is_asked_for(first, second, target):
    a, b = samples(first, 0)[:, None], samples(second, 1)[None]
    [found] = run(lambda a, b: [dap.multiply(a, b, target)], (a, first), (b, second), engine="bits")
    assert (found == wrapped(nearest(exactly(operator.mul, a, b), target), target)).all()


def moves(x, lib):
    stack = lib.stack([x, -x, x[::-1]])
    return [
        x.T[1::2],
        x.reshape(8, 18),
        x.ravel()[5:40:3],
        stack.sum(0),
        stack.swapaxes(0, 2)[1],
        lib.concatenate([x, x * 16], 1),
        x.ravel()[:131].sum(),
        x.ravel()[:131].max(),
        x.min(1),
        x.sum(1),
    ]


def library(x, lib):
    ties = (x * 4 // 1) / 4
    return [
        lib.sort(-x.ravel()[:100]),
        lib.cumsum(x, 1),
        lib.cumsum(x),
        lib.argmax(x.T, 0),
        lib.floor(x),
        lib.ceil(x),
        lib.round(ties),
        lib.clip(x, -1.5, 2),
        ties @ ties.T,
        ties.ravel() @ ties.ravel(),
    ]


@pytest.mark.parametrize("function", [moves, library])
def test_all_that_takes_a_plane_takes_fixed_point(function):
    for found in results(lambda x: function(x, dap), X, dtype=Q, engines=["oracle", "bits"]):
        for values, expected in zip(found, function(X, np), strict=True):
            assert_same(values, expected)


def test_routines_that_give_reals_or_counts():
    def routines(x):
        z = dap.Complex(x * 0, x * x) + 1
        return [
            x.mean(),
            dap.sin(x),
            dap.fft(x).real,
            2**x,
            dap.round(x, 1),
            dap.histogram(x, 7, (-3, 4)),
            dap.lookup(x[0], dap.coordinates((1, 12))[1] // 2),
            z.imag,
            x.neighbor(0, 1, fill=0.5)[:, -1],
        ]

    expected = [
        X.mean(),
        np.sin(X),
        np.fft.fft(X).real,
        2**X,
        X.round(1),
        [np.histogram(X, 7, (-3, 4))[0]],
        [X[0].repeat(2)[:12]],
        np.floor(X * X * 256 + 0.5) / 256,
        np.full((12, 1), 0.5),
    ]
    for values, wanted in zip(run(routines, (X, Q)), expected, strict=True):
        np.testing.assert_allclose(values, wanted, rtol=1e-5, atol=1e-4)


def test_a_variable_keeps_its_type_through_masks_and_loops():
    def decay(x):
        level, total = dap.variable(x), dap.variable(dap.zeros(x.shape, "fixed8.4"))
        for _ in dap.loop(5):
            with dap.mask(level > 0.3):
                level *= 0.75
            total += level
        return [level, total]

    level, total = X, 0
    for _ in range(5):
        level = np.where(level > 0.3, np.floor(level * 0.75 * 256 + 0.5) / 256, level)
        total = np.floor((total + level) * 16 + 0.5) / 16
    for found in results(decay, X, dtype=Q):
        assert_same(np.array(found), [level, total])


def test_a_view_is_free_and_shows_the_steps():
    array = dap.Array()
    x = array.load([0.3, -1], Q)
    loaded = array.ledger.cycles
    count, halved = dap.program(lambda x: (x.view("int12"), x.view("fixed3.9")))(x)
    assert array.ledger.cycles == loaded
    assert_same(count.read(), [77, -256])
    assert_same(halved.read(), [77 / 512, -0.5])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x.astype("fixed16.16") ** 3, "over 63 bits: shorten"),
        (lambda x: x.astype(Q) & 1, "x.view('int12')"),
        (lambda x: x.astype(Q).view("int16"), "keeps a word's length and sign"),
        (lambda x: dap.where(x > 0, x.astype(Q), 8), "8 does not fit in fixed4.8"),
        (lambda x: dap.variable(x, Q).set(x), "would lose part of a float32"),
        (lambda x: dap.variable(x, "int8").set(x.astype(Q)), "would lose part"),
        (lambda x: x[x.astype(Q).max()], "an index is an int"),
    ],
)
def test_misuse_is_refused(function, words):
    assert words in refusal(function, X)


@pytest.mark.parametrize("value", [8, -8.01, np.nan, np.inf])
def test_a_value_that_does_not_fit_is_not_loaded(value):
    with pytest.raises(dap.ProgramError, match=r"test_fixed_point\.py:\d+: fixed4\.8 cannot hold"):
        dap.Array().load([0, value], Q)


@pytest.mark.parametrize("name", ["fixed8", "fixed0.0", "fixed32.32", "fixed-8.8"])
def test_a_bad_name_shows_a_good_one(name):
    with pytest.raises(dap.InputError, match=r"such as fixed4\.12"):
        dap.dtype(name)


def test_rounding_a_product_costs_nothing():
    """Long multiplication has n rows of n + 1 bits, at three cycles a bit."""
    n, cost = 16, operation_costs(words=["ufixed0.16"])["ufixed0.16.mul"].cycles
    assert 3 * n * n < cost <= 3 * n * (n + 1) + 2
