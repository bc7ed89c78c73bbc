"""Ctrl-C stops any loop soon, and leaves the array and its ledger as they were before the call."""

import _thread
import signal
import threading
import time

import numpy as np
import pytest

import dapsim as dap
from dapsim import cache
from dapsim.fast import native, runner

FOREVER = 2**31 - 1
DATA = np.arange(64 * 64, dtype=np.float32).reshape(64, 64) % 7


@pytest.fixture(autouse=True)
def listening():
    """A shell's background jobs ignore Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def interrupt(call):
    """The test would run for hours if the call went on."""
    timer = threading.Timer(0.05, _thread.interrupt_main)
    start = time.thread_time()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        call()
    assert time.thread_time() - start < 1


def nested(outer):
    @dap.program
    def program(x, inner):
        total = dap.variable(x)
        for _ in dap.loop(outer):
            for _ in dap.loop(inner):
                with dap.mask(x > 3):
                    x * x
                total += x
        return total

    return program


@pytest.mark.parametrize(
    ("outer", "options"),
    [(1, {}), (1000, {}), (1000, {"threads": 1}), (2, {"engine": "bits"})],
    ids=["plain", "shared", "one thread", "bits"],
)
def test_an_interrupted_call_leaves_no_trace(outer, options):
    program, array, calm = nested(outer), dap.Array(**options), dap.Array(**options)
    x, y = array.load(DATA), calm.load(DATA)  # on one line, as the ledgers name it
    program(x, 1), program(y, 1)
    interrupt(lambda: program(x, FOREVER))
    for plane in x, y:
        np.testing.assert_array_equal(program(plane, 3).read(), DATA * (1 + 3 * outer))
    assert array.ledger.entries == calm.ledger.entries


@pytest.mark.skipif(runner.cores() < 2, reason="needs two cores")
def test_a_worker_stops_when_the_caller_is_only_waiting_for_it():
    @dap.program
    def lopsided(x, inner):
        total = dap.variable(x)
        for trip in dap.loop(1000):
            for _ in dap.loop(dap.where(trip < 999, 30, inner)):
                total += x
        return total

    x = dap.Array().load(DATA)
    lopsided(x, 30)
    interrupt(lambda: lopsided(x, FOREVER))
    time.sleep(0.05)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.02
    np.testing.assert_array_equal(lopsided(x, 30).read(), DATA * 30001)


def test_ctrl_c_is_not_lost_in_a_compiler_that_discards_exceptions(monkeypatch):
    release, read = threading.Event(), cache.read

    def deaf(identity):
        for _ in range(500):
            try:
                release.wait(0.01)
            except KeyboardInterrupt:
                break
        return read(identity)

    native.machine_code.cache_clear()
    monkeypatch.setattr(cache, "read", deaf)
    x, double = dap.Array().load(DATA), dap.program(lambda x: x + x)
    interrupt(lambda: double(x))
    release.set()
    np.testing.assert_array_equal(double(x).read(), 2 * DATA)
