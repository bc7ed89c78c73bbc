"""The manual's examples run, and its links lead somewhere."""

import re
import shutil

import numpy as np
import pytest
import tifffile
from manual import PAGES, run_page

from dapsim.algorithms.speckle import speckled
from dapsim.scenarios import phantoms
from dapsim.scenarios.cli.project import project

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """What the examples take the reader to have: a scan and a radar image, each in two formats."""
    folder, body = tmp_path_factory.mktemp("samples"), phantoms.brain(16).activity
    np.save(folder / "body.npy", np.stack([body] * 33))
    project(folder / "body.npy", seed=0, format=["interfile"], out=folder, quiet=True)
    (folder / "sinogram.hs").rename(folder / "scan.hs")
    np.save(folder / "scan.npy", np.load(folder / "sinogram.npy")[:, 0])
    chip = speckled(1000 * (1 + phantoms.brain(48).activity))
    np.save(folder / "chip.npy", chip)
    tifffile.imwrite(folder / "scene.tif", abs(chip))
    return folder


def test_examples_run(page, readers_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(readers_files, tmp_path / "here"))
    run_page(page)


def test_links_exist(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
