import json
import re

import numpy as np
import pytest

import dapsim as dap
from dapsim.machine import Override
from dapsim.profile import Profile


@dap.program
def work(x, quarter):
    with dap.section("<b>spread</b>"):
        total = x.north + x.east
    out = dap.variable(x)
    with dap.section("masked"), dap.mask(quarter):
        out *= total  # x < y
    return out


@pytest.fixture(scope="module")
def ledger():
    """Planes of 48x64, which fill three quarters of the slots that they take on 32x32 PEs."""
    array = dap.Array("dap510")
    x = array.load(np.ones((48, 64)), name="the image")
    quarter = array.load(np.arange(48 * 64).reshape(48, 64) % 4 == 0, name="the mask")
    work(work(x, quarter), quarter).read()
    return array.ledger


def test_every_grouping_sums_to_the_total(ledger):
    stored = Profile(ledger).to_dict()
    for table in ("by_section", "by_kind", "by_operation", "by_line"):
        assert sum(row["cycles"] for row in stored[table]) == ledger.cycles
        assert sum(row["share"] for row in stored[table]) == pytest.approx(1)
    assert sum(stored["memory_holders"].values()) == stored["memory_bits_per_pe"]


@pytest.mark.parametrize("top", [1, 2, 100])
def test_shortened_tables_still_sum_to_the_total(ledger, top):
    tables = Profile(ledger).tables(top)
    assert sum(row["bits per PE"] for row in tables.pop("memory")) == ledger.memory.bits
    assert {sum(row["cycles"] for row in rows) for rows in tables.values()} == {ledger.cycles}
    assert len(tables["line"]) <= top + 1


def test_useful_work_leaves_out_padding_and_masked_pes(ledger):
    groups = Profile(ledger).by(lambda account: (account.section, account.operation))
    added, multiplied = groups["<b>spread</b>", "float32.add"], groups["masked", "float32.mul"]
    assert (added.occupied, added.useful) == pytest.approx((3 / 4, 3 / 4))
    assert (multiplied.occupied, multiplied.useful) == pytest.approx((3 / 4, 3 / 16))


def test_the_text_names_the_users_lines_and_planes(ledger):
    text = str(Profile(ledger))
    assert "out *= total" in text
    assert "test_profile.py:" in text
    assert "the image" in text


def test_json_comes_back_whole(ledger):
    profile = Profile(ledger)
    again = Profile.from_dict(json.loads(json.dumps(profile.to_dict())))
    assert str(again) == str(profile)
    assert again._repr_html_() == profile._repr_html_()


@pytest.mark.parametrize("stored", [[], {"format": 2}, {"format": 1, "machine": 3}])
def test_other_json_is_refused(stored):
    with pytest.raises(dap.InputError, match="no profile"):
        Profile.from_dict(stored)


def test_the_plots_bars_sum_to_the_total(ledger):
    sections, lines, memory = Profile(ledger).plot(top=2).axes
    assert sum(bar.get_width() for bar in sections.patches) == ledger.cycles
    assert sum(bar.get_width() for bar in lines.patches) == ledger.cycles
    assert sum(bar.get_width() for bar in memory.patches) == ledger.memory.bits


def test_notebooks_show_names_and_source_as_text(ledger):
    for page in (ledger._repr_html_(), Profile(ledger)._repr_html_()):
        assert "&lt;b&gt;spread" in page
        assert "<b>" not in page
        assert f"{ledger.cycles:,}" in page
    assert "# x &lt; y" in Profile(ledger)._repr_html_()


def test_overridden_costs_are_named_with_their_source():
    machine = dap.Machine("mine", overrides=(Override("float32.mul", 7, "a data sheet"),))
    array = dap.Array(machine, engine="count")
    work(array.load(np.ones((4, 4))), array.load(np.ones((4, 4), bool)))
    line = Profile(array.ledger).headlines[-1]
    assert all(part in line for part in ("overridden", "float32.mul", "a data sheet"))


def test_an_idle_array_has_a_profile_too():
    ledger = dap.Array(engine="count").ledger
    profile = Profile(ledger)
    for text in (str(profile), profile._repr_html_(), ledger._repr_html_()):
        assert "0 cycles" in text
    assert not profile.plot().axes[0].patches


def test_the_page_ranks_lines_by_cost_with_nothing_folded_away(ledger):
    unfolded = Profile(ledger)._repr_html_().partition("<details")[0]
    rows = re.findall(
        r'<tr><td class="number">([\d,]+)<.*?class="place">.*?:(\d+)<', unfolded, re.S
    )
    costs = ledger.by(lambda account: account.line)
    assert len(costs) > 3
    assert {int(line): int(cycles.replace(",", "")) for cycles, line in rows} == costs
    assert [costs[int(line)] for _, line in rows] == sorted(costs.values(), reverse=True)
    assert "out *= total" in unfolded
