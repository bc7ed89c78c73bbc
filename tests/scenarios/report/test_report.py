import base64
import html
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.solve import Step
from dapsim.scenarios.film import MAX_FRAMES, MAX_SIDE, Film, Recording
from dapsim.scenarios.report import report_page
from dapsim.scenarios.scenario import load_scenario

TITLE = "<script>document.body.remove()</script>=1+1"

# Moves the slider to each end, and leaves what the page then showed in an attribute.
PROBE = """<script>
addEventListener("load", () => {
  const slider = document.querySelector("input[type=range]");
  const look = position => {
    slider.value = position;
    slider.dispatchEvent(new Event("input"));
    const shown = [...document.querySelectorAll(".film img")].filter(img => img.offsetHeight);
    return {
      pictures: shown.map(img => [img.alt, img.naturalWidth]),
      caption: document.querySelector("output").value,
      cursor: document.querySelector(".cursor").getBBox().x,
    };
  };
  document.body.dataset.seen = JSON.stringify({
    titles: [document.title, document.querySelector("h1").textContent],
    ends: [look(0), look(slider.max)],
    fetched: performance.getEntriesByType("resource").map(entry => entry.name),
  });
});
</script>"""


@pytest.fixture(scope="module")
def settings():
    return load_scenario(
        "bias-variance", size=16, views=8, bins=16, iterations=30, weight=1
    ).settings


@pytest.fixture(scope="module")
def run(settings):
    checked = settings.model_copy(update={"check": True})
    return checked.solve(settings.simulate()[1], settings.method(penalty="divergence"))


@pytest.fixture(scope="module")
def page(run):
    text = {TITLE: TITLE}
    return report_page(
        TITLE, {TITLE: run}, description=TITLE, settings=text, tables={TITLE: [text]}
    )


def pictures(page):
    found = re.findall(r'src="data:image/png;base64,([^"]*)"', page)
    return [np.array(Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")) for png in found]


def test_the_page_holds_every_part_and_refers_to_no_other_file(page, run):
    for part in ("<polyline", "cross-check", 'class="source"', 'class="gantt"', "def "):
        assert part in page
    assert f"{run.result.ledger.cycles:,} cycles" in page
    assert f"{run.result.check_error:.4g}" in page
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )


def test_users_text_stays_text(page):
    assert page.count("<script") == 1
    assert html.escape(TITLE) in page


def test_the_sliders_frames_are_the_iterates_and_cost_no_cycles(page, run, settings):
    problem, method = settings.simulate()[1], run.result.method
    assert reconstruct(problem, method).ledger.cycles == run.result.ledger.cycles
    white = np.quantile(run.result.image, 0.999)
    second = reconstruct(problem, replace(method, iterations=2)).image
    frames = pictures(page)
    for frame, image in ((frames[1], second), (frames[-1], run.result.image)):
        np.testing.assert_allclose(frame[..., 0], np.minimum(image / white, 1) * 255, atol=1.1)


def test_a_film_stays_small_however_long_and_large_the_run():
    film, image = Film(), np.zeros((2000, 700), np.float32)
    for iteration in range(1, 100_001):
        film(Step(iteration, 0, lambda: image))
    taken = [frame.iteration for frame in film.frames]
    assert MAX_FRAMES / 2 < len(taken) <= MAX_FRAMES
    assert taken[0] == 1
    assert taken[-1] > 20_000
    assert max(film.frames[0].image.shape) <= MAX_SIDE


@pytest.mark.parametrize(
    "objective", [[], [1.0], [2.0, 2.0], [0.0, 1.0], [np.nan, 1e30, 1e30 + 1e15]]
)
@pytest.mark.parametrize("value", [0.0, np.nan])
def test_blank_images_and_flat_objectives_still_make_a_page(run, objective, value):
    result = replace(
        run.result, image=np.full((1, 5), value), objective=np.array(objective), ledger=None
    )
    [picture] = pictures(report_page("blank", {"run": Recording(result)}))
    is_gray = picture[0, 0, 0] == picture[0, 0, 2]
    assert is_gray == (value == 0)


def test_a_result_shows_its_image_and_its_ledger_in_a_notebook(run):
    shown = run.result._repr_html_()
    assert [picture.shape for picture in pictures(shown)] == [(16, 16, 3)]
    assert f"{run.result.ledger.cycles:,} cycles" in shown


def test_the_slider_works_in_a_browser_with_no_network(page, run, tmp_path):
    browser = shutil.which("chromium")
    if not browser:
        pytest.skip("chromium is not on the PATH")
    file = tmp_path / "report.html"
    file.write_text(page.replace("</body>", f"{PROBE}</body>"), "utf-8")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'browser'}"),
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium has no sandbox for root
        flags.append("--no-sandbox")
    command = [browser, *flags, "--dump-dom", file.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search(r'data-seen="(.*?)"', dom)[1]))
    assert seen["titles"] == [TITLE, TITLE]
    assert seen["fetched"] == []
    for end, iteration in zip(seen["ends"], ("1", "30"), strict=True):
        assert end["pictures"] == [[f"The image at iteration {iteration}", 16]]
        assert end["caption"] == iteration
    assert seen["ends"][0]["cursor"] < seen["ends"][1]["cursor"]
