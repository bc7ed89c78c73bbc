"""What is particular to the fast engine: wide rows, threads and the compile cache."""

import _thread
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import oracle_array

import dapsim as dap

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


def test_results_do_not_depend_on_threads_or_on_other_callers():
    alone, _ = swept(dap.Array(threads=1))
    with ThreadPoolExecutor(3) as pool:
        for results, _ in pool.map(lambda _: swept(dap.Array()), range(12)):
            for a, b in zip(results, alone, strict=True):
                np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("shape", [(1, 10**6), (10**6, 1), (10**5, 3), (1000, 1000)])
def test_long_sums_stay_accurate(shape):
    x = dap.Array("mpp").load(np.full(shape, 0.1))
    sums = dap.program(lambda x: [x.sum(), x.sum(0), x.sum(1)])(x)
    for found, terms in zip(sums, [np.prod(shape), *shape], strict=True):
        np.testing.assert_allclose(found.read(), 0.1 * terms, rtol=1e-5)


def test_results_outlive_later_calls():
    @dap.program
    def both(x, step):
        return x + step, x

    x = dap.Array().load(np.zeros((2, 3)))
    results = [both(x, float(step)) for step in range(4)]
    del results[0]
    both(x, 9.0)
    assert [(a.read().max(), b.read().max()) for a, b in results] == [(1, 0), (2, 0), (3, 0)]


def test_ctrl_c_leaves_a_long_loop_and_the_program_still_works():
    @dap.program
    def walk(x, steps):
        x = dap.variable(x)
        for _ in dap.loop(steps):
            x.set(x.neighbor(1, 1, edges="cyclic"))
        return x

    data = np.random.default_rng(0).random((300, 300), np.float32)
    x = dap.Array().load(data)
    walk(x, 1)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        walk(x, 2**31 - 1)
    np.testing.assert_array_equal(walk(x, 1001).read(), np.roll(data, -1001, (0, 1)))


SCRIPT = """
import numba, dapsim as dap
from numba.core.event import install_recorder
numba.__version__ += {suffix!r}
with install_recorder("numba:run_pass") as passes:
    print(float(dap.program(lambda x: (x * x).sum())(dap.Array().load([[0.0, 1], [2, 3]]))))
print("compiled" if passes.buffer else "cached")
"""


def test_the_cache_is_used_and_never_trusted_blindly(tmp_path):
    def run(folder, suffix=""):
        command = [sys.executable, "-c", SCRIPT.format(suffix=suffix)]
        environment = os.environ | {"DAPSIM_CACHE": str(folder)}
        return subprocess.check_output(command, env=environment, text=True).split()

    assert run(tmp_path) == ["14.0", "compiled"]
    assert run(tmp_path) == ["14.0", "cached"]
    flipped, cut, swapped, other = sorted(tmp_path.iterdir())[:4]
    flipped.write_bytes(flipped.read_bytes().replace(b"\x48", b"\x49"))
    cut.write_bytes(cut.read_bytes()[:500])
    swapped.write_bytes(other.read_bytes())
    assert run(tmp_path) == ["14.0", "compiled"]
    assert run(tmp_path) == ["14.0", "cached"]
    assert run(tmp_path, suffix=".1") == ["14.0", "compiled"]
    assert run(other / "no folder can be made here") == ["14.0", "compiled"]
