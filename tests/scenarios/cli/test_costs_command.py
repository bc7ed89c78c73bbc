import json

import pytest

from dapsim.scenarios import cli


def operations(folder, *options):
    assert cli.main(["costs", "--out", str(folder), *options]) == 0
    return json.loads((folder / "result.json").read_text("utf-8"))["operations"]


def test_an_add_is_three_cycles_a_bit_and_one_to_clear_the_carry(tmp_path, capsys):
    cycles = operations(tmp_path, "--words", "int8, uint13", "--size", "64")
    assert (cycles["int8.add"], cycles["uint13.add"]) == (4 * 25, 4 * 40)
    assert ["add", "100", "160"] in map(str.split, capsys.readouterr().out.splitlines())


def test_rounding_to_nearest_costs_more(tmp_path):
    chop, nearest = (
        operations(tmp_path / name, "--words", "float16", "--rounding", name)["float16.mul"]
        for name in ("chop", "nearest")
    )
    assert chop < nearest


def test_overridden_costs_are_named(tmp_path, capsys):
    (file := tmp_path / "mine.toml").write_text(
        '[[overrides]]\noperation = "int8.mul"\ncycles = 88\nsource = "Batcher"\n'
    )
    assert operations(tmp_path / "out", "--machine", str(file), "--words", "int8")["int8.mul"] == 88
    assert "int8.mul at 88 cycles (Batcher" in capsys.readouterr().out


@pytest.mark.parametrize("words", ["float20", ","])
def test_an_unknown_word_is_refused(tmp_path, words):
    assert cli.main(["costs", "--out", str(tmp_path / "out"), "--words", words]) == 2
