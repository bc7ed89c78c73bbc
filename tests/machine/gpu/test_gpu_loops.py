"""Loops on the GPU engine: trips in batches, long loops in stages, and Ctrl-C."""

import _thread
import signal
import threading
import time

import numpy as np
import pytest
from oracle import oracle_array

import dapsim as dap

pytest.importorskip("jax")
from dapsim.gpu import device
from dapsim.gpu.stages import LongLoop

VIEWS, ROWS, COLS, LINE = 11, 6, 9, 14
FOREVER = 2**31 - 1
ROOMY = device.Limits(batch_bytes=2**30, work=2**40, launch=1)


def plan_of(array):
    return array._books[-1].source[1].plan


def agree(run):
    """`run(array)` gives the oracle's values and ledger. Returns the plan of its last program."""
    array, oracle = dap.Array(engine="gpu"), oracle_array()
    found, expected = ([plane.read() for plane in run(each)] for each in (array, oracle))
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, strict=True)
    assert array.ledger.entries == oracle.ledger.entries
    return plan_of(array)


@dap.program
def sweep(x, weights, route, repeats):
    lines = dap.variable(dap.full((2 * VIEWS, LINE), 1.0))
    kept, total, volume = dap.variable(weights), dap.variable(x), dap.variable(weights)
    hits = dap.variable(dap.zeros(x.shape, "uint3"))
    for v in dap.loop(VIEWS):
        moved = (x * weights[v]).resize((ROWS, LINE)).move(route[v])
        lines[2 * (VIEWS - v) - 1] += moved.sum(0)
        hits += (weights[v] > 0.1).astype("uint3")
        for _ in dap.loop(repeats[0, v]):
            with dap.mask(weights[v] > 0.5):
                weights[v] * x  # only its tally matters
            kept[v] = kept[v] * x
            total += weights[v]
        for y in dap.loop(5):
            volume[y] = volume[y] + weights[v] * weights[y]
    trail = dap.variable(lines)
    for v in dap.loop(VIEWS - 1):
        trail[v + 1] = trail[v] / 2 + 1  # each trip needs the last
    return lines, kept, total, volume, hits, trail


def swept(array):
    rng = np.random.default_rng(0)
    x, weights = rng.random((ROWS, COLS)), rng.random((VIEWS, ROWS, COLS))
    route = array.load(rng.integers(-20, 6, (VIEWS, ROWS, 1)), dap.route(-20, 5))
    return sweep(array.load(x), array.load(weights), route, array.load(np.arange(11) % 4, "uint2"))


@pytest.mark.parametrize(
    ("limits", "batches", "stages"),
    [
        (ROOMY, 1, 1),
        (ROOMY._replace(batch_bytes=40_000), 4, 1),
        (ROOMY._replace(work=12_000), 4, 3),
    ],
    ids=["all at once", "little memory", "little time"],
)
def test_independent_trips_run_in_batches_that_fit(limits, batches, stages, monkeypatch):
    monkeypatch.setattr(device, "limits", lambda: limits)
    plan = agree(swept)
    assert [each.batches for each in plan.batchings.values() if each.trips == VIEWS] == [batches]
    assert VIEWS - 1 not in [each.trips for each in plan.batchings.values()]
    assert len(plan.stages.stages) == stages


@dap.program
def nested(x, outer, inner, most):
    total = dap.variable(x)
    for trip in dap.loop(outer):
        for _ in dap.loop(inner + trip):
            with dap.mask(total > 9):
                total.set(total - 0.5)
            total += x
            dap.until(total.min() > 2 * most)
        dap.until(total.min() > most)
    return [total]


@pytest.mark.parametrize(
    "counts", [(3, 2, 1e3), (3, 70, 1e3), (4, 70, 99.0), (4, 70, 9.0), (0, 5, 0.0)]
)
def test_a_long_loop_gives_the_same_in_stages(counts, monkeypatch):
    monkeypatch.setattr(device, "limits", lambda: ROOMY._replace(work=5000))
    plan = agree(lambda array: nested(array.load(1 + np.eye(8)), *counts))
    assert LongLoop in map(type, plan.stages.stages)


@pytest.mark.parametrize("counts", [(1, FOREVER - 1), (FOREVER // 2, 1)], ids=["inner", "outer"])
def test_an_interrupted_call_soon_frees_the_device_and_leaves_no_trace(counts, monkeypatch):
    monkeypatch.setattr(device, "limits", lambda: ROOMY._replace(work=5000))
    array, calm = dap.Array(engine="gpu"), oracle_array()
    x, y = array.load(np.eye(8)), calm.load(np.eye(8))  # on one line, as the ledgers name it
    nested(x, 2, 70, 1.0), nested(y, 2, 70, 1.0)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        nested(x, *counts, 1.0)
    signal.signal(signal.SIGINT, previous)
    found, expected = (nested(plane, 2, 70, 1.0)[0].read() for plane in (x, y))
    assert time.process_time() - start < 2
    np.testing.assert_array_equal(found, expected)
    assert array.ledger.entries == calm.ledger.entries


def test_a_move_by_rows_needs_no_index_for_each_element():
    rng, array = np.random.default_rng(0), dap.Array("mpp", engine="gpu")
    x, offsets = rng.random((256, 512), np.float32), rng.integers(-9, 9, (256, 1))
    slide = dap.program(lambda x, route: 2 * x.move(route) + x)
    found = slide(array.load(x), array.load(offsets, dap.route(-9, 9, cyclic=True))).read()
    moved = [np.roll(row, -offset) for row, [offset] in zip(x, offsets, strict=True)]
    np.testing.assert_array_equal(found, 2 * np.array(moved) + x)
    [stage] = plan_of(array).stages.stages
    text = stage.compiled.executable.as_text()
    assert "s32[256,512" not in text and "s32[131072" not in text


@pytest.mark.parametrize("limit", [2**22, 2**25])
def test_a_batch_keeps_within_its_memory_by_xlas_own_count(limit, monkeypatch):
    @dap.program
    def back_project(views):
        volume = dap.variable(dap.zeros((16, 64, 64)))
        for v in dap.loop(200):
            carried = dap.variable(views[v])
            for y in dap.loop(16):
                carried.set(carried.west * 0.5)
                volume[y] = volume[y] + carried
        return volume

    monkeypatch.setattr(device, "limits", lambda: ROOMY._replace(batch_bytes=limit))
    array = dap.Array("mpp", engine="gpu")
    back_project(array.load(np.ones((200, 64, 64))))
    [stage] = plan_of(array).stages.stages
    assert limit / 8 < stage.compiled.executable.memory_analysis().temp_size_in_bytes < limit
