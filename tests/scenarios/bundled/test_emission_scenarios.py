"""The bundled scenarios `emission`, `precision` and `nema`, and a user's own phantom."""

import numpy as np
import pytest

from dapsim import InputError
from dapsim.algorithms import Blur, Geometry
from dapsim.scenarios.bundled import _nema_scan
from dapsim.scenarios.scenario import load_scenario


def test_the_papers_two_penalties_agree_and_beat_ml_em():
    outcome = load_scenario("emission").run()
    plain, divergence, good = outcome.rows
    assert divergence["weight"] == 0.0025 * 64 and divergence["iterations"] == 300
    assert good["from_first_penalty"] < 0.02
    assert max(divergence["error"], good["error"]) < 0.7 * plain["error"]
    for name, first in (("figure1", "phantom"), ("figure2", "Good's roughness")):
        panels = outcome.figures[name]().axes
        assert panels[0].get_title().startswith(first) and panels[3].get_xlabel() == "column"


def test_longer_words_buy_accuracy_with_cycles():
    outcome = load_scenario("precision", size=16, views=16, bins=24, iterations=10).run()
    assert [row["bits"] for row in outcome.rows] == [16, 24, 32, 64, "fixed"]
    *floats, fixed = outcome.rows
    for column in ("rounding_error", "with_hot_spot", "speed_up"):
        assert np.all(np.diff([row[column] for row in floats]) < 0)
    assert fixed["speed_up"] > floats[0]["speed_up"] > floats[2]["speed_up"] == 1
    assert 0 < fixed["with_hot_spot"] < 0.005
    assert len(outcome.figures["precision"]().axes[0].lines) == 5


def test_the_nema_scans_ray_sums_follow_the_physics():
    point, water = np.zeros((2, 24, 48, 48))
    point[11:13, 15:17, 23:25], water[:] = 1, 0.1  # one voxel, 16 mm above the axis
    geometry = Geometry(24, 4, 24, pixel_size=4, slices=12)
    views = _nema_scan.ray_sums(_nema_scan.Body(point, water, [], None), geometry, Blur(4, 0.1, 80))
    np.testing.assert_allclose(views.sum(axis=(1, 2)), np.exp([-0.32, -0.48, -0.64, -0.48]), 1e-3)
    s, z = 4 * (np.arange(24) - 11.5), 4 * (np.arange(12) - 5.5)
    assert np.average(s, weights=views[1].sum(axis=0)) == pytest.approx(16, abs=0.01)
    variances = [np.average(z**2, weights=views[k].sum(axis=1)) - 1 - 16 / 12 for k in (0, 2)]
    np.testing.assert_allclose(2.3548 * np.sqrt(variances), [10.4, 13.6], rtol=0.01)


def test_nema_trades_noise_for_recovery():
    tiny = {"size": 16, "views": 6, "subsets": 2, "osem_iterations": 2, "iterations": 6}
    outcome = load_scenario("nema", **tiny, factors=[1, 300], noise=1, solver="reference").run()
    assert [row["method"] for row in outcome.rows[::2]] == ["slice by slice", "3-D OSEM", "3-D GEM"]
    for smooth, sharp in zip(outcome.rows[::2], outcome.rows[1::2], strict=True):
        assert smooth["recovery_10mm"] < smooth["recovery_37mm"] < sharp["recovery_37mm"] < 1
    assert outcome.summary["at_noise"]["3-D GEM"] is None  # never extrapolated
    assert [len(panel.lines) for panel in outcome.figures["recovery"]().axes] == [4] * 6
    assert outcome.figures["views"]().axes[3].get_title().startswith("3-D GEM")


@pytest.mark.parametrize("shape", [(8, 8), (2, 8, 8)])
def test_bias_variance_takes_a_users_phantom_and_a_blur(tmp_path, shape):
    body = np.random.default_rng(0).uniform(1, 2, shape)
    np.save(path := tmp_path / "body.npy", body)
    np.save(tmp_path / "mu.npy", np.full(shape, 0.15))
    given = {"phantom": str(path), "views": 4, "bins": 12, "penalties": ["none"], "iterations": 3}
    given |= {"realizations": 2, "solver": "reference", "pixel_size": 4}
    with pytest.raises(InputError, match="attenuation_map"):
        load_scenario("bias-variance", **given).run()
    given["attenuation_map"] = str(tmp_path / "mu.npy")
    sharp, blurred = (load_scenario("bias-variance", **given, blur=(mm, 0)).run() for mm in (0, 12))
    truth = blurred.arrays["truth"]
    np.testing.assert_allclose(truth / truth.sum(), body / body.sum())
    assert blurred.rows[0]["noise"] < 0.7 * sharp.rows[0]["noise"]
    assert blurred.figures["maps"]().axes[0].images[0].get_array().shape == (8, 8)
