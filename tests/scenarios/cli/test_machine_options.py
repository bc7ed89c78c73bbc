"""Only a machine that the user named refuses a run for its memory."""

import numpy as np
import pytest

import dapsim as dap
from dapsim.scenarios.cli.shared.options import MachineOptions
from dapsim.scenarios.cli.shared.terminal import cost_rows

TOO_LARGE = np.zeros((4128, 4096))  # 132 MiB, and a DAP 510 had 128


def test_with_no_machine_named_the_summary_says_which_would_hold_the_run():
    hardware = MachineOptions()
    array = hardware.array()
    array.load(TOO_LARGE, "float64")
    assert vars(hardware)["machine"] == "dap510"
    assert "more memory than dap510 had; dap610 would" in cost_rows(array.ledger)["memory per PE"]


def test_a_named_machine_refuses():
    with pytest.raises(dap.MemoryFullError, match="dap610"):
        MachineOptions("dap510").array().load(TOO_LARGE, "float64")
