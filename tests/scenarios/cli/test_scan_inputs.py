"""How a scan's files fit together: modality, attenuation maps, energy windows and pixel sizes."""

import nibabel
import numpy as np
import pydicom
import pytest
from scans import dicom, interfile, item

from dapsim import InputError
from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method
from dapsim.scenarios.cli.project import project
from dapsim.scenarios.cli.shared import inputs
from dapsim.scenarios.cli.shared.options import DataOptions, GeometryOptions, PhysicsOptions

COUNTS = np.random.default_rng(0).integers(1, 99, (2, 1, 6, 4, 8))  # bins of 4.5 mm, slices of 9
MAP = np.full((4, 8, 8), 0.15)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    interfile(tmp_path / "a.hs", COUNTS[0, 0])


def scan(path="a.hs", window=None, geometry=None, **physics):
    counts = inputs.read_counts(path, DataOptions(window))
    return inputs.scan(counts, GeometryOptions(**geometry or {}), PhysicsOptions(**physics))


def test_a_pet_scan_is_read_back_as_pet():
    disc = 1.0 * (np.hypot(*np.indices((16, 16)) - 7.5) < 6)
    np.save("disc.npy", disc)
    np.save("mu.npy", 0.096 * disc)
    model = {"attenuation": "mu.npy", "pixel_size": 16, "modality": "pet", "arc": 180}
    project("disc.npy", **model, solver="reference", format=["interfile"], out="pet", quiet=True)
    problem = scan("pet/sinogram.hs", attenuation="mu.npy").volume[0]
    image = reconstruct(problem, Method("none", iterations=30), solver="reference").image
    assert image[6:10, 6:10].mean() == pytest.approx(1, abs=0.05)


def nifti_map(folder, spacing=9, shift=(0, 0, 0), pixel=4.5):
    affine = np.diag([pixel, pixel, spacing, 1])
    affine[:3, 3] = shift - np.diag(affine)[:3] * (3.5, 3.5, 1.5)
    nibabel.save(nibabel.Nifti1Image(MAP.T, affine), folder / "mu.nii")
    return "mu.nii"


def interfile_map(folder, spacing=9, shift=(0, 0, 0), pixel=4.5):
    """Placed as STIR places an image: voxel 4 of 8 is on the axis, and the first slice at 0."""
    keys = {"!process status": "reconstructed", "!matrix size [3]": 4}
    for axis, mm, first in zip("123", (pixel, pixel, spacing), (-4, -4, 0), strict=True):
        keys[f"scaling factor (mm/pixel) [{axis}]"] = mm
        keys[f"first pixel offset (mm) [{axis}]"] = first * mm + shift[int(axis) - 1]
    return interfile(folder / "mu.hv", MAP, keys=keys).name


def dicom_map(folder, spacing=9, shift=(0, 0, 0), pixel=4.5):
    corner = np.add(shift, (-3.5 * pixel, -3.5 * pixel, 1.5 * spacing)).tolist()
    place = item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0], ImagePositionPatient=corner)
    attributes = {"ImageType": ["DERIVED", "PRIMARY", "RECON TOMO"], "PixelSpacing": [pixel] * 2}
    attributes |= {"SpacingBetweenSlices": -spacing, "DetectorInformationSequence": [place]}
    attributes |= {"RescaleSlope": 0.001, "RescaleIntercept": 0}
    stored = np.round(1000 * MAP)[None, None]
    return dicom(folder / "mu.dcm", stored, [0], 1, edit=lambda file: file.update(attributes)).name


@pytest.mark.parametrize("write", [nifti_map, interfile_map, dicom_map])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"spacing": 18}, "slices of 18 mm, and the data, of 9"),
        ({"pixel": 2}, "pixels of 2 mm"),
        ({"shift": (0, 0, 18)}, "origin.*along z"),
        ({"shift": (0, 9, 0)}, "origin.*along y"),
    ],
)
def test_a_map_on_another_grid_is_never_used_as_it_is(tmp_path, write, fault, message):
    np.testing.assert_allclose(scan(attenuation=write(tmp_path)).volume.attenuation, MAP)
    name = write(tmp_path, **fault)
    for geometry in ({}, {"pixel_size": 4.5}, {"slice": 1}):
        with pytest.raises(InputError, match=f"{message}.*FILE:aligned"):
            scan(attenuation=name, geometry=geometry)
    assert scan(attenuation=f"{name}:aligned").header.slice_spacing == 9


def test_a_map_with_no_position_is_taken_to_be_in_place(tmp_path):
    nibabel.save(nibabel.Nifti1Image(MAP.T, np.diag([4.5, 4.5, 9, 1])), "mu.nii")
    np.save("a.npy", COUNTS[0, 0])
    header = scan("a.npy", attenuation="mu.nii").header
    assert (header.pixel_size, header.slice_spacing) == (4.5, 9)


def test_a_map_must_lie_where_a_cameras_scan_does(tmp_path):
    def place(file):
        file.Manufacturer = "GE MEDICAL SYSTEMS"
        file.DetectorInformationSequence[0].ImagePositionPatient = [-15.75, -115.75, 513.5]

    dicom(tmp_path / "a.dcm", COUNTS[:1], [0], 60, edit=place)
    for shift, write in (((0, -100, 500), dicom_map), ((0, 100, 500), nifti_map)):  # LPS, and RAS
        assert scan("a.dcm", attenuation=write(tmp_path, shift=shift)).volume.attenuation.any()
    lower = scan("a.dcm", attenuation=dicom_map(tmp_path, shift=(0, -100, 480)))
    assert "covers only slices 2 to 3" in lower.header.notes[-1]
    with pytest.raises(InputError, match="of its matter lies beside the image"):
        scan("a.dcm", attenuation=dicom_map(tmp_path, shift=(25, -100, 500)))


def test_a_map_is_divided_by_ges_private_scale(tmp_path):
    file = pydicom.dcmread(dicom_map(tmp_path))
    del file.RescaleSlope, file.RescaleIntercept
    file.add_new((0x0033, 0x1038), "FD", 1000.0)
    file.save_as("mu.dcm")
    np.testing.assert_allclose(scan(attenuation="mu.dcm").volume.attenuation, MAP)


def test_a_background_names_its_own_energy_window(tmp_path):
    dicom(tmp_path / "a.dcm", COUNTS, [0], 60)
    for path, window in (("a.dcm", 2), ("a.dcm:2", None)):
        volume = scan(path, window, background="a.dcm:1").volume
        np.testing.assert_array_equal([volume.background, volume.counts], COUNTS[:, 0])
    with pytest.raises(InputError, match="FILE:N") as refusal:
        scan("a.dcm", 2, background="a.dcm")
    assert "--energy-window" not in str(refusal.value)
    with pytest.raises(InputError, match="different windows"):
        scan("a.dcm:1", 2)
    np.save("a.npy", COUNTS[0, 0])
    with pytest.raises(InputError, match="no energy windows"):
        scan(background="a.npy:2")


def test_a_smaller_pixel_does_not_give_a_finer_image():
    with pytest.raises(InputError, match=r"a pixel is always as wide as a bin.*4\.5 mm"):
        scan(geometry={"size": 16, "pixel_size": 2.25})
    assert scan(geometry={"size": 16, "pixel_size": 4.5}).header.pixel_size == 4.5
    assert "2.25 mm wide, not 4.5" in scan(geometry={"pixel_size": 2.25}).header.notes[-1]
