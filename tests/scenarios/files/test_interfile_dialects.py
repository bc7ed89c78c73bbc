"""Each program's way of counting angles, and what other programs make of dapsim's Interfile."""

import shutil
import subprocess
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from scans import dicom, interfile

from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method
from dapsim.scenarios.cli.shared import inputs, options
from dapsim.scenarios.files import Header, read, read_projections, write_image
from dapsim.scenarios.output import Output

GATE = {"data description": "GATE simulation"}
SIMIND = {"!originating system": "simind", "program author": "its author"}
SIMIND_FOR_STIR = {"!originating system": "simind", ";program author": "its author"}
MEDCON = {"!originating system": "(X)MedCon", "conversion program": "(X)MedCon"}
CAMERA = Header("projections", "spect", 360, 30, "cw", pixel_size=4, slice_spacing=8)

needs_medcon = pytest.mark.skipif(not shutil.which("medcon"), reason="MedCon is not installed")


def spot(first, direction):
    """16 views of a spot at row 4.5, column 11.5 of 16, from `first` as dapsim counts angles."""
    t = np.radians(first + np.arange(16) * (22.5 if direction == "CCW" else -22.5))[:, None, None]
    return np.round(100 * np.exp(-((np.arange(16) - 7.5 - 4 * np.cos(t) - 3 * np.sin(t)) ** 2) / 2))


def place_of_spot(path):
    counts = inputs.read_counts(path, options.DataOptions())
    scan = inputs.scan(counts, options.GeometryOptions(), options.PhysicsOptions())
    image = reconstruct(scan.volume[0], Method("none", iterations=10), solver="reference").image
    return tuple((np.indices(image.shape) * image).sum(axis=(1, 2)) / image.sum())


@pytest.mark.parametrize(
    ("keys", "direction", "starts", "first", "writer"),
    [
        (GATE, "CW", [0], 0, "GATE"),
        (GATE, "CW", [0, 90, 180, 270], 0, "GATE"),
        (GATE, "CW", [40], -40, "GATE"),
        (GATE, "CCW", [40, 220], 40, "GATE"),
        (SIMIND, "CW", [0], 0, "SIMIND"),
        (SIMIND, "CCW", [40], 40, "SIMIND"),
        (SIMIND_FOR_STIR, "CW", [180], 0, "STIR"),
        (MEDCON, "CW", [48], -48, "MedCon"),
        (MEDCON, "CCW", [48], -48, "MedCon"),
        ({}, "CW", [48], 228, "STIR"),
    ],
)
def test_each_writer_counts_angles_in_its_own_way(tmp_path, keys, direction, starts, first, writer):
    heads = len(starts)
    keys = keys | {"!direction of rotation": direction, "start angle": starts}
    keys |= {"number of detector heads": heads, "!number of projections": 16 // heads}
    keys |= {"!extent of rotation": 360 / heads}
    path = interfile(tmp_path / "a.hdr", spot(first, direction), keys=keys)
    assert place_of_spot(path) == pytest.approx((4.5, 11.5), abs=0.1)
    (note,) = read_projections(path).header.notes
    assert f"counted as by {writer}" in note


def test_what_is_doubtful_in_simind_is_said(tmp_path):
    keys = SIMIND | {"start angle": 40, "program version": "V6.2", "radius": 15}
    header = read_projections(interfile(tmp_path / "a.h00", spot(0, "CW"), keys=keys)).header
    assert (header.start_angle, header.radius) == (40, 150)
    assert "--start-angle 320" in header.notes[-1]


def written(folder, values, header):
    with Output(folder / "out", "test") as output:
        write_image(output, "a", values, header, ["interfile"])
        output.finish({})
    return folder / "out" / ("a.hs" if header.content else "a.hv")


def test_written_projections_keep_stirs_angles_and_number_format(tmp_path):
    lines = written(tmp_path, spot(30, "CW"), CAMERA).read_text().splitlines()
    assert {"start angle := 210.0", "!number format := float"} < set(lines)


def medcon(path, form):
    line = ["medcon", "-f", path.name, "-c", form, "-o", "converted"]
    subprocess.run(line, cwd=path.parent, check=True, capture_output=True)
    return path.with_name({"nifti": "converted.nii", "intf": "converted.h33"}[form])


@needs_medcon
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "header", [CAMERA, replace(CAMERA, modality="pet"), Header(pixel_size=4, slice_spacing=8)]
)
def test_medcon_gets_all_the_values(tmp_path, header, dtype):
    values = np.random.default_rng(0).random((5, 6, 6)).astype(dtype)
    path = written(tmp_path, values, header)
    np.testing.assert_array_equal(nibabel.load(medcon(path, "nifti")).get_fdata().T, values)
    again = (read_projections if header.content else read)(medcon(path, "intf")).header
    assert replace(again, notes=(), content=header.content) == header


@needs_medcon
@pytest.mark.parametrize(("direction", "in_dicom"), [("CW", "CW"), ("CCW", "CC")])
def test_dicom_gives_the_same_image_through_medcon(tmp_path, direction, in_dicom):
    path = dicom(tmp_path / "a.dcm", spot(210, direction)[None, None], [30], 22.5, in_dicom)
    assert place_of_spot(medcon(path, "intf")) == pytest.approx((4.5, 11.5), abs=0.1)
