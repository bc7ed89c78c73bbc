import re
import sys
from typing import NamedTuple, cast

import numpy as np
import pytest

import dapsim as dap
from dapsim.bits.stepper import Stepper

X = np.arange(-8, 8, dtype=np.int8).reshape(4, 4) * 7


def stepper(program, *values, **hardware):
    array = dap.Array(dap.Machine("small", rows=4, cols=4, **hardware), engine="bits")
    return Stepper(array, program, *map(array.load, values))


def numbers(frame):
    return {panel.name: np.array(panel.numbers, float) for panel in frame.panels if panel.numbers}


@dap.program
def horner(x, y):
    total = dap.variable(x.east)  # <b>
    for _ in dap.loop(3):
        mixed = total ^ y
        total.set(mixed + x)
    return total


def test_each_name_shows_the_numbers_that_numpy_gives_it():
    frames = stepper(horner, X, X.T).animate().frames
    totals = [np.pad(X[:, 1:], [(0, 0), (0, 1)])]
    for _ in range(3):
        totals.append((totals[-1] ^ X.T) + X)
    seen = [numbers(frame) for frame in frames]
    assert all((each["x"] == X).all() and (each["y"] == X.T).all() for each in seen)
    for total in totals:
        assert any(np.array_equal(each.get("total"), total) for each in seen)
    assert np.array_equal(seen[-1]["total"], totals[-1])
    assert [frame.cycle for frame in frames] == [*range(len(frames))]
    assert not [frame.instruction for frame in frames[:-1] if "S[" in frame.instruction]


def test_the_planes_and_registers_are_the_machines():
    running = stepper(horner, X, X.T)
    assert running.draw().frames[0].instruction == "Q = x[0]"
    running.step()
    registers, x, *_ = running.draw(np.s_[1:3, :]).frames[0].panels
    assert registers.planes[0].packed == np.packbits(X[1:3] & 1).tobytes()
    assert x.planes[0][:2] == ("7", np.packbits(X[1:3] < 0).tobytes())


def test_a_wide_alu_and_a_shift_register_are_drawn():
    running = stepper(dap.program(lambda x, y: x + y), X, X.T, alu_bits=4, shift_register=2)
    while not running.instruction.startswith("S["):
        running.step()
    frame = running.draw().frames[0]
    assert frame.instruction.startswith("result[0 to 3] = Q")
    planes = {bits.label: bits.packed for bits in frame.panels[0].planes}
    assert [*planes][-4:] == ["C0", "A", "SR1", "SR2"]
    assert all(planes[f"Q{k}"] == np.packbits((X + X.T) >> k & 1).tobytes() for k in range(4))


def test_short_integers_and_the_control_units_scalars_keep_their_names():
    @dap.program
    def walk(stack):
        total = dap.variable(stack[0])
        for k in dap.loop(3):
            following = (k + 1) % 3
            low = (stack[following] & 7) - 4
            total += low.east
        return total

    stack = np.array([X, X.T, -X], np.int32)
    running = stepper(walk, stack)
    frames = running.animate(2000).frames
    assert any(re.search("k = 1 in .*following = 2", f.panels[0].detail) for f in frames)
    for plane in stack:
        assert any(np.array_equal(numbers(f).get("low"), (plane & 7) - 4) for f in frames)
    assert np.array_equal(numbers(frames[-1])["total"], running.finish())


def test_working_space_is_labelled_and_pythons_own_names_are_not_used():
    program = dap.program(lambda stack: cast(dap.Plane, stack.neighbor(0, 0, depth=1) + stack))
    frames = stepper(program, np.array([X, X])).animate().frames
    names = {panel.name for frame in frames for panel in frame.panels}
    assert names == {"registers", "stack", "result", "(temporary)"}


class Pair(NamedTuple):
    low: dap.Plane
    high: dap.Plane


def test_floats_stacks_and_containers_are_named_word_by_word():
    @dap.program
    def negate(stack):
        pair = Pair(-stack, stack)
        return pair.low

    values = np.arange(32.0).reshape(2, 4, 4)
    frames = stepper(negate, values).animate(every=3).frames
    assert np.array_equal(numbers(frames[-1])["pair.low"], -values[1])
    assert any("stack word 1[" in frame.instruction for frame in frames[:-1])


def test_pages_keep_source_as_text_and_a_notebook_does_not_step():
    running, debugger = stepper(horner, X, X), sys.gettrace()
    assert "# &lt;b&gt;" in running._repr_html_()
    assert (running.cycles, sys.gettrace()) == (0, debugger)
    animation = running.animate(5)
    assert (running.cycles, len(animation.frames)) == (5, 6)
    assert "# <b>" not in animation.page()
    assert "<script>" not in animation._repr_html_()


@pytest.mark.parametrize(
    "wrong", [{"cycles": 10**6}, {"every": 0}, {"pes": np.s_[9:, :]}, {"pes": (4, 4)}]
)
def test_impossible_animations_are_refused_before_any_step(wrong):
    running = stepper(horner, X, X)
    with pytest.raises(dap.InputError):
        running.animate(**wrong)
    assert running.cycles == 0
