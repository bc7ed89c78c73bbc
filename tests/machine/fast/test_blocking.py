"""Kernels and loops that run a block of planes or rows at a time."""

import numpy as np
import pytest
from oracle import oracle_array

import dapsim as dap
from dapsim.fast import runner
from dapsim.fast.planner import Plan


def rows_of_plan(program, data, *scalars):
    """The plan on one thread, after checking the values and the ledger on one and on two."""
    oracle = oracle_array("mpp")
    expected = [plane.read() for plane in program(oracle.load(data), *scalars)]
    for threads in 1, 2:
        array = dap.Array("mpp", threads=threads)
        x = array.load(data)
        for found, wanted in zip(program(x, *scalars), expected, strict=True):
            np.testing.assert_array_equal(found.read(), wanted)
        assert [e for e in array.ledger.entries if e.account.kind != "I/O"] == [
            e for e in oracle.ledger.entries if e.account.kind != "I/O"
        ]
    return np.array(Plan(array.graph(program, x, *scalars), threads=1).code)


@pytest.mark.parametrize(
    ("steps", "blocked"),
    [({"rows": 1}, True), ({"depth": 1}, True), ({"rows": 1, "depth": -1}, False)],
)
def test_kernels_take_turns_along_an_axis_that_none_of_them_looks_across(steps, blocked):
    @dap.program
    def chain(x):
        roots = dap.sqrt(x)
        return [roots + roots.neighbor(**steps), roots]

    code = rows_of_plan(chain, np.random.default_rng(0).random((21, 50, 250)))
    assert ((code[:, 0] == runner.CALL).sum() > 2) == blocked


@pytest.mark.parametrize("reach", ["along rows", "across rows", "a count"])
def test_a_block_of_rows_runs_all_trips_if_they_keep_to_their_rows(reach):
    @dap.program
    def sweep(x, trips):
        a, b, c, count = (dap.variable(start) for start in (x[0], x[1], x[2], x[0, 0, 0]))
        for k in dap.loop(trips):
            old = a.copy()
            a.set(b + (a.north if reach == "across rows" else a.east) * x[k % 3, 1, 1])
            b.set(c)
            c.set(old - x[k % 3])
            if reach == "a count":
                count += 1
        return [a, b, c, count]

    code = rows_of_plan(sweep, np.random.default_rng(0).random((3, 201, 250)), 5)
    assert ((code[:, 0] == runner.START).sum() > 1) == (reach == "along rows")


def test_adding_into_a_part_is_one_pass_with_no_copy():
    @dap.program
    def add_rows(x):
        total, carried = dap.variable(x * 2), dap.variable(x[0] * 2)
        for y in dap.loop(4):
            total[y + 1] = total[y + 1] + carried.east
            carried.set(carried.north * x[y])
        return [total]

    code = rows_of_plan(add_rows, np.random.default_rng(0).random((5, 9, 40)))
    (top,), (bottom,) = (np.flatnonzero(code[:, 0] == mark) for mark in (runner.TEST, runner.NEXT))
    assert code[top + 1 : bottom, 0].tolist() == [runner.CALL, runner.SWAP]
