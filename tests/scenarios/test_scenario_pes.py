"""A scenario's keys for the PE reach the machine that it runs on."""

import pytest

from dapsim.errors import InputError
from dapsim.scenarios.scenario import load_scenario


def test_a_script_runs_on_the_pes_that_are_asked_for(tmp_path):
    (script := tmp_path / "add.py").write_text(
        "import dapsim as dap\n"
        "x = dap.Array(engine='count').load([[1, 2], [3, 4]], 'int8')\n"
        "dap.program(lambda x: x + x.neighbor(1, 1))(x)\n"
    )

    def cycles(**pe):
        return load_scenario(script, **pe).run().rows[0]["cycles"]

    plain = cycles()
    assert plain - cycles(neighbors=8) == 8  # one step fewer for each bit
    assert plain - cycles(alu_bits=8) >= 25 - 4


def test_a_bad_pe_is_refused_before_the_run():
    with pytest.raises(InputError, match="alu_bits is 3: give 1, 2, 4 or 8"):
        load_scenario("emission", alu_bits=3)
