"""Files that release 0.1 wrote open with the same meaning. `write_files.py` has their inputs."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import dapsim as dap
from dapsim.scenarios import cli, files
from dapsim.scenarios.output import read_result
from dapsim.scenarios.scenario import load_scenario

STORED = Path(__file__).with_name("release_0_1")
SCENARIOS = "annealing bias-variance density emission precision radar ramp scaling"

# Each of three 12x12 slices holds one point.
ROWS, COLS, ACTIVITIES = np.array([3, 8, 4]), np.array([7, 6, 2]), [100, 200, 300]
SCANS = {"spect": (270, 30), "pet": (180, -10)}  # the arc and the start of 9 clockwise views


def run(command):
    assert cli.main([*command.split(), "--quiet"]) == 0


@pytest.fixture
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def assert_shows_the_points(volume):
    assert [np.unravel_index(image.argmax(), (12, 12)) for image in volume] == [
        *zip(ROWS, COLS, strict=True)
    ]
    assert volume.sum(axis=(1, 2)) == pytest.approx(ACTIVITIES, rel=0.1)


@pytest.mark.parametrize("name", ["spect/sinogram.hs", "spect/sinogram.nii", "pet/sinogram.hs"])
def test_projections_have_each_point_in_its_bin(name):
    arc, start = SCANS[Path(name).parent.name]
    counts = files.read_projections(STORED / name).values
    t = np.radians(start - np.arange(9) * arc / 9)[:, None]
    s = (COLS - 5.5) * np.cos(t) + (5.5 - ROWS) * np.sin(t)
    assert counts.sum(axis=2) == pytest.approx(np.tile(ACTIVITIES, (9, 1)), rel=1e-5)
    assert counts @ np.arange(16) / ACTIVITIES == pytest.approx(s + 7.5 + 0.5, abs=0.1)


@pytest.mark.parametrize(("scan", "radius"), [("spect", 150), ("pet", None)])
def test_interfile_projections_keep_their_geometry(scan, radius):
    arc, start = SCANS[scan]
    header = files.read_projections(STORED / scan / "sinogram.hs").header
    assert (header.arc, header.start_angle % 360, header.direction) == (arc, start % 360, "cw")
    assert (header.center_offset, header.pixel_size, header.slice_spacing) == (0.5, 4, 4)
    assert header.radius == radius


@pytest.mark.parametrize(("scan", "options"), [("spect", ""), ("pet", "--modality pet")])
def test_interfile_projections_reconstruct_to_the_points(in_a_copy, scan, options):
    method = "--penalty none --iterations 20 --solver reference"
    run(f"reconstruct {scan}/sinogram.hs --size 12 --slice 2 {options} {method} --out again")
    image = np.load("again/image.npy")
    assert np.unravel_index(image.argmax(), image.shape) == (ROWS[2], COLS[2])
    assert image.sum() == pytest.approx(ACTIVITIES[2], rel=0.01)


@pytest.mark.parametrize("name", ["image.hv", "image.nii"])
def test_images_keep_their_values_orientation_and_scale(name):
    image = files.read(STORED / "result" / name)
    assert_shows_the_points(image.values)
    np.testing.assert_array_equal(image.values, np.load(STORED / "result" / "image.npy"))
    assert (image.header.pixel_size, image.header.slice_spacing) == (4, 4)


@pytest.mark.parametrize("folder", ["result", "spect", "pet"])
def test_a_result_opens_whole(folder):
    stored = json.loads((STORED / folder / "result.json").read_bytes())
    record = read_result(STORED / folder)
    assert {key: record[key] for key in stored} == stored


def test_a_result_folder_gives_its_profile_and_timeline(in_a_copy):
    cycles = json.loads(Path("result/result.json").read_bytes())["cycles"]
    run("profile result --out profile")
    profile = read_result("profile")
    assert (profile["cycles"], profile["machine_seconds"]) == (cycles, pytest.approx(cycles / 20e6))
    assert profile["overridden_costs"] == ["float32.mul at 200 cycles (a data sheet)"]
    run("timeline result --jobs 2 --out timeline")
    assert read_result("timeline")["busy_seconds"]["array"] == pytest.approx(2 * cycles / 20e6)


def test_a_machine_file_keeps_every_key_and_its_override():
    machine = dap.load_machine(STORED / "machine.toml")
    assert (machine.name, machine.rows, machine.cols) == ("with-multiplier", 4, 8)
    assert (machine.clock_hz, machine.memory_bits) == (20e6, 524_288)
    assert (machine.edges, machine.rounding) == (("planar", "cyclic"), "nearest")
    assert (machine.host_link_bytes_per_second, machine.fast_io_bytes_per_second) == (2e6, 40e6)
    assert machine.fast_io_steal == 0.05
    array = dap.Array(machine, engine="count")
    x = array.load(np.ones((4, 24)), "float32")  # three words in each PE
    before = array.ledger.cycles
    dap.program(lambda x: x * x)(x)
    assert array.ledger.cycles - before == 3 * 200


@pytest.mark.parametrize("name", SCENARIOS.split())
def test_a_scenario_file_keeps_every_key(name):
    stored = tomllib.loads((STORED / f"{name}.toml").read_text("utf-8"))
    del stored["format"], stored["experiment"]
    if "grids" in stored:  # kept as text, since a grid may also be "32x64"
        stored["grids"] = [str(side) for side in stored["grids"]]
    settings = load_scenario(STORED / f"{name}.toml").settings.in_force
    assert {key: settings[key] for key in stored} == stored
