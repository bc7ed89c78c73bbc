"""The weak membrane and plate: their energies, their descent, the schedule and the sampler."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special
from weak_formulas import gibbs_frequencies, terms

import dapsim as dap
from dapsim.algorithms.em.reconstruct import estimate, reconstruct
from dapsim.algorithms.method import WEAK_PENALTIES, Method
from dapsim.algorithms.problem import Geometry, Identity, ParallelBeam, Problem
from dapsim.scenarios import cli, phantoms
from dapsim.scenarios.scenario import load_scenario

both_penalties = pytest.mark.parametrize("penalty", WEAK_PENALTIES)
both_solvers = pytest.mark.parametrize("solver", ["array", "reference"])
both_boundaries = pytest.mark.parametrize("boundary", ["free", "periodic"])


def lee(penalty="weak-membrane", **changes):
    return Method(penalty, **{"weight": 1, "break_cost": 0.5} | changes)


def at_beta(beta, penalty, iterations, **changes):
    return lee(penalty, anneal="quench", beta_end=beta, iterations=iterations, **changes)


def counted(shape):
    rng = np.random.default_rng(0)
    return Problem(Identity(shape), rng.poisson(rng.choice([5, 12], shape)) + 1)


@pytest.fixture(scope="module")
def scan():
    body = phantoms.piecewise(32)
    system = ParallelBeam(Geometry(32, 32, 48, pixel_size=body.pixel_size), body.attenuation)
    return phantoms.simulate(system, body.activity)[0]


@both_solvers
@both_penalties
@pytest.mark.parametrize(
    ("shape", "boundary"),
    [((4, 5), "free"), ((4, 5), "periodic"), ((2, 3), "periodic"), ((1, 3), "free")],
)
def test_energies_and_lines_follow_the_formulas(shape, penalty, boundary, solver):
    problem, beta = counted(shape), 0.8
    result = reconstruct(problem, at_beta(beta, penalty, 3, boundary=boundary), solver=solver)
    d = terms(penalty, result.image.astype(float), boundary == "periodic")
    deviance = special.kl_div(problem.counts, result.image).sum()
    free = np.sum(-np.log((np.exp(-beta * np.nan_to_num(d)) + np.exp(-beta * 0.5)) / 2) / beta)
    assert -result.objective[-1] == pytest.approx(deviance + free, rel=1e-5, abs=1e-5)
    broken = np.nansum(np.minimum(d, 0.5))
    assert result.energy == pytest.approx(deviance + broken, rel=1e-5, abs=1e-5)
    assert result.lines == pytest.approx(np.nan_to_num(special.expit(beta * (d - 0.5))), abs=1e-5)


@both_penalties
@pytest.mark.parametrize(
    ("shape", "boundary"), [((4, 5), "free"), ((4, 5), "periodic"), ((2, 3), "periodic")]
)
def test_a_hot_descent_ends_at_the_minimum_that_scipy_finds(shape, penalty, boundary):
    problem, beta = counted(shape), 0.001

    def energy(x):
        d = terms(penalty, x := x.reshape(shape), boundary == "periodic")
        free = -np.logaddexp(-beta * d[~np.isnan(d)], -beta * 0.5) + np.log(2)
        return special.kl_div(problem.counts, x).sum() + free.sum() / beta

    start = np.full(problem.counts.size, problem.counts.mean())
    best = optimize.minimize(energy, start, jac="3-point").x
    result = reconstruct(problem, at_beta(beta, penalty, 3000, boundary=boundary))
    assert result.image.ravel() == pytest.approx(best, rel=1e-3)


@both_boundaries
@both_penalties
@pytest.mark.parametrize("beta", [1e-7, 0.001, 0.5, 16.384])
def test_at_a_fixed_beta_the_energy_falls_as_in_the_reference(scan, beta, penalty, boundary):
    method = at_beta(beta, penalty, 20, boundary=boundary)
    result, reference = (reconstruct(scan, method, solver=s) for s in ("array", "reference"))
    assert (np.diff(result.objective) > 0).all()
    assert result.objective == pytest.approx(reference.objective, rel=1e-4)
    assert np.linalg.norm(result.image - reference.image) < 1e-4 * np.linalg.norm(reference.image)


@pytest.mark.parametrize(
    "changes",
    [{"subsets": 4}, {"schedule": "per-color"}, {"precision": 64}, {"anneal": "simulated"}],
    ids=str,
)
def test_the_check_follows_a_whole_schedule(scan, changes):
    assert reconstruct(scan, lee(iterations=20, **changes), check=True).check_error < 1e-4


@both_solvers
@both_penalties
def test_nothing_overflows_when_very_cold(scan, penalty, solver):
    board = 1 + 255 * (np.indices((32, 32)).sum(0) % 2)
    with np.errstate(over="raise", invalid="raise"):
        result = reconstruct(scan, at_beta(1e6, penalty, 20, initial=board), solver=solver)
    assert all(np.isfinite(part).all() for part in (result.image, result.lines, result.energy))
    assert (np.diff(result.objective) > 0).all()


def test_the_default_schedule_is_the_papers(scan):
    result = reconstruct(scan, lee())
    assert np.unique(result.betas) == pytest.approx(0.001 * 2.0 ** np.arange(15))
    assert result.stop_reason == "converged"
    assert (np.diff(result.objective) > 0).all()


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**20])
def test_the_default_schedule_follows_the_scale(scan, scale):
    scaled = Problem(scan.system, scan.counts * scale)
    result = reconstruct(scaled, lee(weight=1 / scale, break_cost=0.5 * scale))
    expected = reconstruct(scan, lee())
    assert result.betas * scale == pytest.approx(expected.betas)
    assert result.image / scale == pytest.approx(expected.image, abs=1e-3)


def test_lines_too_costly_to_break_leave_the_quadratic_penalty(scan):
    weak = reconstruct(scan, lee(break_cost=1e12, beta_tolerance=1e-6))
    assert weak.lines.max() < 0.001
    smooth = reconstruct(scan, Method("quadratic", 1)).image
    assert np.linalg.norm(weak.image - smooth) < 0.002 * np.linalg.norm(smooth)


def test_bright_pixels_get_a_hotter_start(scan):
    result = reconstruct(Problem(scan.system, 100 * scan.counts), lee(iterations=60))
    assert result.method.beta_start * 1500**2 < 1
    assert result.betas[-1] == 16.384


@both_penalties
@pytest.mark.parametrize("scale", [1, 1e-5, 1e5])
def test_defaults_alone_beat_ml_em(scan, penalty, scale):
    problem, truth = Problem(scan.system, scan.counts * scale), phantoms.piecewise(32).activity
    weak, plain = (reconstruct(problem, Method(name)).image / scale for name in (penalty, "none"))
    assert np.linalg.norm(weak - truth) < 0.6 * np.linalg.norm(plain - truth)


@pytest.mark.parametrize("anneal", ["deterministic", "quench", "simulated"])
@pytest.mark.parametrize("iterations", [1, 7, 150])
def test_a_fixed_number_of_iterations_ends_cold_and_is_estimated_exactly(scan, anneal, iterations):
    method = lee(anneal=anneal, iterations=iterations)
    result = reconstruct(scan, method)
    assert (result.iterations, result.betas[-1]) == (iterations, 16.384)
    assert (np.diff(result.betas) >= 0).all()
    assert estimate(scan.system, method).ledger.cycles == result.ledger.cycles


def test_a_schedule_can_be_set_and_needs_no_new_program(scan, monkeypatch):
    array = dap.Array()
    reconstruct(scan, lee(iterations=1), array=array)
    monkeypatch.setattr(dap.Program, "trace", lambda *_: pytest.fail("traced again"))
    result = reconstruct(scan, lee(beta_start=0.01, beta_end=50, beta_factor=10), array=array)
    assert np.unique(result.betas) == pytest.approx([0.01, 0.1, 1, 10, 50])


@pytest.mark.parametrize(
    ("penalty", "counts"),
    [
        ("weak-membrane", [[0, 2], [2, 4]]),
        ("weak-plate", [[0, 2], [2, 1]]),
        ("weak-plate", [[2, 0, 3]]),
    ],
)
def test_the_sampler_has_the_gibbs_distribution(penalty, counts):
    sampled, exact, unpenalized = gibbs_frequencies(penalty, counts, 30_000)
    assert abs(sampled - exact).sum() / 2 < 0.02
    assert abs(unpenalized - exact).sum() / 2 > 0.1


@both_penalties
def test_a_sample_depends_on_the_seed_and_not_on_the_machine(penalty):
    problem, method = counted((4, 5)), lee(penalty, anneal="simulated", iterations=3)
    expected = reconstruct(problem, method, solver="reference").image
    tiled = dap.Array(dap.Machine("test", 3, 2), mapping="sheet", engine="bits")
    for array in (dap.Array(), dap.Array(engine="bits"), tiled):
        assert reconstruct(problem, method, array=array).image == pytest.approx(expected, rel=1e-4)
    assert reconstruct(problem, replace(method, seed=1)).image != pytest.approx(expected, rel=0.01)


@both_solvers
@pytest.mark.parametrize("anneal", ["deterministic", "simulated"])
def test_unseen_pixels_and_empty_scans_stay_finite(anneal, solver):
    system = ParallelBeam(Geometry(32, 1, 8))
    for counts in (np.zeros((1, 8)), np.full((1, 8), 100)):
        method = Method("weak-plate", anneal=anneal, iterations=60)
        result = reconstruct(Problem(system, counts), method, solver=solver)
        assert 0 <= result.image.min() <= result.image.max() < 1000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"penalty": "good"}, "need line variables"),
        ({"break_cost": 0}, "above 0"),
        ({"beta_start": 2, "beta_end": 1}, "below beta_end"),
        ({"beta_factor": 1}, "above 1"),
        ({"beta_factor": 1 + 1e-9}, "larger beta_factor"),
        ({"tolerance": 0.1}, "beta_tolerance"),
        ({"anneal": "simulated", "subsets": 2}, "1 subset"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_settings_are_refused(scan, changes, message):
    with pytest.raises(dap.InputError, match=message):
        reconstruct(scan, lee(**changes))


def test_the_command_saves_and_draws_the_lines(scan, tmp_path):
    np.save(sinogram := tmp_path / "scan.npy", scan.counts)
    words = f"--size 32 --penalty weak-membrane --beta-tolerance 0.005 -q --out {tmp_path}/out"
    assert cli.main(["reconstruct", str(sinogram), *words.split()]) == 0
    lines = np.load(tmp_path / "out" / "lines.npy")
    assert lines.shape == (2, 32, 32)
    assert 0.02 < np.mean(lines > 0.5) < 0.3
    assert (tmp_path / "out" / "edges.png").is_file()
    record = json.loads((tmp_path / "out" / "result.json").read_text())
    assert (record["colors"], record["settings"]["beta_tolerance"]) == (2, 0.005)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("penalty", "phantom"), [("weak-membrane", "piecewise"), ("weak-plate", "ramp")]
)
def test_annealing_forgets_its_start_and_quenching_does_not(penalty, phantom, seed):
    changes = {"penalty": penalty, "phantom": phantom, "anneals": ["deterministic", "quench"]}
    rows = load_scenario("annealing", seed=seed, **changes).run().rows
    annealed, quenched = np.reshape([row["rmse"] for row in rows], (2, 3))
    assert annealed.max() < 1.02 * annealed.min()
    assert quenched.mean() > 2 * annealed.mean()
    assert quenched.max() > 2 * quenched.min()
    if penalty == "weak-membrane":
        assert all(150 <= row["iterations"] <= 350 for row in rows[:3])


def test_the_plate_keeps_a_ramp_that_the_membrane_breaks():
    membrane, plate = load_scenario("ramp").run().rows
    assert plate["interior_breaks"] == 0
    assert membrane["interior_breaks"] > 100
    assert plate["interior_rmse"] < membrane["interior_rmse"] / 2
