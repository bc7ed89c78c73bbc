"""A camera's own files: scatter windows, contoured orbits and a CT, down to the NIfTI image."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLosslessSV1, RLELossless
from scans import interfile, item
from spect_ct import (
    AXIS,
    HOT_SPOT,
    acquire,
    attenuation,
    expected_counts,
    radius,
    write_ct,
    write_scan,
)

from dapsim import InputError
from dapsim.scenarios import cli, files
from dapsim.scenarios.cli.shared import inputs
from dapsim.scenarios.cli.shared.options import DataOptions, GeometryOptions, PhysicsOptions
from dapsim.scenarios.figures import pictures
from dapsim.scenarios.files.corrections.hounsfield import to_attenuation
from dapsim.scenarios.output import Output

MAKERS = ("GE MEDICAL SYSTEMS", "SIEMENS NM")
TOTAL = 3e5
COARSE = 0.05  # the error in a map from so coarse a CT, whose pixels are points
FEW = np.arange(-73, 70, 8.0)  # heights of CT slices


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, (counts, angles) = tmp_path_factory.mktemp("study"), acquire(total=TOTAL)
    return counts, angles, write_ct(folder / "ct")


@pytest.fixture(autouse=True)
def rescan(study, tmp_path, monkeypatch):
    """Writes scan.dcm, as GE does unless it is called again."""
    monkeypatch.chdir(tmp_path)

    def write(maker=MAKERS[0], edit=None, counts=study[0]):
        write_scan(tmp_path / "scan.dcm", counts, study[1], 10.0, maker, edit)

    write()
    return write


@pytest.fixture(scope="module")
def true_map():
    """The mean over 4 x 4 x 4 points in each of the image's voxels."""
    z, y, x = (2.5 * (np.arange(4 * n) - (4 * n - 1) / 2) for n in (12, 32, 32))
    points = AXIS + np.stack(np.meshgrid(-z, y, x, indexing="ij")[::-1], axis=-1)
    return attenuation(points).reshape(12, 4, 32, 4, 32, 4).mean(axis=(1, 3, 5))


def scan(path="scan.dcm", window=2, scatter=None, geometry=None, **physics):
    counts = inputs.read_counts(path, DataOptions(window, scatter_windows=scatter))
    return inputs.scan(counts, GeometryOptions(**geometry or {}), PhysicsOptions(**physics))


def misfit(found, true_map):
    return np.linalg.norm(found.volume.attenuation - true_map) / np.linalg.norm(true_map)


def notes(found):
    return "\n".join(found.header.notes)


@pytest.mark.parametrize("maker", MAKERS)
def test_one_command_gives_the_activity_and_its_place(study, rescan, maker, monkeypatch):
    monkeypatch.setattr(pictures, "DPI", 20)
    rescan(maker)
    line = "reconstruct scan.dcm --scatter-windows 1,3 --blur 4,0.05 --format nifti --out out"
    quick = "--solver reference --penalty none --iterations 10 --subsets 3 --quiet"
    assert cli.main([*f"{line} {quick} --attenuation".split(), str(study[2])]) == 0
    image = nibabel.load("out/image.nii")
    values = image.get_fdata()
    assert values.sum() == pytest.approx(TOTAL, rel=0.05)
    hot = values > values.max() / 2
    middle = np.average(np.argwhere(hot), axis=0, weights=values[hot])
    right, front, head = nibabel.affines.apply_affine(image.affine, middle)
    np.testing.assert_allclose([-right, -front, head], HOT_SPOT, atol=3)
    assert 'class="map"' in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "ct",
    [
        {},
        {"cosines": (-1, 0, 0, 0, -1, 0), "PatientPosition": "HFP"},
        {"cosines": (-1, 0, 0, 0, 1, 0), "PatientPosition": "FFS"},
        {"cosines": (0, 1, 0, -1, 0, 0)},
        {"cosines": (1, 0, 0, 0, np.cos(0.1), np.sin(0.1)), "heights": np.arange(-89, 90, 8.0)},
        {"cosines": (np.cos(0.3), np.sin(0.3), 0, -np.sin(0.3), np.cos(0.3), 0)},
        {"heights": np.r_[-73:0:12, 3:70:6]},
    ],
    ids=["supine", "prone", "feet first", "on a side", "tilted gantry", "askew", "uneven"],
)
def test_a_ct_is_averaged_onto_the_images_grid(tmp_path, true_map, ct):
    found = scan(attenuation=write_ct(tmp_path / "ct", **{"heights": FEW} | ct))
    assert misfit(found, true_map) < COARSE
    assert misfit(found, np.roll(true_map, 1, axis=0)) > 0.06
    assert "for 140 keV" in notes(found)
    assert "covers" not in notes(found)


def test_the_nifti_image_lies_over_the_ct(study):
    """The map is written as an image would be, and read back by nibabel alone."""
    for geometry in ({}, {"size": 28, "slice": 3}):
        found = scan(attenuation=study[2], geometry=geometry)
        values = found.volume.attenuation[geometry.get("slice", slice(None))]
        with Output("out", "test", overwrite=True) as output:
            files.write_image(output, "mu", values, found.image_header("1/cm"), ["nifti"])
            output.finish({})
        image = nibabel.load("out/mu.nii")
        voxels = np.moveaxis(np.indices(image.shape), 0, -1)
        truth = attenuation(nibabel.affines.apply_affine(image.affine, voxels) * (-1, -1, 1))
        assert abs(image.get_fdata() - truth).mean() < 0.005
        np.testing.assert_allclose(image.get_qform(), image.get_sform())
    assert image.affine[2, 3] == AXIS[2] + 25


def test_a_finer_map_is_averaged_and_not_sampled(tmp_path):
    interfile(tmp_path / "a.hs", np.ones((6, 4, 8)))  # bins of 4.5 mm, slices of 9
    for factor in (2, 3):
        fine = np.random.default_rng(0).uniform(0, 0.3, factor * np.array([4, 8, 8]))
        affine = np.diag([-4.5, -4.5, -9, factor]) / factor
        affine[:3, 3] = -np.diag(affine)[:3] * (np.array(fine.T.shape) - 1) / 2
        nibabel.save(nibabel.Nifti1Image(fine.T, affine), "mu.nii")
        means = fine.reshape(4, factor, 8, factor, 8, factor).mean(axis=(1, 3, 5))
        found = scan("a.hs", None, attenuation="mu.nii").volume.attenuation
        np.testing.assert_allclose(found, means, atol=1e-6)


def test_a_folder_may_hold_other_things(study, tmp_path):
    clean = scan(attenuation=study[2]).volume.attenuation
    folder = tmp_path / "study"
    slices = sorted(shutil.copytree(study[2], folder / "DICOM" / "S2").iterdir())
    shutil.copy(slices[0], folder / "IM1 (copy).dcm")
    shutil.copy("scan.dcm", folder)
    (folder / ".DS_Store").write_bytes(bytes(300))
    (folder / "notes.txt").touch()
    write_ct(folder, [0, 9], 8, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_ct(folder, [0, 9], 8, Modality="PT", SeriesNumber=9)
    packed = pydicom.dcmread(slices[1])
    packed.compress(RLELossless, generate_instance_uid=False)
    packed.save_as(slices[1])
    found = scan(attenuation=folder)
    np.testing.assert_array_equal(found.volume.attenuation, clean)
    assert "skipped 8 other files" in notes(found)
    write_ct(folder, [0, 9], 8, SeriesDescription="Bone", SeriesNumber=3)
    with pytest.raises(InputError, match=r"1, CT series of 36 .*2, CT series 'Bone'.*FOLDER:N"):
        scan(attenuation=folder)
    np.testing.assert_array_equal(scan(attenuation=f"{folder}:1").volume.attenuation, clean)


def cut_short(path, length):
    path.write_bytes(path.read_bytes()[:length])


def as_jpeg(path):
    file = pydicom.dcmread(path)
    file.file_meta.TransferSyntaxUID, file.PixelData = JPEGLosslessSV1, encapsulate([bytes(8)])
    file.save_as(path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: cut_short(path, -100), r"IM\d+: its pixel data is truncated"),
        (lambda path: cut_short(path, 500), r"IM\d+.* truncated"),
        (as_jpeg, r"IM\d+.*(JPEG Lossless.*no decoder|damaged)"),
    ],
)
def test_a_slice_that_cannot_be_read_is_named(tmp_path, spoil, message):
    spoil(next(write_ct(tmp_path / "ct", [0, 5, 10], 16).iterdir()))
    with pytest.raises(InputError, match=message):
        files.read("ct")


@pytest.mark.parametrize(
    ("ct", "message"),
    [
        ({"heights": [200, 210]}, "barely overlaps.* 0% of the counts.* 205 mm"),
        ({"heights": [45, 55, 65]}, "barely overlaps"),
        ({"heights": [-30, -25, -20, 30, 35]}, "50 mm of slices are missing"),
        ({"heights": [-30, 0, 0.001, 30]}, "different slices at one position"),
        ({"heights": [0]}, "no series"),
        ({"FrameOfReferenceUID": "1.2.5"}, "Frame of Reference.*FILE:placed"),
        ({"RescaleIntercept": 0}, "lost its Rescale Intercept"),
    ],
)
def test_a_ct_that_cannot_be_used_is_refused(tmp_path, ct, message):
    folder = write_ct(tmp_path / "ct", **{"heights": [-40, 0, 40], "side": 18, "pixel": 20} | ct)
    with pytest.raises(InputError, match=message):
        scan(attenuation=folder)


def test_what_a_ct_does_not_cover_is_said(tmp_path):
    found = scan(attenuation=write_ct(tmp_path / "ct", np.arange(-15, 30, 10), 20, 10))
    assert "covers only slices 3 to 7" in notes(found)
    assert "has tissue at its edge" in notes(found)
    np.testing.assert_array_equal(found.volume.attenuation[0], found.volume.attenuation[3])


def test_a_position_is_never_guessed(study, rescan, true_map):
    rescan("Another maker")
    with pytest.raises(InputError, match=r"scan states no position along y.*FILE:centred"):
        scan(attenuation=study[2])
    found = scan(attenuation=f"{study[2]}:centred")
    assert found.header.center == (9, -166, 820)
    np.save("y.npy", found.volume.counts)
    with pytest.raises(InputError, match="--pixel-size"):
        scan("y.npy", None, attenuation=study[2], photon_energy=140)
    with pytest.raises(InputError, match="--photon-energy"):
        scan("y.npy", None, attenuation=study[2])
    rescan(edit=lambda file: file.update({"FrameOfReferenceUID": "1.2.5"}))
    assert misfit(scan(attenuation=f"{study[2]}:placed"), true_map) < COARSE


def test_siemens_counts_the_tables_height_from_the_side_that_lies_on_it(rescan):
    prone = item(PatientOrientationModifierCodeSequence=[item(CodeMeaning="prone")])
    for posture, y in (
        ({"PatientPosition": "FFS"}, -160),
        ({"PatientOrientationCodeSequence": [prone]}, 160),
        ({"PatientPosition": "HFDL"}, None),
    ):
        rescan(MAKERS[1], lambda file, posture=posture: file.update(posture))
        assert scan().header.center[1:] == (y, 820)


@pytest.mark.parametrize(("kev", "water", "bone"), [(150, 0.1505, 0.2842), (500, 0.09687, 0.1732)])
def test_hounsfield_units_become_nists_coefficients(kev, water, bone):
    """At 100 kV the beam is taken as 60 keV, where cortical bone has 1,935 HU."""
    ct = files.Dataset(np.array([[-3024, -1000, -500, 0, 1935]]), files.Header(kilovolts=100))
    expected = [[0, 0, water / 2, water, bone]]
    np.testing.assert_allclose(to_attenuation(ct, kev).values, expected, rtol=1e-3, atol=1e-8)
    with pytest.raises(InputError, match="from 20 to 600"):
        to_attenuation(ct, 0.14)


def test_an_array_in_hounsfield_units_is_told_from_a_map_with_gaps(true_map):
    np.save("ct.npy", np.where(true_map > 0, 0, -1000))
    found = scan(attenuation="ct.npy", photon_energy=150).volume.attenuation
    np.testing.assert_allclose(found, 0.1505 * (true_map > 0), atol=1e-7)
    np.save("gaps.npy", np.where(true_map > 0, true_map, -999))
    with pytest.raises(InputError, match="must be in 1/cm"):
        scan(attenuation="gaps.npy")


def test_scatter_is_close_to_what_was_simulated(study):
    order = np.argsort((30 - study[1].ravel()) % 360)
    truth = expected_counts(study[1].ravel()[order], 12, 32, 10.0, TOTAL)[1]
    found = scan(window=None, scatter="3,1", background="2").volume
    np.testing.assert_array_equal(found.counts, scan().volume.counts)
    lower, upper = (scan(window=n).volume.counts for n in (1, 3))
    assert (found.background - 2).sum() == pytest.approx(truth.sum(), rel=0.01)
    unsmoothed = (lower / 7 + upper / 7) * 28 / 2
    assert np.std(found.background - truth) < 0.6 * np.std(unsmoothed - truth)
    alone = scan("scan.dcm:2", None, scatter="1").volume.background
    assert alone.sum() == pytest.approx(lower.sum() / 7 * 28 / 2)


@pytest.mark.parametrize(
    ("window", "scatter", "message"),
    [
        (2, "3", "just below"),
        (2, "1,2", "just below"),
        (2, "1,1", "just below"),
        (1, "2,3", "just below"),
        (2, "1,4", "choose one for --scatter-windows"),
        (None, "1", "choose one with --energy-window"),
        (2, "low", "such as 1,3"),
    ],
)
def test_scatter_windows_must_lie_beside_the_peak(window, scatter, message):
    with pytest.raises(InputError, match=message):
        scan(window=window, scatter=scatter)


def test_scatter_from_interfile_needs_its_windows_limits(tmp_path):
    frames = np.concatenate([np.full((6, 4, 8), 30), np.full((6, 4, 8), 100)])
    frames[:, 0] = 0  # beyond the detector's end
    keys = {"number of energy windows": 2, "!number of projections": 6}
    with pytest.raises(InputError, match="one lower and one upper limit"):
        scan(interfile(tmp_path / "a.hs", frames, keys=keys), None, "1")
    for n, (low, high) in enumerate(((105, 126), (126, 154)), 1):
        keys |= {f"energy window lower level [{n}]": low, f"energy window upper level [{n}]": high}
    found = scan(interfile(tmp_path / "a.hs", frames, keys=keys), None, "1").volume
    np.testing.assert_allclose(found.background, frames[:6] / 21 * 28 / 2)


def test_each_view_keeps_its_radius(study, rescan):
    def by_rotation(file):
        heads = file.DetectorInformationSequence
        file.RotationInformationSequence[0].RadialPosition = radius(study[1]).ravel().tolist()
        del heads[0].RadialPosition, heads[1].RadialPosition

    expected = tuple(radius(30 - 15 * np.arange(24)))
    for edit in (None, by_rotation):
        rescan(edit=edit)
        found = scan(blur="4,0.05")
        assert found.volume.camera.blur.radius == expected
    assert scan(blur="4,0.05", radius=200).volume.camera.blur.radius == 200
    with Output("out", "test") as output:
        files.write_image(output, "scan", found.volume.counts, found.header, ["interfile"])
        output.finish({})
    assert files.read_projections("out/scan.hs").header.radius == expected
