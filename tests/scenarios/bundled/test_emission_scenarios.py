"""The bundled scenarios `emission` and `precision`."""

import numpy as np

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
    assert [row["bits"] for row in outcome.rows] == [16, 24, 32, 64]
    assert np.all(np.diff([row["rounding_error"] for row in outcome.rows]) < 0)
    assert np.all(np.diff([row["cycles_per_iteration"] for row in outcome.rows]) > 0)
    assert len(outcome.figures["precision"]().axes[0].lines) == 4
