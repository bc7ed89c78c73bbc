"""The manual's examples run, and its links lead somewhere."""

import re
import shutil

import pytest
from manual import PAGES, run_page, write_sample_files

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    write_sample_files(folder := tmp_path_factory.mktemp("samples"))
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
