import numpy as np
import pytest
from radar_scenes import scenes, speckle

import dapsim as dap
from dapsim.algorithms.radar.intensity import to_intensity

ROWS, COLS = np.indices((160, 160))
BORDERS = {
    "none": ROWS < 0,
    "strip": COLS < 9,
    "line": COLS == 0,
    "turned": abs(ROWS - 80) + abs(COLS - 80) > 110,
}


def test_zeros_from_rounding_are_samples_even_at_the_edge():
    levels = np.round(2 * np.sqrt(speckle((100, 100)))).astype(np.uint8)
    assert (levels[0] == 0).any()
    assert not np.isnan(to_intensity(levels, "amplitude")).any()
    assert np.isnan(to_intensity(np.pad(levels, 1), "amplitude")[0]).all()
    assert not np.isnan(to_intensity(np.pad(levels, 1), "amplitude", no_data=np.nan)).any()


def test_masks_whole_numbers_and_a_decibel_floor_are_read():
    masked = np.ma.masked_equal(np.array([[[200, 7], [3, 255]]], np.uint8), 7)
    np.testing.assert_array_equal(to_intensity(masked, "amplitude"), [[40000, np.nan], [9, 65025]])
    decibels = np.pad(np.full((6, 6), 20.0), 1, constant_values=-300)
    np.testing.assert_allclose(to_intensity(decibels, "dB"), np.where(decibels > 0, 100, np.nan))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("water", [0.01, 0.003, 0.0012])  # 32%, 73% and 96% of it rounds to zero
def test_a_dark_river_is_data_even_where_it_meets_a_border(water, border):
    land, fill = np.where(abs(ROWS - 60) < 18, water, 1), BORDERS[border]
    levels = np.where(fill, 0, np.round(8 * np.sqrt(land * speckle(land.shape))))
    absent = np.isnan(to_intensity(levels, "amplitude"))
    assert absent[fill].all()
    # Where the border slants, zeros that happen to lie along it cannot be told from it.
    assert absent[~fill].sum() <= (0.1 * (land < 1).sum() if border == "turned" else 10)


def test_water_that_was_clipped_at_zero_is_data():
    z = np.maximum(np.where(COLS < 60, 1, 9) * speckle(COLS.shape) - 1, 0)
    assert not np.isnan(to_intensity(z)).any()


def test_a_masked_sea_with_bays_and_an_island_is_no_data():
    coast = 50 + 25 * np.sin(ROWS / 6)
    sea = coast > COLS
    sea &= np.hypot(ROWS - 80, COLS - 12) > 5
    assert np.array_equal(np.isnan(to_intensity(np.where(sea, 0, speckle(sea.shape)))), sea)


def test_a_border_of_0_db_is_no_data_and_other_such_pixels_are_samples():
    decibels = np.round(10 * np.log10(speckle(COLS.shape, looks=4)))
    assert not np.isnan(to_intensity(decibels, "db")).any()
    absent = np.isnan(to_intensity(np.where(COLS < 9, 0, decibels), "db"))
    assert absent[:, :9].all()
    assert not absent[:, 9:].any()


@pytest.mark.parametrize("looks", [1, 4, 20])
@pytest.mark.parametrize("scene", ["fields", "forest", "town"])
def test_subtracted_noise_is_told_from_decibels_and_from_a_fill_value(scene, looks):
    z = (scenes(64)[scene] + 3) * speckle((64, 64), 0.3, looks=looks)
    bordered = np.pad(z - 3, 3)
    np.testing.assert_array_equal(to_intensity(bordered), np.pad(z - 3, 3, constant_values=np.nan))
    for share in (0.02, 0.5, 0.98):  # of the decibels that are negative
        with pytest.raises(dap.InputError, match="--kind db"):
            to_intensity(10 * np.log10(z / np.quantile(z, share)))
    for values, fill in ((z, -1), (z, -9999), (z - 3, -9999)):
        with pytest.raises(dap.InputError, match=f"--no-data {fill}"):
            to_intensity(np.pad(values, 1, constant_values=fill), "intensity")
