import json
import runpy
from dataclasses import replace

import pytest

import dapsim as dap
from dapsim.scenarios.cli import main

BEFORE = """
import numpy as np
import dapsim as dap

def double(x):
    x = x + x
    return x

@dap.program
def work(x):
    x = x + x
    y = x.north  # <b>
    z = x * y
    return double(z) - x

array = dap.Array(engine="count")
work(array.load(np.ones((32, 32), np.int8)))
"""
AFTER = """
import numpy as np
import dapsim as dap

@dap.program
def work(x):
    x = x + x
    y = x.north  # <b>
    flipped = ~y
    z = flipped ^ x ^ y.south.east
    return double(z) - x

def double(x):
    x = x + x
    return x

array = dap.Array(engine="count")
work(array.load(np.ones((32, 32), np.int8)))
"""


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (("a.py", BEFORE), ("b.py", AFTER)):
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture
def ledgers(scripts):
    return [runpy.run_path(str(scripts / name))["array"].ledger for name in ("a.py", "b.py")]


def test_lines_are_followed_through_moves_and_edits(ledgers):
    lines = {line.name: line for line in dap.Comparison(*ledgers).lines}
    unchanged = {f"a.py:{a} > b.py:{b}" for a, b in [(6, 14), (11, 7), (12, 8), (14, 11), (17, 18)]}
    assert lines.keys() == unchanged | {"a.py:13 > b.py:10", "b.py:9"}
    assert [name for name, line in lines.items() if line.is_edited] == ["a.py:13 > b.py:10"]
    assert lines["a.py:12 > b.py:8"].ratio == 1
    assert lines["b.py:9"].verdict == "only B"


@pytest.mark.parametrize("top", [1, 100])
def test_every_table_sums_to_both_totals(ledgers, top):
    for rows in dap.Comparison(*ledgers).tables(top).values():
        totals = [sum(row[f"cycles {letter}"] for row in rows) for letter in "AB"]
        assert totals == [ledger.cycles for ledger in ledgers]


def test_a_faster_clock_is_a_gain_though_the_cycles_are_equal(ledgers):
    slow = ledgers[0]
    comparison = dap.Comparison(slow, replace(slow, machine=replace(slow.machine, clock_hz=40e6)))
    assert comparison.headlines[-1] == "B is 4 times as fast as A"
    assert [line.ratio for line in comparison.lines] == pytest.approx([0.25] * 6)
    assert float(comparison.tables()["line"][0]["B - A (s)"]) < 0


def test_an_empty_run_compares_and_source_stays_text(ledgers):
    comparison = dap.Comparison(dap.Array(engine="count").ledger, ledgers[0])
    assert {line.verdict for line in comparison.lines} == {"only B"}
    assert "# &lt;b&gt;" in comparison._repr_html_()
    with pytest.raises(dap.InputError, match=r"array\.ledger"):
        dap.Comparison("a.py", ledgers[0])


def test_the_command_compares_a_folder_with_a_script(scripts, capsys):
    assert not main(["profile", "a.py", "--out", "first", "--quiet"])
    (scripts / "a.py").write_text(AFTER)
    assert not main(["profile", "first", "a.py", "--machine", "icl-dap", "--out", "both"])
    assert "a.py:13 > a.py:10 (edited)" in capsys.readouterr().out
    found = json.loads((scripts / "both/result.json").read_text())["comparison"]
    assert (found["a"]["machine"], found["b"]["machine"]) == ("dap510", "icl-dap")
    assert sum(row["cycles_b"] for row in found["by_line"]) == found["b"]["cycles"]
    assert "<del>z = x * y</del>" in (scripts / "both/report.html").read_text("utf-8")

    assert main(["profile", "first", "first", "--machine", "mpp"])
    assert main(["profile", "first", "a.py", "--out", "first", "--overwrite"])
    assert (scripts / "first/profile.json").exists()
