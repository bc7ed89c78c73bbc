"""Listing and stepping microcode, and moving data on the bit engine."""

import itertools
import operator

import numpy as np
import pytest

import dapsim as dap
from dapsim.bits import processor
from dapsim.bits.stepper import Stepper
from dapsim.micro.listing import listing


@dap.program
def add(a, b):
    return a + b


def test_stepping_shows_the_carry_ripple():
    array = dap.Array()
    a, b = np.indices((32, 32), np.uint8)
    planes = array.load(a), array.load(b)
    before = array.ledger.cycles
    stepper = Stepper(array, add, *planes)
    assert stepper.instruction == "C = 0" and stepper.place.file == __file__
    stepper.step()
    for bit in range(8):
        stepper.step(2)
        low = (2 << bit) - 1
        np.testing.assert_array_equal(stepper.c, (a & low).astype(int) + (b & low) > low)
        address = int(stepper.instruction.removeprefix("S[").removesuffix("] = Q"))
        stepper.step()
        np.testing.assert_array_equal(stepper.plane(address), (a + b) >> bit & 1)
    assert (stepper.cycles, stepper.instruction, stepper.place) == (25, None, None)
    np.testing.assert_array_equal(stepper.finish(), a + b)
    assert array.ledger.cycles == before


@dap.program
def busy(x, scale):
    total = dap.variable(x)
    for k in dap.loop(3):
        with dap.mask(total > 2):
            total += x.T.north * scale
        total[k] = total.sum(0)
    return {"total": total, "top": total.max()}


def test_single_steps_add_up_to_the_ledger_and_its_result():
    array = dap.Array(dap.Machine("small", 4, 4), engine="bits")
    x = array.load(np.arange(36).reshape(6, 6) % 5, dap.int8)
    stepper, steps = Stepper(array, busy, x, 2), 0
    while stepper.instruction:
        stepper.step()
        steps += 1
    before = array.ledger
    results = busy(x, 2)
    assert steps == stepper.cycles == (array.ledger - before).cycles
    np.testing.assert_array_equal(stepper.finish()["total"], results["total"].read())


def test_pausing_after_every_few_rows_changes_nothing(monkeypatch):
    def run():
        array = dap.Array(dap.Machine("small", 4, 4, alu_bits=4), engine="bits")
        total = busy(array.load(np.arange(36).reshape(6, 6) % 5, dap.int8), 2)["total"].read()
        assert array.executed_cycles == array.ledger.cycles
        return total

    whole = run()
    monkeypatch.setattr(processor, "_BETWEEN_PAUSES", 1 << 4)
    np.testing.assert_array_equal(run(), whole)


@pytest.mark.parametrize("edges", ["cyclic", "planar"])
@pytest.mark.parametrize("grid", [(5, 3), (64, 64), (3, 130), (130, 3)])
def test_steps_over_the_links_go_as_far_together_as_one_by_one(grid, edges):
    array = dap.Array(dap.Machine("any", *grid, alu_bits=2, neighbors=8), engine="bits")
    data = np.random.default_rng(0).integers(0, 8, grid)
    x = array.load(data, "uint3")
    for down, right in (2, 2), (0, 1 - grid[1]), (grid[0] // 2, 0), (-1, grid[1] // 2):
        far = dap.program(lambda x, by=(down, right): x.neighbor(*by), edges=edges)
        padded = np.pad(data, [(n, n) for n in grid], "wrap" if edges == "cyclic" else "constant")
        wanted = padded[grid[0] + down :, grid[1] + right :][: grid[0], : grid[1]]
        np.testing.assert_array_equal(far(x).read(), wanted)
        np.testing.assert_array_equal(Stepper(array, far, x).finish(), wanted)
    assert array.executed_cycles == array.ledger.cycles


@pytest.mark.parametrize("word", ["int64", "uint64", "int5"])
def test_the_control_unit_computes_as_python_does_and_wraps(word):
    low, high = int(dap.dtype(word).min), int(dap.dtype(word).max)
    plain = [getattr(operator, name) for name in ("add", "sub", "mul", "xor", "lt", "ge", "eq")]
    both = [*plain, lambda a, b: a >> 2, lambda a, b: abs(a), lambda a, b: ~a << 1]

    @dap.program
    def work(a, b):
        a, b = a.astype(word), b.astype(word)
        return [f(a, b) for f in (*both, operator.floordiv, operator.mod, dap.minimum)]

    array = dap.Array(dap.Machine("one", 1, 1), engine="bits")
    assert "r1 = " in listing(array, work, 1, 1)
    for pair in itertools.product((-(2**31), -7, -1, 0, 3), repeat=2):
        a, b = ((n - low) % (high - low + 1) + low for n in pair)
        exact = [f(a, b) for f in both] + [a // b if b else 0, a % b if b else 0, min(a, b)]
        got = [plane.read().item() for plane in array.run(work, *pair)]
        assert got == [(n - low) % (high - low + 1) + low for n in exact]


def test_a_listing_has_a_line_for_each_cycle_and_defines_each_routine():
    array = dap.Array(engine="count")
    x = array.load(np.zeros((32, 32), np.int8))
    header, routine = listing(array, add, x, x).split("\n\n")
    assert "int8.add#1(" in header and "test_bit_engine.py:" in header
    assert routine.splitlines()[:4] == [
        "int8.add#1: 25 cycles",
        "    C = 0",
        "    Q = S[b2+0]",
        "    C, Q = S[b3+0] + C + Q",
    ]
    assert len(routine.splitlines()) == 1 + 25
    assert "loop 3 times, counting in r" in listing(array, busy, x, 2)


@pytest.mark.parametrize("mapping", ["crinkle", "sheet"])
@pytest.mark.parametrize("shape", [(), (1, 9), (9, 1), (7, 13), (3, 11, 4)])
def test_planes_come_back_as_they_went_in_the_ledgers_cycles(mapping, shape):
    array = dap.Array(dap.Machine("oblong", 3, 5), mapping=mapping, engine="bits")
    data = np.random.default_rng(0).integers(-(2**63), 2**63, shape)
    plane = array.load(data)
    np.testing.assert_array_equal(plane.read(), data)
    np.testing.assert_array_equal(plane.peek(), data)
    assert array.executed_cycles == array.ledger.cycles


def test_a_route_reads_back_as_its_offsets():
    array, route = dap.Array(engine="bits"), dap.route(-3, 3, spreading=True)
    for offsets in ([[0, -1, -1, -1, -2, -2, -3, -3]], [[3], [-1]]):
        assert array.load(offsets, route).read().tolist() == offsets


def test_a_grid_too_large_to_simulate_is_refused():
    with pytest.raises(dap.InputError, match="fast engine"):
        dap.Array(dap.Machine("vast", 1024, 1024), engine="bits")
