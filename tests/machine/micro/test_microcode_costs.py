"""What the microcode costs, in cycles and in memory."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from manual import ROOT
from random_programs import Case

import dapsim as dap
from dapsim.costs import price
from dapsim.machine import Override
from dapsim.micro.isa import Action, Call, Source
from dapsim.micro.lowering import lower
from dapsim.micro.table import operation_costs

COSTS = {name: charge.cycles for name, charge in operation_costs("dap510").items()}


def priced(function, *shapes, machine="dap510", mapping="crinkle", dtype="float32"):
    array = dap.Array(machine, mapping=mapping, engine="count")
    planes = [array.load(dap.Lazy(shape, list), dtype) for shape in shapes]
    return price(array.graph(dap.program(function), *planes), array.machine, mapping)


def cycles(*args, **settings):
    return sum(charge.cycles for charge in priced(*args, **settings).charges)


def test_the_dap_510_matches_its_published_speed():
    assert 24 <= COSTS["int8.add"] <= 28
    assert (COSTS["float32.add"] + COSTS["float32.mul"]) / 2 == pytest.approx(1024, rel=0.1)


def test_the_manual_quotes_the_present_counts():
    page = (ROOT / "docs" / "machine.md").read_text("utf-8")
    quoted = re.findall(r"^\| `(\w+\.\w+)` \| ([\d,]+) \|", page, re.M)
    assert len(quoted) >= 8
    assert dict(quoted) == {name: f"{COSTS[name]:,}" for name, _ in quoted}


def test_nothing_is_free():
    assert min(COSTS.values()) > 0


def test_an_instruction_touches_the_store_at_most_once():
    def instructions(routine):
        for item in routine.code:
            yield from instructions(item.routine) if isinstance(item, Call) else [item]

    writes = (Action.STORE, Action.STORE_ACTIVE, Action.PUT, Action.STORE_SR)
    for seed in range(10):
        (case := Case(seed)).run("oracle")
        for step in lower(case.graph, case.machine, case.mapping).steps():
            for instruction in instructions(step.routine):
                assert instruction.action not in writes or instruction.x.source != Source.STORE


@pytest.mark.parametrize("distance", [1, 5, 16])
def test_a_shift_is_a_load_a_step_for_each_pe_and_a_store(distance):
    assert cycles(lambda x: x.neighbor(0, distance), (32, 32)) == 32 * (distance + 2)


def test_a_cyclic_shift_goes_the_shorter_way_round():
    assert cycles(lambda x: x.neighbor(0, 31, edges="cyclic"), (32, 32)) == 32 * 3


def test_crinkle_keeps_most_neighbours_in_one_pe():
    crinkle, sheet = (cycles(lambda x: x.east, (32, 128), mapping=m) for m in ("crinkle", "sheet"))
    assert crinkle == 32 * (3 * 2 + 3) < sheet


def test_arithmetic_costs_the_same_for_each_word_that_a_pe_holds():
    assert cycles(lambda a, b: a * b, (65, 64), (1, 64)) == 3 * 2 * COSTS["float32.mul"]


def test_a_constant_factor_needs_a_row_only_for_its_ones():
    assert cycles(lambda x: x * 0.25, (32, 32)) < COSTS["float32.mul"] / 5


@pytest.mark.parametrize("stated", [100, 759, 5000])
def test_an_override_prices_the_general_case_and_never_raises_a_special_one(stated):
    machine = dap.Machine("mine", overrides=(Override("float32.mul", stated, "a data sheet"),))
    (charge,) = priced(lambda a, b: a * b, (32, 64), (32, 64), machine=machine).charges
    assert charge.cycles == 2 * stated and "a data sheet" in charge.overridden
    assert priced(lambda a, b: a / b, (8, 8), (8, 8), machine=machine).charges[0].overridden is None
    doubling = [cycles(lambda x: x * 2.0, (8, 8), machine=m) for m in (machine, "dap510")]
    assert doubling[0] == min(stated, doubling[1])


def test_dead_planes_give_their_memory_back():
    def chain(length):
        def function(x):
            for _ in range(length):
                x = ~x
            return x

        return priced(function, (64, 64), dtype="int16").working_bits

    assert chain(2) == chain(40) == 2 * 4 * 16


def test_a_stack_is_written_in_place_through_loops():
    def fill(x):
        stack = dap.variable(dap.zeros((100, 32, 32)))
        for i in dap.loop(10):
            for j in dap.loop(10):
                stack[10 * i + j] = x
        return stack

    result = priced(fill, (32, 32))
    assert 100 * 32 <= result.working_bits < 105 * 32
    assert sum(bits for _, bits in result.holders) == result.working_bits
    assert "100x32x32 float32" in result.holders[0][0]


def test_an_accumulator_is_not_copied_from_trip_to_trip():
    def total(x):
        sums = dap.variable(x)
        for _ in dap.loop(5):
            sums += x
        return sums

    assert not any(charge.per_trip for charge in priced(total, (32, 32)).charges)


def test_a_program_runs_in_just_the_memory_that_it_is_priced_at():
    program = dap.program(lambda x: (dap.sqrt(x * x).T.east, x))
    x = np.arange(40.0 * 40).reshape(40, 40)

    def run(machine):
        array = dap.Array(machine, engine="bits")
        planes = [array.load(x), array.load(x), array.load(x)]
        del planes[1]  # which leaves a gap
        return array, program(planes[1])[0].read()

    machine = dap.Machine("tight", rounding="nearest")
    needed = run(machine)[0].ledger.memory.bits
    array, result = run(replace(machine, memory_bits=needed))
    np.testing.assert_array_equal(result[:, :-1], x.T[:, 1:])
    assert len(array._engine.processor.store) <= needed
    with pytest.raises(dap.MemoryFullError, match="scratch for microcode"):
        run(replace(machine, memory_bits=needed - 1))


def test_an_endless_row_is_refused_before_it_is_routed():
    with pytest.raises(dap.ProgramError, match="squarer"):
        priced(lambda x: x.east, (1, 10**9))


def test_a_route_cannot_be_cut_along_its_own_axis():
    array = dap.Array(engine="count")
    route = array.load(np.zeros((4, 4), int), dap.route(0, 3))
    with pytest.raises(dap.ProgramError, match="its own axis"):
        dap.program(lambda route: route[:, 1])(route)


def test_pricing_does_not_load_numba():
    script = "import sys, dapsim.micro.table as t; t.operation_costs(); print(*sys.modules)"
    assert "numba" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
