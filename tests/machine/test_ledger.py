"""The array's accounts of cycles and memory."""

from dataclasses import replace

import numpy as np
import pytest

import dapsim as dap

ONES = np.ones((32, 32))


@dap.program
def double_until(x, limit, most):
    v = dap.variable(x)
    for _ in dap.loop(most):
        with dap.section("doubling"):
            v += v
        dap.until(v.max() >= limit)
    return v


def test_an_open_loop_is_charged_for_the_trips_that_it_made():
    array = dap.Array()
    x, spent = array.load(ONES), []
    for limit, most in (2.0, 99), (32.0, 99), (32.0, 3), (32.0, 0):
        before = array.ledger
        double_until(x, limit, most)
        spent.append((array.ledger - before).by_section.get("doubling", 0))
    assert spent[0] > 0
    assert spent == [spent[0] * trips for trips in (1, 5, 3, 0)]
    ledger = array.ledger
    for table in ledger.by_section, ledger.by_kind, ledger.by_line:
        assert sum(table.values()) == ledger.cycles


def test_an_open_loop_cannot_be_counted_without_data():
    with pytest.raises(dap.ProgramError, match="depends on the data"):
        double_until(dap.Array(engine="count").load(ONES), 2.0, 9)


def test_masks_and_padding_lower_the_useful_share():
    @dap.program
    def square(x, chosen):
        with dap.mask(chosen):
            x * x

    array = dap.Array()
    square(array.load(ONES[:16]), array.load(np.arange(32) < 8))
    (entry,) = (e for e in array.ledger.entries if e.account.operation == "float32.mul")
    assert (entry.occupied, entry.useful) == (entry.cycles / 2, entry.cycles / 8)


def test_memory_is_freed_with_its_planes_and_refused_by_name():
    small = replace(dap.load_machine("dap510"), memory_bits=200)
    array = dap.Array(small)
    first = array.load(np.ones((64, 64)), name="first")  # four words of 32 bits
    with pytest.raises(dap.MemoryFullError, match=r"second .*256 bits per PE, of 200.*first \(128"):
        array.load(np.ones((64, 64)), name="second")
    del first
    array.load(np.ones((64, 64)))
    assert array.ledger.memory.bits == 128


def test_counting_reports_what_would_not_fit():
    array = dap.Array(engine="count")
    array.load(dap.Lazy((10**5, 10**5), lambda: pytest.fail("the data was made")))
    assert not array.ledger.fits


def test_reading_costs_cycles_and_peeking_does_not():
    array = dap.Array()
    x, loaded = array.load(ONES), array.ledger
    x.peek()
    assert array.ledger == loaded
    x.read()
    assert array.ledger.cycles > loaded.cycles
    assert array.ledger.bytes_read == array.ledger.bytes_loaded == 4 * ONES.size


def test_an_overcommitted_array_runs_and_names_a_machine_that_fits():
    tiny = dap.Machine("tiny", 32, 32, memory_bits=100)
    double, data = dap.program(lambda x: x + x), np.ones((64, 64))
    with pytest.raises(dap.MemoryFullError, match="fits dap510"):
        dap.Array(tiny).load(data)
    array = dap.Array(tiny, overcommit=True)
    assert (double(array.load(data)).read() == 2).all() and not array.ledger.fits
    array = dap.Array(engine="count")
    double(array.load(dap.Lazy((2, 4096, 4096), list)))  # 2 Mbit a PE on 32x32, with the result
    assert array.presets_that_fit() == ["dap610", "icl-dap", "mpp"]
