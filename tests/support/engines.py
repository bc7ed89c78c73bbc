"""Runs one function on the oracle and on both engines, for comparison with NumPy."""

from dataclasses import replace

import numpy as np
from oracle import oracle_array

import dapsim as dap

SMALL = replace(dap.load_machine("dap510"), rows=4, cols=3)  # so that a PE holds several words
ENGINES = ("oracle", "fast", "bits")


def results(function, *data, dtype=None, engines=ENGINES, machine=SMALL):
    """What each engine gives. 1-D data load as long vectors. All must agree on the cycles."""
    program, cycles = dap.program(function), set()
    for engine in engines:
        array = oracle_array(machine) if engine == "oracle" else dap.Array(machine, engine=engine)
        planes = [array.load(x, dtype or x.dtype, vector=x.ndim == 1) for x in data]
        found = program(*planes)
        yield [np.asarray(x) for x in found] if isinstance(found, list) else np.asarray(found)
        cycles |= {array.ledger.cycles, array.executed_cycles} - {None}
    assert len(cycles) == 1


def assert_same(found, expected):
    """Equal words. Where NumPy leaves one axis, the language may leave a row or a column."""
    expected = np.asarray(expected)
    if expected.ndim == 1 and found.ndim == 2 and 1 in found.shape:
        found = found.ravel()
    assert found.shape == expected.shape
    np.testing.assert_array_equal(found, expected)


def refusal(function, *data):
    """The message with which tracing refuses this program."""
    array = dap.Array(engine="count")
    try:
        dap.program(function)(*(array.load(x, vector=np.ndim(x) == 1) for x in data))
    except dap.ProgramError as error:
        return str(error)
    raise AssertionError("the program was accepted")
