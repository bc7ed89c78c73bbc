"""Interfile and DICOM: values, geometry and refusals."""

import tracemalloc

import numpy as np
import pytest
from pydicom.uid import DeflatedExplicitVRLittleEndian, RLELossless
from scans import dicom, interfile, item

from dapsim import InputError
from dapsim.scenarios.files import read, read_projections

FRAMES = np.random.default_rng(0).integers(0, 120, (12, 3, 8))
HEADS = FRAMES.reshape(1, 2, 6, 3, 8)
PET = {
    "!type of data": "PET",
    "applied corrections": "{arc correction}",
    "matrix axis label [1]": "tangential coordinate",
    "matrix axis label [2]": "axial coordinate",
    "matrix axis label [3]": "view",
    "!matrix size [2]": "{ 3}",
    "!matrix size [3]": 12,
    "!matrix size [4]": 1,
    "effective central bin size (cm)": 0.3,
    "View offset (degrees)": 20,
}
NO_ROTATION = dict.fromkeys(["!process status", "!number of projections", "!extent of rotation"])
PLANAR = NO_ROTATION | {"!originating system": "simind", "!type of data": "static"}
SIEMENS = NO_ROTATION | {
    "!type of data": None,
    "%SMS-MI header name space": "sinogram subheader",
    "data format": "sinogram",
    "matrix axis label[1]": "sinogram projections",
    "matrix size[3]": 4084,
}


def geometry(header):
    return header.start_angle, header.direction, header.arc


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">u2", "<i2", "u1", ">i4"])
def test_interfile_number_formats_and_offsets(tmp_path, dtype):
    found = read_projections(interfile(tmp_path / "a.hs", FRAMES, dtype, offset=100))
    np.testing.assert_array_equal(found.values, FRAMES)
    assert geometry(found.header) == (0, "cw", 360)
    assert (found.header.pixel_size, found.header.slice_spacing) == (4.5, 9)


@pytest.mark.parametrize(
    "change",
    [
        str.upper,
        lambda text: text.replace("!", ""),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " ; a remark := 7\n;start angle := 5\n\n"),
        lambda text: text.replace(" := ", ":=").replace(" [", "["),
        lambda text: text.replace(" ", " \t "),
        lambda text: text.replace("float", "short float"),
        lambda text: text.replace("4.5", "+4.500000+00").replace("180", "+1.800000e+02"),
        lambda text: text.replace(":= 8", ":= { 8 }"),
        lambda text: text.replace("a.s", "C:\\scans\\A.S"),
        lambda text: text.replace("radius", "matrix size [1] := 8.0\nstart angle :=\nradius"),
        lambda text: "\ufeff" + text + "\x1a\0start angle := 3",
    ],
)
def test_interfile_as_it_is_found(tmp_path, change):
    path = interfile(tmp_path / "a.hs", FRAMES)
    clean = read_projections(path)
    path.write_bytes(change(path.read_text()).encode())
    found = read_projections(path)
    np.testing.assert_array_equal(found.values, FRAMES)
    assert found.header == clean.header


def test_interfile_defaults_are_big_endian_clockwise_from_zero(tmp_path):
    optional = ("imagedata byte order", "start angle", "!direction of rotation", "radius")
    path = interfile(tmp_path / "a.hs", FRAMES, ">u2", keys=dict.fromkeys(optional))
    found = read_projections(path)
    np.testing.assert_array_equal(found.values, FRAMES)
    assert geometry(found.header) == (180, "cw", 360)


def test_interfile_scale_offset_and_orbit(tmp_path):
    keys = {"image scaling factor[1]": 0.5, "!X_offset": 9, "radius": None, "radii": "{100, 200}"}
    found = read_projections(interfile(tmp_path / "a.hs", FRAMES, "<u2", keys=keys))
    np.testing.assert_array_equal(found.values, FRAMES / 2)
    assert (found.header.center_offset, found.header.radius) == (2, None)
    assert "not circular" in found.header.notes[-1]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"radius": [100, 200]}, [100] * 6 + [200] * 6),
        ({"radii": ["{1,2,3,4,5,6}", "{7,8,9,10,11,12}"]}, range(1, 13)),
        ({"radii": "{1,2,3,4,5,6}"}, [1, 2, 3, 4, 5, 6] * 2),
    ],
)
def test_interfile_radii_follow_their_frames(tmp_path, keys, expected):
    """The second head's views come first in the sweep."""
    heads = {"number of detector heads": 2, "!number of projections": 6, "start angle": [0, 90]}
    path = interfile(tmp_path / "a.hs", FRAMES, keys=heads | {"!extent of rotation": 90} | keys)
    found = read_projections(path)
    np.testing.assert_array_equal(found.values, np.roll(FRAMES, 6, axis=0))
    assert found.header.radius == tuple(np.roll(expected, 6))


def test_interfile_heads_and_windows(tmp_path):
    keys = {
        "number of energy windows": 2,
        "number of detector heads": 2,
        "!total number of images": 24,
        "!number of projections": [6] * 4,
        "!extent of rotation": [180] * 4,
        "start angle": [180, 0, 180, 0],
    }
    path = interfile(tmp_path / "a.h33", np.concatenate([FRAMES + 1, FRAMES]), keys=keys)
    found = read_projections(path, energy_window=2)
    np.testing.assert_array_equal(found.values, FRAMES)
    assert geometry(found.header) == (0, "cw", 360)
    with pytest.raises(InputError, match="--energy-window"):
        read_projections(path)


def test_pet_in_either_order(tmp_path):
    by_slice = {
        "matrix axis label [2]": "view",
        "matrix axis label [3]": "axial coordinate",
        "!matrix size [2]": 12,
        "!matrix size [3]": "{3}",
    }
    for frames, keys in ((FRAMES, PET), (FRAMES.swapaxes(0, 1), PET | by_slice)):
        found = read_projections(interfile(tmp_path / "a.hs", frames, keys=keys))
        np.testing.assert_array_equal(found.values, FRAMES)
        # STIR 6.3.1's projections of a point fit this geometry.
        assert geometry(found.header) == (340, "cw", 180)
        assert (found.header.center_offset, found.header.pixel_size) == (0.5, 3)
        assert found.header.modality == "pet"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"collimator type": "Pinhole"}, "pinhole"),
        ({"collimator name": "Fan-beam LEHR"}, "fan beam"),
        (PET | {"!matrix size [4]": 3, "!matrix size [2]": "{2,3,2}"}, "oblique PET segments"),
        (PET | {"minimum ring difference per segment": "{2}"}, "oblique PET segments"),
        (PET | {"applied corrections": "{None}"}, "not arc-corrected"),
        ({"!process status": "Reconstructed"}, "already reconstructed"),
        ({"number of time frames": 4}, "dynamic"),
        ({"!matrix size [1]": 10**6, "!matrix size [2]": 10**5}, "the limit is"),
        ({"!matrix size [1]": 4000, "!matrix size [2]": 4000}, "truncated"),
        ({"!matrix size [1]": 4}, "fill only"),
        ({"!matrix size [1]": 0}, "which is none"),
        ({"!matrix size [1]": None}, r"lacks the key `matrix size \[1\]`"),
        ({"!matrix size [1]": [8, 16]}, "both 8"),
        ({"start angle": "north"}, "`start angle` is 'north'"),
        ({"start angle": None, "start angle = 5 ;": ""}, "has no `:=`"),
        ({"scaling factor (mm/pixel) [1]": "4,5"}, "decimal point"),
        ({"start angle": None, "start angel": 5}, "unknown key `startangel`"),
        (SIEMENS, "Siemens PET sinogram.*rebin"),
        (PLANAR, r"planar study \(static\)"),
        ({"!direction of rotation": "left"}, "CW or CCW"),
        ({"!number format": "ASCII"}, "number format"),
        ({"!number of bytes per pixel": 3}, "bytes per pixel"),
        ({"!name of data file": "gone.s"}, "gone.s is missing"),
        ({"number of detector heads": 2, "!total number of images": 24}, "for each of them"),
    ],
)
def test_interfile_refusals_allocate_nothing(tmp_path, keys, message):
    path = interfile(tmp_path / "a.hs", FRAMES, keys=keys)
    tracemalloc.start()
    with pytest.raises(InputError, match=message):
        read_projections(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


def test_raw_data_points_to_its_header(tmp_path):
    interfile(tmp_path / "a.hs", FRAMES)
    with pytest.raises(InputError, match=r"name its header, a\.hs"):
        read_projections(tmp_path / "a.s")
    with pytest.raises(InputError, match="an image is needed"):
        read(tmp_path / "a.hs")


@pytest.mark.parametrize(
    ("starts", "step", "direction", "order", "expected"),
    [
        ([0, 180], 30, "CC", range(12), (180, "ccw", 360)),
        ([30, 210], 30, "CW", range(12), (210, "cw", 360)),
        ([0, 90], 15, "CC", range(12), (180, "ccw", 180)),
        ([0, 90], 15, "CW", np.roll(range(12), 6), (270, "cw", 180)),
        ([0, 30], 60, "CC", np.arange(12).reshape(2, 6).T.ravel(), (180, "ccw", 360)),
    ],
)
def test_dicom_heads_make_one_sweep(tmp_path, starts, step, direction, order, expected):
    found = read_projections(dicom(tmp_path / "IM1", HEADS, starts, step, direction, shuffle=True))
    np.testing.assert_array_equal(found.values, FRAMES[list(order)])
    assert geometry(found.header) == expected
    header = found.header
    assert (header.pixel_size, header.slice_spacing, header.radius) == (4.5, 9, 150)


def test_dicom_heads_that_each_go_full_circle_are_added(tmp_path):
    found = read_projections(dicom(tmp_path / "a.dcm", HEADS, [0, 180], 60))
    np.testing.assert_array_equal(found.values, FRAMES[:6] + np.roll(FRAMES[6:], 3, axis=0))
    assert geometry(found.header) == (180, "ccw", 360)


def test_dicom_details(tmp_path):
    def edit(file):
        file.RotationInformationSequence[0].AngularStep = 29.9
        for head, x in zip(file.DetectorInformationSequence, (-1, 1), strict=True):
            del head.StartAngle
            head.ImageOrientationPatient = [x, 0, 0, 0, 0, -1]
            head.CenterOfRotationOffset = 2.25
        file.RescaleSlope, file.RescaleIntercept = 2, 0
        file.compress(RLELossless)

    found = read_projections(dicom(tmp_path / "a.dcm", HEADS, [0, 180], 30, edit=edit))
    np.testing.assert_array_equal(found.values, 2 * FRAMES)
    assert (*geometry(found.header), found.header.center_offset) == (180, "ccw", 360, 0.5)


def test_dicom_windows_are_listed(tmp_path):
    path = dicom(tmp_path / "a.dcm", FRAMES.reshape(2, 1, 6, 3, 8), [0], 60, shuffle=True)
    for window in (None, 0, 3):
        with pytest.raises(InputError, match=r"1 \(100.*2 \(126.*--energy-window"):
            read_projections(path, energy_window=window)
    np.testing.assert_array_equal(read_projections(path, energy_window=2).values, FRAMES[6:])


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"DetectorInformationSequence": [item(CollimatorType="PINH")] * 2}, "pinhole"),
        ({"DetectorInformationSequence": [item(CollimatorType="FANB")] * 2}, "fan beam"),
        ({"DetectorInformationSequence": [item(), item()]}, "neither a StartAngle"),
        ({"DetectorInformationSequence": [item(StartAngle=a) for a in (0, 90)]}, "not evenly"),
        ({"ImageType": ["DERIVED", "PRIMARY", "RECON TOMO"]}, "already reconstructed"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "GATED TOMO"]}, "gated"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "STATIC"]}, "planar"),
        ({"AngularViewVector": [1] * 12}, "two frames the same place"),
        ({"DetectorVector": [1, 2]}, "DetectorVector"),
        ({"Rows": 60000, "Columns": 60000}, "the limit is"),
        ({"Rows": 2000, "Columns": 2000}, "truncated"),
    ],
)
def test_dicom_refusals(tmp_path, attributes, message):
    path = dicom(tmp_path / "a.dcm", HEADS, [0, 180], 30, edit=lambda f: f.update(attributes))
    with pytest.raises(InputError, match=message):
        read_projections(path)


def test_deflated_dicom_is_refused_unopened(tmp_path):
    def edit(file):
        file.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian

    with pytest.raises(InputError, match="deflated"):
        read_projections(dicom(tmp_path / "a.dcm", HEADS, [0, 180], 30, edit=edit))


@pytest.mark.parametrize(("spacing", "order"), [(-3, 1), (3, -1)])
def test_dicom_images_come_head_first(tmp_path, spacing, order):
    attributes = {
        "ImageType": ["DERIVED", "PRIMARY", "RECON TOMO"],
        "PixelSpacing": [2, 2],
        "SpacingBetweenSlices": spacing,
        "DetectorInformationSequence": [item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    }
    found = read(dicom(tmp_path / "a.dcm", HEADS, [0], 30, edit=lambda f: f.update(attributes)))
    np.testing.assert_array_equal(found.values, FRAMES[::order])
    assert (found.header.pixel_size, found.header.slice_spacing) == (2, 3)


def test_public_files(shared_data):
    spect = read_projections(shared_data / "stir_spect/input.hs")
    assert (spect.values.shape, *geometry(spect.header)) == ((120, 64, 128), 0, "cw", 360)
    pet = read_projections(shared_data / "stir_pet/smalllong.hs")
    assert (pet.values.shape, round((pet.values < 0).mean(), 3)) == ((64, 27, 75), 0.285)
    brain = read(shared_data / "brain_phantom/Brain_Perfusion_Source_120x120x120.h33")
    assert (brain.values.shape, brain.header.pixel_size) == ((120, 120, 120), 2)
    assert read(shared_data / "dicom/Jaszack.dcm").values.shape == (45, 128, 128)
