"""One suite for all engines: random programs, shapes, grids, mappings and edges."""

from dataclasses import replace

import pytest
from integer_programs import IntegerCase
from random_programs import Case, check


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_the_bit_engine_gives_the_oracles_values_in_the_ledgers_cycles(first):
    for seed in range(first, first + 20):
        array = check(Case(seed, length=16), "bits")
        assert array.executed_cycles == array.ledger.cycles > 0


@pytest.mark.parametrize("seed", range(8))
def test_the_fast_engine_gives_the_oracles_values_and_ledger(seed):
    check(Case(seed), "fast")


@pytest.mark.parametrize("stacked", [False, True])
def test_shortened_integers_on_the_bit_engine(stacked):
    for seed in range(15):
        array = check(IntegerCase(seed, length=20, stacked=stacked), "bits")
        assert array.executed_cycles == array.ledger.cycles > 0


def test_the_ledger_is_exact_under_chop_too():
    for seed in range(1000, 1012):
        case = Case(seed)
        case.machine = replace(case.machine, rounding="chop")
        _, array = case.run("bits")
        assert array.executed_cycles == array.ledger.cycles > 0


@pytest.mark.parametrize("first", range(2000, 2040, 20))
def test_stacks_on_the_bit_engine(first):
    for seed in range(first, first + 20):
        array = check(Case(seed, length=16, stacked=True), "bits")
        assert array.executed_cycles == array.ledger.cycles > 0


@pytest.mark.parametrize("seed", range(2000, 2008))
def test_stacks_on_the_fast_engine(seed):
    check(Case(seed, stacked=True), "fast")


@pytest.mark.parametrize("seed", [0, 1, 2000, 2001, 2002])
def test_the_gpu_engine_gives_the_oracles_values_and_ledger(seed, as_xla_rounds):
    check(Case(seed, stacked=seed >= 2000), "gpu")
