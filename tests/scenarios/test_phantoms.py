import numpy as np
import pytest

from dapsim import InputError
from dapsim.algorithms.problem import Geometry, ParallelBeam
from dapsim.scenarios import phantoms
from dapsim.scenarios.phantoms import Ellipse


@pytest.mark.parametrize("name", phantoms.PHANTOMS)
def test_a_phantom_is_the_same_object_at_any_size(name):
    small, large = phantoms.phantom(name, 37), phantoms.phantom(name, 100)
    assert small.activity.shape == small.attenuation.shape == (37, 37)
    assert small.activity.min() >= 0
    assert small.activity.mean() == pytest.approx(large.activity.mean(), rel=0.02)
    assert small.pixel_size * 37 == pytest.approx(large.pixel_size * 100)
    ParallelBeam(Geometry(37, 1, 37, pixel_size=small.pixel_size), small.attenuation)


def test_grey_matter_is_four_times_white():
    levels, pixels = np.unique(phantoms.brain(128).activity, return_counts=True)
    assert set(levels[np.argsort(pixels)[-3:]]) == {0, 1, 4}


def test_the_piecewise_phantom_gives_lees_counts():
    activity, attenuation, pixel_size = phantoms.piecewise(64)
    assert set(np.unique(activity)) == {0, 5, 10, 15}
    system = ParallelBeam(Geometry(64, 64, 96, pixel_size=pixel_size), attenuation)
    problem, truth = phantoms.simulate(system, activity)
    assert truth.max() == 15
    assert problem.counts.sum() == pytest.approx(800_000, rel=0.02)


def test_ellipse_integrals_are_chords_and_areas():
    found = phantoms.ellipse_integrals(Geometry(200, 4, 201), [Ellipse(0.2, 0, 0.5, 0.3)])
    np.testing.assert_allclose(found.sum(1), np.pi * 50 * 30)
    np.testing.assert_allclose(found.max(1), [60, 100, 60, 100], rtol=1e-3)
    np.testing.assert_array_equal(found.argmax(1), [120, 100, 80, 100])


def test_a_scan_has_the_counts_and_background_asked_for():
    system, activity = ParallelBeam(Geometry(16, 8, 24)), phantoms.rods(16).activity
    problem, truth = phantoms.simulate(system, activity, counts=1e6, background=0.2, seed=1)
    assert problem.counts.sum() == pytest.approx(1e6, abs=4e3)
    assert problem.background * 8 * 24 == pytest.approx(2e5)
    assert truth.sum() * 8 == pytest.approx(8e5)
    again, _ = phantoms.simulate(system, activity, counts=1e6, background=0.2, seed=1)
    np.testing.assert_array_equal(again.counts, problem.counts)


def test_bad_requests_are_refused():
    with pytest.raises(InputError, match="brain"):
        phantoms.phantom("brian", 16)
    with pytest.raises(InputError, match="size"):
        phantoms.brain(0)
    with pytest.raises(InputError, match="background"):
        phantoms.simulate(ParallelBeam(Geometry(4, 2, 4)), np.ones((4, 4)), background=1)
