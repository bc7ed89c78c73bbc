import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dapsim as dap
from dapsim.analysis.events import events_of
from dapsim.bits.stepper import Stepper
from dapsim.ir import Type
from dapsim.machine import Override, presets
from dapsim.micro.layout import Layout
from dapsim.micro.movement.highways import transferring
from dapsim.scenarios.scenario import load_scenario
from dapsim.scenarios.sweep import workers

SMALL = dap.Machine("small", rows=4, cols=4)
PRICED = "rows = 4\ncols = 4\n[energy]\ncycle = 1e-12\nstore_access = 5e-12\n"


def cost(program, machine=SMALL, engine="count", shape=(4, 4), dtype=np.int8):
    array = dap.Array(machine, engine=engine)
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    x, y = array.load(values), array.load(values[::-1])
    before = array.ledger
    program(x, y)
    return array.ledger - before, Stepper(array, program, x, y) if engine == "bits" else None


add = dap.program(lambda x, y: x + y)


def test_hand_counts():
    assert cost(add)[0].events == (16 + 8, 0, 0)
    assert cost(add, shape=(3, 8, 8))[0].events == (3 * 4 * 24, 0, 0)
    assert cost(dap.program(lambda x, y: x.neighbor(0, 2), edges="cyclic"))[0].events == (16, 16, 0)


def test_a_transfer_passes_each_line_of_each_bit_plane_either_way():
    array = dap.Array(SMALL, engine="count")
    array.load(np.zeros((4, 4), np.int8))
    assert array.ledger.events == (8 * 4, 0, 8 * 4)
    layout = Layout.of(Type(dap.int8, (2, 5, 7)), SMALL, "crinkle")
    assert events_of(transferring(layout, True)) == events_of(transferring(layout, False))


@dap.program
def mixed(x, y):
    total = dap.variable(x.neighbor(1, -1) * y)
    for k in dap.loop(3):
        with dap.mask(total > 3):
            total += x[k]
        dap.until(k >= (y.max() > 0))
    return total.sum(), total[0].T


def executed_events(stepper):
    """Read from the text of each instruction, as the bit engine runs it."""
    store = links = highways = 0
    while text := stepper.instruction:
        for first, last in re.findall(r"S\[(\d+)(?: to (\d+))?\]", text):
            store += abs(int(last or first) - int(first)) + 1
        links += "from the" in text
        highways += bool(re.search("R in every|ORed over| L of |corner of", text))
        stepper.step()
    return store, links, highways


@pytest.mark.parametrize(
    "machine", [SMALL, replace(SMALL, alu_bits=4, neighbors=8), replace(SMALL, shift_register=32)]
)
def test_the_ledger_counts_what_the_bit_engine_executes(machine):
    ledger, stepper = cost(mixed, machine, "bits", (3, 5, 6))
    assert ledger.events == executed_events(stepper)
    assert min(ledger.events) > 0


def test_the_carry_chain_uses_the_links():
    total, machine = dap.program(lambda x, y: x.sum()), dap.Machine("dap", rows=32, cols=32)
    ledger, stepper = cost(total, machine, "bits", (32, 32), np.int16)
    assert ledger.events == executed_events(stepper)


def test_energy_is_each_count_times_its_price_in_every_pe(tmp_path):
    (tmp_path / "m.toml").write_text(PRICED)
    machine = dap.load_machine(tmp_path / "m.toml")
    ledger = cost(add, machine)[0]
    assert ledger.joules * 1e12 == pytest.approx(16 * (ledger.cycles + 24 * 5))
    overridden = cost(add, replace(machine, overrides=(Override("int8.add", 2, "a guess"),)))[0]
    assert overridden.joules * 1e12 == pytest.approx(16 * (2 + 24 * 5))
    stored = dap.Profile.from_dict(json.loads(json.dumps(dap.Profile(ledger).to_dict())))
    assert stored.figures["joules"] == ledger.joules
    assert f"energy: {ledger.joules:.4g} J" in stored.text()


@pytest.mark.parametrize("name", presets())
def test_presets_give_no_energy(name):
    assert dap.Array(name, engine="count").ledger.joules is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[energy]\ncycle = -1", "energy.cycle is -1"),
        ("[energy]\ncycle = '2 pJ'", "joules per PE"),
        ("[energy]\nlink_steps = 1", "link_step"),
        ("[energy]\ncycle = 1\nrows = 4", "after the machine's other keys"),
        ("energy = 3", r"an \[energy\] table"),
    ],
)
def test_bad_prices_are_explained(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(dap.InputError, match=message):
        dap.load_machine(tmp_path / "m.toml")


def test_a_profile_stored_without_events_claims_none():
    path = Path(__file__).parents[2] / "compatibility/release_0_1/result/profile.json"
    profile = dap.Profile.from_dict(json.loads(path.read_bytes()))
    again = dap.Profile.from_dict(profile.to_dict())
    assert (again.ledger + cost(add)[0]).events is None
    assert "store accesses" not in again.text() + again._repr_html_()


def test_a_point_of_a_sweep_has_its_events_and_energy(tmp_path):
    (tmp_path / "m.toml").write_text(PRICED)
    (tmp_path / "s.py").write_text("import dapsim as dap\ndap.Array().load([[True] * 4] * 4)")
    point = load_scenario(tmp_path / "s.py", engine="count", machine=str(tmp_path / "m.toml"))
    task = {"scenario": point.to_dict(), "fingerprint": workers.fingerprint(point)}
    (row,) = workers.run_point(task)["rows"]
    assert (row["store_accesses"], row["highway_uses"]) == (4, 4)
    assert row["joules"] * 1e12 == pytest.approx(16 * (row["cycles"] + 4 * 5))
