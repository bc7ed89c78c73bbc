"""The script that `dapsim sweep reconstruct ...` runs at each point: a command, for its cycles."""

import sys
import tempfile

from dapsim.scenarios.cli import application

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        line = [*sys.argv[1:], "--out", folder, "--quiet"]
        application(line[:1])(line, prog_name="dapsim", standalone_mode=False)
