"""Stacks, slices, shapes and long vectors have NumPy's meaning."""

import itertools

import numpy as np
import pytest
from oracle import oracle_array

import dapsim as dap

S = np.random.default_rng(0).integers(-99, 99, (4, 5, 6), np.int32)
GRID = dap.Machine("odd", 3, 4)
ENGINES = ["oracle", "bits", "fast"]
s_ = np.s_


def agree(engine, data, on_array, in_numpy=None, vector=False):
    """Each function gives a list. One that suits both planes and arrays needs no twin."""
    array = oracle_array(GRID) if engine == "oracle" else dap.Array(GRID, engine=engine)
    found = dap.program(on_array)(array.load(data, vector=vector))
    for k, (plane, wanted) in enumerate(zip(found, (in_numpy or on_array)(data), strict=True)):
        got = plane.read()
        got = got.ravel() if np.ndim(wanted) == 1 else got  # a line is a row or a column
        np.testing.assert_array_equal(got, wanted, f"result {k}")
        assert got.shape == np.shape(wanted), k
    assert engine != "bits" or array.executed_cycles == array.ledger.cycles


KEYS = [s_[1:], s_[::-1], s_[:, 2], s_[..., -1], s_[:, 1, 2], s_[1, ::2, ::-1], s_[3, :, 1]]
KEYS += [s_[1:3, 4:0:-3, 1::2], s_[::3, 2, 1:4], s_[2, 1, 1:5], s_[0, 0, 0], s_[:, :1, 5]]


@pytest.mark.parametrize("engine", ENGINES)
def test_parts_are_read(engine):
    keys = [*KEYS, s_[None, 0], s_[:, 0, None], s_[0, 0, :, None, None], s_[1, :, :, None]]
    agree(engine, S, lambda s: [s[key] for key in keys])


@pytest.mark.parametrize("engine", ENGINES)
def test_parts_are_written_under_masks(engine):
    def on_array(s):
        results = [dap.variable(s) for _ in KEYS]
        for k, (v, key) in enumerate(zip(results, KEYS, strict=True)):
            with dap.mask([True, s[0] > 0, s > 0][k % 3]):
                v[key] = s[key] + 1000 if k % 4 else 1000
        return results

    def in_numpy(s):
        for k, key in enumerate(KEYS):
            v = s.copy()
            v[key] = s[key] + 1000 if k % 4 else 1000
            yield np.where([True, s[0] > 0, s > 0][k % 3], v, s)

    agree(engine, S, on_array, in_numpy)


@pytest.mark.parametrize("engine", ENGINES)
def test_reductions_and_broadcasting(engine):
    def reductions(s):
        axes = [None, 0, 1, -1, (1, 2), (0, 1), (0, 2)]
        found = [*map(s.sum, axes), *map(s.max, axes[:4]), (s > 90).any(1), s.min((1, 2))]
        found += [s - s.sum(axis, keepdims=True) for axis in axes]
        return [*found, *map(s.cumsum, axes[:4]), s * s[0] + s[0, 0] - s[0, :, :1]]

    agree(engine, S, reductions)


@pytest.mark.parametrize("engine", ENGINES)
def test_shapes(engine):
    def shapes(s):
        found = [s.transpose(order) for order in itertools.permutations(range(3))]
        found += [s.reshape(shape) for shape in [(20, 6), (4, -1), (6, 4, 5), (-1,), (1, 1, -1)]]
        found += [s.repeat(k + 2, k) for k in range(3)]
        return [*found, s.T, s.swapaxes(0, 1), s[0].repeat(2), s[0].ravel().reshape(3, 2, 5)]

    agree(engine, S, shapes)

    def joined(lib):
        return lambda s: [
            *(lib.concatenate([s, s[(*[s_[:]] * k, s_[:2])] + 1], k) for k in range(3)),
            *(lib.stack([s[0], s[2]], k) for k in range(3)),
        ]

    agree(engine, S, joined(dap), joined(np))


def neighbor(x, steps, cyclic, fill):
    if cyclic:
        return np.roll(x, np.negative(steps), range(x.ndim))
    padded = (
        np.pad(x, 200, constant_values=fill) if x.ndim == 1 else np.pad(x, 9, constant_values=fill)
    )
    margin = (padded.shape[0] - x.shape[0]) // 2
    return padded[
        tuple(slice(margin + k, margin + k + n) for k, n in zip(steps, x.shape, strict=True))
    ]


@pytest.mark.parametrize("engine", ENGINES)
def test_neighbours_at_fixed_and_run_time_distances(engine):
    steps = [(1, 0, 0), (-1, 2, -3), (4, 0, 0), (-5, 0, 1), (0, -7, 0), (0, 4, 6)]
    cases = [*itertools.product(steps, [("cyclic", 0), ("planar", 7)], [int, dap.variable])]

    def on_array(s):
        return [
            s.neighbor(kind(r), kind(c), depth=kind(d), edges=edges, fill=fill)
            for (d, r, c), (edges, fill), kind in cases
        ]

    agree(engine, S, on_array, lambda s: [neighbor(s, k, not f, f) for k, (_, f), _ in cases])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("length", [1, 2, 16, 27])
def test_long_vectors(engine, length):
    data, steps = S.ravel()[:length], [1, -1, 5, -11, 8, 40]
    cases = [*itertools.product(steps, [("cyclic", 0), ("planar", 0), ("planar", 7)])]

    def shared(v):
        odd = v + 101  # so that the padding is not zero
        parts = [odd[::-1], odd[length // 2 :], odd[::3], odd[-1], odd.repeat(2)]
        return [*parts, odd.sum(), odd.min(), (-odd).max(), (odd > 101).all(), odd.cumsum()]

    def on_array(v):
        w, [place] = dap.variable(v), dap.coordinates(v.shape)
        w[w < 0] += 500
        w[::-2] = v[::2]
        for k in dap.loop(min(length, 2)):
            w[k] += 1
        found = [(v + 101).neighbor(k, edges=e, fill=f) for k, (e, f) in cases]
        found += [(v + 101).neighbor(dap.variable(k), edges=e, fill=f) for k, (e, f) in cases[2:4]]
        extra = dap.cumsum(v + 101, 0, reverse=True), (v + 101).resize([length + 9])
        return [*shared(v), *found, w, place, *extra]

    def in_numpy(v):
        w = np.where(v < 0, v + 500, v)
        w[::-2] = v[::2]
        w[:2] += 1
        found = [neighbor(v + 101, [k], e == "cyclic", f) for k, (e, f) in cases + cases[2:4]]
        extra = (v + 101)[::-1].cumsum()[::-1], np.pad(v + 101, (0, 9))
        return [*shared(v), *found, w, np.arange(length), *extra]

    agree(engine, data, on_array, in_numpy, vector=True)


def test_a_long_vector_fills_the_grid():
    def cycles(data, **options):
        array = dap.Array(engine="count")
        dap.program(lambda v: v * v)(array.load(data, **options))
        return array.ledger.by_kind["arithmetic"]

    assert (
        cycles(np.ones(1024), vector=True)
        == cycles(np.ones((32, 32)))
        == cycles(np.ones(1024)) / 32
    )


@pytest.mark.parametrize("word", ["int8", "float32"])
@pytest.mark.parametrize("edges", ["planar", "cyclic"])
def test_a_step_in_depth_is_an_address(word, edges):
    def cycles(function, shape):
        array = dap.Array(engine="count")
        dap.program(function, edges=edges)(array.load(np.ones(shape), word))
        return array.ledger.cycles - array.ledger.by_kind["I/O"]

    to_the_next = cycles(lambda s: s + s.neighbor(depth=1), (16, 32, 32))
    assert to_the_next <= 1.1 * 16 * cycles(lambda x: x + x, (32, 32))


def test_a_random_stack_continues_a_random_plane():
    def draws():
        vector = dap.zeros((2, 15)).ravel()
        return [dap.random.uniform(shape, 1, 2) for shape in [(2, 3, 5), (6, 5), vector.shape]]

    stack, plane, vector = (x.read().ravel() for x in oracle_array().run(dap.program(draws)))
    assert len(set(stack)) == 30 and [*stack] == [*plane] == [*vector]


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda s: s.sum(3), "no axis 3"),
        (lambda s: s.reshape(7, -1), "do not fill"),
        (lambda s: s[3:1], "none of the 4"),
        (lambda s: s[0].neighbor(depth=1), "dap.stack"),
        (lambda s: s.ravel() + s[0], "reshape"),
        (lambda s: s.transpose(0, 0, 1), "each one once"),
        (lambda s: s.neighbor(s[0]), r"\.move"),
    ],
)
def test_misuse(function, remedy):
    with pytest.raises(dap.ProgramError, match=remedy):
        dap.program(function)(dap.Array(engine="count").load(S))
