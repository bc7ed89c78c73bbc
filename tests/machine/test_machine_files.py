from dataclasses import replace

import pytest

import dapsim as dap
from dapsim.machine import Override, presets

OVERRIDE = '[[overrides]]\noperation = "float32.mul"\ncycles = 100\nsource = "a data sheet"\n'


def loaded(tmp_path, text):
    path = tmp_path / "mine.toml"
    path.write_bytes(text.encode())
    return dap.load_machine(path)


def test_presets_have_their_published_grids():
    grids = {name: ((m := dap.load_machine(name)).name, m.rows, m.cols) for name in presets()}
    sides = {"dap510": 32, "dap610": 64, "icl-dap": 64, "mpp": 128}
    assert grids == {name: (name, side, side) for name, side in sides.items()}
    assert dap.load_machine("icl-dap").clock_hz == 5e6


def test_a_file_changes_only_what_it_names(tmp_path):
    text = '\ufeffformat = 1\r\nrows = 8\r\nedges = ["cyclic", "planar"]\r\n' + OVERRIDE
    assert loaded(tmp_path, text) == replace(
        dap.load_machine("dap510"),
        name="mine",
        rows=8,
        edges=("cyclic", "planar"),
        overrides=(Override("float32.mul", 100, "a data sheet"),),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rowz = 8", "did you mean 'rows'"),
        ("rows = 0", "whole number from 1"),
        ("rows = true", "whole number"),
        ("cols = 1_000_000", "to 4,096"),
        ('clock_hz = "10 MHz"', "positive number"),
        ("clock_hz = nan", "positive number"),
        ("fast_io_steal = 3.5", "share below 1"),
        ('edges = "torus"', "cyclic, planar"),
        ('edges = ["cyclic"]', "one for each axis"),
        ('rounding = "Chop"', "did you mean 'chop'"),
        ("alu_bits = 3", "give 1, 2, 4 or 8"),
        ("alu_bits = true", "give 1, 2, 4 or 8"),
        ("neighbors = 6", "give 4 or 8"),
        ("neighbours = 8", "did you mean 'neighbors'"),
        ("shift_register = true", "whole number from 0 to 64"),
        ("name = 510", "some text"),
        ("format = 2", "upgrade dapsim"),
        ("rows: 8", "not valid TOML"),
        ("overrides = 3", r"\[\[overrides\]\] table"),
        (OVERRIDE + "rows = 8", "after the machine's other keys"),
        (OVERRIDE * 2, "twice"),
        (OVERRIDE.replace("a data sheet", ""), "needs source"),
        (OVERRIDE.replace("mul", "mull"), "did you mean 'mul'"),
        (OVERRIDE.replace("float32", "float33"), "cannot hold"),
        (OVERRIDE.replace("100", "0"), "whole number"),
    ],
)
def test_a_bad_file_names_the_fault(tmp_path, text, message):
    with pytest.raises(dap.InputError, match=message) as error:
        loaded(tmp_path, text)
    assert "mine.toml" in str(error.value)


def test_an_empty_file_is_not_a_machine(tmp_path):
    with pytest.raises(dap.InputError, match="sets nothing"):
        loaded(tmp_path, "")


def test_a_misspelt_preset_or_a_missing_file_is_explained():
    with pytest.raises(dap.InputError, match="did you mean 'dap510'"):
        dap.load_machine("DAP-510")
    with pytest.raises(dap.InputError, match=r"cannot read absent\.toml"):
        dap.load_machine("absent.toml")


def test_replacing_a_field_checks_it():
    with pytest.raises(dap.InputError, match="rows"):
        replace(dap.load_machine("dap510"), rows=-1)
