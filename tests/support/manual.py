"""Runs the examples on a page of the manual."""

import contextlib
import io
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\s*^```text\n(.*?)^```$)?", re.M | re.S)


def run_page(page):
    """Run the python and sh blocks in order, and return the names that they define."""
    from dapsim.scenarios import cli

    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in _BLOCK.finditer(text):
        language, code, expected = block.groups()
        if language == "python":
            above = "\n" * text.count("\n", 0, block.start(2))  # so that lines match the page
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(above + code, str(page), "exec"), names)
            if expected is not None:
                found, wanted = (text.split() for text in (output.getvalue(), expected))
                assert found == wanted, f"{page.name}:{len(above)} printed\n{output.getvalue()}"
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("dapsim "):
                    assert cli.main(shlex.split(line, comments=True)[1:]) == 0, line
    return names
