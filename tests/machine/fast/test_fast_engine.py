"""What is particular to the fast engine: wide rows, threads and the compile cache."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import oracle_array

import dapsim as dap
from dapsim import cache
from dapsim.fast import engine, native
from dapsim.fast.planner import Plan

VIEWS, ROWS, COLS, LINE = 70, 40, 123, 200


@dap.program
def sweep(x, weights, route, fraction):
    """Has each kind of work that threads share, on rows wide enough to have an interior."""
    smooth = x.neighbor(1, -2, edges="cyclic") + x.west + x.north.east
    lines = dap.variable(dap.zeros((VIEWS, LINE)))
    for v in dap.loop(VIEWS):
        moved = (smooth * weights[v]).resize((ROWS, LINE)).move(route[v])
        lines[VIEWS - 1 - v] = (moved + fraction[v] * (moved.west - moved)).sum(0)
    total, trail = dap.variable(x), dap.variable(lines)
    for v in dap.loop(VIEWS):
        with dap.mask(weights[v] > 0.5):
            weights[v] * fraction[v]  # only its tally matters
        total += weights[v] * x
    for v in dap.loop(VIEWS - 1):
        trail[v + 1] = trail[v] / 2 + 1  # each trip needs the last, so it cannot be shared
    return lines, total, trail, dap.log(weights[0]).sum()


def swept(array, wild=1.0):
    rng = np.random.default_rng(0)
    x, weights = rng.random((ROWS, COLS)), rng.random((VIEWS, ROWS, COLS))
    route = array.load(rng.integers(-150, 40, (VIEWS, ROWS, 1)), dap.route(-150, 40))
    fraction = rng.random((VIEWS, ROWS, 1))
    fraction[3, 5] *= wild
    results = sweep(array.load(x), array.load(weights), route, array.load(fraction))
    return [plane.read() for plane in results], array.ledger.entries


@pytest.mark.parametrize("wild", [1.0, np.inf])
def test_shared_work_matches_numpy(wild):
    oracle = oracle_array()
    (found, entries), (expected, expected_entries) = swept(dap.Array(), wild), swept(oracle, wild)
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)
    assert entries == expected_entries


@pytest.mark.parametrize("second_start", [34, 35, 36])
@pytest.mark.parametrize("link", ["none", "kept between", "read by the second", "one sum"])
def test_loops_run_side_by_side_only_where_they_are_independent(second_start, link):
    @dap.program
    def halves(weights):
        rows, totals = dap.variable(dap.zeros((VIEWS + 1, COLS))), []
        for start in 0, second_start:
            earlier = rows.copy()
            for v in dap.loop(35):
                extra = earlier[34 - v] if link == "read by the second" else start
                rows[start + v] = (weights[v] * weights[v + 1]).sum(0) + extra
        for start in 0, 35:
            total = dap.variable(totals[0] if totals and link == "one sum" else weights[start])
            for v in dap.loop(35):
                total += weights[start + v] * rows[v]
            totals.append(total.copy())
        return [rows, *totals, *[earlier] * (link == "kept between")]

    weights = np.random.default_rng(0).random((VIEWS, 2 * ROWS, COLS))
    found, expected = (halves(array.load(weights)) for array in (dap.Array(), oracle_array()))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a.read(), b.read(), rtol=1e-5)


def add_plane(x, v, y, term):
    x[y] = x[y] + term


def add_rows(x, v, y, term):
    x[(y + v) % 5, y + 1] -= term[y]
    x[0, :, 2] = 1 + x[0, :, 2] - term[:, 1]


def scale_own_row(x, v, y, term):
    x[y, v] = x[y, v] * 0.5 + term[0]


def add_to_another(x, v, y, term):
    x[y] = x[4 - y] + term


def add_to_itself(x, v, y, term):
    old = x[y]
    x[y] = old + term / (1 + old)


def negate(x, v, y, term):
    x[y] = term - x[y]


def read_another_row(x, v, y, term):
    x[y, v] = x[y, ROWS - 1 - v] + term[0]


@pytest.mark.parametrize(
    ("write", "parallel"),
    [(write, True) for write in (add_plane, add_rows, scale_own_row)]
    + [(write, False) for write in (add_to_another, add_to_itself, negate, read_another_row)],
)
def test_loops_that_add_into_parts_run_in_parallel(write, parallel):
    @dap.program
    def back_project(start, weights):
        x = dap.variable(start)
        for v in dap.loop(ROWS):
            term = dap.sqrt(weights[v])
            for y in dap.loop(5):
                write(x, v, y, term)
        return x

    data = np.random.default_rng(0).random((ROWS + 5, ROWS, COLS))
    found = []
    for array in oracle_array(), dap.Array(), dap.Array(threads=1):
        planes = array.load(data[:5]), array.load(data[5:])
        found.append(back_project(*planes).read())
    np.testing.assert_allclose(found[1], found[0], rtol=1e-5, atol=1e-4)
    np.testing.assert_array_equal(found[1], found[2])
    assert Plan(array.graph(back_project, *planes), threads=2).workers == parallel


def test_results_do_not_depend_on_threads_or_on_other_callers():
    alone, _ = swept(dap.Array(threads=1))
    with ThreadPoolExecutor(3) as pool:
        for results, _ in pool.map(lambda _: swept(dap.Array(threads=3)), range(12)):
            for a, b in zip(results, alone, strict=True):
                np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("shape", [(1, 10**6), (10**6, 1), (10**5, 3), (1000, 1000)])
def test_long_sums_stay_accurate(shape):
    x = dap.Array("mpp").load(np.full(shape, 0.1))
    sums = dap.program(lambda x: [x.sum(), x.sum(0), x.sum(1)])(x)
    for found, terms in zip(sums, [np.prod(shape), *shape], strict=True):
        np.testing.assert_allclose(found.read(), 0.1 * terms, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_wide_stacks_are_rearranged_as_in_numpy(dtype):
    def rearranged(x):
        turned = [x.transpose(0, 2, 1), x.transpose(2, 1, 0), x.reshape(-1, 19), x.cumsum(2)]
        return [*turned, x[:, :, ::-1], x[::2, 1:, 5::3], x[..., ::-11], x.repeat(3, 2)]

    data = np.random.default_rng(0).integers(0, 256, (19, 35, 131)).astype(dtype)
    found = dap.program(rearranged)(dap.Array("mpp").load(data, dtype))
    for plane, expected in zip(found, rearranged(data), strict=True):
        np.testing.assert_array_equal(plane.read(), expected)


def test_results_outlive_later_calls():
    @dap.program
    def both(x, step):
        return x + step, x

    x = dap.Array().load(np.zeros((2, 3)))
    results = [both(x, float(step)) for step in range(4)]
    del results[0]
    both(x, 9.0)
    assert [(a.read().max(), b.read().max()) for a, b in results] == [(1, 0), (2, 0), (3, 0)]


def test_kernels_are_freed_with_their_programs_and_not_before():
    x = dap.Array().load(np.ones((2, 3)))
    kept = dap.program(lambda x: x * x - x.west)
    kept(x)
    graph = x.array.graph(dap.program(lambda x: abs(x) - x.south), x)
    dropped = weakref.ref(Plan(graph, threads=1).kernels[0].code)
    native.machine_code.cache_clear()
    engine._plan.cache_clear()
    gc.collect()
    assert dropped() is None
    assert kept(x).read().tolist() == [[1, 0, 0]] * 2


SCRIPT = """
import dapsim as dap
print(float(dap.program(lambda x: (x * x).sum())(dap.Array().load([[0.0, 1], [2, 3]]))))
"""


def test_a_second_process_compiles_nothing(tmp_path):
    def run():
        environment = os.environ | {"DAPSIM_CACHE": str(tmp_path)}
        assert subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment) == b"14.0\n"
        return {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}

    entries = run()
    assert len(entries) > 3
    assert run() == entries


def test_the_cache_is_never_trusted_blindly(tmp_path, monkeypatch):
    monkeypatch.setenv("DAPSIM_CACHE", str(tmp_path))
    for name in "abcd":
        cache.write(name, b"code of " + name.encode())
    flipped, cut, swapped, whole = sorted(tmp_path.iterdir())
    flipped.write_bytes(flipped.read_bytes().replace(b"code", b"cove"))
    cut.write_bytes(cut.read_bytes()[:-1])
    swapped.write_bytes(whole.read_bytes())
    (intact,) = filter(cache.read, "abcd")
    assert cache.read(intact) == b"code of " + intact.encode()
    with monkeypatch.context() as patch:
        patch.setattr("numba.__version__", "another")
        assert cache.read(intact) is None
    monkeypatch.setenv("DAPSIM_CACHE", str(whole / "no folder can be made here"))
    cache.write("e", b"code")
    assert cache.read("e") is None


@pytest.mark.parametrize("offset", [-21, 0, 5])
def test_a_narrow_plane_that_is_widened_and_turned_round_a_wide_one(offset):
    """The interior of a row needs no masks, but for those of the narrow plane."""

    def turned(wide, narrow, route):
        return narrow.resize(wide.shape).move(route) + wide.east

    wide, narrow = np.random.default_rng(0).random((2, 3, 150), np.float32)
    array, padded = dap.Array(), np.where(np.arange(150) < 40, narrow, 0)
    route = array.load(offset, dap.route(-30, 30, cyclic=True))
    found = dap.program(turned)(array.load(wide), array.load(narrow[:, :40]), route)
    east = np.pad(wide[:, 1:], [(0, 0), (0, 1)])
    np.testing.assert_array_equal(found.read(), np.roll(padded, -offset, 1) + east)
