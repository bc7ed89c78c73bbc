import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from radar_scenes import scenes, speckle
from scipy import ndimage

from dapsim.algorithms import denoise
from dapsim.scenarios import cli
from dapsim.scenarios.figures import pictures, radar_pictures
from dapsim.scenarios.film import Film
from dapsim.scenarios.output import read_result
from dapsim.scenarios.scenario import load_scenario


@pytest.fixture
def chip(tmp_path):
    z = np.pad(scenes(44)["fields"] * speckle((44, 44)), 2)
    np.save(tmp_path / "chip.npy", np.sqrt(z))
    return z, ["denoise", str(tmp_path / "chip.npy"), "--out", str(tmp_path / "out")]


def test_denoise_writes_the_estimate_and_says_what_it_chose(chip, tmp_path, capsys):
    z, command = chip
    assert cli.main([*command, "--kind", "amplitude", "--check", "--tradeoff"]) == 0
    record = read_result(tmp_path / "out")
    np.testing.assert_allclose(np.load(tmp_path / "out" / "image.npy"), denoise(z).image, rtol=1e-3)
    assert {"image.png", "tradeoff.png", "report.html"} <= set(record["files"])
    assert (record["stop_reason"], record["no_data_pixels"]) == ("converged", 48**2 - 44**2)
    assert record["check"]["relative_error"] < 1e-4
    solving = record["cycles"] - record["search_cycles"]
    assert 1 < solving / (record["iterations"] * record["cycles_per_iteration"]) < 2
    assert record["intensity_kept"] == pytest.approx(1, abs=0.002)
    assert record["tradeoff"]["corner"] in record["tradeoff"]["weights"]
    for text in (capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text("utf-8")):
        assert "least estimated risk" in text
        assert f"{record['search_cycles']:,} cycles" in text
    assert cli.main(command) == 2


def test_amplitudes_taken_for_intensities_are_pointed_out(chip, capsys):
    assert cli.main([*chip[1], "--penalty", "divergence", "--noise-floor", "0.1"]) == 0
    assert "say so with --kind" in capsys.readouterr().out


def test_ctrl_c_keeps_the_latest_image(chip, tmp_path, monkeypatch):
    def interrupt(film, step):
        if step.iteration == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Film, "__call__", interrupt)
    assert cli.main([*chip[1], "--kind", "amplitude", "--weight", "2"]) == 130
    assert read_result(tmp_path / "out")["stop_reason"] == "interrupted"
    expected = denoise(chip[0], weight=2, iterations=3).image
    np.testing.assert_allclose(np.load(tmp_path / "out" / "image.npy"), expected, rtol=1e-4)


def test_one_pixel_targets_show_in_the_pictures_of_a_large_image(chip):
    def bright_spots(image):
        result = replace(denoise(chip[0], weight=2), image=image, intensity=image)
        png = pictures.png(radar_pictures.before_and_after(result, "targets"))
        spots, _ = ndimage.label(np.asarray(Image.open(io.BytesIO(png)).convert("L")) > 170)
        return spots.max()

    field = np.ones((1100, 1100))
    marked = field.copy()
    marked[101::200, 101::200] = 100
    assert bright_spots(marked) - bright_spots(field) == 2 * 25


def test_the_radar_curve_has_the_slope_of_eq_46_at_the_papers_weights():
    outcome = load_scenario("radar").run()
    assert [row["slope"] for row in outcome.rows] == pytest.approx(
        [0.0512, 0.4096, 3.277, 26.21], rel=0.02
    )
    assert outcome.arrays["truth"].mean() == pytest.approx(0.0023)
    assert outcome.arrays["data"].mean() == pytest.approx(0.0046, rel=0.1)
    assert all(pictures.png(draw()) for draw in outcome.figures.values())


def test_the_density_is_a_probability_vector_and_beats_the_histogram():
    outcome = load_scenario("density").run()
    plain, _, mixed, stuck = outcome.rows
    assert outcome.arrays["estimates"].sum(axis=1) == pytest.approx(1, abs=1e-5)
    assert plain["error"] < outcome.summary["histogram_error"] / 2
    assert mixed["error"] == pytest.approx(plain["error"], rel=1e-3)
    assert stuck["objective"] < mixed["objective"] - 100
    assert pictures.png(outcome.figures["density"]())
