"""The per-PE generators: known answers, statistics, and one stream on every machine."""

import itertools

import numpy as np
import pytest
from engines import SMALL, refusal
from scipy import stats

import dapsim as dap
from dapsim.algorithms.reference.random import uniforms

# From Random123's kat_vectors for threefry2x32 with 20 rounds: block, key, result.
KNOWN = np.array(
    [
        [0x00000000, 0x00000000, 0x00000000, 0x00000000, 0x6B200159, 0x99BA4EFE],
        [0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0x1CB996FC, 0xBB002BE7],
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xC4923A9C, 0x483DF7A0],
    ],
    np.uint32,
)

encipher = dap.program(dap.random.threefry)
uniform = dap.program(dap.random.uniform)
normal = dap.program(dap.random.normal)
to_uniform = dap.program(dap.random.to_uniform)


def draw(program, *args, shape=(256, 256), array=None):
    return (array or dap.Array()).run(program, shape, *args).read()


@pytest.mark.parametrize("engine", ["fast", "bits", "gpu"])
def test_published_known_answers(engine):
    array = dap.Array(engine=engine)
    a, b, c, d = (array.load(words) for words in KNOWN.T[:4])
    assert [word.read()[0].tolist() for word in encipher((a, b), (c, d))] == KNOWN.T[4:].tolist()


def test_uniform_fills_the_interval_evenly():
    values = draw(uniform, 1, 0).ravel()
    assert stats.kstest(values, "uniform").pvalue > 0.01
    pairs = np.histogram2d(values[::2], values[1::2], 16, [(0, 1), (0, 1)])[0]
    assert stats.chisquare(pairs.ravel()).pvalue > 0.01


def test_neighbours_in_space_time_seed_and_stream_are_uncorrelated():
    values = draw(uniform, 1, 0, 0)
    others = [np.roll(values, step, (0, 1)) for step in [(0, 1), (1, 0), (1, 1), (1, -1), (0, 32)]]
    others += [draw(uniform, *changed) for changed in [(2, 0, 0), (1, 1, 0), (1, 0, 1)]]
    for other in others:
        assert abs(np.corrcoef(values.ravel(), other.ravel())[0, 1]) < 3.5 / 256


def test_normal_is_normal():
    values = draw(normal, 3, 0).ravel()
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert np.mean(abs(values) > 3) == pytest.approx(2 * stats.norm.sf(3), rel=0.25)


@pytest.mark.parametrize("real", [dap.float16, dap.float24, dap.float32, dap.float64])
def test_the_extreme_words_stay_inside_the_interval(real):
    low, high = to_uniform(dap.Array().load(np.array([0, 2**32 - 1], np.uint32)), real).read()[0]
    assert 0 < low == 1 - high < 0.001


@pytest.mark.parametrize(
    ("machine", "mapping", "engine"),
    [("dap610", "sheet", "bits"), ("dap510", "sheet", "bits"), ("dap510", "crinkle", "bits")],
)
def test_one_stream_on_any_grid_mapping_or_engine(machine, mapping, engine):
    array = dap.Array(machine, mapping=mapping, engine=engine)
    expected = draw(uniform, 5, 9, shape=(33, 7))
    assert np.array_equal(draw(uniform, 5, 9, shape=(33, 7), array=array), expected)
    assert array.ledger.by_kind["arithmetic"] > 20 * 32  # a cycle for each bit of each round


def test_a_loop_counter_gives_a_new_draw_on_each_trip():
    @dap.program
    def total(seed):
        drawn = dap.variable(dap.zeros((4, 5)))
        for trip in dap.loop(3):
            drawn += dap.random.uniform((4, 5), seed, trip)
        return drawn

    expected = sum(draw(uniform, 7, trip, shape=(4, 5)) for trip in range(3))
    assert np.allclose(dap.Array().run(total, 7).read(), expected)


def test_a_real_seed_is_refused():
    with pytest.raises(dap.ProgramError, match="integers"):
        draw(uniform, 1.5, 0)


Lagged = dap.random.Lagged
seeded = dap.program(lambda shape, seed, stream=0: Lagged.seeded(shape, seed, stream).state())


@dap.program(fixed=["count"])
def lagged_draws(state, count):
    generator = Lagged(state)
    drawn = dap.variable(dap.zeros((count, *state.shape[1:]), "uint32"))
    for n in dap.loop(count):
        drawn[n] = generator.bits()
    return drawn, generator.state()


def recurrence(state, count):
    x = list(state)
    for _ in range(count):
        x.append(x[-20] + x[-51] + x[-74] + x[-89])
    return np.array(x[89:])


@pytest.mark.parametrize(
    ("mapping", "engine"),
    [("crinkle", "fast"), ("crinkle", "bits"), ("sheet", "bits"), ("sheet", "gpu")],
)
def test_lagged_follows_its_recurrence_through_loops_and_calls(mapping, engine):
    array = dap.Array(SMALL, mapping=mapping, engine=engine)
    start = array.run(seeded, (5, 4), 7, 2)
    first, state = lagged_draws(start, 100)
    second, _ = lagged_draws(array.load(state.read()), 100)
    assert np.array_equal([*first.read(), *second.read()], recurrence(start.read(), 200))
    assert array.executed_cycles in (None, array.ledger.cycles)
    threefry = np.concatenate([uniforms((5, 4), 7, 2**32 - k, 2, 64) for k in range(1, 46)])
    assert np.array_equal((start.read() + 0.5) / 2**32, threefry[[89, *range(1, 89)]])


def test_the_lags_give_a_primitive_polynomial():
    """As 89 and 2**89 - 1 are prime, it is enough that x**(2**89) = x and that there is no root."""
    polynomial = 1 + sum(1 << lag for lag in dap.random.LAGS)
    power = 0b10
    for _ in range(89):
        power = int(f"{power:b}", 4)  # its square, modulo 2
        while (excess := power.bit_length() - 90) >= 0:
            power ^= polynomial << excess
    assert (power, polynomial.bit_length(), polynomial.bit_count() % 2) == (0b10, 90, 1)


def test_lagged_draws_are_uniform_and_independent():
    words = lagged_draws(dap.Array().run(seeded, (64, 64), 1), 400)[0].read()
    values = (words + 0.5) / 2**32
    assert stats.kstest(values[:, :16].ravel(), "uniform").pvalue > 0.01
    for byte in range(4):
        counts = np.bincount((words >> 8 * byte & 255).ravel())
        assert stats.chisquare(counts).pvalue > 0.001
    for axis, step in [(0, 1), (0, 20), (0, 89), (1, 1), (2, 1)]:
        r = stats.pearsonr(values.ravel(), np.roll(values, step, axis).ravel())
        assert r.pvalue > 0.001
    # With two lags, a draw is never between the two that it was made from.
    for a, b in itertools.combinations((20, 51, 74, 89), 2):
        new, x, y = words[89:178], words[89 - a : 178 - a], words[89 - b : 178 - b]
        assert stats.binomtest(int(((x < new) & (new < y)).sum()), new.size, 1 / 6).pvalue > 0.001


@pytest.mark.parametrize("engine", ["fast", "bits"])
def test_a_mask_does_not_hold_a_lagged_generator_back(engine):
    @dap.program
    def masked(state, on):
        generator, kept = Lagged(state), dap.variable(dap.zeros(on.shape))
        with dap.mask(on):
            for _ in dap.loop(3):
                kept.set(generator.uniform())
        return kept, generator.state()

    array, on = dap.Array(SMALL, engine=engine), np.eye(5, 4, dtype=bool)
    start = array.run(seeded, on.shape, 7, 2)
    kept, state = masked(start, array.load(on))
    expected = recurrence(start.read(), 3)
    assert np.array_equal(state.read()[-3:], expected)
    assert np.allclose(kept.read(), on * expected[-1] / 2**32, rtol=0, atol=2**-23)


def test_a_lagged_draw_costs_about_three_additions_and_a_copy():
    def cycles(draws):
        @dap.program
        def program():
            generator = Lagged.seeded((32, 32), 1)
            for _ in dap.loop(draws):
                generator.bits()

        array = dap.Array(engine="count")
        array.run(program)
        return array.ledger.cycles

    assert 1 < (cycles(11) - cycles(10)) / (3 * 97 + 64) < 1.15


def test_misuse_of_a_lagged_generator_names_the_fix():
    assert "Lagged.seeded(shape, seed)" in refusal(Lagged, np.ones((89, 2, 2)))
    assert "Lagged.seeded(shape, seed)" in refusal(lambda x: Lagged(x.shape), np.ones((2, 2)))
    assert "one plane at a time" in refusal(lambda x: Lagged.seeded(x.shape, 1), np.ones((2, 2, 2)))
    array = dap.Array(engine="count")
    ended = array.run(dap.program(lambda: Lagged.seeded((2, 2), 1)))
    with pytest.raises(dap.ProgramError, match=r"return its state\(\)"):
        array.run(dap.program(lambda generator: generator.bits()), ended)
