"""Stacks, strides and reshapes on the bit engine: their values, cycles and memory."""

import math
import random

import numpy as np
import pytest

import dapsim as dap
from dapsim.bits.stepper import Stepper
from dapsim.machine import Override
from dapsim.micro.listing import listing

BITS = 32


def run(function, shape, machine="dap510", mapping="crinkle", word="float32"):
    """A call's cycles, and the memory that it needs as a multiple of its operand's."""
    array = dap.Array(machine, mapping=mapping, engine="count")
    x = array.load(dap.Lazy(shape, list), word)
    before = array.ledger
    dap.program(function, edges="cyclic")(x)
    return (array.ledger - before).cycles, array.ledger.memory.bits / before.memory.bits


def agree(function, data, grid, mapping="crinkle", in_numpy=None):
    array = dap.Array(dap.Machine("test", *grid), mapping=mapping, engine="bits")
    found = dap.program(function, edges="cyclic")(array.load(data, "int16"))
    for k, (plane, wanted) in enumerate(zip(found, (in_numpy or function)(data), strict=True)):
        np.testing.assert_array_equal(plane.read(), wanted, f"result {k} of {data.shape} on {grid}")
    assert array.executed_cycles == array.ledger.cycles


def numbered(shape):
    return np.arange(1, 1 + math.prod(shape)).reshape(shape)


def check_shapes(seed):
    """Sizes with many factors, so that rows often fill the grid exactly."""
    pick = random.Random(seed)
    factors = pick.choices([2, 2, 2, 2, 3, 3, 5, 7], k=pick.randint(1, 7))

    def shape():
        lengths = [1] * pick.choice([2, 2, 3])
        used = pick.sample(range(len(lengths)), pick.choice([1, 2, len(lengths)]))
        for factor in factors:
            lengths[pick.choice(used)] *= factor
        return lengths

    start, others = shape(), [shape() for _ in range(4)]
    key = tuple(slice(pick.randrange(n), None, pick.choice([1, -1, 2, 3, -4])) for n in start)
    times, axis = pick.randint(2, 5), pick.randrange(len(start))

    def shapes(x):
        moved = [x[key], x.repeat(times, axis), x.swapaxes(0, axis), x.ravel()]
        return [*moved, *map(x.reshape, others), x.ravel().reshape(others[0])]

    grid = pick.choices([1, 2, 3, 4, 4, 4, 6, 8, 8], k=2)
    agree(shapes, numbered(start) % 2**15, grid, pick.choice(["crinkle", "sheet"]))


def test_changes_of_shape_give_numpys_values():
    for seed in range(60):
        check_shapes(seed)


def test_views_outlive_writes_to_their_stack():
    def program(s, lib=dap):
        def roll(x, k):
            return x.neighbor(depth=k) if lib is dap else np.roll(x, -k, 0)

        v = dap.variable(s + 1) if lib is dap else s + 1
        first, backward, kept = v[0].copy(), v[::-1].copy(), roll(v, 2)
        v[0] = v[3]
        for _ in dap.loop(3) if lib is dap else range(3):
            v[...] = roll(v, -1) * 2 - v
            v[1:] = v[:-1] + v[0]
            v[...] = v[::-1].copy()
        t = s * 3
        return first, backward, kept, v, t + roll(t, -1) + t[2] - (t * t)[::-1]

    agree(program, numbered((5, 3, 4)), (2, 3), in_numpy=lambda s: program(s, np))


@pytest.mark.parametrize(
    ("function", "planes"),
    [
        (lambda s: s[::-1] + s, 16),
        (lambda s: s[1:] + s[:-1], 15),
        (lambda s: s[::2].repeat(2, 0) + s, 16),
        (lambda s: s[3] + s[9], 1),
        (lambda s: s[:1].reshape(32, 32) + s, 16),
    ],
)
def test_a_choice_of_planes_costs_nothing(function, planes):
    assert run(function, (16, 32, 32), word="int8")[0] == planes * 25


def test_a_stack_costs_what_its_planes_do():
    def work(x):
        return dap.sqrt(x.east * x)[..., ::2].swapaxes(-1, -2).sum(-1, keepdims=True)

    for machine in ("dap510", dap.Machine("m", overrides=(Override("float32.mul", 7, "a guess"),))):
        assert run(work, (7, 200, 140), machine)[0] == 7 * run(work, (200, 140), machine)[0]


def test_a_formula_on_stacks_needs_room_only_for_its_result():
    def heat(u):
        around = u.north + u.south + u.east + u.west + u.neighbor(depth=1) + u.neighbor(depth=-1)
        return u + 0.1 * (around - 6 * u)

    assert run(heat, (160, 256, 256))[1] < 2.05


def test_crinkle_halves_and_doubles_within_each_pe():
    words = 8 * 8
    assert run(lambda x: x[::2], (256, 256))[0] == 2 * BITS * words // 2
    assert run(lambda x: x.repeat(2, 1), (256, 256))[0] == 2 * BITS * words * 2


@pytest.mark.parametrize(
    ("function", "shape", "crinkle"),
    [
        (lambda x: x.reshape(1, -1), (256, 256), 1),
        (lambda x: x.reshape(128, 512), (1, 65536), 1),
        (lambda x: x.ravel(), (128, 512), 2),
        (lambda x: x.swapaxes(0, 1), (64, 64, 64), 1),
        (lambda x: x.reshape(-1, 64), (64, 64, 64), 1),
    ],
)
def test_reshapes_run_near_the_highways_rate(function, shape, crinkle):
    one_crossing = 2 * BITS * math.prod(shape) / 32
    assert run(function, shape, mapping="sheet")[0] <= 1.05 * one_crossing
    assert run(function, shape)[0] <= 1.05 * crinkle * one_crossing


def test_stacks_can_be_listed_and_stepped():
    program = dap.program(lambda s: s + s.neighbor(depth=1))
    array, data = dap.Array(engine="bits"), numbered((4, 2, 2))
    s = array.load(data, "int8")
    text = listing(array, program, s)
    assert "for each of 4 planes:" in text and "plane0[8 to 24 by 8, zeros at work+" in text
    stepper = Stepper(array, program, s)
    np.testing.assert_array_equal(
        stepper.finish(), data + np.pad(data[1:], [(0, 1), (0, 0), (0, 0)])
    )
    assert stepper.cycles == 8 + 4 * 25
