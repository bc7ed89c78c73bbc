"""A user's own microcode for an operation."""

from dataclasses import replace

import numpy as np
import pytest

import dapsim as dap
from dapsim.bits.custom import with_routine
from dapsim.micro.floats import Floats
from dapsim.micro.isa import ONE, ZERO, Action, Q


def slow_add(asm, out, a, b):
    """It clears its result first, so it could not work in place."""
    asm.fill(out, ZERO)
    asm.add(out, a, b)


@pytest.mark.parametrize("alu_bits", [1, 4])
def test_programs_run_it_and_are_charged_for_it(alu_bits):
    plain = dap.Machine("test", alu_bits=alu_bits)
    x, arithmetic = np.arange(1024).reshape(32, 32), []
    for machine in (plain, with_routine(plain, "int16.add", slow_add)):
        array = dap.Array(machine, engine="bits")
        result = dap.program(lambda x: (x + x) + x + 3)(array.load(x, "int16"))
        np.testing.assert_array_equal(result.read(), 3 * x + 3)
        assert array.executed_cycles == array.ledger.cycles
        arithmetic.append(array.ledger.by_kind["arithmetic"])
    assert arithmetic[1] - arithmetic[0] == 2 * 16 // alu_bits


def test_a_masked_addition_uses_it_too():
    machine = with_routine("dap510", "int16.add", slow_add)
    array = dap.Array(machine, engine="count")
    program, x = (
        dap.program(lambda x: dap.where(x > 5, x + x, x)),
        array.load(np.ones((32, 32)), "int16"),
    )
    program(x)
    adds = [e.cycles for e in array.ledger.entries if e.account.operation == "int16.add"]
    assert adds == [16 + 49]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda asm, out, a, b: asm.add(out[:-1], a, b), "never writes bit 31"),
        (lambda asm, out, a, b: asm.add(a, a, b), "writes outside"),
        (lambda asm, out, a, b: asm.store(out[0], Q), "has not set in instruction 1"),
        (lambda asm, out, a, b: asm.add(out, a, asm.new(1)), "has not set in instruction 3"),
        (lambda asm, out, a, b: asm.travel(0, 1, True), "inside a PE"),
        (lambda asm, out, a, b: asm.control(Action.ADD_SR, 8), "shift_register = 0"),
        (lambda asm, out, a, b: asm.control(Action.STORE, x=a[0], to=out[0].at), "twice"),
        (lambda asm, out, a, b: asm.add(out, a, b, ONE), "gives 1 for 0 and 0, and should give 0"),
    ],
)
def test_a_faulty_routine_is_refused(write, message):
    with pytest.raises(dap.InputError, match=message):
        with_routine("dap510", "int32.add", write)


def test_a_float_routine_may_differ_within_the_stated_error():
    def product(spoiled):
        def write(asm, out, a, b):
            Floats(asm, dap.float16, nearest=True).mul(out, a, b)
            asm.activate(*(~bit for bit in out[10:15]))  # chopping has no subnormals
            asm.fill(out[:10], ZERO, masked=True)
            asm.fill(out[:spoiled], ZERO)

        return write

    machine = with_routine("dap510", "float16.mul", product(1))
    with pytest.raises(dap.InputError, match="should give"):
        with_routine("dap510", "float16.mul", product(3))
    nearest = dap.Array(replace(machine, rounding="nearest"), engine="count")
    with pytest.raises(dap.InputError, match="another rounding"):
        dap.program(lambda x: x * x)(nearest.load(np.ones((2, 2)), "float16"))
