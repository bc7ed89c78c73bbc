"""Arrays, pictures and NIfTI, and what dapsim writes."""

import gzip
import zipfile
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image
from scans import dicom, interfile

from dapsim import InputError
from dapsim.scenarios.files import Header, check_formats, read, read_projections, write_image
from dapsim.scenarios.output import Output

VOLUME = np.random.default_rng(0).integers(1, 2000, (5, 7, 6)).astype(np.uint16)
TABLE = VOLUME[0] / 4
WRITERS = {
    "a.npy": np.save,
    "a.npz": lambda path, values: np.savez_compressed(path, values, angles=np.arange(7)),
    "a.mat": lambda path, values: scipy.io.savemat(path, {"x": values, "n": 3, "s": "text"}),
    "a.tif": tifffile.imwrite,
    "a.nii": lambda path, values: nibabel.save(nibabel.Nifti1Image(values.T, None), path),
    "a.nii.gz": lambda path, values: nibabel.save(nibabel.Nifti1Image(values.T, None), path),
}
FLAT_WRITERS = {
    "a.png": lambda path, values: Image.fromarray(values).save(path),
    "lzw.tiff": lambda path, values: Image.fromarray(values).save(path, compression="tiff_lzw"),
    "a.txt": np.savetxt,
}


@pytest.mark.parametrize("name", [*WRITERS, *FLAT_WRITERS])
def test_every_format_keeps_its_values(tmp_path, name):
    for values in (VOLUME[0], VOLUME) if name in WRITERS else (VOLUME[0],):
        (WRITERS | FLAT_WRITERS)[name](tmp_path / name, values)
        for reader in (read, read_projections):
            np.testing.assert_array_equal(reader(tmp_path / name).values, values, strict=False)
            assert reader(tmp_path / name).values.shape == values.shape


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "a.tif", "a.nii"])
def test_complex_values_and_nan_survive(tmp_path, name):
    values = np.where(TABLE > 400, np.nan, TABLE + 1j).astype(np.complex64)
    WRITERS[name](tmp_path / name, values)
    np.testing.assert_array_equal(read(tmp_path / name).values, values)


@pytest.mark.parametrize("name", [*WRITERS, "a.png", "a.dcm", "a.s"])
def test_truncated_files_are_refused(tmp_path, name):
    path = tmp_path / name
    if name == "a.dcm":
        dicom(path, VOLUME[None, None], [0], 72)
    elif name == "a.s":
        interfile(tmp_path / "a.hs", VOLUME)
    else:
        (WRITERS | FLAT_WRITERS)[name](path, VOLUME.reshape(-1, 6))
    whole = path.read_bytes()
    for share in (0.1, 0.3, 0.55):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match="truncated"):
            read_projections(tmp_path / "a.hs" if name == "a.s" else path)


def test_a_header_that_claims_a_terabyte_is_refused(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (5000, 5000, 5000)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "a.npy", "a.npy")
    header = nibabel.Nifti1Header()
    header.set_data_shape((8000, 8000, 8000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(64)))
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0], metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages.first.tags[tag].overwrite(10**6)
    for name in ("a.npy", "a.npz", "a.nii.gz", "a.tif"):
        with pytest.raises(InputError, match="the limit is"):
            read(tmp_path / name)


def test_pickles_are_never_loaded(tmp_path):
    class LeavesAMark:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.save(tmp_path / "a.npy", np.array([LeavesAMark()]), allow_pickle=True)
    with pytest.raises(InputError, match="not numbers"):
        read(tmp_path / "a.npy")
    assert not (tmp_path / "unpickled").exists()


def test_one_of_several_arrays_must_be_named(tmp_path):
    np.savez(tmp_path / "a.npz", counts=TABLE, mu=TABLE + 1)
    np.testing.assert_array_equal(read(tmp_path / "a.npz:mu").values, TABLE + 1)
    with pytest.raises(InputError, match=r"counts, mu.*FILE:NAME"):
        read(tmp_path / "a.npz")
    with pytest.raises(InputError, match="did you mean 'counts'"):
        read(tmp_path / "a.npz:count")


def test_axes_reorder_projections(tmp_path):
    np.save(tmp_path / "a.npy", VOLUME.transpose(2, 0, 1))
    found = read_projections(tmp_path / "a.npy", axes="bins,views,slices")
    np.testing.assert_array_equal(found.values, VOLUME)
    with pytest.raises(InputError, match="view,slice,bin"):
        read_projections(tmp_path / "a.npy", axes="bin,view")


def test_grey_in_colour_channels_is_read_and_colour_is_refused(tmp_path):
    gray = (VOLUME[0] % 256).astype(np.uint8)
    for name in ("a.png", "a.tif"):
        Image.fromarray(gray).convert("RGBA").save(tmp_path / name)
        np.testing.assert_array_equal(read(tmp_path / name).values, gray)
        Image.fromarray(np.dstack([gray, gray, gray // 2])).save(tmp_path / name)
        with pytest.raises(InputError, match="colours"):
            read(tmp_path / name)


def test_nifti_images_follow_their_affine(tmp_path):
    voxels = np.zeros((4, 5, 6), np.float32)
    voxels[-1, -1, -1] = 1  # right, anterior, superior
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([2, 2, 3, 1])), tmp_path / "a.nii")
    found = read(tmp_path / "a.nii")
    assert (found.values.shape, found.values[0, 0, 0]) == ((6, 5, 4), 1)
    assert (found.header.pixel_size, found.header.slice_spacing) == (2, 3)


@pytest.mark.parametrize("values", [VOLUME / 3, TABLE.astype(np.float32)])
def test_what_is_written_is_read_back(tmp_path, values):
    image = Header(pixel_size=3.32, slice_spacing=6.64, units="counts per pixel")
    camera = Header("projections", "spect", 180, 30, "cw", 1.5, 200, 4, 8)
    with Output(tmp_path, "test") as output:
        write_image(output, "image", values, image, ["nifti,interfile"])
        write_image(output, "sinogram", values, camera, ["nifti", "interfile"])
        output.finish({})
    for name in ("image.npy", "image.nii", "image.hv"):
        np.testing.assert_array_equal(read(tmp_path / name).values, values, strict=True)
    for name in ("image.nii", "image.hv"):
        assert vars(read(tmp_path / name).header) == vars(image) | {"content": "image"}
        with pytest.raises(InputError, match="already reconstructed"):
            read_projections(tmp_path / name)
    for name in ("sinogram.npy", "sinogram.nii", "sinogram.hs"):
        np.testing.assert_array_equal(read_projections(tmp_path / name).values, values, strict=True)
    assert replace(read_projections(tmp_path / "sinogram.hs").header, notes=()) == camera
    with pytest.raises(InputError, match="did you mean 'nifti'"):
        check_formats(["nifty"])
