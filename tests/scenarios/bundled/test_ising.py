"""The bundled scenario `ising`, against exact sums over all states, and on each engine."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

import dapsim as dap
from dapsim.errors import InputError
from dapsim.scenarios.bundled import ising
from dapsim.scenarios.bundled._ising_check import estimate
from dapsim.scenarios.scenario import load_scenario

TINY = {"size": 3, "field": 1.5, "temperatures": [5], "sweeps": 40_000, "check": False}


def run(**changes):
    return load_scenario("ising", **changes).run()


def energies(spins, fields):
    """Of each cube, or each square, along the first axis."""
    axes = tuple(range(1, spins.ndim))
    return -(spins * (fields + sum(np.roll(spins, 1, axis) for axis in axes))).sum(axes)


def all_states(shape):
    return np.reshape([*itertools.product((-1, 1), repeat=math.prod(shape))], (-1, *shape))


def exact_energy(fields, temperature):
    """Per spin, from the slope of log Z. Z is the trace of a product of transfer matrices."""
    layers = all_states(fields.shape[1:])
    between = -np.einsum("aij,bij->ab", layers, layers)

    def log_z(beta):
        matrices = [np.exp(-beta * (between + energies(layers, each))) for each in fields]
        return np.log(np.trace(np.linalg.multi_dot(matrices)))

    return (log_z(1 / temperature - 1e-5) - log_z(1 / temperature + 1e-5)) / 2e-5 / fields.size


def sigmas(row, name, expected):
    return abs(row[name] - expected) / row[f"{name}_error"]


def test_both_simulations_agree_with_a_sum_over_all_states():
    outcome = run(size=2, field=1.5, temperatures=[4], sweeps=2000)
    states = all_states((2, 2, 2))
    energy = energies(states, 1.5 * outcome.arrays["fields"])
    weights = np.exp(-energy / 4)
    assert [row["solver"] for row in outcome.rows] == ["array", "numpy"]
    for row in outcome.rows:
        assert sigmas(row, "energy", np.average(energy, weights=weights) / 8) < 3
        magnetization = np.average(abs(states.mean((1, 2, 3))), weights=weights)
        assert sigmas(row, "magnetization", magnetization) < 3


def test_an_odd_cube_has_the_exact_energy_and_not_that_of_a_nearby_temperature():
    outcome = run(**TINY)
    [row], fields = outcome.rows, 1.5 * outcome.arrays["fields"]
    assert row["reliable"]
    assert sigmas(row, "energy", exact_energy(fields, 5)) < 3
    assert sigmas(row, "energy", exact_energy(fields, 5.15)) > 5


def test_numpy_agrees_on_an_odd_cube_and_the_last_spins_have_the_last_measurements():
    outcome = run(size=15, temperatures=[3, 6], sweeps=400)
    assert all(row["sigmas"] < 3 and row["reliable"] for row in outcome.rows[1::2])
    spins, last = outcome.arrays["spins"], outcome.arrays["series"][..., -1]
    assert np.allclose(last[:, 0], energies(spins, outcome.arrays["fields"]) / 15**3)
    assert np.allclose(last[:, 1], spins.mean((1, 2, 3)))
    assert outcome.figures["ising"]().axes[0].get_ylabel() == "energy per spin"


def test_numpy_exposes_a_wrong_temperature(monkeypatch):
    limits = ising.heat_bath_limits
    monkeypatch.setattr(ising, "heat_bath_limits", lambda t, field: limits(1.02 * t, field))
    assert run(size=15, temperatures=[3], sweeps=400).rows[1]["sigmas"] > 5


def test_the_published_rate_is_reached_within_the_real_machines_memory():
    outcome = run(engine="count")
    assert outcome.ledger.machine == dap.load_machine("icl-dap")
    assert outcome.ledger.memory.bits <= 4096
    whole_run = 4 * 450 * 64**3 / outcome.ledger.seconds  # with seeding and I/O
    row = outcome.rows[0]
    assert row["spins_per_second"] > whole_run > 14.6e6
    assert row["with_measurement"] == pytest.approx(whole_run, rel=0.02)
    assert "energy" not in row


def test_the_bit_engine_gives_the_same_spins_in_the_ledgers_cycles():
    def last_spins_and_counts(mapping, engine):
        machine = replace(dap.load_machine("icl-dap"), rows=4, cols=3)
        array = dap.Array(machine, mapping=mapping, engine=engine)
        field_up = array.load(np.random.default_rng(0).random((5, 5, 5)) < 0.5)
        up, records = ising.simulate(
            field_up, array.load(ising.heat_bath_limits(5, 1)), 1, 0, 20, 4
        )
        found = [plane.read().tolist() for plane in (up, *records)]
        assert array.executed_cycles in (None, array.ledger.cycles)
        return found

    expected = last_spins_and_counts("crinkle", "fast")
    assert last_spins_and_counts("crinkle", "bits") == expected
    assert last_spins_and_counts("sheet", "bits") == expected


def test_error_bars_allow_for_correlation():
    """In x[t] = 0.8 x[t - 1] + noise, the mean is 0 and the correlation time is 4.5."""
    noise = np.random.default_rng(0).normal(size=(400, 600))
    mean, error, time = np.transpose([*map(estimate, signal.lfilter([1], [1, -0.8], noise))])
    assert np.std(mean / error) == pytest.approx(1, abs=0.1)
    assert np.median(time) == pytest.approx(4.5, rel=0.15)


def test_a_run_that_is_frozen_or_still_settling_is_not_called_reliable():
    rows = run(size=15, temperatures=[0.01, 4.2], warm_up=0, sweeps=400, check=False).rows
    assert [row["reliable"] for row in rows] == [False, False]
    assert rows[0]["magnetization"] == 1


@pytest.mark.parametrize("wrong", [{"size": 1}, {"temperatures": [3, 0]}, {"sweeps": 1}])
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        load_scenario("ising", **wrong)
