"""Runs the examples on a page of the manual."""

import contextlib
import io
import re
import shlex
from pathlib import Path

import numpy as np
import tifffile

from dapsim.algorithms.speckle import speckled
from dapsim.scenarios import cli, phantoms
from dapsim.scenarios.cli.project import project

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\s*^```text\n(.*?)^```$)?", re.M | re.S)


def write_sample_files(folder):
    """What the examples take the reader to have: a scan and a radar image, each in two formats."""
    np.save(folder / "body.npy", np.stack([phantoms.brain(16).activity] * 33))
    project(folder / "body.npy", seed=0, format=["interfile"], out=folder, quiet=True)
    (folder / "sinogram.hs").rename(folder / "scan.hs")
    np.save(folder / "scan.npy", np.load(folder / "sinogram.npy")[:, 0])
    chip = speckled(1000 * (1 + phantoms.brain(48).activity))
    np.save(folder / "chip.npy", chip)
    tifffile.imwrite(folder / "scene.tif", abs(chip))


def run_page(page, compares=lambda expected: True):
    """Run the python and sh blocks in order, and return the names that they define.

    A python block must print the text block that follows it, if `compares` accepts that text.
    """
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in _BLOCK.finditer(text):
        language, code, expected = block.groups()
        if language == "python":
            above = "\n" * text.count("\n", 0, block.start(2))  # so that lines match the page
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(above + code, str(page), "exec"), names)
            if expected is not None and compares(expected):
                found, wanted = (text.split() for text in (output.getvalue(), expected))
                assert found == wanted, f"{page.name}:{len(above)} printed\n{output.getvalue()}"
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("dapsim "):
                    assert cli.main(shlex.split(line, comments=True)[1:]) == 0, line
    return names
