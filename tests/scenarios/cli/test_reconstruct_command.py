"""`dapsim reconstruct`, `project` and `estimate`, as a user runs them."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
import scipy.io
import scipy.ndimage
import tifffile
import typer
from PIL import Image
from scans import dicom, interfile

from dapsim import InputError
from dapsim.algorithms import systems
from dapsim.algorithms.em.reconstruct import reconstruct
from dapsim.algorithms.method import Method
from dapsim.algorithms.problem import Geometry, ParallelBeam, Problem
from dapsim.algorithms.result import Diagnosis, Fit
from dapsim.scenarios import cli, phantoms
from dapsim.scenarios.cli.reconstruct import reconstruct as reconstruct_file
from dapsim.scenarios.cli.shared import fit_check, inputs, options
from dapsim.scenarios.film import Film
from dapsim.scenarios.output import read_result

SIZE, VIEWS, PIXEL = 24, 32, 4.5
ML_EM = "--penalty none --iterations 3"
Y, X = np.mgrid[SIZE - 1 : -1 : -1, :SIZE] - (SIZE - 1) / 2
ABSORBER = 0.5 * (np.hypot(X - 3, Y + 2) < 6)
LETTER = 100.0 * (phantoms.letter_f(SIZE).activity > phantoms.letter_f(SIZE).activity.max() / 2)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("mu.npy", ABSORBER)
    np.save("f.npy", LETTER)
    np.save("y.npy", photograph(np.arange(VIEWS) * 360 / VIEWS))


def run(line, out="out"):
    assert cli.main([*line.split(), "--out", out]) == 0
    return read_result(out)


def distance(image, truth):
    return np.linalg.norm(image - truth) / np.linalg.norm(truth)


def photograph(degrees):
    """The letter behind the absorber, by stepping along rays that owe nothing to the projector."""
    t = np.radians(degrees)[:, None, None]
    s, along = (np.arange(SIZE) - (SIZE - 1) / 2)[:, None], np.arange(-SIZE, SIZE, 0.1)
    x, y = s * np.cos(t) - along * np.sin(t), s * np.sin(t) + along * np.cos(t)
    at = [(SIZE - 1) / 2 - y, (SIZE - 1) / 2 + x]
    activity, mu = (scipy.ndimage.map_coordinates(a, at, order=1) for a in (LETTER, ABSORBER))
    ahead = 0.1 * PIXEL / 10 * np.cumsum(mu[..., ::-1], axis=-1)[..., ::-1]
    return np.round(0.1 * (activity * np.exp(-ahead)).sum(axis=-1)).astype(np.uint16)


def image_of(path, data=None, **geometry):
    """What the command would reconstruct, without its pictures."""
    counts = inputs.read_counts(path, data or options.DataOptions())
    physics = options.PhysicsOptions(attenuation="mu.npy")
    scan = inputs.scan(counts, options.GeometryOptions(**geometry), physics)
    return reconstruct(scan.volume[0], Method("none", iterations=30)).image


BARE_FORMATS = {
    "a.npy": np.save,
    "a.npz": np.savez,
    "a.mat": lambda path, y: scipy.io.savemat(path, {"y": y}),
    "a.nii.gz": lambda path, y: nibabel.save(nibabel.Nifti1Image(y.T, np.eye(4)), path),
    "a.tif": tifffile.imwrite,
    "a.png": lambda path, y: Image.fromarray(y).save(path),
    "a.csv": lambda path, y: np.savetxt(path, y, "%d", ","),
}


@pytest.mark.parametrize("start", [0, 90, 33.75, 225])
@pytest.mark.parametrize("direction", ["ccw", "cw"])
def test_one_letter_from_every_format(tmp_path, direction, start):
    expected = image_of("y.npy", pixel_size=PIXEL)
    assert distance(expected, LETTER) < 0.3
    assert min(distance(expected, wrong) for wrong in (LETTER[::-1], LETTER[:, ::-1])) > 0.7

    step = 360 / VIEWS
    y = photograph(start + step * np.arange(VIEWS) * (1 if direction == "ccw" else -1))
    images = {}
    for name, write in BARE_FORMATS.items():
        write(name, y)
        images[name] = image_of(name, pixel_size=PIXEL, direction=direction, start_angle=start)
    from_the_back = (start + 180) % 360
    keys = {"start angle": from_the_back, "!direction of rotation": direction.upper()}
    images["interfile"] = image_of(interfile(tmp_path / "a.hs", y[:, None], keys=keys))
    frames = np.stack([y[::-1] // 3, y]).reshape(2, 2, VIEWS // 2, 1, SIZE)
    heads, turning = [from_the_back, start], {"ccw": "CC", "cw": "CW"}[direction]
    path = dicom(tmp_path / "a.dcm", frames, heads, step, turning, shuffle=True)
    images["dicom"] = image_of(path, options.DataOptions(energy_window=2))
    for name, image in images.items():
        assert distance(image, expected) < 1e-3, name


def test_a_slice_matches_stir(shared_data):
    folder = shared_data / "stir_spect"
    record = reconstruct_file(folder / "input.hs", slice=32, penalty="none", iterations=20, out="a")
    assert distance(np.load("a/image.npy"), np.load(folder / "stir_mlem20_slice32.npy")) < 0.03
    assert (record["settings"]["direction"], record["settings"]["pixel_size"]) == ("cw", 3.32)


def test_what_a_run_writes_and_says(capsys):
    record = run("reconstruct y.npy --iterations 5 --check --format nifti --pixel-size 2")
    assert {path.name for path in Path("out").iterdir()} == {"result.json", *record["files"]}
    assert {"image.npy", "image.png", "image.nii", "report.html"} < set(record["files"])
    assert (record["iterations"], record["stop_reason"]) == (5, "iterations")
    assert len(record["objective"]) == 5 and (np.diff(record["objective"]) > 0).all()
    assert record["check"]["relative_error"] < 1e-4
    assert record["fit"]["consistent"] and record["fit"]["accounted"] == pytest.approx(1, abs=0.05)
    assert record["machine_seconds"] == record["cycles"] / 10e6
    said = capsys.readouterr().out
    for fact in ("cycles", "memory_bits_per_pe"):
        assert f"{record[fact]:,}" in said
    assert record["notes"] and all(note in said for note in record["notes"])


def test_an_option_overrides_the_header(tmp_path):
    counts = inputs.read_counts(
        interfile(tmp_path / "a.hs", np.ones((4, 2, 6))), options.DataOptions()
    )
    given = options.GeometryOptions(direction="ccw", start_angle=0, arc=180)
    geometry = inputs.scan(counts, given, options.PhysicsOptions()).volume.camera.geometry
    assert geometry == Geometry(6, 4, 6, arc=180, direction="ccw", pixel_size=4.5)


def test_a_map_must_have_the_pixels_of_the_data(tmp_path):
    counts = inputs.read_counts(
        interfile(tmp_path / "a.hs", np.ones((4, 1, SIZE))), options.DataOptions()
    )
    nibabel.save(nibabel.Nifti1Image(ABSORBER, np.diag([2, 2, 2, 1])), "mu.nii")
    with pytest.raises(InputError, match=r"pixels of 2 mm, and the data, of 4\.5"):
        inputs.scan(counts, options.GeometryOptions(), options.PhysicsOptions("mu.nii"))


def test_a_background_has_the_axes_of_the_counts():
    y = np.load("y.npy")
    np.savez("a.npz", counts=y.T, scatter=y.T / 3)
    counts = inputs.read_counts("a.npz:counts", options.DataOptions(axes="bin,view"))
    physics = options.PhysicsOptions(background="a.npz:scatter")
    problem = inputs.scan(counts, options.GeometryOptions(), physics, "bin,view").volume[0]
    np.testing.assert_array_equal([problem.counts, problem.background], [y, y / 3])


def test_a_weak_penalty_writes_its_edges():
    record = run(
        "reconstruct y.npy --penalty weak-membrane --weight 0.1 --break-cost 9 --iterations 3"
    )
    assert np.load("out/lines.npy").shape[1:] == (SIZE, SIZE)
    assert "edges.png" in record["files"] and len(record["betas"]) == 3


def test_no_counts_give_an_empty_image():
    np.save("zeros.npy", np.zeros((VIEWS, SIZE)))
    run("reconstruct zeros.npy")
    assert abs(np.load("out/image.npy")).max() < 1e-9


def test_projections_follow_the_physics():
    efficiency = np.linspace(0.5, 1.5, SIZE)
    np.savetxt("e.txt", efficiency)
    physics = f"--attenuation mu.npy --pixel-size {PIXEL} --background 2 --efficiency e.txt"
    record = run(f"project f.npy --views {VIEWS} {physics} --check")
    assert distance(np.load("out/sinogram.npy"), efficiency * np.load("y.npy") + 2) < 0.05
    assert record["check"]["relative_error"] < 1e-5


def test_noise_is_poisson_and_seeded():
    line = "project f.npy --views 200 --counts 1e5 --background 1 --solver reference"
    for out, noise in (("mean", ""), ("a", "--seed 1"), ("b", "--seed 1")):
        run(f"{line} {noise}", out)
    mean, a, b = (np.load(f"{out}/sinogram.npy") for out in ("mean", "a", "b"))
    assert mean.sum() == pytest.approx(1e5)
    assert ((a - mean) ** 2 / mean).mean() == pytest.approx(1, abs=0.1)
    np.testing.assert_array_equal(a, b)


def test_independent_slices_cost_what_was_estimated():
    np.save("volume.npy", np.stack([np.load("y.npy")] * 3, axis=1))
    np.save("maps.npy", [ABSORBER * k / 2 for k in range(3)])
    line = f"{ML_EM} --pixel-size {PIXEL} --background 1 --independent-slices"
    done = run(f"reconstruct volume.npy --attenuation maps.npy {line}")
    guess = run(f"estimate --size {SIZE} --views {VIEWS} --slices 3 --attenuated {line}", "guess")
    for key in ("cycles", "cycles_per_iteration", "memory_bits_per_pe"):
        assert done[key] == guess[key]
    assert sum(part["cycles"] for part in done["slices"]) == done["cycles"]
    assert done["timeline"]["makespan_seconds"] >= done["machine_seconds"]
    run(f"reconstruct volume.npy --attenuation maps.npy --slice 2 {line}", "one")
    np.testing.assert_allclose(np.load("one/image.npy"), np.load("out/image.npy")[2], atol=1e-3)


def test_the_blur_reaches_the_next_slice_unless_slices_are_independent():
    point = np.zeros((11, 9, 9))
    point[5, 4, 4] = 1
    np.save("point.npy", point)
    line = "project point.npy --views 1 --pixel-size 2 --slice-spacing 4 --blur 12,0"
    for extra, fwhm in (("", 12), ("--independent-slices", 0)):
        run(f"{line} --solver reference {extra} --overwrite")
        along = np.load("out/sinogram.npy").sum(axis=(0, 2))
        variance = np.average((4 * np.arange(-5, 6)) ** 2, weights=along)
        assert 2.355 * np.sqrt(variance) == pytest.approx(fwhm, rel=0.1)


def test_project_leaves_a_dead_row_empty():
    np.save("volume.npy", np.ones((3, 8, 8)))
    np.save("e.npy", np.array([[1], [0], [1]]) * np.ones(8))
    for extra in ("", "--independent-slices --overwrite"):
        run(f"project volume.npy --views 4 --efficiency e.npy --solver reference {extra}")
        np.testing.assert_allclose(np.load("out/sinogram.npy").sum(axis=(0, 2)), [256, 0, 256])


def test_project_reports_a_projector_that_disagrees(monkeypatch, capsys):
    project = systems.project
    monkeypatch.setattr(systems, "project", lambda *args: project(*args)[:, ::-1])
    assert run(f"project f.npy --views {VIEWS} --check")["check"]["relative_error"] > 0.1
    assert "DISAGREES" in capsys.readouterr().out


def test_a_volume_is_one_run_that_a_named_machine_may_refuse(capsys):
    np.save("volume.npy", np.random.default_rng(0).poisson(20, (3, 4, 6)))
    Path("small.toml").write_text("format = 1\nmemory_bits = 500\n", "utf-8")
    line = "--penalty quadratic --weight 1 --iterations 2 --pixel-size 4 --slice-spacing 8"
    said = refusal(capsys, f"reconstruct volume.npy {line} --engine bits --machine small.toml")
    done = run(f"reconstruct volume.npy {line} --engine bits --check")
    assert f"needs {done['memory_bits_per_pe']:,} bits" in said and "--machine dap510" in said
    assert done["cycles"] == run(f"estimate --size 6 --views 3 --slices 4 {line}", "b")["cycles"]
    assert done["check"]["relative_error"] < 1e-4 and "slices" not in done
    assert done["timeline"]["makespan_seconds"] >= done["machine_seconds"]
    assert {"report.html", "image.png"} < set(done["files"])
    alone = run(f"reconstruct volume.npy {line} --solver reference --slice 1", "c")
    assert "slice 1 is taken alone" in alone["notes"][0]


@pytest.mark.parametrize("slices", [None, 2])
def test_ctrl_c_keeps_the_latest_image(monkeypatch, slices):
    def interrupt(film, step):
        if step.iteration == 4:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Film, "__call__", interrupt)
    y = np.stack([np.load("y.npy")] * slices, axis=1) if slices else np.load("y.npy")
    solver = "reference" if slices else "array"
    np.save("a.npy", y)
    assert cli.main(f"reconstruct a.npy --penalty none --solver {solver} --out out".split()) == 130
    assert (read_result("out")["stop_reason"], read_result("out")["iterations"]) == (
        "interrupted",
        4,
    )
    problem = Problem(ParallelBeam(Geometry(SIZE, VIEWS, SIZE, slices=slices)), y)
    method = Method("none", iterations=4, schedule="fast")
    expected = reconstruct(problem, method, solver=solver).image
    np.testing.assert_array_equal(np.load("out/image.npy"), expected)


def refusal(capsys, line):
    assert cli.main([*line.split(), "--out", "out"]) == 2
    return capsys.readouterr().err.splitlines()[-1]


def blob(degrees):
    t = np.radians(degrees)[:, None]
    return np.round(
        100 * np.exp(-((np.arange(SIZE) - 11.5 - 6 * np.cos(t) - 4 * np.sin(t)) ** 2) / 4)
    )


FULL_TURN, HALF_TURN = (blob(np.arange(VIEWS) * arc / VIEWS) for arc in (360, 180))


@pytest.mark.parametrize(
    ("counts", "options", "hint"),
    [
        (HALF_TURN, "", "--arc 180"),
        (np.repeat(FULL_TURN.T[:, None], 4, axis=1), "", "--axes bin,slice,view"),
        (np.stack([HALF_TURN.T] * 2, axis=1), "", "--axes bin,slice,view --arc 180"),
        (np.stack([FULL_TURN] * 4), "", "--axes slice,view,bin"),
        (np.roll(FULL_TURN, -2, axis=1), "", "--center-offset -2"),
        (
            photograph(np.arange(VIEWS) * -360 / VIEWS),
            f"--attenuation mu.npy --pixel-size {PIXEL}",
            "--direction cw",
        ),
    ],
)
def test_a_wrong_default_is_refused_with_the_option_that_fits(capsys, counts, options, hint):
    np.save("a.npy", counts)
    assert f"add {hint}." in refusal(capsys, f"reconstruct a.npy {options}")
    assert not Path("out").exists()


def test_a_stated_geometry_that_fits_badly_is_used_with_a_warning(tmp_path, capsys):
    interfile(tmp_path / "a.hs", HALF_TURN[:, None])  # its header states 360 degrees
    record = run("reconstruct a.hs --penalty none --tolerance 1e-3")
    assert (record["stop_reason"], record["fit"]["would_fit"]) == ("misfit", {"arc": 180})
    said = capsys.readouterr()
    assert "badly" in said.out and "try --arc 180" in said.err
    assert "would fit with arc 180" in Path("out/report.html").read_text("utf-8")


def test_a_wrong_axes_option_is_corrected_in_the_files_order():
    np.save("a.npy", np.repeat(FULL_TURN.T[:, None], 2, axis=1))
    record = run(f"reconstruct a.npy --axes view,slice,bin --slice 0 {ML_EM} --quiet")
    assert record["fit"]["would_fit"] == {"axes": "bin,slice,view"}
    diagnosis = Diagnosis(False, 0.5, {"axes": "slice,bin,view"})
    entry = fit_check.keys(Fit(1, 1, 1, 1, diagnosis), "slices,views,bins")
    assert entry["would_fit"] == {"axes": "bin,slice,view"}


def test_a_dead_row_and_an_overflow_leave_the_other_slices(capsys):
    np.save("volume.npy", np.stack([np.load("y.npy")] * 3, axis=1))
    np.save("e.npy", np.array([[1], [0], [1e-38]]) * np.ones(SIZE))
    said = refusal(
        capsys, f"reconstruct volume.npy --efficiency e.npy {ML_EM} --independent-slices"
    )
    assert "slice 2 failed" in said and "overflowed" in said
    image, record = np.load("out/image.npy"), read_result("out")
    assert image[0].sum() > 0 and not image[1].any() and np.isnan(image[2]).all()
    assert "slice 2 failed" in record["failure"] and "0 in slice 1" in record["notes"][-1]


def test_negative_counts_are_clipped_on_request():
    np.save("a.npy", np.load("y.npy") - 1.0)
    record = run(f"reconstruct a.npy {ML_EM} --clip-negative")
    assert f"set {(np.load('y.npy') == 0).sum()} negative counts to 0" in record["notes"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reconstruct gone.npy", "no such file"),
        ("reconstruct .", "folder"),
        ("reconstruct nan.npy", "NaN"),
        ("reconstruct negative.npy", "768 negative counts"),
        ("reconstruct transposed.npy", "--axes bin,view"),
        ("reconstruct y.npy --slice 1", "from 0 to 0"),
        ("reconstruct y.npy --attenuation mu.npy", "--pixel-size"),
        ("reconstruct y.npy --attenuation mu.npy --pixel-size 3 --size 20", "--size 24"),
        ("reconstruct y.npy --attenuation ct.npy --pixel-size 3", "Hounsfield"),
        ("reconstruct y.npy --background f.npy", "24x24, but the array of counts is 32x1x24"),
        ("reconstruct y.npy --background -1", "negative"),
        ("reconstruct y.npy --initial y.npy", "initial image is 32 x 24"),
        ("reconstruct y.npy --blur 4 --pixel-size 3", "FWHM_MM,SLOPE"),
        ("reconstruct y.npy --blur 4,0.05 --pixel-size 3", "--radius"),
        ("reconstruct y.npy --penalty godo", "did you mean 'good'"),
        ("reconstruct y.npy --format dicom", "unknown format"),
        ("reconstruct y.npy --size 100000", "8,192"),
        ("reconstruct y.npy --post-filter 6", "pixel size"),
        ("reconstruct y.npy --slice-spacing 6", "--pixel-size"),
        ("reconstruct y.npy --slice-spacing 0 --pixel-size 3", "above 0"),
        ("project y.npy", "square"),
        ("project f.npy --views 0", "at least 1"),
        ("project f.npy --counts 5 --background 1", "above the background"),
        ("estimate --views 8", "--size"),
    ],
)
def test_bad_input_gets_one_short_line(capsys, line, message):
    y = np.load("y.npy")
    bad = {"nan": y * np.nan, "negative": -1.0 - y, "transposed": y.T, "ct": 2000 * ABSORBER - 1000}
    for name, values in bad.items():
        np.save(name, values)
    assert cli.main([*line.split(), "--quiet"]) == 2
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said and len(said) < 300
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("stir_pet/smalllong.hs", "28.5%"), ("dicom/Jaszack.dcm", "already reconstructed")],
)
def test_public_files_that_are_refused(shared_data, capsys, name, message):
    assert cli.main(["reconstruct", str(shared_data / name)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["reconstruct", "project", "estimate"])
def test_the_manual_has_every_option(name):
    manual = (Path(__file__).parents[3] / "docs" / "cli.md").read_text("utf-8")
    for parameter in typer.main.get_command(cli.application()).commands[name].params:
        if (option := parameter.opts[0]).startswith("--"):
            assert re.search(f"`{option}[ `]", manual), option


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from dapsim.scenarios.cli import main; main(['--help']); print(*sys.modules)"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "reconstruct" in said
    heavy = {"numba", "scipy", "matplotlib", "networkx", "pydantic", "nibabel", "pydicom", "simpy"}
    assert not heavy & set(said.split())
