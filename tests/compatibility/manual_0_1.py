"""Runs every Python block and `dapsim` command in the manual of release 0.1, unchanged.

    python tests/compatibility/manual_0_1.py [PAGE ...]

It is too slow for the test suite. It reads the pages from git, so the clone needs its history.
"""

import contextlib
import io
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from manual import ROOT, run_page, write_sample_files

RELEASE = "1776120"
# Printed output is compared, unless it holds cycles, machine time, or what a default led to.
MAY_CHANGE = re.compile(r"cycles|\d s, |converged|mean of data over estimate")


def git(*words):
    return subprocess.check_output(["git", "-C", ROOT, *words], encoding="utf-8")


def passes(name, samples, folder):
    page = shutil.copytree(samples, folder) / Path(name).name
    page.write_text(git("show", f"{RELEASE}:{name}"), "utf-8")
    said = io.StringIO()
    try:
        with contextlib.chdir(folder), contextlib.redirect_stdout(said):
            run_page(page, compares=lambda expected: not MAY_CHANGE.search(expected))
    except Exception:
        print(f"FAILED  {name}\n{said.getvalue()}{traceback.format_exc()}", flush=True)
        return False
    print(f"ok      {name}", flush=True)
    return True


def main(wanted):
    listed = git("ls-tree", "--name-only", RELEASE, "README.md", "docs/").split()
    pages = {Path(name).stem: name for name in listed if name.endswith(".md")}
    if unknown := set(wanted) - set(pages):
        sys.exit(f"no such page: {', '.join(unknown)}. The pages are {', '.join(pages)}")
    with tempfile.TemporaryDirectory() as scratch:
        samples = Path(scratch, "samples")
        samples.mkdir()
        write_sample_files(samples)
        results = [passes(pages[stem], samples, Path(scratch, stem)) for stem in wanted or pages]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
