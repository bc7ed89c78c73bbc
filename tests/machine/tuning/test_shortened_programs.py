"""Everyday idioms cost what hand-written code would, and keep their values."""

import itertools
import operator
import re
from dataclasses import replace

import numpy as np
import pytest
from manual import ROOT

import dapsim as dap
from dapsim.bits.stepper import Stepper
from dapsim.machine import Override
from dapsim.micro.listing import listing

GRID = (32, 32)


def run(function, *planes, machine="dap510", **options):
    """The result and its cycles, on the bit engine. A plane is its values and its word type."""
    array = dap.Array(machine, engine="bits")
    args = [array.load(*plane) if isinstance(plane, tuple) else plane for plane in planes]
    before = array.ledger
    result = array.run(dap.program(function, **options), *args)
    assert array.machine.overrides or array.executed_cycles == array.ledger.cycles
    return result.peek(), array.ledger - before


def noise(dtype, shape=GRID, seed=0):
    return dap.dtype(dtype).cast(np.random.default_rng(seed).integers(0, 1 << 62, shape)), dtype


def coins(shape=GRID):
    return np.random.default_rng(7).random(shape) < 0.5, "bool"


def cycles(*args, **options):
    return run(*args, **options)[1].cycles


def test_the_manual_quotes_the_present_counts():
    page = (ROOT / "docs" / "machine.md").read_text("utf-8")
    rows = re.findall(r"^\| `([^`]*x [^`]*|x\.astype[^`]*)` \| `(\w+)` \| (\d+) \|", page, re.M)
    assert len(rows) >= 8
    for text, dtype, quoted in rows:
        function = eval(f"lambda x, y, mask: {text}")
        assert cycles(function, noise(dtype), noise(dtype), coins()) == int(quoted), text


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
def test_division_by_a_power_of_two_is_a_shift_and_a_mask(dtype):
    x = noise(dtype)
    for divided, shifted in (
        (lambda x: x // 32, lambda x: x >> 5),
        (lambda x: x % 8, lambda x: x & 7),
    ):
        values, ledger = run(divided, x)
        np.testing.assert_array_equal(values, divided(x[0]))
        assert ledger.cycles <= cycles(shifted, x)


@pytest.mark.parametrize("dtypes", [*itertools.product(["int16", "uint16"], repeat=2)])
def test_a_long_product_of_short_words(dtypes):
    x, y = (noise(dtype, seed=seed) for seed, dtype in enumerate(dtypes))
    values, ledger = run(lambda x, y: x.astype("int32") * y, x, y)
    np.testing.assert_array_equal(values, x[0].astype(np.int32) * y[0])
    assert ledger.cycles < 900


def test_every_constant_factor_of_every_short_number():
    x = np.arange(-16, 16)[None]
    for dtype, wide in (("int5", "int16"), ("uint5", "int16"), ("int8", "int8")):
        factors, words = range(-33, 34), dap.dtype(dtype).cast(x)
        values, _ = run(
            lambda x, w=wide: dap.concatenate([x.astype(w) * k for k in range(-33, 34)]),
            (words, dtype),
        )
        np.testing.assert_array_equal(values, (words * np.array(factors)[:, None]).astype(wide))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_float_times_a_mask_keeps_nans_and_signs(dtype):
    x = np.array([[1.5, -2, 0, -0.0, np.inf, -np.inf, np.nan]] * 2)
    mask = np.array([[True], [False]])
    values, ledger = run(lambda x, mask: x * mask, (x, dtype), (mask, "bool"))
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(values, x * mask)
    assert np.signbit(values[:, :4]).tolist() == [[False, True, False, True]] * 2
    assert ledger.cycles <= cycles(dap.where, (mask, "bool"), (x, dtype), (x, dtype))


def masked_add(x, y, mask):
    total = dap.variable(x)
    for _ in dap.loop(10):
        with dap.mask(mask), dap.section("add"):
            total += y
    return total


@pytest.mark.parametrize("rounding", ["chop", "nearest"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("operation", [operator.add, operator.sub])
def test_a_masked_float_sum_leaves_the_other_words_as_they_were(operation, dtype, rounding):
    word, machine = dap.dtype(dtype), dap.Machine("test", rounding=rounding)
    sizes = [0, word.tiny, word.tiny / 4, 1, 1.5, 1 + word.epsilon, word.max, np.inf, np.nan]
    a, b = np.meshgrid(*[np.multiply.outer([1, -1], sizes).ravel()] * 2)
    planes, mask = [(a, dtype), (b, dtype)], coins(a.shape)[0]
    (kept, _), (plain, alone) = (run(f, *planes, machine=machine) for f in (first, operation))
    for on in (mask, ~mask):
        found, ledger = run(
            lambda a, b, on: dap.where(on, operation(a, b), a), *planes, (on,), machine=machine
        )
        expected = np.where(on, plain, kept)
        np.testing.assert_array_equal(found, expected)
        assert (np.signbit(found) == np.signbit(expected))[found == 0].all()
        assert ledger.cycles <= alone.cycles + 8


def first(a, b):
    return a


def test_a_masked_addition_is_one_addition_with_its_own_section_and_mask():
    x, y, mask = noise("int16"), noise("int16", seed=1), coins()
    values, ledger = run(masked_add, x, y, mask)
    np.testing.assert_array_equal(values, x[0] + 10 * y[0] * mask[0])
    (entry,) = (entry for entry in ledger.entries if entry.account.section == "add")
    assert (entry.account.operation, entry.cycles) == ("int16.add", 10 * (3 * 16 + 2))
    assert entry.useful == pytest.approx(entry.cycles * mask[0].mean())


def test_an_override_is_charged_once_for_the_operation_that_the_program_names():
    machine = replace(dap.load_machine("dap510"), overrides=(Override("int16.add", 7, "a test"),))
    _, ledger = run(masked_add, noise("int16"), noise("int16"), coins(), machine=machine)
    assert ledger.by_section["add"] == 10 * 7


@pytest.mark.parametrize("trips", [7, 8, 127, 128])
def test_a_running_count_has_just_the_bits_that_its_trips_need(trips):
    def count(mask):
        total = dap.variable(dap.zeros(GRID, "int32"))
        for _ in dap.loop(trips):
            with dap.section("add"):
                total += mask
        return total == trips

    values, ledger = run(count, mask := coins())
    np.testing.assert_array_equal(values, mask[0])
    assert ledger.by_section["add"] <= trips * (2 * (trips.bit_length() + 1) + 2)


def test_an_unused_value_still_costs_its_cycles():
    x = noise("int16")
    assert cycles(lambda x: (x * x, x)[1], x) == cycles(lambda x: x * x, x) > 0


def test_life_takes_under_110_cycles_a_generation():
    def life(cells, generations):
        alive = dap.variable(cells)
        for _ in dap.loop(generations):
            column = alive.north + alive + alive.south
            block = column.west + column + column.east
            alive.set((block == 3) | alive & (block == 4))
        return alive

    values, ledger = run(life, start := coins(), 20, edges="cyclic")
    board = start[0]
    for _ in range(20):
        around = sum(
            np.roll(board, step, (0, 1)) for step in itertools.product([-1, 0, 1], repeat=2)
        )
        board = (around == 3) | board & (around == 4)
    np.testing.assert_array_equal(values, board)
    assert ledger.cycles < 20 * 110


def walk(s, n):
    total = dap.variable(s[0])
    for k in dap.loop(n):
        total += s[(k + 1) % 32]
    return total


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_an_indexed_walk_costs_little_more_than_its_additions(dtype):
    s = noise(dtype, (32, *GRID))
    values, ledger = run(walk, s, 64)
    np.testing.assert_array_equal(values, s[0][0] + 2 * s[0].sum(0, dtype))
    assert ledger.cycles < 1.3 * 64 * (3 * dap.dtype(dtype).bits + 1)


def collatz(n):
    x, steps = dap.variable(n), dap.variable(0)
    for _ in dap.loop(1000):
        x.set(dap.where(x % 2 == 0, x // 2, x * 3 + 1))
        steps += 1
        dap.until(x == 1)
    return steps


def test_the_control_unit_carries_scalars_and_ends_loops():
    steps, ledger = run(collatz, 27)
    assert steps == 111
    assert set(ledger.by_kind) == {"broadcast"} and ledger.cycles < 111 * 20


def test_the_stepper_and_the_listing_show_the_control_units_instructions():
    array, program = dap.Array(), dap.program(lambda n: n // 7 + 1)
    assert re.search(r"r1 = r0 // 7  # \S+, 32 cycles", listing(array, program, 100))
    stepper, seen = Stepper(array, program, 100), []
    while stepper.instruction:
        seen.append(stepper.instruction)
        stepper.step()
    assert seen[:34] == ["r0 = the host's argument 0", *["r1 = r0 // 7"] * 32, "r2 = r1 + 1"]
    assert stepper.registers == {"r0": 100, "r1": 14, "r2": 15}
    assert (stepper.finish(), stepper.cycles) == (15, cycles(lambda n: n // 7 + 1, 100))
