"""TIFF and GeoTIFF, as GDAL, tifffile and Pillow write them."""

import os

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC

from dapsim import InputError
from dapsim.scenarios.files import Header, read, read_projections, write_image
from dapsim.scenarios.output import Output

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

SCENE = np.random.default_rng(0).gamma(4, 50, (24, 20)).astype("f4")
BORDER = np.broadcast_to(np.arange(20) < 3, SCENE.shape)
MAP = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}


def geotiff(path, values, edit=None, driver="GTiff", place=MAP, **options):
    bands = values.reshape(-1, *values.shape[-2:])
    options = {"dtype": bands.dtype} | place | options
    with rasterio.open(path, "w", driver, *bands.shape[::-1], **options) as file:
        file.write(bands)
        if edit:
            edit(file)
    return path


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {"driver": "COG", "blocksize": 128}),
        ("f8", {"compress": "lzw"}),
        ("f4", {"compress": "zstd", "bigtiff": "yes"}),
        ("f4", {"compress": "deflate", "predictor": 3}),
        ("i2", {"compress": "lzw", "endianness": "big"}),
        ("u2", {"compress": "lerc", "tiled": True}),
    ],
)
def test_every_codec_keeps_its_values(tmp_path, dtype, options):
    values = np.tile(SCENE, (8, 8)).astype(dtype)  # large enough for a COG to have overviews
    for reader in (read, read_projections):
        found = reader(geotiff(tmp_path / "a.tif", values, **options))
        np.testing.assert_array_equal(found.values, values, strict=True)
        assert found.header.bands == found.header.notes == ()


@pytest.mark.parametrize(
    ("dtype", "fill"), [("u2", 65535), ("f4", float(np.finfo("f4").min)), ("f4", -99.9), ("i2", 0)]
)
def test_no_data_becomes_nan(tmp_path, dtype, fill):
    values = SCENE.astype(dtype)
    filled = np.where(BORDER, fill, values).astype(dtype)
    found = read(geotiff(tmp_path / "a.tif", filled, nodata=fill, compress="lzw")).values
    np.testing.assert_array_equal(found, np.where(BORDER, np.nan, values))


def test_a_complex_value_with_no_real_part_is_data(tmp_path):
    values = np.array([[0, 3j], [2, 1 + 1j]], "c8")
    found = read(geotiff(tmp_path / "a.tif", values, dtype="complex_int16", nodata=0)).values
    np.testing.assert_array_equal(found, [[np.nan, 3j], [2, 1 + 1j]])


def test_masks_and_transparency_become_nan(tmp_path):
    def transparent(file):
        file.colorinterp = [ColorInterp.gray, ColorInterp.alpha]

    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        geotiff(tmp_path / "mask.tif", SCENE, lambda file: file.write_mask(~BORDER))
    geotiff(tmp_path / "alpha.tif", np.stack([SCENE, ~BORDER]), transparent, alpha="yes")
    for name in ("mask.tif", "alpha.tif"):
        np.testing.assert_array_equal(read(tmp_path / name).values, np.where(BORDER, np.nan, SCENE))


@pytest.mark.parametrize("interleave", ["band", "pixel"])
def test_bands_are_named_scaled_and_chosen(tmp_path, interleave):
    def describe(file):
        file.descriptions, file.scales, file.offsets = ("VV", "VH"), (0.5, 0.25), (0, -30)

    stored = np.stack([SCENE, SCENE[::-1]]).astype("u2")
    path = geotiff(tmp_path / "a.tif", stored, describe, interleave=interleave)
    expected = [stored[0] / 2, stored[1] / 4 - 30]
    np.testing.assert_array_equal(read(path).values, expected)
    assert read(path).header.bands == ("VV", "VH")
    for band in (2, "2", "vh"):
        np.testing.assert_array_equal(read(path, band).values, expected[1])
        assert read(path, band).header.bands == ()
    for band in (0, 3, "HH"):
        with pytest.raises(InputError, match=r"bands \(VV, VH\)"):
            read(path, band)


@pytest.mark.parametrize("pages", [2, 3, 4, 9])
@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"bigtiff": True, "byteorder": ">"}])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of storing 3 or 4 frames as colours
def test_pages_are_a_stack(tmp_path, pages, options):
    stack = np.random.default_rng(0).integers(0, 3, (pages, 5, 6), "u1")
    tifffile.imwrite(tmp_path / "a.tif", stack, **options)
    np.save(tmp_path / "a.npy", stack)
    np.testing.assert_array_equal(read_projections(tmp_path / "a.tif").values, stack, strict=True)
    assert len(read(tmp_path / "a.tif").header.bands) == pages
    for name in ("a.tif", "a.npy"):
        np.testing.assert_array_equal(read(tmp_path / name, pages).values, stack[-1])


def test_a_stack_that_is_not_all_there_is_refused(tmp_path):
    path, stack = tmp_path / "a.tif", np.ones((6, 5, 7), "u2")
    frames = [Image.fromarray(frame) for frame in stack]
    frames[0].save(path, save_all=True, append_images=frames[1:])
    with tifffile.TiffFile(path) as file:
        fifth = file.pages[4].offset
    os.truncate(path, fifth)
    with pytest.raises(InputError, match="truncated"):
        read(path)
    tifffile.imwrite(path, stack, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    with pytest.raises(InputError, match="a page for each frame"):
        read(path)
    for options in ({}, {"imagej": True}):
        tifffile.imwrite(path, np.stack([stack, stack]), **options)
        with pytest.raises(InputError, match="series of volumes"):
            read(path)


def test_a_table_of_greys_holds_the_values(tmp_path):
    gray = (SCENE // 40).astype("u1") * 9
    levels = np.unique(gray)
    image = Image.fromarray(np.searchsorted(levels, gray).astype("u1"))
    image.putpalette(levels.repeat(3).tobytes())
    image.save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read(tmp_path / "a.tif").values, gray)


def test_a_scene_over_the_limit_is_told_to_be_cropped(tmp_path):
    options = {"dtype": "uint16", "tiled": True, "sparse_ok": True}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 25_000, 16_700, 1, **options).close()
    with pytest.raises(InputError, match=r"16,700 x 25,000 values, and the limit is .*: crop it"):
        read(tmp_path / "a.tif")


def test_no_other_file_is_opened(tmp_path):
    other = geotiff(tmp_path / "other.tif", SCENE)
    (tmp_path / "virtual.tif").write_text(
        '<VRTDataset rasterXSize="20" rasterYSize="24"><VRTRasterBand dataType="Float32" band="1">'
        f"<SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource>"
        "</VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(InputError, match="not what its name says"):
        read(tmp_path / "virtual.tif")
    path = tmp_path / "a.tif"
    geotiff(path, SCENE, lambda file: file.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=other))
    with pytest.raises(InputError, match="refers to another file"):
        read(path)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        found = read(geotiff(path, SCENE, lambda file: file.write_mask(~BORDER)))
    np.testing.assert_array_equal(found.values, SCENE)
    assert "a.tif.msk is not read" in found.header.notes[0]


def test_a_name_means_nothing_to_gdal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("GTIFF_DIR:2:a.tif", "zip:b.zip!c?d=1.tif", os.fsdecode(b"caf\xe9.tif")):
        geotiff(tmp_path / "plain.tif", SCENE).rename(name)
        np.testing.assert_array_equal(read(name).values, SCENE)


POINTS = [GroundControlPoint(r, c, 15 + c / 99, 45 - r / 99, 7) for r in (0, 24) for c in (0, 20)]
TERMS = [1.0] + [0.0] * 19
RATIONAL = RPC(1, 2, 45, 1, TERMS, TERMS, 12, 12, 15, 1, TERMS, TERMS, 10, 10, 0.5, 0.5)


@pytest.mark.parametrize(
    "place", [MAP, {"crs": "EPSG:4326", "gcps": POINTS}, {"rpcs": RATIONAL}, {}]
)
def test_a_geotiff_is_written_where_its_input_lay(tmp_path, place):
    def located(path):
        with rasterio.open(path) as file:
            points = [(p.row, p.col, p.x, p.y, p.z) for p in file.gcps[0]]
            return file.crs, file.transform, points, file.gcps[1], file.rpcs

    def centered(file):
        file.update_tags(AREA_OR_POINT="Point")

    source = geotiff(tmp_path / "a.tif", SCENE, centered if place else None, place=place)
    georeference, image = read(source).header.georeference, np.where(BORDER, np.nan, SCENE)
    assert (georeference is None) == (not place)
    with Output(tmp_path / "out", "test") as output:
        write_image(output, "image", image, Header(georeference=georeference), ["geotiff"])
        assert output.finish({})["files"] == ["image.npy", "image.tif"]
    assert located(tmp_path / "out/image.tif") == located(source)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/image.tif"), image, strict=True)
    with rasterio.open(tmp_path / "out/image.tif") as file:
        assert np.isnan(file.nodata)
