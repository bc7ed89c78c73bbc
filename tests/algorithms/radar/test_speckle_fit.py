import numpy as np
import pytest
from radar_scenes import scenes, speckle, texture
from scipy import ndimage

from dapsim.algorithms.radar.speckle_fit import measure_speckle
from dapsim.algorithms.speckle import Speckle, speckled


@pytest.mark.parametrize(("looks", "correlation"), [(1, 0), (1, 0.3), (1, 0.5), (4, 0), (4, 0.4)])
def test_speckle_is_measured_through_a_scene(looks, correlation):
    found = measure_speckle(scenes(200)["fields"] * speckle((200, 200), correlation, looks=looks))
    assert found.looks == pytest.approx(looks, rel=0.12)
    assert found.correlation == pytest.approx((correlation, correlation), abs=0.06)


def test_speckle_is_measured_along_each_axis():
    doubled = np.repeat(speckle((200, 100)), 2, axis=1) * speckle((200, 200), seed=1, looks=100)
    assert measure_speckle(doubled).correlation == pytest.approx((0, 0.5), abs=0.05)


def test_simulated_speckle_has_its_mean_and_correlation():
    z = abs(speckled(np.full((300, 300), 3.0), 0.4)) ** 2
    assert (z.mean(), z.std()) == pytest.approx((3, 3), rel=0.03)
    assert np.corrcoef(z[1:].ravel(), z[:-1].ravel())[0, 1] == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize("length", [1, 2])
@pytest.mark.parametrize("correlation", [0, 0.3])
def test_texture_is_not_taken_for_speckle(length, correlation):
    found = measure_speckle(texture(200, length, 0.4) * speckle((200, 200), correlation, looks=7))
    assert found.looks == pytest.approx(7, rel=0.15)
    assert found.correlation == pytest.approx((correlation, correlation), abs=0.07)


@pytest.mark.parametrize(("factor", "order"), [(1.5, 0), (3, 0), (2, 1), (4, 1)])
def test_resampled_speckle_is_not_taken_for_texture(factor, order):
    noise = ndimage.zoom(speckle((150, 150)), factor, order=order)[:200, :200]
    found = measure_speckle(scenes(200)["fields"] * noise)
    assert found.looks == pytest.approx(noise.mean() ** 2 / noise.var(), rel=0.3)
    adjacent = np.corrcoef(noise[1:].ravel(), noise[:-1].ravel())[0, 1]
    assert found.correlation == pytest.approx((adjacent, adjacent), abs=0.07)


def test_given_looks_are_kept():
    found = measure_speckle(texture(128, 1, 1.2) * speckle((128, 128), looks=20), looks=20)
    assert found.looks == 20
    assert max(found.correlation) < 0.15
    assert measure_speckle(np.ones((3, 3)), looks=4) == Speckle(4)
