"""PEs with a wider ALU, eight links or a shift register."""

import re

import numpy as np
import pytest
import samples
from manual import ROOT

import dapsim as dap
from dapsim.micro.listing import listing
from dapsim.micro.table import operation_costs


def costs(machine):
    charges = operation_costs(machine, words=["int8", "float32"])
    return {name: charge.cycles for name, charge in charges.items()}


def quoted(heading):
    page = (ROOT / "docs" / "machine.md").read_text("utf-8")
    rows = page[page.index(heading) :].split("\n\n")[0].splitlines()[2:]
    return {row.split()[1]: [cell.strip() for cell in row.split("|")[2:]] for row in rows}


def test_wider_pes_cost_what_the_manual_says():
    pes = [{}, {"alu_bits": 2}, {"alu_bits": 4}, {"alu_bits": 8}, {"shift_register": 32}]
    tables = [costs(dap.Machine("test", **pe)) for pe in pes]
    for name, cells in quoted("| Cycles of |").items():
        assert cells[:5] == [f"{table[name]:,}" for table in tables], name
    for name in ("add", "sub", "mul", "div"):
        assert tables[0][f"float32.{name}"] >= 2.5 * tables[2][f"float32.{name}"]


def test_the_mpp_earns_batchers_integer_rates():
    table = costs(mpp := dap.load_machine("mpp"))
    assert not mpp.overrides
    for name, rate in {"int8.add": 6553e6, "int8.mul": 1861e6}.items():
        assert 128 * 128 * 10e6 / table[name] == pytest.approx(rate, rel=0.25)
    for name, cells in quoted("| On `mpp` |").items():
        assert cells[0] == f"{table[name]:,}"


@pytest.mark.parametrize("pe", [{"alu_bits": 2}, {"alu_bits": 8}, {"shift_register": 24}], ids=str)
def test_the_pe_changes_no_chopped_result(pe):
    @dap.program
    def work(a, b):
        return a + b, a * b, a * 0.3, a / b, dap.sqrt(a), dap.log(a), dap.exp(a), b.sum(1)

    pair = samples.pairs(np.random.default_rng(0), dap.float32, 1000, True)
    results = []
    for machine in (dap.Machine("plain"), dap.Machine("other", **pe)):
        array = dap.Array(machine, engine="bits")
        planes = work(*(array.load(np.resize(x, (64, 64)), "float32") for x in pair))
        results.append([plane.read().tobytes() for plane in planes])
        assert array.executed_cycles == array.ledger.cycles
    assert results[0] == results[1]


@pytest.mark.parametrize("mapping", ["crinkle", "sheet"])
@pytest.mark.parametrize("shape", [(4, 5), (8, 15), (7, 3), (2, 9, 11)])
@pytest.mark.parametrize("edges", [("planar", "cyclic"), ("cyclic", "planar"), ("planar",) * 2])
def test_diagonal_shifts_agree_with_numpy(mapping, shape, edges):
    machine = dap.Machine("test", 4, 5, edges=edges, neighbors=8, alu_bits=len(shape) - 1)
    array = dap.Array(machine, engine="bits", mapping=mapping)
    x = np.random.default_rng(0).integers(1, 30, shape)
    steps = [(1, 1), (1, -1), (-2, 3), (-1, -1), (5, -2)]
    planes = dap.program(lambda x: [x.neighbor(*step) for step in steps])(array.load(x, "uint5"))
    for step, plane in zip(steps, planes, strict=True):
        wanted = x
        for axis, by, edge in zip((-2, -1), step, edges, strict=True):
            source = np.indices(shape)[axis] + by
            inside = (source >= 0) & (source < shape[axis]) | (edge == "cyclic")
            wanted = np.roll(wanted, -by, axis) * inside
        np.testing.assert_array_equal(plane.read(), wanted)
    assert array.executed_cycles == array.ledger.cycles


@pytest.mark.parametrize(("links", "steps"), [(4, 0), (8, 3)])
def test_only_eight_links_take_diagonal_steps(links, steps):
    array = dap.Array(dap.Machine("test", neighbors=links), engine="count")
    text = listing(array, dap.program(lambda x: x.neighbor(-3, 4)), array.load(np.ones((32, 32))))
    assert len(re.findall("from the northeast", text)) == steps
    assert len(re.findall("Q = Q from", text)) == 7 - steps


@pytest.mark.parametrize(
    ("grid", "word"), [((32, 32), "int8"), ((20, 13), "int32"), ((40, 24), "uint64")]
)
def test_the_carry_chain_adds_the_rows_of_a_sum(grid, word):
    array, total = (
        dap.Array(dap.Machine("test", *grid), engine="bits"),
        dap.program(lambda x: x.sum()),
    )
    limits = np.iinfo(word)
    noise = np.random.default_rng(0).integers(limits.min, limits.max, grid, word)
    for x in (noise, np.full(grid, limits.max, word), np.full(grid, limits.min or 1, word)):
        got = total(plane := array.load(x, word)).read()
        assert got == x.sum(dtype=got.dtype)
    assert "the carry of" in listing(array, total, plane)
