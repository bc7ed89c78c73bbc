"""What programs mean, and how misuse is refused."""

import inspect
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import dapsim as dap

X = np.arange(12.0).reshape(3, 4) - 3


def branches(x):
    return x if x > 0 else -x  # <-


def uses_builtin_min(x):
    return min(x, x.east)  # <-


def calls_numpy(x):
    return np.asarray(x)  # <-


def mixes_in_host_data(x):
    return x + X  # <-


def rebinds_under_a_mask(x):
    with dap.mask(x > 0):
        x = x + 1
    return x * 2  # <-


def rebinds_in_a_loop(x):
    total = dap.variable(x)
    for _ in dap.loop(3):
        x = x.east  # <-
        total += x
    return total


def counts_in_python(x):
    total, k = dap.variable(x), 0
    for _ in dap.loop(3):
        k += 2
        total += k  # <-
    return total


def breaks(x):
    for _ in dap.loop(3):  # <-
        break
    return x


def writes_a_plane(x):
    x[0] = 1  # <-


def indexes_too_far(x):
    for i in dap.loop(3):
        x[i + 1]  # <-


def indexes_for_each_pe(x):
    return x[x.astype("int8")]  # <-


def mismatches_shapes(x):
    return x + x.T  # <-


def sums_under_a_mask(x):
    with dap.mask(x > 0):
        x.sum()  # <-


def drops_a_fraction(x):
    dap.variable(x, "int8").set(x)  # <-


def overflows_a_constant(x):
    return x.astype("int4") + 8  # <-


def stops_each_pe(x):
    for _ in dap.loop(3):
        dap.until(x > 0)  # <-


def moves_by_data(x):
    return x.move(x)  # <-


def masks_floats(x):
    return x & x  # <-


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (branches, "dap.where"),
        (uses_builtin_min, "dap.minimum"),
        (calls_numpy, "read it outside"),
        (mixes_in_host_data, "array.load"),
        (rebinds_under_a_mask, "is not masked.*dap.variable"),
        (rebinds_in_a_loop, "next trip.*dap.variable"),
        (counts_in_python, "dap.variable"),
        (breaks, "dap.until"),
        (writes_a_plane, "dap.variable"),
        (indexes_too_far, "index % 3"),
        (indexes_for_each_pe, "dap.where"),
        (mismatches_shapes, "3x4 and 4x3.*resize"),
        (sums_under_a_mask, "dap.where"),
        (drops_a_fraction, "astype"),
        (overflows_a_constant, "widen"),
        (stops_each_pe, r"all\(\)"),
        (moves_by_data, "dap.route"),
        (masks_floats, "astype"),
    ],
)
def test_misuse_fails_at_its_line_and_names_the_fix(function, remedy):
    lines, first = inspect.getsourcelines(function)
    line = first + next(n for n, text in enumerate(lines) if "# <-" in text)
    with pytest.raises(dap.ProgramError, match=rf"test_language.py:{line}: .*{remedy}"):
        dap.program(function)(dap.Array(engine="count").load(X))


def test_planes_stay_with_their_array_and_program():
    here, there = (dap.Array(engine="count").load(X) for _ in range(2))
    with pytest.raises(dap.ProgramError, match="only inside a program"):
        here + 1
    with pytest.raises(dap.ProgramError, match="pass this one in"):
        dap.program(lambda x: x + there)(here)
    with pytest.raises(dap.ProgramError, match="different arrays"):
        dap.program(lambda a, b: a + b)(here, there)


@pytest.mark.parametrize(
    ("data", "dtype", "cause"),
    [
        ([[300]], "int8", "cannot hold these values"),
        ([[0.5]], "int8", "cannot hold these values"),
        ([[1e39]], None, "cannot hold these values"),
        ([[1j]], None, "cannot hold"),
        (np.zeros((0, 3)), None, "no shape"),
        (np.zeros((2, 2, 2, 2)), None, "no shape"),
        ([[1]], "float8", "float16"),
        ([[9]], dap.route(0, 3), "wider range"),
        ([[3, 1, -1, -3]], dap.route(-3, 3), "in order"),
    ],
)
def test_data_that_would_change_is_refused(data, dtype, cause):
    with pytest.raises(dap.InputError, match=cause):
        dap.Array().load(data, dtype)


@pytest.fixture(params=["fast", "bits"])
def run(request):
    def run(function, *data):
        array = dap.Array(engine=request.param)
        results = dap.program(function)(*map(array.load, data))
        return [plane.read() for plane in results]

    return run


def test_neighbours_windows_and_running_sums(run):
    def views(x):
        return (
            x.neighbor(1, -1, edges=("cyclic", "planar"), fill=7),
            x[1:, :-1],
            x[-1] + x[:, 1] + x[0, 0],
            dap.cumsum(x, 1, reverse=True),
            x**3,
        )

    padded = np.pad(np.roll(X, -1, 0), [(0, 0), (1, 0)], constant_values=7)[:, :-1]
    sums = np.cumsum(X[:, ::-1], 1)[:, ::-1]
    expected = padded, X[1:, :-1], X[-1] + X[:, 1:2] + X[0, 0], sums, X**3
    for found, wanted in zip(run(views, X), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_masks_nest_and_reach_parts_of_stacks(run):
    def masked(x):
        v, planes = dap.variable(x), dap.variable(dap.full((2, *x.shape), 1.0))
        with dap.mask(x > -2):
            planes[1, 0] = 9
            with dap.mask(x < 5):
                v *= 2
        return v, planes

    v, planes = run(masked, X)
    np.testing.assert_array_equal(v, np.where((X > -2) & (X < 5), 2 * X, X))
    expected = np.ones((2, 3, 4))
    expected[1, 0, 2:] = 9
    np.testing.assert_array_equal(planes, expected)


def test_a_variable_set_to_an_equal_one_is_still_carried(run):
    def lagging(x):
        previous, present = dap.variable(x), dap.variable(x)
        for _ in dap.loop(3):
            previous.set(present)
            present += 1
        return [previous]

    np.testing.assert_array_equal(run(lagging, X)[0], X + 2)


def test_extremes_notice_a_nan(run):
    holed = np.where(X == 2, np.nan, X)
    found = run(lambda x: [x.max(), x.min(0), x.max(1)], holed)
    for plane, expected in zip(found, [holed.max(), holed.min(0), holed.max(1)], strict=True):
        np.testing.assert_array_equal(plane.ravel(), expected)


def test_counting_masks_never_wraps(run):
    (count,) = run(lambda x: [sum([(x > 0) * 100] * 3) - 1], X)
    np.testing.assert_array_equal(count, (X > 0) * 300 - 1)


def test_python_numbers_take_the_type_of_planes():
    array = dap.Array(engine="count")
    short, whole = array.load(X, "float16"), array.load(X, "int5")
    results = dap.program(lambda s, w, a: (s * a * 2, w + 1, w * a, w / 2, w + s))(
        short, whole, 0.1
    )
    assert [str(r.dtype) for r in results] == ["float16", "int5", "float32", "float32", "float16"]


def test_arguments_nest_and_only_fixed_numbers_retrace():
    class Pair(NamedTuple):
        plane: dap.Plane
        power: int

    @dataclass(frozen=True)
    class Bundle:
        pairs: dict

    traced = []

    @dap.program(fixed=["repeats"])
    def scale(bundle, factor, repeats):
        traced.append(repeats)
        plane, power = bundle.pairs["only"]
        return Bundle({"only": Pair(sum(plane**power * factor for _ in range(repeats)), power)})

    bundle = Bundle({"only": Pair(dap.Array().load(X), 2)})
    for factor, repeats in (1.0, 1), (2.0, 1), (2.0, 3):
        result = scale.bind(bundle)(factor, repeats).pairs["only"]
        np.testing.assert_array_equal(result.plane.read(), X**2 * factor * repeats)
    assert traced == [1, 3]
