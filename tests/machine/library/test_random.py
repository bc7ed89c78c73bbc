"""The per-PE generator: known answers, statistics, and one stream on every machine."""

import numpy as np
import pytest
from scipy import stats

import dapsim as dap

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
