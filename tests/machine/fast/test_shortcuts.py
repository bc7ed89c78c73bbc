"""Operations that the fast engine does in its own way, in place of the mesh's."""

import threading

import numpy as np
import pytest
from oracle import oracle_array

import dapsim as dap
from dapsim.fast.planner import Plan
from dapsim.language.plane import shortcut


def doubled_and_turned(x, host):
    return shortcut("both", host, lambda x: (x + x, x.T), [x])


def on_the_host(x):
    return x + x, x.T


@pytest.mark.parametrize("dtype", ["float32", "float24", "int5"])
def test_numpy_does_a_shortcut_inside_loops_and_beside_threads(dtype):
    callers = []

    def host(x):
        callers.append(threading.current_thread())
        assert not x.flags.writeable
        return on_the_host(x)

    @dap.program
    def rounds(stack):
        total = dap.variable(stack[0])
        for k in dap.loop(8):  # it only adds, so without the shortcut its trips would be parallel
            with dap.mask(stack[k] > 3):
                twice, _ = doubled_and_turned(stack[k] * stack[k], host)
                total += twice
            total += stack[k]
        return total

    data = np.random.default_rng(0).integers(0, 10, (8, 300, 333))
    arrays = dap.Array("mpp"), oracle_array("mpp")
    found, expected = (rounds(array.load(data, dtype)).read() for array in arrays)
    np.testing.assert_array_equal(found, expected)
    assert arrays[0].ledger.entries == arrays[1].ledger.entries
    assert callers == [threading.current_thread()] * 8


def test_nothing_is_compiled_for_the_operations_that_a_shortcut_covers():
    program = dap.program(lambda x: doubled_and_turned(x, on_the_host))
    x = dap.Array().load([[1.0, 2], [3, 4]])
    assert Plan(x.array.graph(program, x), threads=1).kernels == []
    assert [plane.read().tolist() for plane in program(x)] == [[[2, 4], [6, 8]], [[1, 3], [2, 4]]]


def test_a_call_that_is_interrupted_on_the_host_is_not_counted():
    presses = [KeyboardInterrupt]

    def host(x):
        if presses:
            raise presses.pop()
        return on_the_host(x)

    @dap.program
    def masked(x):
        y = dap.variable(x)
        with dap.mask(x > 0):
            y += 1
        return doubled_and_turned(y, host)

    planes = [array.load(np.eye(300)) for array in (dap.Array("mpp"), oracle_array("mpp"))]
    with pytest.raises(KeyboardInterrupt):
        masked(planes[0])
    found, expected = (masked(x)[0].read() for x in planes)
    np.testing.assert_array_equal(found, expected)
    assert planes[0].array.ledger.entries == planes[1].array.ledger.entries


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_lookup_is_safe_where_it_is_shifted_off_the_edge(dtype):
    def one_by_one(table, index):
        return sum(dap.where(index == k, table[0, k], 0) for k in range(5))

    @dap.program
    def shifted(table, index):
        found = shortcut("lookup", None, one_by_one, [table, index + 10**9])
        return found.neighbor(1, -3, edges="planar")

    array, table = dap.Array(), np.array([7, 1, 200, 4, 9])
    index = np.random.default_rng(0).integers(0, 5, (2, 9, 70))
    found = shifted(array.load(table, dtype), array.load(index - 10**9, "int32")).read()
    np.testing.assert_array_equal(found, np.pad(table[index][:, 1:, :-3], [(0, 0), (0, 1), (3, 0)]))
