"""Colourings are valid on the whole graph, and their lower bounds are true."""

import itertools
import json

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dapsim import InputError
from dapsim.algorithms.coloring import color_lattice, color_permutations, periodic_tiles
from dapsim.algorithms.coloring.lattice import Lattice
from dapsim.scenarios import cli

FOUR = [(0, 1), (1, 0)]
EIGHT = [*FOUR, (1, 1), (1, -1)]
PLATE = [*EIGHT, (0, 2), (2, 0)]
SIX = [(0, 0, 1), (0, 1, 0), (1, 0, 0)]


def edges(shape, offsets, periodic):
    """Every pair of neighbours, as two rows of flat site numbers."""
    sites = np.indices(shape).reshape(len(shape), -1)
    sides, wraps = np.c_[list(shape)], np.c_[np.broadcast_to(periodic, len(shape))]
    pairs = [np.zeros((2, 0), int)]
    for offset in offsets:
        ends = np.where(wraps, (sites + np.c_[list(offset)]) % sides, sites + np.c_[list(offset)])
        kept = ((ends >= 0) & (ends < sides)).all(0) & (ends != sites).any(0)
        pairs.append([np.ravel_multi_index(each[:, kept], shape) for each in (sites, ends)])
    return np.concatenate(pairs, axis=1)


def assert_valid(coloring, pairs):
    colors = coloring.colors.ravel()
    assert (colors[pairs[0]] != colors[pairs[1]]).all()
    assert np.unique(colors).tolist() == list(range(coloring.count))


def chromatic_number(size, pairs):
    """By inclusion and exclusion over the independent sets."""
    near = [0] * size
    for a, b in pairs.T.tolist():
        near[a] |= 1 << b
        near[b] |= 1 << a
    within = [1]  # the independent sets inside each set of sites
    for chosen in range(1, 1 << size):
        last = chosen.bit_length() - 1
        within.append(within[chosen ^ 1 << last] + within[(chosen ^ 1 << last) & ~near[last]])
    signs = [(-1) ** (size - chosen.bit_count()) for chosen in range(1 << size)]
    covers = (sum(s * n**k for s, n in zip(signs, within, strict=True)) for k in range(size + 1))
    return next(k for k, ways in enumerate(covers) if ways)


@pytest.mark.parametrize(
    ("shape", "offsets", "periodic", "fewest"),
    [
        ((512, 512), FOUR, False, 2),
        ((512, 512), FOUR, True, 2),
        ((511, 512), FOUR, True, 3),
        ((511, 511), FOUR, True, 3),
        ((511, 512), FOUR, (False, True), 2),
        ((512, 512), EIGHT, False, 4),
        ((512, 512), EIGHT, True, 4),
        ((512, 512), PLATE, False, 5),
        ((510, 510), PLATE, True, 5),
        ((64, 64), PLATE, True, 6),
        ((1001,), [(1,)], True, 3),
        ((1001,), [(1,), (2,)], True, 4),
        ((20, 21, 22), SIX, False, 2),
        ((20, 21, 22), SIX, True, 3),
        ((16, 16, 16), list(itertools.product((-1, 0, 1), repeat=3)), True, 8),
        ((256, 256), [(0, 64), (64, 0)], True, 2),
        ((8, 8), [], True, 1),
    ],
)
def test_known_lattices_are_proven_minimal(shape, offsets, periodic, fewest):
    coloring = color_lattice(shape, offsets, periodic)
    assert (coloring.count, coloring.lower_bound) == (fewest, fewest)
    assert coloring.proven_minimal
    assert_valid(coloring, edges(shape, offsets, periodic))


def test_a_gap_is_not_called_minimal(monkeypatch):
    monkeypatch.setattr(periodic_tiles, "TOTAL_STEPS", 0)
    coloring = color_lattice((67, 69), PLATE, True)
    assert coloring.count > coloring.lower_bound == 6
    assert not coloring.proven_minimal
    assert "at least 6" in str(coloring)


@st.composite
def lattices(draw, most_sites):
    shape = []
    for _ in range(draw(st.integers(1, 3))):
        shape.append(draw(st.integers(1, min(40, most_sites // int(np.prod(shape))))))
    offset = st.tuples(*[st.integers(-5, 5)] * len(shape))
    periodic = draw(st.tuples(*[st.booleans()] * len(shape)) | st.just((True,) * len(shape)))
    return tuple(shape), tuple(draw(st.lists(offset, min_size=1, max_size=4))), periodic


@given(lattices(12))
def test_small_lattices_get_their_chromatic_number(lattice):
    coloring, pairs = color_lattice(*lattice), edges(*lattice)
    assert_valid(coloring, pairs)
    assert coloring.count == coloring.lower_bound == chromatic_number(coloring.colors.size, pairs)


@settings(max_examples=25)
@given(lattices(1500))
def test_larger_lattices_are_valid_and_bounded(lattice):
    coloring, pairs = color_lattice(*lattice), edges(*lattice)
    assert_valid(coloring, pairs)
    assert coloring.lower_bound <= coloring.count
    assert nx.is_bipartite(nx.Graph(pairs.T.tolist())) == (coloring.count <= 2)


@given(st.integers(1, 10).flatmap(lambda n: st.lists(st.permutations(range(n)), min_size=1)))
def test_permutations_get_their_chromatic_number(permutations):
    coloring = color_permutations(permutations)
    pairs = np.array([(k, p[k]) for p in permutations for k in p if k != p[k]], int)
    pairs = pairs.reshape(-1, 2).T
    assert_valid(coloring, pairs)
    assert coloring.count == coloring.lower_bound == chromatic_number(len(permutations[0]), pairs)


def test_the_check_on_the_whole_graph_sees_a_bad_seam():
    board = np.indices((5, 6)).sum(0).astype(np.uint8) % 2
    assert Lattice((5, 6), tuple(FOUR), (False, True)).separates(board)
    assert not Lattice((5, 6), tuple(FOUR), (True, True)).separates(board)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: color_lattice((0, 4), FOUR), "at least one site"),
        (lambda: color_lattice((4, 4), [(1,)]), "one for each axis"),
        (lambda: color_lattice((4, 4), [(0.5, 1)]), "whole numbers"),
        (lambda: color_lattice((10**6, 10**6), FOUR), "too large"),
        (lambda: color_lattice((300,) * 3, [(k, k, k) for k in range(99)]), "fewer of them"),
        (lambda: color_lattice((4, 4), FOUR, "free"), "True, False"),
        (lambda: color_permutations([[0, 0, 1]]), "exactly once"),
        (lambda: color_permutations([]), "at least one"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_command_writes_a_colouring_and_its_drawing(tmp_path):
    words = ["color", "--shape", "63x64", "--offsets", "0, 1 1,0", "--boundary", "periodic"]
    assert cli.main([*words, "--out", str(tmp_path)]) == 0
    record = json.loads((tmp_path / "result.json").read_text())
    assert (record["colors"], record["proven_minimal"]) == (3, True)
    colors, pairs = np.load(tmp_path / "colors.npy").ravel(), edges((63, 64), FOUR, True)
    assert (colors[pairs[0]] != colors[pairs[1]]).all()
    assert (tmp_path / "colors.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_names_a_bad_option(tmp_path, capsys):
    assert cli.main(["color", "--shape", "8x8", "--offsets", "a,b", "--out", str(tmp_path)]) == 2
    assert "--offsets takes whole numbers" in capsys.readouterr().err
