import base64
import html
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.result import Diagnosis
from dapsim.algorithms.solve import Step
from dapsim.display import MAX_SIDE
from dapsim.scenarios.film import MAX_FRAMES, Film, Recording
from dapsim.scenarios.report import report_page
from dapsim.scenarios.scenario import load_scenario

TITLE = "<script>document.body.remove()</script>=1+1"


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
    for part in ("<polyline", "cross-check", 'source">', 'class="gantt"', "def "):
        assert part in page
    assert f"{run.result.ledger.cycles:,} cycles" in page
    assert "the array agrees with the reference solver" in page
    assert "stopped after the number of iterations" in page
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )


def test_users_text_stays_text(page):
    assert page.count("<script") == 1
    assert html.escape(TITLE) in page


def test_the_sliders_frames_are_the_iterates_and_cost_no_cycles(page, run, settings):
    problem, method = settings.simulate()[1], run.result.method
    assert reconstruct(problem, method).ledger.cycles == run.result.ledger.cycles
    white = run.result.image.max()
    second = reconstruct(problem, replace(method, iterations=2)).image
    frames = pictures(page)
    for frame, image in ((frames[1], second), (frames[-1], run.result.image)):
        np.testing.assert_allclose(frame[..., 0], np.minimum(image / white, 1) * 255, atol=1.1)


def test_a_volumes_film_keeps_to_one_slice(run):
    film, volume = Film(), run.result.image * np.array([1, 3, 2])[:, None, None]
    film(Step(1, 0, lambda: volume))
    film(Step(2, 0, lambda: volume * np.array([9, 1, 1])[:, None, None]))
    np.testing.assert_array_equal(film.frames[1].image, volume[1])
    filmed = run._replace(result=replace(run.result, image=volume), frames=film.frames)
    assert "image, slice 1" in report_page("", {"image": filmed})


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


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda result: replace(result, stop_reason="limit"), "Not converged"),
        (lambda result: replace(result, check_error=0.1), "The array DISAGREES"),
        (
            lambda result: result.diagnosed(Diagnosis(False, 0.3)),
            "The counts fit this geometry badly",
        ),
    ],
)
def test_a_doubtful_run_is_named_at_the_top(run, change, words):
    good = replace(run.result, ledger=None)
    page = report_page("", {"good": Recording(good), "doubtful": Recording(change(good))})
    [warning] = re.findall('class="warning">(.*?)<', page)
    assert warning.startswith(words)
    assert warning.endswith("(doubtful).")


def test_a_volume_shows_its_slices_in_a_notebook(run):
    shown = replace(run.result, image=np.stack([run.result.image] * 3))._repr_html_()
    assert len(pictures(shown)) == 3


@pytest.mark.parametrize("iterations", [300, 1200, 10_000])
def test_the_chart_of_changes_has_every_spike(run, iterations):
    changes = np.full(iterations, 1e-3)
    spikes = np.linspace(20, iterations - 7, 14).astype(int)
    changes[spikes] = 1
    result = replace(run.result, objective=changes.cumsum(), ledger=None)
    line = re.findall(r'points="(.*?)"', report_page("", {"run": Recording(result)}))[1]
    y = np.array([point.split(",") for point in line.split()], float)[:, 1]
    high = y < (y.min() + y.max()) / 2
    assert np.count_nonzero(high[1:] & ~high[:-1]) == 14


def test_one_pixel_targets_on_odd_rows_are_in_every_frame(run):
    scene = np.random.default_rng(0).gamma(50, 1 / 50, (1100, 1100))
    scene[101::200, 103::200] = 100
    film = Film()
    film(Step(1, 0, lambda: scene))
    result = replace(run.result, image=scene, ledger=None)
    page = report_page("", {"dB": Recording(result, film.frames, lambda x: 10 * np.log10(x))})
    frames = pictures(page)
    assert len(frames) == 2
    for frame in frames:
        red = np.argwhere(frame[..., 0] > frame[..., 1].astype(int) + 100)
        assert red.tolist() == [[r, c] for r in range(25, 275, 50) for c in range(25, 275, 50)]
