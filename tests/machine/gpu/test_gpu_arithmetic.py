"""The GPU engine's arithmetic against NumPy's, bit for bit, where XLA would take liberties."""

import operator

import numpy as np
import pytest
import samples
from oracle import oracle_array

import dapsim as dap

ORDERED = [operator.lt, operator.le, operator.eq, operator.ne, dap.minimum, dap.maximum]
SHARED = [operator.add, operator.sub, operator.mul, *ORDERED, lambda a, b: -abs(a)]
WHOLE = [operator.floordiv, operator.mod, operator.xor, lambda a, b: ~a >> a.dtype.bits // 2 << 1]
REAL = [operator.truediv, lambda a, b: dap.sqrt(a), lambda a, b: a.max() + b.min(axis=1)]
TEMPTING = [
    lambda a, b: a * b + a,
    lambda a, b: a * b - b * a,
    lambda a, b: a + 0.1 + 0.7,
    lambda a, b: a * 0.1 * 0.7,
    lambda a, b: a / 3,
    lambda a, b: a / b[1, 50],
    lambda a, b: a / b / a,
    lambda a, b: a / dap.sqrt(b),
    lambda a, b: dap.sqrt(a * a),
    lambda a, b: a + 0.0,
    lambda a, b: a.astype("float32").astype(a.dtype),
]
TARGETS = ["bool", "int5", "uint32", "int64", "uint64", "float16", "float24", "float32", "float64"]


@pytest.mark.parametrize(
    "name", ["int8", "uint3", "int37", "uint64", "float16", "float24", "float32", "float64"]
)
def test_operations_and_conversions_are_exact(name, as_xla_rounds):
    dtype = dap.dtype(name)
    operations = SHARED + (WHOLE if dtype.is_integer else REAL + TEMPTING)

    @dap.program
    def everything(a, b):
        return [each(a, b) for each in operations] + [a.astype(target) for target in TARGETS]

    pairs = np.array(samples.pairs(np.random.default_rng(0), dtype, 4000))[:, :4000].reshape(
        2, 40, -1
    )
    if as_xla_rounds and dtype in (dap.float32, dap.float64):
        pairs[abs(pairs) < 2 * dtype.tiny] *= 4  # a CPU also flushes what would round up to `tiny`
    found, expected = (
        [plane.read() for plane in everything(*(array.load(words, dtype) for words in pairs))]
        for array in (dap.Array("mpp", engine="gpu"), oracle_array("mpp"))
    )
    for number, (got, wanted) in enumerate(zip(found, expected, strict=True)):
        np.testing.assert_array_equal(got, wanted, f"result {number}", strict=True)
        assert (np.signbit(got) == np.signbit(wanted))[wanted == 0].all(), number


@pytest.mark.parametrize("dtype", [dap.float16, dap.float32, dap.float64], ids=str)
def test_log_and_exp_are_within_two_ulps(dtype):
    x = dtype.cast(np.append(np.linspace(-1, 1, 5000) * np.log(dtype.max) * 0.97, [0, 1, np.inf]))
    x = np.append(x, dtype.cast(np.exp(x))).reshape(2, -1)
    found = dap.program(lambda x: (dap.log(x), dap.exp(x)))(dap.Array(engine="gpu").load(x, dtype))
    for plane, function in zip(found, (np.log, np.exp), strict=True):
        with np.errstate(all="ignore"):
            exact = function(x.astype(np.longdouble))
        got, finite = plane.read(), abs(exact) <= dtype.max
        np.testing.assert_array_equal(got[~finite], dtype.cast(exact[~finite]))
        assert samples.ulps(got[finite], exact[finite], dtype).max() <= 2


def test_a_long_sum_keeps_its_digits():
    x = np.full((2048, 2048), 0.1, np.float32)
    total = dap.program(lambda x: x.sum())(dap.Array("mpp", engine="gpu", overcommit=True).load(x))
    assert float(total) == pytest.approx(x.sum(dtype=float), rel=2e-6)
