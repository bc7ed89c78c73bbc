"""Reports as Chromium lays them out, at the width of a phone and of a desktop."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dapsim.analysis.comparison import Comparison
from dapsim.profile import Profile
from dapsim.scenarios.figures import pictures
from dapsim.scenarios.figures.sections import Body
from dapsim.scenarios.output import Output
from dapsim.scenarios.report import report_page
from dapsim.scenarios.scenario import load_scenario

BROWSER = shutil.which("chromium")
WIDTHS = (390, 1280)
LEAST_TEXT = 11  # pixels
TITLE = "<script>document.body.remove()</script>=1+1"
PATH = "/data/" + "a_long_name_without_a_space/" * 9 + "scan.hs"
VOXELS = np.random.default_rng(0).integers(1, 255, (3, 16, 16)) * 1.0
VOXELS[0, 0, 0], VOXELS[2] = 254, np.nan
BODY = Body(VOXELS, (8, 2, 2), 0.15 * np.tri(16) * np.ones((3, 1, 1)))

pytestmark = pytest.mark.skipif(not BROWSER, reason="chromium is not on the PATH")


def pages(folder):
    scenario = load_scenario("bias-variance", size=16, views=8, bins=16, iterations=30, weight=1)
    settings = scenario.settings
    run = settings.solve(settings.simulate()[1], settings.method(penalty="divergence"))
    whole = replace(run.result, image=BODY.image, stop_reason="interrupted")
    made, axes = pictures.figure(1, 3)
    for panel in axes.flat:
        panel.plot([1, 2])
    with Output(folder / "figures", "test") as output:
        figures = output.figures({"plot": made})
    tables = {
        f"{count} columns": [{f"cycles_per_iteration_{k}": 10**9 for k in range(count)}]
        for count in (2, 3, 4, 6, 9, 10, 20)
    }
    half = replace(run.result.ledger, postings=run.result.ledger.postings[::2])
    return {
        "slice": report_page(TITLE, {TITLE: run}, description=PATH, settings={"file": PATH}),
        "volume": report_page(
            PATH, {"slice 0": run}, whole=whole, body=BODY, summary={"data": PATH}
        ),
        "sweep": report_page("Sweep", figures=figures, tables=tables | {"a": [{"error": PATH}]}),
        "profile": report_page("Profile", profile=Profile(run.result.ledger)),
        "comparison": report_page("Two", comparison=Comparison(run.result.ledger, half)),
        "faulty": '<p style="width: 2000px; font-size: 4px">small',
    }


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What measure.js found, by page and width. A frame can be narrower than any window."""
    folder = tmp_path_factory.mktemp("browser")
    frames = [
        f'<iframe name="{name} {width}" width={width} height=800 srcdoc="{html.escape(page)}">'
        "</iframe>"
        for name, page in pages(folder).items()
        for width in WIDTHS
    ]
    script = Path(__file__).with_name("measure.js").read_text("utf-8")
    file = folder / "frames.html"
    file.write_text(
        f"<!doctype html><meta charset=utf-8><script>{script}</script>{''.join(frames)}", "utf-8"
    )
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / 'profile'}"),
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium has no sandbox for root
        flags.append("--no-sandbox")
    command = [BROWSER, *flags, "--dump-dom", file.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search(r'data-seen="(.*?)"', dom)[1]))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", ["slice", "volume", "sweep", "profile", "comparison"])
def test_a_page_is_legible_and_needs_no_sideways_scroll(seen, name, width):
    page = seen[f"{name} {width}"]
    assert page["width"] == width
    assert page["sidewaysScroll"] == 0
    assert page["cutOff"] == []
    assert page["smallestText"] >= LEAST_TEXT
    assert page["fetched"] == []


@pytest.mark.parametrize("width", WIDTHS)
def test_a_figures_text_is_legible_too(seen, width):
    [scale] = seen[f"sweep {width}"]["figureScales"]
    assert pictures.STYLE["font.size"] / 72 * pictures.DPI * scale >= LEAST_TEXT


def test_the_measurements_catch_a_faulty_page(seen):
    page = seen["faulty 390"]
    assert page["sidewaysScroll"] > 1000
    assert page["smallestText"] == 4


def test_users_text_stays_text(seen):
    assert seen["slice 390"]["titles"] == [TITLE, TITLE]


def test_the_sliders_move_through_iterations_and_slices(seen):
    first, last = seen["slice 1280"]["sliders"]["Iteration"]
    assert (first["caption"], last["caption"]) == ("1", "30")
    assert first["pictures"] != last["pictures"]
    assert len(first["pictures"]) == len(last["pictures"]) == 1
    assert first["cursor"] < last["cursor"]
    first, last = seen["volume 390"]["sliders"]["Slice"]
    assert (first["caption"], last["caption"]) == ("0", "2: missing")
    assert first["pictures"] != last["pictures"]


def decoded(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).convert("RGBA"))


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize(("axis", "name"), [(1, "Row"), (2, "Column")])
def test_the_page_cuts_true_sections_at_a_size_that_can_be_judged(seen, width, axis, name):
    for place, shown in zip((0, 15), seen[f"volume {width}"]["sliders"][name], strict=True):
        image, overlay = map(decoded, shown["pictures"])
        assert shown["caption"] == str(place)
        np.testing.assert_allclose(image[:2, :, 0], VOXELS.take(place, axis)[:2], atol=1)
        np.testing.assert_array_equal(overlay[..., 3] > 0, BODY.attenuation.take(place, axis) > 0)
        across, down = shown["size"]
        assert across > 340
        assert across / down == pytest.approx(16 * 2 / (3 * 8), rel=0.01)
