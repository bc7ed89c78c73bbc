"""`dapsim denoise` on files as radar processors write them."""

import numpy as np
import pytest
import rasterio
from radar_scenes import speckle

from dapsim.algorithms import denoise
from dapsim.scenarios import cli
from dapsim.scenarios.figures import pictures, radar_pictures
from dapsim.scenarios.output import read_result

CHIP = (0.05 * speckle((48, 48), looks=4)).astype("f4")
BORDER = np.indices(CHIP.shape)[1] < 10
LOWEST = float(np.finfo("f4").min)
SPARSE = {"dtype": "uint16", "tiled": True, "sparse_ok": True}
PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}


@pytest.fixture(autouse=True)
def in_a_folder_with_blank_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(radar_pictures, "before_and_after", lambda *_: pictures.figure()[0])


def tiff(values, driver="GTiff", mask=None, scale=1, names=None, **options):
    bands = values.reshape(-1, *CHIP.shape)
    layout = {"dtype": bands.dtype, **PLACE, **options}
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open("in.tif", "w", driver, *bands.shape[::-1], **layout) as file,
    ):
        file.write(bands)
        file.scales = [scale] * len(bands)
        if names:
            file.descriptions = names
        if mask is not None:
            file.write_mask(mask)
    return "in.tif"


def denoised(path, *options):
    assert cli.main(["denoise", path, "--out", "out", "--weight", "1", "-q", *options]) == 0
    return np.load("out/image.npy")


def expected(z):
    return denoise(z, weight=1, solver="reference").image


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {"driver": "COG", "blocksize": 16}),
        ("f8", {"compress": "lzw"}),
        ("f4", {"compress": "zstd"}),
        ("f4", {"compress": "deflate", "predictor": 3}),
    ],
)
def test_every_codec_gives_the_same_image_at_the_same_place(dtype, options):
    image = denoised(tiff(CHIP.astype(dtype), **options))
    assert image == pytest.approx(expected(CHIP), rel=2e-3)
    with rasterio.open("out/image.tif") as file:
        assert (file.crs, file.transform) == tuple(PLACE.values())
        assert np.array_equal(file.read(1), image)


AMPLITUDES = np.round(500 * np.sqrt(CHIP)).astype("u2")


@pytest.mark.parametrize(
    ("values", "fill", "options", "kind", "z"),
    [
        (AMPLITUDES, 65535, {"nodata": 65535, "compress": "lzw"}, "amplitude", AMPLITUDES**2.0),
        (CHIP, LOWEST, {"nodata": LOWEST}, "intensity", CHIP),
        (10 * np.log10(CHIP), 0, {}, "db", CHIP),
        (AMPLITUDES, 7, {"mask": ~BORDER, "scale": 0.01}, "amplitude", (AMPLITUDES / 100) ** 2),
    ],
)
def test_every_kind_of_border_stays_no_data(values, fill, options, kind, z):
    image = denoised(tiff(np.where(BORDER, fill, values), **options), "--kind", kind)
    np.testing.assert_allclose(image, expected(np.where(BORDER, np.nan, z)), rtol=2e-3)
    with rasterio.open("out/image.tif") as file:
        assert np.array_equal(file.read_masks(1) == 0, BORDER)


@pytest.mark.parametrize("band", ["2", "vh"])
def test_a_band_must_be_chosen(band, capsys):
    path = tiff(np.stack([CHIP, CHIP.T / 5]), names=("VV", "VH"), interleave="band")
    assert cli.main(["denoise", path]) == 2
    assert "2 bands (VV, VH): choose one, such as --band 1" in capsys.readouterr().err
    assert denoised(path, "--band", band) == pytest.approx(expected(CHIP.T / 5), rel=2e-3)


def test_noise_subtracted_data_need_no_option_but_take_looks():
    np.save("in.npy", CHIP - 0.01)
    assert cli.main(["denoise", "in.npy", "--looks", "4", "--out", "out"]) == 0
    record = read_result("out")
    image = np.load("out/image.npy")
    assert image.mean() == pytest.approx(CHIP.mean() - 0.01, rel=0.002)
    assert image.std() < CHIP.std() / 10
    assert record["speckle"]["looks"] == 4
    assert record["subtracted_noise"] == pytest.approx(0.01 - CHIP.min())
    assert "image.tif" not in record["files"]


def test_the_second_pass_can_be_left_out():
    z = np.where(BORDER, 5, 1) * CHIP
    assert np.mean(z / denoised(tiff(z), "--no-keep-intensity")) == pytest.approx(1, abs=0.005)
    assert read_result("out")["intensity_kept"] < 0.99


def test_a_scene_over_the_limit_is_refused_for_its_size(capsys):
    with rasterio.open("in.tif", "w", "GTiff", 25_000, 16_700, 1, **PLACE, **SPARSE):
        pass
    assert cli.main(["denoise", "in.tif"]) == 2
    assert "crop it" in capsys.readouterr().err
