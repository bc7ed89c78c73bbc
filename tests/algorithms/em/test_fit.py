"""The fit that a reconstruction reports, and the verdict on its geometry."""

import numpy as np
import pytest
from random_scans import Body, photograph
from scipy import ndimage, special

import dapsim as dap
from dapsim.algorithms import Geometry, Method, ParallelBeam, Problem, estimate, reconstruct
from dapsim.algorithms.reference.systems import operator
from dapsim.scenarios import files, phantoms
from dapsim.scenarios.volume import Volume

SIZE, VIEWS = 32, 40
BODY = Body.random(np.random.default_rng(2), SIZE)
TURN = np.arange(VIEWS) * 360 / VIEWS
MEAN = photograph(BODY, TURN)


def drawn(mean, total=3e5):
    return np.random.default_rng(0).poisson(mean * total / mean.sum())


def camera(counts, mu=None, modality="spect", size=SIZE, pixel_size=BODY.pixel_size, **geometry):
    layout = Geometry(size, len(counts), counts.shape[-1], pixel_size=pixel_size, **geometry)
    return ParallelBeam(layout, mu, modality=modality)


def verdict(counts, **settings):
    return Volume(
        camera(counts, **settings), counts.reshape(len(counts), -1, counts.shape[-1])
    ).diagnosis


@pytest.mark.parametrize(("solver", "subsets"), [("array", 1), ("reference", 1), ("reference", 4)])
def test_the_fit_is_that_of_the_image(solver, subsets):
    counts, efficiency = drawn(MEAN + 0.1 * MEAN.mean(), 3e4), np.linspace(0.8, 1.2, SIZE)
    problem = Problem(camera(counts), counts, 2, efficiency)
    result = reconstruct(problem, Method(iterations=5, subsets=subsets), solver=solver)
    mean = efficiency * operator(problem.system).forward(result.image) + 2
    assert result.fit.deviance == pytest.approx(2 * special.kl_div(counts, mean).sum(), rel=1e-3)
    assert result.fit.accounted == pytest.approx(mean.sum() / counts.sum(), rel=1e-4)
    assert result.fit.noise == pytest.approx(counts.size, rel=0.2)  # 1 for each Poisson bin
    assert f"{result.fit.accounted:.1%}" in result.facts["fit"]


def test_the_fit_costs_the_machine_nothing():
    problem, method, array = Problem(camera(MEAN), drawn(MEAN)), Method(iterations=2), dap.Array()
    reconstruct(problem, method, array=array)
    counted = estimate(problem, method)
    assert counted.fit is None and array.ledger.cycles == counted.ledger.cycles


def test_an_image_that_is_too_small_accounts_for_few_counts():
    problem = Problem(camera(MEAN, size=8), drawn(MEAN))
    fit = reconstruct(problem, Method("none", iterations=5), solver="reference").fit
    assert fit.accounted < 0.8 and "smaller than the body" in str(fit)


def test_a_wrong_geometry_is_not_called_converged():
    problem = Problem(camera(MEAN), drawn(photograph(BODY, TURN / 2)))
    result = reconstruct(problem, Method(tolerance=1e-3), solver="reference")
    assert result.fit.geometry.would_fit == {"arc": 180}
    assert result.stop_reason == "misfit" and "badly" in result.facts["stop reason"]
    assert "arc 180" in result.facts["geometry"]


@pytest.mark.parametrize("method", [Method(iterations=1), Method(weight=1e4, iterations=20)])
def test_a_poor_image_is_no_evidence_against_the_geometry(method):
    fit = reconstruct(Problem(camera(MEAN), drawn(MEAN)), method, solver="reference").fit
    assert fit.residual > 2 * fit.noise_level and fit.geometry.consistent


@pytest.mark.parametrize(
    ("mean", "settings", "changes"),
    [
        (MEAN, {"arc": 180}, {"arc": 360}),
        (MEAN.T, {}, {"axes": "bin,view"}),
        (photograph(BODY, -TURN), {"mu": BODY.mu}, {"direction": "cw"}),
        (photograph(BODY, TURN, offset=2.5), {}, {"center_offset": pytest.approx(2.5, abs=0.3)}),
        (photograph(BODY, TURN / 2, pet=True), {"modality": "pet"}, {"arc": 180}),
        (photograph(BODY, TURN * 0.75), {}, {}),
        (MEAN, {"mu": BODY.mu, "start_angle": 90}, {}),
    ],
)
def test_a_fault_is_found_and_a_cheap_one_is_named(mean, settings, changes):
    found = verdict(drawn(mean), **settings)
    assert not found.consistent and found.would_fit == changes


def test_a_cylinder_is_not_mistaken_for_another_order_of_axes():
    cylinder = np.repeat(photograph(BODY, TURN * 0.75)[:, None], 16, axis=1)
    found = verdict(drawn(cylinder, 1e7))
    assert not found.consistent and not found.would_fit


TROUBLES = {
    "200 counts": drawn(MEAN, 200),
    "10^12 counts": drawn(MEAN, 1e12),
    "scaled up": drawn(MEAN, 3000) * 1e4,
    "scaled down": drawn(MEAN) * 1e-6,
    "precorrected": np.maximum(drawn(MEAN + MEAN.mean(), 2e4) - drawn(0 * MEAN + 1, 1e4), 0),
    "smoothed": ndimage.gaussian_filter1d(1.0 * drawn(MEAN, 3000), 1.5),
    "scatter": drawn(MEAN + ndimage.gaussian_filter1d(MEAN, 5) + 0.1 * MEAN.mean(), 1e8),
    "truncated": drawn(MEAN[:, 8:-8], 1e8),
    "a hot pixel": drawn(MEAN, 2e4) + 300 * (np.arange(SIZE) == 12),
    "a wild count": drawn(MEAN, 2e4) + 32767 * (MEAN.max() == MEAN),
    "half a bin off": drawn(photograph(BODY, TURN, offset=0.5), 1e8),
}


@pytest.mark.parametrize("mu", [None, BODY.mu], ids=["no map", "map"])
@pytest.mark.parametrize("name", TROUBLES)
def test_no_false_alarm_on_imperfect_counts(name, mu):
    assert verdict(TROUBLES[name], mu=mu).consistent


@pytest.mark.parametrize("arc", [180, 360])
@pytest.mark.parametrize("name", phantoms.PHANTOMS)
def test_no_false_alarm_on_a_bundled_phantom(name, arc):
    body = Body(*phantoms.phantom(name, SIZE))
    for modality in ("spect", "pet"):
        counts = drawn(photograph(body, TURN * arc / 360, modality == "pet"), 1e8)
        for mu in (None, body.mu * (0.64 if modality == "pet" else 1)):
            found = verdict(counts, mu=mu, modality=modality, arc=arc, pixel_size=body.pixel_size)
            assert found.consistent, (modality, mu is not None)


def test_stirs_scans_agree_with_their_own_geometry_alone(shared_data):
    rods = files.read_projections(shared_data / "stir_spect" / "input.hs").values
    assert verdict(rods, direction="cw").consistent
    assert verdict(rods).would_fit == {"direction": "cw"}
    pet = np.maximum(files.read_projections(shared_data / "stir_pet" / "smalllong.hs").values, 0)
    assert verdict(pet, modality="pet", arc=180).consistent
    assert verdict(pet, modality="pet").would_fit == {"arc": 180}


@pytest.mark.parametrize("counts", [np.zeros((VIEWS, SIZE)), np.ones((3, 5)), np.ones((1, 1))])
def test_too_few_counts_get_no_verdict(counts):
    assert verdict(counts) is None
